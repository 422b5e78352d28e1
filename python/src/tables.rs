//! Arrow data to and from Python.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::ffi_stream::RecordBatchStreamReader;
use arrow_pyarrow::{FromPyArrow, PyArrowType};
use pyo3::prelude::*;
use rayon::prelude::*;
use samestream::{ArrowInput, Batches};

use crate::errors::{JobError, UsageError};

pub fn input(table: &str, given: &Bound<PyAny>) -> PyResult<ArrowInput> {
    if !given.hasattr("__arrow_c_stream__")? {
        return given.extract::<PathBuf>().map(ArrowInput::Path).map_err(|_| {
            let kind = given.get_type().name().map(|name| name.to_string()).unwrap_or_default();
            UsageError::new_err(format!(
                "the input of `{table}` is a {kind}: give a path, a pandas or Polars DataFrame, or other Arrow data"
            ))
        });
    }
    let stream = RecordBatchStreamReader::from_pyarrow_bound(given)?;
    // What has a length is all in memory already, so looking ahead at its times costs nothing.
    if !given.hasattr("__len__")? {
        return Ok(ArrowInput::Rows(Batches::Stream(Box::new(stream))));
    }
    let (schema, batches) = (stream.schema(), given.py().detach(|| stream.collect::<Result<_, _>>()));
    let batches = batches.map_err(|error| JobError::new_err(format!("table `{table}`: {error}")))?;
    Ok(ArrowInput::Rows(Batches::Whole(schema, batches)))
}

/// PyArrow can neither sort nor filter the string views that the engine works on.
fn without_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::List(item) => DataType::List(without_views(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
        DataType::Map(entries, sorted) => DataType::Map(without_views(entries), *sorted),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

pub fn result_schema(schema: &Schema) -> Schema {
    Schema::new(Vec::from_iter(schema.fields().iter().map(without_views)))
}

/// `batches` have one schema, and are not none.
pub fn results(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let schema = Arc::new(result_schema(batches[0].schema_ref()));
    let convert = |batch: RecordBatch| {
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
    };
    batches.into_par_iter().map(convert).collect()
}

#[pyfunction]
pub fn rejected_schema() -> PyArrowType<Schema> {
    PyArrowType(result_schema(&samestream::rejected_schema()))
}
