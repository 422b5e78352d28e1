//! Aggregates of tumbling, cumulating and hopping windows.
//!
//! A key's rows come in time order, so it needs accumulators only for the window that ends next.
//! Where windows overlap, rows are first gathered in slices, each added to that total once and
//! subtracted once, however many windows share it.

use std::collections::VecDeque;

use anyhow::Result;
use samestream_state::KeyState;
use serde::{Deserialize, Serialize};

use super::{Grid, Results};
use crate::aggregate::{self, Accumulator, Aggregate, Recent, Removal};
use crate::keyed::{Output, PerKey, Turn};
use crate::time::{MILLISECOND, Time};

/// A key with more windows due is woken again, so that a leap of the watermark takes bounded memory.
const WINDOWS_PER_WAKE: usize = 64;

pub(super) struct Fixed {
    grid: Grid,
    results: Results,
    /// The distinct counts of overlapping windows, which are not among `results`.
    distinct: Vec<Aggregate>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Open {
    /// The ends, on the grid's clock, of the first and last windows with rows.
    next_end: i64,
    last_end: i64,
    /// Rows before this instant are in the same windows as the newest one.
    until: Time,
    total: Box<[Accumulator]>,
    slices: Option<Box<Slices>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Slices {
    /// The end of the last window of each.
    last_ends: VecDeque<i64>,
    /// Slice after slice.
    accumulators: VecDeque<Accumulator>,
    /// How many of the accumulators are in the total.
    merged: usize,
    /// What each of those slices held on the heap when it was merged, and their sum.
    sizes: VecDeque<usize>,
    merged_bytes: usize,
    /// For each of the distinct counts.
    recent: Box<[Recent]>,
}

impl KeyState for Open {
    fn heap_bytes(&self) -> usize {
        let of_slices = |slices: &Slices| {
            size_of::<Slices>()
                + 8 * (slices.last_ends.capacity() + slices.sizes.capacity())
                + size_of::<Accumulator>() * slices.accumulators.capacity()
                + slices.merged_bytes
                + slices.recent.iter().map(Recent::heap_bytes).sum::<usize>()
                + slices.accumulators.range(slices.merged..).map(Accumulator::heap_bytes).sum::<usize>()
        };
        aggregate::heap_bytes(&self.total) + self.slices.as_deref().map_or(0, of_slices)
    }

    /// The total, and the slices that leave it next.
    fn touch(&self) -> usize {
        let oldest = self.slices.iter().flat_map(|slices| slices.accumulators.iter().take(2 * self.total.len()));
        let ends = self.slices.iter().flat_map(|slices| slices.last_ends.front().zip(slices.sizes.front()));
        let touched = self.total.iter().chain(oldest).map(Accumulator::touch);
        touched.chain(ends.map(|(&end, size)| end as usize ^ size)).fold(0, usize::wrapping_add)
    }
}

impl Fixed {
    pub fn new(grid: Grid, mut results: Results) -> Self {
        let distinct = results.aggregates.extract_if(.., |each| grid.overlaps() && each.counts_distinct()).collect();
        Self { grid, results, distinct }
    }

    fn no_slices(&self) -> Box<Slices> {
        Box::new(Slices { recent: self.distinct.iter().map(|_| Recent::default()).collect(), ..Slices::default() })
    }

    fn merge_new(&self, slices: &mut Slices, total: &mut [Accumulator]) {
        while slices.sizes.len() < slices.last_ends.len() {
            let (parts, mut bytes) = (slices.accumulators.range(slices.merged..), 0);
            for ((aggregate, accumulator), part) in self.results.aggregates.iter().zip(&mut *total).zip(parts) {
                aggregate.merge(accumulator, part, 1);
                bytes += part.heap_bytes();
            }
            slices.merged += total.len();
            slices.sizes.push_back(bytes);
            slices.merged_bytes += bytes;
        }
    }

    fn drop_before(&self, end: i64, slices: &mut Slices, total: &mut [Accumulator]) {
        while slices.last_ends.pop_front_if(|last_end| *last_end < end).is_some() {
            let parts = slices.accumulators.drain(..total.len());
            for ((aggregate, accumulator), part) in self.results.aggregates.iter().zip(&mut *total).zip(parts) {
                aggregate.merge(accumulator, &part, -1);
            }
            slices.recent.iter_mut().for_each(Recent::pop_slice);
            slices.merged -= total.len();
            slices.merged_bytes -= slices.sizes.pop_front().unwrap_or(0);
        }
    }

    /// Emits the next window if it ends by `time`.
    #[inline]
    fn close(&self, state: &mut Option<Open>, time: Time, key: &[u64], out: &mut Output) -> bool {
        let Some(open) = state.as_mut().filter(|open| self.grid.instant(open.next_end) <= time) else { return false };
        if let Some(slices) = &mut open.slices {
            self.merge_new(slices, &mut open.total);
        }
        let mut row = self.results.emit(key, self.grid.bounds(open.next_end), &mut open.total, out);
        for (aggregate, recent) in self.distinct.iter().zip(open.slices.iter().flat_map(|slices| &slices.recent)) {
            aggregate.write_recent(recent, &mut row);
        }
        open.next_end = self.grid.following(open.next_end);
        if open.next_end > open.last_end {
            *state = None;
        } else if let Some(slices) = &mut open.slices {
            self.drop_before(open.next_end, slices, &mut open.total);
        }
        true
    }

    /// Makes ready for rows from `time` on, unless that is between two windows.
    fn begin_slice(&self, state: &mut Option<Open>, time: Time) {
        let Some(span) = self.grid.span(time) else { return };
        let overlaps = self.grid.overlaps();
        let open = state.get_or_insert_with(|| Open {
            next_end: span.first_end,
            last_end: span.last_end,
            until: span.until,
            total: self.results.empty(if overlaps { Removal::OldestFirst } else { Removal::Never }).collect(),
            slices: overlaps.then(|| self.no_slices()),
        });
        (open.last_end, open.until) = (span.last_end, span.until);
        if let Some(slices) = &mut open.slices {
            slices.last_ends.push_back(span.last_end);
            slices.recent.iter_mut().for_each(Recent::push_slice);
            slices.accumulators.extend(self.results.empty(Removal::Never));
        }
    }
}

impl PerKey for Fixed {
    type State = Open;

    fn update(&self, state: &mut Option<Open>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let mut rows = turn.rows;
        while let Some(first) = rows.first() {
            if state.as_ref().is_none_or(|open| open.until <= first.time) {
                while self.close(state, first.time, turn.key, out) {}
                self.begin_slice(state, first.time);
            }
            let Some(open) = state else {
                rows = &rows[1..];
                continue;
            };
            let run;
            (run, rows) = rows.split_at(1 + rows[1..].iter().take_while(|row| row.time < open.until).count());
            match &mut open.slices {
                Some(slices) => {
                    let newest = slices.accumulators.len() - open.total.len();
                    self.results.add(slices.accumulators.range_mut(newest..), run);
                    for (aggregate, recent) in self.distinct.iter().zip(&mut slices.recent) {
                        run.iter().for_each(|arrival| aggregate.add_recent(recent, arrival.row));
                    }
                }
                None => self.results.add(&mut open.total, run),
            }
        }
        (0..WINDOWS_PER_WAKE).all(|_| self.close(state, turn.watermark, turn.key, out));
        Ok(state.as_ref().map(|open| self.grid.instant(open.next_end)))
    }

    fn watermark(&self, input: Time) -> Time {
        self.grid.instant(self.grid.end_after(input)) - MILLISECOND
    }
}
