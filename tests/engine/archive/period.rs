//! Replays of a part of the results: `--from`, `--to` and `--until caught-up`.

use itertools::Itertools;
use serde_json::json;

use super::{ARCHIVED, CAUGHT_UP, DRAINED, FILES, SUMS, archive_files, events, job, send, table};
use crate::support::{Folder, difference};

const DAY: i64 = 86_400;
const SIXTH_DAY: &str = "--from 1970-01-06 --to 1970-01-07";

/// Each query, by how many milliseconds its first column follows its time, and the days that the sixth needs.
const QUERIES: [(&str, i64, std::ops::RangeInclusive<i64>); 9] = [
    (
        "SELECT window_start, SUM(v) AS x FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '7' HOUR))
         GROUP BY window_start, window_end",
        1 - 7 * 3_600_000,
        5..=7,
    ),
    ("SELECT ts, SUM(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '2' DAY PRECEDING) AS x FROM events", 0, 4..=6),
    ("SELECT ts, SUM(v) OVER (ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '5' HOUR FOLLOWING) AS x FROM events", 0, 6..=7),
    ("SELECT ts, LAG(v, 30) OVER (PARTITION BY k ORDER BY ts) AS x FROM events", 0, 1..=6),
    (
        "SELECT window_end, SUM(v) AS x FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '6' HOUR, INTERVAL '1' DAY))
         GROUP BY window_start, window_end",
        1,
        5..=7,
    ),
    (
        "SELECT window_end, SUM(v) AS x FROM TABLE(SESSION(TABLE events PARTITION BY k, DESCRIPTOR(ts), INTERVAL '2' HOUR))
         GROUP BY k, window_start, window_end",
        1,
        1..=10,
    ),
    (
        "SELECT a.ts, b.v FROM events a LEFT JOIN events b
         ON a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL '20' HOUR AND a.ts + INTERVAL '30' HOUR",
        0,
        6..=8,
    ),
    ("SELECT a.ts, b.v FROM events a ASOF JOIN events b MATCH_CONDITION (a.ts > b.ts) ON a.k = b.k", 0, 1..=6),
    (
        "SELECT ts, SUM(x) OVER (ORDER BY ts RANGE INTERVAL '1' DAY PRECEDING) AS y
         FROM (SELECT ts, SUM(v) OVER (ORDER BY ts RANGE INTERVAL '2' DAY PRECEDING) AS x FROM events) WHERE x > 0",
        0,
        3..=6,
    ),
];

/// Of ten days, written by a job that uses no event time.
fn with_archive() -> Folder {
    let folder = Folder::with_job(&job(ARCHIVED, FILES, "SELECT id FROM events"));
    let row = |id: i64| json!({"id": id, "k": (id * id % 7).to_string(), "v": id % 11, "ts": id * DAY / 48});
    send(&folder, "1.jsonl", (0..480).map(row).join("\n"));
    folder.succeeds(DRAINED);
    folder
}

#[test]
fn a_period_gives_the_results_of_a_whole_replay_and_reads_only_the_days_that_it_needs() {
    let folder = with_archive();
    let files = archive_files(&folder, "archive");
    let contents = files.iter().map(|file| std::fs::read(file).unwrap()).collect_vec();
    assert_eq!(files.len(), 10);
    for (query, ahead, days) in QUERIES {
        folder.write("job.sql", job(ARCHIVED, FILES, query));
        files.iter().zip(&contents).for_each(|(file, contents)| std::fs::write(file, contents).unwrap());
        folder.succeeds("replay job.sql --out whole --overwrite");
        let mut expected = folder.rows("whole/result");
        expected.retain(|row| (row[0].as_int().unwrap() - ahead).div_euclid(DAY * 1000) == 5);
        assert!(!expected.is_empty(), "{query}");
        let needless = files.iter().zip(1..).filter(|(_, day)| !days.contains(day));
        needless.for_each(|(file, _)| std::fs::write(file, "unreadable").unwrap());
        folder.succeeds(&format!("replay job.sql {SIXTH_DAY} --out part --overwrite"));
        assert_eq!(difference(&folder.rows("part/result"), &expected), None, "{query}");
    }
}

#[test]
fn other_parquet_files_are_skipped_by_their_statistics() {
    let folder = with_archive();
    for (file, day) in archive_files(&folder, "archive").iter().zip(1..) {
        folder.write(&format!("lake/{day}.parquet"), std::fs::read(file).unwrap());
    }
    folder.write("job.sql", job("", FILES, SUMS));
    let output =
        folder.succeeds("replay job.sql --input events=lake --from 1970-01-06T01:00:00 --to 1970-01-06T12:00:00+01:00");
    output.says("48 rows in, 20 out");
}

#[test]
fn an_archive_of_another_event_time_is_read_whole() {
    let folder = with_archive();
    let moved =
        table(ARCHIVED).replace("WATERMARK FOR ts AS ts", "due AS ts + INTERVAL '3' DAY, WATERMARK FOR due AS due");
    folder.write(
        "job.sql",
        format!("{moved} SELECT due, COUNT(*) OVER (ORDER BY due RANGE INTERVAL '1' HOUR PRECEDING) AS n FROM events"),
    );
    folder.succeeds(&format!("replay job.sql {SIXTH_DAY}")).says("480 rows in, 48 out").says("another event time");
}

#[test]
fn until_caught_up_leaves_out_what_the_live_job_has_not_given() {
    let labels = "SELECT id, ts, COUNT(*) OVER (ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '10' SECOND FOLLOWING) AS n FROM events";
    let folder = Folder::with_job(&job(ARCHIVED, FILES, labels));
    send(&folder, "1.jsonl", events(1..=40));
    folder.succeeds(CAUGHT_UP);
    assert_eq!(folder.rows("result").len(), 24);
    for (out, input) in [("archived", ""), ("plain", " --input events=in")] {
        folder.succeeds(&format!("replay job.sql --until caught-up --out {out}{input}"));
        assert_eq!(folder.rows(&format!("{out}/result")), folder.rows("result"));
    }
    folder.succeeds("replay job.sql").says("40 out");
}

#[test]
fn a_part_that_cannot_be_told_from_the_rest_is_refused() {
    let folder = Folder::with_job(&job("", FILES, "SELECT k, COUNT(*) AS n FROM events GROUP BY k"));
    folder
        .fails(2, "replay job.sql --until caught-up")
        .says("the updating result `result` is not until the input ends");
    folder.fails(2, "replay job.sql --from 2025-03-01").says("`result` shows none");
    folder.fails(2, "replay job.sql --from yesterday").says("--from is 'yesterday'");
    folder.fails(2, "replay job.sql --from 2025-03-01 --to 2025-03-01").says("--from must be before --to");
}
