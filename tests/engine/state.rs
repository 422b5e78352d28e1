//! What a state folder holds, and when it is refused.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::{Int64Array, RecordBatch};
use itertools::Itertools;
use samestream::{Job, Progress, RunOptions, Settings, Variables};
use serde_json::json;

use crate::support::{Cell, Folder, difference};

const JOB: &str = "
CREATE TABLE events (id BIGINT, k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
WITH ('connector' = 'filesystem', 'path' = '${HERE}/events.parquet', 'format' = 'parquet', 'timestamp-unit' = 's');
CREATE TABLE result WITH ('connector' = 'filesystem', 'path' = '${HERE}/result', 'format' = 'parquet') AS
SELECT id, COUNT(*) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '1' HOUR PRECEDING) AS n FROM events";
const RUN: &str = "run job.sql --var HERE=.";
const ROWS: i64 = 400;
const KEYS: i64 = 10;
const MANIFESTS: &str = "job.state/checkpoint/manifests";
const DATA: &str = "job.state/checkpoint/data";

fn write_events(folder: &Folder, rows: i64) {
    let column = |value: fn(i64) -> i64| Arc::new((0..rows).map(value).collect::<Int64Array>()) as _;
    let columns = [("id", column(|id| id)), ("k", column(|id| id % KEYS)), ("ts", column(|id| id))];
    folder.write_parquet("events.parquet", &RecordBatch::try_from_iter(columns).unwrap(), 20);
}

/// Stops once it has read some rows.
fn advance(folder: &Folder, checkpoint_interval: Duration) {
    let variables = Variables([("HERE".into(), folder.path("").to_string_lossy().into_owned())].into());
    let mut settings = Settings { step_rows: Some(20), ..Settings::default() };
    let stop = settings.stop.clone();
    settings.observer = Some(Arc::new(move |progress: &Progress| {
        stop.store(progress.tables[0].1.rows >= 80, Relaxed);
        Ok(())
    }));
    let options = RunOptions { state: folder.path("job.state"), until: None, checkpoint_interval };
    assert!(!samestream::run(&Job::plan("job.sql", JOB, variables).unwrap(), &options, &settings).unwrap().finished);
}

fn stopped_midway() -> Folder {
    let folder = Folder::with_job(JOB);
    write_events(&folder, ROWS);
    advance(&folder, Duration::MAX);
    folder
}

#[track_caller]
fn finishes(folder: &Folder) {
    folder.succeeds(RUN);
    let expected = (0..ROWS).map(|id| vec![Cell::Int(id), Cell::Int(id / KEYS + 1)]).collect_vec();
    assert_eq!(difference(&folder.rows("result"), &expected), None);
}

/// Each stored table file, by the database's name for it.
fn table_files(folder: &Folder) -> BTreeMap<String, PathBuf> {
    let name = |path: &PathBuf| path.to_string_lossy().rsplit('-').next().unwrap().to_owned();
    folder.shown(DATA).into_iter().map(|path| (name(&path), path)).filter(|(name, _)| name.ends_with(".sst")).collect()
}

#[test]
fn a_second_process_on_the_same_state_is_refused() {
    let folder = Folder::with_job(
        "CREATE TABLE t (id BIGINT) WITH ('connector' = 'stdin', 'format' = 'json'); SELECT id FROM t",
    );
    let mut first = folder.start("run job.sql");
    first.runs_until("it has a checkpoint", || !folder.shown(MANIFESTS).is_empty());
    folder.fails(1, "run job.sql").says("another samestream process");
    first.feed("{\"id\": 1}\n");
    assert_eq!(first.exits(0).printed(), [json!({"id": 1})]);
}

#[test]
fn an_edit_that_lacks_its_history_is_refused_and_leaves_the_state_usable() {
    let folder = stopped_midway();
    for (before, after) in [("'1' HOUR", "'2' HOUR"), ("BY k", "BY id"), ("COUNT(*)", "SUM(id)")] {
        folder.write("job.sql", JOB.replace(before, after));
        folder.fails(1, RUN).says("computing `result` anew needs");
    }
    folder.write("job.sql", JOB);
    finishes(&folder);
}

#[test]
fn a_reformatted_job_resumes() {
    let folder = stopped_midway();
    let reformatted = JOB
        .replace(", ", " , -- a comment\n")
        .replace("SELECT", "select")
        .replace("INTERVAL '1' HOUR PRECEDING", "BETWEEN INTERVAL '60' MINUTE PRECEDING AND CURRENT ROW")
        .replace("'s')", "'s', 'max-bad-rows' = '5')");
    folder.write("job.sql", reformatted);
    finishes(&folder);
}

#[test]
fn other_input_files_are_refused() {
    let folder = stopped_midway();
    write_events(&folder, ROWS + 1);
    folder.fails(1, RUN).says("not those that the checkpoint was reading");
}

#[test]
fn a_corrupt_or_missing_checkpoint_file_is_refused() {
    let folder = stopped_midway();
    let (manifest, table) = (folder.shown(MANIFESTS).remove(0), table_files(&folder).into_values().next().unwrap());
    let before = folder.rows("result");
    for (path, when_missing) in [(&manifest, "manifest is missing"), (&table, "cannot restore")] {
        let whole = std::fs::read(path).unwrap();
        let (mut flipped, middle) = (whole.clone(), whole.len() / 2);
        flipped[middle] ^= 1;
        for damaged in [&flipped, &whole[..middle]] {
            std::fs::write(path, damaged).unwrap();
            folder.fails(1, RUN).says("checksum");
        }
        std::fs::remove_file(path).unwrap();
        folder.fails(1, RUN).says(when_missing);
        std::fs::write(path, whole).unwrap();
    }
    assert_eq!(folder.rows("result"), before);
    finishes(&folder);
}

#[test]
fn a_checkpoint_of_another_version_is_refused() {
    let folder = stopped_midway();
    let manifest = folder.shown(MANIFESTS).remove(0);
    let text = std::fs::read_to_string(&manifest).unwrap();
    std::fs::write(manifest, text.replacen(' ', " 99", 1)).unwrap();
    folder.fails(1, RUN).says("format version 99");
}

#[test]
fn lost_state_does_not_repeat_results() {
    let folder = stopped_midway();
    std::fs::remove_dir_all(folder.path("job.state")).unwrap();
    folder.fails(1, RUN).says("results of a run with other state");
}

#[test]
fn only_the_newest_checkpoint_is_kept() {
    let folder = stopped_midway();
    advance(&folder, Duration::ZERO);
    let [manifest] = &folder.shown(MANIFESTS)[..] else { panic!("not one manifest") };
    let manifest = std::fs::read_to_string(manifest).unwrap();
    for file in folder.shown(DATA) {
        assert!(manifest.contains(file.file_name().unwrap().to_str().unwrap()), "{file:?} is left over");
    }
    finishes(&folder);
    assert!(folder.shown(DATA).is_empty());
}

#[test]
fn unchanged_table_files_are_not_uploaded_again() {
    let folder = stopped_midway();
    let before = table_files(&folder);
    // Just one checkpoint, so that too few files gather for the database to merge them.
    advance(&folder, Duration::MAX);
    let after = table_files(&folder);
    assert!(!before.is_empty() && after.len() > before.len(), "{before:?} {after:?}");
    assert!(before.iter().all(|(name, object)| after.get(name) == Some(object)), "{before:?} {after:?}");
}
