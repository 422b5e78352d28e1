//! How `--memory` is divided.

use std::path::PathBuf;

use anyhow::Result;
use samestream_operators::Resources;
use samestream_state::{Pool, Store};

use super::Settings;
use crate::graph::Job;

/// For each thread. Larger steps give a key more rows at once, but beyond this that gains less than
/// touching their memory costs.
const MOST_STEP_ROWS: usize = 1280 << 10;

/// The same for a job with no time-based step, whose keys gain little from seeing many rows at once.
const MOST_UNTIMED_STEP_ROWS: usize = 160 << 10;

const UNKNOWN_MACHINE_BYTES: usize = 2 << 30;

pub fn allowed_bytes() -> usize {
    let Ok(mut system) = sysinfo::System::new() else { return UNKNOWN_MACHINE_BYTES };
    system.refresh_memory();
    let machine = system.total_memory();
    system.cgroup_limits().map_or(machine, |limits| limits.total_memory.min(machine)) as usize
}

pub struct Budget {
    bytes: usize,
    pub step_rows: usize,
    /// For each source, to fetch ahead.
    pub source_bytes: usize,
    /// For each sink and archive, to gather a row group.
    pub sink_bytes: usize,
}

impl Budget {
    pub fn new(job: &Job, settings: &Settings) -> Self {
        let bytes = settings.memory_bytes;
        // Three steps are in flight, and a keyed step holds its rows both packed and as columns.
        let columns = job.nodes.iter().map(|node| node.schema.fields().len()).max().unwrap_or(0);
        let is_timed = job.sources.iter().any(|source| source.timing.is_some());
        let most = if is_timed { MOST_STEP_ROWS } else { MOST_UNTIMED_STEP_ROWS };
        let step_rows = (bytes / 5 / (256 + 32 * columns)).clamp(1024, most * settings.threads.max(2));
        Self {
            bytes,
            step_rows: settings.step_rows.unwrap_or(step_rows).max(1),
            source_bytes: bytes / 10 / job.sources.len().max(1),
            sink_bytes: bytes
                / 20
                / (job.sinks.len() + job.sources.iter().filter(|plan| plan.archive.is_some()).count()),
        }
    }

    pub fn resources(&self, store_folder: PathBuf, changes: bool) -> Result<Resources> {
        let percent = |share: usize| self.bytes / 100 * share;
        Ok(Resources {
            store: Store::open(store_folder, percent(15))?,
            keys: Pool::new(percent(35)),
            waiting: Pool::new(percent(15)),
            step_rows: self.step_rows,
            changes,
        })
    }
}
