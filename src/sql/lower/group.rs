//! `GROUP BY` with no open window, and `DISTINCT`.

use arrow::array::{RecordBatch, new_null_array};
use datafusion_common::ScalarValue;
use datafusion_expr::{Aggregate, Expr, LogicalPlan, lit};
use itertools::Itertools;
use samestream_operators::WEIGHT;
use samestream_operators::updating::{Emission, GroupAggregate};

use super::calls::Written;
use super::facts::{Facts, Role};
use super::updating::{self, Keeping};
use super::{Lowering, Needs, Outputs, Stream, calls};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};

pub struct Grouping<'a> {
    input: &'a LogicalPlan,
    keys: Vec<Expr>,
    aggregates: &'a [Expr],
}

impl<'a> Grouping<'a> {
    pub fn distinct(input: &'a LogicalPlan) -> Self {
        Self { input, keys: input.schema().columns().into_iter().map(Expr::Column).collect(), aggregates: &[] }
    }

    pub fn of(aggregate: &'a Aggregate) -> Self {
        Self { input: &aggregate.input, keys: aggregate.group_expr.clone(), aggregates: &aggregate.aggr_expr }
    }
}

impl Lowering<'_> {
    pub(super) fn groups_open_window(&self, aggregate: &Aggregate) -> Result<bool> {
        if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return Err(Problem::near("GROUP", "GROUPING SETS, ROLLUP and CUBE are not supported: use UNION ALL"));
        }
        Ok(self.fusion(aggregate)?.is_some())
    }

    fn group_keeping(&self, grouping: &Grouping) -> Result<Keeping> {
        let keeping = self.keeping(grouping.input, &grouping.keys)?;
        Ok(if grouping.aggregates.is_empty() { keeping.only_adding() } else { keeping })
    }

    pub(super) fn group_facts(&self, grouping: &Grouping) -> Result<Facts> {
        let input = self.facts(grouping.input)?;
        let keys = grouping.keys.iter().map(|key| input.role(grouping.input, key));
        Ok(self.group_keeping(grouping)?.facts(keys.chain(grouping.aggregates.iter().map(|_| Role::Plain))))
    }

    pub(super) fn group(&mut self, grouping: &Grouping, needs: &Needs) -> Result<Stream> {
        let (schema, width, keeping) = (grouping.input.schema(), grouping.keys.len(), self.group_keeping(grouping)?);
        let needed = needs.columns.range(width..).copied().collect_vec();
        let facts = self.order_facts(grouping.input)?;
        let written: Vec<_> = needed
            .iter()
            .map(|&index| Written::grouped(&grouping.aggregates[index - width], grouping.input, &facts))
            .try_collect()?;
        let mut below = keeping.needs();
        below.read(grouping.keys.iter().chain(written.iter().flat_map(|call| &call.arguments)), schema)?;
        let input = self.lower(grouping.input, &below)?;

        let mut outputs = Outputs::default();
        let keys = calls::bind_all(&grouping.keys, &input, schema, &mut outputs)?;
        let calls: Vec<_> = written.iter().map(|call| call.bind(&input, schema, &mut outputs)).try_collect()?;
        let ones = (width == 0 && input.weight.is_none()).then(|| outputs.add_apart(WEIGHT, lit(1i64)));
        let mut input = self.calc(&input, None, Vec::new(), outputs, false)?;

        if width == 0 {
            input.weight = input.weight.or(ones);
            input.node = self.seeded(&input)?;
        }
        let rows = self.schema(&input);
        let mut fields = keys.iter().map(|&key| rows.field(key).clone()).collect_vec();
        for call in &calls {
            fields.push(calls::result_field(call, &rows)?);
        }

        let headline = if calls.is_empty() { "distinct" } else { "group" };
        let mut description = vec![format!("{headline} {}", calls::keys_text(&keys, &rows))];
        description.extend(calls.iter().map(|call| call.label.clone()));
        description.push(keeping.state_text(if calls.is_empty() { "the key" } else { "each key's totals" }));
        let step = GroupAggregate { updating: keeping.step(&input, rows, keys, fields), calls };

        let meaning =
            format!("group {} {}", updating::meaning(&step.updating), step.calls.iter().map(calls::meaning).join("; "));
        let (results, first) = (step.updating.schema.clone(), keeping.first_column());
        let mut columns = (first..first + width).map(Some).collect_vec();
        columns.resize(width + grouping.aggregates.len(), None);
        needed.iter().zip(first + width..).for_each(|(&index, place)| columns[index] = Some(place));
        let stream = Stream {
            ties: (first..results.fields().len()).filter(|_| needs.ties).collect(),
            node: self.add(vec![input.node], meaning, results, Step::operator(step), description),
            columns,
            time: None,
            origin: None,
            weight: (keeping.emission == Emission::Weighted).then_some(0),
        };
        match keeping.closing_key().filter(|_| needs.time) {
            Some(key) => self.with_closing_time(&keeping, stream, first + key),
            None => Ok(stream),
        }
    }

    /// The stream with a row of weight 0, so that an aggregate of no rows has a result too.
    fn seeded(&mut self, stream: &Stream) -> Result<usize> {
        let schema = self.schema(stream);
        let mut columns = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect_vec();
        columns[stream.weight.expect("it was just given one")] = ScalarValue::from(0i64).to_array()?;
        let seed = RecordBatch::try_new(schema.clone(), columns).map_err(datafusion_common::DataFusionError::from)?;
        let seed = self.constant(format!("seed for {:x}", self.graph.nodes[stream.node].id), seed, "a row of weight 0");
        let all = (0..schema.fields().len()).collect_vec();
        Ok(self.concatenate(vec![(stream.node, all.clone()), (seed, all)], schema))
    }
}
