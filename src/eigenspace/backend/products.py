"""Matrix products, arranged in the form that BLAS computes fastest.

For a product of a tile with a few vectors, OpenBLAS would spend longer packing the tile than
multiplying. So the tile is cut into row strips or column panels small enough to need no packing.
"""

from collections.abc import Callable
from operator import iadd

import numpy as np

from eigenspace.backend.arrays import Array, is_by_columns, is_sparse, like, namespace
from eigenspace.backend.devices import is_foreign, rounds_float32
from eigenspace.backend.fast import is_installed, sparse_dot
from eigenspace.backend.openblas import UNPACKED_TERMS, multiplies_unpacked
from eigenspace.backend.threads import Result, map_reduce, split, thread_budget
from eigenspace.backend.tiles import TILE_CELLS, height_on_device, runs, tile_height

DENSE_ENOUGH = 0.04  # the density above which BLAS beats a sparse product
_SHORT_RUN = 128  # terms
FLOAT32_RUN = 4096  # terms up to which a plain float32 sum stays within its error estimate
_MOST_VECTORS = 24
_ROWS_BY_COLUMNS = (128, 512)  # minimum and maximum tile height for column-major data
_WIDEST_PANEL = 1024
_STRIP, _MOST_STRIPS = 24, 10  # a height that fills the BLAS kernels evenly; strips per product


def dot(left: Array, right: Array) -> Array:
    """`left @ right`. For a small result, only `np.dot` releases the GIL."""
    if type(left) is type(right) is np.ndarray and left.flags.forc and right.flags.forc:
        return np.dot(left, right)
    if is_foreign(left) and left.dtype == namespace(left).float32:
        return _foreign_float32_dot(left, right)
    if is_sparse(left) and _are_vectors(right):
        return sparse_dot(left, right)
    if is_sparse(right) and _are_vectors(left):
        return sparse_dot(right.T, left.T).T
    return left @ right


def _are_vectors(x: Array) -> bool:
    return type(x) is np.ndarray and x.ndim == 2 and x.dtype == np.float64


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. In float32, the rounding of equal terms in one long sum is biased."""
    if type(rows) is not np.ndarray or rows.itemsize == 8 or len(rows) < 2 * _SHORT_RUN:
        return dot(weights, rows)
    rest = len(rows) % _SHORT_RUN
    stacks = rows[rest:].reshape(-1, _SHORT_RUN, rows.shape[1])
    parts = weights[rest:].reshape(-1, 1, _SHORT_RUN) @ stacks
    total = np.add.reduce(parts[:, 0], dtype=np.float64)
    return total + weights[:rest] @ rows[:rest] if rest else total


def dot_into(out: Array, columns: slice, left: Array, right: Array) -> None:
    """`out[:, columns] = left @ right`, without a copy where possible."""
    if type(out) is np.ndarray and out.dtype == left.dtype:
        np.matmul(left, right, out=out[:, columns])
    else:
        out[:, columns] = like(out, dot(left, right))


def suits_dense_products(rows: Array) -> bool:
    return not is_sparse(rows) or rows.nnz >= DENSE_ENOUGH * rows.shape[0] * rows.shape[1]


def gram_density() -> float:
    """The density above which BLAS forms a Gram matrix faster than a sparse product does."""
    return 3 * DENSE_ENOUGH if is_installed() else DENSE_ENOUGH


def suits_dense_gram(rows: Array) -> bool:
    return not is_sparse(rows) or rows.nnz >= gram_density() * rows.shape[0] * rows.shape[1]


def is_long(rows: Array) -> bool:
    """Whether products of these rows are faster in slabs of columns, one for each thread."""
    return type(rows) is np.ndarray and rows.shape[1] > 4 * rows.shape[0] and rows.size > 1 << 20


def over_slabs(
    rows: Array, function: Callable[[slice], Result], merge: Callable[[Result, Result], Result]
) -> Result:
    slabs = split(rows.shape[1], min(thread_budget(), rows.size >> 19))
    return map_reduce(function, slabs, merge, len(slabs))


def subtract_outer(matrix: Array, left: Array, right: Array) -> None:
    """Subtract the outer product of two float64 vectors from `matrix`, in place."""
    if type(matrix) is not np.ndarray:
        left, right = like(matrix, left), like(matrix, right)
    height = (TILE_CELLS >> 3) // matrix.shape[1] or 1
    if matrix.shape[0] <= height or matrix.shape[0] <= (height := height_on_device(matrix, height)):
        matrix -= left[:, None] * right
        return
    for rows in runs(matrix.shape[0], height):
        matrix[rows, :] -= left[rows, None] * right


def _foreign_float32_dot(left: Array, right: Array) -> Array:
    """As accurate as BLAS on the host, even if the user has enabled TF32 or bfloat16."""
    if rounds_float32(left):
        return like(left, like(left, left) @ like(right, right), "float32")
    length, xp = right.shape[0], namespace(left)
    if length < 2 * FLOAT32_RUN or left.ndim == 1:
        return left @ right
    # A GPU may add the terms of a sum sequentially, so split long sums into separate products.
    count, rest = divmod(length, FLOAT32_RUN)
    lefts = xp.reshape(left[:, rest:], (left.shape[0], count, FLOAT32_RUN))
    rights = xp.reshape(right[rest:, :], (count, FLOAT32_RUN, right.shape[1]))
    total = xp.sum(xp.permute_dims(lefts, (1, 0, 2)) @ rights, axis=0)
    return total + left[:, :rest] @ right[:rest, :] if rest else total


def thin_height(rows: Array, n_vectors: int) -> int:
    """How many of these dense rows to multiply at a time."""
    n_columns: int = rows.shape[1]
    if is_by_columns(rows) and _takes_panels(n_vectors):
        return int(np.clip(tile_height(n_columns), *_ROWS_BY_COLUMNS))
    unpacked = min(UNPACKED_TERMS // max(1, n_vectors), TILE_CELLS // 2) // n_columns
    if unpacked < 2 * _STRIP and _takes_panels(n_vectors):
        return _STRIP * (3 if 3 * _STRIP * n_columns <= 1.25 * TILE_CELLS else 2)
    if unpacked >= max(12, n_vectors):
        return unpacked
    return tile_height(n_columns, at_least=min(max(32, 4 * n_vectors), 2048))


def thin_dot(tile: Array, matrix: Array) -> Array:
    """`tile @ matrix`, for a matrix of few columns."""
    if _is_unpacked(tile, matrix):
        return tile.dot(matrix)
    if (panels := _panels(tile, matrix.shape[1])) is None:
        return dot(tile, matrix)
    if _fits_a_strip(matrix) and not (is_by_columns(tile) or is_by_columns(matrix)):
        return tall_dot(tile, matrix)
    count, _, width = panels.shape
    whole = count * width
    parts = matrix[:whole].reshape(count, width, -1)
    product = ((parts.mT @ panels.mT).mT if is_by_columns(tile) else panels @ parts).sum(axis=0)
    return product if whole == len(matrix) else product + tile[:, whole:] @ matrix[whole:]


def tall_dot(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`, in strips of rows if the matrix is small enough for that to help."""
    is_large = type(rows) is np.ndarray and len(rows) * matrix.size > UNPACKED_TERMS
    if not (is_large and _fits_a_strip(matrix)):
        return dot(rows, matrix)
    height = _STRIP * min(_MOST_STRIPS, UNPACKED_TERMS // (_STRIP * matrix.size))
    whole = len(rows) - len(rows) % height
    product = np.empty((len(rows), matrix.shape[1]), matrix.dtype)
    strips = rows[:whole].reshape(-1, height, len(matrix))
    np.matmul(strips, matrix, out=product[:whole].reshape(len(strips), height, -1))
    np.matmul(rows[whole:], matrix, out=product[whole:])
    return product


def thin_mixture(factors: Array, tile: Array) -> Array:
    """`factors.T @ tile`, for factors of few columns."""
    if _is_unpacked(tile, factors):
        return factors.T.dot(tile)
    if (panels := _panels(tile, factors.shape[1])) is None:
        return dot(factors.T, tile)
    count, _, width = panels.shape
    whole, by_columns = count * width, is_by_columns(tile)
    product = np.empty((factors.shape[1], tile.shape[1]), tile.dtype, "F" if by_columns else "C")
    parts = product[:, :whole].reshape(-1, count, width).swapaxes(0, 1)
    if by_columns:
        np.matmul(panels.mT, np.asfortranarray(factors), out=parts.mT)
    else:
        np.matmul(factors.T, panels, out=parts)
    if whole < tile.shape[1]:
        product[:, whole:] = factors.T @ tile[:, whole:]
    return product


def overlaps(rows: Array, basis: Array) -> Array:
    """`rows @ basis.T`."""
    if not is_long(basis):
        return thin_dot(basis, rows.T).T
    return over_slabs(basis, lambda columns: rows[:, columns] @ basis[:, columns].T, iadd)


def mixed(mixtures: Array, rows: Array) -> Array:
    """`mixtures @ rows`."""
    if not is_long(rows):
        return thin_mixture(mixtures.T, rows)
    out = np.empty((len(mixtures), rows.shape[1]))
    over_slabs(rows, lambda c: dot_into(out, c, mixtures, rows[:, c]), lambda *_: None)
    return out


def _is_unpacked(tile: Array, thin: Array) -> bool:
    """The common case. Each tile evicts the interpreter from cache, so every call is costly."""
    is_small = type(tile) is np.ndarray and tile.size * thin.shape[1] <= UNPACKED_TERMS
    return bool(is_small and tile.flags.c_contiguous)


def _fits_a_strip(matrix: Array) -> bool:
    return bool(_STRIP * matrix.size <= UNPACKED_TERMS) and multiplies_unpacked()


def _takes_panels(n_vectors: int) -> bool:
    return 0 < n_vectors <= _MOST_VECTORS and multiplies_unpacked()


def _panels(tile: Array, n_vectors: int) -> Array | None:
    """All but the last few columns as a stack of views, or None if that would not help."""
    if type(tile) is not np.ndarray or not _takes_panels(n_vectors):
        return None
    height, n_columns = tile.shape
    is_small = tile.size * n_vectors <= UNPACKED_TERMS and not is_by_columns(tile)
    if is_small or height > _ROWS_BY_COLUMNS[1]:
        return None
    count = -(-n_columns // min(_WIDEST_PANEL, UNPACKED_TERMS // (height * n_vectors)))
    return tile[:, : n_columns - n_columns % count].reshape(height, count, -1).swapaxes(0, 1)
