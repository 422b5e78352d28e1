//! A watermark for a table that has had none, since an edit gives it its first time-based step.
//!
//! Without one, every row of its history would wait, and its results would all be given again.

use anyhow::Result;
use samestream_operators::time::{END, START, Time};

use super::history::read_through;
use crate::graph::SourcePlan;
use crate::runtime::backfill::Splice;
use crate::runtime::intake::{Intake, TableRecord};
use crate::runtime::setup::Setup;

/// The latest that makes none of the rows late that the job has yet to read. `newest` is the
/// greatest time of those that it has read. `None` if the table has one already, or cannot be read ahead.
pub fn first(plan: &SourcePlan, record: &TableRecord, newest: Time, setup: &Setup) -> Result<Option<Time>> {
    let is_wanted = plan.is_log() && newest > START && !record.has_judged_rows();
    let Some((timing, position)) = plan.timing.zip(record.position.as_ref()).filter(|_| is_wanted) else {
        return Ok(None);
    };
    let source = setup.host.source(plan.kind, &plan.request, &setup.opening(Some(&Splice::live_of(position)?)))?;
    let mut oldest_unread = END;
    read_through(Intake::new(plan, Some(source), TableRecord::default()), setup, |times, _| {
        oldest_unread = oldest_unread.min(times.bounds().0);
    })?;
    Ok(Some(newest.saturating_sub(timing.delay).min(oldest_unread)).max(record.watermark))
}
