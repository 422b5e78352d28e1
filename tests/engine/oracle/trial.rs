//! Everything that must not change a result: file layout, resources, crashes and stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use rand::prelude::{RngExt, SeedableRng, SliceRandom, StdRng};
use samestream::{Job, Progress, ReplayOptions, RunOptions, Settings, Variables};
use serde_json::json;

use super::naive::{COLUMNS, G, K, N, S, TS, V, time};
use crate::support::{Folder, Row};

#[derive(Clone, Debug)]
struct Layout {
    /// JSON Lines without it.
    group_rows: Option<usize>,
    files: usize,
    /// How far a row may be from its place in time.
    disorder_ms: i64,
    seed: u64,
}

fn layout() -> impl Strategy<Value = Layout> {
    (prop::option::weighted(0.7, 1..40usize), 1..4usize, select(&[0, 0, 5000, 1 << 40][..]), any::<u64>())
        .prop_map(|(group_rows, files, disorder_ms, seed)| Layout { group_rows, files, disorder_ms, seed })
}

impl Layout {
    fn write(&self, events: &[Row], folder: &Folder, name: &str) {
        let (mut random, mut rows) = (StdRng::seed_from_u64(self.seed), events.iter().collect_vec());
        rows.shuffle(&mut random);
        rows.sort_by_cached_key(|row| time(row) + random.random_range(0..=self.disorder_ms));
        let mut parts = rows.chunks(rows.len().div_ceil(self.files)).collect_vec();
        parts.shuffle(&mut random);
        for (number, part) in parts.into_iter().enumerate() {
            match self.group_rows {
                Some(group_rows) => folder.write_parquet(&format!("{name}/{number}.parquet"), &batch(part), group_rows),
                None => folder.write(&format!("{name}/{number}.jsonl"), part.iter().map(|row| line(row)).join("\n")),
            }
        }
    }
}

pub fn line(row: &Row) -> serde_json::Value {
    let ts = chrono::DateTime::from_timestamp_millis(time(row)).unwrap().naive_utc().to_string();
    json!({
        "k": row[K].as_text(), "g": row[G].as_int(), "v": row[V].as_float(),
        "n": row[N].as_int(), "s": row[S].as_text(), "ts": ts,
    })
}

fn batch(rows: &[&Row]) -> RecordBatch {
    let column = |column: usize| -> ArrayRef {
        let cells = rows.iter().map(|row| &row[column]);
        match column {
            K | S => Arc::new(cells.map(|cell| cell.as_text()).collect::<StringArray>()),
            V => Arc::new(cells.map(|cell| cell.as_float()).collect::<Float64Array>()),
            TS => Arc::new(cells.map(|cell| cell.as_int()).collect::<TimestampMillisecondArray>()),
            _ => Arc::new(cells.map(|cell| cell.as_int()).collect::<Int64Array>()),
        }
    };
    RecordBatch::try_from_iter(COLUMNS.into_iter().zip((0..COLUMNS.len()).map(column))).unwrap()
}

#[derive(Clone, Debug)]
struct Resources {
    threads: usize,
    memory_bytes: usize,
    step_rows: Option<usize>,
}

fn resources() -> impl Strategy<Value = Resources> {
    let step_rows = prop::option::weighted(0.9, prop_oneof![1..4usize, 4..60usize]);
    (1..6usize, select(&[0, 0, 64 << 10, 1 << 20, 1 << 30][..]), step_rows)
        .prop_map(|(threads, memory_bytes, step_rows)| Resources { threads, memory_bytes, step_rows })
}

impl Resources {
    fn settings(&self) -> Settings {
        let Self { threads, memory_bytes, step_rows } = *self;
        Settings { threads, memory_bytes, step_rows, ..Settings::default() }
    }
}

/// A run that is cut short.
#[derive(Clone, Debug)]
struct Attempt {
    resources: Resources,
    turns: usize,
    crashes: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the planned crash")]
struct Crash;

impl Attempt {
    fn settings(&self) -> Settings {
        let (turns, crashes, taken) = (self.turns, self.crashes, AtomicUsize::new(0));
        let stop = Arc::new(AtomicBool::new(false));
        let stopper = stop.clone();
        let observer = move |_: &Progress| {
            if taken.fetch_add(1, Relaxed) == turns {
                anyhow::ensure!(!crashes, Crash);
                stopper.store(true, Relaxed);
            }
            Ok(())
        };
        Settings { stop, observer: Some(Arc::new(observer)), ..self.resources.settings() }
    }
}

#[derive(Clone, Debug)]
pub struct Trial {
    layouts: [Layout; 2],
    attempts: Vec<Attempt>,
    last: Resources,
    replay: Resources,
}

/// `turns` is the most that a run gets before it is cut short.
pub fn trial(turns: usize) -> impl Strategy<Value = Trial> {
    let attempt = (resources(), 0..turns, any::<bool>()).prop_map(|(resources, turns, crashes)| Attempt {
        resources,
        turns,
        crashes,
    });
    ([layout(), layout()], prop::collection::vec(attempt, 0..4), resources(), resources())
        .prop_map(|(layouts, attempts, last, replay)| Trial { layouts, attempts, last, replay })
}

impl Trial {
    /// The query's sorted rows, from `run` and from `replay`.
    pub fn results(&self, events: &[Row], views: &str, query: &str) -> anyhow::Result<[Vec<Row>; 2]> {
        let folder = Folder::new();
        self.layouts[0].write(events, &folder, "live");
        self.layouts[1].write(events, &folder, "archive");
        let sql = format!(
            "CREATE TABLE events (k STRING, g BIGINT, v DOUBLE, n BIGINT, s STRING, ts TIMESTAMP(3),
               WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
             WITH ('connector' = 'filesystem', 'path' = '${{HERE}}/live', 'format' = 'json');
             {views}
             CREATE TABLE result WITH ('connector' = 'filesystem', 'path' = '${{HERE}}/result', 'format' = 'parquet')
             AS {query}"
        );
        let variables = Variables([("HERE".into(), folder.path("").to_string_lossy().into_owned())].into());
        let job = Job::plan("job.sql", &sql, variables)?;

        let mut live = RunOptions { state: folder.path("state"), until: None, checkpoint_interval: Duration::ZERO };
        for attempt in &self.attempts {
            match samestream::run(&job, &live, &attempt.settings()) {
                Err(error) if !error.is::<Crash>() => return Err(error),
                _ => {}
            }
        }
        // Nothing restores from the last run, so its checkpoints would only cost time.
        live.checkpoint_interval = Duration::MAX;
        anyhow::ensure!(samestream::run(&job, &live, &self.last.settings())?.finished, "the run did not finish");

        let inputs = vec![("events".into(), folder.path("archive"))];
        let replay = ReplayOptions { inputs, ..ReplayOptions::into_folder(folder.path("replay")) };
        samestream::replay(&job, &replay, &self.replay.settings())?;
        Ok([folder.rows("result"), folder.rows("replay/result")])
    }
}
