//! A replay in stages, for `samestream.spark`.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::ffi_stream::RecordBatchStreamReader;
use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use samestream::stages::{self, Feed, Share, Splits};

use crate::errors::raised;
use crate::job::{Job, Period};
use crate::summary::{Outcome, Summary};
use crate::task::{Limits, Task};

#[pyclass(frozen, get_all)]
struct Stage {
    headline: String,
    table: Option<String>,
    reads: Vec<usize>,
    is_keyless: bool,
    results: Vec<usize>,
    is_read_once: bool,
}

#[pyfunction]
fn cut(job: &Job) -> PyResult<Vec<Stage>> {
    let stage = |stages::Stage { headline, feed, is_keyless, results, only_reader, .. }| {
        let (table, reads) = match feed {
            Feed::Table(table) => (Some(table), Vec::new()),
            Feed::Constants => (None, Vec::new()),
            Feed::Stages(reads) => (None, reads),
        };
        Stage { headline, table, reads, is_keyless, results, is_read_once: only_reader.is_some() }
    };
    Ok(stages::cut(job.plan()?).into_iter().map(stage).collect())
}

#[pyfunction]
fn fingerprint(job: &Job) -> PyResult<u64> {
    Ok(stages::fingerprint(job.plan()?))
}

#[pyfunction]
fn table_name(job: &Job, table: &str) -> PyResult<String> {
    stages::table_name(job.plan()?, table).map(str::to_owned).map_err(raised)
}

#[pyfunction]
fn columns(job: &Job, table: &str, names: Vec<String>) -> PyResult<Vec<usize>> {
    stages::columns(job.plan()?, table, &Vec::from_iter(names.iter().map(String::as_str))).map_err(raised)
}

#[pyfunction]
fn split(
    py: Python,
    job: &Job,
    table: &str,
    given: Vec<(String, PathBuf)>,
    period: Period,
    tasks: usize,
) -> PyResult<(Vec<String>, Vec<String>)> {
    let job = job.plan()?;
    let Splits { tasks, notes } =
        py.detach(|| stages::split(job, table, &given, &period.into(), tasks)).map_err(raised)?;
    Ok((tasks, notes))
}

#[pyfunction]
fn total(job: &Job, counts: Vec<Vec<u8>>) -> PyResult<Summary> {
    Ok(stages::total(job.plan()?, counts.iter().map(Vec::as_slice)).map_err(raised)?.into())
}

#[derive(FromPyObject)]
struct Assignment {
    fingerprint: u64,
    stage: usize,
    partitions: usize,
    period: Period,
}

#[derive(FromPyObject)]
enum Given {
    Split(String),
    Batches(PyArrowType<RecordBatchStreamReader>),
}

#[pyfunction]
fn run_stage(
    job: &mut Job,
    assignment: Assignment,
    number: usize,
    given: Option<Given>,
    scratch: PathBuf,
    limits: Limits,
) -> PyResult<Task> {
    let Assignment { fingerprint, stage, partitions, period } = assignment;
    let task = stages::Task { fingerprint, stage, number, partitions, period: period.into(), scratch };
    let share = match given {
        Some(Given::Split(split)) => Share::Split(split),
        Some(Given::Batches(batches)) => Share::Batches(Box::new(batches.0)),
        None => Share::Nothing,
    };
    let plan = job.take()?;
    Task::start(limits, &job.abandoned, move |settings, sender| {
        stages::run(plan, &task, share, &settings, Arc::new(move |blocks| sender.send(None, blocks)))
            .map(Outcome::Nothing)
    })
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("CALLER", stages::CALLER)?;
    module.add("COUNTS", stages::COUNTS)?;
    module.add("REJECTED", stages::REJECTED)?;
    module.add_class::<Stage>()?;
    module.add_function(wrap_pyfunction!(cut, module)?)?;
    module.add_function(wrap_pyfunction!(fingerprint, module)?)?;
    module.add_function(wrap_pyfunction!(table_name, module)?)?;
    module.add_function(wrap_pyfunction!(columns, module)?)?;
    module.add_function(wrap_pyfunction!(split, module)?)?;
    module.add_function(wrap_pyfunction!(total, module)?)?;
    module.add_function(wrap_pyfunction!(run_stage, module)?)
}
