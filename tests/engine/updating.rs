//! What users see of results that update, and of queries that read no table.

use serde_json::json;

use crate::support::Folder;

const NUMBERS: &str = "CREATE TABLE numbers (k STRING, n BIGINT) WITH ('connector' = 'stdin');";
const ENDLESS: &str = "CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen');";

#[test]
fn an_endless_job_is_refused_a_final_table() {
    let sink = "CREATE TABLE total WITH ('connector' = 'filesystem', 'path' = 'total') AS";
    let folder = Folder::with_job(&format!("{ENDLESS} {sink} SELECT COUNT(*) AS n FROM numbers"));
    folder.fails(2, "run job.sql").says("`numbers` does not end").says("keyed sink");
    Folder::with_job(&format!("{ENDLESS} SELECT n FROM numbers ORDER BY n")).fails(2, "run job.sql").says("ORDER BY");
}

#[test]
fn an_aggregate_of_no_rows_has_a_result() {
    let folder = Folder::with_job(&format!("{NUMBERS} SELECT COUNT(*) AS n, MAX(k) AS k FROM numbers"));
    let printed = folder.succeeds("run job.sql").printed();
    assert_eq!((printed.len(), &printed[0]["n"], &printed[0]["k"]), (1, &json!(0), &json!(null)));
}

#[test]
fn a_result_is_left_out_while_it_fails() {
    let folder = Folder::with_job(&format!("{NUMBERS} SELECT k, 6 / SUM(n) AS share FROM numbers GROUP BY k"));
    let mut process = folder.start("run job.sql --state state --checkpoint-interval 10ms");
    process.feed("{\"k\": \"a\", \"n\": 0}\n");
    process.runs_until("the failure is on record", || !folder.shown("state/_rejected").is_empty());
    process.feed("{\"k\": \"a\", \"n\": 2}\n");
    assert_eq!(process.exits(0).printed(), [json!({"_op": "+", "k": "a", "share": 3})]);
    assert_eq!(folder.lines("state/_rejected").len(), 1);
}

#[test]
fn values_are_printed_in_the_order_asked_for() {
    let folder =
        Folder::with_job("SELECT * FROM (VALUES (2, 'b'), (3, NULL), (2, 'b'), (1, 'a')) t(n, k) ORDER BY n DESC");
    let numbers = folder.succeeds("run job.sql").stdout.matches(char::is_numeric).collect::<String>();
    assert_eq!(numbers, "3221");
    assert_eq!(Folder::with_job("SELECT 1 + 1 AS two").succeeds("replay job.sql").printed(), [json!({"two": 2})]);
}

#[test]
fn explain_names_state_with_no_bound() {
    let folder = Folder::with_job(&format!("{NUMBERS} SELECT k, SUM(n) AS n FROM numbers GROUP BY k"));
    assert!(folder.succeeds("explain job.sql").stdout.contains("state: with no bound"));
}

#[test]
fn a_union_keeps_event_times_of_different_units_and_windows() {
    let table = |name, places| {
        format!(
            "CREATE TABLE {name} (ts TIMESTAMP({places}), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'filesystem', 'path' = 'times.jsonl', 'format' = 'json');"
        )
    };
    let query = "CREATE VIEW times AS SELECT ts FROM coarse UNION ALL SELECT ts FROM fine UNION ALL
                   SELECT window_time FROM TABLE(TUMBLE(TABLE fine, DESCRIPTOR(ts), INTERVAL '1' SECOND))
                   GROUP BY window_start, window_end, window_time;
                 SELECT COUNT(*) AS n FROM times GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)";
    let folder = Folder::with_job(&[table("coarse", 3), table("fine", 6), query.into()].concat());
    folder.write("times.jsonl", r#"{"ts": "2025-01-01 00:00:07"}"#);
    assert_eq!(folder.succeeds("replay job.sql").printed(), [json!({"n": 3})]);
}

#[test]
fn calls_may_differ_by_a_cast_alone() {
    let (numbers, float) = ("FROM (VALUES (1), (2)) t(n)", "CAST(n AS DOUBLE)");
    let row = |query: String| Folder::with_job(&query).succeeds("replay job.sql").printed().pop();
    assert_eq!(row(format!("SELECT SUM(n) AS a, SUM({float}) AS b {numbers}")), Some(json!({"a": 3, "b": 3.0})));
    assert_eq!(
        row(format!(
            "SELECT SUM(n) OVER w AS a, SUM({float}) OVER w AS b, LAG(n) OVER w AS c, LAG({float}) OVER w AS d
             {numbers} WINDOW w AS (ORDER BY n) QUALIFY n = 2"
        )),
        Some(json!({"a": 3, "b": 3.0, "c": 1, "d": 1.0}))
    );
}
