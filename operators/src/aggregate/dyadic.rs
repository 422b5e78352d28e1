//! Exact numbers of any size, and their rounding to floats.

use std::ops::Add;

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};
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
        let magnitude = nearest(top, is_inexact, self.exponent + dropped as i32);
        if self.mantissa.is_negative() { -magnitude } else { magnitude }
    }
}

impl Add for &Dyadic {
    type Output = Dyadic;

    fn add(self, other: Self) -> Dyadic {
        let least = self.exponent.min(other.exponent);
        Dyadic::new((&self.mantissa << (self.exponent - least)) + (&other.mantissa << (other.exponent - least)), least)
    }
}

/// Rounds `top × 2^exponent` once. Where lower bits were dropped, `top` has at least 56.
pub fn nearest(top: u128, is_inexact: bool, exponent: i32) -> f64 {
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
