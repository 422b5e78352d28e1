//! `NOT NULL` and `CHECK` on sources.

use itertools::Itertools;
use serde_json::json;

use super::job;
use crate::support::Folder;

#[test]
fn rows_that_fail_are_set_aside_and_counted_by_name_live_and_from_the_archive() {
    let folder = Folder::with_job(
        "CREATE TABLE events (
           id BIGINT NOT NULL, amount DOUBLE CHECK (amount > 0) CHECK (amount < 100), parts INT,
           twice AS id * 2 CONSTRAINT small CHECK (twice < 20),
           CHECK (10 / parts > 1)
         ) WITH ('connector' = 'stdin', 'format' = 'json', 'archive' = 'archive');
         SELECT id FROM events",
    );
    let mut process = folder.start("run job.sql");
    for row in [
        json!({"id": 1, "amount": 5, "parts": 2}),
        json!({"id": 2}),
        json!({"amount": 5}),
        json!({"id": 4, "amount": 0}),
        json!({"id": 5, "amount": -1, "parts": 9}),
        json!({"id": 6, "amount": 100}),
        json!({"id": 7, "parts": 0}),
        json!({"id": 10}),
    ] {
        process.feed(&format!("{row}\n"));
    }
    for output in [process.exits(0), folder.succeeds("replay job.sql")] {
        assert_eq!(output.printed(), [json!({"id": 1}), json!({"id": 2})]);
        output.says("6 set aside").says("2 rows failed the check `amount_check`");
        for name in ["id_not_null", "amount_check_2", "events_check", "small"] {
            output.says(&format!("1 row failed the check `{name}`"));
        }
    }
    let reasons = folder.lines("job.state/_rejected").iter().map(|line| line["reason"].to_string()).join("\n");
    assert!(reasons.contains("it fails the check `small`: twice < 20") && reasons.contains("by zero"), "{reasons}");
    assert!(folder.succeeds("explain job.sql").stdout.contains("check amount_check: amount > 0\n"));
}

#[test]
fn a_delete_is_checked_for_its_key_alone() {
    let folder = Folder::with_job(
        "CREATE TABLE users (id BIGINT, plan STRING NOT NULL, CHECK (COALESCE(plan, '') <> ''), PRIMARY KEY (id) NOT ENFORCED)
         WITH ('connector' = 'filesystem', 'path' = 'changes.jsonl', 'format' = 'debezium-json');
         SELECT id, plan FROM users",
    );
    let changes = [
        json!({"op": "c", "after": {"id": 1, "plan": "free"}}),
        json!({"op": "c", "after": {"id": 2, "plan": "free"}}),
        json!({"op": "u", "after": {"id": 2, "plan": ""}}),
        json!({"op": "c", "after": {"id": 3}}),
        json!({"op": "d", "before": {"id": 1}}),
    ];
    folder.write("changes.jsonl", changes.iter().join("\n"));
    let output = folder.succeeds("replay job.sql");
    output.says("1 row failed the check `plan_not_null`").says("1 row failed the check `users_check`");
    assert_eq!(output.printed(), [json!({"id": 2, "plan": "free"})]);
}

#[test]
fn a_condition_is_part_of_what_a_job_computes_but_its_name_is_not() {
    let query = "SELECT COUNT(*) OVER (ORDER BY ts) AS n FROM events";
    let sql = |elements| std::fs::read(job("", elements, query, []).path("job.sql")).unwrap();
    let folder = job("", ", CHECK (amount > 0)", query, [json!({"ts": 1})]);
    folder.succeeds("run job.sql");
    folder.write("job.sql", sql(", CONSTRAINT positive CHECK (amount > 0)"));
    folder.succeeds("run job.sql");
    for elements in ["", ", CHECK (amount > 1)"] {
        folder.write("job.sql", sql(elements));
        assert!(!folder.start("run job.sql").has_succeeded());
    }
}

#[test]
fn columns_may_still_be_called_check_and_constraint() {
    let query = r#"SELECT "check", "constraint" FROM events"#;
    let folder = job("", ", check INT, constraint STRING", query, [json!({"check": 1, "constraint": "a"})]);
    assert_eq!(folder.succeeds("replay job.sql").printed(), [json!({"check": 1, "constraint": "a"})]);
}

#[test]
fn a_check_that_cannot_be_run_is_refused_at_its_place() {
    for (elements, words) in [
        (", CHECK (amout > 0)", "did you mean `amount`?"),
        (", CHECK (amount)", "needs a condition"),
        (", CHECK ()", "expected a condition"),
        (", CHECK (ts < NOW())", "replay"),
        (", CHECK (SUM(amount) > 0)", "one row"),
        (", CHECK (id IN (SELECT 1))", "one row"),
        (", CONSTRAINT a CHECK (id > 0), CONSTRAINT a CHECK (id > 1)", "another check"),
    ] {
        job("", elements, "SELECT id FROM events", []).fails(2, "explain job.sql").says("job.sql:1:").says(words);
    }
    let sink = "CREATE TABLE ids (id BIGINT CHECK (id > 0)) WITH ('connector' = 'print'); INSERT INTO ids SELECT id FROM events";
    job("", "", sink, []).fails(2, "explain job.sql").says("job.sql:3:").says("only a source");
}
