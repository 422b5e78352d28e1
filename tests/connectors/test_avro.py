"""Avro in container files and in Kafka, with and without a registry."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference

from job import in_file
from serialisers import avro_file, avro_record, bare_avro, confluent_avro

PLACE = avro_record("common.Place", city="string")
ORDER = avro_record(
    "shop.Order",
    id="long",
    note=["null", "string"],
    channel={"type": "enum", "name": "Channel", "symbols": ["WEB", "APP"]},
    placed_at={"type": "long", "logicalType": "timestamp-millis"},
    day={"type": "int", "logicalType": "date"},
    price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    origin=PLACE,
    target=["null", "common.Place"],
    counts={"type": "array", "items": "int"},
    tags={"type": "map", "values": "double"},
)
ROW = {
    "id": 1,
    "note": "café",
    "channel": "APP",
    "placed_at": "2025-05-01T10:00:00.123",
    "day": "2025-05-01",
    "price": -12.5,
    "origin": {"city": "Oslo"},
    "target": None,
    "counts": [1, 2],
    "tags": {"a": 0.5},
}
RECORD = ROW | {
    "placed_at": datetime(2025, 5, 1, 10, 0, 0, 123000, UTC),
    "day": date(2025, 5, 1),
    "price": Decimal("-12.50"),
}
EVENT = avro_record("Event", id="long", name="string")


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_a_container_file_gives_every_type(job, codec):
    records = [RECORD | {"id": id} for id in range(500)]
    job.write("orders.avro", avro_file(ORDER, records, codec=codec, sync_interval=1000))
    job.write("order.avsc", json.dumps(ORDER))
    job.reads("", in_file("orders.avro", "avro", schema="order.avsc"))
    assert job.run().rows() == [ROW | {"id": id} for id in range(500)]


def test_columns_come_from_the_files_own_schema(job):
    job.write("in/orders.avro", avro_file(ORDER, [RECORD]))
    assert job.reads("", in_file("in", "avro")).run().rows() == [ROW]


def test_a_type_that_is_defined_in_an_unread_field_is_known(job):
    job.write("orders.avro", avro_file(ORDER, [RECORD | {"target": {"city": "Rome"}}]))
    job.reads("target ROW<city STRING, zip STRING>, id INT", in_file("orders.avro", "avro"), "SELECT id, target FROM t")
    assert job.run().values() == [(1, {"city": "Rome", "zip": None})]
    assert "no schema had the field `target.zip`" in job.log


def test_files_may_drift_but_some_file_must_have_each_column(job):
    job.write("in/a.avro", avro_file(EVENT, [{"id": 1, "name": "a"}]))
    job.write("in/b.avro", avro_file(avro_record("Event", id="int"), [{"id": 2}]))
    job.reads("id BIGINT, nmae STRING", in_file("in", "avro")).fails("did you mean `name`?")
    assert job.reads("id BIGINT, name STRING", in_file("in", "avro")).run().values() == [(1, "a"), (2, None)]


def test_a_file_that_is_cut_off_is_an_error(job):
    job.write("events.avro", avro_file(EVENT, [{"id": 1, "name": "a"}])[:-5])
    job.reads("id BIGINT", in_file("events.avro", "avro")).fails("ends within a block")


def test_bare_records_have_the_schema_that_flink_makes_of_the_columns(job, kafka):
    schema = avro_record("record", id="long", name=["null", "string"], ts=["null", ORDER["fields"][3]["type"]])
    good = [bare_avro(schema, {"id": id, "name": name, "ts": 1500}) for id, name in [(1, "a"), (2, None)]]
    topic = kafka.topic().send(good[0], good[0][:-1], b"", good[1] + b"\0", good[1])
    job.reads("id BIGINT NOT NULL, name STRING, ts TIMESTAMP(3)", topic.options | {"format": "avro"})
    assert job.run().values() == [(1, "a", "1970-01-01T00:00:01.500"), (2, None, "1970-01-01T00:00:01.500")]
    assert [row["position"][-8:] for row in job.rejected()] == ["offset 1", "offset 2", "offset 3"]


def test_schemas_in_a_registry_evolve_and_refer_to_others(job, kafka, registry):
    topic = kafka.topic()
    registry.client.register_schema("place", Schema(json.dumps(PLACE), "AVRO"))
    text = json.dumps(avro_record("Event", place="common.Place", id="long"))
    old = confluent_avro(registry, topic, avro_record("Event", id="int", name="string"))
    new = confluent_avro(registry, topic, Schema(text, "AVRO", [SchemaReference("common.Place", "place", 1)]))
    topic.send(old(id=1, name="a"), new(id=2**40, place={"city": "Oslo"}), old(id=3, name="c"))
    job.reads("", topic.options | registry.format("avro-confluent"), "SELECT id, place FROM t")
    assert job.run().values() == [(1, None), (3, None), (2**40, {"city": "Oslo"})]
