//! CSV records, decoded straight into the columns that a job reads.
//!
//! The decoder is our own because arrow-csv fails a whole batch for one bad cell, and the csv crate
//! copies every cell and cannot say where a record ends without parsing it.

pub mod dialect;
pub mod header;

use anyhow::Result;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;
use smallvec::SmallVec;

use crate::blocks::{Input, Layout};
use crate::files::conform::find_name;
use crate::format::{Codec, Decode, RecordFormat, spare};
use crate::json::column::Column;
use crate::json::scan::{Problem, Scalar, Scanner, problem};
use crate::json::{Faults, RECORD_BYTES};
use crate::source::{Fault, Request};
use dialect::{Cell, Dialect, Rows};
use header::Header;

/// Each is written after `csv.`.
pub const OPTIONS: &[&str] = &[
    "header",
    "field-delimiter",
    "quote-character",
    "disable-quote-character",
    "escape-character",
    "null-literal",
    "decimal-separator",
];

/// In a column that is not text.
#[inline]
pub fn means_null(cell: &[u8]) -> bool {
    matches!(cell, b"" | b"NA" | b"N/A" | b"n/a" | b"#N/A" | b"null" | b"NULL" | b"\\N")
}

/// The header of a file or of standard input. `None` if it is blank, or said to have none.
pub fn header(input: &mut Input, request: &Request) -> Result<Option<Header>> {
    let format = RecordFormat::of(Codec::Csv, &request.options);
    if request.options.flag("csv.header")? == Some(false) {
        return Ok(None);
    }
    let declared = request.declared.fields().iter().map(|field| field.name().as_str()).collect_vec();
    header::find(input, &Dialect::candidates(&format)?, &declared)
}

pub fn layout(input: &mut Input, request: &Request) -> Result<Layout> {
    let (format, header) = (RecordFormat::of(Codec::Csv, &request.options), header(input, request)?);
    let dialect = header.as_ref().map_or(Dialect::candidates(&format)?[0], |header| header.dialect);
    let (preamble, text) = header.as_ref().map(|header| (header.end, header.text.clone())).unwrap_or_default();
    let decoder =
        spare::decoder(request, move |request| Ok(Box::new(Decoder::new(&format, request, header.as_ref())?)))?;
    Ok(Layout { framing: Box::new(Rows { dialect, header: text }), decoder: decoder.into(), preamble })
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Boolean,
    Number,
    /// A number with a decimal comma.
    Comma,
    /// Written as JSON.
    Nested,
    Other,
}

pub struct Decoder {
    dialect: Dialect,
    names: Vec<String>,
    empty: Vec<Column>,
    /// For each cell, its column if it is read.
    targets: Vec<Option<(usize, Kind)>>,
    /// The columns that have no cell.
    absent: Vec<usize>,
    null: Option<Vec<u8>>,
    /// A header with spaces around its names shows that they are no part of the text.
    is_padded: bool,
}

impl Decoder {
    /// With no header, the cells are the declared columns in their order.
    pub fn new(format: &RecordFormat, request: &Request, header: Option<&Header>) -> Result<Self> {
        let (options, fields) = (&format.options, request.schema.fields());
        let dialect = header.map_or(Dialect::candidates(format)?[0], |header| header.dialect);
        let declared = request.declared.fields().iter().map(|field| field.name().clone()).collect_vec();
        let cells = header.map_or(&declared, |header| &header.names);
        let comma = options.choice(&format.option("decimal-separator"), &[(".", false), (",", true)])? == Some(true);
        let (mut targets, mut absent) = (vec![None; cells.len()], Vec::new());
        for (column, field) in fields.iter().enumerate() {
            let kind = match field.data_type() {
                DataType::Utf8View => Kind::Text,
                DataType::Boolean => Kind::Boolean,
                number if comma && number.is_numeric() => Kind::Comma,
                number if number.is_numeric() => Kind::Number,
                nested if nested.is_nested() => Kind::Nested,
                _ => Kind::Other,
            };
            let is_anothers = |&cell: &usize| cells[cell] != *field.name() && declared.contains(&cells[cell]);
            match find_name(cells, field.name())?.filter(|cell| !is_anothers(cell) && targets[*cell].is_none()) {
                Some(cell) => targets[cell] = Some((column, kind)),
                None => absent.push(column),
            }
        }
        let has_padding = |cell| matches!(cell, Cell::Plain([b' ', ..] | [.., b' ']));
        Ok(Self {
            dialect,
            names: fields.iter().map(|field| field.name().clone()).collect(),
            empty: fields.iter().map(|field| Column::of(request, field.data_type())).try_collect()?,
            targets,
            absent,
            null: options.text(&format.option("null-literal"))?.map(String::into_bytes),
            is_padded: header.is_some_and(|header| dialect.cells(&header.text).any(has_padding)),
        })
    }

    #[inline]
    fn read_record(&self, columns: &mut [Column], record: &[u8], scratch: &mut Vec<u8>) -> Result<(), String> {
        if record.len() > RECORD_BYTES {
            return Err(format!("the record is longer than {} MiB", RECORD_BYTES >> 20));
        }
        let (mut cells, mut count, mut failure) = (self.dialect.cells(record), 0, None);
        for (target, cell) in self.targets.iter().zip(&mut cells) {
            count += 1;
            if let Some((column, kind)) = *target
                && let Err(problem) = self.read_cell(&mut columns[column], kind, cell, scratch)
            {
                failure.get_or_insert_with(|| format!("`{}`: {}", self.names[column], problem.message));
            }
        }
        // Cells that have shifted explain any that failed.
        if count < self.targets.len() || !cells.all(|cell| cell.is_empty()) {
            let (found, expected) = (self.dialect.cells(record).count(), self.targets.len());
            return Err(format!("the row has {found} cells, and not {expected}"));
        }
        failure.map_or(Ok(()), Err)
    }

    #[inline]
    fn read_cell(&self, column: &mut Column, kind: Kind, cell: Cell, scratch: &mut Vec<u8>) -> Result<(), Problem> {
        let is_quoted = matches!(cell, Cell::Quoted(_));
        let text = match cell {
            Cell::Plain(text) if self.is_padded => text.trim_ascii(),
            Cell::Plain(text) => text,
            Cell::Quoted(text) => self.dialect.unescape(text, scratch),
            Cell::Broken(text) => {
                let shown = String::from_utf8_lossy(&text[..text.len().min(60)]);
                return Err(problem(format!("`{shown}` has a stray quote: double it, or set 'csv.escape-character'")));
            }
        };
        let (text, is_null) = match kind {
            Kind::Text if is_quoted => return column.push(&Scalar::Text(text.into())),
            Kind::Text => (text, self.null.is_none() && text.is_empty()),
            _ => (text.trim_ascii(), means_null(text.trim_ascii())),
        };
        if is_null || self.null.as_deref() == Some(text) {
            column.resize(column.len() + 1);
            return Ok(());
        }
        match kind {
            Kind::Text | Kind::Other => column.push(&Scalar::Text(text.into())),
            Kind::Number => column.push(&Scalar::Text(text.into())).map_err(|failure| match text.contains(&b',') {
                true => problem(format!(
                    "{}; leave out thousands separators, and for a decimal comma set 'csv.decimal-separator'",
                    failure.message
                )),
                false => failure,
            }),
            Kind::Boolean => {
                let is = |words: [&[u8]; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
                let word: &[u8] = match (is([b"1", b"t", b"y", b"yes"]), is([b"0", b"f", b"n", b"no"])) {
                    (true, _) => b"true",
                    (_, true) => b"false",
                    _ => text,
                };
                column.push(&Scalar::Text(word.into()))
            }
            Kind::Comma if text.contains(&b'.') => {
                Err(problem(format!("`{}` has a point, and the decimal separator is a comma", text.escape_ascii())))
            }
            Kind::Comma => {
                let pointed: SmallVec<[u8; 48]> =
                    text.iter().map(|&byte| if byte == b',' { b'.' } else { byte }).collect();
                column.push(&Scalar::Text(pointed[..].into()))
            }
            Kind::Nested => {
                let mut json = Scanner { text, at: 0 };
                column.read(&mut json)?;
                if json.at < text.len() { Err(json.expected("the end of the cell")) } else { Ok(()) }
            }
        }
    }
}

impl Decode for Decoder {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let (mut columns, mut faults, mut scratch) = (self.empty.clone(), Vec::new(), Vec::new());
        columns.iter_mut().for_each(|column| column.reserve(records.len()));
        for (row, record) in records.iter().enumerate() {
            // A message may end as a line does.
            let line = record
                .map(|text| text.strip_suffix(b"\n").map_or(text, |line| line.strip_suffix(b"\r").unwrap_or(line)));
            let fault = match line.map(|line| self.read_record(&mut columns, line, &mut scratch)) {
                Some(Ok(())) => continue,
                Some(Err(reason)) => Fault::Unreadable(reason),
                None => Fault::Tombstone,
            };
            for column in &mut columns {
                column.resize(row);
                column.resize(row + 1);
            }
            faults.push((row, fault));
        }
        self.absent.iter().for_each(|&column| columns[column].resize(records.len()));
        Ok((columns.into_iter().map(Column::finish).try_collect()?, faults))
    }
}
