//! One window expression, as aggregates over frames and a formula of their results.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::{NullTreatment, Sort, WindowFunctionParams};
use datafusion_expr::{
    Expr, ExprSchemable, LogicalPlan, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast,
    lit, when,
};
use itertools::Itertools;
use samestream_operators::aggregate::Function;
use samestream_operators::over::{Frame, LAST_ROW, Unit};
use samestream_operators::time::tick_of;

use crate::sql::error::{Problem, Result};
use crate::sql::functions::aggregates::{Declared, WindowFunction};
use crate::sql::lower::Lowering;
use crate::sql::lower::calls::Written;
use crate::sql::lower::facts::{Facts, Role, Stage};
use crate::sql::scalar::interval_length;
use crate::sql::syntax::exclusion::EXCLUDES_CURRENT_ROW;

const FARTHEST: i64 = 1 << 60;
const ALL_ROWS: Frame = Frame::new(Unit::Range, None, LAST_ROW);

/// When a key's rows are put in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    InTime,
    /// All rows of a key have one event time.
    Instant,
    AtEnd,
}

impl Timing {
    pub fn of(call: &WindowFunctionParams, input: &LogicalPlan, facts: &Facts) -> Self {
        let fixes_time = |key| {
            matches!(facts.role(input, key), Role::EventTime | Role::Window { bound: 1 | 2, stage: Stage::Closed, .. })
        };
        match call.order_by.first() {
            _ if !facts.timed => Self::AtEnd,
            _ if call.partition_by.iter().any(fixes_time) => Self::Instant,
            Some(first) if first.asc && facts.is_event_time(input, &first.expr) => Self::InTime,
            _ => Self::AtEnd,
        }
    }
}

/// Takes the results of a feature's calls, and then its operand.
type Formula = fn(&[Expr]) -> datafusion_common::Result<Expr>;

pub struct Feature {
    /// Its place in the logical plan.
    pub index: usize,
    pub timing: Timing,
    pub keys: Vec<Expr>,
    /// Without the event time, under [`Timing::InTime`].
    pub order: Vec<Sort>,
    pub calls: Vec<(Written, Frame)>,
    pub operand: Option<Expr>,
    pub formula: Formula,
}

impl Feature {
    pub fn is_ordered(&self) -> bool {
        self.calls.iter().any(|(call, frame)| frame.unit != Unit::Range || call.function.is_ordered())
    }

    /// `scale` is the type of the first column of `ORDER BY`.
    fn frame(&self, written: &WindowFrame, scale: Option<DataType>) -> Result<Frame, &'static str> {
        let is_in_time = self.timing == Timing::InTime;
        let unit = match written.units {
            WindowFrameUnits::Groups => return Err("GROUPS is not supported: use ROWS or RANGE"),
            _ if written.start_bound.is_unbounded() && written.end_bound.is_unbounded() => return Ok(ALL_ROWS),
            WindowFrameUnits::Rows => Unit::Rows,
            WindowFrameUnits::Range if is_in_time && self.order.is_empty() => Unit::Range,
            WindowFrameUnits::Range if written.free_range() => Unit::Peers,
            WindowFrameUnits::Range => Unit::Values,
        };
        let length = |value: &ScalarValue| match (value, &scale) {
            (ScalarValue::UInt64(Some(rows)), _) if unit == Unit::Rows => Ok((*rows).min(FARTHEST as u64) as i64),
            (_, Some(scale)) if tick_of(scale).is_some() || *scale == DataType::Date32 => interval_length(value),
            (_, Some(scale)) if scale.is_signed_integer() => match value.cast_to(&DataType::Int64) {
                Ok(ScalarValue::Int64(Some(length @ ..=FARTHEST))) => Ok(length),
                _ => Err("a distance may be at most 2^60"),
            },
            _ => Err("RANGE measures only integers, dates and timestamps: CAST what it is ordered by"),
        };
        let distance = |bound: &WindowFrameBound| match bound {
            _ if bound.is_unbounded() => Ok(None),
            WindowFrameBound::CurrentRow => Ok(Some(0)),
            WindowFrameBound::Preceding(value) | WindowFrameBound::Following(value) => match length(value)? {
                ..0 => Err("a frame's distance must not be negative"),
                length => Ok(Some(if matches!(bound, WindowFrameBound::Preceding(_)) { length } else { -length })),
            },
        };
        match (distance(&written.start_bound)?, distance(&written.end_bound)?.unwrap_or(LAST_ROW)) {
            (Some(start), end) if start < end => Err("the frame ends before it starts"),
            (start, end) => Ok(Frame::new(unit, start, end)),
        }
    }
}

fn without_current(frame: Frame, function: Function) -> Result<Frame, &'static str> {
    Ok(match (frame.unit, frame.start, frame.end) {
        // A NULL is in its own frame, however far from it that lies.
        (unit, start, end) if unit != Unit::Values && (start.is_some_and(|start| start < 0) || end > 0) => frame,
        (Unit::Rows, None | Some(1..), 0) => Frame { end: 1, ..frame },
        (Unit::Rows, Some(0), ..0) => Frame { start: Some(-1), ..frame },
        _ if function.is_ordered() => {
            return Err("EXCLUDE CURRENT ROW needs a ROWS frame that starts or ends at the current row");
        }
        _ => Frame { excludes_current: true, ..frame },
    })
}

fn ratio(part: Expr, whole: Expr) -> Expr {
    cast(part, DataType::Float64) / cast(whole, DataType::Float64)
}

/// The first tiles take one more row each, until the remainder is used up.
fn tile(terms: &[Expr]) -> datafusion_common::Result<Expr> {
    let [before, rows, tiles] = [0, 1, 2].map(|index| move || terms[index].clone());
    let (size, larger) = (|| rows() / tiles(), || rows() % tiles());
    let in_larger = before().lt(larger() * (size() + lit(1i64)));
    Ok(when(in_larger, before() / (size() + lit(1i64))).otherwise((before() - larger()) / size())? + lit(1i64))
}

impl Lowering<'_> {
    pub(super) fn feature(&self, index: usize, expression: &Expr, input: &LogicalPlan) -> Result<Feature> {
        let Expr::WindowFunction(window) = expression.clone().unalias_nested().data else {
            return Err(Problem::near("OVER", "this window expression is not supported"));
        };
        let (name, call) = (window.fun.name().split('#').next().unwrap_or_default().to_uppercase(), &window.params);
        let wrong = |message: &str| Problem::near(&name, format!("{name}: {message}"));
        let timing = Timing::of(call, input, &*self.facts(input)?);
        let is_mark =
            |key: &Expr| key.as_literal().and_then(ScalarValue::try_as_str) == Some(Some(EXCLUDES_CURRENT_ROW));
        let (marks, keys): (Vec<_>, _) = call.partition_by.iter().cloned().partition(is_mark);
        let order = call.order_by[usize::from(timing == Timing::InTime)..].to_vec();
        let formula: Formula = |terms| Ok(terms[0].clone());
        let mut feature = Feature { index, timing, keys, order, calls: Vec::new(), operand: None, formula };
        let scale = call.order_by.first().map(|first| first.expr.get_type(input.schema())).transpose()?;
        let frame = feature.frame(&call.window_frame, scale);
        let framed = |function| {
            frame
                .and_then(|frame| if marks.is_empty() { Ok(frame) } else { without_current(frame, function) })
                .map_err(wrong)
        };
        let skips_nulls = call.null_treatment == Some(NullTreatment::IgnoreNulls);
        let function = match &window.fun {
            WindowFunctionDefinition::AggregateUDF(_) if skips_nulls => {
                return Err(wrong("instead of IGNORE NULLS, write FILTER (WHERE value IS NOT NULL)"));
            }
            WindowFunctionDefinition::AggregateUDF(function) => {
                let written = Written::of(function, &call.args, call.filter.as_deref(), call.distinct)?;
                let frame = framed(written.function)?;
                feature.calls.push((written, frame));
                return Ok(feature);
            }
            _ if call.filter.is_some() || call.distinct => {
                return Err(wrong("only aggregates take FILTER and DISTINCT"));
            }
            WindowFunctionDefinition::WindowUDF(function) => {
                let declared = function.inner().downcast_ref::<Declared<WindowFunction>>();
                declared.expect("every window function is ours").function
            }
        };
        let label = format!("{name}({})", call.args.iter().map(Expr::human_display).join(", "));
        let written = |function, arguments| Written { function, distinct: false, arguments, label: label.clone() };
        let count = |frame| (written(Function::Count, Vec::new()), frame);
        let up_to = |unit, end| Frame::new(unit, None, end);
        let pick = |function, frame| (written(function, vec![call.args[0].clone()]), frame);
        let constant = |place: usize, least: i32| match call.args.get(place).map(|rows| self.compiler.constant(rows)) {
            None => Ok(1),
            Some(Some(ScalarValue::Int64(Some(rows)))) if (least.into()..=i32::MAX.into()).contains(&rows) => Ok(rows),
            Some(_) => Err(wrong(&format!("the number must be a constant from {least} to {}", i32::MAX))),
        };
        let nth = |place: i64| Function::Nth { place: place as i32, skips_nulls };
        match function {
            WindowFunction::RowNumber => feature.calls = vec![count(up_to(Unit::Rows, 0))],
            WindowFunction::DenseRank => feature.calls = vec![count(up_to(Unit::OneOfPeers, 0))],
            WindowFunction::Rank => {
                feature.calls = vec![count(up_to(Unit::Peers, 1))];
                feature.formula = |terms| Ok(terms[0].clone() + lit(1i64));
            }
            WindowFunction::PercentRank => {
                feature.calls = vec![count(up_to(Unit::Peers, 1)), count(ALL_ROWS)];
                feature.formula = |terms| {
                    let share = ratio(terms[0].clone(), terms[1].clone() - lit(1i64));
                    when(terms[0].clone().eq(lit(0i64)), lit(0.0)).otherwise(share)
                };
            }
            WindowFunction::CumeDist => {
                feature.calls = vec![count(up_to(Unit::Peers, 0)), count(ALL_ROWS)];
                feature.formula = |terms| Ok(ratio(terms[0].clone(), terms[1].clone()));
            }
            WindowFunction::Ntile => {
                feature.calls = vec![count(up_to(Unit::Rows, 1)), count(ALL_ROWS)];
                (feature.operand, feature.formula) = (Some(lit(constant(0, 1)?)), tile);
            }
            WindowFunction::FirstValue | WindowFunction::NthValue | WindowFunction::LastValue => {
                let function = match function {
                    WindowFunction::LastValue if skips_nulls => nth(-1),
                    WindowFunction::LastValue => Function::Last,
                    _ => nth(constant(1, 1)?),
                };
                feature.calls = vec![pick(function, framed(function)?)];
            }
            WindowFunction::Lag | WindowFunction::Lead => {
                let back = if function == WindowFunction::Lag { constant(1, 0)? } else { -constant(1, 0)? };
                let (function, frame) = match back {
                    1.. if skips_nulls => (nth(-back), up_to(Unit::Rows, 1)),
                    ..0 if skips_nulls => (nth(-back), Frame::new(Unit::Rows, Some(-1), LAST_ROW)),
                    0.. => (Function::Last, up_to(Unit::Rows, back)),
                    ..0 => (Function::Last, Frame::new(Unit::Rows, Some(back), back)),
                };
                (feature.calls, feature.operand) = (vec![pick(function, frame)], call.args.get(2).cloned());
                if feature.operand.is_some() && function == Function::Last {
                    feature.calls.push(count(frame));
                    feature.formula =
                        |terms| when(terms[1].clone().eq(lit(0i64)), terms[2].clone()).otherwise(terms[0].clone());
                } else if feature.operand.is_some() {
                    feature.formula =
                        |terms| when(terms[0].clone().is_null(), terms[1].clone()).otherwise(terms[0].clone());
                }
            }
        }
        Ok(feature)
    }
}
