"""A replay's results, whole or as they come."""

from collections.abc import ItemsView, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from . import _native
from ._summary import Summary, warn_of_rejected
from ._watch import Watch
from .errors import UsageError

if TYPE_CHECKING:
    import pandas
    import polars


def place_of(names: Sequence[str], sink: str | None) -> int:
    """Without a name, the job must have one result."""
    if sink is None and len(names) == 1:
        return 0
    if sink is None or sink not in names:
        raise UsageError(f"name one of the job's results: {', '.join(map(repr, names))}")
    return names.index(sink)


def whole(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables(tables) if tables else schema.empty_table()


class Replaying:
    """Gives the rows of every result, and keeps those set aside."""

    def __init__(self, watch: Watch):
        self.watch = watch
        self._rejected: list[pa.Table] = []
        self.summary: Summary | None = None

    @property
    def rejected(self) -> pa.Table:
        return whole(self._rejected, _native.rejected_schema())

    def rows(self) -> Iterator[tuple[int, pa.Table]]:
        for place, table in self.watch.rows():
            if place is None:
                self._rejected.append(table.combine_chunks())
            else:
                yield place, table
        for caller in self.watch.callers:
            caller.check(at_end=True)
        self.summary = Summary._of(self.watch.outcome)
        reason = self._rejected[0]["reason"][0].as_py() if self._rejected else None
        warn_of_rejected(self.summary, "`rejected`", reason, calls_deep=2)


# Not a Mapping, which Polars would take for columns by name.
class Results:
    """A PyArrow table for each sink, by name. A closing SELECT is named `SELECT`."""

    def __init__(self, tables: dict[str, pa.Table], rejected: pa.Table, summary: Summary):
        self._tables = tables
        self.rejected = rejected
        """The rows set aside: their table, position, reason and payload."""
        self.summary = summary

    def __getitem__(self, sink: str) -> pa.Table:
        return self._tables[sink]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def items(self) -> ItemsView[str, pa.Table]:
        return self._tables.items()

    def __repr__(self) -> str:
        sinks = [f"{name}: {table.num_rows:,} rows" for name, table in self.items()]
        return f"Results({', '.join(sinks)}, {self.summary.set_aside:,} set aside)"

    def to_arrow(self, sink: str | None = None) -> pa.Table:
        """A job with one result needs no name, here or in the other conversions."""
        return list(self._tables.values())[place_of(list(self), sink)]

    def to_pandas(self, sink: str | None = None) -> "pandas.DataFrame":
        frame: pandas.DataFrame = self.to_arrow(sink).to_pandas()
        return frame

    def to_polars(self, sink: str | None = None) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(self.to_arrow(sink))

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


class Batches(Iterator[pa.RecordBatch]):
    """One sink's rows, as they are computed. The job waits for the reader, and ends when this is closed."""

    def __init__(self, replaying: Replaying, place: int, schema: pa.Schema):
        self._replaying = replaying
        self._batches = (batch for own, table in replaying.rows() if own == place for batch in table.to_batches())
        self.schema = schema

    @property
    def rejected(self) -> pa.Table:
        """The rows set aside so far."""
        return self._replaying.rejected

    @property
    def summary(self) -> Summary | None:
        """None until the last batch has been read."""
        return self._replaying.summary

    def __next__(self) -> pa.RecordBatch:
        return next(self._batches)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self).__arrow_c_stream__(requested_schema)

    def close(self) -> None:
        self._batches.close()
        self._replaying.watch.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
