//! What every source looks like to the driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use itertools::Itertools;
use parking_lot::{Condvar, Mutex};

use crate::files::{self, file::InputFormat};
use crate::format::{Codec, RecordFormat};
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
    /// The rows that hold nothing, and why.
    pub faults: Vec<(usize, Fault)>,
    /// When the log received each record, where it says so.
    pub received_ms: Option<Vec<i64>>,
    pub records: Box<dyn Records>,
}

pub enum Fault {
    Unreadable(String),
    Tombstone,
}

/// Finds the original of a row that is set aside.
pub trait Records: Send + Sync {
    fn position(&self, row: usize) -> String;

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
}

#[derive(Clone, Copy, PartialEq, Eq)]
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
    /// Every payload column of the table, read or not.
    pub declared: SchemaRef,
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
        let kinds =
            [("kafka", Self::Kafka), ("filesystem", Self::Files), ("stdin", Self::Stdin), ("datagen", Self::Datagen)];
        let kind = options.choice("connector", &kinds)?.unwrap_or(Self::Files);
        let (own, required): (&[&str], &[&str]) = match kind {
            Self::Kafka => (kafka::OPTIONS, &["topic", "properties.bootstrap.servers"]),
            Self::Files => (&["path", files::MONITOR_INTERVAL], &["path"]),
            Self::Stdin => (&[], &[]),
            Self::Datagen => (datagen::OPTIONS, &[]),
        };
        // A replay may read any table from files, whose extensions tell their formats.
        let of_formats = Codec::NAMES.iter().flat_map(|(_, codec)| RecordFormat::of(*codec, options).option_names());
        let of_formats: Vec<_> = of_formats.collect();
        let of_files = layout::OPTIONS.iter().copied().chain(of_formats.iter().map(String::as_str));
        let of_files: Vec<_> = of_files.filter(|_| kind != Self::Datagen).collect();
        let known: Vec<_> = [&["connector"], own, &of_files, others].concat().into_iter().unique().collect();
        options.allow(&known, &format!("a {} source", options.required("connector")?))?;
        required.iter().try_for_each(|key| options.require(key))?;
        match kind {
            Self::Files => drop(InputFormat::declared(options)?),
            Self::Stdin => drop(RecordFormat::value(options)?),
            _ => drop(options.choice("format", &[("json", ())])?),
        }
        Ok(kind)
    }

    /// What a `METADATA` column holds, if the type can hold it.
    pub fn metadata(self, key: &str, data_type: &DataType) -> Result<Metadata, String> {
        if self != Self::Kafka {
            return Err("only a kafka table has METADATA columns".into());
        }
        let (metadata, fits, expected) = match key.to_lowercase().as_str() {
            "topic" => (Metadata::Topic, *data_type == DataType::Utf8View, "STRING"),
            "partition" => (Metadata::Partition, matches!(data_type, DataType::Int32 | DataType::Int64), "INT"),
            "offset" => (Metadata::Offset, *data_type == DataType::Int64, "BIGINT"),
            "timestamp" => (Metadata::Timestamp, matches!(data_type, DataType::Timestamp(..)), "TIMESTAMP(3)"),
            _ => {
                let known = ["topic", "partition", "offset", "timestamp"];
                let help = likely(key, known).map_or_else(|| known.join("', '"), str::to_owned);
                return Err(format!("Kafka has no metadata '{key}'; write METADATA FROM '{help}'"));
            }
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
