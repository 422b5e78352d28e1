//! Repeats each row for each item of its arrays, which are read side by side.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Array, AsArray, Int32Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use crate::{BATCH_ROWS, Blueprint, Flow, KeyedInput, Operator, Resources, SetAside};

#[derive(Clone)]
pub struct Unnest {
    /// The input columns that are repeated.
    pub kept: Vec<usize>,
    /// Input columns of type `List`. Shorter ones are padded with NULL.
    pub arrays: Vec<usize>,
    /// Whether a row with no items gives one of NULLs.
    pub outer: bool,
    /// The kept columns, an item of each array, and its place, from 1.
    pub schema: SchemaRef,
}

impl Unnest {
    fn apply(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let arrays: Vec<_> = self.arrays.iter().map(|&column| batch.column(column).as_list::<i32>()).collect();
        let length = |array: usize, row| if arrays[array].is_valid(row) { arrays[array].value_length(row) } else { 0 };
        let mut items = Vec::new();
        for row in 0..batch.num_rows() {
            let longest = (0..arrays.len()).map(|array| length(array, row)).fold(self.outer.into(), i32::max);
            items.extend((0..longest).map(|place| (row, place)));
        }
        let build = |items: &[(usize, i32)]| {
            let rows = UInt32Array::from_iter_values(items.iter().map(|&(row, _)| row as u32));
            let kept = self.kept.iter().map(|&column| take(batch.column(column), &rows, None));
            let mut columns = kept.collect::<Result<Vec<_>, _>>()?;
            for (index, array) in arrays.iter().enumerate() {
                let offset =
                    |&(row, place): &(usize, i32)| (place < length(index, row)).then(|| array.offsets()[row] + place);
                let values = take(array.values(), &items.iter().map(offset).collect::<Int32Array>(), None)?;
                columns.push(cast(&values, self.schema.field(columns.len()).data_type())?);
            }
            columns.push(Arc::new(Int32Array::from_iter_values(items.iter().map(|(_, place)| place + 1))));
            Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
        };
        items.chunks(BATCH_ROWS).map(build).collect()
    }
}

impl Blueprint for Unnest {
    fn start(&self, _: u64, _: &Resources) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }

    fn keeps_state(&self) -> bool {
        false
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        Vec::new()
    }
}

impl Operator for Unnest {
    fn step(&mut self, mut inputs: Vec<Flow>, _: &mut Vec<SetAside>) -> Result<Flow> {
        let Flow { batches, watermark } = inputs.remove(0);
        let pieces: Vec<_> = batches.par_iter().map(|batch| self.apply(batch)).collect::<Result<_>>()?;
        Ok(Flow { batches: pieces.into_iter().flatten().collect(), watermark })
    }
}
