//! Aggregates at their edges: decimals, values that are not finite, sketches, and refusals.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::Folder;

/// `rows` are the JSON fields of one event a second.
fn job(rows: &[&str], query: &str) -> Folder {
    let folder = Folder::with_job(&format!(
        "CREATE TABLE events (v DOUBLE, d DECIMAL(38, 2), s STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = 'events.jsonl', 'format' = 'json');\n{query}"
    ));
    let line = |(fields, second): (&&str, i64)| {
        format!("{{{fields}, \"ts\": \"{}\"}}", chrono::DateTime::from_timestamp(second, 0).unwrap().naive_utc())
    };
    folder.write("events.jsonl", rows.iter().zip(0..).map(line).join("\n"));
    folder
}

#[track_caller]
fn results(rows: &[&str], calls: &[&str]) -> Value {
    let calls = calls.iter().enumerate().map(|(place, call)| format!("{call} AS c{place}")).collect_vec();
    let printed = job(rows, &format!("SELECT {} FROM events", calls.join(", "))).succeeds("replay job.sql").printed();
    (0..calls.len()).map(|place| printed[0][format!("c{place}")].clone()).collect()
}

#[test]
fn decimals_keep_every_digit() {
    let rows = ["10", "13", "20", "25"].map(|cents| format!(r#""d": "1000000000000000000000000.{cents}""#));
    let calls = ["SUM(d)", "AVG(d)", "MEDIAN(d)", "PERCENTILE_DISC(d, 0.5)", "VAR_POP(d)"];
    let calls = calls.map(|call| format!("CAST({call} AS STRING)"));
    let expected = json!([
        "4000000000000000000000000.68",
        "1000000000000000000000000.170000",
        "1000000000000000000000000.165000",
        "1000000000000000000000000.13",
        "0.00345"
    ]);
    assert_eq!(results(&rows.each_ref().map(String::as_str), &calls.each_ref().map(String::as_str)), expected);
}

#[test]
fn a_decimal_may_overflow_on_the_way_but_not_at_the_end() {
    let [high, low] = ["", "-"].map(|sign| format!(r#""d": "{sign}{}""#, "9".repeat(36)));
    let rows = [&high, &high, &high, &low, &low, &low].map(String::as_str);
    assert_eq!(results(&rows, &["CAST(SUM(d) AS STRING)"]), json!(["0.00"]));
    for call in ["SUM(d)", "MEDIAN(d)"] {
        let folder = job(&rows[..3], &format!("SELECT {call} FROM events"));
        assert!(folder.succeeds("replay job.sql").printed().is_empty());
        assert!(folder.lines("job.replay/_rejected")[0].to_string().contains("does not fit its type"));
    }
}

#[test]
fn an_infinity_spoils_only_the_frames_that_hold_it() {
    let query =
        "SELECT ts, CAST(VAR_POP(1 / v) OVER w AS STRING) AS spread, CAST(MEDIAN(1 / v) OVER w AS STRING) AS middle
                 FROM events WINDOW w AS (ORDER BY ts ROWS 1 PRECEDING)";
    let printed = job(&[r#""v": 0"#, r#""v": 1"#, r#""v": 0.5"#], query).succeeds("replay job.sql").printed();
    let found = printed.iter().map(|row| [&row["spread"], &row["middle"]]).collect_vec();
    assert_eq!(json!(found), json!([["NaN", "Infinity"], ["NaN", "Infinity"], ["0.25", "1.5"]]));
}

#[test]
fn ordered_aggregates_follow_the_event_time_unless_told_otherwise() {
    let rows = [r#""s": null"#, r#""s": "b""#, r#""s": "c""#, r#""s": "a""#, r#""s": "b""#];
    let calls = [
        "FIRST_VALUE(s)",
        "LAST_VALUE(s ORDER BY s)",
        "ARRAY_AGG(s)",
        "ARRAY_AGG(s IGNORE NULLS LIMIT 2)",
        "ARRAY_AGG(s ORDER BY ts DESC LIMIT 2)",
        "STRING_AGG(DISTINCT s, '')",
        "ARRAY_AGG(s) FILTER (WHERE s = 'z')",
        "MODE() WITHIN GROUP (ORDER BY s)",
    ];
    assert_eq!(
        results(&rows, &calls),
        json!(["b", "c", [null, "b", "c", "a", "b"], ["b", "c"], ["b", "a"], "abc", null, "b"])
    );
}

#[test]
fn arrays_hold_items_of_any_type() {
    let long = "x".repeat(100);
    let rows = [&format!(r#""v": 1.5, "s": "{long}""#), r#""v": null, "s": """#];
    let calls = ["ARRAY_AGG(s)", "ARRAY_AGG(v > 1)", "ARRAY_AGG(named_struct('v', v))"];
    assert_eq!(results(&rows, &calls), json!([[long, ""], [true, null], [{"v": 1.5}, {"v": null}]]));
}

#[test]
fn sketches_are_within_their_stated_error() {
    let rows = (1..=20_000).map(|value| format!(r#""v": {}"#, f64::from(value) / 7.0)).collect_vec();
    let calls = ["APPROX_COUNT_DISTINCT(v)", "APPROX_PERCENTILE(v, 0.99)", "APPROX_PERCENTILE(-v, 0.9)"];
    let found = results(&rows.iter().map(String::as_str).collect_vec(), &calls);
    let exact = [(20_000.0, 3.0 * 0.0163), (19_800.0 / 7.0, 1.0 / 256.0), (-2001.0 / 7.0, 1.0 / 256.0)];
    for (place, (exact, error)) in exact.into_iter().enumerate() {
        assert!((found[place].as_f64().unwrap() / exact - 1.0).abs() <= error, "{}: {found}", calls[place]);
    }
}

#[test]
fn calls_that_cannot_run_are_refused_with_the_place_and_the_remedy() {
    let refusals = [
        ("FIRST_VALUE(v) FROM (SELECT v FROM events)", "write FIRST_VALUE(value ORDER BY key)"),
        ("PERCENTILE(v, 1.5) FROM events", "a number from 0 to 1"),
        ("PERCENTILE(v, v) FROM events", "a number from 0 to 1"),
        ("PERCENTILE(v) FROM events", "write (value, fraction)"),
        ("LISTAGG(s, s) FROM events", "the separator must be a quoted text"),
        ("ARRAY_AGG(DISTINCT s ORDER BY v) FROM events", "ordered only by its value"),
        ("ARRAY_AGG(s LIMIT 0) FROM events", "LIMIT must be a whole number"),
        ("SUM(v LIMIT 3) FROM events", "only ARRAY_AGG and LISTAGG take LIMIT"),
        ("COUNT() FROM events", "it needs arguments"),
        ("COUNT(DISTINCT *) FROM events", "name the columns after DISTINCT"),
        ("STDDEV(s) FROM events", "STDDEV cannot take"),
        ("PERCENTILE(s, 0.9) FROM events", "PERCENTILE cannot take"),
    ];
    for (query, words) in refusals {
        job(&[], &format!("SELECT {query}")).fails(2, "explain job.sql").says(words).says("job.sql:3");
    }
}
