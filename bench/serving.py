"""Measures how long scores and lookups take while a job reads a steady stream from a real Kafka broker.

Requests are sent on a schedule, whether or not earlier ones have been answered, and each is timed from when it was due.
So a pause counts against every request that falls into it, also where it is this program that was not given a core.
"""

import argparse
import itertools
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from generate import PARTITIONS, hot_keys, money, uneven_keys
from live import FROM_START, command, kafka
from workloads import DDL, QUERIES, kafka_topic, parquet_folder, with_clause

TARGET_P99_MS = 5
CARDS, MERCHANTS = 200_000, 20_000
DISORDER_MS = [0, 3, 20, 150, 900]
CONNECTIONS = 64
WARM_UP_S = 15
ROWS_READ = re.compile(rb"samestream_rows_in_total\S* (\d+)")


def payments(count: int, skewed: bool) -> list[tuple[str, bytes]]:
    """Each one's card, and its JSON from the field after its time."""
    rng = np.random.default_rng(1)
    cards, merchants = uneven_keys(rng, count, CARDS), (hot_keys if skewed else uneven_keys)(rng, count, MERCHANTS)
    statuses = np.where(rng.random(count) < 0.08, "declined", "approved")
    text = '"payment_id":{},"card_id":"c_{}","merchant_id":{},"amount":{},"status":"{}"}}'
    rows = zip(range(count), cards, merchants, money(rng, count), statuses, strict=True)
    return [(f"c_{row[1]}", text.format(*row).encode()) for row in rows]


def head(now: float, earlier_ms: int = 0) -> bytes:
    return b'{"ts":%d,' % (1000 * now - earlier_ms)


def pay_steadily(address: str, topic: str, rate: int, skewed: bool) -> None:
    producer = Producer(
        {"bootstrap.servers": address, "linger.ms": 5, "queue.buffering.max.messages": 0, "log_level": 3}
    )
    tails = itertools.cycle([tail for _, tail in payments(1_000_000, skewed)])
    started, sent = time.time(), 0
    while True:
        now = time.time()
        heads = itertools.cycle([head(now, earlier_ms) for earlier_ms in DISORDER_MS])
        due = int((now - started) * rate)
        for number in range(sent, due):
            producer.produce(topic, next(heads) + next(tails), partition=number % PARTITIONS)
        sent = due
        producer.poll(0)
        time.sleep(0.005)


def is_whole(response: bytes) -> bool:
    headers, _, body = response.partition(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", headers)
    return length is not None and len(body) == int(length[1])


def rows_read(address: tuple[str, int]) -> int:
    with socket.create_connection(address) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return sum(map(int, ROWS_READ.findall(connection.makefile("rb").read())))


def ask(
    address: tuple[str, int], request: Callable[[], bytes], rate: int, seconds: float
) -> tuple[list[float], Counter[int]]:
    """Each request's milliseconds, and how many got each status."""
    idle = [socket.create_connection(address) for _ in range(CONNECTIONS)]
    started = time.perf_counter()
    schedule = deque(started + number / rate for number in range(int(rate * seconds)))
    busy: dict[socket.socket, tuple[float, bytes]] = {}
    delays, statuses = [], Counter[int]()
    while schedule or busy:
        while schedule and idle and schedule[0] <= time.perf_counter():
            connection = idle.pop()
            connection.sendall(request())
            busy[connection] = (schedule.popleft(), b"")
        wait = max(0.0, schedule[0] - time.perf_counter()) if schedule and idle else None
        for connection in select.select(busy, [], [], wait)[0]:
            due, response = busy.pop(connection)
            response += connection.recv(1 << 16) or sys.exit("the job closed a connection")
            if is_whole(response):
                delays.append(1000 * (time.perf_counter() - due))
                statuses[int(response[9:12])] += 1
                idle.append(connection)
            else:
                busy[connection] = (due, response)
    for connection in idle:
        connection.close()
    return delays, statuses


def measure(address: tuple[str, int], options: argparse.Namespace) -> bool:
    events = itertools.cycle(payments(1_000_000, options.skewed)[::7])

    def score() -> bytes:
        event = head(time.time()) + next(events)[1]
        return b"POST /v1/score/features HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (
            len(event),
            event,
        )

    def lookup() -> bytes:
        return f"GET /v1/features/latest/{next(events)[0]} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()

    ask(address, score, options.requests, WARM_UP_S)
    met = True
    for request, answered in [(score, {200}), (lookup, {200, 404})]:
        rows, began = rows_read(address), time.time()
        delays, statuses = ask(address, request, options.requests, options.seconds)
        flow = (rows_read(address) - rows) / (time.time() - began)
        median, p99, p999, most = np.percentile(delays, [50, 99, 99.9, 100], method="higher")
        print(
            f"{request.__name__:7}median {median:.2f} ms, p99 {p99:.2f}, p99.9 {p999:.1f}, longest {most:.0f}; "
            f"{options.requests} requests/s beside {flow:,.0f} events/s; statuses {dict(statuses)}",
            flush=True,
        )
        met &= p99 < TARGET_P99_MS and flow > 0.97 * options.events and set(statuses) <= answered
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bin", required=True, help="the samestream binary")
    parser.add_argument("--events", type=int, default=50_000, help="a second")
    parser.add_argument("--requests", type=int, default=2000, help="a second")
    parser.add_argument("--seconds", type=float, default=45, help="for each kind of request")
    parser.add_argument("--skewed", action="store_true", help="give one merchant a tenth of all payments")
    options = parser.parse_args()
    with kafka() as broker, tempfile.TemporaryDirectory() as scratch:
        topic, folder = broker.new_topic(), Path(scratch)
        source = kafka_topic(broker.address, topic) | FROM_START | {"timestamp-unit": "ms"}
        features = f"CREATE TABLE features {with_clause(parquet_folder(folder / 'features'))} AS SELECT * FROM scored"
        sql = f"{DDL['payments']} {with_clause(source)};\n{(QUERIES / 'serving.sql').read_text()}\n{features}"
        payer = get_context("spawn").Process(
            target=pay_steadily, args=(broker.address, topic, options.events, options.skewed), daemon=True
        )
        payer.start()
        arguments = [*command("samestream", sql, folder, options.bin), "--listen", "0"]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as job:
            try:
                said = job.stderr.readline() if job.stderr else ""
                port = re.search(r"listening on http://127.0.0.1:(\d+)", said) or sys.exit(said)
                met = measure(("127.0.0.1", int(port[1])), options)
            finally:
                job.kill()
                payer.kill()
    print(f"the target, p99 under {TARGET_P99_MS} ms, is {'met' if met else 'MISSED'}")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
