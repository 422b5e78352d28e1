//! How a keyed step's rows fall on its keys. It costs a little for each key group in a step, and nothing for a row.

use anyhow::Result;
use arrow::array::ArrayRef;
use itertools::Itertools;
use samestream_state::{KEY_GROUPS, same_key};
use smallvec::SmallVec;

use crate::packed::{Layout, unpack};

const HOT_KEYS: usize = 5;
const CANDIDATES: usize = 3;

type Key = SmallVec<[u64; 4]>;

/// What a keyed step holds and does.
pub struct Measures {
    /// In memory.
    pub keys: usize,
    /// In memory, of keys and of waiting rows.
    pub bytes: usize,
    /// The most of those at the start or the end of any step.
    pub peak_bytes: usize,
    /// How often a key with new rows was found in memory.
    pub hits: u64,
    /// How often it was sought on disk.
    pub misses: u64,
    /// The share of recent rows in the busiest key group, which one thread must work through alone.
    pub skew: f64,
    /// The columns of the busiest keys.
    pub hot_keys: Vec<ArrayRef>,
    /// For each of them, a share of recent rows that it has at least.
    pub hot_shares: Vec<f64>,
}

/// What one key group did in one step.
#[derive(Default)]
pub(super) struct Work {
    pub keys: usize,
    pub misses: usize,
    /// The key with the most rows, and how many.
    pub busiest: (Key, usize),
}

#[derive(Clone, Default)]
struct Candidate {
    key: Key,
    /// Since it became one.
    rows: u64,
    /// Those, and the rank of the candidate that it replaced.
    rank: u64,
}

/// Each group's hot keys are found by Space-Saving, among those that were its busiest in a step.
pub(super) struct Load {
    groups: Vec<(u64, [Candidate; CANDIDATES])>,
    keys: u64,
    misses: u64,
    key_bytes: usize,
    waiting_bytes: usize,
    peak_bytes: usize,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            groups: vec![Default::default(); KEY_GROUPS],
            keys: 0,
            misses: 0,
            key_bytes: 0,
            waiting_bytes: 0,
            peak_bytes: 0,
        }
    }
}

impl Load {
    pub fn add(&mut self, group: usize, rows: usize, work: &Work) {
        if rows == 0 {
            return;
        }
        self.keys += work.keys as u64;
        self.misses += work.misses as u64;
        let ((all, candidates), (key, own)) = (&mut self.groups[group], &work.busiest);
        *all += rows as u64;
        let place = candidates.iter().position(|known| same_key(&known.key, key)).unwrap_or_else(|| {
            let weakest = candidates.iter().position_min_by_key(|known| known.rank).unwrap_or(0);
            candidates[weakest] = Candidate { key: key.clone(), rows: 0, ..candidates[weakest] };
            weakest
        });
        candidates[place].rows += *own as u64;
        candidates[place].rank += *own as u64;
    }

    pub fn hold_rows(&mut self, bytes: usize) {
        (self.waiting_bytes, self.peak_bytes) = (bytes, self.peak_bytes.max(bytes + self.key_bytes));
    }

    pub fn hold(&mut self, waiting_bytes: usize, key_bytes: usize) {
        self.key_bytes = key_bytes;
        self.hold_rows(waiting_bytes);
    }

    pub fn measure(&mut self, layout: &Layout, keys: usize, fade: bool) -> Result<Measures> {
        let all = self.groups.iter().map(|(rows, _)| rows).sum::<u64>().max(1) as f64;
        let candidates = self.groups.iter().flat_map(|(_, candidates)| candidates).filter(|each| each.rows > 0);
        let hot = candidates.k_largest_by_key(HOT_KEYS, |each| each.rows).collect_vec();
        let measures = Measures {
            keys,
            bytes: self.key_bytes + self.waiting_bytes,
            peak_bytes: self.peak_bytes,
            hits: self.keys - self.misses,
            misses: self.misses,
            skew: self.groups.iter().map(|(rows, _)| *rows).max().unwrap_or(0) as f64 / all,
            hot_keys: unpack(layout, layout.columns(), &hot.iter().map(|each| &each.key[..]).collect_vec())?,
            hot_shares: hot.iter().map(|each| each.rows as f64 / all).collect(),
        };
        for (rows, candidates) in self.groups.iter_mut().filter(|_| fade) {
            *rows /= 2;
            candidates.iter_mut().for_each(|each| (each.rows, each.rank) = (each.rows / 2, each.rank / 2));
        }
        Ok(measures)
    }
}
