//! Finds the rows of a `serve` sink by their keys, given as text.

use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef};
use itertools::Itertools;
use samestream_connectors::from_text;
use samestream_operators::Operator;
use samestream_operators::served::{Found, Table};
use samestream_operators::time::Time;

use super::Refusal;
use crate::graph::{ResultTime, SinkPlan};

pub struct Lookup {
    pub key: Vec<FieldRef>,
    schema: SchemaRef,
    columns: Vec<usize>,
    time: Option<ResultTime>,
    table: OnceLock<Table>,
}

pub struct Latest {
    /// One for each key that has one, in order.
    pub rows: RecordBatch,
    /// For each of those.
    pub times: Vec<Option<Time>>,
    /// For each key, whether it has a row.
    pub present: Vec<bool>,
}

impl Lookup {
    pub(super) fn of(sink: &SinkPlan) -> Self {
        let key = sink.key.iter().map(|&column| sink.schema.fields()[column].clone()).collect();
        Self {
            key,
            schema: sink.schema.clone(),
            columns: sink.columns.clone(),
            time: sink.time,
            table: OnceLock::new(),
        }
    }

    pub(super) fn attach(&self, operator: Option<&dyn Operator>) {
        if let Some(table) = operator.and_then(Table::of) {
            self.table.get_or_init(|| table);
        }
    }

    /// Each key has a value for each of [`Self::key`]. `None` is NULL.
    pub fn latest(&self, keys: &[Vec<Option<String>>]) -> Result<Latest> {
        if let Some(key) = keys.iter().find(|key| key.len() != self.key.len()) {
            let names = self.key.iter().map(|field| format!("`{}`", field.name())).join(", ");
            bail!(Refusal::Malformed(format!("a key needs a value for each of {names}, and one has {}", key.len())));
        }
        let column = |(part, field): (usize, &FieldRef)| {
            let (column, failures) = from_text(keys.iter().map(|key| key[part].as_deref()), field.data_type(), None)?;
            ensure!(failures.is_empty(), Refusal::Malformed(format!("`{}`: {}", field.name(), failures[0].1)));
            Ok(column)
        };
        let columns: Vec<ArrayRef> = self.key.iter().enumerate().map(column).try_collect()?;
        let Found { rows, present, times } = self.table.get().ok_or_else(Refusal::starting)?.look_up(&columns)?;
        let rows = RecordBatch::try_new(self.schema.clone(), rows.project(&self.columns)?.columns().to_vec())?;
        let times = match (times, self.time) {
            (Some(times), _) => times.into_iter().map(Some).collect(),
            (None, Some(shown)) => shown.of(&rows),
            (None, None) => vec![None; rows.num_rows()],
        };
        Ok(Latest { rows, times, present })
    }
}
