//! What a job tells those who operate it: `status`, `explain --analyze`, the log and `_rejected/`.

mod checks;
mod status;

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::Folder;

/// `elements` follow the table's columns.
fn job(settings: &str, elements: &str, query: &str, rows: impl IntoIterator<Item = Value>) -> Folder {
    let folder = Folder::with_job(&format!(
        "{settings}CREATE TABLE events (id BIGINT, k STRING, amount DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts {elements})
         WITH ('connector' = 'filesystem', 'path' = 'events.jsonl', 'format' = 'json', 'timestamp-unit' = 's');\n{query}"
    ));
    folder.write("events.jsonl", rows.into_iter().map(|row| format!("{row}\n")).collect::<String>());
    folder
}

#[test]
fn analyze_counts_each_steps_rows_finds_the_hot_key_and_writes_nothing() {
    let key = |id: i64| if id % 4 == 0 { "hot".to_owned() } else { format!("cold {}", id % 1000) };
    let folder = job(
        "",
        "",
        "CREATE TABLE counts WITH ('connector' = 'filesystem', 'path' = 'counts') AS
         SELECT COUNT(*) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '1' HOUR PRECEDING) AS n FROM events WHERE id < 8000",
        (0..10_000).map(|id| json!({"id": id, "k": key(id), "ts": id})),
    );
    let text = folder.succeeds("explain job.sql --analyze --input events=events.jsonl").stdout;
    for words in [
        "= 10,000 rows, 0 set aside",
        "= 10,000 rows in, 8,000 out",
        "over by events.k",
        "state: each key's rows, for 1 h",
        "= memory up to",
        "hottest keys hot (25%)",
        "= 8,000 rows\n",
    ] {
        assert!(text.contains(words), "`{words}` is not in:\n{text}");
    }
    assert!(!text.contains("up to 0 B"), "{text}");
    let plan: String = text.split_inclusive('\n').filter(|line| !line.starts_with("    = ")).collect();
    assert_eq!(plan, folder.succeeds("explain job.sql").stdout);
    assert_eq!(folder.entries(""), ["events.jsonl", "job.sql"].map(|name| folder.path(name)));
}

#[test]
fn a_json_log_is_json_to_its_last_line() {
    let folder = job("", "", "SELECT id FROM events", [json!({"id": 1}), json!({"id": "one"})]);
    let last =
        |log: &str| log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect::<Vec<_>>().pop();
    let summary = last(&folder.succeeds("run job.sql --listen 0 --log-format json").stderr).unwrap();
    assert_eq!([&summary["level"], &summary["rows_in"], &summary["set_aside"]], [&json!("INFO"), &json!(2), &json!(1)]);

    let failure = last(&folder.fails(2, "run absent.sql --log-format json").stderr).unwrap();
    assert_eq!(failure["level"], "ERROR");
    assert!(failure["message"].as_str().unwrap().contains("absent.sql"));
    assert_eq!(folder.succeeds("replay job.sql --log-format json --log-level warn").stderr, "");
}

#[test]
fn without_payloads_no_value_of_a_bad_row_is_kept_or_logged() {
    let rows = [json!({"k": "1"}), json!({"k": "secret"}), json!({"k": "2", "amount": "secret"})];
    let folder = job("SET 'rejected.payload' = 'false';", "", "SELECT CAST(k AS INT) AS n, amount FROM events", rows);
    for (command, rejected) in [("run job.sql", "job.state/_rejected"), ("replay job.sql --out out", "out/_rejected")] {
        assert!(!folder.succeeds(command).says("2 set aside").stderr.contains("secret"));
        let lines = folder.lines(rejected);
        assert!(lines.len() == 2 && lines.iter().all(|line| line["payload"].is_null() && line["position"].is_string()));
        assert!(!json!(lines).to_string().contains("secret"), "{lines:?}");
    }
    assert!(!folder.succeeds("status job.sql --json").stdout.contains("secret"));
}

#[test]
fn rejected_rows_are_kept_for_their_retention_and_by_default_for_ever() {
    for (setting, kept) in [("", 1), ("SET 'rejected.retention' = '3 d';", 1), ("SET 'rejected.retention' = '1 d';", 0)]
    {
        let folder = job(setting, "", "SELECT id FROM events", [json!({"id": 1}), json!({"id": "one"})]);
        folder.succeeds("run job.sql");
        folder.write("job.state/_rejected/mine.txt", "");
        for path in folder.entries("job.state/_rejected") {
            File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_hours(48)).unwrap();
        }
        folder.succeeds("run job.sql");
        assert_eq!(folder.lines("job.state/_rejected").len(), kept, "{setting}");
        assert!(folder.path("job.state/_rejected/mine.txt").exists());
    }
    job("SET 'rejected.retention' = 'long';", "", "SELECT 1", []).fails(2, "explain job.sql").says("job.sql:1:5:");
    job("SET 'rejected.payloads' = 'false';", "", "SELECT 1", [])
        .fails(2, "explain job.sql")
        .says("`rejected.payload`?");
}

#[test]
fn bash_completes_commands_and_options() {
    let folder = Folder::new();
    folder.write("completions", folder.succeeds("completions bash").stdout);
    let script = "source completions; COMP_WORDS=(samestream explain --an); COMP_CWORD=2
                  _samestream samestream --an explain; echo ${COMPREPLY[@]}";
    let output = std::process::Command::new("bash").args(["-c", script]).current_dir(folder.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--analyze\n");
}
