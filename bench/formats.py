"""Times the decoding of the same events from JSON, Protobuf and Avro files, on one thread."""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import fastavro
from google.protobuf import descriptor_pb2, message_factory, proto

FIELDS = {
    "payment_id": ("BIGINT", "int64", "long"),
    "card_id": ("STRING", "string", "string"),
    "merchant_id": ("STRING", "string", "string"),
    "country": ("STRING", "string", "string"),
    "amount": ("DOUBLE", "double", "double"),
    "approved": ("BOOLEAN", "bool", "boolean"),
    "ts": ("TIMESTAMP(3)", "int64", "long"),
}
# The file is read this many times, under as many names.
COPIES = 20


def write_files(folder: Path, count: int) -> None:
    chance = random.Random(1)
    events: list[dict[str, Any]] = [
        {
            "payment_id": number,
            "card_id": f"card-{chance.randrange(10**6)}",
            "merchant_id": f"merchant-{chance.randrange(10**5)}",
            "country": chance.choice(["DE", "FR", "US"]),
            "amount": chance.randrange(10**5) / 100,
            "approved": chance.random() < 0.9,
            "ts": 1_750_000_000_000 + number,
        }
        for number in range(count)
    ]
    (folder / "json").write_text("".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events))

    body = " ".join(f"{types[1]} {name} = {number};" for number, (name, types) in enumerate(FIELDS.items(), 1))
    (folder / "payment.proto").write_text(f'syntax = "proto3"; message Payment {{ {body} }}')
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", "-oset", "payment.proto"], cwd=folder, check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString((folder / "set").read_bytes()).file
    payment = message_factory.GetMessages(files)["Payment"]
    with open(folder / "protobuf", "wb") as out:
        for event in events:
            proto.serialize_length_prefixed(payment(**event), out)

    fields = [{"name": name, "type": types[2]} for name, types in FIELDS.items()]
    with open(folder / "avro", "wb") as out:
        fastavro.writer(out, {"type": "record", "name": "Payment", "fields": fields}, events)


def cpu_seconds(binary: Path, folder: Path, format: str) -> float:
    columns = ", ".join(f"{name} {types[0]}" for name, types in FIELDS.items())
    (folder / "job.sql").write_text(f"""
        CREATE TABLE payments ({columns}) WITH ('connector' = 'filesystem', 'path' = '{format}-*',
          'format' = '{format}', 'protobuf.schema' = 'payment.proto', 'timestamp-unit' = 'ms');
        CREATE TABLE nothing WITH ('connector' = 'blackhole') AS SELECT * FROM payments;""")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as state:
        command = [str(binary), "run", "job.sql", "--threads", "1", "--state", state]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--events", type=int, default=5_000_000)
    arguments = parser.parse_args()
    each = arguments.events // COPIES
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, each)
        for format in ["json", "protobuf", "avro"]:
            for copy in range(COPIES):
                (folder / f"{format}-{copy}").hardlink_to(folder / format)
            seconds = statistics.median(cpu_seconds(arguments.bin.resolve(), folder, format) for _ in range(5))
            size = (folder / format).stat().st_size / each
            print(f"{format:9} {size:4.0f} bytes and {seconds / each / COPIES * 1e9:4.0f} ns of CPU an event")


if __name__ == "__main__":
    main()
