"""Landmarks by randomly pivoted Cholesky.

Each is drawn in proportion to the squared distance, in feature space, of a row from the span of
those before it. So a small cluster gets its share, and a lone outlier does not get more.
"""

import numpy as np
from numpy.typing import NDArray

from eigenspace.kernels.base import TILE_SIDE, Kernel, Points
from eigenspace.linalg.arrays import Array, Floats, row_squares
from eigenspace.linalg.pairs import NULL
from eigenspace.linalg.threads import map_reduce, quiet_blas, split, thread_budget

_PROPOSALS = 128
_INDEFINITE = -1e-6  # a residual below this share of the diagonal is not rounding


def indefinite_error(name: str) -> ValueError:
    return ValueError(
        f"Landmarks need a positive semidefinite kernel, and this {name} kernel is not. "
        "Fit without n_landmarks."
    )


def choose_pivots(
    kernel: Kernel, points: Points, count: int, seed: int
) -> tuple[NDArray[np.intp], Floats]:
    """The sorted places of `count` points, or of fewer if those span the rest.

    With them comes the number of points that lie nearest to each, in feature space.
    """
    rng = np.random.default_rng(seed)
    residuals, coarseness = kernel.summable_diagonal(points), kernel.coarseness(points)
    # Each row is held to its own size, so that a huge one does not hide the others.
    spanned = max(NULL, 100 * coarseness) * np.abs(residuals)
    negative = min(_INDEFINITE, -1e4 * coarseness) * np.abs(residuals).max()
    halves = residuals / 2
    nearest, closeness = np.zeros(points.size, np.intp), np.full(points.size, -np.inf)
    factor, pivots = np.empty((points.size, count)), list[int]()
    spans = split(points.size, 2 * -(-points.size // (8 * TILE_SIDE)))
    threaded = points.size >= 4 * TILE_SIDE and kernel.threadable

    def extend(new: NDArray[np.intp], inverse: Array) -> None:
        rank, tiler = len(pivots), kernel.against(points.picked(new))
        known = factor[new, :rank]

        def fill(rows: slice) -> None:
            tile = tiler(points.part(rows), None)
            near = tile - halves[new, None]
            best = near.max(axis=0)
            won = np.flatnonzero(best > closeness[rows])
            nearest[rows][won], closeness[rows][won] = new[near[:, won].argmax(axis=0)], best[won]
            left = tile.T + kernel.constant
            left -= factor[rows, :rank] @ known.T
            factor[rows, rank : rank + len(new)] = added = left @ inverse.T
            residuals[rows] -= row_squares(added)

        map_reduce(fill, spans, lambda *_: None, thread_budget() if threaded else 1)
        residuals[new] = 0
        pivots.extend(new)

    with quiet_blas(threaded):
        while len(pivots) < count:
            if residuals.min() < negative and not kernel.definite:
                raise indefinite_error(kernel.name)
            chances = np.where(residuals > spanned, residuals, 0)
            if not chances.any():
                break
            proposed = rng.choice(points.size, _PROPOSALS, p=chances / chances.sum())
            candidates, known = points.picked(proposed), factor[proposed, : len(pivots)]
            matrix = kernel.between(candidates, candidates) + kernel.constant - known @ known.T
            residuals[proposed] = matrix.diagonal()
            bars = np.maximum(matrix.diagonal() * rng.random(_PROPOSALS), spanned[proposed])
            accepted, triangle = _accept(matrix, bars, count - len(pivots))
            if accepted:
                extend(proposed[accepted], np.linalg.inv(triangle))
    places = np.unique(np.array(pivots or [0], dtype=np.intp))
    return places, np.maximum(np.bincount(nearest, minlength=points.size)[places], 1.0)


def _accept(matrix: Floats, bars: Floats, most: int) -> tuple[list[int], Floats]:
    """The proposals whose residual still clears its bar in their turn, with their factor.

    This rejection step gives a whole block the law of draws made one at a time.
    """
    accepted: list[int] = []
    rows, residuals = np.zeros_like(matrix), matrix.diagonal().copy()
    for i in range(len(matrix)):
        if residuals[i] > bars[i] and len(accepted) < most:
            done = rows[: len(accepted)]
            rows[len(accepted)] = row = (matrix[i] - done[:, i] @ done) / residuals[i] ** 0.5
            residuals -= row * row
            accepted.append(i)
    return accepted, np.tril(rows[: len(accepted), accepted].T)
