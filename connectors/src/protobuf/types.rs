//! The columns that a message stands for, and the message that columns stand for.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::schema::compile_text;
use super::wire::WellKnown;

const DEEPEST: usize = 32;
const MOST_FIELDS: usize = 10_000;

/// Fields that have no SQL type are left out: empty messages, and messages within themselves.
pub fn columns_of(message: &MessageDescriptor, zone: &Option<Arc<str>>) -> Result<Fields> {
    let mut walk = Walk { zone, within: Vec::new(), fields: 0 };
    let columns = walk.row(message);
    ensure!(walk.fields <= MOST_FIELDS, "the message has over {MOST_FIELDS} fields in all: declare the columns");
    Ok(columns)
}

struct Walk<'a> {
    zone: &'a Option<Arc<str>>,
    within: Vec<MessageDescriptor>,
    fields: usize,
}

impl Walk<'_> {
    fn row(&mut self, message: &MessageDescriptor) -> Fields {
        if self.within.contains(message) || self.within.len() > DEEPEST || self.fields > MOST_FIELDS {
            return Fields::empty();
        }
        self.within.push(message.clone());
        let fields =
            message.fields().filter_map(|field| Some(Field::new(field.name(), self.field(&field)?, true))).collect();
        self.within.pop();
        fields
    }

    fn field(&mut self, field: &FieldDescriptor) -> Option<DataType> {
        self.fields += 1;
        Some(match self.single(&field.kind())? {
            DataType::Struct(pair) if field.is_map() => {
                let pair = vec![pair[0].as_ref().clone().with_nullable(false), pair.get(1)?.as_ref().clone()];
                DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
            item if field.is_list() => DataType::new_list(item, true),
            single => single,
        })
    }

    fn single(&mut self, kind: &Kind) -> Option<DataType> {
        Some(match (kind, WellKnown::of(kind)) {
            (_, Some(WellKnown::Timestamp)) => DataType::Timestamp(TimeUnit::Microsecond, self.zone.clone()),
            (Kind::Message(message), Some(WellKnown::Wrapper)) => self.single(&message.get_field(1)?.kind())?,
            (_, Some(WellKnown::Date)) => DataType::Date32,
            (_, Some(WellKnown::Decimal)) => DataType::Decimal128(38, 18),
            (Kind::Double, _) | (_, Some(WellKnown::Duration)) => DataType::Float64,
            (Kind::String | Kind::Bytes | Kind::Enum(_), _) | (_, Some(_)) => DataType::Utf8View,
            (Kind::Message(message), _) => DataType::Struct(Some(self.row(message)).filter(|row| !row.is_empty())?),
            (Kind::Float, _) => DataType::Float32,
            (Kind::Bool, _) => DataType::Boolean,
            (Kind::Int32 | Kind::Sint32 | Kind::Sfixed32, _) => DataType::Int32,
            _ => DataType::Int64,
        })
    }
}

/// A message named `Record` with a field for each column, numbered in order.
pub fn message_for(columns: &Fields) -> Result<MessageDescriptor> {
    let text =
        format!("syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; {}", definition("Record", columns)?);
    let file =
        compile_text(&text, &Default::default()).context("the columns' names must be ones that Protobuf allows")?;
    file.messages().next().context("no message")
}

fn definition(name: &str, columns: &Fields) -> Result<String> {
    let mut body = String::new();
    for (number, column) in (1..).zip(columns) {
        let mut name_of = |data_type: &DataType| -> Result<String> {
            Ok(match data_type {
                DataType::Boolean => "bool".into(),
                DataType::Int8 | DataType::Int16 | DataType::Int32 => "int32".into(),
                whole if whole.is_integer() => "int64".into(),
                DataType::Float32 => "float".into(),
                DataType::Float64 => "double".into(),
                DataType::Timestamp(..) => "google.protobuf.Timestamp".into(),
                DataType::Struct(fields) => {
                    body += &definition(&format!("Row{number}"), fields)?;
                    format!("Row{number}")
                }
                nested if nested.is_nested() => {
                    bail!("`{}`: Protobuf has no list or map directly in another", column.name())
                }
                _ => "string".into(),
            })
        };
        let kind = match column.data_type() {
            DataType::List(item) => format!("repeated {}", name_of(item.data_type())?),
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                format!("map<{}, {}>", name_of(pair[0].data_type())?, name_of(pair[1].data_type())?)
            }
            single => format!("optional {}", name_of(single)?),
        };
        body += &format!("{kind} {} = {number}; ", column.name());
    }
    Ok(format!("message {name} {{ {body}}} "))
}
