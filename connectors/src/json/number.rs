//! Numbers from text, exactly or not at all.

/// Also `12.0` and `1e3`, but never `1.9`.
#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let plain = digits.iter().try_fold(0i64, |number, byte| {
        byte.is_ascii_digit().then(|| number.wrapping_mul(10).wrapping_add(i64::from(byte - b'0')))
    });
    match plain.filter(|_| (1..=18).contains(&digits.len())) {
        Some(number) => Some(if digits.len() < text.len() { -number } else { number }),
        None => scaled(text, 0).filter(|(_, exact)| *exact)?.0.try_into().ok(),
    }
}

/// The number times `10^scale`, rounded half away from zero, and whether that lost nothing.
pub fn scaled(text: &[u8], scale: i32) -> Option<(i128, bool)> {
    let text = str::from_utf8(text).ok()?.trim();
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(scale);
    let (mut number, mut exact, mut round_up) = (0i128, true, false);
    for (place, digit) in (0..).zip(digits().map(|byte| byte - b'0')) {
        if place < kept {
            number = number.checked_mul(10)?.checked_add(digit.into())?;
        } else {
            exact &= digit == 0;
            round_up |= place == kept && digit >= 5;
        }
    }
    if number != 0 {
        number =
            number.checked_mul(10i128.checked_pow((kept - (whole.len() + fraction.len()) as i64).max(0) as u32)?)?;
    }
    number = number.checked_add(round_up.into())?;
    Some((if mantissa.starts_with('-') { -number } else { number }, exact))
}
