//! What each function keeps, and how it turns that into a result.

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use samestream_state::prefetch;
use serde::{Deserialize, Serialize};

use super::counts::Counts;
use super::exact_sum::ExactSum;
use super::extreme::MonotonicQueue;
use super::large::Large;
use super::nth::Nth;
use super::number::{Number, decimal_quotient, fitting};
use super::sorted::Sorted;
use super::tuple::{Buffer, Tuple, one_zero};
use super::{Call, Function, Pick, Removal};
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
    Large(Box<Large>),
    Nth(Box<Nth>),
}

// Every key has one for each call.
const _: () = assert!(size_of::<Accumulator>() <= 48);

impl Accumulator {
    /// Whether more rows would not change its result.
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Nth(nth) if nth.is_settled())
    }

    /// See [`samestream_state::KeyState::prefetch`].
    #[inline]
    pub fn prefetch(&self, hops: usize) {
        match (self, hops) {
            (Self::SlidingBest(queue), 1) => queue.prefetch(),
            (Self::CountDistinct(counts), _) => counts.prefetch(hops),
            (Self::Large(large), 1) => prefetch(&**large),
            (Self::Large(large), _) if let Large::Sorted(sorted, _) = &**large => sorted.prefetch(),
            _ => {}
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Count(_) => 0,
            Self::Sum(_, sum) => sum.heap_bytes(),
            Self::Best(value) | Self::Last(_, value) => value.as_ref().map_or(0, Value::heap_bytes),
            Self::SlidingBest(queue) => queue.heap_bytes(),
            Self::SortedBest(sorted) => size_of::<Sorted>() + sorted.heap_bytes(),
            Self::Large(large) => large.heap_bytes(),
            Self::Nth(nth) => nth.heap_bytes(),
            Self::CountDistinct(counts) => counts.heap_bytes(),
            Self::Distinct(both) => size_of_val(&**both) + both.0.heap_bytes() + both.1.heap_bytes(),
        }
    }
}

pub(super) struct Rule {
    /// Those that are another under a different name have become that one.
    pub function: Function,
    distinct: bool,
    /// What the first two arguments are, if they are numbers.
    pub numbers: [Option<Number>; 2],
    /// Without one, cells are the one argument's own.
    pub tuple: Option<Tuple>,
}

impl Rule {
    pub fn new(call: &Call, arguments: &[(Slot, &DataType)]) -> Self {
        let function = match call.function {
            Function::CountIf => Function::Count,
            Function::BoolAnd | Function::ArgMin | Function::ArgMax | Function::InOrder(Pick::First, _) => {
                Function::Min
            }
            Function::BoolOr | Function::InOrder(Pick::Last, _) => Function::Max,
            other => other,
        };
        let distinct =
            call.distinct && !matches!(function, Function::Min | Function::Max | Function::ApproxCountDistinct);
        Self {
            function,
            distinct,
            numbers: [0, 1].map(|place| Number::of(arguments.get(place)?.1)),
            tuple: Tuple::of(call.function, distinct, arguments),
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
            (Function::Nth { place, skips_nulls }, _) => {
                Accumulator::Nth(Box::new(Nth::new(place, skips_nulls, removal != Removal::Never)))
            }
            (function, _) => Accumulator::Large(Box::new(Large::new(function, removal))),
        };
        if self.distinct { Accumulator::Distinct(Box::new((Counts::default(), plain))) } else { plain }
    }

    fn better(&self) -> Ordering {
        if matches!(self.function, Function::Min) { Ordering::Less } else { Ordering::Greater }
    }

    #[inline]
    pub fn distinct_value<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        if self.numbers[0] == Some(Number::Float) { one_zero(cell) } else { cell }
    }

    /// The first argument in a cell that was added.
    #[inline]
    pub fn value<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        self.tuple.as_ref().map_or(cell, |tuple| tuple.value(cell))
    }

    #[inline(never)]
    pub fn add_tuple(&self, tuple: &Tuple, accumulator: &mut Accumulator, row: &[u64], times: i64) {
        self.add_rarely(accumulator, tuple.encode(row, &mut Buffer::new()), times);
    }

    #[inline(always)]
    pub fn add(&self, accumulator: &mut Accumulator, cell: Option<Cell>, times: i64) {
        match (accumulator, cell) {
            (Accumulator::Last(rows, newest), cell) => {
                *rows += times;
                match (newest, cell) {
                    // In place, since a value that is built and then moved stalls the processor.
                    (Some(Value::Word(newest)), Some(Cell::Word(word))) if times > 0 => *newest = word,
                    (newest, _) if times > 0 || *rows == 0 => *newest = cell.filter(|_| *rows > 0).map(Value::from),
                    _ => {}
                }
            }
            (Accumulator::Nth(nth), cell) => nth.add(cell, times),
            (_, None) => {}
            (Accumulator::Count(count), _) => *count += times,
            (Accumulator::Sum(count, sum), Some(cell)) => {
                *count += times;
                match cell {
                    Cell::Word(word) if self.numbers[0] == Some(Number::Float) => sum.add_float(float_of(word), times),
                    Cell::Word(word) => sum.add_times(i128::from(int_of(word)) * i128::from(times), 0, 1),
                    Cell::Bytes(bytes) => sum.add_times(decimal_of(bytes), 0, times),
                }
            }
            (Accumulator::Best(Some(best)), Some(cell)) => {
                if cell.cmp(&best.cell()) == self.better() {
                    best.set(cell);
                }
            }
            (Accumulator::Best(none), Some(cell)) => *none = Some(cell.into()),
            (Accumulator::SlidingBest(queue), Some(cell)) if times > 0 => queue.push(cell, self.better()),
            (Accumulator::SlidingBest(queue), Some(cell)) => queue.remove(cell),
            (Accumulator::SortedBest(sorted), Some(cell)) => sorted.add(cell, times),
            (Accumulator::Large(large), Some(cell)) => large.add(self, cell, times),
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
            Accumulator::Large(part) => {
                if let Accumulator::Large(large) = accumulator {
                    large.merge(part, sign);
                }
            }
            Accumulator::SlidingBest(_) | Accumulator::Nth(_) => unreachable!("a part never slides, and is no frame"),
        }
    }

    /// `None` if the result does not fit its type.
    #[inline(always)]
    pub fn write(&self, accumulator: &mut Accumulator, slot: Slot, out: &mut RowWriter) -> Option<()> {
        let mut set = |cell: Option<Cell>| cell.into_iter().for_each(|cell| out.set(slot, cell));
        match accumulator {
            Accumulator::Count(count) => out.set_word(slot, int_word(*count)),
            Accumulator::CountDistinct(counts) => out.set_word(slot, int_word(counts.len() as i64)),
            Accumulator::Last(_, value) => set(value.as_ref().map(Value::cell)),
            Accumulator::Nth(nth) => set(nth.value()),
            Accumulator::Best(best) => set(best.as_ref().map(|best| self.value(best.cell()))),
            Accumulator::SlidingBest(queue) => match queue.best() {
                Some(Cell::Word(word)) => out.set_word(slot, word),
                best => set(best.map(|best| self.value(best))),
            },
            Accumulator::SortedBest(sorted) => {
                let best = if self.better().is_lt() { sorted.iter().next() } else { sorted.iter().next_back() };
                set(best.map(|(best, _)| self.value(best)));
            }
            Accumulator::Large(large) => return large.write(self, slot, out),
            Accumulator::Distinct(both) => return self.write_rarely(&mut both.1, slot, out),
            Accumulator::Sum(0, _) => {}
            Accumulator::Sum(count, sum) => match (&self.function, self.numbers[0]?) {
                (_, Number::Decimal(scale)) => out.set_bytes(slot, &decimal_bytes(self.decimal(sum, *count, scale)?)),
                (Function::Sum, Number::Integer) => out.set_word(slot, int_word(sum.integer()?.try_into().ok()?)),
                (Function::Sum, _) => out.set_word(slot, float_word(sum.rounded())),
                _ => out.set_word(slot, float_word(sum.rounded() / *count as f64)),
            },
        }
        Some(())
    }

    #[inline(never)]
    fn write_rarely(&self, accumulator: &mut Accumulator, slot: Slot, out: &mut RowWriter) -> Option<()> {
        self.write(accumulator, slot, out)
    }

    fn decimal(&self, sum: &mut ExactSum, count: i64, scale: i8) -> Option<i128> {
        match self.function {
            Function::Sum => fitting(sum.integer()?),
            _ => decimal_quotient(sum.finite().to_integer(), scale, count),
        }
    }
}
