//! Functions of time. A timestamp is an instant, and its type has the zone whose calendar applies.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use chrono::{DateTime, Datelike, FixedOffset, Months, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use itertools::{Itertools, izip};
use samestream_connectors::time_pattern::TimePattern;
use samestream_connectors::timestamp::{self as text, Instant, in_unit, in_zone, nanos_in};
use samestream_operators::time::{DAY, HOUR, MILLISECOND, SECOND, VALID};

use super::native::{BIGINT, Function, TEXT, texts};
use crate::sql::syntax::types::{Zone, timestamp};

pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const OUT_OF_RANGE: &str = "the time is outside the years 1 to 9999, or its type's range";

/// How the numbers of one timestamp type relate to the clock on the wall.
#[derive(Clone)]
pub struct Clock {
    data_type: DataType,
    pub unit: TimeUnit,
    pub zone: Option<Tz>,
}

impl Clock {
    pub fn of(data_type: &DataType) -> Self {
        let DataType::Timestamp(unit, zone) = data_type else { unreachable!("only timestamps have clocks") };
        Self { data_type: data_type.clone(), unit: *unit, zone: zone.as_ref().and_then(|zone| zone.parse().ok()) }
    }

    fn utc(&self, ticks: i64) -> Result<NaiveDateTime> {
        let (tick, per_second) = (nanos_in(self.unit), 1_000_000_000 / nanos_in(self.unit));
        let time = DateTime::from_timestamp(ticks.div_euclid(per_second), (ticks.rem_euclid(per_second) * tick) as u32);
        Ok(time.filter(|time| VALID.contains(&time.timestamp_micros())).context(OUT_OF_RANGE)?.naive_utc())
    }

    pub fn read(&self, ticks: i64) -> Result<DateTime<FixedOffset>> {
        let utc = self.utc(ticks)?;
        Ok(self.zone.map_or(utc.and_utc().fixed_offset(), |zone| shown_in(zone, utc)))
    }

    pub fn ticks(&self, instant: Instant) -> Result<i64> {
        let is_valid = |_: &i64| VALID.contains(&instant.0.saturating_mul(SECOND));
        in_unit(instant, self.unit).filter(is_valid).context(OUT_OF_RANGE)
    }

    pub fn ticks_of_local(&self, local: NaiveDateTime) -> Result<i64> {
        let utc = in_zone(local, self.zone.as_ref()).and_utc();
        self.ticks((utc.timestamp(), utc.timestamp_subsec_nanos()))
    }

    /// A column of this type, from the values that are not NULL.
    pub fn column<T>(
        &self,
        values: impl IntoIterator<Item = Option<T>>,
        ticks: impl Fn(T) -> Result<Option<i64>>,
    ) -> Result<ArrayRef> {
        let ticks: Int64Array = values.into_iter().map(|value| value.map_or(Ok(None), &ticks)).try_collect()?;
        Ok(arrow::array::make_array(ticks.into_data().into_builder().data_type(self.data_type.clone()).build()?))
    }

    /// Months move along the calendar. Days are 24 hours, as they are in frames and joins.
    fn shift(&self, mut ticks: i64, by: IntervalMonthDayNano, sign: i64) -> Result<i64> {
        if by.months != 0 {
            let moved = add_months(self.read(ticks)?.naive_local(), sign * i64::from(by.months));
            ticks = self.ticks_of_local(moved.context(OUT_OF_RANGE)?)?;
        }
        let tick = nanos_in(self.unit);
        let days = i64::from(by.days).checked_mul(DAY * 1000 / tick);
        let length = days.and_then(|days| days.checked_add(by.nanoseconds / tick)?.checked_mul(sign));
        length.and_then(|length| ticks.checked_add(length)).context(OUT_OF_RANGE)
    }

    /// The start of the period that holds a time, or of the one after. The clock counts microseconds.
    fn boundary(&self, micros: i64, unit: Unit, later: i64) -> Result<i64> {
        let local = self.read(micros)?.naive_local();
        let day = match unit {
            // From the instant, so that each of a repeated hour's two runs keeps its own start.
            Unit::Fixed(length) if length < DAY => {
                return Ok(micros - local.and_utc().timestamp_micros().rem_euclid(length) + later * length);
            }
            Unit::Fixed(DAY) => Some(local.date() + TimeDelta::days(later)),
            Unit::Fixed(_) => {
                Some(local.date() + TimeDelta::days(7 * later - i64::from(local.weekday().num_days_from_sunday())))
            }
            Unit::Months(length) => {
                let month = local.year() * 12 + local.month0() as i32;
                let month = (month / length + later as i32) * length;
                NaiveDate::from_ymd_opt(month / 12, month as u32 % 12 + 1, 1)
            }
        };
        self.ticks_of_local(day.context(OUT_OF_RANGE)?.into())
    }

    /// Whole units from one time to another. The clock counts microseconds.
    #[inline]
    fn difference(&self, from: i64, to: i64, unit: Unit) -> Result<i64> {
        let span = || to.checked_sub(from).context(OUT_OF_RANGE);
        match unit {
            // The usual unit, and dividing by a constant is far faster.
            Unit::Fixed(SECOND) => Ok(span()? / SECOND),
            Unit::Fixed(length) => Ok(span()? / length),
            Unit::Months(length) => self.difference_in_months(from, to, length.into()),
        }
    }

    fn difference_in_months(&self, from: i64, to: i64, length: i64) -> Result<i64> {
        let (early, late) = (self.read(from.min(to))?.naive_local(), self.read(from.max(to))?.naive_local());
        let months = i64::from(late.year() - early.year()) * 12 + i64::from(late.month()) - i64::from(early.month());
        let whole = months - i64::from(add_months(early, months).context(OUT_OF_RANGE)? > late);
        Ok(whole.max(0) / length * (to - from).signum())
    }
}

fn shown_in(zone: Tz, utc: NaiveDateTime) -> DateTime<FixedOffset> {
    zone.offset_from_utc_datetime(&utc).fix().from_utc_datetime(&utc)
}

fn add_months(time: NaiveDateTime, months: i64) -> Option<NaiveDateTime> {
    let length = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { time.checked_sub_months(length) } else { time.checked_add_months(length) }
}

pub fn ticks_in(timestamps: &dyn Array) -> Result<Int64Array> {
    Ok(cast(timestamps, &BIGINT)?.as_primitive().clone())
}

#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// In microseconds.
    Fixed(i64),
    Months(i32),
}

impl Unit {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name.to_uppercase().as_str() {
            "MICROSECOND" => Self::Fixed(1),
            "MILLISECOND" => Self::Fixed(MILLISECOND),
            "SECOND" => Self::Fixed(SECOND),
            "MINUTE" => Self::Fixed(60 * SECOND),
            "HOUR" => Self::Fixed(HOUR),
            "DAY" => Self::Fixed(DAY),
            "WEEK" => Self::Fixed(7 * DAY),
            "MONTH" => Self::Months(1),
            "QUARTER" => Self::Months(3),
            "YEAR" => Self::Months(12),
            _ => bail!(
                "{name} is no unit: write YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND, MILLISECOND or MICROSECOND"
            ),
        })
    }

    pub fn is_days(self) -> bool {
        !matches!(self, Self::Fixed(..DAY))
    }

    fn times(self, count: i64) -> Option<IntervalMonthDayNano> {
        Some(match self {
            Self::Months(length) => IntervalMonthDayNano::new(i32::try_from(count).ok()?.checked_mul(length)?, 0, 0),
            Self::Fixed(length) => {
                let micros = count.checked_mul(length)?;
                IntervalMonthDayNano::new(0, (micros / DAY).try_into().ok()?, micros % DAY * 1000)
            }
        })
    }
}

/// From counts of a unit to intervals.
pub fn intervals(unit: Unit) -> Function {
    Function::new(&format!("timestampadd@{unit:?}"), &[BIGINT], INTERVAL, move |columns| {
        let interval = |count: Option<i64>| count.map(|count| unit.times(count).context(OUT_OF_RANGE)).transpose();
        let counts = columns[0].as_primitive::<Int64Type>().iter();
        Ok(Arc::new(counts.map(interval).collect::<Result<IntervalMonthDayNanoArray>>()?))
    })
}

/// Adds an interval to a timestamp, or with a `sign` of -1 takes it away.
pub fn shift(time: &DataType, sign: i64) -> Function {
    let clock = Clock::of(time);
    Function::new(&format!("interval@{sign}"), &[time.clone(), INTERVAL], time.clone(), move |columns| {
        let (times, intervals) = (ticks_in(&columns[0])?, columns[1].as_primitive::<IntervalMonthDayNanoType>());
        let pairs = izip!(&times, intervals).map(|(time, interval)| time.zip(interval));
        clock.column(pairs, |(time, interval)| clock.shift(time, interval, sign).map(Some))
    })
}

pub fn from_ticks(unit: TimeUnit, zone: &Zone) -> Function {
    let time = DataType::Timestamp(unit, zone.clone());
    let (clock, tick) = (Clock::of(&time), nanos_in(unit) / 1000);
    Function::new(&format!("to_timestamp_ltz@{time}"), &[BIGINT], time, move |columns| {
        clock.column(columns[0].as_primitive::<Int64Type>(), |ticks| match ticks.saturating_mul(tick) {
            micros if VALID.contains(&micros) => Ok(Some(ticks)),
            _ => bail!(OUT_OF_RANGE),
        })
    })
}

fn pattern(java: &str) -> Result<TimePattern> {
    TimePattern::new(java).map_err(anyhow::Error::msg)
}

pub fn date_format(columns: &[ArrayRef], pattern: &TimePattern) -> Result<ArrayRef> {
    let clock = Clock::of(columns[0].data_type());
    texts(ticks_in(&columns[0])?.iter(), |ticks, out| Ok(pattern.write(clock.read(ticks)?, out)?))
}

fn convert_tz(columns: &[ArrayRef], pattern: &TimePattern) -> Result<ArrayRef> {
    let zone = |name: &str| name.parse::<Tz>().map_err(|_| anyhow!("'{name}' is no time zone"));
    let rows = izip!(columns[0].as_string_view(), columns[1].as_string_view(), columns[2].as_string_view());
    let instants = rows.map(|(time, from, to)| {
        let (time, from, to) = (time?, from?, to?);
        let convert = || Ok(text::parse(time.as_bytes(), Some(&zone(from)?)).zip(Some(zone(to)?)));
        convert().transpose()
    });
    texts(instants, |converted: Result<(Instant, Tz)>, out| {
        let ((seconds, nanos), to) = converted?;
        let utc = DateTime::from_timestamp(seconds, nanos).context(OUT_OF_RANGE)?;
        Ok(pattern.write(shown_in(to, utc.naive_utc()), out)?)
    })
}

fn round(columns: &[ArrayRef], unit: Unit, upward: bool) -> Result<ArrayRef> {
    let clock = Clock::of(columns[0].data_type());
    clock.column(&ticks_in(&columns[0])?, |micros| match clock.boundary(micros, unit, 0)? {
        start if upward && start != micros => clock.boundary(micros, unit, 1).map(Some),
        start => Ok(Some(start)),
    })
}

fn timestampdiff(columns: &[ArrayRef], unit: &Unit) -> Result<ArrayRef> {
    let (clock, from, to) = (Clock::of(columns[0].data_type()), ticks_in(&columns[0])?, ticks_in(&columns[1])?);
    let difference = |(from, to): (Option<i64>, _)| from.zip(to).map(|(from, to)| clock.difference(from, to, *unit));
    Ok(Arc::new(izip!(&from, &to).map(difference).map(Option::transpose).collect::<Result<Int64Array>>()?))
}

pub fn functions(zone: &Zone) -> Vec<Function> {
    let (millis, micros) = (timestamp(Some(3), zone), timestamp(Some(6), zone));
    let (clock, one, two) = (Clock::of(&millis), [micros.clone()], [micros.clone(), micros.clone()]);
    let to_timestamp = move |columns: &[ArrayRef], pattern: &TimePattern| {
        let read = |text| Ok(pattern.parse(text, clock.zone.as_ref()).and_then(|instant| clock.ticks(instant).ok()));
        clock.column(columns[0].as_string_view(), read)
    };
    vec![
        Function::prepared("date_format", &one, TEXT, pattern, date_format),
        Function::prepared("to_timestamp", &[TEXT], millis, pattern, to_timestamp),
        Function::prepared("_convert_tz", &[TEXT, TEXT, TEXT], TEXT, pattern, convert_tz),
        Function::prepared("_floor", &one, micros.clone(), Unit::named, |columns, unit| round(columns, *unit, false)),
        Function::prepared("_ceil", &one, micros, Unit::named, |columns, unit| round(columns, *unit, true)),
        Function::prepared("_timestampdiff", &two, BIGINT, Unit::named, timestampdiff),
    ]
}
