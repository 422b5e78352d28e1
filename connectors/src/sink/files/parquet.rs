//! One Parquet file, with its row groups and columns encoded in parallel.

use std::collections::HashSet;
use std::fs::File;
use std::hash::Hash;

use anyhow::{Context, Result};
use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Float64Type, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

use super::folder::Output;

const ROW_GROUP_ROWS: usize = 256 << 10;
/// So many small batches are joined into one, since each has an overhead of its own.
const SMALL_BATCHES: usize = 64;
/// When pieces are joined, row groups of a quarter of this or more are copied, and smaller ones merged up to it.
const JOINED_GROUP_BYTES: usize = 16 << 20;

/// Rows that are written together: in Parquet, a row group.
#[derive(Default)]
pub struct Group {
    pub batches: Vec<RecordBatch>,
    rows: usize,
    /// In memory.
    pub bytes: usize,
}

impl Group {
    pub fn push(&mut self, batch: RecordBatch, bytes: usize) -> Result<()> {
        self.rows += batch.num_rows();
        self.bytes += bytes;
        self.batches.push(batch);
        if let Some(from) = self.batches.len().checked_sub(SMALL_BATCHES)
            && self.batches[from..].iter().all(|batch| batch.num_rows() < SMALL_BATCHES)
        {
            let small = self.batches.split_off(from);
            self.batches.push(concat_batches(small[0].schema_ref(), &small)?);
            self.bytes = self.bytes.min(self.batches.iter().map(RecordBatch::get_array_memory_size).sum());
        }
        Ok(())
    }

    pub fn is_full(&self, most_bytes: usize) -> bool {
        self.rows >= ROW_GROUP_ROWS || self.bytes >= most_bytes
    }
}

type Writer = (SerializedFileWriter<Output>, ArrowRowGroupWriterFactory);

pub struct ParquetFile {
    /// Until there are rows to choose encodings by.
    output: Option<Output>,
    writer: Option<Writer>,
    schema: SchemaRef,
    options: ArrowWriterOptions,
}

impl ParquetFile {
    pub fn new(output: Output, schema: SchemaRef) -> Self {
        // Without Arrow's own metadata, readers see plain strings and not views.
        let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
        Self { output: Some(output), writer: None, schema, options }
    }

    pub fn bytes(&self) -> usize {
        self.writer.as_ref().map_or(0, |(writer, _)| writer.bytes_written())
    }

    pub fn finish(mut self) -> Result<Output> {
        self.begin(None)?;
        Ok(self.writer.context("an earlier write failed")?.0.into_inner()?)
    }

    fn begin(&mut self, sample: Option<&RecordBatch>) -> Result<&mut Writer> {
        if let Some(output) = self.output.take() {
            let options = self.options.clone().with_properties(properties(&self.schema, sample));
            let writer = ArrowWriter::try_new_with_options(output, self.schema.clone(), options)?;
            self.writer = Some(writer.into_serialized_writer()?);
        }
        self.writer.as_mut().context("an earlier write failed")
    }

    /// Appends a row group of another file as it is.
    fn copy(&mut self, file: &File, group: &RowGroupMetaData) -> Result<()> {
        let mut copy = self.begin(None)?.0.next_row_group()?;
        for column in group.columns() {
            let chunk = ColumnCloseResult {
                bytes_written: column.compressed_size() as u64,
                rows_written: group.num_rows() as u64,
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            copy.append_column(file, chunk)?;
        }
        Ok(copy.close().map(drop)?)
    }

    pub fn write(&mut self, groups: &[Group]) -> Result<()> {
        let schema = &self.schema.clone();
        let (writer, factory) =
            self.begin(groups.iter().flat_map(|group| &group.batches).max_by_key(|batch| batch.num_rows()))?;
        let (first, parquet) = (writer.flushed_row_groups().len(), writer.schema_descr());
        let encode = |(index, Group { batches, .. }): (usize, &Group)| {
            let mut writers = factory.create_column_writers(first + index)?.into_iter();
            let leaves =
                |column| (0..parquet.num_columns()).filter(|&leaf| parquet.get_column_root_idx(leaf) == column).count();
            let by_column: Vec<Vec<_>> =
                (0..schema.fields().len()).map(|column| writers.by_ref().take(leaves(column)).collect()).collect();
            let encode_column =
                |(column, mut writers): (usize, Vec<parquet::arrow::arrow_writer::ArrowColumnWriter>)| {
                    for batch in batches {
                        for (writer, leaf) in
                            writers.iter_mut().zip(compute_leaves(schema.field(column), batch.column(column))?)
                        {
                            writer.write(&leaf)?;
                        }
                    }
                    writers.into_iter().map(|writer| Ok(writer.close()?)).collect::<Result<Vec<ArrowColumnChunk>>>()
                };
            by_column.into_par_iter().with_max_len(1).enumerate().map(encode_column).collect::<Result<Vec<_>>>()
        };
        for chunks in groups.par_iter().enumerate().map(encode).collect::<Result<Vec<_>>>()? {
            let mut group = writer.next_row_group()?;
            chunks.into_iter().flatten().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }
}

/// One file with the rows of several, in order and in row groups of a good size.
pub fn join(first: File, rest: impl Iterator<Item = Result<File>>, output: Output) -> Result<Output> {
    let footer = ArrowReaderMetadata::load(&first, Default::default())?;
    let (mut joined, mut small) = (ParquetFile::new(output, footer.schema().clone()), Group::default());
    joined.options = joined.options.with_parquet_schema(footer.parquet_schema().clone());
    let flush = |joined: &mut ParquetFile, small: &mut Group| match small.rows {
        0 => Ok(()),
        _ => joined.write(&[std::mem::take(small)]),
    };
    for file in [Ok(first)].into_iter().chain(rest) {
        let file = file?;
        let footer = ArrowReaderMetadata::load(&file, Default::default())?;
        for (index, group) in footer.metadata().row_groups().iter().enumerate() {
            if 4 * group.num_rows() as usize >= ROW_GROUP_ROWS
                || 4 * group.total_byte_size() as usize >= JOINED_GROUP_BYTES
            {
                flush(&mut joined, &mut small)?;
                joined.copy(&file, group)?;
                continue;
            }
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, footer.clone());
            for batch in reader.with_row_groups(vec![index]).with_batch_size(8192).build()? {
                let batch = batch?;
                let bytes = batch.get_array_memory_size();
                small.push(batch, bytes)?;
                if small.is_full(JOINED_GROUP_BYTES) {
                    flush(&mut joined, &mut small)?;
                }
            }
        }
    }
    flush(&mut joined, &mut small)?;
    joined.finish()
}

/// Encodings that are both quick to write and small, judged from a sample. The schema's metadata goes
/// into the footer.
fn properties(schema: &SchemaRef, sample: Option<&RecordBatch>) -> WriterProperties {
    let footer = schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    let mut properties = WriterProperties::builder()
        .set_key_value_metadata(Some(footer.collect()).filter(|pairs: &Vec<_>| !pairs.is_empty()))
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        // Copied row groups have none, and a file must have one for all or for none.
        .set_offset_index_disabled(true)
        .set_write_batch_size(8192)
        .set_data_page_row_count_limit(64 << 10);
    let Some(sample) = sample else { return properties.build() };
    for (field, column) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        let path = ColumnPath::new(vec![field.name().clone()]);
        let plain = properties.clone().set_column_dictionary_enabled(path.clone(), false);
        properties = match field.data_type() {
            // Bit-packed differences need no further compression.
            DataType::Int32 | DataType::Int64 | DataType::Timestamp(..) => plain
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED)
                .set_column_compression(path, Compression::UNCOMPRESSED),
            // Amounts of money repeat, and a dictionary of them is both smaller and quicker than Snappy,
            // which in floats that never repeat finds nothing.
            DataType::Float64 => {
                let values = column.as_primitive::<Float64Type>().iter().flatten().map(f64::to_bits);
                match repeated_share(values) {
                    ..0.02 => plain.set_column_compression(path, Compression::UNCOMPRESSED),
                    ..0.1 => plain,
                    _ => properties,
                }
            }
            DataType::Float32 => plain,
            DataType::Utf8View if repeated_share(column.as_string_view().iter()) >= 0.5 => properties,
            // Of short ids, Snappy would remove little but their lengths and common prefixes.
            DataType::Utf8View if column.as_string_view().total_buffer_bytes_used() == 0 => plain
                .set_column_encoding(path.clone(), Encoding::DELTA_BYTE_ARRAY)
                .set_column_compression(path, Compression::UNCOMPRESSED),
            DataType::Utf8View => plain,
            _ => properties,
        };
    }
    properties.build()
}

fn repeated_share<T: Eq + Hash>(values: impl Iterator<Item = T>) -> f64 {
    let sample: Vec<_> = values.take(4096).collect();
    1.0 - sample.iter().collect::<HashSet<_>>().len() as f64 / sample.len().max(1) as f64
}
