"""Pre-images: from kernel scores back to rows, by kernel ridge regression.

A point in feature space seldom has an exact pre-image, so the inverse map is learned: a ridge
regression of the rows on Gaussian basis functions of their scores, divided by that regression of
the constant 1. That quotient is a weighted average of training rows, so it does not shrink towards
the mean when noise has moved a row away from them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, is_sparse, row_squares
from eigenspace.backend.gram import gram
from eigenspace.backend.memory import require_memory
from eigenspace.backend.tiles import dense, shifted
from eigenspace.kernels.base import EPSILON, Points, expand, panels
from eigenspace.kernels.functions import Gaussian
from eigenspace.preprocess.frame import Frame
from eigenspace.sources.source import Block
from eigenspace.summaries.sample import evenly_spread

_MOST_CENTRES = 2000
_NEIGHBOURS = 0.1  # a basis function is e⁻³ at this quantile of the pairwise distances
_LEAST_NEIGHBOURS = 10
_WIDENING = 2  # factor on the squared width when learning from the landmarks alone
_LEAST_RIDGE = 0.1  # with less, the regression oscillates between rows with close scores
_LEAST_SUPPORT = 0.1  # relative to an isolated training row; below it, shrink to the mean


class LinearDecoder(NamedTuple):
    directions: Floats
    mean: Floats

    def decode(self, scores: Floats) -> Floats:
        return np.asarray(scores @ self.directions + self.mean)


class Decoder(NamedTuple):
    centres: Floats
    gamma: float
    weights: Floats  # per centre: a coefficient for each column, then one for the constant
    mean: Floats
    alpha: float

    @classmethod
    def learn(
        cls,
        scores: Floats,
        rows: Array,
        centres: Floats,
        counts: Floats | None,
        mean: Floats,
        alpha: float,
    ) -> "Decoder":
        """Fit `rows` on their `scores`, with basis functions at a subset of the `centres`.

        Landmarks oversample the tails, so they are weighted by `counts` of the rows near each.
        """
        on_every_row = centres is scores and len(centres) <= _MOST_CENTRES
        origin = np.zeros(rows.shape[1]) if is_sparse(rows) else mean
        gamma = _bandwidth(centres, counts)
        if centres is scores and counts is not None:  # a few rows represent all the data
            row_weights, goal, gamma = counts / counts.mean(), mean - origin, gamma / _WIDENING
        else:
            row_weights, goal = np.ones(len(scores)), _total(rows, origin) / len(scores)
        centres = centres[evenly_spread(len(centres), _MOST_CENTRES)]
        size, n_columns = len(centres), rows.shape[1]
        require_memory(32 * size * n_columns, f"Decoding to {n_columns:,} columns", "Use PCA.")
        decoder = cls(centres, gamma, np.empty(0), mean, alpha)
        if on_every_row:
            system, targets = decoder._dual_equations(rows, origin, row_weights)
        else:
            system, targets = decoder._normal_equations(scores, rows, origin, row_weights)
        if is_sparse(rows):
            targets[:, :-1] -= np.outer(targets[:, -1], mean)
        system.flat[:: size + 1] += 16 * EPSILON * np.linalg.norm(system)
        weights = np.asarray(np.linalg.solve(system, targets), dtype=np.float64)
        # Correct the offset so that the decoded training rows have exactly the target mean.
        totals = sum(
            tile.T @ (row_weights[span] / decoder._support(tile @ weights[:, -1]))
            for span, tile in decoder._tiles(scores)
        )
        drift = totals @ weights[:, :-1] / row_weights.sum() + (mean - origin) - goal
        return decoder._replace(weights=weights, mean=mean - drift)

    def _dual_equations(
        self, rows: Array, origin: Floats, row_weights: Floats
    ) -> tuple[Floats, Floats]:
        """With a centre at every row, a common factor cancels from the normal equations."""
        system = self._centre_kernel()
        system.flat[:: len(system) + 1] += self._ridge / row_weights
        return system, np.c_[dense(shifted(rows, origin, "float64")), np.ones(len(system))]

    def _normal_equations(
        self, scores: Floats, rows: Array, origin: Floats, row_weights: Floats
    ) -> tuple[Floats, Floats]:
        system = self._ridge * self._centre_kernel()
        targets = np.zeros((len(system), rows.shape[1] + 1))
        for span, tile in self._tiles(scores):
            roots = np.sqrt(row_weights[span, None])
            tile *= roots
            system += gram(tile)
            tile *= roots
            targets[:, :-1] += tile.T @ shifted(rows[span], origin, "float64")
            targets[:, -1] += tile.sum(axis=0)
        return system, targets

    def decode(self, scores: Floats) -> Floats:
        sums = expand(*self._rbf_basis(), self.weights, Block(scores)) + self.weights.sum(axis=0)
        return np.asarray(sums[:, :-1] / self._support(sums[:, -1:]) + self.mean)

    def _support(self, constant: Floats) -> Floats:
        return np.maximum(constant, _LEAST_SUPPORT / (1 + self._ridge))

    @property
    def _ridge(self) -> float:
        return max(self.alpha, _LEAST_RIDGE)

    def _centre_kernel(self) -> Floats:
        kernel, basis = self._rbf_basis()
        return np.asarray(kernel.between(basis, basis) + 1)

    def _tiles(self, scores: Floats) -> Iterator[tuple[slice, Floats]]:
        """The basis functions evaluated at each tile of scores."""
        kernel, basis = self._rbf_basis()
        for panel in panels(Block(scores), 1024):
            yield panel.rows, kernel.between(kernel.prepare(panel), basis) + 1

    def _rbf_basis(self) -> tuple[Gaussian, Points]:
        kernel = Gaussian(Frame.identity(self.centres.shape[1]), self.gamma)
        return kernel, kernel.prepare(Block(self.centres))


def _total(rows: Array, origin: Floats) -> Floats:
    sums = (shifted(panel.values, origin, "float64").sum(axis=0) for panel in panels(Block(rows)))
    return np.asarray(sum(sums))


def _bandwidth(centres: Floats, counts: Floats | None) -> float:
    indices = evenly_spread(len(centres), 300)
    few, pairs = centres[indices], np.triu_indices(len(indices), 1)
    squares = row_squares(few)
    distances = (squares[:, None] + squares - 2 * few @ few.T)[pairs]
    apart = distances > 1e-6 * squares.mean()
    if not apart.any():
        return 1.0
    fraction = np.clip(_LEAST_NEIGHBOURS / len(centres), _NEIGHBOURS, 0.5)
    if counts is None:
        return 3 / float(np.quantile(distances[apart], fraction))
    weights = np.outer(counts[indices], counts[indices])[pairs][apart]
    return 3 / float(
        np.quantile(distances[apart], fraction, method="inverted_cdf", weights=weights)
    )
