//! Asks the cluster, twice a second, what the topic looks like.
//!
//! A consumer cannot tell a quiet partition from an unreachable one, and does not look for new
//! partitions or notice a topic made anew. This has its own connection, so that no question waits
//! behind a fetch.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Client};
use super::native;
use crate::options::Options;
use crate::source::{Interrupted, Signals};

const PAUSE: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long a topic may be unknown at the start: one that was just made takes a moment to show.
const TOPIC_GRACE: Duration = Duration::from_secs(5);
/// An older view proves nothing about the present.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct View {
    pub cluster_id: String,
    pub topic_id: String,
    /// The offset after each partition's last record, committed or not.
    pub ends: Vec<i64>,
    asked_at: Instant,
}

impl View {
    pub fn is_fresh(&self) -> bool {
        self.asked_at.elapsed() < FRESH
    }
}

pub struct Monitor {
    client: Client,
    topic: String,
    table: String,
    waiting: bool,
}

impl Monitor {
    pub fn new(options: &Options, topic: &str) -> Result<Self> {
        // A partition held up by an open transaction is behind, not quiet.
        let client = client::connect(options, &[], &[("isolation.level", "read_uncommitted")])?;
        Ok(Self { client, topic: topic.to_owned(), table: options.table.clone(), waiting: false })
    }

    fn partitions(&self) -> Result<usize> {
        let metadata = self.client.fetch_metadata(Some(&self.topic), TIMEOUT)?;
        let topic = metadata.topics().first().context("no answer about the topic")?;
        topic.error().map_or(Ok(topic.partitions().len()), |error| Err(Code::from(error).into()))
    }

    fn offsets(&self, partitions: usize, which: Offset) -> Result<Vec<i64>> {
        let mut asked = TopicPartitionList::new();
        (0..partitions).try_for_each(|partition| asked.add_partition_offset(&self.topic, partition as i32, which))?;
        let answers = self.client.offsets_for_times(asked, TIMEOUT)?;
        let offset =
            |partition| match answers.find_partition(&self.topic, partition as i32).map(|answer| answer.offset()) {
                Some(Offset::Offset(offset)) => Ok(offset),
                _ => Err(anyhow!("partition {partition} has no leader")),
            };
        (0..partitions).map(offset).collect()
    }

    fn look(&self) -> Result<View> {
        let asked_at = Instant::now();
        let ends = self.offsets(self.partitions()?, Offset::End)?;
        let topic_id = native::topic_id(&self.client, &self.topic, TIMEOUT)?;
        Ok(View {
            cluster_id: self.client.client().fetch_cluster_id(TIMEOUT).unwrap_or_default(),
            topic_id,
            ends,
            asked_at,
        })
    }

    /// Says when the cluster stops answering, and when it answers again.
    fn report<T>(&mut self, outcome: &Result<T>) {
        client::serve(&self.client);
        let complaint = self.client.context().latest.lock().take().map(|(_, reason)| reason);
        match (outcome, std::mem::replace(&mut self.waiting, outcome.is_err())) {
            (Err(error), false) => tracing::warn!(
                "table `{}`: waiting for Kafka: {}",
                self.table,
                complaint.unwrap_or_else(|| error.to_string())
            ),
            (Ok(_), true) => tracing::info!("table `{}`: Kafka answers again", self.table),
            _ => {}
        }
    }

    /// Waits for the cluster. Returns a view and each partition's first offset.
    pub fn first_view(&mut self, signals: &Signals) -> Result<(View, Vec<i64>)> {
        let mut unknown_since = None;
        loop {
            let outcome = self.look().and_then(|view| Ok((self.offsets(view.ends.len(), Offset::Beginning)?, view)));
            client::serve(&self.client);
            if let Some((Code::Authentication, reason)) = &*self.client.context().latest.lock() {
                bail!("Kafka refused the credentials: {reason}");
            }
            match outcome.as_ref().err().and_then(|error| error.downcast_ref::<Code>()) {
                Some(Code::UnknownTopicOrPartition)
                    if unknown_since.get_or_insert_with(Instant::now).elapsed() < TOPIC_GRACE => {}
                Some(Code::UnknownTopicOrPartition) => bail!("Kafka has no topic '{}'", self.topic),
                Some(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => {
                    bail!("cannot read the topic '{}': {code}", self.topic)
                }
                _ => self.report(&outcome),
            }
            if let Ok((starts, view)) = outcome {
                return Ok((view, starts));
            }
            if signals.stopping() {
                bail!(Interrupted);
            }
            std::thread::sleep(PAUSE / 2);
        }
    }

    /// Keeps `view` up to date for as long as anyone holds it.
    pub fn watch(mut self, view: &Arc<Mutex<View>>) {
        let view: Weak<_> = Arc::downgrade(view);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(PAUSE);
                let outcome = self.look();
                let Some(view) = view.upgrade() else { return };
                self.report(&outcome);
                if let Ok(newer) = outcome {
                    *view.lock() = newer;
                }
            }
        });
    }
}
