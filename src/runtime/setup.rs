//! Opens a job's declared sinks.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use samestream_connectors::files::Format;
use samestream_connectors::sink::{Blackhole, FileSink, Print, Publish, Publishing, Sink, SinkKind};
use samestream_connectors::source::Signals;

use super::budget::Budget;
use super::host::Host;
use super::outlet::Outlet;
use super::outputs::{Output, Outputs};
use super::rejects;
use crate::graph::{Job, SinkPlan};

pub struct Setup<'a> {
    /// Marks files and transactions as this job's.
    pub writer: u64,
    pub host: &'a dyn Host,
    pub budget: &'a Budget,
    pub scratch: &'a Path,
    pub signals: &'a Arc<Signals>,
    pub abandoned: &'a Arc<AtomicBool>,
}

type Opened = (Box<dyn Sink>, Option<Box<dyn Publish>>);

impl Setup<'_> {
    /// Also returns the other halves of the sinks that publish.
    pub fn open(&self, job: &Job, rejected: &Path) -> Result<(Outputs, Vec<Outlet>)> {
        let (mut sinks, mut outlets) = (Vec::new(), Vec::new());
        for (place, plan) in job.sinks.iter().enumerate() {
            let (sink, publish) = self.open_sink(plan).with_context(|| format!("sink `{}`", plan.name))?;
            sinks.push(Output::new(&plan.name, sink));
            outlets.extend(publish.map(|publish| Outlet::new(plan.name.clone(), place, publish)));
        }
        let rejected = FileSink::open(rejected, Format::Json, rejects::SCHEMA.clone(), self.writer, 0)?;
        Ok((Outputs::new(sinks, Box::new(rejected)), outlets))
    }

    fn open_sink(&self, plan: &SinkPlan) -> Result<Opened> {
        let Some((kind, options)) = &plan.target else { return Ok((Box::new(Print::default()), None)) };
        let Self { writer, scratch, signals, abandoned, .. } = *self;
        let (schema, memory_bytes) = (&plan.schema, self.budget.sink_bytes);
        let publishing =
            Publishing { options, schema, key: &plan.key, writer, memory_bytes, scratch, signals, abandoned };
        Ok(match kind {
            SinkKind::Files(format) => {
                let files = FileSink::open(
                    Path::new(&options.required("path")?),
                    *format,
                    schema.clone(),
                    writer,
                    memory_bytes,
                )?;
                (Box::new(files.create_folder()?), None)
            }
            SinkKind::Kafka | SinkKind::UpsertKafka | SinkKind::Redis => {
                (publishing.packer(*kind)?, Some(self.host.connect(*kind, &publishing)?))
            }
            SinkKind::Blackhole => (Box::new(Blackhole), None),
            SinkKind::Print => (Box::new(Print::default()), None),
        })
    }
}
