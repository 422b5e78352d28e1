//! One Parquet file, with its row groups and columns encoded in parallel.

use std::collections::HashSet;
use std::fs::File;

use anyhow::Result;
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

const ROW_GROUP_ROWS: usize = 256 << 10;
/// So many small batches are joined into one, since each has an overhead of its own.
const SMALL_BATCHES: usize = 64;

pub struct ParquetFile {
    file: File,
    schema: SchemaRef,
    /// Made once there are rows to choose encodings by.
    writer: Option<(SerializedFileWriter<File>, ArrowRowGroupWriterFactory)>,
    pending: Vec<RecordBatch>,
    pending_rows: usize,
    pending_bytes: usize,
    buffer_bytes: usize,
}

impl ParquetFile {
    pub fn new(file: File, schema: SchemaRef, buffer_bytes: usize) -> Self {
        Self { file, schema, writer: None, pending: Vec::new(), pending_rows: 0, pending_bytes: 0, buffer_bytes }
    }

    pub fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let mut groups = Vec::new();
        for batch in batches {
            self.pending_rows += batch.num_rows();
            self.pending_bytes += batch.get_array_memory_size();
            self.pending.push(batch);
            if self.pending_rows >= ROW_GROUP_ROWS || self.pending_bytes >= self.buffer_bytes {
                groups.push(std::mem::take(&mut self.pending));
                (self.pending_rows, self.pending_bytes) = (0, 0);
            } else if let Some(from) = self.pending.len().checked_sub(SMALL_BATCHES)
                && self.pending[from..].iter().all(|batch| batch.num_rows() < SMALL_BATCHES)
            {
                let joined = concat_batches(&self.schema, &self.pending.split_off(from))?;
                self.pending.push(joined);
                self.pending_bytes = self.pending.iter().map(RecordBatch::get_array_memory_size).sum();
            }
        }
        if groups.is_empty() { Ok(()) } else { self.append(&groups) }
    }

    pub fn finish(mut self) -> Result<()> {
        let last = Some(std::mem::take(&mut self.pending)).filter(|batches| !batches.is_empty());
        self.append(last.as_slice())?;
        self.writer.map(|(writer, _)| writer.close()).transpose()?;
        Ok(())
    }

    fn append(&mut self, groups: &[Vec<RecordBatch>]) -> Result<()> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                let properties = properties(groups.iter().flatten().max_by_key(|batch| batch.num_rows()));
                // Without Arrow's own metadata, readers see plain strings and not views.
                let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
                ArrowWriter::try_new_with_options(self.file.try_clone()?, self.schema.clone(), options)?
                    .into_serialized_writer()?
            }
        };
        let (writer, factory) = self.writer.insert(writer);
        let (schema, first) = (&self.schema, writer.flushed_row_groups().len());
        let encode = |(index, batches): (usize, &Vec<RecordBatch>)| {
            let mut writers = factory.create_column_writers(first + index)?.into_iter();
            let leaves = |column| {
                (0..writer.schema_descr().num_columns())
                    .filter(|&leaf| writer.schema_descr().get_column_root_idx(leaf) == column)
                    .count()
            };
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

/// Encodings that are both quick to write and small, judged from a sample.
fn properties(sample: Option<&RecordBatch>) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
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
            DataType::Float32 | DataType::Float64 => plain,
            DataType::Utf8View => {
                let values = column.as_string_view().iter().take(4096);
                if values.collect::<HashSet<_>>().len() * 2 > column.len().min(4096) { plain } else { properties }
            }
            _ => properties,
        };
    }
    properties.build()
}
