//! One job from its backfill to its verdict, on real Kafka and S3.

use std::ops::Range;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{HOUR, ids, over};
use crate::kafka::broker::{SHARED, Topic};
use crate::s3::S3;
use crate::sinks::kafka::{PARTITIONS, Reader, values};
use crate::support::Folder;

/// Six an hour, so the lake holds a month.
const LAKE_ROWS: i64 = 4320;
/// Kafka has lost the rows before about this one.
const RETAINED: i64 = 3300;
const ROUND_ROWS: i64 = 200;
const KILLS: i64 = 10;
const EDITED_AFTER: i64 = 6;

fn event(id: i64) -> Value {
    json!({"id": id, "k": format!("k{}", id % 11), "v": (id * id % 1009) as f64 / 7.0, "ts": id * HOUR / 6})
}

fn lines(ids: impl Iterator<Item = i64>) -> String {
    ids.map(|id| format!("{}\n", event(id))).collect()
}

fn job(input: &Topic, output: &Topic, name: &str, features: &str) -> String {
    let kafka = |topic: &Topic| {
        format!(
            "'connector' = 'kafka', 'topic' = '{}', 'properties.bootstrap.servers' = '{}'",
            topic.name, topic.address
        )
    };
    let archive = if name.is_empty() { String::new() } else { format!(", 'archive' = 's3://test/{name}/archive'") };
    format!(
        "CREATE TABLE events (id BIGINT, k STRING, v DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' HOUR)
         WITH ({}, 'format' = 'json', 'timestamp-unit' = 's', 'idle-timeout' = '1 h' {archive});
         CREATE TABLE risk WITH ({}, 'format' = 'json') AS SELECT id, ts, {} AS month {features} FROM events;",
        kafka(input),
        kafka(output),
        over("SUM(v)", 720)
    )
}

/// With a late row and a bad one at the end, if it is `flawed`.
fn send(topic: &Topic, ids: Range<i64>, flawed: bool) {
    for partition in 0..2 {
        topic.send(
            partition,
            &ids.clone().filter(|id| *id as i32 % 2 == partition).map(|id| event(id).to_string()).collect_vec(),
        );
    }
    if flawed {
        topic.send(0, &[json!({"id": -ids.end, "ts": (ids.end - 100) * HOUR / 6}).to_string(), "{\"id\": ".to_owned()]);
    }
}

/// Its partitions have lost different amounts.
fn retained_topic(name: &'static str) -> Topic {
    let topic = SHARED.topic(name, 2);
    send(&topic, 0..LAKE_ROWS + 100, false);
    topic.delete_before(0, RETAINED / 2);
    topic.delete_before(1, RETAINED / 2 + 100);
    topic
}

/// The rows that have the new feature are the last, and are those of the replay.
#[track_caller]
fn check_output(folder: &Folder, output: &Topic, rows: i64) {
    let (live, replay) = (values(output), folder.lines("job.replay/risk"));
    assert_eq!(ids(&live), (0..rows).collect_vec());
    let by_id = |rows: Vec<Value>| rows.into_iter().sorted_by_key(|row| row["id"].as_i64()).collect_vec();
    let (live, mut replay) = (by_id(live), by_id(replay));
    let before = live.iter().take_while(|row| row.get("week").is_none()).count();
    assert!((LAKE_ROWS as usize..live.len() - ROUND_ROWS as usize).contains(&before), "{before}");
    replay[..before].iter_mut().for_each(|row| drop(row.as_object_mut().unwrap().remove("week")));
    assert_eq!(live.iter().zip(&replay).find(|(live, replayed)| live != replayed), None);
}

#[test]
fn a_job_is_backfilled_killed_ten_times_and_edited_and_is_identical_to_its_replay() {
    let (input, output) = (retained_topic("life-in"), SHARED.topic("life-out", PARTITIONS));
    let folder = Folder::with_job(&job(&input, &output, "life", ""));
    for day in 0..30 {
        S3.put(&format!("s3://test/life/lake/{day:02}.jsonl"), lines(day * 144..(day + 1) * 144));
    }
    let at = |arguments: &str| S3.with(&format!("{arguments} --state s3://test/life/state"));
    let run = "run job.sql --backfill events=s3://test/life/lake";
    let (mut reader, mut sent) = (Reader::new(&output), LAKE_ROWS + 100);
    for kill in 0..KILLS {
        if kill == EDITED_AFTER - 2 {
            // An edit needs a checkpoint from after the backfill, which the kills may all have come before.
            folder.succeeds(&at(&format!("{run} --until caught-up")));
        }
        if kill == EDITED_AFTER {
            folder.write("job.sql", job(&input, &output, "life", &format!(", {} AS week", over("AVG(v)", 168))));
        }
        // With long intervals, a recovery has the journal to repeat, which at the edit is the old SQL's.
        let (memory, interval) = (["16MiB", "1GiB"][kill as usize % 2], if kill % 3 == 0 { "20ms" } else { "1h" });
        let mut process = folder.start(&at(&format!("{run} --memory {memory} --checkpoint-interval {interval}")));
        match kill {
            0 => process.runs_until_it_says("come from"),
            1 => process.runs_until("it gives its first results", || reader.count() > 0),
            EDITED_AFTER => process.runs_until_it_says("changed  sink risk"),
            _ => {
                send(&input, sent..sent + ROUND_ROWS, true);
                sent += ROUND_ROWS;
                process.runs_until("it gives new results", || reader.count() as i64 > sent - ROUND_ROWS);
            }
        }
    }
    folder.succeeds(&at(&format!("{run} --until caught-up")));
    assert!(folder.succeeds(&at("verify job.sql")).stdout.starts_with("risk: identical"));
    S3.put("s3://test/life/lake/30.jsonl", lines(LAKE_ROWS..sent));
    let from_lake = at("verify job.sql --input events=s3://test/life/lake");
    assert!(folder.succeeds(&from_lake).stdout.starts_with("risk: identical"));

    S3.put("s3://test/life/lake/30.jsonl", lines((LAKE_ROWS..sent).filter(|&id| id != 5000)));
    let verdict = folder.fails(3, &from_lake).stdout;
    assert!(verdict.contains("only live: ts = 1970-02-04T17:20:00, id = 5000"), "{verdict}");
    assert!(verdict.contains("rows are missing from the lake"), "{verdict}");

    folder.succeeds(&at("run job.sql --until drained"));
    folder.succeeds(&S3.with("replay job.sql --format json"));
    check_output(&folder, &output, sent);
    S3.download("s3://test/life/state/_rejected", &folder, "rejected");
    let late = folder.lines("rejected").into_iter().counts_by(|row| row["reason"].to_string().contains("late"));
    assert_eq!(late, [(true, KILLS as usize - 3), (false, KILLS as usize - 3)].into());
}

#[test]
fn with_no_archive_an_edit_is_warmed_from_a_lake_and_what_kafka_still_has() {
    let (input, output) = (retained_topic("rewarmed-in"), SHARED.topic("rewarmed-out", PARTITIONS));
    let folder = Folder::with_job(&job(&input, &output, "", ""));
    let run = "run job.sql --backfill events=lake --until";
    // One partition's rows go on from here, but the other's have gone.
    folder.write("lake/1.jsonl", lines(0..RETAINED + 100));
    folder.fails(1, &format!("{run} caught-up")).says("do not meet");
    folder.write("lake/2.jsonl", lines(RETAINED + 100..LAKE_ROWS));
    send(&input, LAKE_ROWS + 100..5000, true);
    folder.succeeds(&format!("{run} caught-up"));

    send(&input, 5000..5500, true);
    folder.write("job.sql", job(&input, &output, "", &format!(", {} AS week", over("AVG(v)", 168))));
    folder.succeeds(&format!("{run} drained"));
    folder.write("lake/3.jsonl", lines(LAKE_ROWS..5500));
    folder.succeeds("replay job.sql --format json --input events=lake");
    check_output(&folder, &output, 5500);
    folder.succeeds("verify job.sql --input events=lake");
}
