//! The rarer well-known messages as text, which then converts to the declared type.

use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, Value};
use serde_json::Value as Json;

use super::wire::WellKnown;

pub fn render(known: WellKnown, descriptor: &MessageDescriptor, bytes: &[u8]) -> Result<String, String> {
    let message = DynamicMessage::decode(descriptor.clone(), bytes).map_err(|_| {
        // prost's own text lists every level of a deep value.
        format!("it is not a valid {}, or is nested over 100 messages deep", descriptor.full_name())
    })?;
    let field = |number| message.get_field_by_number(number).unwrap_or(std::borrow::Cow::Owned(Value::I32(0)));
    let whole = |number| field(number).as_i64().or(field(number).as_i32().map(i64::from)).unwrap_or_default();
    Ok(match known {
        WellKnown::Duration => decimal(i128::from(whole(1)) * 1_000_000_000 + i128::from(whole(2)), 9),
        WellKnown::Date => format!("{:04}-{:02}-{:02}", whole(1), whole(2), whole(3)),
        WellKnown::Decimal => {
            let digits = field(1).as_bytes().cloned().unwrap_or_default();
            if digits.len() > 16 || whole(3).abs() > 38 {
                return Err("the decimal has over 38 digits".into());
            }
            let sign = if digits.first().is_some_and(|&first| first >= 0x80) { -1 } else { 0 };
            decimal(digits.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte)), whole(3))
        }
        _ => json(&Value::Message(message.clone())).to_string(),
    })
}

fn decimal(unscaled: i128, scale: i64) -> String {
    let Ok(places @ 1..) = usize::try_from(scale) else { return format!("{unscaled}{}", "0".repeat(-scale as usize)) };
    let digits = format!("{:01$}", unscaled.unsigned_abs(), places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{}{whole}.{fraction}", if unscaled < 0 { "-" } else { "" })
}

/// A `Struct`, a `ListValue` and a `Value` each stand for the one field that they have set.
fn json(value: &Value) -> Json {
    match value {
        Value::Message(message) => match (message.fields().next(), message.descriptor().name()) {
            (Some((_, only)), _) => json(only),
            (None, "Struct") => Json::Object(Default::default()),
            (None, "ListValue") => Json::Array(Vec::new()),
            (None, _) => Json::Null,
        },
        Value::Map(entries) => {
            let mut object: serde_json::Map<_, _> =
                entries.iter().map(|(key, value)| (key.as_str().unwrap_or_default().to_owned(), json(value))).collect();
            object.sort_keys();
            Json::Object(object)
        }
        Value::List(items) => items.iter().map(json).collect(),
        Value::F64(number) => (*number).into(),
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        _ => Json::Null,
    }
}
