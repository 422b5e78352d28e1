//! The results that a job had still to give when it took its checkpoint.
//!
//! How much of a backlog is done depends on where steps were cut, so no replay stops at that point.
//! The checkpoint's own state is run on, with no more input, to where one does.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use samestream_connectors::sink::Blackhole;
use samestream_operators::Flow;
use samestream_operators::time::START;

use super::rows::{Rows, Spool};
use crate::graph::{Job, SourcePlan};
use crate::runtime::budget::Budget;
use crate::runtime::committer::JobRecord;
use crate::runtime::executor::Executor;
use crate::runtime::intake::Delivery;
use crate::runtime::outputs::{Output, Outputs};
use crate::runtime::{Settings, Until, changes};

/// Adds them to the record's tallies, and returns each sink's. `database` is the checkpoint's, restored.
pub fn work_off(job: &Job, settings: &Settings, record: &mut JobRecord, database: &Path) -> Result<Vec<Rows>> {
    let changes = changes::are_emitted(job, Some(Until::Drained))?;
    let mut executor = Executor::start(job, &Budget::new(job, settings).resources(database.into(), changes)?)?;
    let spool = |sink: usize| database.with_file_name(format!("backlog-{sink}.arrow"));
    let sinks = job.sinks.iter().enumerate().map(|(sink, plan)| {
        let tally = record.given.get(&plan.name).map(|given| given.tally.clone());
        Output::new(&plan.name, Box::new(Spool::new(spool(sink)))).tallied_from(tally.unwrap_or_default())
    });
    let mut outputs = Outputs::new(job, sinks.collect(), Box::new(Blackhole));
    let flow = |plan: &SourcePlan| {
        let watermark = record.tables.get(&plan.name).and_then(|table| table.watermark);
        Flow { batches: Vec::new(), watermark: watermark.unwrap_or(START) }
    };
    outputs.pack(executor.step(Delivery { flows: job.sources.iter().map(flow).collect(), ..Delivery::default() })?)?;
    while executor.has_backlog() {
        ensure!(!settings.stop.load(Relaxed), super::STOPPED);
        outputs.pack(executor.step(Delivery::default())?)?;
    }
    for output in outputs.sinks {
        if let Some((given, tally)) = record.given.get_mut(&output.name).zip(output.tally) {
            given.tally = tally;
        }
    }
    Ok((0..job.sinks.len()).map(|sink| Rows::Spooled(spool(sink))).collect())
}
