//! The contents of reference tables, kept so that a replay joins each row to what it was joined to live.
//!
//! A version is a copy of a table's files, on a [`Shelf`] in the state and on one beside each archive. Copies are
//! stored before any row of them is used. The checkpoint and the journal say which count, and from what event time.

mod keeper;
mod passes;
mod shelf;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use itertools::Itertools;
use parking_lot::Mutex;
use samestream_connectors::source::{Ending, SourceKind};
use samestream_operators::time::Time;
use serde::{Deserialize, Serialize};

use super::UsageError;
use super::inputs::{Given, Input, Place};
use crate::graph::{Job, Refresh, SourcePlan};
pub use keeper::{Keeper, open_live};
pub use passes::{Timeline, always, is_through, replayed};
pub use shelf::Shelf;

#[derive(Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
pub struct Version {
    /// The first event time that it applies to.
    pub since: Time,
    /// A hash of its files' names and bytes.
    id: u64,
}

/// A table's versions, as its intake has them.
pub struct Reference {
    /// Shared with the table's source.
    pub timeline: Arc<Mutex<Timeline>>,
    /// Absent in a replay.
    pub keeper: Option<Keeper>,
}

/// The archived tables that feed a sink together with this one, if it is a reference table with no archive of its own.
fn archived_with<'a>(job: &'a Job, plan: &SourcePlan) -> Vec<&'a SourcePlan> {
    let is_files = plan.kind == SourceKind::Files && plan.kind.ending(&plan.request.options) == Ending::Surely;
    if !is_files || plan.event_time.is_some() || plan.archive.is_some() {
        return Vec::new();
    }
    let feeds = job.sinks.iter().map(|sink| job.sources_of(sink.node));
    let together = feeds.filter(|tables| tables.iter().any(|&table| job.sources[table].name == plan.name));
    together.flatten().unique().map(|table| &job.sources[table]).filter(|other| other.archive.is_some()).collect()
}

/// As [`Place::of`], but a reference table is taken from beside an archive that the replay reads, if it is there.
pub fn place(job: &Job, plan: &SourcePlan, given: &Given) -> Result<Place> {
    let own = Place::of(plan, given)?;
    for other in archived_with(job, plan).into_iter().filter(|_| matches!(own, Place::Own(_))) {
        let (Place::Archive(path) | Place::Given(path)) = Place::of(other, given)? else { continue };
        // Rows that are given in memory have an empty path.
        let archive = (!path.is_empty() && !path.contains(['*', '?', '['])).then(|| job.location(&path)).transpose()?;
        let Some(archive) = archive.filter(|archive| archive.local().is_none_or(Path::is_dir)) else { continue };
        let shelf = Shelf::beside(&archive, plan)?;
        let versions = shelf.timeline()?;
        if !versions.is_empty() {
            return Ok(Place::Kept(shelf, versions));
        }
    }
    Ok(own)
}

pub fn input(plan: &SourcePlan, shelf: &Shelf, versions: &[Version]) -> Result<Input> {
    match versions {
        _ if plan.refresh.is_some() => Ok(Input::Versions(shelf.clone(), versions.to_vec())),
        [only] => Ok(Input::Files(shelf.files(only.id)?)),
        _ => bail!(UsageError(format!(
            "the job read {} versions of it: give it a '{}' to join them as the job did, or pass --input {}=PATH",
            versions.len(),
            Refresh::OPTION,
            plan.name
        ))),
    }
}
