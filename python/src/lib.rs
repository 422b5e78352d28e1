//! The native module of the Python package. `samestream/_native.pyi` gives its types.

mod errors;
mod function;
mod job;
mod log;
mod stages;
mod summary;
mod tables;
mod task;

use std::ffi::OsString;
use std::io::Write;

use pyo3::prelude::*;
use samestream::cli;

#[global_allocator]
static ALLOCATOR: cli::Allocator = cli::Allocator;

/// Runs the `samestream` command, and returns its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> PyResult<u8> {
    let status = py.detach(|| cli::main(arguments));
    std::io::stdout().flush()?;
    Ok(status)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    cli::allocator::configure();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(log::take_log, module)?)?;
    module.add_function(wrap_pyfunction!(tables::rejected_schema, module)?)?;
    module.add_class::<job::Job>()?;
    module.add_class::<task::Task>()?;
    stages::register(module)
}
