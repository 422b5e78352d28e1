//! Conditions, keys and orders must agree on NULL, on the two zeros and on NaNs of either sign.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::Folder;

/// `v` is 0, -0, 0, a NaN with its sign set, a NaN without, and NULL, for the ids 1 to 6.
const FLOATS: &str = r#"
    CREATE TABLE events (id BIGINT, given DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = 'events.jsonl', 'format' = 'json');
    CREATE VIEW floats AS SELECT id, ts, CASE WHEN id IN (2, 4) THEN -given ELSE given END AS v FROM events;"#;

/// The column `a` of every row, in the order printed.
#[track_caller]
fn answers(query: &str) -> Value {
    let folder = Folder::with_job(&format!("{FLOATS} {query}"));
    let given = [json!(0), json!(0), json!(0), json!("NaN"), json!("NaN"), Value::Null];
    let line = |(given, id)| json!({"id": id, "given": given, "ts": "2025-01-01 00:00:00"});
    folder.write("events.jsonl", given.iter().zip(1..).map(line).join("\n"));
    let printed = folder.succeeds("replay job.sql").stdout;
    printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["a"].clone()).collect()
}

#[test]
fn conditions_know_one_zero_and_one_nan() {
    let passing = |condition| answers(&format!("SELECT id AS a FROM floats WHERE {condition} ORDER BY id"));
    for nan in ["v > 1e300", "v = CAST('NaN' AS DOUBLE)", "v NOT BETWEEN -1 AND 1", "GREATEST(v, 1) <> 1"] {
        assert_eq!(passing(nan), json!([4, 5]), "{nan}");
    }
    for zero in ["v IN (0, 1, 2, 3, 4)", "CASE v WHEN 0 THEN TRUE END", "NULLIF(v, 0) IS NULL AND id < 6", "v < 1"] {
        assert_eq!(passing(zero), json!([1, 2, 3]), "{zero}");
    }
}

#[test]
fn orders_and_nested_keys_know_one_zero_and_one_nan() {
    for order in ["v", "ts, v"] {
        let ranks = answers(&format!("SELECT RANK() OVER (ORDER BY {order}) AS a FROM floats ORDER BY id"));
        assert_eq!(ranks, json!([2, 2, 2, 5, 5, 1]), "{order}");
    }
    assert_eq!(answers("SELECT ARRAY_AGG(id ORDER BY v) AS a FROM floats"), json!([[6, 1, 2, 3, 4, 5]]));
    assert_eq!(answers("SELECT ARG_MIN(id, v) AS a FROM floats"), json!([1]));
    assert_eq!(answers("SELECT COUNT(*) AS a FROM floats GROUP BY ARRAY[v] ORDER BY a"), json!([1, 2, 3]));
    assert_eq!(answers("SELECT COUNT(DISTINCT ARRAY[v]) AS a FROM floats"), json!([3]));
}

#[test]
fn null_is_the_least_value_unless_the_order_says_otherwise() {
    let first = |order| answers(&format!("SELECT id AS a FROM floats ORDER BY {order}, id LIMIT 1"));
    assert_eq!(["v", "v DESC", "v NULLS LAST", "v DESC NULLS FIRST"].map(first), [6, 4, 1, 6].map(|id| json!([id])));
}

#[test]
fn an_order_can_name_a_column_that_an_alias_hides() {
    assert_eq!(answers("SELECT -t.a AS a FROM (SELECT id AS a FROM floats) t ORDER BY t.a LIMIT 2"), json!([-1, -2]));
}

#[test]
fn fetch_is_a_limit() {
    assert_eq!(answers("SELECT id AS a FROM floats ORDER BY id OFFSET 1 ROW FETCH NEXT 2 ROWS ONLY"), json!([2, 3]));
    assert_eq!(answers("SELECT id AS a FROM floats ORDER BY id FETCH FIRST ROW ONLY"), json!([1]));
}

#[test]
fn rows_that_differ_only_in_the_sign_of_their_key_have_an_order() {
    let folder = Folder::with_job(&format!(
        "{FLOATS} SELECT CAST(given AS STRING) AS a FROM events
         QUALIFY ROW_NUMBER() OVER (PARTITION BY given ORDER BY ts) = 1"
    ));
    for zeros in [[0.0, -0.0], [-0.0, 0.0]] {
        folder.write(
            "events.jsonl",
            zeros.map(|zero| json!({"given": zero, "ts": "2025-01-01 00:00:00"})).iter().join("\n"),
        );
        assert_eq!(folder.succeeds("replay job.sql").printed(), [json!({"a": "-0.0"})]);
    }
}
