//! Shares a table's files out among tasks, each of which reads its own as a local replay would.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use samestream_connectors::files::FileSet;
use samestream_connectors::source::{Opening, Signals};
use samestream_connectors::storage::{Location, is_url};
use serde::{Deserialize, Serialize};

use super::source_named;
use crate::graph::{Job, SourcePlan};
use crate::runtime::archive::{self, Selected};
use crate::runtime::inputs::{Input, Place, Scope};
use crate::runtime::intake::Intake;
use crate::runtime::reference::{self, Shelf, Version};
use crate::runtime::{Period, Settings, execute};

/// A failed task repeats this much work at most, unless one file is larger.
const MOST_SPLIT_BYTES: u64 = 256 << 20;

/// One task's share of a table.
#[derive(Serialize, Deserialize)]
pub(super) enum Split {
    Files {
        names: Vec<String>,
        files_before: usize,
    },
    Archive {
        names: Vec<String>,
        has_job_times: bool,
    },
    /// A reference table, as it is kept beside an archive.
    Kept {
        shelf: String,
        versions: Vec<Version>,
    },
    Generated,
}

/// A table's files, divided among tasks.
pub struct Splits {
    /// One for each task, and at least one. They name their files, so files that come later are not read.
    pub tasks: Vec<String>,
    /// For the summary.
    pub notes: Vec<String>,
}

/// Lists and checks the files that a replay would read for a table, and aims at `tasks` or more. `given` has all of the
/// replay's inputs, with an empty path for those that the scheduler reads.
pub fn split(job: &Job, table: &str, given: &[(String, PathBuf)], period: &Period, tasks: usize) -> Result<Splits> {
    let source = source_named(job, table)?;
    let (plan, scope) = (&job.sources[source], period.plan(job)?.0.swap_remove(source));
    let list = || {
        let place = reference::place(job, plan, given)?;
        let (splits, notes) = match place.list(plan)? {
            _ if let Place::Kept(shelf, versions) = place => {
                (vec![Split::Kept { shelf: for_workers(&shelf.name)?, versions }], Vec::new())
            }
            Input::Generated => (vec![Split::Generated], Vec::new()),
            Input::Versions(..) => bail!("only a shelf has versions"),
            Input::Archive(all) => {
                let Selected { files, has_job_times, notes } =
                    archive::select(&all, plan, scope.include_late, &scope.times)?;
                let runs = runs(files.0.iter().map(|file| (file.name(), file.bytes())).collect(), tasks)?;
                (runs.into_iter().map(|(_, names)| Split::Archive { names, has_job_times }).collect(), notes)
            }
            Input::Files(files) => {
                // Only all files together show that a column is misspelled.
                let signals = Arc::new(Signals::stopped_by(Arc::default()));
                let opening = Opening { position: None, signals: &signals, memory_bytes: 0, replay: true };
                let notes = files.open(&plan.request, &opening)?.status().notes;
                let runs = runs(files.sizes().collect(), tasks)?.into_iter();
                (runs.map(|(files_before, names)| Split::Files { names, files_before }).collect(), notes)
            }
        };
        let notes = notes.iter().map(|note| format!("table `{}`: {note}", plan.name)).collect();
        anyhow::Ok(Splits { tasks: splits.iter().map(serde_json::to_string).try_collect()?, notes })
    };
    execute(job, &Settings::default(), || list().with_context(|| format!("table `{}`", plan.name)))
}

/// Runs of neighbouring files, of about equal size, each with the number of files before it.
fn runs(files: Vec<(&str, u64)>, tasks: usize) -> Result<Vec<(usize, Vec<String>)>> {
    let most = (files.iter().map(|(_, bytes)| bytes).sum::<u64>() / tasks.max(1) as u64).min(MOST_SPLIT_BYTES);
    let (mut runs, mut filled) = (vec![(0, Vec::new())], 0);
    for (index, (name, bytes)) in files.into_iter().enumerate() {
        if filled > 0 && filled + bytes / 2 > most {
            runs.push((index, Vec::new()));
            filled = 0;
        }
        filled += bytes;
        runs.last_mut().expect("there is always one").1.push(for_workers(name)?);
    }
    Ok(runs)
}

/// A task has another working folder.
fn for_workers(path: &str) -> Result<String> {
    Ok(if is_url(path) { path.into() } else { std::path::absolute(path)?.to_string_lossy().into_owned() })
}

impl Split {
    pub fn open<'a>(&self, plan: &'a SourcePlan, scope: &Scope, opening: &Opening) -> Result<Intake<'a>> {
        let find = |names| {
            FileSet::named(names, &plan.request.options.variables).context("a worker cannot reach one of its files")
        };
        let request = scope.request(plan);
        let source = match self {
            Self::Generated => return Input::Generated.open(plan, scope, opening),
            Self::Kept { shelf, versions } => {
                let shelf = Shelf::at(Location::parse(shelf, &plan.request.options.variables)?);
                return reference::input(plan, &shelf, versions)?.open(plan, scope, opening);
            }
            Self::Files { names, files_before } => find(names)?.open_part(*files_before, &request, opening)?,
            &Self::Archive { ref names, has_job_times } => {
                let selected = Selected { files: find(names)?.into_parquet()?, has_job_times, notes: Vec::new() };
                archive::read(selected, plan, &request, scope.include_late, opening)?
            }
        };
        Ok(Intake::new(plan, Some(reference::always(plan, source)), Default::default()))
    }
}
