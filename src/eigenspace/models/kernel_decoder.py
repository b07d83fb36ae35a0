"""From kernel scores back to rows.

A point of feature space is seldom the image of any row, so the way back is learned: a ridge
regression of the rows on Gaussian bumps around their scores, divided by the same regression of
the constant 1. That quotient is a weighted average of training rows, so it does not fade towards
the mean where noise has carried a row away from them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eigenspace.data.source import Block
from eigenspace.kernels.base import EPSILON, Points
from eigenspace.kernels.expansion import expand, panels
from eigenspace.kernels.frame import Frame
from eigenspace.kernels.products import Gaussian
from eigenspace.linalg.arrays import Array, Floats, is_sparse, row_squares
from eigenspace.linalg.memory import require_memory
from eigenspace.linalg.products import gram
from eigenspace.linalg.tiles import dense, shifted
from eigenspace.summaries.sample import evenly_spread

_MOST_CENTRES = 2000
_NEIGHBOURS = 0.1  # a bump falls to e⁻³ at the distance within which this share of pairs lies
_LEAST_NEIGHBOURS = 10
_LEAST_SUPPORT = 0.1  # of that at a lone training row. With less, a row fades to the mean.


class LinearDecoder(NamedTuple):
    directions: Floats
    mean: Floats

    def decode(self, scores: Floats) -> Floats:
        return scores @ self.directions + self.mean


class Decoder(NamedTuple):
    centres: Floats
    gamma: float
    weights: Floats  # for each centre, its part in each column and then in the constant
    mean: Floats
    alpha: float

    @classmethod
    def learn(
        cls, scores: Floats, rows: Array, centres: Floats, mean: Floats, alpha: float
    ) -> "Decoder":
        """The decoder for `rows` with these `scores`. Its bumps sit on some of the `centres`."""
        on_every_row = centres is scores and len(centres) <= _MOST_CENTRES
        centres = centres[evenly_spread(len(centres), _MOST_CENTRES)]
        size, n_columns = len(centres), rows.shape[1]
        require_memory(32 * size * n_columns, f"Decoding to {n_columns:,} columns", "Use PCA.")
        decoder = cls(centres, _bandwidth(centres), np.zeros((size, n_columns + 1)), mean, alpha)
        kernel, basis = decoder._bumps()
        bumps, targets = kernel.between(basis, basis) + 1, decoder.weights
        origin = np.zeros(n_columns) if is_sparse(rows) else mean

        def tiles() -> Iterator[tuple[slice, Floats]]:
            for panel in panels(Block(scores), 1024):
                yield panel.rows, kernel.between(kernel.prepare(panel), basis) + 1

        if on_every_row:  # both sides of the normal equations have the factor `bumps`
            system = bumps + alpha * np.eye(size)
            targets[:, :-1], targets[:, -1] = dense(shifted(rows, origin, "float64")), 1
        else:
            system = alpha * bumps
            for place, tile in tiles():
                system += gram(tile)
                targets[:, :-1] += tile.T @ shifted(rows[place], origin, "float64")
                targets[:, -1] += tile.sum(axis=0)
        if is_sparse(rows):
            targets[:, :-1] -= np.outer(targets[:, -1], mean)
        system.flat[:: size + 1] += 16 * EPSILON * np.linalg.norm(system)
        weights = np.linalg.solve(system, targets)
        # The training rows are to decode to exactly their own mean.
        seen = [bumps] if on_every_row else (tile for _, tile in tiles())
        shares = sum(tile.T @ (1 / decoder._support(tile @ weights[:, -1])) for tile in seen)
        drift = (shares @ weights[:, :-1] - _total(rows, origin)) / len(scores) + (mean - origin)
        return decoder._replace(weights=weights, mean=mean - drift)

    def decode(self, scores: Floats) -> Floats:
        sums = expand(*self._bumps(), self.weights, Block(scores)) + self.weights.sum(axis=0)
        return np.asarray(sums[:, :-1] / self._support(sums[:, -1:]) + self.mean)

    def _support(self, constant: Floats) -> Floats:
        return np.maximum(constant, _LEAST_SUPPORT / (1 + self.alpha))

    def _bumps(self) -> tuple[Gaussian, Points]:
        kernel = Gaussian(Frame.identity(self.centres.shape[1]), self.gamma)
        return kernel, kernel.prepare(Block(self.centres))


def _total(rows: Array, origin: Floats) -> Floats:
    parts = (shifted(panel.values, origin, "float64").sum(axis=0) for panel in panels(Block(rows)))
    return np.asarray(sum(parts))


def _bandwidth(centres: Floats) -> float:
    few = centres[evenly_spread(len(centres), 300)]
    squares = row_squares(few)
    distances = (squares[:, None] + squares - 2 * few @ few.T)[np.triu_indices(len(few), 1)]
    apart = distances[distances > 1e-6 * squares.mean()]
    share = np.clip(_LEAST_NEIGHBOURS / len(centres), _NEIGHBOURS, 0.5)
    return 3 / float(np.quantile(apart, share)) if len(apart) else 1.0
