//! Single values, in encodings that order as the values do.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use serde::{Deserialize, Serialize};

const SIGN: u64 = 1 << 63;
const SHORT_BYTES: usize = 14;

#[inline]
pub fn int_word(value: i64) -> u64 {
    value as u64 ^ SIGN
}

#[inline]
pub fn int_of(word: u64) -> i64 {
    (word ^ SIGN) as i64
}

/// Every NaN becomes the same one, above infinity: their signs differ between processors.
#[inline]
pub fn float_word(value: f64) -> u64 {
    let bits = if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() };
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}

#[inline]
pub fn float_of(word: u64) -> f64 {
    f64::from_bits(if word & SIGN == 0 { !word } else { word ^ SIGN })
}

pub fn decimal_bytes(unscaled: i128) -> [u8; 16] {
    (unscaled ^ i128::MIN).to_be_bytes()
}

/// Zero for the empty bytes of a NULL.
pub fn decimal_of(bytes: &[u8]) -> i128 {
    bytes.try_into().map_or(0, |bytes| i128::from_be_bytes(bytes) ^ i128::MIN)
}

/// A value that is not NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell<'a> {
    Word(u64),
    Bytes(&'a [u8]),
}

impl Cell<'_> {
    #[inline]
    pub fn hash(self) -> u64 {
        let hasher = foldhash::fast::FixedState::default();
        match self {
            Cell::Word(word) => hasher.hash_one(word),
            Cell::Bytes(bytes) => hasher.hash_one(bytes),
        }
    }
}

/// An owned [`Cell`] in 16 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Word(#[serde(with = "postcard::fixint::le")] u64),
    Short(u8, [u8; SHORT_BYTES]),
    Long(Box<Long>),
}

/// Behind a second box, so that [`Value`] needs only a thin pointer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Long(Box<[u8]>);

impl Value {
    #[inline]
    pub fn cell(&self) -> Cell<'_> {
        match self {
            Value::Word(word) => Cell::Word(*word),
            Value::Short(len, bytes) => Cell::Bytes(&bytes[..*len as usize]),
            Value::Long(long) => Cell::Bytes(&long.0),
        }
    }

    /// Keeps its allocation if that fits.
    #[inline]
    pub fn set(&mut self, cell: Cell) {
        match (self, cell) {
            (Value::Long(long), Cell::Bytes(bytes)) if long.0.len() == bytes.len() => long.0.copy_from_slice(bytes),
            (value, _) => *value = cell.into(),
        }
    }

    /// Zero for bytes.
    #[inline]
    pub fn word(&self) -> u64 {
        if let Value::Word(word) = self { *word } else { 0 }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Value::Long(long) => size_of::<Long>() + long.0.len(),
            _ => 0,
        }
    }
}

impl From<Cell<'_>> for Value {
    #[inline]
    fn from(cell: Cell) -> Self {
        match cell {
            Cell::Word(word) => Value::Word(word),
            Cell::Bytes(bytes) if bytes.len() <= SHORT_BYTES => {
                let mut short = [0; SHORT_BYTES];
                short[..bytes.len()].copy_from_slice(bytes);
                Value::Short(bytes.len() as u8, short)
            }
            Cell::Bytes(bytes) => Value::Long(Box::new(Long(bytes.into()))),
        }
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.cell().cmp(&other.cell())
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
