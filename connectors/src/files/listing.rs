//! Finds the files that a path or URL means.

use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::ObjectStoreExt;
use xxhash_rust::xxh3::Xxh3;

use super::file::{FileInfo, Listed, Place};
use super::remote::Object;
use crate::options::Variables;
use crate::storage::{Location, block_on, is_url};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Names that start with `.` or `_` are markers and unfinished work, as they are to Spark.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

/// A file, a folder or a glob.
pub struct Root {
    pub text: String,
    /// For a URL, its part before any wildcard.
    remote: Option<Location>,
}

impl Root {
    pub fn new(text: &str, variables: &Variables) -> Result<Self> {
        let mut root = Self { text: text.strip_prefix("file://").unwrap_or(text).to_owned(), remote: None };
        root.remote = is_url(&root.text).then(|| Location::parse(root.fixed(), variables)).transpose()?;
        Ok(root)
    }

    /// The folders before the first wildcard.
    fn fixed(&self) -> &str {
        let end = self.text.find(WILDCARDS).map(|wildcard| self.text[..wildcard].rfind('/').unwrap_or(0));
        self.text[..end.unwrap_or(self.text.len())].trim_end_matches('/')
    }

    /// A file's name below the root, which stays the same when the root moves.
    pub fn relative<'a>(&self, file: &'a FileInfo) -> &'a str {
        file.name.strip_prefix(self.fixed()).unwrap_or(&file.name).trim_start_matches('/')
    }

    /// In the order of their names.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let mut files = match &self.remote {
            Some(location) => self.list_objects(location).with_context(|| format!("cannot list {}", self.text))?,
            None => self.list_local()?,
        };
        files.sort_by(|left, right| Path::new(&*left.name).cmp(Path::new(&*right.name)));
        Ok(files)
    }

    pub fn list_some(&self) -> Result<Vec<Listed>> {
        Some(self.list()?).filter(|files| !files.is_empty()).with_context(|| format!("no file matches {}", self.text))
    }

    fn list_objects(&self, Location { store, path, .. }: &Location) -> Result<Vec<Listed>> {
        let wild = self.text[self.fixed().len()..].trim_matches('/');
        let pattern = Pattern::new(wild).context("it is not a valid pattern")?;
        let by_folder = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut objects: Vec<_> = block_on(store.list(Some(path)).try_collect())?;
        if objects.is_empty() && wild.is_empty() && !path.is_root() {
            match block_on(store.head(path)) {
                Err(object_store::Error::NotFound { .. }) => {}
                single => objects.push(single?),
            }
        }
        let listed = objects.into_iter().filter_map(|meta| {
            let below = meta.location.as_ref().strip_prefix(path.as_ref())?.trim_start_matches('/');
            let mut parts = Path::new(below).ancestors();
            let matched = wild.is_empty() || parts.clone().any(|part| pattern.matches_path_with(part, by_folder));
            let name = format!("{}/{below}", self.fixed()).trim_end_matches('/').into();
            // Some tools mark folders with empty objects.
            (matched && meta.size > 0 && !parts.any(is_hidden)).then_some(())?;
            let (bytes, modified) = (meta.size, meta.last_modified.into());
            Some(Arc::new(FileInfo {
                name,
                bytes,
                modified,
                place: Place::Remote(Object { store: store.clone(), meta }),
            }))
        });
        Ok(listed.collect())
    }

    fn list_local(&self) -> Result<Vec<Listed>> {
        let text = &self.text;
        let mut pending = vec![PathBuf::from(text)];
        if !pending[0].exists() {
            ensure!(text.contains(WILDCARDS), "no file matches {text}");
            let found = glob::glob(text).with_context(|| format!("{text} is not a valid pattern"))?;
            pending = found.collect::<Result<_, _>>()?;
            // Only what the pattern's wildcards matched can be hidden.
            let fixed = Path::new(self.fixed());
            let fixed = fixed.strip_prefix(".").unwrap_or(fixed);
            pending.retain(|found| {
                !found.strip_prefix(".").unwrap_or(found).ancestors().take_while(|part| *part != fixed).any(is_hidden)
            });
        }
        let (mut files, mut visited) = (Vec::new(), std::collections::HashSet::new());
        while let Some(path) = pending.pop() {
            let unreadable = || format!("cannot read {}", path.display());
            let (metadata, real) = match path.metadata().and_then(|metadata| Ok((metadata, path.canonicalize()?))) {
                // It was moved since its folder was read.
                Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => continue,
                found => found.with_context(unreadable)?,
            };
            // Links and overlapping matches must not count a file twice.
            if !visited.insert(real) {
                continue;
            }
            if metadata.is_dir() {
                for entry in path.read_dir().with_context(unreadable)? {
                    pending.extend(Some(entry?.path()).filter(|path| !is_hidden(path)));
                }
                continue;
            }
            ensure!(
                metadata.is_file(),
                "{} is not a regular file: read a pipe with the stdin connector",
                path.display()
            );
            let (name, bytes, modified) = (path.to_string_lossy().into(), metadata.len(), metadata.modified()?);
            files.push(Arc::new(FileInfo { name, bytes, modified, place: Place::Local(path) }));
        }
        Ok(files)
    }
}

/// The same for a copy of the files in another folder.
pub fn digest(files: &[Listed]) -> Result<u64> {
    let mut digest = Xxh3::new();
    for file in files {
        digest.update(file.file_name().as_bytes());
        digest.update(&file.bytes.to_le_bytes());
        if let Place::Remote(object) = &file.place {
            digest.update(object.meta.e_tag.as_deref().unwrap_or_default().as_bytes());
            continue;
        }
        let opened = file.open_local().with_context(|| file.unreadable())?;
        let mut end = vec![0; file.bytes.min(4096) as usize];
        for offset in [0, file.bytes - end.len() as u64] {
            opened.read_exact_at(&mut end, offset).with_context(|| file.unreadable())?;
            digest.update(&end);
        }
    }
    Ok(digest.digest())
}
