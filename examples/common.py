"""What the examples' generators share."""

from datetime import datetime, timedelta
from random import Random
from typing import Any

Row = dict[str, Any]
# By file name. A .jsonl file stands for a Kafka topic, and has its time in `ts`. A .csv file is read as it is.
Files = dict[str, list[Row]]

START = datetime(2025, 3, 1)
SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


def within(random: Random, span: timedelta) -> timedelta:
    """A whole number of seconds, so that rows tie and fall on the edges of windows."""
    return random.randrange(span // SECOND) * SECOND


def money(random: Random, typical: float) -> float:
    return round(typical * random.lognormvariate(0, 0.5), 2)


def numbered(column: str, rows: list[Row]) -> list[Row]:
    return [{column: number, **row} for number, row in enumerate(rows, 1)]
