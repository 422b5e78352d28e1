//! Local space that a run works in and no later run needs.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use samestream_connectors::storage::Location;

use super::lock::Lock;

const TEMPORARY: &str = "samestream-work-";
const LOCK: &str = "lock";

pub fn clear(folder: &Path) -> Result<()> {
    if folder.exists() {
        std::fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}

/// A folder that starts empty, and is removed when this is dropped.
pub struct Scratch {
    path: PathBuf,
    _lock: Option<Lock>,
}

impl Scratch {
    /// Under `name` in a local folder, whose lock the caller holds. For a URL, in `TMPDIR`.
    pub fn beside(location: &Location, name: &str) -> Result<Self> {
        let Some(folder) = location.local() else {
            return Self::temporary().context("cannot make a working folder in TMPDIR");
        };
        clear(&folder.join(name))?;
        Ok(Self { path: folder.join(name), _lock: None })
    }

    pub fn temporary() -> Result<Self> {
        Self::under(&std::env::temp_dir())
    }

    /// In a folder that other runs may share.
    pub fn under(parent: &Path) -> Result<Self> {
        // A folder whose lock is free was left by a crash.
        for entry in parent.read_dir()?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY)
                && File::open(entry.path().join(LOCK)).is_ok_and(|file| file.try_lock().is_ok())
            {
                let _ = clear(&entry.path());
            }
        }
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(TEMPORARY).permissions(private).tempdir_in(parent)?.keep();
        // It gets its name only once it is held.
        let held = Lock::take(&path.join("new"))?;
        std::fs::rename(path.join("new"), path.join(LOCK))?;
        Ok(Self { path, _lock: Some(held) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = clear(&self.path) {
            tracing::warn!("{error:#}");
        }
    }
}
