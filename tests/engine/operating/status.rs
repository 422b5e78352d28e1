//! `status`, of jobs that run with no `--listen` and of those that have ended.

use serde_json::{Value, json};

use super::job;
use crate::kafka::broker::SHARED;
use crate::support::{Folder, Process};

fn status(folder: &Folder) -> String {
    folder.succeeds("status job.sql").stdout
}

fn runs_until_status_says(process: &mut Process, folder: &Folder, words: &str) {
    process.runs_until(words, || folder.path("job.state/status").exists() && status(folder).contains(words));
}

#[test]
fn it_names_the_partition_that_holds_the_watermark_while_the_job_runs_and_after() {
    let topic = SHARED.topic("status", 2);
    let folder = Folder::with_job(&format!(
        "CREATE TABLE events (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH (
           'connector' = 'kafka', 'topic' = '{}', 'properties.bootstrap.servers' = '{}', 'format' = 'json',
           'scan.startup.mode' = 'earliest-offset', 'timestamp-unit' = 's', 'idle-timeout' = '1 h');
         SELECT COUNT(*) OVER (ORDER BY ts) AS n FROM events",
        topic.name, topic.address
    ));
    folder.fails(1, "status job.sql").says("holds no status");
    topic.send(0, &[100, 101, 102].map(|second| json!({"ts": second}).to_string()));
    topic.send(1, &[json!({"ts": 50}).to_string(), "\u{1b}[2Jnot JSON".to_owned()]);
    let held = format!(
        "4 rows wait for the watermark of table `events`, at 1970-01-01 00:00:50 UTC, which partition 1 of '{}' holds",
        topic.name
    );

    let mut process = folder.start("run job.sql");
    runs_until_status_says(&mut process, &folder, &held);
    let running = status(&folder);
    assert!(running.contains("has been running") && running.contains("\\u{1b}[2Jnot JSON"), "{running}");
    let figures: Value = serde_json::from_str(&folder.succeeds("status job.sql --json").stdout).unwrap();
    assert_eq!(figures["tables"][0]["partitions"][1]["lag"], 0);

    process.terminate();
    let stopped = status(&folder);
    assert!(
        [&held, "the job is stopped", "0 rows read since"].iter().all(|words| stopped.contains(words)),
        "{stopped}"
    );

    let mut process = folder.start("run job.sql");
    runs_until_status_says(&mut process, &folder, "has brought no rows");
    drop(process);
    let killed = status(&folder);
    assert!([&held, "is not running", "not JSON"].iter().all(|words| killed.contains(words)), "{killed}");
}

#[test]
fn it_says_that_a_quiet_table_could_follow_the_clock_and_which_filter_passes_nothing() {
    let folder = Folder::with_job(
        "CREATE TABLE events (id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'stdin', 'format' = 'json', 'timestamp-unit' = 's', 'idle-timeout' = '100 ms');
         CREATE TABLE large WITH ('connector' = 'blackhole') AS SELECT id FROM events WHERE id > 9;
         SELECT COUNT(*) OVER (ORDER BY ts) AS n FROM events",
    );
    let mut process = folder.start("run job.sql");
    process.feed("{\"id\": 1, \"ts\": 1}\n");
    runs_until_status_says(&mut process, &folder, "'follow-clock' = 'true'");
    assert!(status(&folder).contains("> 9) has taken 1 row and given none"), "{}", status(&folder));
}

#[test]
fn it_keeps_why_a_job_failed_and_that_it_finished() {
    let folder = job("", "", "SELECT id FROM events", [json!({"id": "one"})]);
    folder.fails(1, "run job.sql");
    assert!(status(&folder).contains("the job failed: table `events`: 1 of its 1 rows are unreadable"));

    let folder = job("", "", "SELECT id FROM events", [json!({"id": 1})]);
    folder.succeeds("run job.sql");
    assert!(status(&folder).contains("every result is out") && status(&folder).contains("(print): 1 row"));

    folder.succeeds("run job.sql").says("nothing to do");
    let later = status(&folder);
    assert!(later.contains("As of an earlier run") && later.contains("(print): 1 row"), "{later}");
}

#[test]
fn a_finished_job_refuses_more_standard_input_and_keeps_its_figures() {
    let folder =
        Folder::with_job("CREATE TABLE t (id INT) WITH ('connector' = 'stdin', 'format' = 'json'); SELECT id FROM t");
    folder.succeeds("run job.sql");
    folder.fails(1, "run job.sql").says("would be lost");
    let refused = status(&folder);
    assert!(refused.contains("the job failed") && refused.contains("table t (stdin): 0 rows"), "{refused}");
}

#[test]
fn a_field_that_no_live_row_has_is_named_while_the_job_runs() {
    let folder = Folder::with_job(
        "CREATE TABLE events (card_id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'stdin', 'format' = 'json', 'timestamp-unit' = 's');
         SELECT COUNT(*) OVER (PARTITION BY card_id ORDER BY ts) AS n FROM events",
    );
    let mut process = folder.start("run job.sql");
    process.feed(&"{\"cardId\": 1, \"ts\": 1}\n".repeat(1000));
    process.runs_until_it_says("did you mean `cardId`");
    runs_until_status_says(&mut process, &folder, "no row had the field `card_id`");
}
