//! Shows results in Kafka and Redis between checkpoints, on a thread of its own.
//!
//! A commit takes whatever the driver has computed since the last, so steps never wait for one. It
//! ends only where the operators have no backlog: how they cut one up depends on threads and memory,
//! and only the results up to such a point follow from the journal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use samestream_connectors::sink::{Messages, Publish};

use super::journal::{Commit, Journal, Step};

/// How many steps may wait for the thread, however small they are.
const MOST_QUEUED: usize = 256;
/// Steps with no results wait for a commit, but only so many.
const MOST_UNJOURNALLED: usize = 4096;

/// The publishing half of a sink.
pub struct Outlet {
    name: String,
    /// Among the job's sinks.
    place: usize,
    publish: Box<dyn Publish>,
    /// It takes part in the commit in hand.
    begun: bool,
}

impl Outlet {
    pub fn new(name: String, place: usize, publish: Box<dyn Publish>) -> Self {
        Self { name, place, publish, begun: false }
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Publish) -> Result<T>) -> Result<T> {
        call(&mut *self.publish).with_context(|| format!("sink `{}`", self.name))
    }

    pub fn needs_journal(&self) -> bool {
        self.publish.needs_journal()
    }

    /// Whether a crash kept the journal's last commit from it, or may have.
    pub fn lacks(&mut self, number: u64, commit: &Commit) -> Result<bool> {
        let took_part = commit.sinks.contains(&self.name);
        Ok(!self.call(|publish| publish.holds(number, took_part))? && took_part)
    }

    /// `messages` are for each of the job's sinks.
    fn begin(&mut self, number: u64, messages: &[Vec<Messages>]) -> Result<()> {
        if !self.begun && messages.get(self.place).is_some_and(|own| !own.is_empty()) {
            self.call(|publish| publish.begin(number))?;
            self.begun = true;
        }
        Ok(())
    }

    pub fn send(&mut self, number: u64, messages: &mut [Vec<Messages>]) -> Result<()> {
        self.begin(number, messages)?;
        let own = messages.get_mut(self.place).map(std::mem::take).unwrap_or_default();
        own.into_iter().try_for_each(|messages| self.call(|publish| publish.send(messages)))
    }

    pub fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.begun) { self.call(|publish| publish.commit()) } else { Ok(()) }
    }
}

/// What one turn of the operators gave.
#[derive(Default)]
pub struct Parcel {
    pub messages: Vec<Vec<Messages>>,
    /// What was read for it, unless it only worked off backlog.
    pub step: Option<Step>,
    /// It left no backlog.
    pub settled: bool,
}

struct Order {
    parcel: Parcel,
    /// Commit even if there is nothing to show.
    flush: bool,
    /// Hears the number of the last commit, once the parcel is dealt with.
    receipt: Option<Sender<u64>>,
}

struct Worker {
    outlets: Vec<Outlet>,
    journal: Option<Journal>,
    committed: u64,
    steps: Vec<Step>,
}

impl Worker {
    fn run(mut self, orders: &Receiver<Order>, abandoned: &AtomicBool) -> Result<()> {
        while let Some(first) = orders.recv().ok().filter(|_| !abandoned.load(Relaxed)) {
            // Beginning takes a moment, and what comes in it need not wait for another commit.
            self.outlets.iter_mut().try_for_each(|outlet| outlet.begin(self.committed + 1, &first.parcel.messages))?;
            let taken = [first].into_iter().chain(orders.try_iter().take(MOST_QUEUED)).collect_vec();
            let last_settled = taken.iter().rposition(|order| order.parcel.settled);
            for (place, Order { mut parcel, flush, receipt }) in taken.into_iter().enumerate() {
                self.outlets.iter_mut().try_for_each(|outlet| outlet.send(self.committed + 1, &mut parcel.messages))?;
                self.steps.extend(parcel.step);
                let has_results = self.outlets.iter().any(|outlet| outlet.begun);
                let most_steps = if flush { 0 } else { MOST_UNJOURNALLED };
                if last_settled == Some(place) && (has_results || self.steps.len() > most_steps) {
                    self.commit()?;
                }
                receipt.and_then(|receipt| receipt.send(self.committed).ok());
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.committed += 1;
        if let Some(journal) = &self.journal {
            let sinks = self.outlets.iter().filter(|outlet| outlet.begun).map(|outlet| outlet.name.clone()).collect();
            journal.write(self.committed, &Commit { steps: std::mem::take(&mut self.steps), sinks })?;
        }
        self.outlets.iter_mut().try_for_each(Outlet::commit)
    }
}

pub struct Publisher {
    pub is_journalled: bool,
    /// Absent only while it is dropped.
    orders: Option<SyncSender<Order>>,
    thread: Option<JoinHandle<Result<()>>>,
    abandoned: Arc<AtomicBool>,
    most_bytes: usize,
    /// Queued since the parcel whose receipt is awaited.
    bytes: usize,
    awaited: Option<Receiver<u64>>,
}

impl Publisher {
    /// `committed` is the number of the last commit so far.
    pub fn start(
        outlets: Vec<Outlet>,
        journal: Option<Journal>,
        committed: u64,
        most_bytes: usize,
        abandoned: Arc<AtomicBool>,
    ) -> Self {
        let ((orders, received), is_journalled, flag) =
            (sync_channel(MOST_QUEUED), journal.is_some(), abandoned.clone());
        let worker = Worker { outlets, journal, committed, steps: Vec::new() };
        let thread = Some(std::thread::spawn(move || worker.run(&received, &flag)));
        Self { is_journalled, orders: Some(orders), thread, abandoned, most_bytes, bytes: 0, awaited: None }
    }

    /// Why the thread has ended.
    fn failure(&mut self) -> anyhow::Error {
        let outcome =
            self.thread.take().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        outcome.and_then(Result::err).unwrap_or_else(|| anyhow!("the sinks have stopped"))
    }

    pub fn check(&mut self) -> Result<()> {
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) { Err(self.failure()) } else { Ok(()) }
    }

    fn order(&mut self, order: Order) -> Result<()> {
        self.orders.as_ref().and_then(|orders| orders.send(order).ok()).ok_or_else(|| self.failure())
    }

    /// Waits while the sinks are behind, which is what holds the sources back.
    pub fn push(&mut self, parcel: Parcel) -> Result<()> {
        self.bytes += parcel.messages.iter().flatten().map(Messages::bytes).sum::<usize>();
        let mut receipt = None;
        if self.bytes > self.most_bytes {
            let (sender, receiver) = channel();
            if let Some(earlier) = self.awaited.replace(receiver) {
                earlier.recv().map_err(|_| self.failure())?;
            }
            (receipt, self.bytes) = (Some(sender), 0);
        }
        self.order(Order { parcel, flush: false, receipt })
    }

    /// Commits all that was pushed, which must have left no backlog. Returns the last commit's number.
    pub fn flush(&mut self) -> Result<u64> {
        let (receipt, received) = channel();
        self.order(Order {
            parcel: Parcel { settled: true, ..Parcel::default() },
            flush: true,
            receipt: Some(receipt),
        })?;
        received.recv().map_err(|_| self.failure())
    }
}

impl Drop for Publisher {
    /// The state's lock must not be released while the journal may still be written.
    fn drop(&mut self) {
        self.abandoned.store(true, Relaxed);
        self.orders = None;
        self.thread.take().map(JoinHandle::join);
    }
}
