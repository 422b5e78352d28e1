//! Reads a live source and its backfill once through, only to count their rows by time.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use samestream_connectors::files::FileSet;
use samestream_connectors::source::{Chunk, Demand, Interrupted, Request, Source, Status};
use samestream_operators::time::{DAY, END, HOUR, MILLISECOND, START, Time, Times};
use serde_json::Value;

use super::Standing;
use super::cutover::{Counts, LONGEST_PAUSE};
use super::splice::{self, Splice};
use crate::graph::{Dating, SourcePlan};
use crate::runtime::driver::IDLE_WAIT;
use crate::runtime::health::Health;
use crate::runtime::inputs::Input;
use crate::runtime::intake::{Checked, check, event_times, record_rows};
use crate::runtime::setup::Setup;
use crate::runtime::watermarks::{Marks, Verdict, Watermarks};

/// Larger steps gain nothing where there are no keys.
const MOST_STEP_ROWS: usize = 256 << 10;

pub struct Surveyor<'a> {
    pub plan: &'a SourcePlan,
    /// It is read with the columns that the job uses, so that the same rows are bad.
    pub dating: &'a Dating,
    pub setup: &'a Setup<'a>,
    pub wanted: Option<Time>,
}

/// One partition of the live source.
#[derive(Default)]
struct Lane {
    /// The first offset of each chunk that brought a newer time, with that time.
    rises: Vec<(Time, i64)>,
    first_offset: Option<i64>,
    last_offset: Option<i64>,
    first_time: Option<Time>,
    /// Of the rows that move the watermark.
    newest: Option<Time>,
}

impl Lane {
    fn note_offsets(&mut self, chunk: &Checked, newest: Option<Time>) {
        let (records, rows) = (&chunk.provenance.records, chunk.provenance.rows.num_rows());
        let Some(first) = (rows > 0).then(|| records.offset(0)).flatten() else { return };
        self.first_offset.get_or_insert(first);
        self.last_offset = records.offset(rows - 1);
        if newest > self.rises.last().map(|(time, _)| *time) {
            self.rises.extend(newest.map(|time| (time, first)));
        }
    }
}

/// A live source that has been read to its present end.
pub struct Log {
    source: Box<dyn Source>,
    start: Value,
    lanes: BTreeMap<usize, Lane>,
}

impl Log {
    /// It passes over the records before the cutover where it can, since retention may remove them
    /// while the files are read.
    pub fn splice(self, cutover: Time, path: String, files: &FileSet) -> Result<Splice> {
        let needed = |(partition, lane): (&usize, &Lane)| {
            lane.rises.iter().find(|(time, _)| *time >= cutover).map(|(_, offset)| (*partition, *offset))
        };
        let live = self.source.rewound(&self.lanes.iter().filter_map(needed).collect::<Vec<_>>())?;
        let partitions = self.source.status().partitions;
        let ends = self.lanes.iter().map(|(&partition, lane)| (partitions[partition].name.clone(), lane.last_offset));
        Ok(Splice::new(cutover, (path, files), live.unwrap_or(self.start), ends))
    }
}

impl Surveyor<'_> {
    /// Gives `visit` each step's chunks, with the greatest event time in each, and the clock's time.
    fn read(
        &self,
        source: &mut dyn Source,
        mut visit: impl FnMut(Vec<(Checked, Option<Time>)>, &Status, Time),
    ) -> Result<()> {
        let (setup, mut status) = (self.setup, Status::default());
        while !status.caught_up {
            ensure!(!setup.signals.stopping(), Interrupted);
            let (rows, now_ms) = (setup.budget.step_rows.min(MOST_STEP_ROWS), setup.clock.now_ms());
            let chunks = source.poll(&Demand { rows, held: &[], now_ms })?;
            status = source.status();
            if chunks.is_empty() && !status.caught_up && !status.partitions.is_empty() {
                setup.signals.wait(IDLE_WAIT);
            }
            let check = |chunk: Chunk| {
                let newest = event_times(self.dating, &chunk.rows)?.into_iter().flatten().max();
                Ok((check(&self.dating.with_used, chunk, 0, None)?, newest))
            };
            visit(chunks.into_par_iter().map(check).collect::<Result<_>>()?, &status, now_ms * MILLISECOND);
        }
        Ok(())
    }

    pub fn live(&self, standing: Option<&Standing>) -> Result<(Counts, Log)> {
        let request = splice::from_the_start(&self.dating.with_used.request);
        let mut source = self.setup.host.source(self.plan.kind, &request, &self.setup.opening(None))?;
        let start = source.position()?;
        standing.map(|standing| source.end_at(standing.position)).transpose()?;
        let ceiling = standing.and_then(|standing| standing.watermark);
        let mut counts = Counts::new(self.wanted.or(ceiling).unwrap_or(0), ceiling.unwrap_or(END));
        let mut lanes = BTreeMap::<usize, Lane>::new();
        let timing = self.dating.timing;
        let mut watermarks = Watermarks::new(timing, Marks::default());
        self.read(&mut *source, |chunks, status, now| {
            watermarks.begin(&vec![false; status.partitions.len()], now);
            watermarks.by_file = status.within_file.is_some();
            for (chunk, newest) in chunks {
                let lane = lanes.entry(chunk.partition).or_default();
                lane.note_offsets(&chunk, newest);
                let times = Times::of(chunk.batch.column(timing.column));
                counts.add_live(times.iter().zip(record_rows(&chunk.batch)).map(|(time, record)| {
                    let received = chunk.received_ms.as_ref().map(|received| received[record] * MILLISECOND);
                    let received = received.filter(|&received| received >= 0).unwrap_or(now).min(now);
                    let is_on_time = watermarks.judge(chunk.partition, time, received) == Verdict::OnTime;
                    lane.first_time.get_or_insert(time);
                    lane.newest = lane.newest.max(is_on_time.then_some(time));
                    (time, is_on_time)
                }));
            }
            if status.within_file == Some(false) {
                watermarks.end_file();
            }
        })?;
        let partitions = source.status().partitions;
        let trimmed = lanes.iter().filter(|(_, lane)| lane.first_offset > Some(0));
        counts.trimmed =
            trimmed.filter_map(|(&partition, lane)| Some((lane.first_time?, partitions[partition].name.clone()))).max();
        if standing.is_some() && ceiling.is_none() {
            // Later rows of the backfill may be among those that the job has yet to read.
            let reached = lanes.values().filter_map(|lane| lane.newest).min();
            counts.ceiling = reached.map_or(START, |newest| newest - timing.delay);
        }
        Ok((counts, Log { source, start, lanes }))
    }

    /// Statistics mostly spare it the rows from well before the live source's.
    pub fn lake(&self, input: &Input, counts: &mut Counts) -> Result<()> {
        let margin = if self.wanted.is_some() { LONGEST_PAUSE + DAY } else { HOUR };
        if let Some(oldest) = counts.live_oldest() {
            let mut near = counts.clone();
            let mut health = self.count_lake(input, oldest - margin, &mut near)?;
            if near.lake_oldest().is_some_and(|lake| lake < oldest) {
                *counts = near;
                return self.judge(input, &mut health);
            }
        }
        self.judge(input, &mut self.count_lake(input, START, counts)?)
    }

    fn count_lake(&self, input: &Input, from: Time, counts: &mut Counts) -> Result<Health> {
        let request = Request { times: from..END, ..self.dating.with_used.request.clone() };
        let (mut health, column) = (Health::default(), self.dating.timing.column);
        // What an archive calls late is still a row that it has.
        let mut source = input.source(self.plan, &request, true, &self.setup.replaying())?;
        self.read(&mut *source, |chunks, _, now| {
            for (chunk, _) in chunks {
                let (rows, unreadable) = (chunk.provenance.rows.num_rows() as u64, chunk.unreadable.len() as u64);
                let example = || chunk.unreadable.first().map(|(_, reject)| reject.summary(self.plan.shows_payloads));
                health.count(rows, unreadable, 0, example);
                counts.add_lake(Times::of(chunk.batch.column(column)).iter(), now);
            }
        })?;
        Ok(health)
    }

    /// As files are judged, but before any result is given. An archive's job went on past its bad rows.
    fn judge(&self, input: &Input, health: &mut Health) -> Result<()> {
        match input {
            Input::Archive(_) => Ok(()),
            _ => health.check(self.plan.max_bad_rows, false, true, &self.plan.name),
        }
    }
}
