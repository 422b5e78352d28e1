use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use redis::{Connection, FromRedisValue};
use serde_json::{Value, json};

use super::{CAUGHT_UP, DRAINED, crashing_run, events, job_on_file, job_on_topic, spread};
use crate::kafka::broker::SHARED;
use crate::support::{Folder, wait_until};

type Hashes = BTreeMap<String, BTreeMap<String, String>>;

/// A server of a test's own, on a socket in a folder where it also keeps its data.
pub struct Redis {
    folder: Folder,
    running: Option<(Child, Connection)>,
}

impl Redis {
    pub fn new() -> Self {
        let mut redis = Self { folder: Folder::new(), running: None };
        redis.start();
        redis
    }

    fn socket(&self) -> PathBuf {
        self.folder.path("socket")
    }

    pub fn url(&self) -> String {
        format!("redis+unix://{}?pass=p%40ss%2Fword", self.socket().display())
    }

    fn start(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--appendonly", "yes", "--appendfsync", "no", "--requirepass", "p@ss/word"]);
        let child =
            command.arg("--unixsocket").arg(self.socket()).current_dir(self.folder.path("")).stdout(Stdio::null());
        let child = child.spawn().expect("no redis-server: run scripts/setup redis");
        let client = redis::Client::open(self.url()).unwrap();
        wait_until("Redis is up", || {
            client.get_connection().and_then(|mut link| redis::cmd("DBSIZE").exec(&mut link)).is_ok()
        });
        self.running = Some((child, client.get_connection().unwrap()));
    }

    fn kill(&mut self) {
        if let Some((mut child, _)) = self.running.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    fn ask<T: FromRedisValue>(&mut self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.running.as_mut().unwrap().1).unwrap()
    }

    pub fn refuse_writes(&mut self, refuses: bool) {
        self.ask(&["CONFIG", "SET", "min-replicas-to-write", if refuses { "1" } else { "0" }])
    }

    pub fn hashes(&mut self) -> Hashes {
        let keys: Vec<String> = self.ask(&["KEYS", "*"]);
        keys.into_iter()
            .filter(|key| !key.starts_with("samestream:"))
            .map(|key| (key.clone(), self.ask(&["HGETALL", &key])))
            .collect()
    }

    pub fn sink(&self, key: &str, options: &str, query: &str) -> String {
        format!(
            "CREATE TABLE result (PRIMARY KEY ({key}) NOT ENFORCED)
             WITH ('connector' = 'redis', 'url' = 'redis+unix://{}', 'password' = 'p@ss/word' {options}) AS {query}",
            self.socket().display()
        )
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Of two rows with one key, the later stays.
pub fn hashes_of(key: &str, rows: impl IntoIterator<Item = Value>) -> Hashes {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let fields =
        |row: &Value| row.as_object().unwrap().iter().map(|(name, value)| (name.clone(), text(value))).collect();
    rows.into_iter().map(|row| (format!("result:{}", text(&row[key])), fields(&row))).collect()
}

#[test]
fn a_row_is_one_hash_that_expires_and_has_no_field_for_null() {
    let mut redis = Redis::new();
    redis.ask::<()>(&["HSET", r"f/a\:b:1", "v", "stale"]);
    let events =
        [json!({"id": 1, "k": "a:b", "ts": 1500}), json!({"id": 2, "v": 7, "ts": 0})].map(|row| row.to_string());
    let query = "SELECT k, id, v, ts, id / 4e0 AS share, ARRAY[id, 5] AS ids FROM events";
    let folder = job_on_file(&events, &redis.sink("k, id", ", 'key-prefix' = 'f/', 'ttl' = '1 h'", query));
    folder.succeeds(DRAINED);
    let expected =
        json!({r"f/a\:b:1": {"k": "a:b", "id": "1", "ts": "1970-01-01T00:00:01.500", "share": "0.25", "ids": "[1,5]"}});
    assert_eq!(json!(redis.hashes()), expected);
    assert!((3500..=3600).contains(&redis.ask::<i64>(&["TTL", r"f/a\:b:1"])));
    assert_eq!(folder.lines("job.state/_rejected")[0]["reason"], "a column of its primary key is NULL");
}

#[test]
fn the_row_with_the_latest_time_wins_in_any_order() {
    let (mut redis, mut events) = (Redis::new(), events(0..5000, 7));
    let rows = events.iter().map(|event| event.parse::<Value>().unwrap());
    let rows = rows.sorted_by_key(|row| (row["ts"].as_i64(), row["id"].as_i64()));
    let expected = hashes_of("k", rows.map(|row| json!({"id": row["id"], "k": row["k"]})));
    for round in 0..2 {
        events.reverse();
        job_on_file(&events, &redis.sink("k", "", "SELECT id, k FROM events")).succeeds(&crashing_run(round));
        assert_eq!(redis.hashes(), expected);
        redis.ask::<()>(&["FLUSHALL"]);
    }
}

#[test]
fn a_top_list_converges_after_crashes_of_the_job_and_of_redis() {
    let (mut redis, input, mut all) = (Redis::new(), SHARED.topic("redis-in", 2), Vec::new());
    let query = "SELECT k, SUM(v) AS total FROM events GROUP BY k ORDER BY total DESC, k LIMIT 20";
    let folder = job_on_topic(&input, "", &redis.sink("k", "", query));
    for round in 0..4 {
        let (events, before) = (events(round * 3000..(round + 1) * 3000, 300), redis.hashes());
        let mut process = folder.start(&crashing_run(round as usize));
        spread(&input, 2, &events[..1500]);
        process.runs_until("it shows more", || redis.hashes() != before);
        if round == 1 {
            redis.kill();
            spread(&input, 2, &events[1500..]);
            process.runs_until_it_says("waiting for Redis");
            redis.start();
            process.runs_until_it_says("Redis answers again");
        } else {
            spread(&input, 2, &events[1500..]);
        }
        all.extend(events);
    }
    folder.succeeds(DRAINED);
    folder.write("all.jsonl", all.join("\n"));
    folder.succeeds("replay job.sql --input events=all.jsonl --out replay --format json");
    assert_eq!(redis.hashes(), hashes_of("k", folder.lines("replay/result")));
    assert_eq!(redis.hashes().len(), 20);
}

#[test]
fn a_sink_that_takes_nothing_holds_the_source_back() {
    let mut redis = Redis::new();
    redis.refuse_writes(true);
    let source = "CREATE TABLE events (id BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '100000000');";
    let folder = Folder::with_job(&(source.to_owned() + &redis.sink("id", "", "SELECT id FROM events")));
    let job =
        samestream::Job::plan("job.sql", &std::fs::read_to_string(folder.path("job.sql")).unwrap(), Default::default());
    let read = std::sync::Arc::new(std::sync::atomic::AtomicU64::new(0));
    let (seen, order) = (read.clone(), std::sync::atomic::Ordering::Relaxed);
    let observer = move |progress: &samestream::Progress| {
        seen.store(progress.tables[0].1.rows, order);
        Ok(())
    };
    let settings = samestream::Settings {
        memory_bytes: 16 << 20,
        observer: Some(std::sync::Arc::new(observer)),
        ..Default::default()
    };
    let options = samestream::RunOptions {
        state: folder.path("state"),
        until: None,
        checkpoint_interval: std::time::Duration::from_secs(10),
    };
    std::thread::scope(|scope| {
        let run = scope.spawn(|| samestream::run(&job.unwrap(), &options, &settings));
        wait_until("it reads", || read.load(order) > 0);
        std::thread::sleep(std::time::Duration::from_secs(2));
        let held_at = read.load(order);
        redis.refuse_writes(false);
        wait_until("it reads on", || read.load(order) > held_at);
        settings.stop.store(true, order);
        let progress = run.join().unwrap().unwrap();
        assert!(held_at < 80_000, "it read {held_at} rows");
        assert_eq!(redis.ask::<u64>(&["DBSIZE"]), progress.sinks[0].1);
    });
}

#[test]
fn a_wrong_password_is_named_and_not_shown() {
    let redis = Redis::new();
    let folder =
        job_on_file(&events(0..1, 1), &redis.sink("id", "", "SELECT id FROM events").replace("p@ss/word", "hunter2"));
    assert!(!folder.fails(1, DRAINED).says("Redis refused").stderr.contains("hunter2"));
}

#[test]
fn a_key_that_several_rows_share_stays_while_one_is_left() {
    let (mut redis, input) = (Redis::new(), SHARED.topic("shared-key-in", 1));
    let query = "SELECT COUNT(*) AS n, k FROM events GROUP BY k";
    let folder = job_on_topic(&input, "", &redis.sink("n", "", query));
    for (keys, expected) in [(&["a", "b"][..], &[(1, "a")][..]), (&["a"], &[(1, "b"), (2, "a")]), (&["b"], &[(2, "a")])]
    {
        input.send(0, &keys.iter().map(|k| json!({"k": k, "ts": 0}).to_string()).collect_vec());
        folder.succeeds(CAUGHT_UP);
        assert_eq!(redis.hashes(), hashes_of("n", expected.iter().map(|(n, k)| json!({"n": n, "k": k}))));
    }
}

#[test]
fn a_commit_larger_than_memory_writes_each_key_once() {
    let mut redis = Redis::new();
    let events = (0..30_000).map(|id| json!({"id": id, "k": format!("k{}", id % 1000), "ts": id}).to_string());
    job_on_file(&events.collect_vec(), &redis.sink("k", "", "SELECT id, k FROM events")).succeeds(&crashing_run(0));
    let last = (29_000..30_000).map(|id| json!({"id": id, "k": format!("k{}", id % 1000)}));
    assert_eq!(redis.hashes(), hashes_of("k", last));
    assert!(redis.ask::<String>(&["INFO", "commandstats"]).contains("cmdstat_hset:calls=1000,"));
}
