"""What a job reports when it ends."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

from .errors import RejectedRowsWarning


@dataclass(frozen=True)
class TableCounts:
    """What became of one table's rows."""

    rows: int
    unreadable: int
    late: int
    admitted: int
    tombstones: int


@dataclass(frozen=True)
class Summary:
    tables: dict[str, TableCounts]
    sinks: dict[str, int]
    """The rows given to each."""
    set_aside: int
    finished: bool
    """Whether the input has ended, and every result is out."""
    notes: list[str]

    @classmethod
    def _of(cls, native: dict[str, Any]) -> Self:
        tables = {table: TableCounts(**counts) for table, counts in native["tables"]}
        return cls(tables, dict(native["sinks"]), native["set_aside"], native["finished"], native["notes"])


@dataclass(frozen=True)
class SinkVerdict:
    is_identical: bool
    live_rows: int
    replayed_rows: int
    differences: list[str]
    causes: list[str]


@dataclass(frozen=True)
class Verdict:
    """What `verify` found. It is true if every sink is identical."""

    sinks: dict[str, SinkVerdict]
    _text: str = field(repr=False)

    @classmethod
    def _of(cls, native: dict[str, Any]) -> Self:
        return cls({name: SinkVerdict(**found) for name, found in native["sinks"]}, native["text"])

    @property
    def is_identical(self) -> bool:
        return all(sink.is_identical for sink in self.sinks.values())

    def __bool__(self) -> bool:
        return self.is_identical

    def __str__(self) -> str:
        return self._text.rstrip()


def warn_of_rejected(summary: Summary, where: str, reason: str | None = None, *, calls_deep: int) -> None:
    """`calls_deep` is how many of the package's own calls lie between this one and the user's."""
    if summary.set_aside:
        rows = "1 row was" if summary.set_aside == 1 else f"{summary.set_aside:,} rows were"
        example = f", such as for this: {reason}" if reason else ""
        warnings.warn(f"{rows} set aside in {where}{example}", RejectedRowsWarning, stacklevel=calls_deep + 2)
