//! Real faults. Each ends in the right results, or in a refusal that names its cause.

use serde_json::json;

use super::kafka::{PARTITIONS, Reader, assert_same, replayed, sink, values};
use super::redis::{Redis, hashes_of};
use super::{CAUGHT_UP, DRAINED, events, job_on_file, job_on_topic, spread};
use crate::kafka::broker::{Broker, SHARED};
use crate::s3::{S3, Server};
use crate::support::wait_until;

const SUMS: &str = "SELECT id, SUM(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM events";
const OFTEN: &str = "run job.sql --checkpoint-interval 100ms";

fn files(path: &str) -> String {
    format!("CREATE TABLE files WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'json') AS {SUMS};")
}

/// Redis comes first in a commit, so it can keep Kafka's transaction open.
fn top_list(redis: &Redis) -> String {
    let query = "SELECT k, SUM(v) AS total FROM events GROUP BY k ORDER BY total DESC, k LIMIT 5";
    redis.sink("k", ", 'key-prefix' = 'result:'", query).replacen("TABLE result", "TABLE best", 1) + ";"
}

#[test]
fn a_job_outlives_a_restart_of_its_broker() {
    let broker = Broker::private();
    let (input, output) = (broker.topic("restart-in", 2), broker.topic("restart-out", PARTITIONS));
    let redis = &mut Redis::new();
    let folder = job_on_topic(&input, "", &(top_list(redis) + &sink(&output, "", SUMS)));
    let (events, mut reader, mut process) = (events(0..900, 20), Reader::new(&output), folder.start("run job.sql"));
    spread(&input, 2, &events[..300]);
    process.runs_until("it shows something", || reader.count() > 0);
    redis.refuse_writes(true);
    spread(&input, 2, &events[300..600]);
    process.runs_until_it_says("waiting for Redis");
    broker.command("pause");
    redis.refuse_writes(false);
    process.runs_until_it_says("sink `result`: waiting for Kafka");
    broker.command("resume");
    spread(&input, 2, &events[600..]);
    process.runs_until("it shows the later results", || reader.count() > 600);
    process.terminate();
    folder.succeeds(DRAINED);
    assert_same(&values(&output), &replayed(&folder, &events));
}

#[test]
fn a_transaction_that_timed_out_is_sent_again() {
    let (input, output) = (SHARED.topic("timeout-in", 1), SHARED.topic("timeout-out", PARTITIONS));
    let (redis, timeout) = (&mut Redis::new(), ", 'properties.transaction.timeout.ms' = '${TIMEOUT}'");
    let folder = job_on_topic(&input, "", &(top_list(redis) + &sink(&output, timeout, "SELECT id FROM events")));
    let (events, mut reader) = (events(0..200, 20), Reader::new(&output));
    for (is_killed, events) in [true, false].into_iter().zip(events.chunks(100)) {
        redis.refuse_writes(true);
        spread(&input, 1, events);
        let (mut process, shown) = (folder.start("run job.sql --var TIMEOUT=5000"), reader.count());
        process.runs_until_it_says("waiting for Redis");
        let survivor = (!is_killed).then_some(process);
        // Readers get past an open transaction only once the broker has aborted it.
        output.send_records((0..PARTITIONS).map(|partition| output.record(partition)));
        wait_until("the transaction has timed out", || reader.count() == shown + PARTITIONS as usize);
        redis.refuse_writes(false);
        if let Some(process) = survivor {
            process.exits(1).says("outlasted its timeout");
        }
        folder.succeeds(&format!("{CAUGHT_UP} --var TIMEOUT=60000"));
        wait_until("its results show", || reader.count() >= shown + PARTITIONS as usize + events.len());
    }
    assert_same(&values(&output), &replayed(&folder, &events));
}

#[test]
fn a_job_outlives_a_restart_of_its_object_store() {
    let (s3, input, output) = (Server::private(), SHARED.topic("s3-in", 2), SHARED.topic("s3-out", PARTITIONS));
    let folder = job_on_topic(&input, "", &(files("s3://test/files") + &sink(&output, "", SUMS)));
    let run = |command: &str| s3.with(&format!("{command} --state s3://test/state"));
    let (events, mut reader, mut process) = (events(0..600, 20), Reader::new(&output), folder.start(&run(OFTEN)));
    spread(&input, 2, &events[..300]);
    process.runs_until("it shows something", || reader.count() > 0);
    s3.command("pause");
    spread(&input, 2, &events[300..]);
    process.runs_until_it_says("backing off");
    assert!(reader.count() < 300, "it shows results that the journal does not have");
    s3.command("resume");
    process.runs_until("it shows the later results", || reader.count() > 300);
    drop(process);
    folder.succeeds(&run(DRAINED));
    s3.download("s3://test/files", &folder, "files");
    let expected = replayed(&folder, &events);
    assert_same(&values(&output), &expected);
    assert_same(&folder.lines("files"), &expected);
}

#[test]
fn a_process_that_was_replaced_changes_nothing_when_it_wakes() {
    let (input, output) = (SHARED.topic("zombie-in", 2), SHARED.topic("zombie-out", PARTITIONS));
    let redis = &mut Redis::new();
    let sinks = top_list(redis) + &files("s3://test/zombie/files") + &sink(&output, "", SUMS);
    let folder = job_on_topic(&input, "", &sinks);
    let run = |command: &str| S3.with(&format!("{command} --state s3://test/zombie/state"));
    let (events, mut zombie) = (events(0..2000, 20), folder.start(&run(OFTEN)));
    spread(&input, 2, &events[..100]);
    zombie.runs_until("it shows something", || !redis.hashes().is_empty());
    // It stops with a commit in the journal, and in neither sink.
    redis.refuse_writes(true);
    spread(&input, 2, &events[100..300]);
    zombie.runs_until_it_says("waiting for Redis");
    zombie.signal("STOP");
    redis.refuse_writes(false);
    spread(&input, 2, &events[300..]);
    folder.succeeds(&run(DRAINED));
    zombie.signal("CONT");
    zombie.exits(1).says("another process is running on this state");

    S3.download("s3://test/zombie/files", &folder, "files");
    let expected = replayed(&folder, &events);
    assert_same(&values(&output), &expected);
    assert_same(&folder.lines("files"), &expected);
    assert_eq!(redis.hashes(), hashes_of("k", folder.lines("replay/best")));
}

/// A limit on the size of files fails writes as a full disk does, and needs no privileges.
#[test]
fn a_job_that_runs_out_of_disk_goes_on_once_there_is_room() {
    let events = events(0..40_000, 5000);
    let sink = files("files").replace("FROM events", "FROM events WHERE id % 1000 = 0");
    let state = "CREATE TABLE counts WITH ('connector' = 'blackhole') AS SELECT id, LAG(ts) OVER (PARTITION BY id ORDER BY ts) FROM events";
    for sinks in [files("files"), sink + state] {
        let folder = job_on_file(&events, &sinks);
        let run = format!("{OFTEN} --memory 16MiB");
        for kilobytes in [4, 16] {
            folder.start_with_files_up_to(kilobytes, &run).exits(1).says("File too large");
        }
        folder.succeeds(&run);
        folder.succeeds("replay job.sql --out replay --format json");
        assert_same(&folder.lines("files"), &folder.lines("replay/files"));
    }
}

#[test]
fn a_job_whose_checkpoint_is_gone_does_not_start_afresh() {
    let (input, output) = (SHARED.topic("gone-in", 1), SHARED.topic("gone-out", PARTITIONS));
    let folder = job_on_topic(&input, "", &sink(&output, "", "SELECT id FROM events"));
    input.send(0, &events(0..1, 1));
    folder.succeeds(CAUGHT_UP);
    std::fs::remove_dir_all(folder.path("job.state/checkpoint")).unwrap();
    folder.fails(1, CAUGHT_UP).says("its checkpoint is missing");
    assert_eq!(values(&output), [json!({"id": 0})]);
}
