"""One SQL file computes features live and by replay, and both give the same rows, bit for bit."""

from ._commands import explain, replay, replay_batches, run, verify
from ._functions import Function, function
from ._native import VERSION as __version__
from ._results import Batches, Results
from ._summary import SinkVerdict, Summary, TableCounts, Verdict
from .errors import Error, JobError, RejectedRowsWarning, SqlError, UsageError

__all__ = [
    "Batches",
    "Error",
    "Function",
    "JobError",
    "RejectedRowsWarning",
    "Results",
    "SinkVerdict",
    "SqlError",
    "Summary",
    "TableCounts",
    "UsageError",
    "Verdict",
    "__version__",
    "explain",
    "function",
    "replay",
    "replay_batches",
    "run",
    "verify",
]
