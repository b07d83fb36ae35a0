"""From kernel scores back to rows.

A point of feature space is seldom the image of any row, so the way back is learned: a ridge
regression of the rows on Gaussian bumps around their scores, divided by the same regression of
the constant 1. That quotient is a weighted average of training rows, so it does not fade towards
the mean where noise has carried a row away from them.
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
_NEIGHBOURS = 0.1  # a bump falls to e⁻³ at the distance within which this share of pairs lies
_LEAST_NEIGHBOURS = 10
_WIDENING = 2  # of the squared width, where the landmarks are all there is to learn from
_LEAST_RIDGE = 0.1  # with less, the regression swings between rows that have close scores
_LEAST_SUPPORT = 0.1  # of that at a lone training row. With less, a row fades to the mean.


class LinearDecoder(NamedTuple):
    directions: Floats
    mean: Floats

    def decode(self, scores: Floats) -> Floats:
        return np.asarray(scores @ self.directions + self.mean)


class Decoder(NamedTuple):
    centres: Floats
    gamma: float
    weights: Floats  # for each centre, its part in each column and then in the constant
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
        """The decoder for `rows` with these `scores`. Its bumps sit on some of the `centres`.

        Landmarks favour the tails, so as centres they come with `counts` of the rows near each.
        """
        on_every_row = centres is scores and len(centres) <= _MOST_CENTRES
        origin = np.zeros(rows.shape[1]) if is_sparse(rows) else mean
        gamma = _bandwidth(centres, counts)
        if centres is scores and counts is not None:  # few rows, that stand for all the data
            parts, goal, gamma = counts / counts.mean(), mean - origin, gamma / _WIDENING
        else:
            parts, goal = np.ones(len(scores)), _total(rows, origin) / len(scores)
        centres = centres[evenly_spread(len(centres), _MOST_CENTRES)]
        size, n_columns = len(centres), rows.shape[1]
        require_memory(32 * size * n_columns, f"Decoding to {n_columns:,} columns", "Use PCA.")
        decoder = cls(centres, gamma, np.empty(0), mean, alpha)
        if on_every_row:
            system, targets = decoder._dual_equations(rows, origin, parts)
        else:
            system, targets = decoder._normal_equations(scores, rows, origin, parts)
        if is_sparse(rows):
            targets[:, :-1] -= np.outer(targets[:, -1], mean)
        system.flat[:: size + 1] += 16 * EPSILON * np.linalg.norm(system)
        weights = np.asarray(np.linalg.solve(system, targets), dtype=np.float64)
        # The training rows are to decode to exactly the mean that they stand for.
        shares: Array = sum(
            tile.T @ (parts[place] / decoder._support(tile @ weights[:, -1]))
            for place, tile in decoder._tiles(scores)
        )
        drift = shares @ weights[:, :-1] / parts.sum() + (mean - origin) - goal
        return decoder._replace(weights=weights, mean=mean - drift)

    def _dual_equations(self, rows: Array, origin: Floats, parts: Floats) -> tuple[Floats, Floats]:
        """With a bump on every row, both sides of the normal equations lose a common factor."""
        system = self._overlaps()
        system.flat[:: len(system) + 1] += self._ridge / parts
        return system, np.c_[dense(shifted(rows, origin, "float64")), np.ones(len(system))]

    def _normal_equations(
        self, scores: Floats, rows: Array, origin: Floats, parts: Floats
    ) -> tuple[Floats, Floats]:
        system = self._ridge * self._overlaps()
        targets = np.zeros((len(system), rows.shape[1] + 1))
        for place, tile in self._tiles(scores):
            roots = np.sqrt(parts[place, None])
            tile *= roots
            system += gram(tile)
            tile *= roots
            targets[:, :-1] += tile.T @ shifted(rows[place], origin, "float64")
            targets[:, -1] += tile.sum(axis=0)
        return system, targets

    def decode(self, scores: Floats) -> Floats:
        sums = expand(*self._bumps(), self.weights, Block(scores)) + self.weights.sum(axis=0)
        return np.asarray(sums[:, :-1] / self._support(sums[:, -1:]) + self.mean)

    def _support(self, constant: Floats) -> Floats:
        return np.maximum(constant, _LEAST_SUPPORT / (1 + self._ridge))

    @property
    def _ridge(self) -> float:
        return max(self.alpha, _LEAST_RIDGE)

    def _overlaps(self) -> Floats:
        kernel, basis = self._bumps()
        return np.asarray(kernel.between(basis, basis) + 1)

    def _tiles(self, scores: Floats) -> Iterator[tuple[slice, Floats]]:
        """The values of the bumps at each run of scores."""
        kernel, basis = self._bumps()
        for panel in panels(Block(scores), 1024):
            yield panel.rows, kernel.between(kernel.prepare(panel), basis) + 1

    def _bumps(self) -> tuple[Gaussian, Points]:
        kernel = Gaussian(Frame.identity(self.centres.shape[1]), self.gamma)
        return kernel, kernel.prepare(Block(self.centres))


def _total(rows: Array, origin: Floats) -> Floats:
    parts = (shifted(panel.values, origin, "float64").sum(axis=0) for panel in panels(Block(rows)))
    return np.asarray(sum(parts))


def _bandwidth(centres: Floats, counts: Floats | None) -> float:
    places = evenly_spread(len(centres), 300)
    few, pairs = centres[places], np.triu_indices(len(places), 1)
    squares = row_squares(few)
    distances = (squares[:, None] + squares - 2 * few @ few.T)[pairs]
    apart = distances > 1e-6 * squares.mean()
    if not apart.any():
        return 1.0
    share = np.clip(_LEAST_NEIGHBOURS / len(centres), _NEIGHBOURS, 0.5)
    if counts is None:
        return 3 / float(np.quantile(distances[apart], share))
    weights = np.outer(counts[places], counts[places])[pairs][apart]
    return 3 / float(np.quantile(distances[apart], share, method="inverted_cdf", weights=weights))
