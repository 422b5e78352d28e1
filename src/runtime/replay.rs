//! `replay`: the same graph over files, into a folder of its own.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use samestream_connectors::files::{self, Format};
use samestream_connectors::options::likely;
use samestream_connectors::sink::{FileLayout, FileSink, Occasion, Print, Seal, Sink, SinkKind, Writer};
use samestream_connectors::source::{Opening, Signals, Source, SourceKind};
use samestream_connectors::storage::is_url;

use super::budget::Budget;
use super::driver::{Driver, Until};
use super::executor::Executor;
use super::intake::Intake;
use super::outputs::{Output, Outputs};
use super::replay_folder::ReplayFolder;
use super::{Progress, Settings, UsageError, execute, rejects};
use crate::graph::{Job, SinkPlan, SourcePlan};

pub struct ReplayOptions {
    /// Tables, and the file, folder or glob to read each from.
    pub inputs: Vec<(String, PathBuf)>,
    /// A path or URL.
    pub out: PathBuf,
    pub format: Format,
    pub overwrite: bool,
}

/// Replays a job over files. It writes only under `out`, never to a declared sink.
pub fn replay<'a>(job: &'a Job, options: &ReplayOptions, settings: &Settings) -> Result<Progress> {
    let names = || job.sources.iter().map(|source| source.name.as_str());
    if let Some((table, _)) =
        options.inputs.iter().find(|(table, _)| !names().any(|name| name.eq_ignore_ascii_case(table)))
    {
        bail!(UsageError(format!(
            "--input names `{table}`, which the job does not read; it reads `{}`",
            likely(table, names()).map_or_else(|| names().join("`, `"), str::to_owned)
        )));
    }
    execute(job, settings, || {
        let (budget, signals) = (Budget::new(job, settings), Arc::new(Signals::stopped_by(settings.stop.clone())));
        let opening = Opening { position: None, signals: &signals, memory_bytes: budget.source_bytes, replay: true };
        let intake = |plan: &'a SourcePlan| {
            anyhow::Ok(Intake::new(
                plan,
                Some(open_source(plan, options, &opening).with_context(|| format!("table `{}`", plan.name))?),
                Default::default(),
            ))
        };
        let intakes = job.sources.iter().map(intake).try_collect()?;

        let out = job.location(&options.out)?;
        let folder = ReplayFolder::claim(&out, options.overwrite)?;
        let writer = Writer { job: folder.writer, epoch: 0 };
        let open_sink = |plan: &SinkPlan| -> Result<Box<dyn Sink>> {
            let layout = match &plan.target {
                None => return Ok(Box::new(Print::default())),
                Some((SinkKind::Files(_), declared)) => FileLayout::of(declared, options.format, &plan.partition_by)?,
                Some(_) => FileLayout::new(options.format),
            };
            Ok(Box::new(FileSink::open(out.join(&plan.name)?, layout, &plan.schema, writer, budget.sink_bytes)?))
        };
        let sinks = job.sinks.iter().map(|plan| open_sink(plan).map(|sink| Output::new(&plan.name, sink)));
        let outputs = Outputs::new(sinks.try_collect()?, Box::new(rejects::sink(&out, writer)?));
        let executor = Executor::start(job, &budget.resources(folder.scratch.path().join("db"), false)?)?;
        let mut driver = Driver {
            settings,
            signals: signals.clone(),
            step_rows: budget.step_rows,
            until: Some(Until::Drained),
            intakes,
            executor,
            outputs,
        };
        driver.drive(None)?;
        ensure!(driver.executor.finished, "stopped before the end, so {} holds no results", options.out.display());
        let mut seals = driver.outputs.seal(Occasion { now_ms: 0, stopping: true, finished: true })?;
        seals.iter_mut().try_for_each(Seal::make_durable)?;
        folder.check_claim()?;
        seals.iter().try_for_each(Seal::show)?;
        let progress = driver.progress();
        // The database must close before its folder is removed.
        drop(driver);
        folder.finish(!seals.is_empty())?;
        Ok(progress)
    })
}

fn open_source(plan: &SourcePlan, options: &ReplayOptions, opening: &Opening) -> Result<Box<dyn Source>> {
    let mut given = options.inputs.iter().filter(|(table, _)| table.eq_ignore_ascii_case(&plan.name));
    let path = match (given.next(), plan.kind) {
        (Some(_), _) if given.next().is_some() => {
            bail!(UsageError("it has two --input options; give one folder or glob".into()))
        }
        (Some((_, path)), _) => path.clone(),
        (None, SourceKind::Files) => plan.request.options.required("path")?.into(),
        (None, SourceKind::Datagen) => return plan.kind.open(&plan.request, opening),
        (None, SourceKind::Kafka | SourceKind::Stdin) => {
            bail!(UsageError(format!("a replay reads files: pass --input {}=PATH", plan.name)))
        }
    };
    let place = |path: &PathBuf| {
        path.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?)))
    };
    let inside = place(&path).zip(options.out.canonicalize().ok()).is_some_and(|(input, out)| input.starts_with(out));
    ensure!(
        !(inside || (is_url(&path.to_string_lossy()) && path.starts_with(&options.out))),
        UsageError(format!("its input {} is inside --out, whose contents a replay replaces", path.display()))
    );
    files::open(&path, &plan.request, opening)
}
