//! The file sink: formats, partitions, rolling and crashes.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use itertools::Itertools;
use parquet::file::reader::{FileReader, SerializedFileReader};
use proptest::prelude::*;
use samestream::{Clock, Job, Progress, RunOptions, Settings, Variables};
use serde_json::{Value, json};

use super::{REPLAY, ids, job};
use crate::support::{Folder, seeded};

const RUN: &str = "run job.sql";

fn sink(clauses: &str, options: &str, query: &str) -> String {
    format!("CREATE TABLE r {clauses} WITH ('connector' = 'filesystem', 'path' = 'result' {options}) AS {query}")
}

/// Through the engine's own readers, from a folder that need not have files yet.
pub fn read_back(folder: &Folder, path: &str, columns: &str) -> Vec<Value> {
    if files(folder, path).is_empty() {
        return Vec::new();
    }
    let table = format!("CREATE TABLE t ({columns}) WITH ('connector' = 'filesystem', 'path' = '{path}');");
    folder.write("back.sql", table + "SELECT * FROM t");
    folder.succeeds("replay back.sql").says(" 0 set aside").printed()
}

/// The shown ones, in partitions too.
fn files(folder: &Folder, path: &str) -> Vec<PathBuf> {
    let below = |path: PathBuf| if path.is_dir() { files(folder, path.to_str().unwrap()) } else { vec![path] };
    folder.shown(path).into_iter().flat_map(below).collect()
}

fn names(paths: &[PathBuf]) -> Vec<&str> {
    paths.iter().map(|path| path.file_name().unwrap().to_str().unwrap()).collect()
}

fn numbers(count: i64, sink: &str) -> String {
    format!(
        "CREATE TABLE t (id BIGINT, note STRING) WITH ('connector' = 'datagen', 'number-of-rows' = '{count}',
         'rows-per-second' = '1000000000', 'fields.id.kind' = 'sequence'); {sink}"
    )
}

/// A second passes at every reading.
#[derive(Default)]
struct Hurried(AtomicI64);

impl Clock for Hurried {
    fn now_ms(&self) -> i64 {
        self.0.fetch_add(1000, Relaxed)
    }
}

/// With a checkpoint every few steps. Says whether it finished before it had read `crash_at` rows.
fn run_in_steps(folder: &Folder, sql: &str, step_rows: usize, crash_at: u64) -> bool {
    let sql = sql.replace("'result'", &format!("'{}'", folder.path("result").display()));
    let observer = move |progress: &Progress| {
        // Leaves the checkpoint in the background time to complete.
        std::thread::sleep(Duration::from_millis(1));
        anyhow::ensure!(progress.tables[0].1.rows < crash_at, "crash");
        Ok(())
    };
    let (clock, observer) = (Arc::new(Hurried::default()), Some(Arc::new(observer) as _));
    let settings = Settings { step_rows: Some(step_rows), clock, observer, ..Settings::default() };
    let options = RunOptions { state: folder.path("state"), until: None, checkpoint_interval: Duration::ZERO };
    let outcome = samestream::run(&Job::plan("job.sql", &sql, Variables::default()).unwrap(), &options, &settings);
    outcome.inspect_err(|error| assert_eq!(format!("{error:#}"), "crash")).is_ok()
}

proptest! {
    #![proptest_config(seeded(12))]
    #[test]
    fn every_row_is_shown_once_whatever_the_rolling_and_the_crashes(
        format in prop::sample::select(&["parquet", "json", "csv"][..]),
        partitions in prop::sample::select(&[1, 3, 20][..]),
        size in prop::sample::select(&["2 KB", "1 GB"][..]),
        seconds in prop::sample::select(&[0, 20, 100_000][..]),
        crashes in prop::collection::vec(1..700u64, 0..3),
    ) {
        let options = format!(
            ", 'format' = '{format}', 'sink.rolling-policy.file-size' = '{size}',
             'sink.rolling-policy.rollover-interval' = '{seconds} s'"
        );
        let query = format!("SELECT id, id % {partitions} AS part, note FROM t");
        let sql = numbers(1500, &sink(if partitions > 1 { "PARTITIONED BY (part)" } else { "" }, &options, &query));
        let folder = Folder::new();
        for crash_at in crashes.into_iter().chain([u64::MAX]) {
            run_in_steps(&folder, &sql, 100, crash_at);
            let rows = read_back(&folder, "result", "id BIGINT, part BIGINT");
            prop_assert!(ids(&rows).iter().all_unique());
            prop_assert!(rows.iter().zip(ids(&rows)).all(|(row, id)| row["part"] == id % partitions));
            prop_assert!(crash_at < u64::MAX || rows.len() == 1500);
        }
        prop_assert_eq!(folder.entries("result"), folder.shown("result"));
    }
}

#[test]
fn many_checkpoints_make_one_file_of_few_row_groups() {
    for (rows, step_rows, most_groups) in [(4000, 100, 1), (600_000, 70_000, 9)] {
        let folder = Folder::new();
        let query = "SELECT id, note FROM t";
        assert!(run_in_steps(&folder, &numbers(rows, &sink("", "", query)), step_rows, u64::MAX));
        // The first results are shown at once.
        let shown = folder.shown("result");
        let read = |path| SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap().metadata().clone();
        let [first, rest] = &shown.iter().map(read).collect_vec()[..] else { panic!("{shown:?}") };
        assert_eq!(first.file_metadata().schema(), rest.file_metadata().schema());
        assert!(rest.num_row_groups() <= most_groups);
        folder.write(
            "sum.sql",
            "CREATE TABLE t (id BIGINT, note STRING) WITH ('connector' = 'filesystem', 'path' = 'result');
             SELECT COUNT(*) AS n, SUM(id) AS total FROM t WHERE note IS NOT NULL",
        );
        assert_eq!(folder.succeeds("replay sum.sql").printed(), [json!({"n": rows, "total": rows * (rows - 1) / 2})]);
    }
}

#[test]
fn joined_pieces_keep_every_type() {
    let columns = "id INT, d DECIMAL(20, 2), ts TIMESTAMP(9), m MAP<STRING, INT>, l ARRAY<ROW<x DATE, y STRING>>";
    let table = format!("CREATE TABLE t ({columns}) WITH ('connector' = 'stdin', 'format' = 'json');");
    let folder = Folder::with_job(&(table + &sink("", "", "SELECT * FROM t")));
    let row = |id| json!({"id": id, "d": 1.25, "ts": "2025-01-01T00:00:00.000000001", "m": {"a": id}, "l": [{"x": "2025-01-01", "y": null}]});
    let (mut process, rows) = (folder.start("run job.sql --checkpoint-interval 10ms"), [0, 1, 2, 3].map(row));
    for (count, row) in rows.iter().enumerate() {
        process.feed(&format!("{row}\n"));
        process.runs_until("it is written", || {
            !folder.shown("result").is_empty() && folder.entries("result").len() > count
        });
    }
    process.exits(0);
    assert_eq!((folder.entries("result").len(), read_back(&folder, "result", columns)), (2, rows.to_vec()));
}

#[test]
fn files_end_near_their_size() {
    for format in ["parquet", "json", "csv"] {
        let sql = numbers(30_000, &sink("", ", 'sink.rolling-policy.file-size' = '100 KB'", "SELECT * FROM t"));
        let folder = Folder::with_job(&sql);
        folder.succeeds(&format!("{REPLAY} --format {format}"));
        let sizes = folder.shown("out/r").iter().map(|file| file.metadata().unwrap().len()).collect_vec();
        let full = &sizes[..sizes.len() - 1];
        assert!(full.len() > 2 && full.iter().all(|size| (100_000..200_000).contains(size)), "{format}: {sizes:?}");
    }
}

#[test]
fn a_quiet_job_shows_a_file_when_it_is_old_and_the_rest_when_it_stops() {
    for (interval, is_awaited) in [("300 ms", true), ("1 h", false)] {
        let options = format!(", 'format' = 'json', 'sink.rolling-policy.rollover-interval' = '{interval}'");
        let table = "CREATE TABLE t (id BIGINT) WITH ('connector' = 'stdin', 'format' = 'json');";
        let folder = Folder::with_job(&(table.to_owned() + &sink("", &options, "SELECT id FROM t")));
        let mut process = folder.start("run job.sql --checkpoint-interval 10ms");
        process.feed("{\"id\": 1}\n");
        process.runs_until("the first row is shown", || folder.lines("result").len() == 1);
        process.feed("{\"id\": 2}\n");
        let found = if is_awaited { Folder::shown } else { Folder::entries };
        process.runs_until("the second row is written", || found(&folder, "result").len() == 2);
        assert_eq!(folder.shown("result").len(), if is_awaited { 2 } else { 1 });
        process.terminate();
        assert_eq!(ids(&folder.lines("result")), [1, 2]);
    }
}

#[test]
fn any_text_can_name_a_folder_within_the_sinks_own() {
    let texts = [json!("../../up"), json!("a/b=c%20 d"), json!("Köln"), json!(""), json!(null), json!("x".repeat(300))];
    let rows = texts.iter().enumerate().map(|(id, text)| json!({"id": id, "k": text})).collect_vec();
    let folder = job("id BIGINT, k STRING", "", &sink("PARTITIONED BY (k)", "", "SELECT * FROM t"));
    folder.write("in/a.jsonl", rows.iter().join("\n"));
    let expected = ["k=", "k=..%2F..%2Fup", "k=Köln", "k=__HIVE_DEFAULT_PARTITION__", "k=a%2Fb%3Dc%2520%20d"];
    for (command, path) in [(RUN, "result"), (REPLAY, "out/r"), (REPLAY, "out/r")] {
        folder.succeeds(command).says("1 set aside");
        assert_eq!(names(&folder.entries(path)), expected);
        assert_eq!(read_back(&folder, path, "id BIGINT, k STRING"), rows[..5]);
    }
    assert!(folder.lines("out/_rejected")[0]["reason"].to_string().contains("too long"));
}

#[test]
fn a_layout_that_cannot_work_is_refused() {
    let refused = |sql: &str, words| {
        Folder::with_job(&numbers(1, sql)).fails(2, RUN).says(words);
    };
    let query = "SELECT id, id / 2e0 AS half, note AS _note FROM t";
    refused(&sink("PARTITIONED BY (hlaf)", "", query), "did you mean `half`?");
    refused(&sink("PARTITIONED BY (half)", "", query), "cannot name a folder");
    refused(&sink("PARTITIONED BY (_note)", "", query), "hidden");
    refused(&sink("PARTITIONED BY (id)", "", "SELECT id FROM t"), "leave a column");
    refused(&sink("", ", 'sink.rolling-policy.file-size' = '0'", query), "must be a size");
    refused("CREATE TABLE r PARTITIONED BY (id) WITH ('connector' = 'print') AS SELECT * FROM t", "only a filesystem");
    refused(&format!("{};{}", sink("", "", query), sink("", "", query).replace(" r ", " s ")), "a 'path' each");
}

#[test]
fn csv_keeps_text_apart_from_null_numbers_and_formulas() {
    let columns = "id BIGINT, k STRING, v DOUBLE, ts TIMESTAMP(3), tags ARRAY<STRING>";
    let texts = ["", "007", "NA", "a,\"b\"\r\nc", " pad ", "+1 (555) 0100", "@ann", "=1+1", "-cmd|x"];
    let row = |(id, text)| json!({"id": id, "k": text, "v": "-Infinity", "ts": "2025-01-01T00:00:00", "tags": [text]});
    let mut rows = texts.into_iter().enumerate().map(row).collect_vec();
    rows.push(json!({"id": 9, "k": null, "v": null, "ts": null, "tags": null}));
    let written = |options: &str| {
        let folder = job(columns, "", &sink("", &format!(", 'format' = 'csv' {options}"), "SELECT * FROM t"));
        folder.write("in/a.jsonl", rows.iter().join("\n"));
        folder.succeeds(RUN);
        (read_back(&folder, "result", columns), std::fs::read_to_string(&folder.shown("result")[0]).unwrap())
    };
    assert_eq!(written(", 'csv.escape-formulas' = 'false', 'csv.field-delimiter' = ';'").0, rows);
    let (guarded, text) = written("");
    assert_eq!((&guarded[..7], &guarded[7]["k"], &guarded[8]["k"]), (&rows[..7], &json!("'=1+1"), &json!("'-cmd|x")));
    assert!(text.starts_with("id,k,v,ts,tags\n0,\"\",-Infinity,2025-01-01 00:00:00.000,\"[\"\"\"\"]\"\n"), "{text}");
}

#[test]
fn an_empty_result_still_shows_its_columns() {
    let folder = Folder::with_job(&numbers(5, &sink("", "", "SELECT * FROM t WHERE id < 0")));
    folder.succeeds(&format!("{REPLAY} --format csv"));
    assert_eq!(std::fs::read_to_string(&folder.shown("out/r")[0]).unwrap(), "id,note\n");
    folder.succeeds(RUN);
    assert_eq!((folder.shown("result").len(), folder.rows("result").len()), (1, 0));
}
