//! Runs a keyed operator's own logic on copies of a few keys, from any thread.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use itertools::Itertools;
use parking_lot::Mutex;
use samestream_state::{KEY_GROUPS, KeyGroup, group_of};

use super::exchange::Parcel;
use super::{Copier, Keyed, Output, PerKey, Shape, Side, TimeBuffer, group};
use crate::SetAside;
use crate::score::{Inspect, Sandbox, Trial};
use crate::time::{END, Time};

/// An operator without its waiting rows. It shares the key groups, and only ever reads them.
pub(crate) struct Replica<L: PerKey> {
    pub logic: Arc<L>,
    shape: Shape,
    sides: Vec<Side>,
    groups: Vec<Arc<Mutex<KeyGroup<L::State>>>>,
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
        let mut copy = self.groups[group_of(hash)].lock().copy_of([(hash, key)].into_iter(), self.copy);
        copy.load()?;
        Ok(copy.state_of(hash, key).map(read))
    }

    /// As if the input ended after these rows.
    fn run_group(&self, index: usize, parcels: &[Parcel], leftovers: &mut Vec<Output>) -> Result<Output> {
        if parcels.iter().all(|parcel| parcel.rows_in(index).is_empty()) {
            return Ok(Output::default());
        }
        let keys = parcels.iter().flat_map(|parcel| parcel.records(index)).map(|(hash, key, _)| (hash, key));
        let mut copy = self.groups[index].lock().copy_of(keys, self.copy);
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
        Ok(out)
    }
}

impl<L: PerKey> Sandbox for Replica<L> {
    fn run(&self, trial: Trial, set_aside: &mut Vec<SetAside>) -> Result<RecordBatch> {
        let Trial { side, matches, others, own, wants_own } = trial;
        // The event's rows go last, which puts them after any that they are equal to.
        let given = matches.map(|batch| (0, batch)).into_iter().chain([(side, others), (side, own)]);
        let parcels = given.map(|(side, batch)| Parcel::pack(side, &self.sides[side], batch, true));
        let parcels: Vec<_> = parcels.try_collect()?;
        let (mut leftovers, own) = (Vec::new(), parcels.len() - 1);
        let outputs: Vec<_> =
            (0..KEY_GROUPS).map(|index| self.run_group(index, &parcels, &mut leftovers)).try_collect()?;

        let (batch, failed) = if self.shape.answers_rows() {
            let wanted = own - usize::from(!wants_own);
            self.shape.answer(wanted, &parcels[wanted], &outputs)?
        } else {
            let results = outputs.iter().chain(&leftovers).flat_map(Output::rows).collect_vec();
            let (of_others, of_own) = tell_apart(results, &parcels[own - 1], &parcels[own]);
            self.shape.build(Vec::new(), &mut if wants_own { of_own } else { of_others })?
        };
        set_aside.extend(failed);
        Ok(batch)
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
