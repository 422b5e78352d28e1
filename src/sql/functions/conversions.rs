//! Replaces the casts and the arithmetic that Arrow does otherwise than Flink, or gets wrong when clocks change.

use std::fmt::{Debug, UpperExp, Write};

use anyhow::Context;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Date32Type, Float32Type, Float64Type, TimeUnit};
use chrono::NaiveDate;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, case, cast, lit};
use samestream_connectors::time_pattern::TimePattern;
use samestream_connectors::timestamp;

use super::native::{Function, TEXT, texts};
use super::time::{self, Clock, INTERVAL, ticks_in};
use crate::sql::error::Problem;

/// Takes an expression whose types are coerced, so that every conversion shows as a cast.
pub fn rewrite(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let replace = |node: Expr| {
        let replaced = match &node {
            Expr::Cast(Cast { expr, field }) => conversion(expr, field.data_type(), true, schema)?,
            Expr::TryCast(TryCast { expr, field }) => conversion(expr, field.data_type(), false, schema)?,
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => shifted(left, right, -1, schema)?,
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right }) => {
                shifted(left, right, 1, schema)?.or(shifted(right, left, 1, schema)?)
            }
            _ => None,
        };
        Ok(replaced.map_or(Transformed::no(node), Transformed::yes))
    };
    expression.transform_down_up(|node| compared_in_micros(node, schema), replace).data()
}

/// Arrow cuts a decimal quotient off, so this computes one more place and rounds it away. Apply it only once.
pub fn round_quotients(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let round = |node: Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) = &node else {
            return Ok(Transformed::no(node));
        };
        let (DataType::Decimal128(digits, places), DataType::Decimal128(by_digits, by_places)) =
            (left.get_type(schema)?, right.get_type(schema)?)
        else {
            return Ok(Transformed::no(node));
        };
        // Arrow shifts the dividend by the divisor's places and four more.
        let fits = digits + 1 + by_places.unsigned_abs() + 4 <= DECIMAL128_MAX_PRECISION;
        let decimal = if fits { DataType::Decimal128 } else { DataType::Decimal256 };
        let finer = cast((**left).clone(), decimal(digits + 1, places + 1))
            / cast((**right).clone(), decimal(by_digits, by_places));
        Ok(Transformed::yes(cast(finer, node.get_type(schema)?)))
    };
    expression.transform_up(round).data()
}

/// DataFusion compares a timestamp with text or a date in nanoseconds, which end in the year 2262.
fn compared_in_micros(node: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let narrowed = |operand: &Expr| {
        let Expr::Cast(Cast { expr, field }) = operand else { return None };
        match (expr.get_type(schema).ok()?, field.data_type()) {
            (DataType::Timestamp(TimeUnit::Nanosecond, _), _) => None,
            (_, DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
                Some(cast((**expr).clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
            }
            _ => None,
        }
    };
    let is_narrow =
        |operand: &Expr| Ok(narrowed(operand).map_or(TreeNodeRecursion::Stop, |_| TreeNodeRecursion::Continue));
    if matches!(node, Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_))
        && node.apply_children(is_narrow)? == TreeNodeRecursion::Continue
        && node.get_type(schema)? == DataType::Boolean
    {
        return node.map_children(|operand| Ok(Transformed::yes(narrowed(&operand).unwrap_or(operand))));
    }
    Ok(Transformed::no(node))
}

fn shifted(time: &Expr, interval: &Expr, sign: i64, schema: &DFSchema) -> Result<Option<Expr>> {
    let data_type = time.get_type(schema)?;
    let applies = matches!(data_type, DataType::Timestamp(..)) && interval.get_type(schema)? == INTERVAL;
    Ok(applies.then(|| time::shift(&data_type, sign).call(vec![time.clone(), interval.clone()])))
}

fn conversion(value: &Expr, to: &DataType, strict: bool, schema: &DFSchema) -> Result<Option<Expr>> {
    use DataType::{Boolean, Date32, Float32, Float64, Timestamp};
    let from = value.get_type(schema)?;
    let function = match (&from, to) {
        (Timestamp(unit, _), _) if to.is_string() => timestamp_to_text(&from, *unit),
        (Float32, _) if to.is_string() => Function::new("cast", &[Float32], TEXT, |columns| {
            texts(columns[0].as_primitive::<Float32Type>().iter(), write_float)
        }),
        (Float64, _) if to.is_string() => Function::new("cast", &[Float64], TEXT, |columns| {
            texts(columns[0].as_primitive::<Float64Type>().iter(), write_float)
        }),
        (Boolean, _) if to.is_string() => {
            let text = case(value.clone()).when(lit(true), lit("TRUE")).when(lit(false), lit("FALSE")).end()?;
            return Ok(Some(cast(text, to.clone())));
        }
        (_, Timestamp(..)) if from.is_string() => text_to_timestamp(to, strict),
        (_, Timestamp(..)) if from.is_numeric() => {
            return Err(Problem::near("cast", "a number has no unit of time: write TO_TIMESTAMP_LTZ(number, 3)").into());
        }
        (Date32, Timestamp(_, Some(_))) => date_to_timestamp(to),
        (Timestamp(_, Some(_)), Timestamp(_, None)) | (Timestamp(_, None), Timestamp(_, Some(_))) => {
            same_wall_clock(&from, to)
        }
        _ => return Ok(None),
    };
    Ok(Some(cast(function.call(vec![value.clone()]), to.clone())))
}

/// As Java writes it: `100.0`, `1.5E10`, `Infinity`.
fn write_float<F: Copy + Debug + UpperExp + Into<f64>>(value: F, out: &mut String) -> anyhow::Result<()> {
    let size = value.into().abs();
    if size.is_infinite() {
        *out += if value.into() < 0.0 { "-Infinity" } else { "Infinity" };
    } else if size == 0.0 || size.is_nan() || (1e-3..1e7).contains(&size) {
        write!(out, "{value:?}")?;
    } else {
        write!(out, "{value:E}")?;
        if let Some(exponent) = out.find('E').filter(|_| !out.contains('.')) {
            out.insert_str(exponent, ".0");
        }
    }
    Ok(())
}

fn timestamp_to_text(from: &DataType, unit: TimeUnit) -> Function {
    let fraction = ["", ".SSS", ".SSSSSS", ".SSSSSSSSS"][3 - timestamp::nanos_in(unit).ilog10() as usize / 3];
    let pattern = TimePattern::new(&format!("yyyy-MM-dd HH:mm:ss{fraction}")).expect("the pattern is valid");
    Function::new("cast", std::slice::from_ref(from), TEXT, move |columns| time::date_format(columns, &pattern))
}

fn text_to_timestamp(to: &DataType, strict: bool) -> Function {
    let clock = Clock::of(to);
    Function::new(if strict { "cast" } else { "try_cast" }, &[TEXT], to.clone(), move |columns| {
        clock.column(columns[0].as_string_view(), |text| {
            let instant = timestamp::parse(text.as_bytes(), clock.zone.as_ref());
            match instant.map(|instant| clock.ticks(instant)) {
                Some(Ok(ticks)) => Ok(Some(ticks)),
                _ if !strict => Ok(None),
                Some(Err(range)) => Err(range),
                None => anyhow::bail!("'{text:.80}' is no timestamp"),
            }
        })
    })
}

fn date_to_timestamp(to: &DataType) -> Function {
    let clock = Clock::of(to);
    Function::new("cast", &[DataType::Date32], to.clone(), move |columns| {
        clock.column(columns[0].as_primitive::<Date32Type>(), |days| {
            clock.ticks_of_local(NaiveDate::from_epoch_days(days).context("the date is out of range")?.into()).map(Some)
        })
    })
}

/// In a job with a zone, a timestamp without one is a reading of its clock. DataFusion makes these to compare a
/// timestamp with a date.
fn same_wall_clock(from: &DataType, to: &DataType) -> Function {
    let (source, target) = (Clock::of(from), Clock::of(to));
    Function::new("cast", std::slice::from_ref(from), to.clone(), move |columns: &[ArrayRef]| {
        target
            .column(&ticks_in(&columns[0])?, |ticks| target.ticks_of_local(source.read(ticks)?.naive_local()).map(Some))
    })
}
