//! Aggregates of tumbling, cumulating and hopping windows.
//!
//! A key's rows come in time order, so it needs accumulators only for the window that ends next.
//! Where windows overlap, a row enters that total once and leaves it once, however many share it.

use anyhow::Result;
use samestream_state::{KeyState, prefetch_all};
use serde::{Deserialize, Serialize};

use super::slices::Slices;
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
    overlap: Option<Box<Overlap>>,
}

#[derive(Serialize, Deserialize)]
struct Overlap {
    slices: Slices,
    /// For each of the distinct counts.
    recent: Box<[Recent]>,
}

impl KeyState for Open {
    fn heap_bytes(&self) -> usize {
        let of_overlap = |Overlap { slices, recent }: &Overlap| {
            size_of::<Overlap>() + slices.heap_bytes() + recent.iter().map(Recent::heap_bytes).sum::<usize>()
        };
        aggregate::heap_bytes(&self.total) + self.overlap.as_deref().map_or(0, of_overlap)
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        aggregate::prefetch(&self.total, hops);
        match (self.overlap.as_deref(), hops) {
            (None, _) => {}
            (Some(overlap), 1) => prefetch_all(overlap),
            (Some(overlap), _) => overlap.slices.prefetch(hops - 1, self.total.len()),
        }
    }
}

impl Fixed {
    pub fn new(grid: Grid, mut results: Results) -> Self {
        let distinct = results.aggregates.extract_if(.., |each| grid.overlaps() && each.counts_distinct()).collect();
        Self { grid, results, distinct }
    }

    fn no_overlap(&self) -> Box<Overlap> {
        Box::new(Overlap {
            slices: Slices::default(),
            recent: self.distinct.iter().map(|_| Recent::default()).collect(),
        })
    }

    /// Emits the next window if it ends by `time`.
    #[inline]
    fn close(&self, state: &mut Option<Open>, time: Time, key: &[u64], out: &mut Output) -> bool {
        let Some(open) = state.as_mut().filter(|open| self.grid.instant(open.next_end) <= time) else { return false };
        if let Some(overlap) = &mut open.overlap {
            overlap.slices.settle(&self.results, &mut open.total);
        }
        let mut row = self.results.emit(key, self.grid.bounds(open.next_end), &mut open.total, out);
        for (aggregate, recent) in self.distinct.iter().zip(open.overlap.iter().flat_map(|overlap| &overlap.recent)) {
            aggregate.write_recent(recent, &mut row);
        }
        open.next_end = self.grid.following(open.next_end);
        if open.next_end > open.last_end {
            *state = None;
        } else if let Some(overlap) = &mut open.overlap {
            while overlap.slices.drop_before(open.next_end, &self.results, &mut open.total) {
                overlap.recent.iter_mut().for_each(Recent::pop_slice);
            }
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
            overlap: overlaps.then(|| self.no_overlap()),
        });
        (open.last_end, open.until) = (span.last_end, span.until);
        if let Some(overlap) = &mut open.overlap {
            overlap.slices.begin(span.last_end, &self.results, &mut open.total);
            overlap.recent.iter_mut().for_each(Recent::push_slice);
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
            match &mut open.overlap {
                Some(overlap) => {
                    overlap.slices.add(run, &self.results, &mut open.total);
                    for (aggregate, recent) in self.distinct.iter().zip(&mut overlap.recent) {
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
