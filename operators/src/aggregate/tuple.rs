//! Several arguments as one cell, so that every accumulator takes a single value.
//!
//! The bytes order by each key in turn and then by the value, which is the first argument.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use smallvec::SmallVec;

use super::function::Function;
use crate::packed::{Cell, Slot, float_of, float_word};

const NULL_FIRST: u8 = 0;
const WORD: u8 = 1;
const DECIMAL: u8 = 2;
const BYTES: u8 = 3;
const NULL_LAST: u8 = 4;

pub type Buffer = SmallVec<[u8; 64]>;

struct Part {
    slot: Slot,
    options: SortOptions,
    is_decimal: bool,
    has_one_zero: bool,
}

pub struct Tuple {
    value: Part,
    keys: Vec<Part>,
    takes_null_keys: bool,
}

impl Tuple {
    /// `None` where the function takes its one argument as it is.
    pub fn of(function: Function, distinct: bool, arguments: &[(Slot, &DataType)]) -> Option<Self> {
        let (descending, nulls_first) = match function {
            Function::InOrder(_, order) => (order.descending, order.nulls_first),
            _ if arguments.len() < 2 => return None,
            other => (u16::from(other == Function::ArgMax), 0),
        };
        let part = |&(slot, data_type): &(Slot, &DataType), options, is_compared| Part {
            slot,
            options,
            is_decimal: matches!(data_type, DataType::Decimal128(..)),
            has_one_zero: data_type.is_floating() && is_compared,
        };
        let has = |bits: u16, key| bits.unbounded_shr(key) & 1 == 1;
        let key = |(argument, key)| part(argument, SortOptions::new(has(descending, key), has(nulls_first, key)), true);
        Some(Self {
            value: part(&arguments[0], SortOptions::default(), distinct || function == Function::ApproxCountDistinct),
            keys: arguments[1..].iter().zip(0..).map(key).collect(),
            takes_null_keys: matches!(function, Function::InOrder(..)),
        })
    }

    /// `None` for a row that does not count.
    pub fn encode<'a>(&self, row: &[u64], out: &'a mut Buffer) -> Option<Cell<'a>> {
        let value = self.value.get(row)?;
        for key in &self.keys {
            let start = out.len() + 1;
            match key.get(row) {
                None if !self.takes_null_keys => return None,
                None => out.push(if key.options.nulls_first { NULL_FIRST } else { NULL_LAST }),
                // Two zeros end it, so its own zeros are marked.
                Some(Cell::Bytes(bytes)) if !key.is_decimal => {
                    out.push(BYTES);
                    for piece in bytes.split(|&byte| byte == 0) {
                        out.extend_from_slice(piece);
                        out.extend_from_slice(&[0, 1]);
                    }
                    *out.last_mut()? = 0;
                }
                Some(cell) => key.put(cell, out),
            }
            if key.options.descending {
                out[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
        self.value.put(value, out);
        Some(Cell::Bytes(out))
    }

    pub fn value<'a>(&self, tuple: Cell<'a>) -> Cell<'a> {
        let mut rest = bytes_of(tuple);
        for key in &self.keys {
            let end = if key.options.descending { [u8::MAX; 2] } else { [0; 2] };
            let length = match rest[0] {
                WORD => 8,
                DECIMAL => 16,
                BYTES => rest[1..].windows(2).position(|pair| pair == end).expect("a key has an end") + 2,
                _ => 0,
            };
            rest = &rest[1 + length..];
        }
        leading(rest)
    }

    /// The second argument, which must be a number in ascending order.
    pub fn number(tuple: Cell) -> Cell {
        leading(bytes_of(tuple))
    }
}

impl Part {
    fn get<'a>(&self, row: &'a [u64]) -> Option<Cell<'a>> {
        self.slot.get(row).map(|cell| if self.has_one_zero { one_zero(cell) } else { cell })
    }

    fn put(&self, cell: Cell, out: &mut Buffer) {
        match cell {
            Cell::Word(word) => {
                out.push(WORD);
                out.extend_from_slice(&word.to_be_bytes());
            }
            Cell::Bytes(bytes) => {
                out.push(if self.is_decimal { DECIMAL } else { BYTES });
                out.extend_from_slice(bytes);
            }
        }
    }
}

/// The two zeros of a float are one value where values are counted, and in the keys of an order.
#[inline]
pub fn one_zero(float: Cell) -> Cell {
    if let Cell::Word(word) = float { Cell::Word(float_word(float_of(word) + 0.0)) } else { float }
}

/// Empty for a word.
pub fn bytes_of(cell: Cell<'_>) -> &[u8] {
    if let Cell::Bytes(bytes) = cell { bytes } else { &[] }
}

fn leading(bytes: &[u8]) -> Cell<'_> {
    match (bytes[0], &bytes[1..]) {
        (WORD, rest) => Cell::Word(u64::from_be_bytes(*rest.first_chunk().expect("a word has eight bytes"))),
        (DECIMAL, rest) => Cell::Bytes(&rest[..16]),
        (_, rest) => Cell::Bytes(rest),
    }
}
