//! Rows as runs of 64-bit words: the form in which keyed operators exchange, keep and store them.
//!
//! A row is a header word (its length, and the first 32 validity bits), its event time if it has
//! one, any further validity words, one cell for each column, and then the bytes of its
//! variable-length values. Cells order as their values do, so comparing and hashing need no types.
//! This is part of the checkpoint format.

mod cell;
mod columns;

use arrow::datatypes::DataType;

use crate::time::Time;
pub use cell::{Cell, Value, decimal_bytes, decimal_of, float_of, float_word, int_of, int_word};
pub use columns::{Packed, Packer, unpack};

pub const TIME_WORD: usize = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Only whether the value is NULL is kept.
    Presence,
    Word,
    /// The cell holds the offset in words and the length in bytes.
    Bytes,
}

/// Where one column is in a row.
#[derive(Clone, Copy)]
pub struct Slot {
    kind: Kind,
    validity_word: u32,
    validity_bit: u32,
    cell: u32,
}

impl Slot {
    #[inline]
    pub fn is_valid(self, row: &[u64]) -> bool {
        row[self.validity_word as usize] >> self.validity_bit & 1 == 1
    }

    #[inline]
    pub fn get(self, row: &[u64]) -> Option<Cell<'_>> {
        self.is_valid(row).then(|| match self.kind {
            Kind::Presence => Cell::Word(0),
            Kind::Word => Cell::Word(self.word(row)),
            Kind::Bytes => Cell::Bytes(self.bytes(row)),
        })
    }

    pub fn is_word(self) -> bool {
        self.kind == Kind::Word
    }

    /// Zero for NULL.
    #[inline]
    pub fn word(self, row: &[u64]) -> u64 {
        row[self.cell as usize]
    }

    /// Leaves zero in its place, so that rows compare without it.
    pub fn take_word(self, row: &mut [u64]) -> u64 {
        std::mem::take(&mut row[self.cell as usize])
    }

    /// Empty for NULL.
    #[inline]
    fn bytes(self, row: &[u64]) -> &[u8] {
        let cell = self.word(row);
        &bytemuck::cast_slice(&row[(cell >> 32) as usize..])[..cell as u32 as usize]
    }
}

#[inline]
fn bytes_cell(offset_words: usize, bytes: usize) -> u64 {
    (offset_words as u64) << 32 | bytes as u64
}

/// The event time of a row whose layout is timed.
#[inline]
pub fn time_of(row: &[u64]) -> Time {
    row[TIME_WORD] as Time
}

#[derive(Clone)]
pub struct Layout {
    /// [`DataType::Null`] keeps only whether a value is there.
    types: Vec<DataType>,
    slots: Vec<Slot>,
    fixed_words: usize,
}

impl Layout {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Self {
        Self::after(1, types.into_iter().collect())
    }

    pub fn timed(types: impl IntoIterator<Item = DataType>) -> Self {
        Self::after(2, types.into_iter().collect())
    }

    fn after(head_words: u32, types: Vec<DataType>) -> Self {
        let mut next_cell = head_words + (types.len() as u32).saturating_sub(32).div_ceil(64);
        let slot = |(column, data_type): (u32, &DataType)| {
            let kind = columns::kind_of(data_type);
            let (validity_word, validity_bit) =
                if column < 32 { (0, column + 32) } else { (head_words + (column - 32) / 64, (column - 32) % 64) };
            let cell = next_cell;
            next_cell += u32::from(kind != Kind::Presence);
            Slot { kind, validity_word, validity_bit, cell }
        };
        let slots = (0..).zip(&types).map(slot).collect();
        Self { types, slots, fixed_words: next_cell as usize }
    }

    pub fn slot(&self, column: usize) -> Slot {
        self.slots[column]
    }

    pub fn columns(&self) -> usize {
        self.slots.len()
    }

    pub fn fixed_words(&self) -> usize {
        self.fixed_words
    }

    /// Appends a row of NULLs to `words`.
    #[inline]
    pub fn begin<'a>(&self, words: &'a mut Vec<u64>) -> RowWriter<'a> {
        let start = words.len();
        words.resize(start + self.fixed_words, 0);
        words[start] = self.fixed_words as u64;
        RowWriter { words, start }
    }
}

/// Fills in the last row of a buffer. Each slot is set at most once.
pub struct RowWriter<'a> {
    words: &'a mut Vec<u64>,
    start: usize,
}

impl RowWriter<'_> {
    #[inline]
    fn set_present(&mut self, slot: Slot) {
        self.words[self.start + slot.validity_word as usize] |= 1 << slot.validity_bit;
    }

    #[inline]
    pub fn set_word(&mut self, slot: Slot, word: u64) {
        self.set_present(slot);
        self.words[self.start + slot.cell as usize] = word;
    }

    #[inline]
    pub fn set_bytes(&mut self, slot: Slot, bytes: &[u8]) {
        let (at, words) = (self.words.len(), bytes.len().div_ceil(8));
        self.set_word(slot, bytes_cell(at - self.start, bytes.len()));
        self.words.resize(at + words, 0);
        bytemuck::cast_slice_mut(&mut self.words[at..])[..bytes.len()].copy_from_slice(bytes);
        self.words[self.start] += words as u64;
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, cell: Cell) {
        match cell {
            Cell::Word(_) if slot.kind == Kind::Presence => self.set_present(slot),
            Cell::Word(word) => self.set_word(slot, word),
            Cell::Bytes(bytes) => self.set_bytes(slot, bytes),
        }
    }

    pub fn is_set(&self, slot: Slot) -> bool {
        slot.is_valid(&self.words[self.start..])
    }
}
