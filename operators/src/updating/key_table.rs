//! A table of keys that only grows, each with some words of its own.
//!
//! A look-up costs its cache misses. So a key lies beside its words, in the order of arrival, which keeps the
//! hot ones together, and the index shows where to prefetch before any key is compared.

use samestream_state::{hash_key, prefetch, row_words, same_key};

const LINE_WORDS: usize = 8;
/// A slot has a place in its low bits, and some of the key's hash in the others.
const PLACE_BITS: u32 = 23;
pub const MOST_BYTES: usize = size_of::<u64>() << (PLACE_BITS - 1);
/// Longer keys are not admitted, so that every place fits a slot.
const MOST_KEY_WORDS: usize = 1 << 10;
/// By how many rows each stage of prefetching runs ahead of the next.
const AHEAD: usize = 40;

pub struct KeyTable {
    /// Open addressing, at most half full. Zero is free.
    slots: Vec<u32>,
    /// For each key, `own_words` and then the key.
    pub words: Vec<u64>,
    own_words: usize,
    /// Where each key's words start.
    places: Vec<u32>,
}

#[inline]
fn tag(hash: u64) -> u32 {
    (hash >> 32) as u32 >> PLACE_BITS << PLACE_BITS
}

#[inline]
fn place_in(slot: u32) -> u32 {
    slot & ((1 << PLACE_BITS) - 1)
}

impl KeyTable {
    pub fn new(own_words: usize) -> Self {
        // No key has the place zero.
        Self { slots: vec![0; 64], words: vec![0], own_words, places: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    #[inline]
    fn key_at(&self, place: u32) -> &[u64] {
        let words = &self.words[place as usize + self.own_words..];
        &words[..row_words(words)]
    }

    /// Each key and its words, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&[u64], &[u64])> {
        self.places.iter().map(|&place| (self.key_at(place), &self.words[place as usize..][..self.own_words]))
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    /// Prefetches for some of the look-ups that come after that of `hashes[0]`.
    #[inline]
    pub fn look_ahead(&self, hashes: &[u64]) {
        if let Some(&hash) = hashes.get(2 * AHEAD) {
            prefetch(&self.slots[self.home(hash)]);
            let hash = hashes[AHEAD];
            let [first, second] = [hash, hash.wrapping_add(1)].map(|hash| self.slots[self.home(hash)]);
            let likely = std::hint::select_unpredictable(first ^ tag(hash) < 1 << PLACE_BITS, first, second);
            prefetch(&self.words[place_in(likely) as usize]);
        }
    }

    /// The place of a key's words.
    #[inline]
    pub fn find(&self, hash: u64, key: &[u64]) -> Option<u32> {
        let mut probe = hash;
        loop {
            let slot = self.slots[self.home(probe)];
            if slot == 0 {
                return None;
            }
            if slot ^ tag(hash) < 1 << PLACE_BITS && same_key(self.key_at(place_in(slot)), key) {
                return Some(place_in(slot));
            }
            probe = probe.wrapping_add(1);
        }
    }

    /// Adds a key that is not there, with words that are zero, to a table of less than [`MOST_BYTES`].
    #[inline(never)]
    pub fn admit(&mut self, hash: u64, key: &[u64]) -> Option<u32> {
        let length = Some(self.own_words + key.len()).filter(|&length| length <= MOST_KEY_WORDS)?;
        if self.words.capacity() - self.words.len() < length + LINE_WORDS {
            // In large steps, since room that is never touched costs nothing.
            self.words
                .reserve((15 * self.words.len()).min(MOST_BYTES / size_of::<u64>()) + MOST_KEY_WORDS + LINE_WORDS);
        }
        let left_in_line = self.words.as_ptr_range().end.align_offset(size_of::<[u64; LINE_WORDS]>());
        let place = self.words.len() + if left_in_line < length { left_in_line } else { 0 };
        self.words.resize(place + self.own_words, 0);
        self.words.extend_from_slice(key);
        self.places.push(place as u32);
        if 2 * self.len() > self.slots.len() {
            // Oldest first, so that the hot keys stay in the slots that are tried first.
            self.slots = vec![0; 4 * self.slots.len()];
            (0..self.len()).for_each(|key| self.enter(hash_key(self.key_at(self.places[key])), self.places[key]));
        } else {
            self.enter(hash, place as u32);
        }
        Some(place as u32)
    }

    fn enter(&mut self, hash: u64, place: u32) {
        let mut probe = hash;
        while self.slots[self.home(probe)] != 0 {
            probe = probe.wrapping_add(1);
        }
        let free = self.home(probe);
        self.slots[free] = tag(hash) | place;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_any_length_keep_their_words_as_the_table_grows() {
        let key = |number: u64| [vec![2 + number % 11], vec![number; 1 + number as usize % 11]].concat();
        let mut table = KeyTable::new(3);
        for key in (0..60_000).map(|row| key(row * 7 % 20_000)) {
            let place = table.find(hash_key(&key), &key).or_else(|| table.admit(hash_key(&key), &key));
            table.words[place.unwrap() as usize + 2] += key[1];
        }
        assert_eq!(table.len(), 20_000);
        assert!(table.iter().all(|(found, words)| found == key(found[1]) && words == [0, 0, 3 * found[1]]));
    }
}
