//! The sinks, on real servers, and what they hold after crashes.

mod faults;
pub mod kafka;
pub mod redis;

use itertools::Itertools;
use rand::prelude::{RngExt, SeedableRng, StdRng};
use serde_json::json;

use crate::kafka::broker::Topic;
use crate::support::Folder;

const DRAINED: &str = "run job.sql --until drained";
const CAUGHT_UP: &str = "run job.sql --until caught-up";

fn events_in(connector: &str) -> String {
    format!(
        "CREATE TABLE events (id BIGINT, k STRING, v BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
         WITH ({connector}, 'format' = 'json', 'timestamp-unit' = 'ms');"
    )
}

fn address_of(topic: &Topic) -> String {
    format!("'topic' = '{}', 'properties.bootstrap.servers' = '{}'", topic.name, topic.address)
}

fn job_on_topic(topic: &Topic, options: &str, rest: &str) -> Folder {
    Folder::with_job(&(events_in(&format!("'connector' = 'kafka', {} {options}", address_of(topic))) + rest))
}

fn job_on_file(events: &[String], rest: &str) -> Folder {
    let folder = Folder::with_job(&(events_in("'connector' = 'filesystem', 'path' = 'events.jsonl'") + rest));
    folder.write("events.jsonl", events.join("\n"));
    folder
}

/// Ten a second, out of order by less than the watermark's delay, with many equal times.
fn events(ids: std::ops::Range<i64>, keys: u32) -> Vec<String> {
    let mut random = StdRng::seed_from_u64(ids.start as u64);
    let event = |id| {
        let (k, ts) = (format!("k{}", random.random_range(0..keys)), (id / 10 - random.random_range(0..4)) * 1000);
        json!({"id": id, "k": k, "v": random.random_range(-50..50), "ts": ts}).to_string()
    };
    ids.map(event).collect()
}

fn spread(topic: &Topic, partitions: usize, events: &[String]) {
    for partition in 0..partitions {
        topic.send(partition as i32, &events.iter().skip(partition).step_by(partitions).cloned().collect_vec());
    }
}

/// With no checkpoint but the first, so that a recovery repeats everything, each time in another way.
fn crashing_run(round: usize) -> String {
    let (threads, memory) = (1 + round % 3, ["16MiB", "1GiB"][round % 2]);
    let interval = if round % 3 == 2 { "20ms" } else { "1h" };
    format!("run job.sql --threads {threads} --memory {memory} --checkpoint-interval {interval}")
}

#[test]
fn sinks_that_cannot_work_are_refused_at_planning() {
    let kafka = "'topic' = 't', 'properties.bootstrap.servers' = '127.0.0.1:1'";
    for (definition, words) in [
        ("WITH ('connector' = 'redis', 'url' = '${UNSET}')".to_owned(), "add PRIMARY KEY"),
        (
            format!("(PRIMARY KEY (idd) NOT ENFORCED) WITH ('connector' = 'upsert-kafka', {kafka})"),
            "did you mean `id`?",
        ),
        (format!("WITH ('connector' = 'kafka', {kafka}, 'key.fields' = 'k;nope')"), "no column `nope`"),
        (
            format!(
                "(PRIMARY KEY (k) NOT ENFORCED) WITH ('connector' = 'upsert-kafka', {kafka}, 'sink.delivery-guarantee' = 'none')"
            ),
            "needs 'exactly-once'",
        ),
        (format!("WITH ('connector' = 'kafka', {kafka}, 'key.format' = 'raw')"), "'key.fields'"),
        (
            format!("WITH ('connector' = 'kafka', {kafka}, 'sink.delivery-guaranty' = 'x')"),
            "'sink.delivery-guarantee'?",
        ),
    ] {
        let query = "SELECT MAX(id) AS id, k FROM events GROUP BY k";
        let folder = job_on_file(&[], &format!("CREATE TABLE result {definition} AS {query}"));
        folder.fails(2, "explain job.sql").says(words);
    }
}
