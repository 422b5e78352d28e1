"""Times `samestream.replay` beside Polars, from frames in memory to a frame in memory, and checks every result."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

import samestream
from generate import generate
from polars_queries import QUERIES
from replay import frames_differ
from workloads import DATA_CACHE, ROW_KEYS, Workload

SMALL_ROWS = 1000
SMALL_TARGET_S = 0.05


def timed(runs: int, work: Callable[[], pl.DataFrame]) -> tuple[float, pl.DataFrame]:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return statistics.median_low(times), result


def measure(job: Workload, data: Path, runs: int) -> bool:
    frames = {table: pl.read_parquet(data / "parquet" / table / "*") for table in job.tables}
    sql, lazy = job.bare_sql(), {table: frame.lazy() for table, frame in frames.items()}
    theirs, want = timed(runs, lambda: QUERIES[job.name](lazy).collect())
    ours, got = timed(runs, lambda: samestream.replay(sql, frames, progress=False).to_polars())
    few = {table: frame.head(SMALL_ROWS) for table, frame in frames.items()}
    small, _ = timed(11, lambda: samestream.replay(sql, few).to_polars())
    wrong = frames_differ(want, got, ROW_KEYS[job.name])
    print(
        f"{job.name:12}Polars{theirs:6.2f} s  samestream{ours:6.2f} s{theirs / ours:6.2f}x  "
        f"{SMALL_ROWS} rows{1000 * small:5.1f} ms  {f'DIFFERS: {wrong}' if wrong else 'results agree'}",
        flush=True,
    )
    return not wrong and ours < theirs and small < SMALL_TARGET_S


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ROW_KEYS))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=DATA_CACHE, help="where generated events are kept")
    options = parser.parse_args()
    data, results = options.cache / f"{options.rows}-{options.seed}", []
    for job in map(Workload, options.workloads):
        for table in job.tables:
            generate(table, options.rows, options.seed, data)
        results.append(measure(job, data, options.runs))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
