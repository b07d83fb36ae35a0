"""`Streamed`: a source whose rows are read block by block, in order, on each pass."""

import bisect
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Self

import numpy as np

from eigenspace.backend import tuning
from eigenspace.backend.arrays import Array, Floats
from eigenspace.backend.progress import reporting
from eigenspace.backend.threads import quiet_blas
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.scratch import stacked
from eigenspace.sources.source import WIDEST_EXACT, Block, BlockMap, Source, Summary


class Streamed(Source):
    """A subclass has `blocks`, and passes each one through `_mapped_block`."""

    dtype: np.dtype  # holds the values as they are read
    row_weights: Floats | None = None  # from `sample_weight`, for blocks to carry
    _function: BlockMap | None = None
    _by_cell = False

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        sources = map(self.in_memory, _regrouped(self.blocks(), min_rows))
        work = reporting(
            lambda rows: rows.reduce(summarize, merge, min_rows),
            attrgetter("n_rows"),
            self._expected_rows,
        )
        with self.sharing_cores():
            return functools.reduce(merge, map(work, sources))

    @property
    def _expected_rows(self) -> int | None:
        return self.n_rows if self.rereadable else None

    def sharing_cores(self) -> AbstractContextManager[object]:
        """Limit BLAS threads during work on the blocks, so that reading keeps its cores."""
        return quiet_blas(self.n_columns <= tuning.READING_BOUND)

    def mapped(self, function: BlockMap, *, by_cell: bool = False) -> Self:
        found = copy.copy(self)
        found._function, found._by_cell = function, by_cell
        return found

    def prepare(self) -> Source:
        """Tall rows and large sparse ones are streamed. Others are materialized."""
        is_wide = self.n_columns > WIDEST_EXACT
        if self.n_stored is None:
            is_held = is_wide or self.n_rows < most_rows_to_gather(self.n_columns)
        else:
            is_held = self.n_stored <= tuning.HELD_ENTRIES or (is_wide and not self.rereadable)
        return self.materialize() if is_held else self

    def materialize(self) -> MatrixSource:
        """All rows as one matrix, in a temporary file if they are dense and many."""
        dtype = np.dtype(self.precision) if self._function else self.dtype
        return self.in_memory(joined(self.blocks(), dtype))

    def in_memory(self, block: Block) -> MatrixSource:
        source = _BlockSource(block.values, self.precision, self.names, block.weights)
        source.whole, source.totals, source.image_shape = block, block.totals, self.image_shape
        source.row_coordinates = self.row_coordinates
        return source

    def _mapped_block(self, block: Block) -> Block:
        return block._replace(values=self._function(block)) if self._function else block


def most_rows_to_gather(n_columns: int) -> int:
    return max(tuning.SMALL_CELLS // n_columns, 2 * n_columns)


class _BlockSource(MatrixSource):
    """One block as a source. Its sub-blocks keep their locations in the files."""

    whole: Block

    def block(self, rows: slice) -> Block:
        start = self.whole.start + rows.start
        return super().block(rows)._replace(start=start, locate=self.whole.locate)

    def column_block(self, columns: slice, slab: Array) -> Block:
        return super().column_block(columns, slab)._replace(locate=self.whole.locate)


def _regrouped(blocks: Iterable[Block], min_rows: int) -> Iterator[Block]:
    """Join blocks until they have `min_rows` rows."""
    group: list[Block] = []
    for block in blocks:
        group.append(block)
        if block.rows.stop - group[0].start >= min_rows:
            yield group[0] if len(group) == 1 else joined(group)
            group = []
    if group:
        yield joined(group)


def joined(blocks: Iterable[Block], dtype: np.dtype | None = None) -> Block:
    """Concatenate consecutive blocks. With a `dtype`, the result may spill to a temporary file."""
    seen: list[Block] = []

    def values() -> Iterator[Array]:
        for block in blocks:
            seen.append(block._replace(values=np.empty(0)))
            yield block.values

    def locate(row: int, column: int) -> str:
        block = seen[bisect.bisect(seen, row, key=lambda block: block.start) - 1]
        return block.location(row, column)

    def concatenated(field: str) -> Floats | None:
        parts = [part for block in seen if (part := getattr(block, field)) is not None]
        return np.concatenate(parts) if parts else None

    matrix, first = stacked(values(), dtype, lazily=True), seen[0]
    weights, totals = concatenated("weights"), concatenated("totals")
    return Block(matrix, weights, first.start, first.names, locate, totals)
