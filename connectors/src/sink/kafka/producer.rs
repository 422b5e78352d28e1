//! Sends records in small transactions, each with its commit's number as a marker.
//!
//! librdkafka cannot resume a transaction, so the marker is how a later run learns whether the last
//! one went through. It is the offset of a consumer group that has no members.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::kafka::client::{self, Complaints};
use crate::sink::publish::{Marker, Messages, Patience, Publish, Publishing};

/// How long one call may block before we look whether to go on waiting.
const ATTEMPT: Duration = Duration::from_secs(1);
/// rdkafka's own wait for deliveries goes in steps of 100 ms.
const DELIVERY_PAUSE: Duration = Duration::from_micros(200);
/// How long a topic may be unknown at the start: one that was just made takes a moment to show.
const TOPIC_GRACE: Duration = Duration::from_secs(5);
const FENCED: &str = "another process is running on this state, or a transaction outlasted its timeout";
const MARKER_VERSION: &str = "samestream-marker 1";

const DEFAULTS: [(&str, &str); 9] = [
    ("client.id", "samestream"),
    // As Java's producer does.
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    // A transaction is refused until the broker has tidied up the one before.
    ("retry.backoff.ms", "2"),
    ("reconnect.backoff.max.ms", "1000"),
    // Starting over when all brokers are down loses the request that sends a marker.
    ("metadata.recovery.strategy", "none"),
    ("socket.nagle.disable", "true"),
    ("delivery.report.only.error", "true"),
    // The most that brokers allow by default. One burst of results is one transaction.
    ("transaction.timeout.ms", "900000"),
];

#[derive(Default)]
struct Deliveries {
    complaints: Complaints,
    failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult, (): ()) {
        if let Err((error, _)) = outcome {
            self.failure.lock().get_or_insert_with(|| error.clone());
        }
    }
}

pub struct KafkaProducer {
    producer: Arc<BaseProducer<Deliveries>>,
    topic: String,
    patience: Patience,
    /// The marker's. Absent for at-least-once delivery, which needs no transactions.
    group: Option<Arc<ConsumerGroupMetadata>>,
    marker: Marker,
    in_transaction: bool,
}

impl KafkaProducer {
    /// Waits for the cluster, and fences the producers of earlier runs.
    pub fn open(publishing: &Publishing) -> Result<Self> {
        let options = publishing.options;
        let (topic, exactly_once) = (options.required("topic")?, super::is_exactly_once(options)?);
        let prefix = options.text("sink.transactional-id-prefix")?.unwrap_or_else(|| "samestream".into());
        let id = format!("{prefix}-{}-{:016x}", options.table, publishing.writer);
        let mut config = client::config(options)?;
        if config.get("transactional.id").is_some() {
            bail!(options.error("properties.transactional.id", "set 'sink.transactional-id-prefix' instead"));
        }
        // librdkafka counts payloads alone, and holds about 200 bytes more for each.
        let queue_bytes = publishing.memory_bytes.clamp(2 << 20, 64 << 20);
        let (kilobytes, records) = ((queue_bytes >> 11).to_string(), (queue_bytes / 400).to_string());
        let queue = [("queue.buffering.max.kbytes", &*kilobytes), ("queue.buffering.max.messages", &*records)];
        for (key, value) in DEFAULTS.into_iter().chain(queue) {
            if config.get(key).is_none() {
                config.set(key, value);
            }
        }
        config.set("enable.idempotence", "true");
        if exactly_once {
            config.set("transactional.id", &id);
        }
        let producer = config
            .create_with_context(Deliveries::default())
            .map(Arc::new)
            .map_err(|error| client::refusal(options, error))?;
        let mut sink = Self {
            producer,
            topic,
            patience: publishing.patience("Kafka"),
            group: None,
            marker: Marker::Unkept,
            in_transaction: false,
        };
        sink.find_topic()?;
        if exactly_once {
            // This ends an earlier run's open transaction, so the marker is final only afterwards.
            sink.insist(|| sink.producer.init_transactions(ATTEMPT))?;
            let consumer = client::connect(options, &[], &[("group.id", &id)])?;
            sink.marker = sink.read_marker(&consumer)?;
            sink.group = Some(consumer.group_metadata().context("the marker has no group")?.into());
        }
        Ok(sink)
    }

    /// Serves the producer's reports. Fails on those that waiting cannot mend, and else gives the latest.
    fn complaint(&self, otherwise: impl ToString) -> Result<String> {
        self.producer.poll(Duration::ZERO);
        let context = self.producer.context();
        if let Some(error) = &*context.failure.lock() {
            bail!("cannot write to the topic '{}': {error}", self.topic);
        }
        context.complaints.check_security()?;
        match &*context.complaints.latest.lock() {
            Some((Code::Fatal | Code::Fenced, reason)) => bail!("{FENCED}: {reason}"),
            Some((_, reason)) => Ok(reason.clone()),
            None => Ok(otherwise.to_string()),
        }
    }

    fn insist(&self, call: impl Fn() -> KafkaResult<()>) -> Result<()> {
        self.patience.until(|| self.judge(call()))
    }

    /// A call about transactions is worth repeating for as long as librdkafka says that it is.
    fn judge(&self, outcome: KafkaResult<()>) -> Result<Result<(), String>> {
        match outcome {
            Ok(()) => Ok(Ok(())),
            Err(error @ KafkaError::Flush(Code::OperationTimedOut)) => Ok(Err(self.complaint(error)?)),
            Err(KafkaError::Transaction(error)) if error.is_retriable() => Ok(Err(self.complaint(error)?)),
            Err(KafkaError::Transaction(error)) if error.code() == Code::Fenced => {
                bail!("{FENCED}: {error}")
            }
            Err(error) => Err(anyhow!(error).context(format!("cannot commit to the topic '{}'", self.topic))),
        }
    }

    /// On a thread of its own, since this call blocks while the broker is down, whatever its timeout.
    fn send_marker(&self, offsets: &TopicPartitionList, group: &Arc<ConsumerGroupMetadata>) -> Result<()> {
        let ((sender, answers), mut is_asking) = (channel(), false);
        self.patience.until(|| {
            if !std::mem::replace(&mut is_asking, true) {
                let (producer, offsets, group, sender) =
                    (self.producer.clone(), offsets.clone(), group.clone(), sender.clone());
                std::thread::spawn(move || {
                    sender.send(producer.send_offsets_to_transaction(&offsets, &group, None)).ok()
                });
            }
            let Ok(answer) = answers.recv_timeout(ATTEMPT) else {
                return Ok(Err(self.complaint("it does not answer")?));
            };
            is_asking = false;
            self.judge(answer)
        })
    }

    fn find_topic(&self) -> Result<()> {
        let mut unknown_since = None;
        self.patience.until(|| {
            let code = match self.producer.client().fetch_metadata(Some(&self.topic), ATTEMPT) {
                Ok(metadata) => metadata.topics().first().context("no answer about the topic")?.error().map(Code::from),
                Err(error) => Some(error.rdkafka_error_code().unwrap_or(Code::Unknown)),
            };
            match code {
                None => return Ok(Ok(())),
                Some(Code::UnknownTopicOrPartition) => {
                    let waited = unknown_since.get_or_insert_with(Instant::now).elapsed();
                    ensure!(waited < TOPIC_GRACE, "Kafka has no topic '{}'", self.topic);
                }
                Some(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => {
                    bail!("cannot write to the topic '{}': {code}", self.topic)
                }
                Some(_) => {}
            }
            self.producer.poll(ATTEMPT / 10);
            Ok(Err(self.complaint("the topic has no leader")?))
        })
    }

    fn read_marker(&self, consumer: &client::Client) -> Result<Marker> {
        self.patience.until(|| {
            let mut asked = TopicPartitionList::new();
            asked.add_partition(&self.topic, 0);
            let answer = consumer.committed_offsets(asked, ATTEMPT).and_then(|answer| {
                let markers = answer.elements();
                markers.iter().try_for_each(|marker| marker.error())?;
                Ok(markers.first().map(|marker| (marker.offset(), marker.metadata() == MARKER_VERSION)))
            });
            match answer {
                Ok(Some((Offset::Offset(commit), true))) => Ok(Ok(Marker::At(commit as u64))),
                Ok(_) => Ok(Ok(Marker::Missing)),
                Err(error) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => {
                    bail!("the sink needs a consumer group with its transactional id's name: {error}")
                }
                Err(error) => {
                    std::thread::sleep(ATTEMPT / 10);
                    Ok(Err(self.complaint(error)?))
                }
            }
        })
    }

    fn wait_until(&self, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        self.patience.until(|| {
            if holds()? {
                return Ok(Ok(()));
            }
            std::thread::sleep(DELIVERY_PAUSE);
            Ok(Err(self.complaint("it is slow to take records")?))
        })
    }
}

impl Publish for KafkaProducer {
    fn needs_journal(&self) -> bool {
        self.group.is_some()
    }

    fn marker(&self) -> Marker {
        self.marker
    }

    fn begin(&mut self, commit: u64) -> Result<()> {
        let Some(group) = &self.group else { return Ok(()) };
        let mut offsets = TopicPartitionList::new();
        let mut offset = offsets.add_partition(&self.topic, 0);
        offset.set_offset(Offset::Offset(commit as i64))?;
        offset.set_metadata(MARKER_VERSION);
        self.insist(|| self.producer.begin_transaction())?;
        self.in_transaction = true;
        self.send_marker(&offsets, group)
    }

    fn send(&mut self, messages: Messages) -> Result<()> {
        let offer = |key, payload| match self.producer.send(BaseRecord::<[u8], [u8]> {
            key,
            payload,
            ..BaseRecord::to(&self.topic)
        }) {
            Ok(()) => Ok(true),
            Err((KafkaError::MessageProduction(Code::QueueFull), _)) => Ok(false),
            Err((error, _)) => bail!("cannot write to the topic '{}': {}", self.topic, self.complaint(error)?),
        };
        for (key, value) in messages.iter() {
            if !offer(key, value)? {
                self.wait_until(|| offer(key, value))?;
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.wait_until(|| Ok(self.producer.in_flight_count() == 0))?;
        if self.in_transaction {
            self.insist(|| self.producer.commit_transaction(ATTEMPT))?;
            self.in_transaction = false;
        }
        self.producer.context().complaints.latest.lock().take();
        Ok(())
    }
}

impl Drop for KafkaProducer {
    /// An open transaction holds up the topic's readers.
    fn drop(&mut self) {
        if self.in_transaction
            && let Err(error) = self.producer.abort_transaction(ATTEMPT)
        {
            tracing::debug!("a transaction is left for the next run to abort: {error}");
        }
    }
}
