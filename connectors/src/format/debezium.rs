//! Debezium's envelope around a database's changes. Each change gives one row: the row after it,
//! or for a delete the key before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, cast, is_not_null, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};

use super::{Decode, RecordFormat, columns};
use crate::files::conform::conform;
use crate::json::Faults;
use crate::source::{Fault, Metadata, Request, Signals};

/// Flink's names for the envelope's metadata, and where each is.
pub const METADATA: [(&str, &[&str]); 5] = [
    ("ingestion-timestamp", &["ts_ms"]),
    ("source.timestamp", SOURCE_TIME),
    ("source.database", &["source", "db"]),
    ("source.schema", &["source", "schema"]),
    ("source.table", &["source", "table"]),
];
const SOURCE_TIME: &[&str] = &["source", "ts_ms"];

pub struct Debezium {
    envelope: Box<dyn Decode>,
    fields: Fields,
    /// The envelope is within a field `payload`, beside its schema.
    is_wrapped: bool,
    request: Request,
    /// For each column, whether any change has had a value for it.
    seen: Vec<AtomicBool>,
}

impl Debezium {
    pub fn new(format: &RecordFormat, request: &Request, signals: &Arc<Signals>) -> Result<Self> {
        let row = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
        let (text, number) =
            (|name| Field::new(name, DataType::Utf8View, true), Field::new("ts_ms", DataType::Int64, true));
        let as_written = |field: &FieldRef| match field.data_type() {
            DataType::Date32 => Field::new(field.name(), DataType::Utf8View, true),
            _ => field.as_ref().clone(),
        };
        let after: Vec<_> = request.payload().iter().map(as_written).collect();
        let before = after.iter().filter(|field| request.primary_key.contains(field.name())).cloned().collect();
        let source = row("source", vec![number.clone(), text("db"), text("schema"), text("table")]);
        let mut fields = vec![text("op"), row("before", before), row("after", after), source, number];
        let is_wrapped = format.options.flag(&format.option("schema-include"))? == Some(true);
        if is_wrapped {
            fields = vec![row("payload", fields)];
        }
        let schema = Arc::new(Schema::new(fields));
        let within = Request { declared: schema.clone(), schema, metadata: Vec::new(), time: None, ..request.clone() };
        let fields = within.schema.fields().clone();
        let seen = request.payload().iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self {
            envelope: format.plain_decoder(&within, signals)?,
            fields,
            is_wrapped,
            request: request.clone(),
            seen,
        })
    }
}

/// NULL wherever anything on the way is.
fn find(row: &StructArray, path: &[&str]) -> Result<ArrayRef> {
    let (fields, columns) = row.flatten();
    let column = &columns[fields.find(path[0]).context("the envelope has no such field")?.0];
    if path.len() == 1 { Ok(column.clone()) } else { find(column.as_struct(), &path[1..]) }
}

fn as_type(column: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let millis = DataType::Timestamp(TimeUnit::Millisecond, Some("+00:00".into()));
    Ok(if column.data_type() == to { column } else { cast(&cast(&column, &millis)?, to)? })
}

/// Debezium writes a date as days since 1970, unless a converter makes text of it.
fn dates(texts: &ArrayRef) -> Result<(ArrayRef, Vec<(usize, String)>)> {
    let days = cast(&cast(texts, &DataType::Int32)?, &DataType::Date32)?;
    let is_number = is_not_null(&days)?;
    let (spelt, failures) = conform(&nullif(texts, &is_number)?, &DataType::Date32, None)?;
    Ok((zip(&is_number, &days, &spelt)?, failures))
}

impl Decode for Debezium {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let (found, mut faults) = self.envelope.decode(records)?;
        let mut envelope = StructArray::try_new(self.fields.clone(), found, None)?;
        if self.is_wrapped {
            envelope = envelope.column(0).as_struct().clone();
        }
        let (operations, after) = (find(&envelope, &["op"])?, find(&envelope, &["after"])?);
        let operations = operations.as_string_view();
        let deleted: BooleanArray = operations.iter().map(|operation| Some(operation == Some("d"))).collect();
        let mut refuse = |row, reason: &str| faults.push((row, Fault::Unreadable(reason.to_owned())));
        for (row, operation) in operations.iter().enumerate() {
            match operation {
                Some("c" | "r" | "u") if after.is_null(row) => refuse(row, "the change has no `after`"),
                Some("c" | "r" | "u" | "d") => {}
                Some("t") => refuse(row, "it truncates the table, which cannot be applied: start the job afresh"),
                Some(_) => refuse(row, "its `op` is none of c, r, u and d"),
                None => refuse(row, "it has no `op`; is 'debezium-json.schema-include' right?"),
            }
        }
        let mut columns = Vec::new();
        for (index, field) in self.request.payload().iter().enumerate() {
            let (name, mut column) = (field.name(), find(after.as_struct(), &[field.name()])?);
            if self.request.primary_key.contains(name) {
                let before = find(&envelope, &["before", name])?;
                let compare = arrow::array::make_comparator(&before, &column, SortOptions::default())?;
                let has_both = |row| before.is_valid(row) && column.is_valid(row);
                for row in (0..records.len()).filter(|&row| has_both(row) && compare(row, row).is_ne()) {
                    refuse(row, &format!("it changes `{name}`: declare the database's own PRIMARY KEY"));
                }
                column = zip(&deleted, &before, &column)?;
            } else if self.request.time == Some(index) {
                let (at_source, ingested) = (find(&envelope, SOURCE_TIME)?, find(&envelope, &["ts_ms"])?);
                let changed_at = zip(&is_not_null(&at_source)?, &at_source, &ingested)?;
                column = zip(&deleted, &as_type(changed_at, field.data_type())?, &column)?;
            }
            if *field.data_type() == DataType::Date32 {
                let failures;
                (column, failures) = dates(&column)?;
                failures.into_iter().for_each(|(row, reason)| refuse(row, &format!("`{name}`: {reason}")));
            }
            self.seen[index].fetch_or(column.null_count() < column.len(), Relaxed);
            columns.push(column);
        }
        for metadata in &self.request.metadata {
            columns.push(match metadata {
                Metadata::Envelope(path) => {
                    as_type(find(&envelope, path)?, self.request.schema.field(columns.len()).data_type())?
                }
                Metadata::Deleted => Arc::new(deleted.clone()),
                // Left for the source to fill in.
                _ => arrow::array::new_null_array(self.request.schema.field(columns.len()).data_type(), records.len()),
            });
        }
        Ok((columns, columns::in_order(faults)))
    }

    fn notes(&self) -> Vec<String> {
        let any_seen = self.seen.iter().any(|seen| seen.load(Relaxed));
        let unseen = self.request.payload().iter().zip(&self.seen).filter(|(_, seen)| any_seen && !seen.load(Relaxed));
        unseen
            .map(|(field, _)| format!("no change had a value for `{}`, so it was NULL throughout", field.name()))
            .collect()
    }
}
