use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{CAUGHT_UP, DRAINED, address_of, crashing_run, events, job_on_file, job_on_topic, spread};
use crate::kafka::broker::{SHARED, Topic};
use crate::support::{Folder, wait_until};

pub const PARTITIONS: i32 = 3;
const HOPS: &str = "SELECT k, window_end, COUNT(*) AS n, SUM(v) AS total
    FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' SECOND))
    GROUP BY k, window_start, window_end";

struct Record {
    partition: i32,
    key: Option<String>,
    value: Option<String>,
}

/// Follows a topic's committed records.
pub struct Reader {
    consumer: BaseConsumer,
    records: Vec<Record>,
    at_end: [bool; PARTITIONS as usize],
}

impl Reader {
    pub fn new(topic: &Topic) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &topic.address).set("group.id", "reader").set("enable.auto.commit", "false");
        config
            .set("isolation.level", "read_committed")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10");
        let (consumer, mut partitions): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
        partitions.add_partition_range(topic.name, 0, PARTITIONS - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        Self { consumer, records: Vec::new(), at_end: Default::default() }
    }

    pub fn count(&mut self) -> usize {
        while let Some(event) = self.consumer.poll(Duration::ZERO) {
            let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
            match event {
                Ok(record) => self.records.push(Record {
                    partition: record.partition(),
                    key: text(record.key()),
                    value: text(record.payload()),
                }),
                Err(KafkaError::PartitionEOF(partition)) => self.at_end[partition as usize] = true,
                Err(_) => {}
            }
        }
        self.records.len()
    }
}

fn committed(topic: &Topic) -> Vec<Record> {
    // A commit is acknowledged a moment before its partitions learn of it.
    std::thread::sleep(Duration::from_millis(200));
    let mut reader = Reader::new(topic);
    wait_until("the topic is read", || {
        reader.count();
        reader.at_end.iter().all(|&at_end| at_end)
    });
    reader.records
}

pub fn values(topic: &Topic) -> Vec<Value> {
    committed(topic).into_iter().filter_map(|record| record.value).sorted().map(|text| text.parse().unwrap()).collect()
}

/// What compaction would leave.
fn table(topic: &Topic) -> Vec<Value> {
    let latest: BTreeMap<_, _> = committed(topic).into_iter().map(|record| (record.key, record.value)).collect();
    latest.into_values().flatten().sorted().map(|text| text.parse().unwrap()).collect()
}

pub fn sink(topic: &Topic, options: &str, query: &str) -> String {
    format!("CREATE TABLE result WITH ('connector' = 'kafka', {} {options}) AS {query}", address_of(topic))
}

fn upsert_sink(topic: &Topic, key: &str, query: &str) -> String {
    let options = address_of(topic);
    format!(
        "CREATE TABLE result (PRIMARY KEY ({key}) NOT ENFORCED) WITH ('connector' = 'upsert-kafka', {options}) AS {query}"
    )
}

pub fn replayed(folder: &Folder, events: &[String]) -> Vec<Value> {
    folder.write("all.jsonl", events.join("\n"));
    folder.succeeds("replay job.sql --input events=all.jsonl --out replay --format json");
    folder.lines("replay/result")
}

#[track_caller]
pub fn assert_same(found: &[Value], expected: &[Value]) {
    assert_eq!(found.iter().zip(expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
    assert!(!found.is_empty());
}

/// Feeds the job in rounds, and kills it in each as soon as it shows something new.
fn crash_in_rounds(folder: &Folder, input: &Topic, output: &Topic, keys: u32) -> Vec<String> {
    let (mut reader, mut all) = (Reader::new(output), Vec::new());
    for round in 0..5 {
        let events = events(round * 4000..(round + 1) * 4000, keys);
        spread(input, 2, &events);
        all.extend(events);
        let shown = reader.count();
        folder.start(&crashing_run(round as usize)).runs_until("it shows more", || reader.count() > shown);
    }
    folder.succeeds(DRAINED);
    assert_eq!(folder.entries("job.state/journal").len(), 1);
    all
}

#[test]
fn a_job_killed_between_checkpoints_sends_every_result_once() {
    let (input, output) = (SHARED.topic("once-in", 2), SHARED.topic("once-out", PARTITIONS));
    let folder = job_on_topic(&input, "", &sink(&output, "", HOPS));
    let events = crash_in_rounds(&folder, &input, &output, 500);
    assert_same(&values(&output), &replayed(&folder, &events));
}

#[test]
fn an_updating_result_ends_as_its_table_with_deletes() {
    let (input, output) = (SHARED.topic("upsert-in", 2), SHARED.topic("upsert-out", PARTITIONS));
    let query = "SELECT k, SUM(v) AS total FROM events GROUP BY k HAVING SUM(v) > 0";
    let folder = job_on_topic(&input, "", &upsert_sink(&output, "k", query));
    let events = crash_in_rounds(&folder, &input, &output, 200);
    assert_same(&table(&output), &replayed(&folder, &events));
    assert!(committed(&output).iter().any(|record| record.value.is_none()));
}

#[test]
fn generated_rows_and_files_are_repeated_too() {
    let output = SHARED.topic("generated-out", PARTITIONS);
    let source = "CREATE TABLE events (id BIGINT) WITH ('connector' = 'datagen', 'number-of-rows' = '9000',
        'rows-per-second' = '20000', 'fields.id.kind' = 'sequence', 'fields.id.start' = '0');";
    let generated = Folder::with_job(&(source.to_owned() + &sink(&output, "", "SELECT id FROM events")));
    let files = job_on_file(&events(9000..50_000, 10), &sink(&output, "", "SELECT id FROM events"));
    let mut reader = Reader::new(&output);
    for (folder, rows) in [(generated, 9000), (files, 50_000)] {
        let shown = reader.count();
        let process = folder.start(&crashing_run(0));
        wait_until("it shows more", || reader.count() > shown);
        drop(process);
        folder.succeeds(&crashing_run(1));
        wait_until("all is shown", || reader.count() >= rows);
    }
    let ids = values(&output).iter().map(|row| row["id"].as_i64().unwrap()).sorted().collect_vec();
    assert!(ids == (0..50_000).collect_vec(), "{} rows", ids.len());
}

/// The second run would find both partitions' records at once, and call none of them late.
#[test]
fn a_row_that_was_late_before_a_crash_stays_late() {
    let (input, output) = (SHARED.topic("late-in", 2), SHARED.topic("late-out", PARTITIONS));
    let query = "SELECT id, COUNT(*) OVER (ORDER BY ts) AS n FROM events";
    let folder = job_on_topic(&input, ", 'idle-timeout' = '100 ms'", &sink(&output, "", query));
    let send = |partition, seconds: &[i64]| {
        input.send(partition, &seconds.iter().map(|id| json!({"id": id, "ts": id * 1000}).to_string()).collect_vec());
    };
    let (mut reader, mut process) = (Reader::new(&output), folder.start(&crashing_run(0)));
    send(0, &[10, 20]);
    process.runs_until("the quiet partition is passed over", || reader.count() == 1);
    send(1, &[1, 30]);
    process.runs_until("the next result shows", || reader.count() == 2);
    drop(process);
    folder.succeeds(DRAINED);
    assert_eq!(values(&output), [(10, 1), (20, 2), (30, 3)].map(|(id, n)| json!({"id": id, "n": n})));
    assert_eq!(folder.lines("job.state/_rejected").len(), 1);
}

#[test]
fn a_lost_marker_or_a_damaged_journal_is_an_error_with_a_way_out() {
    let (input, output) = (SHARED.topic("doubt-in", 1), SHARED.topic("doubt-out", PARTITIONS));
    let prefix = ", 'sink.transactional-id-prefix' = '${PREFIX}'";
    let folder = job_on_topic(&input, "", &sink(&output, prefix, "SELECT id FROM events"));
    input.send(0, &events(0..1, 1));
    let mut reader = Reader::new(&output);
    folder.start(&(crashing_run(0) + " --var PREFIX=a")).runs_until("it shows", || reader.count() == 1);
    let run = |prefix: &str| format!("{CAUGHT_UP} --var PREFIX={prefix}");
    folder.fails(1, &run("b")).says("Kafka has no marker").says("remove journal/");

    let entry = folder.entries("job.state/journal").remove(0);
    std::fs::write(&entry, std::fs::read_to_string(&entry).unwrap().replace("result", "resulT")).unwrap();
    folder.fails(1, &run("a")).says("its checksum does not match");
    std::fs::remove_dir_all(folder.path("job.state/journal")).unwrap();
    folder.fails(1, &run("a")).says("has lost its journal");
    assert_eq!(values(&output).len(), 1);
    folder.succeeds(&run("b"));
    assert_eq!(values(&output).len(), 2);
}

#[test]
fn keys_land_where_java_puts_them_and_a_huge_row_is_set_aside() {
    // From Kafka's own test of its hash.
    let hashes =
        [("21", -973932308), ("foobar", -790332482), ("a-little-bit-long-string", -985981536), ("abc", 479470107)];
    let output = SHARED.topic("keys-out", PARTITIONS);
    let huge = "x".repeat(1_000_000);
    let events = hashes.iter().map(|(key, _)| *key).chain([&*huge]).map(|k| json!({"id": 1, "k": k}).to_string());
    let options = ", 'key.format' = 'raw', 'key.fields' = 'K', 'value.fields-include' = 'EXCEPT_KEY',
        'sink.delivery-guarantee' = 'at-least-once'";
    let folder = job_on_file(&events.collect_vec(), &sink(&output, options, "SELECT id, k FROM events"));
    folder.succeeds(DRAINED);
    let found =
        committed(&output).into_iter().map(|record| (record.key.unwrap(), record.partition, record.value.unwrap()));
    let expected = hashes.map(|(key, hash)| (key.to_owned(), (hash & i32::MAX) % PARTITIONS, r#"{"id":1}"#.to_owned()));
    assert_eq!(found.sorted().collect_vec(), expected.into_iter().sorted().collect_vec());
    assert!(folder.lines("job.state/_rejected")[0]["reason"].as_str().unwrap().contains("message.max.bytes"));
    assert!(!folder.path("job.state/journal").exists());
}

#[test]
fn protobuf_values_are_written_and_one_that_does_not_fit_is_set_aside() {
    let output = SHARED.topic("protobuf-out", PARTITIONS);
    let events = [7, 1 << 40, 8].map(|id: i64| json!({"id": id, "k": "a"}).to_string());
    let options = ", 'format' = 'protobuf', 'protobuf.schema' = 'result.proto'";
    let folder = job_on_file(&events, &sink(&output, options, "SELECT id, k FROM events"));
    folder.write("result.proto", r#"syntax = "proto3"; message Result { int32 id = 1; string k = 2; }"#);
    folder.succeeds(DRAINED);
    let found = committed(&output).into_iter().filter_map(|record| record.value).sorted().collect_vec();
    assert_eq!(found, ["\x08\x07\x12\x01a", "\x08\x08\x12\x01a"]);
    assert_eq!(folder.lines("job.state/_rejected")[0]["payload"], r#"{"id":1099511627776,"k":"a"}"#);
}
