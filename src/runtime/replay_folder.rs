//! The folder that a replay writes, and the rules that keep it from harming anything else.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use samestream_connectors::sink::is_result_file;

use super::live::clear;
use super::lock::Lock;

/// Says that a replay made the folder. It is also the lock.
const MARKER: &str = "_REPLAY";
const MARKER_TEXT: &str = "samestream-replay 1\n";
const SUCCESS: &str = "_SUCCESS";
const WORK: &str = "_work";

pub struct ReplayFolder {
    path: PathBuf,
    _lock: Lock,
}

impl ReplayFolder {
    /// Takes an empty folder, one with an unfinished replay, or with `overwrite` a finished one.
    pub fn claim(path: &Path, overwrite: bool) -> Result<Self> {
        let claim = || {
            std::fs::create_dir_all(path)?;
            let is_ours = path.join(MARKER).exists();
            ensure!(
                is_ours || path.read_dir()?.next().is_none(),
                "it holds files that no replay wrote; choose an empty --out"
            );
            let mut marker = Lock::take(&path.join(MARKER))?;
            ensure!(
                overwrite || !path.join(SUCCESS).exists(),
                "it holds the results of an earlier replay; pass --overwrite to replace them"
            );
            // Listed first, so that a refusal leaves everything as it was.
            let old = if is_ours { old_results(path)? } else { Vec::new() };
            for file in [path.join(SUCCESS)].iter().filter(|success| success.exists()).chain(&old) {
                if file.is_dir() { std::fs::remove_dir(file) } else { std::fs::remove_file(file) }?;
            }
            clear(&path.join(WORK))?;
            marker.file.set_len(0)?;
            marker.file.write_all(MARKER_TEXT.as_bytes())?;
            Ok(Self { path: path.to_owned(), _lock: marker })
        };
        claim().with_context(|| format!("cannot replay into {}", path.display()))
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// For state that does not fit in memory.
    pub fn work(&self) -> PathBuf {
        self.join(WORK)
    }

    /// Marks the results as whole. A job that only printed leaves no folder behind.
    pub fn finish(&self, has_files: bool) -> Result<()> {
        clear(&self.work())?;
        let finished = match has_files || self.path.read_dir()?.count() > 1 {
            true => File::create(self.join(SUCCESS)).map(drop),
            false => std::fs::remove_file(self.join(MARKER)).map(|()| drop(std::fs::remove_dir(&self.path))),
        };
        finished.with_context(|| format!("cannot write to {}", self.path.display()))
    }
}

impl Drop for ReplayFolder {
    fn drop(&mut self) {
        if let Err(error) = clear(&self.work()) {
            tracing::warn!("{error:#}");
        }
    }
}

/// Each sink's files and then its folder. Other files that lie beside those folders are left alone.
fn old_results(path: &Path) -> Result<Vec<PathBuf>> {
    let mut old = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() || entry.file_name() == WORK {
            continue;
        }
        let files = entry.path().read_dir()?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        if files.iter().any(|file| is_result_file(file)) {
            if let Some(foreign) = files.iter().find(|file| !is_result_file(file)) {
                anyhow::bail!("no replay wrote {}, which lies among the results; move it away", foreign.display());
            }
            old.extend(files.into_iter().chain([entry.path()]));
        }
    }
    Ok(old)
}
