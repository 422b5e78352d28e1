//! Opens a job's declared sinks and archives.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use object_store::path::Path as ObjectPath;
use samestream_connectors::options::Options;
use samestream_connectors::sink::{
    Blackhole, FileLayout, FileSink, Print, Publish, Publishing, Sink, SinkKind, Writer,
};
use samestream_connectors::source::{Opening, Signals};
use samestream_connectors::storage::Location;

use super::archive::Recorder;
use super::budget::Budget;
use super::host::Host;
use super::outlet::Outlet;
use super::outputs::{Output, Outputs};
use super::{Clock, UsageError, rejects};
use crate::graph::{ArchivePlan, Job, SinkPlan, SourcePlan};

pub struct Setup<'a> {
    /// Marks files and transactions as this job's.
    pub writer: Writer,
    pub state: &'a Location,
    pub host: &'a dyn Host,
    pub clock: &'a dyn Clock,
    pub budget: &'a Budget,
    pub scratch: &'a Path,
    pub signals: &'a Arc<Signals>,
    pub abandoned: &'a Arc<AtomicBool>,
}

type Opened = (Box<dyn Sink>, Option<Box<dyn Publish>>);

impl Setup<'_> {
    /// Also returns the other halves of the sinks that publish.
    pub fn open(&self, job: &Job) -> Result<(Outputs, Vec<Outlet>)> {
        check_folders(job, self.host)?;
        let (mut sinks, mut outlets) = (Vec::new(), Vec::new());
        for (place, plan) in job.sinks.iter().enumerate() {
            let (sink, publish) = self.open_sink(job, plan).with_context(|| format!("sink `{}`", plan.name))?;
            sinks.push(Output::new(&plan.name, sink));
            outlets.extend(publish.map(|publish| Outlet::new(plan.name.clone(), place, publish)));
        }
        let rejected = rejects::sink(self.state, self.writer)?;
        Ok((Outputs::new(job, sinks, Box::new(rejected)), outlets))
    }

    /// For a source that must give its rows in the same order after a crash.
    pub fn opening<'p>(&'p self, position: Option<&'p serde_json::Value>) -> Opening<'p> {
        Opening { position, signals: self.signals, memory_bytes: self.budget.source_bytes, replay: false }
    }

    /// For one that is read once through.
    pub fn replaying(&self) -> Opening<'_> {
        Opening { replay: true, ..self.opening(None) }
    }

    pub fn open_archive<'p>(&self, job: &Job, source: &'p SourcePlan) -> Result<Option<Recorder<'p>>> {
        let Some(archive) = &source.archive else { return Ok(None) };
        let folder = self.host.locate(&source.request.options.required(ArchivePlan::PATH)?, &job.variables)?;
        let recorder = Recorder::open((source, archive), folder, self.writer, self.budget.sink_bytes);
        Ok(Some(recorder.context("its archive")?))
    }

    pub fn publishing<'p>(&'p self, plan: &'p SinkPlan, options: &'p Options) -> Publishing<'p> {
        let Self { writer, state, scratch, signals, abandoned, .. } = *self;
        Publishing {
            options,
            schema: &plan.schema,
            key: &plan.key,
            writer: writer.job,
            epoch: state.local().is_none().then_some(writer.epoch),
            memory_bytes: self.budget.sink_bytes,
            scratch,
            signals,
            abandoned,
        }
    }

    fn open_sink(&self, job: &Job, plan: &SinkPlan) -> Result<Opened> {
        let Some((kind, options)) = &plan.target else { return Ok((Box::new(Print::default()), None)) };
        let publishing = self.publishing(plan, options);
        Ok(match kind {
            SinkKind::Files(format) => {
                let layout = FileLayout::of(options, *format, &plan.partition_by)?;
                let folder = self.host.locate(&options.required("path")?, &job.variables)?;
                let files = FileSink::open(folder, layout, &plan.schema, self.writer, self.budget.sink_bytes)?;
                (Box::new(files.probed()?), None)
            }
            SinkKind::Kafka | SinkKind::UpsertKafka | SinkKind::Redis => {
                (publishing.packer(*kind)?, Some(self.host.connect(*kind, &publishing)?))
            }
            SinkKind::Serve | SinkKind::Blackhole => (Box::new(Blackhole), None),
            SinkKind::Print => (Box::new(Print::default()), None),
        })
    }
}

/// Two sinks in one folder would give their files the same names.
fn check_folders(job: &Job, host: &dyn Host) -> Result<()> {
    let mut folders = Vec::new();
    for plan in &job.sinks {
        let Some((SinkKind::Files(_), options)) = &plan.target else { continue };
        let Location { store, path, .. } = host.locate(&options.required("path")?, &job.variables)?;
        folders.push((&plan.name, (store.to_string(), path)));
    }
    for [(first, folder), (second, other)] in folders.iter().array_combinations() {
        ensure!(folder != other, UsageError(format!("the sinks `{first}` and `{second}` need a 'path' each")));
    }
    for plan in job.sources.iter().filter(|plan| plan.archive.is_some()) {
        let archive = plan.request.options.required(ArchivePlan::PATH)?;
        let Location { store, path, .. } = host.locate(&archive, &job.variables)?;
        let store = store.to_string();
        let is_nested = |other: &ObjectPath| path.prefix_matches(other) || other.prefix_matches(&path);
        if let Some((other, _)) = folders.iter().find(|(_, other)| other.0 == store && is_nested(&other.1)) {
            bail!(UsageError(format!("the archive of `{}` needs a folder apart from that of `{other}`", plan.name)));
        }
        folders.push((&plan.name, (store, path)));
    }
    Ok(())
}
