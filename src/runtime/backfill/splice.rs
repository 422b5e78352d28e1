//! A backfill and a live source, read as one: first the files' rows before the cutover, then the live ones from it on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use rayon::prelude::*;
use samestream_connectors::files::FileSet;
use samestream_connectors::source::{Acknowledgement, Chunk, Demand, Fault, Request, Signals, Source, Status};
use samestream_operators::time::{END, MILLISECOND, START, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::graph::{Dating, SourcePlan};
use crate::runtime::inputs::Input;
use crate::runtime::intake::{event_times, named};
use crate::runtime::setup::Setup;

const BEFORE_CUTOVER: &str = "late: its time is before the cutover, so it counts only if the backfill held it";
const UNDATED: &str = "it has no event time, which tells its side of the cutover";

/// The position of such a source.
#[derive(Clone, Serialize, Deserialize)]
pub struct Splice {
    pub cutover: Time,
    /// Absent once its files have been read.
    lake: Option<Lake>,
    live: Value,
    /// By the partitions' names.
    lanes: BTreeMap<String, Lane>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Lake {
    path: String,
    /// A lake grows, and only the files that were surveyed count.
    files: BTreeSet<u64>,
    position: Option<Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Lane {
    /// The last offset when the files were listed. They cannot hold a later record.
    end: Option<i64>,
    stage: Stage,
}

/// How far a partition's times have come.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Stage {
    /// All of it is the backfill's business, bad records too.
    #[default]
    BeforeCutover,
    /// Rows from before the cutover may still be on time.
    AtCutover,
    /// They are late from the end of the watched file in hand.
    Leaving,
    Past,
}

/// It is the cutover that says where the live source starts.
pub fn from_the_start(request: &Request) -> Request {
    let mut request = request.clone();
    request.options.values.retain(|key, _| !key.starts_with("scan.startup."));
    request
}

impl Splice {
    pub(super) fn new(
        cutover: Time,
        (path, files): (String, &FileSet),
        live: Value,
        ends: impl Iterator<Item = (String, Option<i64>)>,
    ) -> Self {
        let lanes = ends.map(|(name, end)| (name, Lane { end, ..Lane::default() })).collect();
        Self { cutover, lake: Some(Lake { path, files: files.ids(), position: None }), live, lanes }
    }

    /// `None` if the position is that of a source with no backfill.
    pub fn stored(position: &Value) -> Result<Option<Self>> {
        Ok(position.get("cutover").map(|_| Self::deserialize(position)).transpose()?)
    }

    pub fn has_files_left(&self) -> bool {
        self.lake.is_some()
    }

    /// The live source's part of a position, with or without a backfill.
    pub fn live_of(position: &Value) -> Result<Value> {
        Ok(Self::stored(position)?.map_or_else(|| position.clone(), |splice| splice.live))
    }

    /// It gives the columns of `delivered`: the job's, or its archive's.
    pub fn open(self, plan: &SourcePlan, delivered: &Request, setup: &Setup) -> Result<Box<dyn Source>> {
        let dating = super::dating(plan)?.clone();
        let has_time = dating.with_used.request.schema.fields().len() <= delivered.schema.fields().len();
        let read = from_the_start(if has_time { delivered } else { &dating.with_used.request });
        let open_lake = |lake: &Lake| {
            let files = FileSet::find(&lake.path, &read.options.variables)?.only(&lake.files);
            ensure!(files.count() == lake.files.len(), "some of its files have gone: put them back");
            let input = Input::of(files);
            // An archive keeps an admitted row under a later time than its own.
            let times = START..if matches!(input, Input::Archive(_)) { END } else { self.cutover };
            input.source(plan, &Request { times, ..read.clone() }, false, &setup.opening(lake.position.as_ref()))
        };
        let lake =
            self.lake.as_ref().map(|lake| open_lake(lake).with_context(|| format!("its backfill {}", lake.path)));
        Ok(Box::new(Spliced {
            lake: lake.transpose()?,
            live: setup.host.source(plan.kind, &read, &setup.opening(Some(&self.live)))?,
            at: self,
            dating,
            is_timed: plan.timing.is_some(),
            delivered: delivered.schema.clone(),
            signals: setup.signals.clone(),
            lake_notes: Vec::new(),
        }))
    }
}

struct Spliced {
    lake: Option<Box<dyn Source>>,
    live: Box<dyn Source>,
    at: Splice,
    dating: Arc<Dating>,
    /// Whether the job itself has late rows, and sets aside those with no time.
    is_timed: bool,
    delivered: SchemaRef,
    signals: Arc<Signals>,
    lake_notes: Vec<String>,
}

/// What becomes of a record.
#[derive(Clone, Copy)]
enum Fate {
    Stays,
    Skipped,
    Late,
}

impl Lane {
    /// `passed` is the time at which rows from before the cutover become late.
    #[inline]
    fn fate(&mut self, chunk: &Chunk, row: usize, time: Option<Time>, (cutover, passed): (Time, Time)) -> Fate {
        let is_new = || chunk.records.offset(row) > self.end;
        match time {
            Some(time) if time >= cutover && self.stage == Stage::Past => Fate::Stays,
            Some(time) if time >= cutover => {
                // Only a log's records have a time of receipt, and they are judged one by one.
                let stage = match chunk.received_ms.as_ref().map(|received| received[row] * MILLISECOND) {
                    _ if time <= passed => Stage::AtCutover,
                    Some(received) if (0..=passed).contains(&received) => Stage::AtCutover,
                    Some(_) => Stage::Past,
                    None => Stage::Leaving,
                };
                self.stage = self.stage.max(stage);
                Fate::Stays
            }
            Some(_) if self.stage == Stage::Past || is_new() => Fate::Late,
            None if self.stage > Stage::BeforeCutover || is_new() => Fate::Stays,
            _ => Fate::Skipped,
        }
    }
}

impl Spliced {
    /// Marks the chunk's records that are not its side's to give.
    fn cut(&mut self, chunk: &mut Chunk, times: Vec<Option<Time>>, partition: Option<&str>) -> Result<()> {
        let (cutover, time_columns) = (self.at.cutover, &self.dating.alone.request.schema);
        let mut lane = partition.map(|name| self.at.lanes.entry(name.to_owned()).or_default());
        let (mut known, mut faults) = (std::mem::take(&mut chunk.faults).into_iter().peekable(), Vec::new());
        let edges = (cutover, cutover + self.dating.timing.delay);
        for (row, time) in times.into_iter().enumerate() {
            let own = known.peeking_take_while(|(at, _)| *at == row).last().map(|(_, fault)| fault);
            let is_blank = matches!(own, Some(Fault::Unreadable(_) | Fault::Tombstone));
            let time = time.filter(|_| match &own {
                Some(Fault::Undecoded(names)) => names.iter().all(|name| time_columns.index_of(name).is_err()),
                _ => !is_blank,
            });
            let fate = match &mut lane {
                Some(lane) => lane.fate(chunk, row, time, edges),
                None if time >= Some(cutover) => Fate::Skipped,
                None => Fate::Stays,
            };
            let fault = match fate {
                Fate::Skipped => Some(Fault::Skipped),
                Fate::Late if self.is_timed => Some(Fault::Late(BEFORE_CUTOVER.into())),
                // A replay of its archive would count a late row of such a table.
                Fate::Late => Some(Fault::Unreadable(BEFORE_CUTOVER.into())),
                Fate::Stays if time.is_none() && !is_blank && !self.is_timed => Some(Fault::Unreadable(UNDATED.into())),
                Fate::Stays => own,
            };
            faults.extend(fault.map(|fault| (row, fault)));
        }
        (chunk.faults, chunk.rows) = (faults, named(&chunk.rows, &self.delivered)?);
        Ok(())
    }
}

impl Source for Spliced {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        // In a poll of its own, so that the status after each is that of the side that gave its chunks.
        if let Some(lake) = self.lake.take_if(|lake| lake.status().ended) {
            (self.at.lake, self.lake_notes) = (None, lake.status().notes);
            self.signals.ring();
            return Ok(Vec::new());
        }
        let source = self.lake.as_mut().unwrap_or(&mut self.live);
        let (mut chunks, status, dating) = (source.poll(demand)?, source.status(), &*self.dating);
        let times: Vec<_> = chunks.par_iter().map(|chunk| event_times(dating, &chunk.rows)).collect::<Result<_>>()?;
        for (chunk, times) in chunks.iter_mut().zip(times) {
            let partition = status.partitions.get(chunk.partition).map(|partition| partition.name.as_str());
            self.cut(chunk, times, partition)?;
        }
        if status.within_file == Some(false) {
            let leaving = self.at.lanes.values_mut().filter(|lane| lane.stage == Stage::Leaving);
            leaving.for_each(|lane| lane.stage = Stage::Past);
        }
        Ok(chunks)
    }

    fn status(&self) -> Status {
        let cutover = self.at.cutover;
        let Some(lake) = &self.lake else {
            let live = self.live.status();
            return Status { floor: Some(cutover), notes: [&self.lake_notes[..], &live.notes].concat(), ..live };
        };
        let Status { floor, ended, progress, notes, .. } = lake.status();
        let floor = if ended { Some(cutover) } else { floor.map(|floor| floor.min(cutover)) };
        Status { floor, progress, notes, ..Status::default() }
    }

    fn position(&self) -> Result<Value> {
        let mut at = Splice { live: self.live.position()?, ..self.at.clone() };
        if let Some((lake, source)) = at.lake.as_mut().zip(self.lake.as_ref()) {
            lake.position = Some(source.position()?);
        }
        Ok(serde_json::to_value(at)?)
    }

    fn acknowledgement(&self) -> Option<Acknowledgement> {
        self.live.acknowledgement()
    }

    /// `position` is the live source's.
    fn end_at(&mut self, position: &Value) -> Result<()> {
        self.live.end_at(position)
    }
}
