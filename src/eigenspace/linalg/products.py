"""Matrix products in the form that BLAS does fastest."""

import functools
from collections.abc import Callable
from operator import iadd

import numpy as np

from eigenspace.linalg.arrays import Array, is_sparse, like, namespace
from eigenspace.linalg.devices import is_foreign, rounds_float32
from eigenspace.linalg.sparse import row_view
from eigenspace.linalg.threads import blas_libraries, map_reduce, split, thread_budget
from eigenspace.linalg.tiles import TILE_CELLS, dense, heightened, runs, tile_height

DENSE_ENOUGH = 0.04  # the share of entries from which BLAS beats a sparse product

# With AVX-512, OpenBLAS multiplies in place up to this many terms. Beyond, it first packs a copy,
# which costs more than a narrow product itself.
UNPACKED_TERMS = 1_000_000
_UNPACKED_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_BATCH_ROWS = 256
_PANEL_BYTES = 192  # three vector registers
_FLOAT32_RUN = 4096  # terms, over which a plain float32 sum keeps to its rounding
_FOREIGN_PANEL = 256  # columns


def dot(left: Array, right: Array) -> Array:
    """`left @ right`. For a small result, only `np.dot` lets other threads run meanwhile."""
    if type(left) is type(right) is np.ndarray and left.flags.forc and right.flags.forc:
        return np.dot(left, right)
    if is_foreign(left) and left.dtype == namespace(left).float32:
        return _foreign_float32_dot(left, right)
    return left @ right


def dot_into(out: Array, columns: slice, left: Array, right: Array) -> None:
    """`out[:, columns] = left @ right`, without a copy where that can be."""
    if type(out) is np.ndarray and out.dtype == left.dtype:
        np.matmul(left, right, out=out[:, columns])
    else:
        out[:, columns] = like(out, dot(left, right))


def suits_dense_products(rows: Array) -> bool:
    return not is_sparse(rows) or rows.nnz >= DENSE_ENOUGH * rows.shape[0] * rows.shape[1]


def gram_height(n_columns: int) -> int:
    """Rows enough that their product outweighs the cost of adding it to a total."""
    height = tile_height(n_columns, at_least=min(4 * n_columns, max(4096, n_columns)))
    return height - height % _BATCH_ROWS


def gram(tile: Array) -> Array:
    """tileᵀ tile, dense."""
    n_rows, n_columns = tile.shape
    if type(tile) is np.ndarray:
        if n_rows * n_columns**2 <= UNPACKED_TERMS and n_columns >= 8 and tile.flags.f_contiguous:
            return np.dot(tile.T, tile.copy(order="K"))  # a copy keeps it from SYRK
        suits_panels = n_rows >= 1024 and 4 <= n_columns <= 160 and tile.flags.c_contiguous
        if suits_panels and multiplies_unpacked():
            whole = n_rows - n_rows % _BATCH_ROWS
            product = _gram_by_panels(tile[:whole])
            return product if whole == n_rows else product + gram(tile[whole:])
    elif is_sparse(tile):
        if not suits_dense_products(tile):
            return dense(tile.T @ tile)
        tile = tile.tocsr()
        parts = (row_view(tile, rows) for rows in runs(n_rows, gram_height(n_columns)))
        return sum(gram(dense(part)) for part in parts)
    elif min(n_rows, n_columns) >= 2 * _FOREIGN_PANEL:
        return _foreign_triangle(tile)
    return dot(tile.T, tile)


def is_long(rows: Array) -> bool:
    """Whether products of these rows are faster in slabs of columns, one for each thread."""
    return type(rows) is np.ndarray and rows.shape[1] > 4 * rows.shape[0] and rows.size > 1 << 20


def over_slabs(
    rows: Array, function: Callable[[slice], Array], merge: Callable[..., Array]
) -> Array:
    slabs = split(rows.shape[1], min(thread_budget(), rows.size >> 19))
    return map_reduce(function, slabs, merge, len(slabs))


def gram_of_rows(rows: Array) -> Array:
    """rows rowsᵀ. BLAS would share out the small result, and have every thread read all rows."""
    if not is_long(rows):
        return gram(rows.T)
    return over_slabs(rows, lambda columns: gram(rows[:, columns].T), iadd)


def overlaps(rows: Array, basis: Array) -> Array:
    """`rows @ basis.T`."""
    if not is_long(basis):
        return rows @ basis.T
    return over_slabs(basis, lambda columns: rows[:, columns] @ basis[:, columns].T, iadd)


def mixed(mixtures: Array, rows: Array) -> Array:
    """`mixtures @ rows`."""
    if not is_long(rows):
        return dot(mixtures, rows)
    out = np.empty((len(mixtures), rows.shape[1]))
    over_slabs(rows, lambda c: dot_into(out, c, mixtures, rows[:, c]), lambda *_: None)
    return out


def add_outer(matrix: Array, left: Array, right: Array) -> None:
    """Add the outer product of two vectors to `matrix`, in place."""
    height = (TILE_CELLS >> 3) // matrix.shape[1] or 1
    if matrix.shape[0] <= height or matrix.shape[0] <= (height := heightened(matrix, height)):
        matrix += left[:, None] * right
        return
    for rows in runs(matrix.shape[0], height):
        matrix[rows, :] += left[rows, None] * right


def _foreign_float32_dot(left: Array, right: Array) -> Array:
    """As accurate as BLAS on the host, whatever the user has allowed the library to round."""
    if rounds_float32(left):
        return like(left, like(left, left) @ like(right, right), "float32")
    length, xp = right.shape[0], namespace(left)
    if length < 2 * _FLOAT32_RUN or left.ndim == 1:
        return left @ right
    # A GPU may add all terms of a sum one by one. Runs of them are products of their own.
    count, rest = divmod(length, _FLOAT32_RUN)
    lefts = xp.reshape(left[:, rest:], (left.shape[0], count, _FLOAT32_RUN))
    rights = xp.reshape(right[rest:, :], (count, _FLOAT32_RUN, right.shape[1]))
    total = xp.sum(xp.permute_dims(lefts, (1, 0, 2)) @ rights, axis=0)
    return total + left[:, :rest] @ right[:rest, :] if rest else total


def _foreign_triangle(tile: Array) -> Array:
    """These libraries have no SYRK, so the upper triangle is taken in panels, and mirrored."""
    size = tile.shape[1]
    product = namespace(tile).empty((size, size), dtype=tile.dtype, device=tile.device)
    for panel in runs(size, _FOREIGN_PANEL * (1 + size // 4096)):
        rest = slice(panel.start, size)
        part = dot(tile[:, panel].T, tile[:, rest])
        product[panel, rest], product[rest, panel] = part, part.T
    return product


@functools.cache
def multiplies_unpacked() -> bool:
    kernels = {getattr(library, "architecture", None) for library in blas_libraries()}
    return bool(kernels & _UNPACKED_KERNELS)


def _gram_by_panels(tile: Array) -> Array:
    """The upper triangle as stacks of small products. SYRK always packs, and is slower here."""
    size = tile.shape[1]
    batches = tile.reshape(-1, _BATCH_ROWS, size)
    product = np.empty((size, size), tile.dtype)
    # NumPy would hand a square product to SYRK, so none may be square: the last panel reaches back
    # a little, and there are always two.
    width = _PANEL_BYTES // tile.itemsize
    width = width if width < size else (size + 1) // 2
    for first in range(0, size, width):
        panel = slice(first, min(first + width, size))
        start = panel.start if panel.stop < size else max(0, panel.start - 8)
        part = (batches[:, :, panel].mT @ batches[:, :, start:]).sum(axis=0)
        product[panel, start:], product[start:, panel] = part, part.T
    return product
