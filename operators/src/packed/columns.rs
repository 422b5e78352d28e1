//! From Arrow columns to packed rows and back.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, MAX_INLINE_VIEW_LEN,
    StringViewArray, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, Rows, SortField};
use samestream_state::row_words;

use super::cell::{decimal_bytes, decimal_of, float_of, float_word, int_of, int_word};
use super::{Kind, Layout, Slot, bytes_cell};

/// How a type's values are held in Arrow.
enum Physical {
    Nothing,
    Boolean,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Decimal,
    Text,
    /// Anything else travels in Arrow's row format, which also orders as the values do.
    Encoded,
}

fn physical(data_type: &DataType) -> Physical {
    use DataType as T;
    match data_type {
        T::Null => Physical::Nothing,
        T::Boolean => Physical::Boolean,
        T::Int8 => Physical::I8,
        T::Int16 => Physical::I16,
        T::Int32 | T::Date32 | T::Time32(_) => Physical::I32,
        T::Int64 | T::Date64 | T::Time64(_) | T::Timestamp(..) | T::Duration(_) => Physical::I64,
        T::Float32 => Physical::F32,
        T::Float64 => Physical::F64,
        T::Decimal128(..) => Physical::Decimal,
        T::Utf8View | T::BinaryView => Physical::Text,
        _ => Physical::Encoded,
    }
}

pub(super) fn kind_of(data_type: &DataType) -> Kind {
    match physical(data_type) {
        Physical::Nothing => Kind::Presence,
        Physical::Decimal | Physical::Text | Physical::Encoded => Kind::Bytes,
        _ => Kind::Word,
    }
}

fn converter(data_type: &DataType) -> Result<RowConverter> {
    Ok(RowConverter::new(vec![SortField::new(data_type.clone())])?)
}

enum Values {
    Presence,
    Words(Vec<u64>),
    Decimals(Vec<[u8; 16]>),
    Text(BinaryViewArray),
    Encoded(Rows),
}

/// Writes rows of some columns, in any order.
pub struct Packer<'a> {
    layout: &'a Layout,
    columns: Vec<(Slot, Option<NullBuffer>, Values)>,
}

impl<'a> Packer<'a> {
    pub fn new<'c>(layout: &'a Layout, columns: impl Iterator<Item = &'c ArrayRef>) -> Result<Self> {
        fn each<N: ArrowNativeType, T>(array: &ArrayRef, encode: impl Fn(N) -> T) -> Vec<T> {
            array.to_data().buffer::<N>(0)[..array.len()].iter().map(|&value| encode(value)).collect()
        }
        let column = |(index, array): (usize, &ArrayRef)| {
            let values = match physical(&layout.types[index]) {
                Physical::Nothing => Values::Presence,
                Physical::Boolean => Values::Words(array.as_boolean().values().iter().map(u64::from).collect()),
                Physical::I8 => Values::Words(each(array, |value: i8| int_word(value.into()))),
                Physical::I16 => Values::Words(each(array, |value: i16| int_word(value.into()))),
                Physical::I32 => Values::Words(each(array, |value: i32| int_word(value.into()))),
                Physical::I64 => Values::Words(each(array, int_word)),
                Physical::F32 => Values::Words(each(array, |value: f32| float_word(value.into()))),
                Physical::F64 => Values::Words(each(array, float_word)),
                Physical::Decimal => Values::Decimals(each(array, decimal_bytes)),
                Physical::Text => Values::Text(match array.as_string_view_opt() {
                    Some(text) => text.clone().to_binary_view(),
                    None => array.as_binary_view().clone(),
                }),
                Physical::Encoded => {
                    Values::Encoded(converter(array.data_type())?.convert_columns(std::slice::from_ref(array))?)
                }
            };
            Ok((layout.slots[index], array.logical_nulls().filter(|nulls| nulls.null_count() > 0), values))
        };
        Ok(Self { layout, columns: columns.enumerate().map(column).collect::<Result<_>>()? })
    }

    /// For keys, whose words must be equal where their values are.
    pub fn of_keys<'c>(layout: &'a Layout, columns: impl Iterator<Item = &'c ArrayRef>) -> Result<Self> {
        Self::new(layout, columns.map(crate::floats::comparable).collect::<Result<Vec<_>>>()?.iter())
    }

    /// The length of each row, in words.
    pub fn lengths(&self, rows: usize) -> Vec<usize> {
        fn grow(lengths: &mut [usize], nulls: &Option<NullBuffer>, bytes: impl Fn(usize) -> usize) {
            for_valid(nulls, lengths.len(), |row| lengths[row] += bytes(row).div_ceil(8));
        }
        let mut lengths = vec![self.layout.fixed_words; rows];
        for (_, nulls, values) in &self.columns {
            match values {
                Values::Presence | Values::Words(_) => {}
                Values::Decimals(_) => grow(&mut lengths, nulls, |_| size_of::<i128>()),
                Values::Text(text) => grow(&mut lengths, nulls, |row| text.views()[row] as u32 as usize),
                Values::Encoded(encoded) => grow(&mut lengths, nulls, |row| encoded.row(row).data().len()),
            }
        }
        lengths
    }

    /// Writes each row at its start, in words that are zero. A column at a time is several times
    /// faster than a row at a time.
    pub fn scatter(&self, words: &mut [u64], starts: &[usize]) {
        let in_header = |(slot, nulls, _): &&(Slot, Option<_>, _)| nulls.is_none() && slot.validity_word == 0;
        let always = self.columns.iter().filter(in_header).fold(0, |bits, (slot, ..)| bits | 1 << slot.validity_bit);
        starts.iter().for_each(|&start| words[start] = always | self.layout.fixed_words as u64);
        for column @ (slot, nulls, values) in &self.columns {
            let (rows, cell) = (starts.len(), slot.cell as usize);
            if !in_header(&column) {
                let (word, bit) = (slot.validity_word as usize, 1 << slot.validity_bit);
                for_valid(nulls, rows, |row| words[starts[row] + word] |= bit);
            }
            match values {
                Values::Presence => {}
                Values::Words(values) => for_valid(nulls, rows, |row| words[starts[row] + cell] = values[row]),
                Values::Decimals(values) => {
                    for_valid(nulls, rows, |row| append(&mut words[starts[row]..], cell, &values[row]));
                }
                Values::Text(text) => {
                    for_valid(nulls, rows, |row| append_text(&mut words[starts[row]..], cell, text, row));
                }
                Values::Encoded(encoded) => {
                    for_valid(nulls, rows, |row| append(&mut words[starts[row]..], cell, encoded.row(row).data()));
                }
            }
        }
    }

    /// All the rows, in order.
    pub fn pack(&self, rows: usize) -> Packed {
        let (mut starts, mut end) = (self.lengths(rows), 0);
        starts.iter_mut().for_each(|length| end += std::mem::replace(length, end));
        let mut words = vec![0; end];
        self.scatter(&mut words, &starts);
        starts.push(end);
        Packed { words, starts }
    }
}

pub struct Packed {
    words: Vec<u64>,
    starts: Vec<usize>,
}

impl Packed {
    #[inline]
    pub fn row(&self, row: usize) -> &[u64] {
        &self.words[self.starts[row]..self.starts[row + 1]]
    }
}

#[inline]
fn for_valid(nulls: &Option<NullBuffer>, rows: usize, each: impl FnMut(usize)) {
    match nulls {
        Some(nulls) => nulls.valid_indices().for_each(each),
        None => (0..rows).for_each(each),
    }
}

/// Makes room for `bytes` at the end of the row that starts `words`, and returns the room.
#[inline]
fn reserve(words: &mut [u64], cell: usize, bytes: usize) -> &mut [u64] {
    let at = row_words(words);
    words[cell] = bytes_cell(at, bytes);
    words[0] += bytes.div_ceil(8) as u64;
    &mut words[at..at + bytes.div_ceil(8)]
}

#[inline]
fn append(words: &mut [u64], cell: usize, bytes: &[u8]) {
    bytemuck::cast_slice_mut(reserve(words, cell, bytes.len()))[..bytes.len()].copy_from_slice(bytes);
}

/// Short text is in its view, padded with zeros, which spares a call to memcpy.
#[inline]
fn append_text(words: &mut [u64], cell: usize, text: &BinaryViewArray, row: usize) {
    let view = text.views()[row];
    if view as u32 > MAX_INLINE_VIEW_LEN {
        return append(words, cell, text.value(row));
    }
    let room = reserve(words, cell, view as u32 as usize);
    // The last first, so that text of one word needs no branch of its own.
    if let Some(last) = room.last_mut() {
        *last = (view >> 96) as u64;
        room[0] = (view >> 32) as u64;
    }
}

/// The first `columns` columns of `rows`.
pub fn unpack(layout: &Layout, columns: usize, rows: &[&[u64]]) -> Result<Vec<ArrayRef>> {
    let all_valid = rows.iter().fold(u64::MAX, |valid, row| valid & row[0]);
    let column = |(&slot, data_type): (&Slot, &DataType)| {
        let never_null = slot.validity_word == 0 && slot.is_valid(&[all_valid]);
        let nulls =
            (!never_null).then(|| BooleanBuffer::collect_bool(rows.len(), |row| slot.is_valid(rows[row])).into());
        unpack_column(slot, data_type, nulls, rows)
    };
    layout.slots.iter().zip(&layout.types).take(columns).map(column).collect()
}

fn unpack_column(slot: Slot, data_type: &DataType, nulls: Option<NullBuffer>, rows: &[&[u64]]) -> Result<ArrayRef> {
    fn each<N: ArrowNativeType>(rows: &[&[u64]], decode: impl Fn(&[u64]) -> N) -> Buffer {
        rows.iter().map(|row| decode(row)).collect::<Vec<_>>().into()
    }
    let values = match physical(data_type) {
        Physical::Nothing => return Ok(new_null_array(data_type, rows.len())),
        Physical::Boolean => {
            let values = BooleanBuffer::collect_bool(rows.len(), |row| slot.word(rows[row]) == 1);
            return Ok(Arc::new(BooleanArray::new(values, nulls)));
        }
        Physical::Text => {
            let mut text = BinaryViewBuilder::with_capacity(rows.len());
            rows.iter().for_each(|row| text.append_value(slot.bytes(row)));
            let (views, buffers, _) = text.finish().into_parts();
            return Ok(match data_type {
                DataType::Utf8View => Arc::new(StringViewArray::try_new(views, buffers, nulls)?),
                _ => Arc::new(BinaryViewArray::try_new(views, buffers, nulls)?),
            });
        }
        Physical::Encoded => {
            let converter = converter(data_type)?;
            let null = converter.convert_columns(&[new_null_array(data_type, 1)])?;
            let bytes = rows.iter().map(|row| if slot.is_valid(row) { slot.bytes(row) } else { null.row(0).data() });
            let parser = converter.parser();
            return Ok(converter.convert_rows(bytes.map(|bytes| parser.parse(bytes)))?.remove(0));
        }
        Physical::I8 => each(rows, |row| int_of(slot.word(row)) as i8),
        Physical::I16 => each(rows, |row| int_of(slot.word(row)) as i16),
        Physical::I32 => each(rows, |row| int_of(slot.word(row)) as i32),
        Physical::I64 => each(rows, |row| int_of(slot.word(row))),
        Physical::F32 => each(rows, |row| float_of(slot.word(row)) as f32),
        Physical::F64 => each(rows, |row| float_of(slot.word(row))),
        Physical::Decimal => each(rows, |row| decimal_of(slot.bytes(row))),
    };
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows.len()).add_buffer(values).nulls(nulls).build()?))
}
