//! What a checkpoint knows of the SQL that it was computed by. It holds no text of that, and no options.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use samestream_connectors::sink::SinkKind;
use samestream_operators::WEIGHT;
use samestream_operators::time::Time;
use samestream_state::{Checkpoints, Store};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::SMALL_STORE_BYTES;
use crate::graph::{Job, Node, SinkPlan, Step};
use crate::runtime::scratch::Scratch;
use crate::runtime::tally::Tally;

/// Stands for a sink whose contents fit no SQL, so that any is an edit.
const NO_SQL: u64 = 0;

/// Release 0.1.0 stored only `sinks`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    /// A hash of all that each sink's rows are computed by.
    pub sinks: BTreeMap<String, u64>,
    /// The steps that keep state, by their keys, and what to call each.
    steps: Option<BTreeMap<String, String>>,
    /// The sinks that keep a table outside the job's state.
    keyed: Option<BTreeMap<String, KeyedTable>>,
    /// The sinks that an edit warmed from other rows than the job had read, or from none.
    #[serde(default)]
    pub warmed_apart: BTreeMap<String, Warmed>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyedTable {
    connector: String,
    key: Vec<usize>,
}

impl KeyedTable {
    pub fn of(sink: &SinkPlan) -> Option<Self> {
        let is_outside = matches!(sink.target, Some((SinkKind::UpsertKafka | SinkKind::Redis, _)));
        is_outside.then(|| Self { connector: sink.connector().to_owned(), key: sink.key.clone() })
    }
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
        let keyed = job.sinks.iter().filter_map(|sink| Some((sink.name.clone(), KeyedTable::of(sink)?))).collect();
        Self { sinks: sink_ids(job, changes), steps: Some(steps), keyed: Some(keyed), warmed_apart }
    }

    /// For a checkpoint taken before these keyed sinks have been given their new tables.
    pub fn without_sql(mut self, sinks: impl Iterator<Item = String>) -> Self {
        self.sinks.extend(sinks.map(|name| (name, NO_SQL)));
        self
    }

    pub(super) fn has_sql(&self, sink: &SinkPlan) -> bool {
        self.sinks.get(&sink.name).is_some_and(|&id| id != NO_SQL)
    }

    /// Whether the sink has been given all that this job would have given it.
    pub(super) fn covers(&self, job: &Job, sink: &SinkPlan, changes: bool) -> bool {
        let is_same = |changes| self.sinks.get(&sink.name) == Some(&sink_id(job, sink, changes));
        let has_table =
            |keyed: &BTreeMap<_, _>| KeyedTable::of(sink).is_none_or(|now| keyed.get(&sink.name) == Some(&now));
        (is_same(changes) || (is_same(!changes) && !is_weighted(job, sink.node)))
            && self.keyed.as_ref().is_none_or(has_table)
    }

    /// Whether a keyed sink is left with no key that its new query does not give. `old` and `new` are of its tables.
    pub(super) fn has_same_keys(&self, sink: &SinkPlan, old: &Tally, new: &Tally) -> bool {
        let Some(now) = KeyedTable::of(sink).filter(|_| old.rows > 0) else { return true };
        // Rows that are only added never lose their keys, so those of the earlier SQL may stay.
        let only_adds = sink.weight.is_none();
        let Some(keyed) = &self.keyed else {
            return only_adds
                || now.key.iter().all(|&column| (0..old.width()).any(|other| new.shares(column, old, other)));
        };
        keyed.get(&sink.name).filter(|before| before.connector == now.connector).is_none_or(|before| {
            let mut pairs = now.key.iter().zip(&before.key);
            now.key.len() == before.key.len()
                && (only_adds || pairs.all(|(&column, &other)| new.shares(column, old, other)))
        })
    }

    /// Without a record of them, they are those that have state in the checkpoint.
    pub(super) fn steps(&self, checkpoints: &Checkpoints) -> Result<BTreeMap<String, String>> {
        if let Some(steps) = &self.steps {
            return Ok(steps.clone());
        }
        let scratch = Scratch::temporary().context("cannot make a working folder in TMPDIR")?;
        checkpoints.restore(&scratch.path().join("db"))?;
        let operators = Store::open(scratch.path().join("db"), SMALL_STORE_BYTES)?.operators()?;
        Ok(operators.into_iter().map(|id| (plain_key(id), "a step of the earlier SQL".to_owned())).collect())
    }
}

fn sink_id(job: &Job, sink: &SinkPlan, changes: bool) -> u64 {
    let names = sink.schema.fields().iter().map(|field| field.name()).collect_vec();
    xxh3_64(format!("{:x} {:?} {names:?} {changes}", job.nodes[sink.node].id, sink.columns).as_bytes())
}

pub fn sink_ids(job: &Job, changes: bool) -> BTreeMap<String, u64> {
    job.sinks.iter().map(|sink| (sink.name.clone(), sink_id(job, sink, changes))).collect()
}

pub fn keeps_state(node: &Node) -> bool {
    matches!(&node.step, Step::Operator(blueprint) if blueprint.keeps_state())
}

/// Whether its state depends on whether updating results leave as changes.
fn is_weighted(job: &Job, node: usize) -> bool {
    job.nodes.iter().zip(job.feeding([node])).any(|(node, feeds)| feeds && node.schema.index_of(WEIGHT).is_ok())
}

pub fn plain_key(id: u64) -> String {
    format!("{id:016x}")
}

pub fn step_key(job: &Job, node: usize, changes: bool) -> String {
    let way = if changes { " as changes" } else { " as a table" };
    plain_key(job.nodes[node].id) + if is_weighted(job, node) { way } else { "" }
}

/// Its kind and its sinks. The rest of its description may quote values, which the state must not hold.
pub(super) fn step_name(job: &Job, node: usize) -> String {
    let words = job.nodes[node].description[0].split(' ');
    let mut kind = words.take_while(|word| !["by", "on", "with"].contains(word));
    let mut sinks = job.sinks.iter().filter(|sink| job.feeding([sink.node])[node]).map(|sink| &sink.name);
    format!("{}, for {}", kind.join(" "), sinks.join(", "))
}
