//! What `samestream status` prints.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;
use samestream_connectors::source::Backlog;

use super::human::{bytes, count, counted, duration, instant, printable};
use super::{Phase, Status, Table};

const SHOWN_PARTITIONS: usize = 12;
const SHOWN_REJECTS: usize = 5;

impl Display for Status {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let (figures, ago) = (&self.figures, duration(self.age_ms));
        let lasted = duration(figures.since(figures.started_ms));
        let headline = match figures.phase {
            Phase::Starting { .. } => format!("has been starting for {lasted} (as of {ago} ago)"),
            Phase::Running => format!("has been running for {lasted} (as of {ago} ago)"),
            Phase::Stopped => format!("stopped {ago} ago, after {lasted}"),
            Phase::Finished => format!("finished {ago} ago, after {lasted}"),
            Phase::Failed { .. } => format!("failed {ago} ago, after {lasted}"),
            Phase::Lost => format!("is not running: it was last heard of {ago} ago, after {lasted}"),
        };
        writeln!(out, "{} {headline}\n", figures.job)?;
        for finding in &self.findings {
            let (level, what) = (if finding.warning { "warning" } else { "note" }, finding.what.lines().map(printable));
            writeln!(out, "{level}: {}\n    -> {}", what.format("\n    "), finding.remedy)?;
        }
        if self.findings.is_empty() {
            writeln!(out, "Nothing holds results back.")?;
        }
        if !figures.snapshot.tables.is_empty() {
            writeln!(out)?;
            if !figures.has_own_snapshot() {
                writeln!(out, "As of an earlier run, {}:", self.ago(figures.snapshot.gathered_ms))?;
            }
            figures.snapshot.tables.iter().try_for_each(|table| self.table(table, out))?;
            self.sinks(out)?;
            self.checkpoint(out)?;
        }
        self.rejected(out)
    }
}

impl Status {
    fn ago(&self, instant_ms: i64) -> String {
        format!("{} ago", duration(self.figures.since(instant_ms) + self.age_ms))
    }

    fn table(&self, table: &Table, out: &mut Formatter) -> Result {
        let counts = [(table.bad, "bad"), (table.late, "late"), (table.admitted, "late and admitted")];
        let counts = counts.iter().filter(|(rows, _)| *rows > 0).map(|(rows, kind)| format!("{} {kind}", count(*rows)));
        let lag = table.lag().map(|lag| format!("lag {}", count(lag)));
        let ended = table.ended.then(|| "ended".to_owned());
        let facts = [counted(table.rows, "row")].into_iter().chain(counts).chain(lag).chain(ended).join(", ");
        writeln!(out, "table {} ({}): {facts}", table.name, table.connector)?;
        if let Some(watermark) = table.watermark_ms {
            writeln!(out, "    watermark {}, {}", instant(watermark), self.ago(watermark))?;
        }
        let by_interest = table.partitions.iter().filter(|_| !table.ended).sorted_by_key(|partition| {
            (!partition.holds_watermark, partition.backlog != Backlog::Unknown, std::cmp::Reverse(partition.lag))
        });
        let unshown = by_interest.len().saturating_sub(SHOWN_PARTITIONS);
        for partition in by_interest.take(SHOWN_PARTITIONS) {
            let backlog = match (partition.backlog, partition.lag) {
                (Backlog::Unknown, _) => "unreachable".to_owned(),
                (Backlog::Empty, _) => "caught up".to_owned(),
                (Backlog::Some, Some(lag)) => format!("lag {}", count(lag)),
                (Backlog::Some, None) => "has more".to_owned(),
            };
            let watermark = partition.watermark_ms.map(|ms| format!(", at {}", instant(ms))).unwrap_or_default();
            let holds = if partition.holds_watermark { "  <- holds the watermark" } else { "" };
            writeln!(out, "    {}: {backlog}{watermark}{holds}", partition.name)?;
        }
        if unshown > 0 {
            writeln!(out, "    and {unshown} more")?;
        }
        table.notes.iter().try_for_each(|note| writeln!(out, "    {}", printable(note)))?;
        table
            .checks
            .iter()
            .try_for_each(|check| writeln!(out, "    check {}: {} failed", check.name, count(check.failed)))
    }

    fn sinks(&self, out: &mut Formatter) -> Result {
        self.figures.snapshot.sinks.iter().try_for_each(|sink| {
            let last = sink.written_ms.map(|ms| format!(", the last {}", self.ago(ms))).unwrap_or_default();
            writeln!(out, "sink {} ({}): {}{last}", sink.name, sink.connector, counted(sink.rows, "row"))
        })
    }

    fn checkpoint(&self, out: &mut Formatter) -> Result {
        let (checkpoints, rows) = (&self.figures.checkpoints, self.figures.snapshot.rows_in());
        let since = counted(rows.saturating_sub(checkpoints.rows), "row");
        match checkpoints.recent.back() {
            Some(last) => {
                let (ago, size, took) = (self.ago(last.at_ms), bytes(last.bytes), duration(last.took_ms));
                writeln!(out, "checkpoint: {ago}, {size} in {took}; {since} read since")
            }
            None => writeln!(out, "checkpoint: none yet in this run; {since} read since the one it resumed from"),
        }
    }

    fn rejected(&self, out: &mut Formatter) -> Result {
        let rejected = &self.figures.snapshot.rejected;
        if !rejected.is_empty() {
            writeln!(out, "\nThe latest rows set aside, of those in _rejected/:")?;
        }
        for row in &rejected[rejected.len().saturating_sub(SHOWN_REJECTS)..] {
            // A topic often has its table's name.
            let position = row.position.iter().map(|position| position.trim_start_matches(&format!("{}, ", row.table)));
            let place = [row.table.as_str()].into_iter().chain(position).join(", ");
            writeln!(out, "  {}", printable(&format!("{place}: {}", row.reason)))?;
            row.payload.iter().try_for_each(|payload| writeln!(out, "    {}", printable(payload)))?;
        }
        Ok(())
    }
}
