//! A topic whose records arrive by the simulated clock, on partitions that stall, go quiet and are added.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use itertools::Itertools;
use rand::prelude::{RngExt, SeedableRng, StdRng};
use samestream_connectors::format::{Decode, RecordFormat};
use samestream_connectors::source::{
    Backlog, Chunk, Demand, Opening, Partition, Records, Request, Signals, Source, Status,
};
use serde_json::json;

/// When records arrive.
pub const SPAN_MS: Range<i64> = 1_700_000_000_000..1_700_000_008_000;
/// The tables' watermarks allow this much disorder.
pub const DELAY_MS: i64 = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    OnTime,
    /// Whether it is late depends on when it is read.
    Straggler,
    Unreadable,
}

#[derive(Clone)]
pub struct Record {
    pub kind: Kind,
    pub payload: String,
    pub time_ms: i64,
    arrival_ms: i64,
    offset: i64,
}

struct Lane {
    added_ms: i64,
    /// It cannot be reached.
    stalled_ms: Range<i64>,
    records: Vec<Record>,
}

impl Lane {
    /// The number of records so far.
    fn end(&self, now_ms: i64) -> usize {
        self.records.partition_point(|record| record.arrival_ms <= now_ms)
    }
}

pub struct Log {
    lanes: Vec<Lane>,
}

impl Log {
    pub fn generate(dice: &mut StdRng, mut ids: impl Iterator<Item = u32>) -> Self {
        let lane = |number| {
            let mut spell = || Some(dice.random_range(SPAN_MS)).map(|from| from..from + dice.random_range(0..3000));
            let (stalled_ms, quiet_ms) = (spell().unwrap(), spell().unwrap());
            let added_ms = if number == 2 { dice.random_range(SPAN_MS) } else { SPAN_MS.start };
            let arrivals = (0..dice.random_range(5..60)).map(|_| dice.random_range(added_ms..SPAN_MS.end)).sorted();
            let (mut offset, mut last_ms) = (0, added_ms);
            let record = |arrival_ms: i64| {
                let gap_ms = arrival_ms - std::mem::replace(&mut last_ms, arrival_ms);
                let (kind, behind_ms) = match dice.random_range(0..20) {
                    // On time by its own partition, and late only if that was passed over as quiet.
                    _ if gap_ms > DELAY_MS => (Kind::Straggler, gap_ms + DELAY_MS / 2),
                    0 => (Kind::Unreadable, 0),
                    1..4 => (Kind::Straggler, dice.random_range(DELAY_MS..4 * DELAY_MS)),
                    _ => (Kind::OnTime, dice.random_range(0..DELAY_MS - 50)),
                };
                let (k, v) = (format!("k{}", dice.random_range(0..8)), dice.random_range(-9..10));
                let ts = (arrival_ms - behind_ms) / 50 * 50;
                let mut payload = json!({"id": ids.next(), "k": k, "v": v, "ts": ts}).to_string();
                payload.truncate(payload.len() - usize::from(kind == Kind::Unreadable));
                // Transactions leave gaps.
                offset += dice.random_range(1..3);
                Record { kind, payload, time_ms: ts, arrival_ms, offset }
            };
            let records = arrivals.filter(|arrival| !quiet_ms.contains(arrival)).map(record).collect();
            Lane { added_ms, stalled_ms, records }
        };
        Self { lanes: (0..3).map(lane).collect() }
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.lanes.iter().flat_map(|lane| &lane.records)
    }
}

struct Fetched(Vec<Record>);

impl Records for Fetched {
    fn position(&self, row: usize) -> String {
        format!("offset {}", self.0[row].offset)
    }

    fn offset(&self, row: usize) -> Option<i64> {
        Some(self.0[row].offset)
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        Some(self.0[row].payload.clone().into())
    }
}

/// It reads beside the driver's other work and so takes no turns: all it does follows from the time it is told.
pub struct Reader {
    log: Arc<Log>,
    request: Request,
    decoder: Box<dyn Decode>,
    signals: Arc<Signals>,
    dice: StdRng,
    /// The next record of each partition.
    next: Vec<usize>,
    opened_ms: i64,
    now_ms: i64,
}

impl Reader {
    /// `held_ms` is when the records that the log now holds arrived.
    pub fn open(log: Arc<Log>, request: &Request, opening: &Opening, held_ms: Range<i64>, seed: u64) -> Result<Self> {
        let (first, now_ms) = (log.lanes.iter().map(|lane| lane.end(held_ms.start - 1)).collect(), held_ms.end);
        Ok(Self {
            next: opening.position.cloned().map_or(Ok(first), serde_json::from_value)?,
            log,
            request: request.clone(),
            decoder: RecordFormat::value(&request.options)?.decoder(request, opening.signals)?,
            signals: opening.signals.clone(),
            dice: StdRng::seed_from_u64(seed),
            opened_ms: now_ms,
            now_ms,
        })
    }
}

impl Source for Reader {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        // The driver must not wait in real time.
        self.signals.ring();
        self.now_ms = demand.now_ms;
        let mut chunks = Vec::new();
        for (partition, (lane, next)) in self.log.lanes.iter().zip(&mut self.next).enumerate() {
            let is_open = demand.held.get(partition) != Some(&true) && !lane.stalled_ms.contains(&self.now_ms);
            let most = if is_open { self.dice.random_range(0..=demand.rows.min(30)) } else { 0 };
            let taken = &lane.records[*next..lane.end(self.now_ms).min(*next + most)];
            *next += taken.len();
            for records in taken.chunks(self.dice.random_range(1..20)) {
                let payloads = records.iter().map(|record| Some(record.payload.as_bytes())).collect_vec();
                let (columns, faults) = self.decoder.decode(&payloads)?;
                chunks.push(Chunk {
                    partition,
                    rows: RecordBatch::try_new(self.request.schema.clone(), columns)?,
                    faults,
                    received_ms: Some(records.iter().map(|record| record.arrival_ms).collect()),
                    records: Box::new(Fetched(records.to_vec())),
                });
            }
        }
        Ok(chunks)
    }

    fn status(&self) -> Status {
        let lanes = || self.log.lanes.iter().zip(&self.next).filter(|(lane, _)| lane.added_ms <= self.now_ms);
        let partition = |(number, (lane, &next)): (usize, (&Lane, &usize))| Partition {
            name: format!("partition {number}"),
            lag: None,
            backlog: match next < lane.end(self.now_ms) {
                _ if lane.stalled_ms.contains(&self.now_ms) => Backlog::Unknown,
                true => Backlog::Some,
                false => Backlog::Empty,
            },
        };
        Status {
            partitions: lanes().enumerate().map(partition).collect(),
            caught_up: lanes().all(|(lane, &next)| next >= lane.end(self.opened_ms)),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        Ok(json!(self.next))
    }
}
