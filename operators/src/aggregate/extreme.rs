//! The least or greatest of values that leave in the order they came.

use std::cmp::Ordering;
use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::packed::{Cell, Value};

/// Holds only values that may yet be the best: those with no better one after them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MonotonicQueue {
    values: VecDeque<Value>,
    long_bytes: usize,
}

impl MonotonicQueue {
    /// `better` is how a better value compares to a worse one.
    #[inline(always)]
    pub fn push(&mut self, cell: Cell, better: Ordering) {
        // Words have nothing to free or to count, and are pushed for every row of most frames.
        if let Cell::Word(word) = cell {
            let is_beaten = |last: &Value| matches!(last, Value::Word(last) if word.cmp(last) == better);
            let kept = self.values.iter().rposition(|last| !is_beaten(last)).map_or(0, |place| place + 1);
            self.values.truncate(kept);
            return self.values.push_back(Value::Word(word));
        }
        while let Some(beaten) = self.values.pop_back_if(|last| cell.cmp(&last.cell()) == better) {
            self.long_bytes -= beaten.heap_bytes();
        }
        self.long_bytes += self.values.push_back_mut(cell.into()).heap_bytes();
    }

    /// `cell` is the oldest value that was pushed and has not left.
    #[inline]
    pub fn remove(&mut self, cell: Cell) {
        if let Some(gone) = self.values.pop_front_if(|first| first.cell() == cell) {
            self.long_bytes -= gone.heap_bytes();
        }
    }

    #[inline]
    pub fn best(&self) -> Option<Cell<'_>> {
        self.values.front().map(Value::cell)
    }

    #[inline]
    pub fn prefetch(&self) {
        [self.values.front(), self.values.back()].into_iter().flatten().for_each(samestream_state::prefetch);
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Value>() * self.values.capacity() + self.long_bytes
    }
}
