//! The most frequent value.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::runs::Runs;
use crate::packed::{Cell, Value};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mode {
    pub values: Runs,
    /// By negated count. Made for the second result, so that a group with one does without it.
    #[serde(skip)]
    ranking: Option<BTreeSet<(i64, Value)>>,
    #[serde(skip)]
    was_read: bool,
}

impl Mode {
    pub fn add(&mut self, cell: Cell, times: i64) {
        let count = self.values.add(cell, times);
        if let Some(ranking) = &mut self.ranking {
            let before = (times - count, Value::from(cell));
            ranking.remove(&before);
            ranking.extend((count != 0).then_some((-count, before.1)));
        }
    }

    pub fn best(&mut self) -> Option<Cell<'_>> {
        let ranked = self.values.iter().map(|(cell, count)| (-count, cell));
        if !std::mem::replace(&mut self.was_read, true) {
            return ranked.min().map(|(_, cell)| cell);
        }
        let ranking = self.ranking.get_or_insert_with(|| ranked.map(|(rank, cell)| (rank, cell.into())).collect());
        ranking.first().map(|(_, value)| value.cell())
    }

    pub fn heap_bytes(&self) -> usize {
        self.values.heap_bytes() * (1 + usize::from(self.ranking.is_some()))
    }
}
