from collections import Counter
from datetime import datetime, timedelta

import pyarrow as pa

START = datetime(2025, 3, 1)
PAYMENTS = "CREATE TABLE payments (id BIGINT, card STRING, amount DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)"
FEATURES = """SELECT id, card, ts,
  SUM(amount) OVER (PARTITION BY card ORDER BY ts RANGE INTERVAL '10' SECOND PRECEDING) AS spend FROM payments"""
SPEND = f"{PAYMENTS};\n{FEATURES}"


def payments(count):
    """One a second, on three cards in turn."""
    return pa.table(
        {
            "id": range(count),
            "card": [f"a card with a long name {number % 3}" for number in range(count)],
            "amount": [float(number % 100) for number in range(count)],
            "ts": pa.array([START + timedelta(seconds=number) for number in range(count)], pa.timestamp("ms")),
        }
    )


def spends(count):
    return [float(sum(earlier % 100 for earlier in range(number, max(number - 11, -1), -3))) for number in range(count)]


def rows_of(table):
    """As a multiset. A float's text keeps its bits, and the sign of a zero."""
    return Counter(map(repr, table.to_pylist()))


def assert_identical(got, want):
    assert got.column_names == want.column_names
    assert rows_of(got) == rows_of(want.cast(got.schema))
