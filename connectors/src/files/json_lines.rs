//! Plain local JSON Lines files, read in byte ranges on every core. A range owns the lines that start in it.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::file::Place;
use super::{Listed, Reader};
use crate::json::{self, RECORD_BYTES};
use crate::layout::{self, HEAD_BYTES, Opener};
use crate::lines::Lines;
use crate::options::Options;
use crate::source::{Chunk, Demand, Records, Status};

const RANGE_BYTES: usize = 1 << 20;

struct JsonLines {
    files: Vec<Listed>,
    opener: Arc<Opener>,
    /// The next file, its next byte, and how many of its lines have been read.
    next: [u64; 3],
    /// Of the last poll.
    row_bytes: usize,
}

/// Whether any line of this JSON file can be read with no look at those before it.
pub fn suits(file: &Listed, options: &Options) -> Result<bool> {
    if file.is_compressed() || !matches!(file.place, Place::Local(_)) || layout::encoding(options)?.is_some() {
        return Ok(false);
    }
    let mut head = Vec::with_capacity(HEAD_BYTES);
    file.open_local()?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    let is_utf16 = matches!(head[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    Ok(!is_utf16 && layout::is_json_lines(&head).unwrap_or(head.len() < HEAD_BYTES))
}

pub fn open(files: Vec<Listed>, opener: &Arc<Opener>, position: &[u64]) -> Box<dyn Reader> {
    let next = position.try_into().unwrap_or_default();
    Box::new(JsonLines { files, opener: opener.clone(), next, row_bytes: 32 })
}

/// Holds no text: the few rows that are set aside read theirs again.
struct Part {
    file: Listed,
    range: Range<u64>,
    first_line: u64,
    reread: OnceLock<Option<(Vec<u8>, Lines)>>,
}

impl Part {
    fn read(&self) -> Result<Vec<u8>> {
        let mut file = self.file.open_local()?;
        let from = file.seek(SeekFrom::Start(self.range.start.saturating_sub(1)))?;
        let mut input = BufReader::new(file.take(self.file.bytes - from));
        let mut start = self.range.start;
        if start > 0 {
            start += (&mut input).take(self.range.end - from).skip_until(b'\n')? as u64 - 1;
        }
        let length = self.range.end - start;
        let mut text = Vec::with_capacity(length as usize + 4096);
        (&mut input).take(length).read_to_end(&mut text)?;
        ensure!(text.len() as u64 == length, "the file has shrunk since the job began");
        if !text.is_empty() && !text.ends_with(b"\n") {
            let rest = input.take(RECORD_BYTES as u64).read_until(b'\n', &mut text)?;
            ensure!(
                rest < RECORD_BYTES,
                "the line around byte {} is longer than {} MiB",
                self.range.end,
                RECORD_BYTES >> 20
            );
        }
        Ok(text)
    }

    fn record(&self, row: usize) -> Option<(&[u8], u32)> {
        let (text, lines) =
            self.reread.get_or_init(|| self.read().ok().map(|text| (text.clone(), Lines::of(&text)))).as_ref()?;
        lines.records.get(row).map(|(bytes, line)| (&text[bytes.clone()], *line))
    }
}

impl Records for Part {
    fn position(&self, row: usize) -> String {
        format!("{}:{}", self.file.name, self.first_line + self.record(row).map_or(0, |(_, line)| u64::from(line)))
    }

    fn payload(&self, row: usize) -> Option<Vec<u8>> {
        self.record(row).map(|(text, _)| text.to_vec())
    }
}

impl Reader for JsonLines {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<(Listed, Chunk)>> {
        let wanted = demand.bytes().min(demand.rows * self.row_bytes);
        let range_bytes = (wanted / 8).clamp(1, RANGE_BYTES) as u64;
        let ([file, offset, lines_read], mut parts, mut bytes) = (&mut self.next, Vec::new(), 0);
        while bytes < wanted
            && let Some(listed) = self.files.get(*file as usize)
        {
            let range = *offset..listed.bytes.min(*offset + range_bytes);
            bytes += (range.end - range.start) as usize;
            (*file, *offset) = if range.end == listed.bytes { (*file + 1, 0) } else { (*file, range.end) };
            parts.push(Part { file: listed.clone(), range, first_line: 0, reread: OnceLock::new() });
        }
        let (decoder, schema) = (self.opener.json()?, &self.opener.request.schema);
        let decode = |part: &Part| {
            let text = part.read().with_context(|| part.file.unreadable())?;
            let lines = Lines::of(&text);
            let (columns, faults) = decoder.decode(lines.texts(&text))?;
            Ok((json::batch(schema, columns, lines.records.len())?, faults, lines.count))
        };
        let decoded = parts.par_iter().with_max_len(1).map(decode).collect::<Result<Vec<_>>>()?;
        self.row_bytes = bytes / decoded.iter().map(|(rows, ..)| rows.num_rows()).sum::<usize>().max(1) + 1;
        let chunks = parts.into_iter().zip(decoded).map(|(part, (rows, faults, lines))| {
            let first_line = if part.range.start == 0 { 1 } else { *lines_read + 1 };
            *lines_read = first_line - 1 + lines;
            let (file, records) = (part.file.clone(), Box::new(Part { first_line, ..part }));
            (file, Chunk { partition: 0, rows, faults, received_ms: None, records })
        });
        Ok(chunks.collect())
    }

    fn status(&self) -> Status {
        let [file, offset, _] = self.next;
        let bytes = |files: &[Listed]| files.iter().map(|file| file.bytes).sum::<u64>();
        Status {
            ended: file as usize >= self.files.len(),
            progress: Some((bytes(&self.files[..file as usize]) + offset, bytes(&self.files))),
            ..Status::default()
        }
    }

    fn position(&self) -> Vec<u64> {
        self.next.to_vec()
    }
}
