//! A record that is one piece of text.

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};

use super::{Decode, Encode};
use crate::json::Faults;
use crate::source::{Fault, Request};

pub struct Raw {
    is_read: bool,
}

impl Raw {
    pub fn new(request: &Request) -> Result<Self> {
        Self::writing(&request.declared)?;
        Ok(Self { is_read: !request.schema.fields().is_empty() })
    }

    pub fn writing(schema: &Schema) -> Result<Self> {
        ensure!(
            matches!(&schema.fields()[..], [only] if only.data_type().is_string()),
            "the format 'raw' holds one STRING column"
        );
        Ok(Self { is_read: false })
    }
}

impl Encode for Raw {
    fn encode(&self, batch: &RecordBatch) -> Result<LargeBinaryArray> {
        let texts = arrow::compute::cast(batch.column(0), &DataType::LargeUtf8)?;
        Ok(texts.as_string::<i64>().clone().into())
    }
}

impl Decode for Raw {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let (mut texts, mut faults) = (arrow::array::StringViewBuilder::with_capacity(records.len()), Vec::new());
        for (row, record) in records.iter().enumerate() {
            let text = record.map(str::from_utf8);
            match text {
                None => faults.push((row, Fault::Tombstone)),
                Some(Err(_)) if self.is_read => faults.push((row, Fault::Unreadable("it is not UTF-8 text".into()))),
                Some(_) => {}
            }
            texts.append_option(text.and_then(Result::ok));
        }
        Ok((self.is_read.then(|| std::sync::Arc::new(texts.finish()) as ArrayRef).into_iter().collect(), faults))
    }
}
