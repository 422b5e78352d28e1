//! What every keyed operator shares, leaving it only the logic for one key.
//!
//! A step releases the rows that the watermark has passed, packs and splits them by key group, and
//! lets each group, in parallel, hand its keys their rows in time order. So an operator never sees
//! rows out of order, and sees all rows of an instant together.

mod buffer;
mod exchange;
mod group;
mod load;
mod output;
mod sandbox;

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;
use rayon::prelude::*;
use samestream_state::{KEY_GROUPS, KeyGroup, KeyState, Pages, hash_key};

use crate::packed::{Layout, Packed, Packer};
use crate::score::Inspect;
use crate::time::{END, START, Time};
use crate::{Flow, Operator, Resources, SetAside};
pub(crate) use buffer::TimeBuffer;
pub use buffer::{compact, own_bytes};
use exchange::Parcel;
pub(crate) use group::Arrival;
use load::Load;
pub use load::Measures;
pub(crate) use output::{Output, Shape};
pub(crate) use sandbox::Replica;

/// Below this many rows, waking other threads costs more than it saves.
const PARALLEL_ROWS: usize = 512;

#[derive(Clone)]
pub struct KeyedInput {
    pub schema: SchemaRef,
    /// Without one, rows do not wait for the watermark, and reach their key in no particular order.
    pub time: Option<usize>,
    pub keys: Vec<usize>,
    /// The order of rows with the same key and time. Empty where it cannot matter.
    pub ties: Vec<(usize, SortOptions)>,
}

impl KeyedInput {
    /// For each row, a hash that is equal for rows of one key, in any input of the operator.
    pub fn hashes(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        Ok(self.pack_keys(&self.key_layout(), batch)?.1)
    }

    pub(crate) fn data_type(&self, column: usize) -> &DataType {
        self.schema.field(column).data_type()
    }

    pub(crate) fn key_layout(&self) -> Layout {
        Layout::new(self.keys.iter().map(|&column| self.data_type(column).clone()))
    }

    /// A batch's keys in the [`Self::key_layout`], and their hashes.
    pub(crate) fn pack_keys(&self, layout: &Layout, batch: &RecordBatch) -> Result<(Packed, Vec<u64>)> {
        let keys =
            Packer::of_keys(layout, self.keys.iter().map(|&column| batch.column(column)))?.pack(batch.num_rows());
        let hashes = (0..batch.num_rows()).map(|row| hash_key(keys.row(row))).collect();
        Ok((keys, hashes))
    }
}

/// The columns of an input that an operator wants in its packed rows.
#[derive(Clone, Default)]
pub(crate) struct Wanted {
    columns: Vec<(usize, DataType)>,
}

impl Wanted {
    /// Returns the column's place in the layout. [`DataType::Null`] asks only whether it is NULL.
    pub fn add(&mut self, column: usize, data_type: &DataType) -> usize {
        let serves = |(known, kept): &(usize, DataType)| *known == column && (kept == data_type || data_type.is_null());
        self.columns.iter().position(serves).unwrap_or_else(|| {
            self.columns.push((column, data_type.clone()));
            self.columns.len() - 1
        })
    }

    pub fn of<'a>(&'a self, batch: &'a RecordBatch) -> impl Iterator<Item = &'a ArrayRef> {
        self.columns.iter().map(|(column, _)| batch.column(*column))
    }

    pub fn layout(&self) -> Layout {
        Layout::timed(self.columns.iter().map(|(_, data_type)| data_type.clone()))
    }
}

/// One key's turn in a step.
pub(crate) struct Turn<'a> {
    pub key: &'a [u64],
    /// In time order. Empty when the key is only woken.
    pub rows: &'a [Arrival<'a>],
    /// Every row before this time has now been given.
    pub watermark: Time,
    pub pages: Pages<'a>,
}

pub(crate) type Copier<S> = fn(&S) -> S;

pub(crate) trait PerKey: Send + Sync + 'static {
    type State: KeyState;

    /// How to copy a key's state, if scores or lookups read it.
    const COPY: Option<Copier<Self::State>> = None;

    /// Returns the watermark at which to wake the key, or `None` to delete it. One that has been
    /// reached asks for another turn before the watermark moves on.
    fn update(&self, state: &mut Option<Self::State>, turn: Turn, out: &mut Output) -> Result<Option<Time>>;

    /// The output's watermark, once every key has had its turn at the input's.
    fn watermark(&self, input: Time) -> Time {
        input
    }
}

struct Side {
    input: KeyedInput,
    key_layout: Layout,
    wanted: Wanted,
    row_layout: Layout,
    buffer: Option<TimeBuffer>,
}

struct Group<S> {
    keys: KeyGroup<S>,
    /// They have had the rows before this time. During a step it differs between groups.
    released: Time,
}

pub(crate) struct Keyed<L: PerKey> {
    logic: Arc<L>,
    shape: Shape,
    /// Rows of an earlier side come first within an instant.
    sides: Vec<Side>,
    /// Shared with a [`Replica`], if there is one.
    groups: Vec<Arc<Mutex<Group<L::State>>>>,
    load: Load,
    step_rows: usize,
    /// How many rows to release in a step. It adapts, since a row may give many results.
    release_rows: usize,
    released: Time,
    rows_remain: bool,
    keys_remain: bool,
    watermark: Time,
}

impl<L: PerKey> Keyed<L> {
    pub fn start(
        id: u64,
        resources: &Resources,
        inputs: Vec<(KeyedInput, Wanted)>,
        shape: Shape,
        logic: L,
    ) -> Result<Box<dyn Operator>> {
        let side = |(index, (input, wanted)): (u8, (KeyedInput, Wanted))| {
            // Waiting rows have no key group yet, so they take numbers from the other end.
            let space = resources.store.space(id, u8::MAX - index);
            let restore = |time| TimeBuffer::restore(input.schema.clone(), time, space, resources.waiting.join());
            let buffer = input.time.map(restore).transpose()?;
            Ok(Side { key_layout: input.key_layout(), row_layout: wanted.layout(), input, wanted, buffer })
        };
        let group = |group| {
            let keys = KeyGroup::new(resources.store.space(id, group as u8), resources.keys.join());
            Arc::new(Mutex::new(Group { keys, released: START }))
        };
        Ok(Box::new(Self {
            logic: Arc::new(logic),
            sides: (0..).zip(inputs).map(side).collect::<Result<_>>()?,
            groups: (0..KEY_GROUPS).map(group).collect(),
            load: Load::default(),
            step_rows: resources.step_rows,
            release_rows: resources.step_rows.div_ceil(if shape.answers_rows() { 1 } else { 64 }),
            shape,
            released: START,
            rows_remain: false,
            keys_remain: false,
            watermark: START,
        }))
    }

    fn buffers(&mut self) -> impl Iterator<Item = &mut TimeBuffer> {
        self.sides.iter_mut().filter_map(|side| side.buffer.as_mut())
    }

    fn waiting_bytes(&self) -> usize {
        self.sides.iter().flat_map(|side| &side.buffer).map(TimeBuffer::bytes).sum()
    }

    fn release(&mut self, mut inputs: Vec<Flow>) -> Result<Vec<Parcel>> {
        let (watermark, rows) = (inputs.iter().map(|flow| flow.watermark).fold(END, Time::min), self.release_rows);
        for (side, flow) in self.sides.iter_mut().zip(&mut inputs) {
            side.buffer.iter_mut().for_each(|buffer| buffer.push(std::mem::take(&mut flow.batches)));
        }
        self.load.hold_rows(self.waiting_bytes());
        // Keys that are still due come first, or the output's watermark would never move.
        if !self.keys_remain {
            self.released = self.buffers().map(|buffer| buffer.cut(watermark, rows)).fold(watermark, Time::min);
        }
        self.rows_remain = self.released < watermark;
        let mut batches = Vec::new();
        for (index, (side, flow)) in self.sides.iter_mut().zip(inputs).enumerate() {
            let released = side.buffer.as_mut().map_or(Ok(flow.batches), |buffer| buffer.release(self.released))?;
            batches.extend(exchange::even_out(released)?.into_iter().map(|batch| (index, batch)));
        }
        let (sides, answers) = (&self.sides, self.shape.answers_rows());
        batches.into_par_iter().map(|(index, batch)| Parcel::pack(index, &sides[index], batch, answers)).collect()
    }

    fn run_groups(&mut self, parcels: &[Parcel]) -> Result<Vec<Output>> {
        // Waking only frees state where results are answers to rows, so the end can skip it.
        let wakes = self.released < END || !self.shape.answers_rows();
        let step = group::Step {
            logic: &*self.logic,
            sides: &self.sides,
            parcels,
            watermark: self.released,
            wake_limit: if wakes { (self.release_rows / 32).max(16) } else { 0 },
        };
        let answers_rows = self.shape.answers_rows();
        let run = |(index, group): (usize, &Arc<Mutex<Group<_>>>)| {
            let mut group = group.lock();
            group.released = step.watermark;
            let mut out = step.run(index, &mut group.keys)?;
            if answers_rows {
                out.order_answers();
            }
            Ok(out)
        };
        let outputs = if parcels.iter().map(Parcel::rows).sum::<usize>() < PARALLEL_ROWS && !self.keys_remain {
            self.groups.iter().enumerate().map(run).collect()
        } else {
            self.groups.par_iter().with_max_len(1).enumerate().map(run).collect()
        };
        self.keys_remain = wakes && self.groups.iter().any(|group| group.lock().keys.may_be_due(self.released));
        outputs
    }
}

impl<L: PerKey> Drop for Keyed<L> {
    /// Freeing millions of keys takes long enough to share out.
    fn drop(&mut self) {
        self.groups.par_drain(..).for_each(drop);
    }
}

impl<L: PerKey> Operator for Keyed<L> {
    fn step(&mut self, inputs: Vec<Flow>, set_aside: &mut Vec<SetAside>) -> Result<Flow> {
        let parcels = self.release(inputs)?;
        let outputs = self.run_groups(&parcels)?;
        let batches = self.shape.assemble(parcels, &outputs, set_aside)?;
        self.buffers().try_for_each(TimeBuffer::settle)?;
        outputs.iter().enumerate().for_each(|(group, out)| self.load.add(group, out.rows_in, &out.work));
        self.load.hold(self.waiting_bytes(), self.groups.iter().map(|group| group.lock().keys.bytes()).sum::<usize>());
        if !self.keys_remain {
            self.watermark = match self.released {
                START | END => self.released,
                released => self.logic.watermark(released).max(self.watermark),
            };
        }
        let flow = Flow { batches, watermark: self.watermark };
        if flow.rows() > 2 * self.step_rows {
            self.release_rows = (self.release_rows / (flow.rows() / self.step_rows)).max(1);
        } else if self.has_backlog() && flow.rows() < self.step_rows / 2 {
            self.release_rows = (2 * self.release_rows).min(self.step_rows);
        }
        Ok(flow)
    }

    fn has_backlog(&self) -> bool {
        self.rows_remain || self.keys_remain
    }

    fn waiting_rows(&self) -> usize {
        self.sides.iter().flat_map(|side| &side.buffer).map(TimeBuffer::rows).sum()
    }

    fn measure(&mut self, fade: bool) -> Result<Option<Measures>> {
        let keys = self.groups.iter().map(|group| group.lock().keys.keys()).sum();
        self.load.measure(&self.sides[0].key_layout, keys, fade).map(Some)
    }

    fn inspect(&self) -> Option<&dyn Inspect> {
        Some(self)
    }

    fn save(&mut self) -> Result<()> {
        self.buffers().try_for_each(TimeBuffer::save)?;
        self.groups.par_iter().try_for_each(|group| group.lock().keys.save())
    }
}
