//! From Arrow columns to packed rows and back.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, StringViewArray, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, Rows, SortField};

use super::cell::{decimal_bytes, decimal_of, float_of, float_word, int_of, int_word};
use super::{Kind, Layout, RowWriter, Slot};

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
        T::Utf8View => Physical::Text,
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
    Text(StringViewArray),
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
                Physical::Text => Values::Text(array.as_string_view().clone()),
                Physical::Encoded => {
                    Values::Encoded(converter(array.data_type())?.convert_columns(std::slice::from_ref(array))?)
                }
            };
            Ok((layout.slots[index], array.logical_nulls().filter(|nulls| nulls.null_count() > 0), values))
        };
        Ok(Self { layout, columns: columns.enumerate().map(column).collect::<Result<_>>()? })
    }

    /// For keys, where the two zeros of a float are one value.
    pub fn with_one_zero(mut self) -> Self {
        for ((_, _, values), data_type) in self.columns.iter_mut().zip(&self.layout.types) {
            if let (Values::Words(words), true) = (values, data_type.is_floating()) {
                words.iter_mut().for_each(|word| *word = float_word(float_of(*word) + 0.0));
            }
        }
        self
    }

    #[inline]
    pub fn pack<'w>(&self, row: usize, words: &'w mut Vec<u64>) -> RowWriter<'w> {
        let mut writer = self.layout.begin(words);
        for (slot, nulls, values) in &self.columns {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            match values {
                Values::Presence => writer.set_present(*slot),
                Values::Words(words) => writer.set_word(*slot, words[row]),
                Values::Decimals(decimals) => writer.set_bytes(*slot, &decimals[row]),
                Values::Text(text) => writer.set_bytes(*slot, text.value(row).as_bytes()),
                Values::Encoded(rows) => writer.set_bytes(*slot, rows.row(row).data()),
            }
        }
        writer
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
            return Ok(Arc::new(StringViewArray::try_new(views, buffers, nulls)?));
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
