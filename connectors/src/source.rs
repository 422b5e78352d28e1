//! What every source looks like to the driver.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, SchemaRef, TimeUnit};
use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::files::{self, file::InputFormat};
use crate::format::{Codec, RecordFormat, debezium};
use crate::options::{OptionError, Options, likely};
use crate::time_pattern::TimePattern;
use crate::timestamp::Patterns;
use crate::{datagen, kafka, layout, stdin};

pub trait Source: Send {
    /// Decodes what is at hand, in parallel, without waiting for more.
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>>;

    fn status(&self) -> Status;

    /// Where to go on from, for a checkpoint. It holds no secrets.
    fn position(&self) -> Result<serde_json::Value>;

    /// What to do once a checkpoint holds the present position.
    fn acknowledgement(&self) -> Option<Acknowledgement> {
        None
    }

    /// Its position with some partitions set back to these offsets, in a log that has offsets.
    fn rewound(&self, _offsets: &[(usize, i64)]) -> Result<Option<serde_json::Value>> {
        Ok(None)
    }

    /// Makes a source that has just been opened end where a checkpoint's stood.
    fn end_at(&mut self, _position: &serde_json::Value) -> Result<()> {
        bail!("it cannot be read again up to where the job stands")
    }
}

pub type Acknowledgement = Box<dyn FnOnce() + Send + Sync>;

/// The hidden columns of a changing table: whether a change is a delete, and its place in the log.
pub const DELETED: &str = "$deleted";
pub const LOG_ORDER: &str = "$order";

pub(crate) fn is_hidden(column: &str) -> bool {
    [DELETED, LOG_ORDER].contains(&column)
}

pub struct Demand<'a> {
    pub rows: usize,
    /// Partitions to leave alone, since they are ahead in event time.
    pub held: &'a [bool],
    /// Milliseconds since 1970.
    pub now_ms: i64,
}

impl Demand<'_> {
    pub(crate) fn bytes(&self) -> usize {
        self.rows * 256
    }
}

/// Consecutive records of one partition, one row each.
pub struct Chunk {
    pub partition: usize,
    pub rows: RecordBatch,
    /// The rows that cannot be taken as they are, in order.
    pub faults: Vec<(usize, Fault)>,
    /// When the log received each record, where it says so.
    pub received_ms: Option<Vec<i64>>,
    pub records: Box<dyn Records>,
}

pub enum Fault {
    Unreadable(String),
    Tombstone,
    /// A backfill has the row from its other side, so this one is as if it had not been read.
    Skipped,
    /// The row stands, but these spare columns would not decode, so their values mean nothing.
    Undecoded(Vec<String>),
    /// An archive says that the live job set the row aside as late, and why.
    Late(String),
    /// An archive says that the live job gave the row this event time, in microseconds.
    Admitted(i64),
}

/// Finds the original of a row that is set aside.
pub trait Records: Send + Sync {
    fn position(&self, row: usize) -> String;

    /// Its number in its partition, in a log that may lose records between two reads.
    fn offset(&self, _row: usize) -> Option<i64> {
        None
    }

    /// The topic and partition that the offsets are of.
    fn partition(&self) -> Option<(&str, i32)> {
        None
    }

    /// `None` where a record has no text of its own.
    fn payload(&self, _row: usize) -> Option<Vec<u8>> {
        None
    }
}

#[derive(Default)]
pub struct Status {
    /// Empty for files, which have no order to be late in.
    pub partitions: Vec<Partition>,
    /// For files: no row to come has an event time, in microseconds, before this.
    pub floor: Option<i64>,
    /// For an archive: the live job's watermark after the rows so far.
    pub archived_watermark: Option<i64>,
    /// For a watched folder, whose watermark moves only between files: whether one is partly read.
    pub within_file: Option<bool>,
    /// Everything that was there at the start has been read.
    pub caught_up: bool,
    /// Nothing more will ever come.
    pub ended: bool,
    /// Work done and in all, in any unit.
    pub progress: Option<(u64, u64)>,
    pub notes: Vec<String>,
}

pub struct Partition {
    pub name: String,
    pub backlog: Backlog,
    /// How many records are still to read, where the source can tell.
    pub lag: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backlog {
    /// Known to be caught up.
    Empty,
    Some,
    Unknown,
}

/// Lets sources wake the driver, and a signal stop both.
pub struct Signals {
    rung: Mutex<bool>,
    bell: Condvar,
    stop: Arc<AtomicBool>,
}

impl Signals {
    pub fn stopped_by(stop: Arc<AtomicBool>) -> Self {
        Self { rung: Mutex::new(false), bell: Condvar::new(), stop }
    }

    pub fn ring(&self) {
        *self.rung.lock() = true;
        self.bell.notify_all();
    }

    pub fn wait(&self, longest: Duration) {
        let mut rung = self.rung.lock();
        self.bell.wait_while_for(&mut rung, |rung| !*rung, longest);
        *rung = false;
    }

    pub fn stopping(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

/// A stop came while a source was still waiting to open.
#[derive(Debug, thiserror::Error)]
#[error("stopped before the job began")]
pub struct Interrupted;

/// What a job reads of one table.
#[derive(Clone)]
pub struct Request {
    pub options: Options,
    /// The columns to deliver: those of the payload, then `metadata`.
    pub schema: SchemaRef,
    pub metadata: Vec<Metadata>,
    /// The column whose bounds files should report.
    pub time: Option<usize>,
    /// In microseconds. Rows whose `time` is outside it may be left out.
    pub times: Range<i64>,
    /// Every payload column of the table, read or not.
    pub declared: SchemaRef,
    pub primary_key: Vec<String>,
    /// If there are any, a row is of no use unless it meets every condition of one of them.
    pub filters: Vec<Vec<Condition>>,
}

#[derive(Clone)]
pub struct Condition {
    /// The request's columns that it reads.
    pub columns: Vec<usize>,
    /// For one row of the request's columns.
    pub may_hold: Arc<dyn Fn(&RecordBatch) -> bool + Send + Sync>,
}

impl Request {
    pub(crate) fn payload(&self) -> &[FieldRef] {
        &self.schema.fields()[..self.schema.fields().len().saturating_sub(self.metadata.len())]
    }

    pub(crate) fn metadata_at(&self, place: usize) -> Option<Metadata> {
        self.metadata.get(place.checked_sub(self.payload().len())?).copied()
    }

    /// For some of the columns, in order.
    pub(crate) fn only(&self, places: &[usize]) -> Result<Self> {
        Ok(Self {
            schema: Arc::new(self.schema.project(places)?),
            metadata: places.iter().filter_map(|&place| self.metadata_at(place)).collect(),
            time: places.iter().position(|&place| Some(place) == self.time),
            filters: Vec::new(),
            ..self.clone()
        })
    }

    pub(crate) fn patterns(&self) -> Result<Patterns, OptionError> {
        let pattern = |key: &str| {
            let read = |java: String| TimePattern::new(&java).map(Arc::new).map_err(|why| self.options.error(key, why));
            self.options.text(key)?.map(read).transpose()
        };
        Ok(Patterns { timestamp: pattern("timestamp-format")?, date: pattern("date-format")? })
    }

    pub(crate) fn timestamp_unit(&self) -> Result<Option<TimeUnit>, OptionError> {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
        self.options
            .choice("timestamp-unit", &[("s", Second), ("ms", Millisecond), ("us", Microsecond), ("ns", Nanosecond)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metadata {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Headers,
    /// A field of Debezium's envelope.
    Envelope(&'static [&'static str]),
    Deleted,
    LogOrder,
}

/// How to open a source.
pub struct Opening<'a> {
    pub position: Option<&'a serde_json::Value>,
    pub signals: &'a Arc<Signals>,
    /// For data fetched ahead.
    pub memory_bytes: usize,
    /// In a replay nothing is paced.
    pub replay: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    Kafka,
    Files,
    Stdin,
    Datagen,
}

fn is_debezium(options: &Options) -> bool {
    RecordFormat::value(options).is_ok_and(|format| format.codec.is_debezium())
}

/// Whether the table's records replace and delete rows by their key.
pub fn holds_changes(options: &Options) -> bool {
    kafka::is_upsert(options) || is_debezium(options)
}

/// Whether a source's rows come to an end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Surely,
    Perhaps,
    Never,
}

impl SourceKind {
    pub fn ending(self, options: &Options) -> Ending {
        let value = |key: &str| options.values.get(key).map(String::as_str);
        match self {
            Self::Stdin => Ending::Perhaps,
            Self::Files if value("source.monitor-interval").is_none() => Ending::Surely,
            Self::Datagen if value("number-of-rows").is_some() => Ending::Surely,
            Self::Kafka if value("scan.bounded.mode") == Some("latest-offset") => Ending::Surely,
            _ => Ending::Never,
        }
    }
    /// Checks the connector's options, apart from `others`, which the caller reads.
    pub fn of(options: &Options, others: &[&str]) -> Result<Self, OptionError> {
        options.require("connector")?;
        let kinds = [
            ("kafka", Self::Kafka),
            ("upsert-kafka", Self::Kafka),
            ("filesystem", Self::Files),
            ("stdin", Self::Stdin),
            ("datagen", Self::Datagen),
        ];
        let kind = options.choice("connector", &kinds)?.unwrap_or(Self::Files);
        let (own, required): (&[&str], &[&str]) = match kind {
            Self::Kafka => (kafka::OPTIONS, &["properties.bootstrap.servers"]),
            Self::Files => (&["path", files::MONITOR_INTERVAL], &["path"]),
            Self::Stdin => (&[], &[]),
            Self::Datagen => (datagen::OPTIONS, &[]),
        };
        // A replay may read any table from files, whose extensions tell their formats.
        let of_formats = Codec::NAMES.iter().flat_map(|(_, codec)| RecordFormat::of(*codec, options).option_names());
        let mut of_formats: Vec<_> = of_formats.collect();
        if kind == Self::Kafka {
            let formats = RecordFormat::key(options)?.into_iter().chain([RecordFormat::value(options)?]);
            of_formats.extend(formats.flat_map(|format| format.option_names()));
        }
        let of_files = layout::OPTIONS.iter().copied().chain(of_formats.iter().map(String::as_str));
        let of_files: Vec<_> = of_files.filter(|_| kind != Self::Datagen).collect();
        let known: Vec<_> = [&["connector"], own, &of_files, others].concat().into_iter().unique().collect();
        options.allow(&known, &format!("a {} source", options.required("connector")?))?;
        required.iter().try_for_each(|key| options.require(key))?;
        match kind {
            Self::Files => drop(InputFormat::declared(options)?),
            Self::Stdin => drop(RecordFormat::value(options)?),
            Self::Kafka => kafka::check(options)?,
            Self::Datagen => drop(options.choice("format", &[("json", ())])?),
        }
        Ok(kind)
    }

    /// What a `METADATA` column holds, if the type can hold it.
    pub fn metadata(self, options: &Options, key: &str, data_type: &DataType) -> Result<Metadata, String> {
        let mut known = vec![(DELETED, Metadata::Deleted), (LOG_ORDER, Metadata::LogOrder)];
        if self == Self::Kafka {
            use Metadata::{Headers, Offset, Partition, Timestamp, Topic};
            known.extend([
                ("topic", Topic),
                ("partition", Partition),
                ("offset", Offset),
                ("timestamp", Timestamp),
                ("headers", Headers),
            ]);
        }
        if is_debezium(options) {
            known.extend(debezium::METADATA.map(|(name, path)| (name, Metadata::Envelope(path))));
        }
        let wanted = key.to_lowercase();
        let Some(&(_, metadata)) = known.iter().find(|(name, _)| *name == wanted.trim_start_matches("value.")) else {
            let names = known[2..].iter().map(|(name, _)| *name).collect_vec();
            let help = likely(key, names.iter().copied()).map_or_else(|| names.join("', '"), str::to_owned);
            return Err(match names.is_empty() {
                true => "only Kafka and Debezium tables have METADATA columns".into(),
                false => format!("the table has no metadata '{key}'; write METADATA FROM '{help}'"),
            });
        };
        let is_text = |field: &FieldRef| *field.data_type() == DataType::Utf8View;
        let (fits, expected) = match metadata {
            Metadata::Timestamp | Metadata::Envelope([.., "ts_ms"]) => {
                (matches!(data_type, DataType::Timestamp(..)), "TIMESTAMP(3)")
            }
            Metadata::Topic | Metadata::Envelope(_) => (*data_type == DataType::Utf8View, "STRING"),
            Metadata::Partition => (matches!(data_type, DataType::Int32 | DataType::Int64), "INT"),
            Metadata::Offset | Metadata::LogOrder => (*data_type == DataType::Int64, "BIGINT"),
            Metadata::Deleted => (*data_type == DataType::Boolean, "BOOLEAN"),
            Metadata::Headers => (
                matches!(data_type, DataType::Map(entries, _) if matches!(entries.data_type(), DataType::Struct(pair) if pair.iter().all(is_text))),
                "MAP<STRING, STRING>",
            ),
        };
        if fits { Ok(metadata) } else { Err(format!("the metadata '{key}' is a {expected}")) }
    }

    pub fn open(self, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        match self {
            Self::Kafka => kafka::open(request, opening),
            Self::Files => files::open_declared(request, opening),
            Self::Stdin => stdin::open(request, opening),
            Self::Datagen => datagen::open(request, opening),
        }
    }
}
