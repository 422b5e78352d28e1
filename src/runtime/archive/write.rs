//! Writes a table's archive.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Int32Array, Int64Array, ListBuilder, RecordBatch,
    StringViewArray, StringViewBuilder, TimestampMicrosecondArray, UInt32Array, new_null_array,
};
use arrow::compute::{nullif, take};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use itertools::Itertools;
use rayon::prelude::*;
use samestream_connectors::files::Format;
use samestream_connectors::sink::{Extent, FileLayout, FileSink, Occasion, Seal, Sink, Writer};
use samestream_connectors::source::{Chunk, Fault, Records};
use samestream_connectors::storage::Location;
use samestream_operators::time::{DAY, MILLISECOND, Time, VALID};

use super::{ACCEPTED, ADMITTED, DATE, EVENT_TIME_KEY, LATE, TOMBSTONE, UNREADABLE, VERSION, VERSION_KEY, own_fields};
use crate::graph::{ArchivePlan, Dating, SourcePlan};
use crate::runtime::intake::{event_times, named, without};
use crate::runtime::rejects::Provenance;

/// One chunk's records, with every declared column and what has been decided about them.
pub struct Entry {
    rows: RecordBatch,
    /// The chunk's place in its step.
    chunk: usize,
    /// The records that did not decode, and so have no values.
    blank: Vec<usize>,
    undecoded: Vec<(usize, Vec<String>)>,
    tombstones: Vec<usize>,
    /// The records that are left out.
    skipped: Vec<usize>,
    /// Each with its decision and reason.
    set_aside: Vec<(usize, &'static str, String)>,
    pub admitted: Vec<(usize, Time)>,
}

/// A column with `values` at the rows `places`, and NULL elsewhere.
fn sparse(rows: usize, places: impl Iterator<Item = usize>, values: ArrayRef) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), rows));
    }
    let mut indices = vec![None; rows];
    places.zip(0..).for_each(|(row, index)| indices[row] = Some(index));
    Ok(take(&values, &UInt32Array::from(indices), None)?)
}

impl Entry {
    /// Leaves in the chunk only what the job reads.
    pub fn take(chunk: &mut Chunk, number: usize, plan: &SourcePlan) -> Result<Self> {
        let read = named(&chunk.rows, &plan.request.schema)?;
        let mut entry = Self {
            rows: std::mem::replace(&mut chunk.rows, read),
            chunk: number,
            blank: Vec::new(),
            undecoded: Vec::new(),
            tombstones: Vec::new(),
            skipped: Vec::new(),
            set_aside: Vec::new(),
            admitted: Vec::new(),
        };
        for (row, fault) in &mut chunk.faults {
            match fault {
                Fault::Unreadable(_) => entry.blank.push(*row),
                Fault::Tombstone => entry.tombstones.push(*row),
                Fault::Skipped => entry.skipped.push(*row),
                Fault::Undecoded(names) => entry.undecoded.push((*row, std::mem::take(names))),
                Fault::Late(reason) => entry.note_late(*row, reason),
                Fault::Admitted(time) => entry.admitted.push((*row, *time)),
            }
        }
        entry.blank.extend(&entry.tombstones);
        Ok(entry)
    }

    pub fn note_unreadable(&mut self, row: usize, reason: &str) {
        self.set_aside.push((row, UNREADABLE, reason.to_owned()));
    }

    pub fn note_late(&mut self, row: usize, reason: &str) {
        self.set_aside.push((row, LATE, reason.to_owned()));
    }

    /// The declared columns, with NULL for whatever did not decode.
    fn values(&self) -> Result<RecordBatch> {
        let rows = self.rows.num_rows();
        let column = |(field, column): (&FieldRef, &ArrayRef)| {
            let own = self.undecoded.iter().filter(|(_, names)| names.contains(field.name())).map(|(row, _)| row);
            let mut lacks = None;
            own.chain(&self.blank).for_each(|&row| lacks.get_or_insert_with(|| vec![false; rows])[row] = true);
            lacks.map_or(Ok(column.clone()), |lacks| nullif(column, &BooleanArray::from(lacks)))
        };
        let columns = self.rows.schema_ref().fields().iter().zip(self.rows.columns()).map(column);
        Ok(RecordBatch::try_new(self.rows.schema(), columns.try_collect()?)?)
    }

    /// Each row's event time, if it has one, though this job may not use it.
    fn times(&self, values: &RecordBatch, dating: Option<&Dating>) -> Result<Vec<Option<Time>>> {
        let mut times =
            dating.map_or_else(|| Ok(vec![None; values.num_rows()]), |dating| event_times(dating, values))?;
        self.blank.iter().for_each(|&row| times[row] = None);
        self.admitted.iter().for_each(|&(row, time)| times[row] = Some(time));
        Ok(times)
    }

    /// Topic, partition, offset and position.
    fn positions(&self, records: &dyn Records) -> [ArrayRef; 4] {
        let (rows, null) = (self.rows.num_rows(), |data_type| new_null_array(&data_type, self.rows.num_rows()));
        match records.partition() {
            Some((topic, partition)) => [
                Arc::new(StringViewArray::from_iter_values(repeat_n(topic, rows))),
                Arc::new(Int32Array::from_value(partition, rows)),
                Arc::new((0..rows).map(|row| records.offset(row)).collect::<Int64Array>()),
                null(DataType::Utf8View),
            ],
            None => {
                let positions = StringViewArray::from_iter_values((0..rows).map(|row| records.position(row)));
                [null(DataType::Utf8View), null(DataType::Int32), null(DataType::Int64), Arc::new(positions)]
            }
        }
    }

    /// Decision and reason.
    fn decisions(&self) -> Result<[ArrayRef; 2]> {
        let mut decisions = vec![ACCEPTED; self.rows.num_rows()];
        self.tombstones.iter().for_each(|&row| decisions[row] = TOMBSTONE);
        self.admitted.iter().for_each(|&(row, _)| decisions[row] = ADMITTED);
        self.set_aside.iter().for_each(|&(row, decision, _)| decisions[row] = decision);
        let reasons = StringViewArray::from_iter_values(self.set_aside.iter().map(|(.., reason)| reason));
        let reasons = sparse(decisions.len(), self.set_aside.iter().map(|(row, ..)| *row), Arc::new(reasons))?;
        Ok([Arc::new(StringViewArray::from_iter_values(decisions)), reasons])
    }

    /// The columns that would not decode, and the payload of each row that has any or was set aside.
    fn originals(&self, records: &dyn Records) -> Result<[ArrayRef; 2]> {
        let (rows, mut names) = (self.rows.num_rows(), ListBuilder::new(StringViewBuilder::new()));
        self.undecoded.iter().for_each(|(_, own)| names.append_value(own.iter().map(Some)));
        let undecoded = || self.undecoded.iter().map(|(row, _)| *row);
        let kept = || undecoded().chain(self.set_aside.iter().map(|(row, ..)| *row));
        let payloads: BinaryArray = kept().map(|row| records.payload(row)).collect_vec().into_iter().collect();
        Ok([sparse(rows, undecoded(), Arc::new(names.finish()))?, sparse(rows, kept(), Arc::new(payloads))?])
    }
}

pub struct Recorder<'a> {
    dating: Option<&'a Dating>,
    schema: SchemaRef,
    sink: FileSink,
    /// Of the step in hand.
    entries: Vec<Entry>,
    /// When that step was read.
    now_ms: i64,
}

impl<'a> Recorder<'a> {
    pub fn open(
        (source, plan): (&'a SourcePlan, &ArchivePlan),
        folder: Location,
        writer: Writer,
        buffer_bytes: usize,
    ) -> Result<Self> {
        let declared = plan.request.schema.fields().iter().map(|field| field.as_ref().clone());
        let fields = declared.chain(own_fields()).collect_vec();
        let usual = FileLayout::new(Format::Parquet);
        let layout = FileLayout {
            partition_by: vec![fields.len() - 1],
            rollover: source.request.options.duration(ArchivePlan::ROLLOVER)?.unwrap_or(usual.rollover),
            ends_together: true,
            // Readers refuse a file that lies beside the folders.
            folder_if_empty: format!("{DATE}=1970-01-01/"),
            ..usual
        };
        let event_time = source.event_time.iter().map(|id| (EVENT_TIME_KEY.to_owned(), id.clone()));
        let footer: HashMap<_, _> = event_time.chain([(VERSION_KEY.to_owned(), VERSION.to_owned())]).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, footer));
        let sink = FileSink::open(folder, layout, &schema, writer, buffer_bytes)?.probed()?;
        Ok(Self { dating: source.dating.as_deref(), schema, sink, entries: Vec::new(), now_ms: 0 })
    }

    pub fn add(&mut self, entry: Entry, now_ms: i64) {
        self.entries.push(entry);
        self.now_ms = now_ms;
    }

    /// Writes the step's entries. `watermark` is absent if the table feeds no time-based step.
    pub fn end_step(&mut self, provenance: &[Provenance], watermark: Option<Time>) -> Result<()> {
        let (dating, schema, now) = (self.dating, &self.schema, self.now_ms * MILLISECOND);
        let watermark = watermark.map(|watermark| watermark.max(VALID.start));
        let instants = |times: Vec<Option<Time>>| Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC"));
        let batch = |entry: Entry| {
            let (values, records) = (entry.values()?, &*provenance[entry.chunk].records);
            let times = entry.times(&values, dating)?;
            let dates = times.iter().map(|time| time.unwrap_or(now).div_euclid(DAY) as i32);
            let dates: ArrayRef = Arc::new(Date32Array::from_iter_values(dates));
            let times: [ArrayRef; 2] = [instants(times), instants(vec![watermark; values.num_rows()])];
            let (positions, decisions) = (entry.positions(records), entry.decisions()?);
            let columns = [values.columns(), &positions, &decisions, &times, &entry.originals(records)?, &[dates]];
            without(RecordBatch::try_new(schema.clone(), columns.concat())?, entry.skipped)
        };
        let batches = std::mem::take(&mut self.entries).into_par_iter().map(batch).collect::<Result<_>>()?;
        self.sink.write(batches)
    }

    pub fn wants_checkpoint(&self, now_ms: i64) -> bool {
        self.sink.wants_checkpoint(now_ms)
    }

    /// A run that read no rows leaves an empty file, so that its archive can be replayed.
    pub fn seal(&mut self, occasion: Occasion) -> Result<Option<Seal>> {
        self.sink.seal(Occasion { finished: occasion.stopping, ..occasion })
    }

    pub fn extent(&self) -> Result<Option<Extent>> {
        self.sink.extent()
    }
}
