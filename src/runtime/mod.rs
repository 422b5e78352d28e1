//! Executes a job's graph: in steps, with checkpoints between them.

mod analyze;
mod archive;
mod backfill;
mod budget;
mod census;
mod changes;
mod committer;
mod driver;
mod edit;
mod executor;
mod gather;
mod health;
mod host;
mod inputs;
mod intake;
mod journal;
mod live;
mod lock;
mod meter;
mod outlet;
mod outputs;
mod period;
mod publisher;
mod recovery;
mod reference;
mod rejects;
mod replay;
mod replay_arrow;
mod replay_checkpoints;
mod replay_folder;
mod scratch;
pub(crate) mod serving;
mod setup;
pub mod stages;
mod status;
mod tables;
mod tally;
mod threads;
mod verify;
mod watermarks;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use samestream_connectors::options::OptionError;
use serde::{Deserialize, Serialize};

use crate::graph::Job;
use crate::http::Listener;
pub use analyze::analyze;
pub use backfill::Backfill;
pub use driver::Until;
pub use edit::explain_state;
pub use host::Host;
pub use live::{RunOptions, run, run_with};
pub use period::Period;
pub use rejects::rejected_schema;
pub use replay::{ReplayOptions, replay};
pub use replay_arrow::{ArrowInput, Receiver, replay_arrow};
pub use status::status;
pub use threads::Scheduler;
pub use verify::{SinkVerdict, Verdict, VerifyOptions, verify};

/// Deeply nested expressions are evaluated by recursion.
pub(crate) const WORKER_STACK_BYTES: usize = 32 << 20;

/// The only way that the driver learns the time.
#[doc(hidden)]
pub trait Clock: Send + Sync {
    /// Since 1970.
    fn now_ms(&self) -> i64;
}

struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        crate::monitor::wall_ms()
    }
}

/// Hears of progress after every step. An error ends the job at once, as a crash would.
pub type Observer = Arc<dyn Fn(&Progress) -> Result<()> + Send + Sync>;

/// What a job runs on. None of it changes the results.
#[derive(Clone)]
pub struct Settings {
    /// Worker threads.
    pub threads: usize,
    /// State beyond it goes to disk.
    pub memory_bytes: usize,
    /// The most rows in one step. By default it follows from the memory.
    pub step_rows: Option<usize>,
    /// The least time between the checkpoints of a replay, and before the first.
    pub replay_checkpoint_interval: Duration,
    #[doc(hidden)]
    pub clock: Arc<dyn Clock>,
    #[doc(hidden)]
    pub scheduler: Arc<dyn Scheduler>,
    #[doc(hidden)]
    pub host: Arc<dyn Host>,
    /// Set it to make the job checkpoint and stop.
    pub stop: Arc<AtomicBool>,
    /// Is called after every step.
    pub observer: Option<Observer>,
    /// Where [`run`] serves HTTP.
    pub listener: Option<Listener>,
}

impl Default for Settings {
    /// Every core, and half of the memory that the machine or container allows.
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: budget::allowed_bytes() / 2,
            step_rows: None,
            replay_checkpoint_interval: Duration::from_mins(1),
            clock: Arc::new(SystemClock),
            scheduler: Arc::new(threads::SystemThreads::default()),
            host: Arc::new(host::Connectors),
            stop: Arc::default(),
            observer: None,
            listener: None,
        }
    }
}

/// What became of one table's rows in this run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCounts {
    /// All that were read, those below included.
    pub rows: u64,
    /// Set aside, since they would not decode or failed a check.
    pub unreadable: u64,
    /// Set aside, since they were behind the watermark.
    pub late: u64,
    /// Late, and given the watermark as their time.
    pub admitted: u64,
    /// Kafka records with no value, which were skipped.
    pub tombstones: u64,
}

impl TableCounts {
    /// How many the operators were given.
    fn accepted(self) -> u64 {
        self.rows - self.unreadable - self.late
    }

    fn plus(self, more: Self) -> Self {
        Self {
            rows: self.rows + more.rows,
            unreadable: self.unreadable + more.unreadable,
            late: self.late + more.late,
            admitted: self.admitted + more.admitted,
            tombstones: self.tombstones + more.tombstones,
        }
    }
}

/// How far a run has come. The last one is its summary.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Each source, by name.
    pub tables: Vec<(String, TableCounts)>,
    /// The rows given to each sink.
    pub sinks: Vec<(String, u64)>,
    /// Unreadable, late and failed rows together.
    pub set_aside: u64,
    /// The share done, of the input that was there at the start.
    pub done: Option<f64>,
    /// The input has ended and every result is out.
    pub finished: bool,
    /// What else a reader should know, such as a field that no row had.
    pub notes: Vec<String>,
}

/// The command asks for something that the job cannot do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Runs `work` on the job's own threads. Options are read as they are needed, so their errors get
/// their place in the file here.
fn execute<T: Send>(job: &Job, settings: &Settings, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let threads =
        rayon::ThreadPoolBuilder::new().num_threads(settings.threads).stack_size(WORKER_STACK_BYTES).build()?;
    threads.install(work).map_err(|error| match error.downcast::<OptionError>() {
        Ok(error) => job.script.locate(error).into(),
        Err(other) => other,
    })
}
