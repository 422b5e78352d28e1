//! Takes one event through a sink's steps.
//!
//! A keyed step must first be given the rows of the event's key that it has not seen: those that wait for it, and
//! those that still wait for an earlier step. The latter lack that step's results. Where nothing reads those they
//! are left NULL, and otherwise they are computed in the same way, from the waiting rows of their own keys.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};
use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use itertools::Itertools;
use samestream_operators::SetAside;
use samestream_operators::score::{Role, Trial, hashes, select};

use super::plan::{Action, Link, Needs, Plan, Stage};
use super::watch::Watch;
use super::{Refusal, Scoring};

/// The job cannot end a step while a score is computed.
const MOST_ROWS: usize = 500_000;
/// As how many rows a visit to a stage counts.
const VISIT_ROWS: usize = 50;

/// The rows that an event gives at the end of its path.
pub fn score(plan: &Plan, watch: &Watch, scoring: &Scoring, event: &RecordBatch) -> Result<RecordBatch> {
    let source = scoring.events.source;
    let mut run = Run { plan, watch, source, event, own: BTreeMap::new(), rows: Cell::new(0) };
    let mut rows = event.clone();
    for &node in &scoring.path {
        let mut failed = Vec::new();
        rows = run.pass(node, &rows, &mut failed)?;
        if let Some(failure) = failed.first() {
            bail!(Refusal::Impossible(format!("the job would set the event aside: {}", failure.reason)));
        }
        run.own.insert(node, rows.clone());
    }
    Ok(rows)
}

struct Run<'a> {
    plan: &'a Plan,
    watch: &'a Watch,
    source: usize,
    event: &'a RecordBatch,
    /// What the event has given at the nodes of its path so far.
    own: BTreeMap<usize, RecordBatch>,
    rows: Cell<usize>,
}

/// Asks for the rows that are still to come to a keyed step, of some of its keys.
#[derive(Clone, Copy)]
struct Ask<'a> {
    /// A row for each.
    keys: &'a RecordBatch,
    /// What is left of the step's route.
    route: &'a [Link],
    needs: Needs,
    /// On its path the event is kept apart. Anywhere else, as on the right of a join, it is a row like any other.
    on_path: bool,
}

fn hashes_of(rows: &RecordBatch, columns: impl IntoIterator<Item = usize>) -> Result<Vec<u64>> {
    hashes(&columns.into_iter().map(|column| rows.column(column).clone()).collect_vec(), rows.num_rows())
}

fn none_of(rows: &RecordBatch) -> RecordBatch {
    rows.slice(0, 0)
}

fn joined(first: RecordBatch, second: RecordBatch) -> Result<RecordBatch> {
    Ok(match (first.num_rows(), second.num_rows()) {
        (_, 0) => first,
        (0, _) => second,
        _ => concat_batches(first.schema_ref(), [&first, &second])?,
    })
}

/// The rows with NULL for each of a stage's results.
fn padded(stage: &Stage, rows: &RecordBatch) -> Result<RecordBatch> {
    let results = stage.schema.fields()[rows.num_columns()..].iter();
    let nulls = results.map(|field| new_null_array(field.data_type(), rows.num_rows()));
    Ok(RecordBatch::try_new(stage.schema.clone(), rows.columns().iter().cloned().chain(nulls).collect())?)
}

impl Run<'_> {
    fn run(&self, node: usize, trial: Trial, failed: &mut Vec<SetAside>) -> Result<RecordBatch> {
        Ok(self.watch.sandbox(node)?.run(trial, failed)?.ok_or(Refusal::Overtaken)?)
    }

    /// A node's results for rows of its input. If it extends rows, they must be the event's.
    fn pass(&self, node: usize, rows: &RecordBatch, failed: &mut Vec<SetAside>) -> Result<RecordBatch> {
        let stage = self.plan.stage(node);
        self.watch.check_join(node)?;
        if rows.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(stage.schema.clone()));
        }
        let mut tried = |trial| self.run(node, trial, failed);
        match &stage.action {
            Action::Scans(columns) | Action::Plays(Role::Picks(columns), _) => Ok(rows.project(columns)?),
            Action::Plays(Role::Joins { .. }, _) => {
                tried(Trial { side: 0, matches: None, others: none_of(rows), own: rows.clone(), wants_own: true })
            }
            Action::Plays(Role::Extends(_), _) => {
                let trial = self.prepare(stage, rows, Needs::default(), true)?;
                tried(Trial { own: rows.clone(), wants_own: true, ..trial })
            }
            Action::Plays(Role::Computes(calc), _) => calc.apply(rows, failed),
        }
    }

    /// Gathers what a stage must be given before it can extend rows with the keys of `rows`.
    fn prepare(&self, stage: &Stage, rows: &RecordBatch, needs: Needs, on_path: bool) -> Result<Trial> {
        let (side, first) = (stage.sides.len() - 1, &stage.sides[0]);
        let keys = &rows.project(&stage.sides[side].keys)?;
        let (ask, own) = (Ask { keys, route: &first.route, needs: first.needs, on_path: false }, none_of(rows));
        Ok(if side == 0 {
            let others = self.arriving(first.node, Ask { needs: needs.and(first.needs), on_path, ..ask })?;
            Trial { side, matches: None, others, own, wants_own: false }
        } else {
            let matches = Some(self.arriving(first.node, ask)?);
            Trial { side, matches, others: none_of(rows), own, wants_own: false }
        })
    }

    /// The rows that wait where the route starts, and those that will come there from `input`.
    fn arriving(&self, input: usize, ask: Ask) -> Result<RecordBatch> {
        let (link, route) = ask.route.split_first().expect("a route has a link for each stage that extends rows");
        let index = self.watch.index(link.index)?;
        let keys = hashes_of(ask.keys, link.parts.iter().copied())?.into_iter().sorted_unstable().dedup().collect_vec();
        let waiting = index.rows(&keys)?;
        self.rows.set(self.rows.get() + VISIT_ROWS + waiting.num_rows());
        ensure!(
            self.rows.get() <= MOST_ROWS,
            Refusal::NotNow(format!("the score depends on over {MOST_ROWS} rows that wait for the watermark"))
        );
        match self.coming(input, Ask { route, ..ask })? {
            coming if coming.num_rows() == 0 => Ok(waiting),
            coming => joined(waiting, index.matching(&coming, &keys)?),
        }
    }

    /// The rows that a node has yet to give: all that are asked for, and perhaps more.
    fn coming(&self, node: usize, ask: Ask) -> Result<RecordBatch> {
        let stage = self.plan.stage(node);
        let rows = match &stage.action {
            Action::Scans(_) if ask.on_path || stage.input != self.source => none_of(self.event),
            Action::Scans(_) => self.event.clone(),
            Action::Plays(Role::Extends(_), _) => return self.extended(node, ask),
            &Action::Plays(_, stages) => {
                self.coming(stage.input, Ask { needs: ask.needs.and(Needs { stages, ties: false }), ..ask })?
            }
        };
        self.pass(node, &rows, &mut Vec::new())
    }

    /// [`Self::coming`], for a stage that extends rows.
    fn extended(&self, node: usize, ask: Ask) -> Result<RecordBatch> {
        let stage = self.plan.stage(node);
        let (side, is_read) = (&stage.sides[stage.sides.len() - 1], ask.needs.stages & stage.bit != 0);
        let needs = if is_read || ask.needs.ties { ask.needs.and(side.needs) } else { ask.needs };
        let rows = self.arriving(side.node, Ask { needs, ..ask })?;
        if rows.num_rows() == 0 || !(is_read || ask.needs.ties) {
            return padded(stage, &rows);
        }
        let own = if ask.on_path { self.own[&side.node].clone() } else { none_of(&rows) };
        let (to_compute, to_pad) =
            if is_read { (rows.clone(), none_of(&rows)) } else { with_twins(&rows, &own, &side.keys)? };
        if to_compute.num_rows() == 0 {
            return padded(stage, &to_pad);
        }
        let trial = match self.prepare(stage, &to_compute, needs, ask.on_path)? {
            trial if trial.matches.is_some() => Trial { others: to_compute, ..trial },
            trial => Trial { own, ..trial },
        };
        joined(self.run(node, trial, &mut Vec::new())?, padded(stage, &to_pad)?)
    }
}

/// Divides rows by whether their key has two that are equal in every column, counting the event's.
fn with_twins(rows: &RecordBatch, own: &RecordBatch, keys: &[usize]) -> Result<(RecordBatch, RecordBatch)> {
    let whole = |rows: &RecordBatch| hashes_of(rows, 0..rows.num_columns());
    let mut seen: HashSet<_> = whole(own)?.into_iter().collect();
    let keys = hashes_of(rows, keys.iter().copied())?;
    let twinned = whole(rows)?.into_iter().zip(&keys).filter(|(row, _)| !seen.insert(*row));
    let twinned: HashSet<_> = twinned.map(|(_, &key)| key).collect();
    Ok((select(rows, &keys, |key| twinned.contains(&key))?, select(rows, &keys, |key| !twinned.contains(&key))?))
}
