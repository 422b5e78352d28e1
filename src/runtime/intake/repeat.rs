//! Notes a table's part of each step for the journal, and takes the same part again in a recovery.
//!
//! A source need only give each partition's records in the same order. It is polled as usual, and
//! what it gives past the end of the step is kept for the next.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use samestream_connectors::source::{Backlog, Chunk, Demand, Records, Status};
use samestream_operators::time::END;

use super::{Delivery, Intake};
use crate::runtime::journal::{Bound, Step, TableStep, Take};

/// What a source knows of its partitions' ends may be older than the last entry of a process that
/// has just been taken over. So it must say for this long that a partition ends short of a step.
const SHORT_MS: i64 = 3000;

/// A chunk's records from some row on.
#[derive(Clone)]
struct Rest {
    records: Arc<dyn Records>,
    first: usize,
}

impl Records for Rest {
    fn position(&self, row: usize) -> String {
        self.records.position(self.first + row)
    }

    fn offset(&self, row: usize) -> Option<i64> {
        self.records.offset(self.first + row)
    }

    fn partition(&self) -> Option<(&str, i32)> {
        self.records.partition()
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        self.records.payload(self.first + row)
    }
}

/// Records that the source has given and no step has taken yet.
pub struct Ahead {
    chunk: Chunk,
    rest: Rest,
}

impl Ahead {
    fn new(mut chunk: Chunk) -> Self {
        struct Moved;
        impl Records for Moved {
            fn position(&self, _: usize) -> String {
                String::new()
            }
        }
        let records = std::mem::replace(&mut chunk.records, Box::new(Moved)).into();
        Self { chunk, rest: Rest { records, first: 0 } }
    }

    fn rows(&self) -> usize {
        self.chunk.rows.num_rows() - self.rest.first
    }

    fn take(&mut self, rows: usize) -> Chunk {
        let (first, chunk, records) = (self.rest.first, &mut self.chunk, Box::new(self.rest.clone()));
        self.rest.first += rows;
        let faults = chunk.faults.extract_if(.., |(row, _)| *row < first + rows);
        Chunk {
            partition: chunk.partition,
            rows: chunk.rows.slice(first, rows),
            faults: faults.map(|(row, fault)| (row - first, fault)).collect(),
            received_ms: chunk.received_ms.as_ref().map(|received| received[first..][..rows].to_vec()),
            records,
        }
    }

    /// How many of the records lie within `bound`, which is lessened by them, and whether they reach it.
    fn within(&self, bound: &mut Bound) -> Result<(usize, bool)> {
        match bound {
            Bound::Offset(last) => {
                let rows = (0..self.rows()).take_while(|&row| self.rest.offset(row) <= Some(*last)).count();
                Ok((rows, self.rest.offset(self.rows() - 1) >= Some(*last)))
            }
            Bound::Count(count, last) => {
                let rows = self.rows().min(*count);
                *count -= rows;
                ensure!(
                    *count > 0 || self.rest.position(rows - 1) == *last,
                    "its records are not those from before the crash: a step ended at {last}, and now does at {}",
                    self.rest.position(rows - 1)
                );
                Ok((rows, *count == 0))
            }
        }
    }
}

impl Intake<'_> {
    /// Numbers may differ between runs, where partitions were added since the checkpoint.
    fn partition_name(&self, partition: usize) -> &str {
        self.status.partitions.get(partition).map_or("", |partition| &partition.name)
    }

    /// Adds the table's part, so far, to a step that is journalled.
    pub(super) fn note(&self, chunks: &[Chunk], delivery: &mut Delivery) {
        let Some(step) = &mut delivery.step else { return };
        let mut ends = std::collections::BTreeMap::new();
        for chunk in chunks.iter().filter(|chunk| chunk.rows.num_rows() > 0) {
            let (count, last) = ends.entry(chunk.partition).or_insert((0, chunk));
            (*count, *last) = (*count + chunk.rows.num_rows(), chunk);
        }
        let take = |(partition, (count, last)): (usize, (usize, &Chunk))| {
            let (records, row) = (&last.records, last.rows.num_rows() - 1);
            let until = records.offset(row).map_or_else(|| Bound::Count(count, records.position(row)), Bound::Offset);
            Take { partition: self.partition_name(partition).to_owned(), until }
        };
        let table = step.tables.entry(self.plan.name.clone());
        let table = table.or_insert(TableStep { takes: Vec::new(), watermark: self.watermark });
        table.takes.extend(ends.into_iter().map(take));
        table.watermark = self.watermark;
    }

    /// Adds this table's flow to `delivery`: about `rows` of the step's records, which it takes out of
    /// `step`, and with the last of them the step's watermark.
    pub fn repeat(&mut self, step: &mut Step, rows: usize, clock_ms: i64, delivery: &mut Delivery) -> Result<()> {
        let mut batches = Vec::new();
        if let Some(TableStep { takes, watermark }) = step.tables.get_mut(&self.plan.name) {
            let mut chunks = self.cut(takes)?;
            if chunks.is_empty() && !takes.is_empty() {
                self.read_ahead(takes, rows, clock_ms)?;
                chunks = self.cut(takes)?;
            }
            batches = self.admit(chunks, step.now_ms, delivery)?;
            if takes.is_empty() {
                self.watermark = self.watermark.max(*watermark);
                if *watermark == END {
                    (self.source, self.ahead) = (None, Vec::new());
                    self.status = Status { caught_up: true, ended: true, ..std::mem::take(&mut self.status) };
                } else {
                    self.watermarks.iter_mut().for_each(|watermarks| watermarks.raise(*watermark));
                }
            }
        }
        self.deliver(batches, delivery)
    }

    /// Adds this table's flow to `delivery`: what the recovery read past the journal's end. It must be
    /// in the state before a checkpoint takes the source's position.
    pub fn deliver_ahead(&mut self, now_ms: i64, delivery: &mut Delivery) -> Result<()> {
        let chunks: Vec<_> = self.ahead.drain(..).map(|mut ahead| ahead.take(ahead.rows())).collect();
        self.note(&chunks, delivery);
        let batches = self.admit(chunks, now_ms, delivery)?;
        self.deliver(batches, delivery)
    }

    fn read_ahead(&mut self, takes: &mut Vec<Take>, rows: usize, now_ms: i64) -> Result<()> {
        // Until a backfill has been read to its end, the live source's partitions do not show.
        let partitions = &self.status.partitions;
        let is_known = |name: &str| partitions.is_empty() || partitions.iter().any(|each| each.name == name);
        if let Some(gone) = takes.iter().find(|take| !is_known(&take.partition)) {
            bail!("it no longer has {}, which was read before the crash", gone.partition);
        }
        let is_wanted = |name: &String| takes.iter().any(|take| take.partition == *name);
        let held: Vec<_> = self.status.partitions.iter().map(|partition| !is_wanted(&partition.name)).collect();
        let chunks =
            self.fetch(&Demand { rows, held: &held, now_ms })?.context("it ended before the journal's steps")?;
        let silent_ms = (now_ms - *self.moved_ms.get_or_insert(now_ms)).abs();
        if !chunks.is_empty() {
            self.moved_ms = Some(now_ms);
        } else if self.status.ended || silent_ms >= SHORT_MS {
            let is_spent = |take: &mut Take| {
                let partition = self.status.partitions.iter().find(|partition| partition.name == take.partition);
                self.status.ended || partition.is_some_and(|partition| partition.backlog == Backlog::Empty)
            };
            for take in takes.extract_if(.., is_spent) {
                if let Bound::Count(_, last) = take.until {
                    bail!("its records end before {last}, which was read before the crash");
                }
            }
        }
        self.ahead.extend(chunks.into_iter().filter(|chunk| chunk.rows.num_rows() > 0).map(Ahead::new));
        Ok(())
    }

    /// The records at hand that `takes` asks for. Those that it fulfils are removed.
    fn cut(&mut self, takes: &mut Vec<Take>) -> Result<Vec<Chunk>> {
        let mut chunks = Vec::new();
        for mut ahead in std::mem::take(&mut self.ahead) {
            let name = self.partition_name(ahead.chunk.partition);
            if let Some(place) = takes.iter().position(|take| take.partition == name) {
                let (rows, is_fulfilled) = ahead.within(&mut takes[place].until)?;
                chunks.extend((rows > 0).then(|| ahead.take(rows)));
                if is_fulfilled {
                    takes.swap_remove(place);
                }
            }
            self.ahead.extend((ahead.rows() > 0).then_some(ahead));
        }
        Ok(chunks)
    }
}
