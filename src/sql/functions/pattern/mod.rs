//! Plans `MATCH_RECOGNIZE`, as a [`Recognize`] and a projection of the measures.

mod node;
mod terms;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Column, DFSchema, Result, ScalarValue};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::{Expr, ExprSchemable, Extension, LogicalPlan, LogicalPlanBuilder};
use datafusion_sql::sqlparser::ast::{
    self, AfterMatchSkip, Ident, MatchRecognizePattern, MatchRecognizeSymbol, OrderByExpr, OrderBySort,
    RepetitionQuantifier, RowsPerMatch, SymbolDefinition, TableFactor,
};
use itertools::Itertools;
use samestream_operators::pattern::{MOST_ROWS, Place, Quantifier, Skip};

use super::windows::{unnamed, wrong};
use crate::sql::scalar::interval_length;
use crate::sql::syntax::patterns::{SUBQUERY, WITHIN};
use node::Variable;
pub use node::{Recognize, Term};

/// The functions that only a pattern has.
pub const FUNCTIONS: [&str; 4] = ["first", "last", "prev", "match_rowtime"];

#[derive(Debug)]
pub struct Patterns;

impl RelationPlanner for Patterns {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::MatchRecognize {
            table,
            partition_by,
            order_by,
            measures,
            rows_per_match,
            after_match_skip,
            pattern,
            symbols,
            alias,
        } = relation
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        // The parser has seen to it that there is one.
        let clause = symbols[0].symbol.clone();
        if matches!(rows_per_match, Some(RowsPerMatch::AllRows(_))) {
            return Err(wrong(&*table, "ALL ROWS PER MATCH is not supported: gather the rows with ARRAY_AGG"));
        }
        if order_by.is_empty() {
            return Err(wrong(&*table, "MATCH_RECOGNIZE needs ORDER BY the event time"));
        }
        if partition_by.is_empty() && measures.is_empty() {
            return Err(wrong(&*table, "MATCH_RECOGNIZE needs MEASURES"));
        }
        let input = Arc::new(context.plan(unwrapped(*table))?);
        let keys = partition_by.iter().map(|key| column(key, &input, context)).try_collect()?;
        let order: Vec<_> = order_by.iter().map(|key| sort(key, &input, context)).try_collect()?;
        let variables = variables(&pattern, &clause)?;
        let mut node = Recognize {
            terms: vec![Term { variable: None, place: Some(Place::LAST), value: order[0].expr.clone() }],
            skip: skip(after_match_skip, &variables)?,
            within: None,
            schema: Arc::new(DFSchema::empty()),
            input,
            keys,
            order,
            variables,
        };
        symbols.into_iter().try_for_each(|symbol| define(symbol, &mut node, context))?;
        let mut columns = node.keys.iter().map(|key| Expr::Column(Column::new_unqualified(&key.name))).collect_vec();
        for measure in measures {
            columns.push(terms::plan(measure.expr, None, &mut node, context)?.alias(measure.alias.value));
        }
        node.update_schema()?;
        let plan = LogicalPlanBuilder::from(LogicalPlan::Extension(Extension { node: Arc::new(node) }));
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.project(columns)?.build()?, alias))))
    }
}

fn at(name: &Ident, message: &str) -> datafusion_common::DataFusionError {
    wrong(&ast::Expr::Identifier(name.clone()), message)
}

fn unwrapped(table: TableFactor) -> TableFactor {
    if let TableFactor::Table { name, args: Some(given), alias, .. } = &table
        && name.0[0].as_ident().is_some_and(|name| name.value == SUBQUERY)
        && let Some(ast::Expr::Subquery(query)) = given.args.first().and_then(unnamed)
    {
        return TableFactor::Derived { lateral: false, subquery: query.clone(), alias: alias.clone(), sample: None };
    }
    table
}

fn column(written: &ast::Expr, input: &LogicalPlan, context: &mut dyn RelationPlannerContext) -> Result<Column> {
    match context.sql_to_expr(written.clone(), input.schema())? {
        Expr::Column(column) => Ok(column),
        _ => Err(wrong(written, "expected the name of a column")),
    }
}

fn sort(
    key: &OrderByExpr,
    input: &LogicalPlan,
    context: &mut dyn RelationPlannerContext,
) -> Result<datafusion_expr::SortExpr> {
    let descending = match key.options.sort {
        Some(OrderBySort::Using(_)) => return Err(wrong(key, "order with ASC or DESC")),
        ref way => *way == Some(OrderBySort::Desc),
    };
    let column = Expr::Column(column(&key.expr, input, context)?);
    Ok(column.sort(!descending, key.options.nulls_first.unwrap_or(!descending)))
}

/// A variable and its quantifier, if the pattern is no more than that.
fn element(pattern: &MatchRecognizePattern) -> Option<(&Ident, Quantifier)> {
    use MatchRecognizePattern::{Repetition, Symbol};
    use RepetitionQuantifier::{AtLeast, AtMost, AtMostOne, Exactly, OneOrMore, Range, ZeroOrMore};
    let (pattern, greedy) = match pattern {
        Repetition(inner, AtMostOne) if matches!(**inner, Repetition(..)) => (&**inner, false),
        other => (other, true),
    };
    let (symbol, written) =
        if let Repetition(inner, written) = pattern { (&**inner, written) } else { (pattern, &Exactly(1)) };
    let Symbol(MatchRecognizeSymbol::Named(name)) = symbol else { return None };
    let (least, most) = match *written {
        ZeroOrMore => (0, u32::MAX),
        OneOrMore => (1, u32::MAX),
        AtMostOne => (0, 1),
        Exactly(rows) => (rows, rows),
        AtLeast(rows) => (rows, u32::MAX),
        AtMost(rows) => (0, rows),
        Range(least, most) => (least, most),
    };
    Some((name, Quantifier { least, most, greedy }))
}

/// `clause` is the place for errors that have no better one.
fn variables(pattern: &MatchRecognizePattern, clause: &Ident) -> Result<Vec<Variable>> {
    let elements = if let MatchRecognizePattern::Concat(all) = pattern { all } else { std::slice::from_ref(pattern) };
    let (mut variables, mut fewest_rows) = (Vec::<Variable>::new(), 0);
    for written in elements {
        let unknown = || at(clause, &format!("`{written}` in the PATTERN is no variable with one quantifier"));
        let (name, quantifier) = element(written).ok_or_else(unknown)?;
        fewest_rows = quantifier.least.saturating_add(fewest_rows);
        if variables.iter().any(|known| known.name == name.value) {
            return Err(at(name, &format!("`{name}` is in the PATTERN twice: define a second variable")));
        } else if quantifier.most < quantifier.least.max(1) {
            return Err(at(name, &format!("`{written}` can take no row")));
        } else if fewest_rows > MOST_ROWS {
            return Err(at(name, &format!("a match may have at most {MOST_ROWS} rows")));
        }
        variables.push(Variable { name: name.value.clone(), quantifier, definition: None });
    }
    if fewest_rows == 0 {
        return Err(at(clause, "the PATTERN could match no rows at all: one variable must take a row"));
    }
    Ok(variables)
}

fn variable(name: &Ident, variables: &[Variable]) -> Result<usize> {
    let found = variables.iter().position(|variable| variable.name == name.value);
    found.ok_or_else(|| at(name, &format!("the PATTERN has no variable `{name}`")))
}

fn skip(written: Option<AfterMatchSkip>, variables: &[Variable]) -> Result<Skip> {
    let (skip, name) = match &written {
        None | Some(AfterMatchSkip::ToNextRow) => return Ok(Skip::ToNextRow),
        Some(AfterMatchSkip::PastLastRow) => return Ok(Skip::PastLastRow),
        Some(AfterMatchSkip::ToFirst(name)) => (Skip::ToFirst(variable(name, variables)?), name),
        Some(AfterMatchSkip::ToLast(name)) => (Skip::ToLast(variable(name, variables)?), name),
    };
    if skip == Skip::ToFirst(0) || (skip == Skip::ToLast(0) && variables[0].quantifier.most == 1) {
        return Err(at(name, "this would find the same match for ever: write AFTER MATCH SKIP TO NEXT ROW"));
    }
    Ok(skip)
}

fn define(written: SymbolDefinition, node: &mut Recognize, context: &mut dyn RelationPlannerContext) -> Result<()> {
    let SymbolDefinition { symbol, definition } = written;
    if symbol.value == WITHIN {
        let interval = context.sql_to_expr(definition, &DFSchema::empty())?;
        let length =
            interval_length(interval.as_literal().unwrap_or(&ScalarValue::Null)).map_err(|why| at(&symbol, why))?;
        node.within = Some(length);
        return if length > 0 { Ok(()) } else { Err(at(&symbol, "WITHIN must be longer than zero")) };
    }
    let defined = variable(&symbol, &node.variables)?;
    let condition = terms::plan(definition, Some(defined), node, context)?;
    if condition.get_type(&node.schema)? != DataType::Boolean {
        return Err(at(&symbol, &format!("`{symbol}` must be defined by a condition")));
    }
    match node.variables[defined].definition.replace(condition) {
        Some(_) => Err(at(&symbol, &format!("`{symbol}` is defined twice"))),
        None => Ok(()),
    }
}
