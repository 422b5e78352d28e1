//! Respells the operators that sqlparser reads and DataFusion does not plan.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DateTimeField, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments,
    Ident, Interval, UnaryOperator, Value,
};

pub fn respell(expression: &mut Expr) -> ControlFlow<()> {
    match expression {
        // DataFusion takes the field in `items[1].price` or `f(x).price` only as text.
        Expr::CompoundFieldAccess { root, access_chain } => {
            let is_name = matches!(**root, Expr::Identifier(_));
            for access in access_chain.iter_mut().skip_while(|access| is_name && matches!(access, AccessExpr::Dot(_))) {
                if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                    *access = AccessExpr::Dot(text(&field.value));
                }
            }
        }
        Expr::IsJson { expr, kind: None, unique_keys: None, negated } => {
            let test = call("is_json", [(**expr).clone()]);
            *expression = if *negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) } } else { test };
        }
        Expr::BinaryOp { left, op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right } => {
            let sum = match op {
                BinaryOperator::Plus => add_multiple(left, 1, right).or_else(|| add_multiple(right, 1, left)),
                _ => add_multiple(left, -1, right),
            };
            if let Some(sum) = sum {
                *expression = sum;
            }
        }
        Expr::Interval(interval) => {
            if let Some(spelt) = spell_out(interval) {
                (*interval.value, interval.leading_field, interval.last_field) = (text(&spelt), None, None);
                (interval.leading_precision, interval.fractional_seconds_precision) = (None, None);
            }
        }
        _ => {}
    }
    ControlFlow::Continue(())
}

fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}

fn call<const N: usize>(name: &str, arguments: [Expr; N]) -> Expr {
    let args = arguments.map(|argument| FunctionArg::Unnamed(argument.into())).into();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn written(interval: &Interval) -> Option<String> {
    let Expr::Value(value) = &*interval.value else { return None };
    value.value.clone().into_string()
}

/// `t + n * INTERVAL '5' MINUTE` is `TIMESTAMPADD(MINUTE, n * 5, t)`.
fn add_multiple(time: &Expr, sign: i64, product: &Expr) -> Option<Expr> {
    let (count, interval) = match product {
        Expr::Nested(inner) => return add_multiple(time, sign, inner),
        Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => match (&**left, &**right) {
            (Expr::Interval(interval), count) | (count, Expr::Interval(interval)) => (count, interval),
            _ => return None,
        },
        _ => return None,
    };
    let unit = interval.leading_field.as_ref()?.to_string();
    let length = written(interval)?.parse::<i64>().ok()?.checked_mul(sign)?;
    let length = Box::new(Expr::value(Value::Number(length.to_string(), false)));
    let count = Expr::BinaryOp { left: Box::new(count.clone()), op: BinaryOperator::Multiply, right: length };
    Some(call("timestampadd", [text(unit.trim_end_matches('S')), count, time.clone()]))
}

/// `INTERVAL '1 02:30' DAY TO MINUTE` is `INTERVAL '1 DAY 02 HOUR 30 MINUTE'`.
fn spell_out(interval: &Interval) -> Option<String> {
    use DateTimeField::{Day, Hour, Minute, Month, Second, Year};
    let units = [Year, Month, Day, Hour, Minute, Second];
    let place = |field: &Option<DateTimeField>| units.iter().position(|unit| Some(unit) == field.as_ref());
    let (units, written) =
        (units.get(place(&interval.leading_field)?..=place(&interval.last_field)?)?, written(interval)?);
    let (sign, numbers) = written.strip_prefix('-').map_or(("", &*written), |numbers| ("-", numbers));
    let numbers: Vec<_> = numbers.split([' ', ':', '-']).collect();
    let parts = numbers.iter().zip(units).map(|(number, unit)| format!("{sign}{number} {unit}"));
    (numbers.len() == units.len()).then(|| parts.collect::<Vec<_>>().join(" "))
}
