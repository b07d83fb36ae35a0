"""A DataFrame as a source of rows. Each pass is one Spark job."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from eigenspace.sources.source import Block, Source, Summary
from eigenspace.spark.partitions import repartition_by_id
from eigenspace.spark.rows import Layout
from eigenspace.spark.tasks import SCHEMA, Counts, Partial, Pass, Reader, selected_columns

_BATCH_BYTES = 1 << 20  # small enough to stay in the CPU cache
_BATCH_ROWS = 256, 10_000  # the range for Spark 3. Wide rows may be sparse, and so be small.
_MOST_DIRECT, _DRIVER_BYTES = 8, 1 << 27  # limits for collecting summaries without a tree
# The number of tasks at each level of the tree reduction. The driver merges the last level.
_LEVELS, _LEVELS_FOR_LARGE = (4,), (32, 1)
_RESULT_PARTS = 16
_MIN_FAN_IN = 8  # consecutive tasks share a reducer, so that a small job uses only one


class FrameSource(Source):
    """Blocks have no row offset, and are merged in a deterministic order that is not row order.

    `n_rows`, `n_stored` and `counts` are known after the first pass.
    """

    def __init__(
        self, frame: DataFrame, layout: Layout, n_tasks: int = 0, read: Reader = selected_columns
    ):
        """The DataFrame API has no partition count, so `n_tasks` is an estimate, or 0 for many."""
        self.n_tasks = n_tasks
        self._frame, self._read, self.layout = frame, read, layout
        self.n_rows = self.n_columns = layout.width
        self.names, self.precision = layout.names, layout.precision
        self.passes, self.counts = 0, Counts()
        self.known: dict[Any, Any] = {}  # cached results, keyed by their `summarize` function

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        if summarize in self.known:
            return self.known[summarize]
        if (summary := self.reduce_any(summarize, merge, min_rows)) is None:
            skipped = f" All {self.counts.n_skipped:,} were skipped." * bool(self.counts.n_skipped)
            raise ValueError(f"The data has no valid rows: 0 samples.{skipped} Pass some.")
        return summary

    def reduce_any(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary | None:
        """Like `reduce`, but returns None if there is no valid row."""
        work = Pass(self.layout, summarize, merge, min_rows)
        direct = min(_MOST_DIRECT, _DRIVER_BYTES // max(1, work.summary_bytes))
        partial = self._run(work, (), direct) if 0 < self.n_tasks <= direct else None
        if partial is None or partial.counts.n_tasks > direct:
            *inner, last = _LEVELS if direct >= _LEVELS[-1] else _LEVELS_FOR_LARGE
            partial = self._run(
                work, (last,) if 0 < self.n_tasks <= _MIN_FAN_IN else (*inner, last)
            )
        self._record(partial.counts)
        return next(iter(partial.summaries), None)

    def _run(self, work: Pass, levels: tuple[int, ...], most_tasks: float = math.inf) -> Partial:
        first = functools.partial(work.over_rows, self._read, most_tasks)
        partials = self._frame.mapInArrow(first, SCHEMA)
        for count in levels:
            partials = repartition_by_id(partials, count, f"task div {_MIN_FAN_IN}")
            partials = partials.sortWithinPartitions("task", "piece").mapInArrow(
                work.over_partials, SCHEMA
            )
        if work.summary_bytes > _DRIVER_BYTES:  # the JVM copies a task's result several times
            partials = repartition_by_id(partials, _RESULT_PARTS, "piece")
        with _small_batches(self._frame.sparkSession, self.n_columns), plain_errors():
            rows = partials.collect()
        return work.result(sorted(rows, key=lambda row: row[:2]))

    def _record(self, counts: Counts) -> None:
        if self.passes and counts.n_rows != self.n_rows:
            raise ValueError(
                f"The data had {self.n_rows:,} rows in one pass and {counts.n_rows:,} in the next. "
                "This fit reads it more than once, so cache() or checkpoint() the DataFrame."
            )
        self.passes, self.counts, self.n_rows = self.passes + 1, counts, counts.n_rows
        self.n_tasks = counts.n_tasks
        self.n_stored = counts.n_cells if counts.n_sparse else None
        if counts.n_skipped:
            total = counts.n_rows + counts.n_skipped
            self.missing_note = f"{counts.n_skipped:,} of {total:,} rows were invalid, and skipped."

    def __getstate__(self) -> dict[str, Any]:
        """Drop driver-only state: closures that a solver sends to workers may capture `self`."""
        return vars(self) | {"_frame": None, "_read": None, "known": {}}


def count_partitions(frame: DataFrame) -> int:
    """Count partitions up to the last non-empty one, which this has to compute."""
    return sum(index + 1 for (index,) in frame.select(F.spark_partition_id()).tail(1))


@contextmanager
def _small_batches(spark: SparkSession, width: int) -> Iterator[None]:
    """Use small Arrow batches during a job, unless the user has set a size."""
    setting, size = "spark.sql.execution.arrow.maxBytesPerBatch", _BATCH_BYTES
    if spark.version.startswith("3."):  # which can limit only the rows
        setting, (fewest, most) = "spark.sql.execution.arrow.maxRecordsPerBatch", _BATCH_ROWS
        size = max(fewest, min(most, _BATCH_BYTES // max(1, 8 * width)))
    if spark.conf.get(setting, None) is not None:
        yield
        return
    spark.conf.set(setting, size)
    try:
        yield
    finally:
        spark.conf.unset(setting)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Re-raise a worker's ValueError about the data, without Spark's long traceback."""
    try:
        yield
    except PySparkException as error:
        if found := re.search(r"eigenspace.*?^ValueError: ([^\n]+)", str(error), re.M | re.S):
            raise ValueError(found[1]) from error
        raise
