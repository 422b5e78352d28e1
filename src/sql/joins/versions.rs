//! `FOR SYSTEM_TIME AS OF`: an as-of join with all versions of the right side, by its primary key.
//! Every other condition is tested on the version that this finds, so none brings back an older one.

use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{Result, plan_err};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, TableScan, Window, ident, lit, when};
use itertools::Itertools;

use super::{Clause, Key, conjuncts};
use crate::sql::as_table;

const SINCE: &str = "$since";
const HOLDS: &str = "$holds";

/// A relation as the log of its versions. The expressions are over `log`.
struct Versions {
    log: LogicalPlan,
    columns: Vec<Expr>,
    keys: Vec<Expr>,
    since: Expr,
    /// Among the versions of one instant, the last in this order is in force.
    order: Vec<Expr>,
    /// A version that fails one of these leaves its key with no row.
    conditions: Vec<Expr>,
    /// Versions are numbered from the newest, and no filter has yet asked for the first alone.
    numbered: bool,
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn uncast(value: Expr) -> Expr {
    if let Expr::Cast(cast) = value { *cast.expr } else { value }
}

impl Versions {
    fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let input = match plan {
            LogicalPlan::TableScan(scan) => return Ok(Self::of_table(plan, scan)),
            LogicalPlan::Window(window) => return Ok(Self::of_numbering(window)),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => plan.inputs()[0],
            _ => return Ok(None),
        };
        let Some(mut versions) = Self::of(input)? else { return Ok(None) };
        if let LogicalPlan::Projection(projection) = plan {
            versions.columns = projection.expr.iter().map(|value| versions.over_log(value, input)).try_collect()?;
        }
        if let LogicalPlan::Filter(filter) = plan {
            for condition in split_conjunction_owned(versions.over_log(&filter.predicate, input)?) {
                let first = || lit(1i64);
                if condition == first().eq(first()) || condition == first().lt_eq(first()) {
                    versions.numbered = false;
                } else {
                    versions.conditions.push(condition);
                }
            }
        }
        Ok(Some(versions))
    }

    fn of_table(plan: &LogicalPlan, scan: &TableScan) -> Option<Self> {
        let table = as_table(&scan.source).filter(|table| !table.primary_key.is_empty())?;
        let log = table.changes.as_ref().map_or(plan, |changes| &changes.log).clone();
        let mut columns = columns_of(&log);
        let (conditions, order) = match &columns.split_off(table.schema.fields().len())[..] {
            [deleted, place] => (vec![deleted.clone().is_not_true()], vec![place.clone()]),
            _ => Default::default(),
        };
        let keys = table.primary_key.iter().map(|&key| columns[key].clone()).collect();
        Some(Self {
            since: columns[table.watermark?.0].clone(),
            log,
            columns,
            keys,
            order,
            conditions,
            numbered: false,
        })
    }

    /// `ROW_NUMBER() OVER (PARTITION BY key ORDER BY time DESC)`.
    fn of_numbering(window: &Window) -> Option<Self> {
        let Expr::WindowFunction(call) = window.window_expr.iter().exactly_one().ok()?.clone().unalias() else {
            return None;
        };
        let is_newest_first = call.fun.name() == "row_number" && call.params.order_by.iter().all(|sort| !sort.asc);
        let mut order = call.params.order_by.into_iter().map(|sort| sort.expr);
        Some(Self {
            since: order.next().filter(|_| is_newest_first)?,
            order: order.collect(),
            log: LogicalPlan::clone(&window.input),
            columns: columns_of(&window.input).into_iter().chain([lit(1i64)]).collect(),
            keys: call.params.partition_by,
            conditions: Vec::new(),
            numbered: true,
        })
    }

    /// Takes an expression over `plan`, whose versions these are.
    fn over_log(&self, value: &Expr, plan: &LogicalPlan) -> Result<Expr> {
        let substitute = |node| {
            Ok(match node {
                Expr::Column(column) => Transformed::yes(self.columns[plan.schema().index_of_column(&column)?].clone()),
                other => Transformed::no(other.unalias()),
            })
        };
        value.clone().transform_up(substitute).data()
    }
}

/// Leaves the join as it is if its right side has no versions, for it may be a reference table.
pub fn look_up(join: Join) -> Result<LogicalPlan> {
    let mut rest = conjuncts(&join);
    let Some((Clause::SystemTime, mut time)) = Clause::take(&mut rest) else { return Ok(LogicalPlan::Join(join)) };
    let Some(versions) = Versions::of(&join.right)?.filter(|versions| !versions.numbered) else {
        return Ok(LogicalPlan::Join(join));
    };
    rest.extend(join.on.iter().map(|(left, right)| left.clone().eq(right.clone())));
    let mut on = Vec::new();
    for wanted in &versions.keys {
        let is_wanted =
            |key: Key| versions.over_log(&uncast(key.values[1].clone()), &join.right).is_ok_and(|key| key == *wanted);
        let found = rest.iter().position(|each| Key::of(each, [&join.left, &join.right]).is_some_and(is_wanted));
        let Some(found) = found else {
            let name = wanted.try_as_col().map_or_else(|| wanted.human_display().to_string(), |key| key.name.clone());
            return plan_err!("FOR SYSTEM_TIME AS OF needs an equality for `{name}`, a part of the right side's key");
        };
        on.push(rest.remove(found));
    }
    let always_holds = rest.is_empty() && versions.conditions.is_empty();
    let order = (0..versions.order.len()).map(|place| format!("$order{place}")).collect_vec();
    let named = |value: Expr, index| {
        let (table, field) = join.right.schema().qualified_field(index);
        value.alias_qualified(table.cloned(), field.name())
    };
    let hidden = [versions.since.alias(SINCE), conjunction(versions.conditions).unwrap_or(lit(true)).alias(HOLDS)];
    let columns = versions.columns.into_iter().enumerate().map(|(index, value)| named(value, index));
    let columns = columns.chain(hidden).chain(versions.order.into_iter().zip(&order).map(|(by, name)| by.alias(name)));
    let log = LogicalPlanBuilder::from(versions.log).project(columns)?.build()?;
    let in_force = time.remove(0).gt_eq(ident(SINCE));
    on.push(Clause::Version.call([in_force].into_iter().chain(order.iter().map(ident)).collect()));

    let found = LogicalPlanBuilder::from(join.left.clone()).join_on(log, JoinType::Left, on)?;
    let (holds, mut right) = (rest.into_iter().fold(ident(HOLDS), Expr::and), columns_of(&join.right));
    if join.join_type == JoinType::Inner {
        return found.filter(holds)?.project(columns_of(&join.left).into_iter().chain(right))?.build();
    }
    for (index, value) in right.iter_mut().enumerate().filter(|_| !always_holds) {
        *value = named(when(holds.clone(), value.clone()).end()?, index);
    }
    found.project(columns_of(&join.left).into_iter().chain(right))?.build()
}
