"""Python functions that SQL can call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from .errors import JobError, UsageError

# Rows that may fail, with none passing, before the fault is taken to be the function's.
PATIENCE = 10_000


@dataclass(frozen=True)
class Function:
    """A function over Arrow arrays, with the name and types that it has in SQL."""

    name: str
    parameters: Sequence[pa.DataType]
    returns: pa.DataType
    body: Callable[..., Any]
    version: int = 0

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise UsageError(f"SQL cannot call a function named `{self.name}`: give it a name")
        if not all(isinstance(each, pa.DataType) for each in [*self.parameters, self.returns]):
            raise UsageError(f"the types of `{self.name}` must be PyArrow's, such as pyarrow.float64()")

    def __call__(self, *columns: pa.Array) -> Any:
        return self.body(*columns)


def function(
    parameters: Sequence[pa.DataType], returns: pa.DataType, *, name: str | None = None, version: int = 0
) -> Callable[[Callable[..., Any]], Function]:
    """Makes a `Function` of one that takes a PyArrow array for each parameter, and returns an array as long.

    Each row's result must depend on that row's arguments alone. Raise `version` whenever the results change.
    """
    return lambda body: Function(name or body.__name__, parameters, returns, body, version)


class Caller:
    """A function within one job. The engine sets aside rows that fail, so this notices when all of them do."""

    def __init__(self, function: Function):
        if not isinstance(function, Function):
            raise UsageError(f"{function!r} has no SQL types: declare it with @samestream.function")
        self.name, self.version = function.name, function.version
        self.parameters, self.returns = function.parameters, function.returns
        self._body = function.body
        self._has_passed = False
        self._failed_rows = 0
        self._failure: Exception | None = None

    def call(self, *columns: pa.Array) -> pa.Array:
        rows = len(columns[0]) if columns else 1
        try:
            result = self._conform(self._body(*columns), rows)
        except Exception as failure:
            self._failure = self._failure or failure
            self._failed_rows += rows == 1
            raise
        self._has_passed = True
        return result

    def _conform(self, result: Any, rows: int) -> pa.Array:
        if hasattr(result, "__arrow_c_stream__"):
            result = pa.chunked_array(result).combine_chunks()
        column = result.cast(self.returns) if isinstance(result, pa.Array) else pa.array(result, self.returns)
        if len(column) != rows:
            raise ValueError(f"it returned {len(column)} values for {rows} rows")
        return column

    def check(self, *, at_end: bool = False) -> None:
        if not self._has_passed and self._failed_rows >= (1 if at_end else PATIENCE):
            raise JobError(f"the function `{self.name}` fails on every row: {self._failure!r}") from self._failure
