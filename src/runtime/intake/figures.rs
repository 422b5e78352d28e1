//! What a table says about itself: its figures, and in the log what holds its watermark.

use std::collections::HashSet;

use samestream_connectors::source::{self, Backlog, Status};
use samestream_operators::time::{MILLISECOND, Time, VALID};

use super::Intake;
use crate::monitor::{Check, Partition, STALL_MS, Table, holdup, human};

const SETTLING_MS: i64 = 1000;
/// A field that fewer rows lack may just be a rare one.
const TELLING_ROWS: u64 = 1000;

fn in_ms(watermark: Time) -> Option<i64> {
    VALID.contains(&watermark).then(|| watermark.div_euclid(MILLISECOND))
}

impl Intake<'_> {
    pub fn figures(&self) -> Table {
        let (ended, watermarks) = (self.source.is_none(), self.watermarks.as_ref());
        let holder = watermarks.filter(|_| !ended).map(|watermarks| watermarks.holder());
        let partitions = self.status.partitions.iter().enumerate().map(|(number, partition)| Partition {
            name: partition.name.clone(),
            backlog: partition.backlog,
            lag: partition.lag,
            watermark_ms: watermarks.and_then(|watermarks| in_ms(watermarks.of_partition(number)?)),
            holds_watermark: holder == Some(Some(number)),
        });
        let checks = self.plan.checks.iter().zip(&self.failed_checks);
        Table {
            name: self.plan.name.clone(),
            connector: self.plan.connector().to_owned(),
            rows: self.counts.rows,
            bad: self.counts.unreadable,
            late: self.counts.late,
            admitted: self.counts.admitted,
            checks: checks.map(|(check, &failed)| Check { name: check.name.clone(), failed }).collect(),
            seconds: self.busy.as_secs_f64(),
            caught_up: self.is_caught_up(),
            ended,
            watermark_ms: in_ms(self.watermark),
            moved_ms: self.moved_ms,
            quiet: holder == Some(None),
            partitions: partitions.collect(),
            notes: self.status.notes.clone(),
        }
    }

    /// For the summary.
    pub fn check_notes(&self) -> impl Iterator<Item = String> {
        let failed = self.plan.checks.iter().zip(&self.failed_checks).filter(|(_, rows)| **rows > 0);
        failed.map(|(check, &rows)| format!("{} failed the check `{}`", human::counted(rows, "row"), check.name))
    }

    pub fn is_caught_up(&self) -> bool {
        let Status { caught_up, ended, partitions, .. } = &self.status;
        let is_read = |partition: &source::Partition| partition.backlog == Backlog::Empty;
        *caught_up || *ended || (!partitions.is_empty() && partitions.iter().all(is_read))
    }

    /// Logs, once each, what a live table's summary would say too late, and whatever has held its
    /// watermark still for ten seconds while rows wait.
    pub fn warn(&mut self, now_ms: i64, waiting_rows: usize) {
        let Some(watermarks) = self.watermarks.as_ref().filter(|_| self.source.is_some()) else { return };
        let table = &self.plan.name;
        for note in self.status.notes.iter().filter(|_| self.counts.rows >= TELLING_ROWS) {
            if self.warnings.is_new(note) {
                tracing::warn!("table `{table}`: {note}");
            }
        }
        let stalled_ms = self.moved_ms.filter(|_| waiting_rows > 0).map_or(0, |moved| now_ms - moved);
        if stalled_ms < STALL_MS {
            self.warnings.cause = None;
            return;
        }
        let holder = watermarks.holder().and_then(|partition| self.status.partitions.get(partition));
        let (cause, remedy) = holdup(holder.map(|partition| (partition.name.as_str(), partition.backlog)));
        if self.warnings.has_settled(&cause, now_ms) && self.warnings.is_new(&cause) {
            let (waiting, verb) =
                (human::counted(waiting_rows as u64, "row"), if waiting_rows == 1 { "has" } else { "have" });
            let waited = stalled_ms / 1000;
            tracing::warn!(
                "{waiting} {verb} waited {waited} s for the watermark of table `{table}`: {cause}; {remedy}"
            );
        }
    }
}

/// What a table has logged.
#[derive(Default)]
pub struct Warnings {
    given: HashSet<String>,
    /// Of the present stall, and since when it has been that.
    cause: Option<(String, i64)>,
}

impl Warnings {
    fn is_new(&mut self, warning: &str) -> bool {
        !self.given.contains(warning) && self.given.insert(warning.to_owned())
    }

    /// Partitions time out one by one just as a stall begins, so its first cause is often not the real one.
    fn has_settled(&mut self, cause: &str, now_ms: i64) -> bool {
        self.cause.take_if(|(earlier, _)| earlier != cause);
        now_ms - self.cause.get_or_insert_with(|| (cause.to_owned(), now_ms)).1 >= SETTLING_MS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_that_passes_is_not_named() {
        let mut warnings = Warnings::default();
        let seen = [("partition 0", 0), ("quiet", 50), ("quiet", 1000), ("quiet", 1050), ("partition 0", 1100)];
        assert_eq!(seen.map(|(cause, now_ms)| warnings.has_settled(cause, now_ms)), [false, false, false, true, false]);
    }
}
