//! Rows as Protobuf messages. Each column is converted whole, and then written row by row.

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, RecordBatch, StringViewArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type, SchemaRef, UInt32Type, UInt64Type};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::message::find_field;
use super::wire::{WellKnown, zigzag};
use crate::format::{Encode, records};
use crate::timestamp::nanos_in;

pub struct Encoder {
    message: MessageDescriptor,
    prefix: Vec<u8>,
}

impl Encoder {
    pub fn new(message: MessageDescriptor, schema: &SchemaRef) -> Result<Self> {
        let encoder = Self { message, prefix: Vec::new() };
        // Types that do not fit show at once.
        encoder.encode(&RecordBatch::new_empty(schema.clone()))?;
        Ok(encoder)
    }

    pub fn with_prefix(self, prefix: Vec<u8>) -> Self {
        Self { prefix, ..self }
    }
}

impl Encode for Encoder {
    fn encode(&self, batch: &RecordBatch) -> Result<LargeBinaryArray> {
        let fields = fields(&self.message, &batch.clone().into())?;
        Ok(records(batch.num_rows(), |row, out| {
            out.extend_from_slice(&self.prefix);
            fields.iter().for_each(|field| field.write(row, out));
        }))
    }
}

enum Values {
    Number(WireType, Vec<u64>),
    Text(StringViewArray),
    Bytes(Vec<Vec<u8>>),
    Message(Vec<Field>),
}

struct Field {
    number: u32,
    values: Values,
    /// Of the values, and so of a list's items.
    nulls: Option<NullBuffer>,
    /// Each row's items, and whether it has a list at all.
    list: Option<(OffsetBuffer<i32>, Option<NullBuffer>)>,
    packed: bool,
    /// A plain proto3 field is left out when it has its default.
    omits_default: bool,
}

fn fields(message: &MessageDescriptor, row: &StructArray) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for (name, array) in row.column_names().into_iter().zip(row.flatten().1) {
        let absent = || format!("the message `{}` has no field `{name}`", message.full_name());
        let field = find_field(message, name)?.with_context(absent)?;
        fields.push(Field::new(&field, &array).with_context(|| format!("`{name}`"))?);
    }
    fields.sort_by_key(|field| field.number);
    Ok(fields)
}

/// Fails where a value would change.
fn exactly(array: &dyn Array, to: DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, &to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

impl Field {
    fn new(field: &FieldDescriptor, array: &ArrayRef) -> Result<Self> {
        let (items, offsets): (ArrayRef, _) = match array.data_type() {
            DataType::List(_) if field.is_list() => {
                (array.as_list::<i32>().values().clone(), Some(array.as_list::<i32>().offsets().clone()))
            }
            DataType::Map(..) if field.is_map() => {
                let pair = [("key", array.as_map().keys().clone()), ("value", array.as_map().values().clone())];
                (std::sync::Arc::new(StructArray::try_from(pair.to_vec())?), Some(array.as_map().offsets().clone()))
            }
            _ if field.is_list() || field.is_map() || field.is_group() => {
                bail!("a {} cannot be written as a repeated field, map or group", array.data_type())
            }
            _ => (array.clone(), None),
        };
        Ok(Self {
            number: field.number(),
            values: Values::new(&field.kind(), &items)?,
            nulls: items.logical_nulls(),
            omits_default: offsets.is_none() && !field.supports_presence() && !field.parent_message().is_map_entry(),
            list: offsets.map(|offsets| (offsets, array.logical_nulls())),
            packed: field.is_packed(),
        })
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) {
        let is_valid = |nulls: &Option<NullBuffer>, row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let rows = match &self.list {
            Some((offsets, nulls)) if is_valid(nulls, row) => offsets[row] as usize..offsets[row + 1] as usize,
            None if is_valid(&self.nulls, row) && !(self.omits_default && self.values.is_default(row)) => row..row + 1,
            _ => return,
        };
        // A list cannot hold NULL, so such an item is written as the default.
        let write =
            |row, out: &mut Vec<u8>| self.values.write(Some(row).filter(|&row| is_valid(&self.nulls, row)), out);
        if self.packed && !rows.is_empty() {
            encode_key(self.number, WireType::LengthDelimited, out);
            return delimited(out, |out| rows.for_each(|row| write(row, out)));
        }
        for row in rows {
            let wire = if let Values::Number(wire, _) = self.values { wire } else { WireType::LengthDelimited };
            encode_key(self.number, wire, out);
            write(row, out);
        }
    }
}

impl Values {
    fn new(kind: &Kind, array: &ArrayRef) -> Result<Self> {
        let from = array.data_type();
        let number = |bits: Vec<u64>| Self::Number(kind.wire_type(), bits);
        macro_rules! bits {
            ($arrow:ty, $convert:expr) => {{
                let values = exactly(array, <$arrow as arrow::datatypes::ArrowPrimitiveType>::DATA_TYPE)?;
                number(values.as_primitive::<$arrow>().values().iter().copied().map($convert).collect())
            }};
        }
        let text = || anyhow::Ok(exactly(array, DataType::Utf8View)?.as_string_view().clone());
        Ok(match (kind, from, WellKnown::of(kind)) {
            (_, DataType::Null, _) if kind.as_message().is_some() => Self::Message(Vec::new()),
            (Kind::Message(message), DataType::Struct(_), _) => Self::Message(fields(message, array.as_struct())?),
            (Kind::Message(message), _, Some(WellKnown::Wrapper)) => {
                Self::Message(fields(message, &StructArray::try_from(vec![("value", array.clone())])?)?)
            }
            (Kind::Message(message), DataType::Timestamp(unit, _), Some(WellKnown::Timestamp)) => {
                let (ticks, nanos) = (exactly(array, DataType::Int64)?, nanos_in(*unit));
                let part = |part: &dyn Fn(i64) -> i64| -> ArrayRef {
                    std::sync::Arc::new(ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(part))
                };
                let seconds = part(&|ticks| ticks.div_euclid(1_000_000_000 / nanos));
                let fraction = part(&|ticks| ticks.rem_euclid(1_000_000_000 / nanos) * nanos);
                Self::Message(fields(
                    message,
                    &StructArray::try_from(vec![("seconds", seconds), ("nanos", fraction)])?,
                )?)
            }
            (Kind::String, from, _) if !from.is_nested() => Self::Text(text()?),
            (Kind::Bytes, from, _) if from.is_string() => {
                let decode = |text: Option<&str>| BASE64_STANDARD.decode(text.unwrap_or_default());
                Self::Bytes(text()?.iter().map(decode).collect::<Result<_, _>>().context("the text is not base64")?)
            }
            (Kind::Enum(names), from, _) if from.is_string() => {
                let find = |name: &str| {
                    let found = names.get_value_by_name(name).map(|value| value.number()).or(name.parse().ok());
                    found.with_context(|| format!("the enum `{}` has no value `{name}`", names.full_name()))
                };
                number(text()?.iter().map(|name| Ok(name.map_or(Ok(0), find)? as u64)).collect::<Result<_>>()?)
            }
            (Kind::Bool, DataType::Boolean, _) => number(array.as_boolean().values().iter().map(u64::from).collect()),
            (Kind::Double, from, _) if from.is_numeric() => bits!(Float64Type, f64::to_bits),
            (Kind::Float, from, _) if from.is_numeric() => bits!(Float32Type, |value| value.to_bits().into()),
            _ => {
                let mismatch = || format!("a {from} cannot be written as {kind:?}: write a CAST, or change the field");
                ensure!(from.is_integer() || from.is_null(), mismatch());
                match kind {
                    Kind::Int32 | Kind::Sfixed32 | Kind::Enum(_) => bits!(Int32Type, |value| value as u64),
                    Kind::Int64 | Kind::Sfixed64 => bits!(Int64Type, |value| value as u64),
                    Kind::Sint32 => bits!(Int32Type, |value| zigzag(value.into())),
                    Kind::Sint64 => bits!(Int64Type, zigzag),
                    Kind::Uint32 | Kind::Fixed32 => bits!(UInt32Type, u64::from),
                    Kind::Uint64 | Kind::Fixed64 => bits!(UInt64Type, u64::from),
                    _ => bail!(mismatch()),
                }
            }
        })
    }

    fn is_default(&self, row: usize) -> bool {
        match self {
            Self::Number(_, bits) => bits[row] == 0,
            Self::Text(texts) => texts.value(row).is_empty(),
            Self::Bytes(values) => values[row].is_empty(),
            Self::Message(_) => false,
        }
    }

    /// Without a row, writes the default.
    fn write(&self, row: Option<usize>, out: &mut Vec<u8>) {
        match (self, row) {
            (Self::Number(wire, bits), _) => match (wire, row.map_or(0, |row| bits[row])) {
                (WireType::SixtyFourBit, bits) => out.extend(bits.to_le_bytes()),
                (WireType::ThirtyTwoBit, bits) => out.extend((bits as u32).to_le_bytes()),
                (_, bits) => encode_varint(bits, out),
            },
            (_, None) => out.push(0),
            (Self::Text(texts), Some(row)) => delimited(out, |out| out.extend_from_slice(texts.value(row).as_bytes())),
            (Self::Bytes(values), Some(row)) => delimited(out, |out| out.extend_from_slice(&values[row])),
            (Self::Message(fields), Some(row)) => {
                delimited(out, |out| fields.iter().for_each(|field| field.write(row, out)))
            }
        }
    }
}

/// Writes the length before what `write` writes. Most lengths take one byte, so few need a move.
fn delimited(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(0);
    write(out);
    match out.len() - start - 1 {
        short @ ..0x80 => out[start] = short as u8,
        long => {
            let mut length = Vec::new();
            encode_varint(long as u64, &mut length);
            out.splice(start..=start, length);
        }
    }
}
