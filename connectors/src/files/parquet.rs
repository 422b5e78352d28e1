//! Parquet files, read by row group, earliest first. The statistics of the row groups still to
//! come bound their times, which gives an exact watermark.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::TimeUnit;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::reader::ChunkReader;
use rayon::prelude::*;

use super::conform::find_field;
use super::file::Place;
use super::remote::Fetching;
use super::{FILES_AT_ONCE, Listed, Names, Reader, footers, typed};
use crate::source::{Chunk, Demand, Opening, Records, Request, Status};

const BATCH_ROWS: usize = 8192;

struct Footer {
    file: Listed,
    metadata: ArrowReaderMetadata,
    /// For each requested column, the file's.
    columns: Vec<Option<usize>>,
    /// The file's columns that are read, in its order.
    present: Vec<usize>,
}

struct RowGroup {
    footer: Arc<Footer>,
    index: usize,
    first_row: u64,
    rows: u64,
    /// In microseconds.
    min_time: i64,
    row_bytes: usize,
    rows_read: u64,
    fetching: Option<Fetching>,
    reader: Option<ParquetRecordBatchReader>,
}

struct Parquet {
    request: Request,
    unit: Option<TimeUnit>,
    /// Whether a group must end before the next gives any row.
    in_order: bool,
    /// For row groups fetched ahead.
    memory_bytes: usize,
    footers: Vec<Arc<Footer>>,
    groups: Vec<RowGroup>,
    /// The groups before this one have been read.
    first_open: usize,
}

pub(super) fn open(
    files: Vec<Listed>,
    request: &Request,
    opening: &Opening,
    position: &[u64],
) -> Result<Box<dyn Reader>> {
    with_footers(footers::read(&files, &request.schema)?.into_iter().zip(files), request, opening, position)
}

pub(super) fn with_footers(
    files: impl Iterator<Item = (ArrowReaderMetadata, Listed)>,
    request: &Request,
    opening: &Opening,
    position: &[u64],
) -> Result<Box<dyn Reader>> {
    let unit = request.timestamp_unit()?;
    let footers = files.map(|(metadata, file)| Footer::new(file, metadata, request)).collect::<Result<Vec<_>>>()?;
    let mut groups = Vec::new();
    for footer in &footers {
        let bounds = request.time.and_then(|column| footer.time_bounds(column, request, unit));
        let mut next_row = 0;
        for (index, group) in footer.metadata.metadata().row_groups().iter().enumerate() {
            let (first_row, rows) = (next_row, group.num_rows() as u64);
            let (min_time, max_time) =
                bounds.as_ref().map_or(i64::MIN..=i64::MAX, |all| all[index].clone()).into_inner();
            next_row += rows;
            if max_time < request.times.start || min_time > request.times.end {
                continue;
            }
            let row_bytes = (group.total_byte_size() as u64 / rows.max(1)) as usize;
            groups.push(RowGroup {
                footer: footer.clone(),
                index,
                first_row,
                rows,
                min_time,
                row_bytes,
                rows_read: 0,
                fetching: None,
                reader: None,
            });
        }
    }
    groups.sort_by_key(|group| group.min_time);
    let (first_open, partly_read) =
        position.split_first().map_or((0, position), |(first, rest)| (*first as usize, rest));
    groups[..first_open].iter_mut().for_each(|group| group.rows_read = group.rows);
    groups[first_open..].iter_mut().zip(partly_read).for_each(|(group, rows)| group.rows_read = *rows);
    Ok(Box::new(Parquet {
        request: request.clone(),
        unit,
        in_order: !opening.replay,
        memory_bytes: opening.memory_bytes,
        footers,
        groups,
        first_open,
    }))
}

impl Footer {
    fn new(file: Listed, metadata: ArrowReaderMetadata, request: &Request) -> Result<Arc<Self>> {
        let found = request.schema.fields().iter().map(|field| find_field(metadata.schema().fields(), field.name()));
        let columns: Vec<_> = found.collect::<Result<_>>().with_context(|| file.unreadable())?;
        let mut present: Vec<_> = columns.iter().flatten().copied().collect();
        present.sort_unstable();
        present.dedup();
        Ok(Arc::new(Self { file, metadata, columns, present }))
    }

    fn mask(&self) -> ProjectionMask {
        ProjectionMask::roots(self.metadata.parquet_schema(), self.present.iter().copied())
    }

    /// Of each row group, in microseconds.
    fn time_bounds(
        &self,
        column: usize,
        request: &Request,
        unit: Option<TimeUnit>,
    ) -> Option<Vec<RangeInclusive<i64>>> {
        let (schema, wanted) = (self.metadata.schema(), request.schema.field(column).data_type());
        let field = schema.field(self.columns[column]?);
        typed::has_order_of(field.data_type(), wanted).then_some(())?;
        let statistics = StatisticsConverter::try_new(field.name(), schema, self.metadata.parquet_schema()).ok()?;
        let groups = self.metadata.metadata().row_groups();
        let mins = typed::micros(&statistics.row_group_mins(groups).ok()?, wanted, unit, i64::MIN)?;
        let maxes = typed::micros(&statistics.row_group_maxes(groups).ok()?, wanted, unit, i64::MAX)?;
        Some(mins.into_iter().zip(maxes).map(|(min, max)| min..=max).collect())
    }
}

struct From(Arc<Footer>, u64);

impl Records for From {
    fn position(&self, row: usize) -> String {
        format!("{}, row {}", self.0.file.name, self.1 + row as u64 + 1)
    }
}

impl RowGroup {
    fn remaining(&self) -> usize {
        (self.rows - self.rows_read) as usize
    }

    /// Starts to fetch the columns that are read, if they are in an object store.
    fn fetch(&mut self) {
        let (footer, is_begun) = (&self.footer, self.fetching.is_some() || self.reader.is_some());
        if let (Place::Remote(object), false) = (&footer.file.place, is_begun) {
            let (mask, leaves) = (footer.mask(), footer.metadata.metadata().row_group(self.index).columns());
            let ranges = leaves.iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, leaf)| {
                let (start, length) = leaf.byte_range();
                start..start + length
            });
            self.fetching = Some(object.fetch(ranges));
        }
    }

    fn start(&self, bytes: impl ChunkReader + 'static, wanted: usize) -> Result<ParquetRecordBatchReader> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.footer.metadata.clone())
            .with_projection(self.footer.mask())
            .with_row_groups(vec![self.index])
            .with_batch_size(BATCH_ROWS.min(wanted));
        Ok(if self.rows_read > 0 { builder.with_offset(self.rows_read as usize) } else { builder }.build()?)
    }

    fn read(&mut self, wanted: usize, request: &Request, unit: Option<TimeUnit>) -> Result<Vec<(Listed, Chunk)>> {
        self.fetch();
        let mut reader = match (self.reader.take(), self.fetching.take()) {
            (Some(reader), _) => reader,
            (None, Some(fetching)) => self.start(fetching.wait()?, wanted)?,
            (None, None) => self.start(self.footer.file.open_local()?, wanted)?,
        };
        let (mut chunks, goal) = (Vec::new(), self.rows.min(self.rows_read + wanted as u64));
        while self.rows_read < goal {
            let batch = reader.next().context("it has fewer rows than its footer says")??;
            chunks.push((self.footer.file.clone(), self.chunk(&batch, request, unit)?));
            self.rows_read += batch.num_rows() as u64;
        }
        self.reader = (self.rows_read < self.rows).then_some(reader);
        Ok(chunks)
    }

    fn chunk(&self, batch: &RecordBatch, request: &Request, unit: Option<TimeUnit>) -> Result<Chunk> {
        let found =
            |found: &Option<usize>| Some(batch.column(self.footer.present.binary_search(&(*found)?).ok()?).clone());
        let first_row = self.first_row + self.rows_read;
        let (rows, faults) =
            typed::decode(request, unit, self.footer.columns.iter().map(found), first_row, batch.num_rows())?;
        Ok(Chunk {
            partition: 0,
            rows,
            faults,
            received_ms: None,
            records: Box::new(From(self.footer.clone(), first_row)),
        })
    }
}

impl Reader for Parquet {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<(Listed, Chunk)>> {
        let mut ahead = 0;
        for group in self.groups[self.first_open..].iter_mut().filter(|group| group.remaining() > 0).take(FILES_AT_ONCE)
        {
            ahead += group.footer.metadata.metadata().row_group(group.index).compressed_size() as usize;
            if ahead > self.memory_bytes || matches!(group.footer.file.place, Place::Local(_)) {
                break;
            }
            group.fetch();
        }
        // Enough groups for every thread, even if each is larger than the step.
        let each = (demand.rows / if self.in_order { 1 } else { rayon::current_num_threads() }).max(1);
        let (mut work, mut rows) = (Vec::new(), 0);
        for group in self.groups[self.first_open..].iter_mut().filter(|group| group.remaining() > 0) {
            let weight = group.row_bytes.div_ceil(256).max(1);
            let wanted = group.remaining().min(each.div_ceil(weight));
            rows += wanted * weight;
            if rows > demand.rows && !work.is_empty() {
                break;
            }
            let is_last = self.in_order && wanted < group.remaining();
            work.push((group, wanted));
            if is_last {
                break;
            }
        }
        let read = |(group, wanted): (&mut RowGroup, usize)| {
            group.read(wanted, &self.request, self.unit).with_context(|| group.footer.file.unreadable())
        };
        let chunks = work.into_par_iter().with_max_len(1).map(read).collect::<Result<Vec<_>>>()?;
        self.first_open += self.groups[self.first_open..].iter().take_while(|group| group.remaining() == 0).count();
        Ok(chunks.into_iter().flatten().collect())
    }

    fn status(&self) -> Status {
        let bytes = |rows: fn(&RowGroup) -> u64| {
            self.groups.iter().map(|group| rows(group) * group.row_bytes.max(1) as u64).sum()
        };
        Status {
            floor: self.groups.get(self.first_open).map(|group| group.min_time),
            ended: self.first_open == self.groups.len(),
            progress: Some((bytes(|group| group.rows_read), bytes(|group| group.rows))),
            ..Status::default()
        }
    }

    fn names(&self) -> Result<Vec<Names>> {
        let names = |footer: &Arc<Footer>| {
            let columns = footer.metadata.schema().fields().iter().map(|field| field.name().clone()).collect();
            Names { file: footer.file.clone(), columns, lines_above: 0 }
        };
        Ok(self.footers.iter().map(names).collect())
    }

    fn position(&self) -> Vec<u64> {
        let open = &self.groups[self.first_open..];
        let begun = open.iter().rposition(|group| group.rows_read > 0).map_or(0, |last| last + 1);
        [self.first_open as u64].into_iter().chain(open[..begun].iter().map(|group| group.rows_read)).collect()
    }
}
