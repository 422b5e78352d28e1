//! An archive as a source, which repeats the live job's decisions.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use arrow::compute::max;
use arrow::datatypes::{Schema, SchemaRef, TimestampMicrosecondType};
use chrono::{NaiveDate, NaiveTime};
use itertools::Itertools;
use samestream_connectors::files::{FileSet, ParquetSet};
use samestream_connectors::format::spare;
use samestream_connectors::source::{Chunk, Demand, Fault, Opening, Records, Request, Source, Status};
use samestream_operators::time::{DAY, END, Time};

use super::{ACCEPTED, ADMITTED, LATE, TOMBSTONE, UNREADABLE};
use super::{DATE, DECISION, PAYLOAD, REASON, TIME, UNDECODED, WATERMARK};
use super::{EVENT_TIME_KEY, VERSION, VERSION_KEY, own_fields};
use crate::graph::SourcePlan;

/// What is read beside the job's columns, in the order of [`own_fields`].
const READ: [&str; 6] = [DECISION, REASON, TIME, WATERMARK, UNDECODED, PAYLOAD];

struct Archive {
    files: Box<dyn Source>,
    /// Of the columns that the job reads.
    schema: SchemaRef,
    include_late: bool,
    /// Whether its times are of the job's own event time.
    has_job_times: bool,
    watermark: Option<Time>,
    notes: Vec<String>,
}

/// Reads the request's columns, of at least the rows whose event time is within its `times`.
pub fn open(
    all: &FileSet,
    plan: &SourcePlan,
    request: &Request,
    include_late: bool,
    opening: &Opening,
) -> Result<Box<dyn Source>> {
    read(select(all, plan, include_late, &request.times)?, plan, request, include_late, opening)
}

/// The files of an archive that a replay needs.
pub struct Selected {
    pub files: ParquetSet,
    /// Whether their times are of the job's own event time.
    pub has_job_times: bool,
    pub notes: Vec<String>,
}

/// A table that feeds no time-based step has no late rows.
fn reads_late_rows(plan: &SourcePlan, include_late: bool) -> bool {
    include_late || plan.timing.is_none()
}

pub fn select(all: &FileSet, plan: &SourcePlan, include_late: bool, times: &Range<Time>) -> Result<Selected> {
    let include_late = reads_late_rows(plan, include_late);
    // An admitted row lies under the time that it was given, which is later than its own.
    let stored = times.start..if include_late { END } else { times.end };
    let mut files = all.in_folders(DATE, |date| day(&date).is_none_or(|day| overlap(&day, &stored))).into_parquet()?;
    let has_job_times = files.0.iter().all(|file| file.property(EVENT_TIME_KEY) == plan.event_time.as_deref());
    let mut notes = Vec::new();
    if !has_job_times && files.0.len() < all.count() {
        files = all.clone().into_parquet()?;
    }
    if files.0.len() < all.count() {
        notes.push(format!("the period leaves {} of its archive's {} files to read", files.0.len(), all.count()));
    }
    if !has_job_times && !include_late {
        notes.push("its archive was written with another event time, so admitted rows keep their own".into());
    }
    check(&files, plan, &mut notes)?;
    Ok(Selected { files, has_job_times, notes })
}

pub fn read(
    Selected { files, has_job_times, notes }: Selected,
    plan: &SourcePlan,
    request: &Request,
    include_late: bool,
    opening: &Opening,
) -> Result<Box<dyn Source>> {
    let include_late = reads_late_rows(plan, include_late);
    let (schema, own) = (request.schema.clone(), own_fields());
    let own = own.into_iter().filter(|field| READ.contains(&field.name().as_str())).map(Arc::new);
    let stored = Arc::new(Schema::new(schema.fields().iter().cloned().chain(own).collect_vec()));
    let time = if has_job_times && !include_late { stored.index_of(TIME).ok() } else { request.time };
    let request = Request { schema: stored, time, ..request.clone() };
    let files = files.open(&request, opening)?;
    Ok(Box::new(Archive { files, schema, include_late, has_job_times, watermark: None, notes }))
}

fn day(date: &str) -> Option<Range<Time>> {
    let start = date.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().timestamp_micros();
    Some(start..start + DAY)
}

fn overlap(left: &Range<Time>, right: &Range<Time>) -> bool {
    left.start < right.end && right.start < left.end
}

fn check(ParquetSet(files): &ParquetSet, plan: &SourcePlan, notes: &mut Vec<String>) -> Result<()> {
    for file in files {
        let version = file.property(VERSION_KEY);
        let version = version.with_context(|| format!("{} is no file of an archive: move it away", file.name()))?;
        ensure!(version == VERSION, "{} has version {version} of the archive's format, not {VERSION}", file.name());
    }
    for name in plan.request.schema.fields().iter().map(|field| field.name()) {
        let lacking = files.iter().filter(|file| !file.has_column(name)).collect_vec();
        let Some(first) = lacking.first().map(|file| file.name()) else { continue };
        ensure!(lacking.len() < files.len(), "`{name}` was not declared when its archive was written, from {first} on");
        let (count, all) = (lacking.len(), files.len());
        notes.push(format!("`{name}` was NULL in {count} of {all} files that lack it, such as {first}"));
    }
    Ok(())
}

/// A row's place in the archive, and the payload that it keeps.
struct Kept {
    places: Box<dyn Records>,
    payloads: BinaryArray,
}

impl Records for Kept {
    fn position(&self, row: usize) -> String {
        self.places.position(row)
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        self.payloads.is_valid(row).then(|| self.payloads.value(row).to_vec())
    }
}

impl Archive {
    fn restore(&mut self, chunk: Chunk) -> Result<Chunk> {
        let width = self.schema.fields().len();
        let [decisions, reasons, times, watermarks, undecoded, payloads] = &chunk.rows.columns()[width..] else {
            bail!("the archive's own columns were not read");
        };
        let (reasons, undecoded) = (reasons.as_string_view(), undecoded.as_list::<i32>());
        let times = times.as_primitive::<TimestampMicrosecondType>();
        let lacked = |row: usize, decided: Option<Fault>| {
            let names = undecoded.value(row);
            let fields =
                names.as_string_view().iter().flatten().filter_map(|name| self.schema.field_with_name(name).ok());
            let (spare, needed): (Vec<_>, Vec<_>) = fields.partition(|field| spare::name_of(field).is_some());
            match needed.first().map(|field| field.name()) {
                Some(name) => Some(Fault::Unreadable(format!("`{name}` would not decode when the row was archived"))),
                None if spare.is_empty() => decided,
                None => decided.or(Some(Fault::Undecoded(spare.iter().map(|field| field.name().clone()).collect()))),
            }
        };
        let mut faults = chunk.faults;
        for (row, decision) in decisions.as_string_view().iter().enumerate() {
            let decided = match decision.unwrap_or_default() {
                ACCEPTED => None,
                ADMITTED | LATE if self.include_late => None,
                ADMITTED => self.has_job_times.then(|| Fault::Admitted(times.value(row))),
                LATE => Some(Fault::Late(reasons.value(row).to_owned())),
                UNREADABLE => Some(Fault::Unreadable(reasons.value(row).to_owned())),
                TOMBSTONE => Some(Fault::Tombstone),
                other => bail!("{} has the unknown decision '{other}'", chunk.records.position(row)),
            };
            if let Some(fault) = if undecoded.is_valid(row) { lacked(row, decided) } else { decided } {
                faults.push((row, fault));
            }
        }
        faults.sort_by_key(|(row, _)| *row);
        faults.dedup_by_key(|(row, _)| *row);
        self.watermark = self.watermark.max(max(watermarks.as_primitive::<TimestampMicrosecondType>()));
        let records = Box::new(Kept { places: chunk.records, payloads: payloads.as_binary().clone() });
        let rows: RecordBatch = chunk.rows.project(&(0..width).collect_vec())?;
        Ok(Chunk { partition: 0, rows, faults, received_ms: None, records })
    }
}

impl Source for Archive {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        self.files.poll(demand)?.into_iter().map(|chunk| self.restore(chunk)).collect()
    }

    fn status(&self) -> Status {
        let archived_watermark = self.watermark.filter(|_| self.has_job_times);
        Status { archived_watermark, notes: self.notes.clone(), ..self.files.status() }
    }

    fn position(&self) -> Result<serde_json::Value> {
        self.files.position()
    }
}
