//! Binary records, each after its length as a varint.

use std::ops::Range;

use anyhow::{Result, bail};

use crate::blocks::{Framing, Split};

pub struct Delimited;

/// The whole records at the start.
fn records(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut rest = bytes;
    std::iter::from_fn(move || {
        let length = prost::decode_length_delimiter(&mut rest).ok()?;
        let start = bytes.len() - rest.len();
        rest = rest.get(length..)?;
        Some(start..start + length)
    })
}

impl Framing for Delimited {
    fn whole(&self, bytes: &[u8]) -> usize {
        records(bytes).last().map_or(0, |last| last.end)
    }

    fn split(&self, bytes: &[u8]) -> Split {
        records(bytes).zip(0..).collect()
    }

    fn check_last(&self, _: &[u8]) -> Result<()> {
        bail!("it ends within a record; does each have its length before it, as `writeDelimitedTo` gives?")
    }

    fn lines(&self, bytes: &[u8]) -> u64 {
        records(bytes).count() as u64
    }
}
