//! How often each value occurs.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::packed::{Cell, Value};

#[derive(Clone, Default)]
pub struct Counts {
    table: HashTable<(Value, i64)>,
    long_bytes: usize,
}

impl Counts {
    /// Returns 1 if the value is new, -1 if it is now gone, and otherwise 0.
    #[inline]
    pub fn add(&mut self, cell: Cell, times: i64) -> i64 {
        match self.table.entry(cell.hash(), |(value, _)| value.cell() == cell, |(value, _)| value.cell().hash()) {
            Entry::Occupied(mut entry) => {
                entry.get_mut().1 += times;
                if entry.get().1 != 0 {
                    return 0;
                }
                self.long_bytes -= entry.remove().0.0.heap_bytes();
                -1
            }
            Entry::Vacant(entry) => {
                self.long_bytes += entry.insert((cell.into(), times)).get().0.heap_bytes();
                1
            }
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cell<'_>, i64)> {
        self.table.iter().map(|(value, count)| (value.cell(), *count))
    }

    #[inline]
    pub fn touch(&self) -> usize {
        self.table.iter().take(24).map(|(_, count)| *count as usize).fold(0, usize::wrapping_add)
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
