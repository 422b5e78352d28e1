//! A job whose SQL has changed since its checkpoint.
//!
//! Steps that are the same keep their state. The others are [`warm`]ed from the tables' [`history`]
//! up to the checkpoint's watermarks, with their results thrown away, which leaves the state that the
//! new SQL would have had there. Only a checkpoint of that makes the edit count, so a crash before
//! it changes nothing. This file works out what has changed.

mod explain;
mod history;
mod warm;
mod watermark;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use samestream_connectors::sink::SinkKind;
use samestream_operators::WEIGHT;
use samestream_operators::time::{END, MILLISECOND, SECOND, START, Time};
use samestream_state::{Checkpoints, Store};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::backfill::{Backfill, Splice};
use super::committer::JobRecord;
use super::scratch::Scratch;
use super::tally::Tally;
use super::{period, tables};
use crate::graph::{Job, Node, SinkPlan, Step};
pub use explain::explain_state;
pub use warm::Warming;

/// Stands for a sink whose contents fit no SQL, so that any is an edit.
const NO_SQL: u64 = 0;
const FIRST: &str = "run it as it was with --until caught-up, and then edit it";

/// What a checkpoint knows of the SQL that it was computed by.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    /// A hash of all that each sink's rows are computed by.
    pub sinks: BTreeMap<String, u64>,
    /// The steps that keep state, by their keys, and what to call each. Release 0.1.0 stored none.
    steps: Option<BTreeMap<String, String>>,
    /// The sinks that an edit warmed from other rows than the job had read, or from none.
    #[serde(default)]
    pub warmed_apart: BTreeMap<String, Warmed>,
}

/// Where an edit left a sink.
#[derive(Clone, Serialize, Deserialize)]
pub struct Warmed {
    /// By table.
    pub watermarks: BTreeMap<String, Time>,
    pub tally: Tally,
}

impl Outline {
    pub fn of(job: &Job, changes: bool, earlier: Option<&Self>) -> Self {
        let mut warmed_apart = earlier.map(|earlier| earlier.warmed_apart.clone()).unwrap_or_default();
        warmed_apart.retain(|name, _| job.sinks.iter().any(|sink| sink.name == *name));
        let stateful = (0..job.nodes.len()).filter(|&node| keeps_state(&job.nodes[node]));
        let steps = stateful.map(|node| (step_key(job, node, changes), step_name(job, node))).collect();
        Self { sinks: sink_ids(job, changes), steps: Some(steps), warmed_apart }
    }

    /// For a checkpoint taken before these keyed sinks have been given their new tables.
    pub fn without_sql(mut self, sinks: impl Iterator<Item = String>) -> Self {
        self.sinks.extend(sinks.map(|name| (name, NO_SQL)));
        self
    }
}

fn sink_id(job: &Job, sink: &SinkPlan, changes: bool) -> u64 {
    let names = sink.schema.fields().iter().map(|field| field.name()).collect_vec();
    xxh3_64(format!("{:x} {:?} {names:?} {changes}", job.nodes[sink.node].id, sink.columns).as_bytes())
}

pub fn sink_ids(job: &Job, changes: bool) -> BTreeMap<String, u64> {
    job.sinks.iter().map(|sink| (sink.name.clone(), sink_id(job, sink, changes))).collect()
}

fn keeps_state(node: &Node) -> bool {
    matches!(&node.step, Step::Operator(blueprint) if blueprint.keeps_state())
}

/// Whether its state depends on whether updating results leave as changes.
fn is_weighted(job: &Job, node: usize) -> bool {
    job.nodes.iter().zip(job.feeding([node])).any(|(node, feeds)| feeds && node.schema.index_of(WEIGHT).is_ok())
}

fn plain_key(id: u64) -> String {
    format!("{id:016x}")
}

fn step_key(job: &Job, node: usize, changes: bool) -> String {
    let way = if changes { " as changes" } else { " as a table" };
    plain_key(job.nodes[node].id) + if is_weighted(job, node) { way } else { "" }
}

/// Its kind and its sinks. The rest of its description may quote values, which the state must not hold.
fn step_name(job: &Job, node: usize) -> String {
    let words = job.nodes[node].description[0].split(' ');
    let mut kind = words.take_while(|word| !["by", "on", "with"].contains(word));
    let mut sinks = job.sinks.iter().filter(|sink| job.feeding([sink.node])[node]).map(|sink| &sink.name);
    format!("{}, for {}", kind.join(" "), sinks.join(", "))
}

/// The steps of a checkpoint that names none are those that have state in it.
fn stored_steps(checkpoints: &Checkpoints) -> Result<BTreeMap<String, String>> {
    let scratch = Scratch::temporary().context("cannot make a working folder in TMPDIR")?;
    checkpoints.restore(&scratch.path().join("db"))?;
    let operators = Store::open(scratch.path().join("db"), 16 << 20)?.operators()?;
    Ok(operators.into_iter().map(|id| (plain_key(id), "a step of the earlier SQL".to_owned())).collect())
}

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
        let fate = |sink: &SinkPlan| match stored.outline.sinks.get(&sink.name) {
            None => Fate::New,
            Some(&id) if id == sink_id(job, sink, changes) => Fate::Kept,
            Some(&id) if id == sink_id(job, sink, !changes) && !is_weighted(job, sink.node) => Fate::Kept,
            Some(_) => Fate::Changed,
        };
        let sinks = job.sinks.iter().map(fate).collect_vec();
        let is_dropped = |name: &&String| job.sinks.iter().all(|sink| sink.name != **name);
        let dropped_sinks = stored.outline.sinks.keys().filter(is_dropped).cloned().collect_vec();
        if dropped_sinks.is_empty() && sinks.iter().all(|&fate| fate == Fate::Kept) {
            return Ok(None);
        }
        let mut steps = stored.outline.steps.clone().map_or_else(|| stored_steps(checkpoints), Ok)?;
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
            let is_first_edit = *fate == Fate::Changed && stored.outline.sinks.get(&sink.name) != Some(&NO_SQL);
            ensure!(
                !(is_first_edit && is_empty && is_restated(sink) && sink.weight.is_some()),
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

/// Whether it keeps that table outside the job's state.
fn is_restated(sink: &SinkPlan) -> bool {
    matches!(sink.target, Some((SinkKind::UpsertKafka | SinkKind::Redis, _)))
}
