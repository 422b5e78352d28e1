//! A table's archive: what it holds, and what a replay makes of it.

mod kafka;
mod period;
mod reference;
mod verify;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use crate::s3::S3;
use crate::support::{Cell, Folder};

const CAUGHT_UP: &str = "run job.sql --until caught-up";
const DRAINED: &str = "run job.sql --until drained";
const ARCHIVED: &str = ", 'archive' = 'archive'";
const FILES: &str = "WITH ('connector' = 'filesystem', 'path' = 'result')";
const SUMS: &str = "SELECT id, ts, SUM(v) OVER (ORDER BY ts RANGE INTERVAL '10' SECOND PRECEDING) AS total FROM events";

/// On a watched folder, where each file is judged by the watermark from before it.
fn table(options: &str) -> String {
    format!(
        "CREATE TABLE events (id BIGINT, k STRING, v BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
         WITH ('connector' = 'filesystem', 'path' = 'in', 'source.monitor-interval' = '10 ms', 'timestamp-unit' = 's' {options});"
    )
}

fn job(options: &str, sink: &str, query: &str) -> String {
    format!("{} CREATE TABLE result {sink} AS {query};", table(options))
}

/// Each one's id and value are its time in seconds.
fn events(seconds: impl IntoIterator<Item = i64>) -> String {
    seconds.into_iter().map(|second| format!("{}\n", json!({"id": second, "v": second, "ts": second}))).collect()
}

/// Moves a whole file into the watched folder.
fn send(folder: &Folder, name: &str, contents: impl AsRef<[u8]>) {
    folder.write("in/.next", contents);
    std::fs::rename(folder.path("in/.next"), folder.path("in").join(name)).unwrap();
}

fn archive_files(folder: &Folder, archive: &str) -> Vec<PathBuf> {
    folder.shown(archive).iter().flat_map(|date| folder.shown(date.to_str().unwrap())).collect()
}

/// An archive's rows, without their NULLs.
fn archived(folder: &Folder, archive: &str) -> Vec<Value> {
    let mut writer = arrow::json::ArrayWriter::new(Vec::new());
    for path in archive_files(folder, archive) {
        for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap().build().unwrap() {
            writer.write(&batch.unwrap()).unwrap();
        }
    }
    writer.finish().unwrap();
    serde_json::from_slice(&writer.into_inner()).unwrap()
}

fn set_aside(folder: &Folder, parent: &str) -> Vec<String> {
    let lines = folder.lines(&format!("{parent}/_rejected"));
    lines.iter().map(|line| format!("{} {} {}", line["table"], line["reason"], line["payload"])).sorted().collect()
}

fn hexadecimal(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn it_holds_every_row_with_its_position_and_decision() {
    let folder = Folder::with_job(&job(ARCHIVED, FILES, "SELECT id, COUNT(*) OVER (ORDER BY ts) AS n FROM events"));
    let odd = r#"{"id": 2, "k": "b", "v": "many", "ts": 86401}"#;
    send(&folder, "1.jsonl", format!("{}\n{odd}\n", json!({"id": 1, "k": "a", "v": 7, "ts": 86399})));
    folder.succeeds(CAUGHT_UP);
    send(&folder, "2.jsonl", [events([3]).as_bytes(), b"\xff\n{\"id\": 4}\n"].concat());
    folder.succeeds(DRAINED).says("2 unreadable, 1 late");

    let rows = archived(&folder, "archive");
    let row = |position: &str| rows.iter().filter(|row| row["archive_position"] == position).exactly_one().unwrap();
    assert_eq!(rows.len(), 5);
    assert_eq!(
        *row("in/1.jsonl:1"),
        json!({"id": 1, "k": "a", "v": 7, "ts": "1970-01-01T23:59:59", "archive_position": "in/1.jsonl:1",
            "archive_decision": "accepted", "archive_time": "1970-01-01T23:59:59Z", "archive_watermark": "1970-01-01T23:59:56Z"})
    );
    let kept = |position| {
        let names = ["id", "k", "v", "archive_decision", "archive_undecoded", "archive_payload"];
        Value::from(names.map(|name| row(position)[name].clone()).to_vec())
    };
    assert_eq!(kept("in/1.jsonl:2"), json!([2, "b", null, "accepted", ["v"], hexadecimal(odd)]));
    assert_eq!(kept("in/2.jsonl:1"), json!([3, null, 3, "late", null, hexadecimal(events([3]).trim())]));
    assert_eq!(kept("in/2.jsonl:2"), json!([null, null, null, "unreadable", null, "ff"]));
    assert_eq!(kept("in/2.jsonl:3"), json!([4, null, null, "unreadable", null, hexadecimal("{\"id\": 4}")]));
    assert_eq!(
        archive_files(&folder, "archive").iter().filter(|file| file.to_str().unwrap().contains("=1970-01-02")).count(),
        1
    );

    folder.succeeds("replay job.sql --out same").says("2 unreadable, 1 late");
    assert_eq!(folder.rows("same/result"), folder.rows("result"));
    assert_eq!(set_aside(&folder, "same"), set_aside(&folder, "job.state"));
    folder.succeeds("replay job.sql --input events=archive --out given");
    assert_eq!(folder.rows("given/result"), folder.rows("result"));
    folder.succeeds("replay job.sql --include-late --out restated");
    assert_eq!(folder.rows("restated/result"), [[1, 2], [2, 3], [3, 1]].map(|row| row.map(Cell::Int)));
}

#[test]
fn a_later_job_sets_aside_only_the_rows_whose_columns_it_cannot_have() {
    let files = [
        (
            "1.jsonl",
            "{\"id\": 1, \"k\": \"a\", \"v\": \"many\", \"ts\": 1}\n{\"id\": 2, \"k\": \"b\", \"v\": 2, \"ts\": \"soon\"}\n{\"id\": \"x\"}",
        ),
        ("1.csv", "id,k,v,ts\n1,a,many,1\n2,b,2,soon\nx,c,3,3\n"),
    ];
    for (name, contents) in files {
        let folder = Folder::with_job(&job(ARCHIVED, FILES, "SELECT id FROM events"));
        send(&folder, name, contents);
        folder.succeeds(DRAINED).says("3 rows, 1 unreadable");
        folder.write("later.sql", format!("{} SELECT k FROM events", table(ARCHIVED)));
        assert_eq!(folder.succeeds("replay later.sql").printed(), [json!({"k": "a"}), json!({"k": "b"})]);
        folder.write("later.sql", format!("{} SELECT k, v FROM events", table(ARCHIVED)));
        assert_eq!(folder.succeeds("replay later.sql").printed(), [json!({"k": "b", "v": 2})]);
        let reasons = set_aside(&folder, "later.replay").join("\n");
        assert!(
            reasons.contains("`v` would not decode when the row was archived") && reasons.contains("many"),
            "{reasons}"
        );
    }
}

#[test]
fn parquet_columns_that_the_job_does_not_read_cannot_fail_it() {
    let folder = Folder::new();
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from(vec![1, 2]))),
        ("v", Arc::new(StringArray::from(vec!["many", "2"]))),
        ("k", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1)]); 2]))),
    ];
    folder.write_parquet("in/1.parquet", &RecordBatch::try_from_iter(columns).unwrap(), 10);
    folder.write(
        "job.sql",
        job(ARCHIVED, FILES, "SELECT id FROM events").replace("ts TIMESTAMP(3)", "ts AS TO_TIMESTAMP_LTZ(id, 0)"),
    );
    folder.succeeds(DRAINED).says("2 rows in, 2 out");
    let rows = archived(&folder, "archive").iter().map(|row| json!([row["v"], row["archive_undecoded"]])).collect_vec();
    assert_eq!(rows, [json!([null, ["k", "v"]]), json!([2, ["k"]])]);
}

#[test]
fn every_type_comes_back_as_it_went_in() {
    let folder = Folder::with_job(&format!(
        "SET 'table.local-time-zone' = 'Asia/Shanghai';
         CREATE TABLE t (a BOOLEAN, b TINYINT, c SMALLINT, d INT, e FLOAT, f DOUBLE, g DECIMAL(30, 4), h STRING, i DATE,
           j TIMESTAMP(9), k ARRAY<ROW<x INT, y TIMESTAMP(3)>>, l MAP<STRING, DOUBLE>, millis BIGINT,
           ts AS TO_TIMESTAMP_LTZ(millis, 3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'stdin', 'late-rows' = 'admit' {ARCHIVED});
         SELECT *, COUNT(*) OVER (ORDER BY ts) AS n FROM t"
    ));
    let full = json!({"a": true, "b": -1, "c": 2, "d": 3, "e": 0.1, "f": -0.0, "g": "12345678901234567890.1234",
        "h": "a text that is too long to be inlined", "i": "2025-03-01", "j": "2025-03-01 09:30:00.123456789",
        "k": [{"x": 1, "y": "2025-03-01 00:00:00"}, null], "l": {"p": 1.5, "q": null}, "millis": 5000});
    let mut process = folder.start("run job.sql");
    process.feed(&format!("{full}\n{}\n{}\n", json!({"millis": 1000, "k": []}), json!({"millis": 9000})));
    let live = process.exits(0);
    assert_eq!(live.says("1 late and admitted").printed().len(), 3);
    assert_eq!(folder.succeeds("replay job.sql").says("1 late and admitted").printed(), live.printed());
    assert_eq!(folder.succeeds("verify job.sql").stdout, "SELECT: identical, 3 rows\n");
}

#[test]
fn changes_replay_in_the_order_of_their_log() {
    let folder = Folder::with_job(&format!(
        "CREATE TABLE t (id BIGINT, v BIGINT, w BIGINT, PRIMARY KEY (id) NOT ENFORCED) WITH ('connector' = 'filesystem',
           'path' = 'in', 'format' = 'debezium-json', 'source.monitor-interval' = '10 ms' {ARCHIVED});
         SELECT id, v FROM t"
    ));
    let update = |id: i64, v: i64| json!({"op": "u", "after": {"id": id, "v": v, "w": "no number"}});
    let delete = json!({"op": "d", "before": {"id": 2}});
    for (name, changes) in
        [("1.json", [update(1, 9), update(2, 9), update(1, 8)]), ("2.json", [update(1, 7), delete, update(3, 6)])]
    {
        send(&folder, name, changes.iter().join("\n"));
        folder.succeeds(CAUGHT_UP);
    }
    assert_eq!(folder.succeeds("replay job.sql").printed(), [json!({"id": 1, "v": 7}), json!({"id": 3, "v": 6})]);
    assert_eq!(folder.succeeds("verify job.sql").stdout, "SELECT: identical, 2 rows\n");
}

#[test]
fn it_may_lie_in_an_object_store_and_be_empty() {
    let folder = Folder::with_job(&job(", 'archive' = 's3://test/archive'", FILES, SUMS));
    std::fs::create_dir(folder.path("in")).unwrap();
    folder.succeeds(&S3.with(CAUGHT_UP));
    folder.succeeds(&S3.with("replay job.sql --out empty")).says("0 rows in");
    send(&folder, "1.jsonl", events(1..=20));
    folder.succeeds(&S3.with(DRAINED));
    folder.succeeds(&S3.with("replay job.sql --out all"));
    assert_eq!(folder.rows("all/result"), folder.rows("result"));
    assert_eq!(folder.succeeds(&S3.with("verify job.sql")).stdout, "result: identical, 20 rows\n");
}

#[test]
fn what_would_spoil_it_is_refused() {
    let folder = Folder::with_job(&job(", 'archive' = 'result/archive'", FILES, SUMS));
    send(&folder, "1.jsonl", events(1..=3));
    folder.fails(2, DRAINED).says("the archive of `events` needs a folder apart from that of `result`");
    folder.write("job.sql", job(ARCHIVED, FILES, SUMS).replace("k STRING", "archive_time STRING"));
    folder.fails(2, DRAINED).says("rename `archive_time`");
    folder.write("job.sql", job(ARCHIVED, "WITH ('connector' = 'blackhole')", SUMS));
    folder.fails(1, "replay job.sql").says("cannot read its archive");
    folder.succeeds(DRAINED);
    folder.fails(1, "run job.sql --state other --until drained").says("its archive").says("a run with other state");
    folder.write("later.sql", format!("{} SELECT more FROM events", table(ARCHIVED).replace("k STRING", "more INT")));
    folder.fails(1, "replay later.sql").says("`more` was not declared when its archive was written");

    let file = File::open(&archive_files(&folder, "archive")[0]).unwrap();
    let batch = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().next().unwrap().unwrap();
    for (key, words) in [("other", "is no file of an archive"), ("samestream.archive", "has version 2")] {
        let footer =
            WriterProperties::builder().set_key_value_metadata(Some(vec![KeyValue::new(key.into(), "2".to_owned())]));
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(footer.build())).unwrap();
        writer.write(&batch).unwrap();
        folder.write("archive/stray.parquet", writer.into_inner().unwrap());
        folder.fails(1, "replay job.sql").says(&format!("stray.parquet {words}"));
    }
}
