//! Results that later rows of their key can change: plain aggregates and rankings.
//!
//! Each is a [`Summary`] of a key's rows. This module decides when its results leave: once, when
//! they are final, or at every step as the difference between those before and after.

mod combine;
mod group;
mod key_table;
mod rank;

use anyhow::Result;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::{EitherOrBoth, Itertools};
use samestream_state::{KeyState, NEVER};
use serde::{Deserialize, Serialize};

use crate::keyed::{Arrival, Keyed, KeyedInput, Output, PerKey, Shape, Turn, Wanted};
use crate::packed::{Layout, Slot, int_of, int_word};
use crate::time::{END, MILLISECOND, SECOND, Time, tick_of};
use crate::{Operator, Resources};
pub use group::GroupAggregate;
pub use rank::{Numbering, Rank};

/// How results leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emission {
    /// Once, when the key ends.
    Final,
    /// As soon as they appear, for results that are never taken back.
    Early,
    /// With a weight as their first column, and as changes if the job runs that way.
    Weighted,
}

/// When a key ends, and its state goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// With the input.
    Whole,
    /// After a longer gap in event time than this. Its results stay as they are.
    Idle(i64),
    /// When the watermark is `lag` past the time in one of the key's columns.
    Until { key: usize, lag: i64 },
}

/// What every updating step is told.
#[derive(Clone)]
pub struct Updating {
    /// It has a time only for [`Life::Idle`].
    pub input: KeyedInput,
    pub weight: Option<usize>,
    /// No weight is negative.
    pub only_adds: bool,
    pub emission: Emission,
    pub life: Life,
    pub schema: SchemaRef,
}

trait Summary: Send + Sync + 'static {
    type State: KeyState;

    fn empty(&self) -> Self::State;

    /// Takes the row back if `times` is negative.
    fn add(&self, state: &mut Self::State, row: &[u64], times: i64);

    /// Adds rows that are never taken back.
    #[inline]
    fn add_all(&self, state: &mut Self::State, rows: &[Arrival]) {
        rows.iter().for_each(|arrival| self.add(state, arrival.row, 1));
    }

    /// Emits the key's present results, each starting with `head`.
    fn write(&self, state: &mut Self::State, head: &[u64], key: &[u64], out: &mut Output);

    /// Whether there is a result even for no rows.
    fn is_never_empty(&self) -> bool {
        false
    }
}

impl Updating {
    fn takes_back(&self, resources: &Resources) -> bool {
        !self.only_adds && resources.changes
    }

    /// Whether results leave before their key ends.
    fn streams(&self, resources: &Resources) -> bool {
        self.emission == Emission::Early || (self.emission == Emission::Weighted && resources.changes)
    }

    fn shape(&self, part: Layout) -> Shape {
        let weight = (self.emission == Emission::Weighted).then(weight_layout);
        Shape::rows(self.schema.clone(), weight.into_iter().chain([part]).collect())
    }

    /// The weight must already be in `wanted`, whose layout is settled.
    fn start(
        &self,
        id: u64,
        resources: &Resources,
        mut wanted: Wanted,
        shape: Shape,
        summary: impl Summary,
    ) -> Result<Box<dyn Operator>> {
        let weight = self.weight.map(|column| wanted.add(column, &DataType::Int64));
        let head = |weight| {
            let (mut words, layout) = (Vec::new(), weight_layout());
            if self.emission == Emission::Weighted {
                layout.begin(&mut words).set_word(layout.slot(0), int_word(weight));
            }
            words
        };
        let logic = Emitter {
            summary,
            weight: weight.map(|column| wanted.layout().slot(column)),
            streams: self.streams(resources),
            gap: if let Life::Idle(gap) = self.life { Some(gap) } else { None },
            until: match self.life {
                Life::Until { key, lag } => {
                    let tick = tick_of(self.input.data_type(self.input.keys[key])).unwrap_or(1);
                    Some((self.input.key_layout().slot(key), tick, lag))
                }
                _ => None,
            },
            added: head(1),
            taken_back: head(-1),
        };
        Keyed::start(id, resources, vec![(self.input.clone(), wanted)], shape, logic)
    }

    fn wanted(&self) -> Wanted {
        let mut wanted = Wanted::default();
        self.weight.map(|column| wanted.add(column, &DataType::Int64));
        wanted
    }
}

fn weight_layout() -> Layout {
    Layout::new([DataType::Int64])
}

struct Emitter<S> {
    summary: S,
    weight: Option<Slot>,
    streams: bool,
    gap: Option<i64>,
    /// Where the key has its time, that time's tick, and the lag.
    until: Option<(Slot, i64, i64)>,
    /// Packed weights, or nothing if results have none.
    added: Vec<u64>,
    taken_back: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct Held<T> {
    summary: T,
    rows: i64,
    /// [`END`] once a summary that is never empty has given its final result.
    newest: Time,
}

impl<T: KeyState> KeyState for Held<T> {
    fn heap_bytes(&self) -> usize {
        self.summary.heap_bytes()
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        self.summary.prefetch(hops);
    }
}

impl<S: Summary> Emitter<S> {
    #[inline]
    fn add(&self, state: &mut Option<Held<S::State>>, rows: &[Arrival]) {
        let held = state.get_or_insert_with(|| Held { summary: self.summary.empty(), rows: 0, newest: Time::MIN });
        held.newest = held.newest.max(rows[rows.len() - 1].time);
        let Some(weight) = self.weight else {
            held.rows += rows.len() as i64;
            return self.summary.add_all(&mut held.summary, rows);
        };
        // Additions first, since a row may be taken back in the step that brings it.
        for sign in [1, -1] {
            for arrival in rows.iter().filter(|arrival| int_of(weight.word(arrival.row)) == sign) {
                held.rows += sign;
                self.summary.add(&mut held.summary, arrival.row, sign);
            }
        }
        if held.rows == 0 && !self.summary.is_never_empty() {
            *state = None;
        }
    }

    fn add_and_emit_changes(
        &self,
        state: &mut Option<Held<S::State>>,
        rows: &[Arrival],
        key: &[u64],
        out: &mut Output,
    ) {
        let results = |state: &mut Option<Held<S::State>>| {
            let mut results = Output::default();
            state.iter_mut().for_each(|held| self.summary.write(&mut held.summary, &[], key, &mut results));
            results
        };
        let before = results(state);
        self.add(state, rows);
        let after = results(state);
        let changes = || before.rows().sorted_unstable().merge_join_by(after.rows().sorted_unstable(), Ord::cmp);
        // The old rows go first, for those who read the changes in order.
        changes().filter_map(EitherOrBoth::just_left).for_each(|row| out.push(&[&self.taken_back, row]));
        changes().filter_map(EitherOrBoth::just_right).for_each(|row| out.push(&[&self.added, row]));
    }

    fn end(&self, state: &mut Option<Held<S::State>>, key: &[u64], out: &mut Output) {
        let Some(held) = state else { return };
        if !self.streams && held.newest != END {
            self.summary.write(&mut held.summary, &self.added, key, out);
        }
        // A restart seeds such a summary again, and must find that it is done.
        held.newest = END;
        state.take_if(|_| !self.summary.is_never_empty());
    }

    fn end_time(&self, held: &Held<S::State>, key: &[u64]) -> Time {
        match (self.until, self.gap) {
            (Some((time, tick, lag)), _) if time.is_valid(key) => int_of(time.word(key)) * tick + lag,
            // Rounded up, so that keys share wake times and a busy key's seldom changes.
            (_, Some(gap)) => {
                let grain = (gap / 8).max(SECOND);
                ((held.newest + gap).div_euclid(grain) + 1) * grain
            }
            _ if self.streams || held.newest == END => NEVER,
            _ => END - 1,
        }
    }
}

impl<S: Summary> PerKey for Emitter<S> {
    type State = Held<S::State>;

    fn update(&self, state: &mut Option<Self::State>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let is_idle = |from: Time, to: Time| self.gap.is_some_and(|gap| to - from > gap);
        for rows in turn.rows.chunk_by(|earlier, later| !is_idle(earlier.time, later.time)) {
            if state.as_ref().is_some_and(|held| is_idle(held.newest, rows[0].time)) {
                self.end(state, turn.key, out);
            }
            if self.streams {
                self.add_and_emit_changes(state, rows, turn.key, out);
            } else {
                self.add(state, rows);
            }
        }
        let wake = state.as_ref().map(|held| self.end_time(held, turn.key));
        if wake.is_some_and(|wake| wake != NEVER && wake <= turn.watermark) {
            self.end(state, turn.key, out);
            return Ok(state.as_ref().map(|_| NEVER));
        }
        Ok(wake)
    }

    /// A window's results have its last millisecond as their time.
    fn watermark(&self, input: Time) -> Time {
        input - MILLISECOND
    }
}
