//! The rows of one partition that are not shown yet: in memory, in an open piece and in closed ones.

use std::io::Write;
use std::mem::take;

use anyhow::Result;
use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::Target;
use super::folder::Output;
use super::parquet::{Group, ParquetFile};
use super::seal::SealedFile;
use crate::files::Format;
use crate::json::encode_rows;

/// Keeps a checkpoint's list of them short, however often checkpoints come.
const MOST_PIECES: usize = 1000;

enum Encoder {
    /// With the bytes written.
    Text(Output, usize),
    Parquet(Box<ParquetFile>),
}

impl Encoder {
    fn bytes(&self) -> usize {
        match self {
            Self::Text(_, bytes) => *bytes,
            Self::Parquet(file) => file.bytes(),
        }
    }

    fn write(&mut self, groups: &[Group], target: &Target) -> Result<()> {
        let (output, bytes) = match self {
            Self::Parquet(file) => return file.write(groups),
            Self::Text(output, bytes) => (output, bytes),
        };
        let encode = |rows: &RecordBatch| match target.layout.format {
            Format::Csv => target.layout.csv.encode(rows),
            _ => encode_rows(rows),
        };
        for batches in groups.iter().flat_map(|group| group.batches.chunks(4 * rayon::current_num_threads())) {
            for text in batches.par_iter().map(encode).collect::<Result<Vec<_>>>()? {
                output.write_all(&text)?;
                *bytes += text.len();
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Draft {
    filling: Group,
    full: Vec<Group>,
    open: Option<Encoder>,
    /// Of the file that is growing, the open one included.
    pieces: Vec<u64>,
    /// In its closed pieces.
    bytes: usize,
    /// No later than its first row. Absent until a checkpoint has seen it.
    began_ms: Option<i64>,
    /// The pieces of each file that has reached its size.
    ended: Vec<Vec<u64>>,
}

impl Draft {
    pub fn push(&mut self, rows: RecordBatch, target: &Target) -> Result<()> {
        let (count, bytes) = (rows.num_rows(), rows.get_array_memory_size());
        // Files end between groups, so a group is a small part of one.
        let group_bytes = target.layout.file_bytes / 2;
        let slice_rows = count.div_ceil(bytes.div_ceil(group_bytes).max(1));
        for start in (0..count).step_by(slice_rows) {
            let slice = rows.slice(start, slice_rows.min(count - start));
            self.filling.push(slice, bytes * slice_rows / count)?;
            if self.filling.is_full(group_bytes.min(target.buffer_bytes)) {
                self.full.push(take(&mut self.filling));
            }
        }
        Ok(())
    }

    pub fn has_full_group(&self) -> bool {
        !self.full.is_empty()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.filling.bytes
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && !self.has_new_rows()
    }

    pub fn has_new_rows(&self) -> bool {
        self.is_open() || !self.filling.batches.is_empty() || !self.ended.is_empty()
    }

    pub fn has_ended_file(&self) -> bool {
        !self.ended.is_empty()
    }

    pub fn open_piece(&mut self, target: &Target) -> Result<()> {
        let (serial, mut output) = target.folder.create_piece()?;
        self.open = Some(match target.layout.format {
            Format::Parquet => Encoder::Parquet(Box::new(ParquetFile::new(output, target.schema.clone()))),
            Format::Csv if self.pieces.is_empty() => {
                output.write_all(&target.layout.csv.header(&target.schema))?;
                Encoder::Text(output, 0)
            }
            Format::Csv | Format::Json => Encoder::Text(output, 0),
        });
        self.pieces.push(serial);
        Ok(())
    }

    fn room(&self, target: &Target) -> usize {
        target.layout.file_bytes.saturating_sub(self.bytes + self.open.as_ref().map_or(0, Encoder::bytes))
    }

    /// As many are encoded at once as the file has room for, going by their size in memory.
    pub fn write_full_groups(&mut self, target: &Target) -> Result<()> {
        while self.has_full_group() {
            if !self.is_open() {
                self.open_piece(target)?;
            }
            let (room, mut bytes) = (self.room(target), 0);
            let fits = |group: &&Group| {
                bytes += group.bytes;
                bytes <= room
            };
            let count = self.full.iter().take_while(fits).count().max(1);
            let groups: Vec<_> = self.full.drain(..count).collect();
            self.open.as_mut().map(|encoder| encoder.write(&groups, target)).transpose()?;
            if self.room(target) == 0 {
                self.store_open(target)?;
            }
        }
        Ok(())
    }

    /// Leaves no row in memory.
    pub fn close_piece(&mut self, target: &Target) -> Result<()> {
        self.full.extend(Some(take(&mut self.filling)).filter(|group| !group.batches.is_empty()));
        self.write_full_groups(target)?;
        self.store_open(target)
    }

    fn store_open(&mut self, target: &Target) -> Result<()> {
        let Some(encoder) = self.open.take() else { return Ok(()) };
        self.bytes += encoder.bytes();
        if self.room(target) == 0 || self.pieces.len() >= MOST_PIECES {
            self.end_file();
        }
        target.folder.store(match encoder {
            Encoder::Text(output, _) => output,
            Encoder::Parquet(file) => file.finish()?,
        })
    }

    fn end_file(&mut self) {
        self.ended.extend(Some(take(&mut self.pieces)).filter(|pieces| !pieces.is_empty()));
        (self.bytes, self.began_ms) = (0, None);
    }

    pub fn began_by(&mut self, time_ms: Option<i64>) {
        self.began_ms.get_or_insert(time_ms.unwrap_or(i64::MIN));
    }

    /// Either way, since the clock may be set back.
    pub fn is_old(&self, now_ms: i64, target: &Target) -> bool {
        self.began_ms.is_some_and(|began| u128::from(now_ms.abs_diff(began)) >= target.layout.rollover.as_millis())
    }

    /// Its files for a checkpoint. `ends` ends the growing one too.
    pub fn seal(&mut self, folder: &str, ends: bool) -> Vec<SealedFile> {
        if ends {
            self.end_file();
        }
        let file = |pieces, is_ended| SealedFile { folder: folder.to_owned(), pieces, is_ended };
        let growing = (!self.pieces.is_empty()).then(|| file(self.pieces.clone(), false));
        self.ended.drain(..).map(|pieces| file(pieces, true)).chain(growing).collect()
    }
}
