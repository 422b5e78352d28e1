//! One sink's rows, kept where they can be read several times.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use samestream_connectors::files::FileSet;
use samestream_connectors::sink::Sink;
use samestream_connectors::source::{Demand, Opening, Request, Signals};

use crate::graph::SinkPlan;
use crate::runtime::period::ALWAYS;
use crate::runtime::tally::Tally;

const STEP_ROWS: usize = 64 << 10;
const FETCHED_BYTES: usize = 8 << 20;

/// Keeps rows in Arrow's own format, which holds every type exactly.
pub struct Spool {
    path: PathBuf,
    /// From the first row on.
    writer: Option<StreamWriter<File>>,
}

impl Spool {
    pub fn new(path: PathBuf) -> Self {
        Self { path, writer: None }
    }
}

impl Sink for Spool {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        for batch in batches {
            let new = || anyhow::Ok(StreamWriter::try_new(File::create(&self.path)?, batch.schema_ref())?);
            let writer = self.writer.take().map_or_else(new, Ok)?;
            self.writer.insert(writer).write(&batch)?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub enum Rows {
    Spooled(PathBuf),
    /// Those that the live job wrote.
    Files(FileSet, Box<Request>),
    All(Vec<Rows>),
}

impl Rows {
    pub fn in_files(files: &FileSet, plan: &SinkPlan) -> Option<Self> {
        let request = Request {
            options: plan.target.as_ref()?.1.clone(),
            schema: plan.schema.clone(),
            declared: plan.schema.clone(),
            metadata: Vec::new(),
            time: None,
            times: ALWAYS,
            primary_key: Vec::new(),
            filters: Vec::new(),
        };
        Some(Self::Files(files.clone(), Box::new(request)))
    }

    pub fn each(&self, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.visit(&mut visit)
    }

    fn visit(&self, visit: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        match self {
            Self::All(parts) => parts.iter().try_for_each(|rows| rows.visit(visit)),
            Self::Spooled(path) if !path.exists() => Ok(()),
            Self::Spooled(path) => {
                StreamReader::try_new_buffered(File::open(path)?, None)?.try_for_each(|batch| visit(batch?))
            }
            Self::Files(files, request) => {
                let signals = Arc::new(Signals::stopped_by(Arc::default()));
                let opening = Opening { position: None, signals: &signals, memory_bytes: FETCHED_BYTES, replay: true };
                let mut source = files.open(request, &opening)?;
                while !source.status().ended {
                    let chunks = source.poll(&Demand { rows: STEP_ROWS, held: &[], now_ms: 0 })?;
                    chunks.into_iter().try_for_each(|chunk| visit(chunk.rows))?;
                }
                Ok(())
            }
        }
    }

    pub fn tally(&self) -> Result<Tally> {
        let mut tally = Tally::default();
        self.each(|batch| tally.add(&[batch]))?;
        Ok(tally)
    }
}
