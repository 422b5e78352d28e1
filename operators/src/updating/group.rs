//! `GROUP BY` with no open window, and `DISTINCT`.

use anyhow::Result;
use arrow::datatypes::DataType;
use samestream_state::KeyState;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::combine::{self, Combining};
use super::{Life, Summary, Updating};
use crate::aggregate::narrow::Narrow;
use crate::aggregate::{self, Accumulator, Aggregate, Call, Removal};
use crate::keyed::{Output, Wanted};
use crate::packed::{Cell, Layout, Slot};
use crate::{Blueprint, KeyedInput, Operator, Resources};

/// Gives the keys, then one column for each call. With no keys, the input must bring a row, which
/// may have the weight 0, for there to be a result.
pub struct GroupAggregate {
    pub updating: Updating,
    pub calls: Vec<Call>,
}

impl Blueprint for GroupAggregate {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let updating = &self.updating;
        // With a TTL, each row's time matters.
        if updating.takes_back(resources) || updating.input.time.is_some() {
            return self.keyed(id, resources, updating, None);
        }
        let (input, mut wanted) = (combine::with_parts(&updating.input), Wanted::default());
        let parts = Some(updating.input.schema.fields().len());
        let keyed = self.keyed(id, resources, &Updating { input: input.clone(), ..updating.clone() }, parts)?;
        let narrow: Vec<_> = self.calls.iter().map(|call| Narrow::of(call, &input.schema)).collect();
        let others = self.calls.iter().zip(0..).filter(|&(_, place)| narrow[place].is_none());
        let aggregates = Aggregate::bind(others, &input, &mut wanted, &updating.shape(input.key_layout()));
        let may_hold = updating.life == Life::Whole && !updating.streams(resources);
        Ok(Combining { input, weight: updating.weight, narrow, aggregates, wanted, may_hold }.before(keyed, resources))
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.updating.input]
    }
}

impl GroupAggregate {
    fn keyed(
        &self,
        id: u64,
        resources: &Resources,
        updating: &Updating,
        parts: Option<usize>,
    ) -> Result<Box<dyn Operator>> {
        let (shape, mut wanted) = (updating.shape(updating.input.key_layout()), updating.wanted());
        let parts = parts.map(|column| wanted.add(column, &DataType::BinaryView));
        let summary = Aggregates {
            aggregates: Aggregate::bind(self.calls.iter().zip(0..), &updating.input, &mut wanted, &shape),
            parts: parts.map(|place| wanted.layout().slot(place)),
            removal: if updating.takes_back(resources) { Removal::Any } else { Removal::Never },
            results: shape.computed(),
            has_no_key: updating.input.keys.is_empty(),
        };
        updating.start(id, resources, wanted, shape, summary)
    }
}

struct Aggregates {
    aggregates: Vec<Aggregate>,
    /// See [`combine::with_parts`].
    parts: Option<Slot>,
    removal: Removal,
    results: Layout,
    has_no_key: bool,
}

#[derive(Serialize, Deserialize)]
struct Accumulators(Box<[Accumulator]>);

impl KeyState for Accumulators {
    fn heap_bytes(&self) -> usize {
        aggregate::heap_bytes(&self.0)
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        aggregate::prefetch(&self.0, hops);
    }
}

impl Summary for Aggregates {
    type State = Accumulators;

    fn empty(&self) -> Accumulators {
        Accumulators(self.aggregates.iter().map(|aggregate| aggregate.empty(self.removal)).collect())
    }

    #[inline]
    fn add(&self, state: &mut Accumulators, row: &[u64], times: i64) {
        let each = self.aggregates.iter().zip(&mut state.0);
        let Some(Cell::Bytes(parts)) = self.parts.and_then(|parts| parts.get(row)) else {
            return each.for_each(|(aggregate, each)| aggregate.add(each, row, times));
        };
        let parts: SmallVec<[Accumulator; 4]> = postcard::from_bytes(parts).expect("this step has just encoded them");
        each.zip(&parts).for_each(|((aggregate, each), part)| aggregate.merge(each, part, times));
    }

    fn write(&self, state: &mut Accumulators, head: &[u64], key: &[u64], out: &mut Output) {
        let mut row = out.emit(&[head, key], &self.results);
        self.aggregates.iter().zip(&mut state.0).for_each(|(aggregate, each)| aggregate.write(each, &mut row));
    }

    fn is_never_empty(&self) -> bool {
        self.has_no_key
    }
}
