//! Keeps each key's latest row, for other threads to look up, and passes all rows on.

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use samestream_state::{KeyState, NEVER, hash_key, raw_words, rows_in};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::keyed::{Copier, Keyed, Output, PerKey, Replica, Shape, Turn, Wanted};
use crate::packed::{Layout, Packer, Slot, int_of, time_of, unpack};
use crate::score::Role;
use crate::time::{END, Time};
use crate::{Blueprint, KeyedInput, Operator, Resources};

pub struct Served {
    pub input: KeyedInput,
    /// Those to keep and pass on, none of them twice.
    pub columns: Vec<usize>,
    /// The weight's place in `columns`.
    pub weight: Option<usize>,
    /// For how long in event time a row is kept. Only for an input with a time.
    pub ttl: Option<i64>,
}

impl Blueprint for Served {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let mut wanted = Wanted::default();
        for &column in &self.columns {
            wanted.add(column, self.input.data_type(column));
        }
        let (schema, layout) = (Arc::new(self.input.schema.project(&self.columns)?), wanted.layout());
        let shape = Shape::rows(schema.clone(), vec![layout.clone()]);
        let logic = Keep {
            weight: self.weight.map(|weight| layout.slot(weight)),
            ttl: self.ttl,
            is_timed: self.input.time.is_some(),
            key_layout: self.input.key_layout(),
            computed: shape.computed(),
            schema,
            layout,
        };
        Keyed::start(id, resources, vec![(self.input.clone(), wanted)], shape, logic)
    }

    fn role(&self) -> Result<Role, &'static str> {
        Ok(Role::Picks(self.columns.clone()))
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.input]
    }
}

struct Keep {
    weight: Option<Slot>,
    ttl: Option<i64>,
    is_timed: bool,
    schema: SchemaRef,
    key_layout: Layout,
    layout: Layout,
    computed: Layout,
}

/// Each is rows in sequence. A key has one row, but for the moment between a change and the one that goes with it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Kept {
    #[serde(with = "raw_words")]
    added: Vec<u64>,
    /// Those that were taken back before they came.
    #[serde(with = "raw_words")]
    owed: Vec<u64>,
}

impl KeyState for Kept {
    fn heap_bytes(&self) -> usize {
        8 * (self.added.capacity() + self.owed.capacity())
    }
}

impl Kept {
    fn change(&mut self, row: &mut [u64], weight: Slot) {
        let (alike, opposite) = match int_of(weight.take_word(row)) {
            1.. => (&mut self.added, &mut self.owed),
            _ => (&mut self.owed, &mut self.added),
        };
        let start: usize = rows_in(opposite).take_while(|other| *other != row).map(<[u64]>::len).sum();
        if start < opposite.len() {
            opposite.drain(start..start + row.len());
        } else {
            alike.extend_from_slice(row);
        }
    }
}

impl PerKey for Keep {
    type State = Kept;

    const COPY: Option<Copier<Kept>> = Some(Kept::clone);

    fn update(&self, state: &mut Option<Kept>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let kept = state.get_or_insert_default();
        for arrival in turn.rows {
            out.emit(&[arrival.row], &self.computed);
            match self.weight {
                Some(weight) => kept.change(&mut SmallVec::<[u64; 32]>::from_slice(arrival.row), weight),
                None => arrival.row.clone_into(&mut kept.added),
            }
        }
        if kept.added.is_empty() {
            return Ok((!kept.owed.is_empty()).then_some(NEVER));
        }
        // The rows of an input that has ended are still looked up.
        Ok(match self.ttl.filter(|_| turn.watermark < END) {
            Some(ttl) => Some(time_of(&kept.added) + ttl + 1).filter(|&expiry| expiry > turn.watermark),
            None => Some(NEVER),
        })
    }
}

/// Looks up the rows of a running [`Served`], at any moment.
pub struct Table(Arc<Replica<Keep>>);

pub struct Found {
    /// One for each key that has one, in order.
    pub rows: RecordBatch,
    /// For each key, whether it has.
    pub present: Vec<bool>,
    /// The rows' event times, if they have any.
    pub times: Option<Vec<Time>>,
}

impl Table {
    /// `None` for any other operator.
    pub fn of(operator: &dyn Operator) -> Option<Self> {
        let sandbox: Arc<dyn Any + Send + Sync> = operator.inspect()?.sandbox()?;
        sandbox.downcast().ok().map(Self)
    }

    /// Takes a column for each part of the key.
    pub fn look_up(&self, keys: &[ArrayRef]) -> Result<Found> {
        let (keep, count) = (&self.0.logic, keys.first().map_or(0, |column| column.len()));
        let keys = Packer::of_keys(&keep.key_layout, keys.iter())?.pack(count);
        let latest = |kept: &Kept| rows_in(&kept.added).last().map(<[u64]>::to_vec);
        let read = |key: &[u64]| self.0.read(hash_key(key), key, latest).map(Option::flatten);
        let found: Vec<_> = (0..count).map(|key| read(keys.row(key))).try_collect()?;
        let rows = found.iter().flatten().map(Vec::as_slice).collect_vec();
        Ok(Found {
            rows: RecordBatch::try_new(keep.schema.clone(), unpack(&keep.layout, keep.layout.columns(), &rows)?)?,
            present: found.iter().map(Option::is_some).collect(),
            times: keep.is_timed.then(|| rows.iter().map(|row| time_of(row)).collect()),
        })
    }
}
