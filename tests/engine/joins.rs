//! What users see of joins: what is refused, when results leave, and what is kept.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Field, Schema};
use samestream_operators::join::{AsOfJoin, Join, JoinInput, Kind, Span};
use samestream_operators::time::{HOUR, SECOND};
use samestream_operators::{Blueprint, Flow, KeyedInput, Resources, WEIGHT};
use samestream_state::{Pool, Store};
use serde_json::json;

use crate::support::Folder;

const TABLES: &str = "
CREATE TABLE events (id BIGINT, k STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'stdin');
CREATE TABLE names (k STRING, name STRING, n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'names.csv');";

fn job(query: &str) -> Folder {
    let folder = Folder::with_job(&format!("{TABLES}\n{query}"));
    folder.write("names.csv", "k,name,n\na,first,0\nb,second,2\n");
    folder
}

fn event(id: i64, k: &str, second: i64) -> String {
    format!("{}\n", json!({"id": id, "k": k, "ts": format!("2025-05-01 00:00:{second:02}")}))
}

#[test]
fn joins_that_cannot_be_run_correctly_are_refused() {
    for (query, words) in [
        ("SELECT id FROM events, names", "the join with `names` has no key"),
        ("SELECT id FROM events JOIN names ON id < n", "CROSS JOIN"),
        ("SELECT id FROM events JOIN names ON id = name", "write a CAST"),
        ("SELECT id FROM events WHERE id IN (SELECT n / 2.0 FROM names)", "write a CAST"),
        ("SELECT id FROM events WHERE id = (SELECT n FROM names)", "one row"),
        ("SELECT id FROM events WHERE (id, k) NOT IN (SELECT n, k FROM names)", "NOT EXISTS"),
        ("SELECT k FROM events EXCEPT ALL SELECT k FROM names", "EXCEPT ALL"),
        ("SELECT id FROM events ASOF JOIN names MATCH_CONDITION (id >= n) USING (k)", "event times"),
        ("SELECT a.id FROM events a ASOF JOIN events b MATCH_CONDITION (a.ts > b.ts) ON a.id < b.id", "in WHERE"),
        ("SELECT a.id FROM events a JOIN events FOR SYSTEM_TIME AS OF a.ts b ON a.k = b.k", "PRIMARY KEY"),
        ("SELECT id FROM events FOR SYSTEM_TIME AS OF ts", "right side of a JOIN"),
        ("SELECT events.* FROM events FULL JOIN names USING (k)", "neither table"),
    ] {
        job(query).fails(2, "explain job.sql").says(words);
    }
}

#[test]
fn a_reference_table_answers_at_once_and_is_kept_with_the_state() {
    let folder = job("SELECT id, name FROM names JOIN events USING (k)");
    let mut process = folder.start("run job.sql --state state");
    process.feed(&event(1, "a", 0));
    process.runs_until_it_prints("first");
    process.terminate();
    folder.write("names.csv", "k,name,n\na,changed,0\n");
    let mut process = folder.start("run job.sql --state state");
    process.feed(&event(2, "a", 1));
    assert_eq!(process.exits(0).printed(), [json!({"id": 2, "name": "first"})]);
}

#[test]
fn an_unmatched_row_leaves_when_its_interval_ends() {
    let folder = job("SELECT id AS silent FROM events a WHERE NOT EXISTS (
        SELECT 1 FROM events b WHERE b.k = a.k AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '5' SECOND)");
    let mut process = folder.start("run job.sql");
    process.feed(&[event(1, "a", 0), event(2, "a", 5), event(3, "b", 11)].concat());
    process.runs_until_it_prints("silent");
    assert_eq!(process.terminate().printed(), [json!({"silent": 2})]);
}

#[test]
fn an_inner_interval_join_has_the_event_time_that_is_selected() {
    for time in ["a.ts", "b.ts"] {
        let folder = job(&format!(
            "CREATE VIEW pairs AS SELECT {time} FROM events a, events b
             WHERE a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts + INTERVAL '5' SECOND;
             SELECT SECOND(window_start) AS s FROM TABLE(TUMBLE(TABLE pairs, DESCRIPTOR(ts), INTERVAL '1' SECOND))
             GROUP BY window_start, window_end"
        ));
        let mut process = folder.start("run job.sql");
        process.feed(&[event(1, "a", 1), event(2, "a", 4)].concat());
        assert_eq!(process.exits(0).printed(), [json!({"s": if time == "a.ts" { 1 } else { 4 }})]);
    }
}

#[test]
fn a_pair_whose_condition_fails_is_set_aside() {
    let folder = job("SELECT id, name FROM events LEFT JOIN names ON events.k = names.k AND id / n > 0");
    let mut process = folder.start("run job.sql --state state");
    process.feed(&[event(1, "a", 0), event(4, "b", 1)].concat());
    assert_eq!(process.exits(0).printed(), [json!({"id": 1, "name": null}), json!({"id": 4, "name": "second"})]);
    assert_eq!(folder.lines("state/_rejected").len(), 1);
}

#[test]
fn a_shared_column_comes_from_whichever_side_has_a_row() {
    let folder = job("SELECT * FROM names FULL JOIN (VALUES ('b'), ('c')) more (k) USING (k)");
    let keys: Vec<_> = folder.succeeds("replay job.sql").printed().iter().map(|row| row["k"].clone()).collect();
    assert_eq!(keys, ["a", "b", "c"]);
}

#[test]
fn a_lookup_follows_the_changes_of_a_table() {
    let folder = job("
        CREATE TABLE rates (k STRING, rate BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts, PRIMARY KEY (k) NOT ENFORCED)
        WITH ('connector' = 'filesystem', 'path' = 'rates.jsonl', 'format' = 'debezium-json');
        SELECT id, rate FROM events e LEFT JOIN rates FOR SYSTEM_TIME AS OF e.ts AS r ON e.k = r.k");
    let changes = [("c", "after", 9, 2), ("u", "after", 7, 2), ("d", "before", 7, 4), ("c", "after", 8, 6)];
    let lines = changes.map(|(op, image, rate, second): (_, &str, i64, i64)| {
        let row = json!({"k": "a", "rate": rate, "ts": format!("2025-05-01 00:00:0{second}")});
        format!("{}\n", json!({"op": op, image: row, "ts_ms": 1000 * (1_746_057_600 + second)}))
    });
    folder.write("rates.jsonl", lines.concat());
    let mut process = folder.start("run job.sql");
    process.feed(&[1, 3, 5, 7].map(|second| event(second, "a", second)).concat());
    let rates: Vec<_> = process.exits(0).printed().iter().map(|row| row["rate"].as_i64()).collect();
    assert_eq!(rates, [None, Some(7), None, Some(8)]);
}

#[test]
fn state_goes_once_no_later_row_can_match_it() {
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..2000).map(|row| row % 500)));
    let times: ArrayRef = Arc::new(TimestampMillisecondArray::from_iter_values(0..2000));
    let rows = RecordBatch::try_from_iter_with_nullable([("k", keys, true), ("ts", times, true)]).unwrap();
    let input = KeyedInput { schema: rows.schema(), time: Some(1), keys: vec![0], ties: Vec::new() };
    let side = JoinInput { input: input.clone(), columns: vec![0, 1], weight: None };
    let schema = |updating: bool| {
        let weight = updating.then(|| Arc::new(Field::new(WEIGHT, DataType::Int64, true)));
        let fields = rows.schema_ref().fields().iter().cycle().take(4).cloned().chain(weight);
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    };
    let (span, null_safe) = (Some(Span { least: -SECOND, most: SECOND }), vec![false]);
    let join = |(kind, updating)| -> Box<dyn Blueprint> {
        let (sides, null_safe, schema) = ([side.clone(), side.clone()], null_safe.clone(), schema(updating));
        Box::new(Join { sides, kind, null_safe, span, lag: 0, condition: None, updating, schema })
    };
    let joins =
        [(Kind::Inner, false), (Kind::Full, false), (Kind::Anti, false), (Kind::Next, false), (Kind::Full, true)];
    let joins = joins.map(join);
    let as_of = AsOfJoin { left: input, right: side, null_safe, horizon: Some(SECOND), lag: 0, schema: schema(false) };
    for blueprint in joins.into_iter().chain([Box::new(as_of) as _]) {
        let (folder, keys) = (Folder::new(), Pool::new(1 << 30));
        let store = Store::open(folder.path("store"), 1 << 20).unwrap();
        let resources =
            Resources { store, keys: keys.clone(), waiting: Pool::new(1 << 30), step_rows: 1 << 20, changes: true };
        let mut join = blueprint.start(0, &resources).unwrap();
        let mut bytes_after = |batches, watermark| {
            join.step(vec![Flow { batches, watermark }; 2], &mut Vec::new()).unwrap();
            keys.used_bytes()
        };
        assert!(bytes_after(vec![rows.clone()], 2 * SECOND) > 0);
        assert_eq!(bytes_after(Vec::new(), HOUR), 0);
    }
}
