//! Protobuf records, decoded straight into the columns that a job reads, and encoded from its results.

mod column;
mod encode;
mod message;
mod render;
mod schema;
mod types;
mod wire;

use anyhow::Result;
use arrow::array::ArrayRef;
use itertools::Itertools;
use prost_reflect::{Kind, MessageDescriptor};

use crate::format::Decode;
use crate::format::columns::{Wanted, usable};
use crate::json::Faults;
use crate::source::{Fault, Request};
pub use encode::Encoder;
use message::Message;
#[cfg(test)]
pub use schema::compile_text;
pub use schema::{OPTIONS, declared_message, indexed_message, named_message, read_indexes, register};
pub use types::{columns_of, message_for};

pub struct Decoder {
    empty: Message,
    pub wanted: Wanted,
}

impl Decoder {
    pub fn new(message: &MessageDescriptor, request: &Request) -> Result<Self> {
        let empty = Message::new(message, request.schema.fields())?;
        let decoder = Self { wanted: Wanted::new(request, &Kind::Message(message.clone()))?, empty };
        // Types that do not fit show at once.
        decoder.decode(&[])?;
        Ok(decoder)
    }
}

impl Decode for Decoder {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let (mut message, mut faults) = (self.empty.clone(), Vec::new());
        message.resize(records.len());
        for (row, record) in records.iter().enumerate() {
            let fault = match usable(*record).map(|bytes| message.read(bytes, row)) {
                Ok(Ok(())) => continue,
                Ok(Err(problem)) if problem.path.is_empty() => Fault::Unreadable(problem.message),
                Ok(Err(problem)) => {
                    Fault::Unreadable(format!("`{}`: {}", problem.path.iter().rev().join("."), problem.message))
                }
                Err(fault) => fault,
            };
            message.clear(row);
            faults.push((row, fault));
        }
        self.wanted.fit(&message.finish(None)?, records.len(), faults)
    }

    fn notes(&self) -> Vec<String> {
        self.wanted.notes()
    }
}
