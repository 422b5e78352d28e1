//! `replay`: the same graph over files, into a folder of its own.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use samestream_connectors::files::{self, Format};
use samestream_connectors::options::likely;
use samestream_connectors::sink::{FileSink, Print, Sealed};
use samestream_connectors::source::{Opening, Signals, Source, SourceKind};

use super::budget::Budget;
use super::driver::{Driver, Until};
use super::executor::Executor;
use super::intake::Intake;
use super::outputs::{Output, Outputs};
use super::replay_folder::ReplayFolder;
use super::{Progress, Settings, UsageError, execute, rejects};
use crate::graph::{Job, SourcePlan};

pub struct ReplayOptions {
    /// Tables, and the file, folder or glob to read each from.
    pub inputs: Vec<(String, PathBuf)>,
    pub out: PathBuf,
    pub format: Format,
    pub overwrite: bool,
}

/// Replays a job over files. It writes only under `out`, never to a declared sink.
pub fn replay<'a>(job: &'a Job, options: &ReplayOptions, settings: &Settings) -> Result<Progress> {
    ensure!(!options.out.to_string_lossy().contains("://"), UsageError("--out must be a local folder".into()));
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

        let folder = ReplayFolder::claim(&options.out, options.overwrite)?;
        let files = |name: &str, format, schema: &arrow::datatypes::SchemaRef| {
            FileSink::open(&folder.join(name), format, schema.clone(), 0, budget.sink_bytes)
        };
        let mut sinks = Vec::new();
        for sink in &job.sinks {
            sinks.push(Output::new(
                &sink.name,
                if sink.target.is_some() {
                    Box::new(files(&sink.name, options.format, &sink.schema)?)
                } else {
                    Box::new(Print::default())
                },
            ));
        }
        let outputs = Outputs::new(sinks, Box::new(files(rejects::FOLDER, Format::Json, &rejects::SCHEMA)?));
        let executor = Executor::start(job, &budget.resources(folder.work(), false)?)?;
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
        let sealed = driver.outputs.seal(true)?;
        sealed.iter().try_for_each(Sealed::make_durable)?;
        sealed.iter().try_for_each(Sealed::show)?;
        let progress = driver.progress();
        // The database must close before its folder is removed.
        drop(driver);
        folder.finish(!sealed.is_empty())?;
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
        !inside,
        UsageError(format!("its input {} is inside --out, whose contents a replay replaces", path.display()))
    );
    files::open(&path, &plan.request, opening)
}
