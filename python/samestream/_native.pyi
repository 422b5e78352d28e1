from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Protocol, TypeAlias, final

import pyarrow as pa

__all__ = [
    "CALLER",
    "COUNTS",
    "REJECTED",
    "VERSION",
    "Job",
    "Stage",
    "Task",
    "columns",
    "command",
    "cut",
    "fingerprint",
    "rejected_schema",
    "run_stage",
    "split",
    "table_name",
    "take_log",
    "total",
]

_Path: TypeAlias = str | PathLike[str]
# The first time, the end, whether to stop at caught-up, and whether to include late rows.
_Period: TypeAlias = tuple[str | None, str | None, bool, bool]
# Threads and memory.
_Limits: TypeAlias = tuple[int | None, str | None]

VERSION: str
CALLER: int
COUNTS: int
REJECTED: int

class _Definition(Protocol):
    name: str
    parameters: Sequence[pa.DataType]
    returns: pa.DataType
    version: int
    def call(self, *columns: pa.Array) -> pa.Array: ...

class _Assignment(Protocol):
    @property
    def fingerprint(self) -> int: ...
    @property
    def stage(self) -> int: ...
    @property
    def partitions(self) -> int: ...
    @property
    def period(self) -> _Period: ...

@final
class Job:
    def __new__(cls, name: str, text: str, variables: Mapping[str, str], functions: Sequence[_Definition]) -> Job: ...
    def explain(self) -> str: ...
    def text(self) -> str: ...
    def results(self) -> list[tuple[str, pa.Schema]]: ...
    def replay(self, inputs: Sequence[tuple[str, object]], period: _Period, limits: _Limits) -> Task: ...
    def run(
        self,
        state: _Path,
        until: str | None,
        checkpoint_interval: timedelta,
        backfill: tuple[Sequence[tuple[str, _Path]], str | None, bool],
        listen: tuple[str, str | None] | None,
        limits: _Limits,
    ) -> Task: ...
    def verify(self, state: _Path, inputs: Sequence[tuple[str, _Path]], limits: _Limits) -> Task: ...

@final
class Task:
    @property
    def ended(self) -> bool: ...
    def poll(self) -> tuple[int | None, pa.Table] | None: ...
    def progress(self) -> dict[str, Any]: ...
    def stop(self) -> None: ...
    def abandon(self) -> None: ...
    def outcome(self) -> dict[str, Any]: ...

@final
class Stage:
    @property
    def headline(self) -> str: ...
    @property
    def table(self) -> str | None: ...
    @property
    def reads(self) -> list[int]: ...
    @property
    def is_keyless(self) -> bool: ...
    @property
    def results(self) -> list[int]: ...
    @property
    def is_read_once(self) -> bool: ...

def command(arguments: Sequence[str]) -> int: ...
def take_log() -> list[str]: ...
def rejected_schema() -> pa.Schema: ...
def cut(job: Job) -> list[Stage]: ...
def fingerprint(job: Job) -> int: ...
def table_name(job: Job, table: str) -> str: ...
def columns(job: Job, table: str, names: Sequence[str]) -> list[int]: ...
def split(
    job: Job, table: str, given: Sequence[tuple[str, _Path]], period: _Period, tasks: int
) -> tuple[list[str], list[str]]: ...
def total(job: Job, counts: Sequence[bytes]) -> dict[str, Any]: ...
def run_stage(
    job: Job,
    assignment: _Assignment,
    number: int,
    given: str | pa.RecordBatchReader | None,
    scratch: _Path,
    limits: _Limits,
) -> Task: ...
