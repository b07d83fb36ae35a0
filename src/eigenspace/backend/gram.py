"""The Gram matrix XᵀX of a tile of rows, and its sum over tiles.

Integers that fit in a byte (pixels, genotypes, ratings) are multiplied exactly, and several times
as fast as floats. BLAS has no routine for them.
"""

from functools import reduce
from operator import iadd

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    aligned_empty,
    is_by_columns,
    is_sparse,
    like,
    namespace,
    ones,
)
from eigenspace.backend.fast import sparse_gram
from eigenspace.backend.narrow_types import has_vector_code, upper_overlaps
from eigenspace.backend.openblas import (
    UNPACKED_TERMS,
    add_upper_gram,
    adds_in_place,
    multiplies_unpacked,
)
from eigenspace.backend.products import dot, is_long, over_slabs, suits_dense_gram
from eigenspace.backend.sparse import row_view
from eigenspace.backend.tiles import TILE_CELLS, dense, runs, tile_height

_MIRRORED = 128  # columns at a time
_FOREIGN_PANEL = 256  # columns
_BATCH_ROWS = 256
_LEAST_IN_PLACE = 100  # columns
_PANEL_BYTES = 192  # three vector registers
_MOST_IN_PANELS = {"float32": 160, "float64": 320}  # columns, up to which SYRK is slower
_MOST_IN_COLUMN_PANELS = 48  # likewise, in column-major order
_IN_PLACE_BYTES = 2560  # per column of a tile, so that the tile stays in cache
_FLOAT32_ROWS = 8192  # rows accumulated in float32; about twice as many when in place
# Sums of up to 66,000 products fit in 32 bits. A power of two would cause cache set conflicts.
_HEIGHTS = (6016, 30_016)
_SAMPLE_ROWS = 16
_LEAST_CHECKED = 100  # columns from which float64 products cost more than checking for bytes


def gram_height(n_columns: int) -> int:
    """Enough rows that their product costs more than adding it to a total."""
    height = tile_height(n_columns, at_least=min(4 * n_columns, max(4096, n_columns)))
    return height - height % 256


def gram(tile: Array) -> Array:
    """tileᵀ tile, dense."""
    n_rows, n_columns = tile.shape
    if type(tile) is np.ndarray:
        if n_columns >= 8 and n_rows * n_columns**2 <= UNPACKED_TERMS and tile.flags.f_contiguous:
            return np.dot(tile.T, tile.copy(order="K"))  # the copy stops NumPy from using SYRK
    elif is_sparse(tile):
        if not suits_dense_gram(tile):
            return sparse_gram(tile)
        tile = tile.tocsr()
        parts = (row_view(tile, rows) for rows in runs(n_rows, gram_height(n_columns)))
        return reduce(iadd, (gram(dense(part)) for part in parts))
    elif min(n_rows, n_columns) >= 2 * _FOREIGN_PANEL:
        return _foreign_triangle(tile)
    return dot(tile.T, tile)


def gram_of_rows(rows: Array) -> Array:
    """rows rowsᵀ. Threaded BLAS would split the small result, so each thread reads all rows."""
    if not is_long(rows):
        return gram(rows.T)
    return over_slabs(rows, lambda columns: gram(rows[:, columns].T), iadd)


def mirrored(upper: Array) -> Array:
    """The matrix with its lower triangle overwritten by its upper one."""
    for part in runs(len(upper), _MIRRORED):
        corner = upper[part, part]
        np.copyto(corner, corner.T, where=np.tri(len(corner), k=-1, dtype=bool))
        upper[part.stop :, part] = upper[part, part.stop :].T
    return upper


def _foreign_triangle(tile: Array) -> Array:
    """PyTorch and CuPy have no SYRK, so compute the upper triangle in panels and mirror it."""
    size = tile.shape[1]
    product = namespace(tile).empty((size, size), dtype=tile.dtype, device=tile.device)
    for panel in runs(size, _FOREIGN_PANEL * (1 + size // 4096)):
        rest = slice(panel.start, size)
        part = dot(tile[:, panel].T, tile[:, rest])
        product[panel, rest], product[rest, panel] = part, part.T
    return product


class GramSum:
    """Σ tileᵀ tile over tiles of at most `height` rows, accumulated in float64."""

    def __init__(self, height: int):
        self.height = height
        self._total: Array | None = None

    def add(self, tile: Array) -> None:
        self._include(gram(tile))

    def result(self) -> Array:
        assert self._total is not None
        return self._total

    def _include(self, product: Array) -> None:
        if self._total is None:
            self._total = like(product, product)
        else:
            self._total += product


def gram_sum(rows: Array, precision: Precision, n_rows: int = 0) -> GramSum:
    """The fastest accumulator for tiles of `rows`, or of `n_rows` like them, in that precision."""
    n_rows, size = n_rows or rows.shape[0], rows.shape[1]
    if not suits_dense_gram(rows):
        return GramSum(n_rows)
    height = gram_height(size)
    height = min(height, _FLOAT32_ROWS) if precision == "float32" else height
    if n_rows < 4 * _BATCH_ROWS or n_rows * size < TILE_CELLS // 2 or namespace(rows) is not np:
        return GramSum(height)
    if is_sparse(rows) and rows.format != "csr":  # its tiles stay sparse
        return GramSum(height)
    most = _MOST_IN_COLUMN_PANELS if is_by_columns(rows) else _MOST_IN_PANELS[precision]
    if 4 <= size <= most and multiplies_unpacked():
        return _PanelSum(min(height, n_rows + 2 * _BATCH_ROWS), size, precision)
    return (
        _InPlaceSum(size, precision)
        if size >= _LEAST_IN_PLACE and n_rows > height and adds_in_place()
        else GramSum(height)
    )


class _InPlaceSum(GramSum):
    """Accumulates with SYRK in place. Tiles can be short, which saves memory and some time."""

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
        return mirrored(super().result())


class _PanelSum(GramSum):
    """The upper triangle by batched small products. SYRK always packs, and is slower here."""

    def __init__(self, height: int, size: int, precision: Precision):
        # NumPy would send a square product to SYRK, so none may be square: the last panel overlaps
        # the previous one a little, and there are at least two.
        itemsize = np.dtype(precision).itemsize
        width = _PANEL_BYTES // itemsize
        width = width if width < size else (size + 1) // 2
        self._panels = [
            (panel, slice(panel.start if panel.stop < size else max(0, panel.start - 8), size))
            for panel in runs(size, width)
        ]
        most = min(UNPACKED_TERMS // (width * size), _BATCH_ROWS * itemsize // 4)
        self._batch = 2 ** (most.bit_length() - 1)
        super().__init__(height - height % self._batch)
        count, length = height // self._batch, sum(map(_area, self._panels))
        self._stacks = aligned_empty(count * length, precision).reshape(count, length)
        self._parts = self._unpacked(self._stacks)
        self._packed = np.zeros(length)
        self._size, self._precision = size, precision

    def add(self, tile: Array) -> None:
        count, rest = divmod(len(tile), self._batch)
        if rest:
            super().add(tile[-rest:])
        batches = tile[: len(tile) - rest].reshape(count, self._batch, self._size)
        for (left, right), part in zip(self._panels, self._parts, strict=True):
            np.matmul(batches[:, :, left].mT, batches[:, :, right], out=part[:count])
        self._packed += np.dot(ones(count, self._precision), self._stacks[:count])

    def result(self) -> Array:
        upper = np.zeros((self._size, self._size))
        for panel, part in zip(self._panels, self._unpacked(self._packed), strict=True):
            upper[panel] = part
        self._include(upper)
        return mirrored(super().result())

    def _unpacked(self, packed: Array) -> list[Array]:
        """Views of the panels, which are stored consecutively along the last axis."""
        parts, start = [], 0
        for panel in self._panels:
            part = packed[..., start : start + _area(panel)]
            start += _area(panel)
            parts.append(part.reshape(*part.shape[:-1], panel[0].stop - panel[0].start, -1))
        return parts


def _area(panel: tuple[slice, slice]) -> int:
    rows, columns = panel
    return int((rows.stop - rows.start) * (columns.stop - columns.start))


def byte_products(rows: Array) -> tuple[Floats, Floats] | None:
    """Σ x and Σ x xᵀ in exact integer arithmetic, or None if the byte path does not apply."""
    if (byte := _byte_type(rows)) is None:
        return None
    n_rows, size = rows.shape
    height = min(n_rows, int(np.clip(2 * tile_height(size), *_HEIGHTS)))
    vectors, total = np.ones((size + 1, height), byte), np.zeros((size + 1, size + 1))
    transpose_height = height if is_by_columns(rows) else tile_height(2 * size, 256)
    for run in runs(n_rows, height):
        tile = rows[run]
        for part in runs(len(tile), transpose_height):
            if (narrowed := _narrowed(tile[part], byte)) is None:
                return None
            vectors[:size, part] = narrowed.T
        total += upper_overlaps(vectors[:, : len(tile)])
    return total[:size, size].copy(), mirrored(total[:size, :size].copy())


def _byte_type(rows: Array) -> str | None:
    """The byte dtype that would hold the rows, judging by a sample of them."""
    if type(rows) is not np.ndarray:
        return None
    if rows.itemsize == 1:
        byte = "int8" if rows.dtype.kind == "i" else "uint8"
    elif (
        rows.shape[1] < _LEAST_CHECKED * (2.5 if rows.dtype.char in "ef" else 1)
        or rows.item(rows.size // 2) % 1
    ):
        return None
    else:
        sample = rows[:: 1 + len(rows) // _SAMPLE_ROWS]
        byte = "int8" if sample.min() < 0 else "uint8"
        if _narrowed(sample, byte) is None:
            return None
    return byte if has_vector_code() else None


@np.errstate(invalid="ignore")
def _narrowed(rows: Array, byte: str) -> Array | None:
    narrowed = rows.astype(byte, copy=False)
    return narrowed if rows.itemsize == 1 or (narrowed == rows).all() else None
