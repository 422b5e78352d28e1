"""Real Kafka, S3 and Redis servers on loopback."""

import itertools
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import redis
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from pyarrow.fs import S3FileSystem

from job import wait_until

SCRIPTS = Path(__file__).parents[2] / "scripts"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "samestream")
USER, PASSWORD = "ann", "only-for-tests"
NUMBERS = itertools.count()


def unique(name):
    return f"{name}-{next(NUMBERS)}"


class Server:
    @contextmanager
    def stalled(self):
        """Its connections stay open, and nothing is answered."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)


class Scripted(Server):
    def script(self, command, **variables):
        arguments = [SCRIPTS / self.name, command, str(self.port)]
        return subprocess.check_output(arguments, env=os.environ | variables, text=True).strip()

    @property
    def pid(self):
        return int(Path(tempfile.gettempdir(), f"samestream-{self.name}-{os.getuid()}-{self.port}", "pid").read_text())

    def stop(self):
        self.script("stop")


class Kafka(Scripted):
    """A second listener wants SASL over TLS."""

    name, port, secure_port = "kafka", 19892, 19894

    def __init__(self, folder):
        self.certificate, self.key = folder / "certificate.pem", folder / "key.pem"

    def start(self):
        self.stop()
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [*request.split(), "-keyout", self.key, "-out", self.certificate], check=True, capture_output=True
        )
        self.key.write_text(self.key.read_text() + self.certificate.read_text())
        ports = {"PLAINTEXT": self.port, "CONTROLLER": self.port + 1, "SASL_SSL": self.secure_port}
        prefix, modules = "listener.name.sasl_ssl", "org.apache.kafka.common.security"
        settings = f"""
            listeners={",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
            ssl.keystore.type=PEM
            ssl.keystore.location={self.key}
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            {prefix}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";
            {prefix}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
        """
        self.client = {"bootstrap.servers": self.script("start", KAFKA_SETTINGS=settings), "log_level": 0}
        self.admin, self.producer = AdminClient(self.client), Producer(self.client | {"enable.idempotence": True})

    def topic(self, partitions=1, name=None):
        name = name or unique("topic")
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        return Topic(self, name, partitions)

    def secure(self, mechanism="PLAIN", password=PASSWORD):
        return {
            "properties.bootstrap.servers": f"127.0.0.1:{self.secure_port}",
            "properties.security.protocol": "SASL_SSL",
            "properties.ssl.ca.location": self.certificate,
            "properties.sasl.mechanism": mechanism,
            "properties.sasl.username": USER,
            "properties.sasl.password": password,
        }


class Topic:
    def __init__(self, kafka, name, partitions):
        self.kafka, self.name, self.partitions = kafka, name, partitions
        address = kafka.client["bootstrap.servers"]
        self.options = {"connector": "kafka", "topic": name, "properties.bootstrap.servers": address}

    def send(self, *records, producer=None):
        """Each is a value, or the arguments of `produce`."""
        producer, errors = self.kafka.producer if producer is None else producer, []
        for record in records:
            arguments = record if isinstance(record, dict) else {"value": record}
            producer.produce(self.name, **arguments, on_delivery=lambda error, _: errors.append(error))
        producer.flush(30)
        assert errors == [None] * len(records)
        return self

    def committed(self):
        settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer(self.kafka.client | settings | {"fetch.wait.max.ms": 10})
        consumer.assign([TopicPartition(self.name, number, OFFSET_BEGINNING) for number in range(self.partitions)])
        records, ended = [], set()
        while len(ended) < self.partitions:
            record = consumer.poll(30)
            ended.add(record.partition()) if record.error() else records.append(record)
        consumer.close()
        return records


class S3(Scripted):
    name, port = "s3", 19896

    def start(self):
        self.stop()
        # The AWS library would otherwise ask a cloud's metadata service for its region.
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.variables = dict(pair.split("=") for pair in self.script("start").split())
        self.files = S3FileSystem(
            endpoint_override=self.variables["AWS_ENDPOINT_URL"],
            access_key=self.variables["AWS_ACCESS_KEY_ID"],
            secret_key=self.variables["AWS_SECRET_ACCESS_KEY"],
            region="us-east-1",
        )


class Redis(Server):
    def __init__(self, folder):
        self.socket = folder / "socket"

    def start(self):
        arguments = ["redis-server", "--port", "0", "--save", "", "--unixsocket", self.socket]
        self.process = subprocess.Popen(arguments, cwd=self.socket.parent, stdout=subprocess.DEVNULL)
        wait_until(self.socket.exists)
        self.pid, self.client = self.process.pid, redis.Redis(unix_socket_path=str(self.socket), decode_responses=True)

    def stop(self):
        self.process.kill()
        self.process.wait()
