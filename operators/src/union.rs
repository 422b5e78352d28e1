//! `UNION ALL`, and the rows that a query spells out.

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::time::{END, Time};
use crate::{Blueprint, Flow, KeyedInput, Operator, Resources, SetAside, pick};

#[derive(Clone)]
pub struct Union {
    /// For each input, its column for each of `schema`.
    pub columns: Vec<Vec<usize>>,
    pub schema: SchemaRef,
}

impl Blueprint for Union {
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

impl Operator for Union {
    fn step(&mut self, inputs: Vec<Flow>, _: &mut Vec<SetAside>) -> Result<Flow> {
        let mut batches = Vec::new();
        for (flow, columns) in inputs.iter().zip(&self.columns) {
            batches.extend(pick(&flow.batches, columns, &self.schema)?);
        }
        Ok(Flow { batches, watermark: inputs.iter().map(|flow| flow.watermark).fold(END, Time::min) })
    }
}

/// Gives its rows whenever the job starts, so the step that reads it must ignore repeats.
#[derive(Clone)]
pub struct Constant(pub Vec<RecordBatch>);

impl Blueprint for Constant {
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

impl Operator for Constant {
    fn step(&mut self, _: Vec<Flow>, _: &mut Vec<SetAside>) -> Result<Flow> {
        Ok(Flow { batches: std::mem::take(&mut self.0), watermark: END })
    }

    fn has_backlog(&self) -> bool {
        !self.0.is_empty()
    }
}
