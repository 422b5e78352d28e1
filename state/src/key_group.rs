//! The state of one operator's keys in one key group: a write-back cache over the store.
//!
//! Each key has a state and one time at which it is woken. Stored keys are indexed by that time,
//! so a key that is never seen again is still woken, and can be deleted.

mod copy;

use anyhow::{Context, Result, ensure};
use hashbrown::HashTable;
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use crate::pool::Share;
use crate::prefetch::{prefetch, prefetch_all};
use crate::row_log::{Pages, RowLog};
use crate::store::{Changes, Space};
use crate::timers::{Timers, sortable};

/// Part of the checkpoint format, as are [`hash_key`] and [`group_of`].
pub const KEY_GROUPS: usize = 128;
/// The wake time of a key that needs no waking.
pub const NEVER: i64 = i64::MAX;

const MOST_HOPS: usize = 3;
/// By how many keys each hop of prefetching runs ahead of the next.
const KEYS_PER_HOP: usize = 3;

const HEAD: u8 = 0;
const TIMER: u8 = 2;
/// A busy key above this size is not worth writing out and reading back at every step.
const LARGE_KEY_BYTES: usize = 64 << 10;
/// Well within RocksDB's limit for a value.
const MOST_KEY_BYTES: usize = 2 << 30;

#[inline]
pub fn hash_key(key: &[u64]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(key))
}

/// Keys are a few words long, for which a loop beats a call to memcmp.
#[inline]
pub fn same_key(left: &[u64], right: &[u64]) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(left, right)| left == right)
}

/// Takes middle bits, since the hash table uses those at both ends.
#[inline]
pub fn group_of(hash: u64) -> usize {
    (hash >> 40) as usize % KEY_GROUPS
}

pub trait KeyState: Serialize + DeserializeOwned + Send {
    fn heap_bytes(&self) -> usize;

    /// Prefetches what an update will need, of the memory that is `hops` pointers away: from 1 to 3.
    /// All that is nearer has been asked for in good time, and may be read.
    fn prefetch(&self, _hops: usize) {}

    fn logs(&mut self) -> &mut [RowLog] {
        &mut []
    }
}

/// A small dense number for a key in memory. It holds until the next [`KeyGroup::settle`].
pub type KeyId = u32;
type Key = SmallVec<[u64; 4]>;

struct Entry<S> {
    state: Option<S>,
    wake: i64,
    /// Its time in `timers`, at or before `wake`: a wake time that moves on is not re-armed.
    armed: i64,
    /// The wake time of its copy in the store, if it has one.
    stored_wake: Option<i64>,
    bytes: usize,
    last_step: u32,
    dirty: bool,
}

impl<S> Entry<S> {
    const EMPTY: Self =
        Self { state: None, wake: NEVER, armed: NEVER, stored_wake: None, bytes: 0, last_step: 0, dirty: false };
}

pub struct KeyGroup<S> {
    space: Space,
    share: Share,
    ids: HashTable<KeyId>,
    /// Empty where the id is free.
    keys: Vec<Key>,
    entries: Vec<Entry<S>>,
    free: Vec<KeyId>,
    timers: Timers,
    /// Whether some keys may be in the store alone.
    partial: bool,
    /// No key that is in the store alone has a timer name before this one.
    stored_timers_from: Option<Vec<u8>>,
    unloaded: Vec<KeyId>,
    emptied: Vec<KeyId>,
    dirty: Vec<KeyId>,
    changes: Changes,
    bytes: usize,
    step: u32,
}

impl<S: KeyState> KeyGroup<S> {
    pub fn new(space: Space, share: Share) -> Self {
        let partial = space.may_hold_keys();
        Self {
            space,
            share,
            ids: HashTable::new(),
            keys: Vec::new(),
            entries: Vec::new(),
            free: Vec::new(),
            timers: Timers::default(),
            partial,
            stored_timers_from: partial.then(|| sortable(i64::MIN).to_vec()),
            unloaded: Vec::new(),
            emptied: Vec::new(),
            dirty: Vec::new(),
            changes: Changes::default(),
            bytes: 0,
            step: 0,
        }
    }

    /// One more than the greatest id.
    pub fn id_limit(&self) -> usize {
        self.keys.len()
    }

    /// How many are in memory.
    pub fn keys(&self) -> usize {
        self.ids.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn key(&self, id: KeyId) -> &[u64] {
        &self.keys[id as usize]
    }

    /// Call [`Self::load`] before updating the key.
    #[inline]
    pub fn id(&mut self, hash: u64, key: &[u64]) -> KeyId {
        match self.find(hash, key) {
            Some(id) => id,
            None => self.insert(hash, key),
        }
    }

    #[inline]
    fn find(&self, hash: u64, key: &[u64]) -> Option<KeyId> {
        self.ids.find(hash, |&id| same_key(&self.keys[id as usize], key)).copied()
    }

    fn insert(&mut self, hash: u64, key: &[u64]) -> KeyId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.keys.push(Key::new());
            self.entries.push(Entry::EMPTY);
            (self.keys.len() - 1) as KeyId
        });
        self.keys[id as usize] = Key::from_slice(key);
        self.ids.insert_unique(hash, id, |&id| hash_key(&self.keys[id as usize]));
        if self.partial {
            self.unloaded.push(id);
        }
        id
    }

    /// Reads the stored state of the keys that have just been given ids. Returns how many it sought.
    pub fn load(&mut self) -> Result<usize> {
        let ids = std::mem::take(&mut self.unloaded);
        if ids.is_empty() {
            return Ok(0);
        }
        let addresses: Vec<_> = ids.iter().map(|&id| self.head_address(id)).collect();
        for (id, head) in ids.into_iter().zip(self.space.get_many(&addresses)?) {
            let Some(head) = head else { continue };
            let (wake, state) = postcard::from_bytes(&head).context("a key's stored state is unreadable")?;
            let entry = &mut self.entries[id as usize];
            (entry.state, entry.stored_wake) = (Some(state), Some(wake));
            self.account(id, wake);
        }
        Ok(addresses.len())
    }

    /// Call it before updating the first of `ids`. It prefetches the states of those that follow, a hop at a time.
    #[inline]
    pub fn look_ahead(&self, ids: &[KeyId]) {
        if let Some(&id) = ids.get((MOST_HOPS + 1) * KEYS_PER_HOP) {
            prefetch_all(&self.entries[id as usize]);
            prefetch(&self.keys[id as usize]);
        }
        for hops in 1..MOST_HOPS + 1 {
            let id = ids.get((MOST_HOPS + 1 - hops) * KEYS_PER_HOP);
            id.and_then(|&id| self.entries[id as usize].state.as_ref())
                .into_iter()
                .for_each(|state| state.prefetch(hops));
        }
    }

    /// Runs `change` on a key and its state. It returns the key's next wake time, or `None` to
    /// delete the key.
    #[inline]
    pub fn update(
        &mut self,
        id: KeyId,
        change: impl FnOnce(&[u64], &mut Option<S>, Pages) -> Result<Option<i64>>,
    ) -> Result<()> {
        let (key, entry) = (&self.keys[id as usize], &mut self.entries[id as usize]);
        let pages = Pages { space: &self.space, key };
        let wake = change(key, &mut entry.state, pages)?;
        if wake.is_none() || entry.state.is_none() {
            if let Some(mut state) = entry.state.take() {
                state.logs().iter().for_each(|log| log.delete(pages, &mut self.changes));
            }
            self.emptied.push(id);
        }
        if !entry.dirty {
            entry.dirty = true;
            self.dirty.push(id);
        }
        self.account(id, wake.unwrap_or(NEVER));
        Ok(())
    }

    #[inline]
    fn account(&mut self, id: KeyId, wake: i64) {
        let (key, entry) = (&self.keys[id as usize], &mut self.entries[id as usize]);
        // The constant stands for the key's places in the indexes, and the allocator's rounding.
        let fixed = size_of::<Entry<S>>() + size_of::<Key>() + 48 + if key.spilled() { 8 * key.len() } else { 0 };
        let bytes = fixed + entry.state.as_ref().map_or(0, S::heap_bytes);
        self.bytes = self.bytes + bytes - entry.bytes;
        (entry.bytes, entry.wake, entry.last_step) = (bytes, wake, self.step);
        if wake < entry.armed {
            entry.armed = wake;
            self.timers.arm(wake, id);
        }
    }

    /// Whether [`Self::due`] may have keys to give.
    pub fn may_be_due(&self, watermark: i64) -> bool {
        self.timers.earliest().is_some_and(|time| time <= watermark)
            || self.stored_timers_from.as_ref().is_some_and(|from| from[..8] <= sortable(watermark)[..])
    }

    /// Up to `limit` keys whose wake time the watermark has reached. Each must be updated.
    pub fn due(&mut self, watermark: i64, limit: usize) -> Result<Vec<KeyId>> {
        let mut due = Vec::new();
        self.pop_due(watermark, limit, &mut due);
        if due.len() < limit && self.may_be_due(watermark) {
            self.load_due(watermark, limit - due.len())?;
            self.pop_due(watermark, limit, &mut due);
        }
        Ok(due)
    }

    fn pop_due(&mut self, watermark: i64, limit: usize, due: &mut Vec<KeyId>) {
        while due.len() < limit
            && let Some((time, id)) = self.timers.pop_due(watermark)
        {
            let entry = &mut self.entries[id as usize];
            if entry.armed != time {
                continue;
            }
            entry.armed = NEVER;
            if entry.wake == NEVER {
                continue;
            }
            if entry.wake <= watermark {
                due.push(id);
            } else {
                entry.armed = entry.wake;
                self.timers.arm(entry.wake, id);
            }
        }
    }

    fn load_due(&mut self, watermark: i64, limit: usize) -> Result<()> {
        let Some(from) = self.stored_timers_from.take() else { return Ok(()) };
        self.space.clone().scan(TIMER, &from, |name| {
            let (time, key) = name.split_at(8);
            if time > &sortable(watermark)[..] || self.unloaded.len() >= limit {
                self.stored_timers_from = Some(name.to_vec());
                return false;
            }
            let key: Vec<u64> = bytemuck::pod_collect_to_vec(key);
            self.id(hash_key(&key), &key);
            true
        })?;
        self.load().map(drop)
    }

    /// Whether [`Self::settle`] would evict.
    pub fn is_over_budget(&self) -> bool {
        self.share.excess_bytes() > 0
    }

    /// Ends a step: forgets deleted keys, and evicts the longest unused if memory is short.
    pub fn settle(&mut self) -> Result<()> {
        for id in std::mem::take(&mut self.emptied) {
            // A stored key stays as a tombstone until it is saved, lest its old state be loaded.
            let entry = &self.entries[id as usize];
            if entry.state.is_none() && entry.stored_wake.is_none() {
                self.forget(id);
            }
        }
        self.share.report(self.bytes);
        let excess = self.share.excess_bytes();
        if excess > 0 {
            self.evict(excess)?;
        }
        let stale_limit = 2 * self.ids.len() + 1024;
        if self.timers.len() > stale_limit || self.dirty.len() > stale_limit {
            self.reindex();
        }
        self.step = self.step.wrapping_add(1);
        Ok(())
    }

    fn evict(&mut self, bytes: usize) -> Result<()> {
        let target = self.bytes.saturating_sub(bytes);
        let mut ids: Vec<_> = self.ids.iter().copied().collect();
        ids.sort_unstable_by_key(|&id| {
            let entry = &self.entries[id as usize];
            (std::cmp::Reverse(self.step.wrapping_sub(entry.last_step)), entry.bytes)
        });
        let busiest = ids.pop_if(|&mut id| {
            let entry = &self.entries[id as usize];
            entry.last_step == self.step && entry.bytes > LARGE_KEY_BYTES
        });
        if let Some(id) = busiest {
            self.save_key(id)?;
            let entry = &mut self.entries[id as usize];
            entry.state.iter_mut().flat_map(S::logs).for_each(RowLog::shed);
            let wake = entry.wake;
            self.account(id, wake);
        }
        for id in ids {
            if self.bytes <= target {
                break;
            }
            self.save_key(id)?;
            let wake = self.entries[id as usize].wake;
            if wake != NEVER {
                let name = [&sortable(wake), bytemuck::cast_slice(&self.keys[id as usize])].concat();
                self.stored_timers_from = self.stored_timers_from.take().into_iter().chain([name]).min();
            }
            self.partial = true;
            self.forget(id);
        }
        self.share.report(self.bytes);
        self.space.write(&mut self.changes)
    }

    fn forget(&mut self, id: KeyId) {
        let key = std::mem::take(&mut self.keys[id as usize]);
        if let Ok(found) = self.ids.find_entry(hash_key(&key), |&known| known == id)
            && !key.is_empty()
        {
            found.remove();
            self.bytes -= std::mem::replace(&mut self.entries[id as usize], Entry::EMPTY).bytes;
            self.free.push(id);
        }
    }

    fn reindex(&mut self) {
        self.timers = Timers::default();
        self.dirty.clear();
        for (id, entry) in (0..).zip(&mut self.entries) {
            entry.armed = entry.wake;
            if entry.wake != NEVER {
                self.timers.arm(entry.wake, id);
            }
            if entry.dirty {
                self.dirty.push(id);
            }
        }
    }

    /// Writes every change since the last call to the store.
    pub fn save(&mut self) -> Result<()> {
        for id in std::mem::take(&mut self.dirty) {
            self.save_key(id)?;
            if self.entries[id as usize].state.is_none() {
                self.forget(id);
            }
        }
        self.share.report(self.bytes);
        self.space.write(&mut self.changes)
    }

    fn save_key(&mut self, id: KeyId) -> Result<()> {
        if !std::mem::take(&mut self.entries[id as usize].dirty) {
            return Ok(());
        }
        let head = self.head_address(id);
        let (key, entry) = (&self.keys[id as usize], &mut self.entries[id as usize]);
        let timer = |wake| self.space.key(TIMER, &[&sortable(wake), bytemuck::cast_slice(key)]);
        let stored_wake = entry.state.is_some().then_some(entry.wake);
        if stored_wake != entry.stored_wake {
            if let Some(old) = entry.stored_wake.filter(|&wake| wake != NEVER) {
                self.changes.delete(timer(old));
            }
            if let Some(new) = stored_wake.filter(|&wake| wake != NEVER) {
                self.changes.put(timer(new), Vec::new());
            }
            entry.stored_wake = stored_wake;
        }
        match &mut entry.state {
            Some(state) => {
                let pages = Pages { space: &self.space, key };
                state.logs().iter_mut().for_each(|log| log.save(pages, &mut self.changes));
                let value = postcard::to_extend(&(entry.wake, &*state), Vec::with_capacity(256))?;
                ensure!(
                    value.len() <= MOST_KEY_BYTES,
                    "the state of one key is over {} GiB: use a finer key, or an approximate aggregate",
                    MOST_KEY_BYTES >> 30
                );
                self.changes.put(head, value);
            }
            None => self.changes.delete(head),
        }
        Ok(())
    }

    fn head_address(&self, id: KeyId) -> Vec<u8> {
        self.space.key(HEAD, &[bytemuck::cast_slice(&self.keys[id as usize])])
    }
}
