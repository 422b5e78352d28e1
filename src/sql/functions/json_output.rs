//! Functions that write JSON as text. Values take the forms that a JSON sink gives them.

use anyhow::ensure;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{Expr, Operator, binary_expr, lit};
use datafusion_functions::expr_fn::{coalesce, concat_ws};
use itertools::Itertools;
use samestream_connectors::encode_rows;
use serde::de::IgnoredAny;

use super::dialect::text_of;
use super::native::{Function, TEXT, texts};
use crate::sql::error::Problem;

fn json_string() -> Function {
    Function::new("json_string", &[DataType::Null], TEXT, |columns| {
        let lines = String::from_utf8(encode_rows(&RecordBatch::try_from_iter([("", columns[0].clone())])?)?)?;
        let values = lines.lines().map(|line| line.strip_prefix(r#"{"":"#)?.strip_suffix('}'));
        texts(values.map(|value| value.filter(|&value| value != "null")), |value, out| {
            out.push_str(value);
            Ok(())
        })
    })
}

/// Marks text that is JSON already, which a constructor takes in as it is.
fn json() -> Function {
    Function::new("json", &[TEXT], TEXT, |columns| {
        for text in columns[0].as_string_view().iter().flatten() {
            ensure!(serde_json::from_str::<IgnoredAny>(text).is_ok(), "'{text:.80}' is not JSON");
        }
        Ok(columns[0].clone())
    })
}

pub fn functions() -> Vec<Function> {
    vec![json_string(), json()]
}

/// NULL for a value that is to be left out.
fn encoded(value: &Expr, keeps_nulls: &Expr) -> Expr {
    let is_json = matches!(value, Expr::ScalarFunction(call) if call.name() == "json");
    let text = if is_json { value.clone() } else { json_string().call(vec![value.clone()]) };
    if keeps_nulls.as_literal() == Some(&ScalarValue::from(true)) { coalesce(vec![text, lit("null")]) } else { text }
}

fn enclosed(open: &str, mut parts: Vec<Expr>, close: &str) -> Expr {
    // CONCAT_WS needs a part, and skips those that are NULL.
    parts.push(lit(ScalarValue::Utf8View(None)));
    json().call(vec![concat_ws(lit(""), vec![lit(open), concat_ws(lit(","), parts), lit(close)])])
}

/// The first argument says whether to keep NULLs. Keys and values follow in turn.
pub fn object(arguments: &[Expr]) -> Result<Expr> {
    let usage =
        || Problem::near("json_object", "write JSON_OBJECT('key' VALUE value, …), with different constant keys");
    let pairs = arguments[1..].chunks(2).map(|pair| text_of(&pair[0]).zip(pair.get(1)));
    let pairs = pairs.collect::<Option<Vec<_>>>().filter(|pairs| pairs.iter().map(|pair| pair.0).all_unique());
    let member = |(key, value): (&str, &Expr)| {
        let key = lit(format!("{}:", serde_json::Value::from(key)));
        binary_expr(key, Operator::StringConcat, encoded(value, &arguments[0]))
    };
    Ok(enclosed("{", pairs.ok_or_else(usage)?.into_iter().sorted_by_key(|pair| pair.0).map(member).collect(), "}"))
}

/// The first argument says whether to keep NULLs.
pub fn array(arguments: &[Expr]) -> Expr {
    enclosed("[", arguments[1..].iter().map(|value| encoded(value, &arguments[0])).collect(), "]")
}
