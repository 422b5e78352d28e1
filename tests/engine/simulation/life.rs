//! Jobs that begin with a backfill, when their logs have lost their first records, and are then edited.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use rand::prelude::RngExt;
use samestream::Backfill;

use super::jobs::{Connector, FEATURES, POSITIVE, Planned, Sink, TABLES, WINDOWS, plan};
use super::log::{Kind, SPAN_MS};
use super::world::World;
use super::{Attempt, supervise};
use crate::support::Folder;

/// The logs have lost the records that arrived before this.
pub const RETAINED_MS: i64 = SPAN_MS.start + 1000;
/// Half a second later. The lake has the whole log, so no count of the live rows so far could confirm a cutover.
const CUTOVER: &str = "2023-11-14 22:13:21.500";
const BEGINS_MS: i64 = SPAN_MS.start + 2500;
/// A refusal that another run gets past, once the earlier SQL has caught up.
pub const TOO_SOON: &str = "run it as it was";

const MORE_FEATURES: &str = "SELECT id, k, SUM(v) OVER w AS total, COUNT(DISTINCT v) OVER w AS kinds,
      MAX(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '3' SECOND PRECEDING) AS added FROM events
    WINDOW w AS (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '2' SECOND PRECEDING AND CURRENT ROW)";
const MORE_POSITIVE: &str = "SELECT k, SUM(v) AS total, COUNT(*) AS n FROM events GROUP BY k HAVING SUM(v) > 0";

/// The sinks before and after.
const EDITS: [[&[Sink]; 2]; 3] = {
    use Connector::*;
    [
        [
            &[("features", Kafka, FEATURES), ("windows", Kafka, WINDOWS)],
            &[("features", Kafka, MORE_FEATURES), ("windows", Kafka, WINDOWS)],
        ],
        [
            &[("features", Files, FEATURES), ("dropped", Kafka, WINDOWS)],
            &[("features", Files, MORE_FEATURES), ("positive", Redis, POSITIVE)],
        ],
        [
            &[("positive", UpsertKafka, POSITIVE), ("windows", Files, WINDOWS)],
            &[("positive", UpsertKafka, MORE_POSITIVE), ("windows", Files, WINDOWS)],
        ],
    ]
};

static JOBS: LazyLock<[[Planned; 2]; 3]> = LazyLock::new(|| EDITS.map(|edit| edit.map(|sinks| plan(sinks, true))));

pub fn live(world: &Arc<World>, number: usize) {
    let ([before, after], lake) = (&JOBS[number % JOBS.len()], Folder::new());
    for (table, log) in &world.logs {
        let readable = log.records().filter(|record| record.kind != Kind::Unreadable);
        lake.write(&format!("{table}.jsonl"), readable.map(|record| &record.payload).join("\n"));
    }
    let inputs = TABLES.map(|table| (table.to_owned(), lake.path(&format!("{table}.jsonl")))).into();
    let backfill = Backfill { inputs, cutover: Some(CUTOVER.into()), allow_gap: true };
    let edited_ms = world.turns.roll(|dice| dice.random_range(BEGINS_MS + 2000..SPAN_MS.end));
    world.turns.sleep(BEGINS_MS - SPAN_MS.start);
    supervise(world, |failure| {
        let (job, backfill) = (&before.job, backfill.clone());
        match failure.is_some_and(|failure| failure.contains(TOO_SOON)) {
            true => Attempt { backfill, only_catches_up: true, ..Attempt::of(job) },
            false if world.turns.now_ms() < edited_ms => Attempt { backfill, killed_ms: edited_ms, ..Attempt::of(job) },
            false => Attempt { backfill, ..Attempt::of(&after.job) },
        }
    });
    after.check(world, Some(RETAINED_MS + 500));
}
