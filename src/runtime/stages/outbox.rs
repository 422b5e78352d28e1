//! Gathers the rows that leave a stage, and cuts them into blocks.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::interleave_record_batch;
use itertools::Itertools;
use rayon::prelude::*;
use samestream_connectors::sink::{Occasion, Seal, Sink};
use samestream_operators::time::Times;
use samestream_operators::{KeyedInput, own_bytes};

use super::blocks::{self, Block, CALLER};
use super::cut::Edge;

/// Large enough to cost the scheduler little, and small enough to span little event time.
const BLOCK_BYTES: usize = 256 << 10;

/// Takes batches of blocks.
pub type Emit = Arc<dyn Fn(Vec<RecordBatch>) -> Result<()> + Send + Sync>;

/// Where a task's blocks go.
#[derive(Clone)]
pub(super) struct Post {
    pub emit: Emit,
    /// The stage and partition that carry its reports on, so that its own blocks are needed only once.
    pub reports_to: (i32, i32),
}

impl Post {
    pub fn send(&self, blocks: &[Block]) -> Result<()> {
        (self.emit)(blocks::to_batches(blocks)?)
    }

    pub fn report(&self, channel: i32, data: Vec<u8>) -> Block {
        Block { stage: self.reports_to.0, channel, partition: self.reports_to.1, order: i64::MIN, data }
    }
}

pub(super) enum Address {
    Result(usize),
    Rejected,
    Keyed { stage: usize, port: usize, input: KeyedInput, partitions: usize },
}

impl Address {
    pub fn of(edge: &Edge, partitions: usize) -> Self {
        let partitions = if edge.input.keys.is_empty() { 1 } else { partitions };
        Self::Keyed { stage: edge.stage, port: edge.port, input: edge.input.clone(), partitions }
    }

    /// The batch and row of each row, by partition.
    fn sort(&self, batches: &[RecordBatch]) -> Result<Vec<Vec<(usize, usize)>>> {
        let Self::Keyed { input, partitions, .. } = self else {
            let rows = batches.iter().enumerate();
            return Ok(vec![
                rows.flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row))).collect(),
            ]);
        };
        let mut sorted = vec![Vec::new(); *partitions];
        for (index, batch) in batches.iter().enumerate() {
            for (row, hash) in input.hashes(batch)?.into_iter().enumerate() {
                // Mixed afresh, since the task spreads its keys by the same hash.
                let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
                sorted[((mixed * *partitions as u64) >> 32) as usize].push((index, row));
            }
        }
        Ok(sorted)
    }

    fn block(&self, post: &Post, partition: usize, rows: RecordBatch) -> Result<Block> {
        let (stage, channel, order) = match self {
            Self::Rejected => return Ok(post.report(blocks::REJECTED, blocks::encode(rows)?)),
            Self::Result(place) => (CALLER, *place, 0),
            Self::Keyed { stage, port, input, .. } => {
                let earliest = input.time.map(|time| Times::of(rows.column(time)).bounds().0);
                (*stage as i32, *port, earliest.unwrap_or(untimed_order(*port)))
            }
        };
        Ok(Block { stage, channel: channel as i32, partition: partition as i32, order, data: blocks::encode(rows)? })
    }
}

/// A join's right side comes first, so that it need not keep its left rows.
pub(super) fn untimed_order(port: usize) -> i64 {
    -(port as i64)
}

pub(super) struct Outbox {
    address: Address,
    post: Post,
    /// How much to gather, so that each partition's blocks are not tiny.
    most_bytes: usize,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl Outbox {
    pub fn new(address: Address, post: &Post, most_bytes: usize) -> Box<Self> {
        Box::new(Self { address, post: post.clone(), most_bytes, batches: Vec::new(), bytes: 0 })
    }

    fn flush(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        self.bytes = 0;
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if rows == 0 {
            return Ok(());
        }
        let bytes: usize = batches.iter().flat_map(RecordBatch::columns).map(own_bytes).sum();
        let (sorted, block_rows) = (self.address.sort(&batches)?, BLOCK_BYTES.div_ceil(bytes / rows + 1));
        let runs = sorted
            .iter()
            .enumerate()
            .flat_map(|(partition, rows)| rows.chunks(block_rows).map(move |run| (partition, run)));
        let block = |(partition, run): (usize, &[(usize, usize)])| {
            self.address.block(&self.post, partition, gather(&batches, run)?)
        };
        self.post.send(&runs.collect_vec().into_par_iter().map(block).collect::<Result<Vec<_>>>()?)
    }
}

/// `rows` are in order, and not none.
fn gather(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    if batches[0].num_columns() == 0 {
        let count = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        return Ok(RecordBatch::try_new_with_options(batches[0].schema(), Vec::new(), &count)?);
    }
    // Interleaving spends time on every batch that it is shown.
    let (first, last) = (rows[0].0, rows[rows.len() - 1].0);
    let rows = rows.iter().map(|&(batch, row)| (batch - first, row)).collect_vec();
    Ok(interleave_record_batch(&batches[first..=last].iter().collect_vec(), &rows)?)
}

impl Sink for Outbox {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        self.bytes += batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>();
        self.batches.extend(batches);
        if self.bytes < self.most_bytes { Ok(()) } else { self.flush() }
    }

    fn seal(&mut self, _: Occasion) -> Result<Option<Seal>> {
        self.flush().map(|()| None)
    }
}
