//! Finding files, converting their types, bad rows and time zones.

mod infer;
mod object_stores;
mod sink;
mod variations;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float32Array, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Cell, Folder};

const REPLAY: &str = "replay job.sql --out out --overwrite";

fn job(columns: &str, options: &str, query: &str) -> Folder {
    Folder::with_job(&format!(
        "CREATE TABLE t ({columns}) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'json' {options});
         {query}"
    ))
}

fn batch<const WIDTH: usize>(columns: [(&str, ArrayRef); WIDTH]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn ids(rows: &[Value]) -> Vec<i64> {
    rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

#[test]
fn folders_and_globs_take_every_format_and_skip_hidden_files() {
    let folder = job("id BIGINT", "", "SELECT id FROM t");
    for (name, id) in [("a.jsonl", 1), ("day=2/b.json", 2), ("plain", 3), (".c.jsonl", 8), ("_tmp/d.jsonl", 9)] {
        folder.write(&format!("in/{name}"), json!({"id": id}).to_string());
    }
    folder.write_parquet("in/day=2/e.parquet", &batch([("id", Arc::new(Int64Array::from(vec![4])))]), 10);
    for (path, expected) in
        [("in", &[1, 2, 3, 4][..]), ("in/*", &[1, 2, 3, 4]), ("in/**/*.json*", &[1, 2]), ("in/a.jsonl", &[1])]
    {
        assert_eq!(ids(&folder.succeeds(&format!("{REPLAY} --input t={path}")).printed()), expected, "{path}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    for name in ["cut.parquet", "packed.jsonl.gz"] {
        let folder = job("id BIGINT", "", "SELECT id FROM t");
        folder.write(&format!("in/{name}"), "PAR1");
        folder.fails(1, REPLAY).says(name);
    }
}

#[test]
fn parquet_columns_become_the_declared_types() {
    let folder = job(
        "id BIGINT, v DOUBLE, n INT, ts TIMESTAMP(3), ms TIMESTAMP(3)",
        ", 'timestamp-unit' = 'ms'",
        "SELECT * FROM t",
    );
    let columns = batch([
        ("ts", Arc::new(TimestampNanosecondArray::from(vec![-1]))),
        ("ID", Arc::new(Int32Array::from(vec![7]))),
        ("v", Arc::new(Float32Array::from(vec![0.5]))),
        ("n", Arc::new(StringArray::from(vec!["12"]))),
        ("ms", Arc::new(Int64Array::from(vec![1500]))),
    ]);
    folder.write_parquet("in/a.parquet", &columns, 10);
    assert_eq!(
        folder.succeeds(REPLAY).printed(),
        [json!({"id": 7, "v": 0.5, "n": 12, "ts": "1969-12-31T23:59:59.999", "ms": "1970-01-01T00:00:01.500"})]
    );
}

#[test]
fn a_parquet_value_that_would_change_sets_its_row_aside() {
    let folder = job("id INT, n BIGINT", "", "SELECT id, n FROM t");
    let columns = batch([
        ("id", Arc::new(Int64Array::from(vec![1, 1 << 40, 3]))),
        ("n", Arc::new(Float64Array::from(vec![2.0, 2.0, 1.9]))),
    ]);
    folder.write_parquet("in/a.parquet", &columns, 10);
    assert_eq!(folder.succeeds(REPLAY).printed(), [json!({"id": 1, "n": 2})]);
    assert_eq!(folder.lines("out/_rejected").len(), 2);
}

fn from_nested_json(columns: &str) -> Vec<Value> {
    let declared = "id BIGINT, card ROW<bank ROW<name STRING>, age INT>, tags ARRAY<STRING>, extra MAP<STRING, INT>";
    let folder = job(declared, "", &format!("SELECT id, {columns} FROM t"));
    let full = json!({"id": 1, "card": {"bank": {"name": "N"}}, "tags": ["x", "y"], "extra": {"a": 1, "b": 2}});
    folder.write("in/a.jsonl", format!("{full}\n{}", json!({"id": 2, "card": null, "tags": []})));
    folder.succeeds(REPLAY).printed()
}

#[test]
fn nested_json_is_read_into_rows_arrays_and_maps() {
    assert_eq!(
        from_nested_json("card.bank.name AS bank, extra, tags"),
        [
            json!({"id": 1, "bank": "N", "extra": {"a": 1, "b": 2}, "tags": ["x", "y"]}),
            json!({"id": 2, "bank": null, "extra": null, "tags": []})
        ]
    );
}

#[test]
fn subscripts_pick_from_arrays_and_maps() {
    assert_eq!(
        from_nested_json("tags[2] AS tag, extra['b'] AS b"),
        [json!({"id": 1, "tag": "y", "b": 2}), json!({"id": 2, "tag": null, "b": null})]
    );
}

#[test]
fn a_bad_row_is_kept_with_its_place_reason_and_payload() {
    let folder = job("id BIGINT, unread INT", "", "SELECT id FROM t");
    folder.write("in/a.jsonl", "{\"id\": 1, \"unread\": \"text\"}\n{\"id\": \"two\"}\n");
    assert_eq!(ids(&folder.succeeds(REPLAY).says("1 set aside").printed()), [1]);
    let [line] = &folder.lines("out/_rejected")[..] else { panic!("not one row set aside") };
    assert_eq!((&line["table"], &line["payload"]), (&json!("t"), &json!("{\"id\": \"two\"}")));
    assert!(line["position"].to_string().contains("a.jsonl") && line["reason"].to_string().contains("`id`"), "{line}");
}

#[test]
fn a_job_on_files_fails_beyond_its_limit_of_bad_rows() {
    for (good, bad, limit, code) in [
        (0, 1, "", 1),
        (1, 100, "", 0),
        (1, 101, "", 1),
        (9999, 101, "", 0),
        (9998, 101, "", 1),
        (5, 1, "0", 1),
        (1, 200, "200", 0),
        (9, 1, "10%", 0),
        (8, 1, "10%", 1),
    ] {
        let options = if limit.is_empty() { String::new() } else { format!(", 'max-bad-rows' = '{limit}'") };
        let folder = job("id BIGINT", &options, "SELECT id FROM t");
        folder.write("in/a.jsonl", "bad\n".repeat(bad) + &"{\"id\": 1}\n".repeat(good));
        folder.start(REPLAY).exits(code).says(if code == 0 { "set aside" } else { "'max-bad-rows'" });
    }
}

#[test]
fn a_live_job_fails_only_if_its_first_rows_are_bad() {
    let (good, bad) = ("{\"id\": 1}\n", "bad\n".repeat(200));
    for (input, code, words) in [(format!("{bad}{good}"), 1, "unreadable"), (format!("{good}{bad}"), 0, "unhealthy")] {
        let folder = Folder::with_job(
            "CREATE TABLE t (id BIGINT) WITH ('connector' = 'stdin', 'format' = 'json'); SELECT id FROM t",
        );
        let mut process = folder.start("run job.sql");
        process.feed(&input);
        process.exits(code).says(words);
    }
}

#[test]
fn day_windows_follow_the_time_zone_across_daylight_saving() {
    const HOUR_MS: i64 = 3_600_000;
    for (midnight, hours) in [("2025-03-08T00:00:00-05:00", [24, 23, 24]), ("2025-11-01T00:00:00-04:00", [24, 25, 24])]
    {
        let folder = Folder::with_job(
            "SET 'table.local-time-zone' = 'America/New_York';
             CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json', 'timestamp-unit' = 'ms');
             CREATE TABLE days WITH ('connector' = 'blackhole') AS SELECT window_start, window_end, COUNT(*) AS n
             FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY window_start, window_end",
        );
        let first = chrono::DateTime::parse_from_rfc3339(midnight).unwrap().timestamp_millis();
        folder.write(
            "in.jsonl",
            (0..hours.iter().sum()).map(|hour: i64| json!({"ts": first + hour * HOUR_MS})).join("\n"),
        );
        folder.succeeds(REPLAY);
        let mut end = first;
        let days = hours.map(|hours| {
            end += hours * HOUR_MS;
            [end - hours * HOUR_MS, end, hours].map(Cell::Int)
        });
        assert_eq!(folder.rows("out/days"), days);
    }
}

#[test]
fn a_time_without_an_offset_is_in_the_jobs_zone() {
    let folder = Folder::with_job(
        "SET 'table.local-time-zone' = 'Asia/Kolkata';
         CREATE TABLE t (ts TIMESTAMP(3)) WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json');
         CREATE TABLE times WITH ('connector' = 'blackhole') AS SELECT ts, EXTRACT(HOUR FROM ts) AS h FROM t",
    );
    folder.write("in.jsonl", "{\"ts\": \"1970-01-01 05:30:00\"}\n{\"ts\": \"1970-01-01T00:00:00Z\"}");
    folder.succeeds(REPLAY);
    assert_eq!(folder.rows("out/times"), [[0, 5].map(Cell::Int), [0, 5].map(Cell::Int)]);
}
