//! Sends a message's fields to their columns.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Fields};
use itertools::Itertools;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::column::Column;
use super::wire::{Problem, Reader};
use crate::format::columns::Outline;

/// Field numbers below this are looked up directly.
const DENSE_NUMBERS: u32 = 256;

/// What a field does to the columns.
#[derive(Clone, Default)]
struct Route {
    column: Option<usize>,
    /// The other members of its oneof, which it clears.
    rivals: Vec<usize>,
}

#[derive(Default)]
struct Routes {
    dense: Vec<Route>,
    sparse: Vec<(u32, Route)>,
}

#[derive(Clone)]
pub struct Message {
    /// Those of the wanted columns that the message has.
    names: Arc<[String]>,
    pub columns: Vec<Column>,
    routes: Arc<Routes>,
}

/// By exact name, or else in another case or as JSON spells it, if only one field has that.
pub fn find_field(message: &MessageDescriptor, name: &str) -> Result<Option<FieldDescriptor>> {
    let loose =
        |field: &FieldDescriptor| [field.name(), field.json_name()].iter().any(|own| own.eq_ignore_ascii_case(name));
    match (message.get_field_by_name(name), message.fields().filter(loose).at_most_one()) {
        (Some(exact), _) => Ok(Some(exact)),
        (None, Ok(only)) => Ok(only),
        (None, Err(several)) => {
            bail!("`{name}` could be `{}`", several.map(|field| field.name().to_owned()).join("` or `"))
        }
    }
}

impl Outline for Kind {
    fn field(&self, name: &str) -> Option<Self> {
        let kind = find_field(self.as_message()?, name).ok()??.kind();
        let entry = kind.as_message().filter(|message| message.is_map_entry());
        Some(entry.map(|entry| entry.map_entry_value_field().kind()).unwrap_or(kind))
    }

    fn field_names(&self) -> Vec<String> {
        self.as_message().into_iter().flat_map(MessageDescriptor::fields).map(|field| field.name().to_owned()).collect()
    }
}

impl Message {
    pub fn new(message: &MessageDescriptor, wanted: &Fields) -> Result<Self> {
        let mut read = Vec::new();
        for column in wanted {
            read.extend(
                find_field(message, column.name())?.map(|field| (column.name().as_str(), field, column.data_type())),
            );
        }
        Self::of_fields(message, &read)
    }

    /// Each column is a name, its field and its declared type.
    fn of_fields(message: &MessageDescriptor, read: &[(&str, FieldDescriptor, &DataType)]) -> Result<Self> {
        if let Some(twice) = read.iter().map(|(_, field, _)| field.name()).duplicates().next() {
            bail!("two columns name the field `{twice}`");
        }
        let place = |field: &FieldDescriptor| read.iter().position(|(_, own, _)| own == field);
        let mut routes = Routes::default();
        for field in message.fields() {
            let members = field.containing_oneof().map(|oneof| oneof.fields().collect_vec()).unwrap_or_default();
            let rivals = members.iter().filter(|member| **member != field).filter_map(place).collect();
            let (number, route) = (field.number(), Route { column: place(&field), rivals });
            if number < DENSE_NUMBERS {
                routes.dense.resize(routes.dense.len().max(number as usize + 1), Route::default());
                routes.dense[number as usize] = route;
            } else {
                routes.sparse.push((number, route));
            }
        }
        routes.sparse.sort_by_key(|(number, _)| *number);
        let columns = read.iter().map(|(name, field, to)| Column::new(field, to).with_context(|| format!("`{name}`")));
        Ok(Self {
            names: read.iter().map(|(name, ..)| name.to_string()).collect(),
            columns: columns.try_collect()?,
            routes: Arc::new(routes),
        })
    }

    /// Merges the message into `row`, which is the last with any values.
    #[inline]
    pub fn read(&mut self, bytes: &[u8], row: usize) -> Result<(), Problem> {
        let (mut reader, Routes { dense, sparse }) = (Reader(bytes), &*self.routes);
        while !reader.0.is_empty() {
            let (number, value) = reader.field()?;
            let far = || sparse.binary_search_by_key(&number, |(number, _)| *number).ok().map(|place| &sparse[place].1);
            let Some(route) = dense.get(number as usize).or_else(far) else { continue };
            route.rivals.iter().for_each(|&rival| self.columns[rival].clear(row));
            if let Some(index) = route.column {
                self.columns[index].read(value, row).map_err(|mut problem| {
                    problem.path.push(self.names[index].clone());
                    problem
                })?;
            }
        }
        Ok(())
    }

    pub fn resize(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.resize(rows));
    }

    pub fn clear(&mut self, row: usize) {
        self.columns.iter_mut().for_each(|column| column.clear(row));
    }

    /// `absent` are the rows in which the message itself is not there.
    pub fn finish(self, absent: Option<&NullBuffer>) -> Result<Vec<(String, ArrayRef)>> {
        let arrays = self.columns.into_iter().map(|column| column.finish(absent));
        self.names.iter().zip(arrays).map(|(name, array)| Ok((name.clone(), array?))).collect()
    }
}
