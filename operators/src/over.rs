//! Per-event `OVER` windows: one result row for every input row, as soon as the watermark passes it.
//!
//! All frames with the same key share one log of that key's rows. A frame is two cursors that only
//! move forward, adding rows to its accumulators and taking them out, so a row costs the same
//! however long the frame is. A key's rows go once no frame can reach them.

use std::ops::Range;

use anyhow::Result;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use samestream_state::{Cursor, KeyState, NEVER, Pages, RowLog};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::aggregate::{self, Accumulator, Aggregate, Call, Removal};
use crate::keyed::{Arrival, Keyed, KeyedInput, Output, PerKey, Shape, Turn, Wanted};
use crate::packed::{Layout, Slot, time_of};
use crate::time::{SECOND, Time};
use crate::{Blueprint, Operator, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Microseconds of event time.
    Range,
    Rows,
    /// Rows, counted from the last that equals the current one in time and in [`Over::peers`].
    Peers,
}

/// From `start` units before the current row to `end` units before it, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub unit: Unit,
    /// `None` is unbounded.
    pub start: Option<i64>,
    pub end: i64,
}

impl Frame {
    fn removal(&self) -> Removal {
        if self.start.is_some() { Removal::OldestFirst } else { Removal::Never }
    }

    /// For how long a row matters to it, if time alone decides that.
    pub fn reach(&self) -> Option<i64> {
        self.start.filter(|_| self.unit == Unit::Range)
    }
}

#[derive(Clone)]
pub struct Over {
    pub input: KeyedInput,
    pub calls: Vec<(Call, Frame)>,
    /// The columns of `ORDER BY` after the time.
    pub peers: Vec<usize>,
    /// The input's columns, then one for each call.
    pub schema: SchemaRef,
}

impl Blueprint for Over {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let shape = Shape::answers(self.schema.clone(), 0, self.input.schema.fields().len());
        let (mut frames, mut calls) = (Vec::new(), Vec::new());
        for frame in self.calls.iter().map(|(_, frame)| *frame).unique() {
            let first = calls.len();
            calls.extend(
                self.calls
                    .iter()
                    .zip(0..)
                    .filter(|((_, own), _)| *own == frame)
                    .map(|((call, _), result)| (call, result)),
            );
            frames.push((frame, first..calls.len()));
        }
        let mut wanted = Wanted::default();
        let by_peers = frames.iter().any(|(frame, _)| frame.unit == Unit::Peers);
        let peers = self.peers.iter().filter(|_| by_peers);
        let peers: Vec<_> = peers.map(|&column| wanted.add(column, self.input.data_type(column))).collect();
        let logic = Frames {
            aggregates: Aggregate::bind(calls, &self.input, &mut wanted, &shape),
            peers: peers.into_iter().map(|column| wanted.layout().slot(column)).collect(),
            reach: frames.iter().filter_map(|(frame, _)| frame.reach()).max(),
            expires_whole: frames.iter().all(|(frame, _)| frame.reach().is_some()),
            frames,
            results: shape.computed(),
        };
        Keyed::start(id, resources, vec![(self.input.clone(), wanted)], shape, logic)
    }
}

struct Frames {
    /// Each with its part of `aggregates`.
    frames: Vec<(Frame, Range<usize>)>,
    aggregates: Vec<Aggregate>,
    peers: Vec<Slot>,
    results: Layout,
    reach: Option<i64>,
    expires_whole: bool,
}

/// One end of a frame: the next row to cross it, and how many have.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Edge {
    cursor: Cursor,
    crossed: i64,
}

#[derive(Serialize, Deserialize)]
struct History {
    log: RowLog,
    rows: i64,
    /// For each frame, where rows enter it and where they leave.
    edges: SmallVec<[[Edge; 2]; 4]>,
    accumulators: Box<[Accumulator]>,
}

impl KeyState for History {
    fn heap_bytes(&self) -> usize {
        let edges = if self.edges.spilled() { size_of_val(&self.edges[..]) } else { 0 };
        self.log.heap_bytes() + edges + aggregate::heap_bytes(&self.accumulators)
    }

    fn touch(&self) -> usize {
        self.log.touch()
    }

    fn logs(&mut self) -> &mut [RowLog] {
        std::slice::from_mut(&mut self.log)
    }
}

impl Frames {
    fn empty(&self) -> History {
        let accumulators = self
            .frames
            .iter()
            .flat_map(|(frame, own)| self.aggregates[own.clone()].iter().map(|each| each.empty(frame.removal())));
        let mut all = Vec::with_capacity(self.aggregates.len());
        all.extend(accumulators);
        History {
            log: RowLog::default(),
            rows: 0,
            edges: SmallVec::from_elem(Default::default(), self.frames.len()),
            accumulators: all.into(),
        }
    }

    /// Moves a frame to the history's next row, which has this time and this last peer.
    #[inline]
    fn slide(&self, index: usize, history: &mut History, time: Time, last_peer: i64, pages: Pages) -> Result<()> {
        let (frame, own) = &self.frames[index];
        let (aggregates, accumulators) = (&self.aggregates[own.clone()], &mut history.accumulators[own.clone()]);
        let now = match frame.unit {
            Unit::Range => time,
            Unit::Rows => history.rows,
            Unit::Peers => last_peer,
        };
        let mut cross = |edge: &mut Edge, last: i64, times: i64| {
            while let Some(row) = history.log.read(&mut edge.cursor, pages)?
                && (if frame.unit == Unit::Range { time_of(row) } else { edge.crossed }) <= last
            {
                for (aggregate, accumulator) in aggregates.iter().zip(accumulators.iter_mut()) {
                    aggregate.add(accumulator, row, times);
                }
                edge.cursor.pass(row);
                edge.crossed += 1;
            }
            anyhow::Ok(())
        };
        let [entry, exit] = &mut history.edges[index];
        cross(entry, now - frame.end, 1)?;
        frame.start.map_or(Ok(()), |start| cross(exit, now - start - 1, -1))
    }

    /// Empties the frames that all rows have left, for a key that other frames keep alive.
    fn expire(&self, history: &mut History) {
        for ((frame, own), edges) in
            self.frames.iter().zip(&mut history.edges).filter(|((frame, _), _)| frame.reach().is_some())
        {
            *edges = [Edge { cursor: history.log.end(), crossed: history.rows }; 2];
            own.clone().for_each(|index| history.accumulators[index] = self.aggregates[index].empty(frame.removal()));
        }
    }

    fn trim(&self, history: &mut History) {
        let last_edge =
            |((frame, _), edges): (&(Frame, _), &[Edge; 2])| edges[usize::from(frame.start.is_some())].cursor;
        let keep = self.frames.iter().zip(&history.edges).map(last_edge).min().unwrap_or_default();
        let words = history.log.trim(keep);
        history.edges.iter_mut().flatten().for_each(|edge| RowLog::shift(&mut edge.cursor, words));
    }
}

impl PerKey for Frames {
    type State = History;

    fn update(&self, state: &mut Option<History>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let history = state.get_or_insert_with(|| self.empty());
        // All first, since a range includes the later rows of its last instant.
        turn.rows.iter().for_each(|arrival| history.log.push(arrival.row));
        let mut last_peer = -1;
        for (place, arrival) in turn.rows.iter().enumerate() {
            if !self.peers.is_empty() && last_peer < history.rows {
                let is_peer = |other: &&Arrival| {
                    other.time == arrival.time
                        && self.peers.iter().all(|slot| slot.get(other.row) == slot.get(arrival.row))
                };
                last_peer = history.rows + turn.rows[place + 1..].iter().take_while(is_peer).count() as i64;
            }
            for index in 0..self.frames.len() {
                self.slide(index, history, arrival.time, last_peer, turn.pages)?;
            }
            history.rows += 1;
            let mut answer = out.answer(arrival, &self.results);
            for (aggregate, accumulator) in self.aggregates.iter().zip(&mut history.accumulators) {
                aggregate.write(accumulator, &mut answer);
            }
        }
        // Rounded up, so that keys share wake times and a busy key's seldom changes.
        let expiry = self.reach.zip(turn.rows.last()).map(|(reach, newest)| {
            let grain = (reach / 8).max(SECOND);
            ((newest.time + reach).div_euclid(grain) + 1) * grain
        });
        let wake = expiry.filter(|&expiry| expiry > turn.watermark);
        if wake.is_none() {
            if self.expires_whole {
                return Ok(None);
            }
            self.expire(history);
        }
        self.trim(history);
        Ok(Some(wake.unwrap_or(NEVER)))
    }
}
