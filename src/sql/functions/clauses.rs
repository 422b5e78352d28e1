//! The constants and clauses in a call of an aggregate: its fraction, separator, `ORDER BY`, `LIMIT`,
//! `WITHIN GROUP` and `IGNORE NULLS`.
//!
//! DataFusion takes few of them, and none with `OVER`. So they become part of the function, which
//! gets a name of its own, and the keys of the order become further arguments.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, Decimal128Type};
use datafusion_expr::AggregateUDF;
use datafusion_sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NullTreatment,
    OrderByExpr, OrderBySort, Spanned, Value, VisitMut, visit_expressions_mut,
};
use samestream_operators::aggregate::{Function, Order, Pick, Rank, Separator};

use super::aggregates::{AGGREGATES, Declared};
use crate::sql::error::{Problem, Result};

/// The functions made so far. One is called by its plain name, `#` and its place here.
#[derive(Default)]
pub struct Variants(RefCell<Vec<Function>>);

impl Variants {
    pub fn get(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let Some((_, place)) = name.split_once('#') else { return super::aggregates::aggregate(name) };
        let function = *self.0.borrow().get(place.parse::<usize>().ok()?)?;
        Some(Arc::new(Declared::new(name, function).into()))
    }

    pub fn rewrite(&self, query: &mut impl VisitMut) -> Result<()> {
        let visit = |expression: &mut ast::Expr| match expression {
            ast::Expr::Function(call) => self.rewrite_call(call).map_or_else(ControlFlow::Break, ControlFlow::Continue),
            _ => ControlFlow::Continue(()),
        };
        visit_expressions_mut(query, visit).break_value().map_or(Ok(()), Err)
    }

    fn rewrite_call(&self, call: &mut ast::Function) -> Result<()> {
        let (name, place) = (call.name.to_string().to_lowercase(), call.name.span().start);
        let Some((_, plain)) = AGGREGATES.into_iter().find(|(known, _)| *known == name) else { return Ok(()) };
        if call.over.is_some() && matches!(plain, Function::InOrder(Pick::First | Pick::Last, _)) {
            return Ok(());
        }
        let wrong = |message| Problem::at(place, format!("{}: {message}", name.to_uppercase()));
        let function = complete(&name, plain, call).map_err(wrong)?;
        if function != plain {
            let mut known = self.0.borrow_mut();
            let number = known.iter().position(|known| *known == function).unwrap_or_else(|| {
                known.push(function);
                known.len() - 1
            });
            call.name = ast::Ident::with_span(call.name.span(), format!("{name}#{number}")).into();
        }
        Ok(())
    }
}

/// Leaves only plain arguments in the call.
fn complete(name: &str, mut function: Function, call: &mut ast::Function) -> Result<Function, String> {
    let FunctionArguments::List(list) = &mut call.args else { return Err("it needs arguments".into()) };
    let (mut keys, mut limit, mut nulls) = (std::mem::take(&mut call.within_group), None, call.null_treatment.take());
    for clause in list.clauses.drain(..) {
        match clause {
            FunctionArgumentClause::OrderBy(order) if keys.is_empty() => keys = order,
            FunctionArgumentClause::Limit(rows) => limit = Some(rows),
            FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(treatment),
            other => return Err(format!("`{other}` is not supported here")),
        }
    }
    if keys.iter().any(|key| matches!(key.options.sort, Some(OrderBySort::Using(_)))) {
        return Err("order with ASC or DESC".into());
    }
    let (arguments, distinct) = (&mut list.args, list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
    match &mut function {
        Function::Percentile(_, rank) if name != "median" => {
            if let ([key], [_]) = (&keys[..], &arguments[..]) {
                rank.descending = is_descending(key);
                arguments.insert(0, argument(keys.remove(0).expr));
            }
            let ([_, fraction], []) = (&arguments[..], &keys[..]) else {
                return Err("write (value, fraction), or (fraction) WITHIN GROUP (ORDER BY value)".into());
            };
            rank.parts = parts(fraction).ok_or("the fraction must be a number from 0 to 1, written out")?;
            arguments.pop();
        }
        Function::Mode if arguments.is_empty() && keys.len() == 1 && !is_descending(&keys[0]) => {
            arguments.push(argument(keys.remove(0).expr));
        }
        Function::InOrder(pick, order) => {
            if let (Pick::Text(separator), [_, written]) = (&mut *pick, &arguments[..]) {
                *separator = text(written).and_then(Separator::new).ok_or_else(|| {
                    format!("the separator must be a quoted text of at most {} bytes", Separator::MOST_BYTES)
                })?;
                arguments.pop();
            }
            if arguments.len() != 1 || keys.len() > Order::MOST_KEYS {
                return Err(format!("it takes one value, and at most {} keys in ORDER BY", Order::MOST_KEYS));
            }
            if let Pick::Array { skips_nulls } = pick {
                *skips_nulls = nulls.take() == Some(NullTreatment::IgnoreNulls);
            }
            if matches!(pick, Pick::Array { .. } | Pick::Text(_)) {
                let wrong = "LIMIT must be a whole number from 1, written out";
                order.limit = limit.take().map(|rows| count(&rows).ok_or(wrong)).transpose()?;
                order.of_frame = call.over.is_some() && keys.is_empty() && !distinct;
            }
            if distinct && keys.iter().any(|key| argument(key.expr.clone()) != arguments[0]) {
                return Err("with DISTINCT, it can be ordered only by its value".into());
            }
            for (place, key) in keys.drain(..).enumerate() {
                order.descending |= u16::from(is_descending(&key)) << place;
                order.nulls_first |= u16::from(key.options.nulls_first.unwrap_or(!is_descending(&key))) << place;
                arguments.push(argument(key.expr));
            }
        }
        _ => {}
    }
    match () {
        _ if arguments.is_empty() => Err("it needs arguments".into()),
        _ if distinct && arguments.contains(&FunctionArg::Unnamed(FunctionArgExpr::Wildcard)) => {
            Err("name the columns after DISTINCT".into())
        }
        _ if !keys.is_empty() => Err("it takes no order".into()),
        _ if limit.is_some() => Err("only ARRAY_AGG and LISTAGG take LIMIT".into()),
        _ if nulls == Some(NullTreatment::RespectNulls) => Err("it always skips NULL: remove RESPECT NULLS".into()),
        _ => Ok(function),
    }
}

fn is_descending(key: &OrderByExpr) -> bool {
    key.options.sort == Some(OrderBySort::Desc)
}

fn argument(value: ast::Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
}

fn literal(argument: &FunctionArg) -> Option<&Value> {
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Value(literal))) = argument else { return None };
    Some(&literal.value)
}

fn text(argument: &FunctionArg) -> Option<&str> {
    if let Value::SingleQuotedString(text) = literal(argument)? { Some(text) } else { None }
}

fn parts(fraction: &FunctionArg) -> Option<u64> {
    let Value::Number(digits, _) = literal(fraction)? else { return None };
    let parts = parse_decimal::<Decimal128Type>(digits, DECIMAL128_MAX_PRECISION, Rank::PLACES).ok()?;
    parts.try_into().ok().filter(|&parts| parts <= Rank::WHOLE)
}

fn count(rows: &ast::Expr) -> Option<u32> {
    rows.to_string().parse().ok().filter(|&rows| rows > 0)
}
