//! Text with one record on each line.

use std::ops::Range;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The lines of some text that are not blank.
pub struct Lines {
    /// Each one's bytes, and its number within the text, from zero.
    pub records: Vec<(Range<usize>, u32)>,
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
