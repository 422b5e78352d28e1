//! Timestamps as they are written in text.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Utc};

use crate::time_pattern::TimePattern;

/// A table's 'timestamp-format' and 'date-format'.
pub(crate) struct Patterns {
    pub timestamp: Option<Arc<TimePattern>>,
    pub date: Option<Arc<TimePattern>>,
}

/// Seconds since 1970, and nanoseconds within the second.
pub type Instant = (i64, u32);

pub fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Drops what is finer than `unit`. `None` if it is out of that unit's range.
#[inline]
pub fn in_unit((seconds, nanos): Instant, unit: TimeUnit) -> Option<i64> {
    let (per_second, fraction) = match unit {
        TimeUnit::Second => (1, 0),
        TimeUnit::Millisecond => (1_000, nanos / 1_000_000),
        TimeUnit::Microsecond => (1_000_000, nanos / 1_000),
        TimeUnit::Nanosecond => (1_000_000_000, nanos),
    };
    seconds.checked_mul(per_second)?.checked_add(fraction.into())
}

/// Reads a timestamp whose year is first or whose month is named. One without an offset is in `zone`, or else UTC.
#[inline]
pub fn parse(text: &[u8], zone: Option<&Tz>) -> Option<Instant> {
    let instant = match parse_plain(text) {
        Some(local) => in_zone(local, zone),
        None => parse_other(text.trim_ascii(), zone).or_else(|| parse_spelt(text.trim_ascii(), zone))?,
    };
    Some((instant.and_utc().timestamp(), instant.and_utc().timestamp_subsec_nanos()))
}

/// A time that the clock shows twice is the earlier, and one that it skips is moved on by the jump.
#[inline]
pub fn in_zone(local: NaiveDateTime, zone: Option<&Tz>) -> NaiveDateTime {
    let Some(zone) = zone else { return local };
    let day_before = || zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1)).unwrap_or(local));
    let offset = zone.offset_from_local_datetime(&local).earliest().unwrap_or_else(day_before);
    local.checked_sub_offset(offset.fix()).unwrap_or(local)
}

/// `YYYY-MM-DD HH:MM:SS[.fff]`, the usual case, with any separators.
#[inline]
fn parse_plain(text: &[u8]) -> Option<NaiveDateTime> {
    let (head, tail) = text.split_first_chunk::<19>()?;
    let digits = |bytes: &[u8]| {
        bytes.iter().try_fold(0, |number, byte| byte.is_ascii_digit().then(|| number * 10 + u32::from(byte - b'0')))
    };
    let separated = matches!(head[4], b'-' | b'/')
        && head[7] == head[4]
        && matches!(head[10], b' ' | b'T')
        && head[13] == b':'
        && head[16] == b':';
    let nanos = match tail {
        [] => 0,
        [b'.', fraction @ ..] if (1..=9).contains(&fraction.len()) => {
            digits(fraction)? * 10u32.pow(9 - fraction.len() as u32)
        }
        _ => return None,
    };
    let date = NaiveDate::from_ymd_opt(digits(&head[..4])? as i32, digits(&head[5..7])?, digits(&head[8..10])?)?;
    date.and_hms_nano_opt(digits(&head[11..13])?, digits(&head[14..16])?, digits(&head[17..])?, nanos)
        .filter(|_| separated)
}

fn parse_other(text: &[u8], zone: Option<&Tz>) -> Option<NaiveDateTime> {
    if let Some(utc) = text.strip_suffix(b"Z").and_then(parse_plain) {
        return Some(utc);
    }
    let text = str::from_utf8(text).ok()?;
    if text.len() == 14 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(in_zone(NaiveDateTime::parse_from_str(text, "%Y%m%d%H%M%S").ok()?, zone));
    }
    let (date, rest) = text.split_at_checked(10)?;
    let seconds = if rest.len() == " HH:MM".len() { ":00" } else { "" };
    let dashed = format!("{}{rest}{seconds}", date.replace('/', "-"));
    match parse_plain(dashed.as_bytes())
        .or_else(|| dashed.parse::<NaiveDate>().ok().filter(|_| rest.is_empty()).map(Into::into))
    {
        Some(local) => Some(in_zone(local, zone)),
        None => match zone {
            Some(zone) => string_to_datetime(zone, &dashed).ok().map(|time| time.naive_utc()),
            None => string_to_datetime(&Utc, &dashed).ok().map(|time| time.naive_utc()),
        },
    }
}

/// The spellings of people and spreadsheets that can mean only one time.
#[cold]
fn parse_spelt(text: &[u8], zone: Option<&Tz>) -> Option<NaiveDateTime> {
    const YEAR_FIRST: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y-%B-%d", "%Y %B %d"];
    const MONTH_NAMED: [&str; 6] = ["%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y", "%a, %d %B %Y"];
    const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S%.f"];
    let text = str::from_utf8(text).ok()?;
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let dates: &[&str] = match digits {
        0..=2 => &MONTH_NAMED,
        4 => &YEAR_FIRST,
        8 => &["%Y%m%d"],
        _ => return None,
    };
    let (date, rest) = dates.iter().find_map(|date| NaiveDate::parse_and_remainder(text, date).ok())?;
    // A year of two digits could be a day.
    let rest = Some(rest.trim_start_matches([' ', ',', 'T']))
        .filter(|_| digits == 4 || (1000..=9999).contains(&date.year()))?;
    let finish = |(clock, offset): (NaiveTime, &str)| match offset.trim() {
        "" => Some(in_zone(date.and_time(clock), zone)),
        "Z" | "UTC" | "GMT" => Some(date.and_time(clock)),
        offset => DateTime::parse_from_str(&format!("{} {offset}", date.and_time(clock)), "%F %T%.f %#z")
            .ok()
            .map(|time| time.naive_utc()),
    };
    match rest {
        "" => finish((NaiveTime::MIN, "")),
        _ => CLOCKS.iter().filter_map(|clock| NaiveTime::parse_and_remainder(rest, clock).ok()).find_map(finish),
    }
}
