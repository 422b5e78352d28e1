//! A join's results have the event time of its left side. So where a `SELECT` shows only the right
//! side's time, the sides of an inner join change places.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{Column, ExprSchema, Result};
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, Projection, build_join_schema};

use super::{Clause, conjuncts};

pub fn by_shown_time(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Projection(Projection { expr, input, schema, .. }) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, .. }) = &**input else {
        return Ok(Transformed::no(plan));
    };
    let conditions = conjuncts(join);
    let shown: Vec<_> = expr.iter().map(|value| value.clone().unalias()).collect();
    let shows_time = |side: &LogicalPlan| {
        let is_time = |column: &Column| matches!(side.schema().data_type(column), Ok(DataType::Timestamp(..)));
        let mut compared = conditions.iter().flat_map(Expr::column_refs);
        compared.any(|column| is_time(column) && shown.iter().any(|value| value.try_as_col() == Some(column)))
    };
    let picks_one = conditions.iter().filter_map(Clause::called_by).any(|(clause, _)| clause != Clause::Cross);
    if picks_one || shows_time(&join.left) || !shows_time(&join.right) {
        return Ok(Transformed::no(plan));
    }
    let swapped = LogicalPlan::Join(Join {
        left: join.right.clone(),
        right: join.left.clone(),
        on: join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect(),
        schema: build_join_schema(join.right.schema(), join.left.schema(), &JoinType::Inner)?.into(),
        ..join.clone()
    });
    let projection = Projection::try_new_with_schema(expr.clone(), swapped.into(), schema.clone())?;
    Ok(Transformed::yes(LogicalPlan::Projection(projection)))
}
