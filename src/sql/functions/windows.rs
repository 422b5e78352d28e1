//! The window tables, `TABLE(TUMBLE(…))` and the like. Each is planned as three more columns, each a
//! call of [`WindowBound`], by which lowering knows it.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, DataFusionError, Diagnostic, Result, ScalarValue, Span, TableReference};
use datafusion_common::{internal_err, plan_datafusion_err};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion_sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned, TableFactor};
use itertools::Itertools;
use samestream_operators::time::{MILLISECOND, Times, VALID, tick_of};
use samestream_operators::window::{Grid, Windows, window_ticks};

use crate::sql::scalar::{interval_length, interval_text};

pub const WINDOW_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];
const KINDS: [(&str, Kind); 4] =
    [("tumble", Kind::Tumble), ("hop", Kind::Hop), ("cumulate", Kind::Cumulate), ("session", Kind::Session)];
const MOST_WINDOWS_PER_ROW: i64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Tumble,
    Hop,
    Cumulate,
    Session,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        KINDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, kind)| *kind)
    }

    /// Flink's names for its intervals, in order.
    fn intervals(self) -> &'static [&'static str] {
        match self {
            Self::Tumble => &["size", "offset"],
            Self::Hop => &["slide", "size", "offset"],
            Self::Cumulate => &["step", "size", "offset"],
            Self::Session => &["gap"],
        }
    }

    fn usage(self) -> String {
        self.intervals().join(", ").replace(", offset", " [, offset]")
    }
}

/// In microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Windowing {
    pub kind: Kind,
    /// Or a session's gap.
    size: i64,
    /// From one window's end to the next one's.
    stride: i64,
    offset: i64,
}

impl Windowing {
    /// Takes the intervals as they are written.
    pub fn new<'a>(kind: Kind, intervals: impl Iterator<Item = Option<&'a ScalarValue>>) -> Result<Self, String> {
        let lengths: Vec<_> =
            intervals.map(|each| interval_length(each.unwrap_or(&ScalarValue::Null))).try_collect()?;
        let (stride, size, offset) = match (kind, &lengths[..]) {
            (Kind::Tumble | Kind::Session, &[size]) => (size, size, 0),
            (Kind::Tumble, &[size, offset]) => (size, size, offset),
            (Kind::Hop | Kind::Cumulate, &[stride, size]) => (stride, size, 0),
            (Kind::Hop | Kind::Cumulate, &[stride, size, offset]) => (stride, size, offset),
            _ => return Err(format!("this window's intervals are: {}", kind.usage())),
        };
        if lengths.iter().any(|length| length % MILLISECOND != 0) {
            Err("windows are whole milliseconds".into())
        } else if stride <= 0 || size <= 0 {
            Err("a window's intervals must be longer than zero".into())
        } else if kind == Kind::Cumulate && size % stride != 0 {
            Err("CUMULATE takes the step and then the size, which must be a whole number of steps".into())
        } else if size > stride.saturating_mul(MOST_WINDOWS_PER_ROW) {
            Err(format!("a row may be in at most {MOST_WINDOWS_PER_ROW} windows: use a longer {}", kind.intervals()[0]))
        } else {
            Ok(Self { kind, size, stride, offset })
        }
    }

    /// Whether a window's start settles its end.
    pub fn has_one_size(self) -> bool {
        matches!(self.kind, Kind::Tumble | Kind::Hop)
    }

    /// `time` is the type of the event time, which has the zone.
    pub fn windows(self, time: &DataType) -> Windows {
        let Self { kind, size, stride, offset } = self;
        let zone = if let DataType::Timestamp(_, Some(zone)) = time { zone.parse().ok() } else { None };
        match kind {
            Kind::Session => Windows::Sessions { gap: size },
            Kind::Cumulate => Windows::Fixed(Grid { size, slide: size, step: stride, offset, zone }),
            Kind::Tumble | Kind::Hop => Windows::Fixed(Grid { size, slide: stride, step: size, offset, zone }),
        }
    }
}

/// Says all about it, so it serves in a step's id too.
impl Display for Windowing {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (size, stride) = (interval_text(self.size), interval_text(self.stride));
        match self.kind {
            Kind::Tumble => write!(out, "tumble {size}"),
            Kind::Hop => write!(out, "hop {size} every {stride}"),
            Kind::Cumulate => write!(out, "cumulate {size} in steps of {stride}"),
            Kind::Session => write!(out, "session with a gap of {size}"),
        }?;
        if self.offset == 0 { Ok(()) } else { write!(out, " offset {}", interval_text(self.offset)) }
    }
}

/// One of [`WINDOW_COLUMNS`], from the event time and a session's keys.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct WindowBound {
    pub windowing: Windowing,
    pub bound: usize,
    name: String,
    signature: Signature,
}

impl WindowBound {
    /// The function and its arguments, if this is a window table's own column.
    pub fn called_by(expression: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::Alias(alias) = expression else { return None };
        let Expr::ScalarFunction(call) = &*alias.expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }
}

impl ScalarUDFImpl for WindowBound {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = call.args[0].to_array(call.number_rows)?;
        let (Kind::Tumble, Windows::Fixed(grid)) = (self.windowing.kind, self.windowing.windows(times.data_type()))
        else {
            return internal_err!("{} is a step of its own", self.windowing);
        };
        let tick = tick_of(times.data_type()).unwrap_or(1);
        let bound = |(row, time)| {
            let span = grid.span(Some(time).filter(|time| times.is_valid(row) && VALID.contains(time))?)?;
            Some(window_ticks(grid.bounds(span.first_end), tick)[self.bound])
        };
        let bounds: Int64Array = Times::of(&times).iter().enumerate().map(bound).collect();
        Ok(cast(&bounds, times.data_type())?.into())
    }
}

#[derive(Debug)]
pub struct WindowTables;

/// An error that points at a piece of syntax.
pub fn wrong(place: &impl Spanned, message: &str) -> DataFusionError {
    plan_datafusion_err!("{message}")
        .with_diagnostic(Diagnostic::new_error(message, Span::try_from_sqlparser_span(place.span())))
}

/// The name and arguments of a call.
pub fn called(call: &ast::Expr) -> Option<(&ast::ObjectName, &[FunctionArg])> {
    match call {
        ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
            Some((name, &list.args))
        }
        _ => None,
    }
}

pub fn unnamed(argument: &FunctionArg) -> Option<&ast::Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument { Some(value) } else { None }
}

struct Arguments<'a> {
    data: &'a ast::Expr,
    keys: Vec<&'a ast::Expr>,
    time: &'a ast::Expr,
    intervals: Vec<&'a ast::Expr>,
}

impl<'a> Arguments<'a> {
    /// `PARTITION BY` has become an argument named `partition`.
    fn of(kind: Kind, given: &'a [FunctionArg]) -> Option<Self> {
        let names = ["data", "timecol"].iter().chain(kind.intervals()).collect_vec();
        let (mut values, mut keys, mut next, mut among_keys) = (vec![None; names.len()], Vec::new(), 0, false);
        for argument in given {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (Some(&name.value), value),
                other => (None, unnamed(other)?),
            };
            among_keys =
                name.map_or(among_keys && called(value).is_none(), |name| name.eq_ignore_ascii_case("partition"));
            match value {
                ast::Expr::Tuple(several) if among_keys => keys.extend(several),
                _ if among_keys => keys.push(value),
                _ => {
                    let place = |name: &String| names.iter().position(|known| known.eq_ignore_ascii_case(name));
                    next = name.map_or(Some(next), place)? + 1;
                    values.get_mut(next - 1).filter(|value| value.is_none())?.replace(value);
                }
            }
        }
        values.pop_if(|offset| offset.is_none() && kind != Kind::Session);
        let values: Vec<_> = values.into_iter().collect::<Option<_>>()?;
        let (descriptor, [time]) = called(values[1])? else { return None };
        (descriptor.to_string().eq_ignore_ascii_case("descriptor") && (keys.is_empty() || kind == Kind::Session))
            .then_some(Self { data: values[0], keys, time: unnamed(time)?, intervals: values[2..].to_vec() })
    }
}

fn window_table(
    name: &ast::ObjectName,
    given: &[FunctionArg],
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let unknown = || format!("there is no table function {name}; there are TUMBLE, HOP, CUMULATE and SESSION");
    let kind = Kind::named(&name.to_string()).ok_or_else(|| wrong(name, &unknown()))?;
    let usage = || {
        let (function, keys) = (name.to_string().to_uppercase(), " [PARTITION BY keys]");
        let keys = if kind == Kind::Session { keys } else { "" };
        wrong(name, &format!("write {function}(TABLE name{keys}, DESCRIPTOR(time_column), {})", kind.usage()))
    };
    let Arguments { data, keys, time, intervals } = Arguments::of(kind, given).ok_or_else(usage)?;
    let (factor, qualifier) = match data {
        ast::Expr::Identifier(table) => {
            let mut factor = crate::sql::syntax::parser(Vec::new()).try_with_sql("t")?.parse_table_factor()?;
            if let TableFactor::Table { name, .. } = &mut factor {
                *name = vec![table.clone()].into();
            }
            (factor, Some(TableReference::bare(table.value.as_str())))
        }
        ast::Expr::Subquery(query) => {
            (TableFactor::Derived { lateral: false, subquery: query.clone(), alias: None, sample: None }, None)
        }
        _ => return Err(usage()),
    };
    let input = context.plan(factor)?;
    let mut column = |written: &ast::Expr| match context.sql_to_expr(written.clone(), input.schema())? {
        column @ Expr::Column(_) => Ok(column),
        _ => Err(wrong(written, "expected the name of a column")),
    };
    let arguments: Vec<_> = [time].into_iter().chain(keys).map(&mut column).try_collect()?;
    if tick_of(&arguments[0].get_type(input.schema())?).is_none() {
        return Err(wrong(time, "the DESCRIPTOR must name the table's event time"));
    }
    let intervals: Vec<_> =
        intervals.into_iter().map(|each| context.sql_to_expr(each.clone(), &DFSchema::empty())).try_collect()?;
    let windowing = Windowing::new(kind, intervals.iter().map(Expr::as_literal)).map_err(|why| wrong(name, &why))?;
    let bound = |(bound, column): (usize, &str)| {
        let (name, signature) = (format!("{column}[{windowing}]"), Signature::variadic_any(Volatility::Immutable));
        let function = ScalarUDF::from(WindowBound { windowing, bound, name, signature });
        Arc::new(function).call(arguments.clone()).alias_qualified(qualifier.clone(), column)
    };
    let kept = input.schema().columns().into_iter().filter(|column| !WINDOW_COLUMNS.contains(&column.name()));
    let columns = kept.map(Expr::Column).chain(WINDOW_COLUMNS.into_iter().enumerate().map(bound)).collect_vec();
    LogicalPlanBuilder::from(input).project(columns)?.build()
}

impl RelationPlanner for WindowTables {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let ((name, given), alias) = match &relation {
            TableFactor::TableFunction { expr, alias } => {
                (called(expr).ok_or_else(|| wrong(expr, "expected TUMBLE, HOP, CUMULATE or SESSION"))?, alias)
            }
            // DataFusion would silently ignore these.
            TableFactor::Table { version: Some(_), name, .. } | TableFactor::Table { sample: Some(_), name, .. } => {
                return Err(wrong(name, "table versions and samples are not supported"));
            }
            TableFactor::Table { name, args: Some(given), alias, .. } => ((name, &given.args[..]), alias),
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        let planned = PlannedRelation::new(window_table(name, given, context)?, alias.clone());
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}
