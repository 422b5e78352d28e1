"""Archives of Protobuf and of changing tables give what the live job gave."""

import json

import pytest

from job import in_file, table
from serialisers import SCHEMAS, confluent_protobuf, delimited, message
from test_changes import BY_PLAN, COLUMNS, by_plan, history
from test_protobuf import EMPTY_ROW, FULL, FULL_ROW, Order

ARCHIVE = {"archive": "archive"}
SCHEMA = {"format": "protobuf", "protobuf.schema": SCHEMAS / "order.proto", "protobuf.message": "shop.Order"}
UPSERT = {"connector": "upsert-kafka", "key.format": "json", "value.fields-include": "EXCEPT_KEY"}


def replayed(job, columns, options, query):
    job.reads(columns, options, query).command("replay", "job.sql", "--format", "json", "--overwrite")
    return sorted(job.lines("job.replay/result"), key=lambda row: next(iter(row.values())))


@pytest.mark.parametrize("source", ["file", "kafka", "registry"])
def test_protobuf_keeps_the_columns_that_the_job_does_not_read(job, request, source):
    if source == "file":
        job.write("orders.pb", delimited([message(Order, **FULL), Order()]))
        options = in_file("orders.pb", "protobuf") | SCHEMA
    elif source == "kafka":
        topic = request.getfixturevalue("kafka").topic()
        options = topic.send(message(Order, **FULL).SerializeToString(), b"").options | SCHEMA
    else:
        topic, registry = request.getfixturevalue("kafka").topic(), request.getfixturevalue("registry")
        write = confluent_protobuf(registry, topic, Order)
        options = topic.send(write(**FULL), write()).options | registry.format("protobuf-confluent")
        options |= {"protobuf-confluent.message": "Order"}
    job.reads("", options | ARCHIVE, "SELECT id FROM t").run()
    assert sorted(row["id"] for row in job.verified()) == [0, 1]
    assert replayed(job, "", options | ARCHIVE, "SELECT * FROM t") == [EMPTY_ROW, FULL_ROW]


def test_a_protobuf_field_that_does_not_fit_spoils_only_the_jobs_that_read_it(job, kafka):
    records = [Order(id=1, score=300), Order(id=2, score=3)]
    options = kafka.topic().send(*(each.SerializeToString() for each in records), b"\xff").options | SCHEMA | ARCHIVE
    columns = "id BIGINT, score TINYINT"
    assert job.reads(columns, options, "SELECT id FROM t").run().values() == [(1,), (2,)]
    assert len(job.verified()) == 2
    assert replayed(job, columns, options, "SELECT * FROM t") == [{"id": 2, "score": 3}]
    assert len(job.lines("job.replay/_rejected")) == 2


def test_upsert_kafka_keeps_its_deletes_and_their_order_through_restarts(job, kafka):
    (changes, rows), topic = history(400), kafka.topic(3)
    columns, options = f"{COLUMNS}, note INT", topic.options | UPSERT | ARCHIVE
    job.define(table("t", columns, options), f"{table('result', '', {'connector': 'blackhole'})} AS {BY_PLAN}")

    def record(before, after):
        value = after and json.dumps({"plan": after["plan"], "note": 1})
        return {"key": json.dumps({"id": (before or after)["id"]}), "value": value}

    for part in [changes[:200], changes[200:]]:
        topic.send(*(record(*change) for change in part), '{"plan": "no key"}')
        found = job.run("caught-up").verified()
    assert sorted((row["plan"], row["n"]) for row in found) == by_plan(rows)
    assert replayed(job, columns, options, "SELECT * FROM t") == [row | {"note": 1} for row in rows]


def test_versions_from_upsert_kafka_replay_in_a_temporal_join(job, kafka):
    """A delete has no event time but the log's."""
    rates, payments = kafka.topic(), kafka.topic()
    for second, rate in [(10, 2), (20, 3), (30, None), (40, 5)]:
        value = rate and json.dumps({"rate": rate, "ts": second})
        rates.send({"key": '{"id": 1}', "value": value, "timestamp": second * 1000})
    payments.send(*(json.dumps({"id": 1, "ts": second}) for second in [5, 15, 25, 35, 45]))
    timed, unit = "id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts", {"timestamp-unit": "s"}
    job.define(
        table("rates", f"{timed}, rate INT, PRIMARY KEY (id) NOT ENFORCED", rates.options | UPSERT | unit | ARCHIVE),
        table("payments", timed, payments.options | unit | {"archive": "payments"}),
        f"{table('result', '', {'connector': 'blackhole'})} AS SELECT p.ts, r.rate FROM payments p "
        "LEFT JOIN rates FOR SYSTEM_TIME AS OF p.ts AS r ON p.id = r.id",
    )
    found = sorted(job.run().verified(), key=lambda row: row["ts"])
    assert [row["rate"] for row in found] == [None, 2, 3, None, 5]
