//! One table's way into the graph: computes its columns, sets aside bad and late rows, and gives
//! the rest a watermark.

mod repeat;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use rayon::prelude::*;
use samestream_connectors::source::{Acknowledgement, Backlog, Chunk, Demand, Fault, Source, Status};
use samestream_operators::Flow;
use samestream_operators::time::{END, MILLISECOND, START, Time, Times, VALID, tick_of};
use serde::{Deserialize, Serialize};

use super::TableCounts;
use super::health::Health;
use super::journal::Step;
use super::rejects::{Provenance, Reject};
use super::watermarks::{Marks, Verdict, Watermarks};
use crate::graph::{ORIGIN, SourcePlan};

const STALL_MS: i64 = 10_000;

/// A table's part of a checkpoint.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    /// Absent once the table has ended.
    pub position: Option<serde_json::Value>,
    marks: Marks,
    health: Health,
}

/// What all tables deliver in one step.
#[derive(Default)]
pub struct Delivery {
    pub flows: Vec<Flow>,
    /// By the high half of a row's origin.
    pub provenance: Vec<Provenance>,
    pub rejects: Vec<Reject>,
    /// Its entry in the journal, if the job keeps one.
    pub step: Option<Step>,
}

pub struct Intake<'a> {
    pub plan: &'a SourcePlan,
    /// Absent once the table has ended.
    source: Option<Box<dyn Source>>,
    /// From a source that has ended.
    last_acknowledgement: Option<Acknowledgement>,
    pub status: Status,
    pub counts: TableCounts,
    watermarks: Option<Watermarks>,
    pub health: Health,
    pub watermark: Time,
    moved_ms: Option<i64>,
    stalls_named: HashSet<String>,
    /// Empty but in a recovery.
    ahead: Vec<repeat::Ahead>,
}

/// A chunk whose rows can all be used.
struct Checked {
    partition: usize,
    batch: RecordBatch,
    received_ms: Option<Vec<i64>>,
    provenance: Provenance,
    unreadable: Vec<(usize, Reject)>,
    tombstones: usize,
}

fn record_rows(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    batch
        .column(batch.num_columns() - 1)
        .as_primitive::<UInt64Type>()
        .values()
        .iter()
        .map(|&origin| origin as u32 as usize)
}

fn without(batch: RecordBatch, rows: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    let mut keep = None;
    rows.into_iter().for_each(|row| keep.get_or_insert_with(|| vec![true; batch.num_rows()])[row] = false);
    Ok(keep.map_or(Ok(batch.clone()), |keep| filter_record_batch(&batch, &BooleanArray::from(keep)))?)
}

fn time_text(time: Time) -> String {
    chrono::DateTime::from_timestamp_micros(time).map_or_else(|| time.to_string(), |time| time.to_string())
}

impl<'a> Intake<'a> {
    pub fn new(plan: &'a SourcePlan, source: Option<Box<dyn Source>>, record: TableRecord) -> Self {
        let status = source
            .as_ref()
            .map_or(Status { caught_up: true, ended: true, ..Status::default() }, |source| source.status());
        let watermarks =
            plan.timing.filter(|_| !status.partitions.is_empty()).map(|timing| Watermarks::new(timing, record.marks));
        Self {
            plan,
            source,
            last_acknowledgement: None,
            status,
            counts: TableCounts::default(),
            watermarks,
            health: record.health,
            watermark: START,
            moved_ms: None,
            stalls_named: HashSet::new(),
            ahead: Vec::new(),
        }
    }

    pub fn record(&self) -> Result<TableRecord> {
        Ok(TableRecord {
            position: self.source.as_ref().map(|source| source.position()).transpose()?,
            marks: self.watermarks.as_ref().map(|watermarks| watermarks.marks.clone()).unwrap_or_default(),
            health: self.health.clone(),
        })
    }

    /// What to do once a checkpoint holds the present record.
    pub fn acknowledgement(&mut self) -> Option<Acknowledgement> {
        self.last_acknowledgement.take().or_else(|| self.source.as_ref()?.acknowledgement())
    }

    /// Adds this table's flow to `delivery`. With `drain`, the table ends once it has caught up.
    pub fn read(&mut self, rows: usize, now_ms: i64, drain: bool, delivery: &mut Delivery) -> Result<()> {
        let batches =
            self.poll(rows, now_ms, drain, delivery).with_context(|| format!("table `{}`", self.plan.name))?;
        let watermark = match &self.watermarks {
            _ if self.source.is_none() => END,
            Some(watermarks) => watermarks.marks.table,
            None => self
                .status
                .floor
                .filter(|floor| self.plan.timing.is_some() && VALID.contains(floor))
                .unwrap_or(START)
                .max(self.watermark),
        };
        if std::mem::replace(&mut self.watermark, watermark) != watermark || self.moved_ms.is_none() {
            self.moved_ms = Some(now_ms);
        }
        self.note(&[], delivery);
        delivery.flows.push(Flow { batches, watermark });
        Ok(())
    }

    fn backlogs(&self) -> Vec<Backlog> {
        self.status.partitions.iter().map(|partition| partition.backlog).collect()
    }

    fn poll(&mut self, rows: usize, now_ms: i64, drain: bool, delivery: &mut Delivery) -> Result<Vec<RecordBatch>> {
        let held = self.watermarks.as_ref().map(|watermarks| watermarks.held(&self.backlogs())).unwrap_or_default();
        let Some(source) = &mut self.source else { return Ok(Vec::new()) };
        let chunks = source.poll(&Demand { rows, held: &held, now_ms })?;
        self.status = source.status();
        self.note(&chunks, delivery);
        let (batches, backlogs) = (self.admit(chunks, now_ms, delivery)?, self.backlogs());
        if self.status.within_file == Some(false) {
            self.watermarks.iter_mut().for_each(Watermarks::end_file);
        }
        self.watermarks.iter_mut().for_each(|watermarks| watermarks.advance(&backlogs, now_ms * MILLISECOND));
        let ended = self.status.ended || (drain && self.status.caught_up);
        self.health.check(self.plan.max_bad_rows, !backlogs.is_empty(), ended, &self.plan.name)?;
        self.last_acknowledgement = self.source.take_if(|_| ended).and_then(|source| source.acknowledgement());
        Ok(batches)
    }

    /// The chunks' rows that are neither bad nor late.
    fn admit(&mut self, chunks: Vec<Chunk>, now_ms: i64, delivery: &mut Delivery) -> Result<Vec<RecordBatch>> {
        let (plan, floor, first) =
            (self.plan, self.watermarks.is_none().then_some(self.watermark), delivery.provenance.len());
        let check = |(index, chunk)| check(plan, chunk, first + index, floor);
        let checked: Vec<_> = chunks.into_par_iter().enumerate().map(check).collect::<Result<_>>()?;

        if let Some(watermarks) = &mut self.watermarks {
            let mut read = vec![false; self.status.partitions.len()];
            checked.iter().for_each(|chunk| read[chunk.partition] = true);
            watermarks.begin(&read, now_ms * MILLISECOND);
            watermarks.by_file = self.status.within_file.is_some();
        }
        let mut batches = Vec::new();
        for chunk in checked {
            self.count(&chunk);
            batches.push(self.judge(&chunk, now_ms, &mut delivery.rejects)?);
            delivery.rejects.extend(chunk.unreadable.into_iter().map(|(_, reject)| reject));
            delivery.provenance.push(chunk.provenance);
        }
        Ok(batches)
    }

    fn count(&mut self, chunk: &Checked) {
        let (rows, unreadable) =
            ((chunk.provenance.rows.num_rows() - chunk.tombstones) as u64, chunk.unreadable.len() as u64);
        let first_readable = record_rows(&chunk.batch).next().unwrap_or(usize::MAX);
        let leading = chunk.unreadable.iter().filter(|(row, _)| *row < first_readable).count() as u64;
        self.health.count(rows, unreadable, leading, || chunk.unreadable.first().map(|(_, reject)| reject.summary()));
        self.counts.rows += rows;
        self.counts.unreadable += unreadable;
        self.counts.tombstones += chunk.tombstones as u64;
        metrics::counter!("samestream_rows_in_total", "table" => self.plan.name.clone()).increment(rows);
    }

    /// Sets aside or admits the chunk's late rows.
    fn judge(&mut self, chunk: &Checked, now_ms: i64, rejects: &mut Vec<Reject>) -> Result<RecordBatch> {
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
        if !timing.admit_late || late.is_empty() {
            self.counts.late += late.len() as u64;
            for &(row, record, watermark) in &late {
                let reason = format!(
                    "late: its time {} is before the watermark {}",
                    time_text(times.at(row)),
                    time_text(watermark)
                );
                rejects.push(chunk.provenance.reject(record, reason)?);
            }
            return without(chunk.batch.clone(), late.into_iter().map(|(row, ..)| row));
        }
        self.counts.admitted += late.len() as u64;
        let tick = tick_of(column.data_type()).unwrap_or(1);
        let mut ticks: Vec<_> = times.iter().map(|time| time / tick).collect();
        late.into_iter().for_each(|(row, _, watermark)| ticks[row] = (watermark + tick - 1).div_euclid(tick));
        let mut columns = chunk.batch.columns().to_vec();
        columns[timing.column] = cast(&Int64Array::from(ticks), column.data_type())?;
        Ok(RecordBatch::try_new(chunk.batch.schema(), columns)?)
    }

    /// Names, once, whatever has held the watermark still for ten seconds while rows wait.
    pub fn report_stall(&mut self, now_ms: i64, waiting_rows: usize) {
        let stalled =
            waiting_rows > 0 && self.source.is_some() && self.moved_ms.is_some_and(|moved| now_ms - moved >= STALL_MS);
        let Some(watermarks) = self.watermarks.as_ref().filter(|_| stalled) else { return };
        let cause = match watermarks.holder().and_then(|partition| self.status.partitions.get(partition)) {
            None => {
                "it is quiet, and they wait for newer rows; with 'follow-clock' = 'true' the clock would release them"
                    .to_owned()
            }
            Some(partition) => match partition.backlog {
                Backlog::Unknown => format!("{} cannot be reached; check the broker", partition.name),
                Backlog::Some => format!(
                    "{} has records that bring no newer time, or do not arrive; check its leader, open transactions and event times",
                    partition.name
                ),
                Backlog::Empty => format!(
                    "{} brings no newer time; check its producers' clocks, or shorten 'idle-timeout' if it is silent",
                    partition.name
                ),
            },
        };
        if self.stalls_named.insert(cause.clone()) {
            tracing::warn!(
                "{waiting_rows} rows have waited {} s for the watermark of table `{}`: {cause}",
                STALL_MS / 1000,
                self.plan.name
            );
        }
    }
}

/// `floor` is the watermark that files promised for these rows.
fn check(plan: &SourcePlan, chunk: Chunk, number: usize, floor: Option<Time>) -> Result<Checked> {
    let Chunk { partition, rows, faults, received_ms, records } = chunk;
    let origins: ArrayRef =
        Arc::new(UInt64Array::from_iter_values((0..rows.num_rows() as u64).map(|row| (number as u64) << 32 | row)));
    let fields = [&rows.schema_ref().fields()[..], &[Field::new(ORIGIN, DataType::UInt64, true).into()]].concat();
    let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), [rows.columns(), &[origins]].concat())?;
    let batch = without(batch, faults.iter().map(|(row, _)| *row))?;
    let tombstones = faults.iter().filter(|(_, fault)| matches!(fault, Fault::Tombstone)).count();
    let mut unreadable: Vec<_> = faults
        .into_iter()
        .filter_map(|(row, fault)| if let Fault::Unreadable(reason) = fault { Some((row, reason)) } else { None })
        .collect();

    let mut failed = Vec::new();
    let batch = plan.compute.apply(&batch, &mut failed)?;
    unreadable.extend(failed.into_iter().filter_map(|failure| Some((failure.origin? as u32 as usize, failure.reason))));
    let flaws = flaws(plan, &batch);
    let records_of: Vec<_> = record_rows(&batch).take(flaws.last().map_or(0, |(row, _)| row + 1)).collect();
    let batch = without(batch, flaws.iter().map(|(row, _)| *row))?;
    unreadable.extend(flaws.into_iter().map(|(row, reason)| (records_of[row], reason)));

    if let Some((timing, floor)) = plan.timing.zip(floor).filter(|_| batch.num_rows() > 0) {
        let (min, _) = Times::of(batch.column(timing.column)).bounds();
        ensure!(
            min >= floor,
            "from {} on there are times before the least that the file's statistics give: write the file again",
            records.position(0)
        );
    }
    let provenance = Provenance { table: plan.name.clone(), records, rows };
    let unreadable = unreadable
        .into_iter()
        .map(|(row, reason)| Ok((row, provenance.reject(row, reason)?)))
        .collect::<Result<_>>()?;
    Ok(Checked { partition, batch, received_ms, provenance, unreadable, tombstones })
}

/// The rows that lack an event time or a `NOT NULL` column, in order.
fn flaws(plan: &SourcePlan, batch: &RecordBatch) -> Vec<(usize, String)> {
    let name = |column: usize| batch.schema_ref().field(column).name();
    let nulls = |column: usize| {
        batch.column(column).nulls().into_iter().flat_map(|nulls| (0..nulls.len()).filter(|&row| nulls.is_null(row)))
    };
    let mut flaws = Vec::new();
    if let Some(column) = plan.timing.map(|timing| timing.column) {
        flaws.extend(
            nulls(column).map(|row| (row, format!("it has no event time: `{}` is missing or null", name(column)))),
        );
        let times = Times::of(batch.column(column));
        let outside = times.iter().enumerate().filter(|(_, time)| !VALID.contains(time));
        flaws.extend(outside.map(|(row, _)| {
            (row, format!("its event time `{}` is outside the years 1 to 9999; is its unit right?", name(column)))
        }));
    }
    for &column in &plan.not_null {
        flaws.extend(nulls(column).map(|row| (row, format!("`{}` is NOT NULL, but is missing or null", name(column)))));
    }
    flaws.sort_by_key(|(row, _)| *row);
    flaws.dedup_by_key(|(row, _)| *row);
    flaws
}
