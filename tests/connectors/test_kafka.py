"""Which records a Kafka table reads, what it shows of them, and how it logs in."""

import json

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from servers import PASSWORD, USER, unique


def events(*ids, **arguments):
    return [{"value": json.dumps({"id": id}), **arguments} for id in ids]


def ids(job):
    return [row["id"] for row in job.rows()]


def test_every_compression_codec(job, kafka):
    topic = kafka.topic()
    for id, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        topic.send(*events(*[id] * 50), producer=Producer(kafka.client | {"compression.type": codec}))
    assert ids(job.reads("id INT", topic.options).run()) == sorted([0, 1, 2, 3] * 50)


@pytest.mark.parametrize(
    "mode, options, expected",
    [
        ("timestamp", {"scan.startup.timestamp-millis": 2000}, [2, 3]),
        ("specific-offsets", {"scan.startup.specific-offsets": "partition:0,offset:2"}, [3, 4]),
        ("latest-offset", {}, []),
    ],
)
def test_where_it_starts(job, kafka, mode, options, expected):
    topic = kafka.topic(2).send(*events(1, partition=0, timestamp=1000), *events(2, 3, partition=0, timestamp=2000))
    topic.send(*events(4, partition=1, timestamp=1000))
    job.reads("id INT", topic.options | {"scan.startup.mode": mode} | options)
    assert ids(job.run("caught-up")) == expected
    topic.send(*events(5, partition=1))
    assert ids(job.run("caught-up")) == [*expected, 5]


def test_a_group_gives_the_start_and_shows_the_progress(job, kafka):
    topic, group = kafka.topic().send(*events(1, 2, 3)), unique("group")
    monitor = Consumer(kafka.client | {"group.id": group})
    job.reads("id INT", topic.options | {"scan.startup.mode": "group-offsets", "properties.group.id": group})
    job.fails("the group has no usable offset")
    monitor.commit(offsets=[TopicPartition(topic.name, 0, 1)], asynchronous=False)
    assert ids(job.run()) == [2, 3]
    assert monitor.committed([TopicPartition(topic.name, 0)])[0].offset == 3


def test_a_list_of_topics(job, kafka):
    one, other = kafka.topic().send(*events(1)), kafka.topic(2).send(*events(2))
    job.reads("id INT, topic STRING METADATA", one.options | {"topic": f"{one.name};{other.name}"})
    assert job.run().values() == [(1, one.name), (2, other.name)]


def test_a_pattern_takes_up_new_topics(job, kafka):
    name = unique("clicks")
    options = kafka.topic(name=f"{name}.a").send(*events(1)).options | {"topic-pattern": rf"{name}\.."}
    del options["topic"]
    kafka.topic(name=f"{name}.a.retry").send(*events(0))
    job.reads("id INT", options).start()
    job.runs_until(job.rows)
    kafka.topic(name=f"{name}.b").send(*events(2))
    job.runs_until(lambda: ids(job) == [1, 2])


def test_key_and_headers_are_columns(job, kafka):
    headers = [("trace", b"old"), ("trace", b"new"), ("binary", b"\xff"), ("none", None)]
    topic = kafka.topic().send(*events(1, key='{"id": 7}', headers=headers), *events(2), *events(3, key="{"))
    options = {"key.format": "json", "key.fields": "key_id", "key.fields-prefix": "key_"}
    job.reads("id INT, key_id INT, headers MAP<STRING, STRING> METADATA", topic.options | options)
    assert job.run().values() == [(1, 7, {"trace": "new", "binary": r"\xff", "none": None}), (2, None, {})]
    assert [reason.startswith("its key") for reason in job.reasons()] == [True]


def test_a_key_of_plain_text(job, kafka):
    topic = kafka.topic().send(*events(1, key="café"))
    job.reads("id INT, card STRING", topic.options | {"key.format": "raw", "key.fields": "card"})
    assert job.run().values() == [(1, "café")]


def test_scram_over_tls_with_the_java_clients_properties(job, kafka):
    credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    upsertion = UserScramCredentialUpsertion(USER, credential, PASSWORD.encode())
    kafka.admin.alter_user_scram_credentials([upsertion])[USER].result()
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    options = kafka.topic().send(*events(1)).options | {
        "properties.bootstrap.servers": f"127.0.0.1:{kafka.secure_port}",
        "properties.security.protocol": "SASL_SSL",
        "properties.ssl.truststore.location": kafka.certificate,
        "properties.ssl.truststore.type": "PEM",
        "properties.sasl.mechanism": "SCRAM-SHA-512",
        "properties.sasl.jaas.config": f'{module} required username="{USER}" password="${{SECRET}}";',
    }
    job.environment["SECRET"] = PASSWORD
    assert ids(job.reads("id INT", options).run()) == [1]


def test_a_wrong_password_and_an_unknown_certificate_fail_at_once(job, kafka):
    options = kafka.topic().options | kafka.secure(password="hunter2")
    job.reads("id INT", options).fails("Kafka refused the credentials")
    assert "hunter2" not in job.log
    del options["properties.ssl.ca.location"]
    job.reads("id INT", options).fails("TLS with Kafka failed")
