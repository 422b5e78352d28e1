import io
import pickle
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import samestream
from support import FEATURES, PAYMENTS, SPEND, START, payments, spends

ENDLESS = """CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'number-of-rows' = '1000000000000');
SELECT COUNT(*) AS numbers FROM numbers"""


def as_file(table):
    pq.write_table(table, "payments.parquet")
    return Path("payments.parquet")


FORMS = {
    "pyarrow": lambda table: table,
    "reversed": lambda table: table.take(list(reversed(range(len(table))))),
    "reader": lambda table: table.to_reader(max_chunksize=1000),
    "pandas": lambda table: table.to_pandas().astype({"ts": "datetime64[ns]", "id": "int32"}),
    "pandas categories": lambda table: table.to_pandas().astype({"card": "category"}),
    "polars": pl.DataFrame,
    "polars categories": lambda table: pl.DataFrame(table).cast({"card": pl.Categorical, "id": pl.UInt32}),
    "text": lambda table: pl.DataFrame(table).cast(pl.String).rename(str.upper),
    "path": as_file,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_same_rows(form):
    # Several steps, since the memory is small.
    results = samestream.replay(SPEND, {"payments": FORMS[form](payments(20_000))}, memory="16MiB")
    assert results["SELECT"].sort_by("id")["spend"].to_pylist() == spends(20_000)
    assert results.summary.tables["payments"].rows == results.summary.sinks["SELECT"] == 20_000


def test_a_frame_is_not_copied():
    table = payments(100)
    result = samestream.replay(f"{PAYMENTS}; SELECT amount FROM payments", {"payments": table}).to_arrow()
    assert result["amount"].chunk(0).buffers()[1].address == table["amount"].chunk(0).buffers()[1].address


def test_all_three_libraries_take_results_whole_or_as_a_stream():
    for replay in (samestream.replay, samestream.replay_batches):
        for take in (pa.table, pl.DataFrame, pd.DataFrame.from_arrow):
            taken = pa.table(take(replay(SPEND, {"payments": payments(50)})))
            assert taken.drop_columns("card").sort_by("id")["spend"].to_pylist() == spends(50)


def test_nested_and_exact_types_come_back_as_they_went():
    frame = pl.DataFrame(
        {
            "tags": [["a", "a rather long tag"], [], None] * 4000,
            "place": [{"city": "Ōsaka", "lat": 34.7}, {"city": None, "lat": -0.0}, None] * 4000,
            "price": [Decimal("1.50"), None, Decimal("-0.01")] * 4000,
            "day": [date(2025, 1, 1), None, date(1969, 1, 1)] * 4000,
            "ok": [True, None, False] * 4000,
        }
    )
    table = "t (tags ARRAY<STRING>, place ROW<city STRING, lat DOUBLE>, price DECIMAL(9, 2), `day` DATE, ok BOOLEAN)"
    results = samestream.replay(f"CREATE TABLE {table}; SELECT * FROM t", {"t": frame})
    assert results.to_polars().rows() == frame.rows()
    assert list(results.to_pandas().tags[0]) == ["a", "a rather long tag"]


def test_times_without_a_zone_are_in_that_of_the_job():
    job = "SET 'table.local-time-zone' = 'Asia/Tokyo'; CREATE TABLE t (ts TIMESTAMP(3)); SELECT HOUR(ts) AS h FROM t"
    for given, hour in ((datetime(2025, 1, 1, 3), 3), (datetime(2025, 1, 1, 3, tzinfo=UTC), 12)):
        assert samestream.replay(job, {"t": pa.table({"ts": [given]})}).to_arrow()["h"].to_pylist() == [hour]


def test_each_sink_is_a_result_and_none_is_written():
    job = f"""{PAYMENTS};
    CREATE TABLE features WITH ('connector' = 'filesystem', 'path' = 'out') AS {FEATURES};
    CREATE TABLE totals WITH ('connector' = 'blackhole') AS
    SELECT COUNT(*) AS n FROM payments WHERE amount > ${{LEAST}};
    SELECT id FROM payments WHERE amount < 0"""
    results = samestream.replay(job, {"PAYMENTS": payments(10)}, variables={"LEAST": 6})
    assert repr(results) == "Results(features: 10 rows, totals: 1 rows, SELECT: 0 rows, 0 set aside)"
    assert results["totals"].to_pylist() == [{"n": 3}]
    assert results["SELECT"].column_names == ["id"]
    assert not list(Path().iterdir())
    with pytest.raises(samestream.UsageError, match="name one of the job's results: 'features', 'totals'"):
        results.to_pandas()
    batches = samestream.replay_batches(job, {"payments": payments(10)}, sink="totals", variables={"LEAST": 8})
    assert [batch.to_pylist() for batch in batches] == [[{"n": 1}]]
    assert batches.summary.finished


def test_a_period_keeps_exact_results():
    start, end = START + timedelta(seconds=9000), "2025-03-01 02:30:10"
    results = samestream.replay(SPEND, {"payments": payments(20_000)}, start=start, end=end)
    assert results.to_arrow().sort_by("id")["spend"].to_pylist() == spends(9010)[9000:]
    assert results.summary.tables["payments"].rows < 10_000


def test_a_frame_in_order_gives_results_before_its_end_and_waits_for_the_reader():
    called = []

    @samestream.function([pa.float64()], pa.float64())
    def seen(amounts):
        called.append(len(amounts))
        return amounts

    job = SPEND.replace("SUM(amount)", "SUM(seen(amount))")
    with samestream.replay_batches(job, {"payments": payments(100_000)}, functions=[seen], memory="16MiB") as batches:
        assert next(batches).num_rows > 0
    assert sum(called) < 70_000
    assert batches.summary is None


def test_bad_rows_are_set_aside_with_a_warning():
    frame = payments(4).to_pandas().assign(amount=["1", "2", "lots", "4"])
    frame.loc[0, "ts"] = None
    with pytest.warns(samestream.RejectedRowsWarning, match="2 rows were set aside") as caught:
        results = samestream.replay(SPEND, {"payments": frame})
    assert caught[0].filename == __file__
    rejected = results.rejected.sort_by("position")
    assert rejected["position"].to_pylist() == ["row 1", "row 3"]
    assert "no event time" in rejected["reason"][0].as_py()
    assert results.to_arrow()["id"].to_pylist() == [1, 3]


def test_a_fault_in_sql_has_its_place():
    Path("tables.sql").write_text(f"{PAYMENTS};\nCREATE VIEW v AS\n  SELECT amonut FROM payments;")
    Path("my job.sql").write_text("INCLUDE 'tables.sql'; SELECT * FROM v")
    with pytest.raises(samestream.SqlError, match="did you mean `amount`") as raised:
        samestream.explain("my job.sql")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.file, error.line, error.column) == ("tables.sql", 3, 10)


def failing_batches():
    yield from payments(5).to_batches()
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"job": "missing.sql"}, samestream.UsageError, "cannot read the job missing.sql"),
        ({"inputs": {}}, samestream.UsageError, "table `payments`: it has no 'connector'"),
        ({"inputs": {"payment": payments(1)}}, samestream.UsageError, "it reads `payments`"),
        ({"inputs": {"payments": pl.LazyFrame()}}, samestream.UsageError, "`payments` is a LazyFrame"),
        ({"inputs": {"payments": "nowhere"}}, samestream.JobError, "no file matches nowhere"),
        ({"inputs": {"payments": payments(1).rename_columns({"card": "cards"})}}, samestream.JobError, "mean `cards`"),
        (
            {"inputs": {"payments": pa.RecordBatchReader.from_batches(payments(1).schema, failing_batches())}},
            samestream.JobError,
            "the disk is gone",
        ),
        ({"threads": 0}, samestream.UsageError, "threads is 0"),
        ({"memory": 5}, samestream.UsageError, "the least is 16"),
        ({"until": "drained"}, samestream.UsageError, "only 'caught-up'"),
        ({"functions": [len]}, samestream.UsageError, "has no SQL types"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(arguments, error, message):
    with pytest.raises(error, match=message):
        samestream.replay(**{"job": SPEND, "inputs": {"payments": payments(1)}} | arguments)


def test_other_threads_go_on_progress_shows_and_ctrl_c_stops_the_job(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)

    def interrupt():
        deadline = time.monotonic() + 30
        while "rows in" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        samestream.replay(ENDLESS, memory="64MiB")
    assert "rows in" in terminal.getvalue()
    spent = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - spent < 0.15


def test_the_package_carries_the_command():
    Path("job.sql").write_text(SPEND)
    command = [sys.executable, "-m", "samestream"]
    explained = subprocess.run([*command, "explain", "job.sql"], capture_output=True, text=True)
    assert explained.stdout == samestream.explain("job.sql")
    assert explained.stdout.startswith("source payments (an input)")
    refused = subprocess.run([*command, "run", "job.sql"], capture_output=True, text=True)
    assert (refused.returncode, "needs the option 'connector'" in refused.stderr) == (2, True)
