//! A fingerprint of the rows that a sink has been given, whatever their order and batches.
//!
//! It is a sum of the rows' hashes, so a row that is taken back leaves no trace.

use anyhow::Result;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use rayon::prelude::*;
use samestream_connectors::sink::WEIGHT;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const NULL: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub rows: i64,
    sum: u64,
    /// The same for each column alone. Empty until there is a row.
    columns: Vec<u64>,
}

impl Tally {
    pub fn add(&mut self, batches: &[RecordBatch]) -> Result<()> {
        for other in batches.par_iter().map(Self::of).collect::<Result<Vec<_>>>()? {
            self.rows += other.rows;
            self.sum = self.sum.wrapping_add(other.sum);
            self.columns.resize(other.columns.len(), 0);
            self.columns.iter_mut().zip(other.columns).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
        }
        Ok(())
    }

    fn of(batch: &RecordBatch) -> Result<Self> {
        let Hashed { cells, rows, weights } = Hashed::of(batch)?;
        let weighted = |(hash, weight): (&u64, &i64)| hash.wrapping_mul(*weight as u64);
        let sum = |hashes: &Vec<u64>| hashes.iter().zip(&weights).map(weighted).fold(0, u64::wrapping_add);
        Ok(Self { rows: weights.iter().sum(), sum: sum(&rows), columns: cells.iter().map(sum).collect() })
    }

    /// Of the rows that have been added since it was `earlier`. It keeps nothing of single columns.
    pub fn since(&self, earlier: &Self) -> Self {
        Self { rows: self.rows - earlier.rows, sum: self.sum.wrapping_sub(earlier.sum), columns: Vec::new() }
    }

    pub fn matches(&self, other: &Self) -> bool {
        (self.rows, self.sum) == (other.rows, other.sum)
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Whether a column holds the same values as one of the other's.
    pub fn shares(&self, column: usize, other: &Self, others: usize) -> bool {
        self.rows == other.rows && self.columns.get(column) == other.columns.get(others)
    }

    pub fn differing_columns(&self, other: &Self) -> Vec<usize> {
        self.columns.iter().zip(&other.columns).positions(|(left, right)| left != right).collect()
    }
}

/// A batch of results, by the bits of its values.
pub struct Hashed {
    /// By column, without the weight.
    pub cells: Vec<Vec<u64>>,
    pub rows: Vec<u64>,
    pub weights: Vec<i64>,
}

impl Hashed {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        let weights = batch.column_by_name(WEIGHT).map(|weights| weights.as_primitive::<Int64Type>().values().to_vec());
        let values = &batch.columns()[..batch.num_columns() - usize::from(weights.is_some())];
        let cells: Vec<_> = values.iter().map(|column| hashes(column)).try_collect()?;
        let rows = across(&cells, batch.num_rows());
        Ok(Self { cells, rows, weights: weights.unwrap_or_else(|| vec![1; batch.num_rows()]) })
    }
}

/// One hash for a sequence, given that of all but its last.
#[inline]
pub fn chain(before: u64, next: u64) -> u64 {
    let product = u128::from((before.rotate_left(23) ^ next).wrapping_add(NULL)) * 0xd6e8_feb8_6659_fd93;
    product as u64 ^ (product >> 64) as u64
}

fn across(columns: &[Vec<u64>], rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    for column in columns {
        hashes.iter_mut().zip(column).for_each(|(hash, cell)| *hash = chain(*hash, *cell));
    }
    hashes
}

fn within(offsets: &[i32], items: &dyn Array) -> Result<Vec<u64>> {
    let first = offsets[0] as usize;
    let items = hashes(&items.slice(first, offsets[offsets.len() - 1] as usize - first))?;
    let list = |ends: &[i32]| items[ends[0] as usize - first..ends[1] as usize - first].iter().copied().fold(0, chain);
    Ok(offsets.windows(2).map(list).collect())
}

fn hashes(column: &dyn Array) -> Result<Vec<u64>> {
    let mut hashes: Vec<u64> = match column.data_type() {
        fixed if let Some(width) = fixed.primitive_width() => {
            let data = column.to_data();
            let bytes = &data.buffers()[0][data.offset() * width..][..data.len() * width];
            match width {
                8 => bytes.as_chunks::<8>().0.iter().map(|value| xxh3_64(value)).collect(),
                _ => bytes.chunks_exact(width).map(xxh3_64).collect(),
            }
        }
        DataType::Boolean => column.as_boolean().values().iter().map(|value| xxh3_64(&[value.into()])).collect(),
        DataType::Utf8View => {
            column.as_string_view().iter().map(|text| xxh3_64(text.unwrap_or_default().as_bytes())).collect()
        }
        DataType::Struct(_) => {
            let fields = column.as_struct().columns().iter().map(|field: &ArrayRef| self::hashes(field));
            across(&fields.collect::<Result<Vec<_>>>()?, column.len())
        }
        DataType::List(_) => within(column.as_list::<i32>().offsets(), column.as_list::<i32>().values())?,
        DataType::Map(..) => within(column.as_map().offsets(), column.as_map().entries())?,
        _ => {
            let texts = ArrayFormatter::try_new(column, &FormatOptions::default())?;
            (0..column.len()).map(|row| xxh3_64(texts.value(row).to_string().as_bytes())).collect()
        }
    };
    if let Some(nulls) = column.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        hashes.iter_mut().zip(&nulls).filter(|(_, is_valid)| !is_valid).for_each(|(hash, _)| *hash = NULL);
    }
    Ok(hashes)
}
