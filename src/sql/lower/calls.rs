//! What `OVER` and `GROUP BY` share: calls of aggregate functions, and their keys.

use arrow::datatypes::{Field, Schema};
use datafusion_common::DFSchema;
use datafusion_expr::{AggregateUDF, Expr, lit, when};
use itertools::Itertools;
use samestream_operators::aggregate::{Call, Function};

use super::{Outputs, Stream};
use crate::sql::error::{Problem, Result};
use crate::sql::functions::aggregates::Declared;

pub const NO_EVENT_TIME: &str =
    "the column of the table's WATERMARK, passed on unchanged, or the window_time of a window aggregate";

/// A call whose arguments are still expressions of the logical input.
pub struct Written {
    pub function: Function,
    pub distinct: bool,
    pub arguments: Vec<Expr>,
    pub label: String,
}

impl Written {
    pub fn of(function: &AggregateUDF, arguments: &[Expr], filter: Option<&Expr>, distinct: bool) -> Result<Self> {
        let name = function.name().to_uppercase();
        let function = function.inner().downcast_ref::<Declared<Function>>().expect("every aggregate is ours").function;
        let counts_rows = function == Function::Count
            && !distinct
            && arguments.iter().all(|value| value.as_literal().is_some_and(|value| !value.is_null()));
        let shown = if counts_rows { "*".into() } else { arguments.iter().map(Expr::human_display).join(", ") };
        let filtered = filter.map(|filter| format!(" FILTER ({})", filter.human_display())).unwrap_or_default();
        let label = format!("{name}({}{shown}){filtered}", if distinct { "DISTINCT " } else { "" });
        // Aggregates skip NULL, and this way an argument is evaluated only for the rows that count.
        let arguments = match filter {
            None if counts_rows => Vec::new(),
            None => arguments.to_vec(),
            Some(filter) if counts_rows => vec![when(filter.clone(), lit(true)).end()?],
            Some(filter) => arguments.iter().map(|value| when(filter.clone(), value.clone()).end()).try_collect()?,
        };
        Ok(Self { function, distinct, arguments, label })
    }

    pub fn bind(&self, input: &Stream, schema: &DFSchema, outputs: &mut Outputs) -> Result<Call> {
        let arguments = self
            .arguments
            .iter()
            .map(|value| Ok(outputs.add(&self.label, input.bind(value, schema)?)))
            .collect::<Result<_>>()?;
        Ok(Call { function: self.function, distinct: self.distinct, arguments, label: self.label.clone() })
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
