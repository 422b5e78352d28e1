//! Opens a live job's tables: where its checkpoint left them, or else at their start or their backfill's.

use anyhow::{Result, bail};
use samestream_connectors::source::Source;

use super::backfill::{Backfill, Backfilled, Splice};
use super::intake::{Intake, TableRecord};
use super::setup::Setup;
use super::{UsageError, period, reference};
use crate::graph::{Job, SourcePlan};

pub fn open<'a>(
    (job, plan): (&Job, &'a SourcePlan),
    stored: Option<&TableRecord>,
    backfill: &Backfill,
    setup: &Setup,
) -> Result<Intake<'a>> {
    if let Some(intake) = reference::open_live((job, plan), stored, setup)? {
        return Ok(intake);
    }
    let (recorder, mut record) = (setup.open_archive(job, plan)?, stored.cloned().unwrap_or_default());
    let request = plan.archive.as_ref().map_or(&plan.request, |archive| &archive.request);
    let splice = match (&record.position, backfill.path(plan).filter(|_| stored.is_none())) {
        (Some(position), _) => Splice::stored(position)?,
        (None, path) => path.map(|path| backfill.splice((job, plan), path, None, setup)).transpose()?,
    };
    let source: Option<Box<dyn Source>> = match splice {
        Some(splice) => {
            record.backfilled = Some(Backfilled::Before(splice.cutover));
            Some(splice.open(plan, request, setup)?)
        }
        None if stored.is_some() && record.position.is_none() => None,
        None => Some(setup.host.source(plan.kind, request, &setup.opening(record.position.as_ref()))?),
    };
    let census = std::mem::take(&mut record.census);
    let mut intake = Intake::new(plan, source, record);
    (intake.recorder, intake.census) = (recorder, Some(census));
    Ok(intake)
}

/// A command may keep its `--backfill` from one run to the next, but one that could have no effect is a mistake.
pub fn check_unused_backfill(
    (job, plan): (&Job, &SourcePlan),
    stored: &TableRecord,
    backfill: &Backfill,
) -> Result<()> {
    let name = &plan.name;
    match (backfill.path(plan).map(|_| stored.backfilled), backfill.wanted_cutover(job)?) {
        (Some(None), _) => bail!(UsageError(format!(
            "the job began to read `{name}` with no --backfill, and earlier rows cannot be added now: start afresh \
             with another --state"
        ))),
        (Some(Some(Backfilled::Before(cutover))), Some(wanted)) if wanted != cutover => {
            tracing::warn!("table `{name}` keeps the cutover that it began with, {}", period::time_text(job, cutover));
        }
        _ => {}
    }
    Ok(())
}
