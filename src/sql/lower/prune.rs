//! Finds the conditions that stand right above a table, by which its files may be skipped.

use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, Filter, LogicalPlan, TableScan};

/// Conditions on a scan's own columns, all of which its rows must meet.
pub struct Pushed {
    scan: *const TableScan,
    conditions: Vec<Expr>,
}

impl Pushed {
    /// `outer` comes from the filters further up.
    pub fn of(filter: &Filter, outer: Option<Self>) -> Option<Self> {
        let (mut plan, mut condition) = (filter.input.as_ref(), filter.predicate.clone());
        let scan = loop {
            let (input, outputs) = match plan {
                LogicalPlan::TableScan(scan) => break std::ptr::from_ref(scan),
                LogicalPlan::Filter(inner) => (&inner.input, None),
                LogicalPlan::SubqueryAlias(alias) => (&alias.input, None),
                LogicalPlan::Projection(projection) => (&projection.input, Some(&projection.expr)),
                _ => return None,
            };
            let lower = |node| {
                let Expr::Column(column) = &node else { return Ok(Transformed::no(node)) };
                let index = plan.schema().index_of_column(column)?;
                let same = || Expr::Column(input.schema().qualified_field(index).into());
                Ok(Transformed::yes(outputs.map_or_else(same, |outputs| outputs[index].clone().unalias())))
            };
            (condition, plan) = (condition.transform_up(lower).data().ok()?, input);
        };
        let mut conditions = outer.filter(|outer| outer.scan == scan).map(|outer| outer.conditions).unwrap_or_default();
        conditions.extend(split_conjunction(&condition).into_iter().cloned());
        Some(Self { scan, conditions })
    }

    pub fn on(self, scan: &TableScan) -> Option<Vec<Expr>> {
        std::ptr::eq(self.scan, scan).then_some(self.conditions)
    }
}
