//! Archives of a real topic, through crashes.

use itertools::Itertools;
use rand::prelude::{RngExt, SeedableRng, StdRng};
use serde_json::json;

use super::{DRAINED, archive_files, archived, set_aside};
use crate::kafka::broker::SHARED;
use crate::support::{Folder, difference};

const ROUNDS: i64 = 3;
const ROUND_ROWS: i64 = 1000;
const POLICIES: [&str; 2] = ["reject", "admit"];

/// One table for each way with late rows. Neither reads `note`, nor `sender` from the key.
fn job(topic: &str, address: &str) -> String {
    let part = |policy| {
        format!(
            "CREATE TABLE to_{policy} (id BIGINT, k BIGINT, v DOUBLE, note INT, sender INT, ts TIMESTAMP(3), own AS ts,
               place BIGINT METADATA FROM 'offset', WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
             WITH ('connector' = 'kafka', 'topic' = '{topic}', 'properties.bootstrap.servers' = '{address}',
               'format' = 'json', 'key.format' = 'json', 'key.fields' = 'sender', 'timestamp-unit' = 's',
               'idle-timeout' = '1 h', 'late-rows' = '{policy}', 'archive' = 'archives/{policy}');
             CREATE TABLE from_{policy} WITH ('connector' = 'filesystem', 'path' = '{policy}') AS
             SELECT id, ts, own, place, SUM(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '1' HOUR PRECEDING) AS total
             FROM to_{policy};"
        )
    };
    POLICIES.map(part).join("\n")
}

#[test]
fn a_replay_gives_what_a_job_gave_through_late_rows_bad_rows_and_crashes() {
    let topic = SHARED.topic("archived", 2);
    let (folder, mut random) = (Folder::with_job(&job(topic.name, &topic.address)), StdRng::seed_from_u64(1));
    for round in 0..ROUNDS {
        let record = |id: i64| {
            let mut row = json!({"id": id, "k": id % 7, "v": random.random_range(0.0..9.0), "note": 1, "ts": id * 60});
            match id % 100 {
                95 => row["ts"] = (id * 60 - 1000).into(),
                96 => row["v"] = "much".into(),
                97 => row["note"] = "none".into(),
                _ => {}
            }
            (id, if id % 100 == 98 { "no JSON" } else { r#"{"sender": 1}"# }, row.to_string())
        };
        let records = (round * ROUND_ROWS..(round + 1) * ROUND_ROWS).map(record).collect_vec();
        topic.send_records(records.iter().map(|(id, key, payload)| {
            let record = topic.record(*id as i32 % 2).key(*key);
            if id % 100 == 99 { record } else { record.payload(payload.as_str()) }
        }));
        let (shown, all) = (archive_files(&folder, "archives/admit").len(), folder.entries("archives/admit"));
        let mut process = folder.start("run job.sql --checkpoint-interval 20ms");
        // It is killed just after a commit, then after it has been verified, then before a commit.
        process.runs_until("it writes its archive", || match round {
            2 => folder.entries("archives/admit").iter().any(|entry| !all.contains(entry)),
            _ => archive_files(&folder, "archives/admit").len() > shown,
        });
        if round == 1 {
            assert_eq!(folder.succeeds("verify job.sql").stdout.matches("identical").count(), 2);
        }
    }
    folder.succeeds(DRAINED);

    folder.succeeds("replay job.sql --out replay");
    let hundreds = (ROUNDS * ROUND_ROWS / 100) as usize;
    for (policy, decision, results) in [("reject", "late", 97), ("admit", "admitted", 98)] {
        let rows = archived(&folder, &format!("archives/{policy}"));
        let position = |row: &serde_json::Value| (row["archive_partition"].as_i64(), row["archive_offset"].as_i64());
        let all = (0..2).map(Some).cartesian_product((0..ROUNDS * ROUND_ROWS / 2).map(Some));
        assert_eq!(rows.iter().map(position).sorted().collect_vec(), all.collect_vec());
        let decisions = rows.iter().counts_by(|row| row["archive_decision"].as_str().unwrap());
        let expected = [("accepted", 97), (decision, 1), ("unreadable", 1), ("tombstone", 1)];
        assert_eq!(decisions, expected.map(|(decision, count)| (decision, count * hundreds)).into());
        for spare in ["note", "sender"] {
            let lacking = rows.iter().filter(|row| row["archive_undecoded"] == json!([spare]) && row[spare].is_null());
            assert_eq!(lacking.count(), hundreds);
        }
        let live = folder.rows(policy);
        assert_eq!(live.len(), results * hundreds);
        assert_eq!(difference(&folder.rows(&format!("replay/from_{policy}")), &live), None);
    }
    assert_eq!(set_aside(&folder, "replay"), set_aside(&folder, "job.state"));
    assert_eq!(
        folder.succeeds("verify job.sql").stdout,
        "from_reject: identical, 2,910 rows\nfrom_admit: identical, 2,940 rows\n"
    );

    folder.succeeds("replay job.sql --include-late --out restated");
    let restated = folder.rows("restated/from_reject");
    assert_eq!(restated.len(), 98 * hundreds);
    assert!(restated.iter().all(|row| row[1] == row[2]));
    assert_eq!(difference(&folder.rows("restated/from_admit"), &restated), None);
}
