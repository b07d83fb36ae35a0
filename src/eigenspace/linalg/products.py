"""Matrix products in the form that BLAS does fastest."""

from collections.abc import Callable

import numpy as np

from eigenspace.linalg.arrays import Array, is_sparse, like, namespace
from eigenspace.linalg.devices import is_foreign, rounds_float32
from eigenspace.linalg.threads import map_reduce, split, thread_budget
from eigenspace.linalg.tiles import TILE_CELLS, heightened, runs

DENSE_ENOUGH = 0.04  # the share of entries from which BLAS beats a sparse product
_SHORT_RUN = 128  # terms
_FLOAT32_RUN = 4096  # terms, over which a plain float32 sum keeps to its rounding


def dot(left: Array, right: Array) -> Array:
    """`left @ right`. For a small result, only `np.dot` lets other threads run meanwhile."""
    if type(left) is type(right) is np.ndarray and left.flags.forc and right.flags.forc:
        return np.dot(left, right)
    if is_foreign(left) and left.dtype == namespace(left).float32:
        return _foreign_float32_dot(left, right)
    return left @ right


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. In float32, BLAS would round equal terms one way all down a column."""
    if type(rows) is not np.ndarray or rows.itemsize == 8 or len(rows) < 2 * _SHORT_RUN:
        return dot(weights, rows)
    rest = len(rows) % _SHORT_RUN
    stacks = rows[rest:].reshape(-1, _SHORT_RUN, rows.shape[1])
    parts = weights[rest:].reshape(-1, 1, _SHORT_RUN) @ stacks
    total = np.add.reduce(parts[:, 0], dtype=np.float64)
    return total + weights[:rest] @ rows[:rest] if rest else total


def dot_into(out: Array, columns: slice, left: Array, right: Array) -> None:
    """`out[:, columns] = left @ right`, without a copy where that can be."""
    if type(out) is np.ndarray and out.dtype == left.dtype:
        np.matmul(left, right, out=out[:, columns])
    else:
        out[:, columns] = like(out, dot(left, right))


def suits_dense_products(rows: Array) -> bool:
    return not is_sparse(rows) or rows.nnz >= DENSE_ENOUGH * rows.shape[0] * rows.shape[1]


def is_long(rows: Array) -> bool:
    """Whether products of these rows are faster in slabs of columns, one for each thread."""
    return type(rows) is np.ndarray and rows.shape[1] > 4 * rows.shape[0] and rows.size > 1 << 20


def over_slabs(
    rows: Array, function: Callable[[slice], Array], merge: Callable[..., Array]
) -> Array:
    slabs = split(rows.shape[1], min(thread_budget(), rows.size >> 19))
    return map_reduce(function, slabs, merge, len(slabs))


def subtract_outer(matrix: Array, left: Array, right: Array) -> None:
    """Take the outer product of two float64 vectors from `matrix`, in place."""
    if type(matrix) is not np.ndarray:
        left, right = like(matrix, left), like(matrix, right)
    height = (TILE_CELLS >> 3) // matrix.shape[1] or 1
    if matrix.shape[0] <= height or matrix.shape[0] <= (height := heightened(matrix, height)):
        matrix -= left[:, None] * right
        return
    for rows in runs(matrix.shape[0], height):
        matrix[rows, :] -= left[rows, None] * right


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
