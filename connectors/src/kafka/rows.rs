//! From records to rows: each column comes from the key, the value, or what Kafka says of the record.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringViewArray, TimestampMillisecondArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Schema};
use itertools::Itertools;

use super::records::{Fetched, Parts};
use crate::format::{Decode, RecordFormat, columns, spare};
use crate::json;
use crate::options::{OptionError, Options};
use crate::source::{Chunk, Fault, Metadata, Request, Signals};

/// Leaves the bits above for the partition.
const OFFSET_BITS: u32 = 48;

pub fn is_upsert(options: &Options) -> bool {
    options.values.get("connector").is_some_and(|connector| connector.eq_ignore_ascii_case("upsert-kafka"))
}

/// The columns that a record's key holds.
pub fn key_columns(options: &Options, columns: &Schema, primary_key: &[String]) -> Result<Vec<String>, OptionError> {
    let listed = options.text("key.fields")?;
    match (RecordFormat::key(options)?, listed) {
        (_, Some(_)) if is_upsert(options) => {
            Err(options.error("key.fields", "the key of upsert-kafka is its PRIMARY KEY"))
        }
        _ if is_upsert(options) => options.require("key.format").map(|()| primary_key.to_vec()),
        (None, None) => Ok(Vec::new()),
        (Some(_), Some(listed)) => {
            let find = |name: &str| {
                let found = crate::files::conform::find_field(columns.fields(), name.trim()).ok().flatten();
                let unknown =
                    || options.error("key.fields", format!("'key.fields' names `{name}`, which is no stored column"));
                found.map(|index| columns.field(index).name().clone()).ok_or_else(unknown)
            };
            listed.split(';').map(find).collect()
        }
        _ => Err(options.error("key.format", "'key.format' and 'key.fields' go together")),
    }
}

/// A decoder, and the places of its columns in the request.
struct Side {
    decoder: Box<dyn Decode>,
    places: Vec<usize>,
}

pub struct RowDecoder {
    request: Request,
    key: Option<Side>,
    value: Side,
    is_upsert: bool,
    pub parts: Parts,
}

impl RowDecoder {
    pub fn new(request: &Request, signals: &Arc<Signals>) -> Result<Self> {
        let (options, is_upsert) = (&request.options, is_upsert(&request.options));
        let in_key = key_columns(options, &request.declared, &request.primary_key)?;
        let is_key =
            |place: usize| place < request.payload().len() && in_key.contains(request.schema.field(place).name());
        let places = 0..request.schema.fields().len();

        let (key_format, key_places) =
            (RecordFormat::key(options)?, places.clone().filter(|&place| is_key(place)).collect_vec());
        let key = match key_format.as_ref().filter(|_| !key_places.is_empty()) {
            Some(format) => {
                let (mut own, prefix) =
                    (request.only(&key_places)?, options.text("key.fields-prefix")?.unwrap_or_default());
                let declared: Vec<_> = in_key.iter().map(|name| own.declared.index_of(name)).try_collect()?;
                (own.schema, own.declared) =
                    (unprefixed(&own.schema, &prefix), unprefixed(&own.declared.project(&declared)?, &prefix));
                Some(Side { decoder: format.decoder(&own, signals)?, places: key_places })
            }
            None => None,
        };

        let format = RecordFormat::value(options)?;
        let is_value = |&place: &usize| match request.metadata_at(place) {
            Some(metadata) => matches!(metadata, Metadata::Envelope(_) | Metadata::Deleted) && !is_upsert,
            None => !is_key(place),
        };
        let value_places = places.filter(is_value).collect_vec();
        let mut own = request.only(&value_places)?;
        if options.choice("value.fields-include", &[("ALL", false), ("EXCEPT_KEY", true)])? == Some(true) {
            let declared = own.declared.fields().iter().filter(|field| !in_key.contains(field.name()));
            own.declared = Arc::new(Schema::new(declared.cloned().collect_vec()));
        }
        let parts = Parts {
            key: key.is_some(),
            headers: request.metadata.contains(&Metadata::Headers),
            key_schema_id: key.is_some() && key_format.is_some_and(|format| format.codec.has_registry()),
            value_schema_id: format.codec.has_registry(),
        };
        let value = Side { decoder: format.decoder(&own, signals)?, places: value_places };
        Ok(Self { request: request.clone(), key, value, is_upsert, parts })
    }

    pub fn notes(&self) -> Vec<String> {
        self.key.iter().chain([&self.value]).flat_map(|side| side.decoder.notes()).collect()
    }

    pub fn decode(&self, mut records: Fetched) -> Result<Chunk> {
        let (schema, values) = (&self.request.schema, records.values());
        let (mut found, mut faults) = self.value.decoder.decode(&values)?;
        let nulls_in = |records: &[Option<&[u8]>]| -> BooleanArray {
            records.iter().map(|record| Some(record.is_none())).collect()
        };
        if self.is_upsert {
            let deleted = nulls_in(&values);
            faults.retain(|(_, fault)| !matches!(fault, Fault::Tombstone));
            for (column, &place) in found.iter_mut().zip(&self.value.places) {
                *column = match self.request.time == Some(place) {
                    true => zip(&deleted, &metadata(&records, Metadata::Timestamp, column.data_type())?, column)?,
                    false => nullif(column, &deleted)?,
                };
            }
        }
        let mut columns = vec![None; schema.fields().len()];
        found.into_iter().zip(&self.value.places).for_each(|(column, &place)| columns[place] = Some(column));
        if let Some(key) = &self.key {
            let keys = records.keys();
            let ((found, own), absent) = (key.decoder.decode(&keys)?, nulls_in(&keys));
            for (column, &place) in found.iter().zip(&key.places) {
                columns[place] = Some(nullif(column, &absent)?);
            }
            let spare = || key.places.iter().map(|&place| spare::name_of(schema.field(place)).cloned()).collect();
            faults.extend(own.into_iter().filter_map(|(row, fault)| match (fault, spare()) {
                (Fault::Tombstone, _) => None,
                // Without an archive, a key that has no column of the job's is not decoded at all.
                (Fault::Unreadable(_), Some(names)) => Some((row, Fault::Undecoded(names))),
                (Fault::Unreadable(reason), None) => Some((row, Fault::Unreadable(format!("its key: {reason}")))),
                (other, _) => Some((row, other)),
            }));
            faults = columns::in_order(faults);
        }
        let complete = |(place, column): (usize, Option<ArrayRef>)| match (column, self.request.metadata_at(place)) {
            (None, Some(content)) => metadata(&records, content, schema.field(place).data_type()),
            (column, _) => column.ok_or_else(|| anyhow::anyhow!("a column has no origin")),
        };
        let rows = json::batch(schema, columns.into_iter().enumerate().map(complete).try_collect()?, records.rows())?;
        let received_ms = Some(std::mem::take(&mut records.timestamps_ms));
        Ok(Chunk { partition: records.number, rows, faults, received_ms, records: Box::new(records) })
    }
}

fn unprefixed(schema: &Schema, prefix: &str) -> Arc<Schema> {
    let rename = |field: &arrow::datatypes::FieldRef| {
        field.as_ref().clone().with_name(field.name().strip_prefix(prefix).unwrap_or(field.name()))
    };
    Arc::new(Schema::new(schema.fields().iter().map(rename).collect_vec()))
}

fn metadata(records: &Fetched, content: Metadata, to: &DataType) -> Result<ArrayRef> {
    let (rows, partition) = (records.rows(), i64::from(records.partition));
    let column: ArrayRef = match content {
        Metadata::Topic => Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(&records.topic, rows))),
        Metadata::Partition => Arc::new(Int64Array::from_value(partition, rows)),
        Metadata::Offset => Arc::new(Int64Array::from(records.offsets.clone())),
        Metadata::Timestamp => {
            let known = records.timestamps_ms.iter().map(|&millis| (millis >= 0).then_some(millis));
            Arc::new(known.collect::<TimestampMillisecondArray>().with_timezone_utc())
        }
        Metadata::Headers => records.headers()?,
        // A key that moves when partitions are added mostly moves to a new one, which is later.
        Metadata::LogOrder => Arc::new(Int64Array::from_iter_values(
            records.offsets.iter().map(|offset| partition << OFFSET_BITS | offset),
        )),
        Metadata::Deleted => {
            Arc::new(records.values().iter().map(|value| Some(value.is_none())).collect::<BooleanArray>())
        }
        Metadata::Envelope(_) => arrow::array::new_null_array(to, rows),
    };
    Ok(cast(&column, to)?)
}
