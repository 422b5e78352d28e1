"""Runs examples: makes each one's data, replays its job, and checks the results with DuckDB.

Given a Kafka broker, it also runs the job live, and checks that both give the same rows, bit for bit.
The data and results stay in examples/NAME/work.
"""

import argparse
import csv
import importlib
import json
import math
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable
from contextlib import chdir
from datetime import timedelta
from pathlib import Path
from random import Random
from typing import Any

import duckdb
import pyarrow.parquet as pq
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from common import Files, Row

EXAMPLES = Path(__file__).resolve().parent
NAMES = sorted(generator.parent.name for generator in EXAMPLES.glob("*/generate.py"))
PARTITIONS = 3
# Less than any job's watermark delay, so no row is late.
DISORDER = timedelta(seconds=4)
KAFKA_TIMEOUT_S = 60
JOB_TIMEOUT_S = 600
SHOWN_ROWS = 5


class Failure(Exception):
    pass


def json_line(row: Row) -> str:
    return json.dumps(row, default=str) + "\n"


def write(files: Files) -> None:
    for name, rows in files.items():
        with open(name, "w", newline="") as file:
            if name.endswith(".csv"):
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(rows)
            else:
                file.writelines(map(json_line, rows))


def publish(address: str, topic: str, rows: list[Row], random: Random) -> None:
    """Sends the rows to a new topic, in any partition and only roughly in order of time."""
    admin = AdminClient({"bootstrap.servers": address, "log_level": 2})
    try:
        admin.create_topics([NewTopic(topic, PARTITIONS)], request_timeout=KAFKA_TIMEOUT_S)[topic].result()
    except KafkaException as error:
        raise Failure(f"could not create a topic at {address}: {error}") from error
    errors = []

    def delivered(error: KafkaError | None, _message: Message) -> None:
        if error:
            errors.append(error)

    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "linger.ms": 50, "log_level": 2})
    for row in sorted(rows, key=lambda row: row["ts"].timestamp() + random.random() * DISORDER.total_seconds()):
        producer.produce(topic, json_line(row).encode(), partition=random.randrange(PARTITIONS), on_delivery=delivered)
    if producer.flush(KAFKA_TIMEOUT_S) or errors:
        raise Failure(f"not every row reached {address}: {errors[0] if errors else 'timed out'}")


def samestream(binary: Path, *arguments: str) -> None:
    print("$ samestream", *arguments, flush=True)
    try:
        status = subprocess.run([binary, *arguments], timeout=JOB_TIMEOUT_S, check=False).returncode
    except subprocess.TimeoutExpired as error:
        raise Failure(f"samestream did not end in {JOB_TIMEOUT_S} s") from error
    if status:
        raise Failure(f"samestream ended with status {status}")


def read_results(folder: Path) -> dict[str, list[Row]]:
    """Rows that were set aside are no result, but no example should have any."""
    if any(Path().glob("*/_rejected/*.jsonl")):
        raise Failure("rows were set aside")
    return {sink.name: pq.read_table(sink).to_pylist() for sink in sorted(folder.glob("[a-z]*/"))}


def identical(left: Any, right: Any) -> bool:
    """A float's repr tells it from every other."""
    return repr(left) == repr(right)


def close(left: Any, right: Any) -> bool:
    """DuckDB rounds at every addition, and samestream only once."""
    if None not in (left, right) and float in (type(left), type(right)):
        return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-9)
    return bool(left == right)


def compare(claim: str, left: list[Row], right: list[Row], same: Callable[[Any, Any], bool]) -> None:
    """Every result starts with the columns that identify a row, so sorting pairs them up."""

    def order(row: Row) -> list[tuple[bool, Any]]:
        return [(value is None, value) for value in row.values()]

    if not left or len(left) != len(right):
        raise Failure(f"{claim}: {len(left):,} rows against {len(right):,}")
    for ours, theirs in zip(sorted(left, key=order), sorted(right, key=order), strict=True):
        if list(ours) != list(theirs) or not all(map(same, ours.values(), theirs.values())):
            raise Failure(f"{claim}:\n  {ours}\n  {theirs}")
    print(f"ok: {claim} ({len(left):,} rows)")


def check(files: Files, results: dict[str, list[Row]]) -> None:
    """check.sql makes a view `expected_SINK` of each sink, and each SELECT in it is a claim that must be true."""
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'UTC'")
        for name in files:
            db.execute(f"CREATE TABLE {Path(name).stem} AS FROM '{name}'")
        for sink in results:
            db.execute(f"CREATE TABLE {sink} AS FROM 'replay/{sink}/*.parquet'")
            print(f"\n{sink}")
            db.sql(f"FROM {sink} ORDER BY ALL LIMIT {SHOWN_ROWS}").show(max_width=160)
        for statement in db.extract_statements(Path("../check.sql").read_text()):
            db.execute(statement)
            if statement.type == duckdb.StatementType.SELECT:
                claim = db.description[0][0]
                if db.fetchall() != [(True,)]:
                    raise Failure(f"it is not true that {claim}")
                print(f"ok: {claim}")
        for sink, rows in results.items():
            expected = db.sql(f"FROM expected_{sink}").to_arrow_table().to_pylist()
            compare(f"{sink} agrees with DuckDB", rows, expected, close)


def run(name: str, binary: Path, kafka: str | None, seed: int) -> None:
    random = Random(seed)
    files: Files = importlib.import_module(f"{name}.generate").generate(random)
    write(files)
    streams = {Path(file).stem: rows for file, rows in files.items() if file.endswith(".jsonl")}
    inputs = [word for table in streams for word in ("--input", f"{table}={table}.jsonl")]
    samestream(binary, "replay", "../job.sql", *inputs, "--out", "replay")
    replayed = read_results(Path("replay"))
    check(files, replayed)
    if kafka:
        prefix = f"example-{uuid.uuid4().hex[:8]}"
        for table, rows in streams.items():
            publish(kafka, f"{prefix}.{table}", rows, random)
        variables = ["--var", f"KAFKA={kafka}", "--var", f"PREFIX={prefix}"]
        samestream(binary, "run", "../job.sql", "--until", "caught-up", *variables)
        early = read_results(Path("live"))
        if waiting := [sink for sink in replayed if not early.get(sink)]:
            raise Failure(f"{waiting[0]} has no rows before its input ends")
        samestream(binary, "run", "../job.sql", "--until", "drained", *variables)
        live = read_results(Path("live"))
        for sink, rows in replayed.items():
            compare(f"{sink} is identical live and replayed", live.get(sink, []), rows, identical)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} [default: all]")
    parser.add_argument("--bin", required=True, type=Path, metavar="PATH", help="the samestream binary")
    parser.add_argument("--kafka", metavar="ADDRESS", help="a broker, as from `scripts/kafka start`")
    parser.add_argument("--seed", type=int, default=1, help="of the generated data")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no example {min(unknown)}: choose from {', '.join(NAMES)}")
    if not options.bin.is_file():
        parser.error(f"no binary at {options.bin}: `make build` makes one")

    binary, failed = options.bin.resolve(), []
    for name in options.names or NAMES:
        work = EXAMPLES / name / "work"
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        print(f"\n== {name}, in {work}")
        try:
            with chdir(work):
                run(name, binary, options.kafka, options.seed)
        except Failure as failure:
            print(f"FAILED: {failure}")
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
