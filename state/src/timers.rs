//! The event times at which the keys in memory want to be woken.

use std::collections::BTreeMap;

use smallvec::SmallVec;

/// Entries are never removed early: their owner tells stale ones when they fire, and rebuilds the
/// index once those outnumber the rest.
#[derive(Default)]
pub(crate) struct Timers {
    by_time: BTreeMap<i64, SmallVec<[u32; 4]>>,
    len: usize,
}

impl Timers {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn earliest(&self) -> Option<i64> {
        self.by_time.first_key_value().map(|(time, _)| *time)
    }

    pub fn arm(&mut self, time: i64, id: u32) {
        self.by_time.entry(time).or_default().push(id);
        self.len += 1;
    }

    pub fn pop_due(&mut self, watermark: i64) -> Option<(i64, u32)> {
        let mut first = self.by_time.first_entry().filter(|first| *first.key() <= watermark)?;
        let due = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        self.len -= 1;
        Some(due)
    }
}

/// Bytes that sort as the times do.
pub(crate) fn sortable(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}
