//! Filters and projections. A row whose expression fails is set aside alone.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion_common::DataFusionError;
use datafusion_physical_expr::PhysicalExpr;
use rayon::prelude::*;

use crate::score::Role;
use crate::{Blueprint, Flow, KeyedInput, Operator, Resources, SetAside};

#[derive(Clone)]
pub struct Expression {
    /// What to call it when it fails.
    pub label: String,
    pub physical: Arc<dyn PhysicalExpr>,
}

impl Expression {
    pub(crate) fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        let column = self.physical.evaluate(batch).and_then(|value| value.into_array(batch.num_rows()));
        column.map_err(|error| match error.find_root() {
            DataFusionError::ArrowError(cause, _) => format!("{}: {cause}", self.label),
            cause => format!("{}: {}", self.label, cause.message()),
        })
    }
}

#[derive(Clone)]
pub struct Calc {
    pub filter: Option<Expression>,
    pub columns: Vec<Expression>,
    pub schema: SchemaRef,
    /// The input column that names each row's source record.
    pub origin: Option<usize>,
}

impl Calc {
    pub fn apply(&self, batch: &RecordBatch, set_aside: &mut Vec<SetAside>) -> Result<RecordBatch> {
        let mut pieces = Vec::new();
        self.isolate(batch, &mut pieces, set_aside)?;
        Ok(if pieces.len() == 1 { pieces.remove(0) } else { concat_batches(&self.schema, &pieces)? })
    }

    /// An error fails a whole batch, so halve it until the failing rows stand alone.
    fn isolate(&self, batch: &RecordBatch, pieces: &mut Vec<RecordBatch>, set_aside: &mut Vec<SetAside>) -> Result<()> {
        let rows = batch.num_rows();
        match self.evaluate(batch) {
            Ok(None) => {}
            Ok(Some((columns, rows))) => {
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                pieces.push(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?);
            }
            Err(reason) if rows == 1 => {
                let origin = self.origin.map(|column| batch.column(column).as_primitive::<UInt64Type>().value(0));
                set_aside.push(SetAside { row: batch.clone(), origin, reason });
            }
            Err(_) => {
                self.isolate(&batch.slice(0, rows / 2), pieces, set_aside)?;
                self.isolate(&batch.slice(rows / 2, rows - rows / 2), pieces, set_aside)?;
            }
        }
        Ok(())
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<(Vec<ArrayRef>, usize)>, String> {
        let batch = match &self.filter {
            Some(filter) if batch.num_rows() > 0 => {
                filter_record_batch(batch, filter.evaluate(batch)?.as_boolean()).map_err(|error| error.to_string())?
            }
            _ => batch.clone(),
        };
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        let columns = self.columns.iter().map(|column| column.evaluate(&batch)).collect::<Result<_, _>>()?;
        Ok(Some((columns, batch.num_rows())))
    }
}

impl Blueprint for Calc {
    fn start(&self, _: u64, _: &Resources) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }

    fn role(&self) -> Result<Role, &'static str> {
        Ok(Role::Computes(self.clone()))
    }

    fn keeps_state(&self) -> bool {
        false
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        Vec::new()
    }
}

impl Operator for Calc {
    fn step(&mut self, mut inputs: Vec<Flow>, set_aside: &mut Vec<SetAside>) -> Result<Flow> {
        let Flow { batches, watermark } = inputs.remove(0);
        let apply = |batch: RecordBatch| {
            let mut failed = Vec::new();
            Ok((self.apply(&batch, &mut failed)?, failed))
        };
        let (mut batches, failed): (Vec<_>, Vec<_>) = batches.into_par_iter().map(apply).collect::<Result<_>>()?;
        set_aside.extend(failed.into_iter().flatten());
        batches.retain(|batch| batch.num_rows() > 0);
        Ok(Flow { batches, watermark })
    }
}
