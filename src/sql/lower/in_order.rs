//! A result for a sink that keeps each key's last row: of those that are only added, the latest must be last.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::in_order::InOrder;

use super::{Lowering, Needs, Stream, calls};
use crate::graph::Step;
use crate::sql::error::Result;

impl Lowering<'_> {
    /// `key` is empty for any other sink.
    pub(super) fn lower_for_key(&mut self, plan: &LogicalPlan, needs: &Needs, key: &[usize]) -> Result<Stream> {
        if key.is_empty() || !self.facts(plan)?.timed {
            return self.lower_result(plan, needs);
        }
        let input = self.lower_result(plan, &Needs { time: true, ties: true, ..needs.clone() })?;
        if input.time.is_none() {
            return Ok(input);
        }
        let (schema, columns) = (self.schema(&input), input.columns.iter().flatten().copied().unique().collect_vec());
        let keys = key.iter().filter_map(|&column| input.columns[column]).collect_vec();
        // The result's own columns settle what a step that merges rows has left open.
        let ties = input.ties.iter().chain(&columns).copied().unique().collect_vec();
        let meaning = format!("in order {keys:?} {:?} {ties:?} {columns:?}", input.time);
        let description = vec![format!("order in event time {}", calls::keys_text(&keys, &schema))];
        let results = Arc::new(schema.project(&columns).map_err(datafusion_common::DataFusionError::from)?);
        let place = |column: &Option<usize>| columns.iter().position(|each| Some(*each) == *column);
        let places = input.columns.iter().map(place).collect();
        let ties = ties.into_iter().map(|tie| (tie, SortOptions::default())).collect();
        let step = InOrder { input: KeyedInput { schema, time: input.time, keys, ties }, columns };
        let node = self.add(vec![input.node], meaning, results, Step::operator(step), description);
        Ok(Stream { node, columns: places, time: None, ties: Vec::new(), origin: None, weight: None })
    }
}
