//! Chooses how to run a join, from its condition and the facts of its sides.

use std::rc::Rc;

use datafusion_common::{NullEquality, ScalarValue};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, Operator, lit, when};
use samestream_operators::join::{Kind, Span, UNBOUNDED};

use super::super::Lowering;
use super::super::calls::NO_EVENT_TIME;
use super::super::facts::{Facts, Role, Stage};
use super::times::{Times, Windows};
use crate::sql::as_table;
use crate::sql::error::{Problem, Result};
use crate::sql::joins::{Clause, Key, conjuncts, side_of};

pub enum Method {
    /// A left row's matches end at a known time.
    Interval(Span),
    Window(Windows),
    /// The right side is read to its end first.
    Reference,
    /// The right side is the versions of a reference table.
    Refreshed,
    /// The last right row in the span, or else the first, by time and then by `order`.
    AsOf {
        span: Span,
        last: bool,
        order: Vec<Expr>,
    },
    /// Any row may still find a match, unless a time to live sets a span.
    Open {
        span: Option<Span>,
        updating: bool,
    },
}

/// A join whose left side is the one that it keeps rows of, whichever way it was written.
pub struct Choice<'a> {
    pub sides: [&'a LogicalPlan; 2],
    pub facts: [Rc<Facts>; 2],
    pub kind: Kind,
    pub keys: Vec<Key>,
    /// What else a match must satisfy.
    pub condition: Option<Expr>,
    pub method: Method,
    /// The side and column of each of the join's columns. `None` for the mark.
    pub columns: Vec<Option<(usize, usize)>>,
}

impl Choice<'_> {
    pub fn is_updating(&self) -> bool {
        matches!(self.method, Method::Open { updating: true, .. })
    }

    /// Whether the results have an event time, which is then the left side's.
    pub fn is_timed(&self) -> bool {
        match self.method {
            Method::Reference => self.facts[0].timed && self.kind != Kind::Full,
            Method::Interval(_) | Method::Window(_) => self.kind != Kind::Full,
            Method::AsOf { span, .. } => span.most < UNBOUNDED,
            Method::Refreshed => true,
            Method::Open { .. } => false,
        }
    }

    pub fn result_facts(&self) -> Facts {
        let role = |column: &Option<(usize, usize)>| {
            let (side, index) = column.filter(|_| self.is_timed())?;
            match (&self.method, self.facts[side].roles[index]) {
                (Method::Window(_), Role::Window { bound, windowing, .. }) if side == 0 || self.kind == Kind::Inner => {
                    Some(Role::Window { bound, windowing, stage: Stage::Closed })
                }
                (Method::Window(_), _) => None,
                (_, role) => (side == 0).then_some(role),
            }
        };
        Facts {
            roles: self.columns.iter().map(|column| role(column).unwrap_or(Role::Plain)).collect(),
            timed: self.is_timed(),
            updating: self.is_updating(),
            reference: self.facts.iter().all(|facts| facts.reference),
        }
    }
}

/// Whether each of its rows is made of one row of a refreshed table.
fn is_refreshed(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => as_table(&scan.source).is_some_and(|table| table.is_refreshed()),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => {
            is_refreshed(plan.inputs()[0])
        }
        _ => false,
    }
}

/// The parts of a condition, with `BETWEEN` as two.
fn halves(condition: Expr) -> Vec<Expr> {
    match condition {
        Expr::Between(range) if !range.negated => {
            vec![range.expr.clone().gt_eq(*range.low), range.expr.lt_eq(*range.high)]
        }
        other => vec![other],
    }
}

impl Lowering<'_> {
    pub(super) fn choose<'a>(&self, join: &'a Join) -> Result<Choice<'a>> {
        let mut sides = [&*join.left, &*join.right];
        let mut facts = [self.facts(sides[0])?, self.facts(sides[1])?];
        let mut conditions = conjuncts(join);
        let clause = Clause::take(&mut conditions).filter(|(clause, _)| match clause {
            Clause::Cross => false,
            Clause::SystemTime => !facts[1].reference,
            Clause::AsOf | Clause::Version => true,
        });
        let (kind, swapped) = match join.join_type {
            JoinType::Inner => (Kind::Inner, clause.is_none() && facts[0].reference && !facts[1].reference),
            JoinType::Full => (Kind::Full, false),
            JoinType::Left | JoinType::Right => (Kind::Left, join.join_type == JoinType::Right),
            JoinType::LeftSemi | JoinType::RightSemi => (Kind::Semi, join.join_type == JoinType::RightSemi),
            JoinType::LeftAnti | JoinType::RightAnti => (Kind::Anti, join.join_type == JoinType::RightAnti),
            JoinType::LeftMark | JoinType::RightMark => (Kind::Mark, join.join_type == JoinType::RightMark),
        };
        let null_safe = join.null_equality == NullEquality::NullEqualsNull;
        let named = join.on.iter().map(|(left, right)| Key { values: [left.clone(), right.clone()], null_safe });
        let mut keys: Vec<_> = named.collect();
        if swapped {
            sides.reverse();
            facts.reverse();
            keys.iter_mut().for_each(|key| key.values.reverse());
        }
        let times = Times { sides, facts: [&facts[0], &facts[1]], compiler: self.compiler };
        let matching = clause.iter().flat_map(|(_, arguments)| split_conjunction_owned(arguments[0].clone()));
        let mut across = self.find_keys(matching.chain(conditions).flat_map(halves), sides, &mut keys)?;
        let bounds: Vec<_> = across.iter().filter_map(|condition| times.span(condition)).collect();
        let equal_times = keys.iter().filter_map(|key| times.compared(key.values.each_ref(), Operator::Eq));
        let span = bounds.iter().copied().chain(equal_times).fold(Span::ALL, Span::within);
        let has_more = bounds.len() < across.len();
        let method = match clause {
            Some((clause, arguments)) => self.as_of(clause, &arguments[1..], &bounds, span, has_more)?,
            None if is_refreshed(sides[1]) && facts[0].timed && !facts[0].updating && kind != Kind::Full => {
                Method::Refreshed
            }
            None => self.method(&times, &keys, kind, span, has_more),
        };
        if matches!(method, Method::Interval(_) | Method::AsOf { .. } | Method::Open { span: Some(_), .. }) {
            across.retain(|condition| times.span(condition).is_none());
        }
        let shown = match kind {
            Kind::Semi | Kind::Anti | Kind::Mark => vec![0],
            _ => vec![usize::from(swapped), usize::from(!swapped)],
        };
        let all_of = |side: usize| (0..sides[side].schema().fields().len()).map(move |index| Some((side, index)));
        let columns = shown.into_iter().flat_map(all_of).chain((kind == Kind::Mark).then_some(None)).collect();
        Ok(Choice { sides, facts, kind, keys, condition: conjunction(across), method, columns })
    }

    /// Returns the conditions that are no keys.
    fn find_keys(
        &self,
        conditions: impl Iterator<Item = Expr>,
        sides: [&LogicalPlan; 2],
        keys: &mut Vec<Key>,
    ) -> Result<Vec<Expr>> {
        let (mut own, mut across) = ([Vec::new(), Vec::new()], Vec::new());
        for condition in conditions {
            match (Key::of(&condition, sides), side_of(&condition, sides)) {
                (Some(key), _) => keys.push(key),
                (_, Some(side)) => own[side].push(condition),
                _ if condition.any_column_refs() => across.push(condition),
                _ if self.compiler.constant(&condition) == Some(ScalarValue::from(true)) => {}
                _ => own[0].push(condition),
            }
        }
        // A row that fails its own side's conditions gets a NULL key, so it is neither matched nor kept.
        for (side, conditions) in own.into_iter().enumerate() {
            let Some(condition) = conjunction(conditions) else { continue };
            let mut values = [lit(true), lit(true)];
            values[side] = when(condition, lit(true)).end()?;
            keys.push(Key { values, null_safe: false });
        }
        Ok(across)
    }

    /// Closes the open ends of a span, if there is a time to live.
    fn limited(&self, span: Span) -> Span {
        let Some(ttl) = self.graph.ttl else { return span };
        Span {
            least: if span.least > -UNBOUNDED { span.least } else { span.most.min(0) - ttl },
            most: if span.most < UNBOUNDED { span.most } else { span.least.max(0) + ttl },
        }
    }

    /// `has_more` says that there are conditions across the sides beyond keys and `span`.
    fn method(&self, times: &Times, keys: &[Key], kind: Kind, span: Span, has_more: bool) -> Method {
        let [left, right] = times.facts;
        if let Some(windows) = keys.iter().find_map(|key| times.windows(key)) {
            return Method::Window(windows);
        }
        if span.is_bounded() || (span.most < UNBOUNDED && kind != Kind::Full) {
            return Method::Interval(self.limited(span));
        }
        if right.reference && !left.updating && (left.reference || kind != Kind::Full) {
            return Method::Reference;
        }
        let takes_back = left.updating || right.updating;
        let expires = left.timed && right.timed && !takes_back && self.graph.ttl.is_some();
        // Under a condition, only the counting join knows at once that a row has its first match.
        let only_adds = kind == Kind::Inner || (kind == Kind::Semi && !has_more && span == Span::ALL);
        Method::Open { span: expires.then(|| self.limited(span)), updating: takes_back || !only_adds }
    }

    fn as_of(&self, clause: Clause, order: &[Expr], bounds: &[Span], span: Span, has_more: bool) -> Result<Method> {
        let refuse = |word, message: &str| Err(Problem::near(word, message));
        match clause {
            Clause::SystemTime => refuse(
                "SYSTEM_TIME",
                "FOR SYSTEM_TIME AS OF needs a table with a PRIMARY KEY and a WATERMARK, a view of each key's latest \
                 row, or files with no WATERMARK",
            ),
            Clause::Version if bounds.is_empty() => {
                refuse("SYSTEM_TIME", &format!("FOR SYSTEM_TIME AS OF needs each side's event time: {NO_EVENT_TIME}"))
            }
            Clause::Version => Ok(Method::AsOf { span, last: true, order: order.to_vec() }),
            _ if bounds.is_empty() => refuse(
                "MATCH_CONDITION",
                &format!("MATCH_CONDITION must compare the sides' event times with <, <=, > or >=: {NO_EVENT_TIME}"),
            ),
            _ if has_more => refuse(
                "MATCH_CONDITION",
                "an ASOF JOIN relates its sides by equalities and event times alone: put other conditions in WHERE",
            ),
            _ => {
                let last = span.most <= 0 || (span.least < 0 && bounds[0].most < UNBOUNDED);
                Ok(Method::AsOf { span: self.limited(span), last, order: Vec::new() })
            }
        }
    }
}
