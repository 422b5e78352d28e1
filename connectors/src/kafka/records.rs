//! Consecutive records of one partition, copied out of librdkafka so that any thread can decode them.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, Int64Array, StringViewArray, TimestampMillisecondArray};
use arrow::compute::cast;

use crate::json::{self, Decoder};
use crate::source::{Chunk, Metadata, Records, Request};

pub struct Fetched {
    topic: Arc<str>,
    partition: usize,
    bytes: Vec<u8>,
    /// `None` for a tombstone.
    payloads: Vec<Option<std::ops::Range<usize>>>,
    offsets: Vec<i64>,
    timestamps_ms: Vec<i64>,
}

impl Fetched {
    pub fn new(topic: Arc<str>, partition: usize) -> Self {
        Self {
            topic,
            partition,
            bytes: Vec::new(),
            payloads: Vec::new(),
            offsets: Vec::new(),
            timestamps_ms: Vec::new(),
        }
    }

    pub fn push(&mut self, offset: i64, timestamp_ms: i64, payload: Option<&[u8]>) {
        self.payloads.push(payload.map(|payload| {
            self.bytes.extend_from_slice(payload);
            self.bytes.len() - payload.len()..self.bytes.len()
        }));
        self.offsets.push(offset);
        self.timestamps_ms.push(timestamp_ms);
    }

    pub fn rows(&self) -> usize {
        self.offsets.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn text(&self, row: usize) -> Option<&[u8]> {
        self.payloads[row].clone().map(|range| &self.bytes[range])
    }

    pub fn decode(mut self, decoder: &Decoder, request: &Request) -> Result<Chunk> {
        let rows = self.rows();
        let (mut columns, faults) = decoder.decode((0..rows).map(|row| self.text(row)))?;
        for metadata in &request.metadata {
            let column: ArrayRef = match metadata {
                Metadata::Topic => Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(&self.topic, rows))),
                Metadata::Partition => Arc::new(Int64Array::from_value(self.partition as i64, rows)),
                Metadata::Offset => Arc::new(Int64Array::from(self.offsets.clone())),
                Metadata::Timestamp => {
                    let known = self.timestamps_ms.iter().map(|&millis| (millis >= 0).then_some(millis));
                    Arc::new(known.collect::<TimestampMillisecondArray>().with_timezone_utc())
                }
            };
            columns.push(cast(&column, request.schema.field(columns.len()).data_type())?);
        }
        let received_ms = Some(std::mem::take(&mut self.timestamps_ms));
        Ok(Chunk {
            partition: self.partition,
            rows: json::batch(&request.schema, columns, rows)?,
            faults,
            received_ms,
            records: Box::new(self),
        })
    }
}

impl Records for Fetched {
    fn position(&self, row: usize) -> String {
        format!("{}, partition {}, offset {}", self.topic, self.partition, self.offsets[row])
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        self.text(row).map(<[u8]>::to_vec)
    }
}
