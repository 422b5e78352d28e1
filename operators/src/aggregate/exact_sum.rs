//! Sums with no rounding, which can be added to, subtracted from and merged in any order.
//!
//! A sum is an integer times a power of two. The integer has 128 bits while the values' exponents
//! allow, and any number beyond.

use num_bigint::BigInt;
use num_traits::{ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExactSum {
    mantissa: i128,
    exponent: i32,
    /// The rest of the sum.
    wide: Option<Box<Wide>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Wide {
    finite: Dyadic,
    /// How many NaNs, positive infinities and negative infinities.
    specials: [i64; 3],
}

impl ExactSum {
    #[inline]
    pub fn add_float(&mut self, value: f64, times: i64) {
        match split(value) {
            Some((mantissa, exponent)) => self.add(i128::from(mantissa) * i128::from(times), exponent),
            None => {
                let kind = if value.is_nan() { 0 } else { 1 + usize::from(value < 0.0) };
                self.wide.get_or_insert_default().specials[kind] += times;
            }
        }
    }

    /// Adds `times × mantissa × 2^exponent`.
    #[inline]
    pub fn add_times(&mut self, mantissa: i128, exponent: i32, times: i64) {
        match if times == 1 { Some(mantissa) } else { mantissa.checked_mul(times.into()) } {
            Some(product) => self.add(product, exponent),
            None => self.add_wide(&Dyadic::new(BigInt::from(mantissa) * times, exponent)),
        }
    }

    #[inline]
    fn add(&mut self, mantissa: i128, exponent: i32) {
        if self.mantissa == 0 {
            (self.mantissa, self.exponent) = (mantissa, exponent);
            return;
        }
        let least = self.exponent.min(exponent);
        let aligned = shifted(self.mantissa, self.exponent - least).zip(shifted(mantissa, exponent - least));
        match aligned.and_then(|(sum, value)| sum.checked_add(value)) {
            Some(sum) => (self.mantissa, self.exponent) = (sum, least),
            None if mantissa == 0 => {}
            None => self.add_wide(&Dyadic::new(mantissa.into(), exponent)),
        }
    }

    #[cold]
    pub fn add_wide(&mut self, value: &Dyadic) {
        let wide = self.wide.get_or_insert_default();
        wide.finite = wide.finite.plus(value);
    }

    /// `sign` is 1 or -1.
    pub fn merge(&mut self, other: &Self, sign: i64) {
        self.add_times(other.mantissa, other.exponent, sign);
        if let Some(other) = &other.wide {
            self.add_wide(&Dyadic::new(&other.finite.mantissa * sign, other.finite.exponent));
            let specials = &mut self.wide.get_or_insert_default().specials;
            specials.iter_mut().zip(other.specials).for_each(|(mine, theirs)| *mine += sign * theirs);
        }
    }

    /// The sum of the finite values. Goes back to 128 bits if it fits again.
    pub fn finite(&mut self) -> Dyadic {
        let narrow = Dyadic::new(self.mantissa.into(), self.exponent);
        let Some(wide) = &mut self.wide else { return narrow };
        let sum = wide.finite.plus(&narrow).reduced();
        (self.mantissa, self.exponent, wide.finite) = match sum.mantissa.to_i128() {
            Some(mantissa) => (mantissa, sum.exponent, Dyadic::default()),
            None => (0, 0, sum.clone()),
        };
        if wide.finite.mantissa.is_zero() && wide.specials == [0; 3] {
            self.wide = None;
        }
        sum
    }

    /// NaN or an infinity, if the sum holds any.
    pub fn special(&self) -> Option<f64> {
        match self.wide.as_ref()?.specials.map(|count| count != 0) {
            [false, false, false] => None,
            [false, true, false] => Some(f64::INFINITY),
            [false, false, true] => Some(f64::NEG_INFINITY),
            _ => Some(f64::NAN),
        }
    }

    /// The nearest float, ties to even.
    #[inline]
    pub fn rounded(&mut self) -> f64 {
        if self.wide.is_some() {
            return self.special().unwrap_or_else(|| self.finite().to_float());
        }
        // The 64-bit conversion is one instruction, and the 128-bit one a call.
        scaled(i64::try_from(self.mantissa).map_or_else(|_| self.mantissa as f64, |small| small as f64), self.exponent)
    }

    /// For a sum of integers.
    #[inline]
    pub fn integer(&mut self) -> Option<i128> {
        if self.wide.is_none() && self.exponent == 0 {
            Some(self.mantissa)
        } else {
            self.finite().to_integer().to_i128()
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.wide.as_ref().map_or(0, |wide| size_of::<Wide>() + wide.finite.mantissa.bits() as usize / 8)
    }
}

/// A finite float as `mantissa × 2^exponent`, with no trailing zeros.
#[inline]
pub fn split(value: f64) -> Option<(i64, i32)> {
    let bits = value.to_bits();
    let (field, fraction) = ((bits >> 52 & 0x7ff) as i32, (bits & ((1 << 52) - 1)) as i64);
    let (magnitude, exponent) = match field {
        0x7ff => return None,
        0 if fraction == 0 => return Some((0, 0)),
        0 => (fraction, -1074),
        _ => (fraction | 1 << 52, field - 1075),
    };
    let zeros = magnitude.trailing_zeros();
    Some((if value < 0.0 { -(magnitude >> zeros) } else { magnitude >> zeros }, exponent + zeros as i32))
}

#[inline]
fn shifted(value: i128, bits: i32) -> Option<i128> {
    (bits == 0 || value.unsigned_abs().leading_zeros() > bits as u32).then(|| value << (bits & 127))
}

/// `value × 2^exponent`, in steps that stay within the range of floats.
#[inline]
fn scaled(mut value: f64, mut exponent: i32) -> f64 {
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

    fn reduced(self) -> Self {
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
        // The lowest bit stands for all dropped ones, so that the one rounding sees them.
        let sticky = magnitude.trailing_zeros().is_some_and(|zeros| zeros < dropped);
        let top = (magnitude >> dropped).to_u64().unwrap_or_default() | u64::from(sticky);
        let value = scaled(top as f64, self.exponent + dropped as i32);
        if self.mantissa < BigInt::ZERO { -value } else { value }
    }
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
