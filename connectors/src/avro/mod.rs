//! Avro records, decoded by arrow-avro with the schema that wrote them.

mod container;
mod schema;

use anyhow::{Result, anyhow};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields};
use arrow_avro::reader::{DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use itertools::Itertools;

use crate::files::conform::find_name;
use crate::format::Decode;
use crate::format::columns::{self, Part, Wanted, usable};
use crate::json::Faults;
use crate::source::{Fault, Request};
pub use container::Container;
pub use schema::Schema;

pub struct Decoder {
    writer: AvroSchema,
    /// The writer's fields that are read, and the column for each.
    reader: AvroSchema,
    names: Vec<String>,
    columns: Fields,
    pub wanted: Wanted,
}

/// Why some records did not decode together, and the first that is to blame, if that is known.
type Failure = (Option<usize>, String);

fn start(writer: &AvroSchema, reader: &AvroSchema) -> Result<arrow_avro::reader::Decoder> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(0), writer.clone())?;
    let builder = ReaderBuilder::new().with_writer_schema_store(store).with_reader_schema(reader.clone());
    Ok(builder.with_decoder_mode(DecoderMode::UnframedDatum).with_batch_size(usize::MAX).build_decoder()?)
}

impl Decoder {
    pub fn new(schema: &Schema, request: &Request) -> Result<Self> {
        let (all, columns) = (schema.field_names(), request.schema.fields().clone());
        let mut found = Vec::new();
        for column in &columns {
            found.extend(find_name(&all, column.name())?.map(|place| (column.name().clone(), place)));
        }
        let (names, read): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let (writer, reader) = (schema.whole()?, schema.only(&read)?);
        let empty = RecordBatch::new_empty(start(&writer, &reader)?.schema());
        let type_of = |name| empty.column_by_name(name).map_or(DataType::Null, |column| column.data_type().clone());
        let outline = DataType::Struct(all.iter().map(|name| Field::new(name, type_of(name), true)).collect());
        let decoder = Self { writer, reader, wanted: Wanted::new(request, &outline)?, names, columns };
        // Types that do not fit show at once.
        decoder.fit(&empty)?;
        Ok(decoder)
    }

    /// From what arrow-avro gives to the declared columns.
    fn fit(&self, batch: &RecordBatch) -> Result<(Vec<ArrayRef>, Faults)> {
        let found = self.names.iter().cloned().zip(batch.columns().iter().cloned()).collect_vec();
        self.wanted.fit(&found, batch.num_rows(), Vec::new())
    }

    fn attempt(&self, records: &[(usize, &[u8])]) -> Result<Result<RecordBatch, Failure>> {
        let mut decoder = start(&self.writer, &self.reader)?;
        for (index, (_, bytes)) in records.iter().enumerate() {
            match decoder.decode(bytes) {
                Ok(length) if length == bytes.len() => {}
                Ok(length) => return Ok(Err((Some(index), format!("{} bytes are left over", bytes.len() - length)))),
                Err(error) => return Ok(Err((Some(index), error.to_string()))),
            }
        }
        decoder.flush().map_err(|error| (None, error.to_string())).transpose().ok_or_else(|| anyhow!("no records"))
    }
}

impl Decode for Decoder {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let each = records.iter().enumerate();
        let (usable, mut faults): (Vec<_>, Vec<_>) = each
            .map(|(row, record)| usable(*record).map(|bytes| (row, bytes)).map_err(|fault| (row, fault)))
            .partition_result();
        let (mut runs, mut parts) = (vec![&usable[..]], Vec::new());
        // A bad record spoils its decoder, so the records around it are decoded afresh.
        while let Some(run) = runs.pop() {
            if run.is_empty() {
                continue;
            }
            match self.attempt(run)? {
                Ok(batch) => {
                    let (columns, own) = self.fit(&batch)?;
                    faults.extend(own.into_iter().map(|(index, fault)| (run[index].0, fault)));
                    parts.push(Part { rows: run.iter().map(|(row, _)| *row).collect(), columns });
                }
                Err((None, _)) if run.len() > 1 => runs.extend(run.chunks(run.len().div_ceil(2))),
                Err((index, reason)) => {
                    let index = index.unwrap_or(0);
                    faults.push((run[index].0, Fault::Unreadable(format!("not valid Avro of its schema: {reason}"))));
                    runs.extend([&run[..index], &run[index + 1..]]);
                }
            }
        }
        Ok((columns::gather(parts, &self.columns, records.len())?, columns::in_order(faults)))
    }

    fn notes(&self) -> Vec<String> {
        self.wanted.notes()
    }
}
