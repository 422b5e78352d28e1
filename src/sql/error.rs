//! Errors that point into the job file.

use std::collections::BTreeMap;

use datafusion_common::{DataFusionError, SchemaError};
use datafusion_sql::sqlparser::parser::ParserError;
use datafusion_sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use samestream_connectors::options::{OptionError, likely};

/// A fault in a job's SQL, with its file, line and column.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SqlError(String);

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// An error before it is laid over the text.
#[derive(Debug)]
pub(crate) struct Problem {
    message: String,
    place: Place,
}

#[derive(Debug)]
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
            other => Self::new(other.message()),
        };
        if let Some(span) = first.diagnostic().and_then(|diagnostic| diagnostic.span) {
            problem.place = Place::At(Location::new(span.start.line, span.start.column));
        }
        problem
    }
}

/// A job file, kept so that errors found later can still point into it.
pub(crate) struct Script {
    pub name: String,
    pub text: String,
    /// By table and key. The empty key is the table itself.
    pub options: BTreeMap<(String, String), Location>,
}

impl Script {
    pub fn locate(&self, problem: impl Into<Problem>) -> SqlError {
        let Problem { message, place } = problem.into();
        let (location, quote) = match place {
            Place::At(location) => (Some(location), true),
            Place::Option { table, key } => {
                (self.options.get(&(table.clone(), key)).or(self.options.get(&(table, String::new()))).copied(), false)
            }
            Place::Unknown | Place::Word(_) => (None, false),
        };
        let Some(Location { line, column }) = location else { return SqlError(format!("{}: {message}", self.name)) };
        let head = format!("{}:{line}:{column}: {message}", self.name);
        // A line that holds options may hold a password.
        let may_quote = quote && !self.options.iter().any(|((_, key), option)| !key.is_empty() && option.line == line);
        SqlError(
            match self
                .text
                .lines()
                .nth(line as usize - 1)
                .filter(|text| may_quote && text.len() <= 400 && !text.contains("'properties."))
            {
                Some(text) => {
                    format!("{head}\n  {}\n  {:>column$}", text.replace('\t', " "), '^', column = column as usize)
                }
                None => head,
            },
        )
    }
}
