//! Percentiles of sorted values.

use num_bigint::BigInt;

use super::dyadic::Dyadic;
use super::exact::Exact;
use super::function::Rank;
use super::number::{Number, decimal_quotient};
use super::sorted::Sorted;
use crate::packed::{Cell, Value, decimal_bytes, float_word};

/// How many bits after the leading one an approximate percentile keeps.
const KEPT_BITS: u32 = 7;

/// The nearest of 128 values between two powers of two, which bounds how many there are to keep.
pub fn coarse(value: f64) -> Cell<'static> {
    let step = 1 << (f64::MANTISSA_DIGITS - 1 - KEPT_BITS);
    let cut = |bits: u64| f64::from_bits(bits & !(step - 1));
    let nearest = cut(value.to_bits() + step / 2);
    Cell::Word(float_word(if nearest.is_finite() { nearest + 0.0 } else { cut(value.to_bits()) }))
}

fn at(sorted: &mut Sorted, rank: Rank, place: u128) -> Option<Value> {
    sorted.at(if rank.descending { sorted.rows() - 1 - place as i64 } else { place as i64 })
}

/// The first value at which the fraction of the rows is reached.
pub fn discrete(sorted: &mut Sorted, rank: Rank) -> Option<Value> {
    let rows = (u128::from(rank.parts) * sorted.rows().max(0) as u128).div_ceil(Rank::WHOLE.into());
    at(sorted, rank, rows.saturating_sub(1))
}

/// Between the two nearest values, rounded once. `None` if it does not fit, or there are no values.
pub fn continuous(sorted: &mut Sorted, rank: Rank, number: Number) -> Option<Value> {
    let (last, whole) = ((sorted.rows() - 1).max(0) as u128, u128::from(Rank::WHOLE));
    // The median is the usual one, and spares a division of 128 bits.
    let place = if 2 * rank.parts == Rank::WHOLE { last / 2 } else { u128::from(rank.parts) * last / whole };
    let beyond = (u128::from(rank.parts) * last - place * whole) as u64;
    let (near, far) = (at(sorted, rank, place)?, at(sorted, rank, place + u128::from(beyond > 0))?);
    let (near, far) = (near.cell(), far.cell());
    let float = |value| Some(Value::Word(float_word(value)));
    if near == far && !matches!(number, Number::Decimal(_)) {
        return float(number.float(near));
    }
    // The median of an even number of values, for which big integers are too slow.
    let is_float = |cell| number == Number::Float || (number == Number::Integer && number.float(cell).abs() < 9e15);
    if 2 * beyond == Rank::WHOLE && is_float(near) && is_float(far) {
        return float(number.float(near).midpoint(number.float(far)) + 0.0);
    }
    let weighted = |cell, weight| {
        number.exact(cell).map(|(mantissa, exponent)| Dyadic::new(BigInt::from(mantissa) * weight, exponent))
    };
    let Some((near_part, far_part)) = weighted(near, Rank::WHOLE - beyond).zip(weighted(far, beyond)) else {
        return float(number.float(near) + number.float(far));
    };
    let sum = &near_part + &far_part;
    match number {
        Number::Decimal(scale) => {
            Some(Cell::Bytes(&decimal_bytes(decimal_quotient(sum.mantissa, scale, Rank::WHOLE as i64)?)).into())
        }
        _ => float(sum.over(&Dyadic::integer(Rank::WHOLE.into()))?),
    }
}
