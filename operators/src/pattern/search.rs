//! Backtracking that can pause.
//!
//! A key tries one starting row at a time, and its ways to match in order of preference. Where the
//! way in hand needs a row that may yet come, no less preferred one can be a result, so it waits there.

use anyhow::Result;
use samestream_state::KeyState;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::terms::{Rows, Running, Runs, Terms};
use super::{Condition, Quantifier, Skip};
use crate::keyed::{Arrival, Output, PerKey, Turn};
use crate::packed::{Cell, Slot, time_of};
use crate::time::{END, START, Time};

/// The limits of the search from one starting row.
pub const MOST_ROWS: u32 = 10_000;
const MOST_TRIES: u32 = 1_000_000;

pub(super) struct Defined {
    pub quantifier: Quantifier,
    pub fits: Option<Slot>,
    pub condition: Option<(Terms, Condition)>,
}

impl Defined {
    #[inline]
    fn fits(&self, row: &[u64]) -> bool {
        self.fits.is_none_or(|slot| slot.word(row) == 1)
    }
}

pub(super) struct Search {
    pub variables: Vec<Defined>,
    pub measures: Terms,
    pub skip: Skip,
    pub within: Option<i64>,
    pub idle: Option<i64>,
    pub longest_wait: Option<i64>,
    pub lookback: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    rows: Rows,
    start: usize,
    attempt: Attempt,
}

impl KeyState for Progress {
    fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes() + if self.attempt.ends.spilled() { 4 * self.attempt.ends.capacity() } else { 0 }
    }
}

impl Progress {
    fn runs(&self) -> Runs<'_> {
        Runs { start: self.start, ends: &self.attempt.ends }
    }

    fn time(&self, row: usize) -> Option<Time> {
        self.rows.get(row).map(time_of)
    }

    fn newest(&self) -> Option<Time> {
        self.time(self.rows.len().checked_sub(1)?)
    }
}

/// The search from one starting row.
#[derive(Default, Serialize, Deserialize)]
struct Attempt {
    /// Where each variable's rows end, counted from the start. The last is the variable in hand.
    ends: SmallVec<[u32; 6]>,
    /// The variable in hand is reluctant, and what follows it failed: it must take another row.
    forced: bool,
    tries: u32,
    /// How many rows it has looked at.
    reach: u32,
}

impl Attempt {
    fn taken(&self) -> u32 {
        match self.ends[..] {
            [.., before, end] => end - before,
            [end] => end,
            [] => 0,
        }
    }

    fn next_variable(&mut self) {
        self.ends.push(self.ends.last().copied().unwrap_or(0));
    }
}

enum Stop {
    NeedsRow,
    NoMatch,
    /// Why, and how many rows to pass.
    Failed(String, u32),
}

/// What is worth keeping from one try to the next within a turn.
#[derive(Default)]
struct Scratch {
    terms: Vec<u64>,
    running: Vec<Vec<Running>>,
}

impl Search {
    /// The latest time of a row of the attempt.
    #[inline]
    fn deadline(&self, progress: &Progress) -> Time {
        self.within.and_then(|within| Some(progress.time(progress.start)? + within - 1)).unwrap_or(END - 1)
    }

    /// Gives the variable in hand the next row, if it fits. All rows before `watermark` are there.
    fn take(&self, progress: &mut Progress, watermark: Time, scratch: &mut Scratch) -> Result<bool, Stop> {
        let (variable, next) = (progress.attempt.ends.len() - 1, progress.runs().of(None).end);
        let deadline = self.deadline(progress);
        let Some(row) = progress.rows.get(next) else {
            return if deadline < watermark { Ok(false) } else { Err(Stop::NeedsRow) };
        };
        let (attempt, defined) = (&mut progress.attempt, &self.variables[variable]);
        if time_of(row) > deadline {
            return Ok(false);
        }
        (attempt.tries, attempt.reach) = (attempt.tries + 1, attempt.reach.max(attempt.ends[variable] + 1));
        if attempt.reach > MOST_ROWS || attempt.tries > MOST_TRIES {
            let reason = format!(
                "MATCH_RECOGNIZE: a partial match took over {MOST_ROWS} rows or {MOST_TRIES} tries, and its rows were \
                 passed: bound it with WITHIN or {{n,m}}"
            );
            return Err(Stop::Failed(reason, attempt.reach.min(MOST_ROWS)));
        }
        if !defined.fits(row) {
            return Ok(false);
        }
        attempt.ends[variable] += 1;
        let Some((terms, Condition { test, schema, .. })) = &defined.condition else { return Ok(true) };
        scratch.terms.clear();
        scratch.running.resize_with(self.variables.len(), Vec::new);
        let running = Some(&mut scratch.running[variable]);
        terms.write(&progress.rows, progress.runs(), running, &mut terms.layout.begin(&mut scratch.terms));
        let holds = match terms.failure.get(&scratch.terms) {
            Some(Cell::Bytes(reason)) => Err(String::from_utf8_lossy(reason).into_owned()),
            _ => test.holds(&scratch.terms, &terms.layout, schema),
        };
        let holds = holds.map_err(|reason| Stop::Failed(reason, 1))?;
        progress.attempt.ends[variable] -= u32::from(!holds);
        Ok(holds)
    }

    /// Gives up the variable in hand, for the latest earlier one that has another choice.
    fn backtrack(&self, attempt: &mut Attempt) -> Result<(), Stop> {
        loop {
            attempt.ends.pop();
            let variable = attempt.ends.len().checked_sub(1).ok_or(Stop::NoMatch)?;
            let Quantifier { least, most, greedy } = self.variables[variable].quantifier;
            if greedy && attempt.taken() > least {
                attempt.ends[variable] -= 1;
                attempt.next_variable();
                return Ok(());
            }
            if !greedy && attempt.taken() < most {
                attempt.forced = true;
                return Ok(());
            }
        }
    }

    /// Goes on with the attempt until it is a match.
    fn complete(&self, progress: &mut Progress, watermark: Time, scratch: &mut Scratch) -> Result<(), Stop> {
        if progress.attempt.ends.is_empty() {
            progress.attempt.next_variable();
        }
        loop {
            let Quantifier { least, most, greedy } = self.variables[progress.attempt.ends.len() - 1].quantifier;
            let taken = progress.attempt.taken();
            let must = progress.attempt.forced || taken < least;
            let took = (must || (greedy && taken < most)) && self.take(progress, watermark, scratch)?;
            progress.attempt.forced = false;
            match (took, must) {
                (true, _) => {}
                (false, true) => self.backtrack(&mut progress.attempt)?,
                (false, false) if progress.attempt.ends.len() == self.variables.len() => return Ok(()),
                (false, false) => progress.attempt.next_variable(),
            }
        }
    }

    /// Emits every match that no row from `watermark` on could change.
    fn advance(&self, progress: &mut Progress, watermark: Time, key: &[u64], out: &mut Output) {
        let mut scratch = Scratch::default();
        while progress.start < progress.rows.len() {
            let next = match self.complete(progress, watermark, &mut scratch) {
                Err(Stop::NeedsRow) => break,
                Err(Stop::NoMatch) => 0,
                Err(Stop::Failed(reason, rows)) => {
                    let mut row = out.emit(&[key], &self.measures.layout);
                    row.set_bytes(self.measures.failure, reason.as_bytes());
                    self.measures.write(&progress.rows, progress.runs(), None, &mut row);
                    progress.start + rows as usize
                }
                Ok(()) => {
                    let runs = progress.runs();
                    self.measures.write(&progress.rows, runs, None, &mut out.emit(&[key], &self.measures.layout));
                    match self.skip {
                        Skip::PastLastRow => runs.of(None).end,
                        Skip::ToNextRow => 0,
                        Skip::ToFirst(variable) => runs.of(Some(variable)).start,
                        Skip::ToLast(variable) => runs.of(Some(variable)).end.saturating_sub(1),
                    }
                }
            };
            (progress.start, progress.attempt) = (next.max(progress.start + 1), Attempt::default());
        }
    }

    /// Spares most keys any state: their rows begin nothing.
    fn is_useless(&self, first: &Arrival) -> bool {
        self.lookback == 0 && self.variables[0].quantifier.least > 0 && !self.variables[0].fits(first.row)
    }
}

impl PerKey for Search {
    type State = Progress;

    fn update(&self, state: &mut Option<Progress>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        // The first time at which a key has been quiet for too long.
        let expiry = |newest: Time| self.idle.map_or(END - 1, |idle| newest + idle + 1);
        for arrival in turn.rows {
            if let Some(mut ended) =
                state.take_if(|kept| kept.newest().is_some_and(|newest| expiry(newest) <= arrival.time))
            {
                self.advance(&mut ended, END, turn.key, out);
            }
            if state.is_some() || !self.is_useless(arrival) {
                state.get_or_insert_default().rows.push(arrival.row);
            }
        }
        let Some((expiry, progress)) = state.as_ref().and_then(Progress::newest).map(expiry).zip(state.as_mut()) else {
            return Ok(None);
        };
        let ended = expiry <= turn.watermark;
        self.advance(progress, if ended { END } else { turn.watermark }, turn.key, out);
        let unneeded = progress.start.saturating_sub(self.lookback);
        if ended || unneeded == progress.rows.len() {
            return Ok(None);
        }
        if 2 * unneeded >= progress.rows.len() {
            progress.rows.drop_first(unneeded);
            progress.start -= unneeded;
        }
        Ok(Some(expiry.min(self.deadline(progress) + 1)))
    }

    fn watermark(&self, input: Time) -> Time {
        self.longest_wait.map_or(START, |wait| input - wait)
    }
}
