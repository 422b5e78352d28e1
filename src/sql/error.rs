//! Errors that point into the job file.

use std::collections::BTreeMap;

use datafusion_common::{DataFusionError, SchemaError};
use datafusion_sql::sqlparser::parser::ParserError;
use datafusion_sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use samestream_connectors::options::{OptionError, likely};

/// A fault in a job's SQL, with its file, line and column.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct SqlError {
    text: String,
    place: Option<(String, u64, u64)>,
}

impl SqlError {
    /// The file, line and column, counted from 1.
    pub fn place(&self) -> Option<(&str, u64, u64)> {
        self.place.as_ref().map(|(file, line, column)| (file.as_str(), *line, *column))
    }
}

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// An error before it is laid over the text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Problem {
    message: String,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Unknown,
    At(Location),
    /// Plans keep few positions, so some errors name a word to look for in their statement.
    Word(String),
    Option {
        table: String,
        key: String,
    },
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: Place::Unknown }
    }

    pub fn at(location: Location, message: impl Into<String>) -> Self {
        Self { message: message.into(), place: if location.line == 0 { Place::Unknown } else { Place::At(location) } }
    }

    pub fn near(word: &str, message: impl Into<String>) -> Self {
        Self { message: message.into(), place: Place::Word(word.to_owned()) }
    }

    /// Settles the place within a statement.
    pub fn within(mut self, tokens: &[TokenWithSpan]) -> Self {
        let is_wanted = |token: &&TokenWithSpan| matches!((&token.token, &self.place), (Token::Word(word), Place::Word(wanted)) if word.value.eq_ignore_ascii_case(wanted));
        if let (Place::Unknown | Place::Word(_), Some(token)) =
            (&self.place, tokens.iter().find(is_wanted).or(tokens.first()))
        {
            self.place = Place::At(token.span.start);
        }
        self
    }
}

pub(crate) fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    likely(name, known).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

impl From<OptionError> for Problem {
    fn from(error: OptionError) -> Self {
        Self { message: error.message, place: Place::Option { table: error.table, key: error.key } }
    }
}

impl From<ParserError> for Problem {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::new("the statement is nested too deeply");
        };
        let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some(Self::at(Location::new(line.parse().ok()?, column.parse().ok()?), message))
        });
        located.unwrap_or_else(|| Self::new(text))
    }
}

/// So that a planner or a function can say where the fault is.
impl From<Problem> for DataFusionError {
    fn from(problem: Problem) -> Self {
        Self::External(Box::new(problem))
    }
}

/// Drops the general advice, and the list of signatures, that DataFusion adds to the cause of a wrong call.
fn brief(message: &str) -> &str {
    message.split_once(" No function matches the given name").map_or(message, |(cause, _)| cause.trim_end_matches('.'))
}

impl From<DataFusionError> for Problem {
    fn from(error: DataFusionError) -> Self {
        let first = error.iter().next().unwrap_or(&error);
        let mut problem = match first.find_root() {
            DataFusionError::SchemaError(error, _) => match &**error {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let help = did_you_mean(&field.name, valid_fields.iter().map(|column| column.name()));
                    Self::near(&field.name, format!("there is no column `{}` here{help}", field.flat_name()))
                }
                SchemaError::AmbiguousReference { field } => {
                    Self::near(&field.name, format!("the column `{}` is ambiguous: name its table", field.name))
                }
                other => Self::new(other.to_string()),
            },
            DataFusionError::NotImplemented(what) => Self::new(format!("not supported: {what}")),
            DataFusionError::External(cause) => {
                cause.downcast_ref().cloned().unwrap_or_else(|| Self::new(cause.to_string()))
            }
            // A message on a function quotes its name first.
            other => Self::near(other.message().split('\'').nth(1).unwrap_or_default(), brief(&other.message())),
        };
        if let Some(span) = first.diagnostic().and_then(|diagnostic| diagnostic.span) {
            problem.place = Place::At(Location::new(span.start.line, span.start.column));
        }
        problem
    }
}

struct File {
    name: String,
    text: String,
    /// The lines of all the files are numbered as one.
    lines_before: u64,
}

/// A job's files, kept so that errors found later can still point into them.
#[derive(Default)]
pub(crate) struct Script {
    files: Vec<File>,
    /// The job as one text, with each `INCLUDE` replaced by its file.
    pub whole: String,
    /// By table and key. The empty key is the table itself.
    pub options: BTreeMap<(String, String), Location>,
}

impl Script {
    /// The first is the job file. Returns the number of lines before this one.
    pub fn add(&mut self, name: &str, text: &str) -> u64 {
        let lines_before = self.files.last().map_or(0, |last| last.lines_before + last.text.split('\n').count() as u64);
        self.files.push(File { name: name.to_owned(), text: text.to_owned(), lines_before });
        lines_before
    }

    /// Of the job file, without its folder.
    pub fn name(&self) -> &str {
        self.files[0].name.rsplit('/').next().unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        self.files.iter().map(|file| file.text.len()).sum()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.text.as_str())
    }

    pub fn locate(&self, problem: impl Into<Problem>) -> SqlError {
        let Problem { message, place } = problem.into();
        let (location, quote) = match place {
            Place::At(location) => (Some(location), true),
            Place::Option { table, key } => {
                (self.options.get(&(table.clone(), key)).or(self.options.get(&(table, String::new()))).copied(), false)
            }
            Place::Unknown | Place::Word(_) => (None, false),
        };
        let Some(Location { line, column }) = location else {
            return SqlError { text: format!("{}: {message}", self.files[0].name), place: None };
        };
        let file = self.files.iter().rfind(|file| file.lines_before < line).unwrap_or(&self.files[0]);
        let head = format!("{}:{}:{column}: {message}", file.name, line - file.lines_before);
        // A line that holds options may hold a password.
        let may_quote = quote && !self.options.iter().any(|((_, key), option)| !key.is_empty() && option.line == line);
        SqlError {
            place: Some((file.name.clone(), line - file.lines_before, column)),
            text: match file
                .text
                .lines()
                .nth((line - file.lines_before) as usize - 1)
                .filter(|text| may_quote && text.len() <= 400 && !text.contains("'properties."))
            {
                Some(text) => {
                    format!("{head}\n  {}\n  {:>column$}", text.replace('\t', " "), '^', column = column as usize)
                }
                None => head,
            },
        }
    }
}
