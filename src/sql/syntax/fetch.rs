//! `FETCH FIRST n ROWS ONLY`, the standard's spelling of `LIMIT n`, which DataFusion lacks.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{Expr, LimitClause, Query, Value, VisitorMut};

pub struct FetchAsLimit;

impl VisitorMut for FetchAsLimit {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if query.fetch.as_ref().is_some_and(|fetch| !fetch.with_ties && !fetch.percent)
            && let LimitClause::LimitOffset { limit: limit @ None, .. } = query
                .limit_clause
                .get_or_insert(LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() })
        {
            let rows = query.fetch.take().and_then(|fetch| fetch.quantity);
            *limit = Some(rows.unwrap_or_else(|| Expr::value(Value::Number("1".into(), false))));
        }
        ControlFlow::Continue(())
    }
}
