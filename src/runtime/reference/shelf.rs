//! A folder of one table's versions. This file is the format.
//!
//! `files/` has the copies, `versions/` a list of copies for each version, and beside an archive `timelines/` says
//! from when each applies. Each run writes a timeline of its own and readers take the last run's, so a process that
//! has been taken over changes nothing.

use anyhow::{Context, Result};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};
use samestream_connectors::files::{FileCopy, FileSet};
use samestream_connectors::storage::{Location, block_on};
use samestream_state::envelope;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::Version;
use crate::graph::SourcePlan;

/// Readers of an archive pass over it.
const FOLDER: &str = "_reference";
const KIND: &str = "reference";
const VERSION: u32 = 1;

#[derive(Clone)]
pub struct Shelf {
    folder: Location,
    /// For messages.
    pub name: String,
}

impl Shelf {
    /// `parent` is a state or an archive.
    pub fn beside(parent: &Location, plan: &SourcePlan) -> Result<Self> {
        Ok(Self::at(parent.join(FOLDER)?.join(&plan.name.to_lowercase())?))
    }

    /// In the folder that another's `name` gives.
    pub fn at(folder: Location) -> Self {
        Self { name: folder.to_string(), folder }
    }

    /// Returns the version's id.
    pub fn add(&self, files: &FileSet) -> Result<u64> {
        let list = serde_json::to_string(&files.copy_into(&self.folder.join("files")?)?)?;
        let id = xxh3_64(list.as_bytes());
        self.write(&self.list_of(id)?, &list).map(|()| id)
    }

    pub fn files(&self, id: u64) -> Result<FileSet> {
        let copies: Vec<FileCopy> = self.read(&self.list_of(id)?)?;
        FileSet::of_copies(&copies, &self.folder.join("files")?)
    }

    /// Empty if no run has stored one.
    pub fn timeline(&self) -> Result<Vec<Version>> {
        self.timelines()?.last().map_or(Ok(Vec::new()), |last| self.read(last))
    }

    /// Stores a run's timeline, after copying from `source` the versions that this shelf lacks.
    pub fn publish(&self, versions: &[Version], source: &Self, epoch: u64) -> Result<()> {
        let known = self.timeline()?.into_iter().map(|version| version.id).counts();
        for id in versions.iter().map(|version| version.id).filter(|id| !known.contains_key(id)).unique() {
            self.add(&source.files(id)?)?;
        }
        self.write(&self.folder.join(&format!("timelines/{epoch:010}"))?.path, &serde_json::to_string(versions)?)?;
        // The one before stays for a replay that has just listed it.
        self.folder.remove(self.timelines()?.into_iter().rev().skip(2))
    }

    fn list_of(&self, id: u64) -> Result<ObjectPath> {
        Ok(self.folder.join(&format!("versions/{id:016x}"))?.path)
    }

    fn timelines(&self) -> Result<Vec<ObjectPath>> {
        let listed = self.folder.store.list(Some(&self.folder.join("timelines")?.path));
        let paths: Vec<_> = block_on(listed.map_ok(|object| object.location).try_collect())
            .with_context(|| format!("cannot list {}", self.name))?;
        Ok(paths.into_iter().sorted().collect())
    }

    fn write(&self, path: &ObjectPath, json: &str) -> Result<()> {
        let stored = block_on(self.folder.store.put(path, envelope::seal(KIND, VERSION, json).into()));
        stored.map(drop).with_context(|| format!("cannot write to {}", self.name))
    }

    fn read<T: DeserializeOwned>(&self, path: &ObjectPath) -> Result<T> {
        let read = || {
            let bytes = block_on(async { self.folder.store.get(path).await?.bytes().await })?;
            anyhow::Ok(serde_json::from_str(envelope::open(KIND, VERSION, &bytes)?)?)
        };
        read().with_context(|| format!("cannot use {} in {}", path.filename().unwrap_or_default(), self.name))
    }
}
