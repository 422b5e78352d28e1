//! Results on standard output: JSON Lines for a program, and aligned columns for a terminal.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::Int64Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;

use super::{Sink, WEIGHT};
use crate::json::encode_rows;

pub struct Print {
    as_table: bool,
    /// They only grow, so that later rows mostly line up with earlier ones.
    widths: Vec<usize>,
}

impl Default for Print {
    fn default() -> Self {
        Self { as_table: std::io::stdout().is_terminal(), widths: Vec::new() }
    }
}

impl Print {
    pub fn table() -> Self {
        Self { as_table: true, widths: Vec::new() }
    }

    fn align(&mut self, batch: &RecordBatch) -> Result<String> {
        let options = FormatOptions::new().with_null("NULL").with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));
        let columns = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options))
            .collect::<Result<Vec<_>, _>>()?;
        let header = self
            .widths
            .is_empty()
            .then(|| batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect());
        let rows =
            (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect());
        // Control characters in the data must not reach the terminal as commands.
        let printable = |cell: String| {
            cell.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).join("")
        };
        let lines: Vec<Vec<String>> = header
            .into_iter()
            .chain(rows)
            .map(|cells: Vec<String>| cells.into_iter().map(printable).collect())
            .collect();
        self.widths.resize(columns.len(), 0);
        for cells in &lines {
            self.widths
                .iter_mut()
                .zip(cells)
                .for_each(|(width, cell)| *width = cell.chars().count().min(60).max(*width));
        }
        Ok(lines
            .iter()
            .map(|cells| {
                cells.iter().zip(&self.widths).map(|(cell, width)| format!("{cell:>width$}")).join("  ") + "\n"
            })
            .collect())
    }
}

/// Shows the weights of changes as a first column, `_op`.
fn with_signs(batch: &RecordBatch) -> Result<RecordBatch> {
    let Some(weights) = batch.column_by_name(WEIGHT) else { return Ok(batch.clone()) };
    let signs = weights.as_primitive::<Int64Type>().values().iter().map(|&weight| if weight < 0 { "-" } else { "+" });
    let signs: ArrayRef = Arc::new(StringViewArray::from_iter_values(signs));
    let named = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns().to_vec());
    Ok(RecordBatch::try_from_iter([("_op", signs)].into_iter().chain(named.filter(|(name, _)| *name != WEIGHT)))?)
}

impl Sink for Print {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            let batch = &with_signs(batch)?;
            let text = if self.as_table { self.align(batch)?.into_bytes() } else { encode_rows(batch)? };
            std::io::stdout().write_all(&text)?;
        }
        Ok(std::io::stdout().flush()?)
    }
}
