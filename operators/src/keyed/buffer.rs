//! Rows that wait for the watermark.
//!
//! They stay in the batches they came in. Past the memory budget, and at a checkpoint, they go to
//! the store as a sorted run of blocks, and come back a block at a time. That makes this an
//! external sort when the watermark is unknown until the input ends.

use std::collections::{BTreeMap, BinaryHeap};

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{interleave_record_batch, sort_to_indices, take_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use rayon::prelude::*;
use samestream_state::{Changes, Share, Space};
use serde::{Deserialize, Serialize};

use crate::time::{Time, Times};

const INDEX: u8 = 0;
const BLOCK: u8 = 1;
const BLOCK_BYTES: usize = 128 << 10;
const ROWS_PER_SAMPLE: usize = 256;
/// Wider rows count as several toward a step's limit.
const USUAL_ROW_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
struct Chunk {
    /// Rows before this time have left a stored block.
    min: Time,
    max: Time,
    rows: usize,
    row_bytes: usize,
    samples: Vec<Time>,
    /// Whether it is a block in the store.
    stored: bool,
    sorted: bool,
    #[serde(skip)]
    batch: Option<RecordBatch>,
    #[serde(skip)]
    batch_bytes: usize,
}

impl Chunk {
    fn new(batch: RecordBatch, time: usize, sorted: bool) -> Self {
        let times = Times::of(batch.column(time));
        let (min, max) = times.bounds();
        let samples = times.iter().step_by(ROWS_PER_SAMPLE).collect();
        let (rows, batch_bytes) = (batch.num_rows(), batch.get_array_memory_size());
        let row_bytes = batch.columns().iter().map(own_bytes).sum::<usize>() / rows;
        Self { min, max, rows, row_bytes, samples, stored: false, sorted, batch: Some(batch), batch_bytes }
    }

    fn weight(&self) -> usize {
        self.rows * self.row_bytes.max(USUAL_ROW_BYTES) / USUAL_ROW_BYTES
    }
}

/// The size of a column's values, without the buffers that it merely shares.
pub fn own_bytes(column: &ArrayRef) -> usize {
    match column.as_string_view_opt() {
        Some(text) => 16 * text.len() + text.total_buffer_bytes_used(),
        None => column.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

pub(crate) struct TimeBuffer {
    schema: SchemaRef,
    time: usize,
    space: Space,
    share: Share,
    /// By least time, and a number that also names the block.
    chunks: BTreeMap<(Time, u64), Chunk>,
    next_number: u64,
    rows: usize,
    bytes: usize,
    changes: Changes,
    index_is_stale: bool,
}

impl TimeBuffer {
    pub fn restore(schema: SchemaRef, time: usize, space: Space, share: Share) -> Result<Self> {
        let (next_number, chunks): (u64, BTreeMap<_, Chunk>) = match space.get(&space.key(INDEX, &[]))? {
            Some(index) => postcard::from_bytes(&index).context("the stored index of waiting rows is unreadable")?,
            None => Default::default(),
        };
        let rows = chunks.values().map(|chunk| chunk.rows).sum();
        Ok(Self {
            schema,
            time,
            space,
            share,
            chunks,
            next_number,
            rows,
            bytes: 0,
            changes: Changes::default(),
            index_is_stale: false,
        })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Of the rows that are in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The rows, which go on waiting.
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        let chunks = self.chunks.iter();
        chunks.map(|(&(min, number), chunk)| chunk.batch.clone().map_or_else(|| self.read_block(number, min), Ok))
    }

    pub fn push(&mut self, batches: Vec<RecordBatch>) {
        let filled = batches.into_par_iter().filter(|batch| batch.num_rows() > 0);
        for chunk in filled.map(|batch| Chunk::new(batch, self.time, false)).collect::<Vec<_>>() {
            self.next_number += 1;
            self.insert(self.next_number, chunk);
        }
    }

    fn insert(&mut self, number: u64, chunk: Chunk) {
        self.rows += chunk.rows;
        self.bytes += chunk.batch_bytes;
        self.chunks.insert((chunk.min, number), chunk);
    }

    fn note_removed(&mut self, chunk: &Chunk) {
        self.rows -= chunk.rows;
        self.bytes -= chunk.batch_bytes;
        self.index_is_stale = true;
    }

    /// The latest time, up to `watermark`, before which there are about `rows` rows or fewer.
    pub fn cut(&self, watermark: Time, rows: usize) -> Time {
        // The slack spares a step for a small remainder.
        let (mut earliest, mut weight, mut overflowed) = (BinaryHeap::new(), 0, false);
        for chunk in self.chunks.range(..(watermark, 0)).map(|(_, chunk)| chunk) {
            if overflowed && earliest.peek().is_some_and(|&(latest, _)| latest <= chunk.min) {
                break;
            }
            let each = chunk.weight().div_ceil(chunk.samples.len());
            for &sample in chunk.samples.iter().filter(|&&sample| sample < watermark) {
                earliest.push((sample, each));
                weight += each;
                while weight > rows + rows / 2 && earliest.len() > 1 {
                    weight -= earliest.pop().map_or(0, |(_, each)| each);
                    overflowed = true;
                }
            }
        }
        earliest.peek().filter(|_| overflowed).map_or(watermark, |(latest, _)| latest + 1)
    }

    /// Takes out the rows before `cut`.
    pub fn release(&mut self, cut: Time) -> Result<Vec<RecordBatch>> {
        let due: Vec<_> = self.chunks.extract_if(..(cut, 0), |_, _| true).collect();
        due.iter().for_each(|(_, chunk)| self.note_removed(chunk));
        let split =
            |((_, number), chunk): ((Time, u64), Chunk)| Ok((number, chunk.stored, self.split(number, chunk, cut)?));
        let mut released = Vec::new();
        for (number, stored, (batch, rest)) in due.into_par_iter().map(split).collect::<Result<Vec<_>>>()? {
            released.push(batch);
            match rest {
                Some(rest) => self.insert(number, rest),
                None if stored => self.changes.delete(self.address(number)),
                None => {}
            }
        }
        Ok(released)
    }

    fn split(&self, number: u64, mut chunk: Chunk, cut: Time) -> Result<(RecordBatch, Option<Chunk>)> {
        let mut batch = match chunk.batch.take() {
            Some(batch) => batch,
            None => self.read_block(number, chunk.min)?,
        };
        if chunk.max < cut {
            return Ok((batch, None));
        }
        if !chunk.sorted {
            batch = take_record_batch(&batch, &sort_to_indices(batch.column(self.time), None, None)?)?;
        }
        let before = Times::of(batch.column(self.time)).count_before(cut);
        let rest = Chunk::new(batch.slice(before, batch.num_rows() - before), self.time, true);
        Ok((batch.slice(0, before), Some(Chunk { stored: chunk.stored, ..rest })))
    }

    fn address(&self, number: u64) -> Vec<u8> {
        self.space.key(BLOCK, &[&number.to_be_bytes()])
    }

    fn read_block(&self, number: u64, from: Time) -> Result<RecordBatch> {
        let bytes = self.space.get(&self.address(number))?.context("a block of waiting rows is missing")?;
        let block =
            StreamReader::try_new(bytes.as_slice(), None)?.next().context("a block of waiting rows is empty")??;
        // Columns may have been renamed since the block was written.
        let block = RecordBatch::try_new(self.schema.clone(), block.columns().to_vec())?;
        let gone = Times::of(block.column(self.time)).count_before(from);
        Ok(block.slice(gone, block.num_rows() - gone))
    }

    /// Ends a step: spills if memory is short, keeping the rows that are needed soonest.
    pub fn settle(&mut self) -> Result<()> {
        self.share.report(self.bytes);
        let excess = self.share.excess_bytes();
        if excess == 0 {
            return Ok(());
        }
        let target = self.bytes - excess;
        for chunk in self.chunks.values_mut().rev().filter(|chunk| chunk.stored) {
            if self.bytes > target {
                chunk.batch = None;
                self.bytes -= std::mem::take(&mut chunk.batch_bytes);
            }
        }
        if self.bytes > target {
            self.write_run()?;
        }
        self.share.report(self.bytes);
        Ok(())
    }

    /// Moves every row that is only in memory to the store.
    fn write_run(&mut self) -> Result<()> {
        let fresh: Vec<_> = self.chunks.extract_if(.., |_, chunk| !chunk.stored).map(|(_, chunk)| chunk).collect();
        fresh.iter().for_each(|chunk| self.note_removed(chunk));
        let batches: Vec<_> = fresh.iter().filter_map(|chunk| chunk.batch.as_ref()).collect();
        let mut order = Vec::with_capacity(fresh.iter().map(|chunk| chunk.rows).sum());
        for (index, batch) in (0u32..).zip(&batches) {
            order.extend(Times::of(batch.column(self.time)).iter().zip(0u32..).map(|(time, row)| (time, index, row)));
        }
        order.par_sort_unstable();
        let bytes: usize = fresh.iter().map(|chunk| chunk.rows * chunk.row_bytes).sum();
        let block_rows = order.len().div_ceil(bytes / BLOCK_BYTES + 1).max(1);
        let write = |(index, rows): (usize, &[(Time, u32, u32)])| {
            let rows: Vec<_> = rows.iter().map(|&(_, batch, row)| (batch as usize, row as usize)).collect();
            let block = compact(interleave_record_batch(&batches, &rows)?)?;
            let mut encoded = StreamWriter::try_new(Vec::new(), &self.schema)?;
            encoded.write(&block)?;
            let (number, mut changes) = (self.next_number + 1 + index as u64, Changes::default());
            changes.put(self.address(number), encoded.into_inner()?);
            self.space.write(&mut changes)?;
            Ok((number, Chunk { stored: true, batch: None, batch_bytes: 0, ..Chunk::new(block, self.time, true) }))
        };
        for (number, chunk) in order.par_chunks(block_rows).enumerate().map(write).collect::<Result<Vec<_>>>()? {
            self.next_number = number;
            self.insert(number, chunk);
        }
        self.space.write(&mut self.changes)
    }

    pub fn save(&mut self) -> Result<()> {
        self.write_run()?;
        self.share.report(self.bytes);
        if std::mem::take(&mut self.index_is_stale) {
            self.changes.put(self.space.key(INDEX, &[]), postcard::to_stdvec(&(self.next_number, &self.chunks))?);
        }
        self.space.write(&mut self.changes)
    }
}

/// Copies text out of the larger buffers that it shares with other rows.
pub fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    fn column(array: &ArrayRef) -> Result<ArrayRef> {
        if let Some(text) = array.as_string_view_opt() {
            return Ok(std::sync::Arc::new(text.gc()));
        }
        let data = array.to_data();
        let children =
            data.child_data().iter().map(|child| Ok(column(&arrow::array::make_array(child.clone()))?.to_data()));
        let children = children.collect::<Result<_>>()?;
        Ok(arrow::array::make_array(data.into_builder().child_data(children).build()?))
    }
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(column).collect::<Result<_>>()?)?)
}
