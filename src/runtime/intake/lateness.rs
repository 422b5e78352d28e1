//! What becomes of a table's late rows, and how far a replay lets its watermark go.

use anyhow::Result;
use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::cast;
use samestream_operators::time::{END, MILLISECOND, Time, Times, tick_of};

use super::{Checked, Intake, record_rows, without};
use crate::runtime::rejects::Reject;
use crate::runtime::watermarks::Verdict;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    None,
    /// Where a live job stands.
    At(Time),
    /// Where a live job would stand after the rows so far.
    CaughtUp,
}

pub fn time_text(time: Time) -> String {
    chrono::DateTime::from_timestamp_micros(time).map_or_else(|| time.to_string(), |time| time.to_string())
}

/// Gives some records, which are in order, other event times.
pub fn retimed(batch: &RecordBatch, column: usize, times: &[(usize, Time)]) -> Result<RecordBatch> {
    if times.is_empty() {
        return Ok(batch.clone());
    }
    let mut columns = batch.columns().to_vec();
    let tick = tick_of(columns[column].data_type()).unwrap_or(1);
    let time = |(own, record): (Time, usize)| {
        times.binary_search_by_key(&record, |(record, _)| *record).map_or(own, |found| times[found].1) / tick
    };
    let ticks: Vec<_> = Times::of(&columns[column]).iter().zip(record_rows(batch)).map(time).collect();
    columns[column] = cast(&Int64Array::from(ticks), columns[column].data_type())?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

impl Intake<'_> {
    /// Sets aside or admits the chunk's late rows.
    pub(super) fn judge(&mut self, chunk: &mut Checked, now_ms: i64, rejects: &mut Vec<Reject>) -> Result<RecordBatch> {
        let (Some(watermarks), Some(timing)) = (&mut self.watermarks, self.plan.timing) else {
            return Ok(chunk.batch.clone());
        };
        let (column, mut late) = (chunk.batch.column(timing.column), Vec::new());
        let times = Times::of(column);
        for (row, (time, record)) in times.iter().zip(record_rows(&chunk.batch)).enumerate() {
            let received_ms =
                chunk.received_ms.as_ref().map(|received| received[record]).filter(|&received| received >= 0);
            let verdict =
                watermarks.judge(chunk.partition, time, received_ms.unwrap_or(now_ms).min(now_ms) * MILLISECOND);
            self.health.note_clock(verdict == Verdict::FarAhead);
            if let Verdict::Late(watermark) = verdict {
                late.push((row, record, watermark));
            }
        }
        if !timing.admit_late {
            self.counts.late += late.len() as u64;
            for &(row, record, watermark) in &late {
                let reason = format!(
                    "late: its time {} is before the watermark {}",
                    time_text(times.at(row)),
                    time_text(watermark)
                );
                chunk.entry.iter_mut().for_each(|entry| entry.note_late(record, &reason));
                rejects.push(chunk.provenance.reject(record, reason)?);
            }
            return without(chunk.batch.clone(), late.into_iter().map(|(row, ..)| row));
        }
        self.counts.admitted += late.len() as u64;
        let tick = tick_of(column.data_type()).unwrap_or(1);
        let rounded_up = |time: Time| (time + tick - 1).div_euclid(tick) * tick;
        let admitted: Vec<_> = late.into_iter().map(|(_, record, watermark)| (record, rounded_up(watermark))).collect();
        chunk.entry.iter_mut().for_each(|entry| entry.admitted.clone_from(&admitted));
        retimed(&chunk.batch, timing.column, &admitted)
    }

    /// The most that the watermark may be, once these rows are delivered.
    pub(super) fn ceiling(&mut self, batches: &[RecordBatch]) -> Time {
        match (self.limit, self.plan.timing) {
            (Limit::At(watermark), _) => watermark,
            (Limit::CaughtUp, Some(timing)) => {
                let newest = batches.iter().filter(|batch| batch.num_rows() > 0);
                let newest = newest.map(|batch| Times::of(batch.column(timing.column)).bounds().1);
                let reached = self.status.archived_watermark.or_else(|| Some(newest.max()? - timing.delay));
                self.live_watermark = reached.into_iter().fold(self.live_watermark, Time::max);
                self.live_watermark
            }
            _ => END,
        }
    }
}
