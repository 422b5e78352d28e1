//! A result for a `serve` sink, whose rows are kept as the state of a step.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::served::Served;

use super::{Lowering, Needs, Stream, calls, reach};
use crate::graph::Step;
use crate::sql::error::Result;
use crate::sql::interval_text;

impl Lowering<'_> {
    pub(super) fn lower_served(&mut self, plan: &LogicalPlan, needs: &Needs, key: &[usize]) -> Result<Stream> {
        let facts = self.facts(plan)?;
        // The step puts rows in time order itself.
        let in_time = facts.timed && !facts.updating;
        let input = match in_time {
            true => self.lower_result(plan, &Needs { time: true, ties: true, ..needs.clone() })?,
            false => self.lower_for_key(plan, needs, key)?,
        };
        let (schema, time) = (self.schema(&input), input.time.filter(|_| in_time));
        let columns = input.columns.iter().flatten().copied().chain(input.weight).unique().collect_vec();
        let keys = key.iter().filter_map(|&column| input.columns[column]).collect_vec();
        let ties = match time {
            Some(_) => input.ties.iter().chain(&columns).copied().unique().collect_vec(),
            None => input.origin.into_iter().collect(),
        };
        let ttl = time.and(self.graph.ttl);
        let meaning = format!("serve {keys:?} {time:?} {ties:?} {columns:?} {ttl:?}");
        let state = match ttl {
            Some(ttl) => format!("state: each key's latest row, until the key is idle for {}", interval_text(ttl)),
            None => "state: with no bound, the latest row, for every key ever seen".to_owned(),
        };
        let description = vec![format!("keep for lookups {}", calls::keys_text(&keys, &schema)), state];
        let results = Arc::new(schema.project(&columns).map_err(datafusion_common::DataFusionError::from)?);
        let place = |column: &Option<usize>| columns.iter().position(|each| Some(*each) == *column);
        let (places, weight) = (input.columns.iter().map(place).collect(), place(&input.weight));
        let ties = ties.into_iter().map(|tie| (tie, SortOptions::default())).collect();
        let step = Step::operator(Served { input: KeyedInput { schema, time, keys, ties }, columns, weight, ttl });
        let node = self.add_reaching(vec![reach::SAME_TIME], vec![input.node], meaning, results, step, description);
        Ok(Stream { node, columns: places, time: None, ties: Vec::new(), origin: None, weight })
    }
}
