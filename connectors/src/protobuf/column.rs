//! One column being filled from a field's values.
//!
//! Rows start out as the field's default, so an absent field costs nothing, and a later value
//! replaces or joins an earlier one, as Protobuf prescribes. Numbers stay as their bits on the wire
//! until the whole column is converted.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{Array, AsArray};
use arrow::array::{
    ArrayRef, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, ListArray, MapArray, StringViewArray,
    StructArray, UInt32Array, UInt64Array, make_view,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::encoding::WireType;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::message::Message;
use super::render::render;
use super::wire::{Problem, Reader, Value, WellKnown, problem, unzigzag};
use crate::timestamp;

const INLINE_BYTES: usize = 12;

#[derive(Clone)]
enum Text {
    Utf8,
    Base64,
    Rendered(WellKnown, MessageDescriptor),
}

/// What a nested message becomes.
#[derive(Clone)]
enum Shape {
    Row,
    Wrapper,
    Timestamp(TimeUnit, Option<Arc<str>>),
}

#[derive(Clone)]
enum Values {
    /// The flag asks for an enum's names.
    Number(Kind, bool, Vec<u64>),
    Text(Text, Vec<u128>, Vec<u8>),
    Message(Shape, Message),
    /// Each item's row, the items, and whether they are a map's entries.
    List(Vec<u32>, Box<Column>, bool),
}

#[derive(Clone)]
pub struct Column {
    values: Values,
    wire: WireType,
    valid: Vec<bool>,
    /// An absent field is its default, and not NULL.
    defaults: bool,
}

impl Column {
    /// `to` is the declared type. The column gets as near to it as the field's own type allows.
    pub fn new(field: &FieldDescriptor, to: &DataType) -> Result<Self> {
        let item = match to {
            DataType::List(item) if field.is_list() => Self::single(field, item.data_type())?,
            DataType::Map(entries, _) if field.is_map() => Self::single(field, entries.data_type())?,
            _ if field.is_list() => bail!("the field is repeated: declare it as an ARRAY"),
            _ if field.is_map() => bail!("the field is a map: declare it as a MAP"),
            _ => return Self::single(field, to),
        };
        let (wire, values) = (item.wire, Values::List(Vec::new(), Box::new(item), field.is_map()));
        Ok(Self { values, wire, valid: Vec::new(), defaults: true })
    }

    fn single(field: &FieldDescriptor, to: &DataType) -> Result<Self> {
        let kind = field.kind();
        let text = |text| Values::Text(text, Vec::new(), Vec::new());
        let values = match (&kind, to, WellKnown::of(&kind)) {
            (Kind::Message(message), DataType::Struct(fields), _) => {
                Values::Message(Shape::Row, Message::new(message, fields)?)
            }
            (Kind::Message(message), _, Some(WellKnown::Wrapper)) => {
                let value = Fields::from(vec![Field::new("value", to.clone(), true)]);
                Values::Message(Shape::Wrapper, Message::new(message, &value)?)
            }
            (Kind::Message(message), _, Some(WellKnown::Timestamp)) => {
                let shape = match to {
                    DataType::Timestamp(unit, zone) => Shape::Timestamp(*unit, zone.clone()),
                    _ => Shape::Timestamp(TimeUnit::Microsecond, None),
                };
                let parts = ["seconds", "nanos"].map(|name| Field::new(name, DataType::Int64, true));
                Values::Message(shape, Message::new(message, &parts.to_vec().into())?)
            }
            (Kind::Message(message), _, Some(known)) => text(Text::Rendered(known, message.clone())),
            (Kind::Message(_), ..) => bail!("the field is a message: declare it as a ROW"),
            (Kind::String, ..) => text(Text::Utf8),
            (Kind::Bytes, ..) => text(Text::Base64),
            _ => Values::Number(kind.clone(), *to == DataType::Utf8View, Vec::new()),
        };
        Ok(Self {
            values,
            wire: if field.is_group() { WireType::StartGroup } else { kind.wire_type() },
            valid: Vec::new(),
            defaults: !field.supports_presence()
                || (field.parent_message().is_map_entry() && kind.as_message().is_none()),
        })
    }

    /// Adds rows of defaults, or cuts off items.
    pub fn resize(&mut self, rows: usize) {
        self.valid.resize(rows, self.defaults);
        match &mut self.values {
            Values::Number(.., bits) => bits.resize(rows, 0),
            Values::Text(_, views, _) => views.resize(rows, 0),
            Values::Message(_, message) => message.resize(rows),
            Values::List(parents, items, _) => drop_items(parents, items, rows),
        }
    }

    /// Takes `row`, the last with any values, back to the default.
    pub fn clear(&mut self, row: usize) {
        self.valid[row] = self.defaults;
        match &mut self.values {
            Values::Number(.., bits) => bits[row] = 0,
            Values::Text(_, views, _) => views[row] = 0,
            Values::Message(_, message) => message.clear(row),
            Values::List(parents, items, _) => drop_items(parents, items, row),
        }
    }

    #[inline]
    pub fn read(&mut self, value: Value, row: usize) -> Result<(), Problem> {
        match &mut self.values {
            Values::Number(.., bits) if value.wire == self.wire => bits[row] = value.bits,
            Values::Text(Text::Utf8, views, buffer) if value.wire == self.wire => {
                if !value.bytes.is_ascii() && simdutf8::basic::from_utf8(value.bytes).is_err() {
                    return Err(problem("the text is not UTF-8"));
                }
                views[row] = view(value.bytes, buffer);
            }
            _ => self.read_other(value, row)?,
        }
        self.valid[row] = true;
        Ok(())
    }

    #[inline(never)]
    fn read_other(&mut self, value: Value, row: usize) -> Result<(), Problem> {
        let fits = value.wire == self.wire;
        match &mut self.values {
            Values::List(parents, items, _) => {
                let is_packed = value.wire == WireType::LengthDelimited && matches!(items.values, Values::Number(..));
                let mut push = |item| {
                    parents.push(row as u32);
                    items.resize(parents.len());
                    items.read(item, parents.len() - 1)
                };
                if !is_packed {
                    return push(value);
                }
                let mut packed = Reader(value.bytes);
                while !packed.0.is_empty() {
                    push(packed.value(self.wire)?)?;
                }
            }
            Values::Message(shape, message) if fits => {
                message.read(value.bytes, row)?;
                if let Shape::Timestamp(unit, _) = shape {
                    ticks(message, row, *unit).ok_or_else(|| problem("the timestamp is out of range"))?;
                }
            }
            Values::Text(Text::Base64, views, buffer) if fits => {
                views[row] = view(BASE64_STANDARD.encode(value.bytes).as_bytes(), buffer);
            }
            Values::Text(Text::Rendered(known, message), views, buffer) if fits => {
                views[row] = view(render(*known, message, value.bytes).map_err(problem)?.as_bytes(), buffer);
            }
            _ => return Err(problem("its wire type is not the schema's; was it written with another schema?")),
        }
        Ok(())
    }

    pub fn finish(self, absent: Option<&NullBuffer>) -> Result<ArrayRef> {
        let rows = self.valid.len();
        let own = self.valid.contains(&false).then(|| NullBuffer::from(self.valid));
        let nulls = NullBuffer::union(own.as_ref(), absent);
        Ok(match self.values {
            Values::Number(kind, named, bits) => numbers(&kind, named, bits, nulls),
            Values::Text(_, views, buffer) => {
                Arc::new(StringViewArray::try_new(views.into(), vec![Buffer::from(buffer)], nulls)?)
            }
            Values::Message(Shape::Timestamp(unit, zone), message) => {
                let ticks = (0..rows).map(|row| ticks(&message, row, unit).unwrap_or_default()).collect();
                cast(&Int64Array::new(ticks, nulls), &DataType::Timestamp(unit, zone))?
            }
            Values::Message(shape, message) => match (shape, &message.finish(nulls.as_ref())?[..]) {
                (Shape::Wrapper, [(_, value)]) => value.clone(),
                (_, columns) => Arc::new(row_of(columns, nulls, rows)?),
            },
            Values::List(parents, items, false) => {
                let items = items.finish(None)?;
                let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                Arc::new(ListArray::try_new(item, offsets(parents, rows), items, nulls)?)
            }
            Values::List(parents, entries, true) => map(&parents, entries.finish(None)?.as_struct(), nulls, rows)?,
        })
    }
}

/// Drops the items of `row` and of later ones.
fn drop_items(parents: &mut Vec<u32>, items: &mut Column, row: usize) {
    if parents.last().is_some_and(|&last| last as usize >= row) {
        parents.truncate(parents.partition_point(|&parent| (parent as usize) < row));
        items.resize(parents.len());
    }
}

#[inline]
fn view(text: &[u8], buffer: &mut Vec<u8>) -> u128 {
    let view = make_view(text, 0, buffer.len() as u32);
    if text.len() > INLINE_BYTES {
        buffer.extend_from_slice(text);
    }
    view
}

#[inline]
fn ticks(timestamp: &Message, row: usize, unit: TimeUnit) -> Option<i64> {
    let part = |place: usize| match &timestamp.columns.get(place)?.values {
        Values::Number(.., bits) => Some(bits[row]),
        _ => None,
    };
    let nanos = Some(part(1)? as u32).filter(|&nanos| nanos < 1_000_000_000)?;
    timestamp::in_unit((part(0)? as i64, nanos), unit)
}

fn numbers(kind: &Kind, named: bool, bits: Vec<u64>, nulls: Option<NullBuffer>) -> ArrayRef {
    let each = bits.iter().copied();
    match kind {
        Kind::Double => Arc::new(Float64Array::new(each.map(f64::from_bits).collect(), nulls)),
        Kind::Float => Arc::new(Float32Array::new(each.map(|bits| f32::from_bits(bits as u32)).collect(), nulls)),
        Kind::Bool => Arc::new(BooleanArray::new(each.map(|bits| bits != 0).collect(), nulls)),
        Kind::Enum(names) if named => {
            let mut buffer = Vec::new();
            let name = |bits: u64| match names.get_value(bits as i32) {
                Some(value) => view(value.name().as_bytes(), &mut buffer),
                None => view((bits as i32).to_string().as_bytes(), &mut buffer),
            };
            let views = each.map(name).collect();
            Arc::new(StringViewArray::new(views, vec![Buffer::from(buffer)], nulls))
        }
        Kind::Int32 | Kind::Sfixed32 | Kind::Enum(_) => {
            Arc::new(Int32Array::new(each.map(|bits| bits as i32).collect(), nulls))
        }
        Kind::Sint32 => {
            Arc::new(Int32Array::new(each.map(|bits| unzigzag(bits & 0xffff_ffff) as i32).collect(), nulls))
        }
        Kind::Sint64 => Arc::new(Int64Array::new(each.map(unzigzag).collect(), nulls)),
        Kind::Uint32 | Kind::Fixed32 => {
            Arc::new(Int64Array::new(each.map(|bits| i64::from(bits as u32)).collect(), nulls))
        }
        Kind::Uint64 | Kind::Fixed64 if bits.iter().any(|&bits| bits > i64::MAX as u64) => {
            Arc::new(UInt64Array::new(bits.into(), nulls))
        }
        _ => Arc::new(Int64Array::new(each.map(|bits| bits as i64).collect(), nulls)),
    }
}

fn offsets(parents: impl IntoIterator<Item = u32>, rows: usize) -> OffsetBuffer<i32> {
    let mut lengths = vec![0; rows];
    parents.into_iter().for_each(|parent| lengths[parent as usize] += 1);
    OffsetBuffer::from_lengths(lengths)
}

pub fn row_of(columns: &[(String, ArrayRef)], nulls: Option<NullBuffer>, rows: usize) -> Result<StructArray> {
    let fields = columns.iter().map(|(name, array)| Field::new(name, array.data_type().clone(), true)).collect();
    let arrays = columns.iter().map(|(_, array)| array.clone()).collect();
    Ok(StructArray::try_new_with_length(fields, arrays, nulls, rows)?)
}

/// Of a row's entries with one key, the last stays.
fn map(parents: &[u32], entries: &StructArray, nulls: Option<NullBuffer>, rows: usize) -> Result<ArrayRef> {
    let (keys, mut seen) = (cast(entries.column(0), &DataType::Utf8View)?, HashSet::new());
    let is_last = |&entry: &u32| seen.insert((parents[entry as usize], keys.as_string_view().value(entry as usize)));
    let mut kept: Vec<_> = (0..parents.len() as u32).rev().filter(is_last).collect();
    kept.reverse();
    let offsets = offsets(kept.iter().map(|&entry| parents[entry as usize]), rows);
    let (fields, columns, _) = take(entries, &UInt32Array::from(kept), None)?.as_struct().clone().into_parts();
    let pair = Fields::from(vec![fields[0].as_ref().clone().with_nullable(false), fields[1].as_ref().clone()]);
    let field = Arc::new(Field::new_struct("entries", pair.clone(), false));
    Ok(Arc::new(MapArray::try_new(field, offsets, StructArray::try_new(pair, columns, None)?, nulls, false)?))
}
