//! From the packed results of the key groups to Arrow batches.

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{filter_record_batch, is_null};
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use rayon::prelude::*;
use samestream_state::{row_words, rows_in};

use super::exchange::{Ahead, Parcel};
use super::group::Arrival;
use super::load::Work;
use crate::packed::{Layout, RowWriter, Slot, unpack};
use crate::{BATCH_ROWS, SetAside};

const UNANSWERED: usize = usize::MAX;

/// One key group's results in a step.
#[derive(Default)]
pub(crate) struct Output {
    words: Vec<u64>,
    /// Where each result starts. For answers, by the place of their row, and at last for each parcel.
    starts: Vec<usize>,
    /// The place of each parcel's first row.
    pub(super) first_places: Vec<u32>,
    pub(super) rows_in: usize,
    /// The first side's rows have the places before this.
    pub(super) first_side_rows: u32,
    pub(super) work: Work,
}

impl Output {
    /// Starts the answer to a row, for [`Shape::answers`].
    #[inline(always)]
    pub fn answer(&mut self, row: &Arrival, layout: &Layout) -> RowWriter<'_> {
        if self.starts.is_empty() {
            self.starts.resize(self.rows_in, UNANSWERED);
            self.words.reserve(self.rows_in * layout.fixed_words());
        }
        self.starts[row.place as usize] = self.words.len();
        layout.begin(&mut self.words)
    }

    /// Puts answers in the order of their rows while they are still in the processor's cache, so
    /// that a parcel later finds its own side by side.
    pub(super) fn order_answers(&mut self) {
        if self.starts.is_empty() {
            return;
        }
        let (mut words, mut starts) = (Vec::with_capacity(self.words.len()), Vec::new());
        for (first, end) in self.first_places.iter().map(|&place| place as usize).chain([self.rows_in]).tuple_windows()
        {
            starts.push(words.len());
            for &start in self.starts[first..end].iter().filter(|&&start| start != UNANSWERED) {
                let answer = &self.words[start..];
                words.extend_from_slice(&answer[..row_words(answer)]);
            }
        }
        (self.words, self.starts) = (words, starts);
    }

    /// Once they are in order.
    fn answers_to(&self, parcel: usize) -> &[u64] {
        let start = |parcel| self.starts.get(parcel).copied().unwrap_or(self.words.len());
        &self.words[start(parcel)..start(parcel + 1)]
    }

    /// Starts a new row, for [`Shape::rows`]: its packed parts, and then one to fill in.
    #[inline]
    pub fn emit(&mut self, parts: &[&[u64]], last: &Layout) -> RowWriter<'_> {
        self.push(parts);
        last.begin(&mut self.words)
    }

    /// Adds a row whose parts are all packed, the computed one too.
    #[inline]
    pub fn push(&mut self, parts: &[&[u64]]) {
        self.starts.push(self.words.len());
        parts.iter().for_each(|part| self.words.extend_from_slice(part));
    }

    /// Which of two sides a row came from.
    #[inline]
    pub fn side_of(&self, row: &Arrival) -> usize {
        usize::from(row.place >= self.first_side_rows)
    }

    /// How many rows were emitted so far.
    #[inline]
    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// The rows emitted so far.
    pub fn rows(&self) -> impl Iterator<Item = &[u64]> {
        let ends = self.starts.iter().skip(1).copied().chain([self.words.len()]);
        self.starts.iter().zip(ends).map(|(&start, end)| &self.words[start..end])
    }
}

/// What an operator's results look like.
#[derive(Clone)]
pub(crate) struct Shape {
    schema: SchemaRef,
    /// The side whose batches get the results as further columns, if the results are answers.
    answered: Option<usize>,
    parts: Vec<Layout>,
    /// The computed columns, and one more that says why the row failed.
    last: Layout,
}

impl Shape {
    /// One result for each row of a side, in the same step. Its columns are never copied.
    pub fn answers(schema: SchemaRef, side: usize, columns: usize) -> Self {
        Self::new(schema, Some(side), Vec::new(), columns)
    }

    /// Any number of rows, each made of packed `parts` and computed columns.
    pub fn rows(schema: SchemaRef, parts: Vec<Layout>) -> Self {
        let columns = parts.iter().map(Layout::columns).sum();
        Self::new(schema, None, parts, columns)
    }

    fn new(schema: SchemaRef, answered: Option<usize>, parts: Vec<Layout>, given: usize) -> Self {
        let computed = schema.fields()[given..].iter().map(|field| field.data_type().clone());
        let last = Layout::new(computed.chain([DataType::Utf8View]));
        Self { schema, answered, parts, last }
    }

    pub fn computed(&self) -> Layout {
        self.last.clone()
    }

    /// A row with text here is set aside for that reason.
    pub fn failure(&self) -> Slot {
        self.last.slot(self.last.columns() - 1)
    }

    pub(super) fn answers_rows(&self) -> bool {
        self.answered.is_some()
    }

    pub(super) fn assemble(
        &self,
        mut parcels: Vec<Parcel>,
        outputs: &[Output],
        set_aside: &mut Vec<SetAside>,
    ) -> Result<Vec<RecordBatch>> {
        parcels.iter_mut().for_each(Parcel::drop_records);
        let built: Vec<_> = match self.answered {
            Some(side) => {
                let answered = parcels.into_par_iter().enumerate().filter(|(_, parcel)| parcel.side == side);
                answered.map(|(number, parcel)| self.answer(number, &parcel, outputs)).collect::<Result<_>>()?
            }
            None => {
                let rows = outputs.iter().flat_map(|out| out.starts.iter().map(|&start| &out.words[start..]));
                let mut rows: Vec<_> = rows.collect();
                rows.par_chunks_mut(BATCH_ROWS).map(|rows| self.build(Vec::new(), rows)).collect::<Result<_>>()?
            }
        };
        let (batches, failed): (Vec<_>, Vec<_>) = built.into_iter().unzip();
        set_aside.extend(failed.into_iter().flatten());
        Ok(batches)
    }

    pub(super) fn answer(
        &self,
        number: usize,
        parcel: &Parcel,
        outputs: &[Output],
    ) -> Result<(RecordBatch, Vec<SetAside>)> {
        let mut rows: Vec<&[u64]> = vec![&[]; parcel.rows()];
        let own = outputs.iter().map(|out| out.answers_to(number));
        for (group, (answers, next)) in own.chain([&[][..]]).tuple_windows().enumerate() {
            let mut ahead = Ahead::of(next);
            for (&row, answer) in parcel.rows_in(group).iter().zip(rows_in(answers)) {
                ahead.pass(answer.len());
                rows[row as usize] = answer;
            }
        }
        self.build(parcel.batch.columns().to_vec(), &mut rows)
    }

    pub(super) fn build(
        &self,
        mut columns: Vec<ArrayRef>,
        rows: &mut [&[u64]],
    ) -> Result<(RecordBatch, Vec<SetAside>)> {
        for part in &self.parts {
            columns.extend(unpack(part, part.columns(), rows)?);
            rows.iter_mut().for_each(|row| *row = &row[row_words(row)..]);
        }
        let failure = self.failure();
        let any_failed = rows.iter().fold(false, |any, row| any | failure.is_valid(row));
        columns.extend(unpack(&self.last, self.last.columns() - usize::from(!any_failed), rows)?);
        let reasons = columns.pop_if(|_| any_failed);
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        let Some(reasons) = reasons else { return Ok((batch, Vec::new())) };
        let failed = reasons.as_string_view().iter().enumerate().filter_map(|(row, reason)| {
            Some(SetAside { reason: reason?.to_owned(), row: batch.slice(row, 1), origin: None })
        });
        Ok((filter_record_batch(&batch, &is_null(&reasons)?)?, failed.collect()))
    }
}
