//! What a checkpoint records of a sink's hidden files, and how they are shown.

use std::fs::File;
use std::io::{Seek, Write};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use futures::future::try_join_all;
use itertools::Itertools;
use object_store::{GetResultPayload, ObjectStoreExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, Output, Storing, piece_name, stem, wait};
use super::parquet;
use crate::files::Format;
use crate::storage::{Location, block_on};

const FETCHED_AT_ONCE: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct SealedFile {
    /// Below the sink's, with its closing `/`.
    pub folder: String,
    pub pieces: Vec<u64>,
    /// Otherwise the run adds more pieces.
    pub is_ended: bool,
}

/// The files of one sink that a checkpoint commits.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed {
    /// An absolute path, or a URL.
    pub folder: String,
    job: u64,
    format: Format,
    pub(super) files: Vec<SealedFile>,
}

/// A record whose pieces may still be on their way. They are made durable before the checkpoint
/// that names them is stored, and shown after.
pub struct Seal {
    pub record: Sealed,
    location: Location,
    storing: Vec<Storing>,
}

impl Seal {
    pub(super) fn new(folder: &Folder, format: Format, files: Vec<SealedFile>) -> Result<Self> {
        let record = Sealed { folder: folder.location.absolute()?, job: folder.writer.job, format, files };
        Ok(Self { record, location: folder.location.clone(), storing: folder.storing.lock().drain(..).collect() })
    }

    pub fn make_durable(&mut self) -> Result<()> {
        let mut durable = || {
            self.storing.drain(..).try_for_each(wait)?;
            anyhow::Ok(self.location.local().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?)
        };
        durable().with_context(|| format!("cannot write to {}", self.location))
    }

    /// Shows the files that have ended.
    pub fn show(&self) -> Result<()> {
        self.show_in(&self.location)
    }

    /// The same, in another folder of the same store.
    pub fn show_in(&self, folder: &Location) -> Result<()> {
        let ended = self.record.files.par_iter().filter(|file| file.is_ended);
        ended.try_for_each(|file| self.record.show(&self.location, file, folder))
    }
}

fn is_missing(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(object_store::Error::NotFound { .. }))
}

impl Sealed {
    /// After a crash every file ends, so the next run may write elsewhere and in another way.
    pub fn recover(&self, location: &Location) -> Result<()> {
        self.files.par_iter().try_for_each(|file| match self.show(location, file, location) {
            Err(error) if is_missing(&error) && self.was_shown(location, file)? => Ok(()),
            other => other,
        })
    }

    /// Without its first piece it was, and may have been moved on since. A power cut can bring that piece back.
    fn was_shown(&self, location: &Location, file: &SealedFile) -> Result<bool> {
        let (_, path, pieces) = self.parts(location, file)?;
        Ok(!pieces[0].exists()? || location.join(&path)?.exists()?)
    }

    /// For each of its files, whether it has ended.
    pub fn endings(&self) -> impl Iterator<Item = bool> {
        self.files.iter().map(|file| file.is_ended)
    }

    fn piece(&self, location: &Location, serial: u64) -> Result<Location> {
        location.join(&piece_name(self.job, serial))
    }

    /// The file's name, its path below the sink's folder, and its pieces.
    fn parts(&self, location: &Location, file: &SealedFile) -> Result<(String, String, Vec<Location>)> {
        let name = stem(self.job, *file.pieces.first().context("the checkpoint names a file with no pieces")?);
        let path = format!("{}{name}.{}", file.folder, self.format.extension());
        Ok((name, path, file.pieces.iter().map(|&serial| self.piece(location, serial)).try_collect()?))
    }

    /// Makes the file in another folder, and leaves its pieces. `None` if it has been shown.
    pub(super) fn copy(&self, location: &Location, file: &SealedFile, into: &Location) -> Result<Option<Location>> {
        let (_, path, pieces) = self.parts(location, file)?;
        let copy = into.join(&path)?;
        match self.join(&pieces, &copy) {
            Err(error) if is_missing(&error) => Ok(None),
            joined => joined.map(|()| Some(copy)),
        }
    }

    fn show(&self, location: &Location, file: &SealedFile, folder: &Location) -> Result<()> {
        let (name, path, pieces) = self.parts(location, file)?;
        let shown = folder.join(&path)?;
        let rename = |from: &Location| block_on(location.store.rename(&from.path, &shown.path));
        let show = || {
            if let [whole] = &pieces[..] {
                return Ok(rename(whole)?);
            }
            // An object appears whole, but a file as it is written.
            if location.local().is_some() {
                // Named like a piece, so that what a crash leaves of it is removed.
                let joined = location.join(&format!(".{name}.{}.unfinished", uuid::Uuid::new_v4().simple()))?;
                self.join(&pieces, &joined)?;
                rename(&joined)?;
            } else {
                self.join(&pieces, &shown)?;
            }
            // The first goes first, which tells recovery that the others are not needed.
            location.remove([pieces[0].path.clone()])?;
            location.remove(pieces[1..].iter().map(|piece| piece.path.clone()))
        };
        show().with_context(|| format!("cannot commit {shown}"))
    }

    fn join(&self, pieces: &[Location], into: &Location) -> Result<()> {
        let fetch_some = |pieces: &[Location]| block_on(try_join_all(pieces.iter().map(fetch)));
        let mut files = pieces.chunks(FETCHED_AT_ONCE).map(fetch_some).flatten_ok();
        let first = files.next().context("there are no pieces")??;
        let mut output = Output::create(into)?;
        if self.format == Format::Parquet {
            output = parquet::join(first, files, output)?;
        } else {
            for file in [Ok(first)].into_iter().chain(files) {
                std::io::copy(&mut std::io::BufReader::with_capacity(1 << 20, file?), &mut output)?;
            }
        }
        wait(output.close())
    }
}

/// An object goes through a temporary file, since pieces can be larger than the memory budget.
async fn fetch(piece: &Location) -> Result<File> {
    match piece.store.get(&piece.path).await?.payload {
        GetResultPayload::File(file, _) => Ok(file),
        GetResultPayload::Stream(mut parts) => {
            let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
            while let Some(part) = parts.try_next().await? {
                file.write_all(&part)?;
            }
            file.rewind()?;
            Ok(file)
        }
    }
}
