//! The spellings of `MATCH_RECOGNIZE`, its limits, and the patterns that are refused.

use itertools::Itertools;
use samestream::{Job, Variables};
use serde_json::{Value, json};

use crate::support::Folder;

const TABLE: &str = "CREATE TABLE t (k STRING, n BIGINT, text STRING, tags ARRAY<STRING>, place ROW<city STRING>,
    ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json');";

/// The rows are a second apart.
fn folder(rows: impl IntoIterator<Item = Value>, query: &str) -> Folder {
    let folder = Folder::with_job(&format!("{TABLE} {query}"));
    let timed = |(mut row, second): (Value, i64)| {
        row["ts"] = chrono::DateTime::from_timestamp(second, 0).unwrap().to_rfc3339().into();
        row
    };
    folder.write("in.jsonl", rows.into_iter().zip(0..).map(timed).join("\n"));
    folder
}

#[test]
fn a_subquery_and_nested_columns_can_be_matched() {
    let rows =
        [1, 0, 2].map(|n| json!({"k": "a", "n": n, "tags": [format!("t{n}")], "place": {"city": format!("c{n}")}}));
    let query = "SELECT m.* FROM (SELECT * FROM t WHERE n > 0) AS kept MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
        MEASURES A.place.city AS city, B.tags[1] AS tag, FINAL LAST(b.n) - A.n AS rise, LISTAGG(place.city, '>') AS path,
          PREV(FIRST(B.n)) AS earlier, ARRAY_AGG(n) AS ns
        PATTERN (A B) DEFINE B AS B.place.city <> A.place.city) AS m";
    assert_eq!(
        folder(rows, query).succeeds("run job.sql").printed(),
        [json!({"k": "a", "city": "c1", "tag": "t2", "rise": 1, "path": "c1>c2", "earlier": 1, "ns": [1, 2]})]
    );
}

#[test]
fn a_value_is_computed_only_for_rows_that_could_be_its_variables() {
    let rows = [json!({"k": "open", "text": "hello"}), json!({"k": "pay", "text": "12"})];
    let query = "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES SUM(CAST(P.text AS INT)) AS paid
        PATTERN (O P+) DEFINE O AS k = 'open', P AS k = 'pay')";
    assert_eq!(folder(rows, query).succeeds("run job.sql").printed(), [json!({"paid": 12})]);
}

#[test]
fn a_search_past_its_limits_is_set_aside_and_the_key_goes_on() {
    for (pattern, run) in [("A B* Z", 10_001), ("A B* C* D* E* Z", 150)] {
        let numbers = [vec![1], vec![0; run], vec![-1, 1, 2]].concat();
        let query = format!(
            "SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES COUNT(*) AS taken PATTERN ({pattern})
             DEFINE A AS n = 1, Z AS n = 2, {})",
            pattern.split(' ').filter_map(|each| Some(format!("{} AS n = 0", each.strip_suffix('*')?))).join(", ")
        );
        let folder = folder(numbers.iter().map(|n| json!({"n": n})), &query);
        assert_eq!(folder.succeeds("replay job.sql --out out").printed(), [json!({"taken": 2})]);
        assert!(folder.lines("out/_rejected")[0].to_string().contains("bound it with WITHIN"));
    }
}

#[test]
fn wrong_patterns_are_refused() {
    let (head, tail) = ("ORDER BY ts MEASURES A.n AS n", "PATTERN (A B) DEFINE A AS n > 0");
    for (clause, message) in [
        (format!("ORDER BY n MEASURES A.n AS n {tail}"), "ordered first by the event time"),
        (format!("ORDER BY ts DESC MEASURES A.n AS n {tail}"), "ascending"),
        (format!("MEASURES A.n AS n {tail}"), "needs ORDER BY"),
        (format!("{head} ALL ROWS PER MATCH {tail}"), "ALL ROWS PER MATCH"),
        (format!("{head} AFTER MATCH SKIP TO FIRST A {tail}"), "for ever"),
        (format!("{head} AFTER MATCH SKIP TO X {tail}"), "no variable `X`"),
        (format!("{head}, SUM(A.n + B.n) AS s {tail}"), "one pattern variable"),
        (format!("{head}, SUM(PREV(A.n)) AS s {tail}"), "may be nested"),
        (format!("{head}, LAST(SUM(A.n)) AS s {tail}"), "inside another call"),
        (format!("{head}, LAST(A.n, n) AS s {tail}"), "whole number"),
        (format!("{head}, A.nn AS s {tail}"), "no column `nn`"),
        (format!("{head} {tail}, A AS n > 1"), "defined twice"),
        (format!("{head} {tail}, B AS n"), "by a condition"),
        (format!("{head} PATTERN (A | B) DEFINE A AS TRUE"), "use OR"),
        (format!("{head} PATTERN ({}A{}) DEFINE A AS TRUE", "(".repeat(9999), ")".repeat(9999)), "too deeply"),
        (format!("{head} PATTERN (A{}) DEFINE A AS TRUE", "?".repeat(9999)), "at most 500"),
        (format!("{head} PATTERN (A B A) DEFINE A AS TRUE"), "twice"),
        (format!("{head} PATTERN (A* B?) DEFINE A AS TRUE"), "no rows at all"),
        (format!("{head} PATTERN (A{{3,2}}) DEFINE A AS TRUE"), "can take no row"),
        (format!("{head} PATTERN (A) WITHIN INTERVAL '1' MONTH DEFINE A AS TRUE"), "no fixed length"),
    ] {
        let job = format!("{TABLE}\nSELECT * FROM t MATCH_RECOGNIZE ({clause})");
        let error = Job::plan("job.sql", &job, Variables::default()).err();
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(message)), "{clause:.200}: {error:?}");
    }
}
