//! Keeps the engine's log until Python's `logging` can be given it, so that no engine thread waits for the GIL.

use std::io::Write;

use parking_lot::Mutex;
use pyo3::prelude::*;

static ENTRIES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Keeper;

impl Write for Keeper {
    fn write(&mut self, entry: &[u8]) -> std::io::Result<usize> {
        ENTRIES.lock().push(String::from_utf8_lossy(entry).trim().to_owned());
        Ok(entry.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn start() {
    // It fails only because an earlier job has done it.
    let _ = tracing_subscriber::fmt().with_target(false).without_time().with_writer(|| Keeper).try_init();
}

/// Each entry is its level, a space and its text.
#[pyfunction]
pub fn take_log() -> Vec<String> {
    std::mem::take(&mut ENTRIES.lock())
}
