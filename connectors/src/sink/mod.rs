//! What every sink looks like to the driver.

mod file;
mod parquet;
mod print;

use std::path::PathBuf;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::files::Format;
use crate::options::{OptionError, Options};
pub use file::{FileSink, is_result_file};
pub use print::Print;

/// The last column of a batch of changes: 1 adds the row, and -1 takes an equal one back.
pub const WEIGHT: &str = "$weight";

pub trait Sink: Send {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()>;

    /// Ends the output that a checkpoint covers. `last` says that none will follow.
    fn seal(&mut self, _last: bool) -> Result<Option<Sealed>> {
        Ok(None)
    }
}

/// A finished file under a hidden name. It is made durable before the checkpoint that names it, and
/// shown after, again on recovery if need be.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed {
    hidden: PathBuf,
    shown: PathBuf,
}

impl Sealed {
    pub fn make_durable(&self) -> Result<()> {
        std::fs::File::open(&self.hidden)
            .and_then(|file| file.sync_all())
            .with_context(|| format!("cannot write {}", self.hidden.display()))?;
        self.sync_folder()
    }

    /// A file that is no longer hidden was shown before, and may have been moved on since.
    pub fn show(&self) -> Result<()> {
        match std::fs::rename(&self.hidden, &self.shown) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            renamed => renamed
                .with_context(|| format!("cannot commit {}", self.shown.display()))
                .and_then(|()| self.sync_folder()),
        }
    }

    fn sync_folder(&self) -> Result<()> {
        Ok(self.shown.parent().map_or(Ok(()), |folder| std::fs::File::open(folder)?.sync_all())?)
    }
}

pub struct Blackhole;

impl Sink for Blackhole {
    fn write(&mut self, _: Vec<RecordBatch>) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkKind {
    Files(Format),
    Print,
    Blackhole,
}

impl SinkKind {
    /// Checks the connector's options.
    pub fn of(options: &Options) -> Result<Self, OptionError> {
        options.require("connector")?;
        let files = Self::Files(Format::of(options)?.unwrap_or(Format::Parquet));
        let kind = options
            .choice("connector", &[("filesystem", files), ("print", Self::Print), ("blackhole", Self::Blackhole)])?
            .unwrap_or(files);
        let known: &[&str] = if kind == files { &["connector", "path", "format"] } else { &["connector"] };
        options.allow(known, &format!("a {} sink", options.required("connector")?))?;
        if kind == files {
            options.require("path")?;
        }
        Ok(kind)
    }
}
