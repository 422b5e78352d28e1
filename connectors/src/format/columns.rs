//! What decoders of formats with a schema have in common.

use anyhow::{Context, Result, bail};
use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Fields, TimeUnit};

use crate::files::conform::{conform, find_field};
use crate::json::{Faults, RECORD_BYTES};
use crate::options::likely;
use crate::source::{Fault, Request, is_hidden};

/// A part of a schema, seen through any lists and maps around it.
pub trait Outline: Sized {
    fn field(&self, name: &str) -> Option<Self>;
    fn field_names(&self) -> Vec<String>;
}

impl Outline for DataType {
    fn field(&self, name: &str) -> Option<Self> {
        let fields = row_within(self)?;
        Some(fields[find_field(fields, name).ok()??].data_type().clone())
    }

    fn field_names(&self) -> Vec<String> {
        row_within(self).into_iter().flatten().map(|field| field.name().clone()).collect()
    }
}

fn row_within(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Struct(fields) => Some(fields),
        DataType::List(item) => row_within(item.data_type()),
        DataType::Map(entries, _) => row_within(row_within(entries.data_type())?.last()?.data_type()),
        _ => None,
    }
}

/// The columns that a job reads, and how they are had from a schema's own.
pub struct Wanted {
    fields: Fields,
    unit: Option<TimeUnit>,
    /// The paths of those that the schema lacks, each with a field that it may be a slip for.
    absent: Vec<(String, Option<String>)>,
}

impl Wanted {
    pub fn new(request: &Request, schema: &impl Outline) -> Result<Self> {
        let fields = request.schema.fields().clone();
        let mut wanted = Self { fields, unit: request.timestamp_unit()?, absent: Vec::new() };
        wanted.find_absent(request.schema.fields(), schema, "");
        Ok(wanted)
    }

    fn find_absent(&mut self, fields: &Fields, schema: &impl Outline, path: &str) {
        for (name, data_type) in fields.iter().map(|field| (field.name(), field.data_type())) {
            match (schema.field(name), row_within(data_type)) {
                (Some(own), Some(within)) => self.find_absent(within, &own, &format!("{path}{name}.")),
                (None, _) if !is_hidden(name) => {
                    let near = likely(name, schema.field_names().iter().map(String::as_str)).map(str::to_owned);
                    self.absent.push((format!("{path}{name}"), near));
                }
                _ => {}
            }
        }
    }

    /// For a schema that every record has.
    pub fn require_all(&self) -> Result<()> {
        match self.absent.first() {
            Some((name, Some(near))) => bail!("the schema has no field `{name}`; did you mean `{near}`?"),
            Some((name, None)) => bail!("the schema has no field `{name}`"),
            None => Ok(()),
        }
    }

    pub fn notes(&self) -> Vec<String> {
        self.absent
            .iter()
            .map(|(name, _)| format!("no schema had the field `{name}`, so it was NULL throughout"))
            .collect()
    }

    /// From the columns that were `found`, by name, to the declared types.
    pub fn fit(
        &self,
        found: &[(String, ArrayRef)],
        rows: usize,
        mut faults: Faults,
    ) -> Result<(Vec<ArrayRef>, Faults)> {
        let mut columns = Vec::new();
        for field in &self.fields {
            let Some((name, array)) = found.iter().find(|(name, _)| name == field.name()) else {
                columns.push(new_null_array(field.data_type(), rows));
                continue;
            };
            let (column, failures) =
                conform(array, field.data_type(), self.unit).with_context(|| format!("`{name}`"))?;
            faults.extend(
                failures.into_iter().map(|(row, reason)| (row, Fault::Unreadable(format!("`{name}`: {reason}")))),
            );
            columns.push(column);
        }
        Ok((columns, in_order(faults)))
    }
}

/// The record's bytes, if they are worth decoding.
#[inline]
pub fn usable(record: Option<&[u8]>) -> Result<&[u8], Fault> {
    match record {
        Some(bytes) if bytes.len() <= RECORD_BYTES => Ok(bytes),
        Some(_) => Err(Fault::Unreadable(format!("the record is longer than {} MiB", RECORD_BYTES >> 20))),
        None => Err(Fault::Tombstone),
    }
}

/// Keeps each row's first fault, or all of its undecoded columns if it has no other.
pub fn in_order(mut faults: Faults) -> Faults {
    faults.sort_by_key(|(row, fault)| (*row, matches!(fault, Fault::Undecoded(_))));
    faults.dedup_by(|(row, fault), (kept_row, kept)| {
        if let (true, Fault::Undecoded(more), Fault::Undecoded(names)) = (row == kept_row, fault, kept) {
            names.append(more);
        }
        row == kept_row
    });
    faults
}

/// Some of a chunk's rows, in order.
pub struct Part {
    pub rows: Vec<usize>,
    pub columns: Vec<ArrayRef>,
}

/// Puts the parts' rows in their places, with NULLs in the rest.
pub fn gather(mut parts: Vec<Part>, fields: &Fields, rows: usize) -> Result<Vec<ArrayRef>> {
    if let Some(whole) = parts.pop_if(|part| part.rows.len() == rows) {
        return Ok(whole.columns);
    }
    let mut places = vec![(parts.len(), 0); rows];
    for (number, part) in parts.iter().enumerate() {
        part.rows.iter().enumerate().for_each(|(within, &row)| places[row] = (number, within));
    }
    let column = |index: usize| {
        let null = new_null_array(fields[index].data_type(), 1);
        let arrays: Vec<&dyn Array> = parts.iter().map(|part| &*part.columns[index]).chain([&*null]).collect();
        Ok(interleave(&arrays, &places)?)
    };
    (0..fields.len()).map(column).collect()
}
