//! Values as text, for sinks that have no types.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::json::encode_rows;

/// Arrays, maps and rows become JSON.
pub fn as_text(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_nested() {
        return Ok(cast(column, &DataType::Utf8View)?);
    }
    let objects = String::from_utf8(encode_rows(&RecordBatch::try_from_iter([("", column.clone())])?)?)?;
    let values = objects.lines().map(|object| &object[r#"{"":"#.len()..object.len() - 1]);
    Ok(Arc::new(
        values.enumerate().map(|(row, text)| column.is_valid(row).then_some(text)).collect::<StringViewArray>(),
    ))
}
