//! What every sink looks like to the driver.

mod files;
mod kafka;
mod latest;
mod net;
mod print;
mod publish;
mod redis;
mod text;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use crate::files::Format;
use crate::options::{OptionError, Options, likely};
pub use files::{Committed, Extent, FileLayout, FileSink, Seal, Sealed, Writer, is_result_file};
pub use latest::{KeyValueStore, LastOfEach, Latest};
pub use print::Print;
pub use publish::{Marker, Message, Messages, Packed, Publish, Publishing};

/// The last column of a batch of changes: 1 adds the row, and -1 takes an equal one back.
pub const WEIGHT: &str = "$weight";

pub trait Sink: Send {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()>;

    /// What it has made of its rows for its other half to [`Publish`], if it has one.
    fn take_packed(&mut self) -> Packed {
        Packed::default()
    }

    /// Whether it has results to show at a checkpoint, though no rows have come since the last.
    fn wants_checkpoint(&self, _now_ms: i64) -> bool {
        false
    }

    /// Ends the output that a checkpoint covers.
    fn seal(&mut self, _: Occasion) -> Result<Option<Seal>> {
        Ok(None)
    }

    /// How far its files go, if it has any, just after [`Self::seal`].
    fn extent(&self) -> Result<Option<Extent>> {
        Ok(None)
    }
}

/// Of a checkpoint.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub now_ms: i64,
    /// It is the run's last, so every result must be shown.
    pub stopping: bool,
    /// No later run will have rows either.
    pub finished: bool,
}

pub struct Blackhole;

impl Sink for Blackhole {
    fn write(&mut self, _: Vec<RecordBatch>) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkKind {
    Files(Format),
    Kafka,
    UpsertKafka,
    Redis,
    /// Its rows are kept by the job itself.
    Serve,
    Print,
    Blackhole,
}

impl SinkKind {
    /// Checks the connector's options.
    pub fn of(options: &Options) -> Result<Self, OptionError> {
        options.require("connector")?;
        let files = Self::Files(Format::Parquet);
        let kinds = [
            ("filesystem", files),
            ("kafka", Self::Kafka),
            ("upsert-kafka", Self::UpsertKafka),
            ("redis", Self::Redis),
            ("serve", Self::Serve),
            ("print", Self::Print),
            ("blackhole", Self::Blackhole),
        ];
        let kind = options.choice("connector", &kinds)?.unwrap_or(files);
        let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let (own, required): (Vec<String>, &[&str]) = match kind {
            Self::Files(_) => (owned(files::OPTIONS), &["path"]),
            Self::Kafka | Self::UpsertKafka => (kafka::option_names(options, kind.is_keyed())?, kafka::REQUIRED),
            Self::Redis => (owned(redis::OPTIONS), &["url"]),
            Self::Serve | Self::Print | Self::Blackhole => (Vec::new(), &[]),
        };
        let known: Vec<_> = ["connector"].into_iter().chain(own.iter().map(String::as_str)).collect();
        options.allow(&known, &format!("a {} sink", options.required("connector")?))?;
        required.iter().try_for_each(|key| options.require(key))?;
        Ok(if kind == files { Format::of(options)?.map_or(files, Self::Files) } else { kind })
    }

    /// Whether it keeps each key's last row.
    pub fn is_keyed(self) -> bool {
        matches!(self, Self::UpsertKafka | Self::Redis | Self::Serve)
    }

    /// Why `column`, one of `by`, cannot be in its `PARTITIONED BY`, if it cannot.
    pub fn check_partitioning(self, schema: &Schema, by: &[usize], column: usize) -> Result<(), String> {
        match self {
            Self::Files(_) => files::check_partitioning(schema, by, column),
            _ => Err("only a filesystem sink can be PARTITIONED BY".into()),
        }
    }

    /// Checks the options that name columns.
    pub fn check_columns(self, options: &Options, schema: &Schema, key: &[usize]) -> Result<(), OptionError> {
        if self.is_keyed() && key.is_empty() {
            return Err(
                options.error("connector", "this sink keeps a row for each key: add PRIMARY KEY (…) NOT ENFORCED")
            );
        }
        if matches!(self, Self::Kafka | Self::UpsertKafka) {
            kafka::columns(options, schema, key)?;
        }
        Ok(())
    }

    /// Checks that it can take a result whose rows are taken back.
    pub fn check_deletes(self, options: &Options) -> Result<(), OptionError> {
        if self == Self::UpsertKafka && !kafka::is_exactly_once(options)? {
            let reason = "an updating result needs 'exactly-once': after a crash, a row might never be deleted";
            return Err(options.error(kafka::GUARANTEE, reason));
        }
        Ok(())
    }
}

/// The place of a sink's column, whose case need not match.
pub fn column_named(schema: &Schema, name: &str) -> Result<usize, String> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let found =
        names().position(|known| known == name).or_else(|| names().position(|known| known.eq_ignore_ascii_case(name)));
    found.ok_or_else(|| {
        let help = likely(name, names()).map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
        format!("the sink has no column `{name}`{help}")
    })
}
