//! `SELECT ROUND(t.x) AS x FROM t ORDER BY t.x`. DataFusion would put both `x` and `t.x` in one row, and
//! then finds that ambiguous. So such a key is selected under a hidden name, which a query around it drops.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    Expr, Ident, OrderByKind, Query, SelectItem, SetExpr, TableFactor, VisitorMut, visit_expressions,
};
use itertools::Itertools;

pub struct ShadowedKeys;

impl VisitorMut for ShadowedKeys {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let hidden = hide_keys(query);
        if !hidden.is_empty() {
            let outer = format!("SELECT * EXCLUDE ({}) FROM (SELECT 1)", hidden.iter().join(", "));
            let parsed = super::parser(Vec::new()).try_with_sql(&outer).and_then(|mut parser| parser.parse_query());
            let inner = std::mem::replace(query, *parsed.expect("the text is a query"));
            if let SetExpr::Select(select) = &mut *query.body
                && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
            {
                **subquery = inner;
            }
        }
        ControlFlow::Continue(())
    }
}

/// Returns the names that it adds to the `SELECT`.
fn hide_keys(query: &mut Query) -> Vec<Ident> {
    let keys = query.order_by.as_mut().map(|order| &mut order.kind);
    let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) = (&mut *query.body, keys) else {
        return Vec::new();
    };
    let named = select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((expr.clone(), alias.value.clone())),
        _ => None,
    });
    let (values, aliases): (Vec<_>, Vec<_>) = named.unzip();
    let is_shadowed = |node: &Expr| match node {
        Expr::CompoundIdentifier(path) if aliases.contains(&path[path.len() - 1].value) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let mut hidden = Vec::new();
    // After DISTINCT, a further column would change the rows.
    for key in keys.iter_mut().filter(|key| select.distinct.is_none() && !values.contains(&key.expr)) {
        if visit_expressions(&key.expr, is_shadowed).is_break() {
            let alias = Ident::with_quote('"', format!("$key{}", hidden.len()));
            let expr = std::mem::replace(&mut key.expr, Expr::Identifier(alias.clone()));
            select.projection.push(SelectItem::ExprWithAlias { expr, alias: alias.clone() });
            hidden.push(alias);
        }
    }
    hidden
}
