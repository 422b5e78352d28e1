//! Reads the files that a job includes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use datafusion_sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use samestream_connectors::options::Variables;

use super::error::{Problem, Result, Script};
use super::syntax::tokens;

const SCRIPT_BYTES: usize = 1 << 20;
const DEEPEST: usize = 16;

struct Reader<'a> {
    script: &'a mut Script,
    variables: &'a Variables,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    finished: Vec<PathBuf>,
    statements: Vec<Vec<TokenWithSpan>>,
}

/// The job's statements, with each `INCLUDE` replaced by its file's. Every file is added to `script`.
pub fn statements(
    script: &mut Script,
    name: &str,
    text: &str,
    variables: &Variables,
) -> Result<Vec<Vec<TokenWithSpan>>> {
    let open = vec![Path::new(name).canonicalize().unwrap_or_default()];
    let mut reader = Reader { script, variables, open, finished: Vec::new(), statements: Vec::new() };
    reader.script.whole = reader.read(name, text)?;
    Ok(reader.statements)
}

impl Reader<'_> {
    /// Returns the text with its included files in place.
    fn read(&mut self, name: &str, text: &str) -> Result<String> {
        let text = text.trim_start_matches('\u{feff}');
        let lines_before = self.script.add(name, text);
        if self.script.bytes() > SCRIPT_BYTES {
            return Err(Problem::new(format!(
                "a job and its included files may have at most {} MiB",
                SCRIPT_BYTES >> 20
            )));
        }
        let (mut whole, mut copied) = (String::new(), 0);
        let offset = |place: Location| offset_of(text, place.line - lines_before, place.column);
        for statement in tokens::statements(text, lines_before)? {
            match &statement[..] {
                [TokenWithSpan { token: Token::Word(word), span }, rest @ ..]
                    if word.value.eq_ignore_ascii_case("include") =>
                {
                    let [TokenWithSpan { token: Token::SingleQuotedString(path), span: last }] = rest else {
                        return Err(Problem::at(span.start, "write INCLUDE 'file.sql';"));
                    };
                    let included = self.include(name, path).map_err(|problem| problem.within(rest))?;
                    // The line break ends any comment that the file ends with.
                    whole.extend([&text[copied..offset(span.start)], &included, "\n"]);
                    copied = offset(last.end);
                }
                _ => self.statements.push(statement),
            }
        }
        Ok(whole + &text[copied..])
    }

    fn include(&mut self, beside: &str, written: &str) -> Result<String> {
        let path = Path::new(beside).with_file_name(self.variables.expand(written).map_err(Problem::new)?);
        let unreadable = |error| Problem::new(format!("cannot read {}: {error}", path.display()));
        let identity = path.canonicalize().map_err(unreadable)?;
        if self.open.contains(&identity) {
            return Err(Problem::new(format!("{} includes itself", path.display())));
        }
        if self.finished.contains(&identity) {
            return Ok(String::new());
        }
        if self.open.len() > DEEPEST {
            return Err(Problem::new(format!("INCLUDE may be nested at most {DEEPEST} deep")));
        }
        let mut text = String::new();
        let file = File::open(&path).map_err(unreadable)?;
        file.take(SCRIPT_BYTES as u64 + 1).read_to_string(&mut text).map_err(unreadable)?;
        self.open.push(identity);
        let whole = self.read(&path.to_string_lossy(), &text)?;
        self.finished.extend(self.open.pop());
        Ok(whole)
    }
}

/// The tokenizer counts lines and characters from 1.
fn offset_of(text: &str, line: u64, column: u64) -> usize {
    let start: usize = text.split_inclusive('\n').take(line as usize - 1).map(str::len).sum();
    start + text[start..].chars().take(column as usize - 1).map(char::len_utf8).sum::<usize>()
}
