"""`Batches`: an iterable of arrays or frames as one source."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from eigenspace.backend import tuning
from eigenspace.backend.arrays import Array, is_sparse, to_local
from eigenspace.backend.tiles import dense
from eigenspace.sources.inputs import open_matrix
from eigenspace.sources.schema import Schema
from eigenspace.sources.source import WIDEST_EXACT, Block, Source
from eigenspace.sources.streamed import Streamed, joined, most_rows_to_gather


def open_batches(start: Callable[[], Iterable[Any]], *, rereadable: bool) -> Source:
    """`start` begins a pass. Batches that turn out to be few become one matrix."""
    source = Batches(start, rereadable)
    return source.materialize() if source.is_complete else source


class Batches(Streamed):
    """The first batch with rows decides the columns, the precision, and whether rows are sparse."""

    def __init__(self, start: Callable[[], Iterable[Any]], rereadable: bool):
        self._start, self.rereadable = start, rereadable
        self._n_read: list[int] = []  # by each complete pass. Copies share this list and the next.
        self._begun: list[Iterator[Block]] = []
        self._is_known = False
        blocks, held, n_cells = self._read(), [], 0
        for block in blocks:
            held.append(block)
            self.n_rows, n_cells = block.rows.stop, n_cells + block.values.size
            if self._is_large(n_cells):
                break
        if not held:
            raise ValueError("The batches have no rows: 0 samples. Pass some.")
        self.n_stored = None if self.n_stored is None else n_cells
        self.is_complete = bool(self._n_read)
        self._begun.append(itertools.chain(iter(held), blocks))

    @property
    def _expected_rows(self) -> int | None:
        return self._n_read[0] if self._n_read else None

    def blocks(self) -> Iterator[Block]:
        if not (self._begun or self.rereadable):
            raise ValueError(
                "These batches come only once, and have been read. Pass an iterable that can start "
                "again, or save them to a file first."
            )
        yield from map(self._mapped_block, self._begun.pop() if self._begun else self._read())
        self.n_rows = self._n_read[-1]

    def _is_large(self, n_cells: int) -> bool:
        if self.n_stored is not None:
            return n_cells > tuning.HELD_ENTRIES
        if self.n_columns > WIDEST_EXACT:
            return n_cells > tuning.SMALL_CELLS
        return self.n_rows >= most_rows_to_gather(self.n_columns)

    def _read(self) -> Iterator[Block]:
        """Small batches are joined, as each block has a fixed cost."""
        group: list[Block] = []
        n_rows = n_cells = 0
        for values in self._matrices():
            group.append(Block(values, None, n_rows, self.names))
            n_rows, n_cells = n_rows + values.shape[0], n_cells + values.size
            if n_cells >= tuning.COPY_CELLS // 4:
                yield joined(group)
                group, n_cells = [], 0
        if group:
            yield joined(group)
        if self._n_read and n_rows != self._n_read[0]:
            raise ValueError(
                f"The batches had {self._n_read[0]:,} rows in one pass and {n_rows:,} in the next. "
                "Pass an iterable that gives the same rows each time, or else an iterator."
            )
        self._n_read.append(n_rows)

    def _matrices(self) -> Iterator[Array]:
        for number, batch in enumerate(self._start()):
            if getattr(batch, "shape", ())[:1] == (0,) or (type(batch) is list and not batch):
                continue
            try:
                matrix, precision, names = open_matrix(batch)
                self._require(Schema(matrix.shape[1], names, None, precision), is_sparse(matrix))
                values = self._owned(matrix)
            except (TypeError, ValueError) as error:
                raise type(error)(f"Batch {number} (counting from 0): {error}") from None
            yield values

    def _require(self, schema: Schema, sparse: bool) -> None:
        if not schema.n_columns:
            raise ValueError("It has no columns.")
        if not self._is_known:
            self.schema, self.n_stored, self._is_known = schema, 0 if sparse else None, True
            self._first = schema
            self.dtype = np.dtype(self.precision)
        elif difference := self._first.difference(schema):
            raise ValueError(f"Its columns are not those of the first batch: {difference}.")

    def _owned(self, matrix: Any) -> Array:
        """A copy, as the iterable may refill its buffer for the next batch."""
        values = to_local(matrix if is_sparse(matrix) else matrix[0 : matrix.shape[0], :])
        if self.n_stored is None:
            return np.array(dense(values))
        from scipy.sparse import csr_array

        return csr_array(values, copy=True)
