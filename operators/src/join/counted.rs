//! Joins whose results are taken back: each key counts the distinct rows of either side, and their
//! matches.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use samestream_state::{KeyState, NEVER};
use serde::{Deserialize, Serialize};

use super::pairing::{Joined, Pairing};
use super::{Span, rounded_up};
use crate::keyed::{Output, PerKey, Turn};
use crate::packed::{Slot, int_of, time_of};
use crate::time::Time;

/// A row's place in the tree, and the allocator's rounding.
const ENTRY_BYTES: usize = 64;

pub(super) struct Counted {
    pub pairing: Pairing,
    pub weights: [Option<Slot>; 2],
    /// With one, rows are forgotten once no later row can match them.
    pub span: Option<Span>,
    pub one_will_do: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    copies: i64,
    matches: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Counts {
    sides: [BTreeMap<Box<[u64]>, Count>; 2],
    bytes: usize,
    /// When to look next for rows to forget.
    sweep: Option<Time>,
}

impl KeyState for Counts {
    fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

/// What a turn changes in the results, before the changes that undo each other are left out.
#[derive(Default)]
struct Difference {
    rows: Output,
    /// The length of the left row, the mark and the weight of each.
    details: Vec<(usize, bool, i64)>,
}

impl Difference {
    fn add(&mut self, result: Option<Joined>, weight: i64) {
        if let Some((rows, mark)) = result {
            self.rows.push(&rows);
            self.details.push((rows[0].len(), mark, weight));
        }
    }

    fn emit(&self, pairing: &Pairing, out: &mut Output) {
        let changes = self.rows.rows().zip(&self.details);
        let net = netted(changes.map(|(rows, &(left, mark, weight))| ((rows.split_at(left).into(), mark), weight)));
        // The old rows go first, for those who read the changes in order.
        for sign in [-1, 1] {
            for &(result, weight) in &net {
                for _ in 0..sign * weight {
                    pairing.emit(result, sign, out);
                }
            }
        }
    }
}

/// Each distinct item with the sum of its weights, where that is not zero.
fn netted<T: Ord>(changes: impl Iterator<Item = (T, i64)>) -> Vec<(T, i64)> {
    let sums = changes.sorted_unstable().coalesce(|first, second| match first.0 == second.0 {
        true => Ok((first.0, first.1 + second.1)),
        false => Err((first, second)),
    });
    sums.filter(|(_, weight)| *weight != 0).collect()
}

impl Counted {
    fn change(
        &self,
        counts: &mut Counts,
        (side, row): (usize, Box<[u64]>),
        weight: i64,
        difference: &mut Difference,
        out: &mut Output,
    ) -> Result<()> {
        let (pairing, bytes) = (&self.pairing, ENTRY_BYTES + size_of_val(&*row));
        let before = counts.sides[side].remove(&row).map_or(0, |count| count.copies);
        // Where all right rows of a key are alike, only the first to come and the last to go change anything.
        let counted = |side, copies: i64| if side == 1 && self.one_will_do { copies.signum() } else { copies };
        let (gained, others) = (counted(side, before + weight) - counted(side, before), &mut counts.sides[1 - side]);
        let (first, last) = self.span.unwrap_or(Span::ALL).range(side, time_of(&row));
        let in_span = |other: &[u64]| (first..=last).contains(&time_of(other));
        let candidates = others.keys().take_while(|_| gained != 0).map(|other| &other[..]);
        let candidates = candidates.filter(|other| in_span(other)).collect_vec();
        let holds = pairing.test(side, &row, &candidates, (weight > 0).then_some(out))?;
        let mut matches = 0;
        let tested = holds.into_iter().zip(others.iter_mut().filter(|(other, _)| in_span(other)));
        for (_, (other, count)) in tested.filter(|(holds, _)| *holds) {
            matches += counted(1 - side, count.copies);
            difference.add(pairing.kind.gives_pairs().then(|| Pairing::pair(side, &row, other)), weight * count.copies);
            let was_matched = count.matches > 0;
            count.matches += gained;
            if was_matched != (count.matches > 0) {
                difference.add(pairing.alone(1 - side, other, was_matched), -count.copies);
                difference.add(pairing.alone(1 - side, other, !was_matched), count.copies);
            }
        }
        difference.add(pairing.alone(side, &row, matches > 0), weight);
        counts.bytes -= if before == 0 { 0 } else { bytes };
        let copies = before + weight;
        if copies != 0 {
            counts.sides[side].insert(row, Count { copies, matches });
            counts.bytes += bytes;
        }
        Ok(())
    }
}

impl Counts {
    /// Forgets the rows that no later one can match, leaving their results as they are. Returns when
    /// to do so again.
    fn sweep(&mut self, span: Span, watermark: Time) -> Time {
        if self.sweep.is_none_or(|due| due <= watermark) {
            let mut soonest = None;
            for (side, rows) in self.sides.iter_mut().enumerate() {
                let last_match = |row: &[u64]| span.range(side, time_of(row)).1;
                let closed = rows.extract_if(.., |row, _| last_match(row) < watermark);
                self.bytes -= closed.map(|(row, _)| ENTRY_BYTES + size_of_val(&*row)).sum::<usize>();
                soonest = rows.keys().map(|row| last_match(row)).chain(soonest).min();
            }
            self.sweep = soonest.map(|time| rounded_up(time, span.most - span.least));
        }
        self.sweep.unwrap_or(NEVER)
    }
}

impl PerKey for Counted {
    type State = Counts;

    fn update(&self, state: &mut Option<Counts>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let changes = netted(turn.rows.iter().map(|arrival| {
            let (side, mut row) = (out.side_of(arrival), Box::<[u64]>::from(arrival.row));
            let weight = self.weights[side].map_or(1, |slot| int_of(slot.take_word(&mut row)));
            ((side, row), weight)
        }));
        let (counts, mut difference) = (state.get_or_insert_default(), Difference::default());
        for (row, weight) in changes {
            if self.pairing.keys.can_match(turn.key) {
                self.change(counts, row, weight, &mut difference, out)?;
            } else {
                difference.add(self.pairing.alone(row.0, &row.1, false), weight);
            }
        }
        difference.emit(&self.pairing, out);
        let wake = self.span.map_or(NEVER, |span| counts.sweep(span, turn.watermark));
        Ok((counts.bytes > 0).then_some(wake))
    }
}
