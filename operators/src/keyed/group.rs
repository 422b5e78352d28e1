//! One key group's part of a step.

use anyhow::Result;
use samestream_state::{KeyGroup, KeyId, prefetch};

use super::exchange::{Ahead, Parcel, bucket};
use super::load::Work;
use super::{Output, PerKey, Side, Turn};
use crate::packed::time_of;
use crate::time::Time;

/// How many rows are prefetched beyond those of the key in hand.
const ROWS_AHEAD: usize = 32;

/// A row on its way to its key.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub row: &'a [u64],
    pub time: Time,
    /// Its place among the group's rows in this step.
    pub(super) place: u32,
    parcel: u32,
}

pub(super) struct Step<'a, L> {
    pub logic: &'a L,
    pub sides: &'a [Side],
    pub parcels: &'a [Parcel],
    pub watermark: Time,
    pub wake_limit: usize,
}

impl<L: PerKey> Step<'_, L> {
    pub fn run(&self, index: usize, group: &mut KeyGroup<L::State>) -> Result<Output> {
        let rows: usize = self.parcels.iter().map(|parcel| parcel.rows_in(index).len()).sum();
        let mut out = Output::default();
        let wakes = self.wake_limit > 0;
        if rows == 0 && !(wakes && group.may_be_due(self.watermark)) && !group.is_over_budget() {
            return Ok(out);
        }
        if rows > 0 {
            self.deliver(index, rows, group, &mut out)?;
        }
        if wakes {
            let due = group.due(self.watermark, self.wake_limit)?;
            for (done, &id) in due.iter().enumerate() {
                group.look_ahead(&due[done..]);
                self.update(group, id, &[], &mut out)?;
            }
        }
        group.settle()?;
        Ok(out)
    }

    fn deliver(&self, index: usize, rows: usize, group: &mut KeyGroup<L::State>, out: &mut Output) -> Result<()> {
        let (mut ids, mut arrivals) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        for (number, parcel) in (0..).zip(self.parcels) {
            out.first_places.push(arrivals.len() as u32);
            let mut ahead = Ahead::of(self.parcels.get(number as usize + 1).map_or(&[], |next| next.words_in(index)));
            for (hash, key, row) in parcel.records(index) {
                ahead.pass(1 + key.len() + row.len());
                ids.push(group.id(hash, key));
                arrivals.push(Arrival { row, time: time_of(row), place: arrivals.len() as u32, parcel: number });
            }
            if parcel.side == 0 {
                out.first_side_rows = arrivals.len() as u32;
            }
        }
        let misses = group.load()?;
        out.rows_in = rows;
        // Counting is faster, but takes time for every key in memory.
        let order = if group.id_limit() <= 8 * rows {
            bucket(ids.iter().map(|&id| id as usize), group.id_limit()).0
        } else {
            let mut order: Vec<_> = (0..rows as u32).collect();
            order.sort_by_key(|&place| ids[place as usize]);
            order
        };
        let by_key: Vec<_> = order.chunk_by(|&left, &right| ids[left as usize] == ids[right as usize]).collect();
        if let Some(most) = by_key.iter().max_by_key(|places| places.len()) {
            let busiest = (group.key(ids[most[0] as usize]).into(), most.len());
            out.work = Work { keys: by_key.len(), misses, busiest };
        }
        let keys: Vec<_> = by_key.iter().map(|places| ids[places[0] as usize]).collect();
        let (mut turn, mut unfetched) = (Vec::new(), order.iter().skip(ROWS_AHEAD));
        for (done, places) in by_key.into_iter().enumerate() {
            group.look_ahead(&keys[done..]);
            for row in unfetched.by_ref().take(places.len()).map(|&place| arrivals[place as usize].row) {
                prefetch(&row[0]);
                prefetch(&row[row.len() - 1]);
            }
            turn.clear();
            turn.extend(places.iter().map(|&place| arrivals[place as usize]));
            self.sort(index, &mut turn, &out.first_places)?;
            self.update(group, keys[done], &turn, out)?;
        }
        Ok(())
    }

    #[inline]
    fn sort(&self, group: usize, rows: &mut [Arrival], first_places: &[u32]) -> Result<()> {
        if rows.is_sorted_by(|left, right| left.time < right.time) {
            return Ok(());
        }
        // Stable, and parcels come side by side, so the sides stay in order within an instant.
        rows.sort_by_key(|row| row.time);
        let side_of = |row: &Arrival| self.parcels[row.parcel as usize].side;
        for tied in rows.chunk_by_mut(|left, right| left.time == right.time && side_of(left) == side_of(right)) {
            let side = &self.sides[side_of(&tied[0])];
            if tied.len() == 1 || side.input.ties.is_empty() {
                continue;
            }
            let keyed = tied.iter().map(|&arrival| {
                let parcel = &self.parcels[arrival.parcel as usize];
                let row = parcel.rows_in(group)[(arrival.place - first_places[arrival.parcel as usize]) as usize];
                Ok((parcel.ties(side)?.row(row as usize), arrival))
            });
            let mut keyed = keyed.collect::<Result<Vec<_>>>()?;
            // Stable too, so that a scored event stays behind the rows that it is equal to.
            keyed.sort_by_key(|(key, _)| *key);
            tied.iter_mut().zip(keyed).for_each(|(place, (_, arrival))| *place = arrival);
        }
        Ok(())
    }

    #[inline]
    fn update(&self, group: &mut KeyGroup<L::State>, id: KeyId, rows: &[Arrival], out: &mut Output) -> Result<()> {
        group.update(id, |key, state, pages| {
            self.logic.update(state, Turn { key, rows, watermark: self.watermark, pages }, out)
        })
    }
}
