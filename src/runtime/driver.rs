//! The loop that both `run` and `replay` are.
//!
//! Each turn reads one step, computes the one before and writes the one before that, all at once.
//! For a checkpoint the driver stops reading until those are through, so sources, state and sinks
//! agree with no barriers to align.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use samestream_connectors::source::Signals;

use super::executor::Executor;
use super::intake::{Delivery, Intake};
use super::journal::Step;
use super::outputs::{Computed, Outputs};
use super::{Progress, Settings};

/// Sources ring when rows come. This is for what only the clock brings.
pub const IDLE_WAIT: Duration = Duration::from_millis(25);

/// Where a run stops by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// The sources' present end, with windows left open.
    CaughtUp,
    /// The same, but windows are closed, which is final.
    Drained,
}

/// What `run`, and a long `replay`, do between steps.
pub trait Checkpointing {
    /// After every turn.
    fn observe(&mut self, _driver: &mut Driver) -> Result<()> {
        Ok(())
    }
    fn is_due(&mut self, now_ms: i64) -> Result<bool>;
    /// `stopping` says that it is the run's last.
    fn take(&mut self, driver: &mut Driver, stopping: bool) -> Result<()>;
}

pub struct Driver<'a> {
    pub settings: &'a Settings,
    pub signals: Arc<Signals>,
    pub step_rows: usize,
    pub until: Option<Until>,
    pub intakes: Vec<Intake<'a>>,
    pub executor: Executor<'a>,
    pub outputs: Outputs,
}

impl Driver<'_> {
    /// Returns with nothing in flight: at the end of the input, at `until`, or when asked to stop.
    pub fn drive(&mut self, mut checkpointing: Option<&mut dyn Checkpointing>) -> Result<()> {
        let publisher = self.outputs.publisher.as_ref();
        let (publishes, journalled) = (publisher.is_some(), publisher.is_some_and(|publisher| publisher.is_journalled));
        let fresh = |now_ms| Delivery { step: journalled.then(|| Step::at(now_ms)), ..Delivery::default() };
        let (mut inbox, mut outbox) = (None, None);
        if journalled {
            let now_ms = self.settings.clock.now_ms();
            let ahead = inbox.insert(fresh(now_ms));
            self.intakes.iter_mut().try_for_each(|intake| intake.deliver_ahead(now_ms, ahead))?;
        }
        let (mut reading, mut changed, mut pausing) = (true, false, false);
        loop {
            let (now_ms, stopping) = (self.settings.clock.now_ms(), self.signals.stopping());
            if let Some(checkpointing) = &mut checkpointing {
                pausing |= checkpointing.is_due(now_ms)? && (changed || self.want_checkpoint(now_ms));
                // So that no recovery needs its files again.
                pausing |= self.intakes.iter_mut().any(|intake| std::mem::take(&mut intake.has_left_backfill));
            }
            // A backlog can wait in the state, but rows that have been read cannot.
            let halting = pausing || stopping;
            // Nor can it where the results so far must be committed, which they are only without one.
            let backlog = self.executor.has_backlog() && (publishes || !halting);
            let to_compute = if backlog { Some(Delivery::default()) } else { inbox.take() };
            let reads = reading && !halting && inbox.is_none();
            let busy = to_compute.is_some() || outbox.is_some();
            let (to_write, drain) = (outbox.take(), self.until == Some(Until::Drained));
            let service = self.executor.service.as_ref();
            let rows = service.map_or(usize::MAX, |service| service.step_rows(now_ms)).min(self.step_rows);
            let ends_backlog = !backlog && self.intakes.iter().all(Intake::is_caught_up);
            let ((written, computed), read) = rayon::join(
                || {
                    rayon::join(
                        || self.outputs.write(to_write),
                        || to_compute.map(|delivery| compute(&mut self.executor, delivery)).transpose(),
                    )
                },
                || if reads { read(&mut self.intakes, rows, now_ms, drain, fresh(now_ms)) } else { Ok(None) },
            );
            written?;
            (outbox, inbox) = (computed?, inbox.or(read?));
            self.executor.service.iter().filter(|_| ends_backlog).for_each(|service| service.note_caught_up());
            if reads {
                let at_end = |intake: &Intake| intake.status.ended || (self.until.is_some() && intake.status.caught_up);
                reading = !self.intakes.iter().all(at_end);
            }
            changed |= busy;
            if let Some(observer) = &self.settings.observer {
                observer(&self.progress())?;
            }
            checkpointing.iter_mut().try_for_each(|checkpointing| checkpointing.observe(self))?;
            let waiting_rows = self.executor.waiting_rows();
            self.intakes.iter_mut().for_each(|intake| intake.warn(now_ms, waiting_rows));
            if inbox.is_some() || outbox.is_some() || (publishes && self.executor.has_backlog()) {
                continue;
            }
            if stopping || !(reading || self.executor.has_backlog()) {
                return Ok(());
            }
            if let Some(checkpointing) = checkpointing.as_mut().filter(|_| pausing) {
                checkpointing.take(self, false)?;
                (changed, pausing) = (false, false);
            } else if !busy {
                self.signals.wait(IDLE_WAIT);
            }
        }
    }

    fn want_checkpoint(&self, now_ms: i64) -> bool {
        let mut recorders = self.intakes.iter().flat_map(|intake| &intake.recorder);
        self.outputs.want_checkpoint(now_ms) || recorders.any(|recorder| recorder.wants_checkpoint(now_ms))
    }

    /// Whether every input has been read, and has given all the results that its watermark allows.
    pub fn is_through(&self) -> bool {
        self.intakes.iter().all(|intake| intake.status.ended) && !self.executor.has_backlog()
    }

    pub fn progress(&self) -> Progress {
        let shares: Option<Vec<_>> = self.intakes.iter().map(|intake| intake.status.progress).collect();
        let read = shares.map(|shares| {
            shares.iter().map(|&(done, all)| if all == 0 { 1.0 } else { done as f64 / all as f64 }).fold(1.0, f64::min)
        });
        // Rows that wait have had about half of their work done.
        let rows: u64 = self.intakes.iter().map(|intake| intake.counts.rows).sum();
        let waiting = (self.executor.waiting_rows() as f64 / rows.max(1) as f64).min(1.0);
        Progress {
            tables: self.intakes.iter().map(|intake| (intake.plan.name.clone(), intake.counts)).collect(),
            sinks: self.outputs.sinks.iter().map(|output| (output.name.clone(), output.rows)).collect(),
            set_aside: self.outputs.rejected.rows,
            done: read.map(|read| read * (1.0 - waiting / 2.0)),
            finished: self.executor.finished,
            notes: self
                .intakes
                .iter()
                .flat_map(|intake| {
                    let notes =
                        intake.status.notes.iter().cloned().chain(intake.check_notes()).chain(intake.health.note());
                    notes.map(|note| format!("table `{}`: {note}", intake.plan.name))
                })
                .collect(),
        }
    }
}

/// `None` if there is nothing new.
fn read(
    intakes: &mut [Intake],
    step_rows: usize,
    now_ms: i64,
    drain: bool,
    mut delivery: Delivery,
) -> Result<Option<Delivery>> {
    let (mut moved, rows) = (false, step_rows.div_ceil(intakes.len().max(1)));
    for table in 0..intakes.len() {
        let (earlier, rest) = intakes.split_at_mut(table);
        let (before, intake) = (rest[0].watermark, &mut rest[0]);
        intake.follow(earlier, now_ms, &mut delivery)?;
        intake.read(rows, now_ms, drain, &mut delivery)?;
        moved |= intake.watermark != before;
    }
    Ok((moved || delivery.has_version || !delivery.provenance.is_empty()).then_some(delivery))
}

fn compute(executor: &mut Executor, mut delivery: Delivery) -> Result<Computed> {
    let step = delivery.step.take();
    Ok(Computed { results: executor.step(delivery)?, step, settled: !executor.has_backlog() })
}
