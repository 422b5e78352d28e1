//! Cuts a job's graph wherever rows must meet by a key.
//!
//! A stage is one table, or one keyed step, with every step after it that treats rows one at a time.
//! A union of several stages runs in each of them, on that stage's rows alone.

use itertools::Itertools;
use samestream_operators::KeyedInput;

use crate::graph::{Job, Node, Step};

/// What a stage's tasks are given.
#[derive(Clone, PartialEq, Eq)]
pub enum Feed {
    /// A share of the table with this name.
    Table(String),
    /// Nothing: its one task gives the rows that the SQL spells out.
    Constants,
    /// A partition of the blocks that these stages address to it.
    Stages(Vec<usize>),
}

/// Steps that need no exchange of rows between them.
pub struct Stage {
    /// What it does, in `explain`'s words.
    pub headline: String,
    /// Where its rows come from.
    pub feed: Feed,
    /// Its step has no key, so all its rows are in partition 0.
    pub is_keyless: bool,
    /// The places in [`Job::results`] of those that it gives rows.
    pub results: Vec<usize>,
    /// The stage that takes all its blocks, if only one does. Otherwise they are read several times.
    pub only_reader: Option<usize>,
    pub(super) root: Root,
    /// For each node, whether it runs here.
    pub(super) runs: Vec<bool>,
    pub(super) edges: Vec<Edge>,
}

#[derive(Clone, Copy)]
pub(super) enum Root {
    Source(usize),
    Constants,
    Keyed(usize),
}

/// A node whose rows go to a later stage.
pub(super) struct Edge {
    pub node: usize,
    pub stage: usize,
    /// Which of the keyed step's inputs it is.
    pub port: usize,
    /// It has a time only if all of the step's inputs have.
    pub input: KeyedInput,
}

fn keyed_inputs(node: &Node) -> Vec<&KeyedInput> {
    if let Step::Operator(blueprint) = &node.step { blueprint.keyed_inputs() } else { Vec::new() }
}

/// Whether a step's rows can be ordered by their event time.
pub(super) fn is_timed(inputs: &[&KeyedInput]) -> bool {
    inputs.iter().all(|input| input.time.is_some())
}

fn is_constant(node: &Node) -> bool {
    node.inputs.is_empty() && matches!(node.step, Step::Operator(_))
}

fn nodes_of(job: &Job, root: Root) -> Vec<bool> {
    let mut runs = Vec::<bool>::new();
    for (index, node) in job.nodes.iter().enumerate() {
        let is_root = match root {
            Root::Source(place) => matches!(node.step, Step::Scan { source, .. } if source == place),
            Root::Constants => is_constant(node),
            Root::Keyed(keyed) => keyed == index,
        };
        runs.push(is_root || (node.inputs.iter().any(|&input| runs[input]) && keyed_inputs(node).is_empty()));
    }
    runs
}

/// Each comes after those that it reads.
pub fn cut(job: &Job) -> Vec<Stage> {
    let keyed = job.nodes.iter().positions(|node| !keyed_inputs(node).is_empty());
    let constants = job.nodes.iter().any(is_constant).then_some(Root::Constants);
    let roots = (0..job.sources.len()).map(Root::Source).chain(constants).chain(keyed.map(Root::Keyed));
    let mut stages = Vec::<Stage>::new();
    for (number, root) in roots.enumerate() {
        let (headline, feed, is_keyless) = match root {
            Root::Source(place) => {
                let table = &job.sources[place].name;
                (format!("read {table}"), Feed::Table(table.clone()), false)
            }
            Root::Constants => ("constants".into(), Feed::Constants, true),
            Root::Keyed(index) => {
                let node = &job.nodes[index];
                let feed = Feed::Stages(connect(&mut stages, node, number));
                (node.description[0].clone(), feed, keyed_inputs(node)[0].keys.is_empty())
            }
        };
        let runs = nodes_of(job, root);
        let results = job.sinks.iter().positions(|sink| runs[sink.node]).collect();
        stages.push(Stage { headline, feed, is_keyless, results, only_reader: None, root, runs, edges: Vec::new() });
    }
    for stage in stages.iter_mut().filter(|stage| stage.results.is_empty()) {
        stage.only_reader = stage.edges.iter().map(|edge| edge.stage).all_equal_value().ok();
    }
    stages
}

/// Gives the earlier stages their edges to a keyed node. Returns those that have any.
fn connect(earlier: &mut [Stage], node: &Node, stage: usize) -> Vec<usize> {
    let inputs = keyed_inputs(node);
    for (port, (&from, &input)) in node.inputs.iter().zip(&inputs).enumerate() {
        let input = KeyedInput { time: input.time.filter(|_| is_timed(&inputs)), ..input.clone() };
        for before in earlier.iter_mut().filter(|before| before.runs[from]) {
            before.edges.push(Edge { node: from, stage, port, input: input.clone() });
        }
    }
    earlier.iter().positions(|before| before.edges.iter().any(|edge| edge.stage == stage)).collect()
}
