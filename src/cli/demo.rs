//! `demo`: the main job with no broker.

use std::fs::File;
use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, sort_to_indices, take_record_batch};
use arrow::datatypes::Int64Type;
use indicatif::HumanCount;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use samestream::{Job, Listener, ReplayOptions, RunOptions, Settings, Variables};
use samestream_connectors::sink::{Print, Sink};

use super::report;

const JOB: &str = include_str!("../../examples/demo.sql");
const ENDLESS_JOB: &str = include_str!("../../examples/demo_live.sql");
const SHOWN_ROWS: usize = 8;

/// With a `port`, or on a terminal, a job then runs on, so that there is time to look at its page.
pub fn run(payments: u64, port: Option<u16>, settings: &Settings) -> Result<()> {
    let (scratch, listener) = (tempfile::tempdir()?, Listener::bind(&port.unwrap_or(0).to_string(), None)?);
    let page = format!("http://{}/", listener.address());
    let settings = Settings { listener: Some(listener), ..settings.clone() };
    eprintln!("The live job's page is at {page}\n");
    compare(payments, scratch.path(), &settings)?;
    if port.is_none() && !(std::io::stdin().is_terminal() && std::io::stdout().is_terminal()) {
        return Ok(());
    }

    eprintln!("\nPayments now go on at the clock's pace until Ctrl-C. Watch them at {page}\n");
    let now = Variables([("NOW".to_owned(), chrono::Utc::now().format("%F %T%.3f").to_string())].into());
    let job = Job::plan("demo_live.sql", ENDLESS_JOB, now)?;
    let options =
        RunOptions { state: scratch.path().join("endless"), until: None, checkpoint_interval: Duration::from_secs(5) };
    report::with_bar(&settings, |settings| samestream::run(&job, &options, settings)).0.map(drop)
}

fn compare(payments: u64, scratch: &Path, settings: &Settings) -> Result<()> {
    let path = |name: &str| scratch.join(name);
    let variables = [("OUT", path("live").to_string_lossy().into_owned()), ("PAYMENTS", payments.to_string())];
    let job = Job::plan("demo.sql", JOB, Variables(variables.map(|(name, value)| (name.to_owned(), value)).into()))?;

    eprintln!("Live: {} generated payments, out of order, with a checkpoint every second.", HumanCount(payments));
    let live = RunOptions { state: path("state"), until: None, checkpoint_interval: Duration::from_secs(1) };
    ensure!(
        report::on(settings, &live.state, |settings| samestream::run(&job, &live, settings))?.finished,
        "the demo was stopped"
    );
    let features = read_sorted(&path("live/card_velocity"))?;
    eprintln!("\nThe last features of one card:");
    Print::table().write(vec![last_of_one_card(&features)?])?;

    eprintln!("\nReplay: the same payments, from the Parquet files that the live job kept.");
    let replay = ReplayOptions {
        inputs: vec![("payments".into(), path("live/payment_log"))],
        ..ReplayOptions::into_folder(path("replay"))
    };
    report::on(settings, &replay.out, |settings| samestream::replay(&job, &replay, settings))?;
    // Arrow compares floats by their bytes.
    ensure!(features == read_sorted(&path("replay/card_velocity"))?, "the replayed features DIFFER from the live ones");
    println!("\nLive and replay are identical: {} rows, bit for bit.", HumanCount(features.num_rows() as u64));
    Ok(())
}

/// By payment id, the first column.
fn read_sorted(folder: &Path) -> Result<RecordBatch> {
    let mut batches = Vec::new();
    for entry in folder.read_dir()? {
        batches.extend(
            ParquetRecordBatchReaderBuilder::try_new(File::open(entry?.path())?)?
                .with_batch_size(1 << 16)
                .build()?
                .collect::<Result<Vec<_>, _>>()?,
        );
    }
    ensure!(!batches.is_empty(), "{} holds no rows", folder.display());
    let all = concat_batches(&batches[0].schema(), &batches)?;
    Ok(take_record_batch(&all, &sort_to_indices(all.column(0), None, None)?)?)
}

fn last_of_one_card(features: &RecordBatch) -> Result<RecordBatch> {
    let cards = features.column(1).as_primitive::<Int64Type>().values();
    let rows: Vec<_> = (0..cards.len() as u32).filter(|&row| Some(&cards[row as usize]) == cards.last()).collect();
    Ok(take_record_batch(features, &UInt32Array::from(rows[rows.len().saturating_sub(SHOWN_ROWS)..].to_vec()))?)
}
