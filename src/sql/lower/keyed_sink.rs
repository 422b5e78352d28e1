//! A result for a sink that keeps one row a key. Which row that is must not depend on arrival order.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion_expr::{Distinct, Expr, LogicalPlan};
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::in_order::InOrder;

use super::facts::index_in;
use super::{Lowering, Needs, Stream, calls, reach};
use crate::graph::Step;
use crate::sql::error::Result;

/// Whether no two of the plan's rows can agree in these columns. In doubt, they can.
fn is_unique(plan: &LogicalPlan, key: &[usize]) -> bool {
    let covers = |columns: usize| (0..columns).all(|column| key.contains(&column));
    match plan {
        LogicalPlan::Projection(step) => {
            let key = key.iter().filter_map(|&column| index_in(&step.input, &step.expr[column])).collect_vec();
            is_unique(&step.input, &key)
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
            is_unique(plan.inputs()[0], key)
        }
        LogicalPlan::Aggregate(step) => covers(step.schema.fields().len() - step.aggr_expr.len()),
        LogicalPlan::Distinct(Distinct::All(input)) => covers(input.schema().fields().len()),
        _ => false,
    }
}

impl Lowering<'_> {
    /// `key` is empty for any other sink.
    pub(super) fn lower_for_key(&mut self, plan: &LogicalPlan, needs: &Needs, key: &[usize]) -> Result<Stream> {
        let facts = self.facts(plan)?;
        if key.is_empty() {
            self.lower_result(plan, needs)
        } else if facts.updating && !is_unique(plan, key) {
            // Or taking one of a key's rows back would delete the key, though it has others.
            let column = |&column: &usize| Expr::Column(plan.schema().qualified_field(column).into());
            self.first_of_each(plan, key.iter().map(column).collect(), needs)
        } else if facts.timed && !facts.updating {
            self.in_time_order(plan, needs, key)
        } else {
            self.lower_result(plan, needs)
        }
    }

    /// Of rows that are only added, each key's latest must be its last.
    fn in_time_order(&mut self, plan: &LogicalPlan, needs: &Needs, key: &[usize]) -> Result<Stream> {
        let input = self.lower_result(plan, &Needs { time: true, ties: true, ..needs.clone() })?;
        if input.time.is_none() {
            return Ok(input);
        }
        let (schema, columns) = (self.schema(&input), input.columns.iter().flatten().copied().unique().collect_vec());
        let keys = key.iter().filter_map(|&column| input.columns[column]).collect_vec();
        // The result's own columns settle what a step that merges rows has left open.
        let ties = input.ties.iter().chain(&columns).copied().unique().collect_vec();
        let meaning = format!("in order {keys:?} {:?} {ties:?} {columns:?}", input.time);
        let description = vec![
            format!("order in event time {}", calls::keys_text(&keys, &schema)),
            "state: the rows that wait for the watermark".into(),
        ];
        let results = Arc::new(schema.project(&columns).map_err(datafusion_common::DataFusionError::from)?);
        let place = |column: &Option<usize>| columns.iter().position(|each| Some(*each) == *column);
        let places = input.columns.iter().map(place).collect();
        let ties = ties.into_iter().map(|tie| (tie, SortOptions::default())).collect();
        let step = InOrder { input: KeyedInput { schema, time: input.time, keys, ties }, columns };
        let node = self.add_reaching(
            vec![reach::SAME_TIME],
            vec![input.node],
            meaning,
            results,
            Step::operator(step),
            description,
        );
        Ok(Stream { node, columns: places, time: None, ties: Vec::new(), origin: None, weight: None })
    }
}
