//! Feeds a stage's keyed step from its blocks.
//!
//! Timed blocks come by their earliest time, so the next one's is an exact watermark, as the
//! statistics of Parquet's row groups are. Input that was roughly in order then streams through.

use std::iter::Peekable;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatchReader;
use itertools::Itertools;
use parking_lot::Mutex;
use samestream_operators::time::{END, START};
use samestream_operators::{Blueprint, Flow, KeyedInput, Operator, Resources, SetAside};

use super::blocks::{self, Block};
use super::cut::is_timed;
use super::outbox::{Post, untimed_order};

/// A wider row counts as several toward a step's limit.
const USUAL_ROW_BYTES: usize = 256;

type Blocks = Peekable<Box<dyn Iterator<Item = Result<Block>> + Send>>;

/// A keyed step that has no inputs in the graph, since it draws its own.
pub(super) struct Fed {
    step: Box<dyn Blueprint>,
    blocks: Mutex<Option<Box<dyn RecordBatchReader + Send>>>,
    post: Post,
}

impl Fed {
    pub fn new(step: Box<dyn Blueprint>, blocks: Box<dyn RecordBatchReader + Send>, post: &Post) -> Self {
        Self { step, blocks: Mutex::new(Some(blocks)), post: post.clone() }
    }
}

impl Blueprint for Fed {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let batches = self.blocks.lock().take().context("a stage's blocks can be read only once")?;
        let blocks: Box<dyn Iterator<Item = _> + Send> =
            Box::new(batches.map(|batch| blocks::from_batch(batch?)).flatten_ok());
        let inputs = self.step.keyed_inputs();
        Ok(Box::new(Inbox {
            step: self.step.start(id, resources)?,
            blocks: blocks.peekable(),
            post: self.post.clone(),
            ports: inputs.len(),
            is_timed: is_timed(&inputs),
            step_rows: resources.step_rows,
            next_order: Some(i64::MIN),
        }))
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        Vec::new()
    }
}

struct Inbox {
    step: Box<dyn Operator>,
    blocks: Blocks,
    post: Post,
    ports: usize,
    is_timed: bool,
    step_rows: usize,
    /// No block to come has a lower one. Absent at the end.
    next_order: Option<i64>,
}

impl Inbox {
    fn fill(&mut self, flows: &mut [Flow]) -> Result<()> {
        let (mut weight, mut reports) = (0, Vec::new());
        while weight < self.step_rows
            && let Some(block) = self.blocks.next().transpose()?
        {
            ensure!(self.next_order.replace(block.order) <= Some(block.order), "a stage's blocks are not in order");
            weight += block.data.len() / USUAL_ROW_BYTES;
            if block.is_report() {
                reports.push(self.post.report(block.channel, block.data));
                continue;
            }
            let rows = blocks::decode(&block.data)?;
            weight += rows.num_rows();
            flows.get_mut(block.channel as usize).context("a block is for another stage")?.batches.push(rows);
        }
        match self.blocks.peek() {
            Some(Ok(next)) => self.next_order = self.next_order.max(Some(next.order)),
            Some(Err(_)) => {}
            None => self.next_order = None,
        }
        self.post.send(&reports)
    }
}

impl Operator for Inbox {
    fn step(&mut self, _: Vec<Flow>, set_aside: &mut Vec<SetAside>) -> Result<Flow> {
        let mut flows = vec![Flow { batches: Vec::new(), watermark: START }; self.ports];
        if !self.step.has_backlog() {
            self.fill(&mut flows)?;
        }
        for (port, flow) in flows.iter_mut().enumerate() {
            flow.watermark = match self.next_order {
                Some(time) if self.is_timed => time,
                Some(order) if order <= untimed_order(port) => START,
                _ => END,
            };
        }
        self.step.step(flows, set_aside)
    }

    fn has_backlog(&self) -> bool {
        self.next_order.is_some() || self.step.has_backlog()
    }
}
