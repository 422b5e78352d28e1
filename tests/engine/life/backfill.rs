//! `run --backfill`, on a watched folder.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use itertools::Itertools;
use samestream::{Backfill, Job, Progress, RunOptions, Settings};
use serde_json::json;

use super::{ARCHIVED, CAUGHT_UP, DRAINED, HOUR, event, events, ids, replayed, sink, sums, table, with_job};
use crate::support::Folder;

const LAKE: &str = "--backfill events=lake";

fn write_parquet(folder: &Folder, name: &str, ids: std::ops::Range<i64>) {
    let rows = ids.map(event).collect_vec();
    let numbers =
        |name| (name, Arc::new(rows.iter().map(|row| row[name].as_i64()).collect::<Int64Array>()) as ArrayRef);
    let keys = ("k", Arc::new(rows.iter().map(|row| row["k"].as_str()).collect::<StringArray>()) as ArrayRef);
    let columns = ["id", "v", "w", "ts"].map(numbers).into_iter().chain([keys]);
    folder.write_parquet(name, &RecordBatch::try_from_iter(columns).unwrap(), 10);
}

fn lake_and_folder(lake: std::ops::Range<i64>, live: std::ops::Range<i64>) -> Folder {
    let folder = with_job(&(table(ARCHIVED) + &sink("result", &sums(48))));
    write_parquet(&folder, "lake/1.parquet", lake);
    folder.write("in/1.jsonl", events(live));
    folder
}

#[test]
fn every_row_counts_once_wherever_the_cutover_is() {
    for (cutover, chosen) in [("", "1970-01-03 12:00:00"), (" --cutover 1970-01-03", "1970-01-03 00:00:00")] {
        let folder = lake_and_folder(0..60, 40..80);
        let said = folder.succeeds(&format!("{CAUGHT_UP} {LAKE}{cutover}"));
        said.says(&format!("its rows before {chosen} come from lake")).says("80 rows in");
        folder.write("in/2.jsonl", events(80..100));
        folder.succeeds(&format!("{DRAINED} {LAKE}{cutover}")).says("20 rows in");

        assert_eq!(folder.lines("result"), replayed(&folder, &events(0..100), "result"));
        for input in ["", " --input events=all.jsonl"] {
            assert_eq!(folder.succeeds(&format!("verify job.sql{input}")).stdout, "result: identical, 100 rows\n");
        }
    }
}

#[test]
fn a_late_row_from_before_the_cutover_is_set_aside_and_never_admitted() {
    let folder = with_job(&(table(", 'archive' = 'archive', 'late-rows' = 'admit'") + &sink("result", &sums(48))));
    folder.write("lake/1.jsonl", events(0..60));
    folder.write("in/1.jsonl", events(40..80));
    folder.succeeds(&format!("{CAUGHT_UP} {LAKE}"));
    folder.write("in/2.jsonl", events(10..11));
    folder.succeeds(DRAINED).says("1 late");
    assert_eq!(ids(&folder.lines("result")), (0..80).collect_vec());
    assert!(folder.lines("job.state/_rejected")[0]["reason"].to_string().contains("before the cutover"));
    folder.succeeds("verify job.sql");
}

#[test]
fn a_job_with_no_time_based_step_is_cut_by_time_too() {
    for options in ["", ARCHIVED] {
        let folder = with_job(&(table(options) + &sink("result", "SELECT id, v FROM events")));
        write_parquet(&folder, "lake/1.parquet", 0..60);
        folder.write("in/1.jsonl", events(40..80));
        folder.succeeds(&format!("{DRAINED} {LAKE}"));
        assert_eq!(ids(&folder.lines("result")), (0..80).collect_vec());
    }
}

#[test]
fn sides_that_do_not_meet_are_refused_before_any_result() {
    let folder = lake_and_folder(0..40, 60..80);
    for cutover in ["", " --cutover 1970-01-03"] {
        let refusal = folder.fails(1, &format!("{CAUGHT_UP} {LAKE}{cutover}"));
        refusal.says("lake ends at 1970-01-02 15:00:00, and the live source begins at 1970-01-03 12:00:00");
    }
    assert!(folder.lines("result").is_empty());
    folder.succeeds(&format!("{DRAINED} {LAKE} --cutover 1970-01-03 --allow-gap"));
    assert_eq!(ids(&folder.lines("result")), (0..40).chain(60..80).collect_vec());

    let folder = lake_and_folder(0..60, 40..80);
    folder.fails(1, &format!("{CAUGHT_UP} {LAKE} --cutover 1970-01-02")).says("the live source lacks rows until");
    folder.fails(1, &format!("{CAUGHT_UP} {LAKE} --cutover 1970-01-04")).says("lake lacks rows of 1970-01-03 12:00:00");
}

#[test]
fn a_backfill_that_could_have_no_effect_is_refused() {
    let folder = lake_and_folder(0..60, 40..80);
    folder.fails(2, &format!("{CAUGHT_UP} --backfill evnts=lake")).says("--backfill names `evnts`");
    folder.fails(2, &format!("{CAUGHT_UP} {LAKE} {LAKE}")).says("two --backfill");
    folder.fails(2, &format!("{CAUGHT_UP} {LAKE} --cutover soon")).says("--cutover is 'soon'");
    folder.fails(1, &format!("{CAUGHT_UP} --backfill events=nowhere")).says("no file matches");
    folder.succeeds(CAUGHT_UP);
    folder.fails(2, &format!("{CAUGHT_UP} {LAKE}")).says("began to read `events` with no --backfill");

    let undated = table("").replace(", WATERMARK FOR ts AS ts - INTERVAL '2' HOUR", "");
    let folder = with_job(&(undated + "SELECT id FROM events"));
    folder.fails(2, &format!("{CAUGHT_UP} {LAKE}")).says("it has no WATERMARK");
}

/// Crashes once it has read so many rows, with a checkpoint at every chance.
fn crash_within(folder: &Folder, lake: &str, rows: u64) {
    let job = Job::plan("job.sql", &std::fs::read_to_string(folder.path("job.sql")).unwrap(), Default::default());
    let observer = move |progress: &Progress| {
        anyhow::ensure!(progress.tables[0].1.rows < rows, "crashed");
        std::thread::sleep(Duration::from_millis(20));
        Ok(())
    };
    let settings = Settings { step_rows: Some(10), observer: Some(Arc::new(observer)), ..Settings::default() };
    let options = RunOptions { state: folder.path("job.state"), until: None, checkpoint_interval: Duration::ZERO };
    let backfill = Backfill { inputs: vec![("events".into(), folder.path(lake))], ..Backfill::default() };
    assert_eq!(samestream::run_with(&job.unwrap(), &options, &backfill, &settings).unwrap_err().to_string(), "crashed");
}

#[test]
fn it_resumes_in_a_lake_that_has_grown_and_cannot_be_edited_meanwhile() {
    let folder = with_job(&(table("") + &sink("result", &sums(48))));
    write_parquet(&folder, "lake/1.parquet", 0..160);
    folder.write("in/1.jsonl", events(140..180));
    crash_within(&folder, "lake", 100);
    write_parquet(&folder, "lake/0.parquet", 160..170);
    let sql = std::fs::read_to_string(folder.path("job.sql")).unwrap();
    folder.write("job.sql", sql.replace("AS total", "AS sum"));
    folder.fails(1, DRAINED).says("run it as it was");
    folder.write("job.sql", sql);
    assert!(!folder.succeeds(DRAINED).stderr.contains("180 rows in"), "it started again");
    assert_eq!(folder.lines("result"), replayed(&folder, &events(0..180), "result"));
}

#[test]
fn another_jobs_archive_serves_with_its_decisions() {
    let old = with_job(&(table(ARCHIVED) + &sink("result", &sums(48))));
    old.write("in/1.jsonl", events(0..50) + &format!("{}\n", json!({"id": -2, "w": "none", "ts": HOUR})));
    old.succeeds(CAUGHT_UP);
    old.write("in/2.jsonl", events(50..160) + &format!("{}\n", json!({"id": -1, "ts": HOUR})));
    old.succeeds(CAUGHT_UP).says("1 late");

    let folder = with_job(&(table(", 'archive' = '${HERE}/archive'") + &sink("result", &sums(48))));
    folder.write("in/1.jsonl", events(140..180));
    crash_within(&folder, &old.path("archive").to_string_lossy(), 100);
    folder.succeeds(DRAINED);
    assert_eq!(ids(&folder.lines("result")), [-2].into_iter().chain(0..180).collect_vec());
    folder.succeeds("verify job.sql");
    folder.write("job.sql", table(ARCHIVED) + "SELECT id, w FROM events");
    folder.succeeds("replay job.sql --var HERE=.").says("`w` would not decode");
}
