//! Windows across changes of the clock, and the windows that are refused.

use itertools::Itertools;
use samestream::{Job, Variables};

use crate::support::Folder;

const TABLE: &str = "CREATE TABLE t (k STRING, ts TIMESTAMP(3), other TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json');";

/// The length in minutes and the count of each window, in order, of a row every half hour for three days.
fn in_berlin(first: &str, window: &str) -> Vec<(i64, i64)> {
    let folder = Folder::with_job(&format!(
        "SET 'table.local-time-zone' = 'Europe/Berlin'; {TABLE}
         CREATE TABLE r WITH ('connector' = 'blackhole') AS
         SELECT window_end, window_start, COUNT(*) AS n FROM {window} GROUP BY window_start, window_end"
    ));
    let first = chrono::DateTime::parse_from_rfc3339(first).unwrap();
    let line =
        |halves: i64| format!(r#"{{"ts": "{}"}}"#, (first + chrono::Duration::minutes(30 * halves)).to_rfc3339());
    folder.write("in.jsonl", (0..3 * 48).map(line).join("\n"));
    folder.succeeds("replay job.sql --out out");
    let numbers = folder.rows("out/r").into_iter().map(|row| [0, 1, 2].map(|column| row[column].as_int().unwrap()));
    numbers.map(|[end, start, rows]| ((end - start) / 60_000, rows)).collect()
}

const SPRING: &str = "2025-03-29T00:00:00+01:00";
const AUTUMN: &str = "2025-10-25T00:00:00+02:00";

#[test]
fn days_follow_the_local_clock() {
    let days = "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)";
    assert_eq!(in_berlin(SPRING, days), [(1440, 48), (1380, 46), (1440, 48), (1440, 2)]);
    assert_eq!(in_berlin(AUTUMN, days), [(1440, 48), (1500, 50), (1440, 46)]);
    let pairs = "HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY, INTERVAL '2' DAY)";
    assert_eq!(in_berlin(AUTUMN, pairs), [(2880, 48), (2940, 98), (2940, 96), (2880, 46)]);
}

#[test]
fn hours_keep_their_length() {
    for first in [SPRING, AUTUMN] {
        assert_eq!(in_berlin(first, "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)"), [(60, 2); 72]);
        let hops = in_berlin(first, "HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR, INTERVAL '3' HOUR)");
        assert_eq!(hops[2..72], [(180, 6); 70]);
    }
}

#[test]
fn a_skipped_hour_repeats_no_window() {
    let windows = in_berlin(SPRING, "CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' MINUTE, INTERVAL '1' DAY)");
    let day = |halves| (1..=halves).map(|taken| (30 * taken, taken));
    assert_eq!(windows[..48 + 46 + 48], day(48).chain(day(46)).chain(day(48)).collect_vec());
}

#[test]
fn a_row_in_many_windows_is_in_all_of_them() {
    let windows = in_berlin(SPRING, "HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' MINUTE, INTERVAL '10' DAY)");
    assert_eq!(windows.iter().map(|(_, rows)| rows).sum::<i64>(), 3 * 48 * 1440);
}

#[test]
fn wrong_windows_are_refused() {
    let second = "INTERVAL '1' SECOND";
    for (query, message) in [
        (format!("* FROM HOP(TABLE t, DESCRIPTOR(ts), {second})"), "slide, size [, offset]"),
        (format!("* FROM HOP(TABLE t PARTITION BY k, DESCRIPTOR(ts), {second}, {second})"), "write HOP("),
        (format!("* FROM SESSION(TABLE t, DESCRIPTOR(other), {second})"), "must be on the event time"),
        (format!("* FROM CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '2' SECOND, {second})"), "whole number of steps"),
        (format!("* FROM HOP(TABLE t, DESCRIPTOR(ts), {second}, INTERVAL '2' DAY)"), "at most 100000 windows"),
        (format!("* FROM HOP(TABLE t, DESCRIPTOR(ts), {second}, INTERVAL '1' DAY)"), "86400 times"),
        ("* FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MONTH)".into(), "no fixed length"),
        ("* FROM SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '0' SECOND)".into(), "longer than zero"),
        (format!("TUMBLE_END(ts, {second}) FROM t"), "beside a GROUP BY"),
        (format!("COUNT(*) FROM t GROUP BY TUMBLE(other, {second})"), "must be on the event time"),
    ] {
        let error = Job::plan("job.sql", &format!("{TABLE}\nSELECT {query}"), Variables::default()).err();
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(message)), "{query}: {error:?}");
    }
}
