//! Joins inputs that only grow, through a log of each key's rows on either side.
//!
//! A row *probes* the other side's rows that probed before it, so every pair is met once. Apart
//! from that, it is *judged* as soon as it is sure whether it has a match. Logs are in time order,
//! so the other side's range is found by cursors that only move forward.

use anyhow::Result;
use samestream_state::{Cursor, KeyState, NEVER, Pages, RowLog};
use serde::{Deserialize, Serialize};

use super::pairing::Pairing;
use super::untimed::RIGHT_ENDED;
use super::{Kind, Span, UNBOUNDED, rounded_up};
use crate::keyed::{Copier, Output, PerKey, Turn};
use crate::packed::time_of;
use crate::time::{END, Time};

pub(super) struct Logged {
    pub pairing: Pairing,
    pub span: Option<Span>,
    pub lag: Time,
    pub one_will_do: bool,
    /// Once its key group has more results in a step, a key leaves the rest for the next.
    pub most_rows: usize,
}

/// Places in one side's log.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Places {
    first: Cursor,
    unprobed: Cursor,
    unjudged: Cursor,
    /// The start of the range of the other side's next row to probe, and of its next to be judged.
    probed_from: Cursor,
    judged_from: Cursor,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sides {
    logs: [RowLog; 2],
    places: [Places; 2],
    /// The time of each log's last row, unless the log is empty.
    newest: [Option<Time>; 2],
}

impl KeyState for Sides {
    fn heap_bytes(&self) -> usize {
        self.logs.iter().map(RowLog::heap_bytes).sum()
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        self.logs.iter().for_each(|log| log.prefetch(hops));
    }

    fn logs(&mut self) -> &mut [RowLog] {
        &mut self.logs
    }
}

/// The item of `side`, then that of the other.
fn own_and_other<T>([left, right]: &mut [T; 2], side: usize) -> (&mut T, &mut T) {
    if side == 0 { (left, right) } else { (right, left) }
}

/// Moves `cursor` past the rows before `time`.
#[inline]
fn skip(log: &mut RowLog, cursor: &mut Cursor, time: Time, pages: Pages) -> Result<()> {
    while let Some(row) = log.read(cursor, pages)?
        && time_of(row) < time
    {
        cursor.pass(row);
    }
    Ok(())
}

/// Visits the rows from `at` up to `end`, as far as the time `last`.
#[inline]
fn scan(
    log: &mut RowLog,
    (mut at, end): (Cursor, Cursor),
    last: Time,
    pages: Pages,
    mut visit: impl FnMut(&[u64]),
) -> Result<()> {
    while let Some(row) = log.read(&mut at, pages)?
        && at < end
        && time_of(row) <= last
    {
        visit(row);
        at.pass(row);
    }
    Ok(())
}

impl Logged {
    #[inline]
    fn range(&self, side: usize, time: Time) -> (Time, Time) {
        self.span.unwrap_or(Span::ALL).range(side, time)
    }

    /// The watermark from which no new row can match a row.
    #[inline]
    fn closes(&self, side: usize, time: Time) -> Time {
        if self.span.is_some() { self.range(side, time).1 + 1 } else { [RIGHT_ENDED, END - 1][side] }
    }

    fn is_full(&self, out: &Output) -> bool {
        out.count() > self.most_rows
    }

    /// Returns whether it got through all rows.
    fn probe(&self, sides: &mut Sides, side: usize, pages: Pages, out: &mut Output) -> Result<bool> {
        let ((log, others), (own, other)) =
            (own_and_other(&mut sides.logs, side), own_and_other(&mut sides.places, side));
        while let Some(row) = log.read(&mut own.unprobed, pages)? {
            if self.is_full(out) {
                return Ok(false);
            }
            let (first, last) = self.range(side, time_of(row));
            skip(others, &mut other.probed_from, first, pages)?;
            let range = (other.probed_from, other.unprobed);
            if self.pairing.has_condition() {
                let mut candidates = Output::default();
                scan(others, range, last, pages, |other| candidates.push(&[other]))?;
                let candidates: Vec<_> = candidates.rows().collect();
                let matches = self.pairing.test(side, row, &candidates, Some(out))?;
                for (other, _) in candidates.iter().zip(matches).filter(|(_, matches)| *matches) {
                    self.pairing.emit(Pairing::pair(side, row, other), 1, out);
                }
            } else {
                scan(others, range, last, pages, |other| {
                    self.pairing.emit(Pairing::pair(side, row, other), 1, out);
                })?;
            }
            own.unprobed.pass(row);
        }
        Ok(true)
    }

    /// Returns the watermark at which to go on, if rows remain.
    fn judge(&self, sides: &mut Sides, side: usize, turn: &Turn, out: &mut Output) -> Result<Option<Time>> {
        let ((log, others), (own, other)) =
            (own_and_other(&mut sides.logs, side), own_and_other(&mut sides.places, side));
        let (kind, end) = (self.pairing.kind, others.end());
        while let Some(row) = log.read(&mut own.unjudged, turn.pages)? {
            let ((first, last), closes) = (self.range(side, time_of(row)), self.closes(side, time_of(row)));
            skip(others, &mut other.judged_from, first, turn.pages)?;
            let earliest = others.read(&mut other.judged_from, turn.pages)?.filter(|other| time_of(other) <= last);
            if closes > turn.watermark && (earliest.is_none() || self.pairing.has_condition()) {
                return Ok(Some(closes));
            }
            if self.is_full(out) {
                return Ok(Some(turn.watermark));
            }
            let result = match earliest {
                Some(earliest) if kind == Kind::Next => Some(Pairing::pair(side, row, earliest)),
                Some(_) if self.pairing.has_condition() => {
                    let mut candidates = Output::default();
                    scan(others, (other.judged_from, end), last, turn.pages, |other| candidates.push(&[other]))?;
                    // A probe has reported the pairs that fail.
                    let failures = (!kind.gives_pairs()).then_some(&mut *out);
                    let matches = self.pairing.test(side, row, &candidates.rows().collect::<Vec<_>>(), failures)?;
                    self.pairing.alone(side, row, matches.contains(&true))
                }
                _ => self.pairing.alone(side, row, earliest.is_some()),
            };
            if let Some(result) = result {
                self.pairing.emit(result, 1, out);
            }
            own.unjudged.pass(row);
        }
        Ok(None)
    }

    /// Drops the rows that no later row can match, up to those that are still to be read.
    fn trim(&self, sides: &mut Sides, side: usize, unjudged: [bool; 2], turn: &Turn) -> Result<()> {
        let (log, places) = (&mut sides.logs[side], &mut sides.places[side]);
        let readers = [(unjudged[side], places.unjudged), (unjudged[1 - side], places.judged_from)];
        let limit = readers.into_iter().filter(|(reads, _)| *reads).map(|(_, at)| at).fold(log.end(), Cursor::min);
        while let Some(row) = log.read(&mut places.first, turn.pages)?
            && places.first < limit
            && self.closes(side, time_of(row)) <= turn.watermark
        {
            places.first.pass(row);
        }
        if places.first == log.end() {
            sides.newest[side] = None;
        }
        let (keep, words) = (places.first, log.trim(places.first));
        let Places { first, unprobed, unjudged, probed_from, judged_from } = places;
        for cursor in [first, unprobed, unjudged, probed_from, judged_from] {
            *cursor = keep.max(*cursor);
            RowLog::shift(cursor, words);
        }
        Ok(())
    }

    /// When to free a log whose last row has this time.
    fn expiry(&self, side: usize, newest: Time) -> Time {
        match self.span {
            Some(span) if span.is_bounded() => rounded_up(self.closes(side, newest), span.most - span.least),
            Some(span) if [span.most, -span.least][side] < UNBOUNDED => rounded_up(self.closes(side, newest), 0),
            None if side == 0 => RIGHT_ENDED,
            // Freeing state at the very end would only cost time.
            _ => NEVER,
        }
    }
}

impl PerKey for Logged {
    type State = Sides;

    const COPY: Option<Copier<Sides>> = Some(Sides::clone);

    fn update(&self, state: &mut Option<Sides>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        if !self.pairing.keys.can_match(turn.key) {
            for arrival in turn.rows {
                if let Some(result) = self.pairing.alone(out.side_of(arrival), arrival.row, false) {
                    self.pairing.emit(result, 1, out);
                }
            }
            return Ok(None);
        }
        let empty = || Sides { logs: [0, 1].map(RowLog::named), places: Default::default(), newest: [None; 2] };
        let (sides, kind) = (state.get_or_insert_with(empty), self.pairing.kind);
        for arrival in turn.rows {
            let side = out.side_of(arrival);
            if sides.newest[side].replace(arrival.time).is_none() || side == 0 || !self.one_will_do {
                sides.logs[side].push(arrival.row);
            }
        }
        // Left rows wait for a first right row, which would else meet them all in one step.
        if self.span.is_none() && sides.newest[1].is_none() && turn.watermark < RIGHT_ENDED {
            return Ok(Some(RIGHT_ENDED));
        }
        let again = turn.watermark.min(END - 1);
        if kind.gives_pairs() && !(self.probe(sides, 1, turn.pages, out)? && self.probe(sides, 0, turn.pages, out)?) {
            return Ok(Some(again));
        }
        let mut wakes = [None; 2];
        for side in (0..2).filter(|&side| kind.judges(side)) {
            wakes[side] = self.judge(sides, side, &turn, out)?.map(|wake| wake.min(END - 1));
        }
        for side in 0..2 {
            self.trim(sides, side, wakes.map(|wake| wake.is_some()), &turn)?;
        }
        let expiries = (0..2).filter_map(|side| Some(self.expiry(side, sides.newest[side]?)));
        // Rows that are kept past their expiry wait for a judgment, which has its own wake time.
        let expiries = expiries.filter(|&expiry| expiry > turn.watermark);
        Ok(wakes.into_iter().flatten().chain(expiries).min())
    }

    fn watermark(&self, input: Time) -> Time {
        input.saturating_sub(self.lag)
    }
}
