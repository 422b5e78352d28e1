//! The engine's errors as Python's exceptions.

use pyo3::{PyErr, import_exception};

import_exception!(samestream.errors, JobError);
import_exception!(samestream.errors, SqlError);
import_exception!(samestream.errors, UsageError);

pub fn raised(error: anyhow::Error) -> PyErr {
    let message = format!("{error:#}");
    match error.downcast_ref::<samestream::SqlError>().map(samestream::SqlError::place) {
        Some(Some((file, line, column))) => SqlError::new_err((message, file.to_owned(), line, column)),
        Some(None) => SqlError::new_err(message),
        None if error.is::<samestream::UsageError>() => UsageError::new_err(message),
        None => JobError::new_err(message),
    }
}
