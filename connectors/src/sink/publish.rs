//! Sinks that show results between checkpoints. Each has two halves: one packs rows into messages
//! on the job's threads, and one sends and commits them on a thread that may wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use arrow::array::{Array, BooleanArray, LargeBinaryArray, RecordBatch};
use arrow::compute::{filter, nullif};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::{Sink, net};
use crate::options::Options;
use crate::source::Signals;

/// A wait shorter than this is not worth a word, and is not cut short by a stop.
const ORDINARY_WAIT: Duration = Duration::from_secs(5);

/// One message a row.
pub struct Messages {
    pub(super) keys: Option<LargeBinaryArray>,
    /// NULL deletes the key.
    pub(super) values: LargeBinaryArray,
}

impl Messages {
    pub fn bytes(&self) -> usize {
        self.keys.iter().chain([&self.values]).map(Array::get_buffer_memory_size).sum()
    }

    pub(super) fn key(&self, row: usize) -> Option<&[u8]> {
        self.keys.as_ref().filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Option<&[u8]>, Option<&[u8]>)> {
        self.values.iter().enumerate().map(|(row, value)| (self.key(row), value))
    }
}

/// What a sink made of one step's rows.
#[derive(Default)]
pub struct Packed {
    pub messages: Vec<Messages>,
    /// Single rows that cannot be sent, and why.
    pub refused: Vec<(RecordBatch, String)>,
}

pub(super) trait Pack: Send + Sync {
    fn pack(&self, rows: &RecordBatch) -> Result<Messages>;

    /// Why the peer could never take this message.
    fn flaw(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Option<String>;
}

/// Commits are numbered over the job's whole life, and a sink takes part in those that have
/// messages for it.
pub trait Publish: Send {
    /// Whether what it shows must be in the journal first.
    fn needs_journal(&self) -> bool;

    /// Whether it holds the journal's last commit, and so must not get it again. `took_part` says
    /// whether that had messages for it.
    fn holds(&self, _commit: u64, _took_part: bool) -> Result<bool> {
        Ok(false)
    }

    fn begin(&mut self, _commit: u64) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, messages: Messages) -> Result<()>;

    /// Returns once all that was sent is visible.
    fn commit(&mut self) -> Result<()>;
}

/// What a job asks of a sink that publishes.
pub struct Publishing<'a> {
    pub options: &'a Options,
    pub schema: &'a SchemaRef,
    /// The columns of its primary key.
    pub key: &'a [usize],
    /// Tells this job from others.
    pub writer: u64,
    /// For messages on their way.
    pub memory_bytes: usize,
    pub signals: &'a Arc<Signals>,
    /// Set once the job has failed, and nothing is worth waiting for.
    pub abandoned: &'a Arc<AtomicBool>,
}

pub type Halves = (Box<dyn Sink>, Box<dyn Publish>);

impl Publishing<'_> {
    pub(super) fn halves(&self, pack: impl Pack + 'static, publish: impl Publish + 'static) -> Halves {
        (Box::new(Packer { pack, key: self.key.to_vec(), packed: Packed::default() }), Box::new(publish))
    }

    pub(super) fn patience(&self, peer: &'static str) -> Patience {
        let (signals, abandoned) = (self.signals.clone(), self.abandoned.clone());
        Patience { sink: self.options.table.clone(), peer, signals, abandoned }
    }
}

struct Packer<P> {
    pack: P,
    key: Vec<usize>,
    packed: Packed,
}

impl<P: Pack> Packer<P> {
    fn pack(&self, change: &net::Change) -> Result<(Messages, Vec<(RecordBatch, String)>)> {
        let mut messages = self.pack.pack(&change.rows)?;
        if let Some(deleted) = &change.deleted {
            messages.values = nullif(&messages.values, deleted)?.to_data().into();
        }
        let flaws =
            messages.iter().enumerate().filter_map(|(row, (key, value))| Some((row, self.pack.flaw(key, value)?)));
        let flaws: Vec<_> = flaws.collect();
        if !flaws.is_empty() {
            let mut sound = vec![true; messages.values.len()];
            flaws.iter().for_each(|(row, _)| sound[*row] = false);
            let sound = BooleanArray::from(sound);
            let keep = |array: &LargeBinaryArray| anyhow::Ok(filter(array, &sound)?.to_data().into());
            messages =
                Messages { keys: messages.keys.as_ref().map(keep).transpose()?, values: keep(&messages.values)? };
        }
        // A row that is taken back was reported when it was added.
        let added = flaws.into_iter().filter(|(row, _)| !change.deleted.as_ref().is_some_and(|all| all.value(*row)));
        Ok((messages, added.map(|(row, reason)| (change.rows.slice(row, 1), reason)).collect()))
    }
}

impl<P: Pack> Sink for Packer<P> {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let changes = net::by_key(batches, &self.key)?;
        for (messages, refused) in changes.par_iter().map(|change| self.pack(change)).collect::<Result<Vec<_>>>()? {
            self.packed.messages.extend(Some(messages).filter(|messages| !messages.values.is_empty()));
            self.packed.refused.extend(refused);
        }
        Ok(())
    }

    fn take_packed(&mut self) -> Packed {
        std::mem::take(&mut self.packed)
    }
}

/// Waits for a peer that is slow or down.
pub(super) struct Patience {
    sink: String,
    peer: &'static str,
    signals: Arc<Signals>,
    abandoned: Arc<AtomicBool>,
}

impl Patience {
    /// Repeats `attempt`, which takes its own time, while it gives a reason to try again.
    pub fn until<T>(&self, mut attempt: impl FnMut() -> Result<Result<T, String>>) -> Result<T> {
        let (Self { sink, peer, .. }, began, mut warned) = (self, Instant::now(), false);
        loop {
            let reason = match attempt()? {
                Ok(outcome) => {
                    if warned {
                        tracing::info!("sink `{sink}`: {peer} answers again");
                    }
                    return Ok(outcome);
                }
                Err(reason) => reason,
            };
            ensure!(!self.abandoned.load(Relaxed), "the job has failed");
            if began.elapsed() < ORDINARY_WAIT {
                continue;
            }
            if self.signals.stopping() {
                bail!("stopped while waiting for {peer} ({reason}); the next run sends what it has not taken");
            }
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!("sink `{sink}`: waiting for {peer}: {reason}");
            }
        }
    }
}
