//! Arrow batches as a source: a data frame, or a stream of batches.
//!
//! A frame is read in pieces, earliest first, so the pieces still to come give an exact watermark.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchReader, UInt32Array, make_array};
use arrow::buffer::Buffer;
use arrow::compute::{cast, max, min, take};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use bytes::Bytes;
use itertools::Itertools;
use rayon::prelude::*;

use crate::files::{conform, typed};
use crate::json;
use crate::options::likely;
use crate::source::{Chunk, Demand, Opening, Records, Request, Signals, Source, Status};

const PIECE_ROWS: usize = 8192;

/// A table's rows, in any order.
pub enum Batches {
    Whole(SchemaRef, Vec<RecordBatch>),
    /// Nothing bounds the times still to come, so time-based steps keep its rows, on disk if need be, until it ends.
    Stream(Box<dyn RecordBatchReader + Send>),
}

/// For each requested column, its place among `names`. Only metadata may be missing.
pub fn find_columns(request: &Request, names: &[&str]) -> Result<Vec<Option<usize>>> {
    let find = |(place, name): (usize, &String)| match conform::find_name(names, name)? {
        None if request.metadata_at(place).is_none() => match likely(name, names.iter().copied()) {
            Some(found) => bail!("its input has no column `{name}`; did you mean `{found}`?"),
            None => bail!("its input has no column `{name}`; it has `{}`", names.iter().take(30).join("`, `")),
        },
        found => Ok(found),
    };
    request.schema.fields().iter().map(|field| field.name()).enumerate().map(find).collect()
}

impl Batches {
    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::Whole(schema, _) => schema.clone(),
            Self::Stream(stream) => stream.schema(),
        }
    }

    /// `label` comes before a row's number in its position.
    pub fn open(self, label: &str, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
        let schema = self.schema();
        let (batches, stream) = match self {
            Self::Whole(_, batches) => (batches, None),
            Self::Stream(stream) => (Vec::new(), Some(stream)),
        };
        let names = schema.fields().iter().map(|field| field.name().as_str()).collect_vec();
        let decoder = Decoder {
            columns: find_columns(request, &names)?,
            unit: request.timestamp_unit()?,
            request: request.clone(),
            label: label.into(),
        };
        let (is_whole, signals) = (stream.is_none(), opening.signals.clone());
        let mut source = Memory { decoder, signals, pieces: VecDeque::new(), stream, is_whole, rows: 0, rows_left: 0 };
        batches.iter().for_each(|batch| source.add(batch));
        source.pieces.par_iter_mut().for_each(|piece| {
            source.decoder.time_bounds(&piece.rows).into_iter().for_each(|times| piece.times = times);
        });
        let wanted = &request.times;
        source.pieces.retain(|piece| *piece.times.end() >= wanted.start && *piece.times.start() <= wanted.end);
        source.pieces.make_contiguous().sort_by_key(|piece| *piece.times.start());
        source.rows_left = source.pieces.iter().map(|piece| piece.rows.num_rows()).sum();
        Ok(Box::new(source))
    }
}

struct Piece {
    rows: RecordBatch,
    first_row: usize,
    /// In microseconds.
    times: RangeInclusive<i64>,
}

struct Decoder {
    request: Request,
    unit: Option<TimeUnit>,
    /// For each requested column, the input's.
    columns: Vec<Option<usize>>,
    label: Arc<str>,
}

impl Decoder {
    fn time_bounds(&self, rows: &RecordBatch) -> Option<RangeInclusive<i64>> {
        let time = self.request.time?;
        let (column, wanted) = (rows.column(self.columns[time]?), self.request.schema.field(time).data_type());
        typed::has_order_of(column.data_type(), wanted).then_some(())?;
        let values = cast(column, &DataType::Int64).ok()?;
        let bound = |value: Option<i64>, unknown| {
            let value = cast(&Int64Array::from(vec![value]), column.data_type()).ok()?;
            typed::micros(&value, wanted, self.unit, unknown)?.pop()
        };
        let values = values.as_primitive::<Int64Type>();
        Some(bound(min(values), i64::MIN)?..=bound(max(values), i64::MAX)?)
    }

    fn chunk(&self, Piece { rows, first_row, .. }: Piece) -> Result<Chunk> {
        // A slice of a list still has the items of the whole column, which would all be converted.
        let trimmed =
            |column: &ArrayRef| if column.data_type().is_nested() { copied(column) } else { Ok(column.clone()) };
        let found = self.columns.iter().map(|found| found.map(|found| trimmed(rows.column(found))).transpose());
        let found = found.collect::<Result<Vec<_>>>()?.into_iter();
        let (rows, faults) = typed::decode(&self.request, self.unit, found, first_row as u64, rows.num_rows())?;
        let records = Box::new(Numbered { label: self.label.clone(), first_row });
        Ok(Chunk { partition: 0, rows: detached(&rows)?, faults, received_ms: None, records })
    }
}

fn copied(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(take(column, &UInt32Array::from_iter_values(0..column.len() as u32), None)?)
}

/// A slice reports the size of the whole buffers that it is cut from, and would be spilled for it.
/// This one reports its own. Plain columns stay where they are.
pub fn detached(rows: &RecordBatch) -> Result<RecordBatch> {
    let column = |column: &ArrayRef| {
        let is_plain = column.data_type().is_primitive() || *column.data_type() == DataType::Utf8View;
        let column = if is_plain && column.nulls().is_none() { column.clone() } else { copied(column)? };
        if let Some(text) = column.as_string_view_opt() {
            return Ok(Arc::new(text.gc()) as ArrayRef);
        }
        if !is_plain {
            return Ok(column);
        }
        let data = column.to_data();
        let values = Buffer::from(Bytes::from_owner(data.buffers()[0].clone()));
        Ok(make_array(data.into_builder().buffers(vec![values]).build()?))
    };
    json::batch(rows.schema_ref(), rows.columns().iter().map(column).collect::<Result<_>>()?, rows.num_rows())
}

struct Numbered {
    label: Arc<str>,
    first_row: usize,
}

impl Records for Numbered {
    fn position(&self, row: usize) -> String {
        format!("{}row {}", self.label, self.first_row + row + 1)
    }
}

struct Memory {
    decoder: Decoder,
    signals: Arc<Signals>,
    pieces: VecDeque<Piece>,
    /// Absent once it has ended.
    stream: Option<Box<dyn RecordBatchReader + Send>>,
    is_whole: bool,
    /// Of all batches so far, and of those in `pieces`.
    rows: usize,
    rows_left: usize,
}

impl Memory {
    fn add(&mut self, batch: &RecordBatch) {
        let (before, rows) = (self.rows, batch.num_rows());
        self.pieces.extend((0..rows).step_by(PIECE_ROWS).map(|from| Piece {
            rows: batch.slice(from, PIECE_ROWS.min(rows - from)),
            first_row: before + from,
            times: i64::MIN..=i64::MAX,
        }));
        self.rows += rows;
        self.rows_left += rows;
    }

    fn fetch(&mut self, demand: &Demand) -> Result<()> {
        let mut bytes = 0;
        while self.rows_left < demand.rows && bytes < demand.bytes() && !self.signals.stopping() {
            let next = self.stream.as_mut().and_then(Iterator::next).transpose();
            let Some(batch) = next.context("its input failed")? else {
                self.stream = None;
                break;
            };
            bytes += batch.get_array_memory_size();
            self.add(&batch);
        }
        Ok(())
    }
}

impl Source for Memory {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        self.fetch(demand)?;
        let (mut pieces, mut rows) = (Vec::new(), 0);
        while rows < demand.rows
            && let Some(piece) = self.pieces.pop_front()
        {
            rows += piece.rows.num_rows();
            pieces.push(piece);
        }
        self.rows_left -= rows;
        pieces.into_par_iter().map(|piece| self.decoder.chunk(piece)).collect()
    }

    fn status(&self) -> Status {
        let ended = self.stream.is_none() && self.pieces.is_empty();
        Status {
            floor: self.pieces.front().map(|piece| *piece.times.start()),
            caught_up: ended,
            ended,
            progress: self.is_whole.then_some(((self.rows - self.rows_left) as u64, self.rows as u64)),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        bail!("rows in memory cannot be read again from a checkpoint")
    }
}
