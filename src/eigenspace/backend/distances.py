"""Distances between rows, dense or CSR."""

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Sparse,
    is_sparse,
    like,
    namespace,
    stack,
    take,
    to_host,
)
from eigenspace.backend.devices import on_gpu
from eigenspace.backend.tiles import GPU_TILE_CELLS, TILE_CELLS, runs


def entries_per_row(rows: Array) -> int:
    return int(rows.nnz // rows.shape[0] + 1 if is_sparse(rows) else rows.shape[1])


def paired_distances(
    left: Array, right: Array, pairs: tuple[NDArray[np.intp], ...], scale: Floats, power: int
) -> Floats:
    """Σ |(x − y)/scale|^power, for power 1 or 2, of the given row pairs, without cancellation."""
    distances, weights = np.empty(len(pairs[0])), scale**-power
    for run in runs(len(distances), (TILE_CELLS >> 3) // entries_per_row(left) + 1):
        x, y = take(left, pairs[0][run]), take(right, pairs[1][run])
        steps = x.astype(float) - y.astype(float) if is_sparse(x) else to_host(x) - to_host(y)
        distances[run] = (abs(steps) if power == 1 else steps * steps) @ weights
    return distances


def manhattan(left: Array, right: Array) -> Array:
    """Σ |x − y| for every row x of `left` and y of `right`."""
    if is_sparse(left):
        return _sparse_manhattan(left, right)
    if on_gpu(left):
        xp, height = namespace(left), 1 + GPU_TILE_CELLS // (right.shape[0] * right.shape[1])
        steps = (left[rows, None, :] - right for rows in runs(left.shape[0], height))
        return stack([xp.linalg.vector_norm(step, axis=2, ord=1) for step in steps])
    from scipy.spatial.distance import cdist

    return like(left, cdist(to_host(left), to_host(right), "cityblock"))


def _sparse_manhattan(left: Sparse, right: Sparse) -> Floats:
    """Σ|x| + Σ|y|, minus the overcount in columns where both rows are nonzero."""
    height, width = left.shape[0], right.shape[0]
    distances = abs(left).sum(axis=1)[:, None] + abs(right).sum(axis=1)
    by_column, rows = right.T.tocsr(), np.repeat(np.arange(height), np.diff(left.indptr))
    for run in runs(left.nnz, 8 * TILE_CELLS // width + 1):
        met = by_column[left.indices[run]]
        counts = np.diff(met.indptr)
        x, y = np.repeat(left.data[run], counts), met.data
        cells = np.repeat(rows[run] * width, counts) + met.indices
        excess = np.abs(x) + np.abs(y) - np.abs(x - y)
        distances -= np.bincount(cells, excess, height * width).reshape(height, width)
    return np.asarray(distances)
