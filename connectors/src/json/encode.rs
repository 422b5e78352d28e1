//! What arrow-json would lose or refuse. NaN and infinity become the strings that Flink and Spark
//! use, and a map's keys become text. Our decoder reads both back.

use arrow::array::{Array, AsArray, Float64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

#[derive(Debug)]
pub struct BeyondJson;

impl EncoderFactory for BeyondJson {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static PLAIN: std::sync::LazyLock<EncoderOptions> = std::sync::LazyLock::new(EncoderOptions::default);
        if let Some(map) = array.as_map_opt().filter(|map| !map.key_type().is_string()) {
            let entries = Entries {
                offsets: map.value_offsets(),
                keys: cast(map.keys(), &DataType::Utf8View)?.as_string_view().clone(),
                values: make_encoder(field, map.values(), options)?,
            };
            return Ok(Some(NullableEncoder::new(Box::new(entries), array.nulls().cloned())));
        }
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let floats = Floats {
            values: cast(array, &DataType::Float64)?.as_primitive().clone(),
            finite: make_encoder(field, array, &PLAIN)?,
        };
        Ok(Some(NullableEncoder::new(Box::new(floats), array.nulls().cloned())))
    }
}

struct Floats<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values.value(row) {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            value if value.is_nan() => out.extend(b"\"NaN\""),
            _ => self.finite.encode(row, out),
        }
    }
}

struct Entries<'a> {
    offsets: &'a [i32],
    keys: StringViewArray,
    values: NullableEncoder<'a>,
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for (place, entry) in (self.offsets[row] as usize..self.offsets[row + 1] as usize).enumerate() {
            out.extend((place > 0).then_some(b','));
            serde_json::to_writer(&mut *out, self.keys.value(entry)).expect("a vector takes any text");
            out.push(b':');
            if self.values.is_null(entry) { out.extend(b"null") } else { self.values.encode(entry, out) }
        }
        out.push(b'}');
    }
}
