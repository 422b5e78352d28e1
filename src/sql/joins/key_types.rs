//! Refuses keys whose types could only be compared by parsing or rounding one of them.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Diagnostic, Result, Spans, plan_datafusion_err};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::{Key, conjuncts};

/// Takes a plan whose types are not yet coerced, so that any cast in it is the user's own.
pub fn check_key_types(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::Join(join) = plan {
            let schemas = [&**join.left.schema(), join.right.schema()];
            join.on.iter().try_for_each(|(left, right)| check([left, right], schemas))?;
            conjuncts(join).iter().try_for_each(|condition| check_across(condition, plan))?;
        }
        if let LogicalPlan::Filter(filter) = plan {
            split_conjunction(&filter.predicate).into_iter().try_for_each(|each| check_across(each, &filter.input))?;
        }
        let [input] = plan.inputs()[..] else { return Ok(TreeNodeRecursion::Continue) };
        plan.apply_expressions(|expression| expression.apply(|node| check_subquery(node, input.schema())))
    })?;
    Ok(())
}

/// Checks a condition that is a key of the join `plan`, or of one below it.
fn check_across(condition: &Expr, plan: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Join(join) = plan else { return Ok(()) };
    let sides = [&*join.left, &*join.right];
    match Key::of(condition, sides) {
        Some(key) => check(key.values.each_ref(), sides.map(|side| &**side.schema())),
        None => sides.into_iter().try_for_each(|side| check_across(condition, side)),
    }
}

fn check_subquery(node: &Expr, schema: &DFSchema) -> Result<TreeNodeRecursion> {
    match node {
        Expr::InSubquery(test) if test.subquery.subquery.schema().fields().len() == 1 => {
            let inner = test.subquery.subquery.schema();
            if test.expr.any_column_refs() {
                check([&test.expr, &Expr::Column(inner.qualified_field(0).into())], [schema, inner])?;
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
            if left.contains_outer() != right.contains_outer() && left.any_column_refs() != right.any_column_refs() =>
        {
            check([left, right], [schema; 2])?;
        }
        _ => {}
    }
    Ok(TreeNodeRecursion::Continue)
}

fn check(values: [&Expr; 2], schemas: [&DFSchema; 2]) -> Result<()> {
    let (left, right) = (values[0].get_type(schemas[0])?, values[1].get_type(schemas[1])?);
    let is_lossy = |from: &DataType, to: &DataType| match to {
        DataType::Float32 => from.is_decimal() || matches!(from, DataType::Int32 | DataType::Int64),
        DataType::Float64 => from.is_decimal() || *from == DataType::Int64,
        _ => from.is_string() && !to.is_string() && !to.is_null(),
    };
    if is_lossy(&left, &right) || is_lossy(&right, &left) {
        let [first, second] = values.map(Expr::human_display);
        let message = format!(
            "the keys `{first}` ({left}) and `{second}` ({right}) have types that cannot be compared exactly: \
             write a CAST"
        );
        let place = Diagnostic::new_error(&message, values[0].spans().and_then(Spans::first));
        return Err(plan_datafusion_err!("{message}").with_diagnostic(place));
    }
    Ok(())
}
