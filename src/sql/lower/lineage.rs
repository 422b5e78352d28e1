//! Follows a column back to where it was made.

use datafusion_expr::{Expr, LogicalPlan};

use crate::sql::as_table;
use crate::sql::functions::windows::{WINDOW_COLUMNS, WindowBound};

/// The place in `plan` of an expression that is a plain column.
pub fn index_in(plan: &LogicalPlan, expression: &Expr) -> Option<usize> {
    match expression {
        Expr::Alias(alias) => index_in(plan, &alias.expr),
        other => plan.schema().maybe_index_of_column(other.try_as_col()?),
    }
}

/// The plan that makes a column, and its place there.
fn source_of(plan: &LogicalPlan, index: usize) -> (&LogicalPlan, usize) {
    let passed = match plan {
        LogicalPlan::Projection(projection) => {
            index_in(&projection.input, &projection.expr[index]).map(|index| (&projection.input, index))
        }
        LogicalPlan::Filter(filter) => Some((&filter.input, index)),
        LogicalPlan::SubqueryAlias(alias) => Some((&alias.input, index)),
        LogicalPlan::Window(window) => (index < window.input.schema().fields().len()).then_some((&window.input, index)),
        _ => None,
    };
    passed.map_or((plan, index), |(input, index)| source_of(input, index))
}

/// Whether the plan's watermark speaks of this column.
pub fn is_event_time(plan: &LogicalPlan, expression: &Expr) -> bool {
    match index_in(plan, expression).map(|index| source_of(plan, index)) {
        Some((LogicalPlan::TableScan(scan), index)) => {
            as_table(&scan.source).and_then(|table| table.watermark).is_some_and(|(time, _)| time == index)
        }
        Some((LogicalPlan::Aggregate(aggregate), index)) => {
            let window = aggregate.group_expr.get(index).and_then(|key| window_of(&aggregate.input, key));
            window.is_some_and(|(bound, _)| WINDOW_COLUMNS[bound.bound] == "window_time")
        }
        _ => false,
    }
}

/// If the column comes from a window table: which bound it is, and whether of the event time.
pub fn window_of<'a>(plan: &'a LogicalPlan, expression: &Expr) -> Option<(&'a WindowBound, bool)> {
    let (LogicalPlan::Projection(projection), index) = source_of(plan, index_in(plan, expression)?) else {
        return None;
    };
    let Expr::Alias(alias) = &projection.expr[index] else { return None };
    let Expr::ScalarFunction(call) = &*alias.expr else { return None };
    Some((call.func.inner().downcast_ref()?, is_event_time(&projection.input, &call.args[0])))
}
