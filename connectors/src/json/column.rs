//! One column being filled from JSON values.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array, ListArray, MapArray,
    StringViewArray, StructArray, make_view,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};

use super::number::{integer, scaled};
use super::object::Object;
use super::scan::{Problem, Scalar, Scanner, problem};
use crate::source::Request;
use crate::time_pattern::TimePattern;
use crate::timestamp::{self, Patterns};

const INLINE_BYTES: usize = 12;

#[derive(Clone)]
enum Whole {
    Integer {
        min: i64,
        max: i64,
    },
    Boolean,
    Date,
    Timestamp {
        unit: TimeUnit,
        zone: Option<Tz>,
        number_unit: Option<TimeUnit>,
    },
    /// A timestamp, or with no unit a date.
    Patterned(Box<(Arc<TimePattern>, Option<TimeUnit>, Option<Tz>)>),
}

#[derive(Clone)]
enum Values {
    Whole(Whole, Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>, u8, i8),
    Text(Vec<u128>, Vec<u8>),
    Row(Object),
    /// Where each list ends, and the items.
    List(Vec<i32>, Box<Column>),
    Map(Vec<i32>, Box<[Column; 2]>),
}

#[derive(Clone)]
pub struct Column {
    data_type: DataType,
    values: Values,
    valid: Vec<bool>,
}

impl Column {
    /// `number_unit` is the unit of timestamps that are written as numbers.
    pub fn new(data_type: &DataType, number_unit: Option<TimeUnit>) -> Result<Self> {
        let whole = |kind| Values::Whole(kind, Vec::new());
        let bits = |bits: u32| whole(Whole::Integer { min: i64::MIN >> (64 - bits), max: i64::MAX >> (64 - bits) });
        let values = match data_type {
            DataType::Int8 => bits(8),
            DataType::Int16 => bits(16),
            DataType::Int32 => bits(32),
            DataType::Int64 => bits(64),
            DataType::Boolean => whole(Whole::Boolean),
            DataType::Date32 => whole(Whole::Date),
            DataType::Timestamp(unit, zone) => {
                whole(Whole::Timestamp { unit: *unit, zone: zone.as_deref().map(str::parse).transpose()?, number_unit })
            }
            DataType::Float32 | DataType::Float64 => Values::Float(Vec::new()),
            DataType::Decimal128(precision, scale) => Values::Decimal(Vec::new(), *precision, *scale),
            DataType::Utf8View => Values::Text(Vec::new(), Vec::new()),
            DataType::Struct(fields) => Values::Row(Object::new(fields, number_unit)?),
            DataType::List(item) => Values::List(Vec::new(), Box::new(Self::new(item.data_type(), number_unit)?)),
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => Values::Map(
                Vec::new(),
                Box::new([Self::new(pair[0].data_type(), number_unit)?, Self::new(pair[1].data_type(), number_unit)?]),
            ),
            other => bail!("a column of type {other} cannot be read from JSON"),
        };
        Ok(Self { data_type: data_type.clone(), values, valid: Vec::new() })
    }

    /// Reads times as the table's options say that they are written.
    pub fn of(request: &Request, data_type: &DataType) -> Result<Self> {
        let mut column = Self::new(data_type, request.timestamp_unit()?)?;
        column.follow(&request.patterns()?);
        Ok(column)
    }

    pub(super) fn follow(&mut self, patterns: &Patterns) {
        match &mut self.values {
            Values::Whole(kind, _) => {
                let patterned = match kind {
                    Whole::Timestamp { unit, zone, .. } => {
                        patterns.timestamp.clone().map(|by| (by, Some(*unit), *zone))
                    }
                    Whole::Date => patterns.date.clone().map(|by| (by, None, None)),
                    _ => None,
                };
                if let Some(patterned) = patterned {
                    *kind = Whole::Patterned(Box::new(patterned));
                }
            }
            Values::Row(object) => object.columns.iter_mut().for_each(|column| column.follow(patterns)),
            Values::List(_, items) => items.follow(patterns),
            Values::Map(_, pair) => pair[1].follow(patterns),
            _ => {}
        }
    }

    /// Reads text values by the rules for JSON strings. Returns the rows that failed, and why.
    pub fn fill<'a>(
        mut self,
        values: impl Iterator<Item = Option<&'a str>>,
    ) -> Result<(ArrayRef, Vec<(usize, String)>)> {
        let mut failures = Vec::new();
        for (row, value) in values.enumerate() {
            if let Some(Err(problem)) = value.map(|text| self.push(&Scalar::Text(text.as_bytes().into()))) {
                self.resize(row);
                failures.push((row, problem.message));
            }
            self.resize(row + 1);
        }
        Ok((self.finish()?, failures))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.valid.len()
    }

    pub fn reserve(&mut self, rows: usize) {
        self.valid.reserve_exact(rows);
        match &mut self.values {
            Values::Whole(_, values) => values.reserve_exact(rows),
            Values::Float(values) => values.reserve_exact(rows),
            Values::Decimal(values, ..) => values.reserve_exact(rows),
            Values::Text(views, _) => views.reserve_exact(rows),
            Values::Row(object) => object.columns.iter_mut().for_each(|column| column.reserve(rows)),
            Values::List(ends, _) | Values::Map(ends, _) => ends.reserve_exact(rows),
        }
    }

    /// Cuts off rows, a half-written one too, or adds NULLs.
    pub fn resize(&mut self, rows: usize) {
        self.valid.resize(rows, false);
        let resize_ends = |ends: &mut Vec<i32>| {
            ends.resize(rows, ends.last().copied().unwrap_or(0));
            ends.last().map_or(0, |&end| end as usize)
        };
        match &mut self.values {
            Values::Whole(_, values) => values.resize(rows, 0),
            Values::Float(values) => values.resize(rows, 0.0),
            Values::Decimal(values, ..) => values.resize(rows, 0),
            Values::Text(views, _) => views.resize(rows, 0),
            Values::Row(object) => object.resize(rows),
            Values::List(ends, items) => items.resize(resize_ends(ends)),
            Values::Map(ends, pair) => {
                let entries = resize_ends(ends);
                pair.iter_mut().for_each(|column| column.resize(entries));
            }
        }
    }

    #[inline]
    pub fn read(&mut self, json: &mut Scanner) -> Result<(), Problem> {
        if json.eat_null() {
            self.resize(self.len() + 1);
            return Ok(());
        }
        match json.scalar()? {
            Some(scalar) => self.push(&scalar),
            None => self.read_nested(json),
        }
    }

    #[inline]
    pub fn push(&mut self, scalar: &Scalar) -> Result<(), Problem> {
        let text = scalar.bytes();
        let pushed = match &mut self.values {
            Values::Whole(kind, values) => kind.parse(scalar).map(|value| values.push(value)),
            Values::Float(values) if self.data_type == DataType::Float64 => {
                fast_float2::parse(text).ok().map(|value| values.push(value))
            }
            Values::Float(values) => fast_float2::parse::<f32, _>(text).ok().map(|value| values.push(value.into())),
            Values::Decimal(values, precision, scale) => {
                let fits = |(number, _): &(i128, bool)| number.unsigned_abs() < 10u128.pow((*precision).into());
                scaled(text, (*scale).into()).filter(fits).map(|(number, _)| values.push(number))
            }
            Values::Text(views, buffer) => {
                if !text.is_ascii() && simdutf8::basic::from_utf8(text).is_err() {
                    return Err(problem("the text is not UTF-8: convert it, or for files set 'encoding'".into()));
                }
                let misspelt = matches!(scalar, Scalar::Bare(bare) if !matches!(*bare, [b'-' | b'0'..=b'9', ..] | b"true" | b"false"));
                views.push(make_view(text, 0, buffer.len() as u32));
                if text.len() > INLINE_BYTES {
                    buffer.extend_from_slice(text);
                }
                (!misspelt).then_some(())
            }
            _ => None,
        };
        pushed.ok_or_else(|| self.mismatch(text))?;
        self.valid.push(true);
        Ok(())
    }

    fn read_nested(&mut self, json: &mut Scanner) -> Result<(), Problem> {
        let rows = self.len();
        match (&mut self.values, json.peek()) {
            (Values::Row(object), b'{') => object.read(json, rows)?,
            (Values::List(ends, items), b'[') => {
                json.at += 1;
                let mut more = !json.eat(b']');
                while more {
                    items.read(json)?;
                    more = json.more(b']')?;
                }
                ends.push(items.len() as i32);
            }
            (Values::Map(ends, pair), b'{') => {
                json.at += 1;
                let mut more = !json.eat(b'}');
                while more {
                    pair[0].push(&Scalar::Text(super::object::key(json)?))?;
                    pair[1].read(json)?;
                    more = json.more(b'}')?;
                }
                ends.push(pair[0].len() as i32);
            }
            (Values::Text(..), _) => return self.push(&Scalar::Text(json.skip()?.into())),
            _ => return Err(self.mismatch(json.skip()?)),
        }
        self.valid.push(true);
        Ok(())
    }

    #[cold]
    fn mismatch(&self, text: &[u8]) -> Problem {
        let shown = String::from_utf8_lossy(&text[..text.len().min(60)]);
        let expected = match &self.values {
            Values::Whole(Whole::Timestamp { number_unit: None, .. }, _) if scaled(text, 0).is_some() => {
                "a timestamp until its unit is given: set 'timestamp-unit' to 's', 'ms', 'us' or 'ns'".into()
            }
            Values::Whole(Whole::Timestamp { .. }, _) => {
                "a timestamp with the year first, such as 2025-05-06 18:33:12; for another order set 'timestamp-format'"
                    .into()
            }
            Values::Whole(Whole::Date, _) => {
                "a date with the year first, such as 2025-05-06; for another order set 'date-format'".into()
            }
            Values::Whole(Whole::Patterned(_), _) if self.data_type == DataType::Date32 => {
                "as 'date-format' says".into()
            }
            Values::Whole(Whole::Patterned(_), _) => "as 'timestamp-format' says".into(),
            Values::Whole(Whole::Boolean, _) => "true or false".into(),
            Values::Whole(Whole::Integer { max, .. }, _) => format!("a whole number of {} bits", max.count_ones() + 1),
            Values::Float(_) => "a number".into(),
            Values::Decimal(_, precision, scale) => format!("a DECIMAL({precision}, {scale})"),
            Values::Text(..) => "valid JSON".into(),
            Values::Row(_) | Values::Map(..) => "an object".into(),
            Values::List(..) => "an array".into(),
        };
        problem(format!("`{shown}` is not {expected}"))
    }

    pub fn finish(self) -> Result<ArrayRef> {
        let rows = self.len();
        let nulls = self.valid.contains(&false).then(|| NullBuffer::from(self.valid));
        let offsets = |ends: Vec<i32>| OffsetBuffer::new([0].into_iter().chain(ends).collect());
        Ok(match (self.values, &self.data_type) {
            (Values::Whole(Whole::Boolean, values), _) => {
                Arc::new(BooleanArray::new(values.iter().map(|&value| value == 1).collect(), nulls))
            }
            (Values::Whole(_, days), date @ DataType::Date32) => {
                cast(&cast(&Int64Array::new(days.into(), nulls), &DataType::Int32)?, date)?
            }
            (Values::Whole(_, values), data_type) => cast(&Int64Array::new(values.into(), nulls), data_type)?,
            (Values::Float(values), DataType::Float64) => Arc::new(Float64Array::new(values.into(), nulls)),
            (Values::Float(values), _) => {
                Arc::new(Float32Array::new(values.iter().map(|&value| value as f32).collect(), nulls))
            }
            (Values::Decimal(values, ..), decimal) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(decimal.clone()))
            }
            (Values::Text(views, buffer), _) => {
                Arc::new(StringViewArray::try_new(views.into(), vec![Buffer::from(buffer)], nulls)?)
            }
            (Values::Row(object), DataType::Struct(fields)) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), object.finish()?, nulls, rows)?)
            }
            (Values::List(ends, items), DataType::List(item)) => {
                Arc::new(ListArray::try_new(item.clone(), offsets(ends), items.finish()?, nulls)?)
            }
            (Values::Map(ends, pair), DataType::Map(entries, _))
                if let DataType::Struct(fields) = entries.data_type() =>
            {
                let pairs = StructArray::try_new(
                    fields.clone(),
                    pair.map(Self::finish).into_iter().collect::<Result<_>>()?,
                    None,
                )?;
                Arc::new(MapArray::try_new(entries.clone(), offsets(ends), pairs, nulls, false)?)
            }
            _ => unreachable!("a column's values are made for its type"),
        })
    }
}

impl Whole {
    #[inline]
    fn parse(&self, scalar: &Scalar) -> Option<i64> {
        let text = scalar.bytes();
        match self {
            Self::Integer { min, max } => integer(text).filter(|number| (min..=max).contains(&number)),
            Self::Boolean => (0..)
                .zip([&b"false"[..], b"true"])
                .find(|(_, word)| word.eq_ignore_ascii_case(text))
                .map(|(value, _)| value),
            Self::Date => {
                let (seconds, nanos) = timestamp::parse(text, None)?;
                (seconds % 86_400 == 0 && nanos == 0).then_some(seconds / 86_400)
            }
            Self::Patterned(patterned) => {
                let (pattern, unit, zone) = &**patterned;
                let instant = pattern.parse(str::from_utf8(text).ok()?, zone.as_ref())?;
                unit.map_or(Some(instant.0.div_euclid(86_400)), |unit| timestamp::in_unit(instant, unit))
            }
            Self::Timestamp { unit, zone, number_unit } => {
                // A stated unit is never second-guessed, even where the digits could spell a date.
                let from_number = number_unit.and_then(|from| scaled(text, timestamp::nanos_in(from).ilog10() as i32));
                match (from_number, scalar) {
                    (Some((nanos, _)), _) => nanos.div_euclid(timestamp::nanos_in(*unit).into()).try_into().ok(),
                    (None, Scalar::Text(_)) => timestamp::in_unit(timestamp::parse(text, zone.as_ref())?, *unit),
                    (None, Scalar::Bare(_)) => None,
                }
            }
        }
    }
}
