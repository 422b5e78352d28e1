//! What outlives a process, and one process's view of it, where every request can meet a fault.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use object_store::memory::InMemory;
use parking_lot::Mutex;
use rand::prelude::{IndexedRandom, RngExt};
use samestream::{Clock, Host, Scheduler, Variables};
use samestream_connectors::files::FileSet;
use samestream_connectors::sink::{Latest, Publish, Publishing, SinkKind};
use samestream_connectors::source::{Opening, Request, Source, SourceKind};
use samestream_connectors::storage::Location;

use super::disk::Unsynced;
use super::jobs::copy_of;
use super::log::{Log, Reader};
use super::peers::{Hashes, Peers, Producer};
use super::store::Store;
use super::turns::Turns;
use crate::support::Folder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The process dies, and the request never arrives.
    CrashBefore,
    CrashAfter,
    Refused,
    /// The request has its effect, but the process hears that it failed.
    AnswerLost,
    /// A write arrives twice, or a read is cut short.
    Garbled,
    /// The request is slow, and the process is taken for dead and replaced while its other threads go on.
    Delayed,
    /// The same, but the whole process stands still.
    Frozen,
}

pub const FAULTS: [Fault; 7] = {
    use Fault::*;
    [CrashBefore, CrashAfter, Refused, AnswerLost, Garbled, Delayed, Frozen]
};

/// The requests that the guarantees turn on. Others meet a tenth as many faults.
pub const CRUCIAL: [&str; 5] = ["put manifest", "put journal", "put result", "commit transaction", "write hashes"];

/// A request, when it was made, and what it met.
pub type Event = (String, i64, Option<Fault>);

pub struct World {
    pub turns: Turns,
    pub logs: BTreeMap<&'static str, Arc<Log>>,
    /// A new reader finds no record that arrived before this.
    pub retained_ms: i64,
    pub objects: InMemory,
    /// Present if the objects are files on a disk, where a lock keeps a second process out.
    pub disk: Option<Mutex<Unsynced>>,
    /// Of archives, for edited jobs to read.
    pub copies: Mutex<Vec<Folder>>,
    pub peers: Mutex<Peers>,
    pub history: Mutex<Vec<Event>>,
    pub faults_left: Mutex<u32>,
    /// The chance that a crucial request meets one.
    pub fault_rate: f64,
    /// The longest that a request, and a turn of the driver, ordinarily take.
    pub pace_ms: (i64, i64),
}

impl World {
    /// Between two processes.
    pub fn cut_power(&self) {
        if let Some(disk) = &self.disk {
            disk.lock().cut_power(&self.objects, self.turns.roll(|dice| dice.random()));
        }
    }
}

#[derive(Default)]
pub struct Condition {
    pub is_dead: bool,
    /// It has met a fault or a rival, so it may fail.
    pub is_disturbed: bool,
    pub is_given_up: bool,
    frozen_until_ms: i64,
}

#[derive(Clone)]
pub struct Process {
    pub world: Arc<World>,
    pub condition: Arc<Mutex<Condition>>,
    pub stop: Arc<AtomicBool>,
    /// When it gets SIGTERM.
    stop_at_ms: i64,
    /// For choices that are made out of turn.
    pub seed: u64,
}

impl Process {
    pub fn new(world: &Arc<World>, stop_at_ms: i64) -> Self {
        let seed = world.turns.roll(|dice| dice.random());
        Self { world: world.clone(), condition: Arc::default(), stop: Arc::default(), stop_at_ms, seed }
    }

    pub fn check_alive(&self) -> Result<()> {
        ensure!(!self.condition.lock().is_dead, "crashed");
        Ok(())
    }

    pub fn live_until(&self, killed_ms: i64) -> Result<()> {
        if self.world.turns.now_ms() >= killed_ms {
            let mut condition = self.condition.lock();
            (condition.is_dead, condition.is_disturbed) = (true, true);
        }
        self.check_alive()
    }

    /// Lets some time pass, and decides what happens to an action at its end.
    fn fate(&self, action: &str, longest_ms: i64) -> Option<Fault> {
        let World { turns, history, faults_left, fault_rate, .. } = &*self.world;
        turns.sleep(turns.roll(|dice| dice.random_range(0..=longest_ms)));
        let frozen_ms = self.condition.lock().frozen_until_ms - turns.now_ms();
        if frozen_ms > 0 {
            turns.sleep(frozen_ms);
        }
        self.check_alive().ok()?;
        let strikes =
            *faults_left.lock() > 0 && turns.chance(fault_rate * if CRUCIAL.contains(&action) { 1.0 } else { 0.1 });
        let fault = strikes.then(|| turns.roll(|dice| *FAULTS.choose(dice).unwrap()));
        history.lock().push((action.to_owned(), turns.now_ms(), fault));
        *faults_left.lock() -= u32::from(strikes);

        let (fault, mut condition) = (fault?, self.condition.lock());
        condition.is_disturbed = true;
        condition.is_dead = matches!(fault, Fault::CrashBefore | Fault::CrashAfter);
        if matches!(fault, Fault::Delayed | Fault::Frozen) {
            let longest_ms = if turns.chance(0.5) { 300 } else { 4000 };
            let pause_ms = turns.roll(|dice| dice.random_range(0..longest_ms));
            condition.is_given_up = self.world.disk.is_none();
            condition.frozen_until_ms = if fault == Fault::Frozen { turns.now_ms() + pause_ms } else { 0 };
            drop(condition);
            turns.wake();
            turns.sleep(pause_ms);
        }
        Some(fault)
    }

    /// `effect` is told whether the request is garbled. One that was delayed arrives even if its
    /// process has died since.
    pub fn request<T>(&self, action: &str, effect: impl FnOnce(bool) -> T) -> Result<T> {
        match self.fate(action, self.world.pace_ms.0) {
            None => self.check_alive().map(|()| effect(false)),
            Some(Fault::CrashBefore | Fault::Refused) => bail!("`{action}` failed"),
            Some(Fault::CrashAfter | Fault::AnswerLost) => {
                effect(false);
                bail!("`{action}` got no answer")
            }
            Some(fault) => Ok(effect(fault == Fault::Garbled)),
        }
    }
}

impl Clock for Process {
    fn now_ms(&self) -> i64 {
        self.fate("step", self.world.pace_ms.1);
        let now_ms = self.world.turns.now_ms();
        self.stop.fetch_or(now_ms >= self.stop_at_ms, Relaxed);
        now_ms
    }
}

impl Host for Process {
    fn locate(&self, text: &str, _: &Variables) -> Result<Location> {
        Location::within(Arc::new(Store(self.clone())), text)
    }

    fn keeps_house(&self) -> bool {
        false
    }

    /// Files are read on threads that take no turns, so they are read from a copy.
    fn archive(&self, text: &str, variables: &Variables) -> Result<FileSet> {
        let copy = self.request("list archive", |_| copy_of(&self.world, text))?;
        let files = FileSet::find(&copy.path(text).to_string_lossy(), variables);
        self.world.copies.lock().push(copy);
        files
    }

    fn source(&self, _: SourceKind, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        let log = self.world.logs[&*request.options.table].clone();
        Ok(Box::new(Reader::open(log, request, opening, self.world.retained_ms..self.world.turns.now_ms(), self.seed)?))
    }

    fn connect(&self, kind: SinkKind, publishing: &Publishing) -> Result<Box<dyn Publish>> {
        Ok(match kind {
            SinkKind::Redis => Box::new(Latest::new(Hashes::open(self, publishing)?, publishing)),
            _ => Box::new(Producer::open(self, publishing)?),
        })
    }
}
