//! Asks the cluster, twice a second, what the topics look like.
//!
//! A consumer cannot tell a quiet partition from an unreachable one, and does not look for new
//! partitions or notice a topic made anew. This has its own connection, so that no question waits
//! behind a fetch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Client};
use super::native;
use super::topics::{Start, Topics};
use crate::options::Options;
use crate::source::{Interrupted, Signals};

const PAUSE: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long a topic may be unknown at the start: one that was just made takes a moment to show.
const TOPIC_GRACE: Duration = Duration::from_secs(5);
/// An older view proves nothing about the present.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: i64,
    /// The offset after the last record, committed or not.
    pub end: i64,
}

pub struct Topic {
    pub id: String,
    pub partitions: Vec<Span>,
}

pub struct View {
    pub cluster_id: String,
    pub topics: BTreeMap<String, Topic>,
    asked_at: Instant,
}

impl View {
    pub fn is_fresh(&self) -> bool {
        self.asked_at.elapsed() < FRESH
    }
}

/// The latest view.
pub type Latest = Arc<Mutex<Arc<View>>>;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the topic '{0}': {1}")]
struct Refused(String, Code);

pub struct Monitor {
    pub client: Arc<Client>,
    topics: Topics,
    table: String,
    waiting: bool,
}

fn each_partition<'a>(counts: impl IntoIterator<Item = (&'a String, usize)>, at: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, count) in counts {
        (0..count as i32).try_for_each(|partition| list.add_partition_offset(topic, partition, at))?;
    }
    Ok(list)
}

impl Monitor {
    pub fn new(options: &Options, topics: &Topics) -> Result<Self> {
        // A partition held up by an open transaction is behind, not quiet.
        let client = Arc::new(client::connect(options, &[], &[("isolation.level", "read_uncommitted")])?);
        Ok(Self { client, topics: topics.clone(), table: options.table.clone(), waiting: false })
    }

    fn partition_counts(&self) -> Result<BTreeMap<String, usize>> {
        let asked: Vec<_> = match &self.topics {
            Topics::Named(names) => names.iter().map(|name| Some(name.as_str())).collect(),
            Topics::Matching(_) => vec![None],
        };
        let mut counts = BTreeMap::new();
        for name in asked {
            let metadata = self.client.fetch_metadata(name, TIMEOUT)?;
            for topic in metadata.topics().iter().filter(|topic| self.topics.includes(topic.name())) {
                if let Some(error) = topic.error() {
                    bail!(Refused(topic.name().to_owned(), error.into()));
                }
                counts.insert(topic.name().to_owned(), topic.partitions().len());
            }
        }
        if let Topics::Matching(pattern) = &self.topics {
            ensure!(!counts.is_empty(), Refused(pattern.to_string(), Code::UnknownTopicOrPartition));
        }
        Ok(counts)
    }

    fn look(&self) -> Result<View> {
        let (asked_at, counts) = (Instant::now(), self.partition_counts()?);
        let ask = |at| {
            let asked = each_partition(counts.iter().map(|(topic, &count)| (topic, count)), at)?;
            anyhow::Ok(self.client.offsets_for_times(asked, TIMEOUT)?.to_topic_map())
        };
        let (starts, ends, mut topics) = (ask(Offset::Beginning)?, ask(Offset::End)?, BTreeMap::new());
        for (name, count) in counts {
            let span = |partition| match [&starts, &ends].map(|found| found.get(&(name.clone(), partition))) {
                [Some(&Offset::Offset(start)), Some(&Offset::Offset(end))] => Ok(Span { start, end }),
                _ => Err(anyhow!("partition {partition} of '{name}' has no leader")),
            };
            let partitions = (0..count as i32).map(span).collect::<Result<_>>()?;
            topics.insert(name.clone(), Topic { id: native::topic_id(&self.client, &name, TIMEOUT)?, partitions });
        }
        Ok(View { cluster_id: self.client.client().fetch_cluster_id(TIMEOUT).unwrap_or_default(), topics, asked_at })
    }

    /// The offsets that `start` asks the cluster for.
    fn find(&self, view: &View, start: Option<&Start>) -> Result<TopicPartitionList> {
        let all = |at| each_partition(view.topics.iter().map(|(name, topic)| (name, topic.partitions.len())), at);
        let found = match start {
            Some(Start::Group(_)) => self.client.committed_offsets(all(Offset::Invalid)?, TIMEOUT)?,
            Some(Start::Timestamp(millis)) => self.client.offsets_for_times(all(Offset::Offset(*millis))?, TIMEOUT)?,
            _ => TopicPartitionList::new(),
        };
        found.elements().iter().try_for_each(|partition| partition.error())?;
        Ok(found)
    }

    /// Says when the cluster stops answering, and when it answers again.
    fn report<T>(&mut self, outcome: &Result<T>) {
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

    /// Waits for the cluster. Returns a view, and what was found for `start`.
    pub fn first_view(&mut self, start: Option<&Start>, signals: &Signals) -> Result<(View, TopicPartitionList)> {
        let mut unknown_since = None;
        loop {
            let outcome = self.look().and_then(|view| Ok((self.find(&view, start)?, view)));
            client::serve(&self.client);
            self.client.context().check_security()?;
            let error = outcome.as_ref().err();
            if error.and_then(|error| error.downcast_ref::<KafkaError>()?.rdkafka_error_code())
                == Some(Code::GroupAuthorizationFailed)
            {
                bail!("Kafka refused access to the group");
            }
            match error.and_then(|error| error.downcast_ref()) {
                Some(Refused(_, Code::UnknownTopicOrPartition))
                    if unknown_since.get_or_insert_with(Instant::now).elapsed() < TOPIC_GRACE => {}
                Some(Refused(topic, Code::UnknownTopicOrPartition)) => bail!("Kafka has no topic '{topic}'"),
                Some(refused @ Refused(_, Code::TopicAuthorizationFailed | Code::InvalidTopic)) => bail!("{refused}"),
                _ => self.report(&outcome),
            }
            if let Ok((found, view)) = outcome {
                return Ok((view, found));
            }
            if signals.stopping() {
                bail!(Interrupted);
            }
            std::thread::sleep(PAUSE / 2);
        }
    }

    /// Keeps `view` up to date for as long as anyone holds it.
    pub fn watch(mut self, view: &Latest) {
        let view = Arc::downgrade(view);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(PAUSE);
                let outcome = self.look();
                let Some(view) = view.upgrade() else { return };
                client::serve(&self.client);
                self.report(&outcome);
                if let Ok(newer) = outcome {
                    *view.lock() = Arc::new(newer);
                }
            }
        });
    }
}
