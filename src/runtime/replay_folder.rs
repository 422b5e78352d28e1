//! The folder that a replay writes, and the rules that keep it from harming anything else.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};
use samestream_connectors::sink::is_result_file;
use samestream_connectors::storage::{Location, block_on};

use super::lock::Lock;
use super::scratch::Scratch;

/// Says which replay made the folder. On a disk it is also the lock.
const MARKER: &str = "_REPLAY";
const SUCCESS: &str = "_SUCCESS";
const WORK: &str = "_work";

pub struct ReplayFolder {
    location: Location,
    /// Marks the files as this replay's.
    pub writer: u64,
    /// For state that does not fit in memory.
    pub scratch: Scratch,
    _lock: Option<Lock>,
}

fn marker_text(writer: u64) -> String {
    format!("samestream-replay 1 {writer:016x}\n")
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
            let (old, writer) = (old_results(location, &top.common_prefixes)?, uuid::Uuid::new_v4().as_u64_pair().1);
            match &mut lock {
                Some(Lock { file }) => file.set_len(0).and_then(|()| file.write_all(marker_text(writer).as_bytes()))?,
                None => drop(block_on(marker.store.put(&marker.path, marker_text(writer).into()))?),
            }
            location.remove([success.path])?;
            location.remove(old.iter().cloned())?;
            remove_emptied_folders(location, &old);
            Ok(Self { location: location.clone(), writer, scratch: Scratch::beside(location, WORK)?, _lock: lock })
        };
        claim().with_context(|| format!("cannot replay into {location}"))
    }

    /// An object store has no locks, so there the later of two replays wins.
    pub fn check_claim(&self) -> Result<()> {
        let Location { store, path, .. } = self.location.join(MARKER)?;
        let text = block_on(async { store.get(&path).await?.bytes().await })?;
        ensure!(text == marker_text(self.writer), "another replay has taken over {}", self.location);
        Ok(())
    }

    /// Marks the results as whole. A job that only printed leaves no folder behind.
    pub fn finish(self, has_files: bool) -> Result<()> {
        let Self { location, scratch, _lock, .. } = self;
        drop(scratch);
        let finish = || {
            let top = block_on(location.store.list_with_delimiter(Some(&location.path)))?;
            if has_files || top.objects.len() + top.common_prefixes.len() > 1 {
                return anyhow::Ok(block_on(location.store.put(&location.join(SUCCESS)?.path, "".into())).map(drop)?);
            }
            location.remove([location.join(MARKER)?.path])?;
            let _ = location.local().map(std::fs::remove_dir);
            Ok(())
        };
        finish().with_context(|| format!("cannot write to {location}"))
    }
}

/// The files in each sink's folder. Other files that lie beside those folders are left alone.
fn old_results(location: &Location, folders: &[ObjectPath]) -> Result<Vec<ObjectPath>> {
    let mut old = Vec::new();
    for folder in folders.iter().filter(|folder| folder.filename() != Some(WORK)) {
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
