//! Passes rows on so that each key's come in the order of their event times, and then of their ties.
//! A sink that keeps a key's last row then ends with the same one, however the rows arrived.

use std::sync::Arc;

use anyhow::Result;
use samestream_state::KeyState;
use serde::{Deserialize, Serialize};

use crate::keyed::{Keyed, Output, PerKey, Shape, Turn, Wanted};
use crate::packed::Layout;
use crate::score::Role;
use crate::time::Time;
use crate::{Blueprint, KeyedInput, Operator, Resources};

pub struct InOrder {
    pub input: KeyedInput,
    /// Those to pass on, none of them twice.
    pub columns: Vec<usize>,
}

impl Blueprint for InOrder {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let mut wanted = Wanted::default();
        for &column in &self.columns {
            wanted.add(column, self.input.data_type(column));
        }
        let shape = Shape::rows(Arc::new(self.input.schema.project(&self.columns)?), vec![wanted.layout()]);
        let logic = Pass { computed: shape.computed() };
        Keyed::start(id, resources, vec![(self.input.clone(), wanted)], shape, logic)
    }

    fn role(&self) -> Result<Role, &'static str> {
        Ok(Role::Picks(self.columns.clone()))
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.input]
    }
}

struct Pass {
    computed: Layout,
}

#[derive(Serialize, Deserialize)]
struct Nothing;

impl KeyState for Nothing {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl PerKey for Pass {
    type State = Nothing;

    fn update(&self, _: &mut Option<Nothing>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        for arrival in turn.rows {
            out.emit(&[arrival.row], &self.computed);
        }
        Ok(None)
    }
}
