//! `explain --state`: what a run would keep, rebuild and drop of a checkpoint.

use std::fmt::{self, Display, Formatter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use samestream_connectors::storage;
use samestream_state::Checkpoints;

use super::history::{self, Origin};
use super::outline::step_name;
use super::{Edit, Fate, is_keyed, keeps_state};
use crate::graph::Job;
use crate::runtime::backfill::Backfill;
use crate::runtime::committer::JobRecord;
use crate::runtime::inputs::Place;
use crate::runtime::{Settings, Until, changes};

/// Says what running a job would do to the state at this path or URL. It only reads, so the job may be running.
pub fn explain_state(job: &Job, state: &Path, settings: &Settings) -> Result<String> {
    let state = settings.host.locate(&state.to_string_lossy(), &job.variables)?;
    let explain = || {
        let checkpoints = Checkpoints::open(state.join("checkpoint")?.rooted(), storage::runtime().handle().clone())?;
        let Some(stored) = checkpoints.job::<JobRecord>()? else {
            return Ok(format!("state {state}: it holds no checkpoint, so a run starts afresh\n"));
        };
        let changes = changes::are_emitted(job, Some(Until::Drained))?;
        let Some(edit) = Edit::of(job, &stored, &checkpoints, changes)? else {
            return Ok(format!("state {state}: the job computes what it did, so all is kept\n"));
        };
        let (mut text, backfill) = (format!("state {state}: the job has been edited\n{edit}"), Backfill::default());
        for (table, from) in edit.needs(&stored).into_iter().enumerate() {
            let plan = &job.sources[table];
            let Some((from, record)) = from.zip(stored.tables.get(&plan.name)) else { continue };
            let origin = match history::origins(plan, record, &backfill).first() {
                Some(Origin::Kept(Place::Archive(_))) => "its archive",
                Some(Origin::Kept(_)) => "the table itself",
                _ => continue,
            };
            writeln!(text, "    {}, from {origin}", edit.need_text(table, from))?;
        }
        if let Err(refusal) = edit.check(&stored, &backfill) {
            writeln!(text, "    a run would refuse: {refusal:#}")?;
        }
        anyhow::Ok(text)
    };
    explain().with_context(|| format!("cannot read the state in {state}"))
}

impl Display for Edit<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, node) in self.job.nodes.iter().enumerate().filter(|(_, node)| keeps_state(node)) {
            let fate = if self.kept[index] { "kept" } else { "rebuilt" };
            writeln!(out, "    {fate:8} #{} {}", index + 1, node.description[0])?;
        }
        let rebuilt = (0..self.kept.len()).filter(|&node| !self.kept[node]).map(|node| step_name(self.job, node));
        let mut replaced = rebuilt.collect::<Vec<_>>();
        for step in &self.dropped_steps {
            match replaced.iter().position(|name| name == step) {
                Some(successor) => drop(replaced.swap_remove(successor)),
                None => writeln!(out, "    dropped  {step}")?,
            }
        }
        let warmed = self.warmed();
        for (sink, fate) in self.job.sinks.iter().zip(&self.sinks) {
            let gets = match warmed.iter().any(|other| other.name == sink.name) {
                true if is_keyed(sink) => ", which is given its whole table",
                true => ", which is given the results from the checkpoint on",
                false => "",
            };
            let fate = match fate {
                Fate::Kept => "kept",
                Fate::Changed => "changed",
                Fate::New => "new",
            };
            writeln!(out, "    {fate:8} sink {}{gets}", sink.name)?;
        }
        self.dropped_sinks.iter().try_for_each(|sink| writeln!(out, "    dropped  sink {sink}"))
    }
}
