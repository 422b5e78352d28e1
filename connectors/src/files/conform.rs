//! From a file's types to the declared ones. A value that would change fails its row.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Int64Type, TimeUnit};
use chrono::DateTime;

use crate::{json, timestamp};

type Failures = Vec<(usize, String)>;

pub fn find_field(fields: &Fields, name: &str) -> Result<Option<usize>> {
    find_name(&fields.iter().map(|field| field.name()).collect::<Vec<_>>(), name)
}

/// By exact name, or else in another case. Only one may have it.
pub fn find_name(names: &[impl AsRef<str>], name: &str) -> Result<Option<usize>> {
    let (found, lower) = (|index: usize| names[index].as_ref(), name.to_lowercase());
    let is_there = names.iter().any(|each| each.as_ref() == name);
    let fits =
        |&index: &usize| if is_there { found(index) == name } else { found(index).trim().to_lowercase() == lower };
    let mut fitting = (0..names.len()).filter(fits);
    match (fitting.next(), fitting.next()) {
        (Some(_), Some(_)) if is_there => bail!("it has two columns named `{name}`"),
        (Some(first), Some(second)) => bail!("`{name}` could be `{}` or `{}`", found(first), found(second)),
        (only, _) => Ok(only),
    }
}

pub fn is_text(data_type: &DataType) -> bool {
    if let DataType::Dictionary(_, values) = data_type { values.is_string() } else { data_type.is_string() }
}

/// `unit` is that of timestamps stored as numbers.
pub fn conform(array: &ArrayRef, to: &DataType, unit: Option<TimeUnit>) -> Result<(ArrayRef, Failures)> {
    use DataType as T;
    let by_parent = |offsets: &[i32], failures: Failures| -> Failures {
        let within =
            failures.into_iter().filter(|(item, _)| (offsets[0]..offsets[offsets.len() - 1]).contains(&(*item as i32)));
        within.map(|(item, reason)| (offsets.partition_point(|&start| start as usize <= item) - 1, reason)).collect()
    };
    Ok(match (array.data_type(), to) {
        (from, _) if from == to => (array.clone(), Vec::new()),
        (T::Null, _) => (new_null_array(to, array.len()), Vec::new()),
        // Data frames have several layouts for the same values.
        (from, _) if is_text(from) && *from != T::Utf8View => conform(&cast(array, &T::Utf8View)?, to, unit)?,
        (T::Dictionary(_, values), _) => conform(&cast(array, values)?, to, unit)?,
        (T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item), T::List(_)) => {
            conform(&cast(array, &T::List(item.clone()))?, to, unit)?
        }
        (T::Struct(found), T::Struct(fields)) => {
            let (row, mut columns, mut failures) = (array.as_struct(), Vec::new(), Vec::new());
            for field in fields {
                let missing = || Ok((new_null_array(field.data_type(), array.len()), Vec::new()));
                let (column, own) = find_field(found, field.name())?
                    .map_or_else(missing, |index| conform(row.column(index), field.data_type(), unit))?;
                columns.push(column);
                failures.extend(own);
            }
            (Arc::new(StructArray::try_new(fields.clone(), columns, row.nulls().cloned())?), failures)
        }
        (T::List(_), T::List(item)) => {
            let list = array.as_list::<i32>();
            let (items, failures) = conform(list.values(), item.data_type(), unit)?;
            (
                Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, list.nulls().cloned())?),
                by_parent(list.offsets(), failures),
            )
        }
        (T::Map(..), T::Map(entries, _)) if let T::Struct(pair) = entries.data_type() => {
            let map = array.as_map();
            let ((keys, mut failures), (values, more)) =
                (conform(map.keys(), pair[0].data_type(), unit)?, conform(map.values(), pair[1].data_type(), unit)?);
            failures.extend(more);
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            (
                Arc::new(MapArray::try_new(
                    entries.clone(),
                    map.offsets().clone(),
                    pairs,
                    map.nulls().cloned(),
                    false,
                )?),
                by_parent(map.offsets(), failures),
            )
        }
        (from, to) if from.is_nested() || to.is_nested() => bail!("it is {from} in the input, but is declared {to}"),
        (T::Timestamp(from, zone), T::Timestamp(..)) => retime(array, *from, zone.is_some(), to)?,
        (T::Date32, T::Timestamp(..)) => {
            retime(&cast(array, &T::Timestamp(TimeUnit::Second, None))?, TimeUnit::Second, false, to)?
        }
        (T::Int32 | T::Int64, T::Timestamp(..)) if let Some(from) = unit => retime(array, from, true, to)?,
        (from, T::Timestamp(..)) if from.is_numeric() && unit.is_none() => {
            bail!("it holds numbers: set 'timestamp-unit' to 's', 'ms', 'us' or 'ns'")
        }
        (from, T::Float32 | T::Float64) if from.is_integer() || from.is_floating() => (cast(array, to)?, Vec::new()),
        (T::Int8 | T::Int16 | T::Int32 | T::UInt8 | T::UInt16 | T::UInt32, T::Int64) => (cast(array, to)?, Vec::new()),
        // Everything else means what the same value would mean in JSON.
        _ => {
            let text = cast(array, &T::Utf8View)?;
            let (column, mut failures) = json::from_text(text.as_string_view().iter(), to, unit)?;
            failures.extend(
                (0..array.len())
                    .filter(|&row| array.is_valid(row) && text.is_null(row))
                    .map(|row| (row, "the value is not UTF-8 text".to_owned())),
            );
            (column, failures)
        }
    })
}

/// Rounds down, as reading the same time from text does. A time that is no instant is local.
fn retime(array: &ArrayRef, from: TimeUnit, is_instant: bool, to: &DataType) -> Result<(ArrayRef, Failures)> {
    let DataType::Timestamp(unit, zone) = to else { bail!("{to} is not a timestamp") };
    let zone = zone.as_deref().filter(|_| !is_instant).map(str::parse).transpose()?;
    let (ticks, nanos) = (cast(array, &DataType::Int64)?, timestamp::nanos_in(from));
    let per_second = 1_000_000_000 / nanos;
    let converted: Int64Array = ticks.as_primitive::<Int64Type>().unary_opt(|ticks| {
        let (mut seconds, fraction) = (ticks.div_euclid(per_second), (ticks.rem_euclid(per_second) * nanos) as u32);
        if zone.is_some() {
            seconds = timestamp::in_zone(DateTime::from_timestamp(seconds, 0)?.naive_utc(), zone.as_ref())
                .and_utc()
                .timestamp();
        }
        timestamp::in_unit((seconds, fraction), *unit)
    });
    let lost = (0..array.len())
        .filter(|&row| converted.null_count() > array.null_count() && array.is_valid(row) && converted.is_null(row));
    Ok((cast(&converted, to)?, lost.map(|row| (row, "the timestamp is out of range".to_owned())).collect()))
}
