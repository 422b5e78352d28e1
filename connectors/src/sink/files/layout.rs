//! A file sink's options.

use std::time::Duration;

use bytesize::ByteSize;

use super::csv::CsvStyle;
use crate::files::Format;
use crate::options::{OptionError, Options};

const FILE_SIZE: &str = "sink.rolling-policy.file-size";
const ROLLOVER: &str = "sink.rolling-policy.rollover-interval";

pub const OPTIONS: &[&str] = &[
    "path",
    "format",
    FILE_SIZE,
    ROLLOVER,
    "csv.header",
    "csv.field-delimiter",
    "csv.null-literal",
    "csv.escape-formulas",
];

/// A file is shown by copying it, and S3 copies at most 5 GiB.
const FILE_SIZES: std::ops::RangeInclusive<ByteSize> = ByteSize::kb(1)..=ByteSize::gib(4);

/// How rows are divided among files, and written in them.
#[derive(Clone)]
pub struct FileLayout {
    pub format: Format,
    /// The columns that name folders.
    pub partition_by: Vec<usize>,
    pub file_bytes: usize,
    /// How long rows may wait for their file to be shown.
    pub rollover: Duration,
    /// Whether all partitions' files end when one does, so that those shown leave no gap.
    pub ends_together: bool,
    /// Where a result with no rows gets its empty file: nothing, or a folder with its closing `/`.
    pub folder_if_empty: String,
    pub csv: CsvStyle,
}

impl FileLayout {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            partition_by: Vec::new(),
            file_bytes: 128 << 20,
            rollover: Duration::from_mins(30),
            ends_together: false,
            folder_if_empty: String::new(),
            csv: CsvStyle::default(),
        }
    }

    pub fn of(options: &Options, format: Format, partition_by: &[usize]) -> Result<Self, OptionError> {
        let size = |text: &str| text.parse().ok().filter(|size| FILE_SIZES.contains(size));
        let (usual, size) = (Self::new(format), options.read(FILE_SIZE, "a size from '1 KB' to '4 GiB'", size)?);
        Ok(Self {
            partition_by: partition_by.to_vec(),
            file_bytes: size.map_or(usual.file_bytes, |size: ByteSize| size.as_u64() as usize),
            rollover: options.duration(ROLLOVER)?.unwrap_or(usual.rollover),
            csv: CsvStyle::of(options)?,
            ..usual
        })
    }
}
