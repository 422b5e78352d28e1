//! An Avro container file as a stream of length-delimited records, which then decode like any others.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};

use anyhow::{Context, Result, bail, ensure};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::{HeaderInfo, read_header_info};

use super::Schema;

const BLOCK_BYTES: usize = 64 << 20;

pub struct Container<R> {
    input: R,
    header: HeaderInfo,
    /// Only decoding finds where a record ends, so this reads as little of each as it can.
    skipper: arrow_avro::reader::Decoder,
    records: Cursor<Vec<u8>>,
}

impl<R: BufRead> Container<R> {
    pub fn open(mut input: R) -> Result<(Self, Schema)> {
        let header =
            read_header_info((&mut input).take(BLOCK_BYTES as u64)).context("it is not an Avro container file")?;
        let schema = Schema::parse(&header.writer_schema()?.json_string, [])?;
        let skipper = super::start(&schema.whole()?, &schema.only(&[])?)?;
        Ok((Self { input, header, skipper, records: Cursor::default() }, schema))
    }

    fn length(&mut self) -> Result<usize> {
        let mut bits = 0;
        for shift in (0..35).step_by(7) {
            let mut byte = [0];
            self.input.read_exact(&mut byte).context("it ends within a block")?;
            bits |= usize::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 && bits % 2 == 0 && bits / 2 <= BLOCK_BYTES {
                return Ok(bits / 2);
            }
            ensure!(byte[0] >= 0x80, "a block is damaged, or larger than {} MiB", BLOCK_BYTES >> 20);
        }
        bail!("a block is damaged")
    }

    fn next_block(&mut self) -> Result<Vec<u8>> {
        let (count, mut stored, mut sync) = (self.length()?, vec![0; self.length()?], [0; 16]);
        self.input
            .read_exact(&mut stored)
            .and_then(|()| self.input.read_exact(&mut sync))
            .context("it ends within a block")?;
        ensure!(sync == self.header.sync(), "a block is damaged");
        let block = unpack(self.header.compression()?, stored)?;
        let (mut rest, mut records) = (&block[..], Vec::with_capacity(block.len() + count));
        for _ in 0..count {
            let record = rest.split_off(..self.skipper.decode(rest)?).context("a record is damaged")?;
            prost::encode_length_delimiter(record.len(), &mut records)?;
            records.extend_from_slice(record);
        }
        self.skipper.flush()?;
        ensure!(rest.is_empty(), "a block has bytes after its last record");
        Ok(records)
    }
}

/// arrow-avro's own unpacking has no limit.
fn unpack(codec: Option<CompressionCodec>, stored: Vec<u8>) -> Result<Vec<u8>> {
    let too_large = || format!("a block unpacks to over {} MiB", BLOCK_BYTES >> 20);
    let packed: Box<dyn Read> = match codec {
        None => return Ok(stored),
        Some(CompressionCodec::Deflate) => Box::new(flate2::read::DeflateDecoder::new(&stored[..])),
        Some(CompressionCodec::ZStandard) => Box::new(zstd::Decoder::new(&stored[..])?),
        Some(CompressionCodec::Snappy) => {
            let (packed, checksum) = stored.split_last_chunk().context("a block is damaged")?;
            ensure!(snap::raw::decompress_len(packed)? <= BLOCK_BYTES, too_large());
            let (block, mut found) = (snap::raw::Decoder::new().decompress_vec(packed)?, flate2::Crc::new());
            found.update(&block);
            ensure!(found.sum() == u32::from_be_bytes(*checksum), "a block is damaged");
            return Ok(block);
        }
        Some(other) => bail!("its blocks are packed by {other:?}: write it with deflate, snappy or zstandard"),
    };
    let mut block = Vec::new();
    ensure!(packed.take(BLOCK_BYTES as u64 + 1).read_to_end(&mut block)? <= BLOCK_BYTES, too_large());
    Ok(block)
}

impl<R: BufRead> Read for Container<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.records.fill_buf()?.is_empty() && !self.input.fill_buf()?.is_empty() {
            // A failure of the disk or the network keeps its kind.
            let as_io = |error: anyhow::Error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(kind @ ErrorKind::NetworkDown) => io::Error::new(kind, format!("{error:#}")),
                _ => io::Error::new(ErrorKind::InvalidData, format!("{error:#}")),
            };
            self.records = Cursor::new(self.next_block().map_err(as_io)?);
        }
        self.records.read(into)
    }
}
