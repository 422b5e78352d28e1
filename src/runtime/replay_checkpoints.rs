//! A long replay's checkpoints, from which the same command goes on after a crash.
//!
//! Starting again is always right, so a checkpoint that does not fit in every way is dropped.

use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use samestream_connectors::options::Options;
use samestream_connectors::sink::{Occasion, Seal, Sealed, SinkKind};
use samestream_connectors::storage;
use samestream_operators::time::Time;
use samestream_state::{Checkpoints, Store};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::driver::{Checkpointing, Driver};
use super::inputs::Input;
use super::intake::TableRecord;
use super::replay_folder::ReplayFolder;
use super::{Progress, ReplayOptions};
use crate::graph::Job;

/// A replay works for at least this many times as long as its last checkpoint took.
const WORK_PER_CHECKPOINT: i64 = 10;

/// A hash of all that a replay's files depend on.
pub fn identity(job: &Job, options: &ReplayOptions, inputs: &[Input]) -> Result<u64> {
    let mut hash = Xxh3::new();
    (env!("CARGO_PKG_VERSION"), job.location(&options.out)?.absolute()?, options.format.extension()).hash(&mut hash);
    (&options.from, &options.to, options.until_caught_up, options.include_late).hash(&mut hash);
    job.script.texts().for_each(|text| text.hash(&mut hash));
    job.nodes.iter().for_each(|node| node.id.hash(&mut hash));
    inputs.iter().for_each(|input| input.stamp().hash(&mut hash));
    let file_sinks =
        job.sinks.iter().flat_map(|sink| &sink.target).filter(|(kind, _)| matches!(kind, SinkKind::Files(_)));
    for table in job.sources.iter().map(|source| &source.request.options).chain(file_sinks.map(|(_, options)| options))
    {
        hash_values(table, &mut hash);
    }
    Ok(hash.digest())
}

/// With their variables filled in, and the age of the schemas that they name. Credentials change no result.
fn hash_values(options: &Options, hash: &mut Xxh3) {
    for key in options.values.keys().filter(|key| !key.starts_with("properties.") && !key.contains("-auth.")) {
        let value = options.text(key).ok().flatten();
        let schema = value.as_ref().filter(|_| key.ends_with(".schema"));
        (&value, schema.and_then(|path| std::fs::metadata(path).ok()?.modified().ok())).hash(hash);
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    identity: u64,
    /// Marks the result files as this replay's.
    pub writer: u64,
    /// Each with [`Intake::live_watermark`](super::intake::Intake::live_watermark).
    pub tables: Vec<(TableRecord, Time)>,
    sealed: Vec<Sealed>,
    /// How many result files there are, with those of `sealed`.
    files: usize,
    /// The rows read, written and set aside.
    rows: [u64; 3],
    /// Only the files are left to move.
    pub finished: bool,
}

impl Record {
    pub fn fresh(identity: u64) -> Self {
        Self { identity, writer: uuid::Uuid::new_v4().as_u64_pair().1, ..Self::default() }
    }

    /// For the summary of the run that goes on from it.
    pub fn note(&self) -> String {
        let [read, written, set_aside] = self.rows.map(HumanCount);
        format!("it went on from a checkpoint, before which were {read} rows in, {written} out, {set_aside} set aside")
    }
}

/// The unfinished replay in `folder`, with its state restored, and the number of the run that goes on with it.
pub fn restore(folder: &ReplayFolder, job: &Job, identity: u64) -> Result<Option<(Record, u64)>> {
    if !folder.has_unfinished {
        return Ok(None);
    }
    let mut checkpoints = open(folder)?;
    let Some(record) = checkpoints.job::<Record>()? else { return Ok(None) };
    ensure!(record.identity == identity, "its SQL, options or input files were others, or another version made it");
    let epoch = checkpoints.claim()?;
    record.sealed.iter().try_for_each(|sealed| sealed.recover(&job.location(&sealed.folder)?))?;
    ensure!(folder.count_results()? == record.files, "its result files are not those that it wrote");
    checkpoints.restore(&folder.database())?;
    Ok(Some((record, epoch)))
}

fn open(folder: &ReplayFolder) -> Result<Checkpoints> {
    Checkpoints::open(folder.checkpoint.rooted(), storage::runtime().handle().clone())
}

pub struct ReplayCheckpoints<'a> {
    folder: &'a ReplayFolder,
    /// It closes with the operators, while the last results reach the disk.
    store: Weak<Store>,
    /// Of the run's start.
    began: Record,
    /// The files that have ended.
    files: usize,
    /// Opened for the first, so that a short replay pays nothing.
    checkpoints: Option<Checkpoints>,
    wait_ms: i64,
    interval_ms: i64,
    since_ms: Option<i64>,
}

impl<'a> ReplayCheckpoints<'a> {
    pub fn new(folder: &'a ReplayFolder, store: &Arc<Store>, began: Record, interval: Duration) -> Self {
        let (store, files) = (Arc::downgrade(store), began.files);
        let interval_ms = interval.as_millis().try_into().unwrap_or(i64::MAX);
        Self { folder, store, began, files, checkpoints: None, wait_ms: interval_ms, interval_ms, since_ms: None }
    }

    /// Keeps a crash from costing a long replay's work while its files are moved.
    pub fn finish(&mut self, seals: &[Seal], progress: &Progress) -> Result<()> {
        if self.checkpoints.is_none() && self.began.tables.is_empty() {
            return Ok(());
        }
        self.write(&Record { finished: true, ..self.record(seals, progress) })
    }

    fn record(&self, seals: &[Seal], progress: &Progress) -> Record {
        let sealed: Vec<_> = seals.iter().map(|seal| seal.record.clone()).collect();
        let [read, written, set_aside] = self.began.rows;
        Record {
            tables: Vec::new(),
            files: self.files + sealed.iter().flat_map(Sealed::endings).count(),
            sealed,
            rows: [
                read + progress.tables.iter().map(|(_, counts)| counts.rows).sum::<u64>(),
                written + progress.sinks.iter().map(|(_, rows)| rows).sum::<u64>(),
                set_aside + progress.set_aside,
            ],
            ..self.began
        }
    }

    fn write(&mut self, record: &Record) -> Result<()> {
        let checkpoints = self.checkpoints.take().map_or_else(|| open(self.folder), Ok)?;
        let store = self.store.upgrade().filter(|_| !record.finished).map(|store| store.freeze());
        let written = self.checkpoints.insert(checkpoints).write(store, &self.folder.snapshot(), record);
        written.map(drop).context("cannot store a checkpoint")
    }
}

impl Checkpointing for ReplayCheckpoints<'_> {
    fn is_due(&mut self, now_ms: i64) -> Result<bool> {
        Ok(now_ms - *self.since_ms.get_or_insert(now_ms) >= self.wait_ms)
    }

    fn take(&mut self, driver: &mut Driver, _: bool) -> Result<()> {
        let began_ms = driver.settings.clock.now_ms();
        driver.executor.save()?;
        let mut seals = driver.outputs.seal(Occasion { now_ms: 0, stopping: false, finished: false })?;
        seals.iter_mut().try_for_each(Seal::make_durable)?;
        let tables = driver.intakes.iter().map(|intake| Ok((intake.record()?, intake.live_watermark)));
        let record = Record { tables: tables.collect::<Result<_>>()?, ..self.record(&seals, &driver.progress()) };
        self.folder.check_claim()?;
        self.write(&record)?;
        seals.iter().try_for_each(Seal::show)?;
        self.files += record.sealed.iter().flat_map(Sealed::endings).filter(|&has_ended| has_ended).count();
        let now_ms = driver.settings.clock.now_ms();
        (self.since_ms, self.wait_ms) = (Some(now_ms), self.interval_ms.max(WORK_PER_CHECKPOINT * (now_ms - began_ms)));
        Ok(())
    }
}
