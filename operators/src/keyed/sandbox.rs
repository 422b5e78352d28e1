//! Runs a keyed operator's own logic on copies of a few keys, from any thread.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use itertools::Itertools;
use parking_lot::Mutex;
use samestream_state::{KEY_GROUPS, group_of};

use super::exchange::Parcel;
use super::{Copier, Group, Keyed, Output, PerKey, Shape, Side, TimeBuffer, group};
use crate::SetAside;
use crate::packed::time_of;
use crate::score::{Inspect, Sandbox, Trial};
use crate::time::{END, Time, Times};

/// Or else the time up to which a step has taken a key group, and so past some of the rows.
type Tried<T> = Result<T, Time>;

/// An operator without its waiting rows. It shares the key groups, and only ever reads them.
pub(crate) struct Replica<L: PerKey> {
    pub logic: Arc<L>,
    shape: Shape,
    sides: Vec<Side>,
    groups: Vec<Arc<Mutex<Group<L::State>>>>,
    copy: Copier<L::State>,
}

impl<L: PerKey> Inspect for Keyed<L> {
    fn sandbox(&self) -> Option<Arc<dyn Sandbox>> {
        let side = |side: &Side| Side {
            input: side.input.clone(),
            key_layout: side.key_layout.clone(),
            wanted: side.wanted.clone(),
            row_layout: side.row_layout.clone(),
            buffer: None,
        };
        Some(Arc::new(Replica {
            copy: L::COPY?,
            logic: self.logic.clone(),
            shape: self.shape.clone(),
            sides: self.sides.iter().map(side).collect(),
            groups: self.groups.clone(),
        }))
    }

    fn released(&self) -> Time {
        self.released
    }

    fn waiting(&self, side: usize) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_> {
        Box::new(self.sides[side].buffer.iter().flat_map(TimeBuffer::batches))
    }
}

impl<L: PerKey> Replica<L> {
    /// Shows `read` a key's state, if it has one.
    pub fn read<T>(&self, hash: u64, key: &[u64], read: impl FnOnce(&L::State) -> T) -> Result<Option<T>> {
        let mut copy = self.groups[group_of(hash)].lock().keys.copy_of([(hash, key)].into_iter(), self.copy);
        copy.load()?;
        Ok(copy.state_of(hash, key).map(read))
    }

    /// As if the input ended after these rows. It keeps the lock, or a step could change what the copy reads from the store.
    fn run_group(&self, index: usize, parcels: &[Parcel], leftovers: &mut Vec<Output>) -> Result<Tried<Output>> {
        let records = || parcels.iter().flat_map(|parcel| parcel.records(index));
        if parcels.iter().all(|parcel| parcel.rows_in(index).is_empty()) {
            return Ok(Ok(Output::default()));
        }
        let group = self.groups[index].lock();
        let is_overtaken = match self.sides[0].input.time {
            Some(_) => records().any(|(_, _, row)| time_of(row) < group.released),
            // The results that its keys still owe would come out among ours.
            None => group.keys.may_be_due(group.released),
        };
        if is_overtaken {
            return Ok(Err(group.released));
        }
        let mut copy = group.keys.copy_of(records().map(|(hash, key, _)| (hash, key)), self.copy);
        let step =
            group::Step { logic: &*self.logic, sides: &self.sides, parcels, watermark: END, wake_limit: usize::MAX };
        let mut out = step.run(index, &mut copy)?;
        if self.shape.answers_rows() {
            out.order_answers();
        }
        // A key with many results gives them in several turns.
        while copy.may_be_due(END) {
            leftovers.push(group::Step { parcels: &[], ..step }.run(index, &mut copy)?);
        }
        Ok(Ok(out))
    }

    fn attempt(&self, trial: Trial, set_aside: &mut Vec<SetAside>) -> Result<Tried<RecordBatch>> {
        let Trial { side, matches, others, own, wants_own } = trial;
        // The event's rows go last, which puts them after any that they are equal to.
        let given = matches.map(|batch| (0, batch)).into_iter().chain([(side, others), (side, own)]);
        let parcels = given.map(|(side, batch)| Parcel::pack(side, &self.sides[side], batch, true));
        let parcels: Vec<_> = parcels.try_collect()?;
        let (mut outputs, mut leftovers, own) = (Vec::with_capacity(KEY_GROUPS), Vec::new(), parcels.len() - 1);
        for index in 0..KEY_GROUPS {
            match self.run_group(index, &parcels, &mut leftovers)? {
                Ok(out) => outputs.push(out),
                Err(released) => return Ok(Err(released)),
            }
        }
        let (batch, failed) = if self.shape.answers_rows() {
            let wanted = own - usize::from(!wants_own);
            self.shape.answer(wanted, &parcels[wanted], &outputs)?
        } else {
            let results = outputs.iter().chain(&leftovers).flat_map(Output::rows).collect_vec();
            let (of_others, of_own) = tell_apart(results, &parcels[own - 1], &parcels[own]);
            self.shape.build(Vec::new(), &mut if wants_own { of_own } else { of_others })?
        };
        set_aside.extend(failed);
        Ok(Ok(batch))
    }

    fn rows_from(&self, time: Time, side: usize, rows: RecordBatch) -> Result<RecordBatch> {
        let Some(column) = self.sides[side].input.time else { return Ok(rows) };
        let kept = Times::of(rows.column(column)).iter().map(|own| own >= time).collect_vec();
        Ok(filter_record_batch(&rows, &kept.into())?)
    }
}

impl<L: PerKey> Sandbox for Replica<L> {
    fn run(&self, trial: Trial, set_aside: &mut Vec<SetAside>) -> Result<Option<RecordBatch>> {
        let released = match self.attempt(trial.clone(), set_aside)? {
            Err(released) if trial.wants_own && trial.own.num_rows() == 1 => released,
            tried => return Ok(tried.ok()),
        };
        // The one key's state has the earlier rows by now, and their own results are not asked for.
        let matches = trial.matches.map(|rows| self.rows_from(released, 0, rows)).transpose()?;
        let others = self.rows_from(released, trial.side, trial.others)?;
        Ok(self.attempt(Trial { matches, others, ..trial }, set_aside)?.ok())
    }
}

/// Where both parcels have rows, each row has one result, which starts with it.
fn tell_apart<'a>(mut results: Vec<&'a [u64]>, others: &Parcel, own: &Parcel) -> (Vec<&'a [u64]>, Vec<&'a [u64]>) {
    if others.rows() == 0 {
        return (Vec::new(), results);
    }
    let rows = (0..KEY_GROUPS).flat_map(|group| own.records(group));
    let take = |(_, _, row)| Some(results.remove(results.iter().rposition(|result| result.starts_with(row))?));
    let of_own = rows.filter_map(take).collect();
    (results, of_own)
}
