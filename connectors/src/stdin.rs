//! JSON Lines from standard input: a live source of one partition, which cannot be read again.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};

use anyhow::{Context, Result, ensure};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use crate::json::{self, Decoder, RECORD_BYTES};
use crate::lines::Lines;
use crate::source::{Backlog, Chunk, Demand, Opening, Partition, Records, Request, Signals, Source, Status};

const READ_BYTES: usize = 256 << 10;

struct Stdin {
    schema: SchemaRef,
    decoder: Decoder,
    blocks: Receiver<Result<Vec<u8>>>,
    lines_read: u64,
    backlog: Backlog,
    ended: bool,
}

pub fn open(request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    let decoder = Decoder::new(request, request.schema.fields().len())?;
    let (sender, blocks) = sync_channel((opening.memory_bytes / READ_BYTES).clamp(2, 256));
    let signals = opening.signals.clone();
    std::thread::spawn(move || {
        if let Err(error) = read_blocks(&sender, &signals) {
            sender.send(Err(error)).ok();
        }
        drop(sender);
        signals.ring();
    });
    Ok(Box::new(Stdin {
        schema: request.schema.clone(),
        decoder,
        blocks,
        lines_read: 0,
        backlog: Backlog::Unknown,
        ended: false,
    }))
}

/// Sends whole lines as soon as they are there.
fn read_blocks(sender: &SyncSender<Result<Vec<u8>>>, signals: &Signals) -> Result<()> {
    let mut input = BufReader::with_capacity(READ_BYTES, std::io::stdin());
    loop {
        let at_hand = input.fill_buf()?;
        let mut block = at_hand[..memchr::memrchr(b'\n', at_hand).map_or(0, |end| end + 1)].to_vec();
        input.consume(block.len());
        if block.is_empty() {
            (&mut input).take(RECORD_BYTES as u64 + 1).read_until(b'\n', &mut block)?;
            ensure!(block.len() <= RECORD_BYTES, "a line is longer than {} MiB", RECORD_BYTES >> 20);
        }
        if block.is_empty() || sender.send(Ok(block)).is_err() {
            return Ok(());
        }
        signals.ring();
    }
}

struct Block {
    text: Vec<u8>,
    lines: Lines,
    first_line: u64,
}

impl Records for Block {
    fn position(&self, row: usize) -> String {
        format!("stdin:{}", self.first_line + u64::from(self.lines.records[row].1))
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        Some(self.text[self.lines.records[row].0.clone()].to_vec())
    }
}

impl Source for Stdin {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        let (mut blocks, mut bytes, mut rows) = (Vec::new(), 0, 0);
        self.backlog = Backlog::Some;
        while bytes < demand.bytes() && rows < demand.rows {
            let text = match self.blocks.try_recv() {
                Ok(text) => text.context("cannot read standard input")?,
                Err(why) => {
                    (self.backlog, self.ended) = (Backlog::Empty, why == TryRecvError::Disconnected);
                    break;
                }
            };
            let block = Block { lines: Lines::of(&text), text, first_line: self.lines_read + 1 };
            self.lines_read += block.lines.count;
            (bytes, rows) = (bytes + block.text.len(), rows + block.lines.records.len());
            blocks.push(block);
        }
        let (decoder, schema) = (&self.decoder, &self.schema);
        let decode = |block: Block| {
            let (columns, faults) = decoder.decode(block.lines.texts(&block.text))?;
            let rows = json::batch(schema, columns, block.lines.records.len())?;
            Ok(Chunk { partition: 0, rows, faults, received_ms: None, records: Box::new(block) })
        };
        blocks.into_par_iter().map(decode).collect()
    }

    fn status(&self) -> Status {
        let partitions = vec![Partition { name: "standard input".into(), backlog: self.backlog }];
        Status {
            partitions,
            caught_up: self.ended,
            ended: self.ended,
            notes: self.decoder.notes(),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        Ok("stdin".into())
    }
}
