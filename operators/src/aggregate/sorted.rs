//! Values in order, to be found by rank.
//!
//! Most keys have few, which are numbers or times. A plain list of words holds those in a third of the
//! memory that [`Runs`] take, and is searched faster.

use itertools::Either;
use samestream_state::prefetch_all;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::runs::Runs;
use crate::packed::{Cell, Value};

const MOST_FEW: usize = 512;

#[derive(Clone)]
pub enum Sorted {
    /// Each as often as it occurs.
    Few(Vec<u64>),
    Many(Runs),
}

impl Default for Sorted {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

/// Returns false, with nothing changed, if the result cannot be listed.
#[inline]
fn add_to_few(words: &mut Vec<u64>, word: u64, times: i64) -> bool {
    let (place, copies) = (words.partition_point(|&other| other < word), times.unsigned_abs() as usize);
    match times {
        1 if words.len() < MOST_FEW => {
            if words.len() == words.capacity() {
                words.reserve(16);
            }
            words.insert(place, word);
        }
        -1 if words.get(place) == Some(&word) => drop(words.remove(place)),
        0.. if words.len() + copies <= MOST_FEW => drop(words.splice(place..place, std::iter::repeat_n(word, copies))),
        ..0 if words.get(place + copies - 1) == Some(&word) => drop(words.drain(place..place + copies)),
        _ => return false,
    }
    true
}

/// Merges from the greatest down, with no branch on the values.
fn add_list(words: &mut Vec<u64>, more: &[u64]) {
    let (mut own, mut other) = (words.len(), more.len());
    words.extend_from_slice(more);
    while own > 0 && other > 0 {
        let (left, right) = (words[own - 1], more[other - 1]);
        words[own + other - 1] = left.max(right);
        own -= usize::from(left > right);
        other -= usize::from(left <= right);
    }
    words[..other].copy_from_slice(&more[..other]);
}

/// Returns how many of `gone` were there to remove. It stops at the first that is not.
fn remove_list(words: &mut Vec<u64>, gone: &[u64]) -> usize {
    let (mut read, mut found) = (0, 0);
    while read < words.len() && found < gone.len() {
        let word = words[read];
        words[read - found] = word;
        found += usize::from(word == gone[found]);
        read += 1;
    }
    words.drain(read - found..read);
    found
}

impl Sorted {
    /// Adds all the values of `part`, or takes them out if `sign` is -1.
    pub fn merge(&mut self, part: &Self, sign: i64) {
        match (&mut *self, part) {
            (Self::Few(words), Self::Few(more)) if sign == 1 && words.len() + more.len() <= MOST_FEW => {
                add_list(words, more)
            }
            (Self::Few(words), Self::Few(gone)) if sign == -1 => {
                let found = remove_list(words, gone);
                gone[found..].iter().for_each(|&word| self.add(Cell::Word(word), -1));
            }
            _ => part.iter().for_each(|(cell, times)| self.add(cell, sign * times)),
        }
    }

    #[inline]
    pub fn add(&mut self, cell: Cell, times: i64) {
        match (&mut *self, cell) {
            (Self::Few(words), Cell::Word(word)) => {
                if !add_to_few(words, word, times) {
                    self.outgrow(cell, times);
                }
            }
            (Self::Few(_), Cell::Bytes(_)) => self.outgrow(cell, times),
            (Self::Many(runs), _) => drop(runs.add(cell, times)),
        }
    }

    #[cold]
    fn outgrow(&mut self, cell: Cell, times: i64) {
        *self = Self::Many(self.iter().chain([(cell, times)]).collect());
    }

    /// Adds a value, and drops those that are not among the least `limit`.
    pub fn add_among_least(&mut self, cell: Cell, times: i64, limit: i64) {
        if self.rows() >= limit && self.iter().next_back().is_none_or(|(last, _)| last <= cell) {
            return;
        }
        self.add(cell, times);
        while self.rows() > limit {
            let Some((last, count)) = self.iter().next_back().map(|(last, count)| (Value::from(last), count)) else {
                return;
            };
            self.add(last.cell(), -count.min(self.rows() - limit));
        }
    }

    #[inline]
    pub fn rows(&self) -> i64 {
        match self {
            Self::Few(words) => words.len() as i64,
            Self::Many(runs) => runs.rows(),
        }
    }

    /// The value with `rank` rows before it.
    #[inline]
    pub fn at(&mut self, rank: i64) -> Option<Value> {
        match self {
            Self::Few(words) => words.get(rank as usize).copied().map(Value::Word),
            Self::Many(runs) => runs.at(rank).cloned(),
        }
    }

    /// Each value, and how often it occurs.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Cell<'_>, i64)> {
        match self {
            Self::Few(words) => Either::Left(words.chunk_by(u64::eq).map(|all| (Cell::Word(all[0]), all.len() as i64))),
            Self::Many(runs) => Either::Right(runs.iter()),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Few(words) => size_of::<u64>() * words.capacity(),
            Self::Many(runs) => runs.heap_bytes(),
        }
    }

    /// Only where there are few values is it known which are needed.
    #[inline]
    pub fn prefetch(&self) {
        if let Self::Few(words) = self {
            prefetch_all(&words[..]);
        }
    }
}

/// Always as [`Runs`].
impl Serialize for Sorted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Few(_) => self.iter().collect::<Runs>().serialize(serializer),
            Self::Many(runs) => runs.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Sorted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (runs, mut words) = (Runs::deserialize(deserializer)?, Vec::new());
        let are_few =
            runs.iter().all(|(cell, times)| matches!(cell, Cell::Word(word) if add_to_few(&mut words, word, times)));
        Ok(if are_few { Self::Few(words) } else { Self::Many(runs) })
    }
}
