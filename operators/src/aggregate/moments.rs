//! Variance, covariance and correlation, from exact sums of values, squares and products.

use num_bigint::BigInt;
use num_traits::{Signed, Zero};
use serde::{Deserialize, Serialize};

use super::dyadic::Dyadic;
use super::exact_sum::ExactSum;
use super::function::{Of, Statistic};

const X: usize = 0;
const XY: usize = 1;
const Y: usize = 2;
const XX: usize = 3;
const YY: usize = 4;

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

    fn sum(&mut self, which: usize) -> Dyadic {
        let [low, high] = &mut self.sums[which];
        low.finite().plus(&high.finite())
    }

    /// The covariance of the population, times the square of its size.
    fn spread(&mut self, product: usize, left: usize, right: usize) -> Dyadic {
        let mut products = self.sum(product);
        products.mantissa *= self.rows;
        let first = self.sum(left);
        let mut sums = if left == right { first.times(&first) } else { first.times(&self.sum(right)) };
        sums.mantissa = -sums.mantissa;
        products.plus(&sums)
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
        let mut spread = self.spread(XY, X, if self.sums.len() > Y { Y } else { X });
        if statistic == Statistic::Correlation {
            let spreads = self.spread(XX, X, X).times(&self.spread(YY, Y, Y));
            let size = (!spreads.mantissa.is_zero()).then(|| spread.times(&spread).root_over(&spreads))?;
            return Some(if spread.mantissa.is_negative() { -size } else { size });
        }
        let mut divisor = Dyadic::new((i128::from(self.rows) * i128::from(freedom)).into(), 0);
        if places != 0 {
            let scaled = if places > 0 { &mut divisor } else { &mut spread };
            scaled.mantissa *= BigInt::from(10).pow(places.unsigned_abs());
        }
        Some(if let Statistic::Deviation(_) = statistic { spread.root_over(&divisor) } else { spread.over(&divisor) })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.sums) + self.sums.as_flattened().iter().map(ExactSum::heap_bytes).sum::<usize>()
    }
}
