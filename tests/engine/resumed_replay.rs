//! A replay that does not finish shows nothing, and goes on only if it would give the same results.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::ensure;
use itertools::Itertools;
use rand::prelude::{RngExt, SeedableRng, StdRng};
use samestream::{Clock, Format, Job, Progress, ReplayOptions, Settings, Variables};
use serde_json::Value;

use crate::s3::S3;
use crate::support::Folder;

const JOB: &str = "
CREATE TABLE events (id BIGINT, k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH ('connector' = 'filesystem', 'path' = '${HERE}/in', 'timestamp-unit' = '${UNIT}', 'archive' = '${HERE}/archive',
      'source.monitor-interval' = '1 s');
CREATE TABLE sums WITH ('connector' = 'blackhole') AS
SELECT id, SUM(id) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '90' SECOND PRECEDING) AS total FROM events;
CREATE TABLE parts PARTITIONED BY (k) WITH ('connector' = 'filesystem', 'path' = 'parts') AS
SELECT id, k FROM events WHERE id < 900";
const ROWS: u64 = 6000;
const FOLDERS: [&str; 5] = ["sums", "parts/k=0", "parts/k=1", "parts/k=2", "_rejected"];

/// With text files in `in`, and their archive.
fn prepared() -> Folder {
    let folder = Folder::with_job(JOB);
    let rows = |part: u64| {
        (part * ROWS / 3..(part + 1) * ROWS / 3)
            .map(|id| (id, if id % 500 == 7 { "x".into() } else { (id % 3).to_string() }))
    };
    let csv = |part| format!("id,k,ts\n{}", rows(part).map(|(id, k)| format!("{id},{k},{id}\n")).join(""));
    folder.write("in/1.csv", csv(0));
    folder.write("in/2.csv", csv(1));
    folder.write("in/3.jsonl", rows(2).map(|(id, k)| format!(r#"{{"id": {id}, "k": {k}, "ts": {id}}}"#)).join("\n"));
    folder.succeeds("run job.sql --until drained --var HERE=. --var UNIT=s");
    folder
}

/// Moves on by twenty seconds with each turn of the driver.
#[derive(Default)]
struct Turns(AtomicI64);

impl Clock for Turns {
    fn now_ms(&self) -> i64 {
        self.0.load(Relaxed) * 20_000
    }
}

struct Replay<'a> {
    folder: &'a Folder,
    options: ReplayOptions,
    sql: String,
    unit: &'static str,
}

impl<'a> Replay<'a> {
    fn into(folder: &'a Folder, out: &str) -> Self {
        let options = ReplayOptions { format: Format::Json, ..ReplayOptions::into_folder(folder.path(out)) };
        Self { folder, options, sql: JOB.into(), unit: "s" }
    }

    /// It checkpoints every few turns of the driver, and crashes after so many.
    fn crashing_after(&self, turns: i64, threads: usize) -> Option<Progress> {
        let here = self.folder.path("").to_string_lossy().into_owned();
        let variables = Variables([("HERE".into(), here), ("UNIT".into(), self.unit.into())].into());
        let clock = Arc::new(Turns::default());
        let mut settings = Settings { threads, step_rows: Some(400), clock: clock.clone(), ..Settings::default() };
        settings.observer = Some(Arc::new(move |_: &Progress| {
            ensure!(clock.0.fetch_add(1, Relaxed) < turns, "crashed");
            Ok(())
        }));
        let outcome =
            samestream::replay(&Job::plan("job.sql", &self.sql, variables).unwrap(), &self.options, &settings);
        outcome.map_err(|error| assert_eq!(format!("{error:#}"), "crashed")).ok()
    }

    /// Returns how many rows were left to read.
    fn finish(&self) -> u64 {
        self.crashing_after(i64::MAX, 2).unwrap().tables[0].1.rows
    }
}

fn results(folder: &Folder, out: &str) -> [Vec<Value>; 5] {
    assert_eq!(
        folder.entries(out),
        ["_REPLAY", "_SUCCESS", "_rejected", "parts", "sums"].map(|name| folder.path(out).join(name))
    );
    assert_eq!(folder.entries(&format!("{out}/parts")).len(), 3);
    FOLDERS.map(|name| folder.lines(&format!("{out}/{name}")))
}

#[test]
fn after_any_crashes_it_gives_what_one_replay_gives() {
    let (folder, mut random) = (prepared(), StdRng::seed_from_u64(1));
    for (case, (from_text, until_caught_up)) in [(true, false), (true, true), (false, true)].into_iter().enumerate() {
        let [clean, crashed] = [format!("clean-{case}"), format!("crashed-{case}")];
        let replay = |out| {
            let mut replay = Replay::into(&folder, out);
            replay.options.inputs.extend(from_text.then(|| ("events".into(), folder.path("in"))));
            replay.options.until_caught_up = until_caught_up;
            replay
        };
        assert_eq!(replay(&clean).finish(), ROWS);
        // No run is long enough to do all the work.
        let crashes = (0..100).position(|_| {
            assert!(folder.shown(&crashed).is_empty() && !folder.path(&crashed).join("_SUCCESS").exists());
            replay(&crashed).crashing_after(random.random_range(3..12), random.random_range(1..4)).is_some()
        });
        assert!(crashes.is_some_and(|crashes| crashes > 1), "{crashes:?}");
        assert!(results(&folder, &crashed) == results(&folder, &clean), "case {case}");
    }
}

#[test]
fn it_starts_again_if_anything_has_changed() {
    let folder = prepared();
    let first_in = |name: &str| folder.shown(name).remove(0);
    let changes: [&dyn Fn(&mut Replay); 7] = [
        &|_| {},
        &|replay| replay.sql = JOB.replace("'90'", "'91'"),
        &|replay| replay.unit = "ms",
        &|replay| replay.options.until_caught_up = true,
        &|_| folder.write("in/1.csv", std::fs::read_to_string(first_in("in")).unwrap().replace("\n500,2", "\n500,1")),
        &|_| std::fs::remove_file(first_in("out/_unfinished/results/_rejected")).unwrap(),
        &|_| std::fs::write(first_in("out/_unfinished/checkpoint/manifests"), "torn").unwrap(),
    ];
    for (case, change) in changes.into_iter().enumerate() {
        let mut replay = Replay::into(&folder, "out");
        (replay.options.inputs, replay.options.overwrite) = (vec![("events".into(), folder.path("in"))], true);
        assert!(replay.crashing_after(10, 2).is_none());
        change(&mut replay);
        assert_eq!(replay.finish() == ROWS, case > 0, "case {case}");
        assert_eq!(results(&folder, "out")[1..4].iter().map(Vec::len).sum::<usize>(), 898);
    }
}

#[test]
fn a_process_that_is_killed_or_stopped_goes_on_here_and_in_a_bucket() {
    const GENERATED: usize = 100_000;
    let folder = Folder::with_job(&format!(
        "CREATE TABLE t (id BIGINT) WITH ('connector' = 'datagen', 'number-of-rows' = '{GENERATED}', 'fields.id.kind' = 'sequence');
         CREATE TABLE r WITH ('connector' = 'blackhole') AS SELECT DISTINCT id FROM t"
    ));
    let replay = |out: &str| S3.with(&format!("replay job.sql --memory 16MiB --checkpoint-interval 1ms --out {out}"));
    let mut killed = folder.start(&replay("out"));
    killed.runs_until("it has a checkpoint", || !folder.shown("out/_unfinished/results/r").is_empty());
    drop(killed);
    assert!(folder.shown("out").is_empty());
    folder.succeeds(&replay("out")).says("it went on from a checkpoint");
    let rows = folder.rows("out/r");
    assert!(rows.len() == GENERATED && rows.iter().all_unique());

    let (out, mut copies) = ("s3://test/resumed", (0..).map(|number| format!("copy-{number}")));
    let mut stopped = folder.start(&replay(out));
    stopped.runs_until("it has begun", || {
        let copy = copies.next().unwrap();
        S3.download(out, &folder, &copy);
        !folder.entries(&copy).is_empty()
    });
    stopped.signal("TERM");
    stopped.exits(1).says("the same command goes on from here");
    folder.succeeds(&replay(out)).says("it went on from a checkpoint");
    S3.download(out, &folder, "whole");
    assert!(folder.rows("whole/r") == rows && !folder.path("whole/_unfinished").exists());
}
