//! What `OVER` and `GROUP BY` share: calls of aggregate functions, and their keys.

use arrow::datatypes::{Field, Schema};
use datafusion_common::DFSchema;
use datafusion_expr::expr::Sort;
use datafusion_expr::{AggregateUDF, Expr, ExprSchemable, LogicalPlan, lit, when};
use datafusion_functions_nested::expr_fn::make_array;
use itertools::Itertools;
use samestream_operators::aggregate::{Call, Function, Order, Pick, Rank};

use super::facts::Facts;
use super::{Outputs, Stream};
use crate::sql::error::{Problem, Result};
use crate::sql::functions::aggregates::Declared;
use crate::sql::functions::comparisons::comparable;

pub const NO_EVENT_TIME: &str = "the column of the table's WATERMARK, passed on unchanged, or the window_time of a window aggregate \
     (rows that update or change have none)";

/// A call whose arguments are still expressions of the logical input.
pub struct Written {
    pub function: Function,
    pub distinct: bool,
    pub arguments: Vec<Expr>,
    pub label: String,
}

impl Written {
    pub fn of(function: &AggregateUDF, arguments: &[Expr], filter: Option<&Expr>, distinct: bool) -> Result<Self> {
        let (name, function) = (declared(function).title(), declared(function).function);
        let arguments = &arguments.iter().cloned().map(Expr::unalias).collect::<Vec<_>>()[..];
        let counts_rows = function == Function::Count
            && !distinct
            && arguments.iter().all(|value| value.as_literal().is_some_and(|value| !value.is_null()));
        let shown = if counts_rows { "*".into() } else { arguments_text(&name, function, arguments) };
        let filtered = filter.map(|filter| format!(" FILTER ({})", filter.human_display())).unwrap_or_default();
        let label = format!("{name}({}{shown}){filtered}", if distinct { "DISTINCT " } else { "" });
        let mut arguments = arguments.to_vec();
        match (function, &mut arguments[..]) {
            _ if counts_rows => arguments = filter.map(|_| lit(true)).into_iter().collect(),
            (Function::CountIf, [condition]) => *condition = when(condition.clone(), lit(true)).end()?,
            (Function::InOrder(Pick::Array { skips_nulls }, _), [item, ..]) => {
                let array = make_array(vec![item.clone()]);
                *item = if skips_nulls { when(item.clone().is_not_null(), array).end()? } else { array };
            }
            (Function::InOrder(Pick::First | Pick::Last, _), [_]) => {
                let remedy = format!("write {name}(value ORDER BY key), or keep the event time among the columns");
                return Err(Problem::near(&name, format!("{name}: the rows have no order: {remedy}")));
            }
            _ => {}
        }
        // Aggregates skip NULL, and this way an argument is evaluated only for the rows that count.
        if let Some(filter) = filter {
            arguments = arguments.into_iter().map(|value| when(filter.clone(), value).end()).try_collect()?;
        }
        Ok(Self { function, distinct, arguments, label })
    }

    /// An aggregate of a `GROUP BY`. One that needs an order and names none takes the event time's.
    pub fn grouped(expression: &Expr, input: &LogicalPlan, facts: &Facts) -> Result<Self> {
        let Expr::AggregateFunction(mut call) = expression.clone().unalias_nested().data else {
            return Err(Problem::near("GROUP", "this aggregate is not supported"));
        };
        let (written, function) = (&mut call.params, declared(&call.func).function);
        if matches!(function, Function::InOrder(..)) && written.args.len() == 1 && !written.distinct {
            let mut columns = input.schema().columns().into_iter().map(Expr::Column);
            written.args.extend(columns.find(|column| facts.is_event_time(input, column)));
        }
        Self::of(&call.func, &written.args, written.filter.as_deref(), written.distinct)
    }

    pub fn bind(&self, input: &Stream, schema: &DFSchema, outputs: &mut Outputs) -> Result<Call> {
        // Accumulators merge the two zeros themselves, but cannot look inside an array or a row.
        let counts_values = matches!(self.function, Function::ApproxCountDistinct | Function::Mode)
            || (self.function == Function::Count && self.distinct);
        let mut arguments = Vec::new();
        for value in &self.arguments {
            let is_opaque = counts_values && value.get_type(schema)?.is_nested();
            let value = if is_opaque { comparable(value.clone(), schema)? } else { value.clone() };
            // A computed argument goes by its call, which is what an error in it should name.
            let name = value.try_as_col().map_or_else(|| self.label.clone(), ToString::to_string);
            arguments.push(outputs.add(&name, input.bind(&value, schema)?));
        }
        Ok(Call { function: self.function, distinct: self.distinct, arguments, label: self.label.clone() })
    }
}

fn declared(function: &AggregateUDF) -> &Declared<Function> {
    function.inner().downcast_ref().expect("every aggregate is ours")
}

/// With the constants and clauses that have become part of the function.
fn arguments_text(name: &str, function: Function, arguments: &[Expr]) -> String {
    let way = |descending| if descending { " DESC" } else { "" };
    let mut shown = arguments.iter().map(Expr::human_display);
    match function {
        Function::Percentile(_, rank) if name != "MEDIAN" => {
            format!("{}{}, {}", shown.join(", "), way(rank.descending), rank.parts as f64 / Rank::WHOLE as f64)
        }
        Function::InOrder(_, Order { descending, limit, .. }) => {
            let value = shown.by_ref().take(1).join("");
            let keys =
                shown.zip(0..).map(|(key, place)| format!("{key}{}", way(descending >> place & 1 == 1))).join(", ");
            let limit = limit.map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
            format!("{value}{}{keys}{limit}", if keys.is_empty() { "" } else { " ORDER BY " })
        }
        _ => shown.join(", "),
    }
}

pub fn bind_all<'a>(
    expressions: impl IntoIterator<Item = &'a Expr>,
    input: &Stream,
    schema: &DFSchema,
    outputs: &mut Outputs,
) -> Result<Vec<usize>> {
    expressions
        .into_iter()
        .map(|value| Ok(outputs.add(&value.human_display().to_string(), input.bind(value, schema)?)))
        .collect()
}

/// For an order by columns, in which values that SQL holds equal must have equal bits.
pub fn bind_order(order: &[Sort], input: &Stream, schema: &DFSchema, outputs: &mut Outputs) -> Result<Vec<usize>> {
    let bind = |key: &Sort| {
        let bound = input.bind(&comparable(key.expr.clone(), schema)?, schema)?;
        Ok(outputs.add(&key.expr.human_display().to_string(), bound))
    };
    order.iter().map(bind).collect()
}

pub fn result_field(call: &Call, input: &Schema) -> Result<Field> {
    let types = call.arguments.iter().map(|&column| input.field(column).data_type().clone()).collect_vec();
    let wrong = || Problem::new(format!("{} cannot take ({})", call.label, types.iter().join(", ")));
    Ok(Field::new(&call.label, call.function.result_type(&types).ok_or_else(wrong)?, true))
}

/// For a step's id.
pub fn meaning(call: &Call) -> String {
    format!("{:?} {} {:?}", call.function, call.distinct, call.arguments)
}

pub fn keys_text(keys: &[usize], schema: &Schema) -> String {
    if keys.is_empty() {
        "with no key".into()
    } else {
        format!("by {}", keys.iter().map(|&key| schema.field(key).name()).join(", "))
    }
}
