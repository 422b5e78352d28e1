"""Measures how samestream's cost follows the frame, the rows, the state and the threads."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from replay import Cost, command_for, in_child, prepare, print_heading, print_row, timed
from workloads import DATA_CACHE, DDL, Workload, kafka_topic, parquet_folder, with_clause

BUDGET_MIB = 512
BUDGET = ["--memory", f"{BUDGET_MIB}MiB"]
IDLE_S = 10
RISK = Workload("risk")


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    least: float | None = None
    most: float | None = None

    def report(self) -> bool:
        is_met = (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)
        target = f"at least {self.least}" if self.most is None else f"at most {self.most}"
        print_row([self.what, f"{self.value:.3g}{self.unit}", f"{target}{self.unit} {'met' if is_met else 'missed'}"])
        return is_met


@dataclass(frozen=True)
class Bench:
    options: argparse.Namespace
    scratch: Path

    def data(self, rows: int, shape: str = "parquet") -> Path:
        data: Path = self.options.cache / f"{rows}-{self.options.seed}"
        in_child(prepare, ["payments"], rows, self.options.seed, data, shape)
        return data

    def risk(self, rows: int, *flags: str, shape: str = "parquet") -> list[str]:
        return [
            *command_for("samestream", RISK, self.data(rows, shape), shape, self.scratch / "out", self.options.bin),
            *flags,
        ]

    def query(self, name: str, query: str) -> list[str]:
        source = with_clause(parquet_folder(self.data(self.options.rows) / "parquet" / "payments"))
        job = self.scratch / f"{name}.sql"
        job.write_text(f"{DDL['payments']} {source}; CREATE TABLE features WITH ('connector' = 'blackhole') AS {query}")
        return [self.options.bin, "replay", str(job), "--out", str(self.scratch / "out")]

    def costs(self, *commands: list[str]) -> list[Cost]:
        """The median of each, with the commands taking turns."""

        def afresh(command: list[str]) -> Cost:
            shutil.rmtree(self.scratch / "out", ignore_errors=True)
            return timed(command)

        rounds = [[afresh(command) for command in commands] for _ in range(self.options.runs)]
        return [sorted(runs, key=lambda cost: cost.wall_s)[len(runs) // 2] for runs in zip(*rounds, strict=True)]


def frames(bench: Bench) -> Iterator[Figure]:
    def over(name: str, length: str) -> list[str]:
        calls = "COUNT(*) OVER w AS n, SUM(amount) OVER w AS spend, MAX(amount) OVER w AS most"
        frame = f"PARTITION BY card_id ORDER BY ts RANGE INTERVAL {length} PRECEDING"
        return bench.query(name, f"SELECT payment_id, {calls} FROM payments WINDOW w AS ({frame})")

    short, long = bench.costs(over("short", "'5' MINUTE"), over("long", "'30' DAY"))
    yield Figure("A 30-day frame against a 5-minute one", long.wall_s / short.wall_s, "x", most=1.5)


def rows(bench: Bench) -> Iterator[Figure]:
    few, many = bench.costs(bench.risk(bench.options.rows // 10), bench.risk(bench.options.rows))
    yield Figure("The time for ten times the rows", many.wall_s / few.wall_s, "x", most=12)


def memory(bench: Bench) -> Iterator[Figure]:
    for shape, order in [("parquet", "sorted"), ("shuffled", "shuffled")]:
        (cost,) = bench.costs(bench.risk(bench.options.rows, *BUDGET, shape=shape))
        yield Figure(
            f"Peak memory against a budget of {BUDGET_MIB} MiB, {order}", cost.peak_mib / BUDGET_MIB, "x", most=1.25
        )


def state(bench: Bench) -> Iterator[Figure]:
    """Every row has a key of its own, which `LAG` keeps for good."""
    command = bench.risk(bench.options.rows, shape="all-distinct")
    roomy, tight = bench.costs(command, command + BUDGET)
    what = f"The rate with {bench.options.rows:,} keys in {BUDGET_MIB} MiB, against that in {roomy.peak_mib:.0f} MiB"
    yield Figure(what, roomy.wall_s / tight.wall_s, "x", least=0.25)


def threads(bench: Bench) -> Iterator[Figure]:
    one, two = bench.costs(*(bench.risk(bench.options.rows, "--threads", count) for count in "12"))
    yield Figure("Two threads against one", one.wall_s / two.wall_s, "x", least=1.8)


def small(bench: Bench) -> Iterator[Figure]:
    times = [cost.wall_s for cost in bench.costs(*[bench.risk(1000)] * 5)]
    yield Figure("A replay of 1,000 rows, the whole process", 1000 * statistics.median(times), " ms", most=50)


def idle(bench: Bench) -> Iterator[Figure]:
    # Here, since the libraries that it loads would count toward the peak memory of every later command.
    from live import FROM_START, command, kafka

    with kafka() as broker:
        source = kafka_topic(broker.address, broker.new_topic()) | FROM_START
        sql = RISK.sql("samestream", {"payments": source}, kafka_topic(broker.address, broker.new_topic()))
        job = psutil.Popen(
            command("samestream", sql, bench.scratch / "idle", bench.options.bin), stderr=subprocess.DEVNULL
        )
        try:
            time.sleep(3)
            share, resident = job.cpu_percent(IDLE_S), job.memory_info().rss
        finally:
            job.kill()
    yield Figure("An idle job from Kafka to Kafka, of one core", share, "%", most=2)
    yield Figure("Its memory", resident / 2**20, " MiB", most=100)


def main() -> None:
    checks = {check.__name__: check for check in (frames, rows, memory, state, threads, small, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=list(checks), help=", ".join(checks))
    parser.add_argument("--bin", required=True, help="the samestream binary")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=DATA_CACHE, help="where generated events are kept")
    options = parser.parse_args()
    print_heading(["What", "Measured", "Target"])
    with tempfile.TemporaryDirectory() as scratch:
        results = [figure.report() for name in options.checks for figure in checks[name](Bench(options, Path(scratch)))]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
