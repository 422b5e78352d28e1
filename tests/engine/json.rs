//! The JSON decoder against serde_json.

use itertools::Itertools;
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use samestream::{Format, Job, ReplayOptions, Settings, Variables};
use serde_json::{Value, json};

use crate::support::{Folder, seeded};

const JOB: &str = "
CREATE TABLE t (id BIGINT, n BIGINT, v DOUBLE, s STRING, b BOOLEAN, list ARRAY<BIGINT>, nested ROW<s STRING, v DOUBLE>)
WITH ('connector' = 'filesystem', 'path' = 'unused', 'format' = 'json', 'max-bad-rows' = '100%');
CREATE TABLE result WITH ('connector' = 'blackhole') AS SELECT * FROM t";

/// The rows that were read, and how many were set aside.
fn decode(lines: &[Vec<u8>]) -> (Vec<Value>, usize) {
    let folder = Folder::new();
    folder.write("in.jsonl", lines.join(&b'\n'));
    let inputs = vec![("t".into(), folder.path("in.jsonl"))];
    let options = ReplayOptions { inputs, format: Format::Json, ..ReplayOptions::into_folder(folder.path("out")) };
    samestream::replay(&Job::plan("job.sql", JOB, Variables::default()).unwrap(), &options, &Settings::default())
        .unwrap();
    (folder.lines("out/result"), folder.lines("out/_rejected").len())
}

fn text() -> impl Strategy<Value = String> {
    let letter = prop_oneof![select(&['a', '"', '\\', '/', '\n', '}', ',', '😀'][..]), any::<char>()];
    vec(letter, 0..20).prop_map(String::from_iter)
}

fn float() -> impl Strategy<Value = f64> {
    use prop::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
    prop_oneof![
        POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO,
        (0..100_000).prop_map(|cents| f64::from(cents) / 100.0)
    ]
}

fn anything() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![any::<Option<bool>>().prop_map_into(), float().prop_map_into(), text().prop_map_into()];
    leaf.prop_recursive(3, 10, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::Array),
            btree_map(text(), inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

/// A record without its id, and how it is spelt.
#[derive(Clone, Debug)]
struct Record {
    fields: Vec<(&'static str, Value)>,
    space: &'static str,
    escapes: bool,
    omits_nulls: bool,
}

fn record() -> impl Strategy<Value = Record> {
    let nested = option::of((option::of(text()), option::of(float())).prop_map(|(s, v)| json!({"s": s, "v": v})));
    let scalars = (any::<Option<i64>>(), option::of(float()), option::of(text()), any::<Option<bool>>());
    let fields = (scalars, option::of(vec(any::<Option<i64>>(), 0..4)), nested, anything()).prop_map(
        |((n, v, s, b), list, nested, unread)| {
            let values = [json!(n), json!(v), json!(s), json!(b), json!(list), json!(nested), unread];
            ["n", "v", "s", "b", "list", "nested", "unread"].into_iter().zip(values).collect_vec()
        },
    );
    // Runs of one order let the decoder guess the next key, and shuffles prove its guesses wrong.
    let fields = fields.boxed();
    (prop_oneof![fields.clone(), fields.prop_shuffle()], select(&["", "", " ", "\t \r"][..]), any::<(bool, bool)>())
        .prop_map(|(fields, space, (escapes, omits_nulls))| Record { fields, space, escapes, omits_nulls })
}

impl Record {
    fn line(&self, id: usize) -> Vec<u8> {
        let space = self.space;
        let fields = self.fields.iter().filter(|(_, value)| !(self.omits_nulls && value.is_null()));
        let fields = fields.map(|(name, value)| format!(",{space}\"{name}\"{space}:{space}{value}{space}")).join("");
        let escape = |letter: char| match letter.is_ascii() || !self.escapes {
            true => letter.to_string(),
            false => letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).join(""),
        };
        format!("{space}{{\"id\":{id}{fields}}}{space}").chars().map(escape).join("").into_bytes()
    }
}

/// What serde_json reads, as text so that floats are compared by their bits.
fn expected(line: &[u8]) -> String {
    let value: Value = serde_json::from_slice(line).unwrap();
    let columns = ["id", "n", "v", "s", "b", "list", "nested"];
    Value::from_iter(columns.map(|name| (name, value[name].clone()))).to_string()
}

fn as_text(row: &Value) -> String {
    expected(row.to_string().as_bytes())
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn valid_records_are_read_as_serde_json_reads_them(records in vec(record(), 1..100)) {
        let lines = records.iter().enumerate().map(|(id, record)| record.line(id)).collect_vec();
        let found = decode(&lines).0.iter().map(as_text).sorted().collect_vec();
        prop_assert_eq!(found, lines.iter().map(|line| expected(line)).sorted().collect_vec());
    }

    #[test]
    fn a_damaged_record_is_read_or_set_aside_and_harms_no_other(
        records in vec((record(), any::<Index>(), 0..4, prop_oneof![select(&b"\"\\{}[],:-.eu0"[..]), 11..=255u8]), 1..100),
    ) {
        let (mut lines, mut whole) = (Vec::new(), Vec::new());
        for (id, (record, place, damage, byte)) in records.iter().enumerate() {
            let mut line = record.line(id);
            whole.push(expected(&line));
            lines.push(line.clone());
            // The opening brace stays, so that no line becomes blank.
            let kept = record.space.len() + 1;
            let place = kept + place.index(line.len() - kept);
            match damage {
                0 => line.truncate(place),
                1 => line.insert(place, *byte),
                2 => line[place] = *byte,
                _ => drop(line.remove(place)),
            }
            lines.push(line);
        }
        let (rows, set_aside) = decode(&lines);
        prop_assert_eq!(rows.len() + set_aside, lines.len());
        let found = rows.iter().map(as_text).collect_vec();
        prop_assert_eq!(whole.iter().find(|row| !found.contains(row)), None);
    }
}
