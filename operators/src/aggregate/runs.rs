//! Any number of values in order, each with how often it occurs, in short runs that are cheap to change.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::packed::{Cell, Value};

const RUN_VALUES: usize = 64;

/// A count may be negative for a time, but none is when the values are read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Runs {
    /// None is empty.
    runs: SmallVec<[Run; 1]>,
    rows: i64,
    /// The run that last held a wanted rank, and the rows before it. The next is seldom far away.
    finger: (usize, i64),
    value_bytes: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Run {
    values: Vec<(Value, i64)>,
    rows: i64,
}

/// With room for as much again, which a run may have spare.
fn entry_bytes(value: &Value) -> usize {
    2 * size_of::<(Value, i64)>() + value.heap_bytes()
}

impl Runs {
    /// Returns how often the value now occurs.
    pub fn add(&mut self, cell: Cell, times: i64) -> i64 {
        if self.runs.is_empty() {
            self.runs.push(Run { values: Vec::with_capacity(8), rows: 0 });
        }
        let index = self.runs[1..].partition_point(|run| run.values[0].0.cell() <= cell);
        let run = &mut self.runs[index];
        let found = match cell {
            // Spares each comparison a branch.
            Cell::Word(word) => run.values.binary_search_by_key(&word, |(value, _)| value.word()),
            Cell::Bytes(_) => run.values.binary_search_by_key(&cell, |(value, _)| value.cell()),
        };
        let place = found.unwrap_or_else(|place| {
            run.values.insert(place, (cell.into(), 0));
            self.value_bytes += entry_bytes(&run.values[place].0);
            place
        });
        run.values[place].1 += times;
        run.rows += times;
        self.rows += times;
        let before_finger = index < self.finger.0;
        self.finger.1 += if before_finger { times } else { 0 };
        let count = run.values[place].1;
        if count == 0 {
            self.value_bytes -= entry_bytes(&run.values.remove(place).0);
            if run.values.is_empty() {
                self.runs.remove(index);
                self.finger.0 -= usize::from(before_finger);
            } else if run.values.len() < run.values.capacity() / 4 {
                run.values.shrink_to_fit();
            }
        } else if run.values.len() >= RUN_VALUES {
            let values = run.values.split_off(RUN_VALUES / 2);
            let rows = values.iter().map(|(_, count)| count).sum();
            run.rows -= rows;
            self.runs.insert(index + 1, Run { values, rows });
            self.finger.0 += usize::from(before_finger);
        }
        count
    }

    pub fn rows(&self) -> i64 {
        self.rows
    }

    /// The value with `rank` rows before it.
    pub fn at(&mut self, rank: i64) -> Option<&Value> {
        let (index, before) = &mut self.finger;
        while rank < *before {
            *index = index.checked_sub(1)?;
            *before -= self.runs[*index].rows;
        }
        while rank >= *before + self.runs.get(*index)?.rows {
            *before += self.runs[*index].rows;
            *index += 1;
        }
        let mut passed = *before;
        self.runs[*index].values.iter().find_map(|(value, count)| {
            passed += count;
            (passed > rank).then_some(value)
        })
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Cell<'_>, i64)> {
        self.runs.iter().flat_map(|run| &run.values).map(|(value, count)| (value.cell(), *count))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Run>() * (self.runs.capacity() - 1) + self.value_bytes
    }
}

impl<'a> FromIterator<(Cell<'a>, i64)> for Runs {
    fn from_iter<I: IntoIterator<Item = (Cell<'a>, i64)>>(values: I) -> Self {
        let mut runs = Self::default();
        for (cell, times) in values {
            runs.add(cell, times);
        }
        runs
    }
}
