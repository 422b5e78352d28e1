//! `--backfill`: a table's rows before a cutover come from files, and the rest from its live source.
//!
//! A [`survey`] counts both sides' rows by time, the counts decide the [`cutover`], and a [`Splice`]
//! then reads the two as one source, which the checkpoints, journal and archive treat as any other.

mod cutover;
mod splice;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use samestream_connectors::files::FileSet;
use samestream_connectors::source::LOG_ORDER;
use samestream_connectors::storage::is_url;
use samestream_operators::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inputs::{self, Input};
use super::setup::Setup;
use super::{UsageError, period};
use crate::graph::{Dating, Job, SourcePlan};
pub use splice::Splice;
use survey::Surveyor;

/// Where a new or edited job finds the rows that its live sources no longer have.
#[derive(Clone, Default)]
pub struct Backfill {
    /// Tables, and the file, folder or glob that has the earlier rows of each.
    pub inputs: Vec<(String, PathBuf)>,
    /// The first event time to take from the live sources, such as `2025-03-01`. By default the latest that is safe.
    pub cutover: Option<String>,
    /// Takes the cutover though rows seem to be missing on either side of it.
    pub allow_gap: bool,
}

/// What a table has had of a backfill.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Backfilled {
    /// Its rows before this time.
    Before(Time),
    /// The history that an edit needed.
    ForEdit,
}

/// How far a job that is being edited has read a table.
pub struct Standing<'a> {
    pub position: &'a Value,
    /// If the job has one for it.
    pub watermark: Option<Time>,
}

impl Backfill {
    pub(super) fn check(&self, job: &Job) -> Result<()> {
        inputs::check_tables(job, &self.inputs, "--backfill")?;
        if let Some(twice) = self.inputs.iter().map(|(table, _)| table.to_lowercase()).duplicates().next() {
            bail!(UsageError(format!("`{twice}` has two --backfill options; give one folder or glob")));
        }
        self.wanted_cutover(job).map(drop)
    }

    pub(super) fn wanted_cutover(&self, job: &Job) -> Result<Option<Time>> {
        self.cutover.as_ref().map(|text| period::parse_time(job, "--cutover", text)).transpose()
    }

    pub(super) fn path(&self, plan: &SourcePlan) -> Option<&Path> {
        self.inputs.iter().find(|(table, _)| table.eq_ignore_ascii_case(&plan.name)).map(|(_, path)| &**path)
    }

    /// Finds where the files at `path` and the live source meet.
    pub(super) fn splice(
        &self,
        (job, plan): (&Job, &SourcePlan),
        path: &Path,
        standing: Option<&Standing>,
        setup: &Setup,
    ) -> Result<Splice> {
        let (dating, name) = (dating(plan)?, path.to_string_lossy());
        // Listed first, so that the live source is seen no earlier than its copy.
        let kept = if is_url(&name) { name.to_string() } else { std::path::absolute(path)?.display().to_string() };
        let files = FileSet::find(&kept, &job.variables)?;
        let wanted = self.wanted_cutover(job)?;
        tracing::info!("table `{}`: finding where {name} meets the live source", plan.name);
        let surveyor = Surveyor { plan, dating, setup, wanted };
        let (mut counts, log) = surveyor.live(standing)?;
        surveyor.lake(&Input::of(files.clone()), &mut counts).with_context(|| format!("its backfill {name}"))?;
        let chosen = counts.cutover(wanted, dating.timing.delay);
        let cutover = match (chosen.map_err(|flaw| flaw.text(&name, |time| period::time_text(job, time))), wanted) {
            (Ok(cutover), _) => cutover,
            (Err(flaw), Some(wanted)) if self.allow_gap && wanted <= counts.ceiling => {
                tracing::warn!("table `{}`: {flaw}", plan.name);
                wanted
            }
            (Err(flaw), _) => bail!(
                "its backfill and its live source do not meet: {flaw}. Supply the rows, or choose a --cutover; \
                 with --allow-gap too, it is taken whatever is missing"
            ),
        };
        tracing::info!("table `{}`: its rows before {} come from {name}", plan.name, period::time_text(job, cutover));
        log.splice(cutover, kept, &files)
    }
}

/// Refuses a table that cannot be cut by time.
fn dating(plan: &SourcePlan) -> Result<&Arc<Dating>> {
    let refusal = |reason: &str| UsageError(format!("it cannot have a --backfill: {reason}"));
    ensure!(plan.is_log(), refusal("it is neither in Kafka nor a watched folder"));
    ensure!(
        plan.request.schema.index_of(LOG_ORDER).is_err(),
        refusal("its changes apply in the order of one log, in which those of files have no place")
    );
    Ok(plan.dating.as_ref().ok_or_else(|| refusal("it has no WATERMARK to name the time of a cutover"))?)
}
