//! An object store in memory, as one process reaches it.

use std::fmt;

use async_trait::async_trait;
use futures::executor::block_on;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::world::{Process, World};

#[derive(Clone)]
pub struct Store(pub Process);

/// Names hold random ids, so the history knows an object only by its kind.
fn kind_of(path: &Path) -> &'static str {
    let kinds = [(".unfinished", "piece"), ("/manifests", "manifest"), ("/data", "data"), ("/journal", "journal")];
    kinds.into_iter().find(|(part, _)| path.as_ref().contains(part)).map_or("result", |(_, kind)| kind)
}

fn failure(error: anyhow::Error) -> Error {
    Error::Generic { store: "simulation", source: error.into() }
}

impl Store {
    fn request<T>(&self, verb: &str, path: &Path, effect: impl FnOnce(&InMemory, bool) -> Result<T>) -> Result<T> {
        let (process, action) = (&self.0, format!("{verb} {}", kind_of(path)));
        let World { objects, disk, .. } = &*process.world;
        let effect = |garbled| {
            let mut disk = disk.as_ref().filter(|_| matches!(verb, "put" | "delete")).map(|disk| disk.lock());
            disk.iter_mut().for_each(|disk| disk.before_change(objects, path));
            let outcome = effect(objects, garbled);
            if verb == "put" && outcome.is_ok() && process.check_alive().is_ok() {
                disk.iter_mut().for_each(|disk| disk.sync_folder_of(path));
            }
            outcome
        };
        // How many files RocksDB has, and which pieces have arrived, is not up to the seed. So only
        // the first two of many like requests take a turn.
        if action == "delete piece" || process.world.turns.streak(&action) > 2 {
            return process.check_alive().map_err(failure).and_then(|()| effect(false));
        }
        tokio::task::block_in_place(|| process.request(&action, effect)).map_err(failure)?
    }

    /// Pieces are uploaded in the background, out of turn, so their fate follows from their numbers.
    fn loses(&self, piece: &Path) -> bool {
        let serial = piece.as_ref().rsplit('-').next().unwrap();
        xxh3_64_with_seed(serial.as_bytes(), self.0.seed).is_multiple_of(64)
    }
}

pub const PIECE_LOST: &str = "the upload of a piece was cut off";

#[async_trait]
impl ObjectStore for Store {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let put = |objects: &InMemory| block_on(objects.put_opts(path, payload.clone(), options.clone()));
        match kind_of(path) {
            "piece" if self.loses(path) => {
                // An object is whole or absent, but a file is torn.
                if self.0.world.disk.is_some() {
                    let half = payload.iter().flatten().copied().take(payload.content_length() / 2);
                    block_on(self.0.world.objects.put(path, half.collect()))?;
                }
                Err(failure(anyhow::anyhow!(PIECE_LOST)))
            }
            "piece" => put(&self.0.world.objects),
            _ => self.request("put", path, |objects, twice| {
                // Only a network repeats a write.
                let twice = twice && self.0.world.disk.is_none();
                if twice { put(objects).and_then(|_| put(objects)) } else { put(objects) }
            }),
        }
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        panic!("{path} is larger than any simulated job needs")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.request("get", path, |objects, torn| {
            let mut found = block_on(objects.get_opts(path, options))?;
            // State has checksums. For a piece, the store's client checks the length.
            if torn && kind_of(path) != "piece" {
                let bytes = block_on(block_on(objects.get(path))?.bytes())?;
                found.payload = GetResultPayload::Stream(stream::iter([Ok(bytes.slice(..bytes.len() / 2))]).boxed());
            }
            Ok(found)
        })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Result<Path>| {
            let path = path?;
            store.request("delete", &path, |objects, _| block_on(objects.delete(&path))).map(|()| path)
        };
        paths.map(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let listed = self.request("list", prefix.unwrap(), |objects, _| Ok(objects.list(prefix)));
        stream::iter([listed]).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request("list", prefix.unwrap(), |objects, _| block_on(objects.list_with_delimiter(prefix)))
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request("put", to, |objects, _| block_on(objects.copy_opts(from, to, options)))
    }
}

impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("simulation")
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
