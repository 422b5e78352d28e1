//! `OVER` windows: one step for each partition key and order, however many frames use it.

mod feature;
mod text;

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion_expr::{Expr, LogicalPlan, Window};
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::aggregate::Call;
use samestream_operators::over::{Frame, Over, Pace};

use super::calls;
use super::facts::{Facts, Role};
use super::{Lowering, Needs, Outputs, Stream, reach};
use crate::graph::Step;
use crate::sql::error::Result;
use crate::sql::scalar::column;
use feature::{Feature, Timing};

/// The features that share one step.
struct Pass {
    timing: Timing,
    ttl: Option<i64>,
    keys: Vec<usize>,
    /// Absent if the order within an instant cannot matter.
    order: Option<Vec<(usize, SortOptions)>>,
    calls: Vec<(Call, Frame)>,
}

impl Pass {
    /// By how much it holds the watermark back, if there is a bound.
    fn longest_wait(&self) -> Option<i64> {
        match self.timing {
            Timing::InTime => {
                self.calls.iter().try_fold(0, |wait, (_, frame)| Some(frame.longest_wait(self.ttl)?.max(wait)))
            }
            Timing::Instant => Some(0),
            Timing::AtEnd => None,
        }
    }

    /// Why it needs the end of its input, if it does.
    fn wait_for_end(&self, feeds_timed_step: bool) -> Option<String> {
        let find = |test: &dyn Fn(&Call, &Frame) -> bool| {
            self.calls.iter().find(|(call, frame)| test(call, frame)).map(|(call, _)| &call.label)
        };
        match self.timing {
            Timing::Instant => None,
            Timing::AtEnd => Some(format!("{}, whose window is not in ascending event time,", self.calls[0].0.label)),
            Timing::InTime => {
                let endless = find(&|call, frame| self.ttl.is_none() && frame.waits_for_last_row(call.function));
                let unbounded = find(&|_, frame| feeds_timed_step && frame.longest_wait(self.ttl).is_none());
                let unless =
                    if self.ttl.is_none() { ", unless SET 'table.exec.state.ttl' bounds its wait," } else { "," };
                endless.map(|label| format!("{label}, which reaches to each key's last row{unless}")).or_else(|| {
                    unbounded
                        .map(|label| format!("a time-based step after {label}, which waits for later rows{unless}"))
                })
            }
        }
    }
}

impl Lowering<'_> {
    /// DataFusion stacks one plan for each ordering in a SELECT. Taken together, a row whose
    /// argument fails is set aside before any frame has counted it.
    fn stacked_windows(window: &Window) -> (&LogicalPlan, Vec<&Expr>) {
        let (mut base, mut expressions) = (&*window.input, window.window_expr.iter().collect_vec());
        while let LogicalPlan::Window(lower) = base
            && expressions.iter().flat_map(|each| each.column_refs()).all(|used| lower.input.schema().has_column(used))
        {
            expressions.splice(..0, &lower.window_expr);
            base = &lower.input;
        }
        (base, expressions)
    }

    pub(super) fn over_facts(&self, window: &Window) -> Result<Facts> {
        let (base, expressions) = Self::stacked_windows(window);
        let mut facts = Facts::clone(&*self.facts(base)?);
        for expression in expressions {
            if self.feature(0, expression, base)?.timing == Timing::AtEnd {
                (facts.roles, facts.timed) = (Vec::new(), false);
            }
        }
        facts.roles.resize(window.schema.fields().len(), Role::Plain);
        Ok(facts)
    }

    pub(super) fn over(&mut self, window: &Window, needs: &Needs) -> Result<Stream> {
        let (base, expressions) = Self::stacked_windows(window);
        let (schema, width) = (base.schema(), base.schema().fields().len());
        let mut features: Vec<_> = needs
            .columns
            .range(width..)
            .map(|&index| self.feature(index, expressions[index - width], base))
            .try_collect()?;
        features.sort_by_key(|feature| !feature.is_ordered());
        let mut kept = Needs { columns: needs.columns.range(..width).copied().collect(), ..needs.clone() };
        kept.read(features.iter().filter_map(|feature| feature.operand.as_ref()), schema)?;
        let mut below = Needs {
            time: needs.time || features.iter().any(|feature| feature.timing != Timing::AtEnd),
            ties: needs.ties || features.iter().any(Feature::is_ordered),
            ..kept.clone()
        };
        below.read(needs.columns.range(width..).map(|&index| expressions[index - width]), schema)?;
        let input = self.lower(base, &below)?;

        let (mut outputs, mut passes, mut results) = (Outputs::default(), Vec::<Pass>::new(), Vec::new());
        for feature in &features {
            let keys = calls::bind_all(&feature.keys, &input, schema, &mut outputs)?;
            let (keys, timing) = (keys.into_iter().sorted().dedup().collect_vec(), feature.timing);
            let order = calls::bind_order(&feature.order, &input, schema, &mut outputs)?;
            let options = feature.order.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first));
            let order = feature.is_ordered().then(|| order.into_iter().zip(options).collect_vec());
            // A frame that time bounds is never cut short, whatever it shares a key with.
            let is_unbounded = feature.calls.iter().any(|(_, frame)| frame.reach().is_none());
            let ttl = self.graph.ttl.filter(|_| timing == Timing::InTime && is_unbounded && !keys.is_empty());
            let shares = |pass: &Pass| {
                (pass.timing, pass.ttl, &pass.keys) == (timing, ttl, &keys) && (order.is_none() || pass.order == order)
            };
            let pass = passes.iter().position(shares).unwrap_or(passes.len());
            if pass == passes.len() {
                passes.push(Pass { timing, ttl, keys, order, calls: Vec::new() });
            }
            results.push((pass, passes[pass].calls.len()));
            for (call, frame) in &feature.calls {
                passes[pass].calls.push((call.bind(&input, schema, &mut outputs)?, *frame));
            }
        }
        let mut stream =
            if passes.is_empty() { input } else { self.calc(&input, None, self.kept(&input, &kept), outputs, false)? };
        // Those that hold the watermark back the most go last, so that the others need not wait.
        let mut first_results = vec![0; passes.len()];
        let timed_passes = passes.iter().filter(|pass| pass.timing != Timing::AtEnd).count();
        let lateness =
            |(_, pass): &(usize, Pass)| (pass.timing == Timing::AtEnd, pass.longest_wait().unwrap_or(i64::MAX));
        for (turn, (index, pass)) in passes.into_iter().enumerate().sorted_by_key(lateness).enumerate() {
            first_results[index] = self.pass(&mut stream, pass, needs.time || turn + 1 < timed_passes)?;
        }

        let mut columns = self.kept(&stream, needs);
        columns.resize(window.schema.fields().len(), None);
        for (feature, (pass, call)) in features.iter().zip(results) {
            let operand = feature.operand.as_ref().map(|operand| stream.bind(operand, schema)).transpose()?;
            let terms = (first_results[pass] + call..).take(feature.calls.len()).map(column).chain(operand);
            columns[feature.index] = Some((feature.calls[0].0.label.clone(), (feature.formula)(&terms.collect_vec())?));
        }
        stream.ties.retain(|_| needs.ties);
        self.project(&stream, None, columns)
    }

    /// Adds the step, and returns the place of its first result.
    fn pass(&mut self, stream: &mut Stream, pass: Pass, feeds_timed_step: bool) -> Result<usize> {
        let (wait_for_end, input) = (pass.wait_for_end(feeds_timed_step), self.schema(stream));
        let description = text::description(&pass, &input);
        let Pass { timing, ttl, keys, order, calls } = pass;
        stream.time.take_if(|_| timing == Timing::AtEnd);
        let (time, first_result) = (stream.time, input.fields().len());
        let results: Vec<_> =
            calls.iter().map(|(call, _)| calls::result_field(call, &input).map(Arc::new)).try_collect()?;
        let schema = Arc::new(Schema::new([&input.fields()[..], &results].concat()));
        let settled = stream.ties_within(&keys, &input);
        let ties = order.as_ref().map(|order| order.iter().copied().chain(settled).collect_vec()).unwrap_or_default();
        let peers = order.iter().flatten().map(|(place, _)| *place).collect_vec();
        let pace = if timing == Timing::InTime { Pace::InTime { ttl } } else { Pace::Whole };
        let frames = calls.iter().map(|(call, frame)| format!("{} {frame:?}", calls::meaning(call))).join("; ");
        let ordering =
            ties.iter().map(|(place, options)| (place, options.descending, options.nulls_first)).collect_vec();
        let meaning = format!("over {pace:?} {keys:?} {time:?} {ordering:?} {peers:?} {frames}");

        // Equal rows may have been given different results, which must then order them.
        stream.ties.extend((first_result..schema.fields().len()).filter(|_| order.is_some()));
        let over = Over { input: KeyedInput { schema: input, time, keys, ties }, pace, calls, peers, schema };
        stream.node = self.add_reaching(
            vec![reach::of_over(&over)],
            vec![stream.node],
            meaning,
            over.schema.clone(),
            Step::operator(over),
            description,
        );
        wait_for_end.iter().for_each(|what| self.graph.needs_end(stream.node, what));
        Ok(first_result)
    }
}
