//! What a table says about itself: its figures, and in the log what holds its watermark.

use samestream_connectors::source::Backlog;
use samestream_operators::time::{MILLISECOND, Time, VALID};

use super::Intake;
use crate::monitor::{Check, Partition, STALL_MS, Table, holdup, human};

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
        let is_read = |partition: &Partition| partition.backlog == Backlog::Empty;
        let partitions: Vec<_> = partitions.collect();
        Table {
            name: self.plan.name.clone(),
            connector: self.plan.connector().to_owned(),
            rows: self.counts.rows,
            bad: self.counts.unreadable,
            late: self.counts.late,
            admitted: self.counts.admitted,
            checks: checks.map(|(check, &failed)| Check { name: check.name.clone(), failed }).collect(),
            seconds: self.busy.as_secs_f64(),
            caught_up: self.status.caught_up || (!partitions.is_empty() && partitions.iter().all(is_read)),
            ended,
            watermark_ms: in_ms(self.watermark),
            moved_ms: self.moved_ms,
            quiet: holder == Some(None),
            partitions,
        }
    }

    /// For the summary.
    pub fn check_notes(&self) -> impl Iterator<Item = String> {
        let failed = self.plan.checks.iter().zip(&self.failed_checks).filter(|(_, rows)| **rows > 0);
        failed.map(|(check, &rows)| format!("{} failed the check `{}`", human::counted(rows, "row"), check.name))
    }

    /// Names, once, whatever has held the watermark still for ten seconds while rows wait.
    pub fn report_stall(&mut self, now_ms: i64, waiting_rows: usize) {
        let stalled =
            waiting_rows > 0 && self.source.is_some() && self.moved_ms.is_some_and(|moved| now_ms - moved >= STALL_MS);
        let Some(watermarks) = self.watermarks.as_ref().filter(|_| stalled) else { return };
        let holder = watermarks.holder().and_then(|partition| self.status.partitions.get(partition));
        let (cause, remedy) = holdup(holder.map(|partition| (partition.name.as_str(), partition.backlog)));
        if self.stalls_named.insert(cause.clone()) {
            tracing::warn!(
                "{waiting_rows} rows have waited {} s for the watermark of table `{}`: {cause}; {remedy}",
                STALL_MS / 1000,
                self.plan.name
            );
        }
    }
}
