//! A live table's watermarks: which rows are late, which count, and which partitions are quiet.
//! It only decides. Its caller reads the clock and the source.

use samestream_connectors::source::Backlog;
use samestream_operators::time::{END, SECOND, START, Time};
use serde::{Deserialize, Serialize};

use crate::graph::Timing;

/// A row further ahead of the clock than this has a wrong time, and does not move the watermark.
const CLOCK_TOLERANCE: i64 = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    OnTime,
    /// It waits for its time.
    FarAhead,
    /// Behind this watermark.
    Late(Time),
}

/// The part that a checkpoint holds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub table: Time,
    greatest: Time,
    partitions: Vec<Time>,
}

impl Default for Marks {
    fn default() -> Self {
        Self { table: START, greatest: START, partitions: Vec::new() }
    }
}

pub struct Watermarks {
    timing: Timing,
    pub marks: Marks,
    /// Since when each partition has been both silent and known to be caught up.
    silent_since: Vec<Time>,
    /// Each partition's watermark before the last step that read it.
    before_read: Vec<Time>,
    all_quiet: bool,
    /// Whether the watermark moves only at the end of each file.
    pub by_file: bool,
}

impl Watermarks {
    pub fn new(timing: Timing, marks: Marks) -> Self {
        Self { timing, marks, silent_since: Vec::new(), before_read: Vec::new(), all_quiet: false, by_file: false }
    }

    /// Starts a step. `read` says of every partition whether it delivered records.
    pub fn begin(&mut self, read: &[bool], now: Time) {
        let count = read.len().max(self.marks.partitions.len());
        self.marks.partitions.resize(count, self.marks.table);
        self.silent_since.resize(count, now);
        self.before_read.resize(count, START);
        for partition in (0..read.len()).filter(|&partition| read[partition]) {
            self.before_read[partition] = self.marks.partitions[partition];
            self.stir(partition, now);
        }
    }

    /// When a quiet table wakes, the other partitions' backlogs may be just about to arrive.
    fn stir(&mut self, partition: usize, now: Time) {
        if std::mem::take(&mut self.all_quiet) {
            self.silent_since.fill(now);
        }
        self.silent_since[partition] = now;
    }

    /// `received` is the earlier of the wall clock and the log's own timestamp.
    #[inline]
    pub fn judge(&mut self, partition: usize, time: Time, received: Time) -> Verdict {
        let watermark = &mut self.marks.partitions[partition];
        if time < *watermark {
            return Verdict::Late(*watermark);
        }
        if time > received.saturating_add(CLOCK_TOLERANCE) {
            return Verdict::FarAhead;
        }
        let counted = time.min(received);
        if !self.by_file {
            *watermark = (counted - self.timing.delay).max(*watermark);
        }
        self.marks.greatest = counted.max(self.marks.greatest);
        Verdict::OnTime
    }

    pub fn end_file(&mut self) {
        let reached = self.marks.greatest.saturating_sub(self.timing.delay);
        self.marks.partitions.iter_mut().for_each(|watermark| *watermark = reached.max(*watermark));
    }

    /// Ends a step.
    pub fn advance(&mut self, backlogs: &[Backlog], now: Time) {
        for partition in
            (0..self.silent_since.len()).filter(|&partition| backlogs.get(partition) != Some(&Backlog::Empty))
        {
            self.stir(partition, now);
        }
        let active = self
            .marks
            .partitions
            .iter()
            .zip(&self.silent_since)
            .filter(|(_, since)| now - **since < self.timing.idle_timeout);
        let least = active.map(|(watermark, _)| *watermark).min();
        self.all_quiet = least.is_none();
        let newest = if self.timing.follow_clock { self.marks.greatest.max(now) } else { self.marks.greatest };
        self.raise(least.unwrap_or(newest.saturating_sub(self.timing.delay)));
    }

    /// Ends a step whose watermark is known.
    pub fn raise(&mut self, table: Time) {
        self.marks.table = table.max(self.marks.table);
        self.marks.partitions.iter_mut().for_each(|watermark| *watermark = self.marks.table.max(*watermark));
    }

    /// The partitions whose last read still lies wholly ahead of one that has a backlog.
    pub fn held(&self, backlogs: &[Backlog]) -> Vec<bool> {
        let behind = self.marks.partitions.iter().zip(backlogs).filter(|(_, backlog)| **backlog == Backlog::Some);
        let floor = behind.map(|(watermark, _)| *watermark).min().unwrap_or(END);
        self.before_read.iter().map(|&before| before > floor).collect()
    }

    pub fn of_partition(&self, partition: usize) -> Option<Time> {
        self.marks.partitions.get(partition).copied()
    }

    /// The partition that the table's watermark waits for, unless all are quiet.
    pub fn holder(&self) -> Option<usize> {
        let by_watermark =
            |&partition: &usize| (self.marks.partitions[partition], std::cmp::Reverse(self.silent_since[partition]));
        (0..self.silent_since.len()).min_by_key(by_watermark).filter(|_| !self.all_quiet)
    }
}

#[cfg(test)]
mod tests {
    use Backlog::{Empty, Some as Behind, Unknown};

    use super::*;

    const NOW: Time = 1_000_000 * SECOND;

    fn two_partitions(follow_clock: bool) -> Watermarks {
        let timing =
            Timing { column: 0, delay: 5 * SECOND, idle_timeout: 10 * SECOND, admit_late: false, follow_clock };
        let mut watermarks = Watermarks::new(timing, Marks::default());
        step(&mut watermarks, 0, &[(0, 100), (1, 50)], [Empty; 2]);
        watermarks
    }

    /// Times are in seconds. Returns the table's watermark.
    fn step(watermarks: &mut Watermarks, after: i64, rows: &[(usize, i64)], backlogs: [Backlog; 2]) -> i64 {
        let now = NOW + after * SECOND;
        watermarks.begin(&[0, 1].map(|partition| rows.iter().any(|row| row.0 == partition)), now);
        for &(partition, time) in rows {
            assert_eq!(watermarks.judge(partition, time * SECOND, now), Verdict::OnTime);
        }
        watermarks.advance(&backlogs, now);
        watermarks.marks.table / SECOND
    }

    #[test]
    fn a_row_is_late_by_its_own_partition_and_not_when_on_the_watermark() {
        let mut watermarks = two_partitions(false);
        assert_eq!(watermarks.marks.table, 45 * SECOND);
        assert_eq!(watermarks.judge(0, 95 * SECOND, NOW), Verdict::OnTime);
        assert_eq!(watermarks.judge(0, 95 * SECOND - 1, NOW), Verdict::Late(95 * SECOND));
        assert_eq!(watermarks.judge(1, 46 * SECOND, NOW), Verdict::OnTime);
    }

    #[test]
    fn a_wrong_clock_cannot_drag_the_watermark() {
        let mut watermarks = two_partitions(false);
        assert_eq!(watermarks.judge(1, 1000 * SECOND, 60 * SECOND), Verdict::FarAhead);
        assert_eq!(watermarks.judge(1, 120 * SECOND, 60 * SECOND), Verdict::OnTime);
        assert_eq!(step(&mut watermarks, 1, &[], [Empty; 2]), 55);
    }

    #[test]
    fn only_a_partition_known_to_be_caught_up_goes_quiet() {
        for (backlog, expected) in [(Empty, 115), (Behind, 45), (Unknown, 45)] {
            let mut watermarks = two_partitions(false);
            assert_eq!(step(&mut watermarks, 9, &[(0, 110)], [Empty, backlog]), 45);
            assert_eq!(step(&mut watermarks, 10, &[(0, 120)], [Empty, backlog]), expected);
        }
    }

    #[test]
    fn a_quiet_table_stays_put_and_wakes_with_fresh_timeouts() {
        let mut watermarks = two_partitions(false);
        assert_eq!(step(&mut watermarks, 10, &[], [Empty; 2]), 95);
        assert_eq!(step(&mut watermarks, 600, &[], [Empty; 2]), 95);
        assert_eq!(step(&mut watermarks, 601, &[(0, 700)], [Empty; 2]), 95);
        assert_eq!(step(&mut watermarks, 605, &[(1, 101)], [Empty; 2]), 96);
    }

    #[test]
    fn a_quiet_table_can_follow_the_clock() {
        assert_eq!(step(&mut two_partitions(true), 20, &[], [Empty; 2]), NOW / SECOND + 15);
    }

    #[test]
    fn a_new_partition_starts_at_its_tables_watermark() {
        let mut watermarks = two_partitions(false);
        watermarks.begin(&[false, false, true], NOW);
        assert_eq!(watermarks.judge(2, 44 * SECOND, NOW), Verdict::Late(45 * SECOND));
    }

    #[test]
    fn a_partition_far_ahead_waits_for_one_with_a_backlog() {
        let mut watermarks = two_partitions(false);
        step(&mut watermarks, 1, &[(0, 200), (1, 60)], [Behind; 2]);
        assert_eq!(watermarks.held(&[Behind, Behind]), [true, false]);
        assert_eq!(watermarks.held(&[Behind, Empty]), [false, false]);
    }
}
