//! Text with one record on each line.

use crate::blocks::{Framing, Split};

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Old Macs end lines with a carriage return alone.
pub fn count_lines(text: &[u8]) -> u64 {
    let count = |end| memchr::memchr_iter(end, text).count() as u64;
    Some(count(b'\n')).filter(|&lines| lines > 0).unwrap_or_else(|| count(b'\r'))
}

pub struct ByLine;

impl Framing for ByLine {
    fn whole(&self, bytes: &[u8]) -> usize {
        memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1)
    }

    fn split(&self, bytes: &[u8]) -> Split {
        Lines::of(bytes).records
    }
}

/// The lines of some text that are not blank.
pub struct Lines {
    pub records: Split,
    pub count: u64,
}

impl Lines {
    pub fn of(text: &[u8]) -> Self {
        let (mut records, mut start, mut count) = (Vec::with_capacity(text.len() / 128), 0, 0);
        let unfinished = (!text.is_empty() && !text.ends_with(b"\n")).then_some(text.len());
        for end in memchr::memchr_iter(b'\n', text).chain(unfinished) {
            // Files that were joined end to end have marks in the middle too.
            let from = start + if text[start..end].starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
            let length = text[from..end].trim_ascii_end().len();
            if length > 0 {
                records.push((from..from + length, count));
            }
            (start, count) = (end + 1, count + 1);
        }
        Self { records, count: count.into() }
    }

    pub fn texts<'a>(&self, text: &'a [u8]) -> impl ExactSizeIterator<Item = Option<&'a [u8]>> {
        self.records.iter().map(|(bytes, _)| Some(&text[bytes.clone()]))
    }
}
