"""What runs in Spark's Python workers: the engine, on one partition of one stage."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pyarrow as pa
from pyspark import TaskContext

from .. import _native
from .._functions import Function
from .._plan import Period, Plan
from .._watch import Watch

BLOCKS = "stage INT, channel INT, `partition` INT, `order` BIGINT, data BINARY"


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to plan the job again, and to run one of its stages."""

    text: str
    variables: dict[str, str]
    functions: list[Function]
    fingerprint: int
    partitions: int
    period: Period
    memory: str
    stage: int = 0
    identity: UUID = field(default_factory=uuid4)
    """Or Spark would take another replay's cached blocks for this one's, though the files had changed."""

    def on_batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """For rows that Spark has read, or a keyed stage's blocks."""
        batches = iter(batches)
        if (first := next(batches, None)) is not None:
            yield from self._run(pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches)))

    def on_splits(self, splits: list[str | None], numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                yield from self._run(splits[number])

    def _run(self, given: str | pa.RecordBatchReader | None) -> Iterator[pa.RecordBatch]:
        context, plan = TaskContext.get(), Plan(self.text + "\n", self.variables, self.functions)
        assert context
        number = context.partitionId()
        task = _native.run_stage(plan.native, self, number, given, _disk(number), (context.cpus(), self.memory))
        for _, blocks in Watch(task, plan.callers, progress=False).rows():
            yield from blocks.to_batches()


def _disk(number: int) -> str:
    """One of the folders that Spark itself spills to."""
    folders = os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")
    return folders[number % len(folders)]


def unpack(schema: pa.Schema, blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows in blocks, with the types that Spark expects."""
    for batch in blocks:
        for block in batch["data"]:
            yield from (rows.cast(schema) for rows in pa.ipc.open_stream(block.as_buffer()))
