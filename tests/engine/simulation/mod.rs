//! The real driver, operators and checkpoints, on a simulated clock, log, object store and sinks.
//!
//! One seed decides the job, its input, the order of all threads, and every fault. Whatever happens,
//! the sinks must end with what one clean replay gives. `SEEDS=A..B` runs other seeds than the usual.

mod disk;
mod jobs;
mod life;
mod log;
mod peers;
mod store;
mod turns;
mod world;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use rand::prelude::{IndexedRandom, RngExt};
use samestream::{Backfill, Job, RunOptions, Scheduler, Settings, Until};

use jobs::{JOBS, TABLES};
use log::{Log, SPAN_MS};
use turns::Turns;
use world::{CRUCIAL, Event, FAULTS, Process, World};

const USUAL_SEEDS: std::ops::Range<u64> = 0..360;
/// Of every so many seeds, one is of a job that is backfilled and edited.
const LIFE_EVERY: u64 = 7;
/// Far more than the faults can make necessary.
const MOST_RUNS: usize = 100;

/// Finding them out takes longer than a simulated run.
static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::default);

/// Whether it finished the job, or why it failed.
type Outcome = Arc<Mutex<Option<Result<bool, String>>>>;

/// What one process is asked to do.
struct Attempt {
    job: &'static Job,
    backfill: Backfill,
    /// When it dies, if it has not by then.
    killed_ms: i64,
    only_catches_up: bool,
}

impl Attempt {
    fn of(job: &'static Job) -> Self {
        Self { job, backfill: Backfill::default(), killed_ms: i64::MAX, only_catches_up: false }
    }
}

fn new_world(seed: u64, retained_ms: i64) -> Arc<World> {
    let (turns, mut ids) = (Turns::new(seed, SPAN_MS.start), 0..);
    Arc::new(turns.roll(|dice| World {
        turns: turns.clone(),
        logs: TABLES.map(|table| (table, Arc::new(Log::generate(dice, &mut ids)))).into(),
        retained_ms,
        objects: Default::default(),
        disk: dice.random_bool(0.3).then(Default::default),
        copies: Default::default(),
        peers: Default::default(),
        history: Default::default(),
        faults_left: Mutex::new(dice.random_range(1..12)),
        fault_rate: *[0.03, 0.1, 0.3].choose(dice).unwrap(),
        pace_ms: (*[3, 15, 60].choose(dice).unwrap(), dice.random_range(150..600)),
    }))
}

/// Each run has threads, memory and a checkpoint interval of its own.
fn start(world: &Arc<World>, attempt: Attempt) -> (Process, Outcome) {
    let Attempt { job, backfill, killed_ms, only_catches_up } = attempt;
    let (turns, is_last) = (&world.turns, world.turns.now_ms() >= SPAN_MS.end);
    let early_stop = turns.chance(0.2).then(|| turns.now_ms() + turns.roll(|dice| dice.random_range(0..3000)));
    let process = Process::new(world, early_stop.unwrap_or(if is_last { i64::MAX } else { SPAN_MS.end }));
    let (observed, outcome) = (process.clone(), Outcome::default());
    let (options, settings) = turns.roll(|dice| {
        let options = RunOptions {
            state: "state".into(),
            until: match is_last && !only_catches_up {
                true => Some(Until::Drained),
                false => (only_catches_up || dice.random_bool(0.1)).then_some(Until::CaughtUp),
            },
            checkpoint_interval: Duration::from_millis(*[100, 1000, 3000, 60_000].choose(dice).unwrap()),
        };
        let settings = Settings {
            threads: dice.random_range(1..=3),
            memory_bytes: *[16 << 10, 64 << 20].choose(dice).unwrap(),
            step_rows: [4, 16, 1000].choose(dice).copied(),
            clock: Arc::new(process.clone()),
            scheduler: Arc::new(turns.clone()),
            host: Arc::new(process.clone()),
            stop: process.stop.clone(),
            observer: Some(Arc::new(move |_| observed.live_until(killed_ms))),
            ..DEFAULTS.clone()
        };
        (options, settings)
    });
    let reported = outcome.clone();
    turns.spawn(Box::new(move || {
        let run = || samestream::run_with(job, &options, &backfill, &settings);
        *reported.lock() = Some(match catch_unwind(AssertUnwindSafe(run)) {
            Ok(outcome) => outcome.map(|progress| progress.finished).map_err(|error| format!("{error:#}")),
            Err(_) => Err(PANICKED.into()),
        });
        settings.scheduler.wake();
    }));
    (process, outcome)
}

const PANICKED: &str = "it panicked";

/// Starts the job whenever its latest process has ended or seems to have, until one finishes it.
/// `next` is told why the one before failed.
fn supervise(world: &Arc<World>, next: impl Fn(Option<String>) -> Attempt) {
    let mut runs: Vec<(Process, Outcome)> = Vec::new();
    let is_over = |(_, outcome): &(Process, Outcome)| outcome.lock().is_some();
    while runs.len() < MOST_RUNS && !runs.iter().any(|(_, outcome)| *outcome.lock() == Some(Ok(true))) {
        let alive = runs.iter().positions(|run| !is_over(run)).collect_vec();
        let failure = runs.last().and_then(|(_, outcome)| outcome.lock().clone()?.err());
        runs.push(start(world, next(failure)));
        let latest = &runs[runs.len() - 1];
        for rival in alive {
            [&runs[rival], latest].iter().for_each(|(process, _)| process.condition.lock().is_disturbed = true);
        }
        world.turns.wait_until(&mut || is_over(latest) || latest.0.condition.lock().is_given_up);
        if world.turns.chance(0.6) {
            world.cut_power();
        }
        world.turns.sleep(world.turns.roll(|dice| dice.random_range(0..300)));
    }
    runs.iter().for_each(|(process, _)| process.stop.store(true, Relaxed));
    world.turns.wait_until(&mut || runs.iter().all(is_over));
    for (number, (process, outcome)) in runs.iter().enumerate() {
        if let Some(Err(error)) = &*outcome.lock() {
            let may_pass = [life::TOO_SOON, store::PIECE_LOST].iter().any(|words| error.contains(words));
            let is_excused = process.condition.lock().is_disturbed || may_pass;
            assert!(is_excused && error != PANICKED, "run {number} failed for no reason: {error}");
        }
    }
    assert!(runs.len() < MOST_RUNS, "it makes no progress: {:?}", runs[MOST_RUNS - 1].1.lock());
}

/// Returns what happened, or shows it and returns `None` if the outcome is wrong.
fn simulate(seed: u64) -> Option<Vec<Event>> {
    let is_life = seed % LIFE_EVERY == LIFE_EVERY - 1;
    let world = new_world(seed, if is_life { life::RETAINED_MS } else { SPAN_MS.start });
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if is_life {
            return life::live(&world, seed as usize);
        }
        let planned = &JOBS[seed as usize % JOBS.len()];
        supervise(&world, |_| Attempt::of(&planned.job));
        planned.check(&world, None);
    }));
    let history = std::mem::take(&mut *world.history.lock());
    if outcome.is_err() {
        let faults =
            history.iter().filter_map(|(action, at_ms, fault)| Some((at_ms - SPAN_MS.start, action, (*fault)?)));
        eprintln!("seed {seed} failed, after {:?}", faults.collect_vec());
    }
    outcome.ok().map(|()| history)
}

#[test]
fn after_any_faults_the_sinks_hold_what_a_replay_gives() {
    let chosen = std::env::var("SEEDS").ok().map(|seeds| {
        let (from, to) = seeds.split("..").map(|seed| seed.parse().unwrap()).collect_tuple().expect("SEEDS=A..B");
        from..to
    });
    let seeds = Mutex::new(chosen.clone().unwrap_or(USUAL_SEEDS));
    let (failed, met) = (Mutex::new(Vec::new()), Mutex::new(BTreeSet::new()));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            match simulate(seed) {
                Some(history) => met.lock().extend(history.into_iter().map(|(action, _, fault)| (action, fault))),
                None => failed.lock().push(seed),
            }
        }
    };
    // Most of a seed's time is spent waiting for the disk or for another thread.
    std::thread::scope(|scope| (0..2 * DEFAULTS.threads).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(failed.into_inner(), [0; 0], "these seeds failed");

    for (step, fault) in CRUCIAL.into_iter().cartesian_product(FAULTS).filter(|_| chosen.is_none()) {
        assert!(met.lock().contains(&(step.into(), Some(fault))), "no seed has {fault:?} at `{step}`");
    }
}

#[test]
fn a_seed_always_has_the_same_history() {
    for seed in 0..LIFE_EVERY {
        assert!(simulate(seed).unwrap() == simulate(seed).unwrap(), "seed {seed}");
    }
}
