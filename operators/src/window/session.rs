//! Sessions. A key's rows come in time order, so it has one open session, and none ever merge.

use anyhow::Result;
use samestream_state::{Cursor, KeyState, RowLog};
use serde::{Deserialize, Serialize};

use super::{Bounds, Results};
use crate::aggregate::{self, Accumulator, Removal};
use crate::keyed::{Arrival, Output, PerKey, Turn};
use crate::time::{MILLISECOND, Time};

pub(super) struct Sessions<C> {
    pub gap: i64,
    pub contents: C,
}

/// What is kept of a session's rows.
pub(super) trait Contents: Send + Sync + 'static {
    type Kept: KeyState;

    fn begin(&self) -> Self::Kept;

    fn keep(&self, kept: &mut Self::Kept, rows: &[Arrival]);

    /// Gives the session's results, and leaves `kept` empty for the next one.
    fn finish(&self, kept: &mut Self::Kept, window: (Time, Time), turn: &Turn, out: &mut Output) -> Result<()>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct Session<K> {
    start: Time,
    end: Time,
    kept: K,
}

impl<K: KeyState> KeyState for Session<K> {
    fn heap_bytes(&self) -> usize {
        self.kept.heap_bytes()
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        self.kept.prefetch(hops);
    }

    fn logs(&mut self) -> &mut [RowLog] {
        self.kept.logs()
    }
}

impl<C: Contents> PerKey for Sessions<C> {
    type State = Session<C::Kept>;

    fn update(&self, state: &mut Option<Self::State>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        for run in turn.rows.chunk_by(|earlier, later| later.time - earlier.time <= self.gap) {
            let start = run[0].time;
            let open = state.get_or_insert_with(|| Session { start, end: start, kept: self.contents.begin() });
            if open.end < start {
                self.contents.finish(&mut open.kept, (open.start, open.end), &turn, out)?;
                open.start = start;
            }
            open.end = run[run.len() - 1].time + self.gap;
            self.contents.keep(&mut open.kept, run);
        }
        let Some(open) = state else { return Ok(None) };
        // A row at the very end still joins it.
        if turn.watermark <= open.end {
            return Ok(Some(open.end + 1));
        }
        self.contents.finish(&mut open.kept, (open.start, open.end), &turn, out)?;
        Ok(None)
    }

    fn watermark(&self, input: Time) -> Time {
        input - MILLISECOND
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Totals(Box<[Accumulator]>);

impl KeyState for Totals {
    fn heap_bytes(&self) -> usize {
        aggregate::heap_bytes(&self.0)
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        aggregate::prefetch(&self.0, hops);
    }
}

impl Contents for Results {
    type Kept = Totals;

    fn begin(&self) -> Totals {
        Totals(self.empty(Removal::Never).collect())
    }

    fn keep(&self, totals: &mut Totals, rows: &[Arrival]) {
        self.add(&mut totals.0, rows);
    }

    fn finish(&self, totals: &mut Totals, window: (Time, Time), turn: &Turn, out: &mut Output) -> Result<()> {
        self.emit(turn.key, window, &mut totals.0, out);
        totals.0.iter_mut().zip(self.empty(Removal::Never)).for_each(|(used, empty)| *used = empty);
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Members {
    log: RowLog,
    first: Cursor,
}

impl KeyState for Members {
    fn heap_bytes(&self) -> usize {
        self.log.heap_bytes()
    }

    fn logs(&mut self) -> &mut [RowLog] {
        std::slice::from_mut(&mut self.log)
    }
}

impl Contents for Bounds {
    type Kept = Members;

    fn begin(&self) -> Members {
        Members::default()
    }

    fn keep(&self, members: &mut Members, rows: &[Arrival]) {
        rows.iter().for_each(|arrival| members.log.push(arrival.row));
    }

    fn finish(&self, members: &mut Members, window: (Time, Time), turn: &Turn, out: &mut Output) -> Result<()> {
        while let Some(row) = members.log.read(&mut members.first, turn.pages)? {
            self.emit(row, window, out);
            members.first.pass(row);
        }
        let words = members.log.trim(members.first);
        RowLog::shift(&mut members.first, words);
        Ok(())
    }
}
