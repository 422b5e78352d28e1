//! A planned job: its sources, the steps between, and its sinks. `run` and `replay` both execute it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use itertools::Itertools;
use samestream_connectors::options::{Options, Variables};
use samestream_connectors::sink::SinkKind;
use samestream_connectors::source::{Ending, Request, SourceKind};
use samestream_connectors::storage::Location;
use samestream_operators::calc::Calc;
use samestream_operators::join::Span;
use samestream_operators::time::{Time, Times};
use samestream_operators::{Blueprint, WEIGHT};

use crate::sql::Script;

/// The hidden column that names a row's source record: its chunk in the step, and its row there.
pub(crate) const ORIGIN: &str = "$origin";

/// A planned SQL file. It prints as `samestream explain` does.
pub struct Job {
    pub(crate) script: Script,
    pub(crate) variables: Variables,
    /// `None` is UTC.
    pub(crate) zone: Option<Arc<str>>,
    pub(crate) rejects: RejectPolicy,
    /// Whether the program that planned it gave it functions of its own.
    pub(crate) has_foreign_functions: bool,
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

    /// For each node, whether it is one of these or feeds one.
    pub(crate) fn feeding(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let mut feeds = vec![false; self.nodes.len()];
        nodes.into_iter().for_each(|node| feeds[node] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if feeds[index] {
                node.inputs.iter().for_each(|&input| feeds[input] = true);
            }
        }
        feeds
    }

    /// The places of the tables that feed a node.
    pub(crate) fn sources_of(&self, node: usize) -> Vec<usize> {
        let source = |(node, feeds): (&Node, bool)| match node.step {
            Step::Scan { source, .. } if feeds => Some(source),
            _ => None,
        };
        self.nodes.iter().zip(self.feeding([node])).rev().filter_map(source).unique().collect()
    }

    /// Its SQL with every included file in place, so that another machine can plan it.
    pub fn text(&self) -> &str {
        &self.script.whole
    }

    /// The name and columns of each result. A closing `SELECT` is named `SELECT`.
    pub fn results(&self) -> impl Iterator<Item = (&str, &SchemaRef)> {
        self.sinks.iter().map(|sink| (sink.name.as_str(), &sink.schema))
    }

    /// Whether its only result is a closing `SELECT`.
    pub fn only_prints(&self) -> bool {
        self.sinks.iter().all(|sink| sink.target.is_none())
    }
}

#[derive(Clone)]
pub(crate) struct SourcePlan {
    pub name: String,
    pub kind: SourceKind,
    pub request: Request,
    /// From the request's columns and the origin to `columns` and the origin.
    pub compute: Calc,
    /// The table's columns that the job uses, by their declared place.
    pub columns: Vec<usize>,
    pub checks: Vec<CheckPlan>,
    /// Absent if the table feeds no time-based step.
    pub timing: Option<Timing>,
    pub max_bad_rows: Option<BadRowLimit>,
    /// Whether the log may quote a bad row.
    pub shows_payloads: bool,
    /// A hash of the event time's definition, if the table has a watermark.
    pub event_time: Option<String>,
    pub archive: Option<ArchivePlan>,
    pub refresh: Option<Refresh>,
    /// Present if the table has a watermark.
    pub dating: Option<Arc<Dating>>,
}

/// Readings of a table that tell its rows' event times, which the job itself may not use.
pub(crate) struct Dating {
    pub alone: SourcePlan,
    /// With the columns that the job uses.
    pub with_used: SourcePlan,
    /// That of `with_used`.
    pub timing: Timing,
}

impl SourcePlan {
    /// Whether it is a live source that can be read more than once: a topic or a watched folder.
    pub fn is_log(&self) -> bool {
        let is_watched = self.kind == SourceKind::Files && self.kind.ending(&self.request.options) == Ending::Never;
        self.kind == SourceKind::Kafka || is_watched
    }

    pub fn connector(&self) -> &str {
        self.request.options.values.get("connector").map_or("an input", String::as_str)
    }

    /// Where its delivered rows have these declared columns, and then the origin.
    pub fn places_of(&self, columns: &[usize]) -> Vec<usize> {
        let places = columns.iter().filter_map(|column| self.columns.binary_search(column).ok());
        places.chain([self.columns.len()]).collect()
    }
}

/// Of a reference table that a live job reads again when its files change.
#[derive(Clone)]
pub(crate) struct Refresh {
    pub interval: Duration,
    /// The tables whose rows are joined to it. They come before it among the job's.
    pub leaders: Vec<usize>,
}

impl Refresh {
    pub const OPTION: &str = "refresh-interval";

    /// The hidden columns that follow the table's own: from when the row's version applies, and its weight.
    pub fn fields() -> [Field; 2] {
        let instant = DataType::Timestamp(TimeUnit::Microsecond, None);
        [Field::new("$version", instant, true), Field::new(WEIGHT, DataType::Int64, true)]
    }
}

/// A `NOT NULL` or a `CHECK`.
#[derive(Clone)]
pub(crate) struct CheckPlan {
    pub name: String,
    pub text: String,
    /// Starts the reason of each row that fails it, and of no other.
    pub reason: String,
    /// From the source's `columns` and the origin to the origins of those rows.
    pub failing: Calc,
}

/// What `_rejected/` keeps.
#[derive(Clone, Copy, Default)]
pub(crate) struct RejectPolicy {
    pub retention: Option<Duration>,
    pub omits_payloads: bool,
}

#[derive(Clone)]
pub(crate) struct ArchivePlan {
    /// For every declared column. Those that the job does not read are spare.
    pub request: Request,
}

impl ArchivePlan {
    pub const PATH: &str = "archive";
    pub const ROLLOVER: &str = "archive.rollover-interval";
    /// Of the names of an archive's own columns.
    pub const PREFIX: &str = "archive_";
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
    /// For each input, by how much its rows may follow a result that they count toward. Empty if that has no bound.
    pub reach: Vec<Span>,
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
    pub time: Option<ResultTime>,
}

impl SinkPlan {
    pub fn connector(&self) -> &str {
        self.target.as_ref().map_or("print", |(_, options)| &options.values["connector"])
    }
}

/// The column that shows a result's event time.
#[derive(Clone, Copy)]
pub(crate) struct ResultTime {
    pub column: usize,
    /// By how much its values follow that time, as a `window_end` does.
    pub ahead: i64,
}

impl ResultTime {
    pub fn of(self, results: &RecordBatch) -> Vec<Option<Time>> {
        let column = results.column(self.column);
        let time = |(row, time): (usize, Time)| column.is_valid(row).then(|| time.saturating_sub(self.ahead));
        Times::of(column).iter().enumerate().map(time).collect()
    }
}
