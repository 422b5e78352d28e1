//! Rows as CSV. Text is always quoted, which tells it from NULL; arrow-csv cannot do that.

use std::sync::Once;

use anyhow::Result;
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::options::{OptionError, Options};
use crate::sink::text::as_text;

#[derive(Clone)]
pub struct CsvStyle {
    has_header: bool,
    delimiter: u8,
    null: String,
    escapes_formulas: bool,
}

impl Default for CsvStyle {
    fn default() -> Self {
        Self { has_header: true, delimiter: b',', null: String::new(), escapes_formulas: true }
    }
}

/// Every timestamp of a column has as many places, since pandas goes by the first.
pub fn text_options(data_type: &DataType) -> FormatOptions<'static> {
    let (plain, zoned) = match data_type {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => ("%F %T%.9f", "%F %T%.9f%:z"),
        DataType::Timestamp(TimeUnit::Microsecond, _) => ("%F %T%.6f", "%F %T%.6f%:z"),
        _ => ("%F %T%.3f", "%F %T%.3f%:z"),
    };
    FormatOptions::new().with_timestamp_format(Some(plain)).with_timestamp_tz_format(Some(zoned))
}

/// Whether a spreadsheet would run it. After a sign or `@` that takes a call or a link, so phone
/// numbers and handles are none.
fn is_formula(text: &str) -> bool {
    match text.trim_start().as_bytes() {
        [b'=', _, ..] => true,
        [b'+' | b'-' | b'@', rest @ ..] => {
            rest.iter().any(u8::is_ascii_alphabetic) && rest.iter().any(|byte| matches!(byte, b'(' | b'|'))
        }
        _ => false,
    }
}

impl CsvStyle {
    pub fn of(options: &Options) -> Result<Self, OptionError> {
        let (usual, key) = (Self::default(), "csv.field-delimiter");
        // None of these is part of a number or a time.
        let delimiter = match options.text(key)?.as_deref().map(str::as_bytes) {
            None => usual.delimiter,
            Some(b"\\t") => b'\t',
            Some(&[byte @ (b',' | b';' | b'|' | b'\t' | b'^' | b'~' | 1)]) => byte,
            Some(_) => return Err(options.error(key, format!("'{key}' must be one of , ; | ^ ~ or '\\t'"))),
        };
        let is_bare = |text: &str| !text.contains(['"', '\n', '\r', delimiter as char]);
        let bare = |text: &str| is_bare(text).then(|| text.to_owned());
        Ok(Self {
            has_header: options.flag("csv.header")?.unwrap_or(usual.has_header),
            delimiter,
            null: options.read("csv.null-literal", "free of quotes and delimiters", bare)?.unwrap_or(usual.null),
            escapes_formulas: options.flag("csv.escape-formulas")?.unwrap_or(usual.escapes_formulas),
        })
    }

    pub fn header(&self, schema: &Schema) -> Vec<u8> {
        let mut line = Vec::new();
        for name in schema.fields().iter().filter(|_| self.has_header).map(|field| field.name()) {
            match name.chars().all(|character| character.is_alphanumeric() || character == '_') {
                true => line.extend(name.as_bytes()),
                false => self.quote(name, &mut line),
            }
            line.push(self.delimiter);
        }
        line.pop().inspect(|_| line.push(b'\n'));
        line
    }

    fn quote(&self, text: &str, out: &mut Vec<u8>) {
        static WARNING: Once = Once::new();
        out.push(b'"');
        if self.escapes_formulas && is_formula(text) {
            out.push(b'\'');
            WARNING.call_once(|| {
                tracing::warn!(
                    "CSV text that a spreadsheet would run as a formula gets a ' before it; to keep it as it is, \
                     set 'csv.escape-formulas' = 'false' on the sink"
                );
            });
        }
        for part in text.split_inclusive('"') {
            out.extend(part.as_bytes());
            out.extend(part.ends_with('"').then_some(b'"'));
        }
        out.push(b'"');
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let is_text = |data_type: &DataType| data_type.is_nested() || data_type.is_string();
        let columns = batch.columns().iter();
        let columns =
            columns.map(|column| if is_text(column.data_type()) { as_text(column) } else { Ok(column.clone()) });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut cells = Vec::new();
        for column in &columns {
            let formatter = ArrayFormatter::try_new(column, &text_options(column.data_type()))?;
            cells.push((column.logical_nulls(), column.as_string_view_opt(), formatter));
        }
        // Readers skip an empty line.
        let null = if columns.len() == 1 && self.null.is_empty() { "\"\"" } else { &self.null };
        let (mut out, mut cell) = (Vec::with_capacity(batch.num_rows() * columns.len() * 8), String::new());
        for row in 0..batch.num_rows() {
            for (nulls, text, formatter) in &cells {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend(null.as_bytes());
                } else if let Some(text) = text {
                    self.quote(text.value(row), &mut out);
                } else {
                    cell.clear();
                    formatter.value(row).write(&mut cell)?;
                    // Java reads no other spelling.
                    if let Some(sign) = cell.strip_suffix("inf") {
                        cell = format!("{sign}Infinity");
                    }
                    out.extend(cell.as_bytes());
                }
                out.push(self.delimiter);
            }
            out.pop();
            out.push(b'\n');
        }
        Ok(out)
    }
}
