//! Rankings in any order: top-N, deduplication, `ORDER BY` and `LIMIT`.
//!
//! A key's rows are kept sorted. Where none is ever taken back, those past the limit are dropped.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::Result;
use arrow::compute::SortOptions;
use samestream_state::KeyState;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Summary, Updating};
use crate::keyed::{Arrival, Output};
use crate::packed::{Cell, Layout, Slot, int_word};
use crate::{Blueprint, KeyedInput, Operator, Resources};

/// Stands for a row's place in the tree, and the allocator's rounding.
const ROW_OVERHEAD_BYTES: usize = 96;
const TREE_NODE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    RowNumber,
    Rank,
    DenseRank,
}

/// Gives `columns` of the input, then one column for each numbering.
pub struct Rank {
    pub updating: Updating,
    pub columns: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    /// They order rows that are equal in `order`, and determine `columns`.
    pub ties: Vec<usize>,
    pub numberings: Vec<Numbering>,
    /// The greatest number to give out.
    pub limit: Option<(Numbering, i64)>,
    /// How many of the first rows to leave out.
    pub skip: i64,
}

impl Blueprint for Rank {
    fn start(&self, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
        let (updating, input) = (&self.updating, &self.updating.input);
        let mut wanted = updating.wanted();
        let mut want = |&column: &usize| wanted.add(column, input.data_type(column));
        let columns: Vec<_> = self.columns.iter().map(&mut want).collect();
        let order: Vec<_> = self.order.iter().map(|(column, _)| want(column)).collect();
        let ties: Vec<_> = self.ties.iter().map(want).collect();
        let (rows, kept) =
            (wanted.layout(), Layout::new(self.columns.iter().map(|&each| input.data_type(each).clone())));
        let shape = updating.shape(kept.clone());
        let sort_key = |(place, &(_, options))| (rows.slot(place), options);
        let summary = Ranking {
            columns: columns.into_iter().map(|place| rows.slot(place)).collect(),
            order: order.into_iter().zip(&self.order).map(sort_key).collect(),
            ties: ties.into_iter().map(|place| rows.slot(place)).collect(),
            kept,
            numbers: shape.computed(),
            numberings: self.numberings.clone(),
            limit: self.limit.unwrap_or((Numbering::RowNumber, i64::MAX)),
            skip: self.skip,
            drops_rows: self.limit.is_some() && !updating.takes_back(resources),
        };
        updating.start(id, resources, wanted, shape, summary)
    }

    fn keyed_inputs(&self) -> Vec<&KeyedInput> {
        vec![&self.updating.input]
    }
}

struct Ranking {
    columns: Vec<Slot>,
    order: Vec<(Slot, SortOptions)>,
    ties: Vec<Slot>,
    kept: Layout,
    numbers: Layout,
    numberings: Vec<Numbering>,
    limit: (Numbering, i64),
    skip: i64,
    drops_rows: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Sorted {
    rows: BTreeMap<Box<[u8]>, Copies>,
    bytes: usize,
    rows_after_cut: usize,
    /// Rows have been dropped, so any that sorts after the last is past the limit.
    is_full: bool,
}

#[derive(Serialize, Deserialize)]
struct Copies {
    row: Box<[u64]>,
    count: i64,
    /// How much of its sort key its peers share.
    order_bytes: usize,
}

impl KeyState for Sorted {
    fn heap_bytes(&self) -> usize {
        TREE_NODE_BYTES + self.bytes
    }
}

fn bytes_of(sort_key: &[u8], copies: &Copies) -> usize {
    ROW_OVERHEAD_BYTES + sort_key.len() + size_of_val(&*copies.row)
}

type SortKey = SmallVec<[u8; 128]>;

/// Appends bytes that order as the value does, and are the start of no other value's.
fn encode(cell: Option<Cell>, options: SortOptions, key: &mut SortKey) {
    key.push(u8::from(cell.is_some() == options.nulls_first));
    let start = key.len();
    match cell {
        None => {}
        Some(Cell::Word(word)) => key.extend_from_slice(&word.to_be_bytes()),
        Some(Cell::Bytes(bytes)) => {
            for piece in bytes.split(|&byte| byte == 0) {
                key.extend_from_slice(piece);
                key.extend_from_slice(&[0, 1]);
            }
            key.push(0);
            key.push(0);
        }
    }
    if options.descending {
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// The numbers of the row that was counted last.
#[derive(Clone, Copy, Default)]
struct Numbers {
    row: i64,
    rank: i64,
    dense_rank: i64,
}

impl Numbers {
    fn get(self, numbering: Numbering) -> i64 {
        match numbering {
            Numbering::RowNumber => self.row,
            Numbering::Rank => self.rank,
            Numbering::DenseRank => self.dense_rank,
        }
    }
}

impl Ranking {
    /// Every copy of every row, as far as the limit.
    fn numbered<'a>(&self, state: &'a Sorted) -> impl Iterator<Item = (&'a [u8], &'a Copies, Numbers)> {
        let (mut numbers, mut peers) = (Numbers::default(), None);
        let each =
            state.rows.iter().flat_map(|(key, copies)| std::iter::repeat_n((key, copies), copies.count as usize));
        let numbered = each.map(move |(key, copies)| {
            numbers.row += 1;
            if peers.replace(&key[..copies.order_bytes]) != peers {
                (numbers.rank, numbers.dense_rank) = (numbers.row, numbers.dense_rank + 1);
            }
            (&key[..], copies, numbers)
        });
        let (numbering, limit) = self.limit;
        numbered.take_while(move |(_, _, numbers)| numbers.get(numbering) <= limit)
    }

    fn cut(&self, state: &mut Sorted) {
        let last = self.numbered(state).last().map(|(key, ..)| SortKey::from_slice(key));
        while let Some(entry) = state.rows.last_entry().filter(|entry| Some(&entry.key()[..]) != last.as_deref()) {
            let (key, copies) = entry.remove_entry();
            state.bytes -= bytes_of(&key, &copies);
            state.is_full = true;
        }
        state.rows_after_cut = state.rows.len();
    }
}

impl Summary for Ranking {
    type State = Sorted;

    fn empty(&self) -> Sorted {
        Sorted::default()
    }

    fn add(&self, state: &mut Sorted, row: &[u64], times: i64) {
        let mut key = SortKey::new();
        self.order.iter().for_each(|&(slot, options)| encode(slot.get(row), options, &mut key));
        let order_bytes = key.len();
        if state.is_full && state.rows.last_key_value().is_none_or(|(last, _)| key[..] > last[..]) {
            return;
        }
        self.ties.iter().for_each(|slot| encode(slot.get(row), SortOptions::default(), &mut key));
        match state.rows.entry(key[..].into()) {
            Entry::Occupied(entry) if entry.get().count + times == 0 => state.bytes -= bytes_of(&key, &entry.remove()),
            Entry::Occupied(mut entry) => entry.get_mut().count += times,
            Entry::Vacant(entry) => {
                let mut kept = Vec::with_capacity(row.len());
                let mut writer = self.kept.begin(&mut kept);
                for (column, slot) in self.columns.iter().enumerate() {
                    slot.get(row).into_iter().for_each(|cell| writer.set(self.kept.slot(column), cell));
                }
                state.bytes += bytes_of(&key, entry.insert(Copies { row: kept.into(), count: times, order_bytes }));
                // A cut reads all that it keeps, so it waits until there is twice as much.
                if self.drops_rows && state.rows.len() >= 2 * state.rows_after_cut {
                    self.cut(state);
                }
            }
        }
    }

    /// Most rows are shown to be past the limit by their first number alone, among those that come with them.
    fn add_all(&self, state: &mut Sorted, rows: &[Arrival]) {
        let (numbering, limit) = (self.limit.0, self.limit.1 as usize);
        let may_sift = self.drops_rows && numbering != Numbering::DenseRank && (1..rows.len()).contains(&limit);
        let Some(&(slot, options)) = self.order.first().filter(|(slot, _)| may_sift && slot.is_word()) else {
            return rows.iter().for_each(|arrival| self.add(state, arrival.row, 1));
        };
        let first = |arrival: &Arrival| {
            let word = slot.word(arrival.row);
            (slot.is_valid(arrival.row) == options.nulls_first, if options.descending { !word } else { word })
        };
        let last_kept = *rows.iter().map(first).collect::<SmallVec<[_; 32]>>().select_nth_unstable(limit - 1).1;
        rows.iter().filter(|arrival| first(arrival) <= last_kept).for_each(|arrival| self.add(state, arrival.row, 1));
    }

    fn write(&self, state: &mut Sorted, head: &[u64], _: &[u64], out: &mut Output) {
        for (_, copies, numbers) in self.numbered(state).filter(|(_, _, numbers)| numbers.row > self.skip) {
            let mut row = out.emit(&[head, &copies.row], &self.numbers);
            for (column, &numbering) in self.numberings.iter().enumerate() {
                row.set_word(self.numbers.slot(column), int_word(numbers.get(numbering)));
            }
        }
    }
}
