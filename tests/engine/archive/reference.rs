//! Reference tables: each row is joined to the contents that it saw, live, after crashes and in a replay.

use itertools::Itertools;
use rand::prelude::{RngExt, SeedableRng, StdRng};
use serde_json::{Value, json};

use super::{ARCHIVED, CAUGHT_UP, DRAINED, events, send, table};
use crate::s3::S3;
use crate::sinks::redis::Redis;
use crate::support::Folder;

const REFRESHED: &str = ", 'refresh-interval' = '20 ms'";
const LEFT: &str = "SELECT e.id, e.ts, n.name FROM events e LEFT JOIN names n ON e.id % 3 = n.k";

fn tables(archive: &str, refresh: &str) -> String {
    let names = "CREATE TABLE names (k BIGINT, name STRING) WITH ('connector' = 'filesystem', 'path' = 'names.csv'";
    format!("{} {names} {refresh});", table(archive))
}

fn sink(name: &str, query: &str) -> String {
    format!("CREATE TABLE {name} WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'json') AS {query};")
}

fn name_them(folder: &Folder, text: &str) {
    folder.write(".names", text);
    std::fs::rename(folder.path(".names"), folder.path("names.csv")).unwrap();
}

fn pairs(rows: Vec<Value>) -> Vec<(i64, Option<String>)> {
    rows.iter().map(|row| (row["id"].as_i64().unwrap(), row["name"].as_str().map(str::to_owned))).sorted().collect()
}

/// The names of the ids that are multiples of three.
fn names(rows: Vec<Value>) -> String {
    pairs(rows).into_iter().filter(|(id, _)| id % 3 == 0).map(|(_, name)| name.unwrap_or("-".into())).join("")
}

#[test]
fn every_kind_of_join_uses_the_version_of_its_rows_time() {
    let queries = [
        ("outer_join", LEFT),
        (
            "inner_join",
            "SELECT id, name FROM (SELECT * FROM names WHERE name <> 'b') n JOIN events e ON e.id % 3 = n.k",
        ),
        ("tested", "SELECT id, name FROM events e LEFT JOIN names n ON e.id % 3 = n.k AND e.v % 4 > LENGTH(n.name)"),
        ("absent", "SELECT id FROM events e WHERE NOT EXISTS (SELECT 1 FROM names n WHERE n.k = e.id % 3)"),
    ];
    let sinks: String = queries.iter().map(|(name, query)| sink(name, query)).collect();
    let (folder, mut random) = (Folder::with_job(&(tables(ARCHIVED, REFRESHED) + &sinks)), StdRng::seed_from_u64(1));
    let mut versions = Vec::new();
    for round in 0..5 {
        let row = |_| (random.random_range(0..3), ["a", "b", "cc"][random.random_range(0..3)]);
        let rows = (0..[3, 5, 0, 2, 4][round as usize]).map(row).collect_vec();
        name_them(&folder, &format!("k,name\n{}", rows.iter().map(|(k, name)| format!("{k},{name}\n")).join("")));
        send(&folder, &format!("{round}.jsonl"), events(round * 20 + 1..=round * 20 + 20));
        folder.succeeds(if round < 4 { CAUGHT_UP } else { DRAINED });
        folder.succeeds("verify job.sql");
        // The watermark is five seconds behind the round before.
        versions.push((round * 20 - 5, rows));
    }
    let expected = |keeps_unmatched: bool, matches: &dyn Fn(i64, &str) -> bool| {
        let results = |id: i64| {
            let rows = &versions.iter().rfind(|(since, _)| *since <= id).unwrap().1;
            let found = rows.iter().filter(|(k, name)| *k == id % 3 && matches(id, name));
            found
                .map(|(_, name)| (id, Some(name.to_string())))
                .pad_using(keeps_unmatched.into(), |_| (id, None))
                .collect_vec()
        };
        (1..=100).flat_map(results).sorted().collect_vec()
    };
    let all = expected(true, &|_, _| true);
    let absent = all.iter().filter(|(_, name)| name.is_none()).cloned().collect_vec();
    let tested = expected(true, &|id, name| id % 4 > name.len() as i64);
    std::fs::remove_file(folder.path("names.csv")).unwrap();
    folder.succeeds("replay job.sql --format json --out out");
    for ((name, _), expected) in
        queries.iter().zip([all.clone(), expected(false, &|_, name| name != "b"), tested, absent])
    {
        assert_eq!(pairs(folder.lines(name)), expected, "{name}");
        assert_eq!(pairs(folder.lines(&format!("out/{name}"))), expected, "{name}");
    }

    folder.write("period.sql", tables(ARCHIVED, REFRESHED) + LEFT);
    let period = folder.succeeds("replay period.sql --from 1970-01-01T00:00:56 --to 1970-01-01T00:01:15");
    let within = all.into_iter().filter(|(id, _)| (56..75).contains(id)).collect_vec();
    assert_eq!(pairs(period.says("from names: 2 rows").printed()), within);
    folder.write("other.csv", "k,name\n0,z\n");
    assert_eq!(names(folder.succeeds("replay period.sql --input names=other.csv").printed()), "z".repeat(33));
    assert!(folder.fails(3, "verify job.sql --input names=other.csv").stdout.contains("another reference table"));
}

#[test]
fn a_version_that_only_the_journal_has_keeps_its_time_and_a_bad_one_is_passed_over() {
    let redis = &mut Redis::new();
    let sql = tables(", 'archive' = 's3://test/refreshed/archive'", REFRESHED) + &sink("files", LEFT);
    let folder = Folder::with_job(&(sql + &redis.sink("id", "", LEFT)));
    let command = |command: &str| S3.with(&format!("{command} --state s3://test/refreshed/state"));
    name_them(&folder, "k,name\n0,a\nx,unreadable\n");
    send(&folder, "1.jsonl", events(1..=20));
    let mut process = folder.start(&command("run job.sql --checkpoint-interval 1h"));
    process.runs_until("it has joined the first rows", || redis.hashes().len() == 14);
    name_them(&folder, "key,name\n0,x\n");
    process.runs_until_it_says("table `names` stays as it was: no file has a column `k`");
    name_them(&folder, "k,name\n0,b\n");
    process.runs_until_it_says("table `names` has changed, for rows from 1970-01-01 00:00:15");
    send(&folder, "2.jsonl", events(21..=40));
    process.runs_until("it has joined more", || redis.hashes().len() == 34);
    drop(process);

    name_them(&folder, "k,name\n0,c\n");
    folder.succeeds(&command(DRAINED)).says("names.csv:3").says(" 1 set aside");
    assert_eq!(names(folder.lines("files")), "aaaabbbbbbbcc");
    let in_redis = redis
        .hashes()
        .into_values()
        .map(|hash| json!({"id": hash["id"].parse::<i64>().unwrap(), "name": hash.get("name")}));
    assert_eq!(pairs(in_redis.collect()), pairs(folder.lines("files")));
    folder.succeeds(&command("verify job.sql"));
    folder.succeeds(&S3.with("replay job.sql --format json --out out"));
    assert_eq!(folder.lines("out/files"), folder.lines("files"));
}

#[test]
fn an_edit_is_warmed_from_the_versions_that_the_job_saw() {
    const COUNTS: &str = "SELECT id, COUNT(*) OVER (PARTITION BY name ORDER BY ts) AS n FROM";
    for (refresh, expected) in [(REFRESHED, "aaaabbbbbbbcccccccc"), ("", "aaaaaaaaaaaaaaaaaaa")] {
        let sql = tables(ARCHIVED, refresh) + &sink("result", LEFT);
        let folder = Folder::with_job(&sql);
        for (round, name) in (0..).zip(["a", "b", "c"]) {
            name_them(&folder, &format!("k,name\n0,{name}\n"));
            send(&folder, &format!("{round}.jsonl"), events(round * 20 + 1..=(round * 20 + 20).min(57)));
            if round == 2 {
                folder.write(
                    "job.sql",
                    tables(ARCHIVED, if refresh.is_empty() { REFRESHED } else { "" }) + &sink("result", LEFT),
                );
                folder.fails(1, DRAINED).says("give the table a new name");
                folder.write("job.sql", sql.clone() + &sink("counts", &format!("{COUNTS} ({LEFT})")));
            }
            folder.succeeds(if round < 2 { CAUGHT_UP } else { DRAINED });
        }
        folder.succeeds("verify job.sql");
        folder.succeeds("replay job.sql --format json --out out").says("table `names` is read as the job saw it");
        assert_eq!([names(folder.lines("result")), names(folder.lines("out/result"))], [expected; 2]);

        std::fs::write(&folder.shown("archive/_reference/names/files")[0], "k,name\n0,z\n").unwrap();
        folder.fails(1, "replay job.sql --out damaged").says("the copy of names.csv: its checksum does not match");
    }
}

#[test]
fn what_could_not_follow_the_versions_is_refused() {
    let misuses = [
        "SELECT * FROM names",
        "SELECT id FROM events e FULL JOIN names n ON e.id = n.k",
        "SELECT id FROM names n LEFT JOIN events e ON e.id = n.k",
        "SELECT id FROM events e JOIN (SELECT k, COUNT(*) AS n FROM names GROUP BY k) n ON e.id = n.k",
        "SELECT * FROM (SELECT v, COUNT(*) AS n FROM events GROUP BY v) e JOIN names n ON e.v = n.k",
    ];
    for query in misuses {
        Folder::with_job(&(tables("", REFRESHED) + query))
            .fails(2, "explain job.sql")
            .says("can only be joined to rows");
    }
    Folder::with_job(&(table(REFRESHED) + "SELECT * FROM events"))
        .fails(2, "explain job.sql")
        .says("is for a reference table");
}
