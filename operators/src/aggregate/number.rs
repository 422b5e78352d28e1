//! Cells as exact numbers, and the one rounding of a result.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};

use super::exact_sum::split;
use crate::packed::{Cell, decimal_of, float_of, int_of};

/// Of a decimal that comes from a division.
pub const LEAST_PLACES: i8 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Number {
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

    pub fn scale(self) -> i8 {
        if let Self::Decimal(scale) = self { scale } else { 0 }
    }

    /// The unscaled value as `mantissa × 2^exponent`, if it is finite.
    pub fn exact(self, cell: Cell) -> Option<(i128, i32)> {
        match cell {
            Cell::Word(word) if self == Self::Float => {
                split(float_of(word)).map(|(mantissa, exponent)| (mantissa.into(), exponent))
            }
            Cell::Word(word) => Some((int_of(word).into(), 0)),
            Cell::Bytes(bytes) => Some((decimal_of(bytes), 0)),
        }
    }

    pub fn float(self, cell: Cell) -> f64 {
        match cell {
            Cell::Word(word) if self == Self::Float => float_of(word),
            Cell::Word(word) => int_of(word) as f64,
            Cell::Bytes(bytes) => {
                let (unscaled, unit) =
                    (decimal_of(bytes) as f64, 10u128.pow(self.scale().unsigned_abs().into()) as f64);
                if self.scale() > 0 { unscaled / unit } else { unscaled * unit }
            }
        }
    }
}

/// `None` if it has too many digits.
pub fn fitting(unscaled: i128) -> Option<i128> {
    (unscaled.unsigned_abs() < 10u128.pow(DECIMAL128_MAX_PRECISION.into())).then_some(unscaled)
}

/// With at least [`LEAST_PLACES`], rounded half away from zero.
pub fn decimal_quotient(unscaled: BigInt, scale: i8, divisor: i64) -> Option<i128> {
    let twice = unscaled * 2u32 * BigInt::from(10).pow((LEAST_PLACES - scale).max(0) as u32);
    fitting(((&twice + twice.signum() * divisor) / (2 * divisor)).to_i128()?)
}
