//! Joins on equal keys.
//!
//! Inputs that only grow are joined through a log of each side's rows, and inputs that take rows
//! back through a count of each. Both give the same columns, so a job's way of running picks one.

mod as_of;
mod counted;
mod logged;
mod pairing;
mod refreshed;
mod untimed;

use anyhow::Result;
use arrow::datatypes::SchemaRef;

use crate::calc::Expression;
use crate::keyed::{Keyed, KeyedInput, Shape, Wanted};
use crate::packed::Slot;
use crate::score::Role;
use crate::time::Time;
use crate::{Blueprint, Operator, Resources};
pub use as_of::AsOfJoin;
use pairing::Pairing;
pub use refreshed::RefreshedJoin;

/// Further than any two times are apart, and still safe to add to one.
pub const UNBOUNDED: i64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Each left row, and whether it has a match.
    Mark,
    /// Each left row, with its earliest match if it has any.
    Next,
}

impl Kind {
    /// Whether a row of this side with no match gives a result.
    pub fn keeps_unmatched(self, side: usize) -> bool {
        self == Self::Full || (side == 0 && !matches!(self, Self::Inner | Self::Semi))
    }

    /// Whether every match is a result.
    fn gives_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Full)
    }

    /// Whether it matters to a row of this side that it has a match at all.
    fn judges(self, side: usize) -> bool {
        self.keeps_unmatched(side) || (side == 0 && self == Self::Semi)
    }
}

/// By how much a right row's time may follow its left row's, in microseconds, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub least: i64,
    pub most: i64,
}

impl Span {
    pub const ALL: Self = Self { least: -UNBOUNDED, most: UNBOUNDED };

    pub fn within(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.min(other.most) }
    }

    pub fn is_bounded(self) -> bool {
        self.least > -UNBOUNDED && self.most < UNBOUNDED
    }

    /// The first and last time of the other side's rows that may match a row.
    #[inline]
    fn range(self, side: usize, time: Time) -> (Time, Time) {
        if side == 0 { (time + self.least, time + self.most) } else { (time - self.most, time - self.least) }
    }
}

#[derive(Clone)]
pub struct JoinInput {
    pub input: KeyedInput,
    /// Those that the results have, none twice.
    pub columns: Vec<usize>,
    /// The weight's place in `columns`.
    pub weight: Option<usize>,
}

impl JoinInput {
    fn wanted(&self) -> Wanted {
        let mut wanted = Wanted::default();
        for &column in &self.columns {
            wanted.add(column, self.input.data_type(column));
        }
        wanted
    }
}

#[derive(Clone)]
pub struct Join {
    pub sides: [JoinInput; 2],
    pub kind: Kind,
    /// For each key, whether two NULLs are equal.
    pub null_safe: Vec<bool>,
    /// Absent if the inputs have no time. The results then have the left's watermark.
    pub span: Option<Span>,
    /// How far the results' event time may be behind the inputs' watermark.
    pub lag: Time,
    /// What else a match must satisfy, over the columns of both sides.
    pub condition: Option<Expression>,
    pub updating: bool,
    /// The columns of both sides, the mark for [`Kind::Mark`], and the weight if it is updating.
    pub schema: SchemaRef,
}

impl Blueprint for Join {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let layouts = self.sides.each_ref().map(|side| side.wanted().layout());
        let inputs = self.sides.iter().map(|side| (side.input.clone(), side.wanted())).collect();
        let shape = Shape::rows(self.schema.clone(), layouts.to_vec());
        let weights = [0, 1].map(|side| self.sides[side].weight.map(|place| layouts[side].slot(place)));
        let pairing = Pairing::new(self, layouts, &shape)?;
        // One right row then says all that the join needs to know of its key.
        let one_will_do = self.span.is_none() && !self.kind.gives_pairs() && self.condition.is_none();
        if self.updating && resources.changes {
            return Keyed::start(
                id,
                resources,
                inputs,
                shape,
                counted::Counted { pairing, weights, span: self.span, one_will_do },
            );
        }
        let logic = logged::Logged {
            pairing,
            span: self.span,
            lag: self.lag,
            one_will_do,
            most_rows: resources.step_rows / 16,
        };
        let keyed = Keyed::start(id, resources, inputs, shape, logic)?;
        Ok(if self.span.is_some() { keyed } else { Box::new(untimed::Untimed::new(keyed)) })
    }

    fn role(&self) -> Result<Role, &'static str> {
        if self.span.is_some() || self.updating || self.kind == Kind::Full {
            return Err("is no backward as-of, temporal or reference join, so later rows could change its results");
        }
        let JoinInput { input, columns, .. } = &self.sides[0];
        let tested = columns.iter().filter(|_| self.condition.is_some());
        Ok(Role::Joins { columns: columns.clone(), reads: tested.chain(&input.keys).copied().collect() })
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        self.sides.iter().map(|side| &side.input).collect()
    }
}

/// The parts of a key in which a NULL matches nothing.
struct StrictKeys(Vec<Slot>);

impl StrictKeys {
    fn new(input: &KeyedInput, null_safe: &[bool]) -> Self {
        let layout = input.key_layout();
        Self((0..null_safe.len()).filter(|&key| !null_safe[key]).map(|key| layout.slot(key)).collect())
    }

    #[inline]
    fn can_match(&self, key: &[u64]) -> bool {
        self.0.iter().all(|slot| slot.is_valid(key))
    }
}

/// The first multiple of a coarse step after `time`, so that keys share wake times and a busy
/// key's seldom changes.
fn rounded_up(time: Time, reach: i64) -> Time {
    let grain = (reach / 8).max(crate::time::SECOND);
    (time.div_euclid(grain) + 1) * grain
}
