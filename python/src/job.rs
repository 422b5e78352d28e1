//! A planned job, and the commands that start it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow::datatypes::Schema;
use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use samestream::{Backfill, Listener, RunOptions, Settings, Until, Variables, VerifyOptions};

use crate::errors::{UsageError, raised};
use crate::function::Definition;
use crate::summary::Outcome;
use crate::tables;
use crate::task::{Limits, Task};

/// The first time, the end, whether to stop at caught-up, and whether to include late rows.
#[derive(FromPyObject)]
pub struct Period(Option<String>, Option<String>, bool, bool);

impl From<Period> for samestream::Period {
    fn from(Period(from, to, until_caught_up, include_late): Period) -> Self {
        Self { from, to, until_caught_up, include_late }
    }
}

/// It is started at most once.
#[pyclass]
pub struct Job {
    plan: Option<samestream::Job>,
    pub abandoned: Arc<AtomicBool>,
}

const STARTED: &str = "the job has been started";

impl Job {
    pub fn plan(&self) -> PyResult<&samestream::Job> {
        self.plan.as_ref().ok_or_else(|| UsageError::new_err(STARTED))
    }

    pub fn take(&mut self) -> PyResult<samestream::Job> {
        self.plan.take().ok_or_else(|| UsageError::new_err(STARTED))
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(
        py: Python,
        name: &str,
        text: &str,
        variables: BTreeMap<String, String>,
        functions: Vec<Definition>,
    ) -> PyResult<Self> {
        let abandoned = Arc::default();
        let functions = Vec::from_iter(functions.into_iter().map(|function| function.register(&abandoned)));
        let plan = py.detach(|| samestream::Job::plan_with(name, text, Variables(variables), &functions));
        Ok(Self { plan: Some(plan.map_err(|error| raised(error.into()))?), abandoned })
    }

    fn explain(&self) -> PyResult<String> {
        Ok(self.plan()?.to_string())
    }

    fn text(&self) -> PyResult<&str> {
        Ok(self.plan()?.text())
    }

    fn results(&self) -> PyResult<Vec<(&str, PyArrowType<Schema>)>> {
        Ok(self.plan()?.results().map(|(name, schema)| (name, PyArrowType(tables::result_schema(schema)))).collect())
    }

    fn replay(&mut self, inputs: Vec<(String, Bound<PyAny>)>, period: Period, limits: Limits) -> PyResult<Task> {
        let inputs = inputs.iter().map(|(table, given)| Ok((table.clone(), tables::input(table, given)?)));
        let (inputs, job) = (inputs.collect::<PyResult<_>>()?, self.take()?);
        Task::start(limits, &self.abandoned, move |settings, sender| {
            let receiver = Arc::new(move |result, batches| sender.send(result, tables::results(batches)?));
            Ok(Outcome::Summary(samestream::replay_arrow(&job, inputs, &period.into(), &settings, receiver)?.into()))
        })
    }

    fn run(
        &mut self,
        state: PathBuf,
        until: Option<&str>,
        checkpoint_interval: Duration,
        backfill: (Vec<(String, PathBuf)>, Option<String>, bool),
        listen: Option<(String, Option<String>)>,
        limits: Limits,
    ) -> PyResult<Task> {
        let until = match until {
            None => None,
            Some("caught-up") => Some(Until::CaughtUp),
            Some("drained") => Some(Until::Drained),
            Some(other) => {
                return Err(UsageError::new_err(format!("until is '{other}', but must be 'caught-up' or 'drained'")));
            }
        };
        let (inputs, cutover, allow_gap) = backfill;
        let backfill = Backfill { inputs, cutover, allow_gap };
        let listener = listen.map(|(address, token)| Listener::bind(&address, token)).transpose().map_err(raised)?;
        let (job, options) = (self.take()?, RunOptions { state, until, checkpoint_interval });
        Task::start(limits, &self.abandoned, move |settings, _| {
            Ok(Outcome::Summary(
                samestream::run_with(&job, &options, &backfill, &Settings { listener, ..settings })?.into(),
            ))
        })
    }

    fn verify(&mut self, state: PathBuf, inputs: Vec<(String, PathBuf)>, limits: Limits) -> PyResult<Task> {
        let (job, options) = (self.take()?, VerifyOptions { state, inputs });
        Task::start(limits, &self.abandoned, move |settings, _| {
            Ok(Outcome::Verdict(samestream::verify(&job, &options, &settings)?.into()))
        })
    }
}
