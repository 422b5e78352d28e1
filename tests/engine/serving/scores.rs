//! Scores as a caller meets them: refusals, limits and the log.

use itertools::Itertools;
use serde_json::json;

use super::{Client, PAYMENTS, assert_refused, pay, payment};
use crate::support::{Cell, Folder};

const SPEND: &str = "SELECT id, SUM(amount) OVER (PARTITION BY card ORDER BY ts) AS spend FROM payments";

fn job(sinks: &[(&str, &str)]) -> Folder {
    let sink =
        |(name, query): &(&str, &str)| format!("CREATE TABLE {name} WITH ('connector' = 'blackhole') AS {query};");
    Folder::with_job(&format!("{PAYMENTS} {}", sinks.iter().map(sink).join("\n")))
}

#[test]
fn plans_that_later_rows_could_change_are_refused() {
    let join = "SELECT p.id, q.id AS other FROM payments p";
    let refused = [
        ("totals", "SELECT card, COUNT(*) AS n FROM payments GROUP BY card", "a row of its own"),
        (
            "ahead",
            "SELECT id, LEAD(id) OVER (PARTITION BY card ORDER BY ts) AS next FROM payments",
            "later rows may enter",
        ),
        ("streams", &format!("{join} JOIN payments q ON p.card = q.card"), "two streams"),
        (
            "near",
            &format!("{join} JOIN payments q ON p.card = q.card AND q.ts BETWEEN p.ts AND p.ts + INTERVAL '1' HOUR"),
            "later rows",
        ),
        (
            "following",
            &format!("{join} ASOF JOIN payments q MATCH_CONDITION (p.ts < q.ts) ON p.card = q.card"),
            "later rows",
        ),
    ];
    let folder = job(&refused.map(|(name, query, _)| (name, query)));
    pay(&folder, &[payment(1, "a", 1.0, 0)]);
    folder.fails(2, "run job.sql --listen 0 --log-answers log").says("none of the job's sinks");
    let (_process, client) = Client::start(&folder, "");
    let sinks = client.get("/v1/sinks").1;
    for (place, (name, _, words)) in refused.into_iter().enumerate() {
        assert_refused(client.post(&format!("/v1/score/{name}"), &payment(2, "a", 1.0, 1)), 422, words);
        assert!(sinks["sinks"][place]["not_scored"].as_str().unwrap().starts_with("step #"), "{sinks}");
    }
    assert_refused(client.get("/v1/features/totals/a"), 422, "'serve'");
}

#[test]
fn an_event_that_would_get_no_row_is_told_why() {
    let twice = "SELECT id, word FROM payments JOIN (VALUES (0, 'x'), (0, 'y')) AS words (shop, word) USING (shop)";
    let folder = job(&[
        ("spend", SPEND),
        ("ratio", "SELECT id, 10 / shop AS ratio FROM payments WHERE amount > 1"),
        ("twice", twice),
    ]);
    pay(&folder, &[payment(1, "a", 1.0, 60)]);
    let (mut process, client) = Client::start(&folder, "");
    let expected = json!({ "row": { "id": 2, "spend": 3.0 }, "watermark": "2025-01-01T00:00:55Z" });
    process.runs_until("it has read", || client.post("/v1/score/spend", &payment(2, "a", 2.0, 61)).1 == expected);
    assert_eq!(client.post("/v1/score/spend", &payment(2, "a", 2.0, 55)).1["row"]["spend"], 2.0);
    assert_refused(client.post("/v1/score/spend", &payment(2, "a", 2.0, 54)), 409, "before the watermark");
    assert_refused(client.post("/v1/score/spend", &json!({ "id": 2 })), 400, "no event time");
    assert_refused(client.post("/v1/score/spend", &json!({ "amount": "much" })), 400, "`amount`");
    let misspelt = json!({ "id": 2, "card": "a", "amont": 2, "ts": "2025-01-01T00:01:01" });
    assert_refused(client.post("/v1/score/spend", &misspelt), 400, "has `amont` but no `amount`");
    assert_refused(client.post("/v1/score/spend", &json!([])), 400, "an object");
    assert_eq!(client.post("/v1/score/ratio", &payment(2, "a", 1.0, 61)).1["row"], json!(null));
    assert_refused(client.post("/v1/score/ratio", &payment(2, "a", 2.0, 61)), 422, "set the event aside");
    assert_refused(client.post("/v1/score/twice", &payment(2, "a", 2.0, 61)), 422, "2 rows");
}

#[test]
fn scores_pause_while_too_many_rows_wait() {
    let (folder, card) = (job(&[("spend", SPEND)]), "c".repeat(10_000));
    pay(&folder, &(0..600).map(|id| payment(id, &format!("{card}{id}"), 1.0, 0)).collect_vec());
    let (mut process, client) = Client::start(&folder, "--memory 32MiB");
    let score = || client.post("/v1/score/spend", &payment(0, "a", 2.0, 61));
    process.runs_until("it is refused", || score().1["error"].as_str().is_some_and(|error| error.contains("--memory")));
    pay(&folder, &[payment(600, "a", 1.0, 60)]);
    process.runs_until("it scores again", || score().1["row"]["spend"] == 3.0);
}

#[test]
fn every_answer_is_logged_once_across_runs() {
    let folder = job(&[("spend", SPEND)]);
    pay(&folder, &[payment(0, "a", 0.1, 60)]);
    let mut given = Vec::new();
    for ids in [1..300, 300..310] {
        let (mut process, client) = Client::start(&folder, "--log-answers log");
        let score = |id: i64, second| client.post("/v1/score/spend", &payment(id, "a", id as f64, second));
        process.runs_until("it has read", || score(0, 0).0 == 409);
        given.extend(ids.map(|id| vec![Cell::Int(id), Cell::float(score(id, 61).1["row"]["spend"].as_f64().unwrap())]));
        process.terminate();
    }
    // Those of id 0 came before the job had a watermark.
    let logged = folder.rows("log/spend").into_iter().filter(|row| row[0] != Cell::Int(0)).collect_vec();
    assert_eq!(logged.iter().map(|row| row[..2].to_vec()).collect_vec(), given);
    assert!(logged.iter().all(|row| row[2] > row[3] && row[3] == Cell::Int(1_735_689_655_000)), "{:?}", logged[0]);
}

#[test]
fn no_score_is_given_from_a_part_of_the_backlog() {
    let folder = job(&[("spend", SPEND)]);
    (0..40).for_each(|file| pay(&folder, &(0..500).map(|_| payment(file, "a", 1.0, 0)).collect_vec()));
    let (mut process, client) = Client::start(&folder, "");
    process.runs_until("it scores", || {
        let (status, body) = client.post("/v1/score/spend", &payment(40, "a", 1.0, 1));
        assert!(status == 503 || body["row"]["spend"] == 20_001.0, "{body}");
        status == 200
    });
}
