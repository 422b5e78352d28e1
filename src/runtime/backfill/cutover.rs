//! Chooses or checks a cutover, from how many rows a backfill and a live source have at each time.
//!
//! A cutover is safe if the files have every live row before it, and the live source every row of
//! the files from it on. Some rows must be in both, or nothing shows that none lies between them.

use std::collections::BTreeMap;

use itertools::Itertools;
use samestream_operators::time::{DAY, END, MILLISECOND, SECOND, START, Time};

const MOST_SPANS: usize = 1 << 18;
/// How far back the files are searched for a pause that is usual in them. It takes in a weekend.
pub const LONGEST_PAUSE: i64 = 7 * DAY;
const MINUTE: i64 = 60 * SECOND;

/// The rows within one stretch of time.
#[derive(Clone, Copy, Default)]
struct Span {
    lake: u64,
    live: u64,
    /// Of the live ones. The files need not have the others.
    on_time: u64,
}

#[derive(Clone)]
pub struct Counts {
    /// Spans start here, and at every `grain` from it, which grows to keep them few.
    origin: Time,
    grain: i64,
    spans: BTreeMap<i64, Span>,
    /// The least and the greatest time of the live rows that are on time, and of the files' rows.
    live: Option<(Time, Time)>,
    lake: Option<(Time, Time)>,
    /// Of all the live rows.
    live_greatest: Time,
    /// The latest that the cutover may be.
    pub ceiling: Time,
    /// Of the partitions that have lost records, the one whose first is latest.
    pub trimmed: Option<(Time, String)>,
}

#[derive(Debug, PartialEq)]
pub enum Flaw {
    Empty,
    LakeLacks(Time),
    LiveLacks(Time),
    /// The files lack a row at the first time, and the live source one at the second.
    BothLack(Time, Time),
    /// The files end at the first time, and what is named begins at the second, if at all.
    Apart(Time, String, Option<Time>),
    PastTheJob(Time),
}

impl Flaw {
    pub fn text(&self, lake: &str, time: impl Fn(Time) -> String) -> String {
        let time = |at: &Time| time(*at);
        match self {
            Self::Empty => format!("{lake} has no rows"),
            Self::LakeLacks(at) => format!("{lake} lacks rows of {}, which is before the cutover", time(at)),
            Self::LiveLacks(at) => format!("the live source lacks rows until {}", time(at)),
            Self::BothLack(from, to) => {
                format!("{lake} lacks rows of {}, and the live source others until {}", time(from), time(to))
            }
            Self::Apart(end, what, Some(start)) => {
                format!("{lake} ends at {}, and {what} begins at {}", time(end), time(start))
            }
            Self::Apart(end, what, None) => format!("{lake} ends at {}, and {what} has no rows", time(end)),
            Self::PastTheJob(at) => format!("the cutover is after {}, where the job stands", time(at)),
        }
    }
}

fn widen(bounds: &mut Option<(Time, Time)>, time: Time) {
    *bounds = Some(bounds.map_or((time, time), |(least, greatest)| (least.min(time), greatest.max(time))));
}

impl Counts {
    pub fn new(origin: Time, ceiling: Time) -> Self {
        Self {
            origin,
            grain: MILLISECOND,
            spans: BTreeMap::new(),
            live: None,
            lake: None,
            live_greatest: START,
            ceiling,
            trimmed: None,
        }
    }

    pub fn live_oldest(&self) -> Option<Time> {
        self.live.map(|(oldest, _)| oldest)
    }

    pub fn lake_oldest(&self) -> Option<Time> {
        self.lake.map(|(oldest, _)| oldest)
    }

    /// Each row's time, and whether it is on time.
    pub fn add_live(&mut self, rows: impl Iterator<Item = (Time, bool)>) {
        let (mut bounds, mut greatest) = (self.live, self.live_greatest);
        let counted = rows.map(|(time, is_on_time)| {
            is_on_time.then(|| widen(&mut bounds, time));
            greatest = greatest.max(time);
            (time, Span { lake: 0, live: 1, on_time: is_on_time.into() })
        });
        self.add(counted, self.ceiling);
        (self.live, self.live_greatest) = (bounds, greatest);
    }

    /// The live rows come first. Later rows than theirs may be still to come, or have a wrong clock.
    pub fn add_lake(&mut self, times: impl Iterator<Item = Time>, now: Time) {
        let (mut bounds, end) = (self.lake, self.live.map_or(END, |(_, newest)| newest + 1));
        let times = times.filter(|&time| time < end || time <= now + MINUTE).inspect(|&time| widen(&mut bounds, time));
        self.add(times.map(|time| (time, Span { lake: 1, ..Span::default() })), end.min(self.ceiling));
        self.lake = bounds;
    }

    fn add(&mut self, rows: impl Iterator<Item = (Time, Span)>, end: Time) {
        let (origin, grain) = (self.origin, self.grain);
        self.merge(rows.filter(|(time, _)| *time < end).map(|(time, row)| ((time - origin).div_euclid(grain), row)));
        while self.spans.len() > MOST_SPANS {
            self.grain *= 10;
            let finer = std::mem::take(&mut self.spans);
            self.merge(finer.into_iter().map(|(number, span)| (number.div_euclid(10), span)));
        }
    }

    fn merge(&mut self, spans: impl Iterator<Item = (i64, Span)>) {
        // Neighbours mostly share a span, which spares the map most rows.
        for (number, run) in &spans.chunk_by(|(number, _)| *number) {
            let sum = self.spans.entry(number).or_default();
            for (_, span) in run {
                (sum.lake, sum.live, sum.on_time) =
                    (sum.lake + span.lake, sum.live + span.live, sum.on_time + span.on_time);
            }
        }
    }

    /// The starts of the spans that meet a condition.
    fn starts(&self, holds: impl Fn(&Span) -> bool) -> impl DoubleEndedIterator<Item = Time> {
        let found = self.spans.iter().filter(move |(_, span)| holds(span));
        found.map(|(number, _)| self.origin + number * self.grain).filter(|&start| start < self.ceiling)
    }

    /// The longest time without a row that either side shows to be usual.
    fn usual_pause(&self, lake_newest: Time) -> i64 {
        let lake = self.starts(|span| span.lake > 0).filter(|&start| start >= lake_newest - LONGEST_PAUSE);
        let pauses = lake.tuple_windows().chain(self.starts(|span| span.on_time > 0).tuple_windows());
        pauses.map(|(earlier, later)| later - earlier).fold(MINUTE, i64::max)
    }

    /// Without one that is `wanted`, the latest that is safe and that the live rows have passed by `delay`.
    pub fn cutover(&self, wanted: Option<Time>, delay: i64) -> Result<Time, Flaw> {
        let (lake_oldest, lake_newest) = self.lake.ok_or(Flaw::Empty)?;
        let last_lacked = self.starts(|span| span.lake > span.live).next_back();
        let earliest = last_lacked.map_or(START, |start| (start + self.grain).min(self.ceiling));
        // Who names a cutover has chosen to start where the files do.
        let first = if wanted.is_some() { lake_oldest - self.grain } else { START };
        let latest = self.starts(|span| span.on_time > span.lake).find(|&start| start > first).unwrap_or(END);
        let is_past_the_job = self.ceiling > START && lake_newest >= self.ceiling;
        let overlap = is_past_the_job || self.starts(|span| span.lake > 0).next_back() >= Some(earliest);
        let apart = |what: &str, start| Flaw::Apart(lake_newest, what.to_owned(), start);
        let live_apart = || apart("the live source", self.live_oldest());
        let live_newest = self.live.map_or(START, |(_, newest)| newest);

        if let Some(wanted) = wanted {
            let is_far = |time: Time| time - lake_newest > 2 * self.usual_pause(lake_newest);
            return match self.live_oldest() {
                _ if wanted > self.ceiling => Err(Flaw::PastTheJob(self.ceiling)),
                _ if wanted < earliest => Err(Flaw::LiveLacks(earliest)),
                _ if wanted > latest => Err(Flaw::LakeLacks(latest)),
                Some(oldest) if !overlap && is_far(oldest) => Err(live_apart()),
                _ if wanted > live_newest && is_far(wanted) => Err(apart("the cutover", Some(wanted))),
                _ => Ok(wanted),
            };
        }
        match &self.trimmed {
            _ if !overlap => Err(live_apart()),
            // Such rows may be still to come, or gone. Only a job that is being edited has read less on purpose.
            _ if lake_newest > self.live_greatest && self.ceiling == END => Err(Flaw::LiveLacks(lake_newest)),
            _ if earliest > latest => Err(Flaw::BothLack(latest, earliest)),
            Some((start, partition)) if *start > lake_newest && !is_past_the_job => Err(apart(partition, Some(*start))),
            _ => {
                let passed = live_newest.saturating_sub(delay).max(earliest).max(lake_oldest);
                Ok(passed.min(latest).min(self.ceiling))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are in hours.
    fn cutover(lake: &[i64], live: &[i64], wanted: Option<i64>) -> Result<i64, Flaw> {
        let mut counts = Counts::new(0, END);
        let on_time = |(place, &hour): (usize, &i64)| (hours(hour), live[..place].iter().all(|&before| before <= hour));
        counts.add_live(live.iter().enumerate().map(on_time));
        counts.add_lake(lake.iter().copied().map(hours), hours(1000));
        counts.cutover(wanted.map(hours), hours(1)).map(|time| time / hours(1))
    }

    fn hours(count: i64) -> Time {
        count * 60 * MINUTE
    }

    #[test]
    fn the_cutover_is_the_first_row_that_the_files_lack() {
        assert_eq!(cutover(&[1, 2, 3, 4], &[3, 4, 5, 6, 7], None), Ok(5));
        assert_eq!(cutover(&[1, 2, 3, 5], &[3, 4, 5, 6, 7], None), Ok(4));
        assert_eq!(cutover(&[1, 2, 3, 4, 5], &[3, 4, 5], None), Ok(4), "the delay before the newest");
    }

    #[test]
    fn late_rows_and_wrong_clocks_do_not_move_it() {
        assert_eq!(cutover(&[1, 2, 3, 4, 99_999], &[3, 4, 5, 1, 6, 7], None), Ok(5));
    }

    #[test]
    fn sides_with_no_row_in_common_need_a_cutover_and_no_unusual_pause() {
        let apart = |start| Err(Flaw::Apart(hours(3), "the live source".into(), Some(hours(start))));
        assert_eq!(cutover(&[1, 2, 3], &[4, 5], None), apart(4));
        assert_eq!(cutover(&[1, 2, 3], &[4, 5], Some(4)), Ok(4));
        assert_eq!(cutover(&[1, 2, 3], &[9, 10], Some(9)), apart(9));
        assert_eq!(cutover(&[1, 2, 3], &[], Some(4)), Ok(4));
        assert!(cutover(&[1, 2, 3], &[], Some(9)).is_err());
    }

    #[test]
    fn a_cutover_that_would_lose_rows_is_refused() {
        let (lake, live) = ([1, 2, 3, 4], [3, 4, 5, 6]);
        assert_eq!(cutover(&lake, &live, Some(2)), Err(Flaw::LiveLacks(hours(2) + MILLISECOND)));
        assert_eq!(cutover(&lake, &live, Some(6)), Err(Flaw::LakeLacks(hours(5))));
        assert!(matches!(cutover(&[1, 2, 4, 5, 6], &[3, 5, 6, 7], None), Err(Flaw::BothLack(..))));
    }

    #[test]
    fn files_that_are_ahead_of_the_live_source_need_a_cutover() {
        assert_eq!(cutover(&[1, 2, 3, 4], &[2, 3], None), Err(Flaw::LiveLacks(hours(4))));
        assert_eq!(cutover(&[1, 2, 3, 4], &[2, 3], Some(2)), Ok(2));
    }

    #[test]
    fn many_times_share_spans_and_still_meet() {
        let mut counts = Counts::new(0, END);
        let times = |range: std::ops::Range<i64>| range.map(|row| row * 7 * MILLISECOND);
        counts.add_live(times(200_000..700_000).map(|time| (time, true)));
        counts.add_lake(times(0..400_000), hours(1000));
        assert!(counts.spans.len() <= MOST_SPANS);
        assert_eq!(counts.cutover(None, 0), Ok(400_000 * 7 * MILLISECOND));
    }
}
