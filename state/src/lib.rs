//! Keyed state and its checkpoints.
//!
//! A [`KeyGroup`] holds the working set of some keys in memory, within a [`Pool`]. What the pool
//! has no room for, and what changed since the last checkpoint, goes to the RocksDB [`Store`],
//! whose files [`Checkpoints`] uploads.

mod checkpoint;
mod create;
pub mod envelope;
mod key_group;
mod manifest;
mod pool;
mod prefetch;
mod row_log;
mod store;
mod timers;

pub use checkpoint::Checkpoints;
pub use create::create_once;
pub use key_group::{KEY_GROUPS, KeyGroup, KeyId, KeyState, NEVER, group_of, hash_key, same_key};
pub use pool::{Pool, Share};
pub use prefetch::{prefetch, prefetch_all};
pub use row_log::{Cursor, Pages, RowLog, raw_words, row_words, rows_in};
pub use store::{Changes, Frozen, Space, Store};

#[cfg(target_endian = "big")]
compile_error!("stored rows are little-endian words");
