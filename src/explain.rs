//! A job's graph as text, with what was measured on it if it has been run.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;

use crate::graph::{Job, SourcePlan, Step};
use crate::monitor::human::{bytes, count, counted, duration, percent, printable};
use crate::monitor::{self, Snapshot};
use crate::sql::interval_text;

const SHOWN_KEYS: usize = 3;

pub(crate) struct Explanation<'a> {
    pub job: &'a Job,
    pub measured: Option<&'a Snapshot>,
}

impl Display for Job {
    fn fmt(&self, out: &mut Formatter) -> Result {
        Explanation { job: self, measured: None }.fmt(out)
    }
}

impl Display for Explanation<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let Self { job, measured } = *self;
        for (index, plan) in job.sources.iter().enumerate() {
            source(plan, out)?;
            measured.iter().try_for_each(|all| measured_table(all, &all.tables[index], out))?;
        }
        for (index, node) in job.nodes.iter().enumerate() {
            let from = match node.step {
                Step::Scan { source, .. } => job.sources[source].name.clone(),
                _ => node.inputs.iter().map(|input| format!("#{}", input + 1)).join(", "),
            };
            writeln!(out, "#{} {}{}{from}", index + 1, node.description[0], if from.is_empty() { "" } else { " <- " })?;
            node.description[1..].iter().try_for_each(|line| writeln!(out, "    {line}"))?;
            measured.iter().try_for_each(|all| measured_step(all, &all.steps[index], out))?;
        }
        for (index, sink) in job.sinks.iter().enumerate() {
            let updating = if sink.weight.is_some() { ", updating" } else { "" };
            writeln!(out, "sink {} ({}{updating}) <- #{}", sink.name, sink.connector(), sink.node + 1)?;
            writeln!(out, "    {}", sink.schema.fields().iter().map(|field| field.name()).join(", "))?;
            measured.iter().try_for_each(|all| writeln!(out, "    = {}", counted(all.sinks[index].rows, "row")))?;
        }
        Ok(())
    }
}

fn source(source: &SourcePlan, out: &mut Formatter) -> Result {
    writeln!(out, "source {} ({})", source.name, source.connector())?;
    writeln!(out, "    decodes {}", source.request.schema.fields().iter().map(|field| field.name()).join(", "))?;
    source.checks.iter().try_for_each(|check| writeln!(out, "    check {}: {}", check.name, check.text))?;
    if let Some(archive) = &source.archive {
        let columns = archive.request.schema.fields().iter().map(|field| field.name()).join(", ");
        writeln!(out, "    archives {columns}")?;
    }
    if let Some(refresh) = &source.refresh {
        writeln!(
            out,
            "    read again if it has changed, every {}",
            interval_text(refresh.interval.as_micros() as i64)
        )?;
    } else if let Some(timing) = source.timing {
        let column = source.compute.schema.field(timing.column).name();
        let late = if timing.admit_late { "admitted" } else { "set aside" };
        writeln!(out, "    event time {column}, watermark {} behind, late rows {late}", interval_text(timing.delay))?;
    }
    Ok(())
}

/// With its share of the whole.
fn time(all: &Snapshot, seconds: f64) -> String {
    let whole: f64 =
        all.tables.iter().map(|table| table.seconds).chain(all.steps.iter().map(|step| step.seconds)).sum();
    format!("{} ({})", duration((seconds * 1000.0).round() as i64), percent(seconds / whole.max(f64::MIN_POSITIVE)))
}

fn measured_table(all: &Snapshot, table: &monitor::Table, out: &mut Formatter) -> Result {
    let (rows, set_aside) = (counted(table.rows, "row"), count(table.bad + table.late));
    let stopped = if table.ended { "" } else { "; stopped before its end" };
    writeln!(out, "    = {rows}, {set_aside} set aside; {}{stopped}", time(all, table.seconds))?;
    let mut failed = table.checks.iter().filter(|check| check.failed > 0);
    failed.try_for_each(|check| writeln!(out, "    = {} failed {}", count(check.failed), check.name))
}

fn measured_step(all: &Snapshot, step: &monitor::Step, out: &mut Formatter) -> Result {
    let (rows_in, rows_out, size) = (counted(step.rows_in, "row"), count(step.rows_out), bytes(step.bytes_out));
    writeln!(out, "    = {rows_in} in, {rows_out} out ({size}); {}", time(all, step.seconds))?;
    let Some(state) = &step.state else { return Ok(()) };
    let on_disk = percent(state.misses as f64 / (state.hits + state.misses).max(1) as f64);
    writeln!(out, "    = memory up to {}; {on_disk} of keys sought on disk", bytes(state.peak_bytes))?;
    let hot = state.hot_keys.iter().take(SHOWN_KEYS);
    let hot = hot.map(|key| format!("{} ({})", printable(&key.text()), percent(key.share))).join("; ");
    let hot = if hot.is_empty() { hot } else { format!("; hottest keys {hot}") };
    writeln!(out, "    = skew: {} of rows in the busiest key group{hot}", percent(state.skew))
}
