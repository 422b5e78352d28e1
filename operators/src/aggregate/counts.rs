//! How often each value occurs.

use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::packed::{Cell, Value};

/// Spares most tables their first growth.
const FIRST_CAPACITY: usize = 7;

#[derive(Clone, Default)]
pub struct Counts {
    table: HashTable<(Value, i64)>,
    long_bytes: usize,
}

impl Counts {
    /// Returns 1 if the value is new, -1 if it is now gone, and otherwise 0.
    #[inline(always)]
    pub fn add(&mut self, cell: Cell, times: i64) -> i64 {
        let hash = cell.hash();
        let found = match cell {
            // Spares each comparison a branch.
            Cell::Word(word) => self.table.find_entry(hash, |(value, _)| value.word() == word),
            Cell::Bytes(_) => self.table.find_entry(hash, |(value, _)| value.cell() == cell),
        };
        let Ok(mut entry) = found else {
            let rehash = |(value, _): &(Value, i64)| value.cell().hash();
            if self.table.capacity() == 0 {
                self.table.reserve(FIRST_CAPACITY, rehash);
            }
            self.long_bytes += self.table.insert_unique(hash, (cell.into(), times), rehash).get().0.heap_bytes();
            return 1;
        };
        entry.get_mut().1 += times;
        if entry.get().1 != 0 {
            return 0;
        }
        self.long_bytes -= entry.remove().0.0.heap_bytes();
        -1
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cell<'_>, i64)> {
        self.table.iter().map(|(value, count)| (value.cell(), *count))
    }

    #[inline]
    pub fn prefetch(&self, hops: usize) {
        match hops {
            // The table does not say where its tags are, but it reads the first ones to start an iterator.
            1 => drop(std::hint::black_box(self.table.iter())),
            _ => self.table.iter().take(24).for_each(samestream_state::prefetch),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.allocation_size() + self.long_bytes
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.table.iter())
    }
}

impl<'de> Deserialize<'de> for Counts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = Vec::<(Value, i64)>::deserialize(deserializer)?;
        let mut counts = Self { table: HashTable::with_capacity(entries.len()), long_bytes: 0 };
        for (value, count) in &entries {
            counts.add(value.cell(), *count);
        }
        Ok(counts)
    }
}
