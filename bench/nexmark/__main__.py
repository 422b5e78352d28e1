"""Checks that each Nexmark query agrees with DuckDB, and with --kafka that `run` gives the very rows of `replay`.

PYTHONPATH=bench python -m nexmark --bin target/release/samestream
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import polars as pl
from polars.testing import assert_frame_equal

from nexmark.events import generate
from nexmark.jobs import NAMES, PARTITIONED_BY, SQL, TOPICS, Job, load, sources
from workloads import Options, parquet_folder


def oracle(data: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    for table in data.iterdir():
        connection.read_parquet(str(table / "*.parquet")).create_view(table.name)
    return connection.execute((SQL / "duckdb.sql").read_text())


def read(job: Job, folder: Path) -> pl.DataFrame:
    """Partition columns come from the folders' names, so the result is wrong unless those are right."""
    keys = dict.fromkeys(PARTITIONED_BY.get(job.name, []), pl.String)
    files = folder.joinpath(*(f"{key}=*" for key in keys), "*.parquet")
    rows = pl.read_parquet(files, hive_partitioning=bool(keys), hive_schema=keys or None)
    return rows.sort(pl.all())


def check(job: Job, want: pl.DataFrame, tables: dict[str, Options], scratch: Path, options: argparse.Namespace) -> None:
    folder = scratch / job.name
    folder.mkdir()
    (folder / "job.sql").write_text(job.sql("samestream", tables, parquet_folder(folder / "live")))

    def samestream(*arguments: str) -> None:
        subprocess.run([options.bin, *arguments, "job.sql"], cwd=folder, check=True, capture_output=True, text=True)

    inputs = [f"--input={table}={scratch / 'data' / TOPICS[table]}" for table in job.tables if table in TOPICS]
    samestream("replay", "--out", "replayed", *inputs)
    replayed = read(job, folder / "replayed" / "features")
    assert want.height > 0, "there are too few events for it to have a result"
    assert_frame_equal(want.cast(replayed.schema).sort(pl.all()), replayed, rel_tol=1e-12)
    if options.kafka:
        samestream("run", "--until", "drained")
        assert_frame_equal(replayed, read(job, folder / "live"), check_exact=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("queries", nargs="*", default=NAMES, help="such as q5 [default: all]")
    parser.add_argument("--bin", type=lambda path: Path(path).resolve(), required=True, help="the samestream binary")
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kafka", metavar="ADDRESS", help="a broker on which to make three topics")
    options = parser.parse_args()
    if unknown := set(options.queries) - set(NAMES):
        parser.error(f"there is no query {min(unknown)}: they are q0 to {NAMES[-1]}")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "data"
        generate(options.events, options.seed, data)
        tables = load(data, options.kafka) if options.kafka else sources(data, "unused", "")
        connection = oracle(data)
        for job in map(Job, options.queries):
            want = connection.sql(job.query("duckdb")).pl()
            try:
                check(job, want, tables, Path(scratch), options)
                print(f"{job.name:4}{want.height:10,} rows agree", flush=True)
            except (AssertionError, subprocess.CalledProcessError) as error:
                print(f"{job.name:4} FAILED: {getattr(error, 'stderr', error)}", flush=True)
                failures += 1
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
