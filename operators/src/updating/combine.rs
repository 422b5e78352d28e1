//! Aggregates the rows of hot keys on the thread that has them, before rows are split by key.
//!
//! A hot key then costs its key group one row for each thread, and not one for each event. Each thread
//! has a table for the first keys that it meets, which tend to be the hot ones; the rows of all
//! others pass. Since accumulators merge exactly, results do not depend on which rows were combined.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use hashbrown::HashTable;
use parking_lot::Mutex;
use rayon::prelude::*;
use samestream_state::{hash_key, row_words, same_key};

use crate::aggregate::{Accumulator, Aggregate, Removal};
use crate::keyed::{KeyedInput, Wanted};
use crate::packed::{Layout, Packer, unpack};
use crate::time::{END, START, Time};
use crate::{BATCH_ROWS, Flow, Measures, Operator, Resources, SetAside};

/// For each thread.
const MOST_TABLE_BYTES: usize = 32 << 20;
/// After combining has not paid, this many times as many rows pass untried.
const REST: usize = 16;

/// The input with one more column, which holds the accumulators of a row that stands for many.
pub(super) fn with_parts(input: &KeyedInput) -> KeyedInput {
    let parts = Arc::new(Field::new("$parts", DataType::BinaryView, true));
    let fields = input.schema.fields().iter().map(|field| Arc::new(field.as_ref().clone().with_nullable(true)));
    KeyedInput { schema: Arc::new(Schema::new(fields.chain([parts]).collect::<Vec<_>>())), ..input.clone() }
}

pub(super) struct Combining {
    /// From [`with_parts`].
    pub input: KeyedInput,
    /// No weight is negative.
    pub weight: Option<usize>,
    pub wanted: Wanted,
    pub aggregates: Vec<Aggregate>,
    /// Whether nothing needs the rows before the input ends.
    pub may_hold: bool,
}

impl Combining {
    pub fn before(self, keyed: Box<dyn Operator>, resources: &Resources) -> Box<dyn Operator> {
        let (threads, holds) =
            (rayon::current_num_threads(), self.may_hold && self.aggregates.iter().all(Aggregate::is_bounded));
        let combiner = Combiner {
            tables: (0..threads).map(|_| Mutex::default()).collect(),
            table_bytes: MOST_TABLE_BYTES.min(256 * resources.step_rows / threads),
            key_layout: self.input.key_layout(),
            row_layout: self.wanted.layout(),
            plan: self,
        };
        Box::new(Combined { combiner, holds, keyed, watermark: START })
    }
}

#[derive(Default)]
struct Table {
    /// Where each key starts in `keys`, and its number.
    index: HashTable<(u32, u32)>,
    keys: Vec<u64>,
    /// Key by key.
    accumulators: Vec<Accumulator>,
    combined_rows: usize,
    missed_rows: usize,
    resting_rows: usize,
}

#[inline]
fn key_at(keys: &[u64], start: u32) -> &[u64] {
    let words = &keys[start as usize..];
    &words[..row_words(words)]
}

impl Table {
    #[inline]
    fn find(&self, hash: u64, key: &[u64]) -> Option<u32> {
        self.index.find(hash, |&(at, _)| same_key(key_at(&self.keys, at), key)).map(|&(_, number)| number)
    }

    /// Brings what these keys probably need into the cache, in loops so short that many misses overlap.
    fn warm(&self, hashes: &[u64], width: usize) {
        let likely: Vec<_> = hashes.iter().filter_map(|&hash| self.index.find(hash, |_| true).copied()).collect();
        black_box(likely.iter().fold(0, |bits, &(at, _)| bits | self.keys[at as usize]));
        for place in 0..width {
            let own = likely.iter().map(|&(_, number)| &self.accumulators[number as usize * width + place]);
            black_box(own.filter(|accumulator| matches!(accumulator, Accumulator::Count(_))).count());
        }
    }

    #[inline]
    fn bytes(&self) -> usize {
        size_of_val(&*self.keys) + size_of_val(&*self.accumulators)
    }

    #[cold]
    fn admit(&mut self, hash: u64, key: &[u64], aggregates: &[Aggregate]) -> u32 {
        let new = (self.keys.len() as u32, self.index.len() as u32);
        self.keys.extend_from_slice(key);
        self.index.insert_unique(hash, new, |&(at, _)| hash_key(key_at(&self.keys, at)));
        self.accumulators.extend(aggregates.iter().map(|aggregate| aggregate.empty(Removal::Never)));
        new.1
    }
}

struct Combiner {
    plan: Combining,
    key_layout: Layout,
    row_layout: Layout,
    /// One for each thread.
    tables: Vec<Mutex<Table>>,
    table_bytes: usize,
}

impl Combiner {
    /// Returns what goes on to the key groups.
    fn take(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let table = &mut *self.tables[rayon::current_thread_index().unwrap_or(0) % self.tables.len()].lock();
        let missed = if table.resting_rows > 0 { batch.clone() } else { self.add(table, batch)? };
        table.resting_rows = table.resting_rows.saturating_sub(batch.num_rows());
        let mut batches = if table.missed_rows > table.combined_rows { self.flush(table)? } else { Vec::new() };
        let columns = [missed.columns(), &[new_null_array(&DataType::BinaryView, missed.num_rows())]].concat();
        batches.push(RecordBatch::try_new(self.plan.input.schema.clone(), columns)?);
        Ok(batches)
    }

    /// Returns the rows whose keys have no room.
    fn add(&self, table: &mut Table, batch: &RecordBatch) -> Result<RecordBatch> {
        let (Combining { input, weight, wanted, aggregates, .. }, count) = (&self.plan, batch.num_rows());
        let keys = Packer::of_keys(&self.key_layout, input.keys.iter().map(|&key| batch.column(key)))?.pack(count);
        let hashes: Vec<_> = (0..count).map(|row| hash_key(keys.row(row))).collect();
        table.warm(&hashes, aggregates.len());
        let weights = weight.map(|weight| batch.column(weight).as_primitive::<Int64Type>().values());
        let (mut found, mut missed) = (Vec::with_capacity(count), vec![true; count]);
        for (row, hash) in hashes.into_iter().enumerate() {
            let number = match table.find(hash, keys.row(row)) {
                _ if weights.is_some_and(|weights| weights[row] != 1) => continue,
                Some(number) => number,
                None if table.bytes() < self.table_bytes => table.admit(hash, keys.row(row), aggregates),
                None => continue,
            };
            found.push((row as u32, number));
            missed[row] = false;
        }
        let rows = Packer::new(&self.row_layout, wanted.of(batch))?.pack(count);
        // One function at a time, so that each loop takes the same branches throughout.
        for (place, aggregate) in aggregates.iter().enumerate() {
            for &(row, number) in &found {
                let accumulator = &mut table.accumulators[number as usize * aggregates.len() + place];
                aggregate.add(accumulator, rows.row(row as usize), 1);
            }
        }
        table.combined_rows += found.len();
        table.missed_rows += count - found.len();
        Ok(filter_record_batch(batch, &BooleanArray::new(BooleanBuffer::collect_bool(count, |row| missed[row]), None))?)
    }

    fn flush(&self, table: &mut Table) -> Result<Vec<RecordBatch>> {
        let Table { index, keys, accumulators, combined_rows, missed_rows, resting_rows } = std::mem::take(table);
        let (mut words, mut accumulators) = (&keys[..], &accumulators[..]);
        let keys: Vec<_> = (0..index.len()).filter_map(|_| words.split_off(..row_words(words))).collect();
        let (mut batches, mut encoded, mut bytes) = (Vec::new(), Vec::new(), 0);
        for keys in keys.chunks(BATCH_ROWS) {
            let mut parts = BinaryViewBuilder::with_capacity(keys.len());
            for own in keys.iter().filter_map(|_| accumulators.split_off(..self.plan.aggregates.len())) {
                encoded.clear();
                encoded = postcard::to_extend(own, encoded)?;
                bytes += encoded.len();
                parts.append_value(&encoded);
            }
            batches.push(self.batch(keys, Arc::new(parts.finish()))?);
        }
        // A part costs about what three rows do, and one more for each word in it.
        let paid = 3 * keys.len() + bytes / 8 + missed_rows <= combined_rows;
        table.resting_rows = if paid { resting_rows } else { REST * (combined_rows + missed_rows) };
        Ok(batches)
    }

    fn batch(&self, keys: &[&[u64]], parts: ArrayRef) -> Result<RecordBatch> {
        let Combining { input, weight, .. } = &self.plan;
        let null = |field: &Arc<Field>| new_null_array(field.data_type(), keys.len());
        let mut columns: Vec<_> = input.schema.fields().iter().map(null).collect();
        for (&place, column) in input.keys.iter().zip(unpack(&self.key_layout, input.keys.len(), keys)?) {
            columns[place] = column;
        }
        weight.iter().for_each(|&weight| columns[weight] = Arc::new(Int64Array::from_value(1, keys.len())));
        columns[input.schema.fields().len() - 1] = parts;
        Ok(RecordBatch::try_new(input.schema.clone(), columns)?)
    }

    fn flush_all(&self) -> Result<Vec<RecordBatch>> {
        Ok(self.tables.par_iter().map(|table| self.flush(&mut table.lock())).collect::<Result<Vec<_>>>()?.concat())
    }
}

struct Combined {
    combiner: Combiner,
    /// Whether the combiner's tables outlive a step.
    holds: bool,
    keyed: Box<dyn Operator>,
    watermark: Time,
}

impl Operator for Combined {
    fn step(&mut self, inputs: Vec<Flow>, set_aside: &mut Vec<SetAside>) -> Result<Flow> {
        let (combiner, watermark) = (&self.combiner, inputs[0].watermark);
        let taken = inputs[0].batches.par_iter().with_max_len(1).map(|batch| combiner.take(batch));
        let mut batches = taken.collect::<Result<Vec<_>>>()?.concat();
        if !self.holds || watermark == END {
            batches.extend(combiner.flush_all()?);
        }
        self.watermark = watermark;
        self.keyed.step(vec![Flow { batches, watermark }], set_aside)
    }

    fn has_backlog(&self) -> bool {
        self.keyed.has_backlog()
    }

    fn measure(&mut self, fade: bool) -> Result<Option<Measures>> {
        self.keyed.measure(fade)
    }

    fn save(&mut self) -> Result<()> {
        let batches = self.combiner.flush_all()?;
        if !batches.is_empty() {
            // Rows are held only where no result leaves before the end.
            self.keyed.step(vec![Flow { batches, watermark: self.watermark }], &mut Vec::new())?;
        }
        self.keyed.save()
    }
}
