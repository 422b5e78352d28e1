//! What `verify` found, and how it says so.

use std::fmt::{self, Display, Formatter};

use indicatif::HumanCount;

use crate::runtime::Progress;

/// Whether a replay gave what the live job did. It prints as `samestream verify` does.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// In the job's order.
    pub sinks: Vec<SinkVerdict>,
    /// Of the replay.
    pub progress: Progress,
}

/// The same for one sink.
#[derive(Clone, Debug)]
pub struct SinkVerdict {
    /// The sink's.
    pub name: String,
    /// The two sides have the same rows, bit for bit.
    pub is_identical: bool,
    /// For a result that updates, these count the rows of its table.
    pub live_rows: u64,
    /// Counted in the same way.
    pub replayed_rows: u64,
    /// The first few, by time.
    pub differences: Vec<String>,
    /// The likely reasons for a difference.
    pub causes: Vec<String>,
}

impl SinkVerdict {
    pub(super) fn new(name: &str, rows: [i64; 2], is_identical: bool) -> Self {
        let [live_rows, replayed_rows] = rows.map(|rows| rows.max(0) as u64);
        let (differences, causes) = Default::default();
        Self { name: name.to_owned(), is_identical, live_rows, replayed_rows, differences, causes }
    }
}

impl Verdict {
    /// Whether every sink is.
    pub fn is_identical(&self) -> bool {
        self.sinks.iter().all(|sink| sink.is_identical)
    }
}

impl Display for Verdict {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for sink in &self.sinks {
            let (name, live, replayed) = (&sink.name, HumanCount(sink.live_rows), HumanCount(sink.replayed_rows));
            let rows = if sink.live_rows == 1 { "row" } else { "rows" };
            if sink.is_identical {
                writeln!(out, "{name}: identical, {live} {rows}")?;
            } else {
                writeln!(out, "{name}: DIFFERENT, {live} {rows} live and {replayed} replayed")?;
            }
            sink.differences.iter().try_for_each(|difference| writeln!(out, "  {difference}"))?;
            sink.causes.iter().try_for_each(|cause| writeln!(out, "  likely cause: {cause}"))?;
        }
        Ok(())
    }
}
