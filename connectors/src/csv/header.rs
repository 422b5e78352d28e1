//! Finds the header: of the first lines, the one that names the most declared columns.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::dialect::Dialect;
use crate::blocks::Input;
use crate::layout::inspect;
use crate::lines::count_lines;

/// A title may be this long.
const MOST_LINES: usize = 50;

pub struct Header {
    pub dialect: Dialect,
    pub names: Vec<String>,
    pub text: Vec<u8>,
    /// Those that are not blank.
    pub lines_above: usize,
    /// Where the rows start.
    pub end: usize,
}

/// Each of the first lines as a header, in each dialect. A title may have a stray quote, so lines
/// are taken one by one.
pub fn candidates<'a>(input: &'a Input, dialects: &'a [Dialect]) -> impl Iterator<Item = Header> + 'a {
    let text = &input.pending[..];
    let starts = [0].into_iter().chain(memchr::memchr2_iter(b'\n', b'\r', text).map(|end| end + 1));
    let is_blank =
        |start: &usize| text[*start..].iter().find(|&&byte| byte != b' ').is_none_or(|end| b"\r\n".contains(end));
    let starts = starts.filter(move |start| !is_blank(start)).take(MOST_LINES).enumerate();
    starts.cartesian_product(dialects).filter_map(move |((lines_above, start), &dialect)| {
        let end = start + dialect.record_end(&text[start..])?.0;
        let line_end = match &text[end..] {
            [] | [b'\r'] if !input.ended => return None,
            [] => 0,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        let line = &text[start..end];
        Some(Header { dialect, names: dialect.texts(line), text: line.to_vec(), lines_above, end: end + line_end })
    })
}

/// `None` if the stream is blank.
pub fn find(input: &mut Input, dialects: &[Dialect], declared: &[&str]) -> Result<Option<Header>> {
    let declared = declared.iter().map(|name| name.to_lowercase()).collect::<std::collections::HashSet<_>>();
    inspect(input, |input, is_last| {
        let score = |header: &Header| {
            let named = header.names.iter().map(|name| name.to_lowercase()).filter(|name| declared.contains(name));
            (std::cmp::Reverse(named.unique().count()), header.lines_above)
        };
        let best = candidates(input, dialects).filter(|header| !header.names.is_empty()).min_by_key(score);
        match best {
            Some(header) if score(&header).0.0 > 0 || declared.is_empty() => Ok(Some(header)),
            Some(first) if is_last || count_lines(&input.pending) > MOST_LINES as u64 => {
                let shown: String = String::from_utf8_lossy(&first.text).chars().take(100).collect();
                bail!(
                    "no header names any declared column; the first line is `{}`. Correct the columns' names, or set \
                     'csv.header' = 'false', 'csv.field-delimiter' or 'encoding'",
                    shown.escape_debug()
                )
            }
            None if is_last && !input.ended => bail!("it has no header: its first line does not end within 1 MiB"),
            None if is_last && input.pending.iter().any(u8::is_ascii_alphanumeric) => {
                bail!("a quote in its header is never closed")
            }
            _ => Ok(None),
        }
    })
}
