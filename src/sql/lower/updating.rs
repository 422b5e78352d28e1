//! What plain aggregates and rankings share: when their keys end, and how their results leave.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, Schema};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, LogicalPlan, lit};
use samestream_operators::time::MILLISECOND;
use samestream_operators::updating::{Emission, Life, Updating};
use samestream_operators::{KeyedInput, WEIGHT};

use super::facts::{Facts, Role, Stage};
use super::{Lowering, Needs, Outputs, Stream};
use crate::sql::error::Result;
use crate::sql::scalar::{column, interval_text};

pub const WINDOW_END: usize = 1;
pub const WINDOW_TIME: usize = 2;

/// A key column that the watermark passes, after which the key gets no more rows.
#[derive(Clone, Copy)]
struct Closing {
    key: usize,
    role: Role,
}

/// How a step with some keys treats its input's rows.
pub struct Keeping {
    input: Facts,
    closing: Option<Closing>,
    ttl: Option<i64>,
    pub emission: Emission,
}

impl Keeping {
    pub fn closes(&self) -> bool {
        self.closing.is_some()
    }

    /// For results that later rows add to, but never change.
    pub fn only_adding(mut self) -> Self {
        if self.emission == Emission::Weighted && !self.input.updating {
            self.emission = Emission::Early;
        }
        self
    }

    /// For results that wait for the end of the input.
    pub fn at_end(self) -> Self {
        Self { emission: Emission::Final, ttl: None, ..self }
    }

    /// The facts of the results, given the roles that their columns had in the input.
    pub fn facts(&self, roles: impl IntoIterator<Item = Role>) -> Facts {
        let closed = |role| match (role, self.closing.map(|closing| closing.role)) {
            (Role::EventTime, Some(Role::EventTime)) => role,
            (Role::Window { bound, windowing, stage }, Some(Role::Window { windowing: closing, stage: at, .. }))
                if windowing == closing && stage == at =>
            {
                Role::Window { bound, windowing, stage: Stage::Closed }
            }
            _ => Role::Plain,
        };
        Facts {
            roles: roles.into_iter().map(closed).collect(),
            timed: self.closes(),
            updating: self.emission == Emission::Weighted,
            reference: self.input.reference,
        }
    }

    /// What the step needs of its input, apart from columns.
    pub fn needs(&self) -> Needs {
        Needs { time: self.closes() || self.ttl.is_some(), ..Needs::default() }
    }

    /// The place of the first column after the weight.
    pub fn first_column(&self) -> usize {
        usize::from(self.emission == Emission::Weighted)
    }

    /// `fields` are those of the results, without the weight.
    pub fn step(&self, input: &Stream, rows: Arc<Schema>, keys: Vec<usize>, fields: Vec<Field>) -> Updating {
        let life = match (self.closing, self.ttl) {
            (Some(Closing { key, role: Role::Window { bound: WINDOW_END, .. } }), _) => Life::Until { key, lag: 0 },
            (Some(Closing { key, role: Role::Window { .. } }), _) => Life::Until { key, lag: MILLISECOND },
            (Some(Closing { key, .. }), _) => Life::Until { key, lag: 1 },
            (None, Some(ttl)) => Life::Idle(ttl),
            (None, None) => Life::Whole,
        };
        let weight = (self.emission == Emission::Weighted).then(|| Field::new(WEIGHT, DataType::Int64, true));
        Updating {
            input: KeyedInput { schema: rows, time: self.ttl.and(input.time), keys, ties: Vec::new() },
            weight: input.weight,
            only_adds: !self.input.updating,
            emission: self.emission,
            life,
            schema: Arc::new(Schema::new(weight.into_iter().chain(fields).collect::<Vec<_>>())),
        }
    }

    /// For `explain`.
    pub fn state_text(&self, kept: &str) -> String {
        match self.ttl {
            _ if self.closes() => format!("state: {kept}, until the watermark passes the key's time"),
            _ if self.input.reference => format!("state: {kept}, until the files are read"),
            Some(ttl) => format!("state: {kept}, until the key is idle for {}", interval_text(ttl)),
            None => format!("state: with no bound, {kept}, for every key ever seen"),
        }
    }

    /// The key whose column the results' event time comes from.
    pub fn closing_key(&self) -> Option<usize> {
        self.closing.map(|closing| closing.key)
    }
}

/// For a step's id.
pub fn meaning(step: &Updating) -> String {
    format!("{:?} {:?} {:?} {:?} {:?}", step.input.keys, step.input.time, step.weight, step.emission, step.life)
}

impl Lowering<'_> {
    pub(super) fn keeping(&self, input: &LogicalPlan, keys: &[Expr]) -> Result<Keeping> {
        let facts = self.facts(input)?;
        let closings = keys.iter().enumerate().map(|(key, written)| Closing { key, role: facts.role(input, written) });
        // A row's own time closes sooner than its window does.
        let closing = closings.filter(|_| facts.timed).filter_map(|closing| match closing.role {
            Role::EventTime => Some((0, closing)),
            Role::Window { bound: WINDOW_END | WINDOW_TIME, stage: Stage::Assigned | Stage::Closed, .. } => {
                Some((1, closing))
            }
            _ => None,
        });
        let closing = closing.min_by_key(|(soon, _)| *soon).map(|(_, closing)| closing);
        Ok(Keeping {
            ttl: self.graph.ttl.filter(|_| facts.timed && closing.is_none() && !keys.is_empty()),
            emission: if closing.is_some() || facts.reference { Emission::Final } else { Emission::Weighted },
            input: Facts::clone(&facts),
            closing,
        })
    }

    /// Gives the results of a closing step their event time, from the closing key's column.
    pub(super) fn with_closing_time(&mut self, keeping: &Keeping, stream: Stream, place: usize) -> Result<Stream> {
        let Some(Closing { role: Role::Window { bound: WINDOW_END, .. }, .. }) = keeping.closing else {
            return Ok(Stream { time: Some(place), ..stream });
        };
        let millisecond = ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(0, 0, 1000 * MILLISECOND)));
        let mut outputs = Outputs::default();
        let time = outputs.add("window_time", column(place) - lit(millisecond));
        let all = Needs { columns: (0..stream.columns.len()).collect(), ..Needs::default() };
        Ok(Stream { time: Some(time), ..self.calc(&stream, None, self.kept(&stream, &all), outputs, false)? })
    }
}
