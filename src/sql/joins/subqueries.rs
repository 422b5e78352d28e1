//! Turns `IN`, `EXISTS`, `ANY`, `ALL`, `LATERAL` and scalar subqueries into joins.

use std::sync::Arc;

use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{ScalarValue, plan_err};
use datafusion_expr::{BinaryExpr, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery, ident, lit, when};
use datafusion_optimizer::decorrelate_lateral_join::DecorrelateLateralJoin;
use datafusion_optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion_optimizer::rewrite_set_comparison::RewriteSetComparison;
use datafusion_optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion_optimizer::{Optimizer, OptimizerContext};

use super::conjuncts;
use crate::sql::error::Result;
use crate::sql::scalar::Compiler;

pub fn subquery_of(node: &Expr) -> Option<&Subquery> {
    match node {
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        Expr::ScalarSubquery(subquery) => Some(subquery),
        _ => None,
    }
}

pub fn as_joins(plan: LogicalPlan, compiler: &Compiler) -> Result<LogicalPlan> {
    let mut has_any = false;
    plan.apply_with_subqueries(|plan| {
        has_any |= matches!(plan, LogicalPlan::Subquery(_));
        plan.apply_expressions(|expression| expression.apply(check_single_row))
    })?;
    if !has_any {
        return Ok(plan);
    }
    let mut config = ConfigOptions::clone(&compiler.config);
    config.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(RewriteSetComparison::new()),
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ScalarSubqueryToJoin::new()),
        Arc::new(DecorrelateLateralJoin::new()),
    ]);
    let plan = optimizer.optimize(plan, &OptimizerContext::new_with_config_options(Arc::new(config)), |_, _| {})?;
    let plan = plan.transform_up(|plan| match plan {
        LogicalPlan::Join(join) if join.null_aware => with_unknowns(&join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    Ok(plan.data()?)
}

/// A join would repeat a row for each further value. DataFusion checks the correlated ones.
fn check_single_row(node: &Expr) -> datafusion_common::Result<TreeNodeRecursion> {
    match node {
        Expr::ScalarSubquery(inner)
            if inner.outer_ref_columns.is_empty() && inner.subquery.max_rows().is_none_or(|rows| rows > 1) =>
        {
            plan_err!("a subquery that stands for a value must be sure to give one row: aggregate it, or add LIMIT 1")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

/// Spells out `x IN (SELECT y …)` where unknown differs from false. It is true if some `y` is equal,
/// and else unknown if some `y` is NULL, or if `x` is NULL and there is any `y`.
fn with_unknowns(join: &Join) -> datafusion_common::Result<LogicalPlan> {
    let conditions = conjuncts(join);
    let (Some((equal @ Expr::BinaryExpr(BinaryExpr { left: x, right: y, .. }), scope)), 0 | 1) =
        (conditions.split_first(), join.null_aware_value_keys)
    else {
        return plan_err!("NOT IN compares one column: for several, use NOT EXISTS");
    };
    let mut shown: Vec<_> = join.left.schema().columns().into_iter().map(Expr::Column).collect();
    let tests = [("$equal", equal.clone()), ("$null_in", y.clone().is_null()), ("$null_out", x.clone().is_null())];
    let (mut plan, width) = (LogicalPlanBuilder::from(join.left.clone()), shown.len());
    for (name, test) in tests {
        plan = plan.join_on(LogicalPlan::clone(&join.right), join.join_type, scope.iter().cloned().chain([test]))?;
        if join.join_type == JoinType::LeftMark {
            let mark = Expr::Column(plan.schema().qualified_field(shown.len()).into());
            plan = plan.project(shown.iter().cloned().chain([mark.alias(name)]))?;
            shown.push(ident(name));
        }
    }
    if let [equal, null_in, null_out] = &shown.split_off(width)[..] {
        let (table, mark) = join.schema.qualified_field(width);
        let truth = when(equal.clone(), lit(true))
            .when(null_in.clone().or(null_out.clone()), lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))?;
        plan = plan.project(shown.into_iter().chain([truth.alias_qualified(table.cloned(), mark.name())]))?;
    }
    plan.build()
}
