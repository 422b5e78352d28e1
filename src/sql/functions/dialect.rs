//! Flink's meanings where they depend on the types or the number of the arguments, and so cannot be said in SQL.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RawScalarExpr};
use datafusion_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, binary_expr, cast, lit, try_cast, when};
use datafusion_functions::expr_fn::{date_part, floor, round};
use datafusion_functions_nested::expr_fn::{array_element, map_extract};
use datafusion_functions_nested::length::array_length_udf;
use datafusion_sql::sqlparser::ast::BinaryOperator;

use super::inline::within_limits;
use super::json_output;
use super::native::{BIGINT, DOUBLE, TEXT};
use super::time::{self, Unit};
use crate::sql::error::Problem;
use crate::sql::syntax::types::{Zone, timestamp};

/// The names that only [`Dialect`] gives a meaning, with their numbers of arguments.
pub const NAMES: [(&str, usize); 4] =
    [("timestampadd", 3), ("to_timestamp_ltz", 2), ("json_object", 3), ("json_array", 2)];

#[derive(Debug)]
pub struct Dialect(pub Zone);

pub(super) fn text_of(constant: &Expr) -> Option<&str> {
    constant.as_literal()?.try_as_str()?
}

impl Dialect {
    fn as_timestamp(&self, value: Expr) -> Expr {
        cast(value, timestamp(Some(3), &self.0))
    }

    fn timestampadd(&self, arguments: &[Expr], schema: &DFSchema) -> Result<Expr> {
        let usage = || Problem::near("timestampadd", "write TIMESTAMPADD(unit, whole number, time)");
        let [unit, count, time] = arguments else { return Err(usage().into()) };
        let unit = Unit::named(text_of(unit).ok_or_else(usage)?)
            .map_err(|why| Problem::near("timestampadd", why.to_string()))?;
        let (counted, given) = (count.get_type(schema)?, time.get_type(schema)?);
        if !counted.is_integer() && !counted.is_null() {
            return Err(usage().into());
        }
        let keeps_type = matches!(given, DataType::Timestamp(..)) || (given == DataType::Date32 && unit.is_days());
        let time = if keeps_type { time.clone() } else { self.as_timestamp(time.clone()) };
        Ok(time + time::intervals(unit).call(vec![count.clone()]))
    }

    fn to_timestamp_ltz(&self, arguments: &[Expr], schema: &DFSchema) -> Result<Expr> {
        let usage = || Problem::near("to_timestamp_ltz", "write TO_TIMESTAMP_LTZ(number, 0, 3, 6 or 9)");
        let (number, places) = match arguments {
            [text] if text.get_type(schema)?.is_string() => {
                return Ok(try_cast(text.clone(), timestamp(Some(3), &self.0)));
            }
            [number] => (number.clone(), 3),
            [number, Expr::Literal(ScalarValue::Int64(Some(places)), _)] => (number.clone(), *places),
            _ => return Err(usage().into()),
        };
        let given = number.get_type(schema)?;
        let (ticks, unit) = match places {
            _ if !given.is_numeric() && !given.is_null() => return Err(usage().into()),
            0 if given.is_integer() => (number * lit(1000i64), TimeUnit::Millisecond),
            0 => (round(vec![cast(number, DOUBLE) * lit(1000.0)]), TimeUnit::Millisecond),
            3 => (number, TimeUnit::Millisecond),
            6 => (number, TimeUnit::Microsecond),
            9 => (number, TimeUnit::Nanosecond),
            _ => return Err(usage().into()),
        };
        Ok(time::from_ticks(unit, &self.0).call(vec![cast(ticks, BIGINT)]))
    }
}

impl ExprPlanner for Dialect {
    fn plan_scalar(&self, call: RawScalarExpr, schema: &DFSchema) -> Result<PlannerResult<RawScalarExpr>> {
        let Some(first) = call.args.first() else { return Ok(PlannerResult::Original(call)) };
        let (arguments, is_unary) = (call.args.iter().cloned(), call.args.len() == 1);
        Ok(PlannerResult::Planned(match call.func.name() {
            "timestampadd" => self.timestampadd(&call.args, schema)?,
            "to_timestamp_ltz" => self.to_timestamp_ltz(&call.args, schema)?,
            "json_object" => json_output::object(&call.args)?,
            "json_array" => json_output::array(&call.args),
            "concat" => balanced(&arguments.map(|part| cast(part, TEXT)).collect::<Vec<_>>(), Operator::StringConcat),
            "greatest" | "least" | "array_concat" => {
                let known = balanced(&arguments.map(Expr::is_not_null).collect::<Vec<_>>(), Operator::And);
                within_limits(call.func.name(), when(known, call.func.call(call.args.clone())).end()?)?
            }
            "floor" | "ceil" if is_unary && is_whole(first, schema)? => first.clone(),
            "cardinality" if is_unary && matches!(first.get_type(schema)?, DataType::List(_)) => {
                cast(array_length_udf().call(vec![first.clone()]), BIGINT)
            }
            "cardinality" | "array_length" | "array_ndims" => cast(call.func.call(call.args), BIGINT),
            _ => return Ok(PlannerResult::Original(call)),
        }))
    }

    fn plan_extract(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        let [unit, time] = &arguments[..] else { return Ok(PlannerResult::Original(arguments)) };
        let unit = text_of(unit).unwrap_or_default().to_lowercase();
        let part = |unit: &str| cast(date_part(lit(unit), time.clone()), BIGINT);
        Ok(PlannerResult::Planned(match unit.as_str() {
            "year" | "isoyear" | "quarter" | "month" | "week" | "day" | "doy" | "hour" | "minute" | "second" => {
                part(&unit)
            }
            "dow" => part("dow") + lit(1i64),
            "isodow" => (part("dow") + lit(6i64)) % lit(7i64) + lit(1i64),
            "millisecond" => part(&unit) % lit(1_000i64),
            "microsecond" => part(&unit) % lit(1_000_000i64),
            "nanosecond" => part(&unit) % lit(1_000_000_000i64),
            "epoch" => cast(floor(date_part(lit("epoch"), time.clone())), BIGINT),
            _ => return Err(Problem::near(&unit, format!("EXTRACT has no unit {}", unit.to_uppercase())).into()),
        }))
    }

    /// A date and some hours are a timestamp.
    fn plan_binary_op(&self, mut sum: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if let (BinaryOperator::Plus | BinaryOperator::Minus, Some(ScalarValue::IntervalMonthDayNano(Some(interval)))) =
            (&sum.op, sum.right.as_literal())
            && interval.nanoseconds != 0
            && sum.left.get_type(schema)? == DataType::Date32
        {
            sum.left = self.as_timestamp(sum.left);
        }
        Ok(PlannerResult::Original(sum))
    }

    /// DataFusion's own way takes only constant keys of the map's very type, and rewrites `ARRAY_AGG(…)[n]`.
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let is_map = matches!(access.expr.get_type(schema)?, DataType::Map(..));
        let key = match &access.field_access {
            GetFieldAccess::NamedStructField { name } if is_map => lit(name.clone()),
            GetFieldAccess::ListIndex { key } => (**key).clone(),
            _ => return Ok(PlannerResult::Original(access)),
        };
        Ok(PlannerResult::Planned(if is_map {
            array_element(map_extract(access.expr, key), lit(1i64))
        } else {
            array_element(access.expr, key)
        }))
    }
}

/// Whether a value is an integer however it is later coerced. Until then, a `CASE` has the type of its first branch.
fn is_whole(value: &Expr, schema: &DFSchema) -> Result<bool> {
    Ok(value.get_type(schema)?.is_integer() && !value.exists(|node| Ok(matches!(node, Expr::Case(_))))?)
}

/// Joins one or more parts in a tree that stays shallow however many they are.
fn balanced(parts: &[Expr], operator: Operator) -> Expr {
    let (left, right) = parts.split_at(parts.len() / 2);
    if left.is_empty() {
        parts[0].clone()
    } else {
        binary_expr(balanced(left, operator), operator, balanced(right, operator))
    }
}
