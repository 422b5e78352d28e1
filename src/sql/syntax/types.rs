//! Flink's type names as Arrow types.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::Token;

use crate::sql::error::{Problem, Result, did_you_mean};

const DEEPEST: usize = 32;
const NAMES: [&str; 15] = [
    "BOOLEAN",
    "TINYINT",
    "SMALLINT",
    "INT",
    "BIGINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "STRING",
    "VARCHAR",
    "DATE",
    "TIMESTAMP",
    "ROW",
    "ARRAY",
    "MAP",
];

/// The job's time zone. `None` is UTC.
pub type Zone = Option<Arc<str>>;

pub fn timestamp(precision: Option<u64>, zone: &Zone) -> DataType {
    let unit = match precision.unwrap_or(6) {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    DataType::Timestamp(unit, zone.clone())
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

/// What SQL calls a type, without its sizes or parts.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Decimal128(..) => "DECIMAL",
        DataType::Date32 => "DATE",
        DataType::Timestamp(..) => "TIMESTAMP",
        DataType::Interval(_) | DataType::Duration(_) => "INTERVAL",
        DataType::Struct(_) => "ROW",
        DataType::List(_) => "ARRAY",
        DataType::Map(..) => "MAP",
        text if text.is_string() => "STRING",
        other => return other.to_string().to_uppercase(),
    }
    .to_owned()
}

pub struct TypeParser<'a, 'p> {
    parser: &'a mut Parser<'p>,
    zone: &'a Zone,
    /// `>>` is one token, and closes two types.
    closed_ahead: bool,
}

impl<'a, 'p> TypeParser<'a, 'p> {
    pub fn parse(parser: &'a mut Parser<'p>, zone: &'a Zone) -> Result<DataType> {
        Self { parser, zone, closed_ahead: false }.any(0)
    }

    fn any(&mut self, depth: usize) -> Result<DataType> {
        let name = self.parser.parse_identifier()?;
        let wrong = |message: String| Problem::at(name.span.start, message);
        if depth > DEEPEST {
            return Err(wrong(format!("types may be nested at most {DEEPEST} deep")));
        }
        let upper = name.value.to_uppercase();
        if let "ROW" | "ARRAY" | "MAP" = upper.as_str() {
            return self.nested(&upper, depth + 1);
        }
        let mut sizes = Vec::new();
        if self.parser.consume_token(&Token::LParen) {
            sizes = self.parser.parse_comma_separated(Parser::parse_literal_uint)?;
            self.parser.expect_token(&Token::RParen)?;
        }
        Ok(match upper.as_str() {
            "BOOLEAN" => DataType::Boolean,
            "TINYINT" => DataType::Int8,
            "SMALLINT" => DataType::Int16,
            "INT" | "INTEGER" => DataType::Int32,
            "BIGINT" => DataType::Int64,
            "FLOAT" | "REAL" => DataType::Float32,
            "DOUBLE" => {
                let _ = self.parser.parse_keyword(Keyword::PRECISION);
                DataType::Float64
            }
            "DECIMAL" | "DEC" | "NUMERIC" => {
                match (sizes.first().copied().unwrap_or(10), sizes.get(1).copied().unwrap_or(0)) {
                    (precision @ 1..=38, scale) if scale <= precision => {
                        DataType::Decimal128(precision as u8, scale as i8)
                    }
                    _ => return Err(wrong("a DECIMAL has 1 to 38 digits, and no more places than digits".into())),
                }
            }
            "STRING" | "VARCHAR" | "CHAR" | "TEXT" => DataType::Utf8View,
            "DATE" => DataType::Date32,
            "TIMESTAMP" | "TIMESTAMP_LTZ" => {
                let _ = self.parser.parse_keywords(&[Keyword::WITHOUT, Keyword::TIME, Keyword::ZONE])
                    || self.parser.parse_keywords(&[Keyword::WITH, Keyword::LOCAL, Keyword::TIME, Keyword::ZONE]);
                timestamp(sizes.first().copied(), self.zone)
            }
            _ => {
                return Err(wrong(format!(
                    "the type `{}` is not supported{}",
                    name.value,
                    did_you_mean(&upper, NAMES)
                )));
            }
        })
    }

    fn nested(&mut self, kind: &str, depth: usize) -> Result<DataType> {
        let round = kind == "ROW" && self.parser.consume_token(&Token::LParen);
        if !round {
            self.parser.expect_token(&Token::Lt)?;
        }
        let mut fields = Vec::new();
        while fields.is_empty() || (!self.closed_ahead && self.parser.consume_token(&Token::Comma)) {
            let name = if kind == "ROW" { self.parser.parse_identifier()?.value } else { String::new() };
            fields.push(Field::new(name, self.any(depth)?, true));
        }
        let end = self.parser.peek_token().span.start;
        if round {
            self.parser.expect_token(&Token::RParen)?;
        } else if !std::mem::take(&mut self.closed_ahead) {
            self.closed_ahead = depth > 1 && self.parser.consume_token(&Token::ShiftRight);
            if !self.closed_ahead {
                self.parser.expect_token(&Token::Gt)?;
            }
        }
        match (kind, &fields[..]) {
            ("ROW", _) => Ok(DataType::Struct(fields.into())),
            ("ARRAY", [item]) => Ok(DataType::new_list(item.data_type().clone(), true)),
            ("MAP", [key, value]) => Ok(map_of(key.data_type().clone(), value.data_type().clone())),
            _ => Err(Problem::at(end, "write ARRAY<item> or MAP<key, value>")),
        }
    }
}
