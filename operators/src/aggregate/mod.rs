//! Aggregate functions, each written once for every operator that aggregates.
//!
//! A result depends only on the values in the accumulator, never on their order or on the values
//! that have come and gone.

mod accumulator;
mod counts;
mod dyadic;
mod exact;
mod exact_sum;
mod extreme;
mod function;
mod large;
mod mode;
mod moments;
pub(crate) mod narrow;
mod nth;
mod number;
mod percentile;
mod recent;
mod runs;
mod sketch;
mod sorted;
#[cfg(test)]
mod tests;
mod tuple;

use arrow::datatypes::DataType;

use crate::keyed::{KeyedInput, Shape, Wanted};
use crate::packed::{RowWriter, Slot, float_of, int_of, int_word};
pub(crate) use accumulator::Accumulator;
use accumulator::Rule;
pub use function::{Function, Of, Order, Percentile, Pick, Rank, Separator, Statistic};
use number::Number;
pub(crate) use recent::Recent;

/// A function applied to columns of an operator's input. `FILTER` has made its arguments NULL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub function: Function,
    pub distinct: bool,
    pub arguments: Vec<usize>,
    /// What to call it when its result does not fit.
    pub label: String,
}

/// In which order rows leave an accumulator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removal {
    Never,
    OldestFirst,
    /// A row may even leave before it comes, if it has come by the time a result is written.
    Any,
}

/// A call bound to the packed rows that it reads and writes.
pub(crate) struct Aggregate {
    rule: Rule,
    argument: Option<Slot>,
    result: Slot,
    failure: Slot,
    label: String,
}

impl Aggregate {
    /// Each call comes with the computed column of `shape` that takes its result.
    pub fn bind<'a>(
        calls: impl IntoIterator<Item = (&'a Call, usize)>,
        input: &KeyedInput,
        wanted: &mut Wanted,
        shape: &Shape,
    ) -> Vec<Self> {
        let place = |(call, result): (&'a Call, usize)| {
            let only_presence = matches!(call.function, Function::Count | Function::CountIf) && !call.distinct;
            let kept = |column| if only_presence { &DataType::Null } else { input.data_type(column) };
            (call, call.arguments.iter().map(|&column| wanted.add(column, kept(column))).collect(), result)
        };
        let placed: Vec<_> = calls.into_iter().map(place).collect();
        let (rows, results) = (wanted.layout(), shape.computed());
        let bind = |(call, places, result): (&Call, Vec<usize>, usize)| {
            let types = call.arguments.iter().map(|&column| input.data_type(column));
            let arguments: Vec<_> = places.into_iter().map(|place| rows.slot(place)).zip(types).collect();
            Self {
                rule: Rule::new(call, &arguments),
                argument: arguments.first().map(|(slot, _)| *slot),
                result: results.slot(result),
                failure: shape.failure(),
                label: call.label.clone(),
            }
        };
        placed.into_iter().map(bind).collect()
    }

    pub fn empty(&self, removal: Removal) -> Accumulator {
        self.rule.empty(removal)
    }

    /// Whether an accumulator that no row leaves stays small, whatever is added.
    pub fn is_bounded(&self) -> bool {
        match self.empty(Removal::Never) {
            Accumulator::Count(_) | Accumulator::Sum(..) => true,
            Accumulator::Best(_) => self.rule.tuple.is_none() && self.argument.is_some_and(Slot::is_word),
            _ => false,
        }
    }

    /// Adds a row, or takes it out again if `times` is negative.
    #[inline(always)]
    pub fn add(&self, accumulator: &mut Accumulator, row: &[u64], times: i64) {
        if let Some(tuple) = &self.rule.tuple {
            return self.rule.add_tuple(tuple, accumulator, row, times);
        }
        let cell = self.argument.map_or(Some(crate::packed::Cell::Word(0)), |slot| slot.get(row));
        self.rule.add(accumulator, cell, times);
    }

    /// Adds rows, or takes them out if `TIMES` is -1, with the function chosen once where that pays.
    #[inline]
    pub fn add_all<'a, const TIMES: i64>(&self, accumulator: &mut Accumulator, rows: impl Iterator<Item = &'a [u64]>) {
        let words =
            |slot: Slot, rows| Iterator::filter_map(rows, move |row| slot.is_valid(row).then(|| slot.word(row)));
        match (accumulator, self.argument, self.rule.numbers[0]) {
            (Accumulator::Count(count), None, _) => *count += TIMES * rows.count() as i64,
            (Accumulator::Sum(count, sum), Some(slot), Some(Number::Integer)) => {
                let values = words(slot, rows).map(|word| i128::from(int_of(word)));
                sum.add_times(values.inspect(|_| *count += TIMES).sum(), 0, TIMES);
            }
            (Accumulator::Sum(count, sum), Some(slot), Some(Number::Float)) => {
                for word in words(slot, rows) {
                    *count += TIMES;
                    sum.add_float(float_of(word), TIMES);
                }
            }
            (accumulator, ..) => rows.for_each(|row| self.add(accumulator, row, TIMES)),
        }
    }

    /// Whether a [`Recent`] can take the place of its accumulators.
    pub fn counts_distinct(&self) -> bool {
        self.rule.tuple.is_none() && matches!(self.empty(Removal::Never), Accumulator::CountDistinct(_))
    }

    #[inline]
    pub fn add_recent(&self, recent: &mut Recent, row: &[u64]) {
        if let Some(cell) = self.argument.and_then(|slot| slot.get(row)) {
            recent.add(self.rule.distinct_value(cell));
        }
    }

    #[inline]
    pub fn write_recent(&self, recent: &Recent, out: &mut RowWriter) {
        out.set_word(self.result, int_word(recent.distinct() as i64));
    }

    /// Adds all the rows of `part`, or takes them out if `sign` is -1. The part is made with
    /// [`Removal::Never`], or with [`Removal::Any`] if the accumulator is.
    pub fn merge(&self, accumulator: &mut Accumulator, part: &Accumulator, sign: i64) {
        self.rule.merge(accumulator, part, sign);
    }

    #[inline(always)]
    pub fn write(&self, accumulator: &mut Accumulator, out: &mut RowWriter) {
        if self.rule.write(accumulator, self.result, out).is_none() {
            self.fail(out);
        }
    }

    #[cold]
    fn fail(&self, out: &mut RowWriter) {
        if !out.is_set(self.failure) {
            out.set_bytes(self.failure, format!("{}: the result does not fit its type", self.label).as_bytes());
        }
    }
}

pub(crate) fn heap_bytes(accumulators: &[Accumulator]) -> usize {
    size_of_val(accumulators) + accumulators.iter().map(Accumulator::heap_bytes).sum::<usize>()
}

/// See [`samestream_state::KeyState::prefetch`].
#[inline]
pub(crate) fn prefetch(accumulators: &[Accumulator], hops: usize) {
    match hops {
        1 => samestream_state::prefetch_all(accumulators),
        _ => accumulators.iter().for_each(|accumulator| accumulator.prefetch(hops - 1)),
    }
}
