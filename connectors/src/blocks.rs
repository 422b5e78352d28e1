//! A stream of records, cut into blocks that can be decoded side by side.

use std::io::{BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::Int64Array;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;

use crate::format::Decode;
use crate::json::{self, RECORD_BYTES};
use crate::lines::count_lines;
use crate::source::{Chunk, LOG_ORDER, Records};

/// Each record's bytes, and its line within the block, from zero.
pub type Split = Vec<(Range<usize>, u32)>;

/// Where records end. The bytes always start between two records.
pub trait Framing: Send + Sync {
    /// The length of the whole records at the start. More bytes may follow.
    fn whole(&self, bytes: &[u8]) -> usize;

    fn split(&self, bytes: &[u8]) -> Split;

    /// Whether a stream may end with `rest`, which is not whole.
    fn check_last(&self, _rest: &[u8]) -> Result<()> {
        Ok(())
    }

    /// By how much these whole records move the line number.
    fn lines(&self, bytes: &[u8]) -> u64 {
        count_lines(bytes)
    }
}

/// How one stream is read.
pub struct Layout {
    pub framing: Box<dyn Framing>,
    pub decoder: Arc<dyn Decode>,
    /// The length of what comes before the first record.
    pub preamble: usize,
}

/// The unread part of a stream.
pub struct Input {
    reader: Box<dyn BufRead + Send>,
    /// Whether to give out what is at hand, and not wait for a full block.
    is_live: bool,
    pub pending: Vec<u8>,
    pub ended: bool,
}

impl Input {
    pub fn new(reader: Box<dyn BufRead + Send>, is_live: bool) -> Self {
        Self { reader, is_live, pending: Vec::new(), ended: false }
    }

    /// Reads until `length` bytes are pending, or if live until more are than before.
    pub fn fill(&mut self, length: usize) -> Result<()> {
        let missing = length.saturating_sub(self.pending.len());
        if self.ended || missing == 0 {
            return Ok(());
        }
        if self.is_live {
            let at_hand = self.reader.fill_buf()?;
            let count = at_hand.len();
            self.pending.extend_from_slice(at_hand);
            self.reader.consume(count);
            self.ended = count == 0;
        } else {
            self.pending.reserve_exact(missing);
            self.ended = (&mut self.reader).take(missing as u64).read_to_end(&mut self.pending)? < missing;
        }
        Ok(())
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let rest = self.pending.split_off(length);
        let mut taken = std::mem::replace(&mut self.pending, rest);
        taken.shrink_to_fit();
        taken
    }
}

pub struct Blocks {
    name: Arc<str>,
    input: Input,
    layout: Arc<Layout>,
    /// How many bytes and lines have been given out.
    pub position: [u64; 2],
}

impl Blocks {
    pub fn new(name: Arc<str>, mut input: Input, layout: Layout) -> Self {
        let position = [layout.preamble as u64, count_lines(&input.take(layout.preamble))];
        Self { name, input, layout: Arc::new(layout), position }
    }

    /// Goes on from an earlier `position`.
    pub fn resume(&mut self, position: [u64; 2]) -> Result<()> {
        let skipped = position[0].saturating_sub(self.position[0]);
        let unread = skipped - self.input.take(self.input.pending.len().min(skipped as usize)).len() as u64;
        let passed = std::io::copy(&mut (&mut self.input.reader).take(unread), &mut std::io::sink())?;
        ensure!(passed == unread, "it is shorter than when the checkpoint was taken");
        self.position = position;
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.input.ended && self.input.pending.is_empty()
    }

    /// At most `wanted` bytes, unless one record is longer.
    pub fn next(&mut self, wanted: usize) -> Result<Option<Block>> {
        let (framing, first_line, mut window) = (&self.layout.framing, self.position[1] + 1, wanted.max(1));
        let mut may_wait = !self.input.is_live;
        let length = loop {
            if std::mem::replace(&mut may_wait, true) {
                self.input.fill(window)?;
            }
            let seen = &self.input.pending[..window.min(self.input.pending.len())];
            match framing.whole(seen) {
                0 if self.has_ended() => return Ok(None),
                0 if self.input.ended && seen.len() == self.input.pending.len() => {
                    framing.check_last(seen).with_context(|| format!("line {first_line}"))?;
                    break seen.len();
                }
                0 => ensure!(
                    seen.len() <= RECORD_BYTES,
                    "the record at line {first_line} is longer than {} MiB, or never closed",
                    RECORD_BYTES >> 20
                ),
                whole => break whole,
            }
            if seen.len() == window {
                window = (window * 2).min(RECORD_BYTES + 1);
            }
        };
        let (bytes, first_byte) = (self.input.take(length), self.position[0]);
        self.position = [self.position[0] + length as u64, self.position[1] + framing.lines(&bytes)];
        Ok(Some(Block {
            name: self.name.clone(),
            layout: self.layout.clone(),
            bytes,
            first_byte,
            first_line,
            split: Vec::new(),
        }))
    }
}

pub struct Block {
    name: Arc<str>,
    layout: Arc<Layout>,
    pub bytes: Vec<u8>,
    first_byte: u64,
    pub first_line: u64,
    split: Split,
}

impl Block {
    pub fn decode(mut self, schema: &SchemaRef) -> Result<Chunk> {
        self.split = self.layout.framing.split(&self.bytes);
        let records = self.split.iter().map(|(range, _)| Some(&self.bytes[range.clone()])).collect_vec();
        let (mut columns, faults) = self.layout.decoder.decode(&records)?;
        if let Some((place, _)) = schema.column_with_name(LOG_ORDER) {
            let starts = self.split.iter().map(|(range, _)| (self.first_byte + range.start as u64) as i64);
            columns[place] = Arc::new(Int64Array::from_iter_values(starts));
        }
        let rows = json::batch(schema, columns, records.len())?;
        Ok(Chunk { partition: 0, rows, faults, received_ms: None, records: Box::new(self) })
    }
}

impl Records for Block {
    fn position(&self, row: usize) -> String {
        format!("{}:{}", self.name, self.first_line + self.split.get(row).map_or(0, |(_, line)| u64::from(*line)))
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        self.split.get(row).map(|(range, _)| self.bytes[range.clone()].to_vec())
    }
}
