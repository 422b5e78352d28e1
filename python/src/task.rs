//! Work on a thread of its own. Python polls it, and so stays free to take Ctrl-C and to show progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use arrow::array::RecordBatch;
use arrow_pyarrow::{PyArrowType, Table};
use parking_lot::Mutex;
use pyo3::prelude::*;
use samestream::{Progress, Settings, cli};

use crate::errors::{JobError, UsageError, raised};
use crate::log;
use crate::summary::{Outcome, Summary};

const POLL: Duration = Duration::from_millis(50);
const MOST_THREADS: i64 = 1024;
const ABANDONED: &str = "the job was abandoned";

/// For a result, by its place.
type Rows = (Option<usize>, Vec<RecordBatch>);

#[derive(FromPyObject)]
pub struct Limits(Option<i64>, Option<String>);

impl Limits {
    fn settings(self) -> PyResult<Settings> {
        let (Self(threads, memory), mut settings) = (self, Settings::default());
        if let Some(threads) = threads {
            if !(1..=MOST_THREADS).contains(&threads) {
                return Err(UsageError::new_err(format!("threads is {threads}, but must be 1 to {MOST_THREADS}")));
            }
            settings.threads = threads as usize;
        }
        if let Some(memory) = memory {
            let wrong = |why| UsageError::new_err(format!("memory is '{memory}': {why}"));
            settings.memory_bytes = cli::parse_memory(&memory).map_err(wrong)?;
        }
        Ok(settings)
    }
}

/// Hands rows to Python, and waits while it has not taken the last.
pub struct Sender(SyncSender<Rows>);

impl Sender {
    pub fn send(&self, result: Option<usize>, batches: Vec<RecordBatch>) -> Result<()> {
        if batches.is_empty() { Ok(()) } else { self.0.send((result, batches)).map_err(|_| anyhow!(ABANDONED)) }
    }
}

#[pyclass(frozen)]
pub struct Task {
    rows: Mutex<Receiver<Rows>>,
    /// Absent once its outcome has been taken.
    thread: Mutex<Option<JoinHandle<Result<Outcome>>>>,
    ended: AtomicBool,
    latest: Arc<Mutex<Progress>>,
    stop: Arc<AtomicBool>,
    abandoned: Arc<AtomicBool>,
}

impl Task {
    pub fn start(
        limits: Limits,
        abandoned: &Arc<AtomicBool>,
        work: impl FnOnce(Settings, Sender) -> Result<Outcome> + Send + 'static,
    ) -> PyResult<Self> {
        log::start();
        let (mut settings, latest) = (limits.settings()?, Arc::<Mutex<Progress>>::default());
        let (seen, is_abandoned, stop) = (latest.clone(), abandoned.clone(), settings.stop.clone());
        settings.observer = Some(Arc::new(move |progress| {
            ensure!(!is_abandoned.load(Relaxed), ABANDONED);
            seen.lock().clone_from(progress);
            Ok(())
        }));
        let (sender, rows) = sync_channel(1);
        // The channel closes only when the thread ends, whatever the work does with its own end.
        let thread = std::thread::Builder::new().spawn(move || work(settings, Sender(sender.clone())))?;
        let (rows, thread) = (Mutex::new(rows), Mutex::new(Some(thread)));
        Ok(Self { rows, thread, ended: AtomicBool::new(false), latest, stop, abandoned: abandoned.clone() })
    }
}

#[pymethods]
impl Task {
    /// Waits a moment for rows.
    fn poll(&self, py: Python) -> PyResult<Option<(Option<usize>, PyArrowType<Table>)>> {
        let received = py.detach(|| self.rows.lock().recv_timeout(POLL));
        self.ended.store(matches!(received, Err(RecvTimeoutError::Disconnected)), Relaxed);
        let Ok((result, batches)) = received else { return Ok(None) };
        let schema = batches[0].schema();
        Ok(Some((result, PyArrowType(Table::try_new(batches, schema).map_err(|error| raised(error.into()))?))))
    }

    #[getter]
    fn ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    fn progress(&self) -> Summary {
        self.latest.lock().clone().into()
    }

    /// A live job checkpoints first.
    fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    /// Ends the job as a crash would.
    fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    /// Once it has ended.
    fn outcome(&self, py: Python) -> PyResult<Outcome> {
        let thread = self.thread.lock().take().ok_or_else(|| JobError::new_err("the job has ended"))?;
        let outcome = py.detach(|| thread.join());
        // A notebook may now sit idle for hours, while a worker's next task needs the memory at once.
        if !matches!(outcome, Ok(Ok(Outcome::Nothing(())))) {
            cli::allocator::give_back();
        }
        outcome.map_err(|_| JobError::new_err("the engine failed: see standard error"))?.map_err(raised)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.abandon();
    }
}
