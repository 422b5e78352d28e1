//! Brings every way to write a join or a subquery into the one form that lowering knows: a plain
//! join, with all that relates its sides in its own condition.

mod key_types;
mod orient;
mod placing;
mod subqueries;
mod using;
mod versions;
mod written;

use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator};
use itertools::Itertools;

use super::error::Result;
use super::scalar::Compiler;
pub use key_types::check_key_types;
pub(crate) use written::{Clause, WrittenJoins};

pub fn normalize(plan: &LogicalPlan, compiler: &Compiler) -> Result<LogicalPlan> {
    let plan = plan.clone().transform_down_with_subqueries(placing::place_conditions).data()?;
    let plan = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Join(join) => versions::look_up(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    let plan = subqueries::as_joins(plan.data()?, compiler)?;
    Ok(plan.transform_up(orient::by_shown_time).data()?)
}

/// The parts of a join's condition, apart from the keys that `USING` names.
pub fn conjuncts(join: &Join) -> Vec<Expr> {
    join.filter.iter().cloned().flat_map(split_conjunction_owned).collect()
}

/// The only side whose columns an expression reads.
pub fn side_of(expression: &Expr, sides: [&LogicalPlan; 2]) -> Option<usize> {
    let side = |column| sides.iter().position(|side| side.schema().has_column(column));
    expression.column_refs().into_iter().map(side).all_equal_value().ok()?.filter(|_| !expression.contains_outer())
}

/// A value of each side that must be equal.
#[derive(Clone)]
pub struct Key {
    pub values: [Expr; 2],
    /// Whether two NULLs are equal.
    pub null_safe: bool,
}

impl Key {
    pub fn of(condition: &Expr, sides: [&LogicalPlan; 2]) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) =
            condition
        else {
            return None;
        };
        let values = match (side_of(left, sides)?, side_of(right, sides)?) {
            (0, 1) => [left, right],
            (1, 0) => [right, left],
            _ => return None,
        };
        Some(Self { values: values.map(|value| Expr::clone(value)), null_safe: *op != Operator::Eq })
    }
}
