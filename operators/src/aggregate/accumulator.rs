//! What each function keeps, and how it turns that into a result.

use std::cmp::Ordering;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};
use serde::{Deserialize, Serialize};

use super::counts::Counts;
use super::exact_sum::ExactSum;
use super::extreme::MonotonicQueue;
use super::sorted::Sorted;
use super::{Call, Function, Removal};
use crate::packed::{Cell, RowWriter, Slot, Value, decimal_bytes, decimal_of, float_of, float_word, int_of, int_word};

/// Checkpoints hold the variants by number: add new ones at the end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Accumulator {
    Count(i64),
    Sum(i64, ExactSum),
    Best(Option<Value>),
    SlidingBest(MonotonicQueue),
    /// How many rows there are, and the newest one's value.
    Last(i64, Option<Value>),
    CountDistinct(Counts),
    /// Any other function of distinct values.
    Distinct(Box<(Counts, Accumulator)>),
    /// The least or greatest, where any row may leave.
    SortedBest(Box<Sorted>),
}

impl Accumulator {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Count(_) => 0,
            Self::Sum(_, sum) => sum.heap_bytes(),
            Self::Best(value) | Self::Last(_, value) => value.as_ref().map_or(0, Value::heap_bytes),
            Self::SlidingBest(queue) => queue.heap_bytes(),
            Self::SortedBest(sorted) => sorted.heap_bytes(),
            Self::CountDistinct(counts) => counts.heap_bytes(),
            Self::Distinct(both) => size_of_val(&**both) + both.0.heap_bytes() + both.1.heap_bytes(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Number {
    Integer,
    Float,
    /// With this scale.
    Decimal(i8),
}

impl Number {
    pub fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Float32 | DataType::Float64 => Some(Self::Float),
            DataType::Decimal128(_, scale) => Some(Self::Decimal(*scale)),
            other => other.is_signed_integer().then_some(Self::Integer),
        }
    }
}

pub(super) struct Rule {
    function: Function,
    distinct: bool,
    number: Option<Number>,
}

impl Rule {
    pub fn new(call: &Call, argument: Option<&DataType>) -> Self {
        let repeats_matter = !matches!(call.function, Function::Min | Function::Max);
        Self {
            function: call.function,
            distinct: call.distinct && repeats_matter,
            number: argument.and_then(Number::of),
        }
    }

    pub fn empty(&self, removal: Removal) -> Accumulator {
        let plain = match (self.function, removal) {
            (Function::Count, _) if self.distinct => return Accumulator::CountDistinct(Counts::default()),
            (Function::Count, _) => Accumulator::Count(0),
            (Function::Sum | Function::Avg, _) => Accumulator::Sum(0, ExactSum::default()),
            (Function::Min | Function::Max, Removal::Never) => Accumulator::Best(None),
            (Function::Min | Function::Max, Removal::OldestFirst) => {
                Accumulator::SlidingBest(MonotonicQueue::default())
            }
            (Function::Min | Function::Max, Removal::Any) => Accumulator::SortedBest(Box::default()),
            (Function::Last, _) => Accumulator::Last(0, None),
        };
        if self.distinct { Accumulator::Distinct(Box::new((Counts::default(), plain))) } else { plain }
    }

    fn better(&self) -> Ordering {
        if self.function == Function::Min { Ordering::Less } else { Ordering::Greater }
    }

    /// The two zeros are one value to `DISTINCT`.
    #[inline]
    fn distinct_value<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        if self.number == Some(Number::Float) && cell == Cell::Word(float_word(-0.0)) {
            Cell::Word(float_word(0.0))
        } else {
            cell
        }
    }

    #[inline(always)]
    pub fn add(&self, accumulator: &mut Accumulator, cell: Option<Cell>, times: i64) {
        match (accumulator, cell) {
            (Accumulator::Last(rows, newest), cell) => {
                *rows += times;
                if times > 0 || *rows == 0 {
                    *newest = cell.filter(|_| *rows > 0).map(Value::from);
                }
            }
            (_, None) => {}
            (Accumulator::Count(count), _) => *count += times,
            (Accumulator::Sum(count, sum), Some(cell)) => {
                *count += times;
                match cell {
                    Cell::Word(word) if self.number == Some(Number::Float) => sum.add_float(float_of(word), times),
                    Cell::Word(word) => sum.add_times(i128::from(int_of(word)) * i128::from(times), 0, 1),
                    Cell::Bytes(bytes) => sum.add_times(decimal_of(bytes), 0, times),
                }
            }
            (Accumulator::Best(best), Some(cell)) => {
                if best.as_ref().is_none_or(|best| cell.cmp(&best.cell()) == self.better()) {
                    *best = Some(cell.into());
                }
            }
            (Accumulator::SlidingBest(queue), Some(cell)) if times > 0 => queue.push(cell, self.better()),
            (Accumulator::SlidingBest(queue), Some(cell)) => queue.remove(cell),
            (Accumulator::SortedBest(sorted), Some(cell)) => drop(sorted.add(cell, times)),
            (Accumulator::CountDistinct(counts), Some(cell)) => drop(counts.add(self.distinct_value(cell), times)),
            (Accumulator::Distinct(both), Some(cell)) => {
                let cell = self.distinct_value(cell);
                match both.0.add(cell, times) {
                    0 => {}
                    change => self.add_rarely(&mut both.1, Some(cell), change),
                }
            }
        }
    }

    /// Keeps [`Self::add`] from being inlined where it is not hot.
    #[inline(never)]
    fn add_rarely(&self, accumulator: &mut Accumulator, cell: Option<Cell>, times: i64) {
        self.add(accumulator, cell, times);
    }

    pub fn merge(&self, accumulator: &mut Accumulator, part: &Accumulator, sign: i64) {
        let mut add_all = |counts: &Counts| {
            counts.iter().for_each(|(cell, times)| self.add_rarely(accumulator, Some(cell), sign * times))
        };
        match part {
            Accumulator::CountDistinct(counts) => add_all(counts),
            Accumulator::Distinct(both) => add_all(&both.0),
            Accumulator::Count(count) => self.add_rarely(accumulator, Some(Cell::Word(0)), sign * count),
            Accumulator::Best(best) => self.add_rarely(accumulator, best.as_ref().map(Value::cell), sign),
            Accumulator::Last(rows, newest) => {
                self.add_rarely(accumulator, newest.as_ref().map(Value::cell), sign * rows)
            }
            Accumulator::Sum(part_count, part_sum) => {
                if let Accumulator::Sum(count, sum) = accumulator {
                    *count += sign * part_count;
                    sum.merge(part_sum, sign);
                }
            }
            Accumulator::SortedBest(sorted) => {
                sorted.iter().for_each(|(cell, times)| self.add_rarely(accumulator, Some(cell), sign * times))
            }
            Accumulator::SlidingBest(_) => unreachable!("a part never slides"),
        }
    }

    /// `None` if the result does not fit its type.
    #[inline(always)]
    pub fn write(&self, accumulator: &mut Accumulator, slot: Slot, out: &mut RowWriter) -> Option<()> {
        let accumulator = match accumulator {
            Accumulator::Distinct(both) => &mut both.1,
            plain => plain,
        };
        let cell = match accumulator {
            Accumulator::Count(count) => Some(Cell::Word(int_word(*count))),
            Accumulator::CountDistinct(counts) => Some(Cell::Word(int_word(counts.len() as i64))),
            Accumulator::Best(value) | Accumulator::Last(_, value) => value.as_ref().map(Value::cell),
            Accumulator::SlidingBest(queue) => queue.best(),
            Accumulator::SortedBest(sorted) if self.function == Function::Min => {
                sorted.iter().next().map(|best| best.0)
            }
            Accumulator::SortedBest(sorted) => sorted.iter().next_back().map(|best| best.0),
            Accumulator::Sum(0, _) | Accumulator::Distinct(_) => None,
            Accumulator::Sum(count, sum) => Some(Cell::Word(match (self.function, self.number?) {
                (_, Number::Decimal(scale)) => {
                    out.set_bytes(slot, &decimal_bytes(self.decimal(sum, *count, scale)?));
                    return Some(());
                }
                (Function::Sum, Number::Integer) => int_word(sum.integer()?.try_into().ok()?),
                (Function::Sum, _) => float_word(sum.rounded()),
                _ => float_word(sum.rounded() / *count as f64),
            })),
        };
        if let Some(cell) = cell {
            out.set(slot, cell);
        }
        Some(())
    }

    /// A mean has at least six places, and is rounded half away from zero.
    fn decimal(&self, sum: &mut ExactSum, count: i64, scale: i8) -> Option<i128> {
        let unscaled = if self.function == Function::Sum {
            sum.integer()?
        } else {
            let twice = sum.finite().to_integer() * 2u32 * BigInt::from(10).pow((6 - scale).max(0) as u32);
            ((&twice + twice.signum() * count) / (2 * count)).to_i128()?
        };
        (unscaled.unsigned_abs() < 10u128.pow(DECIMAL128_MAX_PRECISION.into())).then_some(unscaled)
    }
}
