//! The folder that a replay writes, and the rules that keep it from harming anything else.
//!
//! Sinks write under `_unfinished/`, and their folders are moved into place only once all are whole.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};
use rayon::prelude::*;
use samestream_connectors::sink::{Seal, is_result_file};
use samestream_connectors::storage::{Location, block_on};

use super::lock::Lock;
use super::scratch::{self, Scratch};

/// Says which replay made the folder. On a disk it is also the lock.
const MARKER: &str = "_REPLAY";
const SUCCESS: &str = "_SUCCESS";
const WORK: &str = "_work";
const UNFINISHED: &str = "_unfinished";

pub struct ReplayFolder {
    location: Location,
    /// Tells this process from another on the same folder.
    claim: u64,
    /// The results that it held when it was claimed.
    old: Vec<ObjectPath>,
    /// Whether it then held the work of a replay that did not finish.
    pub has_unfinished: bool,
    /// Where the sinks' folders are until the end.
    pub staging: Location,
    pub checkpoint: Location,
    /// For state that does not fit in memory.
    scratch: Scratch,
    _lock: Option<Lock>,
}

fn marker_text(claim: u64) -> String {
    format!("samestream-replay 1 {claim:016x}\n")
}

impl ReplayFolder {
    /// Takes an empty folder, one with an unfinished replay, or with `overwrite` a finished one.
    pub fn claim(location: &Location, overwrite: bool) -> Result<Self> {
        let claim = || {
            let (marker, success) = (location.join(MARKER)?, location.join(SUCCESS)?);
            let top = block_on(location.store.list_with_delimiter(Some(&location.path)))?;
            let has = |file: &Location| top.objects.iter().any(|object| object.location == file.path);
            // Consoles mark an empty folder with an object of its name.
            let is_empty = top.objects.iter().all(|object| object.location == location.path);
            ensure!(
                has(&marker) || (is_empty && top.common_prefixes.is_empty()),
                "it holds files that no replay wrote; choose an empty --out"
            );
            location.local().map(std::fs::create_dir_all).transpose()?;
            let mut lock = marker.local().map(Lock::take).transpose()?;
            ensure!(
                overwrite || !success.exists()?,
                "it holds the results of an earlier replay; pass --overwrite to replace them"
            );
            // Listed first, so that a refusal leaves everything as it was.
            let (old, claim) = (old_results(location, &top.common_prefixes)?, uuid::Uuid::new_v4().as_u64_pair().1);
            match &mut lock {
                Some(Lock { file }) => file.set_len(0).and_then(|()| file.write_all(marker_text(claim).as_bytes()))?,
                None => drop(block_on(marker.store.put(&marker.path, marker_text(claim).into()))?),
            }
            location.remove([success.path])?;
            Ok(Self {
                location: location.clone(),
                claim,
                old,
                has_unfinished: top.common_prefixes.iter().any(|folder| folder.filename() == Some(UNFINISHED)),
                staging: location.join(UNFINISHED)?.join("results")?,
                checkpoint: location.join(UNFINISHED)?.join("checkpoint")?,
                scratch: Scratch::beside(location, WORK)?,
                _lock: lock,
            })
        };
        claim().with_context(|| format!("cannot replay into {location}"))
    }

    pub fn database(&self) -> PathBuf {
        self.scratch.path().join("db")
    }

    pub fn snapshot(&self) -> PathBuf {
        self.scratch.path().join("snapshot")
    }

    /// Removes all that earlier replays wrote.
    pub fn clear(&self) -> Result<()> {
        let clear = || {
            if self.has_unfinished {
                remove_all(&self.location.join(UNFINISHED)?)?;
                scratch::clear(&self.database())?;
            }
            self.location.remove(self.old.iter().cloned())?;
            remove_emptied_folders(&self.location, &self.old);
            anyhow::Ok(())
        };
        clear().with_context(|| format!("cannot replay into {}", self.location))
    }

    /// Of the files that have ended, whether or not they have been moved.
    pub fn count_results(&self) -> Result<usize> {
        let staged = files_in(&self.staging)?;
        let moved = self.old.iter().map(|file| (file, &self.location));
        let ended = staged.iter().map(|file| (file, &self.staging)).chain(moved).filter(|(file, _)| !is_hidden(file));
        Ok(ended.map(|(file, root)| below(root, file)).unique().count())
    }

    /// An object store has no locks, so there the later of two replays wins.
    pub fn check_claim(&self) -> Result<()> {
        let Location { store, path, .. } = self.location.join(MARKER)?;
        let text = block_on(async { store.get(&path).await?.bytes().await })?;
        ensure!(text == marker_text(self.claim), "another replay has taken over {}", self.location);
        Ok(())
    }

    /// Objects move by being copied, so there the last files go straight to their place.
    fn show(&self, seal: &Seal) -> Result<()> {
        match seal.record.folder.strip_prefix(&self.staging.absolute()?) {
            Some(sink) if self.location.local().is_none() => seal.show_in(&self.location.join(sink)?),
            _ => seal.show(),
        }
    }

    /// On a disk, a sink's folder appears whole.
    fn move_results(&self) -> Result<()> {
        let Self { location, staging, .. } = self;
        if let Some((from, to)) = staging.local().filter(|staging| staging.exists()).zip(location.local()) {
            for sink in from.read_dir()?.map_ok(|entry| entry.file_name()).collect::<Result<Vec<_>, _>>()? {
                if !to.join(&sink).exists() {
                    std::fs::rename(from.join(&sink), to.join(&sink))?;
                }
            }
            File::open(to)?.sync_all()?;
        }
        files_in(staging)?
            .par_iter()
            .filter(|file| !is_hidden(file))
            .try_for_each(|file| Ok(block_on(location.store.rename(file, &location.join(below(staging, file))?.path))?))
    }

    /// Shows the last files, and marks the results as whole. A job that only printed leaves no folder behind.
    pub fn finish(self, seals: &[Seal]) -> Result<()> {
        seals.iter().try_for_each(|seal| self.show(seal))?;
        self.move_results().with_context(|| format!("cannot write to {}", self.location))?;
        let Self { location, scratch, _lock, .. } = self;
        drop(scratch);
        let finish = || {
            remove_all(&location.join(UNFINISHED)?)?;
            let top = block_on(location.store.list_with_delimiter(Some(&location.path)))?;
            if top.objects.len() + top.common_prefixes.len() > 1 {
                return anyhow::Ok(block_on(location.store.put(&location.join(SUCCESS)?.path, "".into())).map(drop)?);
            }
            location.remove([location.join(MARKER)?.path])?;
            let _ = location.local().map(std::fs::remove_dir);
            Ok(())
        };
        finish().with_context(|| format!("cannot write to {location}"))
    }
}

fn files_in(folder: &Location) -> Result<Vec<ObjectPath>> {
    Ok(block_on(folder.store.list(Some(&folder.path)).map_ok(|object| object.location).try_collect())?)
}

fn is_hidden(file: &ObjectPath) -> bool {
    file.filename().is_some_and(|name| name.starts_with('.'))
}

fn remove_all(folder: &Location) -> Result<()> {
    folder.local().map_or_else(|| folder.remove(files_in(folder)?), scratch::clear)
}

/// The files in each sink's folder. Other files that lie beside those folders are left alone.
fn old_results(location: &Location, folders: &[ObjectPath]) -> Result<Vec<ObjectPath>> {
    let mut old = Vec::new();
    for folder in folders.iter().filter(|folder| !matches!(folder.filename(), Some(WORK | UNFINISHED))) {
        let files: Vec<_> = block_on(location.store.list(Some(folder)).map_ok(|object| object.location).try_collect())?;
        let is_result = |file: &ObjectPath| file.filename().is_some_and(is_result_file);
        if files.iter().any(is_result) {
            if let Some(foreign) = files.iter().find(|file| !is_result(file)) {
                let name = below(location, foreign);
                anyhow::bail!("no replay wrote {location}/{name}, which lies among the results; move it away");
            }
            old.extend(files);
        }
    }
    Ok(old)
}

fn below<'a>(location: &Location, file: &'a ObjectPath) -> &'a str {
    file.as_ref()[location.path.as_ref().len()..].trim_start_matches('/')
}

fn remove_emptied_folders(location: &Location, files: &[ObjectPath]) {
    let Some(root) = location.local() else { return };
    let folders = files.iter().flat_map(|file| std::path::Path::new(below(location, file)).ancestors().skip(1));
    for folder in folders.filter(|folder| !folder.as_os_str().is_empty()).unique().sorted().rev() {
        // One that holds something else stays.
        let _ = std::fs::remove_dir(root.join(folder));
    }
}
