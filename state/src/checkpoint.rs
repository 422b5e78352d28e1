//! Incremental checkpoints of the store, in an object store.
//!
//! A checkpoint exists once its manifest does. Only the newest is kept: sinks have committed up to
//! it, so resuming from an older one would repeat results. A manifest is only ever created, under
//! the next number, so of two processes on one state the one that falls behind fails.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use xxhash_rust::xxh3::Xxh3;

use crate::create::{TAKEN_OVER, create_once};
use crate::manifest::{Manifest, StoredFile};
use crate::store::Frozen;

const MANIFESTS: &str = "manifests";
const DATA: &str = "data";
const PART_BYTES: u64 = 8 << 20;

pub struct Checkpoints {
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    author: String,
    newest: Option<Manifest>,
}

impl Checkpoints {
    /// `runtime` is where the store's other requests run, since they share its connections.
    pub fn open(objects: Arc<dyn ObjectStore>, runtime: Handle) -> Result<Self> {
        let mut checkpoints = Self { objects, runtime, author: uuid::Uuid::new_v4().to_string(), newest: None };
        checkpoints.newest = checkpoints.runtime.block_on(checkpoints.read_newest())?;
        Ok(checkpoints)
    }

    /// What the job stored with its newest checkpoint.
    pub fn job<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let job = self.newest.as_ref().map(|manifest| T::deserialize(&manifest.job));
        job.transpose().context("the checkpoint's record of the job is unreadable")
    }

    /// The size of the newest checkpoint's database.
    pub fn bytes(&self) -> u64 {
        self.newest.iter().flat_map(|manifest| &manifest.files).map(|file| file.bytes).sum()
    }

    /// Stores the newest checkpoint again, so that an earlier run that still lives can store none.
    /// Returns a number above that of every earlier claim. New state is claimed by its first checkpoint.
    pub fn claim(&mut self) -> Result<u64> {
        let Some(newest) = self.newest.clone() else { return Ok(0) };
        let sequence = newest.sequence + 1;
        self.replace_newest(Manifest { sequence, author: self.author.clone(), ..newest })?;
        Ok(sequence)
    }

    /// Puts the newest checkpoint's database into an empty `folder`.
    pub fn restore(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)?;
        for file in self.newest.iter().flat_map(|manifest| &manifest.files) {
            self.runtime
                .block_on(self.download(file, &folder.join(&file.name)))
                .with_context(|| format!("cannot restore the checkpoint's file {DATA}/{}", file.object))?;
        }
        Ok(())
    }

    /// Stores the next checkpoint and removes older ones. `store` is `None` for a job that needs
    /// no state any more, and `scratch` is a folder on the store's file system. Returns how many
    /// bytes were uploaded.
    pub fn write(&mut self, store: Option<Frozen>, scratch: &Path, job: &impl Serialize) -> Result<u64> {
        let sequence = self.newest.as_ref().map_or(0, |manifest| manifest.sequence + 1);
        let mut manifest =
            Manifest { sequence, author: self.author.clone(), files: Vec::new(), job: serde_json::to_value(job)? };
        let mut uploaded_bytes = 0;
        if let Some(store) = store {
            store.snapshot(scratch).context("cannot take a snapshot of the state database")?;
            for entry in std::fs::read_dir(scratch)? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                let file = match self.already_stored(&name) {
                    Some(file) => file.clone(),
                    None => {
                        let file = self.runtime.block_on(self.upload(scratch, name, sequence))?;
                        uploaded_bytes += file.bytes;
                        file
                    }
                };
                manifest.files.push(file);
            }
            std::fs::remove_dir_all(scratch)?;
        }
        self.replace_newest(manifest)?;
        Ok(uploaded_bytes)
    }

    fn replace_newest(&mut self, manifest: Manifest) -> Result<()> {
        self.runtime.block_on(self.publish(&manifest))?;
        if let Err(error) = self.runtime.block_on(self.clean_up(&manifest)) {
            tracing::warn!("old checkpoints are left for now: {error:#}");
        }
        self.newest = Some(manifest);
        Ok(())
    }

    /// Table files never change, and the database was restored from or saved as `newest`, so
    /// there the same name means the same contents.
    fn already_stored(&self, name: &str) -> Option<&StoredFile> {
        self.newest.as_ref()?.files.iter().find(|file| file.name == name && name.ends_with(".sst"))
    }

    async fn read_newest(&self) -> Result<Option<Manifest>> {
        let Some((_, path)) = self.list(MANIFESTS).await?.pop() else {
            // The first checkpoint has no data, so data never comes before a manifest.
            ensure!(self.list(DATA).await?.is_empty(), "the checkpoint has data but its manifest is missing");
            return Ok(None);
        };
        let bytes = self.objects.get(&path).await?.bytes().await?;
        Manifest::decode(&bytes).map(Some).with_context(|| format!("cannot use the checkpoint {path}"))
    }

    /// Objects with the sequence number that starts their name, oldest first.
    async fn list(&self, folder: &str) -> Result<Vec<(u64, ObjectPath)>> {
        let objects: Vec<_> = self.objects.list(Some(&folder.into())).try_collect().await?;
        let sequence = |path: &ObjectPath| path.filename()?.split('-').next()?.parse().ok();
        let mut found: Vec<_> =
            objects.into_iter().filter_map(|object| Some((sequence(&object.location)?, object.location))).collect();
        found.sort();
        Ok(found)
    }

    async fn download(&self, file: &StoredFile, to: &Path) -> Result<()> {
        let mut parts = self.objects.get(&format!("{DATA}/{}", file.object).into()).await?.into_stream();
        let (mut local, mut hash) = (File::create(to)?, Xxh3::new());
        while let Some(part) = parts.try_next().await? {
            hash.update(&part);
            local.write_all(&part)?;
        }
        ensure!(hash.digest() == file.xxh3, "its checksum does not match");
        Ok(())
    }

    async fn upload(&self, folder: &Path, name: String, sequence: u64) -> Result<StoredFile> {
        // RocksDB uses file names again after a restore, so each upload gets a name of its own.
        let object = format!("{sequence:010}-{}-{name}", uuid::Uuid::new_v4().simple());
        let path = ObjectPath::from(format!("{DATA}/{object}"));
        let (local, mut hash) = (File::open(folder.join(&name))?, Xxh3::new());
        let bytes = local.metadata()?.len();
        let mut next_part = || {
            let mut part = Vec::with_capacity(bytes.min(PART_BYTES) as usize);
            (&local).take(PART_BYTES).read_to_end(&mut part)?;
            hash.update(&part);
            anyhow::Ok(part.into())
        };
        if bytes <= PART_BYTES {
            self.objects.put(&path, next_part()?).await?;
        } else {
            let mut upload = self.objects.put_multipart(&path).await?;
            for _ in 0..bytes.div_ceil(PART_BYTES) {
                upload.put_part(next_part()?).await?;
            }
            upload.complete().await?;
        }
        Ok(StoredFile { name, object, bytes, xxh3: hash.digest() })
    }

    async fn publish(&self, manifest: &Manifest) -> Result<()> {
        let path = ObjectPath::from(format!("{MANIFESTS}/{:010}-manifest", manifest.sequence));
        create_once(&*self.objects, &path, &manifest.encode()?).await?;
        // The name is also free once a successor has gone further and cleaned up.
        ensure!(self.list(MANIFESTS).await?.last().is_some_and(|(_, newest)| *newest == path), TAKEN_OVER);
        Ok(())
    }

    async fn clean_up(&self, kept: &Manifest) -> Result<()> {
        let manifests = self.list(MANIFESTS).await?.into_iter().filter(|(sequence, _)| *sequence < kept.sequence);
        let data = self.list(DATA).await?.into_iter().filter(|(sequence, path)| {
            *sequence <= kept.sequence && !kept.files.iter().any(|file| path.filename() == Some(&file.object))
        });
        for (_, path) in manifests.chain(data) {
            self.objects.delete(&path).await?;
        }
        Ok(())
    }
}
