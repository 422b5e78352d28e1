//! A cursor over one JSON text.

use std::borrow::Cow;

/// Boxed, so that results on the hot path stay small.
pub type Problem = Box<Trouble>;

pub struct Trouble {
    /// The field, from the innermost outward.
    pub path: Vec<String>,
    pub message: String,
}

#[cold]
pub fn problem(message: String) -> Problem {
    Box::new(Trouble { path: Vec::new(), message })
}

/// A value that is neither an object nor an array.
pub enum Scalar<'a> {
    Text(Cow<'a, [u8]>),
    /// A number, `true`, `false`, or something misspelt.
    Bare(&'a [u8]),
}

impl Scalar<'_> {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::Bare(bare) => bare,
        }
    }
}

pub struct Scanner<'a> {
    pub text: &'a [u8],
    pub at: usize,
}

impl<'a> Scanner<'a> {
    #[cold]
    pub fn expected(&self, what: &str) -> Problem {
        problem(match self.at < self.text.len() {
            true => format!("not valid JSON: expected {what} at byte {}", self.at + 1),
            false => format!("not valid JSON: it ends where {what} should be"),
        })
    }

    /// The next byte that is not white space, or zero at the end.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.text.get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                next => return next.copied().unwrap_or(0),
            }
        }
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn eat_null(&mut self) -> bool {
        let found = self.peek() == b'n' && self.text[self.at..].starts_with(b"null");
        self.at += 4 * usize::from(found);
        found
    }

    /// After an element: whether another follows.
    #[inline]
    pub fn more(&mut self, close: u8) -> Result<bool, Problem> {
        match self.peek() {
            next if next == b',' || next == close => {
                self.at += 1;
                Ok(next == b',')
            }
            _ => Err(self.expected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" })),
        }
    }

    /// Passes the string that starts here. Returns it with its quotes, and whether it has escapes.
    #[inline]
    fn quoted(&mut self) -> Result<(&'a [u8], bool), Problem> {
        let (start, mut escaped) = (self.at, false);
        self.at += 1;
        loop {
            self.at = quote_or_backslash(self.text, self.at);
            match self.text.get(self.at) {
                Some(b'"') => break,
                Some(_) => (self.at, escaped) = (self.at + 2, true),
                None => return Err(self.expected("a closing quote")),
            }
        }
        self.at += 1;
        Ok((&self.text[start..self.at], escaped))
    }

    #[inline]
    pub fn string(&mut self) -> Result<Cow<'a, [u8]>, Problem> {
        match self.quoted()? {
            (quoted, false) => Ok(Cow::Borrowed(&quoted[1..quoted.len() - 1])),
            (quoted, true) => match serde_json::from_slice::<String>(quoted) {
                Ok(text) => Ok(Cow::Owned(text.into_bytes())),
                Err(error) => Err(problem(format!("not a valid JSON string: {error}"))),
            },
        }
    }

    #[inline]
    fn bare(&mut self) -> Result<&'a [u8], Problem> {
        let rest = &self.text[self.at..];
        let length = rest.iter().position(|&byte| !IN_BARE[byte as usize]).unwrap_or(rest.len());
        self.at += length;
        if length == 0 { Err(self.expected("a value")) } else { Ok(&rest[..length]) }
    }

    /// `None` at an object or an array.
    #[inline]
    pub fn scalar(&mut self) -> Result<Option<Scalar<'a>>, Problem> {
        Ok(match self.peek() {
            b'"' => Some(Scalar::Text(self.string()?)),
            b'{' | b'[' => None,
            _ => Some(Scalar::Bare(self.bare()?)),
        })
    }

    /// Passes a value and returns its text. Only its extent is checked, with no recursion: a field
    /// that the job does not read cannot make a row bad.
    #[inline]
    pub fn skip(&mut self) -> Result<&'a [u8], Problem> {
        let (first, start) = (self.peek(), self.at);
        match first {
            b'"' => return Ok(self.quoted()?.0),
            b'{' | b'[' => {}
            _ => return self.bare(),
        }
        let mut depth = 0usize;
        loop {
            match self.text.get(self.at) {
                Some(b'"') => {
                    self.quoted()?;
                    continue;
                }
                Some(b'{' | b'[') => depth += 1,
                Some(b'}' | b']') => depth -= 1,
                Some(_) => {}
                None => return Err(self.expected("a closing bracket")),
            }
            self.at += 1;
            if depth == 0 {
                return Ok(&self.text[start..self.at]);
            }
        }
    }
}

const IN_BARE: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
        byte += 1;
    }
    table
};

/// Eight bytes at a time: most strings are too short for a vector search to pay for its call.
#[inline]
fn quote_or_backslash(text: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    while let Some(bytes) = text.get(at..).and_then(<[u8]>::first_chunk::<8>) {
        let word = u64::from_le_bytes(*bytes);
        let found = zero_bytes(word ^ (ONES * u64::from(b'"'))) | zero_bytes(word ^ (ONES * u64::from(b'\\')));
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while text.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\')) {
        at += 1;
    }
    at
}
