//! Lets one thread run at a time, in an order that the seed chooses, and keeps the time.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rand::prelude::{IndexedRandom, RngExt, SeedableRng, StdRng};
use samestream::Scheduler;

#[derive(Default)]
struct Thread {
    /// Until someone calls `wake`.
    waiting: bool,
    asleep_until_ms: i64,
    called: Arc<Condvar>,
    /// What it last did, and how many times in a row.
    streak: (String, usize),
}

struct State {
    dice: StdRng,
    now_ms: i64,
    threads: BTreeMap<usize, Thread>,
    /// A driver's pool counts as one thread, since only one of its branches ever waits.
    running: usize,
    started: usize,
}

impl State {
    fn thread(&mut self) -> &mut Thread {
        self.threads.get_mut(&self.running).unwrap()
    }

    /// If all are asleep, the clock jumps.
    fn choose(&mut self) -> usize {
        let ready = || self.threads.iter().filter(|(_, thread)| !thread.waiting);
        let soonest = ready().map(|(_, thread)| thread.asleep_until_ms).min();
        self.now_ms = self.now_ms.max(soonest.expect("every thread waits for another"));
        let awake =
            ready().filter(|(_, thread)| thread.asleep_until_ms <= self.now_ms).map(|(id, _)| *id).collect_vec();
        *awake.choose(&mut self.dice).unwrap()
    }

    fn call(&mut self, next: usize) {
        self.running = next;
        self.thread().called.notify_one();
    }
}

#[derive(Clone)]
pub struct Turns(Arc<Mutex<State>>);

impl Turns {
    /// The caller is the first thread.
    pub fn new(seed: u64, now_ms: i64) -> Self {
        let (dice, threads) = (StdRng::seed_from_u64(seed), [(0, Thread::default())].into());
        Self(Arc::new(Mutex::new(State { dice, now_ms, threads, running: 0, started: 1 })))
    }

    pub fn roll<T>(&self, roll: impl FnOnce(&mut StdRng) -> T) -> T {
        roll(&mut self.0.lock().dice)
    }

    pub fn now_ms(&self) -> i64 {
        self.0.lock().now_ms
    }

    /// Others run meanwhile.
    pub fn sleep(&self, milliseconds: i64) {
        let mut state = self.0.lock();
        state.thread().asleep_until_ms = state.now_ms + milliseconds;
        let next = state.choose();
        hand_over(state, next);
    }

    /// How many times in a row the running thread has now done this.
    pub fn streak(&self, action: &str) -> usize {
        let mut state = self.0.lock();
        let (last, times) = &mut state.thread().streak;
        *times = if last == action { *times + 1 } else { 1 };
        action.clone_into(last);
        *times
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.roll(|dice| dice.random_bool(probability))
    }
}

/// Returns when it is the caller's turn again.
fn hand_over(mut state: MutexGuard<State>, next: usize) {
    let (own, called) = (state.running, state.thread().called.clone());
    state.call(next);
    called.wait_while(&mut state, |state| state.running != own);
}

impl Scheduler for Turns {
    /// The new thread runs first, since a checkpoint holds the driver up in a way that does not show
    /// here until it has taken its snapshot.
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        let (mut state, turns) = (self.0.lock(), self.clone());
        let id = state.started;
        state.started += 1;
        state.threads.insert(id, Thread::default());
        std::thread::spawn(move || {
            drop(turns.0.lock());
            work();
            let mut state = turns.0.lock();
            state.threads.remove(&id);
            let next = state.choose();
            state.call(next);
        });
        hand_over(state, id);
    }

    fn wait_until(&self, holds: &mut dyn FnMut() -> bool) {
        while !holds() {
            let mut state = self.0.lock();
            state.thread().waiting = true;
            let next = state.choose();
            hand_over(state, next);
        }
    }

    fn wake(&self) {
        self.0.lock().threads.values_mut().for_each(|thread| thread.waiting = false);
    }
}
