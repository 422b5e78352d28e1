//! Rows that are set aside, as the lines of `_rejected/`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use object_store::{ObjectMeta, ObjectStoreExt};
use samestream_connectors::encode_rows;
use samestream_connectors::files::Format;
use samestream_connectors::sink::{FileLayout, FileSink, Writer, is_result_file};
use samestream_connectors::source::Records;
use samestream_connectors::storage::Location;

use super::meter::RECENT_ROWS;
use crate::graph::ORIGIN;
use crate::monitor::human::cut_short;
use crate::monitor::{Rejected, wall_ms};

pub const FOLDER: &str = "_rejected";
const TAIL_BYTES: u64 = 1 << 20;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(
        ["table", "position", "reason", "payload"].map(|name| Field::new(name, DataType::Utf8, true)).to_vec(),
    ))
});

/// The columns of a row that is set aside.
pub fn rejected_schema() -> SchemaRef {
    SCHEMA.clone()
}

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

    pub fn summary(&self, shows_payloads: bool) -> String {
        let reason = if shows_payloads { &self.reason } else { without_values(&self.reason) };
        format!("{}: {reason}", self.position.as_deref().unwrap_or(&self.table))
    }
}

/// A reason names the column, check or kind of fault first, and quotes values only after a colon.
fn without_values(reason: &str) -> &str {
    reason.split_once(": ").map_or(reason, |(head, _)| head)
}

/// The same lines with none of their rows' values.
pub fn without_payloads(lines: &RecordBatch) -> Result<RecordBatch> {
    let reasons: StringArray = lines.column(2).as_string::<i32>().iter().map(|text| text.map(without_values)).collect();
    let changed = [Arc::new(reasons), new_null_array(&DataType::Utf8, lines.num_rows())];
    Ok(RecordBatch::try_new(SCHEMA.clone(), [&lines.columns()[..2], &changed].concat())?)
}

/// The files that are shown in `parent`'s folder, the oldest first.
async fn files(parent: &Location) -> Result<Vec<ObjectMeta>> {
    let Location { store, path, .. } = parent.join(FOLDER)?;
    let mut files = store.list_with_delimiter(Some(&path)).await?.objects;
    files.retain(|file| file.location.filename().is_some_and(|name| is_result_file(name) && !name.starts_with('.')));
    files.sort_by(|left, right| left.location.cmp(&right.location));
    Ok(files)
}

/// Removes the files that were last written longer ago than `retention`.
pub async fn expire(parent: &Location, retention: Duration) -> Result<()> {
    let oldest_ms = wall_ms() - retention.as_millis() as i64;
    for file in files(parent).await?.iter().filter(|file| file.last_modified.timestamp_millis() < oldest_ms) {
        parent.store.delete(&file.location).await?;
    }
    Ok(())
}

/// The whole lines at the end of the newest file.
pub async fn latest(parent: &Location) -> Result<Vec<Rejected>> {
    let Some(file) = files(parent).await?.pop().filter(|file| file.size > 0) else { return Ok(Vec::new()) };
    let tail = parent.store.get_range(&file.location, file.size.saturating_sub(TAIL_BYTES)..file.size).await?;
    let lines = tail.rsplit(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let cut = |row: Rejected| Rejected {
        reason: cut_short(&row.reason),
        payload: row.payload.as_deref().map(cut_short),
        ..row
    };
    let mut rows: Vec<_> = lines.take(RECENT_ROWS).map(cut).collect();
    rows.reverse();
    Ok(rows)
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

/// Those of a batch's rows that are of these tables.
pub fn of_tables(batch: &RecordBatch, tables: &[String]) -> Result<RecordBatch> {
    let is_wanted = |name: &str| tables.iter().any(|table| table == name);
    Ok(filter_record_batch(batch, &BooleanArray::from_unary(batch.column(0).as_string::<i32>(), is_wanted))?)
}
