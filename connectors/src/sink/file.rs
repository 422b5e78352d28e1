//! A folder of Parquet or JSON Lines files that shows only committed ones.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::parquet::ParquetFile;
use super::{Sealed, Sink};
use crate::files::Format;
use crate::json::encode_rows;

/// Whether a file sink made this file, committed or not.
pub fn is_result_file(path: &Path) -> bool {
    writer_of(path).is_some()
}

/// The writer in `[.]part-WRITER-UNIQUE.EXTENSION`, and whether the file is still hidden.
fn writer_of(path: &Path) -> Option<(&str, bool)> {
    let name = path.file_name()?.to_str()?;
    let (writer, unique) = name.trim_start_matches('.').strip_prefix("part-")?.split('.').next()?.split_once('-')?;
    let is_id = |id: &str| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id(writer) && is_id(unique)).then_some((writer, name.starts_with('.')))
}

enum Encoder {
    Json(File),
    Parquet(Box<ParquetFile>),
}

pub struct FileSink {
    folder: PathBuf,
    format: Format,
    schema: SchemaRef,
    writer: u64,
    buffer_bytes: usize,
    open: Option<(Sealed, Encoder)>,
    /// Whether the folder should get an empty file at the end, to show the result's columns.
    lacks_files: bool,
}

impl FileSink {
    /// `writer` tells this job's files from others'. Its unfinished files are removed, so those that
    /// a checkpoint names must have been shown first.
    pub fn open(folder: &Path, format: Format, schema: SchemaRef, writer: u64, buffer_bytes: usize) -> Result<Self> {
        ensure!(!folder.to_string_lossy().contains("://"), "only local folders can be written, and the path is a URL");
        let mut sink = Self {
            folder: std::path::absolute(folder)?,
            format,
            schema,
            writer,
            buffer_bytes,
            open: None,
            lacks_files: true,
        };
        if folder.exists() {
            for entry in folder.read_dir().with_context(|| sink.unwritable())? {
                let path = entry?.path();
                match writer_of(&path).map(|(id, hidden)| (id == format!("{writer:016x}"), hidden)) {
                    Some((true, true)) => std::fs::remove_file(&path)?,
                    Some((true, false)) => sink.lacks_files = false,
                    Some((false, false)) => anyhow::bail!(
                        "{} holds the results of a run with other state, which this one would repeat: resume with that run's --state, or move them away",
                        folder.display()
                    ),
                    _ => {}
                }
            }
        }
        Ok(sink)
    }

    /// Makes the folder now, so that a path that cannot be written fails before any work.
    pub fn create_folder(self) -> Result<Self> {
        std::fs::create_dir_all(&self.folder).with_context(|| self.unwritable())?;
        Ok(self)
    }

    fn unwritable(&self) -> String {
        format!("cannot write to {}", self.folder.display())
    }

    fn encoder(&mut self) -> Result<&mut Encoder> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                // The time comes first, so that names sort in the order they were written.
                let unique = (chrono::Utc::now().timestamp_millis() as u64) << 20
                    | uuid::Uuid::new_v4().as_u64_pair().1 & 0xf_ffff;
                let name = format!("part-{:016x}-{unique:016x}", self.writer);
                let names = Sealed {
                    hidden: self.folder.join(format!(".{name}.unfinished")),
                    shown: self.folder.join(format!("{name}.{}", self.format.extension())),
                };
                std::fs::create_dir_all(&self.folder)?;
                let file = File::create_new(&names.hidden)?;
                self.lacks_files = false;
                match self.format {
                    Format::Json => (names, Encoder::Json(file)),
                    Format::Parquet => (
                        names,
                        Encoder::Parquet(Box::new(ParquetFile::new(file, self.schema.clone(), self.buffer_bytes))),
                    ),
                }
            }
        };
        Ok(&mut self.open.insert(open).1)
    }

    fn append(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        match self.encoder()? {
            Encoder::Parquet(file) => file.write(batches),
            Encoder::Json(file) => batches.chunks(4 * rayon::current_num_threads()).try_for_each(|batches| {
                let texts = batches.par_iter().map(encode_rows).collect::<Result<Vec<_>>>()?;
                Ok(texts.iter().try_for_each(|text| file.write_all(text))?)
            }),
        }
    }
}

impl Sink for FileSink {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        if batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(());
        }
        self.append(batches).with_context(|| self.unwritable())
    }

    fn seal(&mut self, last: bool) -> Result<Option<Sealed>> {
        if last && self.lacks_files {
            self.append(Vec::new()).with_context(|| self.unwritable())?;
        }
        let Some((names, encoder)) = self.open.take() else { return Ok(None) };
        if let Encoder::Parquet(file) = encoder {
            file.finish().with_context(|| self.unwritable())?;
        }
        Ok(Some(names))
    }
}
