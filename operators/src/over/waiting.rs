//! Frames that reach forward, or that a gap in time cuts. Whole rows wait in their key's log until
//! their results are settled.

use std::ops::Range;

use anyhow::Result;
use samestream_state::{Cursor, KeyState, Pages, RowLog};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::frames::{Frames, History, Place};
use super::{LAST_ROW, Over, Unit};
use crate::keyed::{Copier, Keyed, Output, PerKey, Shape, Turn, Wanted};
use crate::packed::time_of;
use crate::time::{END, START, Time};
use crate::{Operator, Resources};

pub fn start(over: &Over, ttl: Option<i64>, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
    let mut wanted = Wanted::default();
    for (column, field) in over.input.schema.fields().iter().enumerate() {
        wanted.add(column, field.data_type());
    }
    let (shape, frames) =
        (Shape::rows(over.schema.clone(), vec![wanted.layout()]), || over.calls.iter().map(|call| call.1));
    let in_time = frames().filter(|frame| frame.unit == Unit::Range && frame.end != LAST_ROW);
    let logic = Waiting {
        frames: Frames::bind(over, &mut wanted, &shape),
        ttl,
        horizon: in_time.map(|frame| -frame.end).fold(0, i64::max),
        longest_wait: frames().try_fold(0, |wait, frame| Some(frame.longest_wait(ttl)?.max(wait))),
    };
    Keyed::start(id, resources, vec![(over.input.clone(), wanted)], shape, logic)
}

struct Waiting {
    frames: Frames,
    ttl: Option<i64>,
    /// How far forward the frames that are measured in time reach.
    horizon: i64,
    longest_wait: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Queue {
    history: History,
    /// The first row that has not been answered, and the numbers of its peers if they are known.
    next: Cursor,
    peers: Range<i64>,
    known: i64,
    newest: Time,
}

impl KeyState for Queue {
    fn heap_bytes(&self) -> usize {
        self.history.heap_bytes()
    }

    #[inline]
    fn prefetch(&self, hops: usize) {
        self.history.prefetch(hops);
    }

    fn logs(&mut self) -> &mut [RowLog] {
        self.history.logs()
    }
}

impl Waiting {
    /// Emits the rows that are settled, and returns the time of the first that is not.
    fn emit(&self, queue: &mut Queue, watermark: Time, pages: Pages, out: &mut Output) -> Result<Option<Time>> {
        let Queue { history, next, peers, known, .. } = queue;
        let mut row = SmallVec::<[u64; 32]>::new();
        while let Some(read) = history.log.read(next, pages)? {
            row.clear();
            row.extend_from_slice(read);
            if self.frames.peers.is_some() && peers.end <= history.rows {
                let mut ahead = *next;
                *peers = history.rows..history.rows;
                while let Some(other) = history.log.read(&mut ahead, pages)?
                    && self.frames.are_peers(other, &row)
                {
                    ahead.pass(other);
                    peers.end += 1;
                }
            }
            let place = Place { time: time_of(&row), row: history.rows, peers: peers.clone() };
            self.frames.slide(history, |unit, distance, beyond| place.back(unit, distance, beyond), pages)?;
            if watermark < END && !self.frames.are_settled(history, &place, *known, watermark) {
                return Ok(Some(place.time));
            }
            self.frames.write(history, &row, out.emit(&[&row], &self.frames.results));
            next.pass(&row);
        }
        Ok(None)
    }
}

impl PerKey for Waiting {
    type State = Queue;

    const COPY: Option<Copier<Queue>> = Some(Queue::clone);

    fn update(&self, state: &mut Option<Queue>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let empty =
            || Queue { history: self.frames.empty(), next: Cursor::default(), peers: 0..0, known: 0, newest: START };
        let queue = state.get_or_insert_with(empty);
        let forgotten_at = |newest: Time| self.ttl.map_or(END - 1, |ttl| newest + ttl + 1);
        for arrival in turn.rows {
            if queue.known > 0 && arrival.time >= forgotten_at(queue.newest) {
                self.emit(queue, END, turn.pages, out)?;
                self.frames.clear(&mut queue.history, |_| true);
            }
            queue.history.log.push(arrival.row);
            (queue.known, queue.newest) = (queue.known + 1, arrival.time);
        }
        let end = forgotten_at(queue.newest);
        if turn.watermark >= end {
            return self.emit(queue, END, turn.pages, out);
        }
        let wake = match self.emit(queue, turn.watermark, turn.pages, out)? {
            Some(time) => Some(time + self.horizon + 1).filter(|&due| due > turn.watermark).or(Some(end)),
            None => self.frames.expire(&mut queue.history, Some(queue.newest), turn.watermark),
        };
        self.frames.trim(&mut queue.history, Some(&mut queue.next));
        Ok(wake.map(|wake| if self.ttl.is_some() { wake.min(end) } else { wake }))
    }

    fn watermark(&self, input: Time) -> Time {
        self.longest_wait.map_or(START, |wait| input.saturating_sub(wait))
    }
}
