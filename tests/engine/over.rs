//! When `OVER` gives its results, and what it refuses. The oracle checks their values.

use serde_json::json;

use crate::support::Folder;

fn job(query: &str) -> Folder {
    Folder::with_job(&format!(
        "CREATE TABLE events (k STRING, n BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'stdin', 'format' = 'json');
         {query}"
    ))
}

fn event(key: &str, n: i64, second: u32) -> String {
    format!("{}\n", json!({"k": key, "n": n, "ts": format!("2025-01-01 00:00:{second:02}")}))
}

#[test]
fn a_row_leaves_once_the_rows_it_waits_for_have_come() {
    for window in [
        "LEAD(n) OVER (PARTITION BY k ORDER BY ts)",
        "LEAD(n) IGNORE NULLS OVER (PARTITION BY k ORDER BY ts)",
        "MAX(n) OVER (PARTITION BY k ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '5' SECOND FOLLOWING)",
    ] {
        let folder = job(&format!("SELECT n, {window} AS later FROM events"));
        let mut process = folder.start("run job.sql");
        process.feed(&(event("a", 1, 0) + &event("a", 2, 4) + &event("b", 3, 6)));
        process.runs_until_it_prints("later");
        assert_eq!(process.terminate().printed(), [json!({"n": 1, "later": 2})]);
    }
}

#[test]
fn keeping_the_first_row_of_a_key_keeps_the_event_time() {
    let folder = job("SET 'table.exec.state.ttl' = '10 s';
         CREATE VIEW firsts AS SELECT * FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) = 1;
         SELECT SUM(n) OVER (ORDER BY ts) AS total FROM firsts");
    let mut process = folder.start("run job.sql");
    process.feed(&[("a", 1, 0), ("a", 2, 10), ("b", 4, 11), ("a", 8, 21)].map(|(k, n, at)| event(k, n, at)).concat());
    let mut printed = process.exits(0).printed();
    printed.sort_by_key(|row| row["total"].as_i64());
    assert_eq!(printed, [1, 5, 13].map(|total| json!({"total": total})));
}

#[test]
fn a_window_that_waits_for_the_end_is_refused_on_input_with_none() {
    let next = "LEAD(n) OVER (PARTITION BY k ORDER BY ts)";
    for (query, words) in [
        ("SELECT SUM(n) OVER (PARTITION BY k) FROM events".to_owned(), "not in ascending event time"),
        ("SELECT CUME_DIST() OVER (PARTITION BY k ORDER BY ts) FROM events".to_owned(), "each key's last row"),
        (format!("SELECT SUM(x) OVER (ORDER BY ts) FROM (SELECT ts, {next} AS x FROM events)"), "state.ttl"),
    ] {
        let folder = Folder::with_job(&format!(
            "CREATE TABLE events (k STRING, n BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'datagen');
             {query}"
        ));
        folder.fails(2, "run job.sql").says(words).says("--until drained");
    }
}

#[test]
fn frames_that_cannot_be_computed_are_refused() {
    for (window, words) in [
        ("SUM(n) OVER (ORDER BY ts ROWS BETWEEN 1 FOLLOWING AND CURRENT ROW)", "ends before it starts"),
        ("SUM(n) OVER (ORDER BY ts GROUPS 1 PRECEDING)", "use ROWS or RANGE"),
        ("SUM(n) OVER (ORDER BY ts ROWS 1 PRECEDING EXCLUDE TIES)", "only the CURRENT ROW"),
        ("SUM(n) OVER (ORDER BY CAST(n AS DOUBLE) RANGE 1 PRECEDING)", "only integers, dates and timestamps"),
        ("LAST_VALUE(n) OVER (ORDER BY ts RANGE UNBOUNDED PRECEDING EXCLUDE CURRENT ROW)", "needs a ROWS frame"),
        ("NTH_VALUE(n, 0) OVER (ORDER BY ts)", "a constant from 1"),
        ("NTH_VALUE(n) OVER (ORDER BY ts)", "NTH_VALUE(value, place)"),
    ] {
        job(&format!("SELECT {window} FROM events")).fails(2, "explain job.sql").says("job.sql:3:").says(words);
    }
}

#[test]
fn qualify_on_a_plain_column_drops_rows_after_they_have_fed_the_windows() {
    let folder = job("SELECT SUM(n) OVER (ORDER BY ts) AS total FROM events QUALIFY k = 'b'");
    let mut process = folder.start("run job.sql");
    process.feed(&(event("a", 1, 0) + &event("b", 2, 1) + &event("a", 4, 2)));
    assert_eq!(process.exits(0).printed(), [json!({"total": 3})]);
}
