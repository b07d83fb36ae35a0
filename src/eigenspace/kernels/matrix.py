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
from eigenspace.backend.threads import cancellable, map_reduce, split, thread_budget
from eigenspace.backend.tiles import aligned_empty, aligned_rows, runs
from eigenspace.kernels.base import TILE_SIDE, Kernel, Points, tile_side

MOST_ROWS_WHOLE = 20_000
_MOST_ROWS_HELD = 1100
_SHARE_OF_MEMORY = 1 / 3
_WHOLE_COPIES = 5  # of the matrix, that a dense eigensolver holds at its peak
_TILES_PER_THREAD = 3

Result = TypeVar("Result")


class _Tile(NamedTuple):
    rows: slice
    columns: slice
    values: Array


class KernelMatrix:
    """As many tiles are kept as memory allows. The others are computed again for each product."""

    def __init__(self, kernel: Kernel, points: Points):
        self.kernel, self.points, self.size = kernel, points, points.size
        self._xp = xp = namespace(points.z)
        self._spans = _spans(points)
        self._panels = [points.part(span) for span in self._spans]
        places = list(itertools.combinations_with_replacement(range(len(self._spans)), 2))
        workers = 1
        if xp is np and len(places) >= 2 * _TILES_PER_THREAD and kernel.threadable:
            workers = min(thread_budget(), len(places) // _TILES_PER_THREAD)
        self._shares = [places[share] for share in split(len(places), workers)]
        self._kept = self._room_for(places)
        self.recomputed = 1 - len(self._kept) / len(places)
        self._filled = False
        with np.errstate(all="ignore"):
            totals = self._over_tiles(self._survey, add)
        self._filled = True
        kernel.require_visible(totals[-1], totals)
        self.means = totals[:-2] / self.size  # of the rows of K
        self.noise = kernel.noise(points, math.sqrt(totals[-1]))
        self.trace = float(totals[-2] - self.means.sum())

    @property
    def threaded(self) -> bool:
        return len(self._shares) > 1

    @property
    def is_small(self) -> bool:
        """Whether going through tiles would cost more than the products themselves."""
        return self.size <= _MOST_ROWS_HELD and self._xp is np

    @cached_property
    def _held(self) -> Array:
        return self.whole()

    def times(self, vectors: Array) -> Array:
        """V HKH, for rows V."""
        if self.is_small:
            return tall_dot(self._held, aligned_rows(vectors.T)).T
        xp = self._xp
        turned = (vectors - xp.mean(vectors, axis=1, keepdims=True)).T
        turned = np.ascontiguousarray(turned) if xp is np else turned

        def multiply(tiles: Iterator[_Tile]) -> Array:
            total = xp.zeros_like(turned)
            for rows, columns, tile in tiles:
                total[rows, :] += dot(tile, turned[columns, :])
                if rows != columns:
                    total[columns, :] += dot(tile.T, turned[rows, :])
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

    def _room_for(self, places: list[tuple[int, int]]) -> dict[tuple[int, int], Array]:
        """A buffer for each tile to keep. They are spread evenly, so threads share the rest."""
        side = max(panel.size for panel in self._panels)
        cells = -(-side * side // 8) * 8  # whole cache lines
        needed = 8 * cells * len(places)
        room = _SHARE_OF_MEMORY * memory_for(needed / _SHARE_OF_MEMORY, self.points.z)
        count = min(len(places), int(room / (8 * cells)))
        kept = [places[i * len(places) // count] for i in range(count)]
        if self._xp is not np:
            return dict.fromkeys(kept)
        # One piece, which can come in large pages.
        slots = aligned_empty(count * cells).reshape(count, cells)
        shapes = ((self._panels[i].size, self._panels[j].size) for i, j in kept)
        buffers = (slot[: h * w].reshape(h, w) for slot, (h, w) in zip(slots, shapes, strict=True))
        return dict(zip(kept, buffers, strict=True))

    def _over_tiles(
        self, visit: Callable[[Iterator[_Tile]], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        shares = self._shares
        return map_reduce(lambda share: visit(self._tiles(share)), shares, merge, len(shares))

    def _tiles(self, share: list[tuple[int, int]]) -> Iterator[_Tile]:
        for i, places in itertools.groupby(share, itemgetter(0)):
            tiler = None
            for place in cancellable(places):
                tile = kept = self._kept.get(place)
                if kept is None or not self._filled:
                    tiler = tiler or self.kernel.against(self._panels[i])
                    tile = tiler(self._panels[place[1]], kept)
                    if kept is None and place in self._kept:
                        self._kept[place] = tile
                    elif kept is not None and tile is not kept:
                        kept[...] = tile
                yield _Tile(self._spans[i], self._spans[place[1]], tile)

    def _survey(self, tiles: Iterator[_Tile]) -> Array:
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
    """Nearly equal runs of whole cache lines. A few long rows make one tile, for SYRK to share."""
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
