//! A job's whole life: backfilled, live, killed and edited.

mod backfill;
mod edits;
mod whole;

use std::ops::Range;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::Folder;

const CAUGHT_UP: &str = "run job.sql --until caught-up";
const DRAINED: &str = "run job.sql --until drained";
const ARCHIVED: &str = ", 'archive' = 'archive'";
const HOUR: i64 = 3600;

/// On a watched folder.
fn table(options: &str) -> String {
    format!(
        "CREATE TABLE events (id BIGINT, k STRING, v BIGINT, w BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '2' HOUR)
         WITH ('connector' = 'filesystem', 'path' = '${{HERE}}/in', 'source.monitor-interval' = '10 ms',
           'timestamp-unit' = 's' {options});"
    )
}

fn sink(name: &str, query: &str) -> String {
    format!(
        "CREATE TABLE {name} WITH ('connector' = 'filesystem', 'path' = '${{HERE}}/{name}', 'format' = 'json') AS {query};"
    )
}

fn over(call: &str, hours: i64) -> String {
    format!("{call} OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '{hours}' HOUR PRECEDING)")
}

fn sums(hours: i64) -> String {
    format!("SELECT id, k, ts, {} AS total FROM events", over("SUM(v)", hours))
}

fn write_job(folder: &Folder, sql: &str) {
    folder.write("job.sql", sql.replace("${HERE}", &folder.path("").to_string_lossy()));
}

fn with_job(sql: &str) -> Folder {
    let folder = Folder::new();
    write_job(&folder, sql);
    folder
}

/// One an hour, from 1970 on.
fn event(id: i64) -> Value {
    json!({"id": id, "k": format!("k{}", id % 3), "v": id * id % 17, "w": id % 5, "ts": id * HOUR})
}

fn events(ids: Range<i64>) -> String {
    ids.map(|id| format!("{}\n", event(id))).collect()
}

/// The sink's rows in a replay of the job over these events.
fn replayed(folder: &Folder, events: &str, sink: &str) -> Vec<Value> {
    folder.write("all.jsonl", events);
    folder.succeeds("replay job.sql --input events=all.jsonl --format json --overwrite");
    folder.lines(&format!("job.replay/{sink}"))
}

fn ids(rows: &[Value]) -> Vec<i64> {
    rows.iter().map(|row| row["id"].as_i64().unwrap()).sorted().collect()
}
