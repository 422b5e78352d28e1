//! `status`: a live job keeps its figures in its state folder, where they are read while it runs and after.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use object_store::ObjectStoreExt;
use samestream_connectors::options::Variables;
use samestream_connectors::storage::{Location, block_on};
use samestream_state::envelope;

use super::lock::Lock;
use super::{Progress, rejects};
use crate::graph::Job;
use crate::monitor::{Figures, Monitor, Phase, Snapshot, Status, metrics, wall_ms};

const FILE: &str = "status";
/// Held by a local job while it runs. It is not the state's own lock, since testing that could refuse a start.
const ALIVE: &str = "status.lock";
const VERSION: u32 = 1;
/// A job whose figures are this many intervals old has gone silent.
const MISSED_REPORTS: i64 = 6;
const BETWEEN_EXPIRIES: Duration = Duration::from_mins(1);
/// The job's own requests wait for ever, but its end must not wait for these.
const PATIENCE: Duration = Duration::from_secs(10);

/// Each write to an object store has a price.
fn interval(state: &Location) -> Duration {
    Duration::from_secs(if state.local().is_some() { 1 } else { 10 })
}

fn within_patience<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(async { tokio::time::timeout(PATIENCE, request).await }).context("the store does not answer")?
}

fn store(state: &Location, mut figures: Figures) -> Result<()> {
    figures.snapshot.sinks.iter_mut().for_each(|sink| sink.recent.clear());
    let bytes = envelope::seal(FILE, VERSION, &serde_json::to_string(&figures)?);
    // Not through the store, which would wait for the disk.
    if let Some(folder) = state.local() {
        let unfinished = folder.join(format!(".{FILE}"));
        return Ok(std::fs::write(&unfinished, bytes).and_then(|()| std::fs::rename(unfinished, folder.join(FILE)))?);
    }
    let Location { store, path, .. } = state.join(FILE)?;
    within_patience(async { Ok(store.put(&path, bytes.into()).await.map(drop)?) })
}

fn load(state: &Location) -> Result<Figures> {
    let file = state.join(FILE)?;
    let bytes = within_patience(async { Ok(file.store.get(&file.path).await?.bytes().await?) })?;
    Ok(serde_json::from_str(envelope::open(FILE, VERSION, &bytes)?)?)
}

/// A thread that stores the figures and expires rejected rows, so that no step waits for either.
pub struct Reporter {
    monitor: Arc<Monitor>,
    /// Dropping the sender asks for the last report.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Reporter {
    /// For a job that holds the state's lock.
    pub fn start(job: &Job, monitor: &Arc<Monitor>, state: Option<Location>) -> Result<Self> {
        let Some(state) = state else { return Ok(Self { monitor: monitor.clone(), thread: None }) };
        let alive = state.local().map(|folder| Lock::wait_for(&folder.join(ALIVE))).transpose()?;
        let ((stop, stopped), shared, retention) = (mpsc::channel(), monitor.clone(), job.rejects.retention);
        let thread = std::thread::spawn(move || {
            let (mut expired, mut warned, mut is_last) = (None::<Instant>, false, false);
            let earlier = load(&state).ok();
            loop {
                let mut figures = shared.figures();
                metrics::record(&figures);
                if let Some(earlier) = earlier.as_ref().filter(|_| !figures.has_own_snapshot()) {
                    // Its rejected rows may have expired since. `status` finds those that are left.
                    figures.snapshot = Snapshot { rejected: Vec::new(), ..earlier.snapshot.clone() };
                    figures.checkpoints = earlier.checkpoints.clone();
                }
                let mut outcome = store(&state, figures).context("cannot store the job's status");
                if let Some(retention) = retention.filter(|_| expired.is_none_or(|at| at.elapsed() > BETWEEN_EXPIRIES))
                {
                    expired = Some(Instant::now());
                    let removed = within_patience(rejects::expire(&state, retention));
                    outcome = outcome.and(removed.context("cannot remove old rejected rows"));
                }
                if let (false, Err(error)) = (std::mem::replace(&mut warned, outcome.is_err()), outcome) {
                    tracing::warn!("{error:#}");
                }
                if is_last {
                    return drop(alive);
                }
                is_last = stopped.recv_timeout(interval(&state)) != Err(RecvTimeoutError::Timeout);
            }
        });
        Ok(Self { monitor: monitor.clone(), thread: Some((stop, thread)) })
    }

    /// Reports how the run ended, and passes that on.
    pub fn end(self, outcome: Result<Progress>) -> Result<Progress> {
        self.monitor.enter(match &outcome {
            Ok(progress) if progress.finished => Phase::Finished,
            Ok(_) => Phase::Stopped,
            Err(error) => Phase::Failed { error: format!("{error:#}") },
        });
        outcome
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            // A panic there has been printed, and is no reason to fail the job.
            let _ = thread.join();
        }
    }
}

fn is_held(lock: PathBuf) -> bool {
    File::open(lock).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// What the job that runs, or last ran, on this state says about itself. `state` is a path or URL, and is only read.
pub fn status(state: &Path, variables: &Variables) -> Result<Status> {
    let state = Location::parse(&state.to_string_lossy(), variables)?;
    let read = || {
        // Before the figures, since a job stores its last ones before it lets go.
        let was_held = state.local().is_none_or(|folder| is_held(folder.join(ALIVE)));
        ensure!(state.join(FILE)?.exists()?, "it holds no status: run the job, or pass the --state that it runs with");
        let mut figures = load(&state)?;
        let age_ms = (wall_ms() - figures.now_ms).max(0);
        if figures.phase.is_alive() && (!was_held || age_ms > MISSED_REPORTS * interval(&state).as_millis() as i64) {
            figures.phase = Phase::Lost;
        }
        if figures.snapshot.rejected.is_empty() {
            figures.snapshot.rejected = block_on(rejects::latest(&state))?;
        }
        Ok(Status::new(figures, age_ms))
    };
    read().with_context(|| format!("cannot tell the status of the job in {state}"))
}
