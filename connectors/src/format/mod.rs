//! The formats of single records, whether they come from Kafka or from files.

pub(crate) mod columns;
pub(crate) mod confluent;
pub(crate) mod debezium;
pub(crate) mod delimited;
mod raw;
pub(crate) mod registry;
pub mod spare;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};

use crate::files::listing::Root;
use crate::json::{self, Faults};
use crate::options::{OptionError, Options};
use crate::source::{Request, Signals};
use crate::{avro, protobuf};
use registry::{Registry, Resolved};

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

pub trait Encode: Send + Sync {
    /// One record for each row.
    fn encode(&self, batch: &RecordBatch) -> Result<LargeBinaryArray>;
}

/// The records that `write` appends, row by row.
pub(crate) fn records(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) -> LargeBinaryArray {
    let mut bytes = Vec::new();
    let ends = (0..rows).map(|row| {
        write(row, &mut bytes);
        bytes.len() as i64
    });
    let offsets = OffsetBuffer::new([0].into_iter().chain(ends).collect());
    LargeBinaryArray::new(offsets, bytes.into(), None)
}

struct JsonEncoder;

impl Encode for JsonEncoder {
    fn encode(&self, batch: &RecordBatch) -> Result<LargeBinaryArray> {
        let text = json::encode_rows(batch)?;
        let (mut ends, mut start) = (memchr::memchr_iter(b'\n', &text), 0);
        Ok(records(batch.num_rows(), |_, out| {
            let end = ends.next().unwrap_or(start);
            out.extend_from_slice(&text[std::mem::replace(&mut start, end + 1)..end]);
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codec {
    Csv,
    Json,
    Raw,
    Protobuf,
    ProtobufConfluent,
    Avro,
    AvroConfluent,
    DebeziumJson,
    DebeziumAvroConfluent,
}

impl Codec {
    pub const NAMES: &[(&str, Self)] = &[
        ("csv", Self::Csv),
        ("json", Self::Json),
        ("raw", Self::Raw),
        ("protobuf", Self::Protobuf),
        ("protobuf-confluent", Self::ProtobufConfluent),
        ("avro", Self::Avro),
        ("avro-confluent", Self::AvroConfluent),
        ("debezium-json", Self::DebeziumJson),
        ("debezium-avro-confluent", Self::DebeziumAvroConfluent),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, codec)| *codec == self).map_or("", |(name, _)| name)
    }

    /// Its options, each written after its name and a dot.
    pub fn options(self) -> Vec<&'static str> {
        match self {
            Self::Csv => crate::csv::OPTIONS.to_vec(),
            Self::Json | Self::Raw => Vec::new(),
            Self::Protobuf => protobuf::OPTIONS.to_vec(),
            Self::ProtobufConfluent => [registry::OPTIONS, protobuf::OPTIONS].concat(),
            Self::Avro => vec!["schema"],
            Self::AvroConfluent | Self::DebeziumAvroConfluent => registry::OPTIONS.to_vec(),
            Self::DebeziumJson => vec!["schema-include"],
        }
    }

    pub fn is_debezium(self) -> bool {
        matches!(self, Self::DebeziumJson | Self::DebeziumAvroConfluent)
    }

    /// Whether a file starts by saying what columns it has.
    pub fn names_columns(self) -> bool {
        matches!(self, Self::Csv | Self::Avro)
    }

    pub fn has_registry(self) -> bool {
        self.options().contains(&"url")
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
    pub fn decoder(&self, request: &Request, signals: &Arc<Signals>) -> Result<Box<dyn Decode>> {
        let (format, signals) = (self.clone(), signals.clone());
        spare::decoder(request, move |request| match format.codec.is_debezium() {
            true => Ok(Box::new(debezium::Debezium::new(&format, request, &signals)?)),
            false => format.plain_decoder(request, &signals),
        })
    }

    /// Takes an envelope for the row itself.
    fn plain_decoder(&self, request: &Request, signals: &Arc<Signals>) -> Result<Box<dyn Decode>> {
        Ok(match self.codec {
            Codec::Csv => Box::new(crate::csv::Decoder::new(self, request, None)?),
            Codec::Json | Codec::DebeziumJson => Box::new(json::Decoder::new(request, request.schema.fields().len())?),
            Codec::Raw => Box::new(raw::Raw::new(request)?),
            Codec::Protobuf => {
                let decoder = protobuf::Decoder::new(&protobuf::declared_message(self)?, request)?;
                decoder.wanted.require_all()?;
                Box::new(decoder)
            }
            Codec::Avro => {
                let decoder = avro::Decoder::new(&avro::Schema::declared(self, &request.declared)?, request)?;
                decoder.wanted.require_all()?;
                Box::new(decoder)
            }
            Codec::ProtobufConfluent | Codec::AvroConfluent | Codec::DebeziumAvroConfluent => {
                Box::new(confluent::Confluent::new(self, request, signals)?)
            }
        })
    }

    /// Registers the schema, if the format has a registry, and waits for that.
    pub fn encoder(&self, schema: &SchemaRef, topic: &str, signals: &Arc<Signals>) -> Result<Box<dyn Encode>> {
        Ok(match self.codec {
            Codec::Json => Box::new(JsonEncoder),
            Codec::Raw => Box::new(raw::Raw::writing(schema)?),
            Codec::Protobuf => Box::new(protobuf::Encoder::new(protobuf::declared_message(self)?, schema)?),
            Codec::ProtobufConfluent => {
                let message = if self.has("schema") {
                    protobuf::declared_message(self)?
                } else {
                    protobuf::message_for(schema.fields())?
                };
                let encoder = protobuf::Encoder::new(message.clone(), schema)?;
                let registry = Registry::new(self, Some(signals))?;
                Box::new(encoder.with_prefix(protobuf::register(&registry, &self.subject(Some(topic))?, &message)?))
            }
            other => bail!(self.options.error(
                &format!("{}format", self.side),
                format!(
                    "'{}' can be read, but not written: use 'json', 'protobuf' or 'protobuf-confluent'",
                    other.name()
                )
            )),
        })
    }

    /// The columns that the format's schema stands for, if it has one. Of several, it is the latest.
    pub fn columns(&self, zone: &Option<Arc<str>>) -> Result<Option<Fields>> {
        let registered = || avro::Schema::registered(&self.latest()?)?.columns(zone);
        Ok(Some(match self.codec {
            Codec::ProtobufConfluent if !self.has("schema") => {
                protobuf::columns_of(&protobuf::named_message(self, &self.latest()?)?, zone)?
            }
            Codec::Protobuf | Codec::ProtobufConfluent => {
                protobuf::columns_of(&protobuf::declared_message(self)?, zone)?
            }
            Codec::Avro if self.has("schema") => avro::Schema::declared(self, &Schema::empty())?.columns(zone)?,
            Codec::Avro if let Some(path) = self.options.text("path")? => {
                let files = Root::new(&path, &self.options.variables)?.list_some()?;
                let last = files.last().context("there is no file")?;
                let schema = avro::Schema::of_file(last.stream()?).with_context(|| last.unreadable())?;
                schema.columns(zone)?
            }
            Codec::AvroConfluent => registered()?,
            Codec::DebeziumAvroConfluent => match registered()?.find("after").map(|(_, after)| after.data_type()) {
                Some(DataType::Struct(row)) => row.clone(),
                _ => bail!("the schema is not Debezium's: it has no record `after`"),
            },
            _ => return Ok(None),
        }))
    }

    pub(crate) fn has(&self, option: &str) -> bool {
        self.options.values.contains_key(&self.option(option))
    }

    fn subject(&self, topic: Option<&str>) -> Result<String> {
        let (key, side) = (self.option("subject"), if self.side == "key." { "key" } else { "value" });
        let usual = topic.and_then(|topic| topic.split(';').next()).map(|topic| format!("{}-{side}", topic.trim()));
        self.options.text(&key)?.or(usual).with_context(|| format!("set '{key}'"))
    }

    fn latest(&self) -> Result<Resolved> {
        let subject = self.subject(self.options.text("topic")?.as_deref())?;
        Registry::new(self, None)?.schema(&["subjects", &subject, "versions", "latest"])
    }
}
