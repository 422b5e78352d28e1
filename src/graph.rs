//! A planned job: its sources, the steps between, and its sinks. `run` and `replay` both execute it.

use arrow::datatypes::SchemaRef;
use samestream_connectors::options::{Options, Variables};
use samestream_connectors::sink::SinkKind;
use samestream_connectors::source::{Request, SourceKind};
use samestream_connectors::storage::Location;
use samestream_operators::Blueprint;
use samestream_operators::calc::Calc;

use crate::sql::Script;

/// The hidden column that names a row's source record: its chunk in the step, and its row there.
pub(crate) const ORIGIN: &str = "$origin";

pub struct Job {
    pub(crate) script: Script,
    pub(crate) variables: Variables,
    pub(crate) sources: Vec<SourcePlan>,
    /// Inputs come before the nodes that read them.
    pub(crate) nodes: Vec<Node>,
    pub(crate) sinks: Vec<SinkPlan>,
    /// The nodes that give nothing until their input ends, and what each is.
    pub(crate) waits: Vec<(usize, String)>,
}

impl Job {
    /// A path or URL, reached with the job's credentials.
    pub(crate) fn location(&self, path: impl AsRef<std::path::Path>) -> anyhow::Result<Location> {
        Location::parse(&path.as_ref().to_string_lossy(), &self.variables)
    }

    /// Whether its only result is a closing `SELECT`.
    pub fn only_prints(&self) -> bool {
        self.sinks.iter().all(|sink| sink.target.is_none())
    }
}

pub(crate) struct SourcePlan {
    pub name: String,
    pub kind: SourceKind,
    pub request: Request,
    /// From the request's columns and the origin to `columns` and the origin.
    pub compute: Calc,
    /// The table's columns that the job uses, by their declared place.
    pub columns: Vec<usize>,
    /// Places in `columns`.
    pub not_null: Vec<usize>,
    /// Absent if the table feeds no time-based step.
    pub timing: Option<Timing>,
    pub max_bad_rows: Option<BadRowLimit>,
}

/// Durations are in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// A place in the source's `columns`.
    pub column: usize,
    pub delay: i64,
    pub idle_timeout: i64,
    pub admit_late: bool,
    pub follow_clock: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum BadRowLimit {
    Rows(u64),
    Percent(f64),
}

pub(crate) struct Node {
    /// A hash of what it computes and from what. It names the node's state.
    pub id: u64,
    pub inputs: Vec<usize>,
    pub schema: SchemaRef,
    pub step: Step,
    /// For `explain`: a headline, then details.
    pub description: Vec<String>,
}

pub(crate) enum Step {
    /// Some of a table's columns, by their declared place, and the origin.
    Scan {
        source: usize,
        columns: Vec<usize>,
    },
    Operator(Box<dyn Blueprint>),
}

impl Step {
    pub fn operator(blueprint: impl Blueprint + 'static) -> Self {
        Self::Operator(Box::new(blueprint))
    }
}

pub(crate) struct SinkPlan {
    pub name: String,
    /// Absent for a closing `SELECT`, which prints.
    pub target: Option<(SinkKind, Options)>,
    pub node: usize,
    /// The node's column for each of `schema`.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    /// The node's weight column, if the result updates. Where the job emits changes, the sink gets it last.
    pub weight: Option<usize>,
    /// For a keyed sink, the places in `schema` of its primary key.
    pub key: Vec<usize>,
    /// The places in `schema` of the columns that name folders.
    pub partition_by: Vec<usize>,
}
