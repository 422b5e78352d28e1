//! One input file, here or in an object store.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use anyhow::{Result, bail};
use percent_encoding::percent_decode_str;

use super::remote::Object;
use crate::format::Codec;
use crate::options::{OptionError, Options};

/// Past this size and this many times its own, a compressed file is taken for a bomb.
const HARMLESS_BYTES: u64 = 64 << 20;
const GREATEST_RATIO: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    Parquet,
    Records(Codec),
}

impl InputFormat {
    pub fn declared(options: &Options) -> Result<Option<Self>, OptionError> {
        let codecs = Codec::NAMES.iter().map(|&(name, codec)| (name, Self::Records(codec)));
        let key = if options.values.contains_key("value.format") { "value.format" } else { "format" };
        options.choice(key, &codecs.chain([("parquet", Self::Parquet)]).collect::<Vec<_>>())
    }
}

pub enum Place {
    Local(PathBuf),
    Remote(Object),
}

pub struct FileInfo {
    /// Its path or URL.
    pub name: Arc<str>,
    pub place: Place,
    pub bytes: u64,
    pub modified: SystemTime,
}

pub type Listed = Arc<FileInfo>;

impl FileInfo {
    pub fn unreadable(&self) -> String {
        format!("cannot read {}", self.name)
    }

    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// In lower case, the last first.
    fn extensions(&self) -> impl Iterator<Item = String> {
        self.file_name().split_once('.').into_iter().flat_map(|(_, rest)| rest.rsplit('.')).map(str::to_lowercase)
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.extensions().next().as_deref(), Some("gz" | "gzip" | "zst" | "zstd"))
    }

    /// By its extension, or else as declared.
    pub fn format(&self, declared: Option<InputFormat>) -> Result<InputFormat> {
        let extension = self.extensions().nth(self.is_compressed().into()).unwrap_or_default();
        let format = match (extension.as_str(), declared) {
            ("json" | "jsonl" | "ndjson", Some(changes @ InputFormat::Records(Codec::DebeziumJson))) => changes,
            ("avro", _) => InputFormat::Records(Codec::Avro),
            ("json" | "jsonl" | "ndjson", _) => InputFormat::Records(Codec::Json),
            ("csv" | "tsv", _) => InputFormat::Records(Codec::Csv),
            ("parquet", _) => InputFormat::Parquet,
            ("bz2" | "xz" | "zip" | "lz4" | "snappy" | "tar" | "tgz" | "7z", _) => {
                bail!("{} is packed, and not by gzip or zstd alone: unpack it first", self.name)
            }
            ("xls" | "xlsx" | "ods", _) => bail!("{} is a spreadsheet: save it as CSV", self.name),
            (_, Some(declared)) => declared,
            (_, None) => bail!("cannot tell the format of {}: set the table's 'format'", self.name),
        };
        Ok(format)
    }

    /// From the nearest `key=value` folder above it. `Some(None)` is Hive's word for NULL.
    pub fn folder_value(&self, key: &str) -> Option<Option<Cow<'_, str>>> {
        let (_, value) = self.folders().find(|(found, _)| found.eq_ignore_ascii_case(key))?;
        Some((value != "__HIVE_DEFAULT_PARTITION__").then_some(value))
    }

    pub fn folders(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        let pairs = self.name.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
        pairs.map(|(key, value)| [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy()).into())
    }

    pub fn open_local(&self) -> Result<File> {
        let Place::Local(path) = &self.place else { bail!("it is not a local file") };
        Ok(File::open(path)?)
    }

    /// Its bytes from the start. An object starts to arrive at once.
    pub fn stored(&self) -> Result<Box<dyn Read + Send>> {
        Ok(match &self.place {
            Place::Local(path) => Box::new(File::open(path)?.take(self.bytes)),
            Place::Remote(object) => Box::new(object.download()),
        })
    }

    /// The same, decompressed.
    pub fn stream(&self) -> Result<Box<dyn Read + Send>> {
        let stored = self.stored()?;
        if !self.is_compressed() || self.bytes == 0 {
            return Ok(stored);
        }
        let packed = Arc::new(AtomicU64::new(0));
        let counted = Counted(stored, packed.clone());
        let input: Box<dyn Read + Send> = match self.extensions().next().as_deref() {
            Some("gz" | "gzip") => Box::new(flate2::read::MultiGzDecoder::new(counted)),
            _ => Box::new(zstd::Decoder::new(counted)?),
        };
        Ok(Box::new(Unpacked { input, packed, bytes: 0 }))
    }
}

struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|&count| _ = self.1.fetch_add(count as u64, Relaxed))
    }
}

struct Unpacked {
    input: Box<dyn Read + Send>,
    packed: Arc<AtomicU64>,
    bytes: u64,
}

impl Read for Unpacked {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(into)?;
        self.bytes += count as u64;
        if self.bytes > HARMLESS_BYTES.max(GREATEST_RATIO * self.packed.load(Relaxed)) {
            let message = format!(
                "it unpacks to over {GREATEST_RATIO} times its size, as a decompression bomb does; if it is real data, \
                 unpack it first"
            );
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        Ok(count)
    }
}
