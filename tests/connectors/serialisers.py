"""Records as Google's, Confluent's and fastavro's own code writes them."""

import functools
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import fastavro
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, json_format, message_factory, proto

SCHEMAS = Path(__file__).parent / "schemas"


@functools.cache
def descriptor_set(file):
    with tempfile.NamedTemporaryFile() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{SCHEMAS}", "--include_imports"]
        subprocess.run([*protoc, f"-o{out.name}", file], check=True)
        return out.read()


@functools.cache
def message_class(file, name):
    files = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set(file)).file
    return message_factory.GetMessages(files)[name]


def message(kind, /, **fields):
    return json_format.ParseDict(fields, kind())


def delimited(messages):
    out = io.BytesIO()
    for each in messages:
        proto.serialize_length_prefixed(each, out)
    return out.getvalue()


def confluent_protobuf(registry, topic, kind, side="value", headers=None, **settings):
    serializer = ProtobufSerializer(kind, registry.client, {"subject.name.strategy.type": "TOPIC"} | settings)
    return lambda **fields: serializer(message(kind, **fields), SerializationContext(topic.name, side, headers))


def avro_record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def confluent_avro(registry, topic, schema, side="value"):
    schema = json.dumps(schema) if isinstance(schema, dict) else schema
    serializer = AvroSerializer(registry.client, schema, conf={"subject.name.strategy.type": "TOPIC"})
    return lambda **fields: serializer(fields, SerializationContext(topic.name, side))


def avro_file(schema, rows, **settings):
    out = io.BytesIO()
    fastavro.writer(out, schema, rows, **settings)
    return out.getvalue()


def bare_avro(schema, row):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, row)
    return out.getvalue()
