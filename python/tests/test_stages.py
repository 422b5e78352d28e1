"""Random jobs, cut into stages and run by a plain loop in Spark's place, must give what a local replay gives."""

from pathlib import Path
from random import Random
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import samestream
from case import draw_case
from samestream import _native
from samestream._plan import Plan
from samestream._watch import Watch
from support import PAYMENTS, assert_identical, payments, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::samestream.RejectedRowsWarning")
ALWAYS = (None, None, False, False)


def in_stages(job, frames, partitions, dice):
    """Returns the blocks that reach the caller."""
    planned, mail = Plan(job, None, []).native, []

    def addressed_to(stage):
        return pa.concat_tables(mail).filter(pc.field("stage") == stage)

    for number, stage in enumerate(_native.cut(planned)):
        if stage.table in frames:
            rows = frames[stage.table]
            shares = [rows.take(list(range(first, len(rows), 2))).to_reader(1000) for first in range(min(2, len(rows)))]
        elif stage.table:
            shares, _ = _native.split(planned, stage.table, [(table, "") for table in frames], ALWAYS, partitions)
        elif stage.reads:
            blocks = addressed_to(number)
            blocks = blocks.take(pa.array(dice.sample(range(len(blocks)), len(blocks)), pa.int64())).sort_by("order")
            shares = [blocks.filter(pc.field("partition") == each).to_reader() for each in range(partitions)]
        else:
            shares = [None]
        fingerprint = _native.fingerprint(planned)
        assignment = SimpleNamespace(fingerprint=fingerprint, stage=number, partitions=partitions, period=ALWAYS)
        for task_number, share in enumerate(shares):
            task = _native.run_stage(
                Plan(planned.text(), None, []).native, assignment, task_number, share, ".", (1, "16MiB")
            )
            mail += [blocks for _, blocks in Watch(task, [], progress=False).rows()]
    return planned, addressed_to(_native.CALLER)


def check(job, frames, partitions, dice):
    want = samestream.replay(job, frames)
    planned, blocks = in_stages(job, frames, partitions, dice)

    def data(channel):
        return blocks.filter(pc.field("channel") == channel)["data"].to_pylist()

    def rows(channel, schema):
        tables = [pa.ipc.open_stream(block).read_all().cast(schema) for block in data(channel)]
        return pa.concat_tables([schema.empty_table(), *tables])

    for place, (_, table) in enumerate(want.items()):
        assert_identical(rows(place, table.schema), table)
    rejected = rows(_native.REJECTED, want.rejected.schema)
    assert rows_of(rejected.drop_columns("position")) == rows_of(want.rejected.drop_columns("position"))
    summary = samestream.Summary._of(_native.total(planned, data(_native.COUNTS)))
    assert (summary.tables, summary.sinks) == (want.summary.tables, want.summary.sinks)
    assert summary.set_aside == want.summary.set_aside


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(1, 151 if metafunc.config.getoption("--thorough") else 5))


def test_a_random_job(seed):
    case, dice = draw_case(seed, None), Random(seed)
    tables = [table for table in case.tables if table.name in case.relations]
    for table in tables:
        table.deliver(Path("in"), 1)
    read = {stage.table for stage in _native.cut(Plan(case.job(), None, []).native)}
    frames = {table.name: table.rows for table in tables if table.name in read and dice.random() < 0.5}
    check(case.job(), frames, dice.choice([2, 3]), dice)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_many_blocks_stream_through_or_spill(is_shuffled):
    rows, dice = payments(60_000), Random(1)
    job = f"""{PAYMENTS};
    CREATE VIEW gaps AS SELECT id, card, ts, LAG(amount) OVER (PARTITION BY card ORDER BY ts) AS before FROM payments;
    SELECT n.name, window_end, SUM(before) AS total
    FROM TABLE(TUMBLE(TABLE gaps, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) g
    JOIN (VALUES (0, 'even'), (1, 'odd')) n (rest, name) ON MOD(g.id, 2) = n.rest
    GROUP BY n.name, window_start, window_end"""
    check(job, {"payments": rows.take(dice.sample(range(len(rows)), len(rows))) if is_shuffled else rows}, 2, dice)


def test_changes_apply_in_the_order_of_their_files():
    Path("in").mkdir()
    for number in range(6):
        Path(f"in/{number}.json").write_text(f'{{"op": "c", "after": {{"id": {number % 2}, "n": {9 - number}}}}}\n')
    table = "t (id BIGINT, n BIGINT, PRIMARY KEY (id) NOT ENFORCED)"
    job = f"CREATE TABLE {table} WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'debezium-json');"
    job += "SELECT * FROM t"
    assert sorted(samestream.replay(job).to_arrow()["n"].to_pylist()) == [4, 5]
    check(job, {}, 3, Random(1))


def test_an_archive_repeats_what_the_live_job_decided():
    job = f"""{PAYMENTS} WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'json', 'archive' = 'archive',
      'source.monitor-interval' = '1 s', 'late-rows' = 'admit');
    CREATE TABLE sums WITH ('connector' = 'blackhole') AS
    SELECT ts, SUM(amount) OVER (PARTITION BY card ORDER BY ts) AS total FROM payments"""
    Path("in").mkdir()
    for number, day in enumerate([1, 3, 2, 4]):
        Path(f"in/{number}.json").write_text(
            f'{{"card": "a", "amount": {day}, "ts": "2025-01-0{day} 00:00:00"}}\nbad\n'
        )
        samestream.run(job, "state", until="caught-up")
    assert samestream.replay(job).summary.tables["payments"] == samestream.TableCounts(8, 4, 0, 1, 0)
    check(job, {}, 3, Random(1))


@pytest.mark.parametrize("refresh", ["", ", 'refresh-interval' = '1 min'"])
def test_a_reference_table_is_read_as_the_live_job_had_it(refresh):
    job = f"""{PAYMENTS} WITH ('connector' = 'filesystem', 'path' = 'in.json', 'archive' = 'archive');
    CREATE TABLE owners (card STRING, owner STRING) WITH ('connector' = 'filesystem', 'path' = 'owners.csv'{refresh});
    CREATE TABLE named WITH ('connector' = 'blackhole') AS SELECT id, owner FROM payments JOIN owners USING (card)"""
    Path("in.json").write_text('{"id": 1, "card": "a", "ts": "2025-01-01 00:00:00"}\n')
    Path("owners.csv").write_text("card,owner\na,Ana\n")
    samestream.run(job, "state")
    Path("owners.csv").write_text("card,owner\na,Bo\n")
    assert samestream.replay(job).to_arrow()["owner"].to_pylist() == ["Ana"]
    check(job, {}, 2, Random(1))
    check(job, {"payments": pa.table({"id": [2], "card": ["a"], "ts": ["2025-01-02 00:00:00"]})}, 2, Random(1))


def test_included_files_are_put_in_place():
    Path("tables.sql").write_text(f"{PAYMENTS} -- the end; of it")
    Path("job.sql").write_text("/* é */ INCLUDE 'tables.sql';\nINCLUDE './tables.sql';\nSELECT 'it''s' FROM payments")
    text = Plan("job.sql", None, []).native.text()
    assert text == f"/* é */ {PAYMENTS} -- the end; of it\n;\n\n;\nSELECT 'it''s' FROM payments"
