//! Standard input: a live source of one partition, which cannot be read again.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::blocks::Block;
use crate::format::{Codec, RecordFormat};
use crate::layout::Opener;
use crate::source::{Backlog, Chunk, Demand, Opening, Partition, Request, Signals, Source, Status};

const BLOCK_BYTES: usize = 256 << 10;

struct Stdin {
    opener: Arc<Opener>,
    /// Each with its number of lines.
    blocks: Receiver<Result<(Block, usize)>>,
    backlog: Backlog,
    ended: bool,
}

pub fn open(request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    let (opener, codec) =
        (Arc::new(Opener::new(request, opening.signals)), RecordFormat::value(&request.options)?.codec);
    let (sender, blocks) = sync_channel((opening.memory_bytes / BLOCK_BYTES).clamp(2, 256));
    let (signals, shared) = (opening.signals.clone(), opener.clone());
    std::thread::spawn(move || {
        if let Err(error) = read_blocks(&shared, codec, &sender, &signals) {
            sender.send(Err(error)).ok();
        }
        drop(sender);
        signals.ring();
    });
    Ok(Box::new(Stdin { opener, blocks, backlog: Backlog::Unknown, ended: false }))
}

/// Sends whole records as soon as they are there.
fn read_blocks(
    opener: &Opener,
    codec: Codec,
    sender: &SyncSender<Result<(Block, usize)>>,
    signals: &Signals,
) -> Result<()> {
    let mut blocks = opener.open("stdin".into(), codec, Box::new(std::io::stdin()), true)?;
    while let Some(block) = blocks.next(BLOCK_BYTES)? {
        let lines = blocks.position[1] + 1 - block.first_line;
        if sender.send(Ok((block, lines as usize))).is_err() {
            break;
        }
        signals.ring();
    }
    Ok(())
}

impl Source for Stdin {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        let (mut blocks, mut bytes, mut rows) = (Vec::new(), 0, 0);
        self.backlog = Backlog::Some;
        while bytes < demand.bytes() && rows < demand.rows {
            let (block, lines) = match self.blocks.try_recv() {
                Ok(block) => block.context("cannot read standard input")?,
                Err(why) => {
                    (self.backlog, self.ended) = (Backlog::Empty, why == TryRecvError::Disconnected);
                    break;
                }
            };
            (bytes, rows) = (bytes + block.bytes.len(), rows + lines);
            blocks.push(block);
        }
        let schema = &self.opener.request.schema;
        blocks.into_par_iter().map(|block| block.decode(schema)).collect()
    }

    fn status(&self) -> Status {
        Status {
            partitions: vec![Partition { name: "standard input".into(), backlog: self.backlog, lag: None }],
            caught_up: self.ended,
            ended: self.ended,
            notes: self.opener.notes(),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        Ok("stdin".into())
    }
}
