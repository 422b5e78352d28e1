"""Times `samestream replay` beside its peers on the same files and checks every result.

main       the workloads, from Parquet and from JSON
shapes     the windowed ones on untidy inputs, and a hundred features at once
operators  every other operator and aggregate
"""

import argparse
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from peer import CANNOT
from workloads import DATA_CACHE, OPERATORS, ROW_KEYS, SHAPES, WINDOWED, Workload, kafka_topic, parquet_folder

if TYPE_CHECKING:
    from polars import DataFrame

HERE = Path(__file__).parent
# DuckDB and Polars are stopped once they have taken this many times as long as samestream.
PATIENCE = 10
DETACHED_JVM = {"spark", "flink", "flink-heap"}  # their CPU time and memory are not reported to us

Result = TypeVar("Result")


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float


def attempt(command: list[str], limit_s: float | None = None) -> Cost | None:
    """A command that is stopped at the limit takes an infinite time. One that cannot do the work has no cost."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        timer = threading.Timer(limit_s or threading.TIMEOUT_MAX, os.kill, [process.pid, signal.SIGKILL])
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        timer.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode == CANNOT:
            return None
        if limit_s and wall >= limit_s:
            wall = math.inf
        elif status:
            log.seek(0)
            sys.exit(f"{log.read().decode(errors='replace')[-3000:]}\nfailed: {' '.join(command)}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def timed(command: list[str]) -> Cost:
    return attempt(command) or sys.exit(f"failed: {' '.join(command)}")


def in_child(function: Callable[..., Result], *arguments: object) -> Result:
    """Keeps this process small: a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare(tables: list[str], rows: int, seed: int, data: Path, shape: str = "parquet") -> None:
    from generate import generate
    from shapes import reshape

    for table in tables:
        generate(table, rows, seed, data)
        reshape(table, shape, data)


def difference(expected: Path, actual: Path, keys: list[str] | None = None, approximate: bool = False) -> str | None:
    """By default, rows are matched by all their plain columns. Of approximate results only the first is compared."""
    import polars as pl

    want, got = (pl.read_parquet(folder / "**/*.parquet") for folder in (expected, actual))
    want = want.select(pl.first()) if approximate else want
    plain = [name for name, kind in want.schema.items() if not (kind.is_float() or kind.is_nested())]
    return frames_differ(want, got, keys or plain)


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


@dataclass(frozen=True)
class Case:
    job: Workload
    shape: str
    target: float


def has_rows(job: Workload) -> bool:
    return any(sql.startswith("ROW") for columns in job.tables.values() for sql in columns.values())


SUITES = {
    "main": [
        Case(Workload(name), kind, 3 if name in WINDOWED else 1) for name in ROW_KEYS for kind in ("parquet", "json")
    ],
    "shapes": [
        Case(job, shape, 1)
        for shape in SHAPES
        for job in map(Workload, WINDOWED)
        if not (shape == "csv" and has_rows(job))
    ]
    + [Case(Workload("wide"), "parquet", 1)],
    "operators": [Case(Workload(name), "parquet", 1) for name in OPERATORS],
}


def median_costs(case: Case, data: Path, outs: dict[str, Path], options: argparse.Namespace) -> dict[str, Cost]:
    """The engines take turns, samestream first."""
    costs: dict[str, list[Cost]] = {}
    for _ in range(options.runs):
        for engine, out in outs.items():
            shutil.rmtree(out, ignore_errors=True)
            is_limited = engine != "samestream" and engine not in DETACHED_JVM
            limit_s = max(3, PATIENCE * costs["samestream"][-1].wall_s) if is_limited else None
            if cost := attempt(command_for(engine, case.job, data, case.shape, out, options.bin), limit_s):
                costs.setdefault(engine, []).append(cost)
                if math.isinf(cost.wall_s):
                    shutil.rmtree(out, ignore_errors=True)
    return {engine: sorted(runs, key=lambda cost: cost.wall_s)[(len(runs) - 1) // 2] for engine, runs in costs.items()}


def measure(case: Case, data: Path, options: argparse.Namespace) -> bool:
    """Prints a row of the table."""
    with tempfile.TemporaryDirectory() as scratch:
        outs = {engine: Path(scratch) / engine for engine in ["samestream", *options.peers]}
        costs = median_costs(case, data, outs, options)
        approximate = OPERATORS.get(case.job.name, {}).get("approximate", False)
        finished = [peer for peer in options.peers if any(outs[peer].glob("*.parquet"))]
        keys = ROW_KEYS.get(case.job.name)
        wrong = in_child(difference, outs[finished[0]], outs["samestream"], keys, approximate) if finished else None
    ours = costs.pop("samestream")
    ratio = min(cost.wall_s for cost in costs.values()) / ours.wall_s
    times = [
        f"{costs[peer].wall_s:.2f} s".replace("inf s", "stopped") if peer in costs else "" for peer in options.peers
    ]
    verdict = f"DIFFERS from {finished[0]}: {wrong}" if wrong else "met" if ratio >= case.target else "missed"
    lead = f"{ratio:.2f}x".replace("infx", f"over {PATIENCE}x")
    cells = [f"`{case.job.name}`", case.shape, *times, f"{ours.wall_s:.2f} s", f"{ours.peak_mib:.0f} MiB", lead]
    print_row([*cells, f"{case.target}x {verdict}{'' if finished else ', unchecked'}"])
    return not wrong and (ratio >= case.target or options.check_only)


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(cells: list[str]) -> None:
    print()
    print_row(cells)
    print("|---" * len(cells) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("workloads", nargs="*", help="only these")
    parser.add_argument("--bin", required=True, help="the samestream binary")
    parser.add_argument("--peers", default="duckdb,polars", type=lambda text: text.split(","))
    parser.add_argument("--inputs", type=lambda text: text.split(","), help="only these formats or shapes")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--check-only", action="store_true", help="fail on a wrong result, never on speed")
    parser.add_argument("--cache", type=Path, default=DATA_CACHE, help="where generated events are kept")
    options = parser.parse_args()
    data = options.cache / f"{options.rows}-{options.seed}"
    print_heading(["Workload", "Input", *options.peers, "samestream", "Its memory", "Against the faster", "Target"])
    results = []
    for case in SUITES[options.suite]:
        if case.job.name in (options.workloads or [case.job.name]) and case.shape in (options.inputs or [case.shape]):
            in_child(prepare, list(case.job.tables), options.rows, options.seed, data, case.shape)
            results.append(measure(case, data, options))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
