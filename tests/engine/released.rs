//! What each release left on disk, in `tests/fixtures`, opens whole in this version.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::sinks::redis::Redis;
use crate::support::{Folder, difference};

fn copy(from: &Path, into: &Folder, name: &Path) {
    if from.is_file() {
        return into.write(name.to_str().unwrap(), std::fs::read(from).unwrap());
    }
    // In order, since a watched folder is read oldest first.
    for entry in from.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).sorted() {
        copy(&from.join(&entry), into, &name.join(&entry));
    }
}

/// A copy of each release's folder, with the rest of the input added.
fn releases() -> Vec<Folder> {
    let all = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap();
    let releases = all.map(|entry| entry.unwrap().path()).filter(|path| path.join("live.sql").exists());
    let copied = |release: PathBuf| {
        let folder = Folder::new();
        copy(&release, &folder, Path::new(""));
        copy(&release.join("rest.jsonl"), &folder, Path::new("in/rest.jsonl"));
        folder
    };
    let folders = releases.map(copied).collect_vec();
    assert!(!folders.is_empty());
    folders
}

/// The checkpoint's fingerprints cover the rows of the release and of this version together.
#[track_caller]
fn verifies(folder: &Folder, arguments: &str) {
    let verdict = folder.succeeds(&format!("verify {arguments}")).stdout;
    assert!(verdict.contains("identical") && !verdict.contains(" 0 rows"), "{verdict}");
}

#[test]
fn a_killed_job_resumes_from_its_checkpoint_and_journal_and_adds_to_its_archive() {
    for folder in releases() {
        let redis = Redis::new();
        let job = format!("live.sql --state live --var HERE=. --var REDIS={}", redis.url());
        folder.succeeds(&format!("run {job} --until drained"));
        verifies(&folder, &job);
        let set_aside = folder.lines("live/_rejected").into_iter().filter(|row| row["table"] == "events");
        let late = set_aside.counts_by(|row| row["reason"].to_string().contains("late"));
        assert_eq!(late, [(true, 1), (false, 4)].into());

        folder.succeeds("replay live.sql --var HERE=. --out archived");
        assert_eq!(difference(&folder.rows("out/nested"), &folder.rows("archived/nested")), None);
        folder.succeeds("replay live.sql --var HERE=. --format json --out restated --include-late");
        folder.succeeds("replay live.sql --format json --out clean --input events=in");
        for sink in folder.shown("clean").iter().map(|path| path.file_name().unwrap().display()) {
            assert_eq!(folder.lines(&format!("restated/{sink}")), folder.lines(&format!("clean/{sink}")), "{sink}");
        }
    }
}

#[test]
fn a_job_that_waits_for_the_end_of_its_input_resumes_from_its_checkpoint() {
    for folder in releases() {
        let mut run = folder.start("run final.sql --state final --var HERE=.");
        run.feed(&std::fs::read_to_string(folder.path("rest.jsonl")).unwrap());
        run.exits(0);
        verifies(&folder, "final.sql --state final --var HERE=. --input events=in");
    }
}

#[test]
fn a_killed_job_can_be_edited_and_keeps_the_steps_that_have_state() {
    for folder in releases() {
        let (redis, sql) = (Redis::new(), std::fs::read_to_string(folder.path("live.sql")).unwrap());
        let renamed = sql
            .replace("TABLE sliding ", "TABLE renamed ")
            .replace("COUNT(*) AS n, SUM(wide)", "MAX(id) AS n, SUM(wide)");
        folder.write("live.sql", renamed);
        let job = format!("live.sql --state live --var HERE=. --var REDIS={}", redis.url());
        let explained = folder.succeeds(&format!("explain {job}")).stdout;
        let count = |words: &str| explained.matches(words).count();
        assert_eq!(
            [count("rebuilt  #"), count("dropped  a step"), count("new      sink renamed")],
            [1; 3],
            "{explained}"
        );
        folder.succeeds(&format!("run {job} --until drained"));
        verifies(&folder, &job);
    }
}
