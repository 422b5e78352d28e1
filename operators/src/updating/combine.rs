//! Aggregates the rows of hot keys on the thread that has them, before rows are split by key.
//!
//! A hot key then costs its key group one row for each thread, and not one for each event. Each thread
//! has a table for the first keys that it meets, which tend to be the hot ones; the rows of all
//! others pass. Since accumulators merge exactly, results do not depend on which rows were combined.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use samestream_state::prefetch;

use super::key_table::{self, KeyTable};
use crate::aggregate::narrow::{self, Narrow};
use crate::aggregate::{Accumulator, Aggregate, Removal};
use crate::keyed::{KeyedInput, Wanted};
use crate::packed::{Layout, Packer, unpack};
use crate::time::{END, START, Time};
use crate::{BATCH_ROWS, Flow, Measures, Operator, Resources, SetAside};

/// So few that their keys are still in the nearest cache when their values are added.
const ROWS_AT_ONCE: usize = 256;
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
    /// For each call, its narrow form if it has one.
    pub narrow: Vec<Option<Narrow>>,
    /// The other calls, and what they read.
    pub aggregates: Vec<Aggregate>,
    pub wanted: Wanted,
    /// Whether nothing needs the rows before the input ends.
    pub may_hold: bool,
}

impl Combining {
    pub fn before(self, keyed: Box<dyn Operator>, resources: &Resources) -> Box<dyn Operator> {
        let (threads, holds) =
            (rayon::current_num_threads(), self.may_hold && self.aggregates.iter().all(Aggregate::is_bounded));
        let combiner = Combiner {
            tables: (0..threads).map(|_| Mutex::new(Table::new(&self))).collect(),
            table_bytes: key_table::MOST_BYTES.min(256 * resources.step_rows / threads),
            key_layout: self.input.key_layout(),
            row_layout: self.wanted.layout(),
            plan: self,
        };
        Box::new(Combined { combiner, holds, keyed, watermark: START })
    }
}

struct Table {
    /// A key's words are its narrow cells and then, if it has accumulators, where those start.
    keys: KeyTable,
    /// Each with where its cells start among a key's words.
    narrow: Vec<(Narrow, usize)>,
    narrow_words: usize,
    accumulators: Vec<Accumulator>,
    combined_rows: usize,
    missed_rows: usize,
    resting_rows: usize,
}

impl Table {
    fn new(plan: &Combining) -> Self {
        let mut narrow_words = 0;
        let place = |&narrow: &Narrow| {
            narrow_words += narrow.words();
            (narrow, narrow_words - narrow.words())
        };
        let narrow = plan.narrow.iter().flatten().map(place).collect();
        Self {
            keys: KeyTable::new(narrow_words + usize::from(!plan.aggregates.is_empty())),
            narrow,
            narrow_words,
            accumulators: Vec::new(),
            combined_rows: 0,
            missed_rows: 0,
            resting_rows: 0,
        }
    }

    fn admit(&mut self, hash: u64, key: &[u64], aggregates: &[Aggregate], most_bytes: usize) -> Option<u32> {
        if self.keys.bytes() + size_of_val(&*self.accumulators) >= most_bytes {
            return None;
        }
        let place = self.keys.admit(hash, key)?;
        if !aggregates.is_empty() {
            self.keys.words[place as usize + self.narrow_words] = self.accumulators.len() as u64;
            self.accumulators.extend(aggregates.iter().map(|aggregate| aggregate.empty(Removal::Never)));
        }
        Some(place)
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
        let is_spent = table.missed_rows > table.combined_rows || table.combined_rows > narrow::MOST_ROWS / 2;
        let mut batches = if is_spent { self.flush(table)? } else { Vec::new() };
        let columns = [missed.columns(), &[new_null_array(&DataType::BinaryView, missed.num_rows())]].concat();
        batches.push(RecordBatch::try_new(self.plan.input.schema.clone(), columns)?);
        Ok(batches)
    }

    /// Returns the rows that the table does not take.
    fn add(&self, table: &mut Table, batch: &RecordBatch) -> Result<RecordBatch> {
        let (Combining { input, weight, wanted, aggregates, .. }, count) = (&self.plan, batch.num_rows());
        let (keys, hashes) = input.pack_keys(&self.key_layout, batch)?;
        let rows = Packer::new(&self.row_layout, wanted.of(batch))?.pack(if aggregates.is_empty() { 0 } else { count });
        let addends = table.narrow.iter_mut().map(|(narrow, start)| (narrow.addends(batch), *start)).collect_vec();
        let mut missed = match weight.map(|weight| batch.column(weight).as_primitive::<Int64Type>().values()) {
            Some(weights) => weights.iter().map(|&weight| weight != 1).collect(),
            None => vec![false; count],
        };
        addends.iter().for_each(|(addends, _)| addends.check(|row| missed[row] = true));
        let (mut found, mut combined) = (Vec::with_capacity(ROWS_AT_ONCE), 0);
        for first in (0..count).step_by(ROWS_AT_ONCE) {
            found.clear();
            for row in first..count.min(first + ROWS_AT_ONCE) {
                table.keys.look_ahead(&hashes[row..]);
                if missed[row] {
                    continue;
                }
                let (hash, key) = (hashes[row], keys.row(row));
                match table.keys.find(hash, key).or_else(|| table.admit(hash, key, aggregates, self.table_bytes)) {
                    Some(place) => found.push((row as u32, place)),
                    None => missed[row] = true,
                }
            }
            // One function at a time, so that each loop takes the same branches throughout.
            for (addends, start) in addends.iter().filter(|_| !found.is_empty()) {
                addends.add(&found, &mut table.keys.words[*start..]);
            }
            for (number, aggregate) in aggregates.iter().enumerate() {
                let own = |place: u32| table.keys.words[place as usize + table.narrow_words] as usize + number;
                found.iter().for_each(|&(_, place)| prefetch(&table.accumulators[own(place)]));
                for &(row, place) in &found {
                    aggregate.add(&mut table.accumulators[own(place)], rows.row(row as usize), 1);
                }
            }
            combined += found.len();
        }
        table.combined_rows += combined;
        table.missed_rows += count - combined;
        if combined == count {
            return Ok(batch.slice(0, 0));
        }
        Ok(filter_record_batch(batch, &BooleanArray::new(BooleanBuffer::collect_bool(count, |row| missed[row]), None))?)
    }

    fn flush(&self, table: &mut Table) -> Result<Vec<RecordBatch>> {
        let Table { keys, narrow, accumulators, combined_rows, missed_rows, resting_rows, .. } =
            std::mem::replace(table, Table::new(&self.plan));
        let (mut accumulators, mut batches, mut encoded, mut bytes) =
            (accumulators.into_iter(), Vec::new(), Vec::new(), 0);
        let mut own = Vec::new();
        for chunk in &keys.iter().chunks(BATCH_ROWS) {
            let (mut keys, mut parts) = (Vec::new(), BinaryViewBuilder::new());
            for (key, words) in chunk {
                let mut narrow = narrow.iter().map(|&(narrow, start)| narrow.part(&words[start..]));
                own.clear();
                own.extend(
                    self.plan
                        .narrow
                        .iter()
                        .filter_map(|form| if form.is_some() { narrow.next() } else { accumulators.next() }),
                );
                encoded.clear();
                encoded = postcard::to_extend(&own, encoded)?;
                bytes += encoded.len();
                parts.append_value(&encoded);
                keys.push(key);
            }
            batches.push(self.batch(&keys, Arc::new(parts.finish()))?);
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
