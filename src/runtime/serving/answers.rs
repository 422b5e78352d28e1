//! The log of scores: one more file sink for each scored one, which the job's checkpoints commit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray, TimestampMillisecondArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parking_lot::Mutex;
use samestream_connectors::files::Format;
use samestream_connectors::sink::{FileLayout, FileSink, Occasion, Seal, Sink, SinkKind};
use samestream_operators::time::Time;

use super::Refusal;
use crate::graph::{Job, SinkPlan};
use crate::runtime::UsageError;
use crate::runtime::setup::Setup;

const ROLLOVER: Duration = Duration::from_mins(5);
/// Single rows are gathered into batches of this many.
const BATCH_ROWS: usize = 256;
/// So many wait only while the job is held up.
const MOST_PENDING: usize = 50_000;

struct Answer {
    row: RecordBatch,
    given_ms: i64,
    watermark: Option<Time>,
}

/// Those on their way to the files. `None` once the run's last checkpoint has taken them.
pub struct Answers(Mutex<Option<Vec<Answer>>>);

impl Default for Answers {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Answers {
    /// An answer that cannot be logged is not given.
    pub fn push(&self, row: RecordBatch, given_ms: i64, watermark: Option<Time>) -> Result<(), Refusal> {
        let mut pending = self.0.lock();
        let pending = pending.as_mut().ok_or_else(Refusal::starting)?;
        if pending.len() >= MOST_PENDING {
            return Err(Refusal::NotNow(format!("the job is held up, and {MOST_PENDING} answers wait to be logged")));
        }
        pending.push(Answer { row, given_ms, watermark });
        Ok(())
    }

    fn count(&self) -> usize {
        self.0.lock().as_ref().map_or(0, Vec::len)
    }

    pub fn open(self: &Arc<Self>, job: &Job, sink: &SinkPlan, setup: &Setup, parent: &str) -> Result<Box<dyn Sink>> {
        let folder = setup.host.locate(parent, &job.variables)?.join(&sink.name)?;
        for other in &job.sinks {
            let Some((SinkKind::Files(_), options)) = &other.target else { continue };
            ensure!(
                setup.host.locate(&options.required("path")?, &job.variables)?.absolute()? != folder.absolute()?,
                UsageError(format!("the answers need a folder apart from that of the sink `{}`", other.name))
            );
        }
        let added =
            [("score_time", TimeUnit::Millisecond), ("score_watermark", TimeUnit::Microsecond)].map(|(name, unit)| {
                let mut name = name.to_owned();
                while sink.schema.fields().iter().any(|field| field.name().eq_ignore_ascii_case(&name)) {
                    name.push('_');
                }
                Arc::new(Field::new(name, DataType::Timestamp(unit, Some("UTC".into())), true))
            });
        let schema = Arc::new(Schema::new([&sink.schema.fields()[..], &added].concat()));
        let layout = FileLayout { rollover: ROLLOVER, ..FileLayout::new(Format::Parquet) };
        let files = FileSink::open(folder, layout, &schema, setup.writer, setup.budget.sink_bytes);
        let files = files.and_then(FileSink::probed).context("the log of answers")?;
        Ok(Box::new(Log { answers: self.clone(), schema, files, has_unsealed: false }))
    }
}

struct Log {
    answers: Arc<Answers>,
    schema: SchemaRef,
    files: FileSink,
    has_unsealed: bool,
}

impl Log {
    fn take_pending(&mut self, is_last: bool) -> Result<()> {
        let taken = std::mem::replace(&mut *self.answers.0.lock(), (!is_last).then(Vec::new)).unwrap_or_default();
        let Some(first) = taken.first() else { return Ok(()) };
        let rows = concat_batches(first.row.schema_ref(), taken.iter().map(|answer| &answer.row))?;
        let given = TimestampMillisecondArray::from_iter_values(taken.iter().map(|answer| answer.given_ms));
        let watermarks: TimestampMicrosecondArray = taken.iter().map(|answer| answer.watermark).collect();
        let added: [ArrayRef; 2] = [Arc::new(given.with_timezone("UTC")), Arc::new(watermarks.with_timezone("UTC"))];
        self.has_unsealed = true;
        self.files.write(vec![RecordBatch::try_new(self.schema.clone(), [rows.columns(), &added].concat())?])
    }
}

impl Sink for Log {
    /// Its rows come from requests, so it is given none.
    fn write(&mut self, _: Vec<RecordBatch>) -> Result<()> {
        if self.answers.count() < BATCH_ROWS { Ok(()) } else { self.take_pending(false) }
    }

    fn wants_checkpoint(&self, now_ms: i64) -> bool {
        self.answers.count() > 0 || self.has_unsealed || self.files.wants_checkpoint(now_ms)
    }

    fn seal(&mut self, occasion: Occasion) -> Result<Option<Seal>> {
        self.take_pending(occasion.stopping)?;
        self.has_unsealed = false;
        self.files.seal(occasion)
    }
}
