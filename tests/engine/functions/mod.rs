//! Scalar functions, against the table in `values.txt`.

mod statements;

use itertools::Itertools;
use samestream::{Job, Variables};
use serde_json::Value;

use crate::support::Folder;

const VALUES: &str = include_str!("values.txt");
const TABLE: &str = "CREATE TABLE t (
    n BIGINT, none BIGINT, big BIGINT, small INT, x DOUBLE, s STRING, url STRING, j STRING, ts TIMESTAMP(3), d DATE,
    id INT, items ARRAY<INT>, tags MAP<STRING, STRING>, person ROW<name STRING, pets ARRAY<ROW<kind STRING>>>
) WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json');";
const ROW: &str = r#"{"n": 7, "big": 9223372036854775807, "small": 2147483647, "x": 2.5, "s": "a,bé,,c",
    "url": "https://me@Shop.example:81/a b?uid=4&id=5#top", "j": "{\"a\": {\"b\": [1, 2.5]}, \"s\": \"é\\\"x\"}",
    "ts": "2024-02-29 13:45:56.789", "d": "2024-03-31", "items": [3, 1, 3], "tags": {"k": "v"},
    "person": {"name": "Ann", "pets": [{"kind": "cat"}]}}"#;

/// A setting, an expression and what it must give.
fn cases() -> Vec<(&'static str, &'static str, &'static str)> {
    let mut setting = "";
    let case = |line: &'static str| {
        if line.starts_with("SET ") {
            setting = line;
        }
        line.split_once(" => ").map(|(expression, expected)| (setting, expression, expected))
    };
    VALUES.lines().filter(|line| !line.starts_with('#')).filter_map(case).collect()
}

fn folder(sql: &str) -> Folder {
    let folder = Folder::with_job(sql);
    folder.write("in.jsonl", ROW.replace('\n', ""));
    folder
}

#[track_caller]
fn refusal(sql: &str) -> String {
    Job::plan("job.sql", sql, Variables::default()).err().unwrap_or_else(|| panic!("accepted: {sql}")).to_string()
}

#[test]
fn functions_give_their_values() {
    let cases = cases().into_iter().filter(|case| !case.2.starts_with(['!', '?']));
    for (setting, cases) in cases.into_group_map_by(|case| case.0) {
        let columns = cases.iter().enumerate().map(|(index, case)| format!("{} AS c{index}", case.1)).join(",\n");
        let rows = folder(&format!("{setting} {TABLE} SELECT {columns} FROM t")).succeeds("replay job.sql").printed();
        for (index, (_, expression, expected)) in cases.into_iter().enumerate() {
            assert_eq!(rows[0][format!("c{index}")], expected.parse::<Value>().unwrap(), "{setting} {expression}");
        }
    }
}

#[test]
fn a_row_that_fails_a_function_is_set_aside_with_the_reason() {
    let cases = cases().into_iter().filter_map(|case| Some((case.1, case.2.strip_prefix("! ")?))).collect_vec();
    let sink = |(index, case): (usize, &(&str, &str))| {
        let query = format!("SELECT {} AS c{index} FROM t WHERE id = {index}", case.0);
        format!("CREATE TABLE s{index} WITH ('connector' = 'blackhole') AS {query};")
    };
    let folder = folder(&format!("{TABLE}\n{}", cases.iter().enumerate().map(sink).join("\n")));
    // A row is set aside only once, so each case has its own.
    let row = |id| format!("{{\"id\": {id}, {}", ROW[1..].replace('\n', ""));
    folder.write("in.jsonl", (0..cases.len()).map(row).join("\n"));
    folder.succeeds("replay job.sql --out out");
    let reasons = folder.lines("out/_rejected").iter().map(|line| line["reason"].to_string()).collect_vec();
    for (index, (expression, words)) in cases.into_iter().enumerate() {
        let reason = reasons.iter().find(|reason| reason.contains(&format!("`c{index}`")));
        assert!(reason.is_some_and(|reason| reason.contains(words)), "{expression}: {reason:?}");
    }
}

#[test]
fn a_wrong_call_is_refused_with_its_line() {
    for (expression, words) in cases().into_iter().filter_map(|case| Some((case.1, case.2.strip_prefix("? ")?))) {
        let error = refusal(&format!("{TABLE}\nSELECT {expression} FROM t"));
        let message = error.lines().next().unwrap();
        assert!(message.starts_with("job.sql:5:") && message.contains(words), "{expression}: {error}");
    }
}

/// The names that the built-in SQL and the Rust kernels define.
fn added_functions() -> Vec<String> {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/sql/functions");
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    let sources = ["builtin.sql", "geo.rs", "json.rs", "json_output.rs", "text.rs", "time.rs"].map(read).join("\n");
    let definition = r#"(?:CREATE FUNCTION |(?:Function::\w+|of_text|sha|centre)\(\s*")([a-z]\w*)"#;
    regex::Regex::new(definition).unwrap().captures_iter(&sources).map(|found| found[1].to_uppercase()).collect()
}

#[test]
fn every_added_function_is_documented_and_tested() {
    let (names, page) = (added_functions(), include_str!("../../../docs/sql/functions.md"));
    assert!(names.len() > 80, "{names:?}");
    for name in names {
        let call = regex::Regex::new(&format!(r"(?-u)\b{name}\(")).unwrap();
        assert!(call.is_match(page), "{name} is not in docs/sql/functions.md");
        assert!(call.is_match(VALUES), "{name} is not in values.txt");
    }
}

#[test]
fn every_documented_function_exists() {
    let page = include_str!("../../../docs/sql/functions.md");
    let library = page.split("## DataFusion's library").nth(1).unwrap().split("\n## ").next().unwrap();
    let names = regex::Regex::new("`([A-Z][A-Z0-9_]*)`").unwrap();
    let calls = names.captures_iter(library).map(|found| format!("{}(n, n)", &found[1])).join(", ");
    // Names are checked in order, and before any argument.
    let error = refusal(&format!("{TABLE} SELECT {calls}, the_end(n) FROM t"));
    assert!(error.contains("there is no function `the_end`"), "{error}");
}
