//! Finds columns and their types from the start of each file.

use std::slice;

use anyhow::{Context, Result, ensure};
use arrow::datatypes::Schema;
use itertools::Itertools;

use super::Table;
use super::shape::{MOST_COLUMNS, Shape, TEXT, field};
use crate::blocks::{Framing, Input};
use crate::csv::dialect::{Dialect, Rows};
use crate::csv::header::{Header, candidates};
use crate::csv::means_null;
use crate::files::file::{InputFormat, Listed};
use crate::files::footers;
use crate::format::{Codec, RecordFormat};
use crate::json::scan::Scanner;
use crate::layout;

impl Table {
    pub fn sample(&mut self, file: &Listed, format: InputFormat, bytes: usize) -> Result<()> {
        let InputFormat::Records(codec) = format else { return self.sample_parquet(file) };
        ensure!(matches!(codec, Codec::Json | Codec::Csv), "columns can be inferred only from CSV, JSON and Parquet");
        let mut input = layout::text(file.stream()?, &self.options, false)?;
        input.fill(bytes)?;
        ensure!(
            str::from_utf8(&input.pending)
                .map_or_else(|error| error.error_len().is_none(), |text| !text.contains('\0')),
            "its text is not UTF-8: name its encoding, as in --option encoding=latin1"
        );
        if codec == Codec::Json { self.sample_json(&mut input) } else { self.sample_csv(&input) }?;
        ensure!(self.columns.len() <= MOST_COLUMNS, "it has over {MOST_COLUMNS} columns");
        Ok(())
    }

    fn sample_parquet(&mut self, file: &Listed) -> Result<()> {
        for footer in footers::read(slice::from_ref(file), &Schema::empty())? {
            for column in footer.schema().fields() {
                match Shape::of_parquet(column.data_type()) {
                    Some(shape) => field(&mut self.columns, column.name()).widen(shape),
                    None => self.notes.push(format!(
                        "{:?} is left out: no SQL type holds {}",
                        column.name(),
                        column.data_type()
                    )),
                }
            }
        }
        Ok(())
    }

    fn sample_json(&mut self, input: &mut Input) -> Result<()> {
        let framing = layout::json_framing(input)?;
        let mut row = Shape::Row(std::mem::take(&mut self.columns));
        for text in records(&*framing, &input.pending, input.ended).filter(|text| text.trim_ascii().starts_with(b"{")) {
            // A job would set a broken record aside.
            row.read(&mut Scanner { text, at: 0 }, 0).ok();
        }
        if let Shape::Row(columns) = row {
            self.columns = columns;
        }
        Ok(())
    }

    fn sample_csv(&mut self, input: &Input) -> Result<()> {
        let dialects = Dialect::candidates(&RecordFormat::of(Codec::Csv, &self.options))?;
        let Some(header) = first_row(input, &dialects) else { return Ok(()) };
        let (dialect, null) = (header.dialect, self.options.text("csv.null-literal")?);
        let comma = self.options.text("csv.decimal-separator")?.is_some_and(|separator| separator == ",");
        let shape = |cell: &String| match cell {
            _ if means_null(cell.as_bytes()) || null.as_ref() == Some(cell) => Shape::Unknown,
            _ if comma => Shape::of_bare(cell.replace(',', ".").as_bytes()),
            _ => Shape::of_bare(cell.as_bytes()),
        };
        let mut shapes = vec![Shape::Unknown; width(&header)];
        let rows = Rows { dialect, header: header.text.clone() };
        for record in records(&rows, &input.pending[header.end..], input.ended) {
            if dialect.cells(record).count() >= header.names.len() {
                shapes.iter_mut().zip(dialect.texts(record)).for_each(|(known, cell)| known.widen(shape(&cell)));
            }
        }
        let firsts = header.names.iter().map(shape).collect_vec();
        let is_typed = |shape: &Shape| ![TEXT, Shape::Unknown].contains(shape);
        let is_data = firsts.iter().any(is_typed)
            && !firsts.iter().zip(&shapes).any(|(first, rest)| *first == TEXT && is_typed(rest));
        if self.options.flag("csv.header")?.unwrap_or(!is_data) {
            let twice = header.names.iter().filter(|name| !name.is_empty()).duplicates().collect_vec();
            self.notes.extend(twice.iter().map(|name| format!("{name:?} is left out: the header has it twice")));
            let named = header.names.iter().zip(shapes).filter(|(name, _)| !twice.contains(name));
            named.for_each(|(name, shape)| field(&mut self.columns, name).widen(shape));
            return Ok(());
        }
        shapes.iter_mut().zip(firsts).for_each(|(known, first)| known.widen(first));
        (1..).zip(shapes).for_each(|(place, shape)| field(&mut self.columns, &format!("c{place}")).widen(shape));
        self.set("csv.header", "false");
        let delimiter = str::from_utf8(slice::from_ref(&dialect.delimiter)).context("its delimiter is not ASCII")?;
        self.set("csv.field-delimiter", &delimiter.replace('\t', "\\t"));
        Ok(())
    }
}

fn records<'a>(framing: &dyn Framing, bytes: &'a [u8], is_all: bool) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let whole = if is_all { bytes } else { &bytes[..framing.whole(bytes)] };
    framing.split(whole).into_iter().map(|(range, _)| &whole[range])
}

fn width(line: &Header) -> usize {
    line.dialect.cells(&line.text).count()
}

/// The first line that is as wide as most are, by the delimiter that splits the most lines alike.
fn first_row(input: &Input, dialects: &[Dialect]) -> Option<Header> {
    let best = |dialect: &Dialect| {
        let lines = candidates(input, slice::from_ref(dialect)).filter(|line| !line.names.is_empty()).collect_vec();
        let (usual, count) =
            lines.iter().map(width).counts().into_iter().max_by_key(|&(width, count)| (count, width))?;
        let filled = |line: &Header| line.names.iter().filter(|name| !name.is_empty()).count();
        let most = lines.iter().filter(|line| width(line) == usual).map(filled).max()?;
        // Spreadsheets pad a title with empty cells, and some programs end only the rows with a delimiter.
        let first = lines.into_iter().find(|line| width(line) + 1 >= usual && filled(line) * 2 > most)?;
        Some(((usual > 1, count, usual), first))
    };
    dialects.iter().rev().filter_map(best).max_by_key(|(score, _)| *score).map(|(_, first)| first)
}
