//! Reads objects by ranges, several at once and ahead of their use.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use itertools::Itertools;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tokio::task::JoinHandle;

use crate::storage::{block_on, runtime};

/// All that a look at a header, a footer or a small file needs.
const FIRST_BYTES: u64 = 128 << 10;
const PART_BYTES: u64 = 2 << 20;
const PARTS_AHEAD: usize = 4;

#[derive(Clone)]
pub struct Object {
    pub store: Arc<dyn ObjectStore>,
    pub meta: ObjectMeta,
}

/// Dropping it ends the request.
struct Request(JoinHandle<object_store::Result<Bytes>>);

impl Request {
    fn wait(mut self) -> io::Result<Bytes> {
        block_on(&mut self.0)?.map_err(|error| match error {
            object_store::Error::NotFound { .. } | object_store::Error::Precondition { .. } => {
                io::Error::new(ErrorKind::NotFound, "it was removed or replaced after it was listed")
            }
            other => io::Error::new(ErrorKind::NetworkDown, other),
        })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Object {
    fn request(&self, range: Range<u64>) -> Request {
        let (store, path) = (self.store.clone(), self.meta.location.clone());
        let options = GetOptions::new().with_range(Some(range)).with_if_match(self.meta.e_tag.clone());
        Request(runtime().spawn(async move { store.get_opts(&path, options).await?.bytes().await }))
    }

    /// Starts to fetch ranges. Those that nearly touch share a request.
    pub fn fetch(&self, ranges: impl Iterator<Item = Range<u64>>) -> Fetching {
        let merged =
            ranges.filter(|range| !range.is_empty()).sorted_by_key(|range| range.start).coalesce(|left, right| {
                match right.start <= left.end + FIRST_BYTES && right.end - left.start <= PART_BYTES {
                    true => Ok(left.start..right.end.max(left.end)),
                    false => Err((left, right)),
                }
            });
        Fetching(self.clone(), merged.map(|range| (range.start, self.request(range))).collect())
    }

    pub fn fetch_end(&self) -> Fetching {
        self.fetch(std::iter::once(self.meta.size.saturating_sub(FIRST_BYTES)..self.meta.size))
    }

    /// The first request starts at once.
    pub fn download(&self) -> Download {
        let mut download = Download { object: self.clone(), requested: 0, ahead: VecDeque::new(), part: Bytes::new() };
        download.request_next(FIRST_BYTES);
        download
    }
}

pub struct Download {
    object: Object,
    requested: u64,
    ahead: VecDeque<Request>,
    part: Bytes,
}

impl Download {
    fn request_next(&mut self, length: u64) -> bool {
        let range = self.requested..self.object.meta.size.min(self.requested + length);
        self.requested = range.end;
        let request = (!range.is_empty()).then(|| self.object.request(range));
        request.map(|request| self.ahead.push_back(request)).is_some()
    }
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.part.is_empty() {
            let wants_more = self.ahead.is_empty() || self.requested > FIRST_BYTES;
            while wants_more && self.ahead.len() <= PARTS_AHEAD && self.request_next(PART_BYTES) {}
            self.part = self.ahead.pop_front().map(Request::wait).transpose()?.unwrap_or_default();
        }
        (&mut self.part).reader().read(into)
    }
}

pub struct Fetching(Object, Vec<(u64, Request)>);

impl Fetching {
    pub fn wait(self) -> io::Result<Fetched> {
        let parts = self.1.into_iter().map(|(start, request)| Ok((start, request.wait()?)));
        Ok(Fetched { object: self.0, parts: parts.collect::<io::Result<_>>()? })
    }
}

/// A Parquet file of which some parts are in memory.
pub struct Fetched {
    object: Object,
    parts: Vec<(u64, Bytes)>,
}

impl Fetched {
    /// To the end of the part that holds `start`.
    fn from(&self, start: u64) -> Option<Bytes> {
        let (first, part) = self.parts[..self.parts.partition_point(|(first, _)| *first <= start)].last()?;
        (start - first < part.len() as u64).then(|| part.slice((start - first) as usize..))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.object.meta.size
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start).map(Buf::reader).ok_or_else(|| ParquetError::EOF(format!("byte {start} is in no column")))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self.from(start).filter(|part| part.len() >= length) {
            Some(part) => Ok(part.slice(..length)),
            None => Ok(self.object.request(start..start + length as u64).wait()?),
        }
    }
}
