//! Sums with no rounding, which can be added to, subtracted from and merged in any order.
//!
//! A sum is an integer times a power of two. The integer has 128 bits while the values' exponents
//! allow, and any number beyond.

use num_bigint::BigInt;
use num_traits::{ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

use super::dyadic::{Dyadic, scaled};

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
    /// Most values are no finer than the sum already is, and so take one multiplication.
    #[inline(always)]
    pub fn add_float(&mut self, value: f64, times: i64) {
        if let Some((mantissa, exponent)) = split(value)
            && let shift @ 0..63 = if mantissa == 0 { 0 } else { exponent - self.exponent }
            && let Some(mantissa) = mantissa.checked_mul(times)
            && let Some(sum) = self.mantissa.checked_add(i128::from(mantissa) * i128::from(1i64 << shift))
        {
            self.mantissa = sum;
        } else {
            self.add_any_float(value, times);
        }
    }

    #[inline(never)]
    fn add_any_float(&mut self, value: f64, times: i64) {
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
            None => self.add_beyond(mantissa, exponent),
        }
    }

    #[cold]
    fn add_beyond(&mut self, mantissa: i128, exponent: i32) {
        self.add_wide(&Dyadic::new(mantissa.into(), exponent));
    }

    #[cold]
    pub fn add_wide(&mut self, value: &Dyadic) {
        let wide = self.wide.get_or_insert_default();
        wide.finite = &wide.finite + value;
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
        let sum = (&wide.finite + &narrow).reduced();
        (self.mantissa, self.exponent, wide.finite) = match sum.mantissa.to_i128() {
            Some(mantissa) => (mantissa, sum.exponent, Dyadic::default()),
            None => (0, 0, sum.clone()),
        };
        if wide.finite.mantissa.is_zero() && wide.specials == [0; 3] {
            self.wide = None;
        }
        sum
    }

    /// Its integer and exponent, while those hold all of it.
    #[inline]
    pub fn narrow(&self) -> Option<(i128, i32)> {
        self.wide.is_none().then_some((self.mantissa, self.exponent))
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
    #[inline(always)]
    pub fn rounded(&mut self) -> f64 {
        if self.wide.is_some() {
            return self.special().unwrap_or_else(|| self.finite().to_float());
        }
        // The 64-bit conversion is one instruction, and the 128-bit one a call. Of the bits that are cut
        // off, rounding needs only to know whether any is set.
        let cut = (128 - 63 - self.mantissa.unsigned_abs().leading_zeros().min(65)) & 127;
        let kept = self.mantissa >> cut;
        scaled((kept as i64 | i64::from(kept << cut != self.mantissa)) as f64, self.exponent + cut as i32)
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
    // With no branch on zero or the sign, which real data would mispredict.
    let (magnitude, sign) = (fraction | i64::from(field != 0) << 52, bits as i64 >> 63);
    let zeros = magnitude.trailing_zeros() & 63;
    let exponent = (field.max(1) - 1075 + zeros as i32) * i32::from(magnitude != 0);
    (field != 0x7ff).then_some((((magnitude >> zeros) ^ sign) - sign, exponent))
}

#[inline]
fn shifted(value: i128, bits: i32) -> Option<i128> {
    (bits == 0 || value.unsigned_abs().leading_zeros() > bits as u32).then(|| value << (bits & 127))
}
