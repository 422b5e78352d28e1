//! Kafka clients, set up from a table's options.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tracing::Level;

use super::java;
use crate::options::Options;

/// What exactly-once reading rests on, so a table cannot change it.
const FIXED: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
    ("allow.auto.create.topics", "false"),
];

const DEFAULTS: [(&str, &str); 7] = [
    ("group.id", "samestream"),
    ("client.id", "samestream"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    ("queued.min.messages", "1000000"),
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.nagle.disable", "true"),
];

pub type Client = BaseConsumer<Complaints>;

/// Keeps librdkafka's latest complaint for when we say that we are waiting, and out of the log.
#[derive(Default)]
pub struct Complaints {
    pub latest: Mutex<Option<(RDKafkaErrorCode, String)>>,
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(code) = error.rdkafka_error_code().filter(|&code| code != RDKafkaErrorCode::AllBrokersDown) {
            // A refusal is said only once, and is followed by news of the lost connection.
            let mut latest = self.latest.lock();
            latest.take_if(|(earlier, _)| {
                !matches!(earlier, RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL)
                    || code == RDKafkaErrorCode::Fatal
            });
            latest.get_or_insert_with(|| (code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Complaints {}

impl Complaints {
    /// Fails on a complaint that waiting will not cure.
    pub fn check_security(&self) -> Result<()> {
        match &*self.latest.lock() {
            Some((RDKafkaErrorCode::Authentication, reason)) => bail!("Kafka refused the credentials: {reason}"),
            Some((RDKafkaErrorCode::SSL, reason)) => bail!("TLS with Kafka failed: {reason}"),
            _ => Ok(()),
        }
    }
}

/// The table's own properties, in librdkafka's spelling, for a consumer or a producer.
pub fn config(options: &Options) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    config.extend(java::properties(options)?);
    // A poll ends at each line of the log, so complaints would wait behind them.
    config.set_log_level(if tracing::enabled!(Level::DEBUG) { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg });
    Ok(config)
}

/// Why a client could not be made.
pub fn refusal(options: &Options, error: KafkaError) -> anyhow::Error {
    match error {
        // The error's own text would show the value, which may be a password.
        KafkaError::ClientConfig(_, _, key, _) => options
            .error(&format!("properties.{key}"), format!("librdkafka has no property '{key}', or not with that value"))
            .into(),
        other => anyhow!(other).context("cannot make a Kafka client"),
    }
}

/// `tuning` gives way to the table's options, and `forced` to nothing.
pub fn connect(options: &Options, tuning: &[(&str, String)], forced: &[(&str, &str)]) -> Result<Client> {
    let mut config = config(options)?;
    if let Some((name, fixed)) = FIXED.iter().find(|(name, fixed)| config.get(name).is_some_and(|own| own != *fixed)) {
        let key = format!("properties.{name}");
        bail!(options.error(&key, format!("'{key}' must be '{fixed}', or results could be lost or repeated")));
    }
    for (key, value) in tuning.iter().map(|(key, value)| (*key, value.as_str())).chain(DEFAULTS) {
        if config.get(key).is_none() {
            config.set(key, value);
        }
    }
    config.extend(FIXED.iter().chain(forced).map(|(key, value)| (key.to_string(), value.to_string())));
    config.create_with_context(Complaints::default()).map_err(|error| refusal(options, error))
}

/// Lets the client deliver its complaints. Returns whether a record came, which none should.
pub fn serve(client: &Client) -> bool {
    std::iter::from_fn(|| client.poll(Duration::ZERO)).take(1000).any(|event| event.is_ok())
}
