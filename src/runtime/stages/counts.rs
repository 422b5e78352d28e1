//! What each task counted, and the whole replay's summary from that.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::graph::Job;
use crate::runtime::health::Health;
use crate::runtime::{Progress, TableCounts};

#[derive(Serialize, Deserialize)]
pub(super) struct Counts {
    pub read: Option<Read>,
    pub results: Vec<u64>,
    pub set_aside: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Read {
    pub source: usize,
    pub counts: TableCounts,
    pub first_unreadable: Option<String>,
    /// The live job went on past its bad rows, so a replay does too.
    pub is_archive: bool,
}

/// Adds up the data of all [`COUNTS`](super::COUNTS) blocks. It fails if a table has too many bad rows, which no one
/// task can tell.
pub fn total<'a>(job: &Job, blocks: impl IntoIterator<Item = &'a [u8]>) -> Result<Progress> {
    let mut progress = Progress {
        tables: job.sources.iter().map(|source| (source.name.clone(), TableCounts::default())).collect(),
        sinks: job.sinks.iter().map(|sink| (sink.name.clone(), 0)).collect(),
        finished: true,
        ..Progress::default()
    };
    let mut healths = vec![Health::default(); job.sources.len()];
    for block in blocks {
        let Counts { read, results, set_aside } =
            serde_json::from_slice(block).context("a task's counts are unreadable")?;
        progress.set_aside += set_aside;
        progress.sinks.iter_mut().zip(results).for_each(|((_, rows), more)| *rows += more);
        let Some(Read { source, counts, first_unreadable, is_archive }) = read else { continue };
        let (_, table) = progress.tables.get_mut(source).context("a task's counts are of another job")?;
        *table = table.plus(counts);
        if !is_archive {
            healths[source].count(counts.rows, counts.unreadable, 0, || first_unreadable);
        }
    }
    for (plan, mut health) in job.sources.iter().zip(healths) {
        health.check(plan.max_bad_rows, false, true, &plan.name).with_context(|| format!("table `{}`", plan.name))?;
        progress.notes.extend(health.note().map(|note| format!("table `{}`: {note}", plan.name)));
    }
    Ok(progress)
}
