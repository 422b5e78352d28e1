//! What scores see of a running job, and how each of its steps brings that up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use itertools::Itertools;
use parking_lot::RwLockWriteGuard;
use samestream_operators::score::{Index, Inspect, Sandbox};
use samestream_operators::time::{START, Time};
use samestream_operators::{Flow, Resources};
use samestream_state::Share;

use super::plan::{IndexPlan, Plan};
use super::{Refusal, Service};
use crate::runtime::driver::Driver;
use crate::runtime::executor::Executor;

/// The indexes take up to this part of `--memory`, out of the share of waiting rows.
const MEMORY_PARTS: usize = 10;
const LEAST_MEMORY_BYTES: usize = 4 << 20;

pub struct Watch {
    /// For each table.
    pub watermarks: Vec<Time>,
    sandboxes: BTreeMap<usize, Arc<dyn Sandbox>>,
    /// The joins that do not yet have all of their reference table, and those that still owe results.
    unread: Vec<usize>,
    owing: Vec<usize>,
    indexes: Vec<Index>,
    /// While the indexes are empty for lack of memory: how few rows must wait for another try.
    retry_rows: Option<usize>,
    share: Share,
    most_bytes: usize,
}

fn inspect<'e>(executor: &'e Executor, node: usize) -> Result<&'e dyn Inspect> {
    executor.operator(node).and_then(|operator| operator.inspect()).context("a scored step has no keys")
}

impl Watch {
    pub fn start(plan: &Plan, driver: &Driver, resources: &Resources) -> Result<Self> {
        let executor = &driver.executor;
        let sandbox = |&node: &usize| Some((node, executor.operator(node)?.inspect()?.sandbox()?));
        let index = |index: &IndexPlan| Index::new(index.schema.clone(), index.time, &index.key);
        let watermarks = driver.intakes.iter().map(|intake| anyhow::Ok(intake.record()?.watermark.unwrap_or(START)));
        let mut watch = Self {
            watermarks: watermarks.try_collect()?,
            sandboxes: plan.used.iter().filter_map(sandbox).collect(),
            unread: Vec::new(),
            owing: Vec::new(),
            indexes: plan.indexes.iter().map(index).try_collect()?,
            retry_rows: Some(usize::MAX),
            share: resources.waiting.join(),
            most_bytes: (driver.settings.memory_bytes / MEMORY_PARTS).max(LEAST_MEMORY_BYTES),
        };
        watch.update(plan, executor, &[])?;
        Ok(watch)
    }

    pub fn sandbox(&self, node: usize) -> Result<&dyn Sandbox> {
        self.sandboxes.get(&node).map(|sandbox| &**sandbox).context("a scored step has no keys")
    }

    /// Rows that are held within a join are in no index.
    pub fn check_join(&self, node: usize) -> Result<(), Refusal> {
        if self.unread.contains(&node) {
            return Err(Refusal::NotNow(format!("step #{} is still reading its reference table", node + 1)));
        }
        if self.owing.contains(&node) { Err(Refusal::Overtaken) } else { Ok(()) }
    }

    pub fn index(&self, index: usize) -> Result<&Index, Refusal> {
        match self.retry_rows {
            None => Ok(&self.indexes[index]),
            Some(_) => Err(Refusal::NotNow(
                "more rows wait for the watermark than a tenth of --memory can index; `samestream status` says why"
                    .into(),
            )),
        }
    }

    fn bytes(&self) -> usize {
        self.indexes.iter().map(Index::bytes).sum()
    }

    /// `arrived` has the last step's rows for each index.
    fn update(&mut self, plan: &Plan, executor: &Executor, arrived: &[Vec<RecordBatch>]) -> Result<()> {
        self.watermarks.iter_mut().zip(&executor.source_watermarks).for_each(|(known, &now)| *known = now.max(*known));
        (self.unread, self.owing) = Default::default();
        for &node in plan.used.iter().filter(|&&node| plan.stage(node).is_join()) {
            self.unread.extend((inspect(executor, node)?.released() == START).then_some(node));
            self.owing.extend(executor.operator(node).filter(|join| join.has_backlog()).map(|_| node));
        }
        let waiting_rows = executor.waiting_rows();
        if self.retry_rows.is_none_or(|rows| waiting_rows <= rows) {
            let anew = self.retry_rows.take().is_some();
            if !self.fill(plan, executor, Some(arrived).filter(|_| !anew))? {
                self.indexes.iter_mut().for_each(Index::clear);
                self.retry_rows = Some(waiting_rows - waiting_rows.div_ceil(4));
            }
        }
        self.share.report(self.bytes());
        Ok(())
    }

    /// Adds the rows that have arrived, or else all that wait. Returns whether they fit.
    fn fill(&mut self, plan: &Plan, executor: &Executor, arrived: Option<&[Vec<RecordBatch>]>) -> Result<bool> {
        for (place, index) in plan.indexes.iter().enumerate() {
            let operator = inspect(executor, index.node)?;
            self.indexes[place].release(operator.released());
            let batches = match arrived {
                Some(arrived) => Box::new(arrived[place].iter().cloned().map(Ok)),
                None => operator.waiting(index.side),
            };
            for batch in batches {
                self.indexes[place].add(&batch?)?;
                if self.bytes() > self.most_bytes {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// A step in progress. If it fails, there are no more scores.
pub struct Stepping<'a> {
    service: &'a Service,
    /// Absent once the step has ended.
    gate: Option<RwLockWriteGuard<'a, ()>>,
    arrived: Vec<Vec<RecordBatch>>,
}

impl Service {
    pub(in crate::runtime) fn begin_step(&self) -> Stepping<'_> {
        Stepping { service: self, gate: Some(self.gate.write()), arrived: vec![Vec::new(); self.plan.indexes.len()] }
    }
}

impl Drop for Stepping<'_> {
    fn drop(&mut self) {
        if self.gate.is_some() {
            *self.service.watch.write() = None;
        }
    }
}

impl Stepping<'_> {
    pub fn note(&mut self, node: usize, inputs: &[Flow]) {
        for (index, arrived) in
            self.service.plan.indexes.iter().zip(&mut self.arrived).filter(|(index, _)| index.node == node)
        {
            arrived.clone_from(&inputs[index.side].batches);
        }
    }

    pub fn end(mut self, executor: &Executor) -> Result<()> {
        let Service { plan, watch, .. } = self.service;
        watch.write().iter_mut().try_for_each(|watch| watch.update(plan, executor, &self.arrived))?;
        // Or a job with a backlog would take the gate again before the scores that wait for it had woken.
        self.gate.take().into_iter().for_each(RwLockWriteGuard::unlock_fair);
        Ok(())
    }
}
