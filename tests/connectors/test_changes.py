"""Debezium and upsert-kafka as tables that change."""

import json
import random
from collections import Counter

import duckdb
import pytest

from job import in_file
from serialisers import avro_record, confluent_avro

COLUMNS = "id BIGINT, plan STRING, PRIMARY KEY (id) NOT ENFORCED"
BY_PLAN = "SELECT plan, COUNT(*) AS n FROM t GROUP BY plan"


def history(count):
    """Changes as (before, after), and the table that they leave."""
    chance, rows, changes = random.Random(5), {}, []
    for _ in range(count):
        id = chance.randrange(40)
        before = rows.pop(id, None)
        if not before or chance.random() < 0.7:
            rows[id] = {"id": id, "plan": chance.choice("abc")}
        changes.append((before, rows.get(id)))
    return changes, [rows[id] for id in sorted(rows)]


def envelope(before, after):
    operation = "u" if before and after else "c" if after else "d"
    return {"before": before, "after": after, "op": operation, "source": {"ts_ms": 1500, "table": "users"}}


def debezium(changes):
    return "".join(json.dumps(envelope(*change)) + "\n" for change in changes)


def by_plan(rows):
    return sorted(Counter(row["plan"] for row in rows).items())


def test_changes_in_files_apply_in_order(job):
    changes, rows = history(600)
    for number in range(3):
        job.write(f"log/{number}.jsonl", debezium(changes[number * 200 :][:200]))
    assert job.reads(COLUMNS, in_file("log", "debezium-json")).run().rows() == rows


@pytest.mark.parametrize("wrapped", [False, True])
def test_debezium_in_kafka_feeds_an_aggregate(job, kafka, wrapped):
    (changes, rows), topic = history(400), kafka.topic(3)

    def send(changes):
        for before, after in changes:
            change, key = envelope(before, after), str((before or after)["id"])
            yield {"key": key, "value": json.dumps({"schema": {}, "payload": change} if wrapped else change)}
            yield from [] if after else [{"key": key}]

    options = {"format": "debezium-json", "debezium-json.schema-include": wrapped}
    job.reads(COLUMNS, topic.send(*send(changes)).options | options, BY_PLAN)
    assert (job.run().values(), job.rejected()) == (by_plan(rows), [])


def test_debezium_in_avro_takes_its_columns_from_the_registry(job, kafka, registry):
    (changes, rows), topic = history(100), kafka.topic()
    row, source = avro_record("Value", id="int", plan="string"), avro_record("Source", ts_ms="long", table="string")
    schema = avro_record("Envelope", before=["null", row], after=["null", "Value"], source=source, op="string")
    write = confluent_avro(registry, topic, schema)
    topic.send(*(write(**envelope(*change)) for change in changes))
    columns = "origin STRING METADATA FROM 'value.source.table', PRIMARY KEY (id) NOT ENFORCED"
    job.reads(columns, topic.options | registry.format("debezium-avro-confluent"))
    assert job.run().rows() == [row | {"origin": "users"} for row in rows]


def test_a_delete_needs_only_its_key_and_other_changes_are_set_aside(job):
    one, two = {"id": 1, "plan": "a", "since": 0}, {"id": 2, "plan": "b", "since": 0}
    changes = debezium([(None, one), (None, two), ({"id": 1}, None), (two, two | {"id": 3}), (None, {"plan": "c"})])
    job.write("log.jsonl", changes + '{"op": "t"}\n{"id": 4}\n')
    columns = f"{COLUMNS}, since TIMESTAMP(3), WATERMARK FOR since AS since"
    job.reads(columns, in_file("log.jsonl", "debezium-json") | {"timestamp-unit": "ms"}, "SELECT id, plan FROM t")
    assert job.run().values() == [(2, "b")]
    reasons = [row["reason"] for row in sorted(job.rejected(), key=lambda row: row["position"])]
    for words, reason in zip(["changes `id`", "`id` is NOT NULL", "truncates", "no `op`"], reasons, strict=True):
        assert words in reason


def test_debezium_dates_are_days_and_its_timestamps_numbers(job):
    job.write("log.jsonl", debezium([(None, {"id": 1, "born": 20209, "seen": 1500000})]))
    columns = "id INT PRIMARY KEY NOT ENFORCED, born DATE, seen TIMESTAMP(6)"
    job.reads(columns, in_file("log.jsonl", "debezium-json") | {"timestamp-unit": "us"})
    assert job.run().values() == [(1, "2025-05-01", "1970-01-01T00:00:01.500")]


def test_upsert_kafka_keeps_each_keys_last_value(job, kafka):
    (changes, rows), topic = history(400), kafka.topic(3)
    for before, after in changes:
        key, value = json.dumps({"id": (before or after)["id"]}), after and json.dumps({"plan": after["plan"]})
        kafka.producer.produce(topic.name, key=key, value=value)
    topic.send('{"plan": "no key"}')
    formats = {"key.format": "json", "value.format": "json", "value.fields-include": "EXCEPT_KEY"}
    job.reads(COLUMNS, topic.options | formats | {"connector": "upsert-kafka"})
    assert (job.run().rows(), len(job.rejected())) == (rows, 1)


def test_a_changing_table_needs_a_key(job):
    job.reads("id BIGINT", in_file("log.jsonl", "debezium-json")).fails("needs PRIMARY KEY", status=2)


def test_a_column_that_no_change_has_is_named(job):
    job.write("log.jsonl", debezium([(None, {"id": 1, "tariff": "a"})]))
    assert "no change had a value for `plan`" in job.reads(COLUMNS, in_file("log.jsonl", "debezium-json")).run().log


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_plain_rows_replay_as_upserts_in_their_order(job, extension):
    rows = "SELECT * FROM (VALUES (1, 'z'), (2, 'a'), (1, 'b'), (2, 'c')) AS rows (id, plan)"
    duckdb.sql(f"COPY ({rows}) TO '{job.folder}/rows.{extension}'")
    options = {"connector": "upsert-kafka", "topic": "t", "properties.bootstrap.servers": "${KAFKA}"}
    job.reads(COLUMNS, options | {"key.format": "json"})
    job.command("replay", "job.sql", "--input", f"t=rows.{extension}", "--format", "json")
    assert sorted(tuple(row.values()) for row in job.lines("job.replay/result")) == [(1, "b"), (2, "c")]
    assert "$" not in job.log
