//! The file that makes a checkpoint: a header line with the format version and a checksum, then JSON.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::envelope;

const KIND: &str = "checkpoint";
/// Covers the manifest, the job's record in it, and every key and value in the store.
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub sequence: u64,
    /// Drawn by each run, so that no two write the same manifest.
    pub author: String,
    pub files: Vec<StoredFile>,
    pub job: serde_json::Value,
}

/// One file of the database.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    pub name: String,
    pub object: String,
    pub bytes: u64,
    pub xxh3: u64,
}

impl Manifest {
    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok(envelope::seal(KIND, VERSION, &serde_json::to_string_pretty(self)?))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let manifest: Self = serde_json::from_str(envelope::open(KIND, VERSION, bytes)?)?;
        let plain = |name: &str| std::path::Path::new(name).file_name().is_some_and(|last| last == name);
        ensure!(manifest.files.iter().all(|file| plain(&file.name)), "it names a file outside its folder");
        Ok(manifest)
    }
}
