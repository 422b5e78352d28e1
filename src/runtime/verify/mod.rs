//! `verify`: replays a job as far as its checkpoint, and compares that with what its sinks were given.
//!
//! The checkpoint holds a [`Tally`] of each sink, so the verdict needs one replay and no sink. Only
//! a difference sends it to the rows themselves. It writes nothing but temporary files.

mod backlog;
mod causes;
mod difference;
mod edits;
mod rows;
mod standing;
mod verdict;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use samestream_connectors::sink::{Blackhole, Sink};
use samestream_connectors::source::{Opening, Signals};

use super::budget::Budget;
use super::driver::{Driver, Until};
use super::executor::Executor;
use super::inputs::{self, Input, Scope};
use super::intake::Limit;
use super::outputs::{Output, Outputs};
use super::scratch::Scratch;
use super::tally::Tally;
use super::{Progress, Settings, changes, execute};
use crate::graph::Job;
use rows::{Rows, Spool};
use standing::Standing;
pub use verdict::{SinkVerdict, Verdict};

const STOPPED: &str = "stopped before the end, so nothing is verified";

/// The options of [`verify`].
pub struct VerifyOptions {
    /// The live job's, by path or URL.
    pub state: PathBuf,
    /// Tables, and the file, folder or glob to read each from in place of its archive.
    pub inputs: Vec<(String, PathBuf)>,
}

/// Checks that a replay gives what the live job has given. The job may be running.
pub fn verify(job: &Job, options: &VerifyOptions, settings: &Settings) -> Result<Verdict> {
    inputs::check_names(job, &options.inputs)?;
    execute(job, settings, || {
        let scratch = Scratch::temporary().context("cannot make a working folder in TMPDIR")?;
        let standing = Standing::read(job, options, settings, scratch.path())?;
        Verifier { job, settings, standing, scratch: &scratch }.verdict()
    })
}

struct Verifier<'a> {
    job: &'a Job,
    settings: &'a Settings,
    standing: Standing,
    scratch: &'a Scratch,
}

/// What a replay gave each sink.
struct Replayed {
    tallies: Vec<Tally>,
    /// Of the sinks that they were asked for.
    rows: Vec<Option<Rows>>,
    progress: Progress,
}

impl Verifier<'_> {
    fn verdict(&self) -> Result<Verdict> {
        let inputs = self.standing.tables.iter().map(|table| &table.input).collect_vec();
        let Replayed { tallies, progress, .. } = self.replay("first", &inputs, &[])?;
        let given = |sink: usize| self.standing.record.given.get(&self.job.sinks[sink].name).map(|given| &given.tally);
        let is_same = |sink: usize| given(sink).is_some_and(|given| given.matches(&tallies[sink]));
        let (mut differing, mut same_since_edit) = (Vec::new(), HashMap::new());
        for sink in (0..tallies.len()).filter(|&sink| !is_same(sink)) {
            match self.since_edit(sink, &inputs, &tallies[sink])? {
                Some(verdict) => drop(same_since_edit.insert(sink, verdict)),
                None => differing.push(sink),
            }
        }
        let witnesses = self.witnesses(&differing)?;
        let witnessed = witnesses.iter().map(|(sink, _)| *sink).collect_vec();
        let replayed = if witnessed.is_empty() { Vec::new() } else { self.replay("again", &inputs, &witnessed)?.rows };

        let mut sinks = Vec::new();
        for (sink, plan) in self.job.sinks.iter().enumerate() {
            if let Some(verdict) = same_since_edit.remove(&sink) {
                sinks.push(verdict);
                continue;
            }
            let (live, replay) = (given(sink).cloned().unwrap_or_default(), &tallies[sink]);
            let mut verdict = SinkVerdict::new(&plan.name, [live.rows, replay.rows], is_same(sink));
            let witness = witnesses.iter().find(|(witnessed, _)| *witnessed == sink).map(|(_, rows)| rows);
            if let Some((live, replay)) = witness.zip(replayed.get(sink).and_then(Option::as_ref)) {
                let found = difference::find(plan, [live, replay], self.standing.horizon(self.job, plan))?;
                verdict = SinkVerdict::new(&plan.name, found.rows, found.first.is_empty());
                verdict.differences = found.first;
            } else if !verdict.is_identical && given(sink).is_some() {
                verdict.differences = difference::outline(plan, &live, replay);
            }
            if !verdict.is_identical {
                verdict.causes = causes::likely(self.job, plan, &self.standing, &progress);
            }
            sinks.push(verdict);
        }
        Ok(Verdict { sinks, progress })
    }

    /// The rows that each of these sinks was given, where they can be had: from its own files, or
    /// else from a replay of the archives. Either counts only if it matches the sink's tally.
    fn witnesses(&self, sinks: &[usize]) -> Result<Vec<(usize, Rows)>> {
        let (mut witnesses, mut lacking) = (Vec::new(), Vec::new());
        for &sink in sinks {
            let plan = &self.job.sinks[sink];
            let Some(given) = self.standing.record.given.get(&plan.name) else { continue };
            let files = self.standing.results[sink].as_ref().and_then(|files| Rows::in_files(files, plan));
            let files = files
                .map(|files| Rows::All([files].into_iter().chain(self.standing.backlog.get(sink).cloned()).collect()));
            match files.filter(|rows| rows.tally().is_ok_and(|tally| tally.matches(&given.tally))) {
                Some(rows) => witnesses.push((sink, rows)),
                None => lacking.push((sink, &given.tally)),
            }
        }
        let tables = &self.standing.tables;
        if !lacking.is_empty() && tables.iter().any(|table| table.unused_archive.is_some()) {
            let inputs = tables.iter().map(|table| table.unused_archive.as_ref().unwrap_or(&table.input)).collect_vec();
            let mut archived =
                self.replay("archived", &inputs, &lacking.iter().map(|(sink, _)| *sink).collect_vec())?;
            lacking.retain(|(sink, given)| given.matches(&archived.tallies[*sink]));
            witnesses.extend(lacking.into_iter().filter_map(|(sink, _)| Some((sink, archived.rows[sink].take()?))));
        }
        Ok(witnesses)
    }

    /// Replays `inputs` as far as the live job has got, and keeps the rows of the sinks in `kept`.
    fn replay(&self, name: &str, inputs: &[&Input], kept: &[usize]) -> Result<Replayed> {
        self.replay_to(name, inputs, &self.standing.tables.iter().map(|table| table.limit).collect_vec(), kept)
    }

    fn replay_to(&self, name: &str, inputs: &[&Input], limits: &[Limit], kept: &[usize]) -> Result<Replayed> {
        let Self { job, settings, .. } = *self;
        let (budget, signals) = (Budget::new(job, settings), Arc::new(Signals::stopped_by(settings.stop.clone())));
        let opening = Opening { position: None, signals: &signals, memory_bytes: budget.source_bytes, replay: true };
        let mut intakes = Vec::new();
        for ((plan, &limit), input) in job.sources.iter().zip(limits).zip(inputs) {
            let intake = input.open(plan, &Scope::up_to(limit), &opening);
            intakes.push(intake.with_context(|| format!("table `{}`", plan.name))?);
        }
        let folder = self.scratch.path().join(name);
        let spool = |sink: usize| kept.contains(&sink).then(|| folder.join(format!("{sink}.arrow")));
        std::fs::create_dir_all(&folder)?;
        let mut outputs = Vec::new();
        for (index, plan) in job.sinks.iter().enumerate() {
            let sink: Box<dyn Sink> = spool(index).map_or(Box::new(Blackhole), |path| Box::new(Spool::new(path)));
            outputs.push(Output::new(&plan.name, sink).tallied_from(Tally::default()));
        }
        let changes = changes::are_emitted(job, Some(Until::Drained))?;
        let executor = Executor::start(job, &budget.resources(folder.join("db"), changes)?)?;
        let (outputs, until) = (Outputs::new(job, outputs, Box::new(Blackhole)), Some(Until::Drained));
        let mut driver = Driver { settings, signals, step_rows: budget.step_rows, until, intakes, executor, outputs };
        driver.drive(None)?;
        ensure!(driver.is_through(), STOPPED);
        Ok(Replayed {
            tallies: driver.outputs.sinks.iter().filter_map(|output| output.tally.clone()).collect(),
            rows: (0..job.sinks.len()).map(|sink| spool(sink).map(Rows::Spooled)).collect(),
            progress: Progress { finished: true, ..driver.progress() },
        })
    }
}
