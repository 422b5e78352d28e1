//! Python functions that SQL can call.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, anyhow};
use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::datatypes::DataType;
use arrow_pyarrow::{FromPyArrow, PyArrowType, ToPyArrow};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use samestream::Function;
use samestream::datafusion_expr::ScalarUDF;

#[derive(FromPyObject)]
pub struct Definition {
    name: String,
    parameters: Vec<PyArrowType<DataType>>,
    returns: PyArrowType<DataType>,
    version: u32,
    call: Py<PyAny>,
}

impl Definition {
    pub fn register(self, abandoned: &Arc<AtomicBool>) -> ScalarUDF {
        let Self { name, parameters, returns, version, call } = self;
        let (parameters, abandoned) = (Vec::from_iter(parameters.into_iter().map(|each| each.0)), abandoned.clone());
        let body = move |columns: &[ArrayRef]| {
            // An error would only set rows aside, and the rest of a step may take Python minutes.
            if abandoned.load(Relaxed) {
                resume_unwind(Box::new(()));
            }
            let result = Python::try_attach(|py| apply(call.bind(py), columns).map_err(|error| anyhow!("{error}")));
            result.context("Python is exiting")?
        };
        Function::new(&name, &parameters, returns.0, body).version(version).into()
    }
}

fn apply(call: &Bound<PyAny>, columns: &[ArrayRef]) -> PyResult<ArrayRef> {
    let arguments =
        columns.iter().map(|column| column.to_data().to_pyarrow(call.py())).collect::<PyResult<Vec<_>>>()?;
    Ok(make_array(ArrayData::from_pyarrow_bound(&call.call1(PyTuple::new(call.py(), arguments)?)?)?))
}
