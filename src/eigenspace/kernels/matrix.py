"""The centred kernel matrix HKH, H = I − 11ᵀ/n, as the tiles of one triangle of K."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import add, itemgetter
from typing import NamedTuple, TypeVar

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    aligned_empty,
    diagonal,
    empty_like,
    like,
    namespace,
    ones_like,
    to_host,
)
from eigenspace.backend.distances import entries_per_row
from eigenspace.backend.memory import memory_for, memory_limit
from eigenspace.backend.products import dot, tall_dot
from eigenspace.backend.progress import reporting
from eigenspace.backend.threads import cancellable, map_reduce, split, thread_budget
from eigenspace.backend.tiles import aligned_rows, runs
from eigenspace.backend.tuning import TILE_SIDE, UNTILED_KERNEL_ROWS
from eigenspace.kernels.base import Kernel, Points, tile_side

MOST_ROWS_WHOLE = 20_000
_MEMORY_FRACTION = 1 / 3
_WHOLE_COPIES = 5  # copies of the matrix that a dense eigensolver holds at its peak
_TILES_PER_THREAD = 3

Result = TypeVar("Result")


class _Tile(NamedTuple):
    rows: slice
    columns: slice
    values: Array


class KernelMatrix:
    """Caches as many tiles as memory allows, and recomputes the others for each product."""

    def __init__(self, kernel: Kernel, points: Points):
        self.kernel, self.points, self.size = kernel, points, points.size
        self._xp = xp = namespace(points.z)
        self._spans = _spans(points)
        self._panels = [points.part(span) for span in self._spans]
        indices = list(itertools.combinations_with_replacement(range(len(self._spans)), 2))
        workers = 1
        if xp is np and len(indices) >= 2 * _TILES_PER_THREAD and kernel.threadable:
            workers = min(thread_budget(), len(indices) // _TILES_PER_THREAD)
        self._chunks = [indices[chunk] for chunk in split(len(indices), workers)]
        self._kept = self._allocate_cache(indices)
        self.recomputed = 1 - len(self._kept) / len(indices)
        self._filled = False
        with np.errstate(all="ignore"):
            totals = self._over_tiles(self._totals, add)
        self._filled = True
        kernel.require_visible(totals[-1], totals)
        self.means = totals[:-2] / self.size  # of the rows of K
        self.noise = kernel.noise(points, math.sqrt(totals[-1]))
        self.trace = float(totals[-2] - self.means.sum())

    @property
    def threaded(self) -> bool:
        return len(self._chunks) > 1

    @property
    def is_small(self) -> bool:
        """Whether the overhead of tiling would exceed the cost of the products."""
        return self.size <= UNTILED_KERNEL_ROWS and self._xp is np

    @cached_property
    def _held(self) -> Array:
        return self.whole()

    def times(self, vectors: Array) -> Array:
        """V HKH, for rows V."""
        if self.is_small:
            return tall_dot(self._held, aligned_rows(vectors.T)).T
        xp = self._xp
        transposed = (vectors - xp.mean(vectors, axis=1, keepdims=True)).T
        transposed = np.ascontiguousarray(transposed) if xp is np else transposed

        def multiply(tiles: Iterator[_Tile]) -> Array:
            total = xp.zeros_like(transposed)
            for rows, columns, tile in tiles:
                total[rows, :] += dot(tile, transposed[columns, :])
                if rows != columns:
                    total[columns, :] += dot(tile.T, transposed[rows, :])
            return total

        image = self._over_tiles(multiply, add).T
        image = np.ascontiguousarray(image) if xp is np else image
        return image - xp.mean(image, axis=1, keepdims=True)

    def whole(self) -> Array:
        matrix = empty_like(self.points.z, (self.size, self.size))
        halves = like(matrix, self.means - self.means.mean() / 2)

        def fill(tiles: Iterator[_Tile]) -> None:
            for rows, columns, tile in tiles:
                matrix[rows, columns] = tile = tile - (halves[rows, None] + halves[columns])
                matrix[columns, rows] = tile.T

        self._over_tiles(fill, lambda *_: None)
        return matrix

    def positive_trace(self) -> float:
        """The sum of the positive eigenvalues."""
        matrix = to_host(self.whole())
        matrix.flat[:: self.size + 1] += self.noise
        try:
            np.linalg.cholesky(matrix)  # far quicker than the eigenvalues
        except np.linalg.LinAlgError:
            return self.positive_sum(np.linalg.eigvalsh(matrix) - self.noise)
        return self.trace

    def positive_sum(self, eigenvalues: Floats) -> float:
        return float(eigenvalues[eigenvalues > self.noise].sum())

    def _allocate_cache(
        self, indices: list[tuple[int, int]]
    ) -> dict[tuple[int, int], Array | None]:
        """A buffer for each cached tile. These are spread evenly to balance the threads' work."""
        side = max(panel.size for panel in self._panels)
        cells = -(-side * side // 8) * 8  # whole cache lines
        needed = 8 * cells * len(indices)
        budget = _MEMORY_FRACTION * memory_for(needed / _MEMORY_FRACTION, self.points.z)
        count = min(len(indices), int(budget / (8 * cells)))
        kept = [indices[i * len(indices) // count] for i in range(count)]
        if self._xp is not np:
            return dict.fromkeys(kept)
        # A single allocation, so that it can use huge pages.
        slots = aligned_empty(count * cells).reshape(count, cells)
        shapes = ((self._panels[i].size, self._panels[j].size) for i, j in kept)
        buffers = (slot[: h * w].reshape(h, w) for slot, (h, w) in zip(slots, shapes, strict=True))
        return dict(zip(kept, buffers, strict=True))

    def _over_tiles(
        self, visit: Callable[[Iterator[_Tile]], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        def of_chunk(chunk: list[tuple[int, int]]) -> Result:
            return visit(self._tiles(chunk))

        chunks = self._chunks
        work = reporting(of_chunk, len, sum(map(len, chunks)))
        return map_reduce(work, chunks, merge, len(chunks))

    def _tiles(self, chunk: list[tuple[int, int]]) -> Iterator[_Tile]:
        for i, indices in itertools.groupby(chunk, itemgetter(0)):
            tiler = None
            for index in cancellable(indices):
                tile = kept = self._kept.get(index)
                if tile is None or not self._filled:
                    tiler = tiler or self.kernel.against(self._panels[i])
                    tile = tiler(self._panels[index[1]], kept)
                    if kept is None and index in self._kept:
                        self._kept[index] = tile
                    elif kept is not None and tile is not kept:
                        kept[...] = tile
                yield _Tile(self._spans[i], self._spans[index[1]], tile)

    def _totals(self, tiles: Iterator[_Tile]) -> Array:
        """The sum of each row of K, then its trace, then the sum of its squares."""
        totals, unit = np.zeros(self.size + 2), ones_like(self.points.z, self.size)
        for rows, columns, tile in tiles:
            cells = self._xp.reshape(tile, (-1,))
            totals[rows] += to_host(dot(tile, unit[: tile.shape[1]]))
            totals[-1] += float(dot(cells, cells)) * (1 if rows == columns else 2)
            if rows == columns:
                totals[-2] += diagonal(tile).sum()
            else:
                totals[columns] += to_host(dot(unit[: tile.shape[0]], tile))
        return totals


def _spans(points: Points) -> list[slice]:
    """Nearly equal slices of whole cache lines. A few long rows form one tile, for SYRK."""
    size = points.size
    if size <= 4 * TILE_SIDE and entries_per_row(points.z) > 4 * size:
        return [slice(0, size)]
    return list(runs(size, 8 * math.ceil(size / math.ceil(size / tile_side(points.z)) / 8)))


def can_solve_whole(n_rows: int) -> bool:
    needed = 8 * _WHOLE_COPIES * n_rows**2
    return n_rows <= MOST_ROWS_WHOLE and needed <= memory_for(needed)


def whole_error(n_rows: int, purpose: str, advice: str) -> ValueError:
    most = min(MOST_ROWS_WHOLE, math.isqrt(memory_limit() // (8 * _WHOLE_COPIES)))
    return ValueError(
        f"{purpose} takes the whole spectrum of the kernel matrix, which is limited to {most:,} "
        f"rows, and there are {n_rows:,}. {advice}"
    )
