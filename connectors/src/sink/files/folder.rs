//! The names in a sink's folder, and the way that bytes get there.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;

use crate::storage::{Location, block_on, runtime};

const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;
/// Beyond so many closed pieces on their way to the disk or store, the sink waits.
const MOST_STORING: usize = 16;

/// Who makes files.
#[derive(Clone, Copy)]
pub struct Writer {
    /// The same for every run on one state.
    pub job: u64,
    /// Greater for each later run.
    pub epoch: u64,
}

/// A file or piece: `part-JOB-SERIAL`. A job's names sort in the order they were begun.
pub struct Name {
    pub job: u64,
    /// The run's epoch is its high half.
    pub serial: u64,
    is_piece: bool,
}

impl Name {
    pub fn parse(name: &str) -> Option<Self> {
        let (job, serial) = name.trim_start_matches('.').strip_prefix("part-")?.split('.').next()?.split_once('-')?;
        let number = |digits: &str| u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16);
        Some(Self { job: number(job)?, serial: number(serial)?, is_piece: name.starts_with('.') })
    }
}

/// Whether a file sink made a file of this name, committed or not.
pub fn is_result_file(name: &str) -> bool {
    Name::parse(name).is_some()
}

/// Pieces lie at the top of the folder, under names that readers pass over.
pub fn piece_name(job: u64, serial: u64) -> String {
    format!(".{}.unfinished", stem(job, serial))
}

pub fn stem(job: u64, serial: u64) -> String {
    format!("part-{job:016x}-{serial:016x}")
}

const SYNC_BYTES: usize = 16 << 20;

pub type Storing = JoinHandle<io::Result<()>>;

pub fn wait(storing: Storing) -> Result<()> {
    Ok(block_on(storing)??)
}

/// Goes to the disk while it is written, so that little is left to wait for when it closes.
pub struct LocalFile {
    file: Arc<File>,
    unsynced_bytes: usize,
    syncing: Option<Storing>,
}

impl LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced_bytes >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.syncing = Some(self.sync());
        }
        self.file.write(bytes).inspect(|written| self.unsynced_bytes += written)
    }

    /// A failure is reported to one sync alone, so each passes on that of the one before.
    fn sync(&mut self) -> Storing {
        let (file, earlier) = (self.file.clone(), self.syncing.take());
        self.unsynced_bytes = 0;
        runtime().spawn(async move {
            if let Some(earlier) = earlier {
                earlier.await??;
            }
            tokio::task::spawn_blocking(move || file.sync_all()).await?
        })
    }
}

pub enum Output {
    Local(LocalFile),
    Remote(Box<BufWriter>),
}

impl Output {
    pub fn create(location: &Location) -> Result<Self> {
        let Some(path) = location.local() else {
            let upload = BufWriter::with_capacity(location.store.clone(), location.path.clone(), PART_BYTES);
            return Ok(Self::Remote(Box::new(upload.with_max_concurrency(PARTS_AT_ONCE))));
        };
        path.parent().map(std::fs::create_dir_all).transpose()?;
        Ok(Self::Local(LocalFile { file: Arc::new(File::create(path)?), unsynced_bytes: 0, syncing: None }))
    }

    /// Makes it durable, in the background.
    pub fn close(self) -> Storing {
        match self {
            Self::Local(mut file) => file.sync(),
            Self::Remote(mut upload) => runtime().spawn(async move { upload.shutdown().await }),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Local(file) => file.write(bytes),
            Self::Remote(upload) => block_on(upload.write(bytes)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Folder {
    pub location: Location,
    pub writer: Writer,
    pieces: AtomicU32,
    pub storing: Mutex<VecDeque<Storing>>,
}

impl Folder {
    pub fn new(location: Location, writer: Writer) -> Self {
        Self { location, writer, pieces: AtomicU32::new(0), storing: Mutex::default() }
    }

    pub fn unwritable(&self) -> String {
        format!("cannot write to {}", self.location)
    }

    /// Removes the pieces of the job's earlier runs, and says whether they showed any file.
    pub fn take_over(&self) -> Result<bool> {
        let mut has_files = false;
        for object in block_on(self.sample()).with_context(|| self.unwritable())? {
            let Some(name) = object.location.filename().and_then(Name::parse) else { continue };
            let is_ours = name.job == self.writer.job;
            ensure!(
                is_ours || name.is_piece,
                "{} holds the results of a run with other state, which this one would repeat: resume with that run's --state, or move them away",
                self.location
            );
            // A later run may have taken the state over already, and its pieces must stay.
            if is_ours && name.is_piece && (name.serial >> 32) < self.writer.epoch {
                self.location.remove([object.location]).with_context(|| self.unwritable())?;
            }
            has_files |= !name.is_piece;
        }
        Ok(has_files)
    }

    /// The files at the top and in the last partition, since years of partitions are slow to list.
    async fn sample(&self) -> Result<Vec<ObjectMeta>> {
        let Location { store, path, .. } = &self.location;
        let mut top = store.list_with_delimiter(Some(path)).await?;
        let partitions =
            top.common_prefixes.iter().filter(|path| path.filename().is_some_and(|name| name.contains('=')));
        if let Some(last) = partitions.max() {
            top.objects.extend(store.list(Some(last)).try_collect::<Vec<_>>().await?);
        }
        Ok(top.objects)
    }

    pub fn probe(&self) -> Result<()> {
        let (serial, output) = self.create_piece()?;
        wait(output.close())?;
        let piece = self.location.join(&piece_name(self.writer.job, serial))?;
        Ok(block_on(piece.store.delete(&piece.path))?)
    }

    pub fn next_serial(&self) -> u64 {
        self.writer.epoch << 32 | u64::from(self.pieces.load(Relaxed))
    }

    pub fn create_piece(&self) -> Result<(u64, Output)> {
        let serial = self.writer.epoch << 32 | u64::from(self.pieces.fetch_add(1, Relaxed));
        Ok((serial, Output::create(&self.location.join(&piece_name(self.writer.job, serial))?)?))
    }

    pub fn store(&self, piece: Output) -> Result<()> {
        let mut storing = self.storing.lock();
        storing.push_back(piece.close());
        if storing.len() > MOST_STORING { storing.pop_front().map_or(Ok(()), wait) } else { Ok(()) }
    }
}
