//! Finds the files that a path means.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3;

use super::Format;

#[derive(Clone)]
pub struct Listed {
    pub path: Arc<Path>,
    pub bytes: u64,
    pub format: Format,
}

impl Listed {
    pub fn open(&self) -> Result<File> {
        File::open(&self.path).with_context(|| self.unreadable())
    }

    pub fn unreadable(&self) -> String {
        format!("cannot read {}", self.path.display())
    }
}

/// Names that start with `.` or `_` are markers and unfinished work, as they are to Spark.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

pub fn list(path: &Path, declared: Option<Format>) -> Result<Vec<Listed>> {
    let text = path.to_string_lossy();
    ensure!(!text.contains("://"), "only local files can be read, and the path is a URL");
    let mut pending = vec![path.to_owned()];
    if !path.exists() {
        pending =
            glob::glob(&text).with_context(|| format!("{text} is not a valid pattern"))?.collect::<Result<_, _>>()?;
        // Only what the pattern's wildcards matched can be hidden.
        let fixed = path
            .components()
            .take_while(|part| !part.as_os_str().to_string_lossy().contains(['*', '?', '[']))
            .collect::<std::path::PathBuf>();
        let fixed = fixed.strip_prefix(".").unwrap_or(&fixed);
        pending.retain(|found| {
            !found.strip_prefix(".").unwrap_or(found).ancestors().take_while(|part| *part != fixed).any(is_hidden)
        });
    }
    let (mut files, mut visited) = (Vec::new(), std::collections::HashSet::new());
    while let Some(path) = pending.pop() {
        let unreadable = || format!("cannot read {}", path.display());
        let metadata = path.metadata().with_context(unreadable)?;
        // Links and overlapping matches must not count a file twice.
        if !visited.insert(path.canonicalize().with_context(unreadable)?) {
            continue;
        }
        if metadata.is_dir() {
            for entry in path.read_dir().with_context(unreadable)? {
                pending.extend(Some(entry?.path()).filter(|path| !is_hidden(path)));
            }
        } else {
            ensure!(
                metadata.is_file(),
                "{} is not a regular file: read a pipe with the stdin connector",
                path.display()
            );
            files.push(Listed { format: Format::of_file(&path, declared)?, bytes: metadata.len(), path: path.into() });
        }
    }
    ensure!(!files.is_empty(), "no file matches {text}");
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(files)
}

/// The same for a copy of the files in another place.
pub fn digest(files: &[Listed]) -> Result<u64> {
    let mut digest = Xxh3::new();
    for file in files {
        digest.update(file.path.file_name().unwrap_or_default().as_encoded_bytes());
        digest.update(&file.bytes.to_le_bytes());
        let (opened, mut end) = (file.open()?, vec![0; file.bytes.min(4096) as usize]);
        for offset in [0, file.bytes - end.len() as u64] {
            opened.read_exact_at(&mut end, offset).with_context(|| file.unreadable())?;
            digest.update(&end);
        }
    }
    Ok(digest.digest())
}
