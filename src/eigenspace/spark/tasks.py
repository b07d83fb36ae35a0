"""What the tasks of a pass do: summarize their rows, and merge the summaries of other tasks."""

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
_MOST_ROWS = 1 << 17  # however sparse they are, a route may keep their scores
_FEW = 32  # rows travel as they are if they fill no more than one in so many parts of a block

Batches = Iterator[Any]
Reader = Callable[[Batches], Iterator[tuple[Any, Any]]]  # to features and weights


class Tally(NamedTuple):
    """What a pass met."""

    n_rows: int = 0  # valid ones
    n_skipped: int = 0
    n_cells: int = 0
    n_sparse: int = 0  # blocks
    n_tasks: int = 0

    def merge(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(self, other, strict=True)))


@dataclass
class Pile:
    """The summary of some rows, and further rows that are too few to be worth one."""

    tally: Tally = field(default_factory=Tally)
    summaries: list[Any] = field(default_factory=list)  # at most one
    waiting: list[Block] = field(default_factory=list)


class Pass(NamedTuple):
    layout: Layout
    summarize: Callable[[Block], Any]
    merge: Callable[[Any, Any], Any]
    min_rows: int

    @property
    def summary_bytes(self) -> int:
        """At most: a route asks for blocks that are no smaller than their summaries."""
        return 8 * self.min_rows * self.layout.width

    def over_rows(self, read: Reader, most_tasks: float, batches: Batches) -> Batches:
        """A task beyond the most that the driver would take only reports that it exists."""
        is_wanted = _task_id() < most_tasks
        piles = (self._pile_of(*columns) for columns in read(batches) if is_wanted)
        return self._task(itertools.chain([Pile(Tally(n_tasks=1))], piles))

    def over_piles(self, batches: Batches) -> Batches:
        rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        return self._task(_unpacked(rows))

    def result(self, rows: Iterable[Any]) -> Pile:
        """On the driver, what the last tasks left, with every row summarized."""
        pile = self._heaped(_unpacked(rows))
        self._settle(pile)
        return pile

    @np.errstate(all="ignore")  # as in a local fit, overflow is looked for where it can be named
    def _task(self, piles: Iterable[Pile]) -> Batches:
        _spare_modules_from_collection()
        pile = self._heaped(piles)
        if pile.summaries or _FEW * _cells(pile.waiting) > self.min_rows * self.layout.width:
            self._settle(pile)
        return _packed(pile)

    def _pile_of(self, features: Any, weights: Any) -> Pile:
        block, valid = self.layout.block(features, weights)
        if block is None:
            return Pile(Tally(n_skipped=len(valid)))
        n_rows, sparse = block.values.shape[0], is_sparse(block.values)
        return Pile(Tally(n_rows, len(valid) - n_rows, _cells([block]), sparse), [], [block])

    def _heaped(self, piles: Iterable[Pile]) -> Pile:
        """Blocks are measured in stored values, as sparse rows have summaries as large as any."""
        heap, enough = Pile(), np.clip(self.summary_bytes // 8, _FEWEST_CELLS, _MOST_CELLS)
        for pile in piles:
            heap.tally = heap.tally.merge(pile.tally)
            heap.waiting += pile.waiting
            for summary in pile.summaries:
                self._absorb(heap, summary)
            n_waiting = sum(block.values.shape[0] for block in heap.waiting)
            if _cells(heap.waiting) >= enough or n_waiting >= _MOST_ROWS:
                self._settle(heap)
        return heap

    def _settle(self, pile: Pile) -> None:
        if pile.waiting:
            block, pile.waiting = joined(pile.waiting), []
            self._absorb(pile, self.summarize(block))

    def _absorb(self, pile: Pile, summary: Any) -> None:
        pile.summaries = [functools.reduce(self.merge, [*pile.summaries, summary])]


def selected_columns(batches: Batches) -> Iterator[tuple[Any, Any]]:
    """The reader of `Request.rows`."""
    for batch in batches:
        yield batch.column(0), batch.column(1) if batch.num_columns > 1 else None


def summarizer(
    empty: Moments | LowRank,
) -> tuple[Callable[[Block], Any], Callable[[Any, Any], Any], int]:
    """The arguments with which `reduce` gives a stream's summary of this kind."""
    if isinstance(empty, Moments):
        return Moments.of, Moments.merge, 4 * len(empty.rounding)

    def summarize(block: Block) -> LowRank:
        n_rows, n_columns = block.values.shape
        is_narrow = n_columns <= 4 * empty.batch_rows  # so that one tall step is the cheapest
        height = tile_height(n_columns) if is_narrow else empty.batch_rows
        return functools.reduce(LowRank.updated, map(block.cut, runs(n_rows, height)), empty)

    return summarize, LowRank.merge, empty.batch_rows


def joined(blocks: list[Block]) -> Block:
    weights = [block.weights for block in blocks if block.weights is not None]
    values = stack([block.values for block in blocks])
    return blocks[0]._replace(values=values, weights=np.concatenate(weights) if weights else None)


def _cells(blocks: list[Block]) -> int:
    return sum(block.values.size for block in blocks)  # of a sparse one, its entries


def _packed(pile: Pile) -> Batches:
    """Pickles pass only among the tasks of one job, as its code does. None is ever stored."""
    content = memoryview(pickle.dumps(pile, protocol=5))
    schema = pa.schema({"task": pa.int32(), "piece": pa.int32(), "content": pa.binary()})
    for piece, start in enumerate(range(0, len(content), _PIECE_BYTES)):
        cell = content[start : start + _PIECE_BYTES]
        yield pa.record_batch([[_task_id()], [piece], [cell]], schema=schema)


def _unpacked(rows: Iterable[Any]) -> Iterator[Pile]:
    for _, pieces in itertools.groupby(rows, key=lambda row: row[0]):
        yield pickle.loads(b"".join(content for *_, content in pieces))


def _task_id() -> int:
    context = TaskContext.get()
    assert context
    return context.partitionId()


@functools.cache
def _spare_modules_from_collection() -> None:
    """After each task a worker collects garbage, which takes 60 ms if it looks at every module."""
    gc.freeze()
