//! Divides rows among `key=value` folders, named as Hive and Spark name them.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::ArrayFormatter;
use itertools::Itertools;
use serde_json::json;

use super::csv::text_options;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// The limit of file systems on a name.
const NAME_BYTES: usize = 255;
/// Leaves room for the sink's own path within an object's key of 1,024 bytes.
const FOLDERS_BYTES: usize = 640;

/// Why `column` cannot name folders, if it cannot.
pub fn check(schema: &Schema, partition_by: &[usize], column: usize) -> Result<(), String> {
    let (name, data_type) = (schema.field(column).name(), schema.field(column).data_type());
    if partition_by.len() == schema.fields().len() {
        return Err("PARTITIONED BY must leave a column for the files".into());
    }
    if name.starts_with(['.', '_']) {
        return Err(format!("readers would take the folders of `{name}` for hidden ones: rename it"));
    }
    let is_exact = data_type.is_integer() || data_type.is_string() || *data_type == DataType::Boolean;
    if is_exact || matches!(data_type, DataType::Date32 | DataType::Timestamp(..)) {
        return Ok(());
    }
    Err(format!("`{name}` cannot name a folder: it must be text, an integer, a boolean, a date or a timestamp"))
}

/// Letters beyond ASCII stay, since Spark would read their escapes as Latin-1.
fn escape(text: &str, into: &mut String) {
    for character in text.chars() {
        match character.is_ascii() && !character.is_ascii_alphanumeric() && !"-_.".contains(character) {
            true => drop(write!(into, "%{:02X}", character as u8)),
            false => into.push(character),
        }
    }
}

/// For each file's footer. pyarrow reads the folders' values as dictionaries, and cannot make pandas'
/// categories of those if one is NULL. A column that the footer gives one of Arrow's types is cast instead.
fn types_for_pandas(by: &Schema) -> String {
    let column = |field: &FieldRef| {
        let arrow_type = match field.data_type() {
            DataType::Boolean => "bool".to_owned(),
            DataType::Date32 => "date32[day]".to_owned(),
            DataType::Timestamp(unit, zone) => {
                let unit = if *unit == TimeUnit::Nanosecond { "ns" } else { "us" };
                format!("timestamp[{unit}{}]", if zone.is_some() { ", tz=UTC" } else { "" })
            }
            whole if whole.is_integer() => "int64".to_owned(),
            _ => "large_string".to_owned(),
        };
        let (name, numpy_type) = (field.name(), format!("{arrow_type}[pyarrow]"));
        json!({"name": name, "field_name": name, "pandas_type": "object", "numpy_type": numpy_type, "metadata": null})
    };
    json!({"index_columns": [], "column_indexes": [], "columns": by.fields().iter().map(column).collect_vec()})
        .to_string()
}

pub struct Partitioning {
    by: Vec<usize>,
    others: Vec<usize>,
    /// The columns that are left for the files.
    pub within: SchemaRef,
    keys: RowConverter,
}

#[derive(Default)]
pub struct Split {
    /// With their folders.
    pub parts: Vec<(String, RecordBatch)>,
    pub refused: Vec<(RecordBatch, String)>,
}

impl Partitioning {
    pub fn new(schema: &SchemaRef, by: &[usize]) -> Result<Self> {
        let others = (0..schema.fields().len()).filter(|column| !by.contains(column)).collect_vec();
        let keys = by.iter().map(|&column| SortField::new(schema.field(column).data_type().clone()));
        let mut within = schema.project(&others)?;
        if !by.is_empty() {
            within.metadata.insert("pandas".to_owned(), types_for_pandas(&schema.project(by)?));
        }
        Ok(Self { by: by.to_vec(), others, within: Arc::new(within), keys: RowConverter::new(keys.collect())? })
    }

    pub fn split(&self, batch: RecordBatch) -> Result<Split> {
        if self.by.is_empty() {
            return Ok(Split { parts: vec![(String::new(), batch)], refused: Vec::new() });
        }
        let (by, within) = (batch.project(&self.by)?, batch.project(&self.others)?);
        let (keys, mut groups) = (self.keys.convert_columns(by.columns())?, HashMap::<_, Vec<u32>>::new());
        for (key, run) in &(0..batch.num_rows() as u32).chunk_by(|&row| keys.row(row as usize)) {
            groups.entry(key).or_default().extend(run);
        }
        let text = |column: &'_ ArrayRef| text_options(column.data_type()).with_null(NULL);
        let texts = by.columns().iter().map(|column| ArrayFormatter::try_new(column, &text(column)));
        let (texts, mut split) = (texts.collect::<Result<Vec<_>, _>>()?, Split::default());
        for rows in groups.into_values().sorted_unstable_by_key(|rows| rows[0]) {
            let mut folders = String::new();
            for (field, text) in by.schema_ref().fields().iter().zip(&texts) {
                escape(field.name(), &mut folders);
                folders.push('=');
                escape(&text.value(rows[0] as usize).try_to_string()?, &mut folders);
                folders.push('/');
            }
            if folders.len() > FOLDERS_BYTES || folders.split('/').any(|name| name.len() > NAME_BYTES) {
                let reason = "its PARTITIONED BY values are too long to name folders";
                split.refused.extend(rows.iter().map(|&row| (batch.slice(row as usize, 1), reason.to_owned())));
            } else if rows.len() == batch.num_rows() {
                split.parts.push((folders, within.clone()));
            } else {
                split.parts.push((folders, self.pick(&within, &rows.into())?));
            }
        }
        Ok(split)
    }

    /// Text is copied, so that a partition that waits does not hold on to the text of all.
    fn pick(&self, batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
        let column = |column: &ArrayRef| {
            let picked = take(column, rows, None)?;
            anyhow::Ok(picked.as_string_view_opt().map_or_else(|| picked.clone(), |text| Arc::new(text.gc())))
        };
        Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(column).try_collect()?)?)
    }
}
