//! Keeps a second process off a local folder.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Result, bail};

/// Held until it is dropped or the process dies.
pub struct Lock {
    pub file: File,
}

fn open(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).read(true).open(path)
}

impl Lock {
    /// For a lock that others hold only for a moment.
    pub fn wait_for(path: &Path) -> Result<Self> {
        let file = open(path)?;
        Ok(file.lock().map(|()| Self { file })?)
    }

    pub fn take(path: &Path) -> Result<Self> {
        let file = open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another samestream process is using it"),
            other => Ok(other.map(|()| Self { file })?),
        }
    }
}

impl Drop for Lock {
    /// Closing the file is not enough: a child that another thread has forked shares it until its `exec`.
    fn drop(&mut self) {
        if let Err(error) = self.file.unlock() {
            tracing::warn!("cannot release a lock: {error}");
        }
    }
}
