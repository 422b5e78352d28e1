//! One table's way into the graph: computes its columns, sets aside bad and late rows, and gives
//! the rest a watermark.

mod check;
mod figures;
mod follow;
mod lateness;
mod repeat;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use rayon::prelude::*;
use samestream_connectors::sink::Extent;
use samestream_connectors::source::{Acknowledgement, Backlog, Chunk, Demand, Source, Status};
use samestream_operators::Flow;
use samestream_operators::time::{END, MILLISECOND, START, Time, VALID};
use serde::{Deserialize, Serialize};

use super::TableCounts;
use super::archive::{Entry, Recorder};
use super::backfill::Backfilled;
use super::census::Census;
use super::health::Health;
use super::journal::Step;
use super::reference::{Reference, Version};
use super::rejects::{Provenance, Reject};
use super::watermarks::{Marks, Watermarks};
use crate::graph::{BadRowLimit, SourcePlan};
pub use check::{Checked, check, event_times, named, record_rows, without};
pub use lateness::{Limit, time_text};

/// A table's part of a checkpoint.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    /// Absent once the table has ended.
    pub position: Option<serde_json::Value>,
    marks: Marks,
    health: Health,
    /// The last that the operators were given.
    pub watermark: Option<Time>,
    /// Over the job's whole life.
    pub counts: TableCounts,
    pub archive: Option<Extent>,
    #[serde(default)]
    pub census: Census,
    #[serde(default)]
    pub backfilled: Option<Backfilled>,
    /// Of a reference table whose contents are kept.
    #[serde(default)]
    pub versions: Vec<Version>,
    #[serde(default)]
    pub is_refreshed: bool,
}

impl TableRecord {
    /// Whether the job has kept watermarks for the table's partitions.
    pub fn has_judged_rows(&self) -> bool {
        self.marks != Marks::default()
    }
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
    /// Whether a reference table has a new version in it, which may have no rows.
    pub has_version: bool,
}

pub struct Intake<'a> {
    pub plan: &'a SourcePlan,
    /// Absent once the table has ended.
    source: Option<Box<dyn Source>>,
    /// From a source that has ended.
    last_acknowledgement: Option<Acknowledgement>,
    pub status: Status,
    pub counts: TableCounts,
    /// How many rows failed each of the plan's checks.
    failed_checks: Vec<u64>,
    busy: Duration,
    /// The counts and watermark of the checkpoint that the run began from.
    before: (TableCounts, Option<Time>),
    pub recorder: Option<Recorder<'a>>,
    reference: Option<Reference>,
    /// Kept only where a checkpoint or an edit needs it.
    pub census: Option<Census>,
    backfilled: Option<Backfilled>,
    /// Until the driver has taken note.
    pub has_left_backfill: bool,
    pub max_bad_rows: Option<BadRowLimit>,
    pub limit: Limit,
    /// Where a live job would stand after the rows so far, if the limit needs it.
    pub live_watermark: Time,
    watermarks: Option<Watermarks>,
    pub health: Health,
    pub watermark: Time,
    moved_ms: Option<i64>,
    warnings: figures::Warnings,
    /// Empty but in a recovery.
    ahead: Vec<repeat::Ahead>,
}

impl<'a> Intake<'a> {
    pub fn new(plan: &'a SourcePlan, source: Option<Box<dyn Source>>, record: TableRecord) -> Self {
        let status = source
            .as_ref()
            .map_or(Status { caught_up: true, ended: true, ..Status::default() }, |source| source.status());
        let mut intake = Self {
            plan,
            source,
            last_acknowledgement: None,
            status,
            counts: TableCounts::default(),
            failed_checks: vec![0; plan.checks.len()],
            busy: Duration::ZERO,
            before: (record.counts, record.watermark),
            recorder: None,
            reference: None,
            census: None,
            backfilled: record.backfilled,
            has_left_backfill: false,
            max_bad_rows: plan.max_bad_rows,
            limit: Limit::None,
            live_watermark: START,
            watermarks: None,
            health: record.health,
            watermark: START,
            moved_ms: None,
            warnings: figures::Warnings::default(),
            ahead: Vec::new(),
        };
        intake.go_live(record.marks);
        intake
    }

    /// A source is live once it has partitions, which after a backfill start at its cutover.
    fn go_live(&mut self, marks: Marks) {
        let Some(timing) = self.plan.timing.filter(|_| self.watermarks.is_none()) else { return };
        if !self.status.partitions.is_empty() {
            let given = self.status.floor.max(self.before.1).unwrap_or(START).max(self.watermark);
            self.watermarks.insert(Watermarks::new(timing, marks)).raise(given);
        }
    }

    /// Takes what the source has, and notes how it stands afterwards.
    fn fetch(&mut self, demand: &Demand) -> Result<Option<Vec<Chunk>>> {
        let Some(source) = &mut self.source else { return Ok(None) };
        let chunks = source.poll(demand)?;
        let before = std::mem::replace(&mut self.status, source.status());
        self.has_left_backfill |= before.partitions.is_empty() && !self.status.partitions.is_empty();
        self.go_live(Marks::default());
        Ok(Some(chunks))
    }

    pub fn record(&self) -> Result<TableRecord> {
        Ok(TableRecord {
            position: self.source.as_ref().map(|source| source.position()).transpose()?,
            marks: self.watermarks.as_ref().map(|watermarks| watermarks.marks.clone()).unwrap_or_default(),
            health: self.health.clone(),
            watermark: self.before.1.max(Some(self.watermark)),
            counts: self.before.0.plus(self.counts),
            archive: self.recorder.as_ref().map_or(Ok(None), Recorder::extent)?,
            census: self.census.clone().unwrap_or_default(),
            backfilled: self.backfilled,
            versions: self.versions(),
            is_refreshed: self.plan.refresh.is_some(),
        })
    }

    /// What to do once a checkpoint holds the present record.
    pub fn acknowledgement(&mut self) -> Option<Acknowledgement> {
        self.last_acknowledgement.take().or_else(|| self.source.as_ref()?.acknowledgement())
    }

    /// Adds this table's flow to `delivery`. With `drain`, the table ends once it has caught up.
    pub fn read(&mut self, rows: usize, now_ms: i64, drain: bool, delivery: &mut Delivery) -> Result<()> {
        let began = Instant::now();
        let batches =
            self.poll(rows, now_ms, drain, delivery).with_context(|| format!("table `{}`", self.plan.name))?;
        self.busy += began.elapsed();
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
        let watermark = watermark.min(self.ceiling(&batches)).max(self.watermark);
        if std::mem::replace(&mut self.watermark, watermark) != watermark || self.moved_ms.is_none() {
            self.moved_ms = Some(now_ms);
        }
        self.note(&[], delivery);
        self.deliver(batches, delivery)
    }

    /// Ends the table's part of a step.
    fn deliver(&mut self, batches: Vec<RecordBatch>, delivery: &mut Delivery) -> Result<()> {
        if let Some(recorder) = &mut self.recorder {
            // The table's end is left out, since a later job may go on from these rows.
            let marked = self.watermarks.as_ref().map(|watermarks| watermarks.marks.table);
            let watermark = marked.or(self.plan.timing.and(Some(self.watermark)).filter(|&watermark| watermark < END));
            let written = recorder.end_step(&delivery.provenance, watermark);
            written.with_context(|| format!("the archive of table `{}`", self.plan.name))?;
        }
        if let Some((census, timing)) = self.census.as_mut().zip(self.plan.timing) {
            batches.iter().for_each(|batch| census.add(batch.column(timing.column)));
        }
        delivery.flows.push(Flow { batches, watermark: self.watermark });
        Ok(())
    }

    fn backlogs(&self) -> Vec<Backlog> {
        self.status.partitions.iter().map(|partition| partition.backlog).collect()
    }

    fn poll(&mut self, rows: usize, now_ms: i64, drain: bool, delivery: &mut Delivery) -> Result<Vec<RecordBatch>> {
        let held = self.watermarks.as_ref().map(|watermarks| watermarks.held(&self.backlogs())).unwrap_or_default();
        let Some(chunks) = self.fetch(&Demand { rows, held: &held, now_ms })? else { return Ok(Vec::new()) };
        self.note(&chunks, delivery);
        let (batches, backlogs) = (self.admit(chunks, now_ms, delivery)?, self.backlogs());
        if self.status.within_file == Some(false) {
            self.watermarks.iter_mut().for_each(Watermarks::end_file);
        }
        self.watermarks.iter_mut().for_each(|watermarks| watermarks.advance(&backlogs, now_ms * MILLISECOND));
        let ended = self.status.ended || (drain && self.status.caught_up);
        self.health.check(self.max_bad_rows, !backlogs.is_empty(), ended, &self.plan.name)?;
        self.last_acknowledgement = self.source.take_if(|_| ended).and_then(|source| source.acknowledgement());
        Ok(batches)
    }

    /// The chunks' rows that are neither bad nor late.
    fn admit(&mut self, chunks: Vec<Chunk>, now_ms: i64, delivery: &mut Delivery) -> Result<Vec<RecordBatch>> {
        let (plan, floor, first) =
            (self.plan, self.watermarks.is_none().then_some(self.watermark), delivery.provenance.len());
        let is_archived = self.recorder.is_some();
        let check = |(index, mut chunk)| {
            let entry = is_archived.then(|| Entry::take(&mut chunk, first + index, plan)).transpose()?;
            Ok(Checked { entry, ..check(plan, chunk, first + index, floor)? })
        };
        let checked: Vec<_> = chunks.into_par_iter().enumerate().map(check).collect::<Result<_>>()?;

        if let Some(watermarks) = &mut self.watermarks {
            let mut read = vec![false; self.status.partitions.len()];
            checked.iter().for_each(|chunk| read[chunk.partition] = true);
            watermarks.begin(&read, now_ms * MILLISECOND);
            watermarks.by_file = self.status.within_file.is_some();
        }
        let mut batches = Vec::new();
        for mut chunk in checked {
            self.count(&chunk);
            batches.push(self.judge(&mut chunk, now_ms, &mut delivery.rejects)?);
            if let Some((recorder, mut entry)) = self.recorder.as_mut().zip(chunk.entry) {
                chunk.unreadable.iter().for_each(|(row, reject)| entry.note_unreadable(*row, reject.reason()));
                recorder.add(entry, now_ms);
            }
            delivery.rejects.extend(chunk.unreadable.into_iter().map(|(_, reject)| reject).chain(chunk.late));
            delivery.provenance.push(chunk.provenance);
        }
        Ok(batches)
    }

    fn count(&mut self, chunk: &Checked) {
        let rows = (chunk.provenance.rows.num_rows() - chunk.tombstones - chunk.skipped) as u64;
        let unreadable = chunk.unreadable.len() as u64;
        let first_readable = record_rows(&chunk.batch).next().unwrap_or(usize::MAX);
        let leading = chunk.unreadable.iter().filter(|(row, _)| *row < first_readable).count() as u64;
        let example = || chunk.unreadable.first().map(|(_, reject)| reject.summary(self.plan.shows_payloads));
        self.health.count(rows, unreadable, leading, example);
        self.counts.rows += rows;
        self.counts.unreadable += unreadable;
        self.counts.late += chunk.late.len() as u64;
        self.counts.admitted += chunk.admitted as u64;
        self.counts.tombstones += chunk.tombstones as u64;
        // By the reason, which is all that an archive has kept of a failed check.
        for (check, failed) in self.plan.checks.iter().zip(&mut self.failed_checks) {
            let own = chunk.unreadable.iter().filter(|(_, reject)| reject.reason().starts_with(&check.reason));
            *failed += own.count() as u64;
        }
    }
}
