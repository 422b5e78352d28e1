//! A job whose SQL has changed since its checkpoint.
//!
//! Steps that are the same keep their state. The others are [`warm`]ed from the tables' [`history`]
//! up to the checkpoint's watermarks, with their results thrown away, which leaves the state that the
//! new SQL would have had there. Only a checkpoint of that makes the edit count, so a crash before
//! it changes nothing. This file works out what has changed.

mod explain;
mod history;
mod outline;
mod warm;
mod watermark;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use samestream_operators::time::{END, MILLISECOND, SECOND, START, Time};
use samestream_state::Checkpoints;

use super::backfill::{Backfill, Splice};
use super::committer::JobRecord;
use super::{period, reference, tables};
use crate::graph::{Job, Refresh, SinkPlan};
pub use explain::explain_state;
use outline::{KeyedTable, Warmed, keeps_state, plain_key, step_key};
pub use outline::{Outline, sink_ids};
pub use warm::Warming;

/// For a store that an edit opens beside the job's own.
const SMALL_STORE_BYTES: usize = 16 << 20;
const FIRST: &str = "run it as it was with --until caught-up, and then edit it";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Kept,
    Changed,
    New,
}

/// How a job differs from the one that took its checkpoint.
pub struct Edit<'a> {
    job: &'a Job,
    /// For each node, whether the checkpoint has its state.
    kept: Vec<bool>,
    sinks: Vec<Fate>,
    dropped_steps: Vec<String>,
    dropped_sinks: Vec<String>,
    /// For each table, whether the checkpoint lacks it.
    new_tables: Vec<bool>,
}

impl<'a> Edit<'a> {
    /// `None` if the job computes what it did.
    pub fn of(job: &'a Job, stored: &JobRecord, checkpoints: &Checkpoints, changes: bool) -> Result<Option<Self>> {
        let fate = |sink: &SinkPlan| match stored.outline.sinks.contains_key(&sink.name) {
            false => Fate::New,
            true if stored.outline.covers(job, sink, changes) => Fate::Kept,
            true => Fate::Changed,
        };
        let sinks = job.sinks.iter().map(fate).collect_vec();
        let is_dropped = |name: &&String| job.sinks.iter().all(|sink| sink.name != **name);
        let dropped_sinks = stored.outline.sinks.keys().filter(is_dropped).cloned().collect_vec();
        if dropped_sinks.is_empty() && sinks.iter().all(|&fate| fate == Fate::Kept) {
            return Ok(None);
        }
        let mut steps = stored.outline.steps(checkpoints)?;
        let known = (0..job.nodes.len()).filter(|&node| steps.contains_key(&step_key(job, node, changes)));
        let of_kept = job.sinks.iter().zip(&sinks).filter(|(_, fate)| **fate == Fate::Kept).map(|(sink, _)| sink.node);
        let kept = job.feeding(known.chain(of_kept));
        steps.retain(|key, _| job.nodes.iter().all(|node| !key.starts_with(&plain_key(node.id))));
        let new_tables = job.sources.iter().map(|plan| !stored.tables.contains_key(&plan.name)).collect();
        Ok(Some(Self { job, kept, sinks, dropped_steps: steps.into_values().collect(), dropped_sinks, new_tables }))
    }

    /// Gives up all that was computed from a table, since the new SQL accepts other rows of it.
    fn rebuild_from(&mut self, table: usize) {
        let reads = |node| self.job.sources_of(node).contains(&table);
        self.kept.iter_mut().enumerate().for_each(|(node, kept)| *kept &= !reads(node));
        let kept_sinks = self.job.sinks.iter().zip(&mut self.sinks).filter(|(_, fate)| **fate == Fate::Kept);
        kept_sinks.filter(|(sink, _)| reads(sink.node)).for_each(|(_, fate)| *fate = Fate::Changed);
    }

    /// Whether some and whether all of a sink's tables are new.
    fn newness(&self, sink: &SinkPlan) -> (bool, bool) {
        let tables = self.job.sources_of(sink.node);
        (tables.iter().any(|&table| self.new_tables[table]), tables.iter().all(|&table| self.new_tables[table]))
    }

    /// The sinks that are brought up to the checkpoint. One on new tables alone starts as in a new
    /// job, unless another needs a new table read that far.
    fn warmed(&self) -> Vec<&'a SinkPlan> {
        let edited = self.job.sinks.iter().zip(&self.sinks).filter(|(_, fate)| **fate != Fate::Kept);
        let edited = edited.map(|(sink, _)| sink).collect_vec();
        let reads_new = edited.iter().any(|sink| self.newness(sink) == (true, false));
        edited.into_iter().filter(|sink| reads_new || !self.newness(sink).1).collect()
    }

    fn warmed_tables(&self) -> Vec<usize> {
        self.warmed().iter().flat_map(|sink| self.job.sources_of(sink.node)).sorted().dedup().collect()
    }

    fn is_rebuilt(&self, node: usize) -> bool {
        keeps_state(&self.job.nodes[node]) && !self.kept[node]
    }

    /// For each table that must have a history, the time that it must go back to.
    fn needs(&self, stored: &JobRecord) -> Vec<Option<Time>> {
        let (job, mut needs) = (self.job, vec![None; self.job.sources.len()]);
        let watermark = |table: usize| stored.tables.get(&job.sources[table].name).and_then(|table| table.watermark);
        for sink in self.warmed() {
            let rebuilt = job.feeding([sink.node]).into_iter().enumerate();
            let rebuilt = rebuilt.filter(|&(node, feeds)| feeds && self.is_rebuilt(node)).map(|(node, _)| node);
            let tables = rebuilt.chain(is_keyed(sink).then_some(sink.node)).flat_map(|node| job.sources_of(node));
            // Results are still to come from the earliest time that may depend on a row past a watermark.
            let first_to_come =
                |(table, times): (usize, Option<std::ops::Range<Time>>)| match (watermark(table), times?.end) {
                    (Some(END), _) => None,
                    (None | Some(START), _) | (_, END) => Some(START),
                    (Some(watermark), ahead) => Some((watermark - ahead - MILLISECOND).div_euclid(SECOND) * SECOND),
                };
            let first = period::needed_by(job, [sink], &(0..1)).into_iter().enumerate().filter_map(first_to_come).min();
            let needed = period::needed_by(job, [sink], &(first.filter(|_| !is_keyed(sink)).unwrap_or(START)..END));
            for table in tables.filter(|&table| !self.new_tables[table]) {
                let from = needed[table].as_ref().map_or(START, |times| times.start);
                needs[table] = Some(from.min(needs[table].unwrap_or(END)));
            }
        }
        needs
    }

    /// The sinks that a table's history is for, as the subject of a sentence.
    fn readers(&self, table: usize) -> String {
        let readers = self.warmed().into_iter().filter(|sink| self.job.sources_of(sink.node).contains(&table));
        readers.map(|sink| format!("`{}`", sink.name)).join(", ")
    }

    /// Refuses what can be seen to be impossible before any row is read.
    pub fn check(&self, stored: &JobRecord, backfill: &Backfill) -> Result<()> {
        ensure!(
            !stored.finished,
            "it has read its input to the end: use `replay`, or start afresh with another --state"
        );
        let has_rows = stored.tables.values().any(|table| table.counts.rows > 0);
        ensure!(stored.settled || !has_rows, "its checkpoint has results still to give: {FIRST}");
        for (sink, fate) in self.job.sinks.iter().zip(&self.sinks) {
            ensure!(
                *fate != Fate::Changed || !self.newness(sink).1 || !has_rows,
                "`{}` now reads only tables that the checkpoint does not know, so it could repeat results: give the \
                 tables their old names, or the sink a new one",
                sink.name
            );
        }
        let (needs, warmed) = (self.needs(stored), self.warmed_tables());
        for (table, plan) in self.job.sources.iter().enumerate() {
            let Some(record) = stored.tables.get(&plan.name) else { continue };
            ensure!(
                record.is_refreshed == plan.refresh.is_some(),
                "`{}` cannot gain or lose its '{}': give the table a new name",
                plan.name,
                Refresh::OPTION
            );
            let position = record.position.as_ref().filter(|_| record.is_refreshed && record.counts.rows > 0);
            let is_whole = position.is_none_or(|position| reference::is_through(position, record.versions.len()));
            ensure!(is_whole, "it has read only part of a version of `{}`: {FIRST}", plan.name);
            let splice = record.position.as_ref().map_or(Ok(None), Splice::stored)?;
            ensure!(!splice.is_some_and(|splice| splice.has_files_left()), "its backfill is not complete: {FIRST}");
            if !warmed.contains(&table) || record.counts.rows == 0 {
                tables::check_unused_backfill((self.job, plan), record, backfill)?;
            }
            if let Some(from) = needs[table].filter(|_| history::origins(plan, record, backfill).is_empty()) {
                bail!(
                    "{}, but the job has no 'archive' of them. {}",
                    self.need_text(table, from),
                    history::remedy(plan)
                );
            }
        }
        Ok(())
    }

    /// For a job whose journal is past its checkpoint. The keys that a sink has had since are taken to
    /// follow the new SQL if those in the checkpoint do, which takes some to be there.
    pub fn check_journalled(&self, stored: &JobRecord) -> Result<()> {
        for (sink, fate) in self.job.sinks.iter().zip(&self.sinks) {
            let is_empty = stored.given.get(&sink.name).is_some_and(|given| given.tally.rows == 0);
            let is_first_edit = *fate == Fate::Changed && stored.outline.has_sql(sink);
            ensure!(
                !(is_first_edit && is_empty && KeyedTable::of(sink).is_some() && sink.weight.is_some()),
                "its checkpoint has none of the keys that `{}` was given: {FIRST}",
                sink.name
            );
        }
        Ok(())
    }

    fn need_text(&self, table: usize, from: Time) -> String {
        let name = &self.job.sources[table].name;
        let rows = match from {
            START => format!("every row of `{name}` so far"),
            from => format!("the rows of `{name}` since {}", period::time_text(self.job, from)),
        };
        format!("computing {} anew needs {rows}", self.readers(table))
    }
}

/// Such a sink holds a table, so it is given all of the new one.
fn is_keyed(sink: &SinkPlan) -> bool {
    sink.target.as_ref().is_some_and(|(kind, _)| kind.is_keyed())
}
