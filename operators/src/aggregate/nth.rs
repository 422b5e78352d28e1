//! The value at a place among rows that leave in the order they came.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::packed::{Cell, Value};

/// Holds only values that may yet be at the place.
#[derive(Clone, Serialize, Deserialize)]
pub struct Nth {
    /// 1 is the first row, and -1 the last.
    place: i32,
    skips_nulls: bool,
    slides: bool,
    rows: usize,
    values: VecDeque<Option<Value>>,
    long_bytes: usize,
}

impl Nth {
    pub fn new(place: i32, skips_nulls: bool, slides: bool) -> Self {
        Self { place, skips_nulls, slides, rows: 0, values: VecDeque::new(), long_bytes: 0 }
    }

    fn depth(&self) -> usize {
        self.place.unsigned_abs() as usize
    }

    #[inline(never)]
    pub fn add(&mut self, cell: Option<Cell>, times: i64) {
        if self.skips_nulls && cell.is_none() {
            return;
        }
        self.rows = self.rows.wrapping_add_signed(times as isize);
        if times > 0 && (self.slides || !self.is_settled()) {
            let value = cell.map(Value::from);
            self.long_bytes += value.as_ref().map_or(0, Value::heap_bytes);
            self.values.push_back(value);
        }
        if self.values.len() > self.rows || (self.place < 0 && self.values.len() > self.depth()) {
            self.long_bytes -= self.values.pop_front().flatten().map_or(0, |gone| gone.heap_bytes());
        }
    }

    /// Whether more rows would not change it.
    pub fn is_settled(&self) -> bool {
        self.place > 0 && self.values.len() >= self.depth()
    }

    pub fn value(&self) -> Option<Cell<'_>> {
        let index = if self.place > 0 { self.depth() - 1 } else { self.values.len().checked_sub(self.depth())? };
        self.values.get(index)?.as_ref().map(Value::cell)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + size_of::<Option<Value>>() * self.values.capacity() + self.long_bytes
    }
}
