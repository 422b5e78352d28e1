//! Reads from a join's condition how the event times of its sides are related.

use arrow::datatypes::DataType;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use samestream_operators::join::{Span, UNBOUNDED};
use samestream_operators::time::{MILLISECOND, tick_of};

use super::super::facts::{Facts, Role, Stage, index_in};
use super::super::updating::{WINDOW_END, WINDOW_TIME};
use crate::sql::joins::{Key, side_of};
use crate::sql::scalar::{Compiler, interval_length};

pub struct Times<'a> {
    pub sides: [&'a LogicalPlan; 2],
    pub facts: [&'a Facts; 2],
    pub compiler: &'a Compiler,
}

/// Where the sides of a window join have their window.
pub enum Windows {
    /// Both are results of windows, so their event times are equal.
    Closed,
    /// The `window_end` of each.
    Ends(Box<[Expr; 2]>),
}

impl Times<'_> {
    /// The span that says the same as a condition.
    pub fn span(&self, condition: &Expr) -> Option<Span> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        match (side_of(left, self.sides)?, side_of(right, self.sides)?) {
            (0, 1) => self.compared([left, right], op.swap()?),
            (1, 0) => self.compared([right, left], *op),
            _ => None,
        }
    }

    /// The span in which the right value is `operator` the left one.
    pub fn compared(&self, values: [&Expr; 2], operator: Operator) -> Option<Span> {
        let apart = self.offset(0, values[0])?.checked_sub(self.offset(1, values[1])?)?;
        let (least, most) = match operator {
            _ if apart.abs() > UNBOUNDED / 2 => return None,
            Operator::Eq => (apart, apart),
            Operator::Gt => (apart + 1, UNBOUNDED),
            Operator::GtEq => (apart, UNBOUNDED),
            Operator::Lt => (-UNBOUNDED, apart - 1),
            Operator::LtEq => (-UNBOUNDED, apart),
            _ => return None,
        };
        Some(Span { least, most })
    }

    /// By how much a value always follows its side's event time.
    fn offset(&self, side: usize, value: &Expr) -> Option<i64> {
        let (plan, facts) = (self.sides[side], self.facts[side]);
        let type_of = |value: &Expr| value.get_type(plan.schema()).ok();
        // Arithmetic would round an interval that is finer than the time.
        let moved = |time: &Expr, by: &Expr, sign: i64| {
            let (length, tick) = (interval_length(&self.compiler.constant(by)?).ok()?, tick_of(&type_of(time)?));
            self.offset(side, time)?.checked_add(sign * length).filter(|_| length % tick.unwrap_or(1) == 0)
        };
        match value {
            _ if !facts.timed || facts.updating => None,
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right }) => {
                moved(left, right, 1).or_else(|| moved(right, left, 1))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => moved(left, right, -1),
            Expr::Cast(cast) => match (type_of(&cast.expr)?, type_of(value)?) {
                (DataType::Timestamp(from, zone), DataType::Timestamp(to, same)) if from <= to && zone == same => {
                    self.offset(side, &cast.expr)
                }
                _ => None,
            },
            _ => match facts.role(plan, value) {
                Role::EventTime | Role::Window { bound: WINDOW_TIME, stage: Stage::Closed, .. } => Some(0),
                Role::Window { bound: WINDOW_END, stage: Stage::Closed, .. } => Some(MILLISECOND),
                _ => None,
            },
        }
    }

    /// For a key that only rows of windows with one end can share.
    pub fn windows(&self, key: &Key) -> Option<Windows> {
        let window = |side: usize| {
            let index = index_in(self.sides[side], &key.values[side])?;
            match self.facts[side].roles[index] {
                Role::Window { bound, windowing, stage } if stage != Stage::Untimed && self.facts[side].timed => {
                    Some((bound, windowing, stage))
                }
                _ => None,
            }
        };
        let windows = [window(0)?, window(1)?];
        let [(bound, windowing, stage), (other_bound, other_windowing, other_stage)] = windows;
        let settles_end = bound >= WINDOW_END || (windowing == other_windowing && windowing.has_one_size());
        if bound != other_bound || !settles_end {
            return None;
        }
        if (stage, other_stage) == (Stage::Closed, Stage::Closed) {
            return Some(Windows::Closed);
        }
        let end = |side: usize| {
            let (_, windowing, stage) = windows[side];
            let is_end = |role: &Role| *role == Role::Window { bound: WINDOW_END, windowing, stage };
            let index = self.facts[side].roles.iter().position(is_end)?;
            Some(Expr::Column(self.sides[side].schema().qualified_field(index).into()))
        };
        Some(Windows::Ends([end(0)?, end(1)?].into()))
    }
}
