//! Aggregates and windows as SQL, and what they mean, sharing no code with the engine.

use std::cmp::Ordering;

use itertools::Itertools;

use crate::support::{Cell, Row};

/// The events' columns, in declared order.
pub const COLUMNS: [&str; 6] = ["k", "g", "v", "n", "s", "ts"];
pub const K: usize = 0;
pub const G: usize = 1;
pub const V: usize = 2;
pub const N: usize = 3;
pub const S: usize = 4;
pub const TS: usize = 5;

/// Shewchuk's partials, as in Python's `math.fsum`.
pub fn exact_sum(values: impl Iterator<Item = f64>) -> f64 {
    let two_sum = |x: f64, y: f64| if x.abs() < y.abs() { (x + y, x - (x + y - y)) } else { (x + y, y - (x + y - x)) };
    let mut partials: Vec<f64> = Vec::new();
    for mut value in values {
        partials.retain_mut(|partial| {
            (value, *partial) = two_sum(value, *partial);
            *partial != 0.0
        });
        partials.extend(Some(value).filter(|&value| value != 0.0));
    }
    let (mut sum, mut error) = (0.0, 0.0);
    while error == 0.0
        && let Some(partial) = partials.pop()
    {
        (sum, error) = two_sum(sum, partial);
    }
    // What looks like a tie is none if smaller partials lean the same way.
    let leans = partials.last().is_some_and(|next| next.signum() == error.signum());
    if leans && sum + error * 2.0 - sum == error * 2.0 { sum + error * 2.0 } else { sum }
}

#[derive(Clone, Copy, Debug)]
pub enum Function {
    CountRows,
    Count(usize),
    Distinct(usize),
    Sum(usize),
    Avg(usize),
    Min(usize),
    Max(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Aggregate {
    pub function: Function,
    /// Only rows whose `n` is greater count.
    pub above: Option<i64>,
}

impl Aggregate {
    pub fn sql(&self) -> String {
        let call = match self.function {
            Function::CountRows => "COUNT(*)".into(),
            Function::Count(column) => format!("COUNT({})", COLUMNS[column]),
            Function::Distinct(column) => format!("COUNT(DISTINCT {})", COLUMNS[column]),
            Function::Sum(column) => format!("SUM({})", COLUMNS[column]),
            Function::Avg(column) => format!("AVG({})", COLUMNS[column]),
            Function::Min(column) => format!("MIN({})", COLUMNS[column]),
            Function::Max(column) => format!("MAX({})", COLUMNS[column]),
        };
        self.above.map_or(call.clone(), |above| format!("{call} FILTER (WHERE n > {above})"))
    }

    pub fn of(&self, rows: &[&Row]) -> Cell {
        let rows = || rows.iter().filter(|row| self.above.is_none() || row[N].as_int() > self.above);
        let values = |column: usize| rows().map(move |row| &row[column]).filter(|cell| !matches!(cell, Cell::Null));
        let floats = || exact_sum(values(V).filter_map(Cell::as_float));
        let integers = |column| values(column).filter_map(Cell::as_int).sum::<i64>();
        match self.function {
            Function::CountRows => Cell::Int(rows().count() as i64),
            Function::Count(column) => Cell::Int(values(column).count() as i64),
            Function::Distinct(column) => Cell::Int(values(column).unique().count() as i64),
            Function::Min(column) => values(column).min().cloned().unwrap_or(Cell::Null),
            Function::Max(column) => values(column).max().cloned().unwrap_or(Cell::Null),
            Function::Sum(column) | Function::Avg(column) if values(column).next().is_none() => Cell::Null,
            Function::Sum(V) => Cell::float(floats()),
            Function::Sum(column) => Cell::Int(integers(column)),
            Function::Avg(V) => Cell::float(floats() / values(V).count() as f64),
            Function::Avg(column) => Cell::float(integers(column) as f64 / values(column).count() as f64),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn compare(&self, left: &Row, right: &Row) -> Ordering {
        let (left, right) = (&left[self.column], &right[self.column]);
        let place = |cell: &Cell| (*cell == Cell::Null) != self.nulls_first;
        place(left).cmp(&place(right)).then(if self.descending { right.cmp(left) } else { left.cmp(right) })
    }
}

pub fn pick(row: &Row, columns: &[usize]) -> Row {
    columns.iter().map(|&column| row[column].clone()).collect()
}

pub fn time(row: &Row) -> i64 {
    row[TS].as_int().unwrap()
}

/// In seconds.
#[derive(Clone, Copy, Debug)]
pub struct Tumble {
    pub size: i64,
    pub offset: i64,
}

impl Tumble {
    pub fn sql(&self, table: &str, time: &str) -> String {
        let offset = if self.offset == 0 { String::new() } else { format!(", INTERVAL '{}' SECOND", self.offset) };
        format!("TABLE(TUMBLE(TABLE {table}, DESCRIPTOR({time}), INTERVAL '{}' SECOND{offset}))", self.size)
    }

    /// Rows of the keys, the window's start and end, and the aggregates, sorted.
    pub fn of(&self, events: &[Row], keys: &[usize], aggregates: &[Aggregate]) -> Vec<Row> {
        let group = |row: &&Row| {
            let start = time(row) - (time(row) - self.offset * 1000).rem_euclid(self.size * 1000);
            [pick(row, keys), vec![Cell::Int(start), Cell::Int(start + self.size * 1000)]].concat()
        };
        let result =
            |(key, rows): (Row, Vec<_>)| [key, aggregates.iter().map(|each| each.of(&rows)).collect()].concat();
        events.iter().into_group_map_by(group).into_iter().map(result).sorted().collect()
    }
}

#[test]
fn the_oracles_sum_is_rounded_once() {
    assert_eq!(exact_sum([1e300, 1.0, -1e300].into_iter()), 1.0);
    assert_eq!(exact_sum([0.1; 10].into_iter()), 1.0);
    assert_eq!(exact_sum([1e-16, 1.0, 1e16].into_iter()), 10_000_000_000_000_002.0);
}
