"""Times `samestream.spark.replay` beside Spark SQL on one cluster, from Parquet to Parquet, and checks every result."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

import cluster
import samestream.spark
from generate import generate
from replay import difference
from workloads import DATA_CACHE, ROW_KEYS, Workload

TARGET = 2.0
WARMING_ROWS = 100_000


def ways(spark: SparkSession, job: Workload, data: Path) -> dict[str, Callable[[Path], None]]:
    paths = {table: data / "parquet" / table for table in job.tables}

    def frames() -> dict[str, DataFrame]:
        return {table: spark.read.parquet(str(path)) for table, path in paths.items()}

    def theirs(out: Path) -> None:
        for table, frame in frames().items():
            frame.createOrReplaceTempView(table)
        spark.sql(job.query("spark")).write.parquet(str(out))

    def ours(inputs: Mapping[str, DataFrame | Path], out: Path) -> None:
        with samestream.spark.replay(spark, job.bare_sql(), inputs) as results:
            results["SELECT"].write.parquet(str(out))

    return {
        "Spark SQL": theirs,
        "from DataFrames": lambda out: ours(frames(), out),
        "from paths": lambda out: ours(paths, out),
    }


def measure(spark: SparkSession, job: Workload, options: argparse.Namespace) -> bool:
    seconds, holds = {}, True
    with tempfile.TemporaryDirectory() as scratch:
        # The first round warms the JVMs and the Python workers.
        for rows in (WARMING_ROWS, options.rows):
            data, outs = options.cache / f"{rows}-{options.seed}", Path(tempfile.mkdtemp(dir=scratch))
            for table in job.tables:
                generate(table, rows, options.seed, data)
            for name, way in ways(spark, job, data).items():
                started = time.perf_counter()
                way(outs / name)
                seconds[name] = time.perf_counter() - started
        theirs = seconds.pop("Spark SQL")
        print(f"{job.name:12}{'Spark SQL':16}{theirs:7.1f} s")
        for name, ours in seconds.items():
            wrong = difference(outs / "Spark SQL", outs / name, ROW_KEYS[job.name])
            print(f"{job.name:12}{name:16}{ours:7.1f} s{theirs / ours:6.2f}x", f"DIFFERS: {wrong}" if wrong else "")
            holds &= not wrong and (job.name != "risk" or theirs / ours >= TARGET)
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["risk"], help="any that has a spark.sql")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=DATA_CACHE, help="where generated events are kept")
    options = parser.parse_args()
    with cluster.started(executor_memory="4g") as running:
        results = [measure(running.spark, Workload(name), options) for name in options.workloads]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
