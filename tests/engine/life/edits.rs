//! A job that is edited between runs, on a watched folder.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{ARCHIVED, CAUGHT_UP, DRAINED, event, events, ids, over, replayed, sink, sums, table, with_job, write_job};
use crate::sinks::redis::{Redis, hashes_of};
use crate::support::Folder;

/// Ten days have been read, and the rows from this one on wait for the watermark.
const FIRST_WAITING: i64 = 237;
const DAILY: &str = "SELECT k, window_end, MAX(total) AS most, MAX(id) AS last
    FROM TABLE(TUMBLE(TABLE result, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY k, window_start, window_end";

fn running(sql: &str) -> Folder {
    let folder = with_job(sql);
    folder.write("in/1.jsonl", events(0..240));
    folder.succeeds(CAUGHT_UP);
    folder.write("in/2.jsonl", events(240..300));
    folder
}

fn since_the_edit(rows: Vec<Value>) -> Vec<Value> {
    rows.into_iter().filter(|row| row["id"].as_i64() >= Some(FIRST_WAITING)).collect()
}

/// Each row came once, and those since the edit are what a replay of the new SQL gives.
#[track_caller]
fn check_result(folder: &Folder, events: &str) {
    let (live, replay) = (folder.lines("result"), replayed(folder, events, "result"));
    assert_eq!(ids(&live), (0..300).collect_vec());
    assert_eq!(since_the_edit(live), since_the_edit(replay));
}

#[test]
fn from_an_edit_on_the_results_are_those_of_the_new_sql() {
    let by_w = "COUNT(*) OVER (PARTITION BY w ORDER BY ts ROWS 30 PRECEDING)";
    for query in [
        sums(100),
        sums(24).replace(" FROM", &format!(", {} AS most FROM", over("MAX(w)", 72))),
        sums(24).replace(" FROM", &format!(", {by_w} AS n FROM")),
        format!("SELECT id, ts, {} AS swing FROM ({})", over("MAX(total)", 60), sums(24)),
    ] {
        let folder = running(&(table(ARCHIVED) + &sink("result", &sums(24))));
        write_job(&folder, &(table(ARCHIVED) + &sink("result", &query)));
        folder.succeeds(CAUGHT_UP).says("changed  sink result");
        assert!(!folder.succeeds(DRAINED).stderr.contains("edited"));
        check_result(&folder, &events(0..300));
        for input in ["", " --input events=all.jsonl"] {
            assert_eq!(folder.succeeds(&format!("verify job.sql{input}")).stdout, "result: identical, 300 rows\n");
        }
    }
}

#[test]
fn a_table_that_gains_its_first_time_based_step_repeats_only_the_rows_that_must_wait() {
    for (unread, first_again) in [(events(240..300), FIRST_WAITING), (events(240..300) + &events(200..201), 200)] {
        let folder = running(&(table(ARCHIVED) + &sink("result", "SELECT id FROM events")));
        folder.write("in/2.jsonl", &unread);
        write_job(&folder, &(table(ARCHIVED) + &sink("result", &sums(24))));
        folder.succeeds(DRAINED).says(" 0 set aside");
        let mut replay = replayed(&folder, &(events(0..240) + &unread), "result");
        replay.retain(|row| row["id"].as_i64() >= Some(first_again));
        assert_eq!(folder.lines("result").into_iter().filter(|row| row.get("total").is_some()).collect_vec(), replay);
        folder.succeeds("verify job.sql");
    }
}

#[test]
fn a_new_sink_is_warmed_through_a_step_that_is_kept() {
    let sql = table(ARCHIVED) + &sink("result", &sums(24));
    let folder = running(&sql);
    write_job(&folder, &(sql + &sink("daily", DAILY)));
    let explained = folder.succeeds("explain job.sql --state job.state").stdout;
    for words in ["kept     #3 over", "tumble 1 d", "kept     sink result", "new      sink daily", "since 1970-01-08"] {
        assert!(explained.split_once("state job.state").unwrap().1.contains(words), "`{words}` is not in {explained}");
    }
    assert_eq!(explained.matches("rebuilt").count(), 1, "{explained}");
    folder.succeeds(DRAINED);
    check_result(&folder, &events(0..300));
    let is_later = |row: &Value| row["window_end"].as_str() >= Some("1970-01-11");
    assert_eq!(folder.lines("daily"), folder.lines("job.replay/daily").into_iter().filter(is_later).collect_vec());
    assert_eq!(folder.succeeds("verify job.sql").stdout.matches("identical").count(), 2);
}

#[test]
fn edits_that_rebuild_nothing_need_no_history_and_dropped_state_goes() {
    let wide =
        format!("SELECT id, {} AS n FROM events", over("COUNT(DISTINCT REPEAT(MD5(CAST(id AS STRING)), 9))", 999));
    let folder = running(&(table("") + &sink("result", &sums(24)) + &sink("wide", &wide)));
    let stored_bytes = || {
        let tables = folder.shown("job.state/checkpoint/data").into_iter();
        tables
            .filter(|path| path.extension() == Some("sst".as_ref()))
            .map(|path| path.metadata().unwrap().len())
            .sum::<u64>()
    };
    let before = stored_bytes();
    let doubled = format!("SELECT id, 2 * total AS twice, k, ts FROM ({})", sums(24));
    write_job(&folder, &(table("") + &sink("result", &doubled) + &sink("copy", "SELECT id FROM events")));
    folder.succeeds(CAUGHT_UP).says("dropped  over, for wide").says("dropped  sink wide");
    assert!(stored_bytes() < before * 2 / 3, "{} of {before} bytes are left", stored_bytes());
    folder.succeeds(DRAINED);
    check_result(&folder, &events(0..300));
    assert_eq!(ids(&folder.lines("copy")), (240..300).collect_vec());
    let verdict = folder.fails(3, "verify job.sql --input events=all.jsonl").stdout;
    assert!(verdict.starts_with("result: identical, 63 rows") && verdict.contains("an edit: `copy`"), "{verdict}");
}

#[test]
fn without_history_it_says_what_it_needs_and_a_backfill_supplies_that() {
    let folder = running(&(table("") + &sink("result", &sums(24))));
    write_job(&folder, &(table("") + &sink("result", &sums(48))));
    let need = "computing `result` anew needs the rows of `events` since 1970-01-08 20:59:59";
    folder.fails(1, CAUGHT_UP).says(need).says("--backfill events=PATH");
    assert!(folder.succeeds("explain job.sql --state job.state").stdout.contains("a run would refuse"));

    // The watched folder has lost its older rows, and the lake is ahead of the job.
    folder.write("in/1.jsonl", events(230..240));
    folder.write("lake/1.jsonl", events(0..200) + &events(201..260));
    folder.fails(1, &format!("{CAUGHT_UP} --backfill events=lake")).says("lacks 1 of those that the job has read");
    folder.write("lake/2.jsonl", events(200..201));
    for command in [CAUGHT_UP, DRAINED] {
        folder.succeeds(&format!("{command} --backfill events=lake"));
    }
    check_result(&folder, &events(0..300));
    folder.succeeds("verify job.sql --input events=all.jsonl");
    write_job(&folder, &(table("") + &sink("result", &sums(72))));
    folder.fails(1, DRAINED).says("it has read its input to the end");
}

#[test]
fn an_archive_need_go_back_only_as_far_as_the_new_steps_look() {
    let folder = running(&(table(ARCHIVED) + &sink("result", &sums(24))));
    (1..=5)
        .for_each(|day| std::fs::remove_dir_all(folder.path(&format!("archive/archive_date=1970-01-0{day}"))).unwrap());
    write_job(&folder, &(table(ARCHIVED) + &sink("result", &sums(120))));
    folder.fails(1, CAUGHT_UP).says("lacks 24 of those that the job has read, the last on the day from 1970-01-05");
    write_job(&folder, &(table(ARCHIVED) + &sink("result", &sums(96))));
    folder.succeeds(DRAINED);
    check_result(&folder, &events(0..300));
    assert_eq!(folder.succeeds("verify job.sql --input events=all.jsonl").stdout, "result: identical, 63 rows\n");
    folder.write("all.jsonl", events(0..230) + &events(231..300));
    folder.fails(3, "verify job.sql --input events=all.jsonl");
}

#[test]
fn a_row_that_the_new_sql_finds_bad_leaves_the_kept_steps_too() {
    let (sql, mut odd) = (table(ARCHIVED) + &sink("result", &sums(24)), event(230));
    odd["w"] = "none".into();
    let (folder, first) = (with_job(&sql), format!("{}{odd}\n{}", events(0..230), events(231..240)));
    folder.write("in/1.jsonl", &first);
    folder.succeeds(CAUGHT_UP);
    folder.write("in/2.jsonl", events(240..300));
    write_job(&folder, &(sql + &sink("copy", "SELECT id, w FROM events")));
    folder.succeeds(DRAINED).says("all that reads it is rebuilt");
    check_result(&folder, &(first + &events(240..300)));
    folder.succeeds("verify job.sql");
}

#[test]
fn a_new_table_is_read_before_the_sink_goes_on() {
    let folder = running(&(table(ARCHIVED) + &sink("result", &sums(24))));
    folder.write("names.csv", "k,name\nk0,zero\nk1,one\nk2,two\nk3,three,stray\n");
    let names = "CREATE TABLE names (k STRING, name STRING) WITH ('connector' = 'filesystem', 'path' = 'names.csv');";
    let named = format!("SELECT s.*, name FROM ({}) AS s JOIN names ON s.k = names.k", sums(24));
    write_job(&folder, &(table(ARCHIVED) + names + &sink("result", &named)));
    folder.succeeds(CAUGHT_UP);
    folder.succeeds(DRAINED);
    check_result(&folder, &events(0..300));
    assert_eq!(folder.lines("job.state/_rejected").iter().map(|row| &row["table"]).collect_vec(), [&json!("names")]);
    folder.succeeds("verify job.sql");
}

#[test]
fn a_table_with_a_new_name_is_not_read_into_the_same_sink_again() {
    let sql = table(ARCHIVED) + &sink("result", &sums(24));
    let folder = running(&sql);
    write_job(&folder, &sql.replace("events", "rows_in"));
    folder.fails(1, CAUGHT_UP).says("give the tables their old names");
}

#[test]
fn a_keyed_sink_is_given_its_whole_new_table() {
    let mut redis = Redis::new();
    let job = |redis: &Redis, calls: &str, having: &str| {
        table(ARCHIVED)
            + &redis.sink("d", "", &format!("SELECT id / 24 AS d, {calls} FROM events GROUP BY id / 24 {having}"))
    };
    let folder = running(&job(&redis, "SUM(v) AS total", ""));
    let before = redis.hashes();
    write_job(&folder, &job(&redis, "SUM(v) AS total", "HAVING MIN(id) > 50"));
    folder.fails(1, CAUGHT_UP).says("other keys than the sink holds");
    assert_eq!(redis.hashes(), before);

    write_job(&folder, &job(&redis, "MAX(w + id) AS most, SUM(v) AS total", ""));
    folder.succeeds(CAUGHT_UP).says("which is given its whole table");
    assert_eq!(redis.hashes(), hashes_of("d", replayed(&folder, &events(0..300), "result")));
    assert!(!folder.succeeds(CAUGHT_UP).stderr.contains("edited"));
    folder.succeeds("verify job.sql");
}

#[test]
fn a_sink_that_becomes_keyed_is_given_its_whole_table_and_must_keep_its_key() {
    let (mut redis, query) = (Redis::new(), "SELECT id / 24 AS d, SUM(v) AS total FROM events GROUP BY id / 24");
    let folder =
        running(&format!("{} CREATE TABLE result WITH ('connector' = 'blackhole') AS {query}", table(ARCHIVED)));
    write_job(&folder, &(table(ARCHIVED) + &redis.sink("d", "", query)));
    folder.succeeds(CAUGHT_UP);
    assert_eq!(redis.hashes(), hashes_of("d", replayed(&folder, &events(0..300), "result")));
    write_job(&folder, &(table(ARCHIVED) + &redis.sink("d, total", "", query)));
    folder.fails(1, CAUGHT_UP).says("other keys than the sink holds");
}
