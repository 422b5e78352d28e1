//! A live job's part: copies a reference table's files, and looks for new ones.

use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use samestream_connectors::files::FileSet;
use samestream_connectors::source::{Opening, Signals};
use samestream_operators::time::{Time, VALID};

use super::{Reference, Shelf, Timeline, Version, archived_with, passes};
use crate::graph::{ArchivePlan, Job, SourcePlan};
use crate::runtime::inputs::{Input, Scope};
use crate::runtime::intake::{Delivery, Intake, Limit, TableRecord};
use crate::runtime::setup::Setup;

/// For the trial reading of a version.
const STEP_ROWS: usize = 64 << 10;

pub struct Keeper {
    state: Shelf,
    archives: Vec<Shelf>,
    epoch: u64,
    /// How many versions this run's timelines have.
    published: usize,
    signals: Arc<Signals>,
    memory_bytes: usize,
    looked_ms: Option<i64>,
    /// Of the files that it last copied, whether or not they could be used.
    stamp: Option<u64>,
    /// It is logged once.
    complaint: Option<String>,
}

/// `None` unless the table's contents are kept.
pub fn open_live<'a>(
    (job, plan): (&Job, &'a SourcePlan),
    stored: Option<&TableRecord>,
    setup: &Setup,
) -> Result<Option<Intake<'a>>> {
    let archived = archived_with(job, plan);
    if stored.map_or(plan.refresh.is_none() && archived.is_empty(), |stored| stored.versions.is_empty()) {
        return Ok(None);
    }
    let beside = |other: &SourcePlan| {
        Shelf::beside(&setup.host.locate(&other.request.options.required(ArchivePlan::PATH)?, &job.variables)?, plan)
    };
    let mut keeper = Keeper {
        state: Shelf::beside(setup.state, plan)?,
        archives: archived.into_iter().map(beside).try_collect()?,
        epoch: setup.writer.epoch,
        published: 0,
        signals: setup.signals.clone(),
        memory_bytes: setup.budget.source_bytes,
        looked_ms: None,
        stamp: None,
        complaint: None,
    };
    let versions = match stored {
        Some(stored) => stored.versions.clone(),
        None => vec![Version { since: VALID.start, id: keeper.copy(plan, &own_files(plan)?)? }],
    };
    let opening = setup.opening(stored.and_then(|stored| stored.position.as_ref()));
    let (first, timeline) = (versions[0].id, Timeline::shared(versions, true));
    let open = || match plan.refresh {
        Some(_) => passes::on_shelf(plan, &keeper.state, &timeline, &opening),
        None => keeper.state.files(first)?.open(&plan.request, &opening),
    };
    let source = (stored.is_none() || opening.position.is_some()).then(open).transpose()?;
    let mut intake = Intake::new(plan, source, stored.cloned().unwrap_or_default());
    intake.keep(Reference { timeline, keeper: Some(keeper) });
    Ok(Some(intake))
}

fn own_files(plan: &SourcePlan) -> Result<FileSet> {
    let options = &plan.request.options;
    FileSet::find(&options.required("path")?, &options.variables)
}

impl Keeper {
    /// Returns the id of a version that can be read, and has no more bad rows than the table allows.
    fn copy(&mut self, plan: &SourcePlan, files: &FileSet) -> Result<u64> {
        let id = self.state.add(files)?;
        ensure!(own_files(plan)?.stamp() == files.stamp(), "its files changed while they were copied");
        self.stamp = Some(files.stamp());
        if plan.refresh.is_some() {
            let Self { signals, memory_bytes, .. } = &*self;
            let opening = Opening { position: None, signals, memory_bytes: *memory_bytes, replay: true };
            let mut trial = Input::Files(self.state.files(id)?).open(plan, &Scope::up_to(Limit::None), &opening)?;
            while !trial.status.ended {
                trial.read(STEP_ROWS, 0, true, &mut Delivery::default())?;
            }
        }
        Ok(id)
    }

    /// A version other than `last`, if it is time to look and there is one. Files that cannot be used
    /// leave the last in force, so that they cannot stop the job.
    pub fn look(&mut self, plan: &SourcePlan, last: &Version, watermark: Time, now_ms: i64) -> Option<Version> {
        let interval_ms = plan.refresh.as_ref()?.interval.as_millis() as u64;
        if self.looked_ms.is_some_and(|looked_ms| now_ms.abs_diff(looked_ms) < interval_ms) {
            return None;
        }
        self.looked_ms = Some(now_ms);
        // No row from the watermark on has been joined yet.
        let since = watermark.max(last.since + 1);
        let copy = |files: FileSet| (self.stamp != Some(files.stamp())).then(|| self.copy(plan, &files)).transpose();
        match own_files(plan).and_then(copy) {
            Ok(id) => id.inspect(|_| self.complaint = None).filter(|&id| id != last.id).map(|id| Version { since, id }),
            Err(error) => {
                let complaint = format!("table `{}` stays as it was: {error:#}", plan.name);
                if self.complaint.replace(complaint.clone()).as_ref() != Some(&complaint) {
                    tracing::warn!("{complaint}");
                }
                None
            }
        }
    }

    /// Brings the archives' shelves up to date. One may get a version that a crash then undoes, but only
    /// for times of which no result was final.
    pub fn publish(&mut self, versions: &[Version]) -> Result<()> {
        if std::mem::replace(&mut self.published, versions.len()) == versions.len() {
            return Ok(());
        }
        self.archives.iter().try_for_each(|shelf| shelf.publish(versions, &self.state, self.epoch))
    }
}
