//! Tumbling, cumulating and hopping windows.
//!
//! A key's rows come in time order, so it needs accumulators only for the window that ends next.
//! Where windows overlap, rows are first gathered in slices, each added to that total once and
//! subtracted once, however many windows share it.

use std::collections::VecDeque;

use anyhow::Result;
use samestream_state::KeyState;
use serde::{Deserialize, Serialize};

use super::{Grid, Results};
use crate::aggregate::{self, Accumulator, Removal};
use crate::keyed::{Output, PerKey, Turn};
use crate::time::{MILLISECOND, Time};

pub(super) struct Fixed {
    pub grid: Grid,
    pub results: Results,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Open {
    /// The ends, on the grid's clock, of the first and last windows with rows.
    next_end: i64,
    last_end: i64,
    total: Box<[Accumulator]>,
    slices: VecDeque<Slice>,
    /// How many slices are in the total, and their size.
    merged: usize,
    merged_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Slice {
    last_end: i64,
    accumulators: Box<[Accumulator]>,
    bytes: usize,
}

impl KeyState for Open {
    fn heap_bytes(&self) -> usize {
        let unmerged = self.slices.range(self.merged..).map(|slice| aggregate::heap_bytes(&slice.accumulators));
        aggregate::heap_bytes(&self.total)
            + size_of::<Slice>() * self.slices.capacity()
            + self.merged_bytes
            + unmerged.sum::<usize>()
    }
}

impl Fixed {
    fn merge(&self, total: &mut [Accumulator], slice: &Slice, sign: i64) {
        for ((aggregate, accumulator), part) in self.results.aggregates.iter().zip(total).zip(&slice.accumulators) {
            aggregate.merge(accumulator, part, sign);
        }
    }

    /// Emits the windows that end by `time`.
    #[inline]
    fn close(&self, state: &mut Option<Open>, time: Time, key: &[u64], out: &mut Output) {
        while let Some(open) = state
            && self.grid.instant(open.next_end) <= time
        {
            for slice in open.slices.range_mut(open.merged..) {
                self.merge(&mut open.total, slice, 1);
                slice.bytes = aggregate::heap_bytes(&slice.accumulators);
                open.merged_bytes += slice.bytes;
            }
            self.results.emit(key, self.grid.bounds(open.next_end), &mut open.total, out);
            if open.next_end >= open.last_end {
                *state = None;
                return;
            }
            while let Some(slice) = open.slices.pop_front_if(|slice| slice.last_end <= open.next_end) {
                self.merge(&mut open.total, &slice, -1);
                open.merged_bytes -= slice.bytes;
            }
            open.merged = open.slices.len();
            open.next_end += self.grid.stride();
        }
    }
}

impl PerKey for Fixed {
    type State = Open;

    fn update(&self, state: &mut Option<Open>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let overlaps = self.grid.overlaps();
        for arrival in turn.rows {
            self.close(state, arrival.time, turn.key, out);
            if let Some(open) = state.as_mut().filter(|_| self.grid.slide == self.grid.size) {
                self.results.add(&mut open.total, arrival.row);
                continue;
            }
            let Some(span) = self.grid.span(arrival.time) else { continue };
            let open = state.get_or_insert_with(|| Open {
                next_end: span.first_end,
                last_end: span.last_end,
                total: self.results.empty(if overlaps { Removal::OldestFirst } else { Removal::Never }),
                slices: VecDeque::new(),
                merged: 0,
                merged_bytes: 0,
            });
            if overlaps && (open.merged == open.slices.len() || open.last_end != span.last_end) {
                open.slices.push_back(Slice {
                    last_end: span.last_end,
                    accumulators: self.results.empty(Removal::Never),
                    bytes: 0,
                });
            }
            open.last_end = span.last_end;
            self.results
                .add(open.slices.back_mut().map_or(&mut open.total, |slice| &mut slice.accumulators), arrival.row);
        }
        self.close(state, turn.watermark, turn.key, out);
        Ok(state.as_ref().map(|open| self.grid.instant(open.next_end)))
    }

    fn watermark(&self, input: Time) -> Time {
        self.grid.instant(self.grid.end_after(input)) - MILLISECOND
    }
}
