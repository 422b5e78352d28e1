//! What the engine relies on of Kafka's transactions and of Redis.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use samestream_connectors::sink::{KeyValueStore, Marker, Message, Messages, Publish, Publishing};

use super::world::Process;

pub type Record = (Option<Vec<u8>>, Option<Vec<u8>>);

#[derive(Default)]
pub struct Peers {
    /// By sink, all that readers have been shown, in order.
    pub shown: BTreeMap<String, Vec<Record>>,
    /// By sink and job, the one producer or run that may write.
    epochs: BTreeMap<(String, u64), u64>,
    markers: BTreeMap<(String, u64), u64>,
}

fn owned((key, value): Message) -> Record {
    (key.map(<[u8]>::to_vec), value.map(<[u8]>::to_vec))
}

pub struct Producer {
    process: Process,
    id: (String, u64),
    epoch: u64,
    found: Marker,
    /// The open transaction's marker and records.
    open: Option<(u64, Vec<Record>)>,
}

impl Producer {
    pub fn open(process: &Process, publishing: &Publishing) -> Result<Self> {
        let (id, peers) = ((publishing.options.table.clone(), publishing.writer), &process.world.peers);
        let fence = |_| *peers.lock().epochs.entry(id.clone()).and_modify(|epoch| *epoch += 1).or_default();
        let epoch = process.request("fence producers", fence)?;
        let found = process.request("read marker", |_| peers.lock().markers.get(&id).copied())?;
        Ok(Self { process: process.clone(), id, epoch, found: found.map_or(Marker::Missing, Marker::At), open: None })
    }

    fn request(&self, action: &str, effect: impl FnOnce(&mut Peers)) -> Result<()> {
        self.process.request(action, |_| {
            let mut peers = self.process.world.peers.lock();
            ensure!(peers.epochs[&self.id] == self.epoch, "fenced");
            effect(&mut peers);
            Ok(())
        })?
    }
}

impl Publish for Producer {
    fn needs_journal(&self) -> bool {
        true
    }

    fn marker(&self) -> Marker {
        self.found
    }

    fn begin(&mut self, commit: u64) -> Result<()> {
        assert!(self.open.replace((commit, Vec::new())).is_none(), "a transaction is open already");
        self.request("begin transaction", |_| ())
    }

    fn send(&mut self, messages: Messages) -> Result<()> {
        self.open.as_mut().expect("no transaction is open").1.extend(messages.iter().map(owned));
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let (marker, records) = self.open.take().expect("no transaction is open");
        self.request("commit transaction", |peers| {
            peers.markers.insert(self.id.clone(), marker);
            peers.shown.entry(self.id.0.clone()).or_default().extend(records);
        })
    }
}

pub struct Hashes {
    process: Process,
    id: (String, u64),
    epoch: u64,
}

impl Hashes {
    pub fn open(process: &Process, publishing: &Publishing) -> Result<Self> {
        let id = (publishing.options.table.clone(), publishing.writer);
        let mut hashes = Self { process: process.clone(), id, epoch: publishing.epoch.expect("the state has no lock") };
        hashes.write(&[])?;
        Ok(hashes)
    }
}

impl KeyValueStore for Hashes {
    /// In two parts, as a commit of many keys would be, so that a crash can tear it.
    fn write(&mut self, changes: &[Message]) -> Result<()> {
        let (first, second) = changes.split_at(changes.len() / 2);
        [first, second].into_iter().try_for_each(|part| {
            self.process.request("write hashes", |_| {
                let mut peers = self.process.world.peers.lock();
                let latest = peers.epochs.entry(self.id.clone()).or_default();
                *latest = self.epoch.max(*latest);
                ensure!(*latest == self.epoch, "fenced");
                peers.shown.entry(self.id.0.clone()).or_default().extend(part.iter().copied().map(owned));
                Ok(())
            })?
        })
    }
}
