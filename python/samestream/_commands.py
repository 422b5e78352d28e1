"""`replay`, `run`, `verify` and `explain`.

A job is a file's path, or SQL itself. `${NAME}` comes from `variables`, or else from the environment. `progress` is by
default shown in a terminal or a notebook.
"""

import os
import threading
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Literal

import pyarrow as pa

from ._functions import Function
from ._plan import Input, PathLike, Plan, Time, limits, period, time_text
from ._results import Batches, Replaying, Results, place_of, whole
from ._summary import Summary, Verdict, warn_of_rejected
from ._watch import Watch


def replay(
    job: PathLike,
    inputs: Mapping[str, Input] | None = None,
    *,
    functions: Iterable[Function] = (),
    variables: Mapping[str, object] | None = None,
    start: Time | None = None,
    end: Time | None = None,
    until: Literal["caught-up"] | None = None,
    include_late: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
) -> Results:
    """Computes a job's results in memory, and writes to none of its sinks.

    Each table is read from `inputs`, else from its archive, else from its own files. `start` and `end` keep the
    results from one time and before another.
    """
    plan = Plan(job, variables, functions)
    schemas = plan.native.results()
    given = list((inputs or {}).items())
    task = plan.native.replay(given, period(start, end, until, include_late), limits(threads, memory))
    replaying = Replaying(Watch(task, plan.callers, progress=progress))
    parts: list[list[pa.Table]] = [[] for _ in schemas]
    for place, table in replaying.rows():
        parts[place].append(table)
    assert replaying.summary
    tables = {name: whole(own, schema) for (name, schema), own in zip(schemas, parts, strict=True)}
    return Results(tables, replaying.rejected, replaying.summary)


def replay_batches(
    job: PathLike,
    inputs: Mapping[str, Input] | None = None,
    *,
    sink: str | None = None,
    functions: Iterable[Function] = (),
    variables: Mapping[str, object] | None = None,
    start: Time | None = None,
    end: Time | None = None,
    until: Literal["caught-up"] | None = None,
    include_late: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
) -> Batches:
    """As `replay`, but gives one sink's rows as they are computed, so they need not fit in memory."""
    plan = Plan(job, variables, functions)
    schemas = plan.native.results()
    place, given = place_of([name for name, _ in schemas], sink), list((inputs or {}).items())
    task = plan.native.replay(given, period(start, end, until, include_late), limits(threads, memory))
    return Batches(Replaying(Watch(task, plan.callers, progress=progress)), place, schemas[place][1])


def run(
    job: PathLike,
    state: PathLike | None = None,
    *,
    functions: Iterable[Function] = (),
    variables: Mapping[str, object] | None = None,
    until: Literal["caught-up", "drained"] | None = None,
    checkpoint_interval: timedelta = timedelta(seconds=10),
    backfill: Mapping[str, PathLike] | None = None,
    cutover: Time | None = None,
    allow_gap: bool = False,
    listen: int | str | None = None,
    token: str | None = None,
    stop: threading.Event | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
) -> Summary:
    """Runs a job on its declared connectors, from the checkpoint in `state` if there is one.

    It returns when the input ends, at `until`, or once `stop` is set. At Ctrl-C it checkpoints, and then raises.
    `backfill` has the files with each table's rows before `cutover`.
    `listen` is a port or an address to serve HTTP on, and `token` what requests must then bring.
    """
    plan = Plan(job, variables, functions)
    state = plan.state(state)
    server = None if listen is None else (str(listen), os.environ.get("SAMESTREAM_TOKEN") if token is None else token)
    history = list((backfill or {}).items()), time_text(cutover), allow_gap
    task = plan.native.run(state, until, checkpoint_interval, history, server, limits(threads, memory))
    summary = Summary._of(Watch(task, plan.callers, progress=progress, is_live=True, stop=stop).finish())
    warn_of_rejected(summary, f"{state}/_rejected", calls_deep=1)
    return summary


def verify(
    job: PathLike,
    state: PathLike | None = None,
    *,
    inputs: Mapping[str, PathLike] | None = None,
    functions: Iterable[Function] = (),
    variables: Mapping[str, object] | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
) -> Verdict:
    """Replays a job as far as it has run, and compares that with what its sinks were given."""
    plan = Plan(job, variables, functions)
    task = plan.native.verify(plan.state(state), list((inputs or {}).items()), limits(threads, memory))
    return Verdict._of(Watch(task, plan.callers, progress=progress).finish())


def explain(job: PathLike, *, functions: Iterable[Function] = (), variables: Mapping[str, object] | None = None) -> str:
    """Checks a job, and describes its steps and the state that they keep."""
    return Plan(job, variables, functions).native.explain()
