//! `TABLE(TUMBLE(…))`. It is planned as three more columns, each a call of [`WindowBound`], by which
//! a `GROUP BY` above it is known for a window aggregate.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, Diagnostic, Result, Span, plan_datafusion_err};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::{
    ColumnarValue, Expr, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned, TableFactor};
use samestream_operators::time::{MILLISECOND, Times, VALID, tick_of};
use samestream_operators::window::Grid;

use crate::sql::scalar::interval_length;

pub const WINDOW_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

/// In microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Windowing {
    pub size: i64,
    pub offset: i64,
}

impl Windowing {
    /// `time` is the type of the event time, which has the zone.
    pub fn grid(self, time: &DataType) -> Grid {
        let zone = if let DataType::Timestamp(_, Some(zone)) = time { zone.parse().ok() } else { None };
        Grid { size: self.size, slide: self.size, step: self.size, offset: self.offset, zone }
    }
}

/// One of [`WINDOW_COLUMNS`], from the event time.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct WindowBound {
    pub windowing: Windowing,
    pub bound: usize,
    name: String,
    signature: Signature,
}

impl WindowBound {
    /// The function and its time, if this is a window table's own column.
    pub fn called_by(expression: &Expr) -> Option<(&Self, &Expr)> {
        let Expr::Alias(alias) = expression else { return None };
        let Expr::ScalarFunction(call) = &*alias.expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args[0]))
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
        let (grid, tick) = (self.windowing.grid(times.data_type()), tick_of(times.data_type()).unwrap_or(1));
        let bound = |(row, time)| {
            let (start, end) = grid
                .bounds(grid.span(Some(time).filter(|time| times.is_valid(row) && VALID.contains(time))?)?.first_end);
            Some([start, end, end - MILLISECOND][self.bound].div_euclid(tick))
        };
        let bounds: Int64Array = Times::of(&times).iter().enumerate().map(bound).collect();
        Ok(cast(&bounds, times.data_type())?.into())
    }
}

#[derive(Debug)]
pub struct WindowTables;

fn wrong(place: &impl Spanned, message: &str) -> datafusion_common::DataFusionError {
    plan_datafusion_err!("{message}")
        .with_diagnostic(Diagnostic::new_error(message, Span::try_from_sqlparser_span(place.span())))
}

fn arguments(call: &ast::Expr) -> Option<(String, Vec<&ast::Expr>)> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = call else {
        return None;
    };
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) = argument { Some(value) } else { None }
    };
    Some((name.to_string().to_uppercase(), list.args.iter().map(plain).collect::<Option<_>>()?))
}

impl RelationPlanner for WindowTables {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (call, alias) = match &relation {
            TableFactor::TableFunction { expr, alias } => (expr.clone(), alias.clone()),
            // DataFusion would silently ignore these.
            TableFactor::Table { version: Some(_), name, .. } | TableFactor::Table { sample: Some(_), name, .. } => {
                return Err(wrong(name, "table versions and samples are not supported"));
            }
            TableFactor::Table { name, args: Some(given), alias, .. } => {
                let list = ast::FunctionArgumentList {
                    duplicate_treatment: None,
                    args: given.args.clone(),
                    clauses: Vec::new(),
                };
                let mut call = crate::sql::syntax::parser(Vec::new()).try_with_sql("f()")?.parse_expr()?;
                if let ast::Expr::Function(function) = &mut call {
                    (function.name, function.args) = (name.clone(), FunctionArguments::List(list));
                }
                (call, alias.clone())
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        let usage = || wrong(&call, "write TUMBLE(TABLE name, DESCRIPTOR(time_column), size [, offset])");
        let (name, given) = arguments(&call).ok_or_else(usage)?;
        if name != "TUMBLE" {
            return Err(wrong(&call, &format!("the table function {name} is not supported; TUMBLE is")));
        }
        let [ast::Expr::Identifier(table), descriptor, intervals @ ..] = &given[..] else { return Err(usage()) };
        let time = arguments(descriptor)
            .filter(|(name, columns)| name == "DESCRIPTOR" && columns.len() == 1)
            .ok_or_else(usage)?
            .1[0];
        let mut factor = crate::sql::syntax::parser(Vec::new()).try_with_sql("t")?.parse_table_factor()?;
        if let TableFactor::Table { name, .. } = &mut factor {
            *name = vec![table.clone()].into();
        }
        let input = context.plan(factor)?;
        let time_column = context.sql_to_expr(time.clone(), input.schema())?;
        if tick_of(&datafusion_expr::ExprSchemable::get_type(&time_column, input.schema())?).is_none() {
            return Err(wrong(time, "the DESCRIPTOR must name the table's event time"));
        }
        let mut length = |interval: &&ast::Expr| {
            let value = context.sql_to_expr((*interval).clone(), &DFSchema::empty())?;
            let length = interval_length(value.as_literal().ok_or_else(usage)?).map_err(|why| wrong(*interval, why))?;
            if length % MILLISECOND == 0 { Ok(length) } else { Err(wrong(*interval, "windows are whole milliseconds")) }
        };
        let windowing = match intervals.iter().map(&mut length).collect::<Result<Vec<_>>>()?[..] {
            [size] if size > 0 => Windowing { size, offset: 0 },
            [size, offset] if size > 0 => Windowing { size, offset },
            _ => return Err(usage()),
        };
        let bound = |(bound, column): (usize, &str)| {
            let name = format!("{column}[{}+{}]", windowing.size, windowing.offset);
            let function = WindowBound { windowing, bound, name, signature: Signature::any(1, Volatility::Immutable) };
            Arc::new(ScalarUDF::from(function))
                .call(vec![time_column.clone()])
                .alias_qualified(Some(datafusion_common::TableReference::bare(table.value.as_str())), column)
        };
        let kept = input
            .schema()
            .columns()
            .into_iter()
            .filter(|column| !WINDOW_COLUMNS.contains(&column.name()))
            .map(Expr::Column);
        let columns: Vec<_> = kept.chain(WINDOW_COLUMNS.into_iter().enumerate().map(bound)).collect();
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            LogicalPlanBuilder::from(input).project(columns)?.build()?,
            alias,
        ))))
    }
}
