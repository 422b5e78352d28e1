//! What a job reports, as the dictionaries that the package makes its own classes of.

use pyo3::prelude::*;
use samestream::{Progress, SinkVerdict, TableCounts};

#[derive(IntoPyObject)]
pub struct Summary {
    tables: Vec<(String, Counts)>,
    sinks: Vec<(String, u64)>,
    set_aside: u64,
    done: Option<f64>,
    finished: bool,
    notes: Vec<String>,
}

#[derive(IntoPyObject)]
struct Counts {
    rows: u64,
    unreadable: u64,
    late: u64,
    admitted: u64,
    tombstones: u64,
}

impl From<Progress> for Summary {
    fn from(Progress { tables, sinks, set_aside, done, finished, notes, .. }: Progress) -> Self {
        let counts = |(table, TableCounts { rows, unreadable, late, admitted, tombstones, .. })| {
            (table, Counts { rows, unreadable, late, admitted, tombstones })
        };
        Self { tables: tables.into_iter().map(counts).collect(), sinks, set_aside, done, finished, notes }
    }
}

#[derive(IntoPyObject)]
pub struct Verdict {
    text: String,
    sinks: Vec<(String, Compared)>,
}

#[derive(IntoPyObject)]
struct Compared {
    is_identical: bool,
    live_rows: u64,
    replayed_rows: u64,
    differences: Vec<String>,
    causes: Vec<String>,
}

impl From<samestream::Verdict> for Verdict {
    fn from(verdict: samestream::Verdict) -> Self {
        let compared = |SinkVerdict { name, is_identical, live_rows, replayed_rows, differences, causes, .. }| {
            (name, Compared { is_identical, live_rows, replayed_rows, differences, causes })
        };
        Self { text: verdict.to_string(), sinks: verdict.sinks.into_iter().map(compared).collect() }
    }
}

#[derive(IntoPyObject)]
pub enum Outcome {
    Summary(Summary),
    Verdict(Verdict),
    /// Of a stage's task, whose counts travel with its blocks.
    Nothing(()),
}
