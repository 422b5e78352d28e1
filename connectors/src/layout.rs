//! Tells from the start of a file or of standard input how its records are laid out.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use parking_lot::Mutex;
use serde::de::IgnoredAny;

use crate::blocks::{Blocks, Framing, Input, Layout, Split};
use crate::format::delimited::Delimited;
use crate::format::{Codec, Decode, RecordFormat, spare};
use crate::json::{self, scan::Scanner};
use crate::lines::{BYTE_ORDER_MARK, ByLine, count_lines};
use crate::options::{OptionError, Options};
use crate::source::{Request, Signals};
use crate::{avro, csv};

/// The options of files and of standard input alike.
pub const OPTIONS: &[&str] = &["format", "encoding", "timestamp-unit", "timestamp-format", "date-format"];

/// Enough to tell a layout by, unless a line is very long.
pub const HEAD_BYTES: usize = 64 << 10;
const LONGEST_HEAD: usize = 1 << 20;

/// `None` is UTF-8, whose faults are then those of single rows.
pub fn encoding(options: &Options) -> Result<Option<&'static Encoding>, OptionError> {
    let expected = "a name such as 'latin1', 'windows-1251', 'gbk', 'shift_jis' or 'utf-16le'";
    let named = options.read("encoding", expected, |label| Encoding::for_label_no_replacement(label.as_bytes()))?;
    Ok(named.filter(|encoding| *encoding != UTF_8))
}

/// The stream as UTF-8, by its byte order mark or else the table's 'encoding'.
pub fn text(bytes: impl Read + Send + 'static, options: &Options, is_live: bool) -> Result<Input> {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(encoding(options)?).utf8_passthru(true).strip_bom(true).bom_override(true);
    Ok(Input::new(Box::new(BufReader::with_capacity(HEAD_BYTES, builder.build(bytes))), is_live))
}

/// Reads on until `judge` can tell. Its second argument says that the stream has no more to show.
pub fn inspect<T>(input: &mut Input, judge: impl Fn(&Input, bool) -> Result<Option<T>>) -> Result<Option<T>> {
    loop {
        input.fill(HEAD_BYTES.max(input.pending.len() * 2))?;
        let is_last = input.ended || input.pending.len() >= LONGEST_HEAD;
        match judge(input, is_last)? {
            None if !is_last => {}
            verdict => return Ok(verdict),
        }
    }
}

/// Opens the streams of one table.
pub struct Opener {
    pub request: Request,
    signals: Arc<Signals>,
    /// One for all files, so that it knows which fields none of them has.
    json: OnceLock<Arc<json::Decoder>>,
    /// So that a schema is compiled or fetched once.
    decoders: Mutex<HashMap<Codec, Arc<dyn Decode>>>,
    /// What has held of every Avro file so far.
    avro_notes: Mutex<Option<Vec<String>>>,
}

impl Opener {
    pub fn new(request: &Request, signals: &Arc<Signals>) -> Self {
        Self {
            request: request.clone(),
            signals: signals.clone(),
            json: OnceLock::new(),
            decoders: Mutex::default(),
            avro_notes: Mutex::default(),
        }
    }

    pub fn json(&self) -> Result<Arc<json::Decoder>> {
        let new = || json::Decoder::new(&self.request, self.request.schema.fields().len()).map(Arc::new);
        let decoder = self.json.get().cloned().map_or_else(new, Ok)?;
        Ok(self.json.get_or_init(|| decoder).clone())
    }

    pub fn used_json(&self) -> Option<&json::Decoder> {
        self.json.get().map(Arc::as_ref)
    }

    /// For the summary.
    pub fn notes(&self) -> Vec<String> {
        let others = self.decoders.lock().values().flat_map(|decoder| decoder.notes()).collect();
        [
            self.used_json().map(json::Decoder::notes).unwrap_or_default(),
            others,
            self.avro_notes.lock().clone().unwrap_or_default(),
        ]
        .concat()
    }

    pub fn open(&self, name: Arc<str>, codec: Codec, bytes: Box<dyn Read + Send>, is_live: bool) -> Result<Blocks> {
        let delimited = |name, bytes: Box<dyn Read + Send>, decoder| {
            let input = Input::new(Box::new(BufReader::with_capacity(HEAD_BYTES, bytes)), is_live);
            Ok(Blocks::new(name, input, Layout { framing: Box::new(Delimited), decoder, preamble: 0 }))
        };
        if codec == Codec::Avro {
            let (records, schema) = avro::Container::open(BufReader::new(bytes))?;
            let decoder =
                spare::decoder(&self.request, move |request| Ok(Box::new(avro::Decoder::new(&schema, request)?)))?;
            let notes = decoder.notes();
            self.avro_notes.lock().get_or_insert_with(|| notes.clone()).retain(|note| notes.contains(note));
            return delimited(name, Box::new(records), decoder.into());
        }
        if codec == Codec::Protobuf || codec.has_registry() {
            return delimited(name, bytes, self.decoder(codec)?);
        }
        let mut input = text(bytes, &self.request.options, is_live)?;
        let layout = match codec {
            Codec::Csv => csv::layout(&mut input, &self.request)?,
            Codec::Json => {
                let decoder = if spare::any_in(&self.request) { self.decoder(codec)? } else { self.json()? };
                Layout { framing: json_framing(&mut input)?, decoder, preamble: 0 }
            }
            _ => Layout { framing: Box::new(ByLine), decoder: self.decoder(codec)?, preamble: 0 },
        };
        Ok(Blocks::new(name, input, layout))
    }

    fn decoder(&self, codec: Codec) -> Result<Arc<dyn Decode>> {
        let mut decoders = self.decoders.lock();
        if let Some(decoder) = decoders.get(&codec) {
            return Ok(decoder.clone());
        }
        let declared = RecordFormat::value(&self.request.options).ok().filter(|declared| declared.codec == codec);
        let format = declared.unwrap_or_else(|| RecordFormat::of(codec, &self.request.options));
        Ok(decoders.entry(codec).or_insert(format.decoder(&self.request, &self.signals)?.into()).clone())
    }
}

pub fn json_framing(input: &mut Input) -> Result<Box<dyn Framing>> {
    let by_line = inspect(input, |input, _| Ok(is_json_lines(&input.pending)))?;
    Ok(if by_line == Some(false) { Box::new(ByValue) } else { Box::new(ByLine) })
}

/// Whether each record has a line of its own. `None` if `head` is too short to tell.
pub fn is_json_lines(head: &[u8]) -> Option<bool> {
    let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).trim_ascii_start();
    match head {
        [b'[', rest @ ..] => rest.trim_ascii_start().first().map(|next| !matches!(next, b'{' | b']')),
        [b'{', b'\n' | b'\r', ..] => Some(false),
        _ => {
            let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
            if let Err(error) = values.next()? {
                return (!error.is_eof()).then_some(true);
            }
            let (first, rest) = head.split_at(values.byte_offset());
            let next = rest.iter().find(|byte| !matches!(byte, b' ' | b'\t' | b'\r'));
            if first.contains(&b'\n') { Some(false) } else { next.map(|next| !matches!(next, b'{' | b',')) }
        }
    }
}

/// JSON objects in an array, spread over lines, or with nothing between them.
struct ByValue;

impl ByValue {
    /// Where the next record starts, and where it ends if it surely does.
    fn next(bytes: &[u8], from: usize) -> (usize, Option<usize>) {
        let is_between = |byte: &&u8| byte.is_ascii_whitespace() || b",[]".contains(byte);
        let start = from + bytes[from..].iter().take_while(is_between).count();
        let length = match &bytes[start..] {
            text @ [b'{' | b'"', ..] => Scanner { text, at: 0 }.skip().ok().map(<[u8]>::len),
            other => other.iter().position(|byte| b"\n,]{".contains(byte)),
        };
        (start, length.map(|length| start + length))
    }
}

impl Framing for ByValue {
    fn whole(&self, bytes: &[u8]) -> usize {
        let mut at = 0;
        loop {
            match Self::next(bytes, at) {
                (_, Some(end)) => at = end,
                // A line's two-byte end stays in one block.
                (start, None) => return start - usize::from(start == bytes.len() && bytes.ends_with(b"\r")),
            }
        }
    }

    fn split(&self, bytes: &[u8]) -> Split {
        let (mut records, mut at, mut counted, mut line) = (Vec::new(), 0, 0, 0);
        while let (start, end) = Self::next(bytes, at)
            && start < bytes.len()
        {
            line += count_lines(&bytes[std::mem::replace(&mut counted, start)..start]) as u32;
            at = end.unwrap_or(bytes.len());
            // Files that were joined end to end have marks in the middle too.
            if bytes[start..at].trim_ascii_end() != BYTE_ORDER_MARK {
                records.push((start..at, line));
            }
        }
        records
    }

    fn check_last(&self, rest: &[u8]) -> Result<()> {
        ensure!(!matches!(rest, [b'{' | b'"', ..]), "the JSON value that starts here is never closed");
        Ok(())
    }
}
