//! Takes checkpoints between steps, and completes them in the background.
//!
//! The order is what makes output exactly once: result files are made durable under hidden names,
//! then the manifest that names them is stored, and only then are they shown. A crash before the
//! manifest leaves files that recovery deletes, and one after it files that recovery shows.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use samestream_connectors::sink::{Extent, Occasion, Seal, Sealed};
use samestream_state::{Checkpoints, Store};
use serde::{Deserialize, Serialize};

use super::driver::{Checkpointing, Driver};
use super::edit::Outline;
use super::gather::Gatherer;
use super::intake::TableRecord;
use super::journal::Journal;
use super::tally::Tally;
use super::threads::Task;
use crate::monitor::Monitor;

/// What a checkpoint holds beside the keyed state. It has no SQL text and no options.
#[derive(Serialize, Deserialize)]
pub struct JobRecord {
    /// Marks the result files as this job's.
    pub writer: u64,
    #[serde(flatten)]
    pub outline: Outline,
    pub tables: BTreeMap<String, TableRecord>,
    pub given: BTreeMap<String, Given>,
    pub sealed: Vec<Sealed>,
    /// The sinks have every result that the tables' rows and watermarks allow.
    pub settled: bool,
    pub finished: bool,
    /// The last of the journal's commits that it covers.
    pub commit: u64,
}

/// All that a sink has been given.
#[derive(Serialize, Deserialize)]
pub struct Given {
    pub tally: Tally,
    pub extent: Option<Extent>,
}

pub struct Committer {
    /// Away while a checkpoint completes.
    checkpoints: Option<Checkpoints>,
    completing: Option<Task<Result<Checkpoints>>>,
    store: Arc<Store>,
    scratch: PathBuf,
    writer: u64,
    pub outline: Outline,
    /// Tables that the job has read and archived, and may read again after another edit.
    retired: BTreeMap<String, TableRecord>,
    /// Of the checkpoint that the run began from.
    was_settled: Option<bool>,
    journal: Journal,
    /// The last of the journal's commits that the state has caught up with.
    pub commit: u64,
    gatherer: Gatherer,
    interval_ms: i64,
    /// From when the interval counts. Absent until the driver has seen the last one complete.
    idle_since_ms: Option<i64>,
}

impl Committer {
    pub fn new(
        checkpoints: Checkpoints,
        store: Arc<Store>,
        scratch: PathBuf,
        (writer, outline): (u64, Outline),
        stored: Option<&JobRecord>,
        journal: Journal,
        (interval_ms, monitor): (i64, Arc<Monitor>),
    ) -> Self {
        let archived = stored.iter().flat_map(|stored| &stored.tables).filter(|(_, table)| table.archive.is_some());
        Self {
            checkpoints: Some(checkpoints),
            completing: None,
            store,
            scratch,
            writer,
            outline,
            retired: archived.map(|(name, table)| (name.clone(), table.clone())).collect(),
            was_settled: stored.map(|stored| stored.settled),
            journal,
            commit: stored.map_or(0, |stored| stored.commit),
            gatherer: Gatherer::new(monitor),
            interval_ms,
            idle_since_ms: None,
        }
    }

    /// Waits for the checkpoint in progress.
    pub fn complete(&mut self) -> Result<()> {
        if let Some(task) = self.completing.take() {
            self.checkpoints = Some(task.join().context("cannot complete a checkpoint")?);
        }
        Ok(())
    }
}

impl Checkpointing for Committer {
    fn observe(&mut self, driver: &mut Driver) -> Result<()> {
        self.gatherer.gather_if_due(driver)
    }

    fn is_due(&mut self, now_ms: i64) -> Result<bool> {
        if self.completing.as_ref().is_some_and(|task| !task.is_finished()) {
            return Ok(false);
        }
        self.complete()?;
        // Either way, since the clock may be set back.
        Ok((now_ms - *self.idle_since_ms.get_or_insert(now_ms)).abs() >= self.interval_ms)
    }

    fn take(&mut self, driver: &mut Driver, stopping: bool) -> Result<()> {
        self.complete()?;
        let mut checkpoints = self.checkpoints.take().context("an earlier checkpoint failed")?;
        if stopping {
            self.gatherer.gather(driver)?;
        }
        let (finished, monitor) = (driver.executor.finished, self.gatherer.monitor.clone());
        let rows = driver.intakes.iter().map(|intake| intake.counts.rows).sum();
        monitor.begin_checkpoint();
        if !finished {
            driver.executor.save()?;
        }
        let occasion = Occasion { now_ms: driver.settings.clock.now_ms(), stopping: stopping || finished, finished };
        let (mut seals, mut tables, mut given) =
            (driver.outputs.seal(occasion)?, self.retired.clone(), BTreeMap::new());
        for intake in &mut driver.intakes {
            seals.extend(intake.recorder.as_mut().map_or(Ok(None), |recorder| recorder.seal(occasion))?);
            tables.insert(intake.plan.name.clone(), intake.record()?);
        }
        for output in &driver.outputs.sinks {
            let tally = output.tally.clone().unwrap_or_default();
            given.insert(output.name.clone(), Given { tally, extent: output.extent()? });
        }
        let sealed = seals.iter().map(|seal| seal.record.clone()).collect();
        if let Some(publisher) = &mut driver.outputs.publisher {
            self.commit = publisher.flush()?;
        }
        let record = JobRecord {
            writer: self.writer,
            outline: self.outline.clone(),
            tables,
            given,
            sealed,
            settled: self.was_settled.filter(|_| !driver.executor.has_begun).unwrap_or(!driver.executor.has_backlog()),
            finished,
            commit: self.commit,
        };
        let journal = (self.commit > 0).then(|| self.journal.clone());
        let (store, scratch) = ((!finished).then(|| self.store.freeze()), self.scratch.clone());
        let acknowledgements: Vec<_> =
            driver.intakes.iter_mut().filter_map(|intake| intake.acknowledgement()).collect();
        self.idle_since_ms = None;
        self.completing = Some(Task::start(&driver.settings.scheduler, move || {
            seals.iter_mut().try_for_each(Seal::make_durable)?;
            let uploaded_bytes = checkpoints.write(store, &scratch, &record)?;
            seals.iter().try_for_each(Seal::show)?;
            acknowledgements.into_iter().for_each(|acknowledge| acknowledge());
            if let Some(Err(error)) = journal.map(|journal| journal.trim(record.commit)) {
                tracing::warn!("the journal's old commits are left for now: {error:#}");
            }
            monitor.end_checkpoint(rows, checkpoints.bytes(), uploaded_bytes);
            Ok(checkpoints)
        }));
        Ok(())
    }
}

impl Drop for Committer {
    /// The state's lock must not be released while a checkpoint is still being written.
    fn drop(&mut self) {
        if let Err(error) = self.complete() {
            tracing::warn!("{error:#}");
        }
    }
}
