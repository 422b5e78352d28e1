//! How many rows a table has given the operators, by the day of their event time. It tells whether
//! a history that has lost its oldest rows still has all that an edit needs.

use std::collections::BTreeMap;

use arrow::array::Array;
use itertools::Itertools;
use samestream_operators::time::{DAY, Time, Times};
use serde::{Deserialize, Serialize};

/// Wrong clocks could otherwise fill the checkpoint. Rows of further days go uncounted.
const MOST_DAYS: usize = 8192;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Census(BTreeMap<i64, u64>);

impl Census {
    pub fn add(&mut self, times: &dyn Array) {
        let (times, rows) = (Times::of(times), times.len());
        let (first, last) = times.bounds();
        if first.div_euclid(DAY) == last.div_euclid(DAY) {
            return self.count(first.div_euclid(DAY), rows);
        }
        times.iter().map(|time| time.div_euclid(DAY)).dedup_with_count().for_each(|(rows, day)| self.count(day, rows));
    }

    fn count(&mut self, day: i64, rows: usize) {
        if self.0.len() < MOST_DAYS || self.0.contains_key(&day) {
            *self.0.entry(day).or_default() += rows as u64;
        }
    }

    pub fn rows(&self) -> u64 {
        self.0.values().sum()
    }

    /// The start of the first day that has rows.
    pub fn first_day(&self) -> Option<Time> {
        self.0.keys().next().map(|day| day * DAY)
    }

    /// From the day of `from` on, the days on which `other` has fewer rows: their starts, and by how many.
    pub fn lacked_by(&self, other: &Self, from: Time) -> impl Iterator<Item = (Time, u64)> {
        let lacked = |(day, rows): (&i64, &u64)| (day * DAY, rows.saturating_sub(*other.0.get(day).unwrap_or(&0)));
        self.0.range(from.div_euclid(DAY)..).map(lacked).filter(|(_, rows)| *rows > 0)
    }
}
