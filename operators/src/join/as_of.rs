//! Gives each left row the latest right row of its key. The left's columns are never copied, and a
//! key keeps one row.

use anyhow::Result;
use arrow::datatypes::SchemaRef;
use samestream_state::{KeyState, NEVER};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{JoinInput, StrictKeys, UNBOUNDED, rounded_up};
use crate::keyed::{Copier, Keyed, KeyedInput, Output, PerKey, Shape, Turn, Wanted};
use crate::packed::{Layout, Slot, time_of};
use crate::score::{Reading, Role};
use crate::time::Time;
use crate::{Blueprint, Operator, Resources};

/// The right comes first, so that a left row sees the right rows of its own instant.
const LEFT: usize = 1;

/// Its inputs are the right, then the left.
#[derive(Clone)]
pub struct AsOfJoin {
    pub left: KeyedInput,
    pub right: JoinInput,
    /// For each key, whether two NULLs are equal.
    pub null_safe: Vec<bool>,
    /// The greatest age of a match.
    pub horizon: Option<i64>,
    /// By how much the left's event time is before the time at which it is joined.
    pub lag: Time,
    /// The left's columns, then the right's.
    pub schema: SchemaRef,
}

impl Blueprint for AsOfJoin {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let shape = Shape::answers(self.schema.clone(), LEFT, self.left.schema.fields().len());
        let (kept, results) = (self.right.wanted().layout(), shape.computed());
        let logic = Lookup {
            keys: StrictKeys::new(&self.left, &self.null_safe),
            copies: (0..kept.columns()).map(|column| (kept.slot(column), results.slot(column))).collect(),
            horizon: self.horizon,
            lag: self.lag,
            results,
        };
        let inputs = vec![(self.right.input.clone(), self.right.wanted()), (self.left.clone(), Wanted::default())];
        Keyed::start(id, resources, inputs, shape, logic)
    }

    fn role(&self) -> Result<Role, &'static str> {
        if self.lag > 0 {
            return Err("may match a row that is later than the event");
        }
        // A tie may be a column that the job orders versions by, and not only one that settles equal rows.
        let reads = self.right.input.ties.iter().map(|(tie, _)| tie).chain(&self.right.columns).copied().collect();
        let right = Reading { input: self.right.input.clone(), reads };
        Ok(Role::Extends(vec![right, Reading { input: self.left.clone(), reads: Vec::new() }]))
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.right.input, &self.left]
    }
}

struct Lookup {
    keys: StrictKeys,
    /// Each column's place in a right row, and in an answer.
    copies: Vec<(Slot, Slot)>,
    horizon: Option<i64>,
    lag: Time,
    results: Layout,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Latest(SmallVec<[u64; 5]>);

impl KeyState for Latest {
    fn heap_bytes(&self) -> usize {
        if self.0.spilled() { 8 * self.0.capacity() } else { 0 }
    }
}

impl PerKey for Lookup {
    type State = Latest;

    const COPY: Option<Copier<Latest>> = Some(Latest::clone);

    fn update(&self, state: &mut Option<Latest>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let (can_match, horizon) = (self.keys.can_match(turn.key), self.horizon.unwrap_or(UNBOUNDED));
        let (known, mut newer) = (state.as_ref().map(|latest| &latest.0[..]), None);
        for arrival in turn.rows {
            if out.side_of(arrival) != LEFT {
                newer = can_match.then_some(arrival.row);
                continue;
            }
            let mut answer = out.answer(arrival, &self.results);
            if let Some(row) = newer.or(known).filter(|row| arrival.time - time_of(row) <= horizon) {
                for &(from, to) in &self.copies {
                    from.get(row).into_iter().for_each(|cell| answer.set(to, cell));
                }
            }
        }
        if let Some(row) = newer {
            let latest = &mut state.get_or_insert_default().0;
            latest.clear();
            latest.extend_from_slice(row);
        }
        Ok(state.as_ref().and_then(|latest| match self.horizon {
            Some(horizon) => Some(rounded_up(time_of(&latest.0) + horizon, horizon)).filter(|&at| at > turn.watermark),
            None => Some(NEVER),
        }))
    }

    fn watermark(&self, input: Time) -> Time {
        input.saturating_sub(self.lag)
    }
}
