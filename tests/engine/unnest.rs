//! `UNNEST` in each spelling, against nested loops.

use itertools::Itertools;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{Folder, seeded};

const TABLE: &str = "CREATE TABLE t (id BIGINT, tags ARRAY<STRING>, lines ARRAY<ROW<sku STRING, n BIGINT>>,
    counts MAP<STRING, BIGINT>, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json');";

fn folder(rows: &[Value], query: &str) -> Folder {
    let folder = Folder::with_job(&format!("{TABLE} {query}"));
    folder.write("in.jsonl", rows.iter().join("\n"));
    folder
}

#[track_caller]
fn check(rows: &[Value], query: &str, expected: impl IntoIterator<Item = Value>) {
    let sorted = |rows: Vec<Value>| rows.into_iter().sorted_by_key(Value::to_string).collect_vec();
    let values = |row: Value| ["a", "b", "c"].iter().filter_map(|name| row.get(name).cloned()).collect();
    let found = folder(rows, query).succeeds("run job.sql").printed().into_iter().map(values).collect();
    assert_eq!(sorted(found), sorted(expected.into_iter().collect()), "{query}");
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn items_match_nested_loops(arrays in vec(option::weighted(0.8, vec(option::weighted(0.9, "[a-c]{0,14}"), 0..5)), 1..60)) {
        let row = |(id, tags)| json!({"id": id, "tags": tags, "ts": "2025-01-01 00:00:00"});
        let rows = arrays.iter().enumerate().map(row).collect_vec();
        let items = || {
            let numbered = arrays.iter().enumerate().map(|(id, tags)| (id, tags.iter().flatten().zip(1..)));
            numbered.flat_map(|(id, tags)| tags.map(move |(tag, place)| (id, tag, place)))
        };
        let pairs = || items().map(|(id, tag, _)| json!([id, tag]));
        check(&rows, "SELECT id AS a, tag AS b FROM t, UNNEST(tags) AS u(tag)", pairs());
        check(&rows, "SELECT id AS a, UNNEST(tags) AS b FROM t", pairs());
        let bare = arrays.iter().positions(|tags| tags.as_ref().is_none_or(Vec::is_empty));
        check(
            &rows,
            "SELECT id AS a, u.tag AS b, place AS c FROM t LEFT JOIN UNNEST(t.tags) WITH ORDINALITY AS u(tag, place) ON TRUE",
            items().map(|item| json!(item)).chain(bare.map(|id| json!([id, null, null]))),
        );
        // All rows have one time, so the order is that of the ids, and then of the items.
        check(
            &rows,
            "SELECT id AS a, tag AS b, ROW_NUMBER() OVER (ORDER BY ts) AS c FROM t CROSS JOIN UNNEST(tags) AS u(tag)",
            items().zip(1..).map(|((id, tag, _), number)| json!([id, tag, number])),
        );
    }
}

#[test]
fn rows_and_maps_open_into_columns() {
    let rows = [
        json!({"id": 1, "tags": ["x"], "lines": [{"sku": "p", "n": 2}, null, {"sku": "q", "n": 3}], "counts": {"k": 7, "l": null}}),
        json!({"id": 2, "tags": ["y", "z"], "lines": [{"sku": "r", "n": 5}]}),
    ];
    let lines = [json!(["p", 2]), json!([null, null]), json!(["q", 3]), json!(["r", 5])];
    check(&rows, "SELECT u.* FROM t, UNNEST(lines) AS u(a, b)", lines.clone());
    check(&rows, "SELECT u.sku AS a, n AS b FROM t, UNNEST(lines) AS u", lines.clone());
    check(&rows, "SELECT line['sku'] AS a, line['n'] AS b FROM t, UNNEST(lines) AS u(line)", lines);
    check(&rows, "SELECT a, b FROM t CROSS JOIN UNNEST(counts) AS u(a, b)", [json!(["k", 7]), json!(["l", null])]);
    check(
        &rows,
        "SELECT a, sku AS b FROM t, UNNEST(tags) AS u(a) JOIN UNNEST(lines) AS l ON n > 2",
        [json!(["x", "q"]), json!(["y", "r"]), json!(["z", "r"])],
    );
    check(
        &rows,
        "SELECT a, b FROM t, UNNEST(tags, lines) AS u(a, b, n)",
        [json!(["x", "p"]), json!([null, null]), json!([null, "q"]), json!(["y", "r"]), json!(["z", null])],
    );
}

#[test]
fn wrong_uses_are_refused() {
    for (from, message) in [
        ("t, UNNEST(id) AS u(x)", "takes an array or a map"),
        ("t, UNNEST(tags) AS u(x, y)", "gives 1 columns, but 2 are named"),
        ("t LEFT JOIN UNNEST(tags) AS u(x) ON x = 'a'", "ON TRUE"),
    ] {
        folder(&[], &format!("SELECT id FROM {from}")).fails(2, "run job.sql").says(message);
    }
}
