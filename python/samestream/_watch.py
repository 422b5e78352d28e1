"""Follows the engine's thread: takes its rows, shows its progress and log, and stops it at Ctrl-C."""

import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from . import _native
from ._functions import Caller

LOG = logging.getLogger("samestream")
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING}
BAR_DELAY_S = 1.0


class Watch:
    def __init__(
        self,
        task: _native.Task,
        callers: Sequence[Caller],
        *,
        progress: bool | None,
        is_live: bool = False,
        stop: threading.Event | None = None,
    ):
        self._task, self.callers, self._is_live, self._stop = task, callers, is_live, stop
        self._shows_bar = _has_viewer() if progress is None else progress
        self.outcome: dict[str, Any] = {}

    def rows(self) -> Iterator[tuple[int | None, pa.Table]]:
        """Gives each result's place with some of its rows, until the job ends. Then there is an outcome."""
        task, bar = self._task, _Bar() if self._shows_bar else None
        try:
            while not task.ended:
                if rows := task.poll():
                    yield rows
                if self._stop and self._stop.is_set():
                    task.stop()
                for caller in self.callers:
                    caller.check()
                if bar:
                    bar.show(task.progress())
                _pass_on_log()
        except BaseException as reason:
            self.end(cleanly=self._is_live and isinstance(reason, KeyboardInterrupt))
            raise
        finally:
            if bar:
                bar.close()
        self.outcome = task.outcome()

    def finish(self) -> dict[str, Any]:
        """For a job that gives no rows."""
        for _ in self.rows():
            pass
        return self.outcome

    def end(self, *, cleanly: bool = False) -> None:
        """Waits, so that nothing runs on behind the caller's back. A second Ctrl-C ends the wait."""
        task = self._task
        if not cleanly:
            task.abandon()
        # To a live job, a stop means a checkpoint.
        if cleanly or not self._is_live:
            task.stop()
        try:
            while not task.ended:
                task.poll()
        finally:
            task.abandon()
            _pass_on_log()
        if cleanly:
            task.outcome()


def _pass_on_log() -> None:
    for entry in _native.take_log():
        level, _, text = entry.partition(" ")
        LOG.log(LEVELS.get(level, logging.INFO), "%s", text)


def _has_viewer() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Bar:
    """The share done, while that is known and not all of it, and the rows read."""

    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self._bar = tqdm(total=1.0, delay=BAR_DELAY_S, leave=False, miniters=0, smoothing=0)

    def show(self, progress: dict[str, Any]) -> None:
        done, rows = progress["done"], sum(counts["rows"] for _, counts in progress["tables"])
        has_backlog = done is not None and done < 0.99
        self._bar.bar_format = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left" if has_backlog else "{desc}"
        self._bar.set_description_str(f"{rows:,} rows in", refresh=False)
        self._bar.update((done or 0) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
