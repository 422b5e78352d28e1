//! The file that makes a checkpoint: a header line with the format version and a checksum, then JSON.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &str = "samestream-checkpoint";
/// Covers the manifest, the job's record in it, and every key and value in the store.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub sequence: u64,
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
        let body = serde_json::to_string_pretty(self)?;
        Ok(format!("{MAGIC} {VERSION} {:016x}\n{body}", xxh3_64(body.as_bytes())).into_bytes())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (header, body) = str::from_utf8(bytes)?.split_once('\n').context("it is cut short")?;
        let [MAGIC, version, checksum] = header.split(' ').collect::<Vec<_>>()[..] else {
            bail!("it is not a samestream checkpoint");
        };
        ensure!(
            version.parse() == Ok(VERSION),
            "it has format version {version} and this release reads version {VERSION}: upgrade samestream"
        );
        ensure!(u64::from_str_radix(checksum, 16) == Ok(xxh3_64(body.as_bytes())), "its checksum does not match");
        let manifest: Self = serde_json::from_str(body)?;
        let plain = |name: &str| std::path::Path::new(name).file_name().is_some_and(|last| last == name);
        ensure!(manifest.files.iter().all(|file| plain(&file.name)), "it names a file outside its folder");
        Ok(manifest)
    }
}
