//! `CROSS JOIN UNNEST(…)`. It is no join, but a step on the rows to its left, so those are first put in
//! brackets with it, where a relation planner sees both.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion_common::{Column, NullHandling, Result, TableReference, UnnestOptions};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion_functions::core::expr_fn::get_field;
use datafusion_functions_nested::length::array_length;
use datafusion_functions_nested::map_entries::map_entries;
use datafusion_functions_nested::range::gen_series;
use datafusion_sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, TableFactor, TableWithJoins, VisitorMut,
};
use itertools::Itertools;

use super::windows::wrong;

fn is_unnest(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::UNNEST { .. })
}

fn bracketed(tables: TableWithJoins) -> TableFactor {
    TableFactor::NestedJoin { table_with_joins: Box::new(tables), alias: None }
}

fn bracket_each(TableWithJoins { relation, joins }: TableWithJoins) -> TableWithJoins {
    joins.into_iter().fold(TableWithJoins { relation, joins: Vec::new() }, |mut left, join| {
        let closes = is_unnest(&join.relation);
        left.joins.push(join);
        if closes { TableWithJoins { relation: bracketed(left), joins: Vec::new() } } else { left }
    })
}

#[derive(Debug)]
pub struct Unnests;

impl VisitorMut for Unnests {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        let mut from = Vec::<TableWithJoins>::new();
        for next in select.from.drain(..) {
            match from.last_mut().filter(|_| is_unnest(&next.relation)) {
                Some(left) => {
                    let join_operator = JoinOperator::CrossJoin(JoinConstraint::None);
                    left.joins.push(Join { relation: next.relation, global: false, join_operator });
                    left.joins.extend(next.joins);
                }
                None => from.push(next),
            }
        }
        select.from = from.into_iter().map(bracket_each).collect();
        ControlFlow::Continue(())
    }
}

impl RelationPlanner for Unnests {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (plan, alias) = match relation {
            TableFactor::UNNEST { .. } => {
                (unnest(LogicalPlanBuilder::empty(true).build()?, &relation, false, context)?, None)
            }
            TableFactor::NestedJoin { mut table_with_joins, alias } => {
                let Some(join) = table_with_joins.joins.pop_if(|join| is_unnest(&join.relation)) else {
                    return Ok(RelationPlanning::Original(Box::new(TableFactor::NestedJoin {
                        table_with_joins,
                        alias,
                    })));
                };
                (joined(context.plan(bracketed(*table_with_joins))?, &join, context)?, alias)
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

fn joined(left: LogicalPlan, join: &Join, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    use JoinOperator::{CrossJoin, Inner, Left, LeftOuter};
    match &join.join_operator {
        CrossJoin(JoinConstraint::None) => unnest(left, &join.relation, false, context),
        JoinOperator::Join(JoinConstraint::On(condition)) | Inner(JoinConstraint::On(condition)) => {
            let plan = unnest(left, &join.relation, false, context)?;
            let condition = context.sql_to_expr(condition.clone(), plan.schema())?;
            LogicalPlanBuilder::from(plan).filter(condition)?.build()
        }
        Left(JoinConstraint::On(ast::Expr::Value(on))) | LeftOuter(JoinConstraint::On(ast::Expr::Value(on)))
            if on.value == ast::Value::Boolean(true) =>
        {
            unnest(left, &join.relation, true, context)
        }
        _ => Err(wrong(
            &join.relation,
            "write CROSS JOIN UNNEST(…), JOIN UNNEST(…) ON …, or LEFT JOIN UNNEST(…) ON TRUE",
        )),
    }
}

fn unnest(
    left: LogicalPlan,
    factor: &TableFactor,
    outer: bool,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } = factor else {
        return Err(wrong(factor, "write WITH ORDINALITY, which counts from 1"));
    };
    // Each array gets a hidden column, from whose item the named ones are computed.
    let hidden = |index: usize| Column::new_unqualified(format!("$unnest{index}"));
    let (mut arrays, mut items, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for written in array_exprs {
        let mut array = context.sql_to_expr(written.clone(), left.schema())?;
        if let DataType::Map(..) = array.get_type(left.schema())? {
            array = map_entries(array);
        }
        let DataType::List(item) = array.get_type(left.schema())? else {
            return Err(wrong(written, "UNNEST takes an array or a map"));
        };
        let value = Expr::Column(hidden(arrays.len()));
        let name = alias
            .as_ref()
            .filter(|_| array_exprs.len() == 1)
            .map_or(written.to_string(), |alias| alias.name.value.clone());
        match item.data_type() {
            DataType::Struct(own) => {
                fields.extend(
                    own.iter().map(|field| (field.name().clone(), get_field(value.clone(), field.name().as_str()))),
                );
            }
            _ => fields.push((name.clone(), value.clone())),
        }
        items.push((name, value));
        arrays.push(array);
    }
    if *with_ordinality {
        let [array] = &arrays[..] else { return Err(wrong(factor, "WITH ORDINALITY takes one array")) };
        arrays.push(gen_series(lit(1i64), cast(array_length(array.clone()), DataType::Int64), lit(1i64)));
        let ordinality = ("ordinality".to_owned(), cast(Expr::Column(hidden(1)), DataType::Int32));
        items.push(ordinality.clone());
        fields.push(ordinality);
    }
    let names = alias.iter().flat_map(|alias| &alias.columns).map(|column| column.name.value.clone()).collect_vec();
    let columns = match names.len() {
        0 => fields,
        count if count == fields.len() => names.into_iter().zip(fields.into_iter().map(|(_, value)| value)).collect(),
        count if count == items.len() => names.into_iter().zip(items.into_iter().map(|(_, value)| value)).collect(),
        count => return Err(wrong(factor, &format!("UNNEST gives {} columns, but {count} are named", fields.len()))),
    };
    let qualifier = alias.as_ref().map(|alias| TableReference::bare(alias.name.value.as_str()));
    let named = columns.into_iter().map(|(name, value)| value.alias_qualified(qualifier.clone(), name));
    let kept = left.schema().columns().into_iter().map(Expr::Column).collect_vec();
    let opened = (0..arrays.len()).map(hidden).collect_vec();
    let arrays = arrays.into_iter().zip(&opened).map(|(array, column)| array.alias(column.name())).collect_vec();
    let nulls = if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    LogicalPlanBuilder::from(left)
        .project([kept.clone(), arrays].concat())?
        .unnest_columns_with_options(opened, UnnestOptions::new().with_null_handling(nulls))?
        .project(kept.into_iter().chain(named))?
        .build()
}
