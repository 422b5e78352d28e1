//! What a power cut takes from a disk.
//!
//! A write is synced, with the rest of its folder, by the time that it is answered. That leaves removals,
//! and the writes of a process that died within them. Later processes see both until the power fails.

use std::collections::BTreeMap;

use futures::executor::block_on;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What each file that is not synced held before.
#[derive(Default)]
pub struct Unsynced(BTreeMap<Path, Option<PutPayload>>);

impl Unsynced {
    pub fn before_change(&mut self, objects: &InMemory, path: &Path) {
        let held = || block_on(async { objects.get(path).await?.bytes().await }).ok().map(PutPayload::from);
        self.0.entry(path.clone()).or_insert_with(held);
    }

    pub fn sync_folder_of(&mut self, file: &Path) {
        self.0.retain(|path, _| path.parent() != file.parent());
    }

    /// Undoes about half of the changes, in no order.
    pub fn cut_power(&mut self, objects: &InMemory, seed: u64) {
        let changes = std::mem::take(&mut self.0);
        for (path, before) in changes.iter().filter(|(path, _)| xxh3_64_with_seed(number(path), seed).is_multiple_of(2))
        {
            match before {
                Some(bytes) => drop(block_on(objects.put(path, bytes.clone())).unwrap()),
                None => block_on(objects.delete(path)).unwrap(),
            }
        }
    }
}

/// The part of a name that is up to the seed.
fn number(path: &Path) -> &[u8] {
    let name = path.filename().unwrap();
    if name.contains("part-") { name.rsplit('-').next() } else { name.split('-').next() }.unwrap().as_bytes()
}
