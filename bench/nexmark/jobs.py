"""The queries as whole jobs, which read the same topics and files whatever engine runs them."""

import re
import uuid
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from generate import PARTITIONS
from workloads import Options, kafka_topic, parquet_folder, with_clause

SQL = Path(__file__).parent / "sql"
NAMES = [f"q{number}" for number in range(23)]
DDL = {match[1]: match[0] for match in re.finditer(r"CREATE TABLE (\w+) [^;]*", (SQL / "tables.sql").read_text())}
# The events that each table on Kafka reads.
TOPICS = {"person": "person", "auction": "auction", "bid": "bid", "logged_bid": "bid"}
PARTITIONED_BY = {"q10": ["dt", "hm"]}


@dataclass(frozen=True)
class Job:
    name: str

    def query(self, engine: str) -> str:
        """The engine's own wording where it needs one, else samestream's."""
        own = SQL / f"{self.name}.{engine}.sql"
        return (own if own.exists() else SQL / f"{self.name}.sql").read_text()

    @property
    def tables(self) -> list[str]:
        read = re.findall(r"(?:FROM|JOIN|TABLE) (\w+)", self.query("samestream"))
        return [table for table in DDL if table in read]

    def sql(self, engine: str, sources: dict[str, Options], sink: Options) -> str:
        """A whole job file, with these connector options. Its sink is named `features`."""
        tables = [f"{DDL[table]} {with_clause(sources[table])}" for table in self.tables]
        columns = PARTITIONED_BY.get(self.name) if sink["connector"] == "filesystem" else None
        partitioning = f"PARTITIONED BY ({', '.join(columns)}) " if columns else ""
        result = f"CREATE TABLE features {partitioning}{with_clause(sink)} AS\n{self.query(engine)}"
        return ";\n\n".join([*tables, result])


def sources(data: Path, address: str, prefix: str) -> dict[str, Options]:
    from_start = {"scan.startup.mode": "earliest-offset"}
    topics = {table: kafka_topic(address, prefix + events) | from_start for table, events in TOPICS.items()}
    return topics | {"side_input": parquet_folder(data / "side_input")}


def load(data: Path, address: str) -> dict[str, Options]:
    """Sends generated events to new topics, as JSON, and gives the options of every table."""
    prefix, admin = f"nexmark-{uuid.uuid4().hex}-", AdminClient({"bootstrap.servers": address})
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "linger.ms": 50, "log_level": 3})
    for events in set(TOPICS.values()):
        # The timestamps are old, and the broker must not take them for expired.
        topic = NewTopic(prefix + events, PARTITIONS, config={"retention.ms": "-1"})
        admin.create_topics([topic])[topic.topic].result()
        for partition in range(PARTITIONS):
            for rows in pl.read_parquet(data / events / f"{partition}.parquet").iter_slices(40_000):
                lines = rows.drop("logged_at").write_ndjson().splitlines()
                for line, logged_ms in zip(lines, rows["logged_at"].cast(pl.Int64), strict=True):
                    producer.produce(topic.topic, line, partition=partition, timestamp=logged_ms)
                producer.flush()
    return sources(data, address, prefix)
