//! From one step's changes to at most one upsert or delete a key.

use std::ops::Range;

use anyhow::Result;
use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;

use super::WEIGHT;

const BATCH_ROWS: usize = 8192;

pub struct Change {
    pub rows: RecordBatch,
    /// Absent if rows are only ever added.
    pub deleted: Option<BooleanArray>,
}

impl Change {
    pub fn part(&self, rows: Range<usize>) -> Self {
        let deleted = self.deleted.as_ref().map(|deleted| deleted.slice(rows.start, rows.len()));
        Self { rows: self.rows.slice(rows.start, rows.len()), deleted }
    }
}

/// These columns of each batch, as bytes that are equal where the values are.
pub fn comparable(batches: &[RecordBatch], columns: &[usize]) -> Result<Vec<Rows>> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    let fields = columns.iter().map(|&column| SortField::new(first.column(column).data_type().clone()));
    let converter = RowConverter::new(fields.collect())?;
    batches.iter().map(|batch| Ok(converter.convert_columns(batch.project(columns)?.columns())?)).collect()
}

/// Equal rows of opposite weights cancel. A key with a row left over gets it, and one that has only
/// lost rows is deleted. Rows without weights pass as they are.
pub fn by_key(batches: Vec<RecordBatch>, key: &[usize]) -> Result<Vec<Change>> {
    let Some((width, _)) = batches.first().and_then(|batch| batch.schema_ref().fields().find(WEIGHT)) else {
        return Ok(batches.into_iter().map(|rows| Change { rows, deleted: None }).collect());
    };
    let columns = (0..width).collect_vec();
    let (keys, rows) = (comparable(&batches, key)?, comparable(&batches, &columns)?);
    let mut sums = HashMap::with_capacity(rows.iter().map(Rows::num_rows).sum());
    for (number, batch) in batches.iter().enumerate() {
        for (row, weight) in batch.column(width).as_primitive::<Int64Type>().values().iter().enumerate() {
            sums.entry(rows[number].row(row)).or_insert((0, (number, row))).0 += weight;
        }
    }
    let mut winners = HashMap::with_capacity(sums.len());
    for (values, (sum, place)) in sums.into_iter().filter(|(_, (sum, _))| *sum != 0) {
        let candidate = (sum > 0, values, place);
        let winner = winners.entry(keys[place.0].row(place.1)).or_insert(candidate);
        *winner = candidate.max(*winner);
    }
    let winners = winners.into_values().map(|(added, _, place)| (place, !added)).sorted_unstable().collect_vec();
    let batches = batches.iter().collect_vec();
    let change = |winners: &[((usize, usize), bool)]| {
        let (places, deleted): (Vec<_>, Vec<_>) = winners.iter().copied().unzip();
        let rows = interleave_record_batch(&batches, &places)?.project(&columns)?;
        Ok(Change { rows, deleted: Some(deleted.into()) })
    };
    winners.chunks(BATCH_ROWS).map(change).collect()
}
