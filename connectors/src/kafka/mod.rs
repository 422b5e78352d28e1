//! Every partition of a table's Kafka topics, from offsets that the checkpoint holds.
//!
//! Each partition has a queue of its own, so one that is ahead in event time can be left unread
//! without losing what was fetched for it.

pub mod client;
mod group;
mod java;
mod monitor;
mod native;
mod position;
mod records;
mod rows;
mod topics;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use rayon::prelude::*;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use serde::Deserialize;

use crate::format::RecordFormat;
use crate::options::{OptionError, Options};
use crate::source::{Acknowledgement, Backlog, Chunk, Demand, Opening, Partition, Request, Signals, Source, Status};
use client::{Client, Complaints};
use group::Group;
use monitor::{Latest, Monitor, View};
use native::{Event, Queue};
use position::{Cursor, Position, offsets_of};
use records::Fetched;
use rows::RowDecoder;
pub use rows::is_upsert;
use topics::{Start, Topics};

pub const OPTIONS: &[&str] = &[
    "topic",
    "topic-pattern",
    "format",
    "value.format",
    "value.fields-include",
    "key.format",
    "key.fields",
    "key.fields-prefix",
    "timestamp-unit",
    "scan.startup.mode",
    "scan.startup.timestamp-millis",
    "scan.startup.specific-offsets",
    "scan.bounded.mode",
    "properties.bootstrap.servers",
    "properties.",
];
const CHUNK_ROWS: usize = 4096;
/// Small, so that a step of large records overshoots its bytes by little.
const TAKE_ROWS: usize = 512;

struct Kafka {
    /// One for each of the position's cursors.
    queues: Vec<Queue<Complaints>>,
    consumer: Arc<Client>,
    decoder: RowDecoder,
    position: Position,
    latest: Latest,
    /// The last view that the position has followed.
    view: Arc<View>,
    /// Each partition's offset and end when the run began.
    at_start: Vec<(i64, i64)>,
    bounded: bool,
    /// Whether records past those ends are left unread.
    is_cut: bool,
    group: Option<Arc<Group>>,
    signals: Arc<Signals>,
}

/// Checks how the options go together, without needing their variables.
pub fn check(options: &Options) -> Result<(), OptionError> {
    match ["topic", "topic-pattern"].map(|key| options.values.contains_key(key)) {
        [true, true] => return Err(options.error("topic-pattern", "give 'topic' or 'topic-pattern', not both")),
        [_, false] => options.require("topic")?,
        _ => {}
    }
    if RecordFormat::key(options)?.is_some_and(|format| format.codec.is_debezium()) {
        return Err(options.error("key.format", "a key holds no changes: use 'json' or 'avro-confluent'"));
    }
    if is_upsert(options) && RecordFormat::value(options)?.codec.is_debezium() {
        return Err(options.error("connector", "read Debezium's changes with 'connector' = 'kafka'"));
    }
    Ok(())
}

pub fn open(request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    let options = &request.options;
    let topics = Topics::of(options)?;
    let start = Start::of(options, &topics)?;
    let bounded =
        options.choice("scan.bounded.mode", &[("unbounded", false), ("latest-offset", true)])?.unwrap_or(false);
    let decoder = RowDecoder::new(request, opening.signals)?;
    let mut monitor = Monitor::new(options, &topics)?;
    let (view, found) = monitor.first_view(opening.position.is_none().then_some(&start), opening.signals)?;
    let position = match opening.position {
        Some(stored) => {
            let mut position = Position::deserialize(stored)?;
            position.check(&view, &topics)?;
            position
        }
        None => Position::first(&view, &start, &found)?,
    };
    // librdkafka counts payloads alone toward a queue's size, and holds about as much again.
    let queue_bytes = (opening.memory_bytes / 3 / position.cursors.len().max(1)).clamp(128 << 10, 32 << 20);
    let tuning = [
        ("queued.max.messages.kbytes", (queue_bytes >> 10).to_string()),
        ("max.partition.fetch.bytes", (queue_bytes / 2).min(4 << 20).to_string()),
        ("fetch.max.bytes", (32 << 20).to_string()),
    ];
    let view = Arc::new(view);
    let ahead = |cursor: &Cursor| (cursor.next, cursor.span(&view).map_or(0, |span| span.end).max(cursor.next));
    let mut kafka = Kafka {
        queues: Vec::new(),
        consumer: Arc::new(client::connect(options, &tuning, &[])?),
        decoder,
        at_start: position.cursors.iter().map(ahead).collect(),
        position,
        latest: Arc::new(Mutex::new(view.clone())),
        view,
        bounded,
        is_cut: false,
        group: Group::of(options, &monitor.client)?,
        signals: opening.signals.clone(),
    };
    kafka.assign_new_partitions()?;
    monitor.watch(&kafka.latest);
    Ok(Box::new(kafka))
}

impl Kafka {
    fn assign_new_partitions(&mut self) -> Result<()> {
        let added = &self.position.cursors[self.queues.len()..];
        for cursor in added {
            let signals = self.signals.clone();
            // Split before assigning, or the first records would land in the consumer's own queue.
            self.queues.push(Queue::split(&self.consumer, &cursor.topic, cursor.partition, move || signals.ring())?);
        }
        if !added.is_empty() {
            self.consumer.incremental_assign(&offsets_of(added)?)?;
        }
        Ok(())
    }

    /// The first offset of a partition that is not to be read.
    fn limit(&self, number: usize) -> i64 {
        if self.is_cut { self.at_start.get(number).map_or(0, |(_, end)| *end) } else { i64::MAX }
    }

    /// Takes about `rows` records or `bytes` bytes, if they are there.
    fn take(&mut self, number: usize, rows: usize, bytes: usize, fetched: &mut Vec<Fetched>) -> Result<()> {
        let (limit, cursor) = (self.limit(number), &mut self.position.cursors[number]);
        let (topic, next): (Arc<str>, _) = (cursor.topic.as_str().into(), &mut cursor.next);
        let (mut taken_rows, mut taken_bytes, mut failure, mut more) = (0, 0, None, *next < limit);
        while more && taken_rows < rows && taken_bytes < bytes {
            let mut chunk = Fetched::new(topic.clone(), cursor.partition, number, self.decoder.parts);
            while more && chunk.rows() < CHUNK_ROWS.min(rows - taken_rows) && taken_bytes + chunk.bytes() < bytes {
                let events = self.queues[number].take(TAKE_ROWS, |event| match event {
                    Event::Record(record) if record.offset >= limit => *next = limit,
                    Event::Record(record) if record.offset >= *next => {
                        chunk.push(&record);
                        *next = record.offset + 1;
                    }
                    Event::Record(_) => {}
                    Event::End(offset) => *next = offset.max(*next),
                    Event::Error(code) => failure = failure.or(Some(code).filter(|&code| !is_passing(code))),
                });
                more = events == TAKE_ROWS && *next < limit;
            }
            (taken_rows, taken_bytes) = (taken_rows + chunk.rows(), taken_bytes + chunk.bytes());
            fetched.extend(Some(chunk).filter(|chunk| chunk.rows() > 0));
        }
        match failure {
            None => Ok(()),
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => bail!(cursor.lost()),
            Some(code) => bail!("cannot read partition {} of '{topic}' at offset {next}: {code}", cursor.partition),
        }
    }
}

/// Errors after which librdkafka goes on from the same offset. After others it may skip records.
fn is_passing(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        BrokerTransportFailure
            | AllBrokersDown
            | OperationTimedOut
            | RequestTimedOut
            | NotLeaderForPartition
            | LeaderNotAvailable
            | UnknownTopicOrPartition
            | UnknownPartition
            | UnknownTopic
            | UnknownTopicId
    )
}

impl Source for Kafka {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        ensure!(!client::serve(&self.consumer), "librdkafka delivered a record outside its partition's queue");
        let latest = self.latest.lock().clone();
        if !Arc::ptr_eq(&latest, &self.view) {
            self.position.follow(&latest)?;
            self.assign_new_partitions()?;
            self.view = latest;
        }
        let open: Vec<_> = (0..self.queues.len()).filter(|&number| demand.held.get(number) != Some(&true)).collect();
        let mut fetched = Vec::new();
        for &number in &open {
            self.take(number, demand.rows.div_ceil(open.len()), demand.bytes().div_ceil(open.len()), &mut fetched)?;
        }
        let decoder = &self.decoder;
        fetched.into_par_iter().map(|records| decoder.decode(records)).collect()
    }

    fn status(&self) -> Status {
        let (view, cursors) = (&self.view, &self.position.cursors);
        let partition = |(number, cursor): (usize, &Cursor)| Partition {
            name: format!("partition {} of '{}'", cursor.partition, cursor.topic),
            lag: cursor.span(view).map(|span| (span.end - cursor.next).max(0) as u64),
            backlog: match (cursor.span(view).is_some_and(|span| cursor.next < span.end), view.is_fresh()) {
                _ if cursor.next >= self.limit(number) => Backlog::Empty,
                (true, _) => Backlog::Some,
                (false, true) => Backlog::Empty,
                (false, false) => Backlog::Unknown,
            },
        };
        let spans = || {
            self.at_start
                .iter()
                .zip(cursors)
                .map(|(&(start, end), cursor)| ((cursor.next.min(end) - start) as u64, (end - start) as u64))
        };
        let caught_up = spans().all(|(done, all)| done == all);
        Status {
            partitions: cursors.iter().enumerate().map(partition).collect(),
            floor: None,
            archived_watermark: None,
            within_file: None,
            caught_up,
            ended: caught_up && self.bounded,
            progress: Some(spans().fold((0, 0), |sum, span| (sum.0 + span.0, sum.1 + span.1))),
            notes: self.decoder.notes(),
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        Ok(serde_json::to_value(&self.position)?)
    }

    fn acknowledgement(&self) -> Option<Acknowledgement> {
        let (group, offsets) = (self.group.clone()?, offsets_of(&self.position.cursors).ok()?);
        Some(Box::new(move || group.commit(offsets)))
    }

    fn rewound(&self, offsets: &[(usize, i64)]) -> Result<Option<serde_json::Value>> {
        let mut position = self.position.clone();
        offsets.iter().for_each(|&(number, offset)| position.cursors[number].next = offset);
        Ok(Some(serde_json::to_value(position)?))
    }

    fn end_at(&mut self, position: &serde_json::Value) -> Result<()> {
        let mut last = Position::deserialize(position)?;
        last.follow(&self.view)?;
        for (cursor, (start, end)) in self.position.cursors.iter().zip(&mut self.at_start) {
            let same =
                last.cursors.iter().find(|other| other.partition == cursor.partition && other.topic == cursor.topic);
            *end = same.map_or(*start, |same| same.next.max(*start));
        }
        (self.bounded, self.is_cut) = (true, true);
        Ok(())
    }
}
