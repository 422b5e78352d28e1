//! Seeded fuzzing of the decoders and framings. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen it.

mod avro;
mod framing;
mod protobuf;

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::options::Options;
use crate::source::Request;

fn seeded(cases: u32) -> Config {
    let (default, is_set) = (Config::default(), |name| std::env::var_os(name).is_some());
    Config {
        cases: if is_set("PROPTEST_CASES") { default.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { default.rng_seed } else { RngSeed::Fixed(1) },
        failure_persistence: None,
        ..default
    }
}

fn request(columns: Fields) -> Request {
    let schema = Arc::new(Schema::new(columns));
    Request {
        options: Options { table: "t".into(), values: Default::default(), variables: Default::default() },
        declared: schema.clone(),
        schema,
        metadata: Vec::new(),
        time: None,
        times: i64::MIN..i64::MAX,
        primary_key: Vec::new(),
        filters: Vec::new(),
    }
}

/// A quarter of them are cut off, or have a byte added, changed or removed.
fn often_damaged(whole: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (whole, 0..16, any::<(Index, u8)>()).prop_map(|(mut bytes, damage, (place, byte))| {
        let place = place.index(bytes.len() + 1);
        match damage {
            0 => bytes.truncate(place),
            1 => bytes.insert(place, byte),
            2 if place < bytes.len() => bytes[place] = byte,
            3 if place < bytes.len() => drop(bytes.remove(place)),
            _ => {}
        }
        bytes
    })
}
