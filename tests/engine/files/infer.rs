//! `infer`: its table must read the files that it came from.

use std::sync::Arc;

use arrow::array::{Int32Array, TimestampMicrosecondArray};

use super::{REPLAY, batch};
use crate::support::Folder;

/// Checks that the table has each of `parts`, and reads all `rows`.
#[track_caller]
fn infers(folder: &Folder, parts: &[&str], rows: usize) {
    let table = folder.succeeds("infer in").stdout;
    for part in parts {
        assert!(table.replace('`', "").contains(part), "`{part}` is not in:\n{table}");
    }
    folder.write("job.sql", format!("{table} SELECT * FROM `in`"));
    assert_eq!(folder.succeeds(REPLAY).says(" 0 set aside").printed().len(), rows);
}

fn holding(name: &str, contents: &str) -> Folder {
    let folder = Folder::new();
    folder.write(&format!("in/{name}"), contents);
    folder
}

#[test]
fn csv_gives_types_a_time_and_a_delay_that_covers_the_disorder() {
    let text = "Sales\n\nid;zip;Unit Price;paid;born;created_at\n\
                1;00501;2;true;1990-01-01;2025-01-01 00:00:30\n\
                2;10001;2.5;false;1970-01-01;2025-01-01 00:00:23\n\
                3;10002;;true;1980-01-01;2025-01-01 00:00:40\n";
    let parts = [
        "id BIGINT",
        "zip STRING",
        "Unit Price DOUBLE",
        "paid BOOLEAN",
        "born DATE",
        "WATERMARK FOR created_at AS created_at - INTERVAL '10' SECOND",
    ];
    infers(&holding("a.csv", text), &parts, 3);
}

#[test]
fn json_gives_nested_types_folder_columns_and_a_unit() {
    let text = r#"{"id": 1, "ts": 1746556392123, "at": {"lat": 1}, "tags": ["a"], "rare": null}
                  {"id": 2, "ts": 1746556393123, "at": {"lat": 1.5, "lng": 2}, "tags": []}"#;
    let parts =
        ["ROW<lat DOUBLE, lng BIGINT>", "ARRAY<STRING>", "dt DATE", "WATERMARK FOR ts", "'timestamp-unit' = 'ms'"];
    infers(&holding("dt=2025-05-06/a.jsonl", text), &parts, 2);
}

#[test]
fn parquet_keeps_its_types() {
    let folder = Folder::new();
    let columns = batch([
        ("n", Arc::new(Int32Array::from(vec![1, 2]))),
        ("seen", Arc::new(TimestampMicrosecondArray::from(vec![1_700_000_090_000_000, 1_700_000_000_000_000]))),
    ]);
    folder.write_parquet("in/a.parquet", &columns, 10);
    infers(&folder, &["n INT", "seen TIMESTAMP(6)", "seen - INTERVAL '2' MINUTE"], 2);
}

#[test]
fn the_order_of_day_and_month_is_taken_only_from_proof() {
    infers(&holding("a.csv", "id,time\n1,01/02/2025 10:00\n2,13/02/2025 10:00\n"), &["'timestamp-format' = 'd"], 2);
    infers(&holding("a.csv", "id,time\n1,01/02/2025 10:00\n"), &["time STRING", "its day or its month first"], 1);
}

#[test]
fn files_that_give_no_table_are_named() {
    holding("a.csv", "").fails(1, "infer in").says("is empty");
    holding("a.dat", "1,2\n").fails(1, "infer in").says("--option format=");
    Folder::new().fails(1, "infer absent").says("no file matches absent");
}
