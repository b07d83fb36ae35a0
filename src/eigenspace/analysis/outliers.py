"""The rows that exceed the control limits of T² or SPE, and the columns that contribute most."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.analysis.limits import Limits, theoretical_limits, training_limits
from eigenspace.analysis.monitoring import shares
from eigenspace.analysis.row_statistics import SPE, T2, Picked, RowStatistics
from eigenspace.backend.arrays import Floats
from eigenspace.backend.tiles import TILE_CELLS, runs
from eigenspace.models.linear import LinearModel
from eigenspace.sources.source import Block

LEVEL = 0.99
# By which limits a row is beyond: none, T², SPE or both (Hubert, Rousseeuw and Vanden Branden).
KINDS = ("regular", "good leverage", "orthogonal outlier", "bad leverage")
_FEWEST_LISTED = 5
_ENOUGH_FOR_A_LIMIT = 1 << 23  # rows


class Outliers(NamedTuple):
    limits: Limits
    has_residual: bool
    n_far: int  # beyond the limit of T²
    n_off: int  # beyond the limit of SPE
    n_beyond: int  # beyond either
    rows: Picked  # the farthest out, in descending order. The last may be within the limits.
    shares: Floats  # column contributions to the statistic that is larger relative to its limit

    @property
    def chance(self) -> float:
        """The fraction of Gaussian rows expected to exceed a limit."""
        return 1 - LEVEL ** (1 + self.has_residual)

    def excess(self, measures: Floats) -> Floats:
        """T² and SPE divided by their limits."""
        return _excess(measures[:, T2:], self.limits, self.has_residual)

    def kinds(self, measures: Floats) -> NDArray[np.intp]:
        """Indices in `KINDS`."""
        return np.asarray((self.excess(measures) > 1) @ (1, 2))


def find_outliers(model: LinearModel, row_statistics: RowStatistics, *, fitted: bool) -> Outliers:
    """`fitted` says whether the surveyed rows are the training rows."""
    step = 1 + row_statistics.n_rows // _ENOUGH_FOR_A_LIMIT
    limits = training_limits(model, row_statistics.distances[::step, SPE], LEVEL)
    if not fitted:
        with suppress(ValueError):  # too few training rows to set limits for new rows
            limits = theoretical_limits(model, LEVEL)
    has_residual = bool(model.dropped_variance) or (not fitted and limits.spe > 0)
    counts = np.zeros(3, dtype=int)
    for rows in runs(row_statistics.n_rows, TILE_CELLS):
        beyond = _excess(row_statistics.distances[rows], limits, has_residual) > 1
        counts += [*beyond.sum(axis=0), beyond.any(axis=1).sum()]
    excess = _excess(row_statistics.notable.measures[:, T2:], limits, has_residual)
    n_listed = min(max(counts[2], _FEWEST_LISTED), row_statistics.most_listed)
    order = np.argsort(-excess.max(axis=1), kind="stable")[:n_listed]
    farthest = row_statistics.notable.at(order)
    block, is_far = Block(farthest.values), excess[order, :1] > excess[order, 1:]
    contributions = np.where(is_far, shares(model, block, "t2"), shares(model, block, "spe"))
    n_far, n_off, n_beyond = counts.tolist()
    return Outliers(limits, has_residual, n_far, n_off, n_beyond, farthest, contributions)


def _excess(distances: Floats, limits: Limits, has_residual: bool) -> Floats:
    return np.asarray(distances / [limits.t2, (has_residual and limits.spe) or np.inf])
