"""Other tools read partitioned results as they are."""

from datetime import UTC, date, datetime

import duckdb
import pandas
import pyarrow
import pytest

from job import in_file, table

# A type, two values as JSON, and the same as they should be read.
PARTITIONS = [
    ("STRING", '"a/b=c"', '"Köln"', ["a/b=c", "Köln"]),
    ("BIGINT", "-1", "9007199254740993", [-1, 9007199254740993]),
    ("BOOLEAN", "true", "false", [True, False]),
    ("DATE", '"2025-03-01"', '"1969-12-31"', [date(2025, 3, 1), date(1969, 12, 31)]),
    ("TIMESTAMP(3)", '"2025-03-01 09:30:00"', "null", [datetime(2025, 3, 1, 9, 30), None]),
]


def replay(job, kind, values, *settings):
    job.write("in.jsonl", "".join(f'{{"id": {id}, "k": {value}}}\n' for id, value in enumerate([*values, "null"])))
    job.define(
        *settings,
        table("t", f"id BIGINT, k {kind}", in_file("in.jsonl", "json")),
        "CREATE TABLE result PARTITIONED BY (k) WITH ('connector' = 'filesystem', 'path' = 'out') AS SELECT * FROM t",
    )
    return job.command("replay", "job.sql").folder / "job.replay/result"


def in_pandas(folder):
    return pyarrow.array(pandas.read_parquet(folder).sort_values("id")["k"]).to_pylist()


@pytest.mark.parametrize("kind, first, second, expected", PARTITIONS)
def test_a_partition_may_be_null(job, kind, first, second, expected):
    folder = replay(job, kind, [first, second])
    assert in_pandas(folder) == [*expected, None]
    in_duckdb = duckdb.sql(f"SELECT k::{kind} FROM '{folder}/**/*.parquet' ORDER BY id").fetchall()
    assert in_duckdb == [(value,) for value in [*expected, None]]
    assert list(pandas.read_parquet(next(folder.glob("*/*.parquet")))) == ["id"]


def test_times_with_a_zone_are_instants_to_pandas(job):
    folder = replay(job, "TIMESTAMP(9)", ['"2025-03-01 09:30:00"'], "SET 'table.local-time-zone' = 'Asia/Shanghai'")
    assert in_pandas(folder) == [datetime(2025, 3, 1, 1, 30, tzinfo=UTC), None]
