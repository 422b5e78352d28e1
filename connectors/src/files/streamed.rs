//! Files that must be read from their start: CSV, compressed files, JSON that is not in lines, and
//! text in an object store. Several are cut into blocks at once, and blocks decode on every core.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;

use super::{FILES_AT_ONCE, Listed, Names, Reader};
use crate::blocks::Blocks;
use crate::format::Codec;
use crate::layout::{self, Opener};
use crate::source::{Chunk, Demand, Status};
use crate::{avro, csv};

const BLOCK_BYTES: usize = 1 << 20;
/// Only to plan work and to show progress.
const USUAL_COMPRESSION: u64 = 6;
const DONE: [u64; 2] = [u64::MAX, 0];

struct Stream {
    file: Listed,
    codec: Codec,
    /// Of its blocks, or `DONE`.
    position: [u64; 2],
    blocks: Option<Blocks>,
    /// It waits until the rows before it have been given out.
    failure: Option<anyhow::Error>,
}

struct Streamed {
    opener: Arc<Opener>,
    /// Whether a file must end before the next gives any row.
    in_order: bool,
    streams: Vec<Stream>,
    /// The streams before this one have been read.
    first_open: usize,
    /// Of the last poll.
    row_bytes: usize,
}

pub fn open(files: Vec<(Listed, Codec)>, opener: &Arc<Opener>, in_order: bool, position: &[u64]) -> Box<dyn Reader> {
    let (first_open, begun) = position.split_first().map_or((0, position), |(first, rest)| (*first as usize, rest));
    let begun = begun.iter().copied().tuples().map(|(bytes, lines)| [bytes, lines]);
    let positions = std::iter::repeat_n(DONE, first_open).chain(begun).chain(std::iter::repeat([0, 0]));
    let streams = files.into_iter().zip(positions).map(|((file, codec), position)| Stream {
        file,
        codec,
        position,
        blocks: None,
        failure: None,
    });
    Box::new(Streamed { opener: opener.clone(), in_order, streams: streams.collect(), first_open, row_bytes: 32 })
}

impl Stream {
    fn size(&self) -> u64 {
        self.file.bytes * if self.file.is_compressed() { USUAL_COMPRESSION } else { 1 }
    }

    /// `bytes` is given at the first read.
    fn read(
        &mut self,
        bytes: Option<Box<dyn Read + Send>>,
        opener: &Opener,
        wanted: usize,
        block_bytes: usize,
    ) -> Result<Vec<(Listed, Chunk)>> {
        if let Some(bytes) = bytes {
            let blocks = self.blocks.insert(opener.open(self.file.name.clone(), self.codec, bytes, false)?);
            if self.position != [0, 0] {
                blocks.resume(self.position)?;
            }
        }
        let blocks = self.blocks.as_mut().context("it is not open")?;
        let (goal, failure) = (blocks.position[0] + wanted as u64, &mut self.failure);
        let cut = std::iter::from_fn(|| {
            let next = if blocks.position[0] < goal && failure.is_none() { blocks.next(block_bytes) } else { Ok(None) };
            next.map_err(|error| *failure = Some(error)).ok()?
        });
        let decoded = cut
            .fuse()
            .enumerate()
            .par_bridge()
            .map(|(index, block)| Ok((index, block.decode(&opener.request.schema)?)));
        let mut chunks = decoded.collect::<Result<Vec<_>>>()?;
        self.failure.take_if(|_| chunks.is_empty()).map_or(Ok(()), Err)?;
        chunks.sort_by_key(|(index, _)| *index);
        self.position = if blocks.has_ended() && self.failure.is_none() { DONE } else { blocks.position };
        self.blocks.take_if(|_| self.position == DONE);
        Ok(chunks.into_iter().map(|(_, chunk)| (self.file.clone(), chunk)).collect())
    }
}

impl Reader for Streamed {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<(Listed, Chunk)>> {
        let wanted = demand.bytes().min(demand.rows * self.row_bytes).max(1);
        let (threads, block_bytes) = (rayon::current_num_threads(), (wanted / 8).clamp(1, BLOCK_BYTES));
        let (mut work, mut planned) = (Vec::new(), 0);
        let open = self.streams[self.first_open..].iter_mut().filter(|stream| stream.position != DONE);
        for stream in open.take(FILES_AT_ONCE) {
            let bytes = stream.blocks.is_none().then(|| stream.file.stream().with_context(|| stream.file.unreadable()));
            let (size, is_compressed) = (stream.size() as usize, stream.file.is_compressed());
            let is_whole = !is_compressed && planned + size <= wanted;
            let share = match is_compressed && !self.in_order {
                _ if is_whole => usize::MAX / 2,
                // Unpacking is work for one thread, so each gets a file.
                true => wanted.div_ceil(threads),
                false => wanted - planned,
            };
            planned += share.min(size);
            work.push((stream, bytes.transpose()?, share));
            if planned >= wanted || (self.in_order && !is_whole) {
                break;
            }
        }
        if let [(_, _, share)] = &mut work[..] {
            *share = wanted.max(*share);
        }
        let read = |(stream, bytes, share): (&mut Stream, _, usize)| {
            let before = stream.position[0];
            let chunks =
                stream.read(bytes, &self.opener, share, block_bytes).with_context(|| stream.file.unreadable())?;
            let unfinished = stream.blocks.as_ref().map(|blocks| blocks.position[0] - before);
            Ok((chunks, unfinished.unwrap_or(stream.size().min(share as u64))))
        };
        let (chunks, bytes): (Vec<_>, Vec<_>) =
            work.into_par_iter().with_max_len(1).map(read).collect::<Result<_>>()?;
        let chunks = chunks.into_iter().flatten().collect_vec();
        let rows: usize = chunks.iter().map(|(_, chunk)| chunk.rows.num_rows()).sum();
        self.row_bytes = bytes.iter().sum::<u64>() as usize / rows.max(1) + 1;
        self.first_open += self.streams[self.first_open..].iter().take_while(|stream| stream.position == DONE).count();
        Ok(chunks)
    }

    fn status(&self) -> Status {
        let done = self.streams.iter().map(|stream| stream.position[0].min(stream.size())).sum();
        Status {
            ended: self.first_open == self.streams.len(),
            progress: Some((done, self.streams.iter().map(Stream::size).sum())),
            ..Status::default()
        }
    }

    fn position(&self) -> Vec<u64> {
        let open = &self.streams[self.first_open..];
        let begun = open.iter().rposition(|stream| stream.position != [0, 0]).map_or(0, |last| last + 1);
        [self.first_open as u64].into_iter().chain(open[..begun].iter().flat_map(|stream| stream.position)).collect()
    }

    fn names(&self) -> Result<Vec<Names>> {
        let (request, mut names) = (&self.opener.request, Vec::new());
        let named = self.streams.iter().filter(|stream| stream.codec.names_columns());
        for files in named.map(|stream| (&stream.file, stream.codec)).collect_vec().chunks(FILES_AT_ONCE) {
            let header = |(file, codec, bytes): (&Listed, Codec, Result<_>)| {
                let read = || match codec {
                    Codec::Avro => Ok(Some((avro::Schema::of_file(bytes?)?.field_names(), 0))),
                    _ => csv::header(&mut layout::text(bytes?, &request.options, false)?, request)
                        .map(|header| header.map(|header| (header.names, header.lines_above))),
                };
                let found = read().with_context(|| file.unreadable())?;
                Ok(found.map(|(columns, lines_above)| Names { file: file.clone(), columns, lines_above }))
            };
            let opened = files.iter().map(|&(file, codec)| (file, codec, file.stream())).collect_vec();
            names.extend(opened.into_par_iter().map(header).collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        Ok(names)
    }
}
