//! Rows that come with types of their own, from Parquet or from memory, as the declared columns.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};

use super::conform::{conform, is_text};
use crate::format::{columns::in_order, spare};
use crate::json::{self, Faults, column::Column};
use crate::source::{Fault, LOG_ORDER, Request};

/// `found` has the input's column for each requested one. Those that it lacks are NULL.
pub fn decode(
    request: &Request,
    unit: Option<TimeUnit>,
    found: impl Iterator<Item = Option<ArrayRef>>,
    first_row: u64,
    rows: usize,
) -> Result<(RecordBatch, Faults)> {
    let (mut columns, mut faults) = (Vec::new(), Vec::new());
    for (field, found) in request.schema.fields().iter().zip(found) {
        let Some(found) = found else {
            columns.push(match field.name().as_str() {
                LOG_ORDER => Arc::new(Int64Array::from_iter_values((first_row as i64..).take(rows))),
                _ => new_null_array(field.data_type(), rows),
            });
            continue;
        };
        let conformed = if is_text(found.data_type()) && field.data_type().is_temporal() {
            Column::of(request, field.data_type())?.fill(cast(&found, &DataType::Utf8View)?.as_string_view().iter())
        } else {
            conform(&found, field.data_type(), unit)
        };
        let spare = spare::name_of(field);
        let (column, failures) = match conformed {
            Err(_) if spare.is_some() => {
                (new_null_array(field.data_type(), rows), (0..rows).map(|row| (row, String::new())).collect())
            }
            other => other.with_context(|| format!("column `{}`", field.name()))?,
        };
        columns.push(column);
        faults.extend(failures.into_iter().map(|(row, reason)| match spare {
            Some(name) => (row, Fault::Undecoded(vec![name.clone()])),
            None => (row, Fault::Unreadable(format!("`{}`: {reason}", field.name()))),
        }));
    }
    Ok((json::batch(&request.schema, columns, rows)?, in_order(faults)))
}

/// Whether values sort as the times that they become. Text does not, and local times do not where clocks go back.
pub fn has_order_of(found: &DataType, wanted: &DataType) -> bool {
    let is_local = matches!((found, wanted), (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_))));
    !is_local && (found.is_temporal() || found.is_integer())
}

/// The event times that values become, with `unknown` for any that becomes none.
pub fn micros(values: &ArrayRef, wanted: &DataType, unit: Option<TimeUnit>, unknown: i64) -> Option<Vec<i64>> {
    let DataType::Timestamp(wanted_unit, _) = wanted else { return None };
    let tick = crate::timestamp::nanos_in(*wanted_unit) / 1000;
    let ticks = cast(&conform(values, wanted, unit).ok()?.0, &DataType::Int64).ok()?;
    let ticks = ticks.as_primitive::<Int64Type>().iter();
    Some(ticks.map(|ticks| ticks.map_or(unknown, |ticks| ticks.saturating_mul(tick))).collect())
}
