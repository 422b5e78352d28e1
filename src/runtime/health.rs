//! When a table's bad rows mean that the job is reading the wrong thing, and should fail.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::graph::BadRowLimit;

const FIRST_ROWS: u64 = 100;

/// Over the job's whole life, so a restart does not judge its first rows again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    rows: u64,
    unreadable: u64,
    /// How many unreadable rows came before the first readable one.
    unreadable_at_first: u64,
    /// The same for rows far ahead of the clock.
    ahead_at_first: u64,
    any_on_time: bool,
    /// The position and reason of the first in this run. It may quote data, so it is not stored.
    #[serde(skip)]
    pub example: Option<String>,
    #[serde(skip)]
    warned: bool,
}

impl Health {
    /// `leading` of the unreadable rows came before any readable one of these.
    pub fn count(&mut self, rows: u64, unreadable: u64, leading: u64, example: impl FnOnce() -> Option<String>) {
        if self.rows == self.unreadable {
            self.unreadable_at_first += leading;
        }
        self.rows += rows;
        self.unreadable += unreadable;
        self.example = self.example.take().or_else(example);
    }

    /// For the summary.
    pub fn note(&self) -> Option<String> {
        self.example.as_ref().map(|example| format!("the first unreadable row is {example}"))
    }

    #[inline]
    pub fn note_clock(&mut self, far_ahead: bool) {
        self.any_on_time |= !far_ahead;
        self.ahead_at_first += u64::from(!self.any_on_time);
    }

    /// A live job that has begun well goes on whatever comes, so that bad input cannot cause a
    /// crash loop. Files are judged whole, so that their order cannot matter.
    pub fn check(&mut self, limit: Option<BadRowLimit>, live: bool, ended: bool, table: &str) -> Result<()> {
        if self.ahead_at_first >= FIRST_ROWS {
            bail!(
                "its first {FIRST_ROWS} rows are all over a minute ahead of the clock or of their Kafka timestamps. \
                 If their times are local, name the zone with SET 'table.local-time-zone'"
            );
        }
        let over = |percent: f64| self.unreadable as f64 * 100.0 > self.rows as f64 * percent;
        let many = self.unreadable > FIRST_ROWS && over(1.0);
        let failed = match limit {
            Some(BadRowLimit::Rows(most)) => self.unreadable > most,
            Some(BadRowLimit::Percent(most)) => (ended || (live && self.rows >= FIRST_ROWS)) && over(most),
            None if ended && self.unreadable > 0 && self.unreadable == self.rows => true,
            None if live => self.unreadable_at_first >= FIRST_ROWS,
            None => ended && many,
        };
        let counted = || format!("{} of its {} rows are unreadable", self.unreadable, self.rows);
        if failed {
            let example = self.example.as_ref().map(|example| format!(", such as {example}")).unwrap_or_default();
            bail!("{}{example}\nTo go on without such rows, raise the table's 'max-bad-rows'", counted());
        }
        if live && many && !std::mem::replace(&mut self.warned, true) {
            tracing::warn!("table `{table}` is unhealthy: {}; see _rejected/", counted());
        }
        Ok(())
    }
}
