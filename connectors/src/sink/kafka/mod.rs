//! Results as Kafka records: every row for `kafka`, and each key's upserts and deletes for `upsert-kafka`.

mod producer;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use itertools::Itertools;

use super::column_named;
use super::publish::{Messages, Pack, Publishing};
use crate::format::{Codec, Encode, RecordFormat};
use crate::options::{OptionError, Options};
pub use producer::KafkaProducer;

pub const GUARANTEE: &str = "sink.delivery-guarantee";
const OPTIONS: &[&str] = &[
    "topic",
    "format",
    "value.format",
    "key.format",
    "value.fields-include",
    GUARANTEE,
    "sink.transactional-id-prefix",
    "properties.bootstrap.servers",
    "properties.",
];
pub const REQUIRED: &[&str] = &["topic", "properties.bootstrap.servers"];
/// At most what a record and a batch of its own add to its key and value.
const FRAMING_BYTES: usize = 128;

pub fn is_exactly_once(options: &Options) -> Result<bool, OptionError> {
    let guarantees = [("exactly-once", true), ("at-least-once", false), ("none", false)];
    Ok(options.choice(GUARANTEE, &guarantees)?.unwrap_or(true))
}

fn key_format(options: &Options) -> Result<RecordFormat, OptionError> {
    Ok(RecordFormat::key(options)?.unwrap_or_else(|| RecordFormat::of(Codec::Json, options)))
}

pub fn option_names(options: &Options, upsert: bool) -> Result<Vec<String>, OptionError> {
    let own = OPTIONS.iter().chain((!upsert).then_some(&"key.fields")).map(|name| name.to_string());
    Ok(own.chain(RecordFormat::value(options)?.option_names()).chain(key_format(options)?.option_names()).collect())
}

/// The columns of a record's key, and of its value.
pub fn columns(options: &Options, schema: &Schema, primary_key: &[usize]) -> Result<[Vec<usize>; 2], OptionError> {
    let named = |name: &str| column_named(schema, name.trim()).map_err(|message| options.error("key.fields", message));
    let key = match options.text("key.fields")? {
        Some(names) => names.split(';').map(named).try_collect()?,
        None => primary_key.to_vec(),
    };
    if key.is_empty() && options.values.contains_key("key.format") {
        return Err(options.error("key.format", "name the key's columns in 'key.fields'"));
    }
    let with_key = options.choice("value.fields-include", &[("ALL", true), ("EXCEPT_KEY", false)])?.unwrap_or(true);
    let value = (0..schema.fields().len()).filter(|column| with_key || !key.contains(column)).collect_vec();
    if value.is_empty() {
        return Err(options.error("value.fields-include", "no column is left for the value"));
    }
    Ok([key, value])
}

pub fn pack(publishing: &Publishing) -> Result<Box<dyn Pack>> {
    let Publishing { options, schema, signals, .. } = *publishing;
    let topic = options.required("topic")?;
    let part = |format: RecordFormat, columns: Vec<usize>| {
        anyhow::Ok(Part { encoder: format.encoder(&schema.project(&columns)?.into(), &topic, signals)?, columns })
    };
    let [key, value] = columns(options, schema, publishing.key)?;
    Ok(Box::new(Records {
        key: if key.is_empty() { None } else { Some(part(key_format(options)?, key)?) },
        value: part(RecordFormat::value(options)?, value)?,
        most_bytes: options.number("properties.message.max.bytes")?.unwrap_or(1_000_000),
    }))
}

struct Part {
    columns: Vec<usize>,
    encoder: Box<dyn Encode>,
}

struct Records {
    key: Option<Part>,
    value: Part,
    most_bytes: usize,
}

impl Pack for Records {
    fn pack(&self, rows: &RecordBatch) -> Result<Messages> {
        let encode = |part: &Part| part.encoder.encode(&rows.project(&part.columns)?);
        Ok(Messages { keys: self.key.as_ref().map(encode).transpose()?, values: encode(&self.value)? })
    }

    fn flaw(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Option<String> {
        let (bytes, most) =
            (key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + FRAMING_BYTES, self.most_bytes);
        (bytes > most).then(|| format!("its record takes {bytes} bytes, and 'properties.message.max.bytes' is {most}"))
    }
}
