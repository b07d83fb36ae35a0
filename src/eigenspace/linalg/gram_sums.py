"""Gram matrices that are summed tile by tile, each in the way that suits its size."""

import numpy as np

from eigenspace.linalg.arrays import (
    Array,
    Precision,
    is_by_columns,
    is_sparse,
    like,
    namespace,
    ones,
)
from eigenspace.linalg.gram import gram, gram_height, mirrored
from eigenspace.linalg.openblas import (
    UNPACKED_TERMS,
    add_upper_gram,
    adds_in_place,
    multiplies_unpacked,
)
from eigenspace.linalg.products import suits_dense_products
from eigenspace.linalg.tiles import TILE_CELLS, aligned_empty, runs, tile_height

_BATCH_ROWS = 256
_LEAST_IN_PLACE = 100  # columns
_PANEL_BYTES = 192  # three vector registers
_MOST_IN_PANELS = 160  # columns
_LEAST_ALIGNED = 64  # columns, from which a copy that starts on a cache line pays
_IN_PLACE_BYTES = 2560  # of each column of a tile, which then stays in the cache
_FLOAT32_ROWS = 8192  # whose products are added up in float32; in place, about twice as many


class GramSum:
    """Σ tileᵀ tile over tiles of at most `height` rows, in float64 whatever they come in."""

    def __init__(self, height: int):
        self.height = height
        self._total: Array = None

    def placed(self, tile: Array) -> Array:
        """The tile, or a copy of it that is quicker to multiply."""
        return tile

    def add(self, tile: Array) -> None:
        self._include(gram(tile))

    def result(self) -> Array:
        return self._total

    def _include(self, product: Array) -> None:
        if self._total is None:
            self._total = like(product, product)
        else:
            self._total += product


def gram_sum(rows: Array, precision: Precision) -> GramSum:
    """The fastest sum for tiles of `rows` in that precision."""
    n_rows, size = rows.shape
    if not suits_dense_products(rows):
        return GramSum(n_rows)
    height = gram_height(size)
    height = min(height, _FLOAT32_ROWS) if precision == "float32" else height
    if n_rows < 4 * _BATCH_ROWS or n_rows * size < TILE_CELLS // 2 or namespace(rows) is not np:
        return GramSum(height)
    if is_sparse(rows) and rows.format != "csr":  # its tiles stay sparse
        return GramSum(height)
    if not is_by_columns(rows) and 4 <= size <= _MOST_IN_PANELS and multiplies_unpacked():
        return _PanelSum(min(height, n_rows + 2 * _BATCH_ROWS), size, precision)
    return (
        _InPlaceSum(size, precision)
        if size >= _LEAST_IN_PLACE and n_rows > height and adds_in_place()
        else GramSum(height)
    )


class _InPlaceSum(GramSum):
    """With nothing to pay for each tile, tiles can be low."""

    def __init__(self, size: int, precision: Precision):
        low = _IN_PLACE_BYTES // np.dtype(precision).itemsize
        super().__init__(low * max(1, tile_height(size) // low))
        self._upper = np.zeros((size, size), precision)
        self._n_rows = 0

    def add(self, tile: Array) -> None:
        if self._upper.itemsize == 4 and self._n_rows >= 2 * _FLOAT32_ROWS:
            self._include(self._upper)
            self._upper[:], self._n_rows = 0, 0
        add_upper_gram(self._upper, tile)
        self._n_rows += len(tile)

    def result(self) -> Array:
        self._include(self._upper)
        return mirrored(self._total)


class _PanelSum(GramSum):
    """The upper triangle as stacks of small products. SYRK always packs, and is slower here."""

    def __init__(self, height: int, size: int, precision: Precision):
        # NumPy would hand a square product to SYRK, so none may be square: the last panel reaches
        # back a little, and there are always two.
        itemsize = np.dtype(precision).itemsize
        width = _PANEL_BYTES // itemsize
        width = width if width < size else (size + 1) // 2
        self._places = [
            (panel, slice(panel.start if panel.stop < size else max(0, panel.start - 8), size))
            for panel in runs(size, width)
        ]
        most = min(UNPACKED_TERMS // (width * size), _BATCH_ROWS * itemsize // 4)
        self._batch = 2 ** (most.bit_length() - 1)
        super().__init__(height - height % self._batch)
        count, length = height // self._batch, sum(map(_area, self._places))
        self._stacks = aligned_empty(count * length, precision).reshape(count, length)
        self._parts = self._unpacked(self._stacks)
        self._packed = np.zeros(length)
        self._size, self._precision, self._room = size, precision, np.empty(0)

    def placed(self, tile: Array) -> Array:
        if self._size < _LEAST_ALIGNED or tile.strides[0] % 64 or not tile.ctypes.data % 64:
            return tile
        if not self._room.size:
            self._room = aligned_empty(self.height * self._size, self._precision)
        copy = self._room[: tile.size].reshape(tile.shape)
        copy[:] = tile
        return copy

    def add(self, tile: Array) -> None:
        count, rest = divmod(len(tile), self._batch)
        if rest:
            super().add(tile[-rest:])
        batches = tile[: len(tile) - rest].reshape(count, self._batch, self._size)
        for (left, right), part in zip(self._places, self._parts, strict=True):
            np.matmul(batches[:, :, left].mT, batches[:, :, right], out=part[:count])
        self._packed += np.dot(ones(count, self._precision), self._stacks[:count])

    def result(self) -> Array:
        upper = np.zeros((self._size, self._size))
        for place, part in zip(self._places, self._unpacked(self._packed), strict=True):
            upper[place] = part
        self._include(upper)
        return mirrored(self._total)

    def _unpacked(self, packed: Array) -> list[Array]:
        """Views of the panels, which lie one after the other along the last axis."""
        parts, start = [], 0
        for place in self._places:
            part = packed[..., start : start + _area(place)]
            start += _area(place)
            parts.append(part.reshape(*part.shape[:-1], place[0].stop - place[0].start, -1))
        return parts


def _area(place: tuple[slice, slice]) -> int:
    rows, columns = place
    return int((rows.stop - rows.start) * (columns.stop - columns.start))
