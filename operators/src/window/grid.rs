//! Where fixed windows begin and end.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

use crate::time::{DAY, HOUR, SECOND, Time};

/// Windows start every `slide` and end every `step`, in local time, shifted by `offset`.
///
/// A tumbling window has `slide == size`. A cumulating one also has `step < size`, and grows by
/// that much until it is whole. A hopping one has `step == size`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub size: i64,
    pub slide: i64,
    pub step: i64,
    pub offset: i64,
    pub zone: Option<Tz>,
}

/// The windows that hold a row, by their ends on the grid's own clock.
#[derive(Clone, Copy)]
pub struct Span {
    pub first_end: i64,
    pub last_end: i64,
    /// Later rows are in the same windows until this instant.
    pub(super) until: Time,
}

impl Grid {
    pub(super) fn overlaps(&self) -> bool {
        self.slide < self.size
    }

    /// From one window's end to the next one's.
    fn stride(&self) -> i64 {
        if self.step < self.size { self.step } else { self.slide }
    }

    /// The most windows that hold one row.
    pub fn windows_per_row(&self) -> i64 {
        (self.size - 1) / self.stride() + 1
    }

    /// The next end that is a later instant: those in an hour that the clock skips are all one.
    #[inline]
    pub(super) fn following(&self, end: i64) -> i64 {
        if self.zone.is_none() { end + self.stride() } else { self.end_after(self.instant(end)) }
    }

    /// The first end after `time`, on the grid's clock.
    pub(super) fn end_after(&self, time: Time) -> i64 {
        let (stride, origin) = (self.stride(), self.offset + self.size);
        let mut end = (self.local(time) - origin).div_euclid(stride) * stride + origin + stride;
        // An hour that is lived twice belongs to the window that was open when it began again.
        while self.instant(end) <= time {
            end += stride;
        }
        end
    }

    /// `None` for a time between two windows.
    pub fn span(&self, time: Time) -> Option<Span> {
        let mut last_start = (self.local(time) - self.offset).div_euclid(self.slide) * self.slide + self.offset;
        while self.instant(last_start + self.slide) <= time {
            last_start += self.slide;
        }
        let (first_end, last_end) = (self.end_after(time), last_start + self.size);
        let until = self.instant(first_end.min(last_start + self.slide));
        (first_end <= last_end).then_some(Span { first_end, last_end, until })
    }

    /// The start and end, as instants, of the window with this end on the grid's clock.
    pub fn bounds(&self, end: i64) -> (Time, Time) {
        let start = if self.step < self.size {
            (end - 1 - self.offset).div_euclid(self.size) * self.size + self.offset
        } else {
            end - self.size
        };
        (self.instant(start), self.instant(end))
    }

    /// When clocks change, windows that start hourly or oftener keep their length, and others their
    /// local boundaries.
    fn zone_offset(&self, time: Time) -> i64 {
        const STANDARD: Time = 1_577_836_800 * SECOND;
        let at = DateTime::from_timestamp_micros(if self.slide <= HOUR { STANDARD } else { time });
        let offset = self.zone.zip(at).map(|(zone, at)| zone.offset_from_utc_datetime(&at.naive_utc()).fix());
        offset.map_or(0, |offset| i64::from(offset.local_minus_utc()) * SECOND)
    }

    #[inline]
    fn local(&self, time: Time) -> i64 {
        if self.zone.is_none() { time } else { time + self.zone_offset(time) }
    }

    /// The first instant at which the grid's clock shows `local` or later.
    #[inline]
    pub(super) fn instant(&self, local: i64) -> Time {
        if self.zone.is_none() {
            return local;
        }
        let (before, after) = (local - self.zone_offset(local - DAY), local - self.zone_offset(local + DAY));
        if let Some(exact) = [before, after].into_iter().find(|&time| self.local(time) == local) {
            return exact;
        }
        // The clock skips `local`: find the jump.
        let (mut early, mut late) = (before.min(after), before.max(after));
        while late - early > 1 {
            let middle = early + (late - early) / 2;
            *(if self.local(middle) < local { &mut early } else { &mut late }) = middle;
        }
        late
    }
}
