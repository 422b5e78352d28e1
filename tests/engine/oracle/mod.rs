//! Random jobs on random events, run and replayed in random ways, against a naive oracle.

mod aggregates;
mod features;
mod joins;
mod naive;
mod over;
mod patterns;
mod trial;
mod updating;
mod windows;

use std::ops::Range;

use itertools::Itertools;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::{Cell, Row, difference, seeded};
use naive::{Aggregate, COLUMNS, Function, G, K, N, S, SortKey, TS, Tumble, V, pick};
use trial::{Trial, trial};

fn nullable(cell: impl Strategy<Value = Cell>) -> impl Strategy<Value = Cell> {
    option::weighted(0.85, cell).prop_map(|cell| cell.unwrap_or(Cell::Null))
}

fn float() -> impl Strategy<Value = f64> {
    prop_oneof![
        6 => (-100_000..100_000).prop_map(|cents| f64::from(cents) / 100.0),
        2 => select(&[0.0, 0.1, 1.0, 1e16, -1e16, 1e300, -1e300, 1e-300, 5e-324][..]),
        1 => (-1.0..1.0, -1000..1000).prop_map(|(fraction, exponent): (f64, _)| fraction * 2f64.powi(exponent)),
    ]
}

/// Lengths lie on both sides of a word, and of what a string view holds inline.
fn text() -> impl Strategy<Value = Cell> {
    (select(&[0, 1, 6, 7, 8, 11, 12, 13, 200][..]), select(&["", "a", "é", "\0"][..]))
        .prop_map(|(length, end)| Cell::text(&("x".repeat(length) + end)))
}

/// `hot` is the share of rows that have one key. Times straddle 1970, where rounding changes sign.
fn events(rows: Range<usize>, hot: f64) -> impl Strategy<Value = Vec<Row>> {
    let key = option::weighted(1.0 - hot, nullable(text())).prop_map(|key| key.unwrap_or(Cell::text("hot")));
    let integer = prop_oneof![4 => -3..6i64, 1 => -(1i64 << 50)..1 << 50];
    let values = (
        key,
        nullable((0..3i64).prop_map(Cell::Int)),
        nullable(float().prop_map(Cell::float)),
        nullable(integer.prop_map(Cell::Int)),
        nullable(text()),
    );
    let gap_ms = prop_oneof![30 => Just(0), 30 => Just(1000), 10 => select(&[1, 999, 5000][..]), 1 => Just(400_000i64)];
    vec((values, gap_ms, prop::bool::weighted(0.1)), rows).prop_map(|drawn| {
        let mut time = -30_000;
        let copies = drawn.into_iter().flat_map(|((k, g, v, n, s), gap_ms, twice)| {
            time += gap_ms;
            vec![vec![k, g, v, n, s, Cell::Int(time)]; 1 + usize::from(twice)]
        });
        copies.collect()
    })
}

fn aggregate() -> impl Strategy<Value = Aggregate> {
    let (number, value) = (|| select(&[V, V, N][..]), || select(&[V, N, S][..]));
    let function = prop_oneof![
        1 => Just(Function::CountRows),
        1 => value().prop_map(Function::Count),
        2 => value().prop_map(Function::Distinct),
        2 => number().prop_map(Function::Sum),
        1 => number().prop_map(Function::Avg),
        2 => value().prop_map(Function::Min),
        2 => value().prop_map(Function::Max),
    ];
    (function, option::weighted(0.25, -2..4i64)).prop_map(|(function, above)| Aggregate { function, above })
}

fn keys() -> impl Strategy<Value = Vec<usize>> {
    prop_oneof![Just(vec![K]), subsequence(vec![K, G], 0..=2)]
}

fn tumble() -> impl Strategy<Value = Tumble> {
    (1..40i64, prop_oneof![Just(0), 1..60i64]).prop_map(|(size, offset)| Tumble { size, offset })
}

fn named(expressions: impl Iterator<Item = String>) -> String {
    expressions.enumerate().map(|(index, expression)| format!("{expression} AS f{index}")).join(", ")
}

fn same(what: &str, found: &[Row], expected: &[Row]) -> Result<(), TestCaseError> {
    difference(found, expected).map_or(Ok(()), |difference| Err(TestCaseError::fail(format!("{what}: {difference}"))))
}

/// The rows that `run` and `replay` agree on.
fn result(trial: &Trial, events: &[Row], views: &str, query: &str) -> Result<Vec<Row>, TestCaseError> {
    let [live, replayed] =
        trial.results(events, views, query).map_err(|error| TestCaseError::fail(format!("{query}: {error:#}")))?;
    same(&format!("run against replay of {query}"), &live, &replayed)?;
    Ok(live)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn tumbling_aggregates_match_the_oracle(
        events in events(1..150, 0.4), window in tumble(), keys in keys(), aggregates in vec(aggregate(), 1..6),
        trial in trial(25),
    ) {
        let groups = keys.iter().map(|&key| COLUMNS[key]).chain(["window_start", "window_end"]).join(", ");
        let calls = named(aggregates.iter().map(Aggregate::sql));
        let query = format!("SELECT {groups}, {calls} FROM {} GROUP BY {groups}", window.sql("events", "ts"));
        same(&query, &result(&trial, &events, "", &query)?, &window.of(&events, &keys, &aggregates))?;
    }

    #[test]
    fn windows_of_windows_match_the_oracle(
        events in events(1..150, 0.4), inner in tumble(), outer in tumble(), aggregates in vec(aggregate(), 1..4),
        trial in trial(25),
    ) {
        // The inner windows have the events' columns, so that any aggregate fits them.
        let first = [Function::Sum(V), Function::CountRows, Function::Max(S)]
            .map(|function| Aggregate { function, above: None });
        let view = format!(
            "CREATE VIEW fine AS SELECT k, g, SUM(v) AS v, COUNT(*) AS n, MAX(s) AS s, window_time AS ts
             FROM {} GROUP BY k, g, window_start, window_end, window_time;",
            inner.sql("events", "ts"),
        );
        let as_event = |row: &Row| [pick(row, &[0, 1, 4, 5, 6]), vec![Cell::Int(row[3].as_int().unwrap() - 1)]].concat();
        let fine = inner.of(&events, &[K, G], &first).iter().map(as_event).collect_vec();
        let calls = named(aggregates.iter().map(Aggregate::sql));
        let query = format!(
            "SELECT k, window_start, window_end, {calls} FROM {} GROUP BY k, window_start, window_end",
            outer.sql("fine", "ts"),
        );
        same(&query, &result(&trial, &events, &view, &query)?, &outer.of(&fine, &[K], &aggregates))?;
    }
}
