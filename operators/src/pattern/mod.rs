//! `MATCH_RECOGNIZE`: one result for each run of a key's rows that fits a sequence of variables.
//!
//! Each variable takes a run of consecutive rows, so a partial match is only where those runs end.

mod search;
mod terms;

use anyhow::Result;
use arrow::datatypes::SchemaRef;

use crate::aggregate::Call;
use crate::calc::Expression;
use crate::keyed::{Keyed, KeyedInput, Shape, Wanted};
use crate::{Blueprint, Operator, Resources};
pub use search::MOST_ROWS;
use search::{Defined, Search};
use terms::Terms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantifier {
    pub least: u32,
    pub most: u32,
    pub greedy: bool,
}

/// Where the search goes on after a match, though never before the match's second row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst(usize),
    ToLast(usize),
}

/// One of some rows: `offset` in from the first or the last, and from there `back` among the key's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub from_first: bool,
    pub offset: usize,
    pub back: usize,
}

impl Place {
    pub const LAST: Self = Self { from_first: false, offset: 0, back: 0 };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// An input column.
    Row(Place, usize),
    Aggregate(Call),
}

/// A value of the rows of a variable, or of the whole match, so far.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub variable: Option<usize>,
    pub reading: Reading,
}

/// A condition on terms, by their places. The usual shapes need no trip through Arrow.
#[derive(Clone)]
pub enum Test {
    And(Box<[Test; 2]>),
    Or(Box<[Test; 2]>),
    IsTrue(usize),
    /// A term, and whether it must be NULL or must not.
    IsNull(usize, bool),
    /// Two terms of one type, and whether it holds if the first is less, equal or greater.
    Compare(usize, usize, [bool; 3]),
    Other(Expression),
}

#[derive(Clone)]
pub struct Condition {
    pub terms: Vec<Term>,
    /// A column for each term.
    pub schema: SchemaRef,
    pub test: Test,
}

#[derive(Clone)]
pub struct Variable {
    pub quantifier: Quantifier,
    /// An input column that must be true: the part of the definition that needs no other row.
    pub fits: Option<usize>,
    pub condition: Option<Condition>,
}

#[derive(Clone)]
pub struct Pattern {
    pub input: KeyedInput,
    /// At least one must take a row.
    pub variables: Vec<Variable>,
    pub skip: Skip,
    /// A match's last row is less than this after its first.
    pub within: Option<i64>,
    /// A longer pause ends a key's rows, as the end of the input does.
    pub idle: Option<i64>,
    pub measures: Vec<Term>,
    /// The keys, then the measures.
    pub schema: SchemaRef,
}

impl Pattern {
    /// How many rows before a match it may read.
    pub fn lookback(&self) -> usize {
        let reach = |term: &Term| {
            let Reading::Row(place, _) = term.reading else { return 0 };
            let earlier = &self.variables[..term.variable.unwrap_or(0)];
            place.back.saturating_sub(earlier.iter().map(|variable| variable.quantifier.least as usize).sum())
        };
        let conditions = self.variables.iter().flat_map(|variable| &variable.condition);
        conditions.flat_map(|condition| &condition.terms).chain(&self.measures).map(reach).max().unwrap_or(0)
    }

    /// For how long after its last row a match may stay undecided, if there is a bound.
    pub fn longest_wait(&self) -> Option<i64> {
        let has_one_length = self.variables.iter().all(|each| each.quantifier.least == each.quantifier.most);
        if has_one_length { Some(0) } else { self.within }
    }

    fn bind(&self, shape: &Shape, wanted: &mut Wanted) -> Search {
        let define = |variable: &Variable| Defined {
            quantifier: variable.quantifier,
            fits: variable.fits.map(|column| terms::slot(column, &self.input, wanted)),
            condition: variable.condition.as_ref().map(|condition| {
                let shape = Shape::rows(condition.schema.clone(), Vec::new());
                (Terms::bind(&condition.terms, &self.input, wanted, &shape), condition.clone())
            }),
        };
        Search {
            variables: self.variables.iter().map(define).collect(),
            measures: Terms::bind(&self.measures, &self.input, wanted, shape),
            skip: self.skip,
            within: self.within,
            idle: self.idle,
            longest_wait: self.longest_wait(),
            lookback: self.lookback(),
        }
    }
}

impl Blueprint for Pattern {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let shape = Shape::rows(self.schema.clone(), vec![self.input.key_layout()]);
        let mut wanted = Wanted::default();
        // Slots move while the layout grows, so the first round only gathers the columns.
        self.bind(&shape, &mut wanted);
        let search = self.bind(&shape, &mut wanted);
        Keyed::start(id, resources, vec![(self.input.clone(), wanted)], shape, search)
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.input]
    }
}
