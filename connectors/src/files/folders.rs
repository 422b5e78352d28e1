//! Columns whose values come from `key=value` folders, and the files that a job can then skip.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;

use super::file::{FileInfo, Listed};
use crate::json::{self, column::Column};
use crate::source::{Chunk, Condition, Request};

pub struct Folders {
    request: Request,
    /// What is left to read from within the files.
    pub inner: Request,
    /// Whether any file's folders give a column that is read.
    give_any: bool,
}

impl Folders {
    pub fn new(files: &[Listed], request: &Request) -> Self {
        let any_gives = |name: &str| files.iter().any(|file| file.folder_value(name).is_some());
        let within = |schema: &SchemaRef| {
            let own = schema
                .fields()
                .iter()
                .filter(|field| files.iter().any(|file| file.folder_value(field.name()).is_none()));
            Arc::new(Schema::new(own.cloned().collect_vec()))
        };
        let schema = within(&request.schema);
        let time = request.time.map(|time| request.schema.field(time).name()).filter(|name| !any_gives(name));
        let time = time.and_then(|name| schema.index_of(name).ok());
        Self {
            request: request.clone(),
            inner: Request { schema, time, declared: within(&request.declared), ..request.clone() },
            give_any: request.schema.fields().iter().any(|field| any_gives(field.name())),
        }
    }

    /// For each requested column that the file's folders give, its one value.
    fn values(&self, file: &FileInfo) -> Result<Vec<Option<ArrayRef>>> {
        let value = |field: &Arc<arrow::datatypes::Field>| {
            let Some(text) = file.folder_value(field.name()) else { return Ok(None) };
            let empty = Column::new(field.data_type(), self.request.timestamp_unit()?)?;
            let (value, failures) = empty.fill([text.as_deref()].into_iter())?;
            match failures.first() {
                Some((_, reason)) => bail!("its folder gives `{}`, and {reason}", field.name()),
                None => Ok(Some(value)),
            }
        };
        self.request.schema.fields().iter().map(value).collect::<Result<_>>().with_context(|| file.unreadable())
    }

    /// False if the folders' values fail the filter of every query.
    pub fn is_needed(&self, file: &FileInfo) -> Result<bool> {
        if !self.give_any {
            return Ok(true);
        }
        let (schema, values) = (&self.request.schema, self.values(file)?);
        let columns = values.iter().zip(schema.fields());
        let columns =
            columns.map(|(value, field)| value.clone().unwrap_or_else(|| new_null_array(field.data_type(), 1)));
        let row = json::batch(schema, columns.collect(), 1)?;
        let excludes = |condition: &Condition| {
            condition.columns.iter().all(|&column| values[column].is_some()) && !(condition.may_hold)(&row)
        };
        let filters = &self.request.filters;
        Ok(filters.is_empty() || filters.iter().any(|filter| !filter.iter().any(excludes)))
    }

    /// Adds the folders' columns to rows from within the file. They win over its own.
    pub fn complete(&self, file: &FileInfo, mut chunk: Chunk) -> Result<Chunk> {
        if self.give_any {
            let (schema, firsts) = (&self.request.schema, UInt32Array::from_value(0, chunk.rows.num_rows()));
            let columns = self.values(file)?.into_iter().zip(schema.fields()).map(|(value, field)| match value {
                Some(value) => Ok(take(&value, &firsts, None)?),
                None => chunk.rows.column_by_name(field.name()).cloned().context("a column was not read"),
            });
            chunk.rows = json::batch(schema, columns.try_collect()?, firsts.len())?;
        }
        Ok(chunk)
    }
}
