"""Protobuf in files and in Kafka, with and without a registry."""

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import SerializationContext

from job import in_file, table
from serialisers import SCHEMAS, confluent_protobuf, delimited, descriptor_set, message, message_class

Order = message_class("order.proto", "shop.Order")
Event, NewEvent = message_class("event.proto", "Event"), message_class("v2/event.proto", "Event")
FULL = {
    "id": 1,
    "score": -3,
    "channel": "APP",
    "placed_at": "2025-05-01T10:00:00.123456Z",
    "place": {"city": "Besançon, Bourgogne", "position": [47.2, 6.0]},
    "lines": [{"sku": "a", "count": 4_000_000_000}, {"sku": "", "count": 0}],
    "tags": {"new": 0},
    "card": None,
    "voucher": 7,
    "tip": 0.0,
    "wait": "-1.5s",
    "extra": {"a": [1.5, None, "b"]},
    "token": "AP8=",
    "category": {"name": "tea"},
}
FULL_ROW = FULL | {"placed_at": "2025-05-01T10:00:00.123456", "wait": -1.5, "extra": '{"a":[1.5,null,"b"]}'}
EMPTY_ROW = dict.fromkeys(FULL) | {"id": 0, "channel": "WEB", "lines": [], "tags": {}, "token": ""}
ORDERS = in_file("orders.pb", "protobuf", schema=SCHEMAS / "order.proto", message="shop.Order")


@pytest.mark.parametrize("schema", [SCHEMAS / "order.proto", "order.desc"], ids=["source", "descriptor set"])
def test_columns_come_from_the_schema(job, schema):
    job.write("order.desc", descriptor_set("order.proto"))
    job.write("orders.pb", delimited([message(Order, **FULL), Order()]))
    assert job.reads("", ORDERS | {"protobuf.schema": schema}).run().rows() == [EMPTY_ROW, FULL_ROW]


def test_a_watermark_and_computed_columns_go_with_them(job):
    job.write("orders.pb", delimited(message(Order, **FULL | {"id": id}) for id in [1, 2]))
    columns = "city AS place.city, WATERMARK FOR placed_at AS placed_at"
    query = "SELECT id, COUNT(*) OVER (PARTITION BY city ORDER BY placed_at) AS n FROM t"
    assert job.reads(columns, ORDERS, query).run().values() == [(1, 2), (2, 2)]


def test_declared_columns_convert_or_set_the_row_aside(job):
    job.write("orders.pb", delimited([message(Order, **FULL), Order(id=300), Order(id=2, voucher=2**64 - 1)]))
    job.reads("ID TINYINT, channel INT, placedAt TIMESTAMP(3), voucher DECIMAL(20, 0), place ROW<city STRING>", ORDERS)
    assert job.run().values() == [
        (1, 1, "2025-05-01T10:00:00.123", 7, {"city": "Besançon, Bourgogne"}),
        (2, 0, None, 2**64 - 1, None),
    ]
    assert [(row["position"], "`ID`" in row["reason"]) for row in job.rejected()] == [("orders.pb:2", True)]


@pytest.mark.parametrize(
    "columns, options, status, words",
    [
        ("chanel STRING", {}, 1, "did you mean `channel`?"),
        ("lines STRING", {}, 1, "declare it as an ARRAY"),
        ("place ROW<citty STRING>", {}, 1, "did you mean `city`?"),
        ("", {"protobuf.message": "Ordre"}, 2, "'shop.Order'"),
        ("", {"protobuf.schema": "broken.proto"}, 2, "broken.proto:2"),
        ("id BIGINT", {"path": "cut.pb"}, 1, "ends within a record"),
    ],
)
def test_mistakes_are_named(job, columns, options, status, words):
    job.write("orders.pb", delimited([Order()]))
    job.write("cut.pb", delimited([message(Order, **FULL)] * 2)[:-1])
    job.write("broken.proto", 'syntax = "proto3";\nmessage A { int64 = 1; }')
    job.reads(columns, ORDERS | options).fails(words, status)


def test_proto2_with_a_group_and_a_map_by_number(job):
    fields = "required int32 id = 1; optional group G = 2 { optional string a = 3; } map<int32, string> m = 4;"
    job.write("old.proto", f"message Old {{ {fields} optional int32 absent = 5; }}")
    job.write("in.pb", b"\x0e\x08\x01\x13\x1a\x01a\x14\x22\x05\x08\x07\x12\x01b")
    job.reads("", in_file("in.pb", "protobuf", schema="old.proto"))
    assert job.run().values() == [(1, {"a": "a"}, {"7": "b"}, None)]


def test_an_empty_record_in_kafka_is_a_message_of_defaults(job, kafka):
    topic = kafka.topic().send(message(Order, **FULL).SerializeToString(), b"", b'{"id": 1}')
    options = {
        "format": "protobuf",
        "protobuf.schema": SCHEMAS / "order.proto",
        "protobuf.message-class-name": "com.shop.Protos$Order",
    }
    assert job.reads("", topic.options | options).run().rows() == [EMPTY_ROW, FULL_ROW]
    assert ["not valid Protobuf" in reason for reason in job.reasons()] == [True]


def test_a_registry_gives_the_columns_with_their_references(job, kafka, registry):
    topic = kafka.topic()
    topic.send(confluent_protobuf(registry, topic, Order)(**FULL))
    options = topic.options | registry.format("protobuf-confluent") | {"protobuf-confluent.message": "Order"}
    assert job.reads("", options).run().rows() == [FULL_ROW]


def test_each_record_is_read_by_its_own_schema(job, kafka, registry):
    topic, headers = kafka.topic(), []
    old, new = confluent_protobuf(registry, topic, Event), confluent_protobuf(registry, topic, NewEvent)
    by_header = confluent_protobuf(
        registry, topic, NewEvent, headers=headers, **{"schema.id.serializer": header_schema_id_serializer}
    )
    topic.send(old(id=1, name="a"), new(id=2, place={"city": "Oslo"}), old(id=3), b"\0\0\0\0\x63\0", b"{}")
    topic.send({"value": by_header(id=4), "headers": headers})
    job.reads("id BIGINT, name STRING, place ROW<city STRING>", topic.options | registry.format("protobuf-confluent"))
    assert job.run().values() == [(1, "a", None), (2, None, {"city": "Oslo"}), (3, "", None), (4, None, None)]
    unknown, unframed = job.reasons()
    assert "has no schemas/ids/99" in unknown and "is 'format' right?" in unframed


def test_a_registry_may_answer_with_source_text(job, registry):
    def register(file, references=()):
        return registry.client.register_schema(file, Schema((SCHEMAS / file).read_text(), "PROTOBUF", references))

    register("common/place.proto", [])
    id = register("order.proto", [SchemaReference("common/place.proto", "common/place.proto", 1)])
    # The first message within the second.
    record = b"\0" + id.to_bytes(4) + bytes([4, 2, 0]) + Order.Line(sku="tea").SerializeToString()
    job.write("dump", bytes([len(record)]) + record)
    job.reads("sku STRING", in_file("dump", "protobuf-confluent") | registry.format("protobuf-confluent"))
    assert job.run().values() == [("tea",)]


def test_a_registry_that_is_down_is_waited_for_and_wrong_credentials_are_not(job, kafka, registry):
    topic = kafka.topic()
    topic.send(confluent_protobuf(registry, topic, Event)(id=1))
    options = topic.options | registry.format("protobuf-confluent")
    job.reads("id BIGINT", options | {"protobuf-confluent.basic-auth.user-info": "ann:hunter2"})
    job.fails("refused the credentials")
    assert "hunter2" not in job.log
    with registry.stalled():
        job.reads("id BIGINT", options).start()
        job.runs_until_it_says("waiting for the schema registry")
    job.runs_until(job.rows)
    assert (job.values(), job.rejected()) == ([(1,)], [])


@pytest.mark.parametrize("format", ["protobuf", "protobuf-confluent"])
def test_what_is_written_is_what_was_read(job, kafka, registry, format):
    topic, sent = kafka.topic(), [message(Order, **FULL | {"wait": None, "extra": None}), Order(id=2)]
    job.write("orders.pb", delimited(sent))
    options = {"format": format, f"{format}.schema": SCHEMAS / "order.proto", f"{format}.message": "Order"}
    options |= registry.format(format) if format != "protobuf" else {}
    columns = ", ".join(name for name in FULL if name not in ["wait", "extra"])
    job.define(table("t", "", ORDERS), f"{table('result', '', topic.options | options)} AS SELECT {columns} FROM t")
    job.run()
    confluent, context = ProtobufDeserializer(Order), SerializationContext(topic.name, "value")
    read = Order.FromString if format == "protobuf" else lambda value: confluent(value, context)
    assert [read(record.value()) for record in topic.committed()] == sent


def test_a_schema_made_from_the_columns_is_registered(job, kafka, registry):
    topic = kafka.topic()
    job.write("orders.pb", delimited([message(Order, **FULL), Order()]))
    options = topic.options | registry.format("protobuf-confluent")
    job.define(table("t", "", ORDERS), f"{table('sent', '', options)} AS SELECT * FROM t")
    job.command("run", "job.sql", "--state", "writer")
    assert list(registry.subjects) == [f"{topic.name}-value"]
    assert job.reads("", options).run().rows() == [EMPTY_ROW, FULL_ROW]
