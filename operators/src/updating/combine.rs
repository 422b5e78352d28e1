//! Aggregates rows on the thread that has them, before they are split by key.
//!
//! A hot key then costs its key group one row for each thread, and not one for each event. Since
//! accumulators merge exactly, results do not depend on which rows were combined, so combining can
//! stop for a while wherever keys turn out too rare for it to pay.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use hashbrown::HashTable;
use parking_lot::Mutex;
use rayon::prelude::*;
use samestream_state::{Share, hash_key, row_words, same_key};

use crate::aggregate::{Accumulator, Aggregate, Removal};
use crate::keyed::{KeyedInput, Wanted};
use crate::packed::{Layout, Packed, Packer, unpack};
use crate::time::{END, START, Time};
use crate::{BATCH_ROWS, Flow, Operator, Resources, SetAside};

/// Beyond this a thread's table misses the processor's caches as often as the key groups do.
const MOST_KEYS: usize = 512 << 10;
/// After combining has not paid, this many times as many rows pass as they are.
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
        let table = |_| Mutex::new((Table::default(), resources.keys.join()));
        let holds = self.may_hold && self.aggregates.iter().all(Aggregate::is_bounded);
        let combiner = Combiner {
            tables: (0..rayon::current_num_threads()).map(table).collect(),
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
    rows: usize,
    rows_to_pass: usize,
}

impl Table {
    fn bytes(&self) -> usize {
        self.index.allocation_size() + size_of_val(&*self.keys) + size_of_val(&*self.accumulators)
    }

    /// The number of each key, in short passes, within which the cache misses of many rows overlap.
    fn numbers(&mut self, keys: &Packed, count: usize, aggregates: &[Aggregate]) -> Vec<usize> {
        let hashes: Vec<_> = (0..count).map(|row| hash_key(keys.row(row))).collect();
        let guesses: Vec<_> = hashes.iter().map(|&hash| self.index.find(hash, |_| true).copied()).collect();
        let touch = |&(at, _): &(u32, u32)| self.keys[at as usize];
        std::hint::black_box(guesses.iter().flatten().map(touch).fold(0, u64::wrapping_add));
        let number = |(row, guess): (usize, Option<(u32, u32)>)| match guess {
            Some((at, number)) if same_key(key_at(&self.keys, at as usize), keys.row(row)) => number as usize,
            _ => self.find_or_add(hashes[row], keys.row(row), aggregates),
        };
        guesses.into_iter().enumerate().map(number).collect()
    }

    #[cold]
    fn find_or_add(&mut self, hash: u64, key: &[u64], aggregates: &[Aggregate]) -> usize {
        let known = &mut self.keys;
        if let Some(&(_, number)) = self.index.find(hash, |&(at, _)| same_key(key_at(known, at as usize), key)) {
            return number as usize;
        }
        let new = (known.len() as u32, self.index.len() as u32);
        known.extend_from_slice(key);
        self.index.insert_unique(hash, new, |&(at, _)| hash_key(key_at(known, at as usize)));
        self.accumulators.extend(aggregates.iter().map(|aggregate| aggregate.empty(Removal::Never)));
        new.1 as usize
    }
}

#[inline]
fn key_at(keys: &[u64], start: usize) -> &[u64] {
    &keys[start..][..row_words(&keys[start..])]
}

struct Combiner {
    plan: Combining,
    key_layout: Layout,
    row_layout: Layout,
    /// One for each thread.
    tables: Vec<Mutex<(Table, Share)>>,
}

impl Combiner {
    fn take(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let thread = rayon::current_thread_index().unwrap_or(0) % self.tables.len();
        let (table, share) = &mut *self.tables[thread].lock();
        if table.rows_to_pass > 0 {
            table.rows_to_pass = table.rows_to_pass.saturating_sub(batch.num_rows());
            let columns = [batch.columns(), &[new_null_array(&DataType::BinaryView, batch.num_rows())]].concat();
            return Ok(vec![RecordBatch::try_new(self.plan.input.schema.clone(), columns)?]);
        }
        self.add(table, batch)?;
        share.report(table.bytes());
        let is_full = table.index.len() > MOST_KEYS || table.keys.len() > 16 * MOST_KEYS || share.excess_bytes() > 0;
        if is_full { self.flush(table, share) } else { Ok(Vec::new()) }
    }

    fn add(&self, table: &mut Table, batch: &RecordBatch) -> Result<()> {
        let (Combining { input, weight, wanted, aggregates, .. }, count) = (&self.plan, batch.num_rows());
        let keys = Packer::of_keys(&self.key_layout, input.keys.iter().map(|&key| batch.column(key)))?;
        let keys = keys.pack(count);
        let numbers = table.numbers(&keys, count, aggregates);
        let rows = Packer::new(&self.row_layout, wanted.of(batch))?.pack(count);
        let weights = weight.map(|weight| batch.column(weight).as_primitive::<Int64Type>().values());
        for (place, aggregate) in aggregates.iter().enumerate() {
            let is_count = |number: &&usize| matches!(table.accumulators[*number * aggregates.len() + place], Accumulator::Count(_));
            // Brings them into the cache.
            std::hint::black_box(numbers.iter().filter(is_count).count());
            for (row, number) in numbers.iter().enumerate() {
                if weights.is_none_or(|weights| weights[row] > 0) {
                    aggregate.add(&mut table.accumulators[number * aggregates.len() + place], rows.row(row), 1);
                }
            }
        }
        table.rows += count;
        Ok(())
    }

    fn flush(&self, table: &mut Table, share: &mut Share) -> Result<Vec<RecordBatch>> {
        if table.rows == 0 {
            return Ok(Vec::new());
        }
        let Table { index, keys: words, accumulators, rows, .. } = std::mem::take(table);
        share.report(0);
        let mut unread = &words[..];
        let keys: Vec<_> = (0..index.len()).filter_map(|_| unread.split_off(..row_words(unread))).collect();
        let (mut batches, mut rest, mut encoded, mut bytes) = (Vec::new(), &accumulators[..], Vec::new(), 0);
        for keys in keys.chunks(BATCH_ROWS) {
            let mut parts = BinaryViewBuilder::with_capacity(keys.len());
            for _ in keys {
                let own;
                (own, rest) = rest.split_at(self.plan.aggregates.len());
                encoded.clear();
                encoded = postcard::to_extend(own, encoded)?;
                bytes += encoded.len();
                parts.append_value(&encoded);
            }
            batches.push(self.batch(keys, Arc::new(parts.finish()))?);
        }
        // A part costs about what three rows do, and one more for each word in it.
        if 3 * keys.len() + bytes / 8 > rows {
            table.rows_to_pass = REST * rows;
        }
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
        let flush = |table: &Mutex<(Table, Share)>| {
            let (table, share) = &mut *table.lock();
            self.flush(table, share)
        };
        Ok(self.tables.par_iter().map(flush).collect::<Result<Vec<_>>>()?.concat())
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

    fn save(&mut self) -> Result<()> {
        let batches = self.combiner.flush_all()?;
        if !batches.is_empty() {
            // Rows are held only where no result leaves before the end.
            self.keyed.step(vec![Flow { batches, watermark: self.watermark }], &mut Vec::new())?;
        }
        self.keyed.save()
    }
}
