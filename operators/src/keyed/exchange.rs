//! Packs a batch's keys and rows, and lays them out by key group.

use std::sync::OnceLock;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::row::{RowConverter, Rows, SortField};
use rayon::prelude::*;
use samestream_state::{KEY_GROUPS, group_of, prefetch, row_words};

use super::Side;
use crate::BATCH_ROWS;
use crate::floats::with_one_nan;
use crate::packed::{Packer, TIME_WORD};
use crate::time::Times;

/// Joins small batches and cuts large ones: each costs every key group a visit, and is one task.
pub(super) fn even_out(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let (mut runs, mut small, mut small_rows) = (Vec::new(), Vec::new(), 0);
    for batch in batches.into_iter().filter(|batch| batch.num_rows() > 0) {
        let rows = batch.num_rows();
        if rows >= BATCH_ROWS / 4 {
            let each = rows.div_ceil(rows.div_ceil(2 * BATCH_ROWS));
            runs.extend((0..rows).step_by(each).map(|from| vec![batch.slice(from, each.min(rows - from))]));
            continue;
        }
        small.push(batch);
        small_rows += rows;
        if small_rows >= BATCH_ROWS {
            runs.push(std::mem::take(&mut small));
            small_rows = 0;
        }
    }
    runs.extend((!small.is_empty()).then_some(small));
    let join = |mut run: Vec<RecordBatch>| {
        Ok(if run.len() == 1 { run.remove(0) } else { concat_batches(&run[0].schema(), &run)? })
    };
    runs.into_par_iter().map(join).collect()
}

/// One batch, ready for the key groups.
pub(super) struct Parcel {
    pub side: usize,
    /// Empty where neither answers nor ties need it.
    pub batch: RecordBatch,
    /// For each row, group by group: the key's hash, the key, and the row.
    words: Vec<u64>,
    /// The batch's row at each place in `words`.
    order: Vec<u32>,
    /// Where each group starts, in `order` and in `words`.
    starts: Vec<(u32, usize)>,
    ties: OnceLock<Result<Rows, String>>,
}

impl Parcel {
    pub fn pack(index: usize, side: &Side, batch: RecordBatch, keeps_batch: bool) -> Result<Self> {
        let rows = batch.num_rows();
        let (keys, hashes) = side.input.pack_keys(&side.key_layout, &batch)?;
        let (order, ends) = bucket(hashes.iter().map(|&hash| group_of(hash)), KEY_GROUPS);

        let packer = Packer::new(&side.row_layout, side.wanted.of(&batch))?;
        let (mut row_starts, mut starts, mut at) = (packer.lengths(rows), vec![(0, 0)], 0);
        for (group, end) in ends.into_iter().enumerate() {
            for row in order[starts[group].0 as usize..end as usize].iter().map(|&row| row as usize) {
                at += 1 + keys.row(row).len();
                at += std::mem::replace(&mut row_starts[row], at);
            }
            starts.push((end, at));
        }
        let mut words = vec![0; at];
        let times = side.input.time.map(|time| Times::of(batch.column(time)));
        for (row, &start) in row_starts.iter().enumerate() {
            let key = keys.row(row);
            let record = &mut words[start - key.len() - 1..];
            record[0] = hashes[row];
            copy_short(&mut record[1..], key);
            record[1 + key.len() + TIME_WORD] = times.as_ref().map_or(0, |times| times.at(row)) as u64;
        }
        packer.scatter(&mut words, &row_starts);
        // Its memory can then serve the rest of the step.
        let batch =
            if keeps_batch || !side.input.ties.is_empty() { batch } else { RecordBatch::new_empty(batch.schema()) };
        Ok(Self { side: index, batch, words, order, starts, ties: OnceLock::new() })
    }

    pub fn rows(&self) -> usize {
        self.order.len()
    }

    /// Lets the memory of the packed rows serve the results.
    pub fn drop_records(&mut self) {
        self.words = Vec::new();
    }

    /// The batch's rows in one group.
    pub fn rows_in(&self, group: usize) -> &[u32] {
        &self.order[self.starts[group].0 as usize..self.starts[group + 1].0 as usize]
    }

    pub fn words_in(&self, group: usize) -> &[u64] {
        &self.words[self.starts[group].1..self.starts[group + 1].1]
    }

    /// The hash, key and row of each of [`Self::rows_in`].
    pub fn records(&self, group: usize) -> impl Iterator<Item = (u64, &[u64], &[u64])> {
        let mut words = self.words_in(group);
        std::iter::from_fn(move || {
            let (&hash, rest) = words.split_first()?;
            let (key, rest) = rest.split_at(row_words(rest));
            let (row, rest) = rest.split_at(row_words(rest));
            words = rest;
            Some((hash, key, row))
        })
    }

    /// Bytes that order the batch's rows within an instant. Most batches never need them.
    pub fn ties(&self, side: &Side) -> Result<&Rows> {
        let encode = || {
            let field = |&(column, options)| SortField::new_with_options(side.input.data_type(column).clone(), options);
            let columns = side.input.ties.iter().map(|&(column, _)| with_one_nan(self.batch.column(column)));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            anyhow::Ok(RowConverter::new(side.input.ties.iter().map(field).collect())?.convert_columns(&columns)?)
        };
        let rows = self.ties.get_or_init(|| encode().map_err(|error| error.to_string()));
        rows.as_ref().map_err(|error| anyhow::anyhow!("cannot order rows of the same instant: {error}"))
    }
}

/// Prefetches the rows that will be read next, in step with the reading of others. Each row says where the next
/// starts, so their misses would otherwise come in turn.
pub(super) struct Ahead<'a>(&'a [u64]);

impl<'a> Ahead<'a> {
    #[inline]
    pub fn of(words: &'a [u64]) -> Self {
        Self(words)
    }

    #[inline]
    pub fn pass(&mut self, words: usize) {
        let (now, later) = self.0.split_at(words.min(self.0.len()));
        now.iter().step_by(8).for_each(prefetch);
        self.0 = later;
    }
}

/// Most keys have two to four words, for which two overlapping moves beat a call to memcpy.
#[inline]
fn copy_short(to: &mut [u64], key: &[u64]) {
    let (to, last) = (&mut to[..key.len()], key.len().wrapping_sub(2));
    if last > 2 {
        return to.copy_from_slice(key);
    }
    to[..2].copy_from_slice(&key[..2]);
    to[last..last + 2].copy_from_slice(&key[last..last + 2]);
}

/// A stable counting sort: the items' indexes by bucket, and where each bucket ends.
pub(super) fn bucket(buckets: impl ExactSizeIterator<Item = usize> + Clone, count: usize) -> (Vec<u32>, Vec<u32>) {
    let mut next = vec![0u32; count];
    buckets.clone().for_each(|bucket| next[bucket] += 1);
    next.iter_mut().fold(0, |start, size| start + std::mem::replace(size, start));
    let mut order = vec![0; buckets.len()];
    for (index, bucket) in (0..).zip(buckets) {
        order[next[bucket] as usize] = index;
        next[bucket] += 1;
    }
    (order, next)
}
