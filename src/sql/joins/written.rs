//! Plans the joins whose wording DataFusion would lose or refuse. Each becomes a plain join, which a
//! [`Clause`] in its condition may qualify.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion_common::{Result, internal_err};
use datafusion_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{
    ColumnarValue, Expr, JoinType, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    build_join_schema,
};
use datafusion_sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Join, JoinConstraint, JoinOperator, SetExpr, SetOperator, SetQuantifier,
    TableFactor, TableWithJoins, VisitorMut,
};

use super::using;
use crate::sql::error::Problem;
use crate::sql::functions::windows::wrong;
use crate::sql::syntax::joins::SYSTEM_TIME;

static ANY_ARGUMENTS: Signature = Signature {
    type_signature: datafusion_expr::TypeSignature::VariadicAny,
    volatility: Volatility::Immutable,
    parameter_names: None,
};

/// A function that is never computed, but says what kind of join has it in its condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Clause {
    /// The join needs no key.
    Cross,
    /// Of the `MATCH_CONDITION`.
    AsOf,
    /// Of the column that follows `FOR SYSTEM_TIME AS OF`.
    SystemTime,
    /// The as-of join that finds a version: of its match condition, and of what orders the versions
    /// of one instant.
    Version,
}

impl Clause {
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(self).call(arguments)
    }

    pub fn called_by(condition: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = condition else { return None };
        Some((*call.func.inner().downcast_ref()?, &call.args))
    }

    /// Takes a join's clause out of the parts of its condition.
    pub fn take(conditions: &mut Vec<Expr>) -> Option<(Self, Vec<Expr>)> {
        let call = conditions.extract_if(.., |condition| Self::called_by(condition).is_some()).next()?;
        Self::called_by(&call).map(|(clause, arguments)| (clause, arguments.to_vec()))
    }
}

impl ScalarUDFImpl for Clause {
    fn name(&self) -> &str {
        "join_clause"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a join's clause is not a value")
    }
}

fn system_time(table: &TableFactor) -> Option<&ast::Expr> {
    let TableFactor::Table { args: Some(arguments), .. } = table else { return None };
    match &arguments.args[..] {
        [FunctionArg::Named { name, arg: FunctionArgExpr::Expr(time), .. }] if name.value == SYSTEM_TIME => Some(time),
        _ => None,
    }
}

fn is_special(join: &Join) -> bool {
    use JoinOperator::{Anti, AsOf, CrossJoin, Semi};
    matches!(join.join_operator, AsOf { .. } | CrossJoin(JoinConstraint::None) | Semi(_) | Anti(_))
        || system_time(&join.relation).is_some()
        || using::merges_keys(join)
}

/// Plans tables whose last join is special.
fn plan_last(mut tables: TableWithJoins, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let last = tables.joins.last_mut().expect("one is special");
    let (clause, merges) = (take_clause(last)?, using::merges_keys(last));
    // As a left join, it is not special again.
    let outer = match &last.join_operator {
        JoinOperator::FullOuter(keys) if merges => Some((JoinType::Full, keys.clone())),
        JoinOperator::Right(keys) | JoinOperator::RightOuter(keys) if merges => Some((JoinType::Right, keys.clone())),
        _ => None,
    };
    if let Some((_, keys)) = &outer {
        last.join_operator = JoinOperator::Left(keys.clone());
    }
    let place = last.relation.clone();
    let LogicalPlan::Join(mut join) = context.plan(bracketed(tables))? else {
        return Err(wrong(&place, "write this join's keys with ON"));
    };
    if let Some((join_type, _)) = outer {
        join.schema = build_join_schema(join.left.schema(), join.right.schema(), &join_type)?.into();
        return using::merged(datafusion_expr::Join { join_type, ..join });
    }
    if let Some((clause, argument)) = clause {
        let clause = clause.call(vec![context.sql_to_expr(argument, &join.schema)?]);
        join.filter = conjunction(join.filter.take().into_iter().chain([clause]));
    }
    Ok(LogicalPlan::Join(join))
}

/// Leaves a join that DataFusion knows.
fn take_clause(join: &mut Join) -> Result<Option<(Clause, ast::Expr)>> {
    use JoinOperator::{Anti, AsOf, CrossJoin, Inner, Left, LeftAnti, LeftOuter, LeftSemi, Semi};
    if let Some(time) = system_time(&join.relation).cloned() {
        if !matches!(join.join_operator, JoinOperator::Join(_) | Inner(_) | Left(_) | LeftOuter(_)) {
            return Err(wrong(&time, &format!("{SYSTEM_TIME} goes with JOIN or LEFT JOIN")));
        }
        if let TableFactor::Table { args, .. } = &mut join.relation {
            *args = None;
        }
        return Ok(Some((Clause::SystemTime, time)));
    }
    let always = || ast::Expr::value(ast::Value::Boolean(true));
    let (plain, clause) = match join.join_operator.clone() {
        AsOf { match_condition, constraint } => {
            let keys = if constraint == JoinConstraint::None { JoinConstraint::On(always()) } else { constraint };
            (if join.global { Inner(keys) } else { Left(keys) }, Some((Clause::AsOf, match_condition)))
        }
        CrossJoin(_) => (Inner(JoinConstraint::On(always())), Some((Clause::Cross, always()))),
        Semi(keys) => (LeftSemi(keys), None),
        Anti(keys) => (LeftAnti(keys), None),
        other => (other, None),
    };
    join.join_operator = plain;
    Ok(clause)
}

fn bracketed(tables: TableWithJoins) -> TableFactor {
    TableFactor::NestedJoin { table_with_joins: Box::new(tables), alias: None }
}

/// As a visitor, it puts joins in brackets, since only there does a relation planner see them.
#[derive(Debug)]
pub(crate) struct WrittenJoins;

impl VisitorMut for WrittenJoins {
    type Break = Problem;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Problem> {
        let mut parts = vec![&*query.body];
        while let Some(part) = parts.pop() {
            let SetExpr::SetOperation { op, set_quantifier, left, right } = part else { continue };
            // DataFusion plans these without counting the copies of a row.
            if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
                let message = format!("{op} ALL is not supported: leave out ALL, or compare each row's COUNT(*)");
                return ControlFlow::Break(Problem::near(&op.to_string(), message));
            }
            parts.extend([&**left, &**right]);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Problem> {
        let merges = select.from.iter().flat_map(|tables| &tables.joins).any(using::merges_keys);
        if merges && select.projection.iter().any(|item| matches!(item, ast::SelectItem::QualifiedWildcard(..))) {
            let message =
                "after RIGHT or FULL JOIN … USING the shared columns belong to neither table: write * or use ON";
            return ControlFlow::Break(Problem::near("USING", message));
        }
        for tables in select.from.iter_mut().filter(|tables| tables.joins.iter().any(is_special)) {
            *tables = TableWithJoins { relation: bracketed(tables.clone()), joins: Vec::new() };
        }
        ControlFlow::Continue(())
    }
}

impl RelationPlanner for WrittenJoins {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let Some(time) = system_time(&relation) {
            return Err(wrong(time, &format!("{SYSTEM_TIME} belongs to the right side of a JOIN")));
        }
        let (mut tables, alias) = match relation {
            TableFactor::NestedJoin { table_with_joins, alias } if table_with_joins.joins.iter().any(is_special) => {
                (*table_with_joins, alias)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let joins = tables.joins.split_off(tables.joins.iter().rposition(is_special).map_or(0, |last| last + 1));
        let plan = match joins.is_empty() {
            true => plan_last(tables, context)?,
            false => context.plan(bracketed(TableWithJoins { relation: bracketed(tables), joins }))?,
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}
