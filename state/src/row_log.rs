//! One key's rows in order, stored in pages.
//!
//! Rows join at the end and leave from the front, and readers move forward with [`Cursor`]s. Only
//! the last page is stored with the key. Full pages are written once and read when a cursor
//! reaches them, so a long frame costs a checkpoint what it gained, and a cold key its edges.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::prefetch::{prefetch, prefetch_all};
use crate::store::{Changes, Space};

const PAGE_WORDS: usize = 512;
const PAGE: u8 = 1;
/// Short frames have their far edge among these.
const NEWEST_WORDS: usize = 48;

/// The length of the row that starts `words`: the low half of its first word.
#[inline]
pub fn row_words(words: &[u64]) -> usize {
    words[0] as u32 as usize
}

/// The rows that lie one after another in `words`.
#[inline]
pub fn rows_in(mut words: &[u64]) -> impl Iterator<Item = &[u64]> {
    std::iter::from_fn(move || if words.is_empty() { None } else { words.split_off(..row_words(words)) })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    page: u32,
    word: u32,
}

impl Cursor {
    /// Moves past `row`, which was just read here.
    #[inline]
    pub fn pass(&mut self, row: &[u64]) {
        self.word += row.len() as u32;
    }
}

/// Where the full pages of one key's logs are stored.
#[derive(Clone, Copy)]
pub struct Pages<'a> {
    pub(crate) space: &'a Space,
    pub(crate) key: &'a [u64],
}

impl Pages<'_> {
    fn address(&self, log: u8, page: u32) -> Vec<u8> {
        self.space.key(PAGE, &[bytemuck::cast_slice(self.key), &[log], &page.to_be_bytes()])
    }
}

/// A clone shares the full pages.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RowLog {
    #[serde(with = "raw_words")]
    tail: Vec<u64>,
    tail_page: u32,
    /// Tells apart the logs of one key.
    name: u8,
    full: Option<Box<FullPages>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct FullPages {
    first: u32,
    stored: Range<u32>,
    /// From `first` on. Absent or `None` where a page is on disk alone.
    #[serde(skip)]
    resident: VecDeque<Option<Arc<[u64]>>>,
    #[serde(skip)]
    resident_words: usize,
}

impl RowLog {
    pub fn named(name: u8) -> Self {
        Self { name, ..Self::default() }
    }

    /// Where the next row will be.
    pub fn end(&self) -> Cursor {
        Cursor { page: self.tail_page, word: self.tail.len() as u32 }
    }

    #[inline]
    pub fn push(&mut self, row: &[u64]) {
        if self.tail.len() >= PAGE_WORDS {
            self.seal();
        }
        self.tail.extend_from_slice(row);
    }

    /// Makes room for as much of `words` as the last page takes, to spare it growing row by row.
    #[inline]
    pub fn reserve(&mut self, words: usize) {
        self.tail.reserve(words.min(PAGE_WORDS.saturating_sub(self.tail.len())));
    }

    fn seal(&mut self) {
        let first = self.tail_page;
        let full = self.full.get_or_insert_with(|| Box::new(FullPages { first, ..FullPages::default() }));
        full.resident.resize((self.tail_page - full.first) as usize, None);
        full.resident_words += self.tail.len();
        full.resident.push_back(Some(self.tail.as_slice().into()));
        self.tail.clear();
        self.tail_page += 1;
    }

    /// The row at `cursor`, or `None` at the end.
    #[inline(always)]
    pub fn read(&mut self, cursor: &mut Cursor, pages: Pages) -> Result<Option<&[u64]>> {
        if cursor.page != self.tail_page && self.resident(*cursor).is_empty() {
            self.turn_page(cursor, pages)?;
        }
        let rest =
            if cursor.page == self.tail_page { &self.tail[cursor.word as usize..] } else { self.resident(*cursor) };
        Ok((!rest.is_empty()).then(|| &rest[..row_words(rest)]))
    }

    /// The rest of a full page, if it is in memory.
    #[inline]
    fn resident(&self, cursor: Cursor) -> &[u64] {
        let page = self.full.as_ref().and_then(|full| full.resident.get((cursor.page - full.first) as usize)?.as_ref());
        page.and_then(|page| page.get(cursor.word as usize..)).unwrap_or_default()
    }

    /// Loads the cursor's page, and moves it on while that has no more rows.
    #[cold]
    fn turn_page(&mut self, cursor: &mut Cursor, pages: Pages) -> Result<()> {
        let full = self.full.as_mut().expect("a cursor before the tail is on a full page");
        while cursor.page < self.tail_page {
            let index = (cursor.page - full.first) as usize;
            if full.resident.len() <= index {
                full.resident.resize(index + 1, None);
            }
            if full.resident[index].is_none() {
                let bytes = pages.space.get(&pages.address(self.name, cursor.page))?;
                let words: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes.context("a page of stored rows is missing")?);
                full.resident_words += words.len();
                full.resident[index] = Some(words.into());
            }
            if full.resident[index].as_ref().is_some_and(|page| (cursor.word as usize) < page.len()) {
                break;
            }
            *cursor = Cursor { page: cursor.page + 1, word: 0 };
        }
        Ok(())
    }

    /// Drops the rows before `keep`. Returns by how many words [`Self::shift`] must move every
    /// cursor, since a short log is slid down in place.
    pub fn trim(&mut self, keep: Cursor) -> u32 {
        if let Some(full) = &mut self.full {
            while full.first < keep.page {
                full.resident_words -= full.resident.pop_front().flatten().map_or(0, |page| page.len());
                full.first += 1;
            }
            if full.first == self.tail_page && full.stored.is_empty() {
                self.full = None;
            }
        }
        if keep.page < self.tail_page || (keep.word as usize) * 2 < self.tail.len() {
            return 0;
        }
        self.tail.drain(..keep.word as usize);
        if self.tail.capacity() > 4 * self.tail.len() + 32 {
            self.tail.shrink_to(2 * self.tail.len());
        }
        keep.word
    }

    /// A cursor that lay before the rows kept by [`Self::trim`] must not be read again.
    pub fn shift(cursor: &mut Cursor, words: u32) {
        cursor.word = cursor.word.saturating_sub(words);
    }

    /// See [`crate::KeyState::prefetch`].
    #[inline]
    pub fn prefetch(&self, hops: usize) {
        if hops == 1 {
            self.tail.first().into_iter().for_each(prefetch);
            prefetch_all(&self.tail[self.tail.len().saturating_sub(NEWEST_WORDS)..]);
            self.full.as_deref().into_iter().for_each(prefetch);
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let full = |full: &FullPages| size_of::<FullPages>() + 8 * full.resident_words + 16 * full.resident.capacity();
        8 * self.tail.capacity() + self.full.as_deref().map_or(0, full)
    }

    /// Writes the new full pages and deletes the trimmed ones.
    pub(crate) fn save(&mut self, pages: Pages, changes: &mut Changes) {
        let Some(full) = &mut self.full else { return };
        for page in full.stored.start..full.stored.end.min(full.first) {
            changes.delete(pages.address(self.name, page));
        }
        for page in full.stored.end.max(full.first)..self.tail_page {
            let words = full.resident[(page - full.first) as usize].as_deref();
            let words = words.expect("a page stays in memory until it is saved");
            changes.put(pages.address(self.name, page), bytemuck::cast_slice(words).to_vec());
        }
        full.stored = full.first..self.tail_page;
    }

    /// Frees the full pages, which must have been saved.
    pub(crate) fn shed(&mut self) {
        if let Some(full) = &mut self.full {
            full.resident = VecDeque::new();
            full.resident_words = 0;
        }
    }

    pub(crate) fn delete(&self, pages: Pages, changes: &mut Changes) {
        for page in self.full.iter().flat_map(|full| full.stored.clone()) {
            changes.delete(pages.address(self.name, page));
        }
    }
}

/// Words as plain bytes: most have their top bit set, which makes varints long and slow.
pub mod raw_words {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(words: &[u64], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(words))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u64>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(bytemuck::pod_collect_to_vec)
    }
}
