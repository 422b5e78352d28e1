//! What Parquet files say of themselves: their schemas, row groups and statistics.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use itertools::Itertools;
use parquet::arrow::ArrowStringType;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use rayon::prelude::*;

use super::file::Place;
use super::remote::Fetching;
use super::{FILES_AT_ONCE, Listed};

pub fn read(files: &[Listed], declared: &Schema) -> Result<Vec<ArrowReaderMetadata>> {
    let mut footers = Vec::new();
    for files in files.chunks(FILES_AT_ONCE) {
        let fetch =
            |file: &Listed| if let Place::Remote(object) = &file.place { Some(object.fetch_end()) } else { None };
        let read = |(file, end): (&Listed, _)| {
            load(file, end, declared).with_context(|| format!("cannot read {} as Parquet", file.name))
        };
        let ends = files.iter().map(fetch).collect_vec();
        footers.extend(files.par_iter().zip(ends).map(read).collect::<Result<Vec<_>>>()?);
    }
    Ok(footers)
}

fn load(file: &Listed, end: Option<Fetching>, declared: &Schema) -> Result<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new()
        .with_skip_arrow_metadata(true)
        .with_arrow_string_type(Some(ArrowStringType::Utf8View));
    let footer = match end {
        Some(end) => ArrowReaderMetadata::load(&end.wait()?, options.clone())?,
        None => ArrowReaderMetadata::load(&file.open_local()?, options.clone())?,
    };
    let mut is_int96 = footer.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    if !is_int96.clone().any(|is| is) {
        return Ok(footer);
    }
    // Nanoseconds would wrap around outside the years 1677 to 2262, and Spark writes 9999 for "never".
    let unit = |name: &str| {
        let own = declared.fields().iter().find(|field| field.name().eq_ignore_ascii_case(name));
        let is_fine =
            own.is_some_and(|field| matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)));
        if is_fine { TimeUnit::Nanosecond } else { TimeUnit::Microsecond }
    };
    let fields = footer.schema().fields().iter().map(|field| as_instants(field, unit(field.name()), &mut is_int96));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    Ok(ArrowReaderMetadata::try_new(footer.metadata().clone(), options.with_schema(schema))?)
}

/// Spark's INT96 times are in UTC, though the file does not say so.
fn as_instants(field: &FieldRef, unit: TimeUnit, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| as_instants(field, unit, is_int96)).collect())
        }
        DataType::List(item) => DataType::List(as_instants(item, unit, is_int96)),
        DataType::Map(entries, sorted) => DataType::Map(as_instants(entries, unit, is_int96), *sorted),
        _ if is_int96.next() == Some(true) => DataType::Timestamp(unit, Some("UTC".into())),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
