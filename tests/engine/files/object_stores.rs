//! Sources, sinks, replays and state on a real S3 server.

use futures::TryStreamExt;
use itertools::Itertools;
use samestream_connectors::storage::block_on;
use serde_json::json;

use super::ids;
use super::sink::read_back;
use crate::s3::S3;
use crate::support::{Folder, Process};

/// Counts the rows of a watched folder, which shows whether the state was kept.
fn counting(root: &str) -> String {
    format!(
        "CREATE TABLE t (id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem',
           'path' = '{root}/in', 'timestamp-unit' = 's', 'source.monitor-interval' = '20 ms');
         CREATE TABLE r PARTITIONED BY (part) WITH ('connector' = 'filesystem', 'path' = '{root}/result') AS
         SELECT id, COUNT(*) OVER (ORDER BY ts) AS n, 'a b' AS part FROM t"
    )
}

fn send(root: &str, round: i64) {
    let rows = (1..=10).map(|row| round * 10 + row).map(|id| json!({"id": id, "ts": id})).join("\n");
    S3.put(&format!("{root}/in/{round}.jsonl"), rows + "\nbad");
}

fn objects(url: &str) -> Vec<String> {
    let listed = S3.location(url).rooted().list(None).map_ok(|object| object.location.to_string());
    block_on(listed.try_collect()).unwrap()
}

/// Each on an empty disk.
fn start(root: &str, more: &str) -> (Process, Folder) {
    let folder = Folder::with_job(&counting(root));
    (folder.start(&S3.with(&format!("run job.sql --state {root}/state --checkpoint-interval 20ms{more}"))), folder)
}

/// Sends a file, and waits for the piece or file that it gives.
fn feed(process: &mut Process, root: &str, round: i64) {
    let (result, manifests) = (format!("{root}/result"), format!("{root}/state/checkpoint/manifests"));
    let (before, checkpoints) = (objects(&result), objects(&manifests));
    send(root, round);
    process.runs_until("it has stored results", || objects(&result) != before && objects(&manifests) != checkpoints);
}

#[track_caller]
fn drains_to(root: &str, rounds: i64) {
    let (process, folder) = start(root, " --until drained");
    process.exits(0);
    let status = folder.succeeds(&S3.with(&format!("status job.sql --state {root}/state"))).stdout;
    assert!(status.contains("every result is out"), "{status}");
    assert_eq!(folder.entries(""), [folder.path("job.sql")]);
    assert!(objects(&format!("{root}/result")).iter().all(|name| name.starts_with("part=a%20b/part-")));
    S3.download(root, &folder, "copy");
    let rows = read_back(&folder, "copy/result", "id BIGINT, n BIGINT");
    assert_eq!(ids(&rows).into_iter().sorted().collect_vec(), (1..=rounds * 10).collect_vec());
    assert!(rows.iter().all(|row| row["id"] == row["n"]), "{rows:?}");
    assert_eq!(folder.lines("copy/state/_rejected").len() as i64, rounds);
}

fn claimed(process: &mut Process, root: &str, before: &[String]) {
    let manifests = format!("{root}/state/checkpoint/manifests");
    process.runs_until("it has the state", || objects(&manifests).iter().any(|name| !before.contains(name)));
}

#[test]
fn a_job_resumes_on_an_empty_disk_after_a_kill() {
    let root = "s3://test/resume";
    for run in 0..2 {
        let before = objects(&format!("{root}/state/checkpoint/manifests"));
        let (mut process, _folder) = start(root, "");
        claimed(&mut process, root, &before);
        (run * 4..run * 4 + 4).for_each(|round| feed(&mut process, root, round));
    }
    drains_to(root, 8);
}

#[test]
fn a_second_process_fences_the_first() {
    let root = "s3://test/fence";
    let (mut first, _folder) = start(root, "");
    claimed(&mut first, root, &[]);
    (0..3).for_each(|round| feed(&mut first, root, round));
    // Until the first is idle, the second may be the one that loses.
    crate::support::wait_until("the second has run", || {
        let (second, _folder) = start(root, " --until caught-up");
        second.has_succeeded()
    });
    send(root, 3);
    first.exits(1).says("another process is running on this state");
    drains_to(root, 4);
}

#[test]
fn a_replay_reads_and_writes_a_bucket_under_the_rules_of_a_folder() {
    let root = "s3://test/replay";
    let (folder, out) = (Folder::with_job(&counting(root)), format!("{root}/out"));
    let replay = S3.with(&format!("replay job.sql --out {out} --format csv"));
    send(root, 0);
    folder.succeeds(&replay);
    folder.fails(1, &replay).says("--overwrite");
    send(root, 1);
    folder.succeeds(&format!("{replay} --overwrite"));
    S3.download(&out, &folder, "copy");
    assert!(folder.path("copy/_SUCCESS").exists());
    assert_eq!((read_back(&folder, "copy/r", "id BIGINT").len(), folder.lines("copy/_rejected").len()), (20, 2));

    folder.fails(2, &format!("{replay} --overwrite --input t={out}/r")).says("inside --out");
    S3.put(&format!("{root}/other/mine.txt"), "mine");
    folder.fails(1, &S3.with(&format!("replay job.sql --out {root}/other --overwrite"))).says("no replay wrote");
}

#[test]
fn a_file_of_several_parts_is_uploaded_whole() {
    let folder = Folder::with_job(
        "CREATE TABLE t (note STRING) WITH ('connector' = 'datagen', 'number-of-rows' = '20000', 'fields.note.length' = '1000');
         CREATE TABLE r WITH ('connector' = 'blackhole') AS SELECT * FROM t",
    );
    folder.succeeds(&S3.with("replay job.sql --out s3://test/large"));
    folder.succeeds("replay job.sql --out local");
    S3.download("s3://test/large", &folder, "copy");
    assert!(folder.shown("copy/r")[0].metadata().unwrap().len() > 10 << 20);
    assert!(folder.rows("copy/r") == folder.rows("local/r"));
}
