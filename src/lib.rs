//! One SQL file computes features live and by replay, and both give the same rows, bit for bit.
//!
//! Plan a [`Job`], then [`run`] or [`replay`] it, and [`verify`] that the two agree.
//!
//! ```no_run
//! use samestream::{Job, ReplayOptions, Settings, Variables, replay};
//!
//! let job = Job::plan("risk.sql", &std::fs::read_to_string("risk.sql")?, Variables::default())?;
//! let inputs = vec![("payments".into(), "lake/".into())];
//! let progress = replay(&job, &ReplayOptions { inputs, ..ReplayOptions::into_folder("training") }, &Settings::default())?;
//! println!("{} rows were set aside", progress.set_aside);
//! # anyhow::Ok(())
//! ```
//!
//! What these pages do not show, such as the clock and the host that the simulation replaces, may change in any version.

#![warn(missing_docs)]

// The command uses the library as any other program would.
extern crate self as samestream;

#[doc(hidden)]
pub mod cli;
mod explain;
mod graph;
mod http;
mod monitor;
mod runtime;
mod sql;

pub use graph::Job;
pub use http::Listener;
pub use monitor::Status;
pub use runtime::{
    ArrowInput, Backfill, Clock, Host, Observer, Period, Progress, Receiver, ReplayOptions, RunOptions, Scheduler,
    Settings, SinkVerdict, TableCounts, Until, UsageError, Verdict, VerifyOptions, analyze, explain_state,
    rejected_schema, replay, replay_arrow, run, run_with, stages, status, verify,
};
pub use samestream_connectors::files::Format;
pub use samestream_connectors::infer::infer;
pub use samestream_connectors::memory::Batches;
pub use samestream_connectors::options::Variables;
pub use sql::{Function, SqlError};
pub use {arrow, datafusion_expr};
