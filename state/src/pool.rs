//! A memory limit that many holders share without locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Pool {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    holders: AtomicUsize,
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicUsize::new(0), holders: AtomicUsize::new(0) })
    }

    pub fn join(self: &Arc<Self>) -> Share {
        self.holders.fetch_add(1, Relaxed);
        Share { pool: self.clone(), bytes: 0 }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}

/// One holder's part of a [`Pool`].
pub struct Share {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Share {
    pub fn report(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.pool.used_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    /// How much this holder should give up. Only those above an equal share pay for a full pool,
    /// and they give an eighth more than needed, so that they are not asked again at once.
    pub fn excess_bytes(&self) -> usize {
        let over = self.pool.used_bytes().saturating_sub(self.pool.limit_bytes);
        if over == 0 {
            return 0;
        }
        let equal = self.pool.limit_bytes / self.pool.holders.load(Relaxed);
        self.bytes.saturating_sub(equal - equal / 8).min(over + self.bytes / 8)
    }
}
