"""From a call's arguments to a planned job."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Protocol, TypeAlias

from . import _native
from ._functions import Caller, Function
from .errors import UsageError


class ArrowStream(Protocol):
    """A pandas or Polars DataFrame, a PyArrow table or reader, or anything else with Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


PathLike: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = PathLike | ArrowStream
Time: TypeAlias = str | date
Period: TypeAlias = tuple[str | None, str | None, bool, bool]
Limits: TypeAlias = tuple[int | None, str | None]

# What errors call SQL that is no file.
INLINE = "<sql>"


class Plan:
    """A job that can be started once."""

    def __init__(self, job: PathLike, variables: Mapping[str, object] | None, functions: Iterable[Function]):
        self._name, text = _read(job)
        self.callers = [Caller(function) for function in functions]
        self.given_variables = {name: str(value) for name, value in (variables or {}).items()}
        self.native = _native.Job(self._name, text, _environment() | self.given_variables, self.callers)

    def state(self, given: PathLike | None) -> PathLike:
        """By default it is named after the job's file, as in the command."""
        if given is None and self._name == INLINE:
            raise UsageError("a job that is no file has no default `state`: name a folder")
        return Path(self._name).with_suffix(".state").name if given is None else given


def _read(job: PathLike) -> tuple[str, str]:
    """SQL has a space somewhere, and does not end as a file's name does."""
    if isinstance(job, str) and len(job.split()) > 1 and ("\n" in job or not _is_file_name(job)):
        return INLINE, job
    try:
        return os.fspath(job), Path(job).read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read the job {job}: {error}") from error


def _is_file_name(text: str) -> bool:
    return text.lower().endswith(".sql") or os.path.isfile(text)


def _environment() -> dict[str, str]:
    """Without what is not UTF-8, as in the command."""
    return {name: value for name, value in os.environ.items() if _is_utf8(name + value)}


def _is_utf8(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def period(start: Time | None, end: Time | None, until: str | None, include_late: bool) -> Period:
    if until not in (None, "caught-up"):
        raise UsageError(f"until is '{until}', but a replay takes only 'caught-up'")
    return time_text(start), time_text(end), until is not None, include_late


def time_text(time: Time | None) -> str | None:
    return time.isoformat() if isinstance(time, date) else time


def limits(threads: int | None, memory: int | str | None) -> Limits:
    return threads, None if memory is None else str(memory)
