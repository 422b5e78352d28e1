//! A copy of the rows that wait for a step, in which those of one key are found without a search.
//!
//! Rows are appended to a shard, each linked to the one before it with the same hash. Nothing is done when a row is
//! released: its time tells that it is stale, and a shard drops such rows whenever it is full.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::Column;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use itertools::Itertools;
use samestream_state::{hash_key, row_words};

use crate::calc::{Calc, Expression};
use crate::packed::{Layout, Packer, unpack};
use crate::time::{START, Time, Times};

/// Enough that tidying one takes a small part of a millisecond.
const SHARDS: usize = 256;
const LEAST_SHARD_WORDS: usize = 128;

/// The words of a record that come before its row.
const PREVIOUS: usize = 0;
const HASH: usize = 1;
const TIME: usize = 2;
const ROW: usize = 3;
const NONE: u64 = u64::MAX;

/// One for each row, equal where the values are equal as keys.
pub fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let layout = Layout::new(columns.iter().map(|column| column.data_type().clone()));
    let packed = Packer::of_keys(&layout, columns.iter())?.pack(rows);
    Ok((0..rows).map(|row| hash_key(packed.row(row))).collect())
}

/// The rows whose hash passes the test.
pub fn select(rows: &RecordBatch, hashes: &[u64], test: impl Fn(u64) -> bool) -> Result<RecordBatch> {
    Ok(filter_record_batch(rows, &BooleanArray::from(hashes.iter().map(|&hash| test(hash)).collect_vec()))?)
}

#[derive(Default)]
struct Shard {
    words: Vec<u64>,
    /// Each hash, and where its last record starts.
    last: HashTable<(u64, u64)>,
}

impl Shard {
    fn push(&mut self, hash: u64, time: Time, row: &[u64]) {
        let start = self.words.len() as u64;
        let previous = match self.last.entry(hash, |known| known.0 == hash, |known| known.0) {
            Entry::Occupied(mut known) => std::mem::replace(&mut known.get_mut().1, start),
            Entry::Vacant(room) => {
                room.insert((hash, start));
                NONE
            }
        };
        self.words.extend([previous, hash, time as u64]);
        self.words.extend_from_slice(row);
    }

    fn record(&self, start: u64) -> Option<&[u64]> {
        let rest = self.words.get(start as usize..).filter(|rest| !rest.is_empty())?;
        Some(&rest[..ROW + row_words(&rest[ROW..])])
    }

    /// The last first.
    fn records_of(&self, hash: u64) -> impl Iterator<Item = &[u64]> {
        let last = self.last.find(hash, |known| known.0 == hash).and_then(|known| self.record(known.1));
        std::iter::successors(last, |record| self.record(record[PREVIOUS]))
    }

    /// Leaves room for half as much again as remains, and for `words` at least.
    fn tidy(&mut self, released: Time, words: usize) {
        let fresh =
            Self { words: Vec::with_capacity(self.words.len()), last: HashTable::with_capacity(self.last.len()) };
        let (old, mut start) = (std::mem::replace(self, fresh), 0);
        while let Some(record) = old.record(start) {
            if record[TIME] as Time >= released {
                self.push(record[HASH], record[TIME] as Time, &record[ROW..]);
            }
            start += record.len() as u64;
        }
        let room = (self.words.len() / 2).max(words).max(LEAST_SHARD_WORDS);
        self.words.shrink_to(self.words.len() + room);
        self.words.reserve_exact(room);
    }

    fn bytes(&self) -> usize {
        8 * self.words.capacity() + self.last.allocation_size()
    }
}

pub struct Index {
    /// Gives a row's columns, and then its key.
    keying: Calc,
    schema: SchemaRef,
    layout: Layout,
    time: usize,
    released: Time,
    shards: Vec<Shard>,
    bytes: usize,
}

impl Index {
    /// `key` need not be the step's own. A row for which it fails is left out, as it will be of the job's results.
    pub fn new(schema: SchemaRef, time: usize, key: &[Arc<dyn PhysicalExpr>]) -> Result<Self> {
        let own = (0..schema.fields().len()).map(|place| Arc::new(Column::new("", place)) as Arc<dyn PhysicalExpr>);
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for physical in own.chain(key.iter().cloned()) {
            fields.push(Field::new("", physical.data_type(&schema)?, true));
            columns.push(Expression { label: String::new(), physical });
        }
        Ok(Self {
            keying: Calc { filter: None, columns, schema: Arc::new(Schema::new(fields)), origin: None },
            layout: Layout::new(schema.fields().iter().map(|field| field.data_type().clone())),
            schema,
            time,
            released: START,
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            bytes: 0,
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn clear(&mut self) {
        self.shards.fill_with(Shard::default);
        self.bytes = 0;
    }

    /// Takes middle bits, since the hash table uses those at both ends.
    fn shard_of(hash: u64) -> usize {
        (hash >> 32) as usize % SHARDS
    }

    fn hashed(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<u64>)> {
        let keyed = self.keying.apply(rows, &mut Vec::new())?;
        let (own, key) = keyed.columns().split_at(rows.num_columns());
        Ok((RecordBatch::try_new(self.schema.clone(), own.to_vec())?, hashes(key, keyed.num_rows())?))
    }

    /// The rows before `time` no longer wait.
    pub fn release(&mut self, time: Time) {
        self.released = self.released.max(time);
    }

    /// Leaves out the rows that have been released.
    pub fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 || Times::of(rows.column(self.time)).bounds().1 < self.released {
            return Ok(());
        }
        let (rows, hashes) = self.hashed(rows)?;
        let packed = Packer::new(&self.layout, rows.columns().iter())?.pack(rows.num_rows());
        let times = Times::of(rows.column(self.time));
        for (row, time) in times.iter().enumerate().filter(|(_, time)| *time >= self.released) {
            let shard = &mut self.shards[Self::shard_of(hashes[row])];
            self.bytes -= shard.bytes();
            let words = ROW + packed.row(row).len();
            if shard.words.len() + words > shard.words.capacity() {
                shard.tidy(self.released, words);
            }
            shard.push(hashes[row], time, packed.row(row));
            self.bytes += shard.bytes();
        }
        Ok(())
    }

    /// The waiting rows whose keys have these [`hashes`], none of which comes twice.
    pub fn rows(&self, hashes: &[u64]) -> Result<RecordBatch> {
        let records = hashes.iter().flat_map(|&hash| self.shards[Self::shard_of(hash)].records_of(hash));
        let waiting = records.filter(|record| record[TIME] as Time >= self.released);
        let mut rows = waiting.map(|record| &record[ROW..]).collect_vec();
        // In the order of their arrival they are nearly in that of their times.
        rows.reverse();
        Ok(RecordBatch::try_new(self.schema.clone(), unpack(&self.layout, self.layout.columns(), &rows)?)?)
    }

    /// Those of some other rows whose keys have these hashes, which are in order.
    pub fn matching(&self, rows: &RecordBatch, hashes: &[u64]) -> Result<RecordBatch> {
        let (rows, own) = self.hashed(rows)?;
        select(&rows, &own, |hash| hashes.binary_search(&hash).is_ok())
    }
}
