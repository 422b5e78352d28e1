//! Stored text under a header line that gives its kind, its format version and a checksum.

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

pub fn seal(kind: &str, version: u32, body: &str) -> Vec<u8> {
    format!("samestream-{kind} {version} {:016x}\n{body}", xxh3_64(body.as_bytes())).into_bytes()
}

pub fn open<'a>(kind: &str, version: u32, bytes: &'a [u8]) -> Result<&'a str> {
    let (header, body) = str::from_utf8(bytes)?.split_once('\n').context("it is cut short")?;
    let (found, checksum) = header
        .strip_prefix(&format!("samestream-{kind} "))
        .and_then(|rest| rest.split_once(' '))
        .with_context(|| format!("it is not a samestream {kind}"))?;
    ensure!(
        found.parse() == Ok(version),
        "it has format version {found} and this release reads version {version}: upgrade samestream"
    );
    ensure!(u64::from_str_radix(checksum, 16) == Ok(xxh3_64(body.as_bytes())), "its checksum does not match");
    Ok(body)
}
