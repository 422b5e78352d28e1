//! Tests pairs of rows against a join's condition, and writes its results.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;

use super::{Join, Kind, StrictKeys};
use crate::calc::Expression;
use crate::keyed::{Output, Shape};
use crate::packed::{Layout, RowWriter, Slot, int_word, unpack};

pub(super) struct Pairing {
    pub kind: Kind,
    pub keys: StrictKeys,
    condition: Option<(Expression, SchemaRef)>,
    layouts: [Layout; 2],
    /// A row of NULLs for each side.
    blanks: [Vec<u64>; 2],
    computed: Layout,
    weight: Option<Slot>,
    failure: Slot,
}

/// A result without its weight: a row of each side, and its mark.
pub(super) type Joined<'a> = ([&'a [u64]; 2], bool);

/// Puts a row of `side` and one of the other side in the order left, right.
#[inline]
fn in_order<T>(side: usize, own: T, other: T) -> [T; 2] {
    if side == 0 { [own, other] } else { [other, own] }
}

impl Pairing {
    pub fn new(join: &Join, layouts: [Layout; 2], shape: &Shape) -> Result<Self> {
        let paired: Vec<_> = (0..layouts.iter().map(Layout::columns).sum()).collect();
        let (paired, computed) = (Arc::new(join.schema.project(&paired)?), shape.computed());
        let blank = |layout: &Layout| {
            let mut words = Vec::new();
            layout.begin(&mut words);
            words
        };
        Ok(Self {
            kind: join.kind,
            keys: StrictKeys::new(&join.sides[0].input, &join.null_safe),
            condition: join.condition.clone().map(|condition| (condition, paired)),
            blanks: layouts.each_ref().map(blank),
            layouts,
            weight: join.updating.then(|| computed.slot(usize::from(join.kind == Kind::Mark))),
            computed,
            failure: shape.failure(),
        })
    }

    pub fn has_condition(&self) -> bool {
        self.condition.is_some()
    }

    #[inline]
    pub fn pair<'a>(side: usize, row: &'a [u64], other: &'a [u64]) -> Joined<'a> {
        (in_order(side, row, other), false)
    }

    /// The result, if any, that a row gives by having a match or none.
    #[inline]
    pub fn alone<'a>(&'a self, side: usize, row: &'a [u64], matched: bool) -> Option<Joined<'a>> {
        let gives = match matched {
            true => side == 0 && matches!(self.kind, Kind::Semi | Kind::Mark),
            false => self.kind.keeps_unmatched(side),
        };
        gives.then(|| (in_order(side, row, &self.blanks[1 - side][..]), matched))
    }

    #[inline]
    pub fn emit<'o>(&self, (rows, mark): Joined, weight: i64, out: &'o mut Output) -> RowWriter<'o> {
        let mut writer = out.emit(&rows, &self.computed);
        if self.kind == Kind::Mark {
            writer.set_word(self.computed.slot(0), mark.into());
        }
        if let Some(slot) = self.weight {
            writer.set_word(slot, int_word(weight));
        }
        writer
    }

    /// Whether each of `others` matches `row`. A pair on which the condition fails does not, and is
    /// set aside through `failures`.
    pub fn test(
        &self,
        side: usize,
        row: &[u64],
        others: &[&[u64]],
        failures: Option<&mut Output>,
    ) -> Result<Vec<bool>> {
        let Some((condition, schema)) = self.condition.as_ref().filter(|_| !others.is_empty()) else {
            return Ok(vec![true; others.len()]);
        };
        let (repeated, mut columns) = (vec![row; others.len()], Vec::new());
        for (layout, rows) in self.layouts.iter().zip(in_order(side, &repeated[..], others)) {
            columns.extend(unpack(layout, layout.columns(), rows)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(others.len()));
        let pairs = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        let evaluate = |pairs: &RecordBatch| {
            let holds = condition.evaluate(pairs)?;
            Ok::<Vec<_>, String>(holds.as_boolean().iter().map(|holds| holds == Some(true)).collect())
        };
        if let Ok(matches) = evaluate(&pairs) {
            return Ok(matches);
        }
        let mut failures = failures;
        let singly = others.iter().enumerate().map(|(index, other)| match evaluate(&pairs.slice(index, 1)) {
            Ok(matches) => matches[0],
            Err(reason) => {
                if let Some(out) = &mut failures {
                    self.emit(Self::pair(side, row, other), 1, out).set_bytes(self.failure, reason.as_bytes());
                }
                false
            }
        });
        Ok(singly.collect())
    }
}
