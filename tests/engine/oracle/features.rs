//! Window functions as SQL, and what they mean: every frame is worked out afresh.

use std::cmp::Ordering;

use itertools::Itertools;

use super::naive::{Aggregate, COLUMNS, G, N, SortKey, TS, V, pick, time};
use crate::support::{Cell, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Rows,
    /// Seconds, if the order is the time's.
    Range,
}

/// Distances back from the current row. `None` is unbounded.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub unit: Unit,
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub excludes_current: bool,
}

const DEFAULT_FRAME: Frame = Frame { unit: Unit::Range, start: None, end: Some(0), excludes_current: false };

impl Frame {
    pub fn measures(&self) -> bool {
        self.unit == Unit::Range && [self.start, self.end].iter().flatten().any(|&distance| distance != 0)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Aggregate(Aggregate),
    /// `LAG`, or `LEAD` if `back` is negative.
    Shift {
        column: usize,
        back: i64,
        default: bool,
        skips_nulls: bool,
    },
    /// Place 0 is the last.
    Nth {
        column: usize,
        place: usize,
        skips_nulls: bool,
    },
    /// One that takes no argument.
    Ranking(&'static str),
    Ntile(usize),
}

#[derive(Clone, Debug)]
pub struct Feature {
    pub call: Call,
    pub keys: Vec<usize>,
    pub order: Vec<SortKey>,
    pub frame: Option<Frame>,
}

fn default_of(column: usize) -> (&'static str, Cell) {
    match column {
        V => ("CAST(0.5 AS DOUBLE)", Cell::float(0.5)),
        G | N => ("-7", Cell::Int(-7)),
        _ => ("'none'", Cell::text("none")),
    }
}

impl Feature {
    pub fn sql(&self) -> String {
        let nulls = |skips| if skips { " IGNORE NULLS" } else { "" };
        let call = match self.call {
            Call::Aggregate(aggregate) => aggregate.sql(),
            Call::Shift { column, back, default, skips_nulls } => {
                let name = if back < 0 { "LEAD" } else { "LAG" };
                let default = if default { format!(", {}", default_of(column).0) } else { String::new() };
                format!("{name}({}, {}{default}){}", COLUMNS[column], back.abs(), nulls(skips_nulls))
            }
            Call::Nth { column, place, skips_nulls } => match place {
                0 => format!("LAST_VALUE({}){}", COLUMNS[column], nulls(skips_nulls)),
                1 => format!("FIRST_VALUE({}{})", COLUMNS[column], nulls(skips_nulls)),
                _ => format!("NTH_VALUE({}, {place}){}", COLUMNS[column], nulls(skips_nulls)),
            },
            Call::Ranking(name) => format!("{name}()"),
            Call::Ntile(tiles) => format!("NTILE({tiles})"),
        };
        let clause = |words, list: String| if list.is_empty() { list } else { format!("{words} {list}") };
        let partition = clause("PARTITION BY", self.keys.iter().map(|&key| COLUMNS[key]).join(", "));
        let order = self.order.iter().map(|key| {
            let direction = if key.descending { "DESC" } else { "ASC" };
            format!("{} {direction} NULLS {}", COLUMNS[key.column], if key.nulls_first { "FIRST" } else { "LAST" })
        });
        let frame = self.frame.map(|frame| self.frame_sql(frame)).unwrap_or_default();
        format!("{call} OVER ({partition} {} {frame})", clause("ORDER BY", order.format(", ").to_string()))
    }

    fn frame_sql(&self, frame: Frame) -> String {
        let bound = |distance: Option<i64>, side| match distance {
            None => format!("UNBOUNDED {side}"),
            Some(0) => "CURRENT ROW".into(),
            Some(distance) => {
                let (length, side) = (distance.abs(), if distance > 0 { "PRECEDING" } else { "FOLLOWING" });
                let is_time = frame.unit == Unit::Range && self.order[0].column == TS;
                if is_time { format!("INTERVAL '{length}' SECOND {side}") } else { format!("{length} {side}") }
            }
        };
        let (start, end) = (bound(frame.start, "PRECEDING"), bound(frame.end, "FOLLOWING"));
        let exclusion = if frame.excludes_current { " EXCLUDE CURRENT ROW" } else { "" };
        format!("{:?} BETWEEN {start} AND {end}{exclusion}", frame.unit)
    }

    fn compare(&self, left: &Row, right: &Row) -> Ordering {
        self.order.iter().fold(Ordering::Equal, |so_far, key| so_far.then(key.compare(left, right)))
    }

    /// How the row at `place` compares with the bound that lies `distance` back from the one `at`.
    fn against_bound(&self, rows: &[&Row], at: usize, place: usize, unit: Unit, distance: i64) -> Ordering {
        if unit == Unit::Rows {
            return (place as i64).cmp(&(at as i64 - distance));
        }
        let mut bound = rows[at].clone();
        if let Some(key) = self.order.first()
            && let Cell::Int(value) = &mut bound[key.column]
        {
            *value -= distance * if key.column == TS { 1000 } else { 1 } * if key.descending { -1 } else { 1 };
        }
        self.compare(rows[place], &bound)
    }

    fn value(&self, rows: &[&Row], at: usize) -> Cell {
        let Frame { unit, start, end, excludes_current } = self.frame.unwrap_or(DEFAULT_FRAME);
        let in_frame = |&place: &usize| {
            start.is_none_or(|start| self.against_bound(rows, at, place, unit, start).is_ge())
                && end.is_none_or(|end| self.against_bound(rows, at, place, unit, end).is_le())
                && !(excludes_current && place == at)
        };
        let framed = || (0..rows.len()).filter(in_frame).map(|place| rows[place]).collect_vec();
        let values = |rows: &[&Row], column: usize, skips_nulls: bool| {
            rows.iter().map(|row| row[column].clone()).filter(|cell| !skips_nulls || *cell != Cell::Null).collect_vec()
        };
        let count = |test: fn(Ordering) -> bool| rows.iter().filter(|row| test(self.compare(row, rows[at]))).count();
        let number = |before: usize| Cell::Int(before as i64 + 1);
        match self.call {
            Call::Aggregate(aggregate) => aggregate.of(&framed()),
            Call::Shift { column, back: 0, .. } => rows[at][column].clone(),
            Call::Shift { column, back, default, skips_nulls } => {
                let found = match back {
                    1.. => values(&rows[..at], column, skips_nulls).into_iter().nth_back(back as usize - 1),
                    _ => values(&rows[at + 1..], column, skips_nulls).into_iter().nth(-back as usize - 1),
                };
                found.unwrap_or(if default { default_of(column).1 } else { Cell::Null })
            }
            Call::Nth { column, place, skips_nulls } => {
                let mut values = values(&framed(), column, skips_nulls).into_iter();
                if place == 0 { values.next_back() } else { values.nth(place - 1) }.unwrap_or(Cell::Null)
            }
            Call::Ranking("ROW_NUMBER") => number(at),
            Call::Ranking("RANK") => number(count(Ordering::is_lt)),
            Call::Ranking("DENSE_RANK") => {
                number(rows[..=at].windows(2).filter(|pair| self.compare(pair[0], pair[1]).is_ne()).count())
            }
            Call::Ranking("CUME_DIST") => Cell::float(count(Ordering::is_le) as f64 / rows.len() as f64),
            Call::Ranking(_) => Cell::float(count(Ordering::is_lt) as f64 / (rows.len() - 1).max(1) as f64),
            Call::Ntile(tiles) => number((0..rows.len()).map(|place| place % tiles).sorted().nth(at).unwrap()),
        }
    }

    pub fn is_in_time(&self) -> bool {
        self.order.first().is_some_and(|first| first.column == TS && !first.descending)
    }

    /// Whether a key starts afresh after a gap that is longer than the TTL.
    fn forgets(&self) -> bool {
        let is_bounded_in_time = self.frame.is_some_and(|frame| {
            frame.unit == Unit::Range && frame.start.is_some() && frame.end.is_some() && self.order.len() == 1
        });
        self.is_in_time() && !is_bounded_in_time && !self.keys.is_empty()
    }

    /// Each event followed by its value, sorted.
    pub fn of(&self, events: &[Row], ttl_ms: Option<i64>) -> Vec<Row> {
        let (mut results, ttl_ms) = (Vec::new(), ttl_ms.filter(|_| self.forgets()));
        for mut rows in events.iter().into_group_map_by(|row| pick(row, &self.keys)).into_values() {
            rows.sort_by(|left, right| self.compare(left, right).then(left.cmp(right)));
            for rows in rows.chunk_by(|earlier, later| ttl_ms.is_none_or(|ttl| time(later) - time(earlier) <= ttl)) {
                results.extend((0..rows.len()).map(|at| [&rows[at][..], &[self.value(rows, at)]].concat()));
            }
        }
        results.sort();
        results
    }
}
