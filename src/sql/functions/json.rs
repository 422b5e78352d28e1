//! Functions of JSON that is held in text.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::DataType;
use serde_json::Value;
use serde_json_path::JsonPath;

use super::native::{BIGINT, Function, TEXT, texts};

struct Path {
    steps: JsonPath,
    /// Finding nothing is an empty result, and no error.
    lax: bool,
    /// It can match many values, so its result is an array of them.
    plural: bool,
}

/// `builtin.sql` knows these by their numbers.
#[derive(Clone, Copy)]
enum Miss {
    Empty = 1,
    Error = 2,
}

impl Path {
    fn new(written: &str) -> Result<Self> {
        let (lax, steps) = match written.trim().split_once(' ') {
            Some((mode, steps)) if mode.eq_ignore_ascii_case("lax") => (true, steps.trim()),
            Some((mode, steps)) if mode.eq_ignore_ascii_case("strict") => (false, steps.trim()),
            _ => (false, written.trim()),
        };
        let is_plural = |unquoted: &str| unquoted.contains(['*', '?', ':', ',']) || unquoted.contains("..");
        let plural = steps.split(['\'', '"']).step_by(2).any(is_plural);
        let steps = JsonPath::parse(steps).map_err(|why| anyhow!("'{written}' is no JSON path: {why}"))?;
        Ok(Self { steps, lax, plural })
    }

    /// The value that is not null and is as `wanted`.
    fn find(&self, text: &str, wanted: fn(&Value) -> bool) -> Result<Value, Miss> {
        let document = serde_json::from_str(text).map_err(|_| Miss::Error)?;
        let found = self.steps.query(&document);
        match if self.plural { Some(found.into_iter().cloned().collect()) } else { found.first().cloned() } {
            Some(Value::Null) => Err(Miss::Empty),
            Some(value) if wanted(&value) => Ok(value),
            _ => Err(if self.lax { Miss::Empty } else { Miss::Error }),
        }
    }
}

fn is_scalar(value: &Value) -> bool {
    !value.is_array() && !value.is_object()
}

fn extract(columns: &[ArrayRef], path: &Path, wanted: fn(&Value) -> bool) -> Result<ArrayRef> {
    let values = columns[0].as_string_view().iter().map(|text| path.find(text?, wanted).ok());
    texts(values, |value, out| match value {
        Value::String(text) => Ok(out.write_str(&text)?),
        other => Ok(write!(out, "{other}")?),
    })
}

fn exists(columns: &[ArrayRef], path: &Path) -> Result<ArrayRef> {
    let is_there = |value: Value| !path.plural || value.as_array().is_some_and(|matches| !matches.is_empty());
    let found = columns[0].as_string_view().iter().map(|text| Some(path.find(text?, |_| true).is_ok_and(is_there)));
    Ok(Arc::new(found.collect::<BooleanArray>()))
}

fn miss(columns: &[ArrayRef], path: &Path) -> Result<ArrayRef> {
    let misses = columns[0].as_string_view().iter().map(|text| Some(path.find(text?, is_scalar).err()? as i64));
    Ok(Arc::new(misses.collect::<Int64Array>()))
}

fn is_json(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    Ok(Arc::new(
        columns[0].as_string_view().iter().map(|text| Some(text.is_some_and(is_json))).collect::<BooleanArray>(),
    ))
}

pub fn functions() -> Vec<Function> {
    vec![
        Function::prepared("json_value", &[TEXT], TEXT, Path::new, |columns, path| extract(columns, path, is_scalar)),
        Function::prepared("json_query", &[TEXT], TEXT, Path::new, |columns, path| {
            extract(columns, path, |value| !is_scalar(value))
        }),
        Function::prepared("json_exists", &[TEXT], DataType::Boolean, Path::new, exists),
        Function::prepared("_json_value", &[TEXT], BIGINT, Path::new, miss),
        Function::new("is_json", &[TEXT], DataType::Boolean, is_json),
    ]
}
