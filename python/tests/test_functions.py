import signal
import time

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import samestream
from support import PAYMENTS, payments


def column(expression, *functions, rows=4):
    job = f"{PAYMENTS}; SELECT id, {expression} AS x FROM payments"
    results = samestream.replay(job, {"payments": payments(rows)}, functions=functions)
    return results.to_arrow().sort_by("id")["x"].to_pylist()


@pytest.mark.parametrize("wrap", [pa.array, np.array, list, pl.Series, lambda values: pa.chunked_array([values])])
def test_a_function_may_return_any_column(wrap):
    double = samestream.Function("double_it", [pa.int64()], pa.float64(), lambda ids: wrap(2 * ids.to_numpy()))
    assert column("double_it(id) + DOUBLE_IT(10)", double) == [20.0, 22.0, 24.0, 26.0]


def test_text_and_lists_go_both_ways_and_can_be_keys():
    @samestream.function([pa.string()], pa.list_(pa.string()))
    def words(texts):
        return pc.split_pattern(texts, " ")

    shout = samestream.function([pa.string()], pa.string(), name="shout")(pc.utf8_upper)
    assert column("COUNT(*) OVER (PARTITION BY shout(words(card)[7]) ORDER BY ts)", words, shout) == [1, 1, 1, 2]
    assert column("shout(NULLIF(words(card)[2], 'card')) IS NULL", words, shout) == [True] * 4
    assert column("words(shout(card))", words, shout, rows=1) == ["A CARD WITH A LONG NAME 0".split()]


def test_only_the_rows_that_fail_are_set_aside():
    @samestream.function([pa.int64()], pa.float64())
    def inverse(ids):
        return [1 / (number - 2) for number in ids.to_pylist()]

    with pytest.warns(samestream.RejectedRowsWarning, match="1 row was .* INVERSE: ZeroDivisionError"):
        assert column("inverse(id)", inverse) == [-0.5, -1.0, 1.0]


@pytest.mark.parametrize("rows", [3, 200_000])
def test_a_function_that_always_fails_fails_the_job_soon(rows):
    calls = []

    @samestream.function([pa.int64()], pa.int64())
    def broken(ids):
        calls.append(1)
        return ids.no_such_method()

    with pytest.raises(samestream.JobError, match="`broken` fails on every row") as raised:
        column("broken(id)", broken, rows=rows)
    assert isinstance(raised.value.__cause__, AttributeError)
    assert len(calls) < 100_000


def test_ctrl_c_does_not_wait_for_the_rest_of_a_slow_step():
    calls = []

    @samestream.function([pa.int64()], pa.int64())
    def slow(ids):
        calls.append(1)
        if len(calls) == 1:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.5)
        return ids

    with pytest.raises(KeyboardInterrupt):
        column("slow(id)", slow, rows=200_000)
    assert len(calls) < 20


def test_a_function_cannot_take_a_built_in_name():
    with pytest.raises(samestream.SqlError, match="abs"):
        column("id", samestream.Function("abs", [pa.int64()], pa.int64(), pc.abs))
