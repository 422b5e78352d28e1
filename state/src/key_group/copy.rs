//! Throwaway copies of some keys, on which rows can be tried.

use super::{KeyGroup, KeyState};
use crate::pool::Pool;

impl<S: KeyState> KeyGroup<S> {
    /// A group of these keys alone, each given with its hash. It reads from the store what is only there, and having
    /// no limit, never writes to it unless it is saved. It holds until this group is next updated.
    pub fn copy_of<'k>(&self, keys: impl Iterator<Item = (u64, &'k [u64])>, clone: fn(&S) -> S) -> Self {
        let mut copy = Self::new(self.space.clone(), Pool::new(usize::MAX).join());
        copy.stored_timers_from = None;
        for (hash, key) in keys {
            if copy.find(hash, key).is_none() {
                let original = self.find(hash, key).map(|id| &self.entries[id as usize]);
                copy.partial = self.partial && original.is_none();
                let id = copy.insert(hash, key);
                copy.entries[id as usize].state = original.and_then(|entry| entry.state.as_ref()).map(clone);
            }
        }
        copy
    }

    /// The state of a key of such a copy, once that is loaded.
    pub fn state_of(&self, hash: u64, key: &[u64]) -> Option<&S> {
        self.entries[self.find(hash, key)? as usize].state.as_ref()
    }
}
