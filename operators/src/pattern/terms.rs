//! Reads terms from the rows of a partial match, and tests them.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use samestream_state::row_words;
use serde::{Deserialize, Serialize};

use super::{Place, Reading, Term, Test};
use crate::aggregate::{Accumulator, Aggregate, Removal};
use crate::keyed::{KeyedInput, Shape, Wanted};
use crate::packed::{Cell, Layout, RowWriter, Slot, float_of, float_word, unpack};

/// A key's packed rows, in order.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rows {
    words: Vec<u64>,
    starts: Vec<usize>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u64]> {
        let rest = &self.words[*self.starts.get(index)?..];
        Some(&rest[..row_words(rest)])
    }

    pub fn push(&mut self, row: &[u64]) {
        self.starts.push(self.words.len());
        self.words.extend_from_slice(row);
    }

    pub fn drop_first(&mut self, rows: usize) {
        let words = self.starts.get(rows).copied().unwrap_or(self.words.len());
        self.words.drain(..words);
        self.starts.drain(..rows);
        self.starts.iter_mut().for_each(|start| *start -= words);
        self.words.shrink_to(4 * self.words.len() + 32);
        self.starts.shrink_to(4 * self.starts.len() + 8);
    }

    pub fn heap_bytes(&self) -> usize {
        8 * (self.words.capacity() + self.starts.capacity())
    }
}

/// The rows that each variable has taken so far.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a> {
    pub start: usize,
    /// Counted from `start`.
    pub ends: &'a [u32],
}

impl Runs<'_> {
    #[inline]
    pub fn of(&self, variable: Option<usize>) -> Range<usize> {
        let before = |variable: usize| {
            self.start + self.ends[..variable.min(self.ends.len())].last().map_or(0, |&end| end as usize)
        };
        variable.map_or(self.start..before(self.ends.len()), |variable| before(variable)..before(variable + 1))
    }
}

enum Bound {
    Row(Place, Slot),
    Aggregate(Aggregate),
}

/// An accumulator and the rows in it, which the search moves a few at a time.
pub(super) type Running = Option<(Accumulator, Range<usize>)>;

pub(super) struct Terms {
    terms: Vec<(Option<usize>, Bound)>,
    pub layout: Layout,
    pub failure: Slot,
}

pub(super) fn slot(column: usize, input: &KeyedInput, wanted: &mut Wanted) -> Slot {
    let place = wanted.add(column, input.data_type(column));
    wanted.layout().slot(place)
}

impl Terms {
    pub fn bind(terms: &[Term], input: &KeyedInput, wanted: &mut Wanted, shape: &Shape) -> Self {
        let bind = |(result, term): (usize, &Term)| match &term.reading {
            Reading::Row(place, column) => (term.variable, Bound::Row(*place, slot(*column, input, wanted))),
            Reading::Aggregate(call) => {
                (term.variable, Bound::Aggregate(Aggregate::bind([(call, result)], input, wanted, shape).remove(0)))
            }
        };
        Self { terms: terms.iter().enumerate().map(bind).collect(), layout: shape.computed(), failure: shape.failure() }
    }

    /// `running` carries the aggregates from one call to the next, while `rows` only grows.
    pub fn write(&self, rows: &Rows, runs: Runs, mut running: Option<&mut Vec<Running>>, out: &mut RowWriter) {
        for (index, (variable, term)) in self.terms.iter().enumerate() {
            let mut range = runs.of(*variable);
            match term {
                Bound::Row(place, slot) => {
                    let row = if place.from_first { range.nth(place.offset) } else { range.nth_back(place.offset) };
                    if let Some(cell) = row.and_then(|row| slot.get(rows.get(row.checked_sub(place.back)?)?)) {
                        out.set(self.layout.slot(index), cell);
                    }
                }
                Bound::Aggregate(aggregate) => {
                    let (kept, removal) = match &mut running {
                        Some(running) => {
                            running.resize_with(self.terms.len(), || None);
                            (&mut running[index], Removal::Any)
                        }
                        None => (&mut None, Removal::Never),
                    };
                    kept.take_if(|(_, had)| had.end <= range.start || range.end <= had.start);
                    let (accumulator, had) =
                        kept.get_or_insert_with(|| (aggregate.empty(removal), range.start..range.start));
                    let (added, gone) =
                        ([range.start..had.start, had.end..range.end], [had.start..range.start, range.end..had.end]);
                    for (changed, times) in [(added, 1), (gone, -1)] {
                        let changed = changed.into_iter().flatten().filter_map(|row| rows.get(row));
                        changed.for_each(|row| aggregate.add(accumulator, row, times));
                    }
                    *had = range;
                    aggregate.write(accumulator, out);
                }
            }
        }
    }
}

impl Test {
    /// `terms` is a row of `layout`. An error is the reason why the test failed.
    pub(super) fn holds(&self, terms: &[u64], layout: &Layout, schema: &SchemaRef) -> Result<bool, String> {
        let cell = |term: usize| match layout.slot(term).get(terms) {
            // The two zeros are equal.
            Some(Cell::Word(word)) if schema.field(term).data_type().is_floating() => {
                Some(Cell::Word(float_word(float_of(word) + 0.0)))
            }
            other => other,
        };
        Ok(match self {
            Self::And(both) => both[0].holds(terms, layout, schema)? && both[1].holds(terms, layout, schema)?,
            Self::Or(both) => both[0].holds(terms, layout, schema)? || both[1].holds(terms, layout, schema)?,
            Self::IsTrue(term) => cell(*term) == Some(Cell::Word(1)),
            Self::IsNull(term, wanted) => cell(*term).is_none() == *wanted,
            Self::Compare(left, right, holds) => {
                cell(*left).zip(cell(*right)).is_some_and(|(left, right)| holds[(left.cmp(&right) as i8 + 1) as usize])
            }
            Self::Other(expression) => {
                let one_row = || {
                    let columns = unpack(layout, schema.fields().len(), &[terms])?;
                    let options = RecordBatchOptions::new().with_row_count(Some(1));
                    anyhow::Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
                };
                let value = expression.evaluate(&one_row().map_err(|error| error.to_string())?)?;
                value.is_valid(0) && value.as_boolean().value(0)
            }
        })
    }
}
