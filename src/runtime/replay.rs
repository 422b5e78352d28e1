//! `replay`: the same graph over files, into a folder of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, izip};
use samestream_connectors::files::Format;
use samestream_connectors::sink::{FileLayout, FileSink, Occasion, Print, Seal, Sink, SinkKind, Writer};
use samestream_connectors::source::{Opening, Signals};
use samestream_connectors::storage::is_url;

use super::budget::Budget;
use super::driver::{Checkpointing, Driver, Until};
use super::executor::Executor;
use super::inputs::{self, Place};
use super::outputs::{Output, Outputs};
use super::period::Period;
use super::replay_checkpoints::{self, Record, ReplayCheckpoints};
use super::replay_folder::ReplayFolder;
use super::{Progress, Settings, UsageError, execute, reference, rejects};
use crate::graph::{Job, SinkPlan};

/// The options of [`replay`].
pub struct ReplayOptions {
    /// Tables, and the file, folder or glob to read each from.
    pub inputs: Vec<(String, PathBuf)>,
    /// A path or URL.
    pub out: PathBuf,
    /// Of the results.
    pub format: Format,
    /// Replaces the results of an earlier replay.
    pub overwrite: bool,
    /// The first result time to keep, such as `2025-03-01`.
    pub from: Option<String>,
    /// The first result time to leave out.
    pub to: Option<String>,
    /// Leaves out the results that later rows could still change.
    pub until_caught_up: bool,
    /// Reads an archive as if no row had been late.
    pub include_late: bool,
}

impl ReplayOptions {
    /// For every result, as Parquet.
    pub fn into_folder(out: impl Into<PathBuf>) -> Self {
        Self {
            inputs: Vec::new(),
            out: out.into(),
            format: Format::Parquet,
            overwrite: false,
            from: None,
            to: None,
            until_caught_up: false,
            include_late: false,
        }
    }
}

/// Replays a job over files. It writes only under `out`, never to a declared sink.
pub fn replay(job: &Job, options: &ReplayOptions, settings: &Settings) -> Result<Progress> {
    inputs::check_names(job, &options.inputs)?;
    let ReplayOptions { until_caught_up, include_late, .. } = *options;
    let period = Period { from: options.from.clone(), to: options.to.clone(), until_caught_up, include_late };
    let (scopes, selections) = period.plan(job)?;
    execute(job, settings, || {
        let (budget, signals) = (Budget::new(job, settings), Arc::new(Signals::stopped_by(settings.stop.clone())));
        let opening = Opening { position: None, signals: &signals, memory_bytes: budget.source_bytes, replay: true };
        let (mut intakes, mut inputs) = (Vec::new(), Vec::new());
        for (plan, scope) in job.sources.iter().zip(&scopes) {
            let open = || {
                let place = reference::place(job, plan, &options.inputs)?;
                if let Place::Kept(shelf, _) = &place {
                    tracing::info!("table `{}` is read as the job saw it, from {}", plan.name, shelf.name);
                }
                place.path().map(|path| check_apart(Path::new(path), &options.out)).transpose()?;
                let input = place.list(plan)?;
                anyhow::Ok((input.open(plan, scope, &opening)?, input))
            };
            let (intake, input) = open().with_context(|| format!("table `{}`", plan.name))?;
            intakes.push(intake);
            inputs.push(input);
        }

        let folder = ReplayFolder::claim(&job.location(&options.out)?, options.overwrite)?;
        let identity = replay_checkpoints::identity(job, options, &inputs)?;
        let restored = replay_checkpoints::restore(&folder, job, identity).unwrap_or_else(|why| {
            tracing::warn!("the unfinished replay in {} starts again: {why:#}", options.out.display());
            None
        });
        let notes = restored.iter().map(|(record, _)| record.note()).collect_vec();
        let (record, epoch) = restored.map_or_else(|| folder.clear().map(|()| (Record::fresh(identity), 0)), Ok)?;
        if record.finished {
            return folder.finish(&[]).map(|()| Progress { finished: true, notes, ..Progress::default() });
        }
        for (intake, input, scope, (table, live_watermark)) in izip!(&mut intakes, &inputs, &scopes, &record.tables) {
            *intake = input.resume(intake.plan, scope, &opening, Some(table))?;
            intake.live_watermark = *live_watermark;
        }

        let (out, writer) = (&folder.staging, Writer { job: record.writer, epoch });
        let open_sink = |plan: &SinkPlan| -> Result<Box<dyn Sink>> {
            let layout = match &plan.target {
                None => return Ok(Box::new(Print::default())),
                Some((SinkKind::Files(_), declared)) => FileLayout::of(declared, options.format, &plan.partition_by)?,
                Some(_) => FileLayout::new(options.format),
            };
            Ok(Box::new(FileSink::open(out.join(&plan.name)?, layout, &plan.schema, writer, budget.sink_bytes)?))
        };
        let sinks = job.sinks.iter().zip(selections);
        let sinks =
            sinks.map(|(plan, selection)| anyhow::Ok(Output::new(&plan.name, open_sink(plan)?).selecting(selection)));
        let outputs = Outputs::new(job, sinks.try_collect()?, Box::new(rejects::sink(out, writer)?));
        let resources = budget.resources(folder.database(), false)?;
        let executor = Executor::start(job, &resources)?;
        // What was printed cannot be kept for a later run, and nothing would show that a function's code has changed.
        let can_resume = job.sinks.iter().all(|sink| sink.target.is_some()) && !job.has_foreign_functions;
        let interval = settings.replay_checkpoint_interval;
        let mut checkpoints = can_resume.then(|| ReplayCheckpoints::new(&folder, &resources.store, record, interval));
        drop(resources);
        let mut driver = Driver {
            settings,
            signals: signals.clone(),
            step_rows: budget.step_rows,
            until: Some(Until::Drained),
            intakes,
            executor,
            outputs,
        };
        driver.drive(checkpoints.as_mut().map(|checkpoints| checkpoints as _))?;
        if !driver.is_through() {
            checkpoints.iter_mut().try_for_each(|checkpoints| checkpoints.take(&mut driver, true))?;
            let remedy = if checkpoints.is_some() { ": the same command goes on from here" } else { "" };
            bail!("stopped before the end, so {} holds no results{remedy}", options.out.display());
        }
        let mut seals = driver.outputs.seal(Occasion { now_ms: 0, stopping: true, finished: true })?;
        let mut progress = Progress { finished: true, ..driver.progress() };
        progress.notes.extend(notes);
        // The database must close before its folder is removed, and can while the results reach the disk.
        drop(driver.executor);
        seals.iter_mut().try_for_each(Seal::make_durable)?;
        folder.check_claim()?;
        checkpoints.map(|mut checkpoints| checkpoints.finish(&seals, &progress)).transpose()?;
        folder.finish(&seals)?;
        Ok(progress)
    })
}

fn check_apart(input: &Path, out: &Path) -> Result<()> {
    let place = input.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(input.strip_prefix(part).ok()?)));
    let inside = place.zip(out.canonicalize().ok()).is_some_and(|(input, out)| input.starts_with(out));
    ensure!(
        !(inside || (is_url(&input.to_string_lossy()) && input.starts_with(out))),
        UsageError(format!("its input {} is inside --out, whose contents a replay replaces", input.display()))
    );
    Ok(())
}
