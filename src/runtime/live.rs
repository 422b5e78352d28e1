//! `run`: a job on its declared connectors, resumed from its state folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use samestream_connectors::sink::Writer;
use samestream_connectors::source::{Interrupted, Signals, SourceKind};
use samestream_connectors::storage::{self, Location};
use samestream_operators::Resources;
use samestream_state::Checkpoints;

use super::backfill::Backfill;
use super::budget::Budget;
use super::committer::{Committer, JobRecord};
use super::driver::{Checkpointing, Driver, Until};
use super::edit::{Edit, Outline, Warming};
use super::executor::Executor;
use super::journal::{self, Journal};
use super::lock::Lock;
use super::outlet::Outlet;
use super::publisher::Publisher;
use super::scratch::Scratch;
use super::serving::Service;
use super::setup::Setup;
use super::status::Reporter;
use super::{Progress, Settings, changes, execute, recovery, tables};
use crate::graph::Job;
use crate::http::{self, Listener, Routes};
use crate::monitor::Monitor;

/// Scratch space, emptied at every start, so its name must be one that no user's folder has.
const WORK: &str = ".samestream-work";
const EDITED: &str = "the job has been edited";

/// The options of [`run`].
pub struct RunOptions {
    /// A path or URL.
    pub state: PathBuf,
    /// Without it, the job runs until its input ends or it is stopped.
    pub until: Option<Until>,
    /// How much work a crash can cost.
    pub checkpoint_interval: Duration,
}

impl RunOptions {
    fn interval_ms(&self) -> i64 {
        self.checkpoint_interval.as_millis().try_into().unwrap_or(i64::MAX)
    }
}

/// Runs a job live, from its checkpoint if it has one.
pub fn run(job: &Job, options: &RunOptions, settings: &Settings) -> Result<Progress> {
    run_with(job, options, &Backfill::default(), settings)
}

/// The same, with earlier rows for a new job to begin with, or for an edited one to be warmed from.
pub fn run_with(job: &Job, options: &RunOptions, backfill: &Backfill, settings: &Settings) -> Result<Progress> {
    backfill.check(job)?;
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
    let (service, monitor) = (service.as_ref(), &monitor);
    let run = Run { job, options, backfill, settings, changes, state: &state, work: work.path(), monitor, service };
    reporter.end(match execute(job, settings, || run.resume()) {
        Err(error) if error.is::<Interrupted>() => Ok(Progress::default()),
        other => other,
    })
}

struct Run<'a> {
    job: &'a Job,
    options: &'a RunOptions,
    backfill: &'a Backfill,
    settings: &'a Settings,
    changes: bool,
    state: &'a Location,
    work: &'a Path,
    monitor: &'a Arc<Monitor>,
    service: Option<&'a Arc<Service>>,
}

/// A job that stands where its checkpoint does, or at its start.
struct Restored<'a> {
    driver: Driver<'a>,
    outlets: Vec<Outlet>,
    resources: Resources,
    outline: Outline,
}

impl<'a> Run<'a> {
    fn unusable(&self) -> String {
        format!("cannot resume from {}", self.state)
    }

    fn reads_stdin(&self) -> bool {
        self.job.sources.iter().any(|plan| plan.kind == SourceKind::Stdin)
    }

    fn journal(&self) -> Result<Journal> {
        Ok(Journal::new(self.state.join(journal::FOLDER)?.rooted()))
    }

    fn resume(&self) -> Result<Progress> {
        let Self { job, settings, state, work, .. } = *self;
        let unusable = || self.unusable();
        let objects = state.join("checkpoint")?.rooted();
        let mut checkpoints = Checkpoints::open(objects, storage::runtime().handle().clone()).with_context(unusable)?;
        let mut stored = checkpoints.job::<JobRecord>().with_context(unusable)?;
        // Before the claim, so that a run that is refused stops no other.
        let edit = stored.as_ref().map_or(Ok(None), |stored| self.edit(stored, &checkpoints)).with_context(unusable)?;
        let epoch = checkpoints.claim().with_context(unusable)?;
        if let Some(stored) = &stored {
            let locate = |folder| settings.host.locate(folder, &job.variables);
            stored.sealed.iter().try_for_each(|sealed| sealed.recover(&locate(&sealed.folder)?))?;
            if stored.finished {
                let done = format!("the job in {state} has already read its input to the end");
                let remedy = "To start afresh, name another --state";
                ensure!(
                    !self.reads_stdin() || self.options.until == Some(Until::Drained),
                    "{done}, so what is piped to it now would be lost. {remedy}"
                );
                let note = format!("nothing to do: {done}. {remedy}");
                return Ok(Progress { finished: true, notes: vec![note], ..Progress::default() });
            }
        }
        checkpoints.restore(&work.join("db")).with_context(unusable)?;

        let writer = stored.as_ref().map_or_else(|| uuid::Uuid::new_v4().as_u64_pair().1, |stored| stored.writer);
        let setup = Setup {
            writer: Writer { job: writer, epoch },
            state,
            host: &*settings.host,
            clock: &*settings.clock,
            budget: &Budget::new(job, settings),
            scratch: work,
            signals: &Arc::new(Signals::stopped_by(settings.stop.clone())),
            abandoned: &Arc::default(),
        };
        let is_new_or_edited = stored.is_none() || edit.is_some();
        let restored = self.restore(stored.as_mut(), edit, &setup)?;
        self.go_on(restored, (checkpoints, stored.as_ref()), is_new_or_edited, &setup)
    }

    /// What has been edited since the checkpoint, if the job can go on from it.
    fn edit(&self, stored: &JobRecord, checkpoints: &Checkpoints) -> Result<Option<Edit<'a>>> {
        let Self { job, backfill, .. } = *self;
        let edit = Edit::of(job, stored, checkpoints, self.changes)?;
        match &edit {
            Some(edit) => {
                edit.check(stored, backfill).context(EDITED)?;
                if self.journal()?.last(stored.commit)? > stored.commit {
                    edit.check_journalled(stored).context(EDITED)?;
                }
            }
            None => {
                let mut records = job.sources.iter().filter_map(|plan| Some((plan, stored.tables.get(&plan.name)?)));
                records.try_for_each(|(plan, record)| tables::check_unused_backfill((job, plan), record, backfill))?;
            }
        }
        Ok(edit)
    }

    fn restore(
        &self,
        mut stored: Option<&mut JobRecord>,
        edit: Option<Edit<'a>>,
        setup: &Setup,
    ) -> Result<Restored<'a>> {
        let Self { job, backfill, settings, changes, monitor, .. } = *self;
        monitor.starting("opening its sinks");
        let (mut outputs, mut outlets) = setup.open(job)?;
        outlets.iter().for_each(|outlet| monitor.watch_commits(&outlet.name, outlet.commits.clone()));
        let warming = edit.zip(stored.as_deref_mut()).map(|(edit, stored)| {
            monitor.starting("checking the history that its edit needs");
            Warming::prepare(edit, stored, backfill, setup).context(EDITED).with_context(|| self.unusable())
        });
        let (warming, stored, mut intakes) = (warming.transpose()?, stored.as_deref(), Vec::new());
        for output in &mut outputs.sinks {
            let given = stored.and_then(|stored| stored.given.get(&output.name));
            output.tally = Some(given.map(|given| given.tally.clone()).unwrap_or_default());
        }
        for plan in &job.sources {
            monitor.starting(format!("opening table `{}`", plan.name));
            let record = stored.and_then(|stored| stored.tables.get(&plan.name));
            let intake = tables::open((job, plan), record, backfill, setup);
            intakes.push(intake.with_context(|| format!("table `{}`", plan.name))?);
        }
        let resources = setup.budget.resources(self.work.join("db"), changes)?;
        let mut outline = Outline::of(job, changes, stored.map(|stored| &stored.outline));
        if let Some((warming, stored)) = warming.zip(stored) {
            monitor.starting("warming its new steps");
            let ends = (&mut intakes[..], &mut outputs, &mut outlets[..]);
            let warmed = warming.run(ends, (stored, &mut outline), &resources, (setup, settings));
            warmed.context(EDITED).with_context(|| self.unusable())?;
        }
        let (signals, step_rows, until) = (setup.signals.clone(), setup.budget.step_rows, self.options.until);
        let executor = Executor::start(job, &resources)?;
        let driver = Driver { settings, signals, step_rows, until, intakes, executor, outputs };
        Ok(Restored { driver, outlets, resources, outline })
    }

    fn go_on(
        &self,
        Restored { mut driver, mut outlets, resources, outline }: Restored,
        (checkpoints, stored): (Checkpoints, Option<&JobRecord>),
        is_new_or_edited: bool,
        setup: &Setup,
    ) -> Result<Progress> {
        let Self { job, settings, monitor, .. } = *self;
        let journal = self.journal()?;
        let checkpointed = stored.map(|stored| stored.commit);
        let commit = journal.last(checkpointed.unwrap_or(0)).with_context(|| self.unusable())?;
        ensure!(
            stored.is_some() || commit == 0,
            "{}: it has a journal, but its checkpoint is missing",
            self.unusable()
        );
        if stored.is_none() && outlets.iter().any(Outlet::needs_journal) {
            // A file sink refuses a job that has lost its state, but a topic cannot tell.
            tracing::info!("{} holds no checkpoint, so this is a new job, which sends every result", self.state);
        }
        let restated = outlets.iter().filter(|outlet| outlet.restatement.is_some()).map(|outlet| outlet.name.clone());
        let mut committer = Committer::new(
            checkpoints,
            resources.store.clone(),
            self.work.join("snapshot"),
            (setup.writer.job, outline.clone().without_sql(restated)),
            stored,
            journal.clone(),
            (self.options.interval_ms(), monitor.clone()),
        );
        if is_new_or_edited {
            // Pins the SQL, the starting offsets, and the name of the files that a crash would leave.
            committer.take(&mut driver, false)?;
            committer.complete()?;
        }

        // Standard input cannot be read again.
        let is_journalled = outlets.iter().any(Outlet::needs_journal) && !self.reads_stdin();
        if let Some(checkpointed) = checkpointed.filter(|_| is_journalled) {
            monitor.starting("repeating the steps since its checkpoint");
            recovery::catch_up(&mut driver, &mut outlets, &journal, checkpointed, commit)?;
        }
        // Any later checkpoint waits for the commit that these are part of.
        outlets.iter_mut().try_for_each(|outlet| outlet.restate(commit + 1))?;
        (committer.outline, committer.commit) = (outline, commit);
        self.service.iter().try_for_each(|service| service.attach(job, &mut driver, setup, &resources))?;
        if !outlets.is_empty() {
            let (journal, bytes) = (is_journalled.then_some(journal), setup.budget.sink_bytes);
            driver.outputs.publisher =
                Some(Publisher::start(outlets, journal, commit, bytes, setup.abandoned.clone(), &settings.scheduler));
        }
        driver.drive(Some(&mut committer))?;
        committer.take(&mut driver, true)?;
        committer.complete()?;
        self.service.iter().try_for_each(|service| service.linger(&mut driver, &mut committer))?;
        Ok(driver.progress())
    }
}
