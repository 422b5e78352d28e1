//! Rows that are set aside, as the lines of `_rejected/`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use samestream_connectors::encode_rows;
use samestream_connectors::files::Format;
use samestream_connectors::sink::{FileLayout, FileSink, Writer};
use samestream_connectors::source::Records;
use samestream_connectors::storage::Location;

use crate::graph::ORIGIN;

pub const FOLDER: &str = "_rejected";

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(
        ["table", "position", "reason", "payload"].map(|name| Field::new(name, DataType::Utf8, true)).to_vec(),
    ))
});

/// In `parent`, which is `--state` or `--out`. Someone may be waiting to see these rows.
pub fn sink(parent: &Location, writer: Writer) -> Result<FileSink> {
    let layout = FileLayout { rollover: Duration::from_mins(1), ..FileLayout::new(Format::Json) };
    FileSink::open(parent.join(FOLDER)?, layout, &SCHEMA, writer, 0)
}

pub struct Reject {
    table: String,
    position: Option<String>,
    reason: String,
    payload: String,
}

/// The source records behind one chunk of a step.
pub struct Provenance {
    pub table: String,
    pub records: Box<dyn Records>,
    pub rows: RecordBatch,
}

impl Provenance {
    pub fn reject(&self, row: usize, reason: String) -> Result<Reject> {
        let payload =
            self.records.payload(row).map_or_else(|| as_json(&self.rows.slice(row, 1)), |bytes| Ok(as_text(&bytes)))?;
        Ok(Reject { table: self.table.clone(), position: Some(self.records.position(row)), reason, payload })
    }
}

impl Reject {
    /// A row with no one record behind it, on its way to `sink`.
    pub fn result(sink: &str, row: &RecordBatch, reason: String) -> Result<Self> {
        Ok(Self { table: sink.to_owned(), position: None, reason, payload: as_json(row)? })
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub fn summary(&self) -> String {
        format!("{}: {}", self.position.as_deref().unwrap_or(&self.table), self.reason)
    }
}

fn as_json(row: &RecordBatch) -> Result<String> {
    let shown: Vec<_> =
        (0..row.num_columns()).filter(|&column| row.schema_ref().field(column).name() != ORIGIN).collect();
    Ok(as_text(encode_rows(&row.project(&shown)?)?.trim_ascii_end()))
}

/// Bytes that are not UTF-8 become `\xNN`, so none is lost.
fn as_text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

pub fn batches(rejects: &[Reject]) -> Result<Vec<RecordBatch>> {
    let batch = |rejects: &[Reject]| {
        let column =
            |text: fn(&Reject) -> Option<&str>| Arc::new(rejects.iter().map(text).collect::<StringArray>()) as ArrayRef;
        let columns = vec![
            column(|row| Some(&row.table)),
            column(|row| row.position.as_deref()),
            column(|row| Some(&row.reason)),
            column(|row| Some(&row.payload)),
        ];
        Ok(RecordBatch::try_new(SCHEMA.clone(), columns)?)
    };
    // Few enough that the longest payloads fit one array.
    rejects.chunks(16).map(batch).collect()
}
