//! Where a live job stands: its newest checkpoint, and the files that go exactly that far.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use samestream_connectors::files::FileSet;
use samestream_connectors::sink::Extent;
use samestream_connectors::source::Ending;
use samestream_connectors::storage::{self, Location};
use samestream_operators::time::{END, START, Time};
use samestream_state::Checkpoints;
use serde::Deserialize;
use serde_json::Value;

use super::rows::Rows;
use super::{VerifyOptions, backlog};
use crate::graph::{ArchivePlan, Job, SinkPlan, SourcePlan};
use crate::runtime::committer::JobRecord;
use crate::runtime::inputs::{Given, Input, Place};
use crate::runtime::intake::Limit;
use crate::runtime::reference::Shelf;
use crate::runtime::{Settings, UsageError};

/// A running job may replace its checkpoint, or show a file, just as they are read.
const ATTEMPTS: usize = 20;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(50);

pub struct Table {
    pub place: Place,
    pub input: Input,
    /// Its archive or its kept versions, if `--input` took the place of those.
    pub unused_archive: Option<Input>,
    pub limit: Limit,
    /// Whether the input should hold the rows that the job has read, and no later ones.
    pub is_exact: bool,
}

pub struct Standing {
    pub record: JobRecord,
    pub tables: Vec<Table>,
    /// The files of each sink that has any.
    pub results: Vec<Option<FileSet>>,
    /// What each sink was still to be given, which `record` counts as given. Empty if the job had no backlog.
    pub backlog: Vec<Rows>,
}

fn newest(state: &Location) -> Result<(Value, Checkpoints)> {
    let objects = state.join("checkpoint")?.rooted();
    let read = || {
        let checkpoints = Checkpoints::open(objects.clone(), storage::runtime().handle().clone())?;
        anyhow::Ok(checkpoints.job()?.map(|record| (record, checkpoints)))
    };
    let mut found = read();
    for _ in 1..ATTEMPTS {
        if matches!(found, Ok(Some(_))) {
            break;
        }
        std::thread::sleep(BETWEEN_ATTEMPTS);
        found = read();
    }
    found?.context("it holds no checkpoint: pass the --state that the job runs with")
}

impl Standing {
    pub fn read(job: &Job, options: &VerifyOptions, settings: &Settings, scratch: &Path) -> Result<Self> {
        let state = settings.host.locate(&options.state.to_string_lossy(), &job.variables)?;
        let newest = || newest(&state).with_context(|| format!("cannot verify the job in {state}"));
        for attempt in 0..ATTEMPTS {
            let (stored, checkpoints) = newest()?;
            let mut record =
                JobRecord::deserialize(&stored).context("the checkpoint's record of the job is unreadable")?;
            let scratch = scratch.join(format!("copies-{attempt}"));
            let mut finder =
                Finder { job, state: &state, record: &record, scratch: &scratch, found: 0, may_be_ahead: false };
            let table = |plan: &SourcePlan| {
                finder.table(plan, &options.inputs).with_context(|| format!("table `{}`", plan.name))
            };
            let tables = job.sources.iter().map(table).collect::<Result<_>>()?;
            let results = job.sinks.iter().map(|plan| finder.results(plan)).collect();
            if finder.may_be_ahead && newest()?.0 != stored {
                continue;
            }
            let (database, mut backlog) = (scratch.join("db"), Vec::new());
            if !record.settled {
                match checkpoints.restore(&database) {
                    Err(_) if newest()?.0 != stored => continue,
                    restored => restored.with_context(|| format!("cannot verify the job in {state}"))?,
                }
                backlog = backlog::work_off(job, settings, &mut record, &database)?;
            }
            return Ok(Self { record, tables, results, backlog });
        }
        bail!("the job went on each time that its checkpoint was read: verify it once it has caught up")
    }

    /// From this time on, a sink's results may come of rows that the job has yet to read.
    pub fn horizon(&self, job: &Job, sink: &SinkPlan) -> Time {
        let horizon = |source: usize| match self.tables[source] {
            Table { is_exact: false, limit: Limit::At(watermark), .. } => {
                job.sources[source].timing.and(Some(watermark))
            }
            _ => None,
        };
        job.sources_of(sink.node).into_iter().filter_map(horizon).min().unwrap_or(END)
    }
}

struct Finder<'a> {
    job: &'a Job,
    state: &'a Location,
    record: &'a JobRecord,
    scratch: &'a Path,
    found: usize,
    may_be_ahead: bool,
}

impl Finder<'_> {
    fn files(&mut self, extent: &Extent, path: &str) -> Result<FileSet> {
        self.found += 1;
        let scratch = self.scratch.join(self.found.to_string());
        let committed = extent.find(path, &self.job.variables, &self.record.sealed, &scratch)?;
        self.may_be_ahead |= committed.may_be_ahead;
        Ok(committed.files)
    }

    fn table(&mut self, plan: &SourcePlan, given: &Given) -> Result<Table> {
        let (stored, place) = (self.record.tables.get(&plan.name), Place::of(plan, given)?);
        let open = stored.filter(|stored| stored.position.is_some());
        let limit = open.map_or(Limit::None, |stored| Limit::At(stored.watermark.unwrap_or(START)));
        let versions = stored.map(|stored| &stored.versions).filter(|versions| !versions.is_empty());
        if let Some(versions) = versions {
            let kept = Place::Kept(Shelf::beside(self.state, plan)?, versions.clone());
            let (place, unused_archive) =
                if let Place::Own(_) = place { (kept, None) } else { (place, kept.list(plan).ok()) };
            return Ok(Table { input: place.list(plan)?, place, unused_archive, limit, is_exact: true });
        }
        let mut archive = || {
            let extent = stored.and_then(|stored| stored.archive.as_ref());
            let extent = extent.context("the job has not yet run with its 'archive': pass --input")?;
            let files = self.files(extent, &plan.request.options.required(ArchivePlan::PATH)?);
            anyhow::Ok(Input::Archive(files.context("cannot read its archive")?))
        };
        let (input, unused_archive) = match place {
            Place::Archive(_) => (archive()?, None),
            Place::Generated if plan.kind.ending(&plan.request.options) == Ending::Never => {
                bail!(UsageError("its rows have no end: give it an 'archive'".into()))
            }
            // The archive could only help to explain a difference.
            _ => (place.list(plan)?, archive().ok()),
        };
        let is_exact = open.is_none() || matches!(place, Place::Archive(_));
        Ok(Table { place, input, unused_archive, limit, is_exact })
    }

    /// They too only explain a difference, and may have been moved on.
    fn results(&mut self, plan: &SinkPlan) -> Option<FileSet> {
        let extent = self.record.given.get(&plan.name)?.extent.as_ref()?;
        self.files(extent, &plan.target.as_ref()?.1.required("path").ok()?).ok()
    }
}
