//! Figures and values as short text.

use std::fmt::{Display, Write};

use anyhow::Result;
use arrow::array::{Array, ArrayRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};

const MOST_CHARACTERS: usize = 300;

pub fn count(number: u64) -> impl Display {
    indicatif::HumanCount(number)
}

/// Such as `1 row` and `2,000 rows`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(number: u64) -> impl Display {
    bytesize::ByteSize(number)
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 {
        return "<0.1%".to_owned();
    }
    format!("{:.*}%", usize::from(share < 0.0995), share * 100.0)
}

pub fn duration(ms: i64) -> String {
    match ms.max(0) {
        ms @ ..1000 => format!("{ms} ms"),
        ms @ ..10_000 => format!("{:.1} s", ms as f64 / 1000.0),
        ms @ ..120_000 => format!("{} s", ms / 1000),
        ms @ ..7_200_000 => format!("{} min", ms / 60_000),
        ms @ ..172_800_000 => format!("{} h", ms / 3_600_000),
        ms => format!("{} d", ms / 86_400_000),
    }
}

pub fn instant(ms: i64) -> String {
    let text = |time: chrono::DateTime<chrono::Utc>| time.format("%Y-%m-%d %H:%M:%S UTC").to_string();
    chrono::DateTime::from_timestamp_millis(ms).map_or_else(|| ms.to_string(), text)
}

/// Data must not be able to steer a terminal.
pub fn printable(text: &str) -> String {
    let escaped = |character: char| match character.is_control() {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(escaped).collect()
}

/// Refuses what is beyond the limit, so that a huge value is never formatted whole.
struct Limited {
    text: String,
    room: usize,
}

impl Write for Limited {
    fn write_str(&mut self, more: &str) -> std::fmt::Result {
        for character in more.chars() {
            self.room = self.room.checked_sub(1).ok_or(std::fmt::Error)?;
            self.text.push(character);
        }
        Ok(())
    }
}

fn within_limit(write: impl FnOnce(&mut Limited) -> bool) -> String {
    let mut limited = Limited { text: String::new(), room: MOST_CHARACTERS };
    if write(&mut limited) { limited.text } else { limited.text + "…" }
}

pub fn cut_short(text: &str) -> String {
    within_limit(|out| out.write_str(text).is_ok())
}

/// Each row's values, cut short.
pub fn rows(columns: &[ArrayRef]) -> Result<Vec<Vec<Option<String>>>> {
    let (mut rows, options) = (vec![Vec::new(); columns.first().map_or(0, |first| first.len())], FormatOptions::new());
    for column in columns {
        let (values, nulls) = (ArrayFormatter::try_new(column, &options)?, column.logical_nulls());
        for (place, row) in rows.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(place));
            row.push(is_valid.then(|| within_limit(|out| values.value(place).write(out).is_ok())));
        }
    }
    Ok(rows)
}
