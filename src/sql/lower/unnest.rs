//! `UNNEST`, in `FROM` or in `SELECT`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_expr::Unnest;
use itertools::Itertools;
use samestream_operators::unnest;

use super::facts::{Facts, Role};
use super::{Lowering, Needs, Stream, reach};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};
use crate::sql::scalar::usual_type;

/// The input columns that are unnested.
fn arrays_of(unnest: &Unnest) -> Result<Vec<usize>> {
    if !unnest.struct_type_columns.is_empty() || unnest.list_type_columns.iter().any(|(_, list)| list.depth > 1) {
        return Err(Problem::near("UNNEST", "UNNEST opens one level of an array: use CROSS JOIN UNNEST for each"));
    }
    Ok(unnest.list_type_columns.iter().map(|(index, _)| *index).collect())
}

impl Lowering<'_> {
    pub(super) fn unnest_facts(&self, unnest: &Unnest) -> Result<Facts> {
        let (input, arrays) = (self.facts(&unnest.input)?, arrays_of(unnest)?);
        let role = |index: &usize| if arrays.contains(index) { Role::Plain } else { input.roles[*index] };
        Ok(Facts { roles: unnest.dependency_indices.iter().map(role).collect(), ..Facts::clone(&input) })
    }

    pub(super) fn unnest(&mut self, unnest: &Unnest, needs: &Needs) -> Result<Stream> {
        let (opened, sources) = (arrays_of(unnest)?, &unnest.dependency_indices);
        let needed = needs.columns.iter().map(|&index| sources[index]).collect_vec();
        let below = Needs { columns: needed.iter().chain(&opened).copied().collect(), ..needs.clone() };
        let input = self.lower(&unnest.input, &below)?;
        let (rows, place) = (self.schema(&input), |index: &usize| input.columns[*index].expect("it was asked for"));

        let hidden = input.ties.iter().chain(&input.time).chain(&input.weight).chain(&input.origin).copied();
        let kept =
            needed.iter().filter(|index| !opened.contains(index)).map(place).chain(hidden).unique().collect_vec();
        let arrays = opened.iter().map(place).collect_vec();
        let mut fields = kept.iter().map(|&column| rows.field(column).clone()).collect_vec();
        for array in arrays.iter().map(|&column| rows.field(column)) {
            let DataType::List(item) = array.data_type() else {
                return Err(Problem::near("UNNEST", format!("UNNEST cannot take {}", array.data_type())));
            };
            let data_type = usual_type(item.data_type()).unwrap_or_else(|| item.data_type().clone());
            fields.push(Field::new(array.name(), data_type, true));
        }
        fields.push(Field::new("place", DataType::Int32, true));

        let (outer, schema) = (unnest.options.expand_empty_as_null(), Arc::new(Schema::new(fields)));
        let moved = |column: usize| kept.iter().position(|&known| known == column);
        let column = |source: &usize| match opened.iter().position(|array| array == source) {
            Some(array) => Some(kept.len() + array),
            None => moved(input.columns[*source]?),
        };
        let meaning = format!("unnest {arrays:?} keep {kept:?} {outer}");
        let headline = format!("unnest {}", arrays.iter().map(|&column| rows.field(column).name()).join(", "));
        let step = Step::operator(unnest::Unnest { kept: kept.clone(), arrays, outer, schema: schema.clone() });
        // The array is among the ties already, so the item's place settles the rest.
        let last_tie = needs.ties.then_some(schema.fields().len() - 1);
        Ok(Stream {
            node: self.add_reaching(vec![reach::SAME_TIME], vec![input.node], meaning, schema, step, vec![headline]),
            columns: sources.iter().map(column).collect(),
            time: input.time.and_then(moved),
            ties: input.ties.iter().copied().filter_map(moved).chain(last_tie).collect(),
            origin: input.origin.and_then(moved),
            weight: input.weight.and_then(moved),
        })
    }
}
