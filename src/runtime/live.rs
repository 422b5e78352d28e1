//! `run`: a job on its declared connectors, resumed from its state folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use samestream_connectors::sink::Writer;
use samestream_connectors::source::{Interrupted, Opening, Signals, SourceKind};
use samestream_connectors::storage::{self, Location};
use samestream_state::Checkpoints;
use xxhash_rust::xxh3::xxh3_64;

use super::budget::Budget;
use super::committer::{Committer, JobRecord};
use super::driver::{Checkpointing, Driver, Until};
use super::executor::Executor;
use super::intake::Intake;
use super::journal::{self, Journal};
use super::lock::Lock;
use super::outlet::Outlet;
use super::publisher::Publisher;
use super::scratch::Scratch;
use super::serving::Service;
use super::setup::Setup;
use super::status::Reporter;
use super::{Progress, Settings, changes, execute, recovery};
use crate::graph::{Job, SinkPlan};
use crate::http::{self, Listener, Routes};
use crate::monitor::Monitor;

/// Scratch space, emptied at every start, so its name must be one that no user's folder has.
const WORK: &str = ".samestream-work";

pub struct RunOptions {
    /// A path or URL.
    pub state: PathBuf,
    /// Without it, the job runs until its input ends or it is stopped.
    pub until: Option<Until>,
    pub checkpoint_interval: Duration,
}

impl RunOptions {
    fn interval_ms(&self) -> i64 {
        self.checkpoint_interval.as_millis().try_into().unwrap_or(i64::MAX)
    }
}

/// Runs a job live, from its checkpoint if it has one.
pub fn run(job: &Job, options: &RunOptions, settings: &Settings) -> Result<Progress> {
    let changes = changes::are_emitted(job, options.until)?;
    let state = settings.host.locate(&options.state.to_string_lossy(), &job.variables)?;
    // An object store has no locks. There the later run claims the state, which fences the earlier.
    let hold = |folder: &Path| {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make the state folder {state}"))?;
        Lock::take(&folder.join("lock")).with_context(|| format!("cannot use the state in {state}"))
    };
    let _lock = state.local().map(hold).transpose()?;
    let work = Scratch::beside(&state, WORK)?;
    let monitor = Monitor::new(job.script.name(), options.interval_ms());
    let reporter = Reporter::start(job, &monitor, settings.host.keeps_house().then(|| state.clone()))?;
    let serve = |listener: &Listener| {
        let service = Service::new(job, options.until, listener.answers_in.clone(), settings)?;
        anyhow::Ok((http::start(listener, Routes::new(service.clone()).operating(&monitor))?, service))
    };
    let (_server, service) = settings.listener.as_ref().map(serve).transpose()?.unzip();
    reporter.end(
        match execute(job, settings, || {
            resume(job, options, settings, (&state, work.path()), changes, &monitor, service.as_ref())
        }) {
            Err(error) if error.is::<Interrupted>() => Ok(Progress::default()),
            other => other,
        },
    )
}

pub(super) fn sink_ids(job: &Job, changes: bool) -> BTreeMap<String, u64> {
    let id = |sink: &SinkPlan| {
        let names = sink.schema.fields().iter().map(|field| field.name()).collect_vec();
        xxh3_64(format!("{:x} {:?} {names:?} {changes}", job.nodes[sink.node].id, sink.columns).as_bytes())
    };
    job.sinks.iter().map(|sink| (sink.name.clone(), id(sink))).collect()
}

/// State computed by other SQL would give results that no replay gives.
fn check_fit(stored: &BTreeMap<String, u64>, planned: &BTreeMap<String, u64>) -> Result<()> {
    let difference = |name: &String| match (stored.get(name), planned.get(name)) {
        (None, _) => Some(format!("`{name}` is new")),
        (_, None) => Some(format!("`{name}` is gone")),
        (before, now) => (before != now).then(|| format!("`{name}` is computed differently")),
    };
    let differences = stored.keys().chain(planned.keys()).unique().filter_map(difference).join(", ");
    ensure!(
        differences.is_empty(),
        "the job has been edited and the checkpoint does not fit it: {differences}. Undo the edit, or start afresh with another --state"
    );
    Ok(())
}

fn resume(
    job: &Job,
    options: &RunOptions,
    settings: &Settings,
    (state, work): (&Location, &Path),
    changes: bool,
    monitor: &Arc<Monitor>,
    service: Option<&Arc<Service>>,
) -> Result<Progress> {
    let unusable = || format!("cannot resume from {state}");
    let objects = state.join("checkpoint")?.rooted();
    let mut checkpoints = Checkpoints::open(objects, storage::runtime().handle().clone()).with_context(unusable)?;
    let (stored, sink_ids) = (checkpoints.job::<JobRecord>().with_context(unusable)?, sink_ids(job, changes));
    // Before the claim, so that a run that is refused stops no other.
    stored.iter().try_for_each(|stored| check_fit(&stored.sinks, &sink_ids)).with_context(unusable)?;
    let epoch = checkpoints.claim().with_context(unusable)?;
    if let Some(stored) = &stored {
        stored
            .sealed
            .iter()
            .try_for_each(|sealed| sealed.recover(&settings.host.locate(&sealed.folder, &job.variables)?))?;
        if stored.finished {
            let note = format!("nothing to do: the job in {state} has already read its input to the end");
            return Ok(Progress { finished: true, notes: vec![note], ..Progress::default() });
        }
    }
    checkpoints.restore(&work.join("db")).with_context(unusable)?;

    let (budget, signals) = (Budget::new(job, settings), Arc::new(Signals::stopped_by(settings.stop.clone())));
    let writer = stored.as_ref().map_or_else(|| uuid::Uuid::new_v4().as_u64_pair().1, |stored| stored.writer);
    let abandoned = Arc::default();
    let setup = Setup {
        writer: Writer { job: writer, epoch },
        host: &*settings.host,
        budget: &budget,
        scratch: work,
        signals: &signals,
        abandoned: &abandoned,
    };
    monitor.starting("opening its sinks");
    let (mut outputs, mut outlets) = setup.open(job, state)?;
    outlets.iter().for_each(|outlet| monitor.watch_commits(&outlet.name, outlet.commits.clone()));
    for output in &mut outputs.sinks {
        let given = stored.as_ref().and_then(|stored| stored.given.get(&output.name));
        output.tally = Some(given.map(|given| given.tally.clone()).unwrap_or_default());
    }
    let mut intakes = Vec::new();
    for plan in &job.sources {
        monitor.starting(format!("opening table `{}`", plan.name));
        let record = stored.as_ref().and_then(|stored| stored.tables.get(&plan.name));
        let position = record.and_then(|record| record.position.as_ref());
        let opening = Opening { position, signals: &signals, memory_bytes: budget.source_bytes, replay: false };
        let request = plan.archive.as_ref().map_or(&plan.request, |archive| &archive.request);
        let open = || {
            let recorder = setup.open_archive(job, plan)?;
            let source =
                (record.is_none() || position.is_some()).then(|| settings.host.source(plan.kind, request, &opening));
            let mut intake = Intake::new(plan, source.transpose()?, record.cloned().unwrap_or_default());
            intake.recorder = recorder;
            anyhow::Ok(intake)
        };
        intakes.push(open().with_context(|| format!("table `{}`", plan.name))?);
    }
    let resources = budget.resources(work.join("db"), changes)?;
    let executor = Executor::start(job, &resources)?;
    let mut driver = Driver {
        settings,
        signals: signals.clone(),
        step_rows: budget.step_rows,
        until: options.until,
        intakes,
        executor,
        outputs,
    };

    let journal = Journal::new(state.join(journal::FOLDER)?.rooted());
    let checkpointed = stored.as_ref().map(|stored| stored.commit);
    let commit = journal.last(checkpointed.unwrap_or(0)).with_context(unusable)?;
    ensure!(stored.is_some() || commit == 0, "{}: it has a journal, but its checkpoint is missing", unusable());
    // Standard input cannot be read again.
    let is_journalled =
        outlets.iter().any(Outlet::needs_journal) && job.sources.iter().all(|plan| plan.kind != SourceKind::Stdin);
    if let Some(checkpointed) = checkpointed.filter(|_| is_journalled) {
        monitor.starting("repeating the steps since its checkpoint");
        recovery::catch_up(&mut driver, &mut outlets, &journal, checkpointed, commit)?;
    }
    service.iter().try_for_each(|service| service.attach(job, &mut driver, &setup, &resources))?;
    if !outlets.is_empty() {
        let journal = is_journalled.then(|| journal.clone());
        driver.outputs.publisher =
            Some(Publisher::start(outlets, journal, commit, budget.sink_bytes, abandoned, &settings.scheduler));
    }
    let mut committer = Committer::new(
        checkpoints,
        resources.store,
        work.join("snapshot"),
        writer,
        sink_ids,
        (journal, commit),
        (options.interval_ms(), monitor.clone()),
    );
    if stored.is_none() {
        // Pins the starting offsets, and the name of the files that a crash would leave.
        committer.take(&mut driver, false)?;
        committer.complete()?;
    }
    driver.drive(Some(&mut committer))?;
    committer.take(&mut driver, true)?;
    committer.complete()?;
    service.iter().for_each(|service| service.linger(&driver));
    Ok(driver.progress())
}
