//! What a running job answers at decision time: scores for events, and the rows of `serve` sinks.
//!
//! Requests run beside the job's steps and checkpoints, and lock a key group only while they use it. A score takes the
//! waiting rows as the last step left them. Where the next has meanwhile given some to a key, their times tell which.
//! Only a score that needs those rows' own results must wait for that step's end.

mod answers;
mod event;
mod lookup;
mod plan;
mod score;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parking_lot::RwLock;
use samestream_connectors::sink::SinkKind;
use samestream_operators::time::{END, START, Time};
use samestream_operators::{Resources, pick};

use super::driver::{Checkpointing, Driver, IDLE_WAIT, Until};
use super::setup::Setup;
use super::{Clock, Settings, UsageError};
use crate::graph::{Job, SinkPlan};
use answers::Answers;
use event::Events;
pub use lookup::{Latest, Lookup};
use plan::Plan;
use watch::Watch;

/// Scores wait while a step's rows are indexed, and some for the whole step.
const SHORT_STEP_ROWS: usize = 1024;
/// For how long after a score the steps stay short.
const SHORT_STEPS_MS: i64 = 2000;
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Why a request has no answer. Any other error is the job's own.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Late(String),
    /// For this sink, or for this event.
    #[error("{0}")]
    Impossible(String),
    #[error("{0}")]
    NotNow(String),
    #[error("the job is still computing rows that the score depends on")]
    Overtaken,
}

impl Refusal {
    fn starting() -> Self {
        Self::NotNow("the job is starting or stopping".into())
    }
}

/// What can be asked of one sink.
pub struct Offer {
    pub name: String,
    pub schema: SchemaRef,
    /// Or else why it cannot be scored.
    pub scoring: Result<Scoring, String>,
    pub lookup: Option<Lookup>,
}

pub struct Scoring {
    pub events: Events,
    /// The nodes that an event passes, from its table to the sink.
    path: Vec<usize>,
    /// The last node's column for each of the sink's.
    columns: Vec<usize>,
    answers: Option<Arc<Answers>>,
}

pub struct Score {
    /// `None` if the job would give the event no row.
    pub row: Option<RecordBatch>,
    /// Of the event's table, which says how far the job had read.
    pub watermark: Option<Time>,
}

pub struct Service {
    pub offers: Vec<Offer>,
    /// Whether the job goes on after the end of its input, for the sake of lookups.
    pub outlasts_input: bool,
    plan: Plan,
    /// A path or URL, if scores are logged.
    answers_in: Option<String>,
    /// A step holds it throughout.
    gate: RwLock<()>,
    /// Absent until the job has recovered, and after it has failed.
    watch: RwLock<Option<Watch>>,
    clock: Arc<dyn Clock>,
    scored_ms: AtomicI64,
    /// Until it has been once, a score would lack rows that were there before the job began.
    has_caught_up: AtomicBool,
}

impl Service {
    pub fn new(job: &Job, until: Option<Until>, answers_in: Option<String>, settings: &Settings) -> Result<Arc<Self>> {
        let (plan, logs) = (Plan::of(job), answers_in.is_some());
        let scoring = |sink: &SinkPlan| {
            let (source, path) = plan.path_to(sink.node)?;
            let events = Events::of(job, source).map_err(|error| format!("{error:#}"))?;
            Ok(Scoring { events, path, columns: sink.columns.clone(), answers: logs.then(Arc::default) })
        };
        let offer = |sink: &SinkPlan| Offer {
            name: sink.name.clone(),
            schema: sink.schema.clone(),
            scoring: scoring(sink),
            lookup: matches!(sink.target, Some((SinkKind::Serve, _))).then(|| Lookup::of(sink)),
        };
        let offers = job.sinks.iter().map(offer).collect_vec();
        ensure!(
            !logs || offers.iter().any(|offer| offer.scoring.is_ok()),
            UsageError("there are no answers to log, since none of the job's sinks can be scored".into())
        );
        Ok(Arc::new(Self {
            outlasts_input: until.is_none() && offers.iter().any(|offer| offer.lookup.is_some()),
            offers,
            plan,
            answers_in,
            gate: RwLock::default(),
            watch: RwLock::default(),
            clock: settings.clock.clone(),
            scored_ms: AtomicI64::new(i64::MIN),
            has_caught_up: AtomicBool::new(false),
        }))
    }

    /// Begins to answer from the operators of a job that has recovered.
    pub(super) fn attach(
        self: &Arc<Self>,
        job: &Job,
        driver: &mut Driver,
        setup: &Setup,
        resources: &Resources,
    ) -> Result<()> {
        for (offer, sink) in self.offers.iter().zip(&job.sinks) {
            offer.lookup.iter().for_each(|lookup| lookup.attach(driver.executor.operator(sink.node)));
            let answers = offer.scoring.iter().find_map(|scoring| scoring.answers.as_ref());
            if let Some((answers, folder)) = answers.zip(self.answers_in.as_deref()) {
                driver.outputs.answers.push(answers.open(job, sink, setup, folder)?);
            }
        }
        *self.watch.write() = Some(Watch::start(&self.plan, driver, resources)?);
        driver.executor.service = Some(self.clone());
        Ok(())
    }

    pub(super) fn note_caught_up(&self) {
        self.has_caught_up.store(true, Relaxed);
    }

    /// The most rows that the next step should have.
    pub(super) fn step_rows(&self, now_ms: i64) -> usize {
        let is_asked = now_ms.saturating_sub(self.scored_ms.load(Relaxed)) < SHORT_STEPS_MS;
        if is_asked { SHORT_STEP_ROWS } else { usize::MAX }
    }

    /// Call it once the job has stopped reading. Returns when there is no more to serve.
    pub(super) fn linger(&self, driver: &mut Driver, checkpointing: &mut dyn Checkpointing) -> Result<()> {
        if self.outlasts_input && !driver.signals.stopping() {
            tracing::info!("the input has ended; lookups are answered until the job is stopped");
            while !driver.signals.stopping() {
                // Or the job would be taken to be stuck.
                checkpointing.observe(driver)?;
                driver.signals.wait(IDLE_WAIT);
            }
        }
        Ok(())
    }

    fn offer(&self, sink: &str) -> Result<&Offer, Refusal> {
        self.offers.iter().find(|offer| offer.name == sink).ok_or_else(|| {
            let known = self.offers.iter().map(|offer| format!("`{}`", offer.name)).join(", ");
            Refusal::Unknown(format!("the job has no sink `{sink}`; it has {known}"))
        })
    }

    pub fn lookup(&self, sink: &str) -> Result<&Lookup, Refusal> {
        let unserved = || Refusal::Impossible(format!("`{sink}` has no lookups: they need 'connector' = 'serve'"));
        self.offer(sink)?.lookup.as_ref().ok_or_else(unserved)
    }

    /// The row that a sink would get for an event, written as a JSON object, if no other came before it.
    pub fn score(&self, sink: &str, event: &[u8]) -> Result<Score> {
        let offer = self.offer(sink)?;
        let refuse = |reason| Refusal::Impossible(format!("`{sink}` cannot be scored: {reason}"));
        let scoring = offer.scoring.as_ref().map_err(refuse)?;
        let (event, now_ms) = (scoring.events.decode(event)?, self.clock.now_ms());
        ensure!(self.has_caught_up.load(Relaxed), Refusal::NotNow("the job is starting, or catching up".into()));
        self.scored_ms.store(now_ms, Relaxed);
        let attempt = || {
            let watch = self.watch.try_read_for(LONGEST_WAIT).ok_or(Refusal::Overtaken)?;
            let watch = watch.as_ref().ok_or_else(Refusal::starting)?;
            let watermark = watch.watermarks[scoring.events.source];
            scoring.events.check_time(&event, watermark)?;
            anyhow::Ok((score::score(&self.plan, watch, scoring, &event)?, watermark))
        };
        let (results, watermark) = attempt().or_else(|error| match error.downcast_ref() {
            Some(Refusal::Overtaken) => self.gate.try_read_for(LONGEST_WAIT).map_or(Err(error), |_between| attempt()),
            _ => Err(error),
        })?;
        let rows = results.num_rows();
        ensure!(rows <= 1, Refusal::Impossible(format!("a join gives the event {rows} rows, and a score is one")));
        let row = pick(&[results], &scoring.columns, &offer.schema)?.pop();
        let watermark = Some(watermark).filter(|watermark| ![START, END].contains(watermark));
        if let Some((answers, row)) = scoring.answers.as_ref().zip(row.clone()) {
            answers.push(row, now_ms, watermark)?;
        }
        Ok(Score { row, watermark })
    }
}
