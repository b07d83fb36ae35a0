"""A source with random access to rows and columns: an array, sparse matrix or table."""

import copy
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import starmap
from operator import and_, iadd
from typing import Any, Self

import numpy as np

from eigenspace.backend import fast
from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    Sparse,
    empty_like,
    is_by_columns,
    is_sparse,
    like,
    namespace,
    stack,
)
from eigenspace.backend.devices import on_gpu, translate_gpu_oom
from eigenspace.backend.memory import memory_for, require_memory
from eigenspace.backend.progress import reporting
from eigenspace.backend.threads import cancellable, map_reduce, split, thread_budget
from eigenspace.backend.tiles import GPU_TILE_CELLS, TILE_CELLS, rows_of, runs, shifted, tile_height
from eigenspace.backend.tuning import (
    CELLS_OF_ALL_THREADS,
    CELLS_PER_ENTRY,
    CELLS_PER_THREAD,
    COPY_CELLS,
    CSC_VECTORS,
    GPU_VIEW_CELLS,
    LARGEST_READ,
    MIN_COLUMNAR_ROWS,
    SMALL_MODEL,
    TERMS_PER_CELL,
    VIEW_CELLS,
    WIDE_TABLE,
)
from eigenspace.sources.scratch import stacked
from eigenspace.sources.source import Block, BlockMap, Source, Summary
from eigenspace.sources.table import Table


class MatrixSource(Source):
    random_access = True
    totals: Floats | None = None  # see `Block`

    def __init__(
        self,
        matrix: Array | Table,
        precision: Precision,
        names: tuple[str, ...] | None = None,
        weights: Floats | None = None,
    ):
        self.matrix: Any = matrix  # dense, sparse or a table
        self.n_rows, self.n_columns = matrix.shape
        self.precision, self.names, self.weights = precision, names, weights
        if is_sparse(matrix):
            self.n_stored = matrix.nnz
        self._cells = self.n_rows * self.n_columns if self.n_stored is None else self.n_stored
        self._work = self._cells * (1 if self.n_stored is None else CELLS_PER_ENTRY)

    @property
    def prototype(self) -> Array:
        return super().prototype if isinstance(self.matrix, Table) else self.matrix

    @property
    def threaded(self) -> bool:
        return self._is_worth_threads(self._work)

    @property
    def on_disk(self) -> bool:
        return (
            self.n_stored is None
            and isinstance(self.matrix, Table)
            and self.matrix.chunks is not None
        )

    @property
    def by_columns(self) -> bool:
        return self._chunks[0] >= self.n_rows > 1 and self._reads_slabs

    @property
    def small_integers(self) -> bool:
        return (
            type(self.matrix) is np.ndarray and self.matrix.itemsize == 1 and self.weights is None
        )

    @property
    def suits_kernels(self) -> bool:
        if self.n_stored is not None:
            return True
        if isinstance(self.matrix, Table):  # `for_many_passes` makes it an array
            return self.n_columns > WIDE_TABLE and not self.on_disk
        return type(self.matrix) is np.ndarray and fast.takes_dense(self.matrix, 1)

    def as_matrix(self) -> "MatrixSource":
        return self

    def for_many_passes(self, *, as_floats: bool) -> "MatrixSource":
        """Convert the matrix once up front, if converting would cost as much as each pass."""
        if self.on_disk:
            return self._with_quick_columns()
        is_small, size = self._cells <= COPY_CELLS, 8 * self._cells
        if self.n_stored is not None:
            pays = as_floats = not as_floats  # thin products take entries of any type
        elif isinstance(self.matrix, Table):
            pays, as_floats = is_small or self.n_columns > WIDE_TABLE, as_floats and is_small
        else:
            pays = as_floats and is_small and type(self.matrix) is np.ndarray
        if not pays or 4 * size > memory_for(4 * size):
            return self
        source, rows = copy.copy(self), rows_of(self.matrix, slice(0, self.n_rows))
        source.matrix = shifted(rows, None, self.precision) if as_floats else rows
        return source

    def mapped(self, function: BlockMap, *, by_cell: bool = False) -> Self:
        """Large dense rows are mapped when they are read. Others are mapped now."""
        source, whole = copy.copy(self), slice(0, self.n_rows)

        def convert(rows: slice, columns: slice) -> Array:
            start, stop, _ = rows.indices(self.n_rows)
            if by_cell:
                return function(Block(self.matrix[rows, columns], start=start, columns=columns))
            height = max(1, (self._most_cells if self.on_disk else COPY_CELLS) // self.n_columns)
            parts = runs(stop - start, height)
            blocks = (self.block(slice(start + p.start, start + p.stop)) for p in parts)
            tiles = (
                b.cut(t)
                for b in blocks
                for t in runs(len(b.values), tile_height(self.n_columns, 1))
            )
            return stack([function(tile)[:, columns].copy() for tile in tiles])

        if self.n_stored is None and self._cells > COPY_CELLS and namespace(self.prototype) is np:
            chunks = self._chunks if by_cell else (self._chunks[0], self.n_columns)
            source.matrix = Table(self.matrix.shape, convert, chunks if self.on_disk else None)
        elif self.n_stored and self.threaded and self.matrix.has_canonical_format:
            source.matrix = self._mapped_entries(function)
        else:
            source.matrix = function(self.block(whole))
        source.n_stored = self.n_stored and source.matrix.nnz
        return source

    def _mapped_entries(self, function: BlockMap) -> Sparse:
        """The mapped matrix. It shares the indices, unless `function` adds entries."""
        matrix, entries = self.matrix, np.empty(self.matrix.nnz, self.precision)

        def fill(rows: slice) -> bool:
            block = self.block(rows)
            mapped: Sparse = function(block)
            pointers = matrix.indptr[rows.start : rows.stop + 1]
            if is_alike := np.may_share_memory(mapped.indices, matrix.indices):
                entries[pointers[0] : pointers[-1]] = mapped.data
            return is_alike

        slices, workers = self._row_slices(TILE_CELLS, 1, self._work)
        if map_reduce(fill, slices, and_, workers):
            return type(matrix)((entries, matrix.indices, matrix.indptr), matrix.shape)
        return stack([function(self.block(rows)) for rows in slices])

    def block(self, rows: slice) -> Block:
        weights = None if self.weights is None else self.weights[rows]
        totals = None if self.totals is None else self.totals[rows]
        return Block(rows_of(self.matrix, rows), weights, rows.start, self.names, None, totals)

    def column_block(self, columns: slice, slab: Array) -> Block:
        return Block(slab, self.weights, 0, self.names, columns=columns)

    def blocks(self) -> Iterator[Block]:
        if not isinstance(self.matrix, Table):
            return iter([self.block(slice(0, self.n_rows))])
        return map(self.block, self._runs(0, COPY_CELLS // self.n_columns))

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        if self._work < 2 * CELLS_PER_THREAD:
            return summarize(self.block(slice(0, self.n_rows)))
        cells = max(self._block_cells, 8 * self.n_columns)
        if type(self.matrix) is np.ndarray:  # large summaries are slow to merge
            cells = max(cells, 16 * min_rows * self.n_columns)
        slices, workers = self._row_slices(cells, min_rows, self._work)
        work = reporting(lambda rows: summarize(self.block(rows)), _length, self.n_rows)
        return map_reduce(work, slices, merge, workers)

    def reduce_columns(
        self,
        summarize: Callable[[slice, Array], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_columns: int,
    ) -> Summary:
        """Like `reduce`, but over blocks of whole columns, each passed with its column slice."""
        return self.reduce_slabs(
            lambda slabs: reduce(merge, starmap(summarize, slabs)), merge, min_columns, min_columns
        )

    def reduce_slabs(
        self,
        summarize: Callable[[Iterator[tuple[slice, Array]]], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_columns: int,
        min_read: int,
    ) -> Summary:
        """`reduce_columns` for large summaries. From disk, each takes many slabs of `min_read`."""
        most = max(1, self.n_columns // min_columns)
        workers = self._workers(most, min_columns * self.n_rows, self._work)
        if self.on_disk:
            cells = TILE_CELLS if self.by_columns else 2 * COPY_CELLS  # a piece of each row is slow
            slabs = self._runs(1, max(min_read, cells // self.n_rows))
            groups = [slabs[part] for part in split(len(slabs), min(workers, len(slabs)))]
        else:
            count = _even_count(self._cells / self._block_cells, workers, most)
            groups = [[slab] for slab in split(self.n_columns, count)]

        def of_group(group: list[slice]) -> Summary:
            return summarize((slab, self.matrix[:, slab]) for slab in cancellable(group))

        work = reporting(of_group, lambda group: sum(map(_length, group)), self.n_columns)
        return map_reduce(work, groups, merge, workers)

    def reduce_each_column(
        self, summarize: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        if not self.by_columns:
            return self.reduce(summarize, merge, min_rows=64)
        parts: list[Any] = self.reduce_columns(
            lambda columns, slab: [summarize(self.column_block(columns, slab))], iadd, 1
        )
        fields = zip(*parts, strict=True)
        return parts[0]._make(
            np.concatenate(f) if type(f[0]) is np.ndarray else f[0] for f in fields
        )

    @translate_gpu_oom
    def map(self, function: Callable[[Block], Array], width: int) -> Array:
        cells = self._cells + self.n_rows * width
        if cells < TILE_CELLS:
            result = function(self.block(slice(0, self.n_rows)))
            return like(result, result, self.precision)
        out, xp = self.room_for(width), namespace(self.prototype)

        def fill(rows: slice) -> None:
            result = function(self.block(rows))
            out[rows, :] = result if xp is np else like(out, result, self.precision)

        # Short blocks stay in cache, but each one reads the whole model again.
        block_cells = COPY_CELLS if isinstance(self.matrix, Table) else TILE_CELLS
        block_cells = GPU_TILE_CELLS if on_gpu(out) else block_cells
        min_rows = min(4 * width, 4 * self.n_columns, 1024)
        if isinstance(self.matrix, Table) or is_by_columns(self.matrix):
            min_rows = max(min_rows, MIN_COLUMNAR_ROWS)
        min_rows = max(1, min(min_rows, COPY_CELLS // (self.n_columns + width)))
        blas_is_threaded = self.n_stored is None and width * self.n_columns > SMALL_MODEL
        work = self._work * (1 if blas_is_threaded else 1 + width // TERMS_PER_CELL)
        slices, workers = self._row_slices(block_cells * self._cells / cells, min_rows, work)
        map_reduce(reporting(fill, _length, self.n_rows), slices, lambda *_: None, workers)
        return out

    def room_for(self, width: int) -> Array:
        """Allocate a result of `width` columns on the same device as the rows."""
        require_memory(
            self.n_rows * width * np.dtype(self.precision).itemsize,
            f"A result of {self.n_rows:,} rows and {width:,} columns",
            "Pass fewer rows at a time, or keep fewer components.",
            beside=self.prototype,
        )
        return empty_like(self.prototype, (self.n_rows, width), self.precision)

    @property
    def _block_cells(self) -> int:
        if isinstance(self.matrix, Table) or self.n_stored is not None:
            return COPY_CELLS
        return GPU_VIEW_CELLS if on_gpu(self.matrix) else VIEW_CELLS

    def _row_slices(self, cells: float, min_rows: int, work: int) -> tuple[list[slice], int]:
        if self.on_disk:
            slices = self._runs(0, max(min_rows, int(cells) // self.n_columns))
            return slices, self._workers(len(slices), slices[0].stop * self.n_columns, work)
        most = max(1, self.n_rows // min_rows)
        workers = self._workers(most, min_rows * self.n_columns, work)
        count = _even_count(self._cells / cells if cells else most, workers, most)
        if self.n_stored is None:
            return split(self.n_rows, count), workers
        # Balance sparse blocks by their stored entries, plus one for each row.
        pointers, rows = self.matrix.indptr, range(self.n_rows)
        marks = np.linspace(0, self.n_stored + self.n_rows, count + 1).tolist()
        cuts = sorted(
            {bisect_left(rows, w, key=lambda row: int(pointers[row]) + row) for w in marks}
        )
        return list(map(slice, cuts[:-1], cuts[1:])), workers

    @property
    def _chunks(self) -> tuple[int, int]:
        return self.matrix.chunks if self.on_disk else (1, 1)

    @property
    def _most_cells(self) -> int:
        return LARGEST_READ // np.dtype(self.precision).itemsize

    @property
    def _reads_slabs(self) -> bool:
        """Whether a slab of whole chunks is small enough to read."""
        return self._chunks[1] * self.n_rows <= max(self._most_cells, self.n_rows)

    def _runs(self, axis: int, wanted: int) -> list[slice]:
        """Slices of about `wanted` rows or columns, in whole chunks if those are not too large."""
        shape, chunk = (self.n_rows, self.n_columns), self._chunks[axis]
        step = min(-(-wanted // chunk) * chunk, self._most_cells // shape[1 - axis])
        return list(runs(shape[axis], max(1, step if step < chunk else step - step % chunk)))

    def _with_quick_columns(self) -> "MatrixSource":
        """Copy rows on disk once if they are few, or if each slab of columns reads them all."""
        if self._cells > 2 * self._most_cells and (
            self._reads_slabs or self.n_rows > self.n_columns
        ):
            return self
        source, dtype = copy.copy(self), np.dtype(self.precision)
        source.matrix = stacked((block.values for block in self.blocks()), dtype, lazily=True)
        return source

    def _is_worth_threads(self, work: int) -> bool:
        return work >= 2 * CELLS_PER_THREAD and namespace(self.prototype) is np

    def _workers(self, most: int, cells_each: int, work: int) -> int:
        if not self._is_worth_threads(work):
            return 1
        affordable = max(2, CELLS_OF_ALL_THREADS // cells_each)
        return min(thread_budget(), most, affordable, work // CELLS_PER_THREAD)


class CscSource(MatrixSource):
    """A CSC matrix. Converting it to CSR costs as much as a few products, so it is done lazily."""

    def __init__(self, columns: Sparse, precision: Precision, weights: Floats | None):
        super().__init__(columns, precision, None, weights)
        self._columns = columns
        del self.matrix  # so that the cached property takes over

    @cached_property
    def matrix(self) -> Sparse:
        return self._columns.tocsr()

    def multiply(self, function: Callable[[Block], Array], width: int) -> Array:
        if width > CSC_VECTORS or "matrix" in vars(self):
            return self.map(function, width)
        return function(Block(self._columns)).astype(self.precision, copy=False)


def _length(run: slice) -> int:
    return run.stop - run.start


def _even_count(wanted: float, workers: int, most: int) -> int:
    """A block count near `wanted`, at most `most`, that divides evenly among the workers."""
    return workers * max(1, min(math.ceil(wanted / workers), most // workers))
