//! Aggregates over windows of event time: one result for each key and window that has rows, once
//! the watermark reaches the window's end.

mod fixed;
mod grid;

use anyhow::Result;
use arrow::datatypes::SchemaRef;

use crate::aggregate::{Accumulator, Aggregate, Call, Removal};
use crate::keyed::{Keyed, KeyedInput, Output, Shape, Wanted};
use crate::packed::{Layout, int_word};
use crate::time::{MILLISECOND, Time, tick_of};
use crate::{Blueprint, Operator, Resources};
pub use grid::Grid;

/// `window_start`, `window_end` and `window_time`.
const BOUNDS: usize = 3;

#[derive(Clone)]
pub struct WindowAggregate {
    pub input: KeyedInput,
    pub grid: Grid,
    pub calls: Vec<Call>,
    /// The keys; the window's start, end and last millisecond; then one column for each call.
    pub schema: SchemaRef,
}

impl Blueprint for WindowAggregate {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let shape = Shape::rows(self.schema.clone(), vec![self.input.key_layout()]);
        let mut wanted = Wanted::default();
        let results = Results {
            aggregates: Aggregate::bind(self.calls.iter().zip(BOUNDS..), &self.input, &mut wanted, &shape),
            layout: shape.computed(),
            tick: self.input.time.and_then(|time| tick_of(self.input.data_type(time))).unwrap_or(1),
        };
        let inputs = vec![(self.input.clone(), wanted)];
        Keyed::start(id, resources, inputs, shape, fixed::Fixed { grid: self.grid, results })
    }
}

struct Results {
    aggregates: Vec<Aggregate>,
    layout: Layout,
    tick: i64,
}

impl Results {
    fn empty(&self, removal: Removal) -> Box<[Accumulator]> {
        self.aggregates.iter().map(|aggregate| aggregate.empty(removal)).collect()
    }

    #[inline]
    fn add(&self, accumulators: &mut [Accumulator], row: &[u64]) {
        self.aggregates
            .iter()
            .zip(accumulators)
            .for_each(|(aggregate, accumulator)| aggregate.add(accumulator, row, 1));
    }

    fn emit(&self, key: &[u64], (start, end): (Time, Time), accumulators: &mut [Accumulator], out: &mut Output) {
        let mut row = out.emit(&[key], &self.layout);
        for (column, time) in [start, end, end - MILLISECOND].into_iter().enumerate() {
            row.set_word(self.layout.slot(column), int_word(time.div_euclid(self.tick)));
        }
        self.aggregates
            .iter()
            .zip(accumulators)
            .for_each(|(aggregate, accumulator)| aggregate.write(accumulator, &mut row));
    }
}
