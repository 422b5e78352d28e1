"""Random tables with NULLs, ties, skew and awkward values, written as files that arrive out of order."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

from relation import Kind, Relation, Value

SPAN_S = 600
# The second lies astride 1970, where rounding down and rounding toward zero part.
STARTS = (datetime(2024, 2, 29, 23, 55), datetime(1969, 12, 31, 23, 55))
WILD = (math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 5e-324, 1e-300, 1e300, 0.1, 1.0, -1.0, 2.0**53)
TEXTS = (
    "",
    " ",
    "a",
    "A",
    "ab",
    "a%",
    "null",
    "é",
    "日本語",
    'say "hi"',
    "longer than twelve bytes",
    "longer than that",
)

COLUMNS = {
    Value("id", Kind.INT): ("BIGINT", pa.int64()),
    Value("k", Kind.TEXT, is_key=True): ("STRING", pa.string()),
    Value("g", Kind.INT, is_key=True): ("INT", pa.int32()),
    Value("n", Kind.INT): ("BIGINT", pa.int64()),
    Value("x", Kind.FLOAT): ("DOUBLE", pa.float64()),
    Value("w", Kind.WILD, is_key=True): ("DOUBLE", pa.float64()),
    Value("d", Kind.DECIMAL): ("DECIMAL(9, 2)", pa.decimal128(9, 2)),
    Value("s", Kind.TEXT): ("STRING", pa.string()),
    Value("p", Kind.BOOL, is_key=True): ("BOOLEAN", pa.bool_()),
    Value("born", Kind.DATE, is_key=True): ("DATE", pa.date32()),
    Value("items", Kind.ARRAY): ("ARRAY<BIGINT>", pa.list_(pa.int64())),
    Value("f", Kind.WILD): ("FLOAT", pa.float32()),
    Value("nested", Kind.ROW): ("ROW<a SMALLINT, b STRING>", pa.struct({"a": pa.int16(), "b": pa.string()})),
}


@dataclass
class Table:
    name: str
    rows: pa.Table  # in the order of arrival
    delay_s: int | None  # None for a reference table, which has no event time
    format: str
    cuts: list[int]  # where one file ends and the next begins

    def relation(self) -> Relation:
        return Relation([*COLUMNS, Value("ts", Kind.TIME, is_event_time=self.delay_s is not None)], name=self.name)

    def declaration(self, watched: bool) -> str:
        columns = [f"{column.sql} {sql}" for column, (sql, _) in COLUMNS.items()]
        columns.append(f"ts TIMESTAMP({3 if self.rows['ts'].type.unit == 'ms' else 6})")
        options = f"'connector' = 'filesystem', 'path' = 'in/{self.name}', 'format' = '{self.format}'"
        if self.delay_s is not None:
            columns.append(f"WATERMARK FOR ts AS ts - INTERVAL '{self.delay_s}' SECOND")
            options += ", 'source.monitor-interval' = '1 s'" if watched else ""
        return f"CREATE TABLE {self.name} ({', '.join(columns)})\nWITH ({options});"

    def deliver(self, folder: Path, share: float) -> None:
        """Makes sure that this share of the files has arrived. A reference table arrives whole."""
        (folder / self.name).mkdir(parents=True, exist_ok=True)
        spans = list(pairwise([0, *self.cuts, len(self.rows)]))
        arrived = len(spans) if self.delay_s is None else math.ceil(share * len(spans))
        for index, (start, end) in enumerate(spans[:arrived]):
            file = folder / self.name / f"{index:03}.{self.format}"
            if not file.exists():
                write(self.rows[start:end], file)
                os.utime(file, (index + 1, index + 1))  # a watched folder is read oldest first

    def shuffle(self, dice: Random, file: Path) -> None:
        write(self.rows.take(dice.sample(range(len(self.rows)), len(self.rows))), file)


def write(rows: pa.Table, file: Path) -> None:
    if file.suffix == ".parquet":
        pq.write_table(rows, file, row_group_size=max(len(rows) // 3, 1))
        return
    spelled = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
    lines = (row | {name: spelled.get(str(row[name]), row[name]) for name in "wf"} for row in rows.to_pylist())
    file.write_text("".join(json.dumps(line, default=str) + "\n" for line in lines))


def draw_table(dice: Random, name: str, count: int, start: datetime, timed: bool) -> Table:
    keys, skew = dice.choice([2, 5, max(count // 10, 3), count]), dice.choice([1, 1, 4])
    delay_s, tick_us = dice.choice([0, 1, 5, 60]), dice.choice([1, 1000, 1_000_000, 5_000_000])
    times = [dice.randrange(SPAN_S * 1_000_000 // tick_us) * tick_us for _ in range(count)]
    times.sort(key=lambda time: time + dice.choice([0, 1, dice.random()]) * delay_s * 1_000_000)

    def column(value: Callable[[], object]) -> list[object]:
        nulls = dice.choice([0, 0.05, 0.05, 0.4])
        return [None if dice.random() < nulls else value() for _ in range(count)]

    values = [
        dice.sample(range(count), count),
        column(lambda: f"key {int(dice.random() ** skew * keys)}"),
        column(lambda: dice.randrange(-1, 5)),
        column(lambda: dice.choice([dice.randrange(-3, 10), dice.randrange(-1000, 1000)])),
        column(lambda: dice.choice([0.0, -0.0, 0.5, 1.0, dice.randrange(-9999, 9999) / 100, dice.uniform(-9, 99)])),
        column(lambda: dice.choice(WILD)),
        column(lambda: Decimal(dice.choice([0, 100, 150, dice.randrange(-99999, 99999)])).scaleb(-2)),
        column(lambda: dice.choice(TEXTS)),
        column(lambda: dice.random() < 0.6),
        column(lambda: date(1969, 12, 29) + timedelta(dice.choice([0, 1, 2, 3, 4, 19_785]))),
        column(lambda: [dice.choice([None, 0, 1, 2, 7]) for _ in range(dice.randrange(4))]),
        column(lambda: dice.choice([math.nan, math.inf, 0.0, -0.0, 1.0, -2.25])),
        column(lambda: {"a": dice.choice([None, 0, 1, 300]), "b": dice.choice([None, *TEXTS[-3:]])}),
    ]
    arrays = {
        each.sql: pa.array(cells, arrow) for (each, (_, arrow)), cells in zip(COLUMNS.items(), values, strict=True)
    }
    unit = pa.timestamp("us" if tick_us == 1 else "ms")
    arrays["ts"] = pa.array([start + timedelta(microseconds=time) for time in times], unit)
    cuts = sorted(dice.sample(range(1, count), min(dice.choice([2, 6, 15]), count - 1)))
    return Table(name, pa.table(arrays), delay_s if timed else None, dice.choice(["json", "parquet"]), cuts)


def draw_tables(dice: Random, rows: int) -> list[Table]:
    start = dice.choice(STARTS)
    return [
        draw_table(dice, "events", rows, start, timed=True),
        draw_table(dice, "others", dice.randint(rows // 4 + 1, rows), start, timed=True),
        draw_table(dice, "reference", dice.randint(1, 30), start, timed=False),
    ]
