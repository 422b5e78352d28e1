//! Two topics whose records come when the test says, and which know when the job has computed them all.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use samestream::Host;
use samestream_connectors::JsonDecoder;
use samestream_connectors::source::{
    Backlog, Chunk, Demand, Opening, Partition, Records, Request, Signals, Source, SourceKind, Status,
};
use serde_json::Value;

pub const TABLES: [&str; 2] = ["events", "versions"];

#[derive(Default)]
struct Topic {
    records: Vec<String>,
    is_open: bool,
    /// The job has asked for more after it got the last, which it does in the turn that computes that.
    is_computed: bool,
    has_ended: bool,
}

#[derive(Clone, Default)]
pub struct Feed(Arc<Mutex<[Topic; 2]>>);

impl Feed {
    pub fn add(&self, table: usize, record: &Value) {
        let topic = &mut self.0.lock()[table];
        topic.records.push(record.to_string());
        topic.is_computed = false;
    }

    pub fn end(&self) {
        self.0.lock().iter_mut().for_each(|topic| topic.has_ended = true);
    }

    pub fn is_computed(&self) -> bool {
        self.0.lock().iter().all(|topic| topic.is_computed || !topic.is_open)
    }

    /// How often an event was delivered.
    pub fn count(&self, event: &Value) -> usize {
        let text = event.to_string();
        self.0.lock()[0].records.iter().filter(|record| **record == text).count()
    }

    pub fn text(&self, table: usize) -> String {
        self.0.lock()[table].records.join("\n")
    }
}

impl Host for Feed {
    fn source(&self, _: SourceKind, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        let table = TABLES.iter().position(|name| *name == request.options.table).unwrap();
        self.0.lock()[table].is_open = true;
        Ok(Box::new(Reader {
            feed: self.clone(),
            table,
            next: opening.position.and_then(Value::as_u64).unwrap_or(0) as usize,
            decoder: JsonDecoder::new(request, request.schema.fields().len())?,
            schema: request.schema.clone(),
            signals: opening.signals.clone(),
        }))
    }
}

struct Reader {
    feed: Feed,
    table: usize,
    next: usize,
    decoder: JsonDecoder,
    schema: SchemaRef,
    signals: Arc<Signals>,
}

struct Numbered(usize);

impl Records for Numbered {
    fn position(&self, row: usize) -> String {
        (self.0 + row).to_string()
    }
}

impl Source for Reader {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        // The job need never wait, since the test acts in each of its turns.
        self.signals.ring();
        let (topic, first) = (&mut self.feed.0.lock()[self.table], self.next);
        topic.is_computed = first == topic.records.len();
        if topic.is_computed {
            return Ok(Vec::new());
        }
        self.next = topic.records.len().min(first + demand.rows);
        let records = topic.records[first..self.next].iter().map(|record| Some(record.as_bytes()));
        let (columns, faults) = self.decoder.decode(records)?;
        let rows = RecordBatch::try_new(self.schema.clone(), columns)?;
        Ok(vec![Chunk { partition: 0, rows, faults, received_ms: None, records: Box::new(Numbered(first)) }])
    }

    fn status(&self) -> Status {
        let topic = &self.feed.0.lock()[self.table];
        let partitions = vec![Partition { name: "partition 0".into(), backlog: Backlog::Some, lag: None }];
        Status {
            partitions,
            caught_up: true,
            ended: topic.has_ended && self.next == topic.records.len(),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<Value> {
        Ok(self.next.into())
    }
}
