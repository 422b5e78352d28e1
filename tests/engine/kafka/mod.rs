//! The binary on a real Apache Kafka.

pub mod broker;

use itertools::Itertools;
use rand::prelude::{RngExt, SeedableRng, StdRng};
use rdkafka::producer::Producer;
use serde_json::json;

use crate::support::{Cell, Folder, Row, difference};
use broker::{Broker, SHARED, TIMEOUT, Topic};

const LIVE: &str = "run job.sql --checkpoint-interval 20ms";
const CAUGHT_UP: &str = "run job.sql --until caught-up";
const DRAINED: &str = "run job.sql --until drained";
const IDS: &str = "SELECT id FROM events";
const COUNTS: &str = "SELECT id, COUNT(*) OVER (ORDER BY ts) AS n FROM events";

fn job(topic: &Topic, options: &str, query: &str) -> Folder {
    Folder::with_job(&format!(
        "CREATE TABLE events (
           id BIGINT, k STRING, v DOUBLE, ts TIMESTAMP(3),
           part INT METADATA FROM 'partition', place BIGINT METADATA FROM 'offset',
           stamp TIMESTAMP(3) METADATA FROM 'timestamp',
           WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
         ) WITH (
           'connector' = 'kafka', 'topic' = '{}', 'properties.bootstrap.servers' = '{}',
           'format' = 'json', 'timestamp-unit' = 'ms' {options}
         );
         CREATE TABLE result WITH ('connector' = 'filesystem', 'path' = 'result', 'sink.rolling-policy.rollover-interval' = '0s')
         AS {query}",
        topic.name, topic.address
    ))
}

/// Each one's id is its time in seconds.
fn events(seconds: &[i64]) -> Vec<String> {
    seconds.iter().map(|second| json!({"id": second, "ts": second * 1000}).to_string()).collect()
}

fn integers<const WIDTH: usize>(rows: &[[i64; WIDTH]]) -> Vec<Row> {
    rows.iter().map(|row| row.map(Cell::Int).to_vec()).collect()
}

#[test]
fn a_job_killed_again_and_again_gives_what_a_replay_gives() {
    const ROUNDS: usize = 6;
    const ROUND_ROWS: usize = 12_000;
    let topic = SHARED.topic("killed", 3);
    let folder = job(
        &topic,
        ", 'idle-timeout' = '1 h'",
        "SELECT id, k, ts, SUM(v) OVER w AS spend, MAX(v) OVER w AS most, COUNT(DISTINCT v) OVER w AS kinds,
           LAG(v) OVER (PARTITION BY k ORDER BY ts) AS previous
         FROM events WINDOW w AS (PARTITION BY k ORDER BY ts RANGE INTERVAL '10' MINUTE PRECEDING)",
    );
    let (mut random, mut accepted, mut rejected) = (StdRng::seed_from_u64(1), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let mut partitions = [const { Vec::new() }; 3];
        for id in round * ROUND_ROWS..(round + 1) * ROUND_ROWS {
            let (ts, v) = (id as i64 * 20 - random.random_range(0..5) * 1000, random.random_range(0.0..100.0));
            let k = format!("{:0100}", random.random_range(0..20_000) / random.random_range(1..20));
            let (list, payload) = match id % 500 {
                498 => (&mut rejected, json!({"id": id, "k": k, "v": v, "ts": ts - 60_000}).to_string()),
                499 => (&mut rejected, format!("{{\"id\": {id}, \"v\": ")),
                _ => (&mut accepted, json!({"id": id, "k": k, "v": v, "ts": ts}).to_string()),
            };
            list.push(payload.clone());
            partitions[id % 3].push(payload);
        }
        (0..).zip(&partitions).for_each(|(partition, payloads)| topic.send(partition, payloads));

        let (shown, all) = (folder.shown("result").len(), folder.entries("result"));
        let mut process = folder.start(&format!("{LIVE} --memory 16MiB --threads {}", 1 + round % 4));
        // Killed in turn just after a commit, and as it writes results that it has yet to commit.
        process.runs_until("it has new results", || match round % 2 {
            0 => folder.shown("result").len() > shown,
            _ => folder.entries("result").iter().any(|file| !all.contains(file)),
        });
    }
    folder.succeeds(&format!("{DRAINED} --memory 16MiB --threads 3"));

    folder.write("accepted.jsonl", accepted.join("\n"));
    folder.succeeds("replay job.sql --input events=accepted.jsonl --out replay");
    let live = folder.rows("result");
    assert_eq!(live.len(), accepted.len());
    assert_eq!(difference(&live, &folder.rows("replay/result")), None);
    let lines = folder.lines("job.state/_rejected");
    let payloads = lines.iter().map(|line| line["payload"].as_str().unwrap()).sorted().collect_vec();
    assert_eq!(payloads, rejected.iter().sorted().collect_vec());
    assert_eq!(folder.entries("result"), folder.shown("result"), "files left hidden");
}

#[test]
fn metadata_columns_hold_partition_offset_and_timestamp() {
    let (topic, payloads) = (SHARED.topic("metadata", 2), events(&[1, 2, 3]));
    let record = |(partition, payload): (i32, usize)| {
        topic.record(partition).payload(payloads[payload].as_str()).timestamp(7000 + payload as i64)
    };
    topic.send_records([(0, 0), (1, 1), (1, 2)].map(record));
    let folder = job(&topic, "", "SELECT id, part, place, stamp FROM events");
    folder.succeeds(DRAINED);
    assert_eq!(folder.rows("result"), integers(&[[1, 0, 0, 7000], [2, 1, 0, 7001], [3, 1, 1, 7002]]));
}

#[test]
fn a_tombstone_is_skipped_and_an_empty_record_is_set_aside() {
    let topic = SHARED.topic("tombstones", 1);
    topic.send(0, &events(&[1]));
    topic.send_records([topic.record(0).payload(""), topic.record(0).key("gone")]);
    let folder = job(&topic, "", COUNTS);
    folder.succeeds(DRAINED).says("1 tombstones skipped");
    assert_eq!(folder.rows("result"), integers(&[[1, 1]]));
    let positions = folder.lines("job.state/_rejected").iter().map(|line| line["position"].clone()).collect_vec();
    assert_eq!(positions, ["tombstones, partition 0, offset 1"]);
}

#[test]
fn a_partition_added_while_running_is_read_from_its_start() {
    let topic = SHARED.topic("growing", 1);
    topic.send(0, &events(&[1]));
    let folder = job(&topic, "", IDS);
    let mut process = folder.start(LIVE);
    process.runs_until("the first row is out", || folder.rows("result").len() == 1);
    topic.grow_to(2);
    topic.send(1, &events(&[2, 3]));
    process.runs_until("the new partition's rows are out", || folder.rows("result").len() >= 3);
    process.terminate();
    folder.succeeds(DRAINED);
    assert_eq!(folder.rows("result"), integers(&[[1], [2], [3]]));
}

#[test]
fn caught_up_leaves_windows_open_and_drained_is_final() {
    let topic = SHARED.topic("until", 1);
    let folder = job(
        &topic,
        "",
        "SELECT window_start, COUNT(*) AS n FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
         GROUP BY window_start, window_end",
    );
    topic.send(0, &events(&[1, 2, 70]));
    folder.succeeds(CAUGHT_UP);
    assert_eq!(folder.rows("result"), integers(&[[0, 2]]));

    topic.send(0, &events(&[80, 121]));
    folder.succeeds(DRAINED);
    let all = integers(&[[0, 2], [60_000, 2], [120_000, 1]]);
    assert_eq!(folder.rows("result"), all);

    topic.send(0, &events(&[500]));
    folder.succeeds(DRAINED).says("nothing to do");
    assert_eq!(folder.rows("result"), all);
}

#[test]
fn sigterm_commits_every_result_so_far() {
    let topic = SHARED.topic("sigterm", 1);
    topic.send(0, &events(&[1, 2, 60]));
    let folder = job(&topic, "", &format!("{COUNTS}; {COUNTS}"));
    let mut process = folder.start("run job.sql --checkpoint-interval 1h");
    process.runs_until_it_prints(r#""n":2"#);
    assert_eq!(folder.rows("result"), integers::<2>(&[]));
    process.terminate().says("stopped");
    assert_eq!(folder.rows("result"), integers(&[[1, 1], [2, 2]]));
    folder.succeeds(DRAINED);
    assert_eq!(folder.rows("result"), integers(&[[1, 1], [2, 2], [60, 3]]));
}

#[test]
fn an_empty_partition_holds_results_back_until_its_idle_timeout() {
    let topic = SHARED.topic("idle", 2);
    topic.send(0, &events(&[1, 2, 60]));
    let patient = job(&topic, ", 'idle-timeout' = '1 h'", COUNTS);
    patient.succeeds(CAUGHT_UP);
    assert_eq!(patient.rows("result"), integers::<2>(&[]));

    let folder = job(&topic, ", 'idle-timeout' = '200 ms'", COUNTS);
    let mut process = folder.start(LIVE);
    process.runs_until("results are released", || folder.rows("result").len() >= 2);
    process.terminate();
    assert_eq!(folder.rows("result"), integers(&[[1, 1], [2, 2]]));

    // The quiet partition took the table's watermark, and keeps it.
    topic.send(1, &events(&[3, 55]));
    folder.succeeds(DRAINED).says("1 late");
    assert_eq!(folder.rows("result"), integers(&[[1, 1], [2, 2], [55, 3], [60, 4]]));
}

#[test]
fn offsets_lost_to_retention_are_an_error() {
    let topic = SHARED.topic("retention", 1);
    let folder = job(&topic, "", IDS);
    topic.send(0, &events(&[1, 2]));
    folder.succeeds(CAUGHT_UP);
    topic.delete_before(0, 2);
    folder.succeeds(CAUGHT_UP);
    topic.send(0, &events(&[3, 4]));
    topic.delete_before(0, 3);
    folder.fails(1, DRAINED).says("no longer has offset 2");
    assert_eq!(folder.rows("result"), integers(&[[1], [2]]));
}

#[test]
fn a_topic_made_anew_is_refused() {
    let topic = SHARED.topic("anew", 1);
    let folder = job(&topic, "", IDS);
    topic.send(0, &events(&[1]));
    folder.succeeds(CAUGHT_UP);
    topic.delete();
    SHARED.topic("anew", 1).send(0, &events(&[7, 8, 9]));
    folder.fails(1, DRAINED).says("made anew");
    assert_eq!(folder.rows("result"), integers(&[[1]]));
}

#[test]
fn a_topic_made_anew_under_a_running_job_gives_it_no_rows() {
    let topic = SHARED.topic("swapped", 1);
    let folder = job(&topic, "", IDS);
    topic.send(0, &events(&[1]));
    let mut process = folder.start(LIVE);
    process.runs_until("the first row is out", || folder.rows("result").len() == 1);
    topic.delete();
    SHARED.topic("swapped", 1).send(0, &events(&[7, 8, 9]));
    process.exits(1).says("'swapped'");
    assert_eq!(folder.rows("result"), integers(&[[1]]));
}

#[test]
fn aborted_records_are_not_read() {
    let topic = SHARED.topic("transactions", 1);
    let producer = topic.transactional_producer();
    // An aborted one comes last, so the end lies beyond the last record that is read.
    for (payload, commits) in events(&[1, 2, 3, 4]).iter().zip([true, false, true, false]) {
        producer.begin_transaction().unwrap();
        producer.send(topic.record(0).payload(payload.as_str())).unwrap();
        producer.flush(TIMEOUT).unwrap();
        if commits { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
    }
    let folder = job(&topic, "", IDS);
    folder.succeeds(DRAINED);
    assert_eq!(folder.rows("result"), integers(&[[1], [3]]));
}

#[test]
fn a_password_reaches_neither_the_state_nor_the_log() {
    let topic = SHARED.topic("password", 1);
    topic.send(0, &[events(&[1, 60]), vec!["bad".into()]].concat());
    let folder = job(&topic, ", 'properties.sasl.password' = 'hunter2'", COUNTS);
    for output in [folder.succeeds(CAUGHT_UP), folder.succeeds("explain job.sql")] {
        assert!(!(output.stdout + &output.stderr).contains("hunter2"));
    }
    let mut pending = vec![folder.path("job.state")];
    while let Some(path) = pending.pop() {
        match path.read_dir() {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("hunter2"), "{path:?}"),
        }
    }
    let misspelt = job(&topic, ", 'properties.sasl.pasword' = 'hunter2'", IDS);
    assert!(!misspelt.fails(2, CAUGHT_UP).says("sasl.pasword").stderr.contains("hunter2"));
}

/// One test, since each start of a broker takes seconds.
#[test]
fn a_broker_that_is_down_is_waited_for_and_another_in_its_place_is_refused() {
    let broker = Broker::private();
    let topic = broker.topic("outage", 1);
    topic.send(0, &events(&[1]));
    let (early, late) = (job(&topic, "", IDS), job(&topic, "", IDS));
    let mut midway = early.start(LIVE);
    midway.runs_until("the first row is out", || early.rows("result").len() == 1);

    broker.command("pause");
    let (mut at_start, impatient) = (late.start(DRAINED), job(&topic, "", IDS));
    for process in [&mut midway, &mut at_start] {
        process.runs_until_it_says("waiting for Kafka");
    }
    let mut stopped = impatient.start(LIVE);
    stopped.runs_until_it_says("waiting for Kafka");
    stopped.terminate();

    broker.command("resume");
    at_start.exits(0).says("Kafka answers again");
    assert_eq!(late.rows("result"), integers(&[[1]]));
    topic.send(0, &events(&[2]));
    midway.runs_until("the next row is out", || early.rows("result").len() >= 2);
    midway.runs_until_it_says("Kafka answers again");
    midway.terminate();

    broker.command("stop");
    broker.command("start");
    broker.topic("outage", 1).send(0, &events(&[7, 8, 9]));
    early.fails(1, DRAINED).says("another Kafka cluster");
    assert_eq!(early.rows("result"), integers(&[[1], [2]]));
}
