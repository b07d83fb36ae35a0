"""The Spark tasks of a pass: summarize rows, and merge the summaries of other tasks."""

import functools
import gc
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.types import BinaryType, IntegerType, StructType

from eigenspace.backend.arrays import is_sparse, stack
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.sources.source import Block
from eigenspace.spark.rows import Layout
from eigenspace.summaries.low_rank import LowRank
from eigenspace.summaries.moments import Moments

SCHEMA = (
    StructType().add("task", IntegerType()).add("piece", IntegerType()).add("content", BinaryType())
)
_PIECE_BYTES = 1 << 22  # the JVM copies a cell several times
_FEWEST_CELLS, _MOST_CELLS = 1 << 19, 1 << 24  # in a block
_MOST_ROWS = 1 << 17  # per block, however sparse: a solver may keep the rows' scores
_FEW = 32  # rows are sent unsummarized if they fill at most 1/32 of a block

Batches = Iterator[Any]
Reader = Callable[[Batches], Iterator[tuple[Any, Any]]]  # yields (features, weights)


class Counts(NamedTuple):
    """The counts from one pass."""

    n_rows: int = 0  # valid ones
    n_skipped: int = 0
    n_cells: int = 0
    n_sparse: int = 0  # blocks
    n_tasks: int = 0

    def merge(self, other: "Counts") -> "Counts":
        return Counts(*map(sum, zip(self, other, strict=True)))


@dataclass
class Partial:
    """A partial result: a summary, and buffered rows that are still too few to summarize."""

    counts: Counts = field(default_factory=Counts)
    summaries: list[Any] = field(default_factory=list)  # at most one
    waiting: list[Block] = field(default_factory=list)


class Pass(NamedTuple):
    layout: Layout
    summarize: Callable[[Block], Any]
    merge: Callable[[Any, Any], Any]
    min_rows: int

    @property
    def summary_bytes(self) -> int:
        """An upper bound: a solver requests blocks at least as large as their summaries."""
        return 8 * self.min_rows * self.layout.width

    def over_rows(self, read: Reader, most_tasks: float, batches: Batches) -> Batches:
        """The map task. A task numbered `most_tasks` or higher only reports that it exists."""
        is_wanted = _task_id() < most_tasks
        partials = (self._partial_of(*columns) for columns in read(batches) if is_wanted)
        return self._task(itertools.chain([Partial(Counts(n_tasks=1))], partials))

    def over_partials(self, batches: Batches) -> Batches:
        rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        return self._task(_unpacked(rows))

    def result(self, rows: Iterable[Any]) -> Partial:
        """On the driver: merge the last tasks' output, and summarize any remaining rows."""
        partial = self._merged(_unpacked(rows))
        self._flush(partial)
        return partial

    @np.errstate(all="ignore")  # as in a local fit, overflow is checked where it can be reported
    def _task(self, partials: Iterable[Partial]) -> Batches:
        _freeze_gc()
        partial = self._merged(partials)
        if partial.summaries or _FEW * _cells(partial.waiting) > self.min_rows * self.layout.width:
            self._flush(partial)
        return _packed(partial)

    def _partial_of(self, features: Any, weights: Any) -> Partial:
        block, valid = self.layout.block(features, weights)
        if block is None:
            return Partial(Counts(n_skipped=len(valid)))
        n_rows, sparse = block.values.shape[0], is_sparse(block.values)
        return Partial(Counts(n_rows, len(valid) - n_rows, _cells([block]), sparse), [], [block])

    def _merged(self, partials: Iterable[Partial]) -> Partial:
        """Blocks are sized by stored values, as sparse rows have full-size summaries too."""
        merged, enough = Partial(), np.clip(self.summary_bytes // 8, _FEWEST_CELLS, _MOST_CELLS)
        for partial in partials:
            merged.counts = merged.counts.merge(partial.counts)
            merged.waiting += partial.waiting
            for summary in partial.summaries:
                self._absorb(merged, summary)
            n_waiting = sum(block.values.shape[0] for block in merged.waiting)
            if _cells(merged.waiting) >= enough or n_waiting >= _MOST_ROWS:
                self._flush(merged)
        return merged

    def _flush(self, partial: Partial) -> None:
        if partial.waiting:
            block, partial.waiting = concatenated(partial.waiting), []
            self._absorb(partial, self.summarize(block))

    def _absorb(self, partial: Partial, summary: Any) -> None:
        partial.summaries = [functools.reduce(self.merge, [*partial.summaries, summary])]


def selected_columns(batches: Batches) -> Iterator[tuple[Any, Any]]:
    """The `Reader` for the DataFrame that `Request.rows` returns."""
    for batch in batches:
        yield batch.column(0), batch.column(1) if batch.num_columns > 1 else None


def summarizer(
    empty: Moments | LowRank,
) -> tuple[Callable[[Block], Any], Callable[[Any, Any], Any], int]:
    """The arguments for `reduce` that compute a summary of the same kind as `empty`."""
    if isinstance(empty, Moments):
        return Moments.of, Moments.merge, 4 * len(empty.rounding)

    def summarize(block: Block) -> LowRank:
        n_rows, n_columns = block.values.shape
        is_narrow = n_columns <= 4 * empty.batch_rows  # then one tall update is the cheapest
        height = tile_height(n_columns) if is_narrow else empty.batch_rows
        return functools.reduce(LowRank.updated, map(block.cut, runs(n_rows, height)), empty)

    return summarize, LowRank.merge, empty.batch_rows


def concatenated(blocks: list[Block]) -> Block:
    weights = [block.weights for block in blocks if block.weights is not None]
    values = stack([block.values for block in blocks])
    return blocks[0]._replace(values=values, weights=np.concatenate(weights) if weights else None)


def _cells(blocks: list[Block]) -> int:
    return sum(block.values.size for block in blocks)  # stored entries, for a sparse block


def _packed(partial: Partial) -> Batches:
    """Pickle in pieces. Like its code, pickles stay within one job, and are never stored."""
    content = memoryview(pickle.dumps(partial, protocol=5))
    schema = pa.schema({"task": pa.int32(), "piece": pa.int32(), "content": pa.binary()})
    for piece, start in enumerate(range(0, len(content), _PIECE_BYTES)):
        cell = content[start : start + _PIECE_BYTES]
        yield pa.record_batch([[_task_id()], [piece], [cell]], schema=schema)


def _unpacked(rows: Iterable[Any]) -> Iterator[Partial]:
    for _, pieces in itertools.groupby(rows, key=lambda row: row[0]):
        yield pickle.loads(b"".join(content for *_, content in pieces))


def _task_id() -> int:
    context = TaskContext.get()
    assert context
    return context.partitionId()


@functools.cache
def _freeze_gc() -> None:
    """Workers run the garbage collector after each task, which takes 60 ms over all modules."""
    gc.freeze()
