//! Windows of event time. An aggregate gives one result for each key and window that has rows, once
//! the watermark reaches the window's end. A window table gives each row once for each of its windows.

mod fixed;
mod grid;
mod session;
mod slices;
mod spread;

use anyhow::Result;
use arrow::datatypes::SchemaRef;

use crate::aggregate::{Accumulator, Aggregate, Call, Removal};
use crate::keyed::{Arrival, Keyed, KeyedInput, Output, Shape, Wanted};
use crate::packed::{Layout, RowWriter, int_word};
use crate::time::{MILLISECOND, Time, tick_of};
use crate::{Blueprint, Operator, Resources};
pub use grid::Grid;

/// `window_start`, `window_end` and `window_time`.
const BOUNDS: usize = 3;

#[derive(Clone, Copy)]
pub enum Windows {
    Fixed(Grid),
    /// A key's rows, until a pause of more than `gap`.
    Sessions {
        gap: i64,
    },
}

#[derive(Clone)]
pub struct WindowAggregate {
    pub input: KeyedInput,
    pub windows: Windows,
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
            bounds: Bounds::new(&self.input, &shape),
        };
        let inputs = vec![(self.input.clone(), wanted)];
        match self.windows {
            Windows::Fixed(grid) => Keyed::start(id, resources, inputs, shape, fixed::Fixed::new(grid, results)),
            Windows::Sessions { gap } => {
                Keyed::start(id, resources, inputs, shape, session::Sessions { gap, contents: results })
            }
        }
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.input]
    }
}

/// Rows of fixed windows keep their event time. Those of a session leave when it ends, with its last
/// millisecond as theirs.
#[derive(Clone)]
pub struct WindowTable {
    /// Only sessions have keys.
    pub input: KeyedInput,
    pub windows: Windows,
    /// The input's columns, then the window's start, end and last millisecond.
    pub schema: SchemaRef,
}

impl Blueprint for WindowTable {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let gap = match self.windows {
            Windows::Fixed(grid) => return spread::Spread::start(self, grid, id, resources),
            Windows::Sessions { gap } => gap,
        };
        let mut wanted = Wanted::default();
        for (column, field) in self.input.schema.fields().iter().enumerate() {
            wanted.add(column, field.data_type());
        }
        let shape = Shape::rows(self.schema.clone(), vec![wanted.layout()]);
        let sessions = session::Sessions { gap, contents: Bounds::new(&self.input, &shape) };
        Keyed::start(id, resources, vec![(self.input.clone(), wanted)], shape, sessions)
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        if let Windows::Fixed(_) = self.windows { Vec::new() } else { vec![&self.input] }
    }
}

fn tick(input: &KeyedInput) -> i64 {
    input.time.and_then(|time| tick_of(input.data_type(time))).unwrap_or(1)
}

/// The window columns, in the time column's unit.
#[inline]
pub fn window_ticks((start, end): (Time, Time), tick: i64) -> [i64; BOUNDS] {
    // Dividing by a constant is far faster.
    [start, end, end - MILLISECOND].map(|time| if tick == 1 { time } else { time.div_euclid(MILLISECOND) })
}

/// Starts results with their window's columns.
struct Bounds {
    layout: Layout,
    tick: i64,
}

impl Bounds {
    fn new(input: &KeyedInput, shape: &Shape) -> Self {
        Self { layout: shape.computed(), tick: tick(input) }
    }

    #[inline]
    fn emit<'a>(&self, first: &[u64], window: (Time, Time), out: &'a mut Output) -> RowWriter<'a> {
        let mut row = out.emit(&[first], &self.layout);
        for (column, ticks) in window_ticks(window, self.tick).into_iter().enumerate() {
            row.set_word(self.layout.slot(column), int_word(ticks));
        }
        row
    }
}

struct Results {
    aggregates: Vec<Aggregate>,
    bounds: Bounds,
}

impl Results {
    fn empty(&self, removal: Removal) -> impl Iterator<Item = Accumulator> {
        self.aggregates.iter().map(move |aggregate| aggregate.empty(removal))
    }

    /// One function at a time, so that each loop takes the same branches throughout.
    #[inline]
    fn add<'a>(&self, accumulators: impl IntoIterator<Item = &'a mut Accumulator>, rows: &[Arrival]) {
        for (aggregate, accumulator) in self.aggregates.iter().zip(accumulators) {
            aggregate.add_all::<1>(accumulator, rows.iter().map(|arrival| arrival.row));
        }
    }

    #[inline]
    fn emit<'a>(
        &self,
        key: &[u64],
        window: (Time, Time),
        accumulators: &mut [Accumulator],
        out: &'a mut Output,
    ) -> RowWriter<'a> {
        let mut row = self.bounds.emit(key, window, out);
        for (aggregate, accumulator) in self.aggregates.iter().zip(accumulators) {
            aggregate.write(accumulator, &mut row);
        }
        row
    }
}
