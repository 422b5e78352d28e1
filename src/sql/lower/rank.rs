//! Rankings that are not in the order of event time: top-N, deduplication, `ORDER BY` and `LIMIT`.

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::Sort;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Filter, Limit, LogicalPlan, Operator, Window};
use itertools::Itertools;
use samestream_operators::updating::{Emission, Numbering, Rank};

use super::facts::{Facts, Role, index_in};
use super::updating::{self, Keeping};
use super::{Lowering, Needs, Outputs, Stream, calls};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};

/// Which rows of a ranking its reader wants.
#[derive(Clone, Copy, Default)]
pub struct Cut {
    /// Which of the numberings is limited, and to what.
    limit: Option<(usize, i64)>,
    skip: i64,
}

pub struct Ranking<'a> {
    input: &'a LogicalPlan,
    keys: Vec<Expr>,
    order: Vec<Sort>,
    /// They follow the input's columns.
    numberings: Vec<Numbering>,
}

/// The plan below any projections and aliases.
fn beneath_projections(mut plan: &LogicalPlan) -> &LogicalPlan {
    while let LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) = plan {
        plan = plan.inputs()[0];
    }
    plan
}

impl Lowering<'_> {
    /// `None` unless all that the plan computes is one ranking, which no event time orders.
    pub(super) fn ranking<'a>(&self, window: &'a Window) -> Result<Option<Ranking<'a>>> {
        let (mut specifications, mut numberings) = (Vec::new(), Vec::new());
        for expression in &window.window_expr {
            let Expr::WindowFunction(call) = expression.clone().unalias_nested().data else { return Ok(None) };
            numberings.push(match call.fun.name() {
                _ if call.params.filter.is_some() || call.params.distinct => return Ok(None),
                "row_number" => Numbering::RowNumber,
                "rank" => Numbering::Rank,
                "dense_rank" => Numbering::DenseRank,
                _ => return Ok(None),
            });
            specifications.push((call.params.partition_by, call.params.order_by));
        }
        let Ok((keys, order)) = specifications.into_iter().all_equal_value() else { return Ok(None) };
        let (input, facts) = (&*window.input, self.facts(&window.input)?);
        let in_time_order = order.first().is_some_and(|first| first.asc && facts.is_event_time(input, &first.expr));
        let is_ranking = !in_time_order || self.keeping(input, &keys)?.closes();
        Ok(is_ranking.then_some(Ranking { input, keys, order, numberings }))
    }

    pub(super) fn rank_facts(&self, ranking: &Ranking) -> Result<Facts> {
        let roles = self.facts(ranking.input)?.roles.clone();
        let roles = roles.into_iter().chain(ranking.numberings.iter().map(|_| Role::Plain));
        Ok(self.keeping(ranking.input, &ranking.keys)?.facts(roles))
    }

    pub(super) fn limit_facts(&self, limit: &Limit) -> Result<Facts> {
        Ok(self.keeping(&limit.input, &[])?.facts(self.facts(&limit.input)?.roles.clone()))
    }

    /// Lowers `plan`, telling the ranking at `target` below it what is wanted of it. Views share
    /// their plans, so that holds for this use alone.
    fn lower_cut(&mut self, plan: &LogicalPlan, needs: &Needs, target: &LogicalPlan, cut: Cut) -> Result<Stream> {
        self.cuts.insert(target, cut);
        let stream = self.lower(plan, needs);
        self.cuts.remove(&std::ptr::from_ref(target));
        stream
    }

    /// Lowers a whole query. Only here and under a `LIMIT` does `ORDER BY` mean anything.
    pub(super) fn lower_result(&mut self, plan: &LogicalPlan, needs: &Needs) -> Result<Stream> {
        self.lower_cut(plan, needs, beneath_projections(plan), Cut::default())
    }

    /// Lowers a filter's input, so that a ranking there drops the rows that the filter would.
    pub(super) fn lower_filtered(&mut self, filter: &Filter, needs: &Needs) -> Result<Stream> {
        let limits = split_conjunction(&filter.predicate).into_iter().filter_map(|condition| {
            let (mut index, limit) = self.upper_bound(&filter.input, condition)?;
            let mut plan = &*filter.input;
            loop {
                match plan {
                    LogicalPlan::Projection(step) => index = index_in(&step.input, &step.expr[index])?,
                    LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {}
                    LogicalPlan::Window(window) => {
                        return Some((plan, index.checked_sub(window.input.schema().fields().len())?, limit));
                    }
                    _ => return None,
                }
                plan = plan.inputs()[0];
            }
        });
        match limits.min_by_key(|(_, _, limit)| *limit) {
            Some((target, numbering, limit)) => {
                self.lower_cut(&filter.input, needs, target, Cut { limit: Some((numbering, limit)), skip: 0 })
            }
            None => self.lower(&filter.input, needs),
        }
    }

    /// The column of `plan` that a condition bounds from above, and the greatest value it allows.
    fn upper_bound(&self, plan: &LogicalPlan, condition: &Expr) -> Option<(usize, i64)> {
        let (value, operator, bound) = match condition {
            Expr::Between(between) if !between.negated => (&between.expr, Operator::LtEq, &between.high),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if right.any_column_refs() => (right, op.swap()?, left),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => (left, *op, right),
            _ => return None,
        };
        let ScalarValue::Int64(Some(bound)) = self.compiler.constant(bound)? else { return None };
        match operator {
            Operator::Eq | Operator::LtEq => Some((index_in(plan, value)?, bound)),
            Operator::Lt => Some((index_in(plan, value)?, bound.saturating_sub(1))),
            _ => None,
        }
    }

    pub(super) fn limit(&mut self, limit: &Limit, needs: &Needs) -> Result<Stream> {
        let count = |written: &Expr| match self.compiler.constant(written) {
            Some(ScalarValue::Int64(Some(rows @ 0..))) => Ok(rows),
            _ => Err(Problem::near("LIMIT", "LIMIT and OFFSET take a constant that is not negative")),
        };
        let skip = limit.skip.as_deref().map_or(Ok(0), count)?;
        let fetch = limit.fetch.as_deref().map_or(Ok(i64::MAX), count)?;
        let cut = Cut { limit: Some((0, skip.saturating_add(fetch))), skip };
        match beneath_projections(&limit.input) {
            sort @ LogicalPlan::Sort(_) => self.lower_cut(&limit.input, needs, sort, cut),
            _ => {
                let ranking = Ranking { input: &limit.input, keys: vec![], order: vec![], numberings: vec![] };
                self.rank_step(&ranking, self.keeping(&limit.input, &[])?, cut, needs)
            }
        }
    }

    pub(super) fn sort(&mut self, plan: &LogicalPlan, sort: &datafusion_expr::Sort, needs: &Needs) -> Result<Stream> {
        let Some(cut) = self.cuts.get(&std::ptr::from_ref(plan)).copied() else {
            return self.lower(&sort.input, needs);
        };
        let ranking = Ranking { input: &sort.input, keys: vec![], order: sort.expr.clone(), numberings: vec![] };
        let keeping = self.keeping(&sort.input, &[])?;
        if cut.limit.is_some() {
            return self.rank_step(&ranking, keeping, cut, needs);
        }
        let stream = self.rank_step(&ranking, keeping.at_end(), cut, needs)?;
        self.graph.needs_end(stream.node, "ORDER BY with no LIMIT");
        Ok(stream)
    }

    pub(super) fn rank(&mut self, plan: &LogicalPlan, ranking: &Ranking, needs: &Needs) -> Result<Stream> {
        let cut = self.cuts.get(&std::ptr::from_ref(plan)).copied().unwrap_or_default();
        self.rank_step(ranking, self.keeping(ranking.input, &ranking.keys)?, cut, needs)
    }

    /// Each key's first row, in the order of ties.
    pub(super) fn first_of_each(&mut self, input: &LogicalPlan, keys: Vec<Expr>, needs: &Needs) -> Result<Stream> {
        let (keeping, cut) = (self.keeping(input, &keys)?, Cut { limit: Some((0, 1)), skip: 0 });
        self.rank_step(&Ranking { input, keys, order: vec![], numberings: vec![] }, keeping, cut, needs)
    }

    fn rank_step(&mut self, ranking: &Ranking, keeping: Keeping, cut: Cut, needs: &Needs) -> Result<Stream> {
        let (schema, width) = (ranking.input.schema(), ranking.input.schema().fields().len());
        let shown = Needs { columns: needs.columns.range(..width).copied().collect(), ..Needs::default() };
        let mut below = Needs { columns: shown.columns.clone(), ties: true, ..keeping.needs() };
        below.read(ranking.keys.iter().chain(ranking.order.iter().map(|sort| &sort.expr)), schema)?;
        let input = self.lower(ranking.input, &below)?;

        let mut outputs = Outputs::default();
        let keys = calls::bind_all(&ranking.keys, &input, schema, &mut outputs)?;
        let order = calls::bind_order(&ranking.order, &input, schema, &mut outputs)?;
        let input = self.calc(&input, None, self.kept(&input, &shown), outputs, false)?;
        let rows = self.schema(&input);
        let closing = keeping.closing_key().filter(|_| needs.time).map(|key| keys[key]);
        let carried = input.columns.iter().flatten().chain(input.ties.iter().filter(|_| needs.ties));
        let columns = carried.copied().chain(closing).unique().collect_vec();
        let numbers = ranking.numberings.iter().map(|each| Field::new(format!("{each:?}"), DataType::Int64, true));
        let fields = columns.iter().map(|&column| rows.field(column).clone()).chain(numbers).collect();

        let mut order_text = ranking
            .order
            .iter()
            .zip(&order)
            .map(|(sort, &column)| format!("{}{}", rows.field(column).name(), if sort.asc { "" } else { " DESC" }));
        let order_text = order_text.join(", ");
        let numbering = |index| ranking.numberings.get(index).copied().unwrap_or(Numbering::RowNumber);
        let limit = cut.limit.map(|(index, limit)| (numbering(index), limit));
        let kept = match limit.filter(|_| input.weight.is_none()) {
            Some((_, limit)) => format!("each key's first {limit}"),
            None => "each key's rows".into(),
        };
        let headline = limit.map_or("rank".into(), |(_, limit)| format!("top {limit}"));
        let description = vec![
            format!("{headline} {}", calls::keys_text(&keys, &rows)),
            format!("in the order of {}", if order.is_empty() { "the rows' values" } else { &order_text }),
            keeping.state_text(&kept),
        ];
        let options = ranking.order.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first));
        let step = Rank {
            ties: input.ties.clone(),
            updating: keeping.step(&input, rows, keys, fields),
            columns: columns.clone(),
            order: order.into_iter().zip(options).collect(),
            numberings: ranking.numberings.clone(),
            limit,
            skip: cut.skip,
        };
        let meaning = format!(
            "rank {} {columns:?} {:?} {:?} {:?} {limit:?} {}",
            updating::meaning(&step.updating),
            step.order.iter().map(|(column, options)| (column, options.descending, options.nulls_first)).collect_vec(),
            step.ties,
            step.numberings,
            cut.skip
        );
        let (results, first) = (step.updating.schema.clone(), keeping.first_column());
        let place = |column: usize| columns.iter().position(|&each| each == column).map(|place| first + place);
        let numbers = first + columns.len()..results.fields().len();
        let ties = input.ties.iter().filter_map(|&tie| place(tie)).chain(numbers.clone());
        let stream = Stream {
            node: self.add(vec![input.node], meaning, results, Step::operator(step), description),
            columns: input.columns.iter().map(|column| place((*column)?)).chain(numbers.map(Some)).collect(),
            time: None,
            ties: ties.filter(|_| needs.ties).collect(),
            origin: None,
            weight: (keeping.emission == Emission::Weighted).then_some(0),
        };
        match closing.and_then(place) {
            Some(place) => self.with_closing_time(&keeping, stream, place),
            None => Ok(stream),
        }
    }
}
