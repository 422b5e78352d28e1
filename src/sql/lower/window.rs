//! `GROUP BY` the columns of a window table.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion_expr::Aggregate;
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::window::WindowAggregate;

use super::calls::{self, NO_EVENT_TIME, Written};
use super::facts::{Facts, Role, Stage};
use super::{Lowering, Needs, Outputs, Stream};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};
use crate::sql::functions::windows::WINDOW_COLUMNS;
use crate::sql::scalar::interval_text;

impl Lowering<'_> {
    pub(super) fn window_facts(&self, aggregate: &Aggregate) -> Result<Facts> {
        let input = self.facts(&aggregate.input)?;
        let role = |key| match input.role(&aggregate.input, key) {
            Role::Window { bound, windowing, stage: Stage::Assigned } => {
                Role::Window { bound, windowing, stage: Stage::Closed }
            }
            _ => Role::Plain,
        };
        let roles = aggregate.group_expr.iter().map(role).pad_using(aggregate.schema.fields().len(), |_| Role::Plain);
        Ok(Facts { roles: roles.collect(), timed: true, ..Facts::default() })
    }

    pub(super) fn window_aggregate(&mut self, aggregate: &Aggregate, needs: &Needs) -> Result<Stream> {
        let (schema, grouped) = (aggregate.input.schema(), &aggregate.group_expr);
        let facts = self.facts(&aggregate.input)?;
        let bound_of = |key| match facts.role(&aggregate.input, key) {
            Role::Window { bound, windowing, stage } if stage != Stage::Closed => Some((bound, (windowing, stage))),
            _ => None,
        };
        let bounds = grouped.iter().map(bound_of).collect_vec();
        let windowing = match bounds.iter().flatten().map(|(_, window)| *window).all_equal_value() {
            Ok((windowing, Stage::Assigned)) => windowing,
            Ok(_) => {
                return Err(Problem::near(
                    "DESCRIPTOR",
                    format!("a window must be on the event time: {NO_EVENT_TIME}"),
                ));
            }
            Err(_) => return Err(Problem::near("GROUP", "group by the columns of one window")),
        };
        let keys = grouped.iter().zip(&bounds).filter(|(_, bound)| bound.is_none()).map(|(key, _)| key).collect_vec();
        let needed = needs.columns.range(grouped.len()..).copied().collect_vec();
        let written: Vec<_> = needed
            .iter()
            .map(|&index| Written::grouped(&aggregate.aggr_expr[index - grouped.len()], &aggregate.input, &facts))
            .try_collect()?;
        let mut below = Needs { time: true, ..Needs::default() };
        below.read(keys.iter().copied().chain(written.iter().flat_map(|call| &call.arguments)), schema)?;
        let input = self.lower(&aggregate.input, &below)?;

        let mut outputs = Outputs::default();
        let keys = calls::bind_all(keys, &input, schema, &mut outputs)?;
        let calls: Vec<_> = written.iter().map(|call| call.bind(&input, schema, &mut outputs)).try_collect()?;
        let input = self.calc(&input, None, Vec::new(), outputs, false)?;
        let (rows, time) = (self.schema(&input), input.time.expect("the time was asked for"));
        let mut fields = keys.iter().map(|&key| rows.field(key).clone()).collect_vec();
        fields.extend(WINDOW_COLUMNS.map(|name| rows.field(time).clone().with_name(name)));
        for call in &calls {
            fields.push(calls::result_field(call, &rows)?);
        }

        let (first_bound, mut next_key) = (keys.len(), 0..);
        let mut columns = bounds
            .iter()
            .map(|bound| bound.map_or_else(|| next_key.next(), |(bound, _)| Some(first_bound + bound)))
            .collect_vec();
        columns.resize(aggregate.schema.fields().len(), None);
        needed
            .iter()
            .zip(first_bound + WINDOW_COLUMNS.len()..)
            .for_each(|(&index, place)| columns[index] = Some(place));
        let meaning = format!(
            "window {} {} {keys:?} {time} {}",
            windowing.size,
            windowing.offset,
            calls.iter().map(calls::meaning).join("; ")
        );
        let mut description =
            vec![format!("tumble {} {}", interval_text(windowing.size), calls::keys_text(&keys, &rows))];
        description.extend(calls.iter().map(|call| call.label.clone()).chain(["state: each key's open window".into()]));
        let (grid, schema) = (windowing.grid(rows.field(time).data_type()), Arc::new(Schema::new(fields)));
        let step = WindowAggregate {
            input: KeyedInput { schema: rows, time: Some(time), keys, ties: Vec::new() },
            grid,
            calls,
            schema: schema.clone(),
        };
        Ok(Stream {
            node: self.add(vec![input.node], meaning, schema, Step::operator(step), description),
            columns,
            time: needs.time.then_some(first_bound + 2),
            ties: (0..=first_bound).filter(|_| needs.ties).collect(),
            origin: None,
            weight: None,
        })
    }
}
