//! What passes between stages: blocks of rows in Arrow's IPC format, each with its address.
//!
//! The scheduler moves a block as one value, so it spends nothing on each row, and cannot change a
//! type, a time zone or a float's bits.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use arrow::array::{ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use samestream_connectors::memory::detached;
use samestream_operators::compact;

/// The `stage` of blocks that have reached their end.
pub const CALLER: i32 = -1;
/// The `channel` of rows set aside.
pub const REJECTED: i32 = -2;
/// The `channel` of a task's counts, for [`total`](super::total).
pub const COUNTS: i32 = -3;

/// Keeps a batch of blocks to a few megabytes.
const BLOCKS_IN_BATCH: usize = 16;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    use DataType::{Binary, Int32, Int64};
    let fields = [("stage", Int32), ("channel", Int32), ("partition", Int32), ("order", Int64), ("data", Binary)];
    Arc::new(Schema::new(fields.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()))
});

pub(super) struct Block {
    pub stage: i32,
    /// The place of a keyed step's input or, for the caller, of a result. Or else it is a report.
    pub channel: i32,
    pub partition: i32,
    /// A task takes its blocks by this, least first.
    pub order: i64,
    pub data: Vec<u8>,
}

impl Block {
    pub fn is_report(&self) -> bool {
        self.channel < 0
    }
}

pub(super) fn encode(rows: RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(&compact(rows)?)?;
    Ok(writer.into_inner()?)
}

pub(super) fn decode(data: &[u8]) -> Result<RecordBatch> {
    detached(&StreamReader::try_new(data, None)?.next().context("a block has no rows")??)
}

pub(super) fn to_batches(blocks: &[Block]) -> Result<Vec<RecordBatch>> {
    let batch = |blocks: &[Block]| {
        let numbers = |of: fn(&Block) -> i32| Arc::new(Int32Array::from_iter_values(blocks.iter().map(of))) as ArrayRef;
        let columns = vec![
            numbers(|block| block.stage),
            numbers(|block| block.channel),
            numbers(|block| block.partition),
            Arc::new(Int64Array::from_iter_values(blocks.iter().map(|block| block.order))),
            Arc::new(BinaryArray::from_iter_values(blocks.iter().map(|block| &block.data))),
        ];
        Ok(RecordBatch::try_new(SCHEMA.clone(), columns)?)
    };
    blocks.chunks(BLOCKS_IN_BATCH).map(batch).collect()
}

pub(super) fn from_batch(batch: RecordBatch) -> Result<impl Iterator<Item = Block> + Send> {
    let types = |schema: &Schema| schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
    ensure!(types(batch.schema_ref()) == types(&SCHEMA), "a stage was given rows that are no blocks");
    Ok((0..batch.num_rows()).map(move |row| {
        let [stage, channel, partition] =
            [0, 1, 2].map(|column| batch.column(column).as_primitive::<Int32Type>().value(row));
        let order = batch.column(3).as_primitive::<Int64Type>().value(row);
        Block { stage, channel, partition, order, data: batch.column(4).as_binary::<i32>().value(row).to_vec() }
    }))
}
