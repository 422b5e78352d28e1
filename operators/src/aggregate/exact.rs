//! The arithmetic of statistics, which rounds only its result.
//!
//! A formula is written once, over [`Exact`]. It runs on [`Short`] numbers, which need no allocation, and
//! again on [`Dyadic`] ones in the rare case that those overflow.

use arrow::datatypes::i256;
use num_traits::{Signed, ToPrimitive, Zero};

use super::dyadic::{Dyadic, nearest};
use super::exact_sum::ExactSum;

/// An integer times a power of two. `None` says that a result does not fit.
pub trait Exact: Sized {
    fn integer(value: i128) -> Self;
    fn of(sum: &mut ExactSum) -> Option<Self>;
    fn plus(&self, other: &Self) -> Option<Self>;
    fn times(&self, other: &Self) -> Option<Self>;
    fn is_zero(&self) -> bool;
    fn is_negative(&self) -> bool;
    /// The bits of the integer's magnitude, and the exponent.
    fn size(&self) -> (i32, i32);
    /// Of the integers' magnitudes, the first times `2^shift`: the quotient, and whether there is a remainder.
    fn quotient(&self, divisor: &Self, shift: i32) -> Option<(u128, bool)>;

    /// The float nearest to the quotient. The divisor is positive.
    fn over(&self, divisor: &Self) -> Option<f64> {
        let (quotient, is_inexact, exponent) = divide(self, divisor, 62)?;
        let magnitude = nearest(quotient, is_inexact, exponent);
        Some(if self.is_negative() { -magnitude } else { magnitude })
    }

    /// The float nearest to the square root of the quotient.
    fn root_over(&self, divisor: &Self) -> Option<f64> {
        let (quotient, is_inexact, exponent) = divide(self, divisor, 120)?;
        let root = quotient.isqrt();
        Some(nearest(root, is_inexact || root * root != quotient, exponent / 2))
    }
}

/// About `bits` bits of the quotient's magnitude, whether more follow, and an even exponent.
fn divide<E: Exact>(top: &E, bottom: &E, bits: i32) -> Option<(u128, bool, i32)> {
    let ((top_bits, top_exponent), (bottom_bits, bottom_exponent)) = (top.size(), bottom.size());
    let exponent = (top_exponent - bottom_exponent - (bits + bottom_bits - top_bits)) & !1;
    let (quotient, is_inexact) = top.quotient(bottom, top_exponent - bottom_exponent - exponent)?;
    Some((quotient, is_inexact, exponent))
}

impl Exact for Dyadic {
    fn integer(value: i128) -> Self {
        Self::new(value.into(), 0)
    }

    fn of(sum: &mut ExactSum) -> Option<Self> {
        Some(sum.finite())
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        Some(self + other)
    }

    fn times(&self, other: &Self) -> Option<Self> {
        Some(Self::new(&self.mantissa * &other.mantissa, self.exponent + other.exponent))
    }

    fn is_zero(&self) -> bool {
        self.mantissa.is_zero()
    }

    fn is_negative(&self) -> bool {
        self.mantissa.is_negative()
    }

    fn size(&self) -> (i32, i32) {
        (self.mantissa.bits() as i32, self.exponent)
    }

    fn quotient(&self, divisor: &Self, shift: i32) -> Option<(u128, bool)> {
        let top = self.mantissa.magnitude() << shift.max(0);
        let bottom = divisor.mantissa.magnitude() << (-shift).max(0);
        let quotient = &top / &bottom;
        Some((quotient.to_u128()?, !(top - quotient * bottom).is_zero()))
    }
}

/// Its integer has under 255 bits.
#[derive(Clone, Copy)]
pub struct Short(i256, i32);

impl Short {
    const MOST_BITS: i32 = 254;

    #[inline]
    fn shifted(&self, bits: i32) -> Option<i256> {
        (self.size().0 + bits < Self::MOST_BITS).then(|| self.0 << bits as u8)
    }
}

impl Exact for Short {
    #[inline]
    fn integer(value: i128) -> Self {
        Self(i256::from_i128(value), 0)
    }

    #[inline]
    fn of(sum: &mut ExactSum) -> Option<Self> {
        sum.narrow().map(|(mantissa, exponent)| Self(i256::from_i128(mantissa), exponent))
    }

    #[inline]
    fn plus(&self, other: &Self) -> Option<Self> {
        // A zero's exponent is anything.
        if self.is_zero() || other.is_zero() {
            return Some(if self.is_zero() { *other } else { *self });
        }
        let least = self.1.min(other.1);
        Some(Self(self.shifted(self.1 - least)?.wrapping_add(other.shifted(other.1 - least)?), least))
    }

    #[inline]
    fn times(&self, other: &Self) -> Option<Self> {
        (self.size().0 + other.size().0 <= Self::MOST_BITS)
            .then(|| Self(self.0.wrapping_mul(other.0), self.1 + other.1))
    }

    #[inline]
    fn is_zero(&self) -> bool {
        self.0 == i256::ZERO
    }

    fn is_negative(&self) -> bool {
        self.0.is_negative()
    }

    #[inline]
    fn size(&self) -> (i32, i32) {
        (256 - self.0.wrapping_abs().leading_zeros() as i32, self.1)
    }

    #[inline]
    fn quotient(&self, divisor: &Self, shift: i32) -> Option<(u128, bool)> {
        let (top, bottom) = (self.shifted(shift.max(0))?, divisor.shifted((-shift).max(0))?);
        let (quotient, remainder) = top.wrapping_abs().checked_div_rem(bottom.wrapping_abs())?;
        Some((quotient.to_parts().0, remainder != i256::ZERO))
    }
}
