//! Writes a `CREATE TABLE` for some files, from a sample of them.

mod sample;
mod shape;
mod time;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::files::file::{InputFormat, Listed};
use crate::files::listing::Root;
use crate::options::{Options, Variables};
use crate::source::SourceKind;
use shape::{Shape, field, quoted};
use time::EventTime;

const SAMPLE_BYTES: usize = 16 << 20;
const FILES_FOR_TYPES: usize = 32;
const FILES_FOR_TIMES: usize = 4;

struct Table {
    columns: Vec<(String, Shape)>,
    options: Options,
    notes: Vec<String>,
}

/// At most `count` files, from the first to the last.
fn spread(files: &[Listed], count: usize) -> Vec<&Listed> {
    (0..count).map(|place| place * (files.len() - 1) / (count - 1)).dedup().map(|place| &files[place]).collect()
}

/// `options` are for the table, such as its 'encoding'.
pub fn infer(path: &str, options: &[(String, String)], variables: Variables) -> Result<String> {
    let mut files = Root::new(path, &variables)?.list_some()?;
    files.retain(|file| file.bytes > 0);
    ensure!(!files.is_empty(), "every file of {path} is empty");
    let values = options.iter().cloned().collect();
    let options = Options { table: table_name(path), values, variables };
    let mut table = Table { columns: Vec::new(), options, notes: Vec::new() };
    table.set("connector", "filesystem");
    table.set("path", &path.replace("${", "$${"));
    SourceKind::of(&table.options, &[])?;

    let (declared, sampled) = (InputFormat::declared(&table.options)?, spread(&files, FILES_FOR_TYPES));
    for file in &sampled {
        let format = file.format(declared).map_err(|error| anyhow::anyhow!("{error} (here, --option format=…)"))?;
        table.sample(file, format, SAMPLE_BYTES / sampled.len()).with_context(|| file.unreadable())?;
        table.set("format", if let InputFormat::Records(codec) = format { codec.name() } else { "parquet" });
    }
    table.columns.retain(|(name, _)| !name.is_empty());
    ensure!(!table.columns.is_empty(), "found no columns in {path}");
    for file in &files {
        for (key, _) in file.folders().collect_vec().into_iter().rev().filter(|(key, _)| !key.is_empty()) {
            if table.columns.iter().all(|(name, _)| *name != key) {
                table.notes.push(format!("{key:?} is in the folders' names only, so a live source would lack it"));
            }
            let value = file.folder_value(&key).flatten();
            field(&mut table.columns, &key)
                .widen(value.map_or(Shape::Unknown, |value| Shape::of_bare(value.as_bytes())));
        }
    }
    let time = table.find_times(&spread(&files, FILES_FOR_TIMES))?;
    Ok(table.sql(time))
}

/// The last part of the path that has no wildcard, up to its extension.
fn table_name(path: &str) -> String {
    let stems = path.rsplit('/').filter_map(|part| part.split('.').next());
    let stem = stems.into_iter().find(|stem| !stem.is_empty() && !stem.contains(['*', '?', '[', '=']));
    stem.unwrap_or("events").replace(|c: char| !c.is_alphanumeric(), "_")
}

/// The first round delay that covers the disorder.
fn delay(disorder_ms: i64) -> String {
    let steps: [(&str, i64, &[i64]); 3] =
        [("SECOND", 1, &[1, 2, 5, 10, 30]), ("MINUTE", 60, &[1, 2, 5, 10, 30]), ("HOUR", 3600, &[1, 2, 6, 12])];
    let mut delays = steps
        .iter()
        .flat_map(|&(unit, seconds, counts)| counts.iter().map(move |&count| (count, unit, count * seconds)));
    let days = ((disorder_ms / 86_400_000 + 1).min(36_500), "DAY", 0);
    let (count, unit, _) = delays.find(|(.., seconds)| seconds * 1000 >= disorder_ms).unwrap_or(days);
    format!("INTERVAL '{count}' {unit}")
}

impl Table {
    /// Unless it is set already.
    fn set(&mut self, key: &str, value: &str) {
        self.options.values.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }

    fn sql(mut self, time: Option<EventTime>) -> String {
        let mut lines =
            self.columns.iter().map(|(name, shape)| format!("{} {}", quoted(name), shape.sql())).collect_vec();
        match time {
            Some(EventTime { column, disorder_ms }) => {
                lines.push(format!("WATERMARK FOR {0} AS {0} - {1}", quoted(&column), delay(disorder_ms)));
                self.notes.push(match std::time::Duration::from_millis(disorder_ms as u64) {
                    _ if disorder_ms == 0 => format!("The sampled rows were in the order of {column:?}"),
                    most => format!(
                        "The sampled rows were up to {} out of the order of {column:?}",
                        humantime::format_duration(most)
                    ),
                });
            }
            None => self.notes.push("Windows need a time column and a WATERMARK, and none was found".into()),
        }
        let notes =
            self.notes.iter().unique().map(|note| format!("-- {}.\n", note.replace(char::is_control, " "))).join("");
        let first = |key: &str| ["connector", "path", "format"].iter().position(|known| *known == key).unwrap_or(3);
        let options = self.options.values.iter().sorted_by_key(|(key, _)| first(key));
        let options = options.map(|(key, value)| format!("'{key}' = '{}'", value.replace('\'', "''"))).join(",\n  ");
        format!(
            "{notes}CREATE TABLE {} (\n  {}\n) WITH (\n  {options}\n);\n",
            quoted(&self.options.table),
            lines.join(",\n  ")
        )
    }
}
