//! How many distinct values there are in a queue of slices.
//!
//! A value counts only for the newest slice that has it. So a row costs one look-up, and a slice
//! leaves with none: its values stay behind, stale, until their room is needed.

use std::collections::VecDeque;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::packed::{Cell, Value};

#[derive(Default)]
pub(crate) struct Recent {
    /// Each value, and the number of its newest slice.
    table: HashTable<(Value, u64)>,
    /// How many values count for each slice, and their sum.
    counts: VecDeque<usize>,
    distinct: usize,
    /// The number of the oldest slice.
    first: u64,
    long_bytes: usize,
}

fn hash((value, _): &(Value, u64)) -> u64 {
    value.cell().hash()
}

impl Recent {
    pub fn distinct(&self) -> usize {
        self.distinct
    }

    pub fn push_slice(&mut self) {
        self.counts.push_back(0);
    }

    pub fn pop_slice(&mut self) {
        self.distinct -= self.counts.pop_front().unwrap_or(0);
        self.first += 1;
        if self.table.capacity() > 16 * self.distinct + 64 {
            self.sweep();
        }
    }

    /// Adds a value to the newest slice.
    #[inline]
    pub(super) fn add(&mut self, cell: Cell) {
        if self.table.len() == self.table.capacity() {
            self.sweep();
        }
        self.insert(cell, self.counts.len() - 1);
    }

    #[inline]
    fn insert(&mut self, cell: Cell, slice: usize) {
        let number = self.first + slice as u64;
        let earlier = match self.table.entry(cell.hash(), |(value, _)| value.cell() == cell, hash) {
            Entry::Occupied(mut entry) => std::mem::replace(&mut entry.get_mut().1, number).checked_sub(self.first),
            Entry::Vacant(entry) => {
                self.long_bytes += entry.insert((cell.into(), number)).get().0.heap_bytes();
                None
            }
        };
        match earlier {
            Some(earlier) => self.counts[earlier as usize] -= 1,
            None => self.distinct += 1,
        }
        self.counts[slice] += 1;
    }

    /// Drops the stale values, and leaves room for at least twice as many as remain.
    #[cold]
    fn sweep(&mut self) {
        let all = std::mem::replace(&mut self.table, HashTable::with_capacity(3 * self.distinct + 3));
        self.long_bytes = 0;
        for entry in all.into_iter().filter(|(_, number)| *number >= self.first) {
            self.long_bytes += entry.0.heap_bytes();
            self.table.insert_unique(hash(&entry), entry, hash);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.table.allocation_size() + 8 * self.counts.capacity() + self.long_bytes
    }
}

/// The number of slices, and each value that counts, with its slice's place.
impl Serialize for Recent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let values = self.table.iter().filter_map(|(value, number)| Some((value, number.checked_sub(self.first)?)));
        (self.counts.len(), values.collect::<Vec<_>>()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Recent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (slices, values) = <(usize, Vec<(Value, u64)>)>::deserialize(deserializer)?;
        let table = HashTable::with_capacity(values.len());
        let mut recent = Self { table, counts: vec![0; slices].into(), ..Self::default() };
        values.iter().for_each(|(value, slice)| recent.insert(value.cell(), *slice as usize));
        Ok(recent)
    }
}
