//! Counts and sums in a word or three, for a table in which each key should take one cache line.
//!
//! They are gathered straight from columns, and end as the parts that [`Accumulator`]s merge. A sum here
//! has one fixed scale for all keys, so it takes only the values that are exact at that scale.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Float64Type, Int64Type, Schema};

use super::exact_sum::ExactSum;
use super::{Accumulator, Call, Function};

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// The exponent field of a float whose last bit is worth one.
const UNIT_FIELD: i32 = 1075;
/// A table takes fewer rows than this, which leaves a sum's 127 bits room for [`BINADES`].
pub const MOST_ROWS: usize = 1 << 31;
/// Over how many powers of two the values of a sum may range.
const BINADES: u32 = 127 - MOST_ROWS.ilog2() - f64::MANTISSA_DIGITS;

#[derive(Clone, Copy)]
pub enum Narrow {
    /// Of the rows, or of a column's values.
    Count(Option<usize>),
    IntegerSum(usize),
    /// With the least exponent field that it takes, once it has seen a value.
    FloatSum(usize, Option<i32>),
}

/// A batch's column, ready for a [`Narrow`].
pub struct Addends {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Rows,
    Integers(ScalarBuffer<i64>),
    Floats(ScalarBuffer<f64>, i32),
}

#[inline]
fn field_of(value: f64) -> i32 {
    (value.to_bits() >> FRACTION_BITS & 0x7ff) as i32
}

impl Narrow {
    pub fn of(call: &Call, schema: &Schema) -> Option<Self> {
        let column = call.arguments.first().copied();
        match (call.function, column.map(|column| schema.field(column).data_type())) {
            _ if call.distinct || call.arguments.len() > 1 => None,
            (Function::Count | Function::CountIf, _) => Some(Self::Count(column)),
            (Function::Sum | Function::Avg, Some(DataType::Int64)) => column.map(Self::IntegerSum),
            (Function::Sum | Function::Avg, Some(DataType::Float64)) => Some(Self::FloatSum(column?, None)),
            _ => None,
        }
    }

    pub fn words(self) -> usize {
        if let Self::Count(_) = self { 1 } else { 3 }
    }

    /// The first floats that a sum sees set its scale, with their typical size in the middle of its range.
    pub fn addends(&mut self, batch: &RecordBatch) -> Addends {
        let (column, values) = match self {
            Self::Count(column) => (*column, Values::Rows),
            Self::IntegerSum(column) => {
                (Some(*column), Values::Integers(batch.column(*column).as_primitive::<Int64Type>().values().clone()))
            }
            Self::FloatSum(column, least) => {
                let floats = batch.column(*column).as_primitive::<Float64Type>();
                if least.is_none() {
                    let fields = floats.iter().flatten().filter(|value| value.is_normal()).map(field_of);
                    let (count, sum) = fields.fold((0, 0), |(count, sum), field| (count + 1, sum + field as usize));
                    // The range has neither subnormal numbers nor infinities.
                    let around = |mean: usize| (mean as i32 - BINADES as i32 / 2).clamp(1, 0x7fe - BINADES as i32);
                    *least = sum.checked_div(count).map(around);
                }
                (Some(*column), Values::Floats(floats.values().clone(), least.unwrap_or(1)))
            }
        };
        let nulls = column.and_then(|column| batch.column(column).logical_nulls());
        Addends { nulls: nulls.filter(|nulls| nulls.null_count() > 0), values }
    }

    pub fn part(self, cells: &[u64]) -> Accumulator {
        let (count, mut sum) = (cells[0] as i64, ExactSum::default());
        match self {
            Self::Count(_) => return Accumulator::Count(count),
            Self::IntegerSum(_) => sum.add_times(sum_in(cells), 0, 1),
            Self::FloatSum(_, least) => {
                let zeros = sum_in(cells).trailing_zeros() % i128::BITS;
                sum.add_times(sum_in(cells) >> zeros, least.unwrap_or(1) - UNIT_FIELD + zeros as i32, 1);
            }
        }
        Accumulator::Sum(count, sum)
    }
}

#[inline]
fn sum_in(cells: &[u64]) -> i128 {
    i128::from(cells[2] as i64) << 64 | i128::from(cells[1])
}

#[inline]
fn add_to_sum(cells: &mut [u64], value: i128) {
    let sum = sum_in(cells) + value;
    (cells[0], cells[1], cells[2]) = (cells[0] + 1, sum as u64, (sum >> 64) as u64);
}

impl Addends {
    /// Calls `refuse` with each row whose value cannot be added.
    pub fn check(&self, mut refuse: impl FnMut(usize)) {
        let Values::Floats(values, least) = &self.values else { return };
        let fits = |value: f64| (value == 0.0) | ((field_of(value) - least) as u32 <= BINADES);
        if !values.iter().fold(true, |all, &value| all & fits(value)) {
            (0..values.len()).filter(|&row| !fits(values[row]) && self.is_valid(row)).for_each(&mut refuse);
        }
    }

    #[inline]
    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// Adds each row to the cells that start at its place in `words`.
    #[inline]
    pub fn add(&self, rows: &[(u32, u32)], words: &mut [u64]) {
        let rows = rows.iter().map(|&(row, at)| (row as usize, at as usize)).filter(|&(row, _)| self.is_valid(row));
        match &self.values {
            Values::Rows => rows.for_each(|(_, at)| words[at] += 1),
            Values::Integers(values) => {
                rows.for_each(|(row, at)| add_to_sum(&mut words[at..at + 3], values[row].into()))
            }
            Values::Floats(values, least) => rows.for_each(|(row, at)| {
                let (bits, field) = (values[row].to_bits() as i64, field_of(values[row]));
                let (magnitude, sign) =
                    (bits & ((1 << FRACTION_BITS) - 1) | i64::from(field != 0) << FRACTION_BITS, bits >> 63);
                add_to_sum(&mut words[at..at + 3], i128::from((magnitude ^ sign) - sign) << ((field - least) & 63));
            }),
        }
    }
}
