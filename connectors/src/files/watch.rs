//! A watched folder: a live source that reads each new file once, one at a time, oldest first.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::new_null_array;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing::Root;
use super::{Files, Listed};
use crate::json;
use crate::source::{Backlog, Chunk, Demand, Fault, Opening, Partition, Records, Request, Signals, Source, Status};

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// By the hash of its name, the size of each file that has been read.
    done: BTreeMap<u64, u64>,
    /// The hash of the name of the file that is partly read, and how far.
    within: Option<(u64, serde_json::Value)>,
}

struct Watched {
    root: Root,
    request: Request,
    signals: Arc<Signals>,
    memory_bytes: usize,
    interval_ms: i64,
    listed_ms: Option<i64>,
    done: BTreeMap<u64, u64>,
    /// The first is being read.
    waiting: VecDeque<Listed>,
    reading: Option<Files>,
    caught_up: bool,
    /// Whether it takes no files but those that wait.
    is_cut: bool,
    notes: Vec<String>,
}

pub fn open(root: Root, interval_ms: i64, request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    let Position { done, within } = opening.position.map(Position::deserialize).transpose()?.unwrap_or_default();
    let mut watched = Watched {
        root,
        // A file that the job's filters exclude still moves the watermark.
        request: Request { filters: Vec::new(), ..request.clone() },
        signals: opening.signals.clone(),
        memory_bytes: opening.memory_bytes,
        interval_ms,
        listed_ms: None,
        done,
        waiting: VecDeque::new(),
        reading: None,
        caught_up: false,
        is_cut: false,
        notes: Vec::new(),
    };
    watched.list()?;
    if opening.position.is_none() && !watched.waiting.is_empty() {
        watched.files(watched.waiting.iter().cloned().collect(), None)?.check_names()?;
    }
    if let Some((id, position)) = within {
        let place = watched.waiting.iter().position(|file| watched.id(file) == id);
        let Some(file) = place.and_then(|place| watched.waiting.remove(place)) else {
            anyhow::bail!("the file in {} that the checkpoint was reading is gone: put it back", watched.root.text);
        };
        watched.reading = Some(watched.files(vec![file.clone()], Some(&position))?);
        watched.waiting.push_front(file);
    }
    Ok(Box::new(watched))
}

/// Whether the trouble is with the disk or the network, so that the file may yet be read.
fn may_pass(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>()).any(|error| {
        error.kind() == ErrorKind::NetworkDown
            || (error.raw_os_error().is_some() && error.kind() != ErrorKind::NotFound)
    })
}

struct WholeFile(Listed);

impl Records for WholeFile {
    fn position(&self, _: usize) -> String {
        self.0.name.to_string()
    }
}

impl Watched {
    fn id(&self, file: &Listed) -> u64 {
        xxh3_64(self.root.relative(file).as_bytes())
    }

    fn files(&self, listed: Vec<Listed>, position: Option<&serde_json::Value>) -> Result<Files> {
        let opening = Opening { position, signals: &self.signals, memory_bytes: self.memory_bytes, replay: false };
        Files::open(listed, &self.request, &opening)
    }

    fn list(&mut self) -> Result<()> {
        // An empty file may be one whose writer has only just begun.
        let files = self.root.list()?.into_iter().filter(|file| file.bytes > 0);
        for file in files.sorted_by_key(|file| file.modified) {
            let id = self.id(&file);
            match self.done.get_mut(&id) {
                None => self.waiting.push_back(file),
                Some(bytes) if *bytes == file.bytes => {}
                Some(bytes) => {
                    *bytes = file.bytes;
                    tracing::warn!(
                        "{} changed after it was read, and is not read again: write files elsewhere, or under a name \
                         that starts with `.`, and move them into place",
                        file.name
                    );
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, file: &Listed, demand: &Demand) -> Result<Vec<Chunk>> {
        let mut reading = self.reading.take().map_or_else(|| self.files(vec![file.clone()], None), Ok)?;
        (reading.sees_all, reading.files_before) = (false, self.done.len());
        let (chunks, status) = (reading.poll(demand)?, reading.status());
        if status.ended {
            self.notes = self.notes.drain(..).chain(status.notes).unique().collect();
        } else {
            self.reading = Some(reading);
        }
        Ok(chunks)
    }

    /// One bad row stands for the rest of the file, so that it cannot stop the job for good.
    fn set_aside(&self, file: &Listed, error: &anyhow::Error) -> Result<Chunk> {
        tracing::warn!("{error:#}; the rest of the file is set aside");
        let schema = &self.request.schema;
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
        Ok(Chunk {
            partition: 0,
            rows: json::batch(schema, nulls.collect(), 1)?,
            faults: vec![(0, Fault::Unreadable(format!("{error:#}")))],
            received_ms: None,
            records: Box::new(WholeFile(file.clone())),
        })
    }
}

impl Source for Watched {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        // Either way, since the clock may be set back.
        let waited_ms = (demand.now_ms - *self.listed_ms.get_or_insert(demand.now_ms)).abs();
        if self.waiting.is_empty() && waited_ms >= self.interval_ms && !self.is_cut {
            self.listed_ms = Some(demand.now_ms);
            self.list()?;
        }
        let mut chunks = Vec::new();
        if let Some(file) = self.waiting.front().cloned() {
            chunks = match self.read(&file, demand) {
                Err(error) if !may_pass(&error) => vec![self.set_aside(&file, &error)?],
                read => read?,
            };
            if self.reading.is_none() {
                self.done.insert(self.id(&file), file.bytes);
                self.waiting.pop_front();
            }
            self.signals.ring();
        }
        self.caught_up |= self.waiting.is_empty();
        Ok(chunks)
    }

    fn status(&self) -> Status {
        let backlog = if self.waiting.is_empty() { Backlog::Empty } else { Backlog::Some };
        Status {
            partitions: vec![Partition { name: self.root.text.clone(), backlog, lag: None }],
            within_file: Some(self.reading.is_some()),
            caught_up: self.caught_up,
            ended: self.caught_up && self.is_cut,
            notes: self.notes.clone(),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        let within = self.reading.as_ref().zip(self.waiting.front());
        let within = within.map(|(reading, file)| anyhow::Ok((self.id(file), reading.position()?))).transpose()?;
        Ok(serde_json::to_value(Position { done: self.done.clone(), within })?)
    }

    fn end_at(&mut self, position: &serde_json::Value) -> Result<()> {
        let Position { done, within } = Position::deserialize(position)?;
        ensure!(
            within.is_none(),
            "the job stopped within a file: run it as it was, with --until caught-up, and then edit it"
        );
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        self.waiting = waiting.filter(|file| done.contains_key(&self.id(file))).collect();
        self.is_cut = true;
        Ok(())
    }
}
