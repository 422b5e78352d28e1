//! JSON records, decoded straight into the columns that a job reads, and encoded from its results.
//!
//! The decoder is our own because arrow-json fails a whole batch for one bad row, turns 1.9 into 1,
//! and is several times slower.

mod column;
mod encode;
mod number;
mod object;
mod scan;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Fields, SchemaRef, TimeUnit};
use arrow::json::writer::{LineDelimited, WriterBuilder};
use itertools::Itertools;

use crate::source::{Fault, Request};
use column::Column;
use object::Object;
use scan::{Problem, Scalar, Scanner, problem};

/// The longest record, in any source.
pub const RECORD_BYTES: usize = 16 << 20;

pub type Faults = Vec<(usize, Fault)>;

pub struct Decoder {
    fields: Fields,
    empty: Object,
    seen: Vec<AtomicBool>,
    any_decoded: AtomicBool,
}

impl Decoder {
    /// For the first `columns` columns of the request.
    pub fn new(request: &Request, columns: usize) -> Result<Self> {
        let fields: Fields = request.schema.fields()[..columns].into();
        let mut empty = Object::new(&fields, request.timestamp_unit()?)?;
        let declared = request.declared.fields().iter().map(|field| field.name());
        empty.unread = declared.filter(|name| fields.find(name).is_none()).cloned().collect();
        let seen = fields.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { fields, empty, seen, any_decoded: AtomicBool::new(false) })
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
        self.any_decoded.fetch_or(faults.len() < rows, Relaxed);
        Ok((object.finish()?, faults))
    }

    /// For the summary: a field that never appears is more likely misspelt than always NULL.
    pub fn notes(&self) -> Vec<String> {
        let absent = self
            .fields
            .iter()
            .zip(&self.seen)
            .filter(|(_, seen)| self.any_decoded.load(Relaxed) && !seen.load(Relaxed));
        absent.map(|(field, _)| format!("no row had the field `{}`, so it was NULL throughout", field.name())).collect()
    }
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
    let (mut column, mut failures) = (Column::new(to, unit)?, Vec::new());
    for (row, value) in values.enumerate() {
        if let Some(Err(problem)) = value.map(|text| column.push(&Scalar::Text(text.as_bytes().into()))) {
            column.resize(row);
            failures.push((row, problem.message));
        }
        column.resize(row + 1);
    }
    Ok((column.finish()?, failures))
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
        WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(std::sync::Arc::new(encode::NonFinite));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}
