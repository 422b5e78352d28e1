//! A damaged Avro record is read or set aside, and harms no other.

use itertools::Itertools;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{often_damaged, request, seeded};
use crate::avro::{Decoder, Schema};
use crate::format::Decode;
use crate::{encode_rows, json};

const SCHEMA: &str = r#"{"type": "record", "name": "All", "fields": [
  {"name": "id", "type": "long"},
  {"name": "note", "type": ["null", "string"]},
  {"name": "colour", "type": {"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]}},
  {"name": "list", "type": {"type": "array", "items": "int"}},
  {"name": "tags", "type": {"type": "map", "values": "boolean"}},
  {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}}]}"#;
const RECORDS: &[&[u8]] = &[
    b"\x02\x00\x00\x00\x00\x02\x01",
    b"\x80\x01\x02\x06n\xc3\xa9\x02\x04\x02\x04\x00\x02\x02k\x01\x00\x04\xfb\x1e",
    // Blocks that give their size.
    b"\x04\x00\x02\x01\x02\x06\x00\x01\x06\x02k\x00\x00\x02\x7f",
];

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_record_gives_the_same_alone_and_among_others(
        records in vec(often_damaged(often_damaged(select(RECORDS).prop_map(<[u8]>::to_vec))), 1..20),
        read in prop::sample::subsequence(vec![0, 1, 2, 3, 4, 5], 1..=6),
    ) {
        let schema = Schema::parse(SCHEMA, []).unwrap();
        let request = request(schema.columns(&None).unwrap()).only(&read).unwrap();
        let decoder = Decoder::new(&schema, &request).unwrap();
        let decode = |records: &[Vec<u8>]| {
            let (columns, faults) = decoder.decode(&records.iter().map(|bytes| Some(&bytes[..])).collect_vec()).unwrap();
            let batch = json::batch(&request.schema, columns, records.len()).unwrap();
            let show = |row| faults.iter().all(|(own, _)| *own != row).then(|| encode_rows(&batch.slice(row, 1)).unwrap());
            (0..records.len()).map(show).collect_vec()
        };
        let together = decode(&records);
        prop_assert_eq!(&together, &records.chunks(1).flat_map(decode).collect_vec());
        prop_assert!(records.iter().zip(together).all(|(record, row)| row.is_some() || !RECORDS.contains(&&record[..])));
    }
}
