"""Every connector as one end of a job that copies rows of an id and a name.

A source can `send` rows, with `None` for a record that cannot be read. A sink can show its `rows`.
"""

import json
import os
import subprocess
from contextlib import contextmanager

from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import SerializationContext
from pyarrow.fs import FileSelector

from job import LISTEN, in_file, json_lines, out_files
from serialisers import avro_record, confluent_avro, confluent_protobuf, message_class
from servers import Server, unique

Event = message_class("event.proto", "Event")
KEY = "PRIMARY KEY (id) NOT ENFORCED"
UPSERT = {"connector": "upsert-kafka", "key.format": "json"}
WATCHED = {"source.monitor-interval": "50 ms"}


def json_record(row):
    return json.dumps(row or {"id": "one"})


class End:
    columns, key, peers = "id BIGINT, name STRING", "", ()
    # Of a source: whether a crash loses none of its rows, whether it has a present end, and whether it makes its own.
    rereads, catches_up, generates = True, True, False
    # Of a sink: whether it does not wait for a checkpoint, and whether a crash may repeat rows.
    shows_at_once, repeats = False, False

    def close(self):
        pass


class KafkaEnd(End):
    shows_at_once = True

    def __init__(self, fixture):
        self.topic, self.peers = fixture("kafka").topic(2), [fixture("kafka")]
        self.options = self.topic.options

    def send(self, rows):
        self.topic.send(
            *({"key": json.dumps({"id": row["id"] if row else -1}), "value": self.write(row)} for row in rows)
        )

    def rows(self):
        return [self.read(record.value()) for record in self.topic.committed()]

    write, read = staticmethod(json_record), staticmethod(json.loads)


class SecureKafka(KafkaEnd):
    def __init__(self, fixture):
        super().__init__(fixture)
        self.options |= fixture("kafka").secure()


class UpsertKafka(KafkaEnd):
    key = KEY

    def __init__(self, fixture):
        super().__init__(fixture)
        self.options |= UPSERT

    def write(self, row):
        return json.dumps(row) if row else "{"


class Debezium(KafkaEnd):
    key = KEY

    def __init__(self, fixture):
        super().__init__(fixture)
        self.options |= {"format": "debezium-json"}

    def write(self, row):
        return json.dumps({"op": "c", "after": row})


class ProtobufKafka(KafkaEnd):
    def __init__(self, fixture):
        super().__init__(fixture)
        self.options |= fixture("registry").format("protobuf-confluent")
        self.serialize = confluent_protobuf(fixture("registry"), self.topic, Event)

    def write(self, row):
        return self.serialize(**row) if row else self.serialize(name="cut off")[:-1]

    def read(self, value):
        event = ProtobufDeserializer(Event)(value, SerializationContext(self.topic.name, "value"))
        return {"id": event.id, "name": event.name}


class AvroKafka(KafkaEnd):
    def __init__(self, fixture):
        super().__init__(fixture)
        self.options |= fixture("registry").format("avro-confluent")
        self.serialize = confluent_avro(fixture("registry"), self.topic, avro_record("Event", id="long", name="string"))

    def write(self, row):
        return self.serialize(**row) if row else self.serialize(id=0, name="cut off")[:-1]


class Folder(End):
    def __init__(self, fixture):
        self.job, self.path = fixture("job"), unique("folder")
        self.options = out_files(self.path)

    def rows(self):
        return self.job.lines(self.path)


class WatchedFolder(Folder):
    def __init__(self, fixture):
        super().__init__(fixture)
        self.options = in_file(self.options["path"], "json") | WATCHED

    def send(self, rows):
        self.job.write(f"{self.path}/{unique('part')}.jsonl", "\n".join(map(json_record, rows)))


class Bucket(End):
    def __init__(self, fixture):
        self.files, self.path, self.peers = fixture("s3").files, unique("test/prefix"), [fixture("s3")]
        self.options = out_files(f"s3://{self.path}")
        fixture("job").environment |= fixture("s3").variables

    def rows(self):
        listed = self.files.get_file_info(FileSelector(self.path, allow_not_found=True))
        shown = [file for file in listed if file.is_file and not file.base_name.startswith((".", "_"))]
        return json_lines(self.files.open_input_stream(file.path).read().decode() for file in shown)


class WatchedBucket(Bucket):
    def __init__(self, fixture):
        super().__init__(fixture)
        self.options = in_file(self.options["path"], "json") | WATCHED

    def send(self, rows):
        with self.files.open_output_stream(f"{self.path}/{unique('part')}.jsonl") as file:
            file.write("\n".join(map(json_record, rows)).encode())


class RedisHashes(End):
    key, shows_at_once = KEY, True

    def __init__(self, fixture):
        self.client, self.prefix, self.peers = fixture("redis").client, f"{unique('rows')}:", [fixture("redis")]
        self.options = {"connector": "redis", "url": f"redis+unix://{fixture('redis').socket}"}
        self.options["key-prefix"] = self.prefix

    def rows(self):
        return [row | {"id": int(row["id"])} for row in map(self.client.hgetall, self.client.keys(f"{self.prefix}*"))]


class Served(End):
    """Its rows are in the job's state, so a job that is not running is started to show them."""

    key, shows_at_once = KEY, True

    def __init__(self, fixture):
        self.job, self.options = fixture("job"), {"connector": "serve"}
        self.job.flags = LISTEN

    def rows(self):
        if self.job.is_running():
            return self.look_up() or []
        self.job.start("1h")
        self.job.runs_until(lambda: self.look_up() is not None)
        rows = self.look_up()
        self.job.kill()
        return rows

    def look_up(self):
        self.job.runs_until_it_says("listening on")
        status, text = self.job.request("POST", "v1/features/result", json.dumps({"keys": list(range(1000))}))
        return None if status == 503 else [each["row"] for each in json.loads(text)["rows"] if each]


class Stdin(End):
    """One pipe feeds each of the job's processes in turn."""

    rereads, catches_up = False, False

    def __init__(self, fixture):
        self.options, self.peers, self.begun = {"connector": "stdin", "format": "json"}, [self], 0
        self.pipe = os.pipe()
        fixture("job").pipes["stdin"] = self.pipe[0]

    def send(self, rows):
        os.write(self.pipe[1], "".join(f"{json_record(row)}\n" for row in rows).encode()[self.begun :])
        self.begun = 0

    @contextmanager
    def stalled(self):
        """In the middle of a record."""
        self.begun = os.write(self.pipe[1], b'{"id"')
        yield

    def close(self):
        for end in self.pipe:
            os.close(end)


class Datagen(End):
    columns, catches_up, generates = "id BIGINT, name AS 'né ' || CAST(id AS STRING)", False, True

    def __init__(self, _):
        self.options = {"connector": "datagen", "rows-per-second": 2000, "fields.id.kind": "sequence"}

    def send(self, rows):
        assert None not in rows


class Print(End, Server):
    """`cat` reads what each of the job's processes prints."""

    shows_at_once, repeats = True, True

    def __init__(self, fixture):
        self.options, self.peers, self.file = {"connector": "print"}, [self], fixture("job").folder / "printed"
        with open(self.file, "w") as file:
            self.reader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
        self.pid, fixture("job").pipes["stdout"] = self.reader.pid, self.reader.stdin

    def rows(self):
        whole_lines, _, _ = self.file.read_bytes().rpartition(b"\n")
        return json_lines([whole_lines.decode()])

    def close(self):
        self.reader.kill()
        self.reader.communicate()


class Blackhole(End):
    def __init__(self, fixture):
        self.options, self.job = {"connector": "blackhole"}, fixture("job")

    def rows(self):
        return self.job.verified() if any(self.job.folder.glob("archive/*/*.parquet")) else []
