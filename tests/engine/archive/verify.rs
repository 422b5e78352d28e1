//! `verify`: its verdicts, and the causes that it names.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use itertools::Itertools;
use rand::prelude::{RngExt, SeedableRng, StdRng};
use samestream::{Job, Progress, RunOptions, Settings};
use serde_json::json;

use super::{ARCHIVED, CAUGHT_UP, DRAINED, FILES, SUMS, archive_files, events, job, send, table};
use crate::support::Folder;

const BLACKHOLE: &str = "WITH ('connector' = 'blackhole')";
const FROM_LAKE: &str = "verify job.sql --input events=lake.jsonl";

/// A job that has read the seconds 1 to 30, and so stands at 25.
fn caught_up(sql: &str) -> Folder {
    let folder = Folder::with_job(sql);
    send(&folder, "1.jsonl", events(1..=30));
    folder.succeeds(CAUGHT_UP);
    folder
}

#[track_caller]
fn differs(folder: &Folder, arguments: &str, parts: &[&str]) {
    let printed = folder.fails(3, arguments).stdout;
    parts.iter().for_each(|part| assert!(printed.contains(part), "`{part}` is not in:\n{printed}"));
}

#[test]
fn it_names_the_row_that_the_lake_lacks() {
    let json = "WITH ('connector' = 'filesystem', 'path' = 'result', 'format' = 'json')";
    // The live rows come from the sink's own files, or else from the archive.
    for (options, sink) in [("", FILES), ("", json), (ARCHIVED, BLACKHOLE)] {
        let folder = caught_up(&job(options, sink, SUMS));
        folder.write("lake.jsonl", events(1..=50));
        assert_eq!(folder.succeeds(FROM_LAKE).stdout, "result: identical, 24 rows\n");
        folder.write("lake.jsonl", events((1..=30).filter(|&second| second != 23)));
        assert_eq!(
            folder.fails(3, FROM_LAKE).stdout,
            "result: DIFFERENT, 24 rows live and 23 replayed
  only live: ts = 1970-01-01T00:00:23, id = 23, total = 198
  ts = 1970-01-01T00:00:24, id = 24: total is 209 live, and 186 replayed
  likely cause: rows are missing from the lake: the job read 30 rows of `events`, and lake.jsonl holds 29
"
        );
    }
}

#[test]
fn without_the_live_rows_it_still_names_the_columns() {
    let folder = caught_up(&job("", BLACKHOLE, SUMS));
    folder.write("lake.jsonl", events(1..=30).replace("\"v\":7", "\"v\":8"));
    differs(
        &folder,
        FROM_LAKE,
        &["the values differ in total\n", "lake.jsonl lacks rows of `events`, or holds other values"],
    );
}

#[test]
fn results_past_the_watermark_are_not_held_against_a_lake_that_is_ahead() {
    let copy = "CREATE TABLE copy WITH ('connector' = 'filesystem', 'path' = 'copy') AS SELECT id, ts FROM events";
    let folder = caught_up(&(job(ARCHIVED, FILES, SUMS) + copy));
    folder.write("lake.jsonl", events(1..=50));
    assert_eq!(folder.succeeds(FROM_LAKE).stdout, "result: identical, 24 rows\ncopy: identical, 24 rows\n");
    assert_eq!(folder.succeeds("verify job.sql").stdout, "result: identical, 24 rows\ncopy: identical, 30 rows\n");
}

#[test]
fn it_blames_late_rows_other_sql_and_an_archive_with_a_file_gone() {
    let folder = caught_up(&job(ARCHIVED, FILES, SUMS));
    send(&folder, "2.jsonl", events([0, 31]));
    folder.succeeds(CAUGHT_UP);
    assert_eq!(folder.succeeds("verify job.sql").stdout, "result: identical, 25 rows\n");
    let late = ["only replayed: ts = 1970-01-01T00:00:00, id = 0", "rows that were late: the job set aside 1"];
    differs(&folder, "verify job.sql --input events=in", &late);
    folder.write("other.sql", job(ARCHIVED, FILES, &SUMS.replace("'10'", "'11'")));
    let other =
        ["id = 12: total is 77 live, and 78 replayed", "other SQL: the job that ran computes `result` differently"];
    differs(&folder, "verify other.sql --state job.state", &other);
    std::fs::remove_file(&archive_files(&folder, "archive")[0]).unwrap();
    differs(&folder, "verify job.sql", &["rows are missing from the archive: the job read 32 rows"]);
    folder.fails(1, "verify job.sql --state nowhere").says("it holds no checkpoint");
    assert!(!folder.path("nowhere").exists());
}

#[test]
fn it_blames_a_reference_table_that_has_changed() {
    let folder = Folder::with_job(&format!(
        "{} CREATE TABLE names (id BIGINT, name STRING) WITH ('connector' = 'filesystem', 'path' = 'names.csv');
         CREATE TABLE result {FILES} AS SELECT e.id, e.ts, n.name FROM events e JOIN names n ON e.id = n.id",
        table(ARCHIVED)
    ));
    folder.write("names.csv", "id,name\n1,one\n2,two\n");
    send(&folder, "1.jsonl", events(1..=30));
    folder.succeeds(CAUGHT_UP);
    assert_eq!(folder.succeeds("verify job.sql").stdout, "result: identical, 2 rows\n");
    folder.write("names.csv", "id,name\n1,one\n2,zwei\n");
    assert_eq!(folder.succeeds("verify job.sql").stdout, "result: identical, 2 rows\n");
    differs(
        &folder,
        "verify job.sql --input names=names.csv",
        &[r#"id = 2: name is "two" live, and "zwei" replayed"#, "another reference table"],
    );
}

#[test]
fn an_updating_result_is_compared_as_the_table_that_it_has_come_to() {
    let folder =
        caught_up(&job(ARCHIVED, BLACKHOLE, "SELECT id % 3 AS part, SUM(v) AS total FROM events GROUP BY id % 3"));
    send(&folder, "2.jsonl", events(31..=33));
    folder.succeeds(CAUGHT_UP);
    assert_eq!(folder.succeeds("verify job.sql").stdout, "result: identical, 3 rows\n");
    folder.write("lake.jsonl", events(2..=33));
    differs(&folder, FROM_LAKE, &["part = 1: total is 176 live, and 175 replayed"]);
}

#[test]
fn every_kind_of_step_stands_where_a_replay_to_the_checkpoint_does() {
    let queries = [
        "SELECT window_end, COUNT(DISTINCT v) AS n
         FROM TABLE(SESSION(TABLE events PARTITION BY k, DESCRIPTOR(ts), INTERVAL '4' SECOND))
         GROUP BY k, window_start, window_end",
        "SELECT a.id, b.v FROM events a LEFT JOIN events b
         ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '3' SECOND",
        "SELECT a.id, b.k FROM events a LEFT JOIN events b ON a.id = b.v",
        "SELECT k, SUM(v) AS total FROM events GROUP BY k ORDER BY total DESC, k LIMIT 2",
        "SELECT * FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY k, v ORDER BY ts) = 1",
        "SELECT id, LEAD(v) OVER (PARTITION BY k ORDER BY ts) AS later,
           ARRAY_AGG(v) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) AS recent FROM events",
        "SELECT * FROM events MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES B.id AS id
           PATTERN (A B) WITHIN INTERVAL '9' SECOND DEFINE A AS A.v < 3, B AS B.v > 3)",
    ];
    let sinks =
        queries.iter().zip(0..).map(|(query, number)| format!("CREATE TABLE r{number} {BLACKHOLE} AS {query};"));
    let sql = table(&format!("{ARCHIVED}, 'late-rows' = 'admit'")) + &sinks.collect::<String>();
    let (folder, mut random) = (Folder::with_job(&sql), StdRng::seed_from_u64(1));
    for (round, command) in (0..).zip([CAUGHT_UP, CAUGHT_UP, DRAINED]) {
        let row = |id: i64| {
            let [k, v, behind] = [4, 9, 20].map(|end| random.random_range(0..end));
            json!({"id": id, "k": k.to_string(), "v": v, "ts": id - behind})
        };
        send(&folder, &format!("{round}.jsonl"), (round * 100..round * 100 + 100).map(row).join("\n"));
        folder.succeeds(command);
        let printed = folder.succeeds("verify job.sql").stdout;
        assert!(printed.lines().count() == queries.len() && !printed.contains(" 0 rows"), "{printed}");
    }
    differs(&folder, "verify job.sql --input events=in", &["rows that were late"]);
}

#[test]
fn beside_a_running_job_it_reads_the_files_that_are_not_shown_yet() {
    let folder = Folder::with_job(&job(ARCHIVED, FILES, SUMS));
    send(&folder, "0.jsonl", events(1..=30));
    let mut process = folder.start("run job.sql --checkpoint-interval 20ms");
    process.runs_until("it has shown results", || !folder.shown("result").is_empty());
    for round in 1..4 {
        send(&folder, &format!("{round}.jsonl"), events(round * 30 + 1..=round * 30 + 30));
        let verdict = format!("result: identical, {} rows\n", round * 30 + 24);
        process.runs_until("it is verified that far", || folder.succeeds("verify job.sql").stdout == verdict);
    }
    assert_eq!(folder.rows("result").len(), 24);
    folder.write("lake.jsonl", events((1..=120).filter(|&second| second != 100)));
    differs(&folder, FROM_LAKE, &["only live: ts = 1970-01-01T00:01:40, id = 100"]);
    process.terminate();
    assert_eq!(folder.rows("result").len(), 114);
}

#[test]
fn it_finds_one_row_among_more_than_it_holds_in_memory() {
    let lake = |filter| {
        format!(
            "CREATE TABLE t (id BIGINT, ts TIMESTAMP(3)) WITH ('connector' = 'datagen', 'number-of-rows' = '300000', 'fields.id.kind' = 'sequence');
             CREATE TABLE t_copy {FILES} AS SELECT * FROM t {filter}"
        )
    };
    let folder = Folder::with_job(&format!(
        "CREATE TABLE t (id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = 'whole/t_copy');
         CREATE TABLE result {FILES} AS SELECT * FROM t"
    ));
    for (out, filter) in [("whole", ""), ("lacking", "WHERE id <> 287654")] {
        folder.write("lake.sql", lake(filter));
        folder.succeeds(&format!("replay lake.sql --out {out}"));
    }
    folder.succeeds(DRAINED);
    differs(
        &folder,
        "verify job.sql --input t=lacking/t_copy",
        &["300,000 rows live and 299,999", "id = 287654\n  likely"],
    );
}

#[test]
fn a_checkpoint_within_a_backlog_is_run_on_to_its_end() {
    let folder = Folder::new();
    let here = |name: &str| folder.path(name).to_string_lossy().into_owned();
    let sql = job("", FILES, SUMS)
        .replace("'in', 'source.monitor-interval' = '10 ms'", &format!("'{}'", here("in")))
        .replace("'result'", &format!("'{}'", here("result")));
    folder.write("job.sql", &sql);
    // The rows of a text file all wait for its end, and then leave over many steps.
    send(&folder, "1.jsonl", events(1..=5000));
    let mut settings = Settings { step_rows: Some(100), ..Settings::default() };
    let stop = settings.stop.clone();
    settings.observer = Some(Arc::new(move |progress: &Progress| {
        stop.store(progress.sinks[0].1 > 0, Relaxed);
        Ok(())
    }));
    let options = RunOptions { state: folder.path("job.state"), until: None, checkpoint_interval: Duration::MAX };
    samestream::run(&Job::plan("job.sql", &sql, Default::default()).unwrap(), &options, &settings).unwrap();
    assert!((1..2500).contains(&folder.rows("result").len()));

    assert_eq!(folder.succeeds("verify job.sql").stdout, "result: identical, 5,000 rows\n");
    for missing in [1, 4990] {
        folder.write("lake.jsonl", events((1..=5000).filter(|&second| second != missing)));
        differs(&folder, FROM_LAKE, &["5,000 rows live and 4,999 replayed", &format!(", id = {missing}, total = ")]);
    }
}
