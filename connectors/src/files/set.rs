//! Files that are listed once, and then sifted or read as often as needed.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::hash::Hash;

use anyhow::Result;
use arrow::datatypes::{Fields, Schema};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use serde::Deserialize;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::conform::find_field;
use super::listing::Root;
use super::{Files, Listed, Reader, footers};
use crate::options::Variables;
use crate::source::{Chunk, Demand, Opening, Request, Source, Status};

#[derive(Clone)]
pub struct FileSet(pub(crate) Vec<Listed>);

impl FileSet {
    /// A file, a folder or a glob, by path or URL. It must hold a file.
    pub fn find(path: &str, variables: &Variables) -> Result<Self> {
        Ok(Self(Root::new(path, variables)?.list_some()?))
    }

    pub fn open(&self, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        let mut files = Files::open(self.0.clone(), request, opening)?;
        files.sees_all &= opening.position.is_none();
        files.check_names()?;
        Ok(Box::new(files))
    }

    /// The files that [`Self::sizes`] named, perhaps on another machine.
    pub fn named(names: &[String], variables: &Variables) -> Result<Self> {
        let sets = names.iter().map(|name| Self::find(name, variables)).collect::<Result<Vec<_>>>()?;
        Ok(Self(sets.into_iter().flat_map(|set| set.0).collect()))
    }

    /// Each one's name and bytes, in order.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|file| (&*file.name, file.bytes))
    }

    /// For a run of a table's files, which follows `files_before` others. Columns that they lack are NULL.
    pub fn open_part(&self, files_before: usize, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        Ok(Box::new(Files { sees_all: false, files_before, ..Files::open(self.0.clone(), request, opening)? }))
    }

    /// Whether any lies in a `key=value` folder of this key.
    pub fn has_folder(&self, key: &str) -> bool {
        self.0.iter().any(|file| file.folder_value(key).is_some())
    }

    /// Those whose folder of this key has a value that is wanted, or that have no such folder.
    /// If that is none, the first stays, so that the columns are still known.
    pub fn in_folders(&self, key: &str, is_wanted: impl Fn(Cow<str>) -> bool) -> Self {
        let wanted = self.0.iter().filter(|file| file.folder_value(key).flatten().is_none_or(&is_wanted));
        let wanted: Vec<_> = wanted.cloned().collect();
        Self(if wanted.is_empty() { self.0.iter().take(1).cloned().collect() } else { wanted })
    }

    /// A hash of each one's name, by which [`Self::only`] finds the same files once others have come.
    pub fn ids(&self) -> BTreeSet<u64> {
        self.0.iter().map(id).collect()
    }

    pub fn only(mut self, ids: &BTreeSet<u64>) -> Self {
        self.0.retain(|file| ids.contains(&id(file)));
        self
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Changes if a file is added, removed or written again. It reads none of them.
    pub fn stamp(&self) -> u64 {
        let mut stamp = Xxh3::new();
        self.0.iter().for_each(|file| (&file.name, file.bytes, file.modified).hash(&mut stamp));
        stamp.digest()
    }

    /// Reads their footers. Each must be a Parquet file.
    pub fn into_parquet(self) -> Result<ParquetSet> {
        let footers = footers::read(&self.0, &Schema::empty())?;
        Ok(ParquetSet(self.0.into_iter().zip(footers).map(|(file, footer)| ParquetFile { file, footer }).collect()))
    }
}

fn id(file: &Listed) -> u64 {
    xxh3_64(file.name.as_bytes())
}

pub struct ParquetFile {
    file: Listed,
    footer: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn bytes(&self) -> u64 {
        self.file.bytes
    }

    pub fn has_column(&self, name: &str) -> bool {
        let columns: &Fields = self.footer.schema().fields();
        !matches!(find_field(columns, name), Ok(None))
    }

    /// From the footer's keys and values.
    pub fn property(&self, key: &str) -> Option<&str> {
        let pairs = self.footer.metadata().file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == key)?.value.as_deref()
    }
}

pub struct ParquetSet(pub Vec<ParquetFile>);

impl ParquetSet {
    /// Gives the columns as the files hold them: none comes from a folder's name or a file's place.
    pub fn open(self, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        let files = self.0.into_iter().map(|ParquetFile { file, footer }| (footer, file));
        let position = opening.position.map(Vec::deserialize).transpose()?.unwrap_or_default();
        Ok(Box::new(AsStored(super::parquet::with_footers(files, request, opening, &position)?)))
    }
}

struct AsStored(Box<dyn Reader>);

impl Source for AsStored {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        Ok(self.0.poll(demand)?.into_iter().map(|(_, chunk)| chunk).collect())
    }

    fn status(&self) -> Status {
        let status = self.0.status();
        Status { caught_up: status.ended, ..status }
    }

    fn position(&self) -> Result<serde_json::Value> {
        Ok(self.0.position().into())
    }
}
