//! `GROUP BY` with no open window, and `DISTINCT`.

use anyhow::Result;
use samestream_state::KeyState;
use serde::{Deserialize, Serialize};

use super::{Summary, Updating};
use crate::aggregate::{self, Accumulator, Aggregate, Call, Removal};
use crate::keyed::Output;
use crate::packed::Layout;
use crate::{Blueprint, Operator, Resources};

/// Gives the keys, then one column for each call. With no keys, the input must bring a row, which
/// may have the weight 0, for there to be a result.
pub struct GroupAggregate {
    pub updating: Updating,
    pub calls: Vec<Call>,
}

impl Blueprint for GroupAggregate {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let (updating, input) = (&self.updating, &self.updating.input);
        let (shape, mut wanted) = (updating.shape(input.key_layout()), updating.wanted());
        let summary = Aggregates {
            aggregates: Aggregate::bind(self.calls.iter().zip(0..), input, &mut wanted, &shape),
            removal: if updating.takes_back(resources) { Removal::Any } else { Removal::Never },
            results: shape.computed(),
            has_no_key: input.keys.is_empty(),
        };
        updating.start(id, resources, wanted, shape, summary)
    }
}

struct Aggregates {
    aggregates: Vec<Aggregate>,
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
}

impl Summary for Aggregates {
    type State = Accumulators;

    fn empty(&self) -> Accumulators {
        Accumulators(self.aggregates.iter().map(|aggregate| aggregate.empty(self.removal)).collect())
    }

    #[inline]
    fn add(&self, state: &mut Accumulators, row: &[u64], times: i64) {
        self.aggregates.iter().zip(&mut state.0).for_each(|(aggregate, each)| aggregate.add(each, row, times));
    }

    fn write(&self, state: &mut Accumulators, head: &[u64], key: &[u64], out: &mut Output) {
        let mut row = out.emit(&[head, key], &self.results);
        self.aggregates.iter().zip(&mut state.0).for_each(|(aggregate, each)| aggregate.write(each, &mut row));
    }

    fn is_never_empty(&self) -> bool {
        self.has_no_key
    }
}
