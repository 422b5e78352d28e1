//! Aggregate functions, each written once for every operator that aggregates.
//!
//! A result depends only on the values in the accumulator, never on their order or on the values
//! that have come and gone.

mod accumulator;
mod counts;
mod exact_sum;
mod extreme;
mod sorted;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

use crate::keyed::{KeyedInput, Shape, Wanted};
use crate::packed::{RowWriter, Slot};
pub(crate) use accumulator::Accumulator;
use accumulator::{Number, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// Of the values that are not NULL, or of all rows if it has no argument.
    Count,
    Sum,
    Avg,
    Min,
    Max,
    /// The newest value, even if it is NULL. Over a frame that ends earlier, this is `LAG`.
    Last,
}

impl Function {
    /// `None` if the function cannot take these types.
    pub fn result_type(self, arguments: &[DataType]) -> Option<DataType> {
        let decimal = |scale| DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale);
        Some(match (self, arguments) {
            (Self::Count, [] | [_]) => DataType::Int64,
            (Self::Min | Self::Max | Self::Last, [any]) => any.clone(),
            (Self::Sum | Self::Avg, [number]) => match (self, Number::of(number)?) {
                (Self::Sum, Number::Integer) => DataType::Int64,
                (Self::Sum, Number::Decimal(scale)) => decimal(scale),
                (_, Number::Decimal(scale)) => decimal(scale.max(6)),
                _ => DataType::Float64,
            },
            _ => return None,
        })
    }

    /// Whether the order of rows within an instant can change the result.
    pub fn is_ordered(self) -> bool {
        self == Self::Last
    }
}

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
    #[allow(dead_code)]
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
            let only_presence = call.function == Function::Count && !call.distinct;
            let kept = |column| if only_presence { &DataType::Null } else { input.data_type(column) };
            (call, call.arguments.first().map(|&column| wanted.add(column, kept(column))), result)
        };
        let placed: Vec<_> = calls.into_iter().map(place).collect();
        let (rows, results) = (wanted.layout(), shape.computed());
        let bind = |(call, argument, result): (&Call, Option<usize>, usize)| Self {
            rule: Rule::new(call, call.arguments.first().map(|&column| input.data_type(column))),
            argument: argument.map(|column| rows.slot(column)),
            result: results.slot(result),
            failure: shape.failure(),
            label: call.label.clone(),
        };
        placed.into_iter().map(bind).collect()
    }

    pub fn empty(&self, removal: Removal) -> Accumulator {
        self.rule.empty(removal)
    }

    /// Adds a row, or takes it out again if `times` is negative.
    #[inline]
    pub fn add(&self, accumulator: &mut Accumulator, row: &[u64], times: i64) {
        let cell = self.argument.map_or(Some(crate::packed::Cell::Word(0)), |slot| slot.get(row));
        self.rule.add(accumulator, cell, times);
    }

    /// Adds all the rows of `part`, or takes them out if `sign` is -1. The part is made with
    /// [`Removal::Never`], or with [`Removal::Any`] if the accumulator is.
    pub fn merge(&self, accumulator: &mut Accumulator, part: &Accumulator, sign: i64) {
        self.rule.merge(accumulator, part, sign);
    }

    #[inline]
    pub fn write(&self, accumulator: &mut Accumulator, out: &mut RowWriter) {
        if self.rule.write(accumulator, self.result, out).is_none() && !out.is_set(self.failure) {
            out.set_bytes(self.failure, format!("{}: the result does not fit its type", self.label).as_bytes());
        }
    }
}

pub(crate) fn heap_bytes(accumulators: &[Accumulator]) -> usize {
    size_of_val(accumulators) + accumulators.iter().map(Accumulator::heap_bytes).sum::<usize>()
}
