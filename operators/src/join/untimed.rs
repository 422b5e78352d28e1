//! Tells a join whose rows do not wait for the watermark when its right side has ended.
//!
//! From then on a left row is answered at once and not kept, so the left's watermark holds for the
//! results too. That is all there is to a reference table.

use anyhow::Result;

use crate::score::Inspect;
use crate::time::{END, START, Time};
use crate::{Flow, Measures, Operator, SetAside};

/// The watermark that the keys see between the end of the right side and that of both.
pub(super) const RIGHT_ENDED: Time = 0;

pub(super) struct Untimed {
    keyed: Box<dyn Operator>,
    watermark: Time,
}

impl Untimed {
    pub fn new(keyed: Box<dyn Operator>) -> Self {
        Self { keyed, watermark: START }
    }
}

impl Operator for Untimed {
    fn step(&mut self, mut inputs: Vec<Flow>, set_aside: &mut Vec<SetAside>) -> Result<Flow> {
        let left = inputs[0].watermark;
        let stage = match (left, inputs[1].watermark) {
            (END, END) => END,
            (_, END) => RIGHT_ENDED,
            _ => START,
        };
        inputs.iter_mut().for_each(|flow| flow.watermark = stage);
        let batches = self.keyed.step(inputs, set_aside)?.batches;
        if stage != START && !self.keyed.has_backlog() {
            self.watermark = left;
        }
        Ok(Flow { batches, watermark: self.watermark })
    }

    fn has_backlog(&self) -> bool {
        self.keyed.has_backlog()
    }

    fn measure(&mut self, fade: bool) -> Result<Option<Measures>> {
        self.keyed.measure(fade)
    }

    fn inspect(&self) -> Option<&dyn Inspect> {
        self.keyed.inspect()
    }

    fn save(&mut self) -> Result<()> {
        self.keyed.save()
    }
}
