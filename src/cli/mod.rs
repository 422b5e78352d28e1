//! The `samestream` command. It is in the library so that the Python package can carry it too.

pub mod allocator;
mod arguments;
mod demo;
mod examples;
mod listen;
mod log;
mod report;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use samestream::{Backfill, Job, ReplayOptions, RunOptions, Settings, SqlError, UsageError, Variables, VerifyOptions};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use allocator::Allocator;
pub use arguments::memory as parse_memory;
use arguments::{Arguments, Command, Common};

/// `verify` has printed a difference.
#[derive(Debug, thiserror::Error)]
#[error("the replay differs from the live job")]
struct Different;

/// Returns the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    allocator::configure();
    let Arguments { command, common } = Arguments::parse_from(arguments);
    match execute(command, &common) {
        Ok(()) => 0,
        Err(error) if error.is::<Different>() => 3,
        // The reader of our output has all that it wants, as `head` does.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            log::failure(&error);
            if error.is::<SqlError>() || error.is::<UsageError>() { 2 } else { 1 }
        }
    }
}

fn execute(command: Command, common: &Common) -> Result<()> {
    log::start(common.log_format, common.log_level);
    match command {
        Command::Explain { job, analyze, input, state } => {
            let (job, settings) = (plan(&job, common)?, settings(common)?);
            let edit = state.map(|state| samestream::explain_state(&job, &state, &settings)).transpose()?;
            let steps = match analyze {
                true => report::with_bar(&settings, |settings| samestream::analyze(&job, &input, settings)).0?,
                false => job.to_string(),
            };
            Ok(write!(std::io::stdout(), "{steps}{}", edit.unwrap_or_default())?)
        }
        Command::Status { job, state, json } => {
            let status = samestream::status(&state.unwrap_or_else(|| named_after(&job, "state")), &variables(common))?;
            let text = if json { serde_json::to_string_pretty(&status)? + "\n" } else { status.to_string() };
            Ok(write!(std::io::stdout(), "{text}")?)
        }
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "samestream", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Infer { path, option } => {
            Ok(write!(std::io::stdout(), "{}", samestream::infer(&path, &option, variables(common))?)?)
        }
        Command::Demo { payments, listen } => demo::run(payments, listen, &settings(common)?),
        Command::Run { job, state, until, checkpoint_interval, backfill, cutover, allow_gap, listen } => {
            let options = RunOptions {
                state: state.unwrap_or_else(|| named_after(&job, "state")),
                until: until.map(Into::into),
                checkpoint_interval,
            };
            let backfill = Backfill { inputs: backfill, cutover, allow_gap };
            let job = plan(&job, common)?;
            let settings = Settings { listener: listen.bind()?, ..settings(common)? };
            report::on(&settings, &options.state, |settings| samestream::run_with(&job, &options, &backfill, settings))
                .map(drop)
        }
        Command::Verify { job, state, input } => {
            let options = VerifyOptions { state: state.unwrap_or_else(|| named_after(&job, "state")), inputs: input };
            let job = plan(&job, common)?;
            let verdict =
                report::with_bar(&settings(common)?, |settings| samestream::verify(&job, &options, settings)).0?;
            let written = write!(std::io::stdout(), "{verdict}");
            if verdict.is_identical() { Ok(written?) } else { Err(Different.into()) }
        }
        Command::Replay {
            job: path,
            input,
            out,
            format,
            from,
            to,
            until,
            include_late,
            overwrite,
            checkpoint_interval,
        } => {
            let job = plan(&path, common)?;
            // A job that only prints has no results to protect.
            let overwrite = overwrite || (out.is_none() && job.only_prints());
            let options = ReplayOptions {
                inputs: input,
                out: out.unwrap_or_else(|| named_after(&path, "replay")),
                format: format.into(),
                overwrite,
                from,
                to,
                until_caught_up: until.is_some(),
                include_late,
            };
            let settings = Settings { replay_checkpoint_interval: checkpoint_interval, ..settings(common)? };
            let replay = |settings: &Settings| {
                let mut progress = samestream::replay(&job, &options, settings)?;
                if progress.finished && !job.only_prints() {
                    progress.notes.push(format!("the results are in {}", options.out.display()));
                }
                Ok(progress)
            };
            report::on(&settings, &options.out, replay).map(drop)
        }
    }
}

fn named_after(job: &Path, extension: &str) -> PathBuf {
    Path::new(job.file_name().unwrap_or_default()).with_extension(extension)
}

fn plan(path: &Path, common: &Common) -> Result<Job> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| UsageError(format!("cannot read {}: {error}", path.display())))?;
    Ok(Job::plan(&path.to_string_lossy(), &text, variables(common))?)
}

fn variables(common: &Common) -> Variables {
    let environment =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Variables(environment.chain(common.var.iter().cloned()).collect())
}

/// The first SIGINT or SIGTERM stops the job cleanly, and a second at once.
fn settings(common: &Common) -> Result<Settings> {
    let mut settings = Settings::default();
    settings.threads = common.threads.map_or(settings.threads, usize::from);
    settings.memory_bytes = common.memory.unwrap_or(settings.memory_bytes);
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 1, settings.stop.clone())?;
        signal_hook::flag::register(signal, settings.stop.clone())?;
    }
    Ok(settings)
}
