//! An approximate distinct count: HyperLogLog, with Ertl's estimator, that rows can also leave.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::counts::Counts;
use crate::packed::Cell;

const REGISTER_BITS: u32 = 12;
const REGISTERS: usize = 1 << REGISTER_BITS;
const LEVELS: u32 = u32::BITS;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sketch {
    /// Those in use, in order, each with a bit for every level that some value has.
    registers: Vec<(u16, u32)>,
    /// The sum of their weights.
    weight: u64,
    /// How often each register's levels occur, if rows may leave.
    counts: Option<Counts>,
}

/// Two to the minus highest level, in units of the least such number.
fn weight(levels: u32) -> u64 {
    if levels == 0 { 0 } else { 1 << levels.leading_zeros() }
}

impl Sketch {
    pub fn new(removes: bool) -> Self {
        Self { registers: Vec::new(), weight: 0, counts: removes.then(Counts::default) }
    }

    pub fn add(&mut self, cell: Cell, times: i64) {
        let hash = match cell {
            Cell::Word(word) => xxh3_64(&word.to_le_bytes()),
            Cell::Bytes(bytes) => xxh3_64(bytes),
        };
        let level = hash.trailing_zeros().min(LEVELS - 1);
        self.mark((hash >> (u64::BITS - REGISTER_BITS)) << 32 | 1 << level, times);
    }

    /// A mark is a register, above the bit of one level.
    fn mark(&mut self, mark: u64, times: i64) {
        let change = self.counts.as_mut().map_or(1, |counts| counts.add(Cell::Word(mark), times));
        if change == 0 {
            return;
        }
        let (register, level) = ((mark >> 32) as u16, mark as u32);
        let found = match self.registers.len() {
            REGISTERS => Ok(register.into()),
            _ => self.registers.binary_search_by_key(&register, |(known, _)| *known),
        };
        let place = found.unwrap_or_else(|place| {
            self.registers.insert(place, (register, 0));
            place
        });
        let before = self.registers[place].1;
        let levels = if change > 0 { before | level } else { before & !level };
        self.weight = self.weight - weight(before) + weight(levels);
        self.registers[place].1 = levels;
        if levels == 0 {
            self.registers.remove(place);
        }
    }

    pub fn merge(&mut self, part: &Self, sign: i64) {
        if let Some(counts) = &part.counts {
            for (mark, times) in counts.iter() {
                if let Cell::Word(mark) = mark {
                    self.mark(mark, sign * times);
                }
            }
            return;
        }
        // A part comes and goes whole, so its lower levels can never show.
        for &(register, levels) in &part.registers {
            self.mark(u64::from(register) << 32 | 1 << levels.ilog2(), sign);
        }
    }

    /// Uses no logarithm, whose last bit would depend on the platform.
    pub fn estimate(&self) -> i64 {
        if self.registers.is_empty() {
            return 0;
        }
        let size = REGISTERS as f64;
        let mut unused = (REGISTERS - self.registers.len()) as f64 / size;
        let (mut sigma, mut factor) = (unused, 1.0);
        while unused > f64::EPSILON {
            unused *= unused;
            sigma += unused * factor;
            factor *= 2.0;
        }
        let sum = size * sigma + self.weight as f64 / (1u64 << LEVELS) as f64;
        (size * size / (2.0 * std::f64::consts::LN_2 * sum)).round() as i64
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<(u16, u32)>() * self.registers.capacity() + self.counts.as_ref().map_or(0, Counts::heap_bytes)
    }
}
