//! What a key's overlapping windows will have to take out of their total again.
//!
//! A slice is the rows that are in the same windows. Its first few go straight into the total and are
//! kept as they are, since for most keys that is all of them, and costs less than accumulators of their
//! own. The rest are gathered in such a part, which is added once and subtracted once.

use std::collections::VecDeque;

use samestream_state::{prefetch, prefetch_all, rows_in};
use serde::{Deserialize, Serialize};

use super::Results;
use crate::aggregate::{self, Accumulator, Removal};
use crate::keyed::Arrival;

/// For each aggregate, how many words of rows a slice keeps before it makes a part.
const LOOSE_WORDS: usize = 20;

#[derive(Serialize, Deserialize)]
struct Slice {
    /// The end of its last window.
    last_end: i64,
    loose_words: usize,
    /// What its part held on the heap when it was merged, if it has one.
    part_bytes: Option<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Slices {
    slices: VecDeque<Slice>,
    /// Packed rows, of which the first `gone_words` have left.
    loose: Vec<u64>,
    gone_words: usize,
    /// The parts that are in the total, one after another.
    parts: VecDeque<Accumulator>,
    parts_bytes: usize,
    /// The newest slice's part, until it is merged.
    growing: Vec<Accumulator>,
}

impl Slices {
    pub fn begin(&mut self, last_end: i64, results: &Results, total: &mut [Accumulator]) {
        // Rows must enter the total in the order in which they leave.
        self.settle(results, total);
        self.slices.push_back(Slice { last_end, loose_words: 0, part_bytes: None });
    }

    /// To the newest slice.
    #[inline]
    pub fn add(&mut self, rows: &[Arrival], results: &Results, total: &mut [Accumulator]) {
        let Some(slice) = self.slices.back_mut() else { return };
        let words: usize = rows.iter().map(|arrival| arrival.row.len()).sum();
        if self.growing.is_empty() && slice.loose_words + words <= LOOSE_WORDS * total.len() {
            slice.loose_words += words;
            self.loose.reserve(words);
            rows.iter().for_each(|arrival| self.loose.extend_from_slice(arrival.row));
            return results.add(total, rows);
        }
        if self.growing.is_empty() {
            self.growing.extend(results.empty(Removal::Never));
        }
        results.add(&mut self.growing, rows);
    }

    /// Completes the total. The newest slice gets no more rows.
    #[inline]
    pub fn settle(&mut self, results: &Results, total: &mut [Accumulator]) {
        let Some(slice) = self.slices.back_mut().filter(|_| !self.growing.is_empty()) else { return };
        for ((aggregate, accumulator), part) in results.aggregates.iter().zip(total).zip(&self.growing) {
            aggregate.merge(accumulator, part, 1);
        }
        self.parts_bytes += *slice.part_bytes.insert(self.growing.iter().map(Accumulator::heap_bytes).sum());
        self.parts.extend(self.growing.drain(..));
    }

    /// Takes the oldest slice out of the total, if its last window ends before `end`.
    pub fn drop_before(&mut self, end: i64, results: &Results, total: &mut [Accumulator]) -> bool {
        let Some(slice) = self.slices.pop_front_if(|slice| slice.last_end < end) else { return false };
        let loose = &self.loose[self.gone_words..][..slice.loose_words];
        for (aggregate, accumulator) in results.aggregates.iter().zip(&mut *total) {
            aggregate.add_all::<-1>(accumulator, rows_in(loose));
        }
        self.gone_words += slice.loose_words;
        if 3 * self.gone_words > self.loose.len() {
            self.loose.drain(..std::mem::take(&mut self.gone_words));
        }
        if let Some(bytes) = slice.part_bytes {
            self.parts_bytes -= bytes;
            let part = self.parts.drain(..total.len());
            for ((aggregate, accumulator), part) in results.aggregates.iter().zip(total).zip(part) {
                aggregate.merge(accumulator, &part, -1);
            }
        }
        true
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Slice>() * self.slices.capacity()
            + size_of::<u64>() * self.loose.capacity()
            + size_of::<Accumulator>() * (self.parts.capacity() + self.growing.capacity())
            + self.parts_bytes
            + self.growing.iter().map(Accumulator::heap_bytes).sum::<usize>()
    }

    /// See [`samestream_state::KeyState::prefetch`]. It asks for what leaves next, and for where rows join.
    #[inline]
    pub fn prefetch(&self, hops: usize, aggregates: usize) {
        aggregate::prefetch(&self.growing, hops);
        let oldest = self.parts.as_slices().0;
        aggregate::prefetch(&oldest[..oldest.len().min(2 * aggregates)], hops);
        if hops == 1 {
            self.slices.front().into_iter().chain(self.slices.back()).for_each(prefetch);
            prefetch_all(&self.loose[self.gone_words..]);
            self.loose.last().into_iter().for_each(prefetch);
        }
    }
}
