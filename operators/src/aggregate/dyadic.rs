//! Exact numbers of any size, and their rounding to floats.

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

/// `value × 2^exponent`, in steps that stay within the range of floats.
#[inline]
pub fn scaled(mut value: f64, mut exponent: i32) -> f64 {
    loop {
        let step = exponent.clamp(-1022, 1023);
        value *= f64::from_bits(((step + 1023) as u64) << 52);
        exponent -= step;
        if exponent == 0 {
            return value;
        }
    }
}

/// `mantissa × 2^exponent`, of any size.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Dyadic {
    #[serde(with = "signed_bytes")]
    pub mantissa: BigInt,
    pub exponent: i32,
}

impl Dyadic {
    pub fn new(mantissa: BigInt, exponent: i32) -> Self {
        Self { mantissa, exponent }
    }

    pub fn plus(&self, other: &Self) -> Self {
        let least = self.exponent.min(other.exponent);
        Self::new((&self.mantissa << (self.exponent - least)) + (&other.mantissa << (other.exponent - least)), least)
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::new(&self.mantissa * &other.mantissa, self.exponent + other.exponent)
    }

    pub fn reduced(self) -> Self {
        match self.mantissa.trailing_zeros() {
            Some(zeros) => Self::new(self.mantissa >> zeros, self.exponent + zeros as i32),
            None => Self::default(),
        }
    }

    pub fn to_integer(&self) -> BigInt {
        &self.mantissa << self.exponent.max(0) >> (-self.exponent).max(0)
    }

    pub fn to_float(&self) -> f64 {
        let magnitude = self.mantissa.magnitude();
        let dropped = magnitude.bits().saturating_sub(64);
        let is_inexact = magnitude.trailing_zeros().is_some_and(|zeros| zeros < dropped);
        let top = (magnitude >> dropped).to_u128().unwrap_or_default();
        self.signed(nearest(top, is_inexact, self.exponent + dropped as i32))
    }

    /// The float nearest to the quotient. The divisor is positive.
    pub fn over(&self, divisor: &Self) -> f64 {
        let (quotient, is_inexact, exponent) = self.divide(divisor, 62);
        self.signed(nearest(quotient, is_inexact, exponent))
    }

    /// The float nearest to the square root of the quotient.
    pub fn root_over(&self, divisor: &Self) -> f64 {
        let (quotient, is_inexact, exponent) = self.divide(divisor, 120);
        let root = quotient.isqrt();
        nearest(root, is_inexact || root * root != quotient, exponent / 2)
    }

    /// About `bits` bits of the quotient's magnitude, whether more follow, and an even exponent.
    fn divide(&self, divisor: &Self, bits: i32) -> (u128, bool, i32) {
        let (top, bottom) = (self.mantissa.magnitude(), divisor.mantissa.magnitude());
        let wanted = bits + bottom.bits() as i32 - top.bits() as i32;
        let exponent = (self.exponent - divisor.exponent - wanted) & !1;
        let shift = self.exponent - divisor.exponent - exponent;
        let (top, bottom) = (top << shift.max(0), bottom << (-shift).max(0));
        let quotient = &top / &bottom;
        (quotient.to_u128().unwrap_or_default(), !(top - quotient * bottom).is_zero(), exponent)
    }

    fn signed(&self, magnitude: f64) -> f64 {
        if self.mantissa.is_negative() { -magnitude } else { magnitude }
    }
}

/// Rounds `top × 2^exponent` once. Where lower bits were dropped, `top` has at least 56.
fn nearest(top: u128, is_inexact: bool, exponent: i32) -> f64 {
    // The lowest bit stands for all dropped ones, so that the one rounding sees them.
    let top = top | u128::from(is_inexact);
    let below_least = -1074 - exponent;
    if below_least <= 0 || top.unbounded_shr(below_least as u32) >= 1 << 52 {
        return scaled(top as f64, exponent);
    }
    // A subnormal has fewer bits, and they are its representation. `top` is under 2^126.
    let dropped = below_least.min(127);
    let (kept, rest, half) = (top >> dropped, top & ((1 << dropped) - 1), 1 << (dropped - 1));
    f64::from_bits(kept as u64 + u64::from(rest > half || (rest == half && kept & 1 == 1)))
}

mod signed_bytes {
    use num_bigint::BigInt;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &BigInt, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&value.to_signed_bytes_le())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BigInt, D::Error> {
        <&[u8]>::deserialize(deserializer).map(BigInt::from_signed_bytes_le)
    }
}
