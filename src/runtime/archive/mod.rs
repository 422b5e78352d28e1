//! A table's archive: every record that a live job consumed, with what the job decided about it.
//!
//! It is a file sink of its own, so the checkpoints commit it exactly once. This file is the format.

mod read;
mod write;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};

pub use read::{Selected, open, read, select};
pub use write::{Entry, Recorder};

/// The keys of each file's footer: the format's version, and a hash of the event time's definition.
const VERSION_KEY: &str = "samestream.archive";
const EVENT_TIME_KEY: &str = "samestream.event-time";
const VERSION: &str = "1";

/// Names the folders: the date of [`TIME`] in UTC, or without one the day that the row was read.
pub const DATE: &str = "archive_date";
const TOPIC: &str = "archive_topic";
const PARTITION: &str = "archive_partition";
const OFFSET: &str = "archive_offset";
/// For a record that has no offset.
const POSITION: &str = "archive_position";
pub const DECISION: &str = "archive_decision";
const REASON: &str = "archive_reason";
/// The event time that the job gave the row.
const TIME: &str = "archive_time";
/// The table's, after the step that read the row.
const WATERMARK: &str = "archive_watermark";
/// The spare columns that are NULL because they would not decode.
const UNDECODED: &str = "archive_undecoded";
const PAYLOAD: &str = "archive_payload";

const ACCEPTED: &str = "accepted";
const ADMITTED: &str = "admitted";
const LATE: &str = "late";
const UNREADABLE: &str = "unreadable";
const TOMBSTONE: &str = "tombstone";

/// The columns that follow the table's own.
fn own_fields() -> [Field; 11] {
    let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    [
        (TOPIC, DataType::Utf8View),
        (PARTITION, DataType::Int32),
        (OFFSET, DataType::Int64),
        (POSITION, DataType::Utf8View),
        (DECISION, DataType::Utf8View),
        (REASON, DataType::Utf8View),
        (TIME, instant.clone()),
        (WATERMARK, instant),
        (UNDECODED, DataType::List(Arc::new(Field::new_list_field(DataType::Utf8View, true)))),
        (PAYLOAD, DataType::Binary),
        (DATE, DataType::Date32),
    ]
    .map(|(name, data_type)| Field::new(name, data_type, true))
}
