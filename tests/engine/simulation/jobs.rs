//! The jobs that are simulated, and the check of what their sinks hold at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use futures::TryStreamExt;
use futures::executor::block_on;
use itertools::Itertools;
use object_store::{ObjectStore, ObjectStoreExt};
use samestream::{Format, Job, ReplayOptions, Settings, Verdict, VerifyOptions};
use serde_json::Value;

use super::log::{DELAY_MS, Kind};
use super::world::World;
use crate::support::Folder;

pub const TABLES: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy)]
pub enum Connector {
    Files,
    Kafka,
    UpsertKafka,
    Redis,
}

/// Its name, connector and query.
pub type Sink = (&'static str, Connector, &'static str);

pub const FEATURES: &str = "SELECT id, k, SUM(v) OVER w AS total, COUNT(DISTINCT v) OVER w AS kinds FROM events
    WINDOW w AS (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '2' SECOND PRECEDING AND CURRENT ROW)";
pub const WINDOWS: &str = "SELECT k, window_end, COUNT(*) AS n, SUM(v) AS total
    FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '2' SECOND))
    GROUP BY k, window_start, window_end";
pub const POSITIVE: &str = "SELECT k, SUM(v) AS total FROM events GROUP BY k HAVING SUM(v) > 0";
const TOP: &str = "SELECT k, SUM(v) AS total FROM events GROUP BY k ORDER BY total DESC, k LIMIT 3";

const MIXES: [&[Sink]; 6] = {
    use Connector::*;
    [
        &[("features", Files, FEATURES)],
        &[("features", Kafka, FEATURES)],
        &[("top", Redis, TOP)],
        &[("features", Kafka, FEATURES), ("windows", Kafka, WINDOWS)],
        &[("positive", UpsertKafka, POSITIVE), ("windows", Files, WINDOWS)],
        &[("copy", Files, "SELECT id FROM events"), ("windows", Kafka, WINDOWS), ("positive", Redis, POSITIVE)],
    ]
};

pub struct Planned {
    pub job: Job,
    sinks: &'static [Sink],
    has_archives: bool,
}

/// One keeps archives, whose journal makes a recovery write them again.
pub static JOBS: LazyLock<[Planned; 6]> =
    LazyLock::new(|| MIXES.map(|sinks| plan(sinks, matches!(sinks, [(_, Connector::Kafka, _)]))));

/// No address is ever used, since the simulation is the host.
pub fn plan(sinks: &'static [Sink], has_archives: bool) -> Planned {
    let kafka = "'topic' = 'none', 'properties.bootstrap.servers' = 'none'";
    let table = |(name, follows_clock)| {
        let archive = format!(", 'archive' = 'archive/{name}', 'archive.rollover-interval' = '2 s'");
        format!(
            "CREATE TABLE {name} (id BIGINT, k STRING, v BIGINT, ts TIMESTAMP(3),
             WATERMARK FOR ts AS ts - INTERVAL '0.{DELAY_MS}' SECOND) WITH ('connector' = 'kafka', {kafka},
             'timestamp-unit' = 'ms', 'idle-timeout' = '200 ms', 'follow-clock' = '{follows_clock}' {});",
            if has_archives { &archive } else { "" }
        )
    };
    let sink = |(name, connector, query): &Sink| {
        let key = "(PRIMARY KEY (k) NOT ENFORCED)";
        let definition = match connector {
            Connector::Files => format!(
                "WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'json',
                 'sink.rolling-policy.rollover-interval' = '2 s')"
            ),
            Connector::Kafka => format!("WITH ('connector' = 'kafka', {kafka})"),
            Connector::UpsertKafka => format!("{key} WITH ('connector' = 'upsert-kafka', {kafka})"),
            Connector::Redis => format!("{key} WITH ('connector' = 'redis', 'url' = 'none')"),
        };
        format!("CREATE TABLE {name} {definition} AS {query};")
    };
    let tables = TABLES.into_iter().zip([false, true]).map(table).join("\n");
    let sql = format!(
        "{tables} CREATE VIEW events AS SELECT * FROM a UNION ALL SELECT * FROM b; {}",
        sinks.iter().map(sink).join("\n")
    );
    Planned { job: Job::plan("job.sql", &sql, Default::default()).unwrap(), sinks, has_archives }
}

/// With values as text, which is all that Redis has.
type Row = BTreeMap<String, String>;

fn row_of(object: &Value) -> Row {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    object.as_object().unwrap().iter().map(|(name, value)| (name.clone(), text(value))).collect()
}

fn json_row(bytes: &[u8]) -> Row {
    row_of(&serde_json::from_slice(bytes).unwrap())
}

fn hash_row(command: &[u8]) -> Row {
    let words: Vec<String> = redis::from_redis_value(redis::parse_redis_value(command).unwrap()).unwrap();
    words.into_iter().skip(2).tuples().collect()
}

fn rows_in_files(world: &World, folder: &str) -> Vec<Row> {
    let objects: Vec<_> = block_on(world.objects.list(Some(&folder.into())).try_collect()).unwrap();
    let shown = objects.iter().filter(|object| !object.location.filename().unwrap().starts_with('.'));
    let texts = shown.map(|object| block_on(async { world.objects.get(&object.location).await?.bytes().await }));
    texts.flat_map(|text| text.unwrap().split_inclusive(|&byte| byte == b'\n').map(json_row).collect_vec()).collect()
}

pub fn copy_of(world: &World, prefix: &str) -> Folder {
    let (folder, objects) = (Folder::new(), world.objects.list(Some(&prefix.into())));
    for object in block_on(objects.try_collect::<Vec<_>>()).unwrap() {
        let bytes = block_on(async { world.objects.get(&object.location).await?.bytes().await });
        folder.write(object.location.as_ref(), bytes.unwrap());
    }
    folder
}

fn rows_in(world: &World, (name, connector, _): &Sink) -> Vec<Row> {
    let records = world.peers.lock().shown.get(*name).cloned().unwrap_or_default();
    let latest = || BTreeMap::from_iter(records.clone()).into_values().flatten();
    match connector {
        Connector::Files => rows_in_files(world, name),
        Connector::Kafka => records.iter().map(|(_, value)| json_row(value.as_ref().unwrap())).collect(),
        Connector::UpsertKafka => latest().map(|value| json_row(&value)).collect(),
        Connector::Redis => latest().map(|value| hash_row(&value)).collect(),
    }
}

impl Planned {
    /// The right rows were set aside, once each, and the sinks hold what a replay of the others gives.
    /// Rows from before a cutover count in any case, since the backfill has them all.
    pub fn check(&self, world: &World, cutover_ms: Option<i64>) {
        let mut set_aside = rows_in_files(world, "state/_rejected").into_iter().counts_by(|row| row["payload"].clone());
        let folder = Folder::new();
        for (table, log) in &world.logs {
            let accepted = log.records().filter(|record| {
                let times = set_aside.remove(&record.payload).unwrap_or(0);
                let is_backfilled = record.kind != Kind::Unreadable && Some(record.time_ms) < cutover_ms;
                let allowed = match record.kind {
                    _ if is_backfilled => 0..=1,
                    // It may lie before its partition's first row from the cutover on.
                    Kind::Unreadable if cutover_ms.is_some() => 0..=1,
                    Kind::OnTime => 0..=0,
                    Kind::Straggler => 0..=1,
                    Kind::Unreadable => 1..=1,
                };
                assert!(allowed.contains(&times), "{} was set aside {times} times", record.payload);
                is_backfilled || (times == 0 && record.kind != Kind::Unreadable)
            });
            folder.write(&format!("{table}.jsonl"), accepted.map(|record| &record.payload).join("\n"));
        }
        assert!(set_aside.is_empty(), "{set_aside:?} was never sent");
        self.check_replay(world, &folder, |table| format!("{table}.jsonl"));
        if self.has_archives {
            self.check_replay(world, &copy_of(world, "archive"), |table| format!("archive/{table}"));
            let state = copy_of(world, "state/checkpoint");
            let inputs = TABLES.map(|table| (table.to_owned(), folder.path(&format!("{table}.jsonl")))).into();
            let options = VerifyOptions { state: state.path("state"), inputs };
            let verdict = samestream::verify(&self.job, &options, &Settings { threads: 1, ..super::DEFAULTS.clone() });
            assert!(verdict.as_ref().is_ok_and(Verdict::is_identical), "{verdict:?}");
        }
    }

    fn check_replay(&self, world: &World, folder: &Folder, input: impl Fn(&str) -> String) {
        let inputs = TABLES.map(|table| (table.to_owned(), folder.path(&input(table)))).into();
        let options =
            ReplayOptions { inputs, format: Format::Json, ..ReplayOptions::into_folder(folder.path("replay")) };
        samestream::replay(&self.job, &options, &Settings { threads: 1, ..super::DEFAULTS.clone() }).unwrap();
        for sink in self.sinks {
            let found = rows_in(world, sink).into_iter().sorted().collect_vec();
            let mut expected = folder.lines(&format!("replay/{}", sink.0)).iter().map(row_of).collect_vec();
            // The rows given before an edit lack its column.
            let earlier = found.iter().filter(|row| !row.contains_key("added")).filter_map(|row| row.get("id"));
            let earlier: BTreeSet<_> = earlier.collect();
            let is_earlier = |row: &&mut Row| row.get("id").is_some_and(|id| earlier.contains(id));
            expected.iter_mut().filter(is_earlier).for_each(|row| drop(row.remove("added")));
            expected.sort();
            let (mut pairs, counts) = (found.iter().zip_longest(&expected), (found.len(), expected.len()));
            let difference = pairs.find(|pair| pair.as_ref().both().is_none_or(|(found, expected)| found != expected));
            assert_eq!(difference, None, "`{}` and the replay have {counts:?} rows", sink.0);
        }
    }
}
