//! The formats of single records, whether they come from Kafka or from files.

mod raw;

use std::sync::Arc;

use anyhow::Result;
use arrow::array::ArrayRef;

use crate::json::{self, Faults};
use crate::options::{OptionError, Options};
use crate::source::{Request, Signals};

pub trait Decode: Send + Sync {
    /// Every record gives a row, whose values mean nothing if it has a fault. Faults are in row
    /// order, one to a row. `None` is a tombstone.
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)>;

    /// For the summary.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Decode for json::Decoder {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        Self::decode(self, records.iter().copied())
    }

    fn notes(&self) -> Vec<String> {
        Self::notes(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Csv,
    Json,
    Raw,
}

impl Codec {
    pub const NAMES: &[(&str, Self)] = &[("csv", Self::Csv), ("json", Self::Json), ("raw", Self::Raw)];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, codec)| *codec == self).map_or("", |(name, _)| name)
    }

    /// Its options, each written after its name and a dot.
    pub fn options(self) -> Vec<&'static str> {
        match self {
            Self::Csv => crate::csv::OPTIONS.to_vec(),
            Self::Json | Self::Raw => Vec::new(),
        }
    }
}

/// How a table's keys or values are written.
#[derive(Clone)]
pub struct RecordFormat {
    pub codec: Codec,
    pub options: Options,
    /// `key.`, `value.` or nothing, as in the option that named the format.
    side: &'static str,
}

impl RecordFormat {
    /// From 'format' or 'value.format', and JSON if there is neither.
    pub fn value(options: &Options) -> Result<Self, OptionError> {
        match (Self::named(options, "")?, Self::named(options, "value.")?) {
            (Some(_), Some(_)) => Err(options.error("value.format", "give 'format' or 'value.format', not both")),
            (plain, value) => Ok(plain.or(value).unwrap_or_else(|| Self::of(Codec::Json, options))),
        }
    }

    pub fn key(options: &Options) -> Result<Option<Self>, OptionError> {
        Self::named(options, "key.")
    }

    pub fn of(codec: Codec, options: &Options) -> Self {
        Self { codec, options: options.clone(), side: "" }
    }

    fn named(options: &Options, side: &'static str) -> Result<Option<Self>, OptionError> {
        Ok(options
            .choice(&format!("{side}format"), Codec::NAMES)?
            .map(|codec| Self { side, ..Self::of(codec, options) }))
    }

    /// The full name of one of the format's options.
    pub fn option(&self, name: &str) -> String {
        format!("{}{}.{name}", self.side, self.codec.name())
    }

    pub fn option_names(&self) -> Vec<String> {
        self.codec.options().into_iter().map(|name| self.option(name)).collect()
    }

    /// Decodes every column of `request.schema`.
    pub fn decoder(&self, request: &Request, _signals: &Arc<Signals>) -> Result<Box<dyn Decode>> {
        Ok(match self.codec {
            Codec::Csv => Box::new(crate::csv::Decoder::new(self, request, None)?),
            Codec::Json => Box::new(json::Decoder::new(request, request.schema.fields().len())?),
            Codec::Raw => Box::new(raw::Raw::new(request)?),
        })
    }
}
