"""Rules that keep the components whose eigenvalues clear a threshold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eigenspace.fitting.noise import MarchenkoPastur, chance_values, equivalent_rows
from eigenspace.linalg.arrays import Floats, Precision, first_true
from eigenspace.linalg.pairs import NULL, PRODUCT_ROUNDING
from eigenspace.models.linear import LinearModel
from eigenspace.summaries.marginals import Marginals
from eigenspace.summaries.units import Units

WHOLE = 1000  # eigenvalues, up to which it is cheap to have them all
TIE = 1e-9
SWAMPING_SHARE = 0.8  # of the variance, in one column
_MOST_DWARFING = 4


class Scree(NamedTuple):
    """What the rules know of the data beside its eigenvalues."""

    variances: Floats  # of the columns that vary
    freedom: float  # the effective number of rows, less one for the mean
    size: int  # how many eigenvalues can be positive
    precision: Precision
    has_median: bool = True  # False if unequal weights spread the eigenvalues beyond `size`

    @classmethod
    def of(cls, units: Units, rows: Marginals | LinearModel, precision: Precision) -> "Scree":
        variances = units.variances[units.variances > 0]
        weights = rows.fractional_weights
        n = round(equivalent_rows(weights, variances), 6) if weights else rows.sample_size
        freedom = max(n - units.centered, 1)
        most = min(rows.n_rows - units.centered, len(variances))
        size = min(most, int(freedom))
        return cls(variances, freedom, size, precision, size == most or not weights)

    @property
    def rounding(self) -> float:
        """An eigenvalue under this is null. A few columns in huge units do not raise it."""
        typical = len(self.variances) * float(np.median(self.variances))
        return max(NULL, PRODUCT_ROUNDING[self.precision]) * typical


def parallel(scree: Scree, values: Floats) -> Floats:
    """Horn's: what independent columns of the same variances reach by chance.

    A column that dwarfs the rest is a component by its size alone, and must not end the search.
    """
    thresholds = chance_values(scree.variances, scree.freedom)[: len(values)]
    variances = np.sort(scree.variances)[::-1]
    dwarfing = variances >= SWAMPING_SHARE * np.cumsum(variances[::-1])[::-1]
    count = int(np.argmin(dwarfing[: _MOST_DWARFING + 1]))
    if count < len(values) and count_above(values[count:], thresholds[count:]):
        thresholds[:count] = thresholds[count]
    return thresholds


def gavish_donoho(scree: Scree, values: Floats) -> Floats:
    """The hard threshold that best recovers a signal from under white noise (2014).

    The noise is judged by the median singular value. Where there are too many to find it, it is
    judged by the variance that the earlier components leave.
    """
    n, d = scree.freedom, len(scree.variances)
    short, long = sorted((n, d))
    ratio = short / long
    gain = 2 * (ratio + 1) + 8 * ratio / (ratio + 1 + np.sqrt(ratio**2 + 14 * ratio + 1))
    if scree.has_median and len(values) == scree.size <= WHOLE:
        median = MarchenkoPastur(np.ones(1), 1 / ratio).at(np.array([0.5]))
        noise = np.full(len(values), np.median(np.sqrt(values)) ** 2) / median
    else:
        earlier = np.arange(len(values))
        left = scree.variances.sum() - (np.cumsum(values) - values)
        noise = left * (long / (n - earlier) / (d - earlier))
    return np.asarray(np.maximum(gain * noise, scree.rounding))


def kaiser(scree: Scree, values: Floats) -> Floats:
    """The variance of an average column, which is 1 for scaled ones."""
    return np.full(len(values), scree.variances.mean())


THRESHOLDS: dict[str, Callable[[Scree, Floats], Floats]] = {
    "parallel": parallel,
    "gavish-donoho": gavish_donoho,
    "kaiser": kaiser,
}


def count_above(values: Floats, thresholds: Floats) -> int:
    """How many values come before the first that does not clear its threshold."""
    failed = first_true(values <= thresholds * (1 + TIE))
    return len(values) if failed is None else int(failed)
