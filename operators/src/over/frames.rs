//! One key's frames, and how they move over its rows.

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use samestream_state::{Cursor, KeyState, NEVER, Pages, RowLog};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Frame, LAST_ROW, Over, Unit};
use crate::aggregate::{self, Accumulator, Aggregate, Function};
use crate::keyed::{Arrival, Output, Shape, Wanted};
use crate::packed::{Layout, RowWriter, Slot, int_word, time_of};
use crate::time::{SECOND, Time};

pub struct Frames {
    /// Each with its part of `aggregates`.
    frames: Vec<(Frame, Range<usize>)>,
    aggregates: Vec<Aggregate>,
    /// The frames whose edges say how many rows they hold, and where that `COUNT(*)` goes.
    sizes: Vec<(usize, Slot)>,
    /// Absent if no frame needs them.
    pub peers: Option<Vec<Slot>>,
    pub results: Layout,
    reach: Option<i64>,
    expires_whole: bool,
    excludes: bool,
}

/// One end of a frame: the next row to cross it, and how many have.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Edge {
    cursor: Cursor,
    crossed: i64,
}

impl Edge {
    /// Moves past the time or row `last`, adding each row `TIMES` times. That is a constant so that entering and
    /// leaving each get code of their own, with no multiplications and with their own branch history.
    #[inline(always)]
    fn cross<const TIMES: i64>(
        &mut self,
        log: &mut RowLog,
        unit: Unit,
        last: i64,
        aggregates: &[Aggregate],
        accumulators: &mut [Accumulator],
        pages: Pages,
    ) -> Result<()> {
        while let Some(row) = log.read(&mut self.cursor, pages)?
            && (if unit == Unit::Range { time_of(row) } else { self.crossed }) <= last
        {
            if unit != Unit::OneOfPeers || self.crossed == last {
                for (aggregate, accumulator) in aggregates.iter().zip(accumulators.iter_mut()) {
                    aggregate.add(accumulator, row, TIMES);
                }
            }
            self.cursor.pass(row);
            self.crossed += 1;
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    pub log: RowLog,
    /// How many have been answered, and so the number of the current one.
    pub rows: i64,
    /// For each frame, where rows enter it and where they leave.
    edges: SmallVec<[[Edge; 2]; 4]>,
    accumulators: Box<[Accumulator]>,
}

impl KeyState for History {
    fn heap_bytes(&self) -> usize {
        let edges = if self.edges.spilled() { size_of_val(&self.edges[..]) } else { 0 };
        self.log.heap_bytes() + edges + aggregate::heap_bytes(&self.accumulators)
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        self.log.prefetch(hops);
        aggregate::prefetch(&self.accumulators, hops);
    }

    fn logs(&mut self) -> &mut [RowLog] {
        std::slice::from_mut(&mut self.log)
    }
}

/// Where the current row is.
pub struct Place {
    pub time: Time,
    pub row: i64,
    pub peers: Range<i64>,
}

impl Place {
    /// The last time, or else the last row, that is this far back, or further if it is to be `beyond`.
    #[inline]
    pub fn back(&self, unit: Unit, distance: i64, beyond: bool) -> i64 {
        let distance = distance + i64::from(beyond);
        match (unit, distance) {
            (Unit::Range, _) => self.time - distance,
            (Unit::Rows, _) => self.row - distance,
            (_, LAST_ROW) => i64::MAX,
            (_, 0) => self.peers.end - 1,
            _ => self.peers.start - 1,
        }
    }
}

impl Frames {
    pub fn bind(over: &Over, wanted: &mut Wanted, shape: &Shape) -> Self {
        let (mut frames, mut calls, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for frame in over.calls.iter().map(|(_, frame)| *frame).unique() {
            let (first, is_plain) =
                (calls.len(), frame.end >= 0 && !frame.excludes_current && frame.unit != Unit::OneOfPeers);
            for ((call, _), result) in over.calls.iter().zip(0..).filter(|((_, own), _)| *own == frame) {
                if is_plain && call.function == Function::Count && call.arguments.is_empty() {
                    sizes.push((frames.len(), shape.computed().slot(result)));
                } else {
                    calls.push((call, result));
                }
            }
            frames.push((frame, first..calls.len()));
        }
        let by_peers = frames.iter().any(|(frame, _)| !matches!(frame.unit, Unit::Range | Unit::Rows));
        let peers = over.peers.iter().filter(|_| by_peers);
        let peers: Vec<_> = peers.map(|&column| wanted.add(column, over.input.data_type(column))).collect();
        Self {
            aggregates: Aggregate::bind(calls, &over.input, wanted, shape),
            peers: by_peers.then(|| peers.into_iter().map(|column| wanted.layout().slot(column)).collect()),
            reach: frames.iter().filter_map(|(frame, _)| frame.reach()).max(),
            expires_whole: frames.iter().all(|(frame, _)| frame.reach().is_some()),
            excludes: frames.iter().any(|(frame, _)| frame.excludes_current),
            frames,
            sizes,
            results: shape.computed(),
        }
    }

    pub fn empty(&self) -> History {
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

    pub fn are_peers(&self, left: &[u64], right: &[u64]) -> bool {
        time_of(left) == time_of(right) && self.peers.iter().flatten().all(|slot| slot.get(left) == slot.get(right))
    }

    /// Moves the frames as far as `back` says; see [`Place::back`]. Doing so twice does no harm.
    #[inline(always)]
    pub fn slide(&self, history: &mut History, back: impl Fn(Unit, i64, bool) -> i64, pages: Pages) -> Result<()> {
        for ((frame, own), [entry, exit]) in self.frames.iter().zip(&mut history.edges) {
            let (aggregates, accumulators) = (&self.aggregates[own.clone()], &mut history.accumulators[own.clone()]);
            let (log, unit) = (&mut history.log, frame.unit);
            entry.cross::<1>(log, unit, back(unit, frame.end, false), aggregates, accumulators, pages)?;
            if let Some(start) = frame.start {
                exit.cross::<-1>(log, unit, back(unit, start, true), aggregates, accumulators, pages)?;
            }
        }
        Ok(())
    }

    /// Writes the results of the row that the frames have been moved to.
    #[inline(always)]
    pub fn write(&self, history: &mut History, row: &[u64], mut out: RowWriter) {
        if self.excludes {
            self.count_current(history, row, -1);
        }
        for (aggregate, accumulator) in self.aggregates.iter().zip(&mut history.accumulators) {
            aggregate.write(accumulator, &mut out);
        }
        for &(frame, slot) in &self.sizes {
            let [entry, exit] = &history.edges[frame];
            out.set_word(slot, int_word(entry.crossed - exit.crossed));
        }
        if self.excludes {
            self.count_current(history, row, 1);
        }
        history.rows += 1;
    }

    #[inline(never)]
    fn count_current(&self, history: &mut History, row: &[u64], times: i64) {
        for ((frame, own), [entry, exit]) in self.frames.iter().zip(&history.edges) {
            if frame.excludes_current && (exit.crossed..entry.crossed).contains(&history.rows) {
                own.clone().for_each(|index| self.aggregates[index].add(&mut history.accumulators[index], row, times));
            }
        }
    }

    /// Answers rows that need no later ones.
    #[inline]
    pub fn answer(
        &self,
        history: &mut History,
        rows: &[Arrival],
        back: impl Fn(&Place, Unit, i64, bool) -> i64,
        pages: Pages,
        out: &mut Output,
    ) -> Result<()> {
        // All first, since a range includes the later rows of its last instant.
        history.log.reserve(rows.first().map_or(0, |first| first.row.len() * rows.len()));
        rows.iter().for_each(|arrival| history.log.push(arrival.row));
        let mut place = Place { time: 0, row: 0, peers: 0..0 };
        for (index, arrival) in rows.iter().enumerate() {
            (place.time, place.row) = (arrival.time, history.rows);
            if self.peers.is_some() && place.peers.end <= place.row {
                let peers = rows[index..].iter().take_while(|other| self.are_peers(other.row, arrival.row));
                place.peers = place.row..place.row + peers.count() as i64;
            }
            self.slide(history, |unit, distance, beyond| back(&place, unit, distance, beyond), pages)?;
            self.write(history, arrival.row, out.answer(arrival, &self.results));
        }
        Ok(())
    }

    /// Whether no row that is yet to come can change the current one's results. `known` rows have come.
    pub fn are_settled(&self, history: &History, place: &Place, known: i64, watermark: Time) -> bool {
        self.frames.iter().all(|(frame, own)| match frame.unit {
            _ if frame.end >= 0 => true,
            _ if frame.end == LAST_ROW => history.accumulators[own.clone()].iter().all(Accumulator::is_settled),
            Unit::Range => place.time - frame.end < watermark,
            _ => place.row - frame.end < known,
        })
    }

    /// Empties some frames, once every row has been answered.
    pub fn clear(&self, history: &mut History, which: impl Fn(&Frame) -> bool) {
        for ((frame, own), edges) in self.frames.iter().zip(&mut history.edges).filter(|((frame, _), _)| which(frame)) {
            *edges = [Edge { cursor: history.log.end(), crossed: history.rows }; 2];
            own.clone().for_each(|index| history.accumulators[index] = self.aggregates[index].empty(frame.removal()));
        }
    }

    /// When to wake a key whose rows have all been answered, or `None` to delete it.
    #[inline]
    pub fn expire(&self, history: &mut History, newest: Option<Time>, watermark: Time) -> Option<Time> {
        // Rounded up, so that keys share wake times and a busy key's seldom changes.
        let expiry = self.reach.zip(newest).map(|(reach, newest)| {
            let grain = (reach / 8).max(SECOND);
            ((newest + reach).div_euclid(grain) + 1) * grain
        });
        expiry.filter(|&expiry| expiry > watermark).or_else(|| {
            self.clear(history, |frame| !self.expires_whole && frame.reach().is_some());
            (!self.expires_whole).then_some(NEVER)
        })
    }

    /// Drops the rows that neither a frame nor `reader` will come to.
    #[inline]
    pub fn trim(&self, history: &mut History, reader: Option<&mut Cursor>) {
        let last_edge =
            |((frame, _), edges): (&(Frame, _), &[Edge; 2])| edges[usize::from(frame.start.is_some())].cursor;
        let keep = self.frames.iter().zip(&history.edges).map(last_edge).chain(reader.as_deref().copied()).min();
        let words = history.log.trim(keep.unwrap_or_default());
        history.edges.iter_mut().flatten().for_each(|edge| RowLog::shift(&mut edge.cursor, words));
        reader.into_iter().for_each(|cursor| RowLog::shift(cursor, words));
    }
}
