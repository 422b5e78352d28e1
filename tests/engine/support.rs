//! A scratch folder to run the binary in, and readers for what it leaves there.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::WriterProperties;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const BINARY: &str = env!("CARGO_BIN_EXE_samestream");
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The same cases every time, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub fn seeded(cases: u32) -> Config {
    let (default, is_set) = (Config::default(), |name| std::env::var_os(name).is_some());
    Config {
        cases: if is_set("PROPTEST_CASES") { default.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { default.rng_seed } else { RngSeed::Fixed(1) },
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..default
    }
}

/// One value of a result. Timestamps are milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Null,
    Int(i64),
    Float(Bits),
    Text(Arc<str>),
}

/// A float that is equal by its bits, and in total order.
#[derive(Clone, Copy, Debug)]
pub struct Bits(pub f64);

impl Ord for Bits {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Bits {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Bits {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Bits {}

impl std::hash::Hash for Bits {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl Cell {
    pub fn float(value: f64) -> Self {
        Self::Float(Bits(value))
    }

    pub fn text(value: &str) -> Self {
        Self::Text(value.into())
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(value.0) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }
}

pub type Row = Vec<Cell>;

fn cells(column: &ArrayRef) -> Vec<Cell> {
    let to = |data_type| cast(column, &data_type).unwrap();
    let cells: Vec<_> = match column.data_type() {
        DataType::Timestamp(_, zone) => {
            return cells(
                &cast(&to(DataType::Timestamp(TimeUnit::Millisecond, zone.clone())), &DataType::Int64).unwrap(),
            );
        }
        DataType::Float64 => column.as_primitive::<Float64Type>().iter().map(|value| value.map(Cell::float)).collect(),
        DataType::Struct(_) => {
            (0..column.len()).map(|row| Some(Cell::text(&array_value_to_string(column, row).unwrap()))).collect()
        }
        other if other.is_integer() => {
            to(DataType::Int64).as_primitive::<Int64Type>().iter().map(|value| value.map(Cell::Int)).collect()
        }
        _ => to(DataType::Utf8).as_string::<i32>().iter().map(|value| value.map(Cell::text)).collect(),
    };
    cells.into_iter().map(|cell| cell.unwrap_or(Cell::Null)).collect()
}

/// Names the first difference, since whole results are too long to read.
pub fn difference(found: &[Row], expected: &[Row]) -> Option<String> {
    let row = (0..found.len().max(expected.len())).find(|&row| found.get(row) != expected.get(row))?;
    let counts = format!("{} rows where {} were expected", found.len(), expected.len());
    Some(format!("{counts}; row {row} is\n{:?}\nand not\n{:?}", found.get(row), expected.get(row)))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with_job(sql: &str) -> Self {
        let folder = Self::new();
        folder.write("job.sql", sql);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn write_parquet(&self, name: &str, batch: &RecordBatch, group_rows: usize) {
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(batch).unwrap();
        self.write(name, writer.into_inner().unwrap());
    }

    /// Hidden ones too, in order.
    pub fn entries(&self, name: &str) -> Vec<PathBuf> {
        self.path(name).read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).sorted().collect()
    }

    /// The files that a reader of the folder would take, in order.
    pub fn shown(&self, name: &str) -> Vec<PathBuf> {
        let is_shown = |path: &PathBuf| !path.file_name().unwrap().to_string_lossy().starts_with(['.', '_']);
        self.entries(name).into_iter().filter(is_shown).collect()
    }

    /// The sorted rows of a folder of Parquet files.
    pub fn rows(&self, name: &str) -> Vec<Row> {
        let mut rows = Vec::new();
        for path in self.shown(name) {
            for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap().build().unwrap() {
                let columns = batch.unwrap().columns().iter().map(cells).collect_vec();
                rows.extend((0..columns[0].len()).map(|row| columns.iter().map(|cells| cells[row].clone()).collect()));
            }
        }
        rows.sort();
        rows
    }

    /// The lines of a folder of JSON Lines files, sorted by their text.
    pub fn lines(&self, name: &str) -> Vec<Value> {
        let text = self.shown(name).iter().map(|path| std::fs::read_to_string(path).unwrap()).join("");
        text.lines().sorted().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Starts the binary here. `arguments` are split at spaces.
    pub fn start(&self, arguments: &str) -> Process {
        self.start_with(arguments.split(' '))
    }

    pub fn start_with<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Process {
        self.spawn(Command::new(BINARY).args(arguments))
    }

    /// A write past that size fails.
    pub fn start_with_files_up_to(&self, kilobytes: usize, arguments: &str) -> Process {
        let script = format!(r#"trap '' XFSZ; ulimit -f {kilobytes}; exec "$0" "$@""#);
        self.spawn(Command::new("bash").args(["-c", &script, BINARY]).args(arguments.split(' ')))
    }

    fn spawn(&self, command: &mut Command) -> Process {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command
            .current_dir(self.0.path())
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Process { child, stdout, stderr }
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> Output {
        self.start(arguments).exits(0)
    }

    #[track_caller]
    pub fn fails(&self, code: i32, arguments: &str) -> Output {
        self.start(arguments).exits(code)
    }
}

/// Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn text_of(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
}

impl Process {
    pub fn feed(&mut self, text: &str) {
        std::io::Write::write_all(self.child.stdin.as_mut().unwrap(), text.as_bytes()).unwrap();
    }

    /// Fails at once if the process ends first.
    #[track_caller]
    pub fn runs_until(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        wait_until(what, || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended before {what}:\n{}", text_of(&self.stderr));
            holds()
        });
    }

    #[track_caller]
    pub fn runs_until_it_says(&mut self, words: &str) {
        let log = self.stderr.path().to_owned();
        self.runs_until(&format!("it says `{words}`"), || text_of(&log).contains(words));
    }

    #[track_caller]
    pub fn runs_until_it_prints(&mut self, words: &str) {
        let printed = self.stdout.path().to_owned();
        self.runs_until(&format!("it prints `{words}`"), || text_of(&printed).contains(words));
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    #[track_caller]
    pub fn terminate(self) -> Output {
        self.signal("TERM");
        self.ends_with(0)
    }

    /// Waits for its end.
    pub fn has_succeeded(mut self) -> bool {
        self.child.wait().unwrap().success()
    }

    /// Ends its standard input, and waits.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> Output {
        self.child.stdin.take();
        self.ends_with(code)
    }

    #[track_caller]
    fn ends_with(mut self, code: i32) -> Output {
        wait_until("the process ends", || self.child.try_wait().unwrap().is_some());
        let output = Output { stdout: text_of(&self.stdout), stderr: text_of(&self.stderr) };
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", output.stderr);
        output
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "`{words}` is not in:\n{}", self.stderr);
        self
    }

    /// The printed rows, sorted by their text.
    pub fn printed(&self) -> Vec<Value> {
        self.stdout.lines().sorted().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
