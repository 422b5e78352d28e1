//! What the job read between checkpoints, stored before any sink shows what came of it.
//!
//! It holds no rows: only where each step ended in every partition, and what the clock and the
//! quiet partitions made of the watermarks. That is all that results depend on.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};
use samestream_connectors::storage::block_on;
use samestream_operators::time::Time;
use samestream_state::{create_once, envelope};
use serde::{Deserialize, Serialize};

use super::reference::Version;

pub const FOLDER: &str = "journal";
const KIND: &str = "journal";
const VERSION: u32 = 1;

/// The steps whose results were shown together. Each commit is whole in every sink before the next
/// is stored, so a crash leaves only the last in doubt.
#[derive(Default, Serialize, Deserialize)]
pub struct Commit {
    pub steps: Vec<Step>,
    /// Those that it had results for.
    pub sinks: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub now_ms: i64,
    pub tables: BTreeMap<String, TableStep>,
    /// The reference tables that changed with it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, Version>,
}

impl Step {
    pub fn at(now_ms: i64) -> Self {
        Self { now_ms, tables: BTreeMap::new(), versions: BTreeMap::new() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct TableStep {
    pub takes: Vec<Take>,
    /// After the step. `END` once the table has ended.
    pub watermark: Time,
}

/// The records of one partition in a step.
#[derive(Serialize, Deserialize)]
pub struct Take {
    pub partition: String,
    pub until: Bound,
}

#[derive(Serialize, Deserialize)]
pub enum Bound {
    /// That of the last record. Compaction may have removed some since.
    Offset(i64),
    /// How many, and the position of the last.
    Count(usize, String),
}

#[derive(Clone)]
pub struct Journal {
    objects: Arc<dyn ObjectStore>,
}

fn path_of(number: u64) -> ObjectPath {
    format!("{number:012}").into()
}

impl Journal {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects }
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        let objects: Vec<_> = block_on(self.objects.list(None).try_collect()).context("cannot list the journal")?;
        Ok(objects.iter().filter_map(|object| object.location.as_ref().parse().ok()).collect())
    }

    /// The number of the last commit, given that of the checkpoint's.
    pub fn last(&self, checkpointed: u64) -> Result<u64> {
        Ok(self.numbers()?.into_iter().fold(checkpointed, u64::max))
    }

    pub fn read(&self, number: u64) -> Result<Commit> {
        let read = || {
            let bytes = block_on(async { self.objects.get(&path_of(number)).await?.bytes().await })?;
            anyhow::Ok(serde_json::from_str(envelope::open(KIND, VERSION, &bytes)?)?)
        };
        read().with_context(|| format!("cannot use {FOLDER}/{}", path_of(number)))
    }

    pub fn write(&self, number: u64, commit: &Commit) -> Result<()> {
        let bytes = envelope::seal(KIND, VERSION, &serde_json::to_string(commit)?);
        block_on(create_once(&*self.objects, &path_of(number), &bytes)).context("cannot write the journal")
    }

    /// Stores a commit again. A process that died within the write may have left it for the next to read,
    /// and yet not safe from a power cut.
    pub fn affirm(&self, number: u64, commit: &Commit) -> Result<()> {
        let bytes = envelope::seal(KIND, VERSION, &serde_json::to_string(commit)?);
        block_on(self.objects.put(&path_of(number), bytes.into())).map(drop).context("cannot write the journal")
    }

    /// Removes the commits that a stored checkpoint covers, but for its last. That one stops a process
    /// that has been taken over from writing on, and shows that there was a checkpoint.
    pub fn trim(&self, checkpointed: u64) -> Result<()> {
        let covered = self.numbers()?.into_iter().filter(move |&number| number < checkpointed);
        let paths = futures::stream::iter(covered).map(|number| Ok(path_of(number)));
        Ok(block_on(self.objects.delete_stream(paths.boxed()).try_for_each(|_| async { Ok(()) }))?)
    }
}
