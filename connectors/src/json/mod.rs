//! JSON records, decoded straight into the columns that a job reads, and encoded from its results.
//!
//! The decoder is our own because arrow-json fails a whole batch for one bad row, turns 1.9 into 1,
//! and is several times slower.

pub(crate) mod column;
mod encode;
pub(crate) mod number;
pub(crate) mod object;
pub(crate) mod scan;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Fields, SchemaRef, TimeUnit};
use arrow::json::writer::{LineDelimited, WriterBuilder};
use itertools::Itertools;

use crate::format::spare::name_of;
use crate::options::is_nearly;
use crate::source::{Fault, Request, is_hidden};
use column::Column;
use object::Object;
use scan::{Problem, Scanner, problem};

/// The longest record, in any source.
pub const RECORD_BYTES: usize = 16 << 20;

pub type Faults = Vec<(usize, Fault)>;

pub struct Decoder {
    fields: Fields,
    empty: Object,
    seen: Vec<AtomicBool>,
    /// For each field, an undeclared one that has nearly its name.
    near: Vec<OnceLock<String>>,
    any_decoded: AtomicBool,
}

impl Decoder {
    /// For the first `columns` columns of the request.
    pub fn new(request: &Request, columns: usize) -> Result<Self> {
        let fields: Fields = request.schema.fields()[..columns].into();
        let mut empty = Object::new(&fields, request.timestamp_unit()?)?;
        let patterns = request.patterns()?;
        empty.columns.iter_mut().for_each(|column| column.follow(&patterns));
        let declared = request.declared.fields().iter().map(|field| field.name());
        empty.unread = declared.filter(|name| fields.find(name).is_none()).cloned().collect();
        let seen = fields.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { near: vec![OnceLock::new(); fields.len()], fields, empty, seen, any_decoded: AtomicBool::new(false) })
    }

    /// Every record gives a row, of NULLs if it has a fault. `None` is a tombstone.
    pub fn decode<'a>(
        &self,
        records: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
    ) -> Result<(Vec<ArrayRef>, Faults)> {
        let (mut object, mut faults, rows) = (self.empty.clone(), Vec::new(), records.len());
        object.columns.iter_mut().for_each(|column| column.reserve(rows));
        for (row, record) in records.enumerate() {
            let fault = match record.map(|text| read_record(&mut object, text, row)) {
                Some(Ok(())) => continue,
                Some(Err(problem)) if problem.path.is_empty() => Fault::Unreadable(problem.message),
                Some(Err(problem)) => {
                    Fault::Unreadable(format!("`{}`: {}", problem.path.iter().rev().join("."), problem.message))
                }
                None => Fault::Tombstone,
            };
            object.resize(row);
            object.resize(row + 1);
            faults.push((row, fault));
        }
        self.seen.iter().zip(&object.seen).filter(|(_, now)| **now).for_each(|(ever, _)| ever.store(true, Relaxed));
        for (field, near) in self.absent().filter(|(_, near)| near.get().is_none()) {
            near_miss(&object, field).map(|key| near.set(key));
        }
        self.any_decoded.fetch_or(faults.len() < rows, Relaxed);
        Ok((object.finish()?, faults))
    }

    /// `schema` has the decoder's columns.
    pub fn decode_one(&self, schema: &SchemaRef, record: &[u8]) -> Result<(RecordBatch, Faults)> {
        let (columns, faults) = self.decode([Some(record)].into_iter())?;
        Ok((batch(schema, columns, 1)?, faults))
    }

    /// A field that the job reads and this record lacks, and the undeclared one with nearly its name that it has.
    pub fn misspelt(&self, record: &[u8]) -> Option<(&String, String)> {
        let mut object = self.empty.clone();
        read_record(&mut object, record, 0).ok()?;
        let lacking = self.fields.iter().zip(&object.seen).filter(|(field, seen)| !**seen && name_of(field).is_none());
        lacking.map(|(field, _)| field.name()).find_map(|field| Some((field, near_miss(&object, field)?)))
    }

    fn absent(&self) -> impl Iterator<Item = (&String, &OnceLock<String>)> {
        let unseen = (0..self.fields.len()).filter(|&column| !self.seen[column].load(Relaxed));
        unseen.map(|column| (self.fields[column].name(), &self.near[column])).filter(|(name, _)| !is_hidden(name))
    }

    /// For the summary: a field that never appears is more likely misspelt than always NULL.
    pub fn notes(&self) -> Vec<String> {
        let note = |(field, near): (&String, &OnceLock<String>)| {
            let help = near.get().map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            format!("no row had the field `{field}`, so it was NULL throughout{help}")
        };
        self.absent().filter(|_| self.any_decoded.load(Relaxed)).map(note).collect()
    }

    /// For when every row has been read.
    pub fn check_spelling(&self) -> Result<()> {
        match self.absent().find_map(|(field, near)| Some((field, near.get()?))) {
            Some((field, near)) => {
                bail!("no row has a field `{field}`; did you mean `{near}`? If they are different fields, declare both")
            }
            None => Ok(()),
        }
    }
}

fn near_miss(object: &Object, field: &str) -> Option<String> {
    object.strangers.iter().map(|key| String::from_utf8_lossy(key)).find(|key| is_nearly(key, field)).map(String::from)
}

#[inline]
fn read_record(object: &mut Object, text: &[u8], row: usize) -> Result<(), Problem> {
    if text.len() > RECORD_BYTES {
        return Err(problem(format!("the record is longer than {} MiB", RECORD_BYTES >> 20)));
    }
    let mut json = Scanner { text, at: 0 };
    if json.peek() != b'{' {
        return Err(json.expected("an object"));
    }
    object.read(&mut json, row)?;
    json.peek();
    if json.at < text.len() { Err(json.expected("the end of the record")) } else { Ok(()) }
}

/// Reads text values by the rules for JSON strings, so that all formats agree on what they mean.
pub fn from_text<'a>(
    values: impl Iterator<Item = Option<&'a str>>,
    to: &DataType,
    unit: Option<TimeUnit>,
) -> Result<(ArrayRef, Vec<(usize, String)>)> {
    Column::new(to, unit)?.fill(values)
}

pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// One line for each row.
pub fn encode_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    let builder =
        WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(std::sync::Arc::new(encode::BeyondJson));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}
