//! Gives a key-value store each key's last value in a commit, and none before the commit.
//!
//! Such a store cannot take a write back, and only at a commit is the table one that a recovery
//! would compute too. A row shown any sooner might never be deleted.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;
use foldhash::HashSet;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::publish::{Message, Messages, Publish, Publishing};

/// One round trip and one transaction, which holds up the store's readers for about a millisecond.
const KEYS_AT_ONCE: usize = 512;

pub trait KeyValueStore: Send {
    /// Makes all of the changes or none. No key comes twice.
    fn write(&mut self, changes: &[Message]) -> Result<()>;
}

/// Holds messages, on disk if need be, to give only the last of each key.
pub struct LastOfEach {
    held: Vec<Messages>,
    held_bytes: usize,
    most_bytes: usize,
    /// The earlier messages, if memory was too small for them.
    spilled: Option<FileWriter<File>>,
    scratch: PathBuf,
}

impl LastOfEach {
    pub fn new(publishing: &Publishing) -> Self {
        let (most_bytes, scratch) = (publishing.memory_bytes, publishing.scratch.to_owned());
        Self { held: Vec::new(), held_bytes: 0, most_bytes, spilled: None, scratch }
    }

    pub fn push(&mut self, messages: Messages) -> Result<()> {
        self.held_bytes += messages.bytes();
        self.held.push(messages);
        if self.held_bytes > self.most_bytes {
            self.spill().with_context(|| format!("cannot write to {}", self.scratch.display()))?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        for Messages { keys, values } in std::mem::take(&mut self.held) {
            let columns = [keys.context("the messages have no keys")?, values].map(|bytes| Arc::new(bytes) as ArrayRef);
            let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?;
            let file = match &mut self.spilled {
                Some(file) => file,
                none => none.insert(FileWriter::try_new(tempfile::tempfile_in(&self.scratch)?, batch.schema_ref())?),
            };
            file.write(&batch)?;
        }
        self.held_bytes = 0;
        Ok(())
    }

    /// Gives each key once, some at a time, and is then empty.
    pub fn drain(&mut self, mut give: impl FnMut(&[Message]) -> Result<()>) -> Result<()> {
        // It goes backward, so that a key's first message is its last.
        let mut done = HashSet::default();
        let mut give_new = |messages: &[Messages]| {
            let backward = messages.iter().flat_map(Messages::iter).rev();
            let latest = backward.filter(|(key, _)| done.insert(xxh3_128(key.unwrap_or_default()))).collect_vec();
            latest.chunks(KEYS_AT_ONCE).try_for_each(&mut give)
        };
        self.held_bytes = 0;
        give_new(&std::mem::take(&mut self.held))?;
        let Some(file) = self.spilled.take() else { return Ok(()) };
        let mut spilled = FileReader::try_new(file.into_inner()?, None)?;
        for index in (0..spilled.num_batches()).rev() {
            spilled.set_index(index)?;
            let batch = spilled.next().context("the spilled messages are cut short")??;
            let [keys, values] = [0, 1].map(|column| batch.column(column).as_binary().clone());
            give_new(&[Messages { keys: Some(keys), values }])?;
        }
        Ok(())
    }
}

pub struct Latest<S> {
    store: S,
    commit: LastOfEach,
}

impl<S: KeyValueStore> Latest<S> {
    pub fn new(store: S, publishing: &Publishing) -> Self {
        Self { store, commit: LastOfEach::new(publishing) }
    }
}

impl<S: KeyValueStore> Publish for Latest<S> {
    fn needs_journal(&self) -> bool {
        true
    }

    fn send(&mut self, messages: Messages) -> Result<()> {
        self.commit.push(messages)
    }

    fn commit(&mut self) -> Result<()> {
        self.commit.drain(|changes| self.store.write(changes))
    }
}
