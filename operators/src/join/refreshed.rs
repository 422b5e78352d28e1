//! Joins each left row to the version of a reference table that was in force at its time.
//!
//! A version comes as the right rows of one instant: all of its own, and those of the version before with
//! a negative weight. So a key hears of every version that changes it, and keeps only the rows in force.

use anyhow::Result;
use samestream_state::{KeyState, NEVER, rows_in};
use serde::{Deserialize, Serialize};

use super::Join;
use super::pairing::Pairing;
use crate::keyed::{Keyed, Output, PerKey, Shape, Turn};
use crate::packed::{Slot, int_of};
use crate::score::Role;
use crate::time::Time;
use crate::{Blueprint, KeyedInput, Operator, Resources};

/// Its inputs are the right, then the left, so that a version applies to the left rows of its own instant.
pub struct RefreshedJoin(pub Join);

impl Blueprint for RefreshedJoin {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let Join { sides, schema, .. } = &self.0;
        let layouts = sides.each_ref().map(|side| side.wanted().layout());
        let inputs = sides.iter().rev().map(|side| (side.input.clone(), side.wanted())).collect();
        let shape = Shape::rows(schema.clone(), layouts.to_vec());
        let weight = layouts[1].slot(sides[1].weight.expect("versions have weights"));
        let logic = Versions { pairing: Pairing::new(&self.0, layouts, &shape)?, weight };
        Keyed::start(id, resources, inputs, shape, logic)
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        self.0.sides.iter().rev().map(|side| &side.input).collect()
    }

    fn role(&self) -> Result<Role, &'static str> {
        Err("joins a table with a 'refresh-interval': for a table that changes, use a temporal join")
    }
}

struct Versions {
    pairing: Pairing,
    weight: Slot,
}

#[derive(Default, Serialize, Deserialize)]
struct InForce {
    since: Time,
    /// Packed, one after another.
    rows: Vec<u64>,
}

impl KeyState for InForce {
    fn heap_bytes(&self) -> usize {
        8 * self.rows.capacity()
    }
}

impl Versions {
    fn join(&self, left: &[u64], rights: &[u64], out: &mut Output) -> Result<()> {
        let (pairing, mut has_match) = (&self.pairing, false);
        let mut verdicts = Vec::new();
        if pairing.has_condition() {
            verdicts = pairing.test(0, left, &rows_in(rights).collect::<Vec<_>>(), Some(out))?;
        }
        for (_, right) in rows_in(rights).enumerate().filter(|(place, _)| verdicts.get(*place) != Some(&false)) {
            has_match = true;
            if !pairing.kind.gives_pairs() {
                break;
            }
            pairing.emit(Pairing::pair(0, left, right), 1, out);
        }
        if let Some(result) = pairing.alone(0, left, has_match) {
            pairing.emit(result, 1, out);
        }
        Ok(())
    }
}

impl PerKey for Versions {
    type State = InForce;

    fn update(&self, state: &mut Option<InForce>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let (held, can_match) = (state.get_or_insert_default(), self.pairing.keys.can_match(turn.key));
        for arrival in turn.rows {
            if out.side_of(arrival) == 1 {
                self.join(arrival.row, &held.rows, out)?;
                continue;
            }
            if std::mem::replace(&mut held.since, arrival.time) != arrival.time {
                held.rows.clear();
            }
            if can_match && int_of(self.weight.word(arrival.row)) > 0 {
                held.rows.extend_from_slice(arrival.row);
            }
        }
        Ok((!held.rows.is_empty()).then_some(NEVER))
    }
}
