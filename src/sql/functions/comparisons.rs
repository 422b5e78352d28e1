//! Makes every comparison of floats treat them as keys and orders do: see [`floats`].

use arrow::datatypes::DataType;
use datafusion_common::float_semantics::has_float_leaf;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{Expr, ExprSchemable, when};
use samestream_operators::floats;

use super::native::Function;

/// A value that equals, and sorts with, all that SQL holds equal to `value`.
pub fn comparable(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let data_type = value.get_type(schema)?;
    if !has_float_leaf(&data_type) {
        return Ok(value);
    }
    let parameters = [data_type.clone()];
    Ok(Function::new("_comparable", &parameters, data_type, |columns| floats::comparable(&columns[0]))
        .call(vec![value]))
}

/// Takes an expression whose types are coerced.
pub fn rewrite(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let operand = |value| comparable(value, schema).map(Transformed::yes);
    let is_float = |value: &Expr| value.get_type(schema).is_ok_and(|data_type| data_type.is_floating());
    let replace = |mut node: Expr| match node {
        Expr::BinaryExpr(_) if node.get_type(schema)? != DataType::Boolean => Ok(Transformed::no(node)),
        Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) => node.map_children(operand),
        Expr::Case(ref mut case) if case.expr.is_some() => {
            for value in case.expr.iter_mut().chain(case.when_then_expr.iter_mut().map(|(value, _)| value)) {
                **value = comparable(std::mem::take(value), schema)?;
            }
            Ok(Transformed::yes(node))
        }
        Expr::ScalarFunction(ref call) => match (call.name(), &call.args[..]) {
            ("nullif", [value, other]) if is_float(value) => {
                let is_equal = value.clone().eq(other.clone()).map_children(operand)?.data;
                when(is_equal.is_not_true(), value.clone()).end().map(Transformed::yes)
            }
            ("greatest" | "least" | "array_min" | "array_max" | "array_sort", _) => node.map_children(operand),
            _ => Ok(Transformed::no(node)),
        },
        _ => Ok(Transformed::no(node)),
    };
    expression.transform_up(replace).data()
}
