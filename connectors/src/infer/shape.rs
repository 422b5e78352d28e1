//! The narrowest SQL type that holds every value seen so far.

use arrow::datatypes::{DataType, TimeUnit};
use itertools::Itertools;

use crate::json::scan::{Problem, Scalar, Scanner};
use crate::timestamp;

/// An object that is deeper, or has more keys, is kept as JSON text.
const DEEPEST: usize = 16;
const MOST_NESTED_FIELDS: usize = 100;
pub const MOST_COLUMNS: usize = 2000;

pub const TEXT: Shape = Shape::Scalar(DataType::Utf8View);

#[derive(Clone, Default, PartialEq)]
pub enum Shape {
    #[default]
    Unknown,
    Scalar(DataType),
    Row(Vec<(String, Shape)>),
    List(Box<Shape>),
    Map(Box<[Shape; 2]>),
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The field of that name in any case, which is added if it is new.
pub fn field<'a>(fields: &'a mut Vec<(String, Shape)>, name: &str) -> &'a mut Shape {
    let place = fields.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)).unwrap_or(fields.len());
    if place == fields.len() {
        fields.push((name.to_owned(), Shape::Unknown));
    }
    &mut fields[place].1
}

impl Shape {
    /// Of a value that has no quotes to say that it is text.
    pub fn of_bare(text: &[u8]) -> Self {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let is_whole = !unsigned.is_empty() && unsigned.iter().all(u8::is_ascii_digit);
        Self::Scalar(match unsigned {
            // Postal codes and telephone numbers.
            [b'0', b'0'..=b'9', ..] | [b'+', ..] => return TEXT,
            _ if is_whole && crate::json::number::integer(text).is_some() => DataType::Int64,
            _ if is_whole && unsigned.len() <= 38 => DataType::Decimal128(38, 0),
            _ if is_whole => return TEXT,
            _ if fast_float2::parse::<f64, _>(text).is_ok() => DataType::Float64,
            _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => DataType::Boolean,
            _ => return Self::of_text(text),
        })
    }

    fn of_text(text: &[u8]) -> Self {
        let is_number = text.iter().all(u8::is_ascii_digit);
        Self::Scalar(match timestamp::parse(text, None).filter(|_| !is_number) {
            None => return TEXT,
            Some((seconds, 0)) if seconds % 86_400 == 0 && !text.contains(&b':') => DataType::Date32,
            Some((_, nanos)) if nanos % 1_000_000 == 0 => DataType::Timestamp(TimeUnit::Millisecond, None),
            Some((_, nanos)) if nanos % 1_000 == 0 => DataType::Timestamp(TimeUnit::Microsecond, None),
            Some(_) => DataType::Timestamp(TimeUnit::Nanosecond, None),
        })
    }

    /// `None` for a type that a table cannot have.
    pub fn of_parquet(data_type: &DataType) -> Option<Self> {
        use DataType as T;
        Some(Self::Scalar(match data_type {
            T::Null => return Some(Self::Unknown),
            T::Struct(fields) => {
                let known = |field: &arrow::datatypes::FieldRef| {
                    Some((field.name().clone(), Self::of_parquet(field.data_type())?))
                };
                return Some(Self::Row(fields.iter().map(known).collect::<Option<_>>()?));
            }
            T::List(item) => return Some(Self::List(Box::new(Self::of_parquet(item.data_type())?))),
            T::Map(entries, _) if let Some(Self::Row(pair)) = Self::of_parquet(entries.data_type()) => {
                return Some(Self::Map(Box::new(pair.into_iter().map(|(_, shape)| shape).collect_array()?)));
            }
            T::Int8 | T::Int16 | T::Int32 | T::UInt8 | T::UInt16 => T::Int32,
            T::Int64 | T::UInt32 => T::Int64,
            T::UInt64 => T::Decimal128(20, 0),
            T::Float16 | T::Float32 => T::Float32,
            T::Timestamp(unit, _) => T::Timestamp(*unit, None),
            T::Time32(_) | T::Time64(_) => T::Utf8View,
            T::Boolean | T::Float64 | T::Decimal128(..) | T::Date32 | T::Utf8View => data_type.clone(),
            _ => return None,
        }))
    }

    pub fn widen(&mut self, other: Self) {
        use DataType as T;
        match (&mut *self, other) {
            (_, Self::Unknown) => {}
            (Self::Unknown, other) => *self = other,
            (Self::Row(fields), Self::Row(more)) => {
                more.into_iter().for_each(|(name, shape)| field(fields, &name).widen(shape))
            }
            (Self::List(item), Self::List(other)) => item.widen(*other),
            (Self::Map(pair), Self::Map(other)) => {
                pair.iter_mut().zip(*other).for_each(|(own, other)| own.widen(other))
            }
            (Self::Scalar(own), Self::Scalar(other)) => {
                *own = match (own.clone(), other) {
                    (own, other) if own == other => own,
                    (T::Timestamp(own, _), T::Timestamp(other, _)) => T::Timestamp(own.max(other), None),
                    (time @ T::Timestamp(..), T::Date32) | (T::Date32, time @ T::Timestamp(..)) => time,
                    (own, other) if !own.is_numeric() || !other.is_numeric() => T::Utf8View,
                    (own, other) if own.is_floating() || other.is_floating() => T::Float64,
                    (T::Decimal128(_, own), T::Decimal128(_, other)) => T::Decimal128(38, own.max(other)),
                    (T::Decimal128(_, scale), _) | (_, T::Decimal128(_, scale)) => T::Decimal128(38, scale),
                    _ => T::Int64,
                }
            }
            _ => *self = TEXT,
        }
    }

    /// Takes in the JSON value that starts here.
    pub fn read(&mut self, json: &mut Scanner, depth: usize) -> Result<(), Problem> {
        if json.eat_null() {
            return Ok(());
        }
        if let Some(scalar) = json.scalar()? {
            self.widen(if let Scalar::Text(text) = &scalar {
                Self::of_text(text)
            } else {
                Self::of_bare(scalar.bytes())
            });
            return Ok(());
        }
        let close = if json.peek() == b'{' { b'}' } else { b']' };
        self.widen(if close == b'}' { Self::Row(Vec::new()) } else { Self::List(Box::default()) });
        if depth >= DEEPEST || matches!(self, Self::Row(fields) if depth > 0 && fields.len() > MOST_NESTED_FIELDS) {
            *self = TEXT;
        }
        if *self == TEXT {
            return json.skip().map(drop);
        }
        json.at += 1;
        let mut more = !json.eat(close);
        while more {
            match self {
                Self::Row(fields) if fields.len() <= MOST_COLUMNS => {
                    let name = crate::json::object::key(json)?;
                    field(fields, &String::from_utf8_lossy(&name)).read(json, depth + 1)?;
                }
                Self::List(item) => item.read(json, depth + 1)?,
                _ => return Err(json.expected("fewer keys")),
            }
            more = json.more(close)?;
        }
        Ok(())
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Row(fields) if (1..=MOST_NESTED_FIELDS).contains(&fields.len()) => {
                format!(
                    "ROW<{}>",
                    fields.iter().map(|(name, shape)| format!("{} {}", quoted(name), shape.sql())).join(", ")
                )
            }
            Self::List(item) => format!("ARRAY<{}>", item.sql()),
            Self::Map(pair) => format!("MAP<{}, {}>", pair[0].sql(), pair[1].sql()),
            Self::Scalar(DataType::Decimal128(precision, scale)) => format!("DECIMAL({precision}, {scale})"),
            Self::Scalar(DataType::Timestamp(unit, _)) => {
                format!("TIMESTAMP({})", 9 - timestamp::nanos_in(*unit).ilog10())
            }
            Self::Scalar(DataType::Boolean) => "BOOLEAN".into(),
            Self::Scalar(DataType::Int32) => "INT".into(),
            Self::Scalar(DataType::Int64) => "BIGINT".into(),
            Self::Scalar(DataType::Float32) => "FLOAT".into(),
            Self::Scalar(DataType::Float64) => "DOUBLE".into(),
            Self::Scalar(DataType::Date32) => "DATE".into(),
            _ => "STRING".into(),
        }
    }
}
