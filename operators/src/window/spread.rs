//! Repeats each row for each of its fixed windows.
//!
//! Rows need no watermark. They wait only while a step would otherwise give too many.

use anyhow::Result;
use arrow::array::{Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_arrays};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::{BOUNDS, Grid, WindowTable, tick, window_ticks};
use crate::keyed::TimeBuffer;
use crate::time::{END, Times};
use crate::{BATCH_ROWS, Flow, Operator, Resources, SetAside};

pub(super) struct Spread {
    repeat: Repeat,
    buffer: TimeBuffer,
    release_rows: usize,
}

struct Repeat {
    grid: Grid,
    time: usize,
    tick: i64,
    schema: SchemaRef,
}

impl Spread {
    pub fn start(table: &WindowTable, grid: Grid, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let (time, space) = (table.input.time.expect("windows have an event time"), resources.store.space(id, u8::MAX));
        Ok(Box::new(Self {
            repeat: Repeat { grid, time, tick: tick(&table.input), schema: table.schema.clone() },
            buffer: TimeBuffer::restore(table.input.schema.clone(), time, space, resources.waiting.join())?,
            release_rows: resources.step_rows.div_ceil(grid.windows_per_row() as usize),
        }))
    }
}

impl Repeat {
    fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (mut rows, mut bounds) = (Vec::new(), [const { Vec::new() }; BOUNDS]);
        for (row, time) in (0..).zip(Times::of(batch.column(self.time)).iter()) {
            let Some(span) = self.grid.span(time) else { continue };
            let ends = std::iter::successors(Some(span.first_end), |&end| Some(self.grid.following(end)));
            for end in ends.take_while(|&end| end <= span.last_end) {
                rows.push(row);
                let ticks = window_ticks(self.grid.bounds(end), self.tick);
                bounds.iter_mut().zip(ticks).for_each(|(column, ticks)| column.push(ticks));
            }
        }
        let mut columns = take_arrays(batch.columns(), &UInt32Array::from(rows), None)?;
        for ticks in bounds {
            columns.push(cast(&Int64Array::from(ticks), batch.column(self.time).data_type())?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

impl Operator for Spread {
    fn step(&mut self, mut inputs: Vec<Flow>, _: &mut Vec<SetAside>) -> Result<Flow> {
        let Flow { batches, watermark } = inputs.remove(0);
        self.buffer.push(batches);
        let cut = self.buffer.cut(END, self.release_rows);
        let each = BATCH_ROWS.div_ceil(self.repeat.grid.windows_per_row() as usize);
        let pieces = self.buffer.release(cut)?.into_iter().flat_map(|batch| {
            let rows = batch.num_rows();
            (0..rows).step_by(each).map(move |from| batch.slice(from, each.min(rows - from)))
        });
        let batches = pieces.collect::<Vec<_>>().into_par_iter().map(|piece| self.repeat.apply(piece));
        let batches = batches.collect::<Result<_>>()?;
        self.buffer.settle()?;
        Ok(Flow { batches, watermark: if self.has_backlog() { watermark.min(cut) } else { watermark } })
    }

    fn has_backlog(&self) -> bool {
        self.buffer.rows() > 0
    }

    fn save(&mut self) -> Result<()> {
        self.buffer.save()
    }
}
