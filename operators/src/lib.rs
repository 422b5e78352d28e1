//! Streaming operators: batches and watermarks in and out, with no I/O and no clock.
//!
//! The same operators serve a live job and a replay. They cannot tell the two apart: a step may
//! bring a few rows or millions, and the results do not depend on where the steps are cut.

pub mod aggregate;
pub mod calc;
pub mod floats;
pub mod in_order;
pub mod join;
mod keyed;
pub mod over;
mod packed;
pub mod pattern;
pub mod score;
pub mod served;
pub mod time;
pub mod union;
pub mod unnest;
pub mod updating;
pub mod window;

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use samestream_state::{Pool, Store};

pub use keyed::{KeyedInput, Measures, compact, own_bytes};
use score::{Inspect, Role};
use time::Time;

/// Small enough for a batch's working set to stay in a core's cache.
pub const BATCH_ROWS: usize = 8192;

/// The hidden column of updating rows: 1 adds the row, and -1 takes an equal one back.
pub const WEIGHT: &str = "$weight";

/// What crosses one edge of the graph in one step.
#[derive(Clone)]
pub struct Flow {
    pub batches: Vec<RecordBatch>,
    /// No later step brings a row with an event time before this. [`time::END`] once the edge has
    /// ended, also where its rows have no event time.
    pub watermark: Time,
}

impl Flow {
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }
}

/// Some columns of each batch that has rows.
pub fn pick(batches: &[RecordBatch], columns: &[usize], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let pick = |batch: &RecordBatch| {
        let (columns, rows) =
            (columns.iter().map(|&column| batch.column(column).clone()).collect(), Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &RecordBatchOptions::new().with_row_count(rows))?)
    };
    batches.iter().filter(|batch| batch.num_rows() > 0).map(pick).collect()
}

/// A planned step.
pub trait Blueprint: Send + Sync {
    /// `id` names its state in the store, which it takes up if there is any.
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>>;

    /// Its part in scoring an event, or else why it can have none.
    fn role(&self) -> Result<Role, &'static str> {
        Err("does not give each event a row of its own: only OVER, and as-of, temporal and reference joins do")
    }

    /// Whether its results depend on the rows of earlier steps.
    fn keeps_state(&self) -> bool {
        true
    }

    /// For each input, the keys whose rows must meet. Empty if it treats each row alone.
    fn keyed_inputs(&self) -> Vec<&KeyedInput>;
}

pub trait Operator: Send {
    /// Takes one flow for each input.
    fn step(&mut self, inputs: Vec<Flow>, set_aside: &mut Vec<SetAside>) -> Result<Flow>;

    /// Whether it stopped short to bound its memory, and can go on without new input.
    fn has_backlog(&self) -> bool {
        false
    }

    /// How many rows wait for the watermark.
    fn waiting_rows(&self) -> usize {
        0
    }

    /// `None` if it keeps no state. With `fade`, the rows so far count half as much in later calls.
    fn measure(&mut self, _fade: bool) -> Result<Option<Measures>> {
        Ok(None)
    }

    /// `None` if it has no keys.
    fn inspect(&self) -> Option<&dyn Inspect> {
        None
    }

    /// Writes to the store what changed since the last call.
    fn save(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A row that an operator could not process.
pub struct SetAside {
    pub row: RecordBatch,
    /// Names the source record, for a row that has passed no stateful step.
    pub origin: Option<u64>,
    pub reason: String,
}

/// What a stateful operator runs on.
#[derive(Clone)]
pub struct Resources {
    pub store: Arc<Store>,
    /// For keyed state.
    pub keys: Arc<Pool>,
    /// For rows that wait for the watermark.
    pub waiting: Arc<Pool>,
    /// About how many rows one step may take in or give out.
    pub step_rows: usize,
    /// Whether updating results leave as they change. If not, each leaves once, when it is final.
    pub changes: bool,
}
