//! Event time.

use arrow::array::Array;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, TimeUnit};

/// Microseconds since 1970, UTC.
pub type Time = i64;

/// The watermark before anything is known.
pub const START: Time = i64::MIN;
/// The watermark once the input has ended.
pub const END: Time = i64::MAX;

pub const MILLISECOND: i64 = 1000;
pub const SECOND: i64 = 1000 * MILLISECOND;
pub const HOUR: i64 = 3600 * SECOND;
pub const DAY: i64 = 24 * HOUR;

/// The years 1 to 9999. With [`LONGEST`], this keeps all arithmetic on times from overflowing.
pub const VALID: std::ops::Range<Time> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;
/// The longest interval in a job: a thousand years.
pub const LONGEST: i64 = 365_250 * DAY;

/// The microseconds in one unit of a column that can be an event time.
pub fn tick_of(data_type: &DataType) -> Option<i64> {
    match data_type {
        DataType::Timestamp(TimeUnit::Millisecond, _) => Some(MILLISECOND),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(1),
        _ => None,
    }
}

/// An event time column.
pub struct Times {
    ticks: ScalarBuffer<i64>,
    tick: i64,
}

impl Times {
    pub fn of(column: &dyn Array) -> Self {
        let tick = tick_of(column.data_type()).expect("the planner checks the types of event times");
        let data = column.to_data();
        Self { ticks: ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()), tick }
    }

    #[inline]
    pub fn at(&self, row: usize) -> Time {
        self.ticks[row].saturating_mul(self.tick)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Time> {
        self.ticks.iter().map(|ticks| ticks.saturating_mul(self.tick))
    }

    /// The least and the greatest, of a column that is not empty.
    pub fn bounds(&self) -> (Time, Time) {
        let (min, max) = self.ticks.iter().fold((END, START), |(min, max), &ticks| (min.min(ticks), max.max(ticks)));
        (min.saturating_mul(self.tick), max.saturating_mul(self.tick))
    }

    /// How many are before `time`, in a sorted column.
    pub fn count_before(&self, time: Time) -> usize {
        self.ticks.partition_point(|ticks| ticks.saturating_mul(self.tick) < time)
    }
}
