//! `RIGHT` and `FULL` joins by `USING` or `NATURAL`. DataFusion gives a shared column the left's
//! value even where there is no left row, so here the two become one column, of neither table.

use datafusion_common::Result;
use datafusion_expr::{Expr, Join, JoinConstraint, LogicalPlan, LogicalPlanBuilder};
use datafusion_functions::core::expr_fn::coalesce;
use datafusion_sql::sqlparser::ast::{self, JoinOperator};

pub fn merges_keys(join: &ast::Join) -> bool {
    use JoinOperator::{FullOuter, Right, RightOuter};
    let (FullOuter(constraint) | Right(constraint) | RightOuter(constraint)) = &join.join_operator else {
        return false;
    };
    matches!(constraint, ast::JoinConstraint::Using(_) | ast::JoinConstraint::Natural)
}

pub fn merged(join: Join) -> Result<LogicalPlan> {
    let merge = |column: datafusion_common::Column| {
        let (name, value) = (column.name.clone(), Expr::Column(column));
        match join.on.iter().find(|(left, right)| [left, right].contains(&&value)) {
            Some((left, right)) if *left == value => {
                Some(coalesce(vec![value, right.clone()]).alias_qualified(Some("USING"), name))
            }
            Some(_) => None,
            None => Some(value),
        }
    };
    let columns: Vec<_> = join.schema.columns().into_iter().filter_map(merge).collect();
    let join = Join { join_constraint: JoinConstraint::On, ..join };
    LogicalPlanBuilder::from(LogicalPlan::Join(join)).project(columns)?.build()
}
