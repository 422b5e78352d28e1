//! The RocksDB database behind all of a job's state.
//!
//! It is scratch space: it has no write-ahead log, and a restart rebuilds it from a checkpoint.
//! It opens on the first write, so a job that fits in memory never pays for it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, LogLevel, Options, ReadOptions, WriteBatch,
    WriteOptions,
};

const READ_FAILED: &str = "cannot read state from disk";

pub struct Store {
    folder: PathBuf,
    memory_bytes: usize,
    db: OnceLock<DB>,
    /// Also held while the database opens.
    frozen: Mutex<bool>,
    thawed: Condvar,
}

impl Store {
    /// Takes up the database in `folder` if there is one.
    pub fn open(folder: PathBuf, memory_bytes: usize) -> Result<Arc<Self>> {
        let store =
            Self { folder, memory_bytes, db: OnceLock::new(), frozen: Mutex::new(false), thawed: Condvar::new() };
        if store.folder.join("CURRENT").exists() {
            store.writable()?;
        }
        Ok(Arc::new(store))
    }

    /// The keys of one operator in one key group.
    pub fn space(self: &Arc<Self>, operator: u64, group: u8) -> Space {
        let mut prefix = [group; 9];
        prefix[..8].copy_from_slice(&operator.to_be_bytes());
        Space { store: self.clone(), prefix }
    }

    /// Those that have any state here.
    pub fn operators(&self) -> Result<Vec<u64>> {
        let Some(db) = self.db.get() else { return Ok(Vec::new()) };
        let (mut keys, mut found) = (db.raw_iterator(), Vec::new());
        keys.seek_to_first();
        while let Some(operator) = keys.key().and_then(<[u8]>::first_chunk).copied().map(u64::from_be_bytes) {
            found.push(operator);
            keys.seek(end_of(operator));
        }
        keys.status().context(READ_FAILED)?;
        Ok(found)
    }

    /// Deletes all of an operator's state, and frees its room at once.
    pub fn remove(&self, operator: u64) -> Result<()> {
        let (db, mut batch) = (self.writable()?, WriteBatch::default());
        let (start, end) = (&operator.to_be_bytes()[..], &end_of(operator)[..]);
        batch.delete_range(start, end);
        db.write_without_wal(batch).with_context(|| format!("cannot write state to {}", self.folder.display()))?;
        db.compact_range(Some(start), Some(end));
        Ok(())
    }

    /// Holds back all writes until the result is dropped, so that another thread can take a
    /// snapshot of this moment while the job goes on.
    pub fn freeze(self: &Arc<Self>) -> Frozen {
        *self.frozen.lock() = true;
        Frozen(self.clone())
    }

    fn writable(&self) -> Result<&DB> {
        let mut frozen = self.frozen.lock();
        self.thawed.wait_while(&mut frozen, |frozen| *frozen);
        if let Some(db) = self.db.get() {
            return Ok(db);
        }
        let failed = || format!("cannot open the state database in {}", self.folder.display());
        std::fs::create_dir_all(&self.folder).with_context(failed)?;
        let db = DB::open(&self.options(), &self.folder).with_context(failed)?;
        Ok(self.db.get_or_init(|| db))
    }

    /// Half of the memory caches blocks, and half is two write buffers.
    fn options(&self) -> Options {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(self.memory_bytes / 2));
        table.set_bloom_filter(10.0, false);
        table.set_cache_index_and_filter_blocks(true);
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_pin_top_level_index_and_filter(true);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&table);
        options.set_write_buffer_size((self.memory_bytes / 4).clamp(1 << 20, 256 << 20));
        options.set_max_write_buffer_number(2);
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_max_background_jobs(4);
        options.set_max_open_files(512);
        options.set_log_level(LogLevel::Warn);
        options.set_avoid_unnecessary_blocking_io(true);
        options
    }
}

/// After every key of the operator, since no kind is the greatest byte.
fn end_of(operator: u64) -> [u8; 10] {
    let mut end = [u8::MAX; 10];
    end[..8].copy_from_slice(&operator.to_be_bytes());
    end
}

pub struct Frozen(Arc<Store>);

impl Frozen {
    /// Hard-links the database's files into `folder`, and lets writes go on.
    pub(crate) fn snapshot(self, folder: &Path) -> Result<()> {
        match self.0.db.get() {
            Some(db) => Checkpoint::new(db)?.create_checkpoint(folder)?,
            None => std::fs::create_dir_all(folder)?,
        }
        Ok(())
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        *self.0.frozen.lock() = false;
        self.0.thawed.notify_all();
    }
}

/// A part of the store. Within it, a key is a kind byte and a name.
#[derive(Clone)]
pub struct Space {
    store: Arc<Store>,
    prefix: [u8; 9],
}

impl Space {
    pub fn key(&self, kind: u8, name: &[&[u8]]) -> Vec<u8> {
        let mut key = Vec::with_capacity(10 + name.iter().map(|part| part.len()).sum::<usize>());
        key.extend_from_slice(&self.prefix);
        key.push(kind);
        name.iter().for_each(|part| key.extend_from_slice(part));
        key
    }

    /// False only if nothing was ever stored.
    pub fn may_hold_keys(&self) -> bool {
        self.store.db.get().is_some()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.store.db.get().map_or(Ok(None), |db| db.get(key).context(READ_FAILED))
    }

    pub fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let Some(db) = self.store.db.get() else { return Ok(vec![None; keys.len()]) };
        db.multi_get(keys).into_iter().map(|value| value.context(READ_FAILED)).collect()
    }

    /// Visits the names of one kind in order, starting at `from`, while `visit` returns true.
    pub fn scan(&self, kind: u8, from: &[u8], mut visit: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let Some(db) = self.store.db.get() else { return Ok(()) };
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(self.key(kind + 1, &[]));
        let mut keys = db.raw_iterator_opt(options);
        keys.seek(self.key(kind, &[from]));
        while keys.key().is_some_and(|key| visit(&key[self.prefix.len() + 1..])) {
            keys.next();
        }
        keys.status().context(READ_FAILED)
    }

    /// Applies and empties `changes`.
    pub fn write(&self, changes: &mut Changes) -> Result<()> {
        if changes.0.is_empty() {
            return Ok(());
        }
        // Sorted keys enter the write buffer several times faster. The sort is stable, so the
        // last change to a key still wins.
        changes.0.sort_by(|left, right| left.0.cmp(&right.0));
        let mut batch = WriteBatch::default();
        for (key, value) in std::mem::take(&mut changes.0) {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        let db = self.store.writable()?;
        db.write_opt(batch, &options).with_context(|| format!("cannot write state to {}", self.store.folder.display()))
    }
}

#[derive(Default)]
pub struct Changes(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Changes {
    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.0.push((key, Some(value)));
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.0.push((key, None));
    }
}
