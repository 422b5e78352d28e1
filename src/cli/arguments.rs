//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::examples;
use super::log::{LogFormat, LogLevel};

const LEAST_MEMORY: ByteSize = ByteSize::mib(16);

/// One SQL file computes features live from Kafka and by replay from archives, bit for bit.
#[derive(Parser)]
#[command(name = "samestream", version, after_help = examples::MAIN)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// The value of ${NAME} in the job, in place of the environment's
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = pair::<String>)]
    pub var: Vec<(String, String)>,
    /// Worker threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Such as 4GiB; state beyond it goes to disk [default: half of the machine's or container's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = memory)]
    pub memory: Option<usize>,
    /// Of all that goes to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The least that is logged
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    pub log_level: LogLevel,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job on its declared connectors, from its checkpoint if it has one
    #[command(after_help = examples::RUN)]
    Run {
        /// The SQL file
        job: PathBuf,
        /// The folder for checkpoints and rejected rows [default: JOB.state]
        #[arg(long, value_name = "DIR|URL")]
        state: Option<PathBuf>,
        /// Stop at the sources' present end
        #[arg(long)]
        until: Option<Until>,
        /// How often to checkpoint
        #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
        checkpoint_interval: Duration,
        /// Take a table's earlier rows from this file, folder or glob, for a new job or an edited one
        #[arg(long, value_name = "TABLE=PATH", value_parser = pair::<PathBuf>)]
        backfill: Vec<(String, PathBuf)>,
        /// The event time from which rows come from the live source [default: the latest that is safe]
        #[arg(long, value_name = "TIME", requires = "backfill")]
        cutover: Option<String>,
        /// Take --cutover though rows seem to be missing on either side of it
        #[arg(long, requires = "cutover")]
        allow_gap: bool,
        #[command(flatten)]
        listen: super::listen::Listen,
    },
    /// Compute a job's results from its archives or other files, into a folder of their own
    #[command(after_help = examples::REPLAY)]
    Replay {
        /// The SQL file
        job: PathBuf,
        /// Read a table from this file, folder or glob
        #[arg(long, value_name = "TABLE=PATH", value_parser = pair::<PathBuf>)]
        input: Vec<(String, PathBuf)>,
        /// Each sink lands in DIR/SINK/ [default: JOB.replay]
        #[arg(long, value_name = "DIR|URL")]
        out: Option<PathBuf>,
        /// Of the results
        #[arg(long, default_value = "parquet")]
        format: Format,
        /// Keep results from this time on, such as 2025-03-01
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// Keep results before this time
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
        /// Leave out results that later rows could still change
        #[arg(long, value_parser = ["caught-up"])]
        until: Option<String>,
        /// Read archives as if no row had been late
        #[arg(long)]
        include_late: bool,
        /// Replace the results of an earlier replay
        #[arg(long)]
        overwrite: bool,
        /// How often to checkpoint at most, so that a replay that is killed can go on
        #[arg(long, value_name = "DURATION", default_value = "1min", value_parser = humantime::parse_duration)]
        checkpoint_interval: Duration,
    },
    /// Replay a job as far as it has run, and compare that with what its sinks were given
    #[command(after_help = examples::VERIFY)]
    Verify {
        /// The SQL file
        job: PathBuf,
        /// The live job's folder of checkpoints [default: JOB.state]
        #[arg(long, value_name = "DIR|URL")]
        state: Option<PathBuf>,
        /// Read a table from this file, folder or glob, and not from its archive
        #[arg(long, value_name = "TABLE=PATH", value_parser = pair::<PathBuf>)]
        input: Vec<(String, PathBuf)>,
    },
    /// Check a job, and show its steps and the state they keep
    #[command(after_help = examples::EXPLAIN)]
    Explain {
        /// The SQL file
        job: PathBuf,
        /// Also run it over what a replay would read, keep no results, and show each step's rows, time, memory and skew
        #[arg(long)]
        analyze: bool,
        /// For --analyze, read a table from this file, folder or glob
        #[arg(long, value_name = "TABLE=PATH", value_parser = pair::<PathBuf>, requires = "analyze")]
        input: Vec<(String, PathBuf)>,
        /// Also show what a run would keep, rebuild and drop of this state
        #[arg(long, value_name = "DIR|URL")]
        state: Option<PathBuf>,
    },
    /// Say what holds a job's results back and what to do about it, while it runs or after
    #[command(after_help = examples::STATUS)]
    Status {
        /// The SQL file
        job: PathBuf,
        /// The folder that the job runs with [default: JOB.state]
        #[arg(long, value_name = "DIR|URL")]
        state: Option<PathBuf>,
        /// Print every figure, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a CREATE TABLE for CSV, JSON or Parquet files
    #[command(after_help = examples::INFER)]
    Infer {
        /// A file, folder or glob, by path or URL
        path: String,
        /// An option of the table, such as encoding=latin1 or format=csv
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair::<String>)]
        option: Vec<(String, String)>,
    },
    /// Compute card features from generated payments, live and by replay, and compare them
    #[command(after_help = examples::DEMO)]
    Demo {
        /// How many payments to generate
        #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..=20_000_000))]
        payments: u64,
        /// Then go on live until Ctrl-C, with the job's page on this port [default: on a terminal, any free one]
        #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "0")]
        listen: Option<u16>,
    },
    /// Print the script that makes a shell complete commands and options
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Until {
    /// Leave windows open, ready to resume
    CaughtUp,
    /// Close windows too, which is final
    Drained,
}

impl From<Until> for samestream::Until {
    fn from(until: Until) -> Self {
        match until {
            Until::CaughtUp => Self::CaughtUp,
            Until::Drained => Self::Drained,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Parquet,
    Json,
    Csv,
}

impl From<Format> for samestream::Format {
    fn from(format: Format) -> Self {
        match format {
            Format::Parquet => Self::Parquet,
            Format::Json => Self::Json,
            Format::Csv => Self::Csv,
        }
    }
}

fn pair<T: From<String>>(text: &str) -> Result<(String, T), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned().into()))
        .ok_or("expected a name, `=` and a value")
}

/// A size such as `4GiB`, in bytes.
pub fn memory(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse()?;
    if size < LEAST_MEMORY { Err(format!("the least is {LEAST_MEMORY}")) } else { Ok(size.as_u64() as usize) }
}
