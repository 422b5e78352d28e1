"""What the generator knows of a table or view, and SQL text that holds two dialects at once."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

EITHER = re.compile("\x01(.*?)\x02(.*?)\x03", re.DOTALL)


def ours(sql: str) -> str:
    return EITHER.sub(r"\1", sql)


def theirs(sql: str) -> str:
    return EITHER.sub(r"\2", sql)


def either(samestream: str, duckdb: str) -> str:
    """Text that reads differently in the two dialects."""
    return f"\x01{ours(samestream)}\x02{theirs(duckdb)}\x03"


class Kind(Enum):
    INT = auto()
    DECIMAL = auto()
    FLOAT = auto()
    WILD = auto()  # floats among which are NaN, infinities and extremes
    TEXT = auto()
    BOOL = auto()
    TIME = auto()
    DATE = auto()
    ARRAY = auto()  # of integers
    ROW = auto()  # of an integer `a` and a text `b`
    ROUGH = auto()  # floats that DuckDB rounds otherwise, so nothing may branch on them
    UNCHECKED = auto()  # DuckDB has no such value, so only the engine's own runs are compared


# The kinds that are the same in both engines, and so can be keys, be ordered and be tested.
SCALARS = (Kind.INT, Kind.DECIMAL, Kind.FLOAT, Kind.WILD, Kind.TEXT, Kind.BOOL, Kind.TIME, Kind.DATE)


@dataclass(frozen=True)
class Value:
    """A column, or an expression of columns."""

    sql: str
    kind: Kind
    is_key: bool = False  # it has few different values
    is_event_time: bool = False


@dataclass
class Relation:
    columns: list[Value]
    query: str = ""  # empty for a table
    inputs: list["Relation"] = field(default_factory=list)
    # False if the rows depend on what only this engine defines: its order of ties, or the rows it sets aside.
    comparable: bool = True
    may_wait: bool = False  # for the end of its input
    name: str = ""
    rows: int = 0
    unique: list[str] | None = None  # columns in which no two rows agree

    def __post_init__(self) -> None:
        self.comparable &= all(each.comparable for each in self.inputs)
        self.may_wait |= any(each.may_wait for each in self.inputs)

    @property
    def time(self) -> Value | None:
        return next((column for column in self.columns if column.is_event_time), None)

    def of(self, *kinds: Kind) -> list[Value]:
        return [column for column in self.columns if column.kind in kinds]

    def lineage(self) -> set[str]:
        """Its own name, and those of all that it is made from."""
        return {self.name}.union(*(each.lineage() for each in self.inputs))


class Unfit(Exception):
    """The step that was drawn cannot be built on the relation that was drawn."""
