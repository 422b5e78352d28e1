//! Commands, statements, exit codes and error messages.

use serde_json::json;

use crate::support::Folder;

const EVENTS: &str = "CREATE TABLE events (id BIGINT, k STRING, amount DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'events.jsonl', 'format' = 'json');
";
const SINK: &str = "CREATE TABLE ids WITH ('connector' = 'filesystem', 'path' = 'declared', 'format' = 'json') AS SELECT id FROM events";
const REPLAY: &str = "replay job.sql --out out --format json";

/// `statements` start on line 3.
fn job(statements: &str) -> Folder {
    let folder = Folder::with_job(&format!("{EVENTS}{statements}"));
    let rows = [
        json!({"id": 1, "k": "a", "amount": 1.5, "ts": "2025-01-01 00:00:01"}),
        json!({"id": 2, "k": "it's", "amount": 2.5, "ts": "2025-01-01 00:00:02"}),
    ];
    folder.write("events.jsonl", format!("{}\n{}\n", rows[0], rows[1]));
    folder
}

#[test]
fn a_closing_select_prints_rows_and_the_summary_goes_to_standard_error() {
    for command in ["run job.sql", "replay job.sql"] {
        let output = job("SELECT id, amount * 2 AS twice FROM events").succeeds(command);
        assert_eq!(output.printed(), [json!({"id": 1, "twice": 3.0}), json!({"id": 2, "twice": 5.0})]);
        output.says("2 rows in, 2 out, 0 set aside");
    }
}

#[test]
fn standard_input_is_a_live_source() {
    let folder = Folder::with_job(
        "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'stdin', 'format' = 'json');
         SELECT COUNT(*) OVER (ORDER BY ts) AS n FROM t",
    );
    let mut process = folder.start("run job.sql");
    [1, 3, 2].iter().for_each(|day| process.feed(&format!("{{\"ts\": \"2025-01-0{day} 00:00:00\"}}\n")));
    assert_eq!(process.exits(0).says("1 late").printed(), [json!({"n": 1}), json!({"n": 2})]);
}

#[test]
fn views_feed_several_sinks() {
    let folder = job(&format!(
        "CREATE VIEW totals AS SELECT id, SUM(amount) OVER (ORDER BY ts) AS total FROM events;
         CREATE TABLE big (payment BIGINT, so_far DOUBLE)
         WITH ('connector' = 'filesystem', 'path' = 'big', 'format' = 'json');
         INSERT INTO big SELECT id, total FROM totals WHERE total > 2;
         CREATE TABLE nowhere WITH ('connector' = 'blackhole') AS SELECT * FROM totals;
         {SINK}"
    ));
    folder.succeeds("run job.sql").says("to nowhere: 2 rows");
    assert_eq!(folder.lines("big"), [json!({"payment": 2, "so_far": 4.0})]);
    assert_eq!(folder.lines("declared"), [json!({"id": 1}), json!({"id": 2})]);
}

#[test]
fn bad_usage_exits_with_2() {
    let folder = job(SINK);
    folder.fails(2, "rnu job.sql");
    folder.fails(2, "run absent.sql").says("absent.sql");
    folder.fails(2, "run job.sql --threads 0");
    folder.fails(2, "run job.sql --memory 1KiB").says("the least is");
    folder.fails(2, "replay job.sql --input event=events.jsonl").says("it reads `events`");
}

#[test]
fn a_failure_while_running_exits_with_1() {
    job(SINK).fails(1, "replay job.sql --input events=absent.jsonl").says("absent.jsonl");
}

#[test]
fn errors_in_sql_give_their_place_and_the_likely_name() {
    for (statement, place, words) in [
        ("SELECT id,\n  amout FROM events", "job.sql:4:3:", "did you mean `amount`?"),
        ("SELECT id FROM event", "job.sql:3:16:", "did you mean `events`?"),
        ("SELECT uper(k) FROM events", "job.sql:3:8:", "upper"),
        ("SELECT id FROM events WHERE )", "job.sql:3:29:", "found: )"),
        ("CREATE TABLE t (id BIGNIT) WITH ('connector' = 'stdin')", "job.sql:3:20:", "BIGINT"),
        ("SELECT RANDOM() FROM events", "job.sql:3:8:", "replay"),
        ("SELECT LAG(amount, id) OVER (ORDER BY ts) FROM events", "job.sql:3:8:", "constant"),
    ] {
        job(statement).fails(2, "explain job.sql").says(place).says(words);
    }
}

#[test]
fn unknown_options_and_values_are_refused() {
    let kafka = "'connector' = 'kafka', 'topic' = 't', 'format' = 'json', 'properties.bootstrap.servers' = '${NONE}'";
    for (options, words) in [
        ("'connector' = 'filesytem'", "filesystem"),
        ("'connector' = 'filesystem', 'pth' = 'x', 'format' = 'json'", "did you mean 'path'?"),
        ("'connector' = 'filesystem', 'format' = 'json'", "'path'"),
        ("'connector' = 'filesystem', 'path' = 'x', 'format' = 'xml'", "xml"),
        ("'connector' = 'stdin', 'format' = 'json', 'max-bad-rows' = 'few'", "few"),
        (&format!("{kafka}, 'scan.startup.mod' = 'x'"), "did you mean 'scan.startup.mode'?"),
    ] {
        let folder = Folder::with_job(&format!("CREATE TABLE t (id BIGINT)\nWITH ({options});\nSELECT id FROM t"));
        folder.fails(2, "run job.sql").says("job.sql:").says(words);
    }
}

#[test]
fn a_variable_is_a_value_and_never_sql() {
    for query in ["SELECT id FROM events WHERE k = '${KEY}'", "SELECT id FROM events WHERE k = ${KEY}"] {
        let folder = job(query);
        let printed = |value| folder.start_with(["replay", "job.sql", "--var", value]).exits(0).printed();
        assert_eq!(printed("KEY=it's"), [json!({"id": 2})]);
        assert!(printed("KEY=x' OR 'a' = 'a").is_empty());
        assert!(printed("KEY=${KEY}").is_empty());
        folder.fails(2, "replay job.sql").says("--var KEY=");
    }
}

#[test]
fn a_variable_is_needed_only_by_a_command_that_uses_it() {
    let folder = job(&SINK.replace("declared", "${RESULTS_FOLDER}"));
    folder.succeeds(REPLAY);
    folder.fails(2, "run job.sql").says("RESULTS_FOLDER");
}

#[test]
fn explain_shows_what_is_decoded_and_which_state_has_no_bound() {
    let folder = job("SELECT COUNT(*) OVER (PARTITION BY k ORDER BY ts) AS n FROM events");
    let plan = folder.succeeds("explain job.sql").stdout;
    assert!(plan.contains("decodes k, ts\n") && plan.contains("no bound"), "{plan}");
    assert!(!folder.path("job.state").exists());
}

#[test]
fn the_demo_finds_live_and_replay_identical() {
    let stdout = Folder::new().succeeds("demo --payments 20000").stdout;
    assert!(stdout.contains("identical: 20,000 rows"), "{stdout}");
}

#[test]
fn a_replay_writes_only_under_out() {
    let folder = job(SINK);
    folder.succeeds(REPLAY);
    assert_eq!(folder.lines("out/ids"), [json!({"id": 1}), json!({"id": 2})]);
    assert!(folder.path("out/_SUCCESS").exists());
    assert_eq!(folder.shown(""), ["events.jsonl", "job.sql", "out"].map(|name| folder.path(name)));
}

#[test]
fn overwrite_replaces_only_what_a_replay_wrote() {
    let (folder, overwrite) = (job(SINK), format!("{REPLAY} --overwrite"));
    folder.succeeds(REPLAY);
    folder.write("events.jsonl", "{\"id\": 9}");
    folder.fails(1, REPLAY).says("--overwrite");

    folder.write("out/ids/mine.txt", "");
    folder.fails(1, &overwrite).says("mine.txt");
    assert!(folder.path("out/_SUCCESS").exists());
    assert_eq!(folder.lines("out/ids").len(), 2);

    std::fs::rename(folder.path("out/ids/mine.txt"), folder.path("out/mine.txt")).unwrap();
    folder.succeeds(&overwrite);
    assert_eq!(folder.lines("out/ids"), [json!({"id": 9})]);
    assert!(folder.path("out/mine.txt").exists());
}

#[test]
fn a_replay_refuses_a_folder_of_other_files_even_with_overwrite() {
    let folder = job(SINK);
    folder.write("out/mine.txt", "");
    folder.fails(1, &format!("{REPLAY} --overwrite")).says("no replay wrote");
    assert_eq!(folder.entries("out"), [folder.path("out/mine.txt")]);
}

#[test]
fn a_replay_refuses_to_replace_its_own_input() {
    let folder = job(SINK);
    folder.succeeds(REPLAY);
    folder.fails(2, &format!("{REPLAY} --overwrite --input events=out/ids")).says("inside --out");
    assert_eq!(folder.lines("out/ids").len(), 2);
}

#[test]
fn a_failed_replay_shows_nothing_and_can_be_run_again() {
    let folder = job(SINK);
    folder.write("bad.jsonl", "{\"id\": 1}\n".to_owned() + &"bad\n".repeat(200));
    folder.fails(1, &format!("{REPLAY} --input events=bad.jsonl"));
    assert!(!folder.path("out/_SUCCESS").exists() && folder.shown("out/ids").is_empty());
    folder.succeeds(REPLAY);
    assert_eq!(folder.lines("out/ids").len(), 2);
}

#[test]
fn explain_calls_a_column_by_its_own_name() {
    let folder = Folder::with_job(
        "CREATE TABLE t (k INT, v DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts);
         SELECT SUM(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM t",
    );
    let plan = folder.succeeds("explain job.sql").stdout;
    assert!(plan.contains("keep t.k, t.v, ts"), "{plan}");
}

#[test]
fn an_empty_broker_address_is_refused_and_not_waited_for() {
    let folder = Folder::with_job(
        "CREATE TABLE t (k INT) WITH ('connector' = 'kafka', 'topic' = 't', 'properties.bootstrap.servers' = '${KAFKA}');
         SELECT k FROM t",
    );
    folder.fails(2, "run job.sql --var KAFKA=").says("is empty");
}
