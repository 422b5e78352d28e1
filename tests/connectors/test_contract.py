"""What every connector promises, tried on routes that have each as a source and as a sink."""

import time
from contextlib import ExitStack, closing
from itertools import groupby

import pytest

import ends
from job import table, wait_until

ROUTES = [
    (ends.SecureKafka, ends.SecureKafka),
    (ends.ProtobufKafka, ends.Folder),
    (ends.AvroKafka, ends.RedisHashes),
    (ends.Debezium, ends.UpsertKafka),
    (ends.UpsertKafka, ends.RedisHashes),
    (ends.UpsertKafka, ends.Served),
    (ends.WatchedFolder, ends.ProtobufKafka),
    (ends.WatchedBucket, ends.Bucket),
    (ends.Stdin, ends.Folder),
    (ends.Datagen, ends.Print),
]
# A slow peer would add nothing on these.
LOCAL_ROUTES = [(ends.Datagen, ends.Folder), (ends.WatchedFolder, ends.Blackhole), (ends.WatchedFolder, ends.Print)]
# Longer than the two seconds after which a question to Kafka is given up.
STALL_SECONDS = 2.2


def rows(ids):
    return [{"id": id, "name": f"né {id}"} for id in ids]


def by_id(row):
    return row["id"]


class Route:
    def __init__(self, job, source, sink):
        self.job, self.source, self.sink, self.sent, self.has_crashed = job, source, sink, 0, False

    def send(self, count, bad=0):
        new = rows(range(self.sent, self.sent + count))
        self.source.send(new[: count // 2] + [None] * bad + new[count // 2 :])
        self.sent += count

    def arrived(self):
        found = sorted(self.sink.rows(), key=by_id)
        return [row for row, _ in groupby(found)] if self.sink.repeats and self.has_crashed else found

    def is_through(self):
        return len(self.arrived()) >= self.sent

    def crash(self):
        self.job.kill()
        self.has_crashed = True

    def catch_up(self):
        if self.source.catches_up:
            self.job.run("caught-up")
            return
        self.job.start()
        self.job.runs_until(self.is_through)
        self.job.stop()

    def check(self):
        """Every row has arrived once."""
        wait_until(self.is_through)
        arrived = self.arrived()
        self.sent = len(arrived) if self.source.generates else self.sent
        assert arrived == rows(range(self.sent))


def on_routes(routes):
    return pytest.mark.parametrize(
        "route", routes, indirect=True, ids=lambda ends: " to ".join(end.__name__ for end in ends)
    )


@pytest.fixture
def route(request, job):
    source, sink = (end(request.getfixturevalue) for end in request.param)
    archive = {"archive": "archive", "archive.rollover-interval": "0s"}
    job.define(
        table("t", ", ".join(filter(None, [source.columns, source.key])), source.options | archive),
        f"{table('result', sink.key, sink.options)} AS SELECT * FROM t",
    )
    with closing(source), closing(sink):
        yield Route(job, source, sink)


@on_routes(ROUTES + LOCAL_ROUTES)
def test_resume(job, route):
    """The archive, too, has every row once."""
    route.send(100)
    route.catch_up()
    route.check()
    job.start()
    route.send(100)
    job.runs_until(route.is_through)
    if route.source.rereads:
        route.send(100)
    route.crash()
    route.send(100)
    route.catch_up()
    route.check()
    if not route.source.generates:
        assert sorted(job.verified(), key=by_id) == rows(range(route.sent))


@on_routes(ROUTES + LOCAL_ROUTES)
def test_repeated_commit(job, route):
    """The job dies once the sink shows its rows, so recovery comes to commit the same rows again."""
    route.send(100)
    job.start("1h" if route.sink.shows_at_once else "50ms")
    job.runs_until(route.is_through)
    route.crash()
    if not route.source.catches_up:
        route.send(len(route.sink.rows()))
    route.catch_up()
    route.check()


@on_routes([(source, sink) for source, sink in ROUTES + LOCAL_ROUTES if not source.generates])
def test_bad_record(job, route):
    route.send(20, bad=1)
    route.catch_up()
    route.send(20)
    route.catch_up()
    route.check()
    (rejected,) = job.rejected()
    assert rejected["table"] == "t" and rejected["position"] and rejected["reason"] and rejected["payload"]
    assert sorted(job.verified(), key=by_id) == rows(range(route.sent))
    (replayed,) = job.lines("job.replay/_rejected")
    assert (replayed["reason"], replayed["payload"]) == (rejected["reason"], rejected["payload"])


@on_routes(ROUTES)
def test_slow_peer(job, route):
    route.send(50)
    job.start()
    job.runs_until(route.is_through)
    # Generated rows must come to more than a pipe holds.
    route.send(5000 if route.source.generates else 200)
    with ExitStack() as stalls:
        for peer in {*route.source.peers, *route.sink.peers}:
            stalls.enter_context(peer.stalled())
        time.sleep(STALL_SECONDS)
    route.send(50)
    job.runs_until(route.is_through)
    route.check()
    assert job.rejected() == []
