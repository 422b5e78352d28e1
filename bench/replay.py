"""Times `samestream replay` beside its peers on the same files and checks every result."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from workloads import DATA_CACHE, ROW_KEYS, Workload, kafka_topic, parquet_folder

if TYPE_CHECKING:
    from polars import DataFrame

HERE = Path(__file__).parent
TARGETS = {name: 2.0 for name in ROW_KEYS} | {"totals": 1.0}
DETACHED_JVM = {"spark", "flink", "flink-heap"}  # their CPU time and memory are not reported to us

Result = TypeVar("Result")


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float


def timed(command: list[str]) -> Cost:
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(f"{log.read().decode(errors='replace')[-3000:]}\nfailed: {' '.join(command)}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def in_child(function: Callable[..., Result], *arguments: object) -> Result:
    """Keeps this process small: a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare(tables: list[str], rows: int, seed: int, data: Path) -> None:
    from generate import generate

    for table in tables:
        generate(table, rows, seed, data)


def difference(expected: Path, actual: Path, keys: list[str]) -> str | None:
    import polars as pl

    want, got = (pl.read_parquet(folder / "**/*.parquet") for folder in (expected, actual))
    return frames_differ(want, got, keys)


def frames_differ(want: "DataFrame", got: "DataFrame", keys: list[str]) -> str | None:
    """Floats may differ in their last digits, since the peers' sums are not exact."""
    import polars as pl
    from polars.testing import assert_frame_equal

    try:
        got = got.select(want.columns).cast(want.schema)
        assert_frame_equal(want.sort(keys), got.sort(keys), rel_tol=1e-9, abs_tol=1e-7)
    except (AssertionError, pl.exceptions.PolarsError) as error:
        return " ".join(str(error).split())[:300]
    return None


def command_for(engine: str, job: Workload, data: Path, kind: str, out: Path, binary: str) -> list[str]:
    if engine != "samestream":
        return [sys.executable, str(HERE / "peer.py"), engine, job.name, str(data), kind, str(out)]
    job_file = out.with_suffix(".sql")
    sources = {table: kafka_topic("${KAFKA}", table) for table in job.tables}
    job_file.write_text(job.sql(engine, sources, parquet_folder(out.with_suffix(".live"))))
    inputs = [word for table in job.tables for word in ("--input", f"{table}={data / kind / table}")]
    return [binary, "replay", str(job_file), *inputs, "--out", str(out)]


def measure(job: Workload, kind: str, data: Path, options: argparse.Namespace) -> bool:
    engines = options.peers.split(",") + (["samestream"] if options.bin else [])
    costs: dict[str, list[Cost]] = {engine: [] for engine in engines}
    holds = True
    with tempfile.TemporaryDirectory() as scratch:
        outs = {engine: Path(scratch) / engine for engine in engines}
        for _ in range(options.runs):
            for engine, out in outs.items():
                shutil.rmtree(out, ignore_errors=True)
                costs[engine].append(timed(command_for(engine, job, data, kind, out, options.bin)))
        middle = {engine: statistics.median_low(cost.wall_s for cost in runs) for engine, runs in costs.items()}
        for engine, out in outs.items():
            cost = next(cost for cost in costs[engine] if cost.wall_s == middle[engine])
            comparable = engine != engines[0] and not engine.startswith("flink")
            wrong = comparable and in_child(difference, outs[engines[0]], out, ROW_KEYS[job.name])
            holds &= not wrong
            usage = "" if engine in DETACHED_JVM else f"{cost.cpu_s:8.2f} cpu-s{cost.peak_mib:7.0f} MiB"
            print(
                f"{job.name:12}{kind:8}{engine:11}{cost.wall_s:8.2f} s{usage}",
                f"DIFFERS from {engines[0]}: {wrong}" if wrong else "",
                flush=True,
            )
    if options.bin:
        ours = middle.pop("samestream")
        ratio = min(middle.values()) / ours
        target = TARGETS[job.name]
        verdict = "agree" if holds else "DIFFER"
        print(f"{job.name} {kind}: {ratio:.2f}x the fastest peer, target {target}x, results {verdict}")
        holds &= ratio >= target or options.check_only
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ROW_KEYS))
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--bin", help="the samestream binary")
    subject.add_argument("--peers-only", action="store_true")
    parser.add_argument("--peers", default="duckdb,polars", help="the first one's result is the reference")
    parser.add_argument("--formats", default="parquet,json")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--check-only", action="store_true", help="fail on a wrong result, never on speed")
    parser.add_argument("--cache", type=Path, default=DATA_CACHE, help="where generated events are kept")
    options = parser.parse_args()
    data = options.cache / f"{options.rows}-{options.seed}"
    results = []
    for job in map(Workload, options.workloads):
        in_child(prepare, list(job.tables), options.rows, options.seed, data)
        results += [measure(job, kind, data, options) for kind in options.formats.split(",")]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
