"""Past each stated limit the answer is an error that names it."""

import gzip
import json

import pytest

from job import in_file
from serialisers import SCHEMAS, avro_file, avro_record

MIB = 1 << 20
EVENTS = {"schema": SCHEMAS / "event.proto"}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def sized(record):
    return varint(len(record)) + record


@pytest.mark.parametrize("length", [17 * MIB, 2**62])
def test_a_protobuf_record_over_16_mib(job, length):
    job.write("in.pb", varint(length) + bytes(17 * MIB))
    job.reads("id BIGINT", in_file("in.pb", "protobuf", **EVENTS)).fails("longer than 16 MiB")


def test_a_json_record_over_16_mib(job):
    job.write("in.jsonl", '{"id": 1}\n' + json.dumps({"id": 2, "pad": "x" * 17 * MIB}) + '\n{"id": 3}\n')
    job.reads("id BIGINT", in_file("in.jsonl", "json")).fails("longer than 16 MiB")


def test_deep_nesting_in_an_unread_field_is_passed_over(job):
    job.write("in.jsonl", '{"deep": ' + "[" * MIB + "]" * MIB + ', "id": 1}')
    assert job.reads("id BIGINT", in_file("in.jsonl", "json")).run().values() == [(1,)]
    job.write("in.pb", sized(b"\x1b" * MIB + b"\x1c" * MIB + b"\x08\x02"))
    job.reads("id BIGINT", in_file("in.pb", "protobuf", **EVENTS))
    assert job.command("replay", "job.sql", "--format", "json").lines("job.replay/result") == [{"id": 2}]


def test_a_deep_protobuf_struct_is_set_aside(job):
    value = b""
    for _ in range(1000):
        value = b"\x32" + sized(b"\x0a" + sized(value))
    job.write("in.pb", sized(b"") + sized(b"\x62" + sized(b"\x0a" + sized(b"\x12" + sized(value)))))
    job.reads("extra STRING", in_file("in.pb", "protobuf", schema=SCHEMAS / "order.proto", message="Order"))
    assert job.run().values() == [(None,)] and "nested over 100" in job.reasons()[0]


def test_a_deep_protobuf_schema(job):
    job.write("in.pb", b"\0")
    job.write("deep.proto", 'syntax = "proto3";' + "message A {" * 50_000 + "}" * 50_000)
    job.reads("id BIGINT", in_file("in.pb", "protobuf", schema="deep.proto")).fails("nested over 100 deep")


def test_an_avro_schema_that_holds_itself(job):
    job.write("in.avro", avro_file(avro_record("Node", id="long", next=["null", "Node"]), [{"id": 1, "next": None}]))
    job.reads("id BIGINT", in_file("in.avro", "avro")).fails("holds itself")


def test_an_avro_block_that_unpacks_to_over_64_mib(job):
    job.write("in.avro", avro_file(avro_record("Big", pad="bytes"), [{"pad": bytes(65 * MIB)}], codec="deflate"))
    job.reads("pad STRING", in_file("in.avro", "avro")).fails("unpacks to over 64 MiB")


def test_a_gzip_bomb(job):
    job.write("in.jsonl.gz", gzip.compress(b" " * MIB + b"\n") * 4096)
    job.reads("id BIGINT", in_file("in.jsonl.gz", "json")).fails("decompression bomb")


def test_sql_that_is_too_long_or_too_deep(job):
    job.reads("id BIGINT", in_file("in", "json"), "SELECT 1" + " " * MIB).fails("1 MiB", status=2)
    job.reads("id " + "ARRAY<" * 40 + "INT" + ">" * 40, in_file("in", "json")).fails("at most 32 deep", status=2)
