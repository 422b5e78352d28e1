//! From a request's JSON to a row of its table, by the rules for the table's own records.

use anyhow::{Result, bail};
use arrow::array::RecordBatch;
use samestream_connectors::JsonDecoder;
use samestream_connectors::source::{Chunk, Records};
use samestream_operators::time::{END, Time, Times};

use super::Refusal;
use crate::graph::{Job, SourcePlan};
use crate::runtime::intake::{check, time_text};

pub struct Events {
    /// Its place in the job.
    pub(super) source: usize,
    pub table: SourcePlan,
    decoder: JsonDecoder,
}

struct Requested;

impl Records for Requested {
    fn position(&self, _: usize) -> String {
        "the request".into()
    }
}

impl Events {
    pub(super) fn of(job: &Job, source: usize) -> Result<Self> {
        let table = job.sources[source].clone();
        Ok(Self { source, decoder: JsonDecoder::new(&table.request, table.request.schema.fields().len())?, table })
    }

    /// One row, as the table would deliver it.
    pub(super) fn decode(&self, text: &[u8]) -> Result<RecordBatch> {
        let (rows, faults) = self.decoder.decode_one(&self.table.request.schema, text)?;
        let has_nulls = rows.columns().iter().any(|column| column.null_count() > 0);
        if let Some((field, given)) = has_nulls.then(|| self.decoder.misspelt(text)).flatten() {
            let remedy = format!("If they are different fields, give `{field}` as null");
            bail!(Refusal::Malformed(format!("the event has `{given}` but no `{field}`. {remedy}")));
        }
        let chunk = Chunk { partition: 0, rows, faults, received_ms: None, records: Box::new(Requested) };
        let checked = check(&self.table, chunk, 0, None)?;
        if let Some((_, reject)) = checked.unreadable.first() {
            bail!(Refusal::Malformed(format!("the event is no row of `{}`: {}", self.table.name, reject.reason())));
        }
        Ok(checked.batch)
    }

    /// The state has moved on from the times before the watermark.
    pub(super) fn check_time(&self, event: &RecordBatch, watermark: Time) -> Result<(), Refusal> {
        let times = self.table.timing.map(|timing| Times::of(event.column(timing.column)));
        let Some(time) = times.iter().flat_map(Times::iter).find(|&time| time < watermark) else { return Ok(()) };
        Err(Refusal::Late(match watermark {
            END => format!("the event is late: `{}` has ended", self.table.name),
            _ => format!(
                "the event is late: its time {} is before the watermark {}",
                time_text(time),
                time_text(watermark)
            ),
        }))
    }
}
