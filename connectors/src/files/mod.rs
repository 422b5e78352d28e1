//! Files that are all there from the start: JSON Lines or Parquet, in any order.

mod conform;
mod json_lines;
mod listing;
mod parquet;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::options::{OptionError, Options};
use crate::source::{Chunk, Demand, Opening, Request, Source, Status};
use listing::Listed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Parquet,
}

impl Format {
    pub const NAMES: [(&str, Self); 2] = [("json", Self::Json), ("parquet", Self::Parquet)];

    pub fn of(options: &Options) -> Result<Option<Self>, OptionError> {
        options.choice("format", &Self::NAMES)
    }

    pub fn extension(self) -> &'static str {
        if self == Self::Json { "jsonl" } else { "parquet" }
    }

    fn of_file(path: &Path, declared: Option<Self>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (extension.as_str(), declared) {
            ("json" | "jsonl" | "ndjson", _) => Ok(Self::Json),
            ("parquet", _) => Ok(Self::Parquet),
            ("gz" | "zst" | "bz2" | "xz" | "zip", _) => bail!("{} is compressed: unpack it first", path.display()),
            ("csv" | "tsv" | "avro" | "pb", _) => {
                bail!("{} is neither JSON Lines nor Parquet, the formats that can be read", path.display())
            }
            (_, Some(declared)) => Ok(declared),
            (_, None) => bail!("cannot tell the format of {}: set the table's 'format'", path.display()),
        }
    }
}

/// Reads the files of one format.
trait Reader: Send {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>>;
    fn status(&self) -> Status;
    fn position(&self) -> Vec<u64>;
}

#[derive(Serialize, Deserialize)]
struct Position {
    /// A digest of the files' names, sizes and ends.
    files: u64,
    readers: [Vec<u64>; 2],
}

struct Files {
    listed: Vec<Listed>,
    digest: std::sync::OnceLock<u64>,
    /// Text comes first, since nothing bounds its times.
    readers: [Box<dyn Reader>; 2],
}

/// Opens a file, a folder or a glob.
pub fn open(path: &Path, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    let listed = listing::list(path, Format::of(&request.options)?)?;
    let position: Option<Position> = opening.position.map(Position::deserialize).transpose()?;
    if let Some(position) = &position {
        ensure!(
            position.files == listing::digest(&listed)?,
            "the files at {} are not those that the checkpoint was reading",
            path.display()
        );
    }
    let [text_from, parquet_from] = position.map(|position| position.readers).unwrap_or_default();
    let of = |format| listed.iter().filter(|file| file.format == format).cloned().collect();
    let readers = [
        json_lines::open(of(Format::Json), request, &text_from)?,
        parquet::open(of(Format::Parquet), request, &parquet_from)?,
    ];
    Ok(Box::new(Files { listed, digest: std::sync::OnceLock::new(), readers }))
}

impl Source for Files {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        self.readers
            .iter_mut()
            .find(|reader| !reader.status().ended)
            .map_or(Ok(Vec::new()), |reader| reader.poll(demand))
    }

    fn status(&self) -> Status {
        let [text, parquet] = self.readers.each_ref().map(|reader| reader.status());
        let ended = text.ended && parquet.ended;
        Status {
            floor: parquet.floor.filter(|_| text.ended),
            caught_up: ended,
            ended,
            progress: text
                .progress
                .zip(parquet.progress)
                .map(|(text, parquet)| (text.0 + parquet.0, text.1 + parquet.1)),
            notes: [text.notes, parquet.notes].concat(),
            partitions: Vec::new(),
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        let files = self.digest.get().copied().map_or_else(|| listing::digest(&self.listed), Ok)?;
        self.digest.get_or_init(|| files);
        Ok(serde_json::to_value(Position { files, readers: self.readers.each_ref().map(|reader| reader.position()) })?)
    }
}
