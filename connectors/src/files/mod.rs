//! Files as a source: of any formats, in any order, here or in an object store.

pub(crate) mod conform;
mod copies;
pub(crate) mod file;
mod folders;
pub(crate) mod footers;
mod json_lines;
pub(crate) mod listing;
mod parquet;
mod remote;
mod set;
mod streamed;
pub(crate) mod typed;
mod watch;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use arrow::array::Int64Array;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::format::{Codec, spare};
use crate::layout::Opener;
use crate::options::{OptionError, Options, likely};
use crate::source::{Chunk, Demand, LOG_ORDER, Opening, Request, Source, Status};
pub use copies::FileCopy;
use file::{InputFormat, Listed};
use folders::Folders;
use listing::Root;
pub use set::{FileSet, ParquetFile, ParquetSet};

pub(crate) const MONITOR_INTERVAL: &str = "source.monitor-interval";

/// How many small files are fetched side by side.
const FILES_AT_ONCE: usize = 64;

/// Of result files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Csv,
    Json,
    Parquet,
}

impl Format {
    pub const NAMES: [(&str, Self); 3] = [("csv", Self::Csv), ("json", Self::Json), ("parquet", Self::Parquet)];

    pub fn of(options: &Options) -> Result<Option<Self>, OptionError> {
        options.choice("format", &Self::NAMES)
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "jsonl",
            Self::Parquet => "parquet",
        }
    }
}

/// Reads the files of one kind.
trait Reader: Send {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<(Listed, Chunk)>>;
    fn status(&self) -> Status;
    fn position(&self) -> Vec<u64>;

    /// Of those files that have a header or a schema.
    fn names(&self) -> Result<Vec<Names>> {
        Ok(Vec::new())
    }
}

struct Names {
    file: Listed,
    columns: Vec<String>,
    /// The lines of a title.
    lines_above: usize,
}

#[derive(Serialize, Deserialize)]
struct Position {
    /// A digest of the files' names, sizes and ends.
    files: u64,
    readers: Vec<Vec<u64>>,
}

/// Files that are all there from the start.
struct Files {
    listed: Vec<Listed>,
    digest: OnceLock<u64>,
    folders: Folders,
    opener: Arc<Opener>,
    /// Parquet comes last, since nothing bounds the times of the others.
    readers: Vec<Box<dyn Reader>>,
    /// Whether these are all the table's files, read from their start, so that what none has is known.
    sees_all: bool,
    /// Whether each says what columns it has.
    all_named: bool,
    /// How many a watched folder has given before these.
    files_before: usize,
    notes: Vec<String>,
}

/// Opens a table's own 'path', and watches that if asked to.
pub(crate) fn open_declared(request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    // A table with no options is for a replay that is given its rows.
    request.options.require("connector")?;
    let (options, path) = (&request.options, request.options.required("path")?);
    match options.duration(MONITOR_INTERVAL)? {
        Some(interval) => {
            watch::open(Root::new(&path, &options.variables)?, interval.as_millis() as i64, request, opening)
        }
        None => FileSet::find(&path, &options.variables)?.open(request, opening),
    }
}

/// Columns that the file lacks are NULL.
pub(crate) fn open_one(file: &Listed, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    Ok(Box::new(Files { sees_all: false, ..Files::open(vec![file.clone()], request, opening)? }))
}

impl Files {
    fn open(all: Vec<Listed>, request: &Request, opening: &Opening) -> Result<Self> {
        let (folders, declared) = (Folders::new(&all, request), InputFormat::declared(&request.options)?);
        let needed = all.iter().map(|file| anyhow::Ok(folders.is_needed(file)?.then(|| file.clone())));
        let listed: Vec<_> = needed.flatten_ok().try_collect()?;
        let skipped = (listed.len() < all.len())
            .then(|| format!("the job's filters leave {} of its {} files to read", listed.len(), all.len()));
        let position: Option<Position> = opening.position.map(Position::deserialize).transpose()?;
        if let Some(position) = &position {
            ensure!(
                position.files == listing::digest(&listed)?,
                "its files are not those that the checkpoint was reading"
            );
        }
        let classify = |file: &Listed| {
            let format = file.format(declared)?;
            // Only a stream knows each record's place in its file, which changes need, and spares columns.
            let is_plain = request.schema.index_of(LOG_ORDER).is_err() && !spare::any_in(request);
            let is_json = format == InputFormat::Records(Codec::Json) && is_plain;
            Ok((format, is_json && json_lines::suits(file, &request.options).with_context(|| file.unreadable())?))
        };
        let (mut by_range, mut by_stream, mut by_group) = (Vec::new(), Vec::new(), Vec::new());
        for (file, kind) in listed.iter().cloned().zip(listed.par_iter().map(classify).collect::<Result<Vec<_>>>()?) {
            match kind {
                (_, true) => by_range.push(file),
                (InputFormat::Records(codec), _) => by_stream.push((file, codec)),
                (InputFormat::Parquet, _) => by_group.push(file),
            }
        }
        let from =
            |reader: usize| position.as_ref().and_then(|at| at.readers.get(reader)).map_or(&[][..], Vec::as_slice);
        let all_named =
            by_range.iter().all(|file| file.bytes == 0) && by_stream.iter().all(|(_, codec)| codec.names_columns());
        let opener = Arc::new(Opener::new(&folders.inner, opening.signals));
        let readers = vec![
            json_lines::open(by_range, &opener, from(0)),
            // After a crash, `run` must meet the rows in the same order again.
            streamed::open(by_stream, &opener, !opening.replay, from(1)),
            parquet::open(by_group, &folders.inner, opening, from(2))?,
        ];
        let (sees_all, notes) = (skipped.is_none(), skipped.into_iter().collect());
        Ok(Self {
            listed,
            digest: OnceLock::new(),
            folders,
            opener,
            readers,
            sees_all,
            all_named,
            files_before: 0,
            notes,
        })
    }

    /// Changes apply file by file, and within a file by their first byte or their row.
    fn in_log_order(&self, file: &Listed, mut chunk: Chunk) -> Result<Chunk> {
        let (schema, mut columns, rows) = chunk.rows.into_parts();
        if let Some((place, _)) = schema.column_with_name(LOG_ORDER) {
            let number = self.files_before + self.listed.iter().take_while(|own| !Arc::ptr_eq(own, file)).count();
            columns[place] =
                arrow::compute::kernels::numeric::add(&columns[place], &Int64Array::new_scalar((number as i64) << 40))?;
        }
        chunk.rows = crate::json::batch(&schema, columns, rows)?;
        Ok(chunk)
    }

    /// A declared column that no header or schema has is a mistake. One that some lack has drifted.
    fn check_names(&mut self) -> Result<()> {
        let named: Vec<_> = self.readers.iter().map(|reader| reader.names()).flatten_ok().try_collect()?;
        let request = &self.folders.inner;
        for name in request.declared.fields().iter().map(|field| field.name()) {
            let lacks = |names: &&Names| matches!(conform::find_name(&names.columns, name), Ok(None));
            let lacking =
                named.iter().filter(lacks).filter(|names| names.file.folder_value(name).is_none()).collect_vec();
            let Some(Names { file, columns, .. }) = lacking.first() else { continue };
            if self.sees_all && self.all_named && lacking.len() == named.len() {
                let help = match likely(name, columns.iter().map(String::as_str)) {
                    Some(found) => format!("did you mean `{found}`?"),
                    None => format!("it has `{}`", columns.iter().take(30).join("`, `")),
                };
                bail!("no file has a column `{name}`, starting with {}; {help}", file.name);
            }
            if request.schema.index_of(name).is_ok() {
                let (count, all, first) = (lacking.len(), self.listed.len(), &file.name);
                self.notes.push(format!("`{name}` was NULL in {count} of {all} files that lack it, such as {first}"));
            }
        }
        self.notes.extend(named.iter().find(|names| names.lines_above > 0).map(|names| {
            format!("lines above a header were skipped, such as {} in {}", names.lines_above, names.file.name)
        }));
        Ok(())
    }
}

impl Source for Files {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        let (mut open, mut chunks) = (self.readers.iter_mut().filter(|reader| !reader.status().ended), Vec::new());
        if let Some(reader) = open.next() {
            chunks = reader.poll(demand)?;
            if self.sees_all && reader.status().ended && open.next().is_none() {
                self.opener.used_json().map(|json| json.check_spelling()).transpose()?;
            }
        }
        chunks.into_iter().map(|(file, chunk)| self.folders.complete(&file, self.in_log_order(&file, chunk)?)).collect()
    }

    fn status(&self) -> Status {
        let statuses = self.readers.iter().map(|reader| reader.status()).collect_vec();
        let open = statuses.iter().find(|status| !status.ended);
        let progress = statuses.iter().filter_map(|status| status.progress);
        let decoded = self.opener.notes();
        let read = statuses.iter().flat_map(|status| &status.notes);
        Status {
            floor: open.and_then(|status| status.floor),
            caught_up: open.is_none(),
            ended: open.is_none(),
            progress: progress.reduce(|left, right| (left.0 + right.0, left.1 + right.1)),
            notes: self.notes.iter().chain(read).cloned().chain(decoded).collect(),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        let files = self.digest.get().copied().map_or_else(|| listing::digest(&self.listed), Ok)?;
        self.digest.get_or_init(|| files);
        let readers = self.readers.iter().map(|reader| reader.position()).collect();
        Ok(serde_json::to_value(Position { files, readers })?)
    }
}
