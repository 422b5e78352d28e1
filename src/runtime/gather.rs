//! Gathers a [`Snapshot`] from the driver, between two steps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use samestream_operators::Measures;

use super::driver::Driver;
use super::executor::Measured;
use super::intake::Intake;
use super::outputs::Output;
use crate::graph::{Job, SinkPlan, Step};
use crate::monitor::{self, HotKey, Monitor, Rejected, Snapshot, State, human, wall_ms};

const BETWEEN_SNAPSHOTS: Duration = Duration::from_millis(500);
/// Of a row's part in the skew and the hot keys.
const HALF_LIFE: Duration = Duration::from_secs(30);
/// A key with a smaller share of a step's rows is not worth naming.
const LEAST_HOT: f64 = 0.005;

/// Keeps a live job's monitor up to date, however many steps there are in a second.
pub struct Gatherer {
    pub monitor: Arc<Monitor>,
    gathered: Option<Instant>,
    faded: Instant,
}

impl Gatherer {
    pub fn new(monitor: Arc<Monitor>) -> Self {
        Self { monitor, gathered: None, faded: Instant::now() }
    }

    pub fn gather_if_due(&mut self, driver: &mut Driver) -> Result<()> {
        if self.gathered.is_none_or(|at| at.elapsed() >= BETWEEN_SNAPSHOTS) { self.gather(driver) } else { Ok(()) }
    }

    pub fn gather(&mut self, driver: &mut Driver) -> Result<()> {
        let (now, fade) = (Instant::now(), self.faded.elapsed() >= HALF_LIFE);
        (self.gathered, self.faded) = (Some(now), if fade { now } else { self.faded });
        snapshot(driver, fade).map(|snapshot| self.monitor.publish(snapshot))
    }
}

pub fn snapshot(driver: &mut Driver, fade: bool) -> Result<Snapshot> {
    let (measured, job, gathered_ms) = (driver.executor.measure(fade)?, driver.executor.job, wall_ms());
    let expired_ms = job.rejects.retention.map_or(i64::MIN, |kept| gathered_ms - kept.as_millis() as i64);
    Ok(Snapshot {
        gathered_ms,
        tables: driver.intakes.iter().map(Intake::figures).collect(),
        steps: (0..job.nodes.len()).map(|node| step(job, node, &measured, &driver.intakes)).try_collect()?,
        sinks: job.sinks.iter().zip(&driver.outputs.sinks).map(|(plan, output)| sink(plan, output)).try_collect()?,
        set_aside: driver.outputs.rejected.rows,
        rejected: rejected(&driver.outputs.rejected, expired_ms)?,
    })
}

fn step(job: &Job, index: usize, measured: &[Measured], intakes: &[Intake]) -> Result<monitor::Step> {
    let (node, Measured { meter, waiting_rows, state }) = (&job.nodes[index], &measured[index]);
    let table = if let Step::Scan { source, .. } = node.step { Some(job.sources[source].name.clone()) } else { None };
    let feeding = if *waiting_rows > 0 { job.sources_of(index) } else { Vec::new() };
    let holder = feeding.into_iter().filter_map(|source| intakes.get(source)).min_by_key(|intake| intake.watermark);
    let rows_in = node.inputs.iter().map(|&input| measured[input].meter.rows).sum();
    Ok(monitor::Step {
        number: index + 1,
        description: node.description.clone(),
        inputs: node.inputs.iter().map(|input| input + 1).collect(),
        rows_in: if table.is_some() { meter.rows } else { rows_in },
        table,
        rows_out: meter.rows,
        bytes_out: meter.bytes,
        seconds: meter.busy.as_secs_f64(),
        waiting_rows: *waiting_rows as u64,
        held_by: holder.map(|intake| intake.plan.name.clone()),
        state: state.as_ref().map(self::state).transpose()?,
    })
}

fn state(measures: &Measures) -> Result<State> {
    let hot_keys = human::rows(&measures.hot_keys)?.into_iter().zip(&measures.hot_shares);
    Ok(State {
        keys: measures.keys as u64,
        bytes: measures.bytes as u64,
        peak_bytes: measures.peak_bytes as u64,
        hits: measures.hits,
        misses: measures.misses,
        skew: measures.skew,
        hot_keys: hot_keys.map(|(key, &share)| HotKey { key, share }).filter(|key| key.share >= LEAST_HOT).collect(),
    })
}

fn sink(plan: &SinkPlan, output: &Output) -> Result<monitor::Sink> {
    let last = output.recent.batches().next_back();
    // The batches of an updating result have one more column, which says whether a row is taken back.
    let schema = last.map_or(&plan.schema, |(_, batch)| batch.schema_ref());
    let recent = output.recent.batches().map(|(_, batch)| human::rows(batch.columns()));
    Ok(monitor::Sink {
        name: plan.name.clone(),
        connector: plan.connector().to_owned(),
        input: plan.node + 1,
        rows: output.rows,
        written_ms: last.map(|(at_ms, _)| *at_ms),
        commits: None,
        columns: schema.fields().iter().map(|field| field.name().clone()).collect(),
        recent: recent.flatten_ok().try_collect()?,
    })
}

fn rejected(output: &Output, expired_ms: i64) -> Result<Vec<Rejected>> {
    let mut rejected = Vec::new();
    for (at_ms, batch) in output.recent.batches().filter(|(at_ms, _)| *at_ms > expired_ms) {
        for (table, position, reason, payload) in human::rows(batch.columns())?.into_iter().flatten().tuples() {
            let (table, reason) = (table.unwrap_or_default(), reason.unwrap_or_default());
            rejected.push(Rejected { table, position, reason, payload, at_ms: Some(*at_ms) });
        }
    }
    Ok(rejected)
}
