//! The figures themselves. Counts are of this run, and `_ms` instants are milliseconds since 1970.

use std::collections::VecDeque;

use samestream_connectors::source::Backlog;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Figures {
    /// The name of its file.
    pub job: String,
    #[serde(flatten)]
    pub phase: Phase,
    pub started_ms: i64,
    /// When these were read, which the job's last sign of life is.
    pub now_ms: i64,
    /// It has been, at some time in this run.
    pub caught_up: bool,
    #[serde(flatten)]
    pub snapshot: Snapshot,
    pub checkpoints: Checkpoints,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub enum Phase {
    Starting {
        doing: String,
    },
    Running,
    /// Ready to resume.
    Stopped,
    Finished,
    Failed {
        error: String,
    },
    /// It ended without saying so.
    Lost,
}

impl Default for Phase {
    fn default() -> Self {
        Self::Starting { doing: "reading its checkpoint".into() }
    }
}

impl Phase {
    pub fn is_alive(&self) -> bool {
        matches!(self, Self::Starting { .. } | Self::Running)
    }
}

/// What the driver gathers between two steps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub gathered_ms: i64,
    pub tables: Vec<Table>,
    pub steps: Vec<Step>,
    pub sinks: Vec<Sink>,
    pub set_aside: u64,
    /// The latest of them, the newest last.
    pub rejected: Vec<Rejected>,
}

impl Snapshot {
    pub fn rows_in(&self) -> u64 {
        self.tables.iter().map(|table| table.rows).sum()
    }

    /// The rows that wait for this table's watermark.
    pub fn waiting_for(&self, table: &Table) -> u64 {
        let steps = self.steps.iter().filter(|step| step.held_by.as_ref() == Some(&table.name));
        steps.map(|step| step.waiting_rows).sum()
    }

    /// For how long this table's watermark has stood still while rows wait for it.
    pub fn stalled_ms(&self, table: &Table) -> i64 {
        table.moved_ms.filter(|_| self.waiting_for(table) > 0).map_or(0, |moved| (self.gathered_ms - moved).max(0))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub connector: String,
    pub rows: u64,
    /// Unreadable, or failing a check.
    pub bad: u64,
    pub late: u64,
    pub admitted: u64,
    pub checks: Vec<Check>,
    /// Spent on reading and decoding.
    pub seconds: f64,
    pub caught_up: bool,
    pub ended: bool,
    pub watermark_ms: Option<i64>,
    /// When the watermark last moved, or reading began.
    pub moved_ms: Option<i64>,
    /// Every partition is caught up and silent.
    pub quiet: bool,
    pub partitions: Vec<Partition>,
    /// Such as of a field that no row has had.
    pub notes: Vec<String>,
}

impl Table {
    pub fn lag(&self) -> Option<u64> {
        self.partitions.iter().filter_map(|partition| partition.lag).reduce(u64::saturating_add)
    }

    pub fn holder(&self) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.holds_watermark)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub failed: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Partition {
    pub name: String,
    pub backlog: Backlog,
    /// In records.
    pub lag: Option<u64>,
    pub watermark_ms: Option<i64>,
    pub holds_watermark: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    /// As `explain` numbers it.
    pub number: usize,
    /// A headline, then details.
    pub description: Vec<String>,
    /// The steps that it reads, by number.
    pub inputs: Vec<usize>,
    /// The table that it reads.
    pub table: Option<String>,
    pub rows_in: u64,
    pub rows_out: u64,
    /// In memory, estimated from a few rows of each batch.
    pub bytes_out: u64,
    pub seconds: f64,
    pub waiting_rows: u64,
    /// Of the tables that feed it, the one whose watermark is furthest behind.
    pub held_by: Option<String>,
    pub state: Option<State>,
}

/// See [`samestream_operators::Measures`].
#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub keys: u64,
    pub bytes: u64,
    pub peak_bytes: u64,
    pub hits: u64,
    pub misses: u64,
    pub skew: f64,
    pub hot_keys: Vec<HotKey>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HotKey {
    /// A value for each of its columns.
    pub key: Vec<Option<String>>,
    pub share: f64,
}

impl HotKey {
    pub fn text(&self) -> String {
        self.key.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sink {
    pub name: String,
    pub connector: String,
    /// The step that it reads, by number.
    pub input: usize,
    pub rows: u64,
    /// When it was last given one.
    pub written_ms: Option<i64>,
    /// For a sink that commits between checkpoints.
    pub commits: Option<Commits>,
    pub columns: Vec<String>,
    /// Its latest rows as text, the newest last.
    pub recent: Vec<Vec<Option<String>>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Commits {
    pub count: u64,
    pub last_seconds: f64,
    /// When the request that is now unanswered was made.
    pub asked_ms: Option<i64>,
}

/// A line of `_rejected/`, cut short.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rejected {
    pub table: String,
    pub position: Option<String>,
    pub reason: String,
    pub payload: Option<String>,
    pub at_ms: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoints {
    pub interval_ms: i64,
    pub count: u64,
    pub uploaded_bytes: u64,
    /// How many of the run's rows the last one covers.
    pub rows: u64,
    /// Of the one in progress.
    pub began_ms: Option<i64>,
    pub recent: VecDeque<Checkpoint>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Checkpoint {
    pub at_ms: i64,
    pub took_ms: i64,
    pub bytes: u64,
    pub uploaded_bytes: u64,
}

/// A job that has made no step for this long, and waits for nothing that it knows of, is stuck.
const STUCK_MS: i64 = 300_000;

impl Figures {
    /// From an instant to that of the figures.
    pub fn since(&self, instant_ms: i64) -> i64 {
        (self.now_ms - instant_ms).max(0)
    }

    /// For how long a sink's peer has left a request unanswered.
    pub fn waited_ms(&self, sink: &Sink) -> i64 {
        sink.commits.and_then(|commits| commits.asked_ms).map_or(0, |asked| self.since(asked))
    }

    /// Whether it waits for a sink or for the store, which a restart would not mend.
    pub fn is_held_up(&self) -> bool {
        self.checkpoints.began_ms.is_some() || self.snapshot.sinks.iter().any(|sink| self.waited_ms(sink) > 0)
    }

    /// Why it should be restarted, if it should. Bad input is no reason: that would be a crash loop.
    pub fn sickness(&self) -> Option<&'static str> {
        let is_still = self.phase == Phase::Running && self.since(self.snapshot.gathered_ms) > STUCK_MS;
        (is_still && !self.is_held_up()).then_some("the job has made no step for five minutes")
    }

    /// Until a run has made a step, its stored status keeps the figures of the last one that did.
    pub fn has_own_snapshot(&self) -> bool {
        self.snapshot.gathered_ms >= self.started_ms
    }

    /// Why it should get no requests, if it should not.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match self.phase {
            Phase::Running if self.caught_up => None,
            Phase::Running => Some("the job is catching up with its sources"),
            Phase::Starting { .. } => Some("the job is starting"),
            _ => Some("the job has ended"),
        }
    }
}
