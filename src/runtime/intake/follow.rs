//! A reference table's part of a step: it takes up new versions, and keeps pace with the tables that are joined to it.

use anyhow::{Context, Result};
use samestream_operators::time::{END, START};

use super::{Delivery, Intake};
use crate::graph::BadRowLimit;
use crate::runtime::reference::{Reference, Version};

impl Intake<'_> {
    pub fn keep(&mut self, reference: Reference) {
        self.reference = Some(reference);
        if self.plan.refresh.is_some() {
            // Each version has been judged by itself.
            self.max_bad_rows = Some(BadRowLimit::Percent(100.0));
        }
    }

    /// Before the table is read. `earlier` are the job's tables before it.
    pub fn follow(&mut self, earlier: &[Intake], now_ms: i64, delivery: &mut Delivery) -> Result<()> {
        let Some(Reference { timeline, keeper }) = &mut self.reference else { return Ok(()) };
        let mut timeline = timeline.lock();
        let leaders = self.plan.refresh.iter().flat_map(|refresh| &refresh.leaders).map(|&table| &earlier[table]);
        let open = leaders.filter(|leader| leader.watermark < END && (timeline.is_live || !leader.status.caught_up));
        timeline.lead = open.map(|leader| leader.watermark).max().unwrap_or(END);

        let Some(keeper) = keeper else { return Ok(()) };
        let watermark = self.before.1.unwrap_or(START).max(self.watermark);
        let last = timeline.versions.last().filter(|_| watermark < END);
        let found = last.and_then(|last| keeper.look(self.plan, last, watermark, now_ms));
        timeline.versions.extend(found);
        keeper.publish(&timeline.versions).with_context(|| format!("table `{}`", self.plan.name))?;
        drop(timeline);
        if let Some(version) = found {
            tracing::info!(
                "table `{}` has changed, for rows from {} on",
                self.plan.name,
                super::time_text(version.since)
            );
            delivery.step.iter_mut().for_each(|step| step.versions.extend([(self.plan.name.clone(), version)]));
            delivery.has_version = true;
        }
        Ok(())
    }

    /// Takes up a version again, in a recovery.
    pub fn repeat_version(&mut self, version: Version) {
        self.reference.iter().for_each(|reference| reference.timeline.lock().versions.push(version));
    }

    pub(super) fn versions(&self) -> Vec<Version> {
        self.reference.as_ref().map(|reference| reference.timeline.lock().versions.clone()).unwrap_or_default()
    }
}
