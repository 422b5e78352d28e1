//! A real broker from `scripts/kafka`, and topics on it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::support::wait_until;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka");
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Stops the broker once its input closes, which happens however the tests end.
const KEEPER: &str = r#""$0" stop "$1" && "$0" start "$1" && read -r _; "$0" stop "$1""#;

pub static SHARED: LazyLock<Broker> = LazyLock::new(|| Broker::start(19592));

pub struct Broker {
    port: u16,
    keeper: Child,
}

impl Broker {
    /// For a test that pauses or replaces it. Such tests wait for each other.
    pub fn private() -> Self {
        Self::start(19692)
    }

    fn start(port: u16) -> Self {
        let mut keeper = Command::new("flock")
            .arg("--close")
            .arg(std::env::temp_dir().join(format!("samestream-tests-{port}.lock")))
            .args(["sh", "-c", KEEPER, SCRIPT, &port.to_string()])
            // Out of reach of Ctrl-C, so that it lives to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let address = BufReader::new(keeper.stdout.take().unwrap()).lines().next();
        let broker = Self { port, keeper };
        assert!(address.is_some(), "no broker started on port {port}");
        broker
    }

    pub fn command(&self, command: &str) {
        let output = Command::new(SCRIPT).args([command, &self.port.to_string()]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn topic(&self, name: &'static str, partitions: i32) -> Topic {
        let address = format!("127.0.0.1:{}", self.port);
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &address).set("allow.auto.create.topics", "false");
        config.set("reconnect.backoff.max.ms", "200");
        let (admin, producer) = (config.create().unwrap(), config.clone().set("enable.idempotence", "true").create());
        let topic = Topic { name, address, admin, producer: producer.unwrap(), config };
        let new = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        // A deleted topic's name takes a moment to be free.
        wait_until("the topic is made", || {
            block_on(topic.admin.create_topics([&new], &patiently())).is_ok_and(|results| results[0].is_ok())
        });
        topic.wait_for(partitions);
        topic
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Waiting closes the keeper's input.
        let _ = self.keeper.wait();
    }
}

fn patiently() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

pub struct Topic {
    pub name: &'static str,
    pub address: String,
    config: ClientConfig,
    admin: AdminClient<DefaultClientContext>,
    producer: BaseProducer,
}

impl Topic {
    fn wait_for(&self, partitions: i32) {
        let client = self.producer.client();
        wait_until("every partition has a leader", || {
            client.fetch_metadata(Some(self.name), TIMEOUT).is_ok()
                && (0..partitions).all(|partition| client.fetch_watermarks(self.name, partition, TIMEOUT).is_ok())
        });
    }

    pub fn record(&self, partition: i32) -> BaseRecord<'static, str, str> {
        BaseRecord::to(self.name).partition(partition)
    }

    pub fn send_records<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, str, str>>) {
        records.into_iter().for_each(|record| self.producer.send(record).unwrap());
        self.producer.flush(TIMEOUT).unwrap();
    }

    pub fn send(&self, partition: i32, payloads: &[String]) {
        self.send_records(payloads.iter().map(|payload| self.record(partition).payload(payload.as_str())));
    }

    pub fn transactional_producer(&self) -> BaseProducer {
        let producer: BaseProducer = self.config.clone().set("transactional.id", self.name).create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        producer
    }

    pub fn grow_to(&self, partitions: i32) {
        let more = NewPartitions::new(self.name, partitions as usize);
        block_on(self.admin.create_partitions([&more], &patiently())).unwrap().remove(0).unwrap();
        self.wait_for(partitions);
    }

    /// As retention would.
    pub fn delete_before(&self, partition: i32, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(self.name, partition, Offset::Offset(offset)).unwrap();
        block_on(self.admin.delete_records(&offsets, &patiently())).unwrap().elements()[0].error().unwrap();
    }

    pub fn delete(self) {
        block_on(self.admin.delete_topics(&[self.name], &patiently())).unwrap().remove(0).unwrap();
    }
}
