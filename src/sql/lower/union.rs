//! `UNION ALL`, `VALUES`, and a `SELECT` with no table.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion_common::{DataFusionError, ScalarValue};
use datafusion_expr::{Expr, LogicalPlan, cast, lit};
use itertools::Itertools;
use samestream_operators::union::{Constant, Union};
use samestream_operators::updating::{Emission, GroupAggregate, Life, Updating};
use samestream_operators::{KeyedInput, WEIGHT};

use super::facts::{Facts, Role};
use super::{Lowering, Needs, Stream, reach};
use crate::graph::{ORIGIN, Step};
use crate::sql::error::{Problem, Result};
use crate::sql::scalar::{column, place_of, usual_type};

fn is_fine(time: &Field) -> bool {
    matches!(time.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _))
}

impl Lowering<'_> {
    pub(super) fn union_facts(&self, union: &datafusion_expr::Union) -> Result<Facts> {
        let inputs: Vec<_> = union.inputs.iter().map(|input| self.facts(input)).try_collect()?;
        let timed = inputs.iter().all(|facts| facts.timed);
        let roles: Vec<_> = union.inputs.iter().map(|input| self.branch_roles(input)).try_collect()?;
        let role = |index: usize| {
            let mut each = roles.iter().map(|roles| roles[index]);
            let shared = each.clone().all_equal_value().ok();
            shared.or(each.all(Role::is_event_time).then_some(Role::EventTime)).filter(|_| timed)
        };
        Ok(Facts {
            roles: (0..union.schema.fields().len()).map(|index| role(index).unwrap_or(Role::Plain)).collect(),
            timed,
            updating: inputs.iter().any(|facts| facts.updating),
            reference: inputs.iter().all(|facts| facts.reference),
        })
    }

    /// An event time stays one when it is cast to another branch's finer unit.
    fn branch_roles(&self, branch: &LogicalPlan) -> Result<Vec<Role>> {
        let mut roles = self.facts(branch)?.roles.clone();
        let LogicalPlan::Projection(projection) = branch else { return Ok(roles) };
        let below = self.facts(&projection.input)?;
        for (role, value) in roles.iter_mut().zip(&projection.expr) {
            if let Expr::Cast(cast) = value.clone().unalias_nested().data
                && is_fine(&cast.field)
                && below.is_event_time(&projection.input, &cast.expr)
            {
                *role = Role::EventTime;
            }
        }
        Ok(roles)
    }

    pub(super) fn union(&mut self, union: &datafusion_expr::Union, needs: &Needs) -> Result<Stream> {
        let below = Needs { ties: false, ..needs.clone() };
        let inputs: Vec<_> = union.inputs.iter().map(|input| self.lower(input, &below)).try_collect()?;
        let field_of = |stream: &Stream, place: usize| self.schema(stream).field(place).clone();
        let shown = |stream: &Stream, index: usize| stream.columns[index].expect("the column was asked for");
        let mut fields =
            needs.columns.iter().map(|&index| field_of(&inputs[0], shown(&inputs[0], index))).collect_vec();
        let mut add = |field: Option<Field>| {
            fields.push(field?);
            Some(fields.len() - 1)
        };
        let times: Option<Vec<_>> = inputs.iter().map(|input| Some(field_of(input, input.time?))).collect();
        let roles = self.union_facts(union)?.roles;
        let shown_times = union.schema.fields().iter().zip(roles).filter(|(_, role)| *role == Role::EventTime);
        let shown_times = shown_times.map(|(field, _)| Field::new(field.name(), field.data_type().clone(), true));
        let time = add(times.and_then(|times| times.into_iter().chain(shown_times).max_by_key(is_fine)));
        let updates = inputs.iter().any(|input| input.weight.is_some());
        let weight = add(updates.then(|| Field::new(WEIGHT, DataType::Int64, true)));
        let has_origins = inputs.iter().all(|input| input.origin.is_some());
        let origin = add(has_origins.then(|| Field::new(ORIGIN, DataType::UInt64, true)));

        let mut branches = Vec::new();
        for input in &inputs {
            let values = needs.columns.iter().map(|&index| column(shown(input, index)));
            let values = values
                .chain(time.and(input.time).map(column))
                .chain(weight.map(|_| input.weight.map_or(lit(1i64), column)))
                .chain(origin.and(input.origin).map(column));
            let rows = self.schema(input);
            let conformed = values.zip(&fields).map(|(value, field)| {
                let place = place_of(&value);
                let differs = place.is_some_and(|place| rows.field(place).data_type() != field.data_type());
                Some((field.name().clone(), if differs { cast(value, field.data_type().clone()) } else { value }))
            });
            let branch = self.project(input, None, conformed.collect())?;
            branches.push((branch.node, branch.columns.into_iter().flatten().collect()));
        }
        let mut columns = vec![None; union.schema.fields().len()];
        needs.columns.iter().enumerate().for_each(|(place, &index)| columns[index] = Some(place));
        Ok(Stream {
            node: self.concatenate(branches, Arc::new(Schema::new(fields))),
            columns,
            time,
            ties: (0..needs.columns.len()).chain(time).filter(|_| needs.ties).collect(),
            origin,
            weight,
        })
    }

    /// Takes nodes, each with its column for each of `schema`.
    pub(super) fn concatenate(&mut self, branches: Vec<(usize, Vec<usize>)>, schema: SchemaRef) -> usize {
        let (nodes, columns): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        let (meaning, step) = (format!("union {columns:?}"), Union { columns, schema: schema.clone() });
        self.add_reaching(
            vec![reach::SAME_TIME; nodes.len()],
            nodes,
            meaning,
            schema,
            Step::operator(step),
            vec!["union".into()],
        )
    }

    pub(super) fn constant(&mut self, meaning: String, rows: RecordBatch, headline: &str) -> usize {
        self.add(Vec::new(), meaning, rows.schema(), Step::operator(Constant(vec![rows])), vec![headline.into()])
    }

    pub(super) fn values(&mut self, plan: &LogicalPlan, rows: &[Vec<Expr>], needs: &Needs) -> Result<Stream> {
        let mut columns: Vec<(&str, ArrayRef)> = Vec::new();
        for (index, field) in plan.schema().fields().iter().enumerate() {
            let data_type = usual_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
            let value = |row: &Vec<Expr>| {
                let value = self.compiler.constant(&cast(row[index].clone(), data_type.clone()));
                value.ok_or_else(|| Problem::near("VALUES", format!("cannot compute {}", row[index].human_display())))
            };
            let values: Vec<_> = rows.iter().map(value).try_collect()?;
            let empty = arrow::array::new_empty_array(&data_type);
            columns.push((field.name(), if rows.is_empty() { empty } else { ScalarValue::iter_to_array(values)? }));
        }
        // Numbered, so that a distinct step tells equal rows from those that a restart repeats.
        columns.push(("row", Arc::new(Int64Array::from_iter_values(0..rows.len() as i64))));
        let nullable = columns.into_iter().map(|(name, column)| (name, column, true));
        let batch = RecordBatch::try_from_iter_with_nullable(nullable).map_err(DataFusionError::from)?;
        let (schema, width) = (batch.schema(), batch.num_columns() - 1);
        let types = schema.fields().iter().map(|field| field.data_type()).join(", ");
        let meaning = format!("values {types} {}", rows.iter().map(|row| row.iter().join(", ")).join("; "));
        let constant = self.constant(meaning, batch, "values");
        let input = KeyedInput { schema: schema.clone(), time: None, keys: (0..=width).collect(), ties: Vec::new() };
        let (emission, life) = (Emission::Early, Life::Whole);
        let updating = Updating { input, weight: None, only_adds: true, emission, life, schema: schema.clone() };
        let once = Step::operator(GroupAggregate { updating, calls: Vec::new() });
        Ok(Stream {
            node: self.add(vec![constant], "once".into(), schema, once, vec!["give each row once".into()]),
            columns: (0..width).map(Some).collect(),
            time: None,
            ties: (0..width).filter(|_| needs.ties).collect(),
            origin: None,
            weight: None,
        })
    }
}
