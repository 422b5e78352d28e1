//! Consecutive records of one partition, copied out of librdkafka so that any thread can decode them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, MapBuilder, MapFieldNames, StringViewBuilder};

use super::native::Record;
use crate::source::Records;

/// What is copied of a record beside its value.
#[derive(Clone, Copy, Default)]
pub struct Parts {
    pub key: bool,
    pub headers: bool,
    /// Confluent's serialisers may put a schema's id in a header.
    pub key_schema_id: bool,
    pub value_schema_id: bool,
}

/// A place in the copied bytes, or `None` for a null.
type Place = Option<Range<usize>>;

pub struct Fetched {
    pub topic: Arc<str>,
    pub partition: i32,
    /// The partition's place among the table's.
    pub number: usize,
    pub offsets: Vec<i64>,
    pub timestamps_ms: Vec<i64>,
    parts: Parts,
    bytes: Vec<u8>,
    keys: Vec<Place>,
    values: Vec<Place>,
    /// Each one's row, name and value.
    headers: Vec<(usize, Place, Place)>,
}

impl Fetched {
    pub fn new(topic: Arc<str>, partition: i32, number: usize, parts: Parts) -> Self {
        Self {
            topic,
            partition,
            number,
            offsets: Vec::new(),
            timestamps_ms: Vec::new(),
            parts,
            bytes: Vec::new(),
            keys: Vec::new(),
            values: Vec::new(),
            headers: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, record: &Record) {
        let (mut key_id, mut value_id) = (&[][..], &[][..]);
        if self.parts.headers || self.parts.key_schema_id || self.parts.value_schema_id {
            for (name, value) in record.headers() {
                match name {
                    b"__key_schema_id" if self.parts.key_schema_id => key_id = value.unwrap_or_default(),
                    b"__value_schema_id" if self.parts.value_schema_id => value_id = value.unwrap_or_default(),
                    _ if self.parts.headers => {
                        let header = (self.rows(), self.copy(&[], Some(name)), self.copy(&[], value));
                        self.headers.push(header);
                    }
                    _ => {}
                }
            }
        }
        if self.parts.key {
            let key = self.copy(key_id, record.key);
            self.keys.push(key);
        }
        let value = self.copy(value_id, record.value);
        self.values.push(value);
        self.offsets.push(record.offset);
        self.timestamps_ms.push(record.timestamp_ms);
    }

    /// A schema's id from a header goes first, which makes the record one of the prefixed form.
    #[inline]
    fn copy(&mut self, schema_id: &[u8], bytes: Option<&[u8]>) -> Place {
        let (start, bytes) = (self.bytes.len(), bytes?);
        if !schema_id.is_empty() {
            self.bytes.extend_from_slice(schema_id);
        }
        self.bytes.extend_from_slice(bytes);
        Some(start..self.bytes.len())
    }

    pub fn rows(&self) -> usize {
        self.offsets.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn at(&self, place: &Place) -> Option<&[u8]> {
        place.clone().map(|range| &self.bytes[range])
    }

    pub fn keys(&self) -> Vec<Option<&[u8]>> {
        self.keys.iter().map(|place| self.at(place)).collect()
    }

    pub fn values(&self) -> Vec<Option<&[u8]>> {
        self.values.iter().map(|place| self.at(place)).collect()
    }

    /// Of a record's headers with one name, the last counts. Bytes that are not UTF-8 become `\xNN`.
    pub fn headers(&self) -> Result<ArrayRef> {
        let text = |place| {
            let chunks = self.at(place)?.utf8_chunks();
            Some(chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect::<String>())
        };
        let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
        let mut maps = MapBuilder::new(Some(names), StringViewBuilder::new(), StringViewBuilder::new());
        let mut headers = self.headers.iter().peekable();
        for row in 0..self.rows() {
            let own = std::iter::from_fn(|| headers.next_if(|(own, ..)| *own == row));
            let own: std::collections::BTreeMap<_, _> = own.map(|(_, name, value)| (text(name), value)).collect();
            for (name, value) in own {
                maps.keys().append_option(name);
                maps.values().append_option(text(value));
            }
            maps.append(true)?;
        }
        Ok(Arc::new(maps.finish()))
    }
}

impl Records for Fetched {
    fn position(&self, row: usize) -> String {
        format!("{}, partition {}, offset {}", self.topic, self.partition, self.offsets[row])
    }

    fn offset(&self, row: usize) -> Option<i64> {
        Some(self.offsets[row])
    }

    fn partition(&self) -> Option<(&str, i32)> {
        Some((&self.topic, self.partition))
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        self.at(&self.values[row]).or_else(|| self.at(self.keys.get(row)?)).map(<[u8]>::to_vec)
    }
}
