//! A table's `WITH (…)` options, and `${NAME}` within them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

/// The values of `${NAME}`.
#[derive(Clone, Default)]
pub struct Variables(pub BTreeMap<String, String>);

impl Variables {
    pub fn get(&self, name: &str) -> Result<&str, String> {
        let missing = || format!("${{{name}}} has no value: pass --var {name}=… or set it in the environment");
        self.0.get(name).map(String::as_str).ok_or_else(missing)
    }

    /// Fills in every `${NAME}`, once: a value is never expanded again. `$${` is a plain `${`.
    pub fn expand(&self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            match after.split_once('}').filter(|(name, _)| is_name(name)) {
                _ if before.ends_with('$') => (expanded, rest) = (expanded + "{", after),
                Some((name, after)) => (expanded, rest) = (expanded + self.get(name)?, after),
                None => (expanded, rest) = (expanded + "${", after),
            }
        }
        Ok(expanded + rest)
    }
}

/// An option that is unknown, missing or wrong.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OptionError {
    pub table: String,
    pub key: String,
    pub message: String,
}

type Result<T, E = OptionError> = std::result::Result<T, E>;

/// The known name that `name` is probably a slip for.
pub fn likely<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored =
        known.into_iter().map(|known| (strsim::normalized_damerau_levenshtein(&name, &known.to_lowercase()), known));
    scored
        .filter(|(score, _)| *score >= 0.5)
        .max_by(|left, right| left.0.total_cmp(&right.0).then(right.1.cmp(left.1)))
        .map(|(_, known)| known)
}

/// Stricter than [`likely`], since it decides that something is an error: only punctuation, case or
/// one slip of the hand may differ.
pub(crate) fn is_nearly(name: &str, other: &str) -> bool {
    let [name, other] = [name, other].map(|name| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), ""));
    let (shorter, longer) = (name.len().min(other.len()), name.len().max(other.len()));
    shorter > 0
        && (name == other || (shorter >= 4 && longer - shorter <= 1 && strsim::osa_distance(&name, &other) == 1))
}

/// Variables are filled in when an option is read, so a command needs only those that it uses.
#[derive(Clone)]
pub struct Options {
    pub table: String,
    pub values: BTreeMap<String, String>,
    pub variables: Variables,
}

impl Options {
    pub fn error(&self, key: &str, message: impl Display) -> OptionError {
        OptionError { table: self.table.clone(), key: key.to_owned(), message: message.to_string() }
    }

    /// Refuses any key that is not `known`. A known key ending in `.` stands for all that start so.
    pub fn allow(&self, known: &[&str], user: &str) -> Result<()> {
        let fits = |key: &str, known: &str| if known.ends_with('.') { key.starts_with(known) } else { key == known };
        let Some(key) = self.values.keys().find(|key| !known.iter().any(|known| fits(key, known))) else {
            return Ok(());
        };
        let help = match likely(key, known.iter().copied()) {
            Some(known) => format!("did you mean '{known}'?"),
            None => format!("it takes '{}'", known.join("', '")),
        };
        Err(self.error(key, format!("{user} has no option '{key}'; {help}")))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.values
            .get(key)
            .map(|value| self.variables.expand(value).map_err(|error| self.error(key, error)))
            .transpose()
    }

    pub fn required(&self, key: &str) -> Result<String> {
        self.require(key)?;
        Ok(self.text(key)?.unwrap_or_default())
    }

    /// Checks that the option is there, without needing its variables.
    pub fn require(&self, key: &str) -> Result<()> {
        match self.values.contains_key(key) {
            true => Ok(()),
            false => Err(self.error(key, format!("table `{}` needs the option '{key}'", self.table))),
        }
    }

    pub fn read<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let read = |text: String| {
            parse(text.trim()).ok_or_else(|| self.error(key, format!("'{key}' is '{text}', but must be {expected}")))
        };
        self.text(key)?.map(read).transpose()
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.read(key, "a number in range", |text| text.parse().ok())
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        let within_reason = |duration: &Duration| duration.as_secs() < 1 << 34;
        self.read(key, "a duration such as '10 s'", |text| humantime::parse_duration(text).ok().filter(within_reason))
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
        let find =
            |text: &str| choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
        self.read(key, &format!("one of {}", names.join(", ")), find)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }
}
