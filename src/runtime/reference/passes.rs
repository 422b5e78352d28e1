//! A refreshed table as a source. For each version it makes one pass over the version before, to take
//! those rows back, and one over its own.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::Schema;
use itertools::Itertools;
use parking_lot::Mutex;
use samestream_connectors::source::{Chunk, Demand, Opening, Request, Signals, Source, Status};
use samestream_operators::time::{END, START, Time, VALID};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Reference, Shelf, Version};
use crate::graph::{Refresh, SourcePlan};

pub struct Timeline {
    pub versions: Vec<Version>,
    /// How far the tables that are joined to it have got. A live table's watermark follows that, and a replay
    /// holds later versions back until then.
    pub lead: Time,
    pub is_live: bool,
}

impl Timeline {
    pub fn shared(versions: Vec<Version>, is_live: bool) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { versions, lead: if is_live { START } else { END }, is_live }))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// How many have been made.
    passes: usize,
    within: Option<Value>,
}

struct Passes {
    timeline: Arc<Mutex<Timeline>>,
    shelf: Shelf,
    request: Request,
    signals: Arc<Signals>,
    memory_bytes: usize,
    passes: usize,
    reading: Option<Box<dyn Source>>,
    notes: Vec<String>,
}

pub(super) fn on_shelf(
    plan: &SourcePlan,
    shelf: &Shelf,
    timeline: &Arc<Mutex<Timeline>>,
    opening: &Opening,
) -> Result<Box<dyn Source>> {
    let Position { passes, within } = opening.position.map(Position::deserialize).transpose()?.unwrap_or_default();
    let mut source = Passes {
        timeline: timeline.clone(),
        shelf: shelf.clone(),
        request: plan.request.clone(),
        signals: opening.signals.clone(),
        memory_bytes: opening.memory_bytes,
        passes,
        reading: None,
        notes: Vec::new(),
    };
    // A first version that does not fit the table is refused before any work.
    if let Some(pass) = source.next().filter(|_| within.is_some() || passes == 0) {
        source.reading = Some(source.begin(&pass, within.as_ref())?);
    }
    Ok(Box::new(source))
}

/// The versions that are in force at any of `times`.
pub fn replayed(
    plan: &SourcePlan,
    (shelf, versions): (&Shelf, &[Version]),
    times: &Range<Time>,
    opening: &Opening,
) -> Result<(Box<dyn Source>, Reference)> {
    let first = versions.partition_point(|version| version.since <= times.start).saturating_sub(1);
    let end = versions.partition_point(|version| version.since < times.end).max(first + 1);
    let timeline = Timeline::shared(versions[first..end].to_vec(), false);
    Ok((on_shelf(plan, shelf, &timeline, opening)?, Reference { timeline, keeper: None }))
}

/// Gives the rows of a refreshed table as one version, which always applies. Any other source stays as it is.
pub fn always(plan: &SourcePlan, source: Box<dyn Source>) -> Box<dyn Source> {
    if plan.refresh.is_some() { Box::new(Always(source)) } else { source }
}

struct Always(Box<dyn Source>);

impl Source for Always {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        self.0.poll(demand)?.into_iter().map(|chunk| mark(chunk, VALID.start, 1)).collect()
    }

    fn status(&self) -> Status {
        self.0.status()
    }

    fn position(&self) -> Result<Value> {
        self.0.position()
    }
}

struct Pass {
    /// Of the version that is read.
    id: u64,
    since: Time,
    weight: i64,
}

fn mark(chunk: Chunk, since: Time, weight: i64) -> Result<Chunk> {
    let (schema, mut columns, rows) = chunk.rows.into_parts();
    columns.push(Arc::new(TimestampMicrosecondArray::from_value(since, rows)));
    columns.push(Arc::new(Int64Array::from_value(weight, rows)));
    let fields = schema.fields().iter().cloned().chain(Refresh::fields().map(Arc::new)).collect_vec();
    Ok(Chunk { rows: RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?, ..chunk })
}

impl Passes {
    fn next(&self) -> Option<Pass> {
        let versions = &self.timeline.lock().versions;
        let since = versions.get(self.passes.div_ceil(2))?.since;
        Some(Pass {
            id: versions[self.passes / 2].id,
            since,
            weight: if self.passes.is_multiple_of(2) { 1 } else { -1 },
        })
    }

    fn is_held(&self, pass: &Pass) -> bool {
        let timeline = self.timeline.lock();
        !timeline.is_live && self.passes > 0 && pass.since > timeline.lead
    }

    fn begin(&self, pass: &Pass, position: Option<&Value>) -> Result<Box<dyn Source>> {
        let opening = Opening { position, signals: &self.signals, memory_bytes: self.memory_bytes, replay: false };
        self.shelf.files(pass.id)?.open(&self.request, &opening)
    }
}

impl Source for Passes {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        let (mut chunks, mut rows) = (Vec::new(), 0);
        while let Some(pass) = self.next().filter(|pass| rows < demand.rows && !self.is_held(pass)) {
            let mut reading = self.reading.take().map_or_else(|| self.begin(&pass, None), Ok)?;
            for chunk in reading.poll(&Demand { rows: demand.rows - rows, ..*demand })? {
                rows += chunk.rows.num_rows();
                chunks.push(mark(chunk, pass.since, pass.weight)?);
            }
            let status = reading.status();
            if !status.ended {
                self.reading = Some(reading);
                break;
            }
            (self.passes, self.notes) = (self.passes + 1, status.notes);
        }
        Ok(chunks)
    }

    fn status(&self) -> Status {
        let (next, timeline) = (self.next(), self.timeline.lock());
        let ended = next.is_none() && (!timeline.is_live || timeline.lead == END);
        Status {
            floor: Some(next.as_ref().map_or(timeline.lead, |pass| pass.since)),
            caught_up: next.is_none(),
            ended,
            progress: Some((self.passes as u64, 2 * timeline.versions.len() as u64 - 1)),
            notes: self.notes.clone(),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<Value> {
        let within = self.reading.as_ref().map(|reading| reading.position()).transpose()?;
        Ok(serde_json::to_value(Position { passes: self.passes, within })?)
    }
}

/// Whether a position is that of a refreshed table that has given all of so many versions.
pub fn is_through(position: &Value, versions: usize) -> bool {
    Position::deserialize(position).is_ok_and(|position| position.passes + 1 == 2 * versions)
}
