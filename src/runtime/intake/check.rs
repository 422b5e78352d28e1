//! Computes a chunk's columns, and takes out the rows that cannot be used.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt64Type};
use samestream_connectors::source::{Chunk, Fault};
use samestream_operators::time::{Time, Times, VALID};
use samestream_operators::{SetAside, WEIGHT};

use super::lateness::retimed;
use crate::graph::{Dating, ORIGIN, SourcePlan};
use crate::runtime::archive::Entry;
use crate::runtime::rejects::{Provenance, Reject};

/// A chunk whose rows can all be used.
pub struct Checked {
    pub partition: usize,
    pub batch: RecordBatch,
    pub received_ms: Option<Vec<i64>>,
    pub provenance: Provenance,
    pub unreadable: Vec<(usize, Reject)>,
    pub tombstones: usize,
    pub skipped: usize,
    /// What an archive says of its rows: those that were late, and how many were admitted.
    pub late: Vec<Reject>,
    pub admitted: usize,
    /// For the table's archive, if that is being written.
    pub entry: Option<Entry>,
}

/// Adds the column that names each row's record: `number` is its chunk's place in the step.
fn with_origins(rows: &RecordBatch, number: usize) -> Result<RecordBatch> {
    let origins: ArrayRef =
        Arc::new(UInt64Array::from_iter_values((0..rows.num_rows() as u64).map(|row| (number as u64) << 32 | row)));
    let fields = [&rows.schema_ref().fields()[..], &[Field::new(ORIGIN, DataType::UInt64, true).into()]].concat();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), [rows.columns(), &[origins]].concat())?)
}

fn origins(batch: &RecordBatch) -> &[u64] {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values()
}

pub fn record_rows(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    origins(batch).iter().map(|&origin| origin as u32 as usize)
}

pub fn without(batch: RecordBatch, rows: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    let mut keep = None;
    rows.into_iter().for_each(|row| keep.get_or_insert_with(|| vec![true; batch.num_rows()])[row] = false);
    Ok(keep.map_or(Ok(batch.clone()), |keep| filter_record_batch(&batch, &BooleanArray::from(keep)))?)
}

/// Some columns of a wider reading.
pub fn named(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| rows.column_by_name(field.name()).cloned());
    let columns = columns.collect::<Option<_>>().context("a column was not read")?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Each record's event time, if it has one.
pub fn event_times(Dating { alone, .. }: &Dating, rows: &RecordBatch) -> Result<Vec<Option<Time>>> {
    let computed = alone.compute.apply(&with_origins(&named(rows, &alone.request.schema)?, 0)?, &mut Vec::new())?;
    let column = computed.column(alone.timing.context("the event time was not read")?.column);
    let mut times = vec![None; rows.num_rows()];
    for (row, (time, record)) in Times::of(column).iter().zip(record_rows(&computed)).enumerate() {
        times[record] = Some(time).filter(|time| column.is_valid(row) && VALID.contains(time));
    }
    Ok(times)
}

/// `floor` is the watermark that files promised for these rows.
pub fn check(plan: &SourcePlan, chunk: Chunk, number: usize, floor: Option<Time>) -> Result<Checked> {
    let Chunk { partition, rows, faults, received_ms, records } = chunk;
    let gone = faults.iter().filter(|(_, fault)| !matches!(fault, Fault::Admitted(_) | Fault::Undecoded(_)));
    let batch = without(with_origins(&rows, number)?, gone.map(|(row, _)| *row))?;
    let (mut unreadable, mut late, mut admitted) = (Vec::new(), Vec::new(), Vec::new());
    let (mut tombstones, mut skipped) = (0, 0);
    for (row, fault) in faults {
        match fault {
            Fault::Unreadable(reason) => unreadable.push((row, reason)),
            Fault::Late(reason) => late.push((row, reason)),
            Fault::Admitted(time) => admitted.push((row, time)),
            Fault::Tombstone => tombstones += 1,
            Fault::Skipped => skipped += 1,
            Fault::Undecoded(_) => {}
        }
    }

    let mut failed = Vec::new();
    let batch = plan.compute.apply(&batch, &mut failed)?;
    unreadable.extend(failed.into_iter().filter_map(|failure| Some((failure.origin? as u32 as usize, failure.reason))));
    let flaws = flaws(plan, &batch)?;
    let records_of: Vec<_> = record_rows(&batch).take(flaws.last().map_or(0, |(row, _)| row + 1)).collect();
    let batch = without(batch, flaws.iter().map(|(row, _)| *row))?;
    unreadable.extend(flaws.into_iter().map(|(row, reason)| (records_of[row], reason)));

    let batch = plan.timing.map_or(Ok(batch.clone()), |timing| retimed(&batch, timing.column, &admitted))?;
    if let Some((timing, floor)) = plan.timing.zip(floor).filter(|_| batch.num_rows() > 0) {
        let (min, _) = Times::of(batch.column(timing.column)).bounds();
        ensure!(
            min >= floor,
            "from {} on there are times before the least that the file's statistics give: write the file again",
            records.position(0)
        );
    }
    if is_taken_back(plan, &rows) {
        (unreadable, skipped) = (Vec::new(), rows.num_rows());
    }
    let provenance = Provenance { table: plan.name.clone(), records, rows };
    let unreadable = unreadable
        .into_iter()
        .map(|(row, reason)| Ok((row, provenance.reject(row, reason)?)))
        .collect::<Result<_>>()?;
    let late = late.into_iter().map(|(row, reason)| provenance.reject(row, reason)).collect::<Result<_>>()?;
    let admitted = admitted.len();
    Ok(Checked {
        partition,
        batch,
        received_ms,
        provenance,
        unreadable,
        tombstones,
        skipped,
        late,
        admitted,
        entry: None,
    })
}

/// Such rows were counted and reported with their own version.
fn is_taken_back(plan: &SourcePlan, rows: &RecordBatch) -> bool {
    let weights = plan.refresh.as_ref().and_then(|_| rows.column_by_name(WEIGHT));
    weights.is_some_and(|weights| weights.as_primitive::<Int64Type>().values().first() == Some(&-1))
}

/// The rows that fail a check or lack an event time, in order, each with its first flaw.
fn flaws(plan: &SourcePlan, batch: &RecordBatch) -> Result<Vec<(usize, String)>> {
    let name = |column: usize| batch.schema_ref().field(column).name();
    let nulls = |column: usize| {
        batch.column(column).nulls().into_iter().flat_map(|nulls| (0..nulls.len()).filter(|&row| nulls.is_null(row)))
    };
    let row_of = |origin: u64| origins(batch).partition_point(|&earlier| earlier < origin);
    let mut flaws = Vec::new();
    for check in &plan.checks {
        let mut errors = Vec::new();
        let failing = check.failing.apply(batch, &mut errors)?;
        flaws.extend(origins(&failing).iter().map(|&origin| (row_of(origin), check.reason.clone())));
        let flaw = |error: SetAside| Some((row_of(error.origin?), format!("{} ({})", check.reason, error.reason)));
        flaws.extend(errors.into_iter().filter_map(flaw));
    }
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
    flaws.sort_by_key(|(row, _)| *row);
    flaws.dedup_by_key(|(row, _)| *row);
    Ok(flaws)
}
