//! Copies of files, stored under a hash of their bytes, and read under the names of their originals.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use xxhash_rust::xxh3::Xxh3;

use super::FileSet;
use super::file::{FileInfo, Place};
use super::remote::Object;
use crate::storage::{Location, block_on};

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct FileCopy {
    name: String,
    hash: String,
}

/// Hands over a file's bytes part by part, and returns their hash.
fn pour(mut bytes: impl Read, mut into: impl FnMut(&[u8]) -> io::Result<()>) -> Result<String> {
    let (mut hash, mut buffer) = (Xxh3::new(), vec![0; BUFFER_BYTES]);
    loop {
        let count = bytes.read(&mut buffer)?;
        if count == 0 {
            return Ok(format!("{:032x}", hash.digest128()));
        }
        hash.update(&buffer[..count]);
        into(&buffer[..count])?;
    }
}

impl FileCopy {
    /// It goes through a temporary file, since its name is known only at its end.
    fn make(file: &FileInfo, folder: &Location) -> Result<Self> {
        let mut spool: File = tempfile::tempfile().context("cannot make a temporary file")?;
        let hash = pour(file.stored()?, |part| spool.write_all(part)).with_context(|| file.unreadable())?;
        let copy = folder.join(&hash)?;
        if !copy.exists()? {
            let mut upload = BufWriter::new(copy.store, copy.path);
            spool.rewind()?;
            pour(spool, |part| block_on(upload.write_all(part)))?;
            block_on(upload.shutdown())?;
        }
        Ok(Self { name: file.name.to_string(), hash })
    }

    fn open(&self, folder: &Location) -> Result<FileInfo> {
        let copy = folder.join(&self.hash)?;
        let open = || {
            let meta = block_on(copy.store.head(&copy.path))?;
            let (bytes, remote) = (meta.size, Place::Remote(Object { store: copy.store.clone(), meta }));
            let place = copy.local().map_or(remote, |path| Place::Local(path.into()));
            let file = FileInfo { name: self.name.as_str().into(), place, bytes, modified: SystemTime::UNIX_EPOCH };
            ensure!(pour(file.stored()?, |_| Ok(()))? == self.hash, "its checksum does not match");
            Ok(file)
        };
        open().with_context(|| format!("cannot use {copy}, the copy of {}", self.name))
    }
}

impl FileSet {
    /// Each copy is durable once this returns.
    pub fn copy_into(&self, folder: &Location) -> Result<Vec<FileCopy>> {
        let copy = |file: &Arc<FileInfo>| {
            FileCopy::make(file, folder).with_context(|| format!("cannot copy {} to {folder}", file.name))
        };
        self.0.iter().map(copy).collect()
    }

    /// Checks each against its hash.
    pub fn of_copies(copies: &[FileCopy], folder: &Location) -> Result<Self> {
        Ok(Self(copies.iter().map(|copy| copy.open(folder).map(Arc::new)).collect::<Result<_>>()?))
    }
}
