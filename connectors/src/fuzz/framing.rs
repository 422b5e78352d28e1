//! Whatever a stream holds, its rows do not depend on where it is cut into blocks or resumed.

use std::io::Cursor;
use std::sync::Arc;

use anyhow::Result;
use arrow::datatypes::{DataType, Field};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{often_damaged, request, seeded};
use crate::blocks::{Blocks, Input, Layout};
use crate::format::Codec;
use crate::format::delimited::Delimited;
use crate::layout::Opener;
use crate::source::Signals;
use crate::{encode_rows, protobuf};

/// Each record's bytes and its row, if it is readable. `None` if the stream is refused.
type Outcome = Option<Vec<(Option<Vec<u8>>, Option<Vec<u8>>)>>;

fn open(codec: Codec, bytes: &[u8], opener: &Opener) -> Result<Blocks> {
    let bytes = Box::new(Cursor::new(bytes.to_vec()));
    if codec != Codec::Protobuf {
        return opener.open("in".into(), codec, bytes, false);
    }
    let message = protobuf::message_for(opener.request.schema.fields())?;
    let decoder = Arc::new(protobuf::Decoder::new(&message, &opener.request)?);
    Ok(Blocks::new(
        "in".into(),
        Input::new(bytes, false),
        Layout { framing: Box::new(Delimited), decoder, preamble: 0 },
    ))
}

/// Each cut is a block's size, and whether to open the stream afresh before it.
fn read(codec: Codec, bytes: &[u8], cuts: &[(usize, bool)]) -> Outcome {
    let request =
        request(vec![Field::new("a", DataType::Int64, true), Field::new("b", DataType::Utf8View, true)].into());
    let opener = Opener::new(&request, &Arc::new(Signals::stopped_by(Arc::default())));
    let (mut blocks, mut records) = (open(codec, bytes, &opener).ok()?, Vec::new());
    for &(size, resumes) in cuts.iter().chain(std::iter::repeat(&(1 << 20, false))) {
        if resumes {
            let position = std::mem::replace(&mut blocks, open(codec, bytes, &opener).unwrap()).position;
            blocks.resume(position).unwrap();
        }
        let Some(block) = blocks.next(size).ok()? else { break };
        let chunk = block.decode(&request.schema).unwrap();
        records.extend((0..chunk.rows.num_rows()).map(|row| {
            let is_readable = chunk.faults.iter().all(|(own, _)| *own != row);
            (chunk.records.payload(row), is_readable.then(|| encode_rows(&chunk.rows.slice(row, 1)).unwrap()))
        }));
    }
    Some(records)
}

fn stream(codec: Codec, start: &'static [u8], pieces: &'static [&'static [u8]]) -> BoxedStrategy<(Codec, Vec<u8>)> {
    let whole = vec(select(pieces), 0..40).prop_map(move |pieces| [start, &pieces.concat()].concat());
    (Just(codec), often_damaged(whole)).boxed()
}

const JSON: &[&[u8]] = &[
    br#"{"a":1}"#,
    br#"{"b":"}\"\\","a":2}"#,
    b"{\"a\":\n[{}]}",
    b"\n",
    b"\r\n",
    b",",
    b" ",
    b"]",
    b"7",
    b"\xef\xbb\xbf",
];
const CSV: &[&[u8]] =
    &[b"1,x\n", b"2,\"y\n\"\"z\"\r\n", b"a,b\n", b"3", b",", b" ", b"\n", b"\r", b"\"\"", b"5\" disk"];
const DELIMITED: &[&[u8]] = &[b"\x00", b"\x02\x08\x01", b"\x05\x08\x02\x12\x01x", b"\x82\x00\x08\x03", b"\x01\xff"];

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn cuts_and_resumes_change_no_row(
        (codec, bytes) in prop_oneof![
            stream(Codec::Json, b"{\"a\":0}\n", JSON),
            stream(Codec::Json, b"[", JSON),
            stream(Codec::Csv, b"a,b\n", CSV),
            stream(Codec::Protobuf, b"", DELIMITED),
        ],
        cuts in vec((1..24usize, prop::bool::weighted(0.1)), 1..30),
    ) {
        prop_assert_eq!(read(codec, &bytes, &cuts), read(codec, &bytes, &[]), "{}", bytes.escape_ascii());
    }
}
