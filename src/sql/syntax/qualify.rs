//! `QUALIFY` on plain columns, which keeps some rows after all of them have fed the windows.
//!
//! DataFusion looks for the `SELECT` list's window functions only after it has replaced them, and so refuses a
//! `QUALIFY` that names none itself. Such a one is given a mention of one, which simplifies away.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    BinaryOperator, Expr, Select, SelectItem, Value, Visit, VisitorMut, visit_expressions,
};

pub struct PlainQualify;

fn find(within: &impl Visit, test: impl Fn(&Expr) -> bool) -> Option<Expr> {
    let visit = |node: &Expr| if test(node) { ControlFlow::Break(node.clone()) } else { ControlFlow::Continue(()) };
    visit_expressions(within, visit).break_value()
}

fn is_window_call(node: &Expr) -> bool {
    matches!(node, Expr::Function(call) if call.over.is_some())
}

impl VisitorMut for PlainQualify {
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let Select { qualify: Some(condition), projection, .. } = select else { return ControlFlow::Continue(()) };
        let is_window_alias = |node: &Expr| {
            projection.iter().any(|item| {
                matches!((item, node), (SelectItem::ExprWithAlias { expr, alias }, Expr::Identifier(name))
                    if alias.value == name.value && find(expr, is_window_call).is_some())
            })
        };
        if find(condition, |node| is_window_call(node) || is_window_alias(node)).is_none()
            && let Some(call) = find(projection, is_window_call)
        {
            let join = |left, op, right| Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
            let mention = join(Expr::value(Value::Boolean(true)), BinaryOperator::Or, Expr::IsNull(Box::new(call)));
            *condition = join(condition.clone(), BinaryOperator::And, mention);
        }
        ControlFlow::Continue(())
    }
}
