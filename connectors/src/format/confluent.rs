//! Confluent's wire format: each record starts by naming its schema in a registry.
//!
//! Byte 0 is followed by an id of four bytes, and byte 1 by a GUID. For Protobuf, the message's
//! place within the schema comes next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arrow::array::ArrayRef;
use itertools::Itertools;
use parking_lot::Mutex;

use super::columns::{self, Part};
use super::registry::{Registry, Resolved, Unknown};
use super::{Codec, Decode, RecordFormat};
use crate::json::Faults;
use crate::source::{Fault, Request, Signals};
use crate::{avro, protobuf};

/// A registry's replica may learn of a schema a moment after its first record is written.
const REPLICA_LAG: Duration = Duration::from_millis(500);
/// So that a stream of unknown ids is not slowed by much.
const BETWEEN_SECOND_TRIES: Duration = Duration::from_secs(10);

pub fn prefix(id: u32) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes()].concat()
}

#[derive(Default)]
struct Known {
    /// By the records' prefix.
    decoders: HashMap<Vec<u8>, Arc<dyn Decode>>,
    last_second_try: Option<Instant>,
}

pub struct Confluent {
    format: RecordFormat,
    request: Request,
    registry: Registry,
    known: Mutex<Known>,
}

/// The records with one prefix.
struct Group<'a> {
    prefix: &'a [u8],
    indexes: Vec<usize>,
    rows: Vec<usize>,
    bodies: Vec<Option<&'a [u8]>>,
}

impl Confluent {
    pub fn new(format: &RecordFormat, request: &Request, signals: &Arc<Signals>) -> Result<Self> {
        let registry = Registry::new(format, Some(signals))?;
        Ok(Self { format: format.clone(), request: request.clone(), registry, known: Mutex::default() })
    }

    fn is_protobuf(&self) -> bool {
        self.format.codec == Codec::ProtobufConfluent
    }

    fn group_of<'a>(&self, record: &'a [u8]) -> Option<Group<'a>> {
        let mut body = record.get([5, 17].get(usize::from(*record.first()?)).copied()?..)?;
        let indexes = if self.is_protobuf() { protobuf::read_indexes(&mut body)? } else { Vec::new() };
        Some(Group { prefix: &record[..record.len() - body.len()], indexes, rows: Vec::new(), bodies: Vec::new() })
    }

    /// The inner error is the records' own, and the outer one the job's.
    fn decoder(&self, group: &Group) -> Result<Result<Arc<dyn Decode>, String>> {
        let mut known = self.known.lock();
        if let Some(decoder) = known.decoders.get(group.prefix) {
            return Ok(Ok(decoder.clone()));
        }
        let (kind, id) = match group.prefix[0] {
            0 => ("ids", u32::from_be_bytes(group.prefix[1..5].try_into()?).to_string()),
            _ => ("guids", uuid::Uuid::from_slice(&group.prefix[1..17])?.to_string()),
        };
        let mut found = self.registry.schema(&["schemas", kind, &id]);
        if found.as_ref().is_err_and(anyhow::Error::is::<Unknown>)
            && known.last_second_try.is_none_or(|last| last.elapsed() > BETWEEN_SECOND_TRIES)
        {
            std::thread::sleep(REPLICA_LAG);
            (found, known.last_second_try) = (self.registry.schema(&["schemas", kind, &id]), Some(Instant::now()));
        }
        let decoder = match found {
            Err(error) if error.is::<Unknown>() => Err(error.to_string()),
            found => self.build(&found?, &group.indexes).map_err(|error| format!("schema {id}: {error:#}")),
        };
        known.decoders.extend(decoder.clone().map(|decoder| (group.prefix.to_vec(), decoder)));
        Ok(decoder)
    }

    fn build(&self, schema: &Resolved, indexes: &[usize]) -> Result<Arc<dyn Decode>> {
        let expected = if self.is_protobuf() { "PROTOBUF" } else { "AVRO" };
        ensure!(schema.kind == expected, "its type is {}, and not {expected}", schema.kind);
        Ok(if self.is_protobuf() {
            let message = protobuf::indexed_message(&self.format, schema, indexes)?;
            Arc::new(protobuf::Decoder::new(&message, &self.request)?)
        } else {
            Arc::new(avro::Decoder::new(&avro::Schema::registered(schema)?, &self.request)?)
        })
    }
}

impl Decode for Confluent {
    fn decode(&self, records: &[Option<&[u8]>]) -> Result<(Vec<ArrayRef>, Faults)> {
        let (mut groups, mut places, mut place, mut faults) = (Vec::<Group>::new(), HashMap::new(), 0, Vec::new());
        for (row, record) in records.iter().enumerate() {
            let Some(record) = record else {
                faults.push((row, Fault::Tombstone));
                continue;
            };
            if !groups.get(place).is_some_and(|group| record.starts_with(group.prefix)) {
                let Some(group) = self.group_of(record) else {
                    let reason = "it does not start with a schema's id, as Confluent's format does; is 'format' right?";
                    faults.push((row, Fault::Unreadable(reason.into())));
                    continue;
                };
                place = *places.entry(group.prefix).or_insert(groups.len());
                groups.extend((place == groups.len()).then_some(group));
            }
            let group = &mut groups[place];
            group.rows.push(row);
            group.bodies.push(Some(&record[group.prefix.len()..]));
        }
        let mut parts = Vec::new();
        for group in groups {
            match self.decoder(&group)? {
                Ok(decoder) => {
                    let (columns, own) = decoder.decode(&group.bodies)?;
                    faults.extend(own.into_iter().map(|(row, fault)| (group.rows[row], fault)));
                    parts.push(Part { rows: group.rows, columns });
                }
                Err(reason) => faults.extend(group.rows.iter().map(|&row| (row, Fault::Unreadable(reason.clone())))),
            }
        }
        Ok((columns::gather(parts, self.request.schema.fields(), records.len())?, columns::in_order(faults)))
    }

    /// What holds of every schema that was met.
    fn notes(&self) -> Vec<String> {
        let decoders = &self.known.lock().decoders;
        let counts = decoders.values().flat_map(|decoder| decoder.notes()).counts();
        counts.into_iter().filter(|(_, count)| *count == decoders.len()).map(|(note, _)| note).sorted().collect()
    }
}
