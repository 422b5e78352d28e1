//! Where a step's results go: the job's sinks, and the one for rows set aside.

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use rayon::prelude::*;
use samestream_connectors::sink::{Extent, Messages, Occasion, Seal, Sink};

use super::journal::Step;
use super::meter::Recent;
use super::period::Selection;
use super::publisher::{Parcel, Publisher};
use super::rejects::{self, Reject};
use super::tally::Tally;
use crate::graph::Job;

/// What one turn of the operators gave.
pub struct Computed {
    /// For each sink, and then the rows set aside.
    pub results: Vec<Vec<RecordBatch>>,
    pub step: Option<Step>,
    /// It left no backlog.
    pub settled: bool,
}

pub struct Output {
    pub name: String,
    sink: Box<dyn Sink>,
    /// How many it was given in this run.
    pub rows: u64,
    /// Of all that it was ever given, where that is kept.
    pub tally: Option<Tally>,
    pub recent: Recent,
    selection: Option<Selection>,
}

impl Output {
    pub fn new(name: &str, sink: Box<dyn Sink>) -> Self {
        Self { name: name.to_owned(), sink, rows: 0, tally: None, recent: Recent::default(), selection: None }
    }

    pub fn tallied_from(self, tally: Tally) -> Self {
        Self { tally: Some(tally), ..self }
    }

    pub fn selecting(self, selection: Option<Selection>) -> Self {
        Self { selection, ..self }
    }

    pub fn extent(&self) -> Result<Option<Extent>> {
        self.sink.extent()
    }

    fn write(&mut self, mut batches: Vec<RecordBatch>) -> Result<()> {
        if let Some(selection) = &self.selection {
            batches = batches.par_iter().map(|batch| selection.apply(batch)).collect::<Result<_>>()?;
            batches.retain(|batch| batch.num_rows() > 0);
        }
        self.tally.iter_mut().try_for_each(|tally| tally.add(&batches))?;
        self.rows += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        self.recent.add(&batches);
        self.sink.write(batches)
    }
}

pub struct Outputs {
    pub sinks: Vec<Output>,
    pub rejected: Output,
    omits_payloads: bool,
    /// The logs of scores, which fetch their own rows.
    pub answers: Vec<Box<dyn Sink>>,
    /// Present if a sink shows results between checkpoints.
    pub publisher: Option<Publisher>,
}

impl Outputs {
    pub fn new(job: &Job, sinks: Vec<Output>, rejected: Box<dyn Sink>) -> Self {
        let rejected = Output::new(rejects::FOLDER, rejected);
        Self { sinks, rejected, omits_payloads: job.rejects.omits_payloads, answers: Vec::new(), publisher: None }
    }

    /// Returns what each sink has for the publisher.
    pub fn pack(&mut self, mut results: Vec<Vec<RecordBatch>>) -> Result<Vec<Vec<Messages>>> {
        let mut set_aside = results.pop().unwrap_or_default();
        let write = |(output, batches): (&mut Output, _)| {
            output.write(batches).with_context(|| format!("sink `{}`", output.name))
        };
        self.sinks.par_iter_mut().zip(results).try_for_each(write)?;
        let mut messages = Vec::new();
        for output in &mut self.sinks {
            let packed = output.sink.take_packed();
            output.rows -= packed.refused.len() as u64;
            let refused = packed.refused.into_iter().map(|(row, reason)| Reject::result(&output.name, &row, reason));
            set_aside.extend(rejects::batches(&refused.collect::<Result<Vec<_>>>()?)?);
            messages.push(packed.messages);
        }
        if self.omits_payloads {
            set_aside = set_aside.iter().map(rejects::without_payloads).collect::<Result<_>>()?;
        }
        self.rejected.write(set_aside)?;
        Ok(messages)
    }

    pub fn write(&mut self, computed: Option<Computed>) -> Result<()> {
        self.answers.iter_mut().try_for_each(|log| log.write(Vec::new()))?;
        let Some(Computed { results, step, settled }) = computed else {
            return self.publisher.as_mut().map_or(Ok(()), Publisher::check);
        };
        let messages = self.pack(results)?;
        self.publisher.as_mut().map_or(Ok(()), |publisher| publisher.push(Parcel { messages, step, settled }))
    }

    pub fn want_checkpoint(&self, now_ms: i64) -> bool {
        let sinks = self.sinks.iter().chain([&self.rejected]).map(|output| &output.sink);
        sinks.chain(&self.answers).any(|sink| sink.wants_checkpoint(now_ms))
    }

    /// Ends the output that a checkpoint covers.
    pub fn seal(&mut self, occasion: Occasion) -> Result<Vec<Seal>> {
        let sealed = self.sinks.par_iter_mut().map(|output| output.sink.seal(occasion)).collect::<Result<Vec<_>>>()?;
        // With no rows set aside, there is no need for an empty file.
        let occasion = Occasion { finished: false, ..occasion };
        let logs = self.answers.iter_mut().chain([&mut self.rejected.sink]).map(|log| log.seal(occasion));
        Ok(sealed.into_iter().chain(logs.collect::<Result<Vec<_>>>()?).flatten().collect())
    }
}
