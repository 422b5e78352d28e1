//! Where CSV's records and cells end.

use anyhow::{Result, ensure};

use crate::blocks::{Framing, Split};
use crate::format::RecordFormat;
use crate::lines::{BYTE_ORDER_MARK, count_lines};
use crate::options::OptionError;

/// A quote counts only at the start of a cell, so `5" disk` is plain text.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    quote: Option<u8>,
    /// Within quotes, beside a doubled quote.
    escape: Option<u8>,
}

pub enum Cell<'a> {
    Plain(&'a [u8]),
    /// What is between the quotes.
    Quoted(&'a [u8]),
    /// Its quote is not closed, or text follows that.
    Broken(&'a [u8]),
}

impl Dialect {
    /// The stated one, or else one for each usual delimiter, the comma first.
    pub fn candidates(format: &RecordFormat) -> Result<Vec<Self>, OptionError> {
        let character = |name: &str| {
            let key = format.option(name);
            let read = |text: String| match text.as_bytes() {
                b"\\t" => Ok(b'\t'),
                [byte] if !matches!(byte, b'\n' | b'\r') => Ok(*byte),
                _ => Err(format.options.error(&key, format!("'{key}' must be one ASCII character, or '\\t'"))),
            };
            format.options.text(&key)?.map(read).transpose()
        };
        let unquoted = format.options.flag(&format.option("disable-quote-character"))? == Some(true);
        let quote = Some(character("quote-character")?.unwrap_or(b'"')).filter(|_| !unquoted);
        let escape = character("escape-character")?.filter(|&escape| Some(escape) != quote);
        let delimiters = character("field-delimiter")?.map_or(b",;\t|".to_vec(), |stated| vec![stated]);
        Ok(delimiters.into_iter().map(|delimiter| Self { delimiter, quote, escape }).collect())
    }

    #[inline]
    fn is_padding(self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' '
    }

    /// The place of the quote that closes the one at `open`.
    #[inline]
    fn closing(self, text: &[u8], open: usize) -> Option<usize> {
        let (quote, mut at) = (text[open], open + 1);
        loop {
            at += memchr::memchr2(quote, self.escape.unwrap_or(quote), text.get(at..)?)?;
            if text[at] == quote && text.get(at + 1) != Some(&quote) {
                return Some(at);
            }
            at += 2;
        }
    }

    /// The place of the line end after the first record, or of the text's end, and whether the
    /// record has quotes. `None` if one stays open.
    #[inline]
    pub fn record_end(self, text: &[u8]) -> Option<(usize, bool)> {
        let (mut at, mut quoted) = (0, false);
        while let Some(next) = memchr::memchr3(b'\n', b'\r', self.quote.unwrap_or(b'\n'), &text[at..]) {
            at += next;
            if Some(text[at]) != self.quote {
                return Some((at, quoted));
            }
            let before = text[..at].iter().rfind(|&&byte| !self.is_padding(byte));
            if before.is_none_or(|&byte| byte == self.delimiter) {
                (at, quoted) = (self.closing(text, at)?, true);
            }
            at += 1;
        }
        Some((text.len(), quoted))
    }

    #[inline]
    pub fn cells(self, record: &[u8]) -> impl Iterator<Item = Cell<'_>> {
        let mut rest = Some(record);
        std::iter::from_fn(move || {
            let text = rest?;
            let end_from = |from: usize| {
                text[from..].iter().position(|&byte| byte == self.delimiter).map_or(text.len(), |end| from + end)
            };
            let open = text.iter().take_while(|&&byte| self.is_padding(byte)).count();
            let (cell, end) = if self.quote.is_none() || text.get(open) != self.quote.as_ref() {
                let end = end_from(open);
                (Cell::Plain(&text[..end]), end)
            } else if let Some(close) = self.closing(text, open) {
                let end = end_from(close + 1);
                match text[close + 1..end].trim_ascii() {
                    [] => (Cell::Quoted(&text[open + 1..close]), end),
                    _ => (Cell::Broken(&text[..end]), end),
                }
            } else {
                (Cell::Broken(text), text.len())
            };
            rest = text.get(end + 1..);
            Some(cell)
        })
    }

    /// What a quoted cell says.
    #[inline]
    pub fn unescape<'a>(self, quoted: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let is_special = |byte: &u8| Some(*byte) == self.quote || Some(*byte) == self.escape;
        if !quoted.iter().any(is_special) {
            return quoted;
        }
        scratch.clear();
        let mut bytes = quoted.iter().peekable();
        while let Some(byte) = bytes.next() {
            scratch.push(*bytes.next_if(|next| is_special(byte) && is_special(next)).unwrap_or(byte));
        }
        scratch
    }

    /// A record's cells, less the space around them and the empty ones at its end.
    pub fn texts(self, record: &[u8]) -> Vec<String> {
        let text = |cell| match cell {
            Cell::Plain(text) | Cell::Broken(text) => String::from_utf8_lossy(text).trim().to_owned(),
            Cell::Quoted(text) => String::from_utf8_lossy(self.unescape(text, &mut Vec::new())).trim().to_owned(),
        };
        let mut texts: Vec<_> = self.cells(record).map(text).collect();
        texts.truncate(texts.iter().rposition(|text| !text.is_empty()).map_or(0, |last| last + 1));
        texts
    }
}

impl Cell<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Plain(text) | Self::Quoted(text) if text.trim_ascii_start().is_empty())
    }
}

/// The records below a header. Empty rows and copies of the header are none.
pub struct Rows {
    pub dialect: Dialect,
    pub header: Vec<u8>,
}

impl Framing for Rows {
    fn whole(&self, bytes: &[u8]) -> usize {
        // A line's two-byte end stays in one block.
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        let unquoted = self.dialect.quote.and_then(|quote| memchr::memchr(quote, bytes)).unwrap_or(bytes.len());
        let mut whole = memchr::memrchr2(b'\n', b'\r', &bytes[..unquoted]).map_or(0, |end| end + 1);
        while let Some((end, _)) = self.dialect.record_end(&bytes[whole..]).filter(|(end, _)| whole + end < bytes.len())
        {
            whole += end + 1;
        }
        whole
    }

    fn split(&self, bytes: &[u8]) -> Split {
        let (mut records, mut start, mut line) = (Vec::with_capacity(bytes.len() / 64), 0, 0);
        while start < bytes.len() {
            let (length, quoted) = self.dialect.record_end(&bytes[start..]).unwrap_or((bytes.len() - start, true));
            let (record, end) = (&bytes[start..start + length], start + length);
            let is_header = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record) == self.header;
            if !is_header && !self.dialect.cells(record).all(|cell| cell.is_empty()) {
                records.push((start..end, line));
            }
            line += 1 + if quoted { count_lines(record) as u32 } else { 0 };
            start = end + 1 + usize::from(bytes[end..].starts_with(b"\r\n"));
        }
        records
    }

    fn check_last(&self, rest: &[u8]) -> Result<()> {
        ensure!(
            self.dialect.record_end(rest).is_some(),
            "a quote in this row is never closed; if quotes are plain text, set 'csv.disable-quote-character' = 'true'"
        );
        Ok(())
    }
}
