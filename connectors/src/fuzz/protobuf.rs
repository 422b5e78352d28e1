//! The Protobuf decoder and encoder against prost-reflect, on bytes that no serialiser would write:
//! fields in any order and many times, packed or not, unknown, and damaged.

use std::sync::LazyLock;

use arrow::array::{Array, AsArray, StructArray};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value};

use super::{often_damaged, request, seeded};
use crate::format::{Decode, Encode};
use crate::json;
use crate::protobuf::{Decoder, Encoder, columns_of, compile_text};
use crate::source::Fault;

const SCHEMA: &str = "syntax = 'proto3';
message All {
  int32 a = 1; optional int64 b = 2; uint32 c = 3; sint32 d = 4; sint64 e = 5; fixed32 f = 6; sfixed64 g = 7;
  bool h = 8; double i = 9; float j = 10; string k = 11; bytes l = 12; Colour m = 13;
  Inner inner = 14; repeated sint64 numbers = 15; repeated string texts = 16; repeated Inner inners = 17;
  map<string, int32> counts = 18;
  oneof choice { string word = 19; Inner chosen = 20; int32 far = 70000; }
}
message Inner { int64 n = 1; optional string s = 2; repeated fixed32 list = 3; oneof either { bool x = 4; Leaf y = 5; } }
message Leaf { repeated int32 list = 1; }
enum Colour { RED = 0; GREEN = 1; }";

static ALL: LazyLock<MessageDescriptor> =
    LazyLock::new(|| compile_text(SCHEMA, &Default::default()).unwrap().messages().next().unwrap());

fn sized(bytes: Vec<u8>) -> Vec<u8> {
    let mut out = Vec::new();
    encode_varint(bytes.len() as u64, &mut out);
    [out, bytes].concat()
}

fn value_of(kind: &Kind) -> BoxedStrategy<Vec<u8>> {
    let varint = |number| {
        let mut out = Vec::new();
        encode_varint(number, &mut out);
        out
    };
    match (kind, kind.wire_type()) {
        (Kind::Message(message), _) => bytes_of(message).prop_map(sized).boxed(),
        (_, WireType::Varint) => prop_oneof![0..3u64, any::<u64>()].prop_map(varint).boxed(),
        (_, WireType::ThirtyTwoBit) => vec(any::<u8>(), 4).boxed(),
        (_, WireType::SixtyFourBit) => vec(any::<u8>(), 8).boxed(),
        _ => select(&["", "a", "né", "longer than twelve bytes"][..]).prop_map(|text| sized(text.into())).boxed(),
    }
}

fn bytes_of(message: &MessageDescriptor) -> BoxedStrategy<Vec<u8>> {
    let keyed = |number, wire, values: BoxedStrategy<Vec<u8>>| {
        let mut key = Vec::new();
        encode_key(number, wire, &mut key);
        values.prop_map(move |value| [&key[..], &value].concat()).boxed()
    };
    let mut fields = vec![keyed(99, WireType::LengthDelimited, value_of(&Kind::String))];
    for (field, kind) in message.fields().map(|field| (field.clone(), field.kind())) {
        fields.push(keyed(field.number(), kind.wire_type(), value_of(&kind)));
        if field.is_packed() {
            let packed = vec(value_of(&kind), 0..4).prop_map(|items| sized(items.concat())).boxed();
            fields.push(keyed(field.number(), WireType::LengthDelimited, packed));
        }
    }
    let most = fields.len();
    vec(prop::strategy::Union::new(fields), 0..most).prop_map(|fields| fields.concat()).boxed()
}

fn show_message(message: &DynamicMessage) -> String {
    let show = |field: prost_reflect::FieldDescriptor| match field.supports_presence() && !message.has_field(&field) {
        true => "NULL".to_owned(),
        false => show_value(&message.get_field(&field), &field.kind()),
    };
    format!("({})", message.descriptor().fields().map(show).join(", "))
}

fn show_value(value: &Value, kind: &Kind) -> String {
    match value {
        Value::Message(message) => show_message(message),
        Value::List(items) => format!("[{}]", items.iter().map(|item| show_value(item, kind)).join(", ")),
        Value::Map(entries) => {
            entries.iter().map(|(key, value)| format!("{}={value}", key.as_str().unwrap())).sorted().join(";")
        }
        Value::EnumNumber(number) => {
            kind.as_enum().unwrap().get_value(*number).map_or(number.to_string(), |value| value.name().to_owned())
        }
        Value::String(text) => text.clone(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes),
        Value::F32(number) => format!("{number:?}"),
        Value::F64(number) => format!("{number:?}"),
        other => other.to_string(),
    }
}

fn show_cell(column: &dyn Array, row: usize) -> String {
    use arrow::datatypes::{Float32Type, Float64Type};
    match column.data_type() {
        _ if column.is_null(row) => "NULL".into(),
        DataType::Struct(_) => {
            format!("({})", column.as_struct().columns().iter().map(|field| show_cell(field, row)).join(", "))
        }
        DataType::List(_) => {
            let items = column.as_list::<i32>().value(row);
            format!("[{}]", (0..items.len()).map(|item| show_cell(&items, item)).join(", "))
        }
        DataType::Map(..) => {
            let pairs = column.as_map().value(row);
            let show = |entry| pairs.columns().iter().map(|side| show_cell(side, entry)).join("=");
            (0..pairs.len()).map(show).sorted().join(";")
        }
        DataType::Float32 => format!("{:?}", column.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => format!("{:?}", column.as_primitive::<Float64Type>().value(row)),
        _ => array_value_to_string(column, row).unwrap(),
    }
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn records_are_read_and_written_as_prost_reflect_has_them(records in vec(often_damaged(bytes_of(&ALL)), 1..30)) {
        let request = request(columns_of(&ALL, &None).unwrap());
        let slices = records.iter().map(|record| Some(&record[..])).collect_vec();
        let (columns, faults) = Decoder::new(&ALL, &request).unwrap().decode(&slices).unwrap();
        let batch = json::batch(&request.schema, columns, records.len()).unwrap();
        let written = Encoder::new(ALL.clone(), &request.schema).unwrap().encode(&batch).unwrap();
        let (rows, oracle) = (StructArray::from(batch), |bytes| DynamicMessage::decode(ALL.clone(), bytes));
        for (row, record) in records.iter().enumerate() {
            let fault = faults.iter().find(|(own, _)| *own == row).map(|(_, fault)| fault);
            // prost does not check the wire type of a map.
            if matches!(fault, Some(Fault::Unreadable(reason)) if reason.starts_with("`counts`: its wire type")) {
                continue;
            }
            let found = fault.is_none().then(|| show_cell(&rows, row));
            prop_assert_eq!(&found, &oracle(&record[..]).ok().as_ref().map(show_message), "{:02x?}", record);
            if let Some(found) = found {
                prop_assert_eq!(show_message(&oracle(written.value(row)).unwrap()), found);
            }
        }
    }
}
