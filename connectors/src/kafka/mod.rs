//! Every partition of a Kafka topic, from offsets that the checkpoint holds.
//!
//! Each partition has a queue of its own, so one that is ahead in event time can be left unread
//! without losing what was fetched for it.

mod client;
mod monitor;
mod native;
mod records;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use rayon::prelude::*;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::json::Decoder;
use crate::source::{Backlog, Chunk, Demand, Opening, Partition, Request, Signals, Source, Status};
use client::{Client, Complaints};
use monitor::{Monitor, View};
use native::{Event, Queue};
use records::Fetched;

pub const OPTIONS: &[&str] = &[
    "topic",
    "format",
    "timestamp-unit",
    "scan.startup.mode",
    "scan.bounded.mode",
    "properties.bootstrap.servers",
    "properties.",
];
const CHUNK_ROWS: usize = 4096;
/// Small, so that a step of large records overshoots its bytes by little.
const TAKE_ROWS: usize = 512;

#[derive(Serialize, Deserialize)]
struct Position {
    cluster_id: String,
    topic: String,
    topic_id: String,
    /// The next one to read, by partition.
    offsets: Vec<i64>,
}

struct Kafka {
    queues: Vec<Queue<Complaints>>,
    consumer: Arc<Client>,
    request: Request,
    decoder: Decoder,
    position: Position,
    view: Arc<Mutex<View>>,
    /// Each partition's offset and end when the run began.
    at_start: Vec<(i64, i64)>,
    bounded: bool,
    signals: Arc<Signals>,
}

pub fn open(request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    let options = &request.options;
    let topic = options.required("topic")?;
    ensure!(!topic.contains([';', ',']), options.error("topic", "a table reads one topic"));
    let from_end =
        options.choice("scan.startup.mode", &[("earliest-offset", false), ("latest-offset", true)])?.unwrap_or(false);
    let bounded =
        options.choice("scan.bounded.mode", &[("unbounded", false), ("latest-offset", true)])?.unwrap_or(false);
    let decoder = Decoder::new(request, request.schema.fields().len() - request.metadata.len())?;
    let mut monitor = Monitor::new(options, &topic)?;
    let (view, starts) = monitor.first_view(opening.signals)?;
    let position = match opening.position {
        Some(stored) => Position::deserialize(stored)?,
        None => Position {
            cluster_id: view.cluster_id.clone(),
            topic: topic.clone(),
            topic_id: view.topic_id.clone(),
            offsets: if from_end { view.ends.clone() } else { starts.clone() },
        },
    };
    ensure!(
        position.topic == topic,
        "the checkpoint's offsets are for the topic '{}', and not '{topic}'",
        position.topic
    );
    position.check_log(&view)?;
    let offset = |partition: usize| position.offsets.get(partition).copied().unwrap_or(0);
    for (partition, (&start, &end)) in starts.iter().zip(&view.ends).enumerate() {
        ensure!((start..=end).contains(&offset(partition)), lost(&topic, partition, offset(partition)));
    }
    // librdkafka counts payloads alone toward a queue's size, and holds about as much again.
    let queue_bytes = (opening.memory_bytes / 3 / view.ends.len().max(1)).clamp(128 << 10, 32 << 20);
    let tuning = [
        ("queued.max.messages.kbytes", (queue_bytes >> 10).to_string()),
        ("max.partition.fetch.bytes", (queue_bytes / 2).min(4 << 20).to_string()),
        ("fetch.max.bytes", (32 << 20).to_string()),
    ];
    let mut kafka = Kafka {
        queues: Vec::new(),
        consumer: Arc::new(client::connect(options, &tuning, &[])?),
        request: request.clone(),
        decoder,
        at_start: view.ends.iter().enumerate().map(|(partition, &end)| (offset(partition), end)).collect(),
        position,
        view: Arc::new(Mutex::new(view)),
        bounded,
        signals: opening.signals.clone(),
    };
    kafka.follow_topic()?;
    monitor.watch(&kafka.view);
    Ok(Box::new(kafka))
}

fn lost(topic: &str, partition: usize, offset: i64) -> String {
    format!(
        "partition {partition} of '{topic}' no longer has offset {offset}, which is next: records were lost to retention or truncation, and going on would skip them"
    )
}

impl Position {
    fn check_log(&self, view: &View) -> Result<()> {
        ensure!(
            self.cluster_id == view.cluster_id,
            "the job's offsets are for another Kafka cluster ({}, not {})",
            self.cluster_id,
            view.cluster_id
        );
        ensure!(
            self.topic_id == view.topic_id,
            "the topic '{}' was deleted and made anew, so the job's offsets are for another log",
            self.topic
        );
        Ok(())
    }
}

impl Kafka {
    /// Takes up partitions that have been added, from their first record.
    fn follow_topic(&mut self) -> Result<()> {
        let partitions = {
            let view = self.view.lock();
            self.position.check_log(&view)?;
            view.ends.len()
        };
        let mut added = TopicPartitionList::new();
        self.position.offsets.resize(partitions.max(self.position.offsets.len()), 0);
        for partition in self.queues.len()..partitions {
            let signals = self.signals.clone();
            // Split before assigning, or the first records would land in the consumer's own queue.
            self.queues
                .push(Queue::split(&self.consumer, &self.position.topic, partition as i32, move || signals.ring())?);
            added.add_partition_offset(
                &self.position.topic,
                partition as i32,
                Offset::Offset(self.position.offsets[partition]),
            )?;
        }
        if added.count() > 0 {
            self.consumer.incremental_assign(&added)?;
        }
        Ok(())
    }

    /// Takes about `rows` records or `bytes` bytes, if they are there.
    fn take(&mut self, partition: usize, rows: usize, bytes: usize, fetched: &mut Vec<Fetched>) -> Result<()> {
        let (topic, next): (Arc<str>, _) = (self.position.topic.as_str().into(), &mut self.position.offsets[partition]);
        let (mut taken_rows, mut taken_bytes, mut failure, mut more) = (0, 0, None, true);
        while more && taken_rows < rows && taken_bytes < bytes {
            let mut chunk = Fetched::new(topic.clone(), partition);
            while more && chunk.rows() < CHUNK_ROWS.min(rows - taken_rows) && taken_bytes + chunk.bytes() < bytes {
                let events = self.queues[partition].take(TAKE_ROWS, |event| match event {
                    Event::Record { offset, timestamp_ms, payload } if offset >= *next => {
                        chunk.push(offset, timestamp_ms, payload);
                        *next = offset + 1;
                    }
                    Event::Record { .. } => {}
                    Event::End(offset) => *next = offset.max(*next),
                    Event::Error(code) => failure = failure.or(Some(code).filter(|&code| !is_passing(code))),
                });
                more = events == TAKE_ROWS;
            }
            (taken_rows, taken_bytes) = (taken_rows + chunk.rows(), taken_bytes + chunk.bytes());
            fetched.extend(Some(chunk).filter(|chunk| chunk.rows() > 0));
        }
        match failure {
            None => Ok(()),
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => bail!(lost(&topic, partition, *next)),
            Some(code) => bail!("cannot read partition {partition} of '{topic}' at offset {next}: {code}"),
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
        self.follow_topic()?;
        let open: Vec<_> =
            (0..self.queues.len()).filter(|&partition| demand.held.get(partition) != Some(&true)).collect();
        let mut fetched = Vec::new();
        for &partition in &open {
            self.take(partition, demand.rows.div_ceil(open.len()), demand.bytes().div_ceil(open.len()), &mut fetched)?;
        }
        let (decoder, request) = (&self.decoder, &self.request);
        fetched.into_par_iter().map(|records| records.decode(decoder, request)).collect()
    }

    fn status(&self) -> Status {
        let (view, offsets) = (self.view.lock(), &self.position.offsets);
        let partition = |(number, (offset, end)): (usize, (&i64, &i64))| Partition {
            name: format!("partition {number} of '{}'", self.position.topic),
            backlog: match (offset < end, view.is_fresh()) {
                (true, _) => Backlog::Some,
                (false, true) => Backlog::Empty,
                (false, false) => Backlog::Unknown,
            },
        };
        let spans = || {
            self.at_start
                .iter()
                .zip(offsets)
                .map(|(&(start, end), &offset)| ((offset.min(end) - start) as u64, (end - start) as u64))
        };
        let caught_up = spans().all(|(done, all)| done == all);
        Status {
            partitions: offsets.iter().zip(&view.ends).enumerate().map(partition).collect(),
            floor: None,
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
}
