//! What operators offer to scoring, which asks what row an event would get, and changes nothing.

mod index;

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;

use crate::calc::Calc;
use crate::time::Time;
use crate::{KeyedInput, SetAside};
pub use index::{Index, hashes, select};

/// What a step does with an event, if it can do so without waiting for later ones.
#[derive(Clone)]
pub enum Role {
    Computes(Calc),
    /// Passes these columns on.
    Picks(Vec<usize>),
    /// Adds columns to each row of its last input. With one input they come from that key's rows so far, and with
    /// two from those of the first.
    Extends(Vec<Reading>),
    /// Joins each row of its first input to a second that has ended. Results start with `columns` of the first.
    Joins {
        columns: Vec<usize>,
        reads: Vec<usize>,
    },
}

#[derive(Clone)]
pub struct Reading {
    pub input: KeyedInput,
    /// The columns that the step's results are computed from, beside keys, time and ties.
    pub reads: Vec<usize>,
}

/// A running keyed operator, between two steps.
pub trait Inspect {
    /// `None` if its keys cannot be copied.
    fn sandbox(&self) -> Option<Arc<dyn Sandbox>>;

    /// The rows before this time are in the keys' state, and the others wait.
    fn released(&self) -> Time;

    fn waiting(&self, side: usize) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_>;
}

/// Gives rows to throwaway copies of their keys.
pub trait Sandbox: Any + Send + Sync {
    /// The rows are those that waited when the last step ended. `None` if the next has begun and has already taken
    /// some whose results are asked for, or if a join still owes results of its own.
    fn run(&self, trial: Trial, set_aside: &mut Vec<SetAside>) -> Result<Option<RecordBatch>>;
}

#[derive(Clone)]
pub struct Trial {
    /// Of `others` and `own`.
    pub side: usize,
    /// The rows of side 0, if that is another.
    pub matches: Option<RecordBatch>,
    pub others: RecordBatch,
    /// The rows that stem from the event. For [`Role::Joins`], these or `others` must be empty.
    pub own: RecordBatch,
    /// Whether to give their results, or else those of `others`.
    pub wants_own: bool,
}
