"""On a standalone cluster of a master and two workers."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import cluster
import samestream
import samestream.spark
from generate import generate
from support import FEATURES, PAYMENTS, SPEND, assert_identical, payments
from workloads import ROW_KEYS, Workload


@pytest.fixture(scope="module")
def running():
    with cluster.started(is_brief=True) as running:
        yield running


@pytest.fixture(scope="module")
def data(tmp_path_factory, is_thorough):
    folder = tmp_path_factory.mktemp("data")
    for table in {table for name in ROW_KEYS for table in Workload(name).tables}:
        generate(table, 20_000 if is_thorough else 2000, 1, folder)
    return folder


def test_a_job_of_many_parts(running):
    """Two keys, a reference table, shared steps, a function, a time zone, a constant and rows set aside."""
    Path("tables.sql").write_text(f"SET 'table.local-time-zone' = 'Asia/Kathmandu'; {PAYMENTS};")
    Path("owners.csv").write_text("card,owner\na card with a long name 0,Ana\na card with a long name 1,${X}\n")
    Path("job.sql").write_text(f"""INCLUDE 'tables.sql';
    CREATE TABLE owners (card STRING, owner STRING) WITH ('connector' = 'filesystem', 'path' = 'owners.csv');
    CREATE TABLE features WITH ('connector' = 'blackhole') AS
    SELECT *, ARRAY[card] AS cards, -0.0 * scaled(spend) AS zero, 100 / (id - ${{UNLUCKY}}) AS part FROM ({FEATURES});
    SELECT owner, MAX(ts) AS latest, SUM(spend) AS spend FROM features LEFT JOIN owners USING (card) GROUP BY owner""")
    rows = payments(300)
    pq.write_table(
        rows.set_column(3, "ts", pa.array([None, *rows["ts"][1:].to_pylist()], pa.timestamp("us"))), "payments.parquet"
    )
    scaled = samestream.Function("scaled", [pa.float64()], pa.float64(), lambda spend: pc.multiply(spend, 0.1))
    arguments = {"functions": [scaled], "variables": {"UNLUCKY": 7}, "partitions": 2}
    with pytest.warns(samestream.RejectedRowsWarning, match="2 rows were set aside in `rejected`, such as"):
        # Spark reads a URL itself.
        got = samestream.spark.replay(
            running.spark, "job.sql", {"Payments": Path.cwd().as_uri() + "/*.parquet"}, **arguments
        )
        del arguments["partitions"]
        want = samestream.replay("job.sql", {"payments": "payments.parquet"}, **arguments)
    with got:
        for name in want:
            assert_identical(got[name].toArrow(), want[name])
        assert sorted(row.reason for row in got.rejected.collect()) == sorted(want.rejected["reason"].to_pylist())
        assert (got.summary.tables, got.summary.sinks) == (want.summary.tables, want.summary.sinks)


def test_spark_reads_folders_as_the_engine_does(running):
    for folder in ("plain/deep/er", "named/shop=007"):
        Path(folder).mkdir(parents=True)
        pq.write_table(pa.table({"n": [1]}), f"{folder}/part.parquet")
    plain, named = (
        samestream.spark._replay._read_parquet(running.spark, Path(each).resolve().as_uri())
        for each in ("plain", "named")
    )
    assert (plain.collect(), named.collect()) == ([(1,)], [(1, "007")])


def test_bad_rows_are_judged_over_the_whole_table(running):
    job = """CREATE TABLE t (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'in', 'max-bad-rows' = '1');
    SELECT n FROM t"""
    Path("in").mkdir()
    for name in "ab":
        Path(f"in/{name}.jsonl").write_text('{"n": 1}\n{"n": "x"}\n')
    with pytest.raises(samestream.JobError, match="table `t`: 2 of its 4 rows are unreadable"):
        samestream.spark.replay(running.spark, job)


def test_what_cannot_work_is_refused_before_any_task(running):
    spark = running.spark
    with pytest.raises(samestream.JobError, match="has no column `card`"):
        samestream.spark.replay(spark, SPEND, {"payments": spark.range(1)})
    with pytest.raises(samestream.UsageError, match="is an archive"):
        samestream.spark.replay(spark, SPEND, {"payments": spark.range(1).toDF("archive_decision")})
    with pytest.raises(samestream.UsageError, match="give a Spark DataFrame or a path"):
        samestream.spark.replay(spark, SPEND, {"payments": payments(1)})
    with pytest.raises(samestream.UsageError, match="`ts` of `SELECT` has nanoseconds"):
        samestream.spark.replay(spark, "CREATE TABLE t (ts TIMESTAMP(9)); SELECT ts FROM t", {"t": spark.range(1)})


def inputs_of(spark, job, data, kind):
    if kind == "frames":
        return {table: spark.read.parquet(str(data / "parquet" / table)) for table in job.tables}
    return {table: data / kind / table for table in job.tables}


def check(results, job, data):
    want = samestream.replay(job.bare_sql(), inputs_of(None, job, data, "parquet"))
    assert want.summary.sinks["SELECT"] > 0
    with results:
        assert_identical(results["SELECT"].toArrow(), want["SELECT"])
        assert results.summary == want.summary


@pytest.mark.parametrize(("name", "kind"), list(zip(ROW_KEYS, ["frames", "parquet", "json"] * 2, strict=True)))
def test_a_workload_is_identical(running, data, name, kind):
    job = Workload(name)
    inputs = inputs_of(running.spark, job, data, kind)
    check(samestream.spark.replay(running.spark, job.bare_sql(), inputs, partitions=2), job, data)


def pytest_generate_tests(metafunc):
    if "victim" in metafunc.fixturenames:
        metafunc.parametrize("victim", list(ROW_KEYS) if metafunc.config.getoption("--thorough") else ["drivers"])


def test_a_workload_is_identical_when_a_worker_is_killed(running, data, victim):
    running.add_workers()
    running.wait_for_executors()
    spark, job = running.spark, Workload(victim)
    inputs, tracker = inputs_of(spark, job, data, "frames"), spark.sparkContext.statusTracker()

    def keyed_stages():
        # No other stage has five tasks.
        return [
            stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage and stage.numTasks == 5
        ]

    with ThreadPoolExecutor(1) as pool:
        replaying = pool.submit(samestream.spark.replay, spark, job.bare_sql(), inputs, partitions=5)
        while not (stages := keyed_stages()) and not replaying.done():
            time.sleep(0.005)
        running.kill_worker()
        assert stages and not replaying.done(), "the kill came too late"
        check(replaying.result(), job, data)
    assert len(tracker.getExecutorInfos()) == cluster.WORKERS
