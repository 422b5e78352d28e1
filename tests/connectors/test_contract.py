"""What every connector promises, tried on routes that have each as a source and as a sink."""

import time
from contextlib import ExitStack

import pytest

import ends
from job import table

ROUTES = [
    (ends.SecureKafka, ends.SecureKafka),
    (ends.ProtobufKafka, ends.Folder),
    (ends.AvroKafka, ends.RedisHashes),
    (ends.Debezium, ends.UpsertKafka),
    (ends.UpsertKafka, ends.RedisHashes),
    (ends.UpsertKafka, ends.Served),
    (ends.WatchedFolder, ends.ProtobufKafka),
    (ends.WatchedBucket, ends.Bucket),
]
# Longer than the two seconds after which a question to Kafka is given up.
STALL_SECONDS = 2.2


class Route:
    def __init__(self, source, sink):
        self.source, self.sink, self.sent = source, sink, []

    def send(self, count, bad=0):
        rows = [{"id": id, "name": f"né {id}"} for id in range(len(self.sent), len(self.sent) + count)]
        self.source.send(rows[: count // 2] + [None] * bad + rows[count // 2 :])
        self.sent += rows

    def arrived(self):
        return sorted(self.sink.rows(), key=lambda row: row["id"])

    def is_through(self):
        return len(self.sink.rows()) >= len(self.sent)


@pytest.fixture(params=ROUTES, ids=lambda route: " to ".join(end.__name__ for end in route))
def route(request, job):
    source, sink = (end(request.getfixturevalue) for end in request.param)
    job.define(
        table("t", ", ".join(filter(None, ["id BIGINT, name STRING", source.key])), source.options),
        f"{table('result', sink.key, sink.options)} AS SELECT * FROM t",
    )
    return Route(source, sink)


def test_resume(job, route):
    route.send(100)
    job.run("caught-up")
    assert route.arrived() == route.sent
    job.start()
    route.send(100)
    job.runs_until(route.is_through)
    route.send(100)
    job.kill()
    route.send(100)
    job.run("caught-up")
    assert route.arrived() == route.sent


def test_repeated_commit(job, route):
    """The job dies once the sink shows its rows, so recovery comes to commit the same rows again."""
    route.send(100)
    job.start("1h" if route.sink.shows_at_once else "50ms")
    job.runs_until(route.is_through)
    job.kill()
    job.run("caught-up")
    assert route.arrived() == route.sent


def test_bad_record(job, route):
    route.send(20, bad=1)
    job.run("caught-up")
    route.send(20)
    job.run("caught-up")
    assert route.arrived() == route.sent
    (rejected,) = job.rejected()
    assert rejected["table"] == "t" and rejected["position"] and rejected["reason"] and rejected["payload"]


def test_slow_peer(job, route):
    route.send(50)
    job.start()
    job.runs_until(route.is_through)
    route.send(200)
    with ExitStack() as stalls:
        for peer in {*route.source.peers, *route.sink.peers}:
            stalls.enter_context(peer.stalled())
        time.sleep(STALL_SECONDS)
    route.send(50)
    job.runs_until(route.is_through)
    assert (route.arrived(), job.rejected()) == (route.sent, [])
