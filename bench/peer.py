"""Runs one workload on one peer, files in and Parquet out.

    python peer.py duckdb|polars|spark|flink|flink-heap WORKLOAD DATA INPUT OUT

INPUT is a format, or a shape. The exit status is 77 if the peer cannot express the workload.

Each peer imports its own library only, so that no other's start-up is timed.
"""

import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import flink
from workloads import SHAPES, Workload

CANNOT = 77
CORES = len(os.sched_getaffinity(0))
ROW_TYPE = re.compile(r"ROW<(.*?)>")


def run_duckdb(job: Workload, data: Path, kind: str, out: Path) -> None:
    import duckdb

    db = duckdb.connect(
        config={
            "preserve_insertion_order": False,
            "temp_directory": str(out / "spill"),
            "max_temp_directory_size": "10GB",
        }
    )
    for table, columns in job.tables.items():
        typed = {name: ROW_TYPE.sub(r"STRUCT(\1)", sql).replace("(3)", "") for name, sql in columns.items()}
        scan = {
            "parquet": f"read_parquet('{data / table}/*')",
            "json": f"read_json('{data / table}/*', format='newline_delimited', columns={typed})",
            "csv": f"read_csv('{data / table}/*', header=true, auto_detect=false, columns={typed})",
        }[kind]
        db.execute(f"CREATE VIEW {table} AS FROM {scan}")
    db.execute(f"COPY ({job.query('duckdb')}) TO '{out}/part.parquet' (COMPRESSION snappy)")


def run_polars(job: Workload, data: Path, kind: str, out: Path) -> None:
    import polars as pl

    from polars_operators import OPERATORS
    from polars_queries import QUERIES

    query = (QUERIES | OPERATORS).get(job.name) or sys.exit(CANNOT)

    def scan(table: str, columns: dict[str, str]) -> pl.LazyFrame:
        if kind == "parquet":
            return pl.scan_parquet(data / table / "*")
        # Times are read as text and then parsed: many times faster than a Datetime in the schema.
        types = {"BIGINT": pl.Int64, "DOUBLE": pl.Float64, "STRING": pl.String, "TIMESTAMP(3)": pl.String}
        location = pl.Struct({"lat": pl.Float64, "lng": pl.Float64})
        schema = {name: types.get(sql, location) for name, sql in columns.items()}
        times = [name for name, sql in columns.items() if sql == "TIMESTAMP(3)"]
        parsed = pl.col(times).str.to_datetime("%Y-%m-%d %H:%M:%S%.3f", time_unit="ms", cache=False)
        files = data / table / "*"
        text = pl.scan_csv(files, schema=pl.Schema(schema)) if kind == "csv" else pl.scan_ndjson(files, schema=schema)
        return text.with_columns(parsed)

    tables = {table: scan(table, columns) for table, columns in job.tables.items()}
    query(tables).sink_parquet(out / "part.parquet", compression="snappy", maintain_order=False)


def run_spark(job: Workload, data: Path, kind: str, out: Path) -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    spark = (
        SparkSession.builder.master(f"local[{CORES}]")
        .config("spark.driver.memory", "12g")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.shuffle.partitions", 4 * CORES)
        .config("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        .getOrCreate()
    )
    for table, columns in job.tables.items():
        schema = ", ".join(f"{name} {sql}" for name, sql in columns.items())
        schema = schema.replace("ROW<", "STRUCT<").replace("TIMESTAMP(3)", "TIMESTAMP_NTZ")
        spark.read.schema(schema).format(kind).load(str(data / table)).createTempView(table)
    spark.sql(job.query("spark")).write.mode("overwrite").parquet(str(out))


def run_flink(engine: str, job: Workload, data: Path, kind: str, out: Path) -> None:
    """Its output is discarded, which favours it."""
    sources = {table: {"connector": "filesystem", "path": data / table, "format": kind} for table in job.tables}
    flink.run(engine, job.sql("flink", sources, {"connector": "blackhole"}), out)


PEERS: dict[str, Callable[[Workload, Path, str, Path], None]] = {
    "duckdb": run_duckdb,
    "polars": run_polars,
    "spark": run_spark,
}
PEERS |= {engine: partial(run_flink, engine) for engine in flink.BACKENDS}

if __name__ == "__main__":
    peer, workload, data_root, shape, out_dir = sys.argv[1:]
    Path(out_dir).mkdir(parents=True, exist_ok=True)
    PEERS[peer](
        Workload(workload), Path(data_root).resolve() / shape, SHAPES.get(shape, shape), Path(out_dir).resolve()
    )
