//! Files as people and their programs write them give the clean result, or a message with the cause.

use std::process::Command;
use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;

use super::{REPLAY, batch, job};
use crate::support::{Folder, Output};

const COLUMNS: &str = "id BIGINT, city STRING, amount DOUBLE, ts TIMESTAMP(3)";
const CSV: &str = "id,city,amount,ts\n1,Köln,12.5,2025-05-13 18:33:12\n2,Málaga,-3,2025-05-13 09:00:00\n";
const JSON: &str = r#"{"id": 1, "city": "Köln", "amount": 12.5, "ts": "2025-05-13 18:33:12"}
{"id": 2, "city": "Málaga", "amount": -3, "ts": "2025-05-13 09:00:00"}
"#;

fn holding(name: &str, contents: impl AsRef<[u8]>, options: &str) -> Folder {
    let folder = job(COLUMNS, options, "SELECT * FROM t");
    folder.write(&format!("in/{name}"), contents);
    folder
}

#[track_caller]
fn is_clean(folder: &Folder) -> Output {
    let output = folder.succeeds(REPLAY);
    let clean = [
        json!({"id": 1, "city": "Köln", "amount": 12.5, "ts": "2025-05-13T18:33:12"}),
        json!({"id": 2, "city": "Málaga", "amount": -3.0, "ts": "2025-05-13T09:00:00"}),
    ];
    assert_eq!(output.printed(), clean, "{}", output.stderr);
    output
}

fn gzip(folder: &Folder, name: &str) {
    assert!(Command::new("gzip").arg(folder.path(name)).status().unwrap().success());
}

#[test]
fn csv_variations_give_the_clean_result() {
    let quoted = CSV.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
    for text in [
        CSV.replace('\n', "\r\n"),
        CSV.replace('\n', "\r"),
        CSV.replace('\n', "\n\n"),
        CSV.replace('\n', ",\n"),
        CSV.replace(',', ";"),
        CSV.replace(',', "\t"),
        CSV.replace(',', ", "),
        CSV.replace("id,city,amount,ts", "ID,City,Amount,TS"),
        CSV.replace("-05-", "/05/"),
        CSV.replace("13 ", "13T").replace(":12", ":12Z"),
        CSV.trim_end().into(),
        format!("\u{feff}{CSV}"),
        format!("Sales, May 2025\n\n{CSV}"),
        quoted,
    ] {
        is_clean(&holding("a.csv", text, ""));
    }
    let utf16: Vec<_> = format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    is_clean(&holding("a.csv", utf16, ""));
}

#[test]
fn json_variations_give_the_clean_result() {
    for text in [
        format!("\u{feff}{}", JSON.replace('\n', "\r\n\r\n")),
        format!("[{}]", JSON.trim_end().replace('\n', ",")),
        JSON.replace(", ", ",\n  "),
        JSON.replace("\"city\"", "\"City\""),
        JSON.replace('ö', "\\u00f6").replace("12.5", "\"12.5\""),
    ] {
        is_clean(&holding("a.json", text, ""));
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_the_option_that_settles_it() {
    let latin1: Vec<_> = CSV.chars().map(|letter| letter as u8).collect();
    let (day_first, pattern) = (|text: &str| text.replace("2025-05-13", "13/05/2025").into(), "dd/MM/yyyy HH:mm:ss");
    let commas = CSV.replace(',', ";").replace("12.5", "12,5").replace("-3", "-3,0");
    for (name, contents, option, value) in [
        ("a.csv", latin1, "encoding", "latin1"),
        ("a.csv", day_first(CSV), "timestamp-format", pattern),
        ("a.jsonl", day_first(JSON), "timestamp-format", pattern),
        ("a.csv", commas.into(), "csv.decimal-separator", ","),
    ] {
        holding(name, &contents, "").fails(1, REPLAY).says(option);
        is_clean(&holding(name, &contents, &format!(", '{option}' = '{value}'")));
    }
}

#[test]
fn the_summary_gives_the_cause_of_a_row_set_aside() {
    let output = holding("a.csv", CSV.replace("-3", "(3)"), "").succeeds(REPLAY);
    output.says("1 set aside").says("a.csv:3").says("`amount`").says("(3)");
}

#[test]
fn a_column_that_no_file_has_is_an_error_unless_it_is_an_optional_json_field() {
    holding("a.csv", CSV.replace("city", "cty"), "").fails(1, REPLAY).says("did you mean `cty`?");
    holding("a.jsonl", JSON.replace("amount", "amuont"), "").fails(1, REPLAY).says("`amount`").says("amuont");
    let output = holding("a.jsonl", JSON.replace("city", "place"), "").succeeds(REPLAY);
    assert!(output.says("`city`").printed().iter().all(|row| row["city"].is_null()));
}

#[test]
fn schemas_may_drift_between_files() {
    use arrow::array::{Float64Array, Int32Array, Int64Array};
    let folder = job("id BIGINT, fee DOUBLE", "", "SELECT * FROM t");
    folder.write_parquet("in/old.parquet", &batch([("ID", Arc::new(Int32Array::from(vec![1])))]), 10);
    folder.fails(1, REPLAY).says("no file has a column `fee`");
    let new = batch([("fee", Arc::new(Float64Array::from(vec![0.5]))), ("id", Arc::new(Int64Array::from(vec![2])))]);
    folder.write_parquet("in/new.parquet", &new, 10);
    let output = folder.succeeds(REPLAY);
    output.says("`fee` was NULL in 1 of 2 files");
    assert_eq!(output.printed(), [json!({"id": 1, "fee": null}), json!({"id": 2, "fee": 0.5})]);
}

#[test]
fn int96_times_are_read_beyond_the_range_of_nanoseconds() {
    const JULIAN_1970: u32 = 2_440_588;
    let schema = Arc::new(parse_message_type("message spark { required int96 ts; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let times = [vec![1_500_000_000, 0, JULIAN_1970], vec![0, 0, JULIAN_1970 + 2_932_896]].map(Int96::from);
    column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let folder = job("ts TIMESTAMP(3)", "", "SELECT ts FROM t");
    folder.write("in/a.parquet", writer.into_inner().unwrap());
    let expected = [json!({"ts": "1970-01-01T00:00:01.500"}), json!({"ts": "9999-12-31T00:00:00"})];
    assert_eq!(folder.succeeds(REPLAY).printed(), expected);
}

#[test]
fn gzip_is_read_and_a_bomb_is_refused() {
    let folder = holding("a.csv", CSV, "");
    gzip(&folder, "in/a.csv");
    is_clean(&folder);

    let folder = holding("a.jsonl", (" ".repeat(1 << 20) + "\n").repeat(4), "");
    gzip(&folder, "in/a.jsonl");
    folder.write("in/a.jsonl.gz", std::fs::read(folder.path("in/a.jsonl.gz")).unwrap().repeat(2500));
    folder.fails(1, REPLAY).says("a.jsonl.gz").says("decompression bomb");
}
