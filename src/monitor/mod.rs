//! What a job says about itself. The driver gathers one set of [`Figures`] between steps, and the
//! metrics, `status`, the page and `explain --analyze` all show those.

mod figures;
mod findings;
pub mod human;
pub mod metrics;
mod text;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::Serialize;

pub use figures::*;
pub use findings::{STALL_MS, Status, holdup};

const KEPT_CHECKPOINTS: usize = 30;
const KEPT_SAMPLES: usize = 300;
/// A little under a second, so that a snapshot that comes a moment early still counts.
const SAMPLE_MS: i64 = 900;

/// Figures are about the real world, so they use its clock whatever the job's is.
pub fn wall_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// One point of the page's plots.
#[derive(Clone, Serialize)]
pub struct Sample {
    at_ms: i64,
    rows_in: u64,
    rows_out: u64,
    lag: Option<u64>,
    /// The least of the tables'.
    watermark_ms: Option<i64>,
}

impl Sample {
    fn of(snapshot: &Snapshot) -> Self {
        Self {
            at_ms: snapshot.gathered_ms,
            rows_in: snapshot.rows_in(),
            rows_out: snapshot.sinks.iter().map(|sink| sink.rows).sum(),
            lag: snapshot.tables.iter().filter_map(Table::lag).reduce(u64::saturating_add),
            watermark_ms: snapshot.tables.iter().filter_map(|table| table.watermark_ms).min(),
        }
    }
}

/// The latest figures of one `run`. Reading them never waits for a step.
#[derive(Default)]
pub struct Monitor {
    figures: Mutex<Figures>,
    history: Mutex<VecDeque<Sample>>,
    /// Read afresh each time, since the driver stands still while a sink does.
    commits: Mutex<Vec<(String, Arc<Mutex<Commits>>)>>,
}

fn push_within<T>(queue: &mut VecDeque<T>, most: usize, item: T) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl Monitor {
    pub fn new(job: &str, checkpoint_interval_ms: i64) -> Arc<Self> {
        let checkpoints = Checkpoints { interval_ms: checkpoint_interval_ms, ..Checkpoints::default() };
        let figures = Figures { job: job.to_owned(), started_ms: wall_ms(), checkpoints, ..Figures::default() };
        Arc::new(Self { figures: Mutex::new(figures), ..Self::default() })
    }

    pub fn enter(&self, phase: Phase) {
        self.figures.lock().phase = phase;
    }

    /// Says what the start is busy with, or waits for.
    pub fn starting(&self, doing: impl Into<String>) {
        self.enter(Phase::Starting { doing: doing.into() });
    }

    pub fn watch_commits(&self, sink: &str, commits: Arc<Mutex<Commits>>) {
        self.commits.lock().push((sink.to_owned(), commits));
    }

    pub fn publish(&self, snapshot: Snapshot) {
        let mut history = self.history.lock();
        if history.back().is_none_or(|last| (snapshot.gathered_ms - last.at_ms).abs() >= SAMPLE_MS) {
            push_within(&mut history, KEPT_SAMPLES, Sample::of(&snapshot));
        }
        let mut figures = self.figures.lock();
        figures.caught_up |= snapshot.tables.iter().all(|table| table.caught_up);
        (figures.phase, figures.snapshot) = (Phase::Running, snapshot);
    }

    pub fn begin_checkpoint(&self) {
        self.figures.lock().checkpoints.began_ms = Some(wall_ms());
    }

    /// It covers this many of the run's rows.
    pub fn end_checkpoint(&self, rows: u64, bytes: u64, uploaded_bytes: u64) {
        let (checkpoints, at_ms) = (&mut self.figures.lock().checkpoints, wall_ms());
        let took_ms = checkpoints.began_ms.take().map_or(0, |began| (at_ms - began).max(0));
        push_within(&mut checkpoints.recent, KEPT_CHECKPOINTS, Checkpoint { at_ms, took_ms, bytes, uploaded_bytes });
        checkpoints.count += 1;
        checkpoints.uploaded_bytes += uploaded_bytes;
        checkpoints.rows = rows;
    }

    pub fn figures(&self) -> Figures {
        let mut figures = Figures { now_ms: wall_ms(), ..self.figures.lock().clone() };
        for (name, commits) in self.commits.lock().iter() {
            let sink = figures.snapshot.sinks.iter_mut().find(|sink| sink.name == *name);
            sink.into_iter().for_each(|sink| sink.commits = Some(*commits.lock()));
        }
        figures
    }

    /// About one for each second of the last five minutes.
    pub fn history(&self) -> VecDeque<Sample> {
        self.history.lock().clone()
    }
}
