//! A replay in stages, for a scheduler such as Spark to spread over many machines.
//!
//! [`cut`] gives the stages, and [`run`] runs one task of one. A task gives blocks: rows with the columns `stage`,
//! `channel`, `partition`, `order` and `data`. The scheduler brings those of each `stage` and `partition` to one task,
//! sorted by `order`. What a task gives depends only on the rows that it gets, so it can be run again.

mod blocks;
mod counts;
mod cut;
mod inbox;
mod outbox;
mod splits;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::RecordBatchReader;
use itertools::Itertools;
use samestream_connectors::memory::{Batches, find_columns};
use samestream_connectors::source::holds_changes;
use samestream_operators::union::Constant;
use xxhash_rust::xxh3::xxh3_64;

use super::intake::Intake;
use super::outputs::{Output, Outputs};
use super::replay_arrow::{check_not_archive, drive, open_rows};
use super::{Period, Settings, UsageError, edit, execute, inputs};
use crate::graph::{BadRowLimit, Job, SinkPlan, Step};
pub use blocks::{CALLER, COUNTS, REJECTED};
pub use counts::total;
use counts::{Counts, Read};
use cut::Root;
pub use cut::{Feed, Stage, cut};
use inbox::Fed;
pub use outbox::Emit;
use outbox::{Address, Outbox, Post};
use splits::Split;
pub use splits::{Splits, split};

/// What one task reads.
pub enum Share {
    /// One of [`Splits::tasks`].
    Split(String),
    /// Some of a table's rows, or a keyed stage's blocks.
    Batches(Box<dyn RecordBatchReader + Send>),
    /// The stage has no rows for it.
    Nothing,
}

/// One part of one stage.
pub struct Task {
    /// The [`fingerprint`] of the job that was cut.
    pub fingerprint: u64,
    /// Its place among those that [`cut`] gives.
    pub stage: usize,
    /// Among the stage's tasks.
    pub number: usize,
    /// Of every keyed stage.
    pub partitions: usize,
    /// The results to keep.
    pub period: Period,
    /// A folder for state that does not fit in memory.
    pub scratch: PathBuf,
}

/// Differs if two machines have planned a job differently, or might encode its blocks differently.
pub fn fingerprint(job: &Job) -> u64 {
    xxh3_64(format!("{} {:?}", env!("CARGO_PKG_VERSION"), edit::sink_ids(job, false)).as_bytes())
}

fn source_named(job: &Job, table: &str) -> Result<usize> {
    inputs::check_names(job, &[(table.to_owned(), PathBuf::new())])?;
    job.sources.iter().position(|source| source.name.eq_ignore_ascii_case(table)).context("it was just found")
}

/// The name that the job gives a table, whose case may differ. It fails if the job does not read it.
pub fn table_name<'a>(job: &'a Job, table: &str) -> Result<&'a str> {
    Ok(&job.sources[source_named(job, table)?].name)
}

/// The places among `names` of the columns that a table's tasks need, if the scheduler reads its rows.
pub fn columns(job: &Job, table: &str, names: &[&str]) -> Result<Vec<usize>> {
    let plan = &job.sources[source_named(job, table)?];
    ensure!(
        !holds_changes(&plan.request.options),
        UsageError(format!("the changes of `{table}` apply in order, which a DataFrame has not: give their path"))
    );
    check_not_archive(names).with_context(|| format!("table `{table}`"))?;
    let found = find_columns(&plan.request, names).with_context(|| format!("table `{table}`"))?;
    Ok(found.into_iter().flatten().unique().collect())
}

/// Runs one task to its end.
pub fn run(mut job: Job, task: &Task, share: Share, settings: &Settings, emit: Emit) -> Result<()> {
    ensure!(
        fingerprint(&job) == task.fingerprint,
        "a worker plans the job differently: install the same version of samestream everywhere"
    );
    ensure!(!task.period.until_caught_up, UsageError("a replay in stages cannot stop at caught-up".into()));
    let (stages, (scopes, selections)) = (cut(&job), task.period.plan(&job)?);
    let stage = stages.get(task.stage).context("the job has no such stage")?;
    let reports_to = match stage.only_reader {
        Some(reader) if stages[reader].is_keyless => (reader as i32, 0),
        Some(reader) => (reader as i32, (task.number % task.partitions) as i32),
        None => (CALLER, 0),
    };
    let (post, results) = (Post { emit, reports_to }, job.sinks.len());
    let mut share = Some(narrow(&mut job, stage, share, &post)?);

    let each_bytes = settings.memory_bytes / 10 / (stage.results.len() + stage.edges.len()).max(1);
    let addresses = selections.into_iter().enumerate().map(|(place, selection)| (Address::Result(place), selection));
    let addresses = addresses.chain(stage.edges.iter().map(|edge| (Address::of(edge, task.partitions), None)));
    let sinks = addresses.zip(&job.sinks).map(|((address, selection), plan)| {
        Output::new(&plan.name, Outbox::new(address, &post, each_bytes)).selecting(selection)
    });
    let outputs = Outputs::new(&job, sinks.collect(), Outbox::new(Address::Rejected, &post, 0));

    let (source, mut is_archive) = (if let Root::Source(source) = stage.root { Some(source) } else { None }, false);
    let counts = execute(&job, settings, || {
        let (progress, intakes) = drive(&job, settings, &task.scratch, outputs, |place, opening| {
            let (plan, scope) = (&job.sources[place], &scopes[place]);
            let mut intake = match share.take_if(|_| source == Some(place)) {
                Some(Share::Batches(rows)) => {
                    open_rows(Batches::Stream(rows), &format!("partition {}, ", task.number), plan, scope, opening)?
                }
                Some(Share::Split(split)) => {
                    let split: Split = serde_json::from_str(&split)?;
                    is_archive = matches!(split, Split::Archive { .. });
                    split.open(plan, scope, opening)?
                }
                Some(Share::Nothing) | None => Intake::new(plan, None, Default::default()),
            };
            // Bad rows are judged over the whole table, by `total`.
            intake.max_bad_rows = Some(BadRowLimit::Percent(100.0));
            Ok(intake)
        })?;
        let read = source.map(|source| {
            let Intake { counts, health, .. } = &intakes[source];
            Read { source, counts: *counts, first_unreadable: health.example.clone(), is_archive }
        });
        let results = progress.sinks[..results].iter().map(|(_, rows)| *rows).collect();
        Ok(Counts { read, results, set_aside: progress.set_aside })
    })?;
    post.send(&[post.report(COUNTS, serde_json::to_vec(&counts)?)])
}

/// Makes a job of one stage: other nodes give no rows, and its edges are further sinks. Returns what is left of the
/// share for the stage's table.
fn narrow(job: &mut Job, stage: &Stage, share: Share, post: &Post) -> Result<Share> {
    let nothing = || Step::operator(Constant(Vec::new()));
    for (node, _) in job.nodes.iter_mut().zip(&stage.runs).filter(|(_, runs)| !**runs) {
        (node.step, node.inputs) = (nothing(), Vec::new());
    }
    for edge in &stage.edges {
        let schema = job.nodes[edge.node].schema.clone();
        job.sinks.push(SinkPlan {
            name: format!("stage {}", edge.stage),
            target: None,
            node: edge.node,
            columns: (0..schema.fields().len()).collect(),
            schema,
            weight: None,
            key: Vec::new(),
            partition_by: Vec::new(),
            time: None,
        });
    }
    let Root::Keyed(index) = stage.root else { return Ok(share) };
    let node = &mut job.nodes[index];
    let (Step::Operator(step), Share::Batches(blocks)) = (std::mem::replace(&mut node.step, nothing()), share) else {
        bail!("a keyed stage reads blocks");
    };
    (node.step, node.inputs) = (Step::operator(Fed::new(step, blocks, post)), Vec::new());
    Ok(Share::Nothing)
}
