//! `OVER` windows: one step for each partition key, however many frames use it.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::{NullTreatment, Sort};
use datafusion_expr::{
    Expr, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit, when,
};
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::aggregate::{Call, Function};
use samestream_operators::over::{Frame, Over, Unit};

use super::calls::{self, NO_EVENT_TIME, Written};
use super::facts::{Facts, Role};
use super::{Lowering, Needs, Outputs, Stream};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};
use crate::sql::functions::aggregates::{Declared, WindowFunction};
use crate::sql::scalar::{column, interval_length, interval_text};

/// One window expression, as frames of aggregates.
struct Feature {
    /// Its place in the logical plan.
    index: usize,
    keys: Vec<Expr>,
    /// After the event time.
    order: Vec<Sort>,
    calls: Vec<(Written, Frame)>,
    /// The result where the second call, a count of rows, gives zero.
    default: Option<Expr>,
}

impl Feature {
    fn is_ordered(&self) -> bool {
        self.calls.iter().any(|(call, frame)| frame.unit != Unit::Range || call.function.is_ordered())
    }
}

/// The features that share one step.
struct Pass {
    keys: Vec<usize>,
    /// Absent if the order within an instant cannot matter.
    order: Option<Vec<(usize, SortOptions)>>,
    calls: Vec<(Call, Frame)>,
}

impl Lowering<'_> {
    pub(super) fn over_facts(&self, window: &Window) -> Result<Facts> {
        let mut facts = Facts { reference: false, ..Facts::clone(&*self.facts(&window.input)?) };
        facts.roles.resize(window.schema.fields().len(), Role::Plain);
        Ok(facts)
    }

    pub(super) fn over(&mut self, window: &Window, needs: &Needs) -> Result<Stream> {
        // DataFusion stacks one plan for each ordering in a SELECT. Taken together, a row whose
        // argument fails is set aside before any frame has counted it.
        let (mut base, mut expressions) = (&*window.input, window.window_expr.iter().collect_vec());
        while let LogicalPlan::Window(lower) = base
            && expressions.iter().flat_map(|each| each.column_refs()).all(|used| lower.input.schema().has_column(used))
        {
            expressions.splice(..0, &lower.window_expr);
            base = &lower.input;
        }
        let (schema, width) = (base.schema(), base.schema().fields().len());
        let mut features: Vec<_> = needs
            .columns
            .range(width..)
            .map(|&index| self.feature(index, expressions[index - width], base))
            .try_collect()?;
        features.sort_by_key(|feature| !feature.is_ordered());
        let mut kept = Needs { columns: needs.columns.range(..width).copied().collect(), ..needs.clone() };
        kept.read(features.iter().filter_map(|feature| feature.default.as_ref()), schema)?;
        let mut below = Needs {
            time: needs.time || !features.is_empty(),
            ties: needs.ties || features.iter().any(Feature::is_ordered),
            ..kept.clone()
        };
        below.read(needs.columns.range(width..).map(|&index| expressions[index - width]), schema)?;
        let input = self.lower(base, &below)?;

        let (mut outputs, mut passes, mut results) = (Outputs::default(), Vec::<Pass>::new(), Vec::new());
        for feature in &features {
            let keys = calls::bind_all(&feature.keys, &input, schema, &mut outputs)?
                .into_iter()
                .sorted()
                .dedup()
                .collect_vec();
            let order = calls::bind_all(feature.order.iter().map(|sort| &sort.expr), &input, schema, &mut outputs)?;
            let options = feature.order.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first));
            let order = feature.is_ordered().then(|| order.into_iter().zip(options).collect_vec());
            let pass = passes
                .iter()
                .position(|pass| pass.keys == keys && (order.is_none() || pass.order == order))
                .unwrap_or(passes.len());
            if pass == passes.len() {
                passes.push(Pass { keys, order, calls: Vec::new() });
            }
            results.push((pass, passes[pass].calls.len()));
            for (call, frame) in &feature.calls {
                passes[pass].calls.push((call.bind(&input, schema, &mut outputs)?, *frame));
            }
        }
        let mut stream =
            if passes.is_empty() { input } else { self.calc(&input, None, self.kept(&input, &kept), outputs, false)? };
        let first_results: Vec<_> = passes.into_iter().map(|pass| self.pass(&mut stream, pass)).try_collect()?;

        let mut columns = self.kept(&stream, needs);
        columns.resize(window.schema.fields().len(), None);
        for (feature, (pass, call)) in features.iter().zip(results) {
            let place = first_results[pass] + call;
            let value = match &feature.default {
                Some(default) => {
                    when(column(place + 1).eq(lit(0i64)), stream.bind(default, schema)?).otherwise(column(place))?
                }
                None => column(place),
            };
            columns[feature.index] = Some((feature.calls[0].0.label.clone(), value));
        }
        stream.ties.retain(|_| needs.ties);
        self.project(&stream, None, columns)
    }

    /// Adds the step, and returns the place of its first result.
    fn pass(&mut self, stream: &mut Stream, Pass { keys, order, calls }: Pass) -> Result<usize> {
        let (input, time) = (self.schema(stream), stream.time.expect("the time was asked for"));
        let first_result = input.fields().len();
        let results: Vec<_> =
            calls.iter().map(|(call, _)| calls::result_field(call, &input).map(Arc::new)).try_collect()?;
        let schema = Arc::new(Schema::new([&input.fields()[..], &results].concat()));
        let settled = stream
            .ties
            .iter()
            .filter(|tie| **tie != time && !keys.contains(tie))
            .map(|&tie| (tie, SortOptions::default()));
        let ties = order.as_ref().map(|order| order.iter().copied().chain(settled).collect_vec()).unwrap_or_default();
        let peers = order.iter().flatten().map(|(place, _)| *place).collect_vec();
        let frames = calls
            .iter()
            .map(|(call, frame)| format!("{} {:?} {:?} {}", calls::meaning(call), frame.unit, frame.start, frame.end))
            .join("; ");
        let ordering =
            ties.iter().map(|(place, options)| (place, options.descending, options.nulls_first)).collect_vec();
        let meaning = format!("over {keys:?} {time} {ordering:?} {peers:?} {frames}");

        let mut description = vec![format!("over {}", calls::keys_text(&keys, &input))];
        description.extend(calls.iter().map(|(call, frame)| format!("{} {}", call.label, frame_text(frame))));
        description.push(match calls.iter().filter_map(|(_, frame)| frame.reach()).max() {
            Some(reach) if calls.iter().all(|(_, frame)| frame.reach().is_some()) => {
                format!("state: each key's rows, for {}", interval_text(reach))
            }
            Some(reach) => format!(
                "state: each key's rows, for {}; with no bound, a little for every key ever seen",
                interval_text(reach)
            ),
            None => "state: with no bound, for every key ever seen".into(),
        });
        // Equal rows may have been given different results, which must then order them.
        stream.ties.extend((first_result..schema.fields().len()).filter(|_| order.is_some()));
        let over = Over {
            input: KeyedInput { schema: input, time: Some(time), keys, ties },
            calls,
            peers,
            schema: schema.clone(),
        };
        stream.node = self.add(vec![stream.node], meaning, schema, Step::operator(over), description);
        Ok(first_result)
    }

    fn feature(&self, index: usize, expression: &Expr, input: &LogicalPlan) -> Result<Feature> {
        let Expr::WindowFunction(window) = expression.clone().unalias_nested().data else {
            return Err(Problem::near("OVER", "this window expression is not supported"));
        };
        let (name, call) = (window.fun.name().to_uppercase(), &window.params);
        let wrong = |message: &str| Problem::near(&name, format!("{name}: {message}"));
        let facts = self.facts(input)?;
        let (_, order) = call
            .order_by
            .split_first()
            .filter(|(first, _)| first.asc && facts.is_event_time(input, &first.expr))
            .ok_or_else(|| {
                wrong(&format!("the window's ORDER BY must start with the event time, ascending: {NO_EVENT_TIME}"))
            })?;
        if call.null_treatment == Some(NullTreatment::IgnoreNulls) {
            return Err(wrong("IGNORE NULLS is not supported"));
        }
        let mut feature =
            Feature { index, keys: call.partition_by.clone(), order: order.to_vec(), calls: Vec::new(), default: None };
        let function = match &window.fun {
            WindowFunctionDefinition::AggregateUDF(function) => {
                let frame = frame(&call.window_frame, !order.is_empty()).map_err(wrong)?;
                feature.calls.push((Written::of(function, &call.args, call.filter.as_deref(), call.distinct)?, frame));
                return Ok(feature);
            }
            _ if call.filter.is_some() || call.distinct => {
                return Err(wrong("only aggregates take FILTER and DISTINCT"));
            }
            WindowFunctionDefinition::WindowUDF(function) => {
                function
                    .inner()
                    .downcast_ref::<Declared<WindowFunction>>()
                    .expect("every window function is ours")
                    .function
            }
        };
        let label = format!("{name}({})", call.args.iter().map(Expr::human_display).join(", "));
        let up_to = |function, arguments, end| {
            (
                Written { function, distinct: false, arguments, label: label.clone() },
                Frame { unit: Unit::Rows, start: None, end },
            )
        };
        match function {
            WindowFunction::RowNumber => feature.calls.push(up_to(Function::Count, Vec::new(), 0)),
            WindowFunction::Lag => {
                let Some(ScalarValue::Int64(Some(rows @ 0..))) =
                    call.args.get(1).map_or(Some(1i64.into()), |rows| self.compiler.constant(rows))
                else {
                    return Err(wrong("the number of rows must be a constant, and not negative"));
                };
                feature.calls.push(up_to(Function::Last, vec![call.args[0].clone()], rows));
                feature.default = call.args.get(2).cloned();
                feature.calls.extend(feature.default.is_some().then(|| up_to(Function::Count, Vec::new(), rows)));
            }
        }
        Ok(feature)
    }
}

fn frame(written: &WindowFrame, has_further_keys: bool) -> Result<Frame, &'static str> {
    let unit = match written.units {
        WindowFrameUnits::Rows => Unit::Rows,
        WindowFrameUnits::Range if !has_further_keys => Unit::Range,
        WindowFrameUnits::Range if written.start_bound.is_unbounded() => Unit::Peers,
        _ => return Err("this kind of frame is not supported: use ROWS, or RANGE ordered by the time alone"),
    };
    let distance = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::CurrentRow => Ok(Some(0)),
        WindowFrameBound::Following(_) => Err("a frame that reaches forward is not supported"),
        WindowFrameBound::Preceding(value) if value.is_null() => Ok(None),
        WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows))) => Ok(Some((*rows).min(1 << 60) as i64)),
        WindowFrameBound::Preceding(value) => interval_length(value).map(Some),
    };
    match (distance(&written.start_bound)?, distance(&written.end_bound)?) {
        (start, Some(end @ 0..)) if start.is_none_or(|start| start >= end) => Ok(Frame { unit, start, end }),
        _ => Err("the frame ends before it starts"),
    }
}

fn frame_text(frame: &Frame) -> String {
    let back = |distance| {
        if frame.unit == Unit::Range {
            interval_text(distance)
        } else {
            format!("{distance} row{}", if distance == 1 { "" } else { "s" })
        }
    };
    let start = frame.start.map_or("from the first row".into(), |start| format!("from {} back", back(start)));
    if frame.end == 0 { start } else { format!("{start} to {} back", back(frame.end)) }
}
