//! The `serve` sink.

use serde_json::{Value, json};

use super::{Client, PAYMENTS, assert_refused, pay, payment};
use crate::support::Folder;

fn served(name: &str, key: &str, query: &str) -> String {
    format!("CREATE TABLE {name} (PRIMARY KEY ({key}) NOT ENFORCED) WITH ('connector' = 'serve') AS {query};")
}

#[test]
fn each_key_has_its_latest_row_and_its_time_through_restarts() {
    let query = "SELECT card, SUM(amount) OVER (PARTITION BY card ORDER BY ts) AS spend FROM payments";
    let folder = Folder::with_job(&format!("{PAYMENTS} {}", served("cards", "card", query)));
    pay(
        &folder,
        &[payment(1, "a", 2.0, 2), payment(2, "a", 1.0, 1), payment(3, "b/é ?", 4.0, 3), payment(4, "a", 8.0, 60)],
    );
    let (mut process, client) = Client::start(&folder, "");
    let first = json!({ "row": { "card": "a", "spend": 3.0 }, "time": "2025-01-01T00:00:02Z" });
    process.runs_until("it has the row", || client.get("/v1/features/cards/a") == (200, first.clone()));
    let other = client.get("/v1/features/cards/b%2F%C3%A9%20%3F").1;
    assert_eq!(other["row"]["spend"], 4.0);
    let rows = client.post("/v1/features/cards", &json!({ "keys": ["b/é ?", "c", ["a"], null] })).1;
    assert_eq!(rows, json!({ "rows": [other, null, first, null] }));
    assert_refused(client.get("/v1/features/cards/c"), 404, "no row");
    assert_refused(client.get("/v1/features/card/a"), 404, "it has `cards`");
    assert_refused(client.post("/v1/features/cards", &json!({ "keys": vec!["a"; 1001] })), 400, "1000 keys");
    assert_refused(client.post("/v1/features/cards", &json!({ "key": "a" })), 400, "keys");
    process.terminate();

    std::fs::remove_file(folder.path("in/1.jsonl")).unwrap();
    let (mut process, client) = Client::start(&folder, "");
    process.runs_until("it has started", || client.get("/v1/features/cards/a").0 != 503);
    assert_eq!(client.get("/v1/features/cards/a").1, first);
    pay(&folder, &[payment(5, "c", 1.0, 120)]);
    process.runs_until("the row changes", || client.get("/v1/features/cards/a").1["row"]["spend"] == 11.0);
    drop(process);

    let (mut process, client) = Client::start(&folder, "");
    process.runs_until("it has recovered", || client.get("/v1/features/cards/a").1["row"]["spend"] == 11.0);
}

#[test]
fn updating_and_windowed_results_are_served_by_several_columns() {
    let totals = "SELECT card, shop, SUM(amount) AS spend FROM payments GROUP BY card, shop HAVING SUM(amount) < 10";
    let minutes = "SELECT card, COUNT(*) AS payments FROM TUMBLE(TABLE payments, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
                   GROUP BY card, window_start, window_end";
    let sinks = served("totals", "card, shop", totals) + &served("minutes", "card", minutes);
    let folder = Folder::with_job(&format!("{PAYMENTS} {sinks}"));
    pay(&folder, &[payment(1, "a", 1.0, 1), payment(2, "a", 2.0, 2), payment(3, "a", 4.0, 70)]);
    let (mut process, client) = Client::start(&folder, "");
    let spend = |key: &str| client.get(&format!("/v1/features/totals/{key}")).1["row"]["spend"].clone();
    process.runs_until("it has the total", || spend("a/1") == 5.0);
    process.runs_until("it has the window", || client.get("/v1/features/minutes/a").1["row"]["payments"] == 2);
    assert_eq!(client.post("/v1/features/totals", &json!({ "keys": [["a", 0]] })).1["rows"][0]["row"]["spend"], 2.0);
    assert_refused(client.get("/v1/features/totals/a"), 400, "`card`, `shop`");
    assert_refused(client.get("/v1/features/totals/a/one"), 400, "`shop`");

    pay(&folder, &[payment(4, "a", 1.0, 71), payment(5, "a", 8.0, 72)]);
    process.runs_until("one changes and one goes", || (spend("a/0"), spend("a/1")) == (json!(3.0), Value::Null));
}

#[test]
fn idle_keys_expire_and_the_rest_outlast_the_input() {
    let sink = served("cards", "card", "SELECT card, id FROM payments");
    let folder = Folder::with_job(&format!("SET 'table.exec.state.ttl' = '1 min'; {PAYMENTS} {sink}"));
    pay(&folder, &[payment(1, "a", 1.0, 0), payment(2, "b", 1.0, 50), payment(3, "c", 1.0, 100)]);
    let (mut process, client) = Client::start(&folder, "");
    process.runs_until("it has a row", || client.get("/v1/features/cards/b").0 == 200);
    assert_eq!(client.get("/v1/features/cards/a").0, 404);
    drop(process);

    folder.write("job.sql", PAYMENTS.replace(", 'source.monitor-interval' = '10 ms'", "") + &sink);
    for _ in 0..2 {
        let (mut process, client) = Client::start(&folder, "--state ended");
        process.runs_until_it_says("the input has ended");
        assert_eq!(client.get("/v1/features/cards/c").1["row"]["id"], 3);
        process.terminate();
        folder.write("in/1.jsonl", "");
    }
}
