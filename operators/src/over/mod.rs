//! Per-event `OVER` windows: one result row for every input row.
//!
//! All frames with the same key share one log of that key's rows. A frame is two cursors that only
//! move forward, adding rows to its accumulators and taking them out, so a row costs the same
//! however long the frame is. The three kinds of step differ in when a row can be answered.

mod frames;
mod trailing;
mod waiting;
mod whole;

use anyhow::Result;
use arrow::datatypes::SchemaRef;

use crate::aggregate::{Call, Function, Removal};
use crate::keyed::KeyedInput;
use crate::score::{Reading, Role};
use crate::{Blueprint, Operator, Resources};

/// The end of a frame that reaches to its key's last row.
pub const LAST_ROW: i64 = -(1 << 61);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Microseconds of event time.
    Range,
    Rows,
    /// Groups of rows that are equal in time and in [`Over::peers`]: the current one, or all before it.
    Peers,
    /// As [`Self::Peers`], but only one row of each group counts.
    OneOfPeers,
    /// Of the first of [`Over::peers`], in microseconds if it is a time. Only for [`Pace::Whole`].
    Values,
}

/// From `start` units before the current row to `end` units before it, both included. A negative
/// distance is after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub unit: Unit,
    /// `None` is unbounded.
    pub start: Option<i64>,
    pub end: i64,
    pub excludes_current: bool,
}

impl Frame {
    pub const fn new(unit: Unit, start: Option<i64>, end: i64) -> Self {
        Self { unit, start, end, excludes_current: false }
    }

    fn removal(&self) -> Removal {
        match self.start {
            _ if self.excludes_current => Removal::Any,
            Some(_) => Removal::OldestFirst,
            None => Removal::Never,
        }
    }

    /// For how long a row matters to it, if time alone decides that.
    pub fn reach(&self) -> Option<i64> {
        self.start.filter(|_| self.unit == Unit::Range && self.end != LAST_ROW).map(|start| start.max(0))
    }

    /// How far the watermark may get past a row that waits for this frame, if there is a bound.
    pub fn longest_wait(&self, ttl: Option<i64>) -> Option<i64> {
        match (self.unit, self.end) {
            (_, 0..) => Some(0),
            (_, LAST_ROW) => None,
            (Unit::Range, end) => Some(-end),
            (_, end) => ttl?.checked_mul(-end).filter(|&wait| wait < -LAST_ROW),
        }
    }

    /// Whether a function of this frame has no result until its key has had its last row.
    pub fn waits_for_last_row(&self, function: Function) -> bool {
        self.end == LAST_ROW && !matches!(function, Function::Nth { place: 1.., .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// In the order of event time. After a longer gap than `ttl`, a key starts afresh.
    InTime { ttl: Option<i64> },
    /// All rows of a key come together: they have one event time, or else wait for the input's end.
    Whole,
}

#[derive(Clone)]
pub struct Over {
    pub input: KeyedInput,
    pub pace: Pace,
    pub calls: Vec<(Call, Frame)>,
    /// The columns of `ORDER BY`, without the event time. They are the first of the input's ties.
    pub peers: Vec<usize>,
    /// The input's columns, then one for each call.
    pub schema: SchemaRef,
}

impl Blueprint for Over {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        match self.pace {
            Pace::Whole => whole::start(self, id, resources),
            Pace::InTime { ttl: None } if self.calls.iter().all(|(_, frame)| frame.end >= 0) => {
                trailing::start(self, id, resources)
            }
            Pace::InTime { ttl } => waiting::start(self, ttl, id, resources),
        }
    }

    fn role(&self) -> Result<Role, &'static str> {
        if self.pace == Pace::Whole || self.calls.iter().any(|(_, frame)| frame.end < 0) {
            return Err("has a frame that later rows may enter");
        }
        let reads = self.calls.iter().flat_map(|(call, _)| &call.arguments).chain(&self.peers).copied().collect();
        Ok(Role::Extends(vec![Reading { input: self.input.clone(), reads }]))
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.input]
    }
}
