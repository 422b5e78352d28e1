//! Variance, covariance and correlation, from exact sums of values, squares and products.

use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

use super::dyadic::Dyadic;
use super::exact::{Exact, Short};
use super::exact_sum::ExactSum;
use super::function::{Of, Statistic};

const X: usize = 0;
const XY: usize = 1;
const Y: usize = 2;
const XX: usize = 3;
const YY: usize = 4;
const I128_DIGITS: u32 = i128::MAX.ilog10();

/// A variance is the covariance of a value with itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Moments {
    rows: i64,
    /// How many of them have a NaN or an infinity.
    not_finite: i64,
    /// As many of the five as the statistic needs. Each sums the low and high halves of its terms
    /// apart, since whole squares would soon outgrow 128 bits.
    sums: Box<[[ExactSum; 2]]>,
}

impl Moments {
    pub fn new(statistic: Statistic) -> Self {
        let last = match statistic {
            Statistic::Variance(_) | Statistic::Deviation(_) => XY,
            Statistic::Covariance(_) => Y,
            Statistic::Correlation => YY,
        };
        Self { rows: 0, not_finite: 0, sums: vec![Default::default(); last + 1].into() }
    }

    /// Each value is a mantissa and a power of two, or `None` if it is not finite.
    pub fn add(&mut self, x: Option<(i128, i32)>, y: Option<(i128, i32)>, times: i64) {
        self.rows += times;
        let Some((x, y)) = x.zip(y) else {
            self.not_finite += times;
            return;
        };
        for ([low, high], (left, right)) in self.sums.iter_mut().zip([(x, (1, 0)), (x, y), (y, (1, 0)), (x, x), (y, y)])
        {
            let exponent = left.1 + right.1;
            match left.0.checked_mul(right.0) {
                Some(product) => {
                    let low_half = product as i64;
                    low.add_times(low_half.into(), exponent, times);
                    high.add_times((product >> 64) + i128::from(low_half < 0), exponent + 64, times);
                }
                None => low.add_wide(&Dyadic::new(BigInt::from(left.0) * right.0 * times, exponent)),
            }
        }
    }

    pub fn merge(&mut self, part: &Self, sign: i64) {
        self.rows += sign * part.rows;
        self.not_finite += sign * part.not_finite;
        let halves = self.sums.as_flattened_mut().iter_mut().zip(part.sums.as_flattened());
        halves.for_each(|(half, part)| half.merge(part, sign));
    }

    fn sum<E: Exact>(&mut self, which: usize) -> Option<E> {
        let [low, high] = &mut self.sums[which];
        E::of(low)?.plus(&E::of(high)?)
    }

    /// The covariance of the population, times the square of its size.
    fn spread<E: Exact>(&mut self, product: usize, left: usize, right: usize) -> Option<E> {
        let products = self.sum::<E>(product)?.times(&E::integer(self.rows.into()))?;
        let first = self.sum::<E>(left)?;
        let sums = if left == right { first.times(&first) } else { first.times(&self.sum(right)?) };
        products.plus(&sums?.times(&E::integer(-1))?)
    }

    /// `places` is the sum of the two values' decimal scales.
    pub fn result(&mut self, statistic: Statistic, places: i32) -> Option<f64> {
        let freedom = match statistic {
            Statistic::Variance(of) | Statistic::Deviation(of) | Statistic::Covariance(of) => {
                self.rows - i64::from(of == Of::Sample)
            }
            Statistic::Correlation => self.rows - 1,
        };
        if freedom <= 0 || self.not_finite != 0 {
            return (freedom > 0).then_some(f64::NAN);
        }
        let short = self.compute::<Short>(statistic, freedom, places);
        short.or_else(|| self.compute::<Dyadic>(statistic, freedom, places)).flatten()
    }

    /// `None` if the numbers do not fit, and `Some(None)` for NULL.
    fn compute<E: Exact>(&mut self, statistic: Statistic, freedom: i64, places: i32) -> Option<Option<f64>> {
        let mut spread = self.spread::<E>(XY, X, if self.sums.len() > Y { Y } else { X })?;
        if statistic == Statistic::Correlation {
            let spreads = self.spread::<E>(XX, X, X)?.times(&self.spread(YY, Y, Y)?)?;
            if spreads.is_zero() {
                return Some(None);
            }
            let size = spread.times(&spread)?.root_over(&spreads)?;
            return Some(Some(if spread.is_negative() { -size } else { size }));
        }
        let mut divisor = E::integer(i128::from(self.rows) * i128::from(freedom));
        let scaled = if places > 0 { &mut divisor } else { &mut spread };
        for left in (1..=places.unsigned_abs()).rev().step_by(I128_DIGITS as usize) {
            *scaled = scaled.times(&E::integer(10i128.pow(left.min(I128_DIGITS))))?;
        }
        let is_root = matches!(statistic, Statistic::Deviation(_));
        Some(Some(if is_root { spread.root_over(&divisor)? } else { spread.over(&divisor)? }))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.sums) + self.sums.as_flattened().iter().map(ExactSum::heap_bytes).sum::<usize>()
    }
}
