//! Shows results in Kafka and Redis between checkpoints, on a thread of its own.
//!
//! A commit takes whatever the driver has computed since the last, so steps never wait for one. It
//! ends only where the operators have no backlog: how they cut one up depends on threads and memory,
//! and only the results up to such a point follow from the journal.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use samestream_connectors::sink::Messages;

use super::journal::{Commit, Journal, Step};
use super::outlet::Outlet;
use super::threads::{Scheduler, Task};

/// How many steps may wait for the thread, however small they are.
const MOST_QUEUED: usize = 256;
/// Steps with no results wait for a commit, but only so many.
const MOST_UNJOURNALLED: usize = 4096;

/// What one turn of the operators gave.
pub struct Parcel {
    pub messages: Vec<Vec<Messages>>,
    /// What was read for it, unless it only worked off backlog.
    pub step: Option<Step>,
    /// It left no backlog.
    pub settled: bool,
}

impl Parcel {
    fn bytes(&self) -> usize {
        self.messages.iter().flatten().map(Messages::bytes).sum()
    }
}

#[derive(Default)]
struct Queue {
    parcels: VecDeque<Parcel>,
    /// Of the parcels, and of those that the thread has taken and not yet sent.
    bytes: usize,
    /// The driver waits for a commit of all that it has pushed, even if there is nothing to show.
    flushing: bool,
    /// The last commit's number, as of the last flush.
    flushed: u64,
}

/// What the driver and the thread have in common.
struct Shared {
    queue: Mutex<Queue>,
    abandoned: Arc<AtomicBool>,
    scheduler: Arc<dyn Scheduler>,
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let outcome = change(&mut self.queue.lock());
        self.scheduler.wake();
        outcome
    }

    fn wait_until(&self, holds: impl Fn(&Queue) -> bool) {
        self.scheduler.wait_until(&mut || holds(&self.queue.lock()));
    }
}

struct Worker {
    shared: Arc<Shared>,
    outlets: Vec<Outlet>,
    journal: Option<Journal>,
    committed: u64,
    steps: Vec<Step>,
}

impl Worker {
    fn run(mut self) -> Result<()> {
        let shared = self.shared.clone();
        loop {
            shared.wait_until(|queue| !queue.parcels.is_empty() || queue.flushing || shared.abandoned.load(Relaxed));
            if shared.abandoned.load(Relaxed) {
                return Ok(());
            }
            let first = shared.queue.lock().parcels.pop_front();
            match first {
                Some(first) => self.publish(first)?,
                None => self.flush()?,
            }
        }
    }

    fn publish(&mut self, first: Parcel) -> Result<()> {
        // Beginning takes a moment, and what comes in it need not wait for another commit.
        self.outlets.iter_mut().try_for_each(|outlet| outlet.begin(self.committed + 1, &first.messages))?;
        let mut taken = self.shared.change(|queue| std::mem::take(&mut queue.parcels));
        taken.push_front(first);
        let last_settled = taken.iter().rposition(|parcel| parcel.settled);
        for (place, mut parcel) in taken.into_iter().enumerate() {
            let bytes = parcel.bytes();
            self.outlets.iter_mut().try_for_each(|outlet| outlet.send(self.committed + 1, &mut parcel.messages))?;
            self.shared.change(|queue| queue.bytes -= bytes);
            self.steps.extend(parcel.step);
            if last_settled == Some(place) && (self.has_results() || self.steps.len() > MOST_UNJOURNALLED) {
                self.commit()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.has_results() || !self.steps.is_empty() {
            self.commit()?;
        }
        self.shared.change(|queue| (queue.flushing, queue.flushed) = (false, self.committed));
        Ok(())
    }

    fn has_results(&self) -> bool {
        self.outlets.iter().any(|outlet| outlet.begun)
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
    shared: Arc<Shared>,
    /// Absent once its failure has been reported.
    worker: Option<Task<Result<()>>>,
    most_bytes: usize,
}

impl Publisher {
    /// `committed` is the number of the last commit so far.
    pub fn start(
        outlets: Vec<Outlet>,
        journal: Option<Journal>,
        committed: u64,
        most_bytes: usize,
        abandoned: Arc<AtomicBool>,
        scheduler: &Arc<dyn Scheduler>,
    ) -> Self {
        let shared = Arc::new(Shared { queue: Mutex::default(), abandoned, scheduler: scheduler.clone() });
        let is_journalled = journal.is_some();
        let worker = Worker { shared: shared.clone(), outlets, journal, committed, steps: Vec::new() };
        Self { is_journalled, shared, worker: Some(Task::start(scheduler, move || worker.run())), most_bytes }
    }

    fn has_ended(&self) -> bool {
        self.worker.as_ref().is_none_or(Task::is_finished)
    }

    /// Fails if the thread has.
    pub fn check(&mut self) -> Result<()> {
        if !self.has_ended() {
            return Ok(());
        }
        Err(self
            .worker
            .take()
            .and_then(|worker| worker.join().err())
            .unwrap_or_else(|| anyhow!("the sinks have stopped")))
    }

    fn wait_until(&mut self, holds: impl Fn(&Queue) -> bool) -> Result<()> {
        self.shared.wait_until(|queue| holds(queue) || self.has_ended());
        self.check()
    }

    /// Waits while the sinks are behind, which is what holds the sources back.
    pub fn push(&mut self, parcel: Parcel) -> Result<()> {
        let most_bytes = self.most_bytes;
        self.wait_until(|queue| queue.bytes <= most_bytes && queue.parcels.len() < MOST_QUEUED)?;
        self.shared.change(|queue| {
            queue.bytes += parcel.bytes();
            queue.parcels.push_back(parcel);
        });
        Ok(())
    }

    /// Commits all that was pushed, which must have left no backlog. Returns the last commit's number.
    pub fn flush(&mut self) -> Result<u64> {
        self.shared.change(|queue| queue.flushing = true);
        self.wait_until(|queue| !queue.flushing)?;
        Ok(self.shared.queue.lock().flushed)
    }
}

impl Drop for Publisher {
    /// The state's lock must not be released while the journal may still be written.
    fn drop(&mut self) {
        self.shared.change(|_| self.shared.abandoned.store(true, Relaxed));
        self.worker.take().map(Task::join);
    }
}
