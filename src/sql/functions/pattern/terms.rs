//! Plans an expression of `DEFINE` or `MEASURES`: whatever in it reads rows becomes a term.

use std::ops::ControlFlow;

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DataFusionError, Result};
use datafusion_expr::Expr;
use datafusion_expr::planner::RelationPlannerContext;
use datafusion_sql::sqlparser::ast::{
    self, AccessExpr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, VisitMut, VisitorMut,
};
use itertools::Itertools;
use samestream_operators::pattern::{MOST_ROWS, Place};

use super::node::{Recognize, Term, Variable};
use crate::sql::functions::windows::{called, unnamed, wrong};

/// `defined` is the variable whose definition this is.
pub fn plan(
    mut written: ast::Expr,
    defined: Option<usize>,
    node: &mut Recognize,
    context: &mut dyn RelationPlannerContext,
) -> Result<Expr> {
    if let ControlFlow::Break(error) = written.visit(&mut Extraction { defined, node, context }) {
        return Err(error);
    }
    node.update_schema()?;
    context.sql_to_expr(written, &node.schema)
}

struct Extraction<'a> {
    defined: Option<usize>,
    node: &'a mut Recognize,
    context: &'a mut dyn RelationPlannerContext,
}

impl VisitorMut for Extraction<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, written: &mut ast::Expr) -> ControlFlow<DataFusionError> {
        match self.term(written) {
            Ok(None) => {}
            Ok(Some(term)) => {
                let terms = &mut self.node.terms;
                let index = terms.iter().position(|known| *known == term).unwrap_or_else(|| {
                    terms.push(term);
                    terms.len() - 1
                });
                *written = ast::Expr::Identifier(Ident::new(Term::column_name(index)));
            }
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}

/// For a call of one of these functions, whether it is the first of them, its value and its offset.
fn navigation<'a>(written: &'a ast::Expr, names: &[&str]) -> Result<Option<(bool, &'a ast::Expr, Option<usize>)>> {
    let Some((name, arguments)) = called(written) else { return Ok(None) };
    let Some(which) = names.iter().position(|known| name.to_string().eq_ignore_ascii_case(known)) else {
        return Ok(None);
    };
    let rows = |rows: &ast::Expr| rows.to_string().parse().ok().filter(|&rows| rows < MOST_ROWS as usize);
    let (value, rows) = match arguments.iter().map(unnamed).collect_vec()[..] {
        [Some(value)] => (value, None),
        [Some(value), Some(offset)] if rows(offset).is_some() => (value, rows(offset)),
        _ => return Err(wrong(name, &format!("write {name}(value [, rows]), with a whole number below {MOST_ROWS}"))),
    };
    Ok(Some((which == 0, value, rows)))
}

fn is_column(written: &ast::Expr) -> bool {
    match written {
        ast::Expr::CompoundFieldAccess { root, .. } => is_column(root),
        other => matches!(other, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)),
    }
}

impl Extraction<'_> {
    fn term(&mut self, written: &ast::Expr) -> Result<Option<Term>> {
        let (mut value, mut place) = (written, Place::LAST);
        if let Some((_, inner, rows)) = navigation(value, &["prev"])? {
            (value, place.back) = (inner, rows.unwrap_or(1));
        }
        if let Some((from_first, inner, rows)) = navigation(value, &["first", "last"])? {
            (value, place.from_first, place.offset) = (inner, from_first, rows.unwrap_or(0));
        }
        let name =
            if let ast::Expr::Function(call) = written { call.name.to_string().to_lowercase() } else { String::new() };
        if name == "match_rowtime" {
            return Ok(Some(self.node.terms[0].clone()));
        }
        let is_aggregate = self.context.context_provider().get_aggregate_meta(&name).is_some();
        if !is_aggregate && std::ptr::eq(value, written) && !is_column(written) {
            return Ok(None);
        }

        let (mut value, mut qualifiers) =
            (value.clone(), Qualifiers { variables: &self.node.variables, found: Vec::new() });
        if let ControlFlow::Break(error) = value.visit(&mut qualifiers) {
            return Err(error);
        }
        if !qualifiers.found.iter().all_equal() {
            return Err(wrong(written, "all columns in this call must be of one pattern variable"));
        }
        let mut variable = qualifiers.found.pop().flatten();
        let value = self.context.sql_to_expr(value, self.node.input.schema())?;
        let (mut aggregates, mut windows) = (0, 0);
        value.apply(|part| {
            aggregates += usize::from(matches!(part, Expr::AggregateFunction(_)));
            windows += usize::from(matches!(part, Expr::WindowFunction(_)));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if windows > 0 || aggregates > usize::from(is_aggregate) {
            return Err(wrong(
                written,
                "an aggregate in a pattern cannot have OVER, or be inside another call on rows",
            ));
        }
        // The last row so far is the one that is being tried.
        if !is_aggregate && !place.from_first && place.offset == 0 {
            variable = variable.or(self.defined);
        }
        Ok(Some(Term { variable, place: (!is_aggregate).then_some(place), value }))
    }
}

/// Takes the variables' names off columns, and notes them.
struct Qualifiers<'a> {
    variables: &'a [Variable],
    found: Vec<Option<usize>>,
}

impl Qualifiers<'_> {
    fn variable(&self, name: &Ident) -> Option<usize> {
        self.variables.iter().position(|variable| variable.name == name.value)
    }
}

impl VisitorMut for Qualifiers<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, written: &mut ast::Expr) -> ControlFlow<DataFusionError> {
        match written {
            ast::Expr::Identifier(_) => self.found.push(None),
            ast::Expr::CompoundIdentifier(path) => {
                let variable = self.variable(&path[0]);
                self.found.push(variable);
                path.drain(..usize::from(variable.is_some()));
                if let [column] = &path[..] {
                    *written = ast::Expr::Identifier(column.clone());
                }
            }
            // `A.tags[1]` has the root `A`. Its names become one path, and its later fields subscripts.
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                if let (ast::Expr::Identifier(first), Some(AccessExpr::Dot(ast::Expr::Identifier(second)))) =
                    (&**root, access_chain.first())
                {
                    **root = ast::Expr::CompoundIdentifier(vec![first.clone(), second.clone()]);
                    access_chain.remove(0);
                }
                for access in access_chain {
                    if let AccessExpr::Dot(ast::Expr::Identifier(field)) = access {
                        let index = ast::Expr::value(ast::Value::SingleQuotedString(field.value.clone()));
                        *access = AccessExpr::Subscript(ast::Subscript::Index { index });
                    }
                }
            }
            ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
                if super::FUNCTIONS.contains(&name.to_string().to_lowercase().as_str()) {
                    return ControlFlow::Break(wrong(name, "only PREV(FIRST(…)) and PREV(LAST(…)) may be nested"));
                }
                if let [FunctionArg::Unnamed(all)] = &mut list.args[..]
                    && let FunctionArgExpr::QualifiedWildcard(table) = all
                {
                    let Some(variable) = table.0[0].as_ident().and_then(|name| self.variable(name)) else {
                        return ControlFlow::Break(wrong(table, &format!("the PATTERN has no variable `{table}`")));
                    };
                    self.found.push(Some(variable));
                    *all = FunctionArgExpr::Wildcard;
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
