//! Moves each condition around a join to where it first applies: onto one side, or into the join,
//! where it may be a key or a bound on time.

use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Result, plan_err};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, Join, JoinType, LogicalPlan};

use super::subqueries::subquery_of;
use super::{Clause, Key, conjuncts, side_of};

pub fn place_conditions(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Join(join) => place(join, Vec::new()).map(Transformed::yes),
        LogicalPlan::Filter(Filter { predicate, input, .. }) => match &**input {
            LogicalPlan::Join(join) => place(join, split_conjunction_owned(predicate.clone())).map(Transformed::yes),
            _ => Ok(Transformed::no(plan)),
        },
        _ => Ok(Transformed::no(plan)),
    }
}

fn filtered(plan: Arc<LogicalPlan>, conditions: Vec<Expr>) -> Result<Arc<LogicalPlan>> {
    let Some(condition) = conjunction(conditions) else { return Ok(plan) };
    Ok(Arc::new(LogicalPlan::Filter(Filter::try_new(condition, plan)?)))
}

fn is_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

/// Its keys are still within the subquery.
fn lateral(join: &Join, within: Vec<Expr>, after: Vec<Expr>) -> Result<LogicalPlan> {
    let join = LogicalPlan::Join(Join { filter: conjunction(within), ..join.clone() });
    filtered(Arc::new(join), after).map(Arc::unwrap_or_clone)
}

/// `after` are the conditions on the join's results.
fn place(join: &Join, mut after: Vec<Expr>) -> Result<LogicalPlan> {
    let (sides, mut within) = ([&*join.left, &*join.right], conjuncts(join));
    let clause = Clause::take(&mut within);
    let picks_one = clause.as_ref().is_some_and(|(clause, _)| *clause != Clause::Cross);
    if is_lateral(&join.right) {
        return if picks_one { plan_err!("this kind of join cannot be LATERAL") } else { lateral(join, within, after) };
    }
    // For each side, whether its rows may be dropped early by a condition after the join, and within it.
    let (by_after, by_within) = match join.join_type {
        JoinType::Inner if picks_one => ([true, false], [true, false]),
        JoinType::Left if picks_one => ([true, false], [false; 2]),
        JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => ([true; 2], [true; 2]),
        JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => ([true, false], [false, true]),
        JoinType::Right | JoinType::RightAnti | JoinType::RightMark => ([false, true], [true, false]),
        JoinType::Full => ([false; 2], [false; 2]),
    };
    let has_subquery = |condition: &Expr, correlated: bool| {
        let is_one =
            |node: &Expr| subquery_of(node).is_some_and(|inner| !correlated || !inner.outer_ref_columns.is_empty());
        condition.exists(|node| Ok(is_one(node))).unwrap_or(true)
    };
    let [left, right] = [(0, &join.left), (1, &join.right)].map(|(side, plan)| {
        let is_own = |condition: &mut Expr| side_of(condition, sides) == Some(side) && !has_subquery(condition, true);
        let mut own: Vec<_> = within.extract_if(.., |condition| by_within[side] && is_own(condition)).collect();
        own.extend(after.extract_if(.., |condition| by_after[side] && is_own(condition)));
        filtered(plan.clone(), own)
    });
    if join.join_type == JoinType::Inner && !picks_one {
        let stays_out = |condition: &Expr| condition.contains_outer() || has_subquery(condition, false);
        (after, within) = within.into_iter().chain(after).partition(stays_out);
    }
    if clause.is_none() && join.on.is_empty() && !within.iter().any(|condition| Key::of(condition, sides).is_some()) {
        let name = join.right.schema().iter().find_map(|(table, _)| table);
        return plan_err!(
            "the join{} has no key, so each row would meet all rows of the other side: add an equality between the \
             sides, or write CROSS JOIN and put the condition in WHERE",
            name.map(|name| format!(" with `{name}`")).unwrap_or_default()
        );
    }
    let filter = conjunction(within.into_iter().chain(clause.map(|(clause, arguments)| clause.call(arguments))));
    let join = Join { left: left?, right: right?, filter, ..join.clone() };
    filtered(Arc::new(LogicalPlan::Join(join)), after).map(Arc::unwrap_or_clone)
}
