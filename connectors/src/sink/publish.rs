//! Sinks that show results between checkpoints. Each has two halves: one packs rows into messages
//! on the job's threads, and one sends and commits them on a thread that may wait.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use arrow::array::{Array, BooleanArray, LargeBinaryArray, RecordBatch};
use arrow::compute::{filter, nullif};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::net::{self, Change};
use super::{Latest, Sink, SinkKind, kafka, redis};
use crate::options::Options;
use crate::source::Signals;

/// A wait shorter than this is not worth a word, and is not cut short by a stop.
const ORDINARY_WAIT: Duration = Duration::from_secs(5);

/// A key and a value.
pub type Message<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

/// One message a row.
pub struct Messages {
    pub(super) keys: Option<LargeBinaryArray>,
    /// NULL deletes the key.
    pub(super) values: LargeBinaryArray,
}

impl Messages {
    pub fn of(messages: &[Message]) -> Self {
        let (keys, values) = (messages.iter().map(|(key, _)| *key), messages.iter().map(|(_, value)| *value));
        Self { keys: Some(keys.collect()), values: values.collect() }
    }

    pub fn bytes(&self) -> usize {
        self.keys.iter().chain([&self.values]).map(Array::get_buffer_memory_size).sum()
    }

    fn key(&self, row: usize) -> Option<&[u8]> {
        self.keys.as_ref().filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Message<'_>> {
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

/// What a sink says of the last commit that it took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    /// It keeps none, since it can take a commit twice.
    Unkept,
    Missing,
    At(u64),
}

/// Commits are numbered over the job's whole life, and a sink takes part in those that have
/// messages for it.
pub trait Publish: Send {
    /// Whether what it shows must be in the journal first.
    fn needs_journal(&self) -> bool;

    /// As the run found it, once earlier runs were fenced.
    fn marker(&self) -> Marker {
        Marker::Unkept
    }

    /// A sink that keeps a marker stores `commit` as that, atomically with the messages.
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
    /// Greater for each later run. Absent if a lock on the state keeps other runs away.
    pub epoch: Option<u64>,
    /// For messages on their way.
    pub memory_bytes: usize,
    /// A folder for those that do not fit.
    pub scratch: &'a Path,
    pub signals: &'a Arc<Signals>,
    /// Set once the job has failed, and nothing is worth waiting for.
    pub abandoned: &'a Arc<AtomicBool>,
}

impl Publishing<'_> {
    /// The half that packs.
    pub fn packer(&self, kind: SinkKind) -> Result<Box<dyn Sink>> {
        let pack = if kind == SinkKind::Redis { redis::pack(self) } else { kafka::pack(self) }?;
        Ok(Box::new(Packer { pack, key: self.key.to_vec(), packed: Packed::default() }))
    }

    /// The half that sends. It waits for the peer to answer.
    pub fn connect(&self, kind: SinkKind) -> Result<Box<dyn Publish>> {
        Ok(match kind {
            SinkKind::Redis => Box::new(Latest::new(redis::Redis::open(self)?, self)),
            _ => Box::new(kafka::KafkaProducer::open(self)?),
        })
    }

    pub(super) fn patience(&self, peer: &'static str) -> Patience {
        let (signals, abandoned) = (self.signals.clone(), self.abandoned.clone());
        Patience { sink: self.options.table.clone(), peer, signals, abandoned }
    }
}

struct Packer {
    pack: Box<dyn Pack>,
    key: Vec<usize>,
    packed: Packed,
}

impl Packed {
    fn join(mut self, later: Self) -> Self {
        self.messages.extend(later.messages);
        self.refused.extend(later.refused);
        self
    }

    fn refuse(&mut self, change: &Change, row: usize, reason: String) {
        // A row that is taken back was reported when it was added.
        if !change.deleted.as_ref().is_some_and(|deleted| deleted.value(row)) {
            self.refused.push((change.rows.slice(row, 1), reason));
        }
    }
}

impl Packer {
    fn pack(&self, change: &Change) -> Result<Packed> {
        let (mut packed, rows) = (Packed::default(), change.rows.num_rows());
        let mut messages = match self.pack.pack(&change.rows) {
            Ok(messages) => messages,
            // A value that the format cannot hold fails its whole batch, so halving finds its row.
            Err(_) if rows > 1 => {
                return Ok(self.pack(&change.part(0..rows / 2))?.join(self.pack(&change.part(rows / 2..rows))?));
            }
            Err(error) => {
                (0..rows).for_each(|row| packed.refuse(change, row, format!("{error:#}")));
                return Ok(packed);
            }
        };
        if let Some(deleted) = &change.deleted {
            messages.values = nullif(&messages.values, deleted)?.to_data().into();
        }
        let mut sound = None;
        for (row, (key, value)) in messages.iter().enumerate() {
            if let Some(reason) = self.pack.flaw(key, value) {
                sound.get_or_insert_with(|| vec![true; rows])[row] = false;
                packed.refuse(change, row, reason);
            }
        }
        if let Some(sound) = sound.map(BooleanArray::from) {
            let keep = |array: &LargeBinaryArray| anyhow::Ok(filter(array, &sound)?.to_data().into());
            messages =
                Messages { keys: messages.keys.as_ref().map(keep).transpose()?, values: keep(&messages.values)? };
        }
        packed.messages.extend(Some(messages).filter(|messages| !messages.values.is_empty()));
        Ok(packed)
    }
}

impl Sink for Packer {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let changes = net::by_key(batches, &self.key)?;
        let packed = changes.par_iter().map(|change| self.pack(change)).collect::<Result<Vec<_>>>()?;
        self.packed = packed.into_iter().fold(self.take_packed(), Packed::join);
        Ok(())
    }

    fn take_packed(&mut self) -> Packed {
        std::mem::take(&mut self.packed)
    }
}

/// Waits for a peer that is slow or down.
#[derive(Clone)]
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
