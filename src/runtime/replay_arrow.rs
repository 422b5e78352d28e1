//! A replay inside a program: it may be given Arrow batches, and hands its results over in place of writing files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use itertools::Itertools;
use samestream_connectors::memory::Batches;
use samestream_connectors::sink::{Occasion, Sink};
use samestream_connectors::source::{Opening, Signals};

use super::budget::Budget;
use super::driver::{Driver, Until};
use super::executor::Executor;
use super::inputs::{self, Scope};
use super::intake::Intake;
use super::outputs::{Output, Outputs};
use super::scratch::Scratch;
use super::{Period, Progress, Settings, UsageError, archive, execute, reference};
use crate::graph::{Job, SourcePlan};

/// Where a table's rows are.
pub enum ArrowInput {
    /// A file, folder or glob, by path or URL.
    Path(PathBuf),
    /// Arrow batches of the program's own.
    Rows(Batches),
}

/// Takes a step's rows for one of [`Job::results`], or with `None` those set aside. The job waits while it does.
pub type Receiver = Arc<dyn Fn(Option<usize>, Vec<RecordBatch>) -> Result<()> + Send + Sync>;

struct Handover(Option<usize>, Receiver);

impl Sink for Handover {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        if batches.is_empty() { Ok(()) } else { self.1(self.0, batches) }
    }
}

/// As [`replay`](super::replay), but it writes only state that does not fit in memory, to `TMPDIR`.
pub fn replay_arrow(
    job: &Job,
    mut inputs: Vec<(String, ArrowInput)>,
    period: &Period,
    settings: &Settings,
    receiver: Receiver,
) -> Result<Progress> {
    let path = |input: &ArrowInput| if let ArrowInput::Path(path) = input { path.clone() } else { PathBuf::new() };
    let given = inputs.iter().map(|(table, input)| (table.clone(), path(input))).collect_vec();
    inputs::check_names(job, &given)?;
    let (scopes, selections) = period.plan(job)?;
    execute(job, settings, || {
        let sinks = job.sinks.iter().zip(selections).enumerate().map(|(place, (plan, selection))| {
            Output::new(&plan.name, Box::new(Handover(Some(place), receiver.clone()))).selecting(selection)
        });
        let outputs = Outputs::new(job, sinks.collect(), Box::new(Handover(None, receiver.clone())));
        let ended = drive(job, settings, &std::env::temp_dir(), outputs, |source, opening| {
            let (plan, scope) = (&job.sources[source], &scopes[source]);
            let place = reference::place(job, plan, &given)?;
            match inputs.extract_if(.., |(table, _)| table.eq_ignore_ascii_case(&plan.name)).next() {
                Some((_, ArrowInput::Rows(rows))) => open_rows(rows, "", plan, scope, opening),
                _ => place.list(plan)?.open(plan, scope, opening),
            }
        });
        Ok(ended?.0)
    })
}

/// As plain rows, an archive's late and unreadable ones would count.
pub(super) fn check_not_archive(columns: &[&str]) -> Result<()> {
    let remedy = "give its path or its s3://, gs:// or az:// URL, so that the live job's decisions are repeated";
    ensure!(!columns.contains(&archive::DECISION), UsageError(format!("its input is an archive: {remedy}")));
    Ok(())
}

pub(super) fn open_rows<'a>(
    rows: Batches,
    label: &str,
    plan: &'a SourcePlan,
    scope: &Scope,
    opening: &Opening,
) -> Result<Intake<'a>> {
    check_not_archive(&rows.schema().fields().iter().map(|field| field.name().as_str()).collect_vec())?;
    let source = reference::always(plan, rows.open(label, &scope.request(plan), opening)?);
    let mut intake = Intake::new(plan, Some(source), Default::default());
    intake.limit = scope.limit;
    Ok(intake)
}

/// Runs a job to the end of its input, with no checkpoints and no files of its own. `open` opens a table by its place.
pub(super) fn drive<'a>(
    job: &'a Job,
    settings: &'a Settings,
    scratch: &Path,
    outputs: Outputs,
    mut open: impl FnMut(usize, &Opening) -> Result<Intake<'a>>,
) -> Result<(Progress, Vec<Intake<'a>>)> {
    let (budget, signals) = (Budget::new(job, settings), Arc::new(Signals::stopped_by(settings.stop.clone())));
    let opening = Opening { position: None, signals: &signals, memory_bytes: budget.source_bytes, replay: true };
    let open =
        |(place, plan): (usize, &SourcePlan)| open(place, &opening).with_context(|| format!("table `{}`", plan.name));
    let intakes = job.sources.iter().enumerate().map(open).try_collect()?;
    let scratch =
        Scratch::under(scratch).with_context(|| format!("cannot make a working folder in {}", scratch.display()))?;
    let executor = Executor::start(job, &budget.resources(scratch.path().join("db"), false)?)?;
    let (step_rows, until) = (budget.step_rows, Some(Until::Drained));
    let mut driver = Driver { settings, signals, step_rows, until, intakes, executor, outputs };
    driver.drive(None)?;
    ensure!(driver.is_through(), "stopped before the end");
    driver.outputs.seal(Occasion { now_ms: 0, stopping: true, finished: true })?;
    Ok((Progress { finished: true, ..driver.progress() }, driver.intakes))
}
