//! Java's date patterns, such as `yyyy-MM-dd HH:mm:ss`, which Flink and Spark use.

use std::fmt;

use arrow::array::timezone::Tz;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, FixedOffset, NaiveDateTime};
use itertools::Itertools;

use crate::timestamp::{Instant, in_zone};

#[derive(Clone, Debug)]
pub struct TimePattern {
    written: Vec<Item<'static>>,
    read: Vec<Item<'static>>,
}

impl TimePattern {
    pub fn new(java: &str) -> Result<Self, String> {
        let (mut strftime, mut quoted) = (String::new(), false);
        for (count, letter) in java.chars().dedup_with_count() {
            match letter {
                '\'' => {
                    strftime += &"'".repeat(count / 2);
                    quoted ^= count % 2 == 1;
                }
                '%' if !quoted => return Err(format!("'{java}' is no Java pattern, such as 'yyyy-MM-dd HH:mm:ss'")),
                '%' => strftime += &"%%".repeat(count),
                _ if quoted || !letter.is_ascii_alphabetic() => strftime.extend(std::iter::repeat_n(letter, count)),
                _ => {
                    let unknown = || format!("`{}` in '{java}' is not supported", letter.to_string().repeat(count));
                    strftime += field(letter, count).ok_or_else(unknown)?;
                }
            }
        }
        if quoted {
            return Err(format!("a quote in '{java}' is not closed"));
        }
        let items = |strftime: &str| StrftimeItems::new(strftime).parse_to_owned().map_err(|error| error.to_string());
        // Reading takes a fraction of any length, and an offset in any form.
        let lenient = [(".%3f", "%.f"), (".%6f", "%.f"), (".%9f", "%.f"), ("%:z", "%#z"), ("%z", "%#z")];
        let read = lenient.iter().fold(strftime.clone(), |read, (exact, any)| read.replace(exact, any));
        Ok(Self { written: items(&strftime)?, read: items(&read)? })
    }

    /// What the pattern leaves out is as at the start of 1970. A time without an offset is in `zone`, or else UTC.
    pub fn parse(&self, text: &str, zone: Option<&Tz>) -> Option<Instant> {
        let (local, offset) = self.parse_local(text)?;
        let utc = offset.map_or(Some(in_zone(local, zone)), |offset| local.checked_sub_offset(offset))?.and_utc();
        Some((utc.timestamp(), utc.timestamp_subsec_nanos()))
    }

    fn parse_local(&self, text: &str) -> Option<(NaiveDateTime, Option<FixedOffset>)> {
        let mut fields = Parsed::new();
        chrono::format::parse(&mut fields, text.trim(), self.read.iter()).ok()?;
        // Each setter leaves a field that was read as it is.
        if fields.year_mod_100().is_none() {
            let _ = fields.set_year(1970);
        }
        if fields.ordinal().is_none() {
            let _ = (fields.set_month(1), fields.set_day(1));
        }
        let _ = (fields.set_ampm(false), fields.set_hour12(12), fields.set_minute(0), fields.set_second(0));
        Some((fields.to_naive_date().ok()?.and_time(fields.to_naive_time().ok()?), fields.to_fixed_offset().ok()))
    }

    pub fn write(&self, time: DateTime<FixedOffset>, out: &mut impl fmt::Write) -> fmt::Result {
        time.format_with_items(self.written.iter()).write_to(out)
    }
}

fn field(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'u', 2) => "%y",
        ('y' | 'u', 1 | 3 | 4) => "%Y",
        ('M' | 'L', 1..=4) => ["%-m", "%m", "%b", "%B"][count - 1],
        ('d', 1 | 2) => ["%-d", "%d"][count - 1],
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('a', 1) => "%p",
        ('H', 1 | 2) => ["%-H", "%H"][count - 1],
        ('h', 1 | 2) => ["%-I", "%I"][count - 1],
        ('m', 1 | 2) => ["%-M", "%M"][count - 1],
        ('s', 1 | 2) => ["%-S", "%S"][count - 1],
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('S', 9) => "%9f",
        ('Z', 1..=3) | ('X' | 'x', 1 | 2) => "%z",
        ('X' | 'x', 3) => "%:z",
        _ => return None,
    })
}
