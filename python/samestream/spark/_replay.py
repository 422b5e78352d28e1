"""Lays a job's stages out as Spark DataFrames.

Between stages, a Spark row is a whole block of our rows with its address. Spark shuffles and sorts those, and the
engine does everything to the rows within them.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Self

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import col, lit
from pyspark.sql.pandas.types import from_arrow_schema

from .. import _native
from .._functions import Function
from .._plan import PathLike, Plan, Time, period
from .._summary import Summary, warn_of_rejected
from ..errors import UsageError
from ._tasks import BLOCKS, Assignment, unpack
from ._types import spark_compatible

TASKS_PER_CORE = 2
# The engine reads these itself, in Spark's tasks, so that they mean what they mean on one machine.
OWN_SCHEMES = {"s3", "gs", "az"}
TYPE_INFERENCE = "spark.sql.sources.partitionColumnTypeInference.enabled"


class Results(Mapping[str, DataFrame]):
    """A DataFrame for each sink, by name. Their rows lie on the executors' disks until this is closed."""

    def __init__(self, frames: dict[str, DataFrame], rejected: DataFrame, summary: Summary, kept: list[DataFrame]):
        self._frames, self._kept = frames, kept
        self.rejected = rejected
        """The rows set aside: their table, position, reason and payload."""
        self.summary = summary

    def __getitem__(self, sink: str) -> DataFrame:
        return self._frames[sink]

    def __iter__(self) -> Iterator[str]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)

    def close(self) -> None:
        """Frees the disks. Spark would then compute a DataFrame again for each use."""
        _release(self._kept)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def replay(
    spark: SparkSession,
    job: PathLike,
    inputs: Mapping[str, DataFrame | PathLike] | None = None,
    *,
    functions: Iterable[Function] = (),
    variables: Mapping[str, object] | None = None,
    start: Time | None = None,
    end: Time | None = None,
    include_late: bool = False,
    partitions: int | None = None,
    memory: int | str = "512MiB",
) -> Results:
    """As `samestream.replay`, on a cluster. It returns once the job has run.

    `partitions` is the number of tasks in each keyed stage, by default two for each core. `memory` is for each task.
    """
    functions = list(functions)
    plan = Plan(job, variables, functions)
    schemas = [(name, spark_compatible(name, schema)) for name, schema in plan.native.results()]
    if partitions is None:
        partitions = TASKS_PER_CORE * spark.sparkContext.defaultParallelism
    if partitions < 1:
        raise UsageError(f"partitions is {partitions}, but must be at least 1")
    text = plan.native.text()
    # Of the driver's environment, workers get only what the job names.
    named = {name: os.environ[name] for name in re.findall(r"\$\{\s*(\w+)\s*\}", text) if name in os.environ}
    assignment = Assignment(
        text=text,
        variables=named | plan.given_variables,
        functions=functions,
        fingerprint=_native.fingerprint(plan.native),
        partitions=partitions,
        period=period(start, end, None, include_late),
        memory=str(memory),
    )
    layout = _Layout(spark, plan.native, assignment, inputs or {})
    summary = layout.compute()
    frames = {name: layout.rows(place, schema) for place, (name, schema) in enumerate(schemas)}
    rejected = layout.rows(_native.REJECTED, spark_compatible("rejected", _native.rejected_schema()))
    example = rejected.first() if summary.set_aside else None
    warn_of_rejected(summary, "`rejected`", example.reason if example else None, calls_deep=1)
    return Results(frames, rejected, summary, [blocks for _, blocks in layout.kept])


class _Layout:
    def __init__(
        self, spark: SparkSession, job: _native.Job, assignment: Assignment, inputs: Mapping[str, DataFrame | PathLike]
    ):
        self._spark, self._job, self._notes = spark, job, list[str]()
        given = {_native.table_name(job, table): _resolve(spark, table, source) for table, source in inputs.items()}
        self._paths = [(table, "" if isinstance(source, DataFrame) else source) for table, source in given.items()]
        if len(given) < len(inputs):
            raise UsageError("two inputs name the same table")
        stages, outputs = _native.cut(job), list[DataFrame]()
        for number, stage in enumerate(stages):
            own = replace(assignment, stage=number)
            if stage.table is not None:
                outputs.append(self._read(own, stage.table, given.get(stage.table)))
            elif stage.reads:
                blocks = _union(outputs[earlier].where(col("stage") == number) for earlier in stage.reads)
                blocks = blocks.repartitionById(1 if stage.is_keyless else own.partitions, "partition")
                outputs.append(blocks.sortWithinPartitions("order").mapInArrow(own.on_batches, BLOCKS))
            else:
                outputs.append(self._hand_out(own, [None]))
        self.kept = [(stage, blocks) for stage, blocks in zip(stages, outputs, strict=True) if not stage.is_read_once]
        """The stages whose blocks are needed more than once. All results and reports end in these."""

    def _read(self, assignment: Assignment, table: str, given: DataFrame | PathLike | None) -> DataFrame:
        if isinstance(given, DataFrame):
            names = [given.columns[place] for place in _native.columns(self._job, table, given.columns)]
            needed = [col("`{}`".format(name.replace("`", "``"))) for name in names]
            return given.select(needed or [lit(0)]).mapInArrow(assignment.on_batches, BLOCKS)
        splits, notes = _native.split(self._job, table, self._paths, assignment.period, assignment.partitions)
        self._notes += notes
        return self._hand_out(assignment, [*splits])

    def _hand_out(self, assignment: Assignment, splits: list[str | None]) -> DataFrame:
        numbers = self._spark.range(len(splits), numPartitions=len(splits))
        return numbers.mapInArrow(partial(assignment.on_splits, splits), BLOCKS)

    def compute(self) -> Summary:
        """Runs every stage. Counts travel as blocks too, so a task that is run twice counts once."""
        counts, context = list[bytes](), self._spark.sparkContext
        description = context.getLocalProperty("spark.job.description")
        try:
            for stage, blocks in self.kept:
                context.setJobDescription(f"samestream: {stage.headline}")
                blocks.persist(StorageLevel.DISK_ONLY)
                counts += [bytes(row.data) for row in _data(blocks, _native.COUNTS).collect()]
            summary = Summary._of(_native.total(self._job, counts))
        except BaseException:
            _release([blocks for _, blocks in self.kept])
            raise
        finally:
            context.setLocalProperty("spark.job.description", description)  # type: ignore[arg-type]
        return replace(summary, notes=self._notes + summary.notes)

    def rows(self, channel: int, schema: pa.Schema) -> DataFrame:
        holders = [blocks for stage, blocks in self.kept if channel == _native.REJECTED or channel in stage.results]
        data = _union(_data(blocks, channel) for blocks in holders)
        return data.mapInArrow(partial(unpack, schema), from_arrow_schema(schema, prefer_timestamp_ntz=True))


def _resolve(spark: SparkSession, table: str, given: DataFrame | PathLike) -> DataFrame | PathLike:
    """A DataFrame for all that Spark reads."""
    if not isinstance(given, DataFrame | str | os.PathLike):
        raise UsageError(f"the input of `{table}` is a {type(given).__name__}: give a Spark DataFrame or a path")
    if isinstance(given, str) and (url := re.match(r"(\w+):/", given)) and url[1] not in OWN_SCHEMES:
        return _read_parquet(spark, given)
    return given


def _read_parquet(spark: SparkSession, url: str) -> DataFrame:
    """As the engine would: every folder counts, and a `key=value` folder's value is text until it meets its column."""
    frame = spark.read.parquet(url, mergeSchema=True, recursiveFileLookup=True)
    if not any(re.search(r"/[^/]+=[^/]*/", file) for file in frame.inputFiles()):
        return frame
    inference = spark.conf.get(TYPE_INFERENCE)
    spark.conf.set(TYPE_INFERENCE, False)
    try:
        return spark.read.parquet(url, mergeSchema=True)
    finally:
        spark.conf.set(TYPE_INFERENCE, str(inference))


def _data(blocks: DataFrame, channel: int) -> DataFrame:
    return blocks.where((col("stage") == _native.CALLER) & (col("channel") == channel)).select("data")


def _union(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.union(right), frames)


def _release(kept: list[DataFrame]) -> None:
    # Later stages first, or Spark would plan their caches afresh.
    for blocks in reversed(kept):
        blocks.unpersist()
