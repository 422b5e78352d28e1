//! A sink's part in the commits, and what its marker says of them after a crash.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use samestream_connectors::sink::{LastOfEach, Marker, Messages, Publish};

use super::journal::Commit;
use crate::monitor::{Commits, wall_ms};

/// Brokers forget a marker, by default after a week. An older one than this is not relied on.
const MARKER_LIFE: Duration = Duration::from_secs(3600);

/// The publishing half of a sink.
pub struct Outlet {
    pub name: String,
    /// Among the job's sinks.
    pub place: usize,
    publish: Box<dyn Publish>,
    /// It takes part in the commit in hand.
    pub begun: bool,
    committed_at: Option<Instant>,
    pub commits: Arc<Mutex<Commits>>,
    /// After an edit, the whole table of a keyed sink. It takes what is sent until it is sent itself.
    pub restatement: Option<LastOfEach>,
}

impl Outlet {
    pub fn new(name: String, place: usize, publish: Box<dyn Publish>) -> Self {
        Self { name, place, publish, begun: false, committed_at: None, commits: Arc::default(), restatement: None }
    }

    fn call(&mut self, call: impl FnOnce(&mut dyn Publish) -> Result<()>) -> Result<()> {
        self.commits.lock().asked_ms = Some(wall_ms());
        let outcome = call(&mut *self.publish);
        self.commits.lock().asked_ms = None;
        outcome.with_context(|| format!("sink `{}`", self.name))
    }

    pub fn needs_journal(&self) -> bool {
        self.publish.needs_journal()
    }

    /// Whether a crash kept the journal's last commit from it, or may have.
    pub fn lacks(&self, number: u64, commit: &Commit) -> Result<bool> {
        let (name, took_part) = (&self.name, commit.sinks.contains(&self.name));
        match self.publish.marker() {
            Marker::Missing if took_part => bail!(
                "Kafka has no marker to say whether the sink `{name}` got the last results before the crash: \
                 it has expired, or this is another topic or cluster"
            ),
            Marker::At(found) if found > number => bail!(
                "the sink `{name}` has results up to commit {found}, but the state knows only of {number}: \
                 it is an old copy, or has lost its journal"
            ),
            marker => Ok(took_part && marker != Marker::At(number)),
        }
    }

    /// `messages` are for each of the job's sinks.
    pub fn begin(&mut self, number: u64, messages: &[Vec<Messages>]) -> Result<()> {
        if messages[self.place].is_empty() { Ok(()) } else { self.take_part(number) }
    }

    fn take_part(&mut self, number: u64) -> Result<()> {
        if self.begun {
            return Ok(());
        }
        // With a marker there before the journal names this commit, a missing one is surely lost.
        if self.publish.marker() != Marker::Unkept && self.committed_at.is_none_or(|at| at.elapsed() > MARKER_LIFE) {
            self.call(|publish| publish.begin(number - 1).and_then(|()| publish.commit()))?;
        }
        self.begun = true;
        self.call(|publish| publish.begin(number))
    }

    pub fn send(&mut self, number: u64, messages: &mut [Vec<Messages>]) -> Result<()> {
        std::mem::take(&mut messages[self.place]).into_iter().try_for_each(|own| self.send_own(number, own))
    }

    fn send_own(&mut self, number: u64, messages: Messages) -> Result<()> {
        if let Some(restatement) = &mut self.restatement {
            return restatement.push(messages);
        }
        self.take_part(number)?;
        self.call(|publish| publish.send(messages))
    }

    /// Sends its restatement, if it has one, as part of a commit that is still to be made.
    pub fn restate(&mut self, number: u64) -> Result<()> {
        let Some(mut restatement) = self.restatement.take() else { return Ok(()) };
        restatement.drain(|messages| self.send_own(number, Messages::of(messages)))
    }

    pub fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.begun) {
            let began = Instant::now();
            self.call(|publish| publish.commit())?;
            let mut commits = self.commits.lock();
            (commits.count, commits.last_seconds) = (commits.count + 1, began.elapsed().as_secs_f64());
            self.committed_at = Some(Instant::now());
        }
        Ok(())
    }
}
