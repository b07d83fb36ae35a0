"""Threshold rules for the rank: Horn's parallel analysis, Gavish-Donoho and Kaiser."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats, Precision, first_true
from eigenspace.backend.precision import NULL, PRODUCT_ROUNDING
from eigenspace.models.linear import LinearModel
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.summaries.columns import ColumnStatistics, WeightMoments

PERCENTILE = 95
_TRACY_WIDOM = 0.9793  # that percentile of the Tracy-Widom distribution
_RANK_OFFSET = (
    1.3  # the rank offset from the i-th eigenvalue's limiting position to that percentile
)
_SIMULATED_CELLS = 6400  # entries of a Wishart factor; above this, the limiting law is as accurate
_DRAWN_CELLS = 1_000_000
_GROUPS = 200
_APART = 0.25  # at 1, a column's eigenvalue merges into the bulk
_NEWTON_STEPS = 25
WHOLE = 1000  # eigenvalues up to which the full spectrum is cheap
TIE = 1e-9
DOMINANT_FRACTION = 0.8  # the fraction of the variance at which one column dominates
_MOST_DOMINANT = 4


def chance_values(variances: Floats, freedom: float) -> Floats:
    """For each rank, the `PERCENTILE` eigenvalue of independent columns with these variances.

    `freedom` is the number of rows, minus one if they were centred.
    """
    size, unit = min(len(variances), max(1, int(freedom))), float(variances.max())
    variances = np.sort(variances / unit)[::-1]
    if size * len(variances) <= _SIMULATED_CELLS:
        return unit * _simulated(variances, freedom, size)
    apart = _set_apart(variances, freedom, min(size // 2, _GROUPS))
    rest, room = variances[len(apart) :], freedom - len(apart)
    law = MarchenkoPastur(rest / rest[0], room)
    values = law.at(np.arange(1.0, size - len(apart) + 1) - _RANK_OFFSET)
    values[0] += _TRACY_WIDOM * law.edge_scale
    return unit * np.append(apart, values * (rest[0] * room / freedom))


def equivalent_rows(weights: WeightMoments, variances: Floats) -> float:
    """The number of equally weighted rows with the same top noise eigenvalue as these weights.

    With few columns it is Kish's effective sample size. With many, the heaviest rows produce large
    eigenvalues on their own. The upper edge of the spectrum is the minimum over g of 1/g + Σ u / (1
    − g d u) (Silverstein and Choi, 1995), and Gauss–Radau quadrature bounds that sum from the
    moments and the largest weight.
    """
    mean, cubes, largest = weights  # moments of u, with each row weighted by its u
    spread, reach = cubes - mean**2, largest - mean
    if min(spread / mean, reach) <= 1e-9 * mean or not len(variances):
        return 1 / mean
    variances = variances / variances.max()
    d = variances.sum() ** 2 / (variances @ variances)
    light, at_largest = mean - spread / reach, spread / (spread + reach**2)
    g = 1 / (d * largest * (1 + np.geomspace(1e-4, 1e8, 1000)))
    sums = (1 - at_largest) / (1 - g * d * light) + at_largest / (1 - g * d * largest)
    return float(d / (np.sqrt(np.min(1 / g + sums)) - 1) ** 2)


@np.errstate(divide="ignore")
def _set_apart(variances: Floats, n: float, most: int) -> Floats:
    """A well-separated leading variance vᵢ gives the eigenvalue vᵢ + Σⱼ vᵢvⱼ r²ᵢⱼ / (vᵢ − vⱼ)."""
    values = []
    for i, variance in enumerate(variances[:most]):
        others = np.delete(variances, i)
        pulls = others / (variance - others)
        if pulls @ pulls > _APART * n:
            break
        values.append(variance * (1 + (pulls.sum() + 2 * np.sqrt(2 * pulls @ pulls)) / n))
    return np.array(values)


def _simulated(variances: Floats, freedom: float, size: int) -> Floats:
    """Monte Carlo by Bartlett's decomposition: a Gaussian matrix's R has independent entries."""
    rng, each = np.random.default_rng(0), np.arange(size)
    draws = min(2000, _DRAWN_CELLS // (size * len(variances)))
    roots = np.triu(rng.standard_normal((draws, size, len(variances))))
    roots[:, each, each] = np.sqrt(rng.chisquare(freedom - each, (draws, size)))
    roots *= np.sqrt(variances / (roots * roots).sum(axis=1, keepdims=True))
    return np.asarray(np.percentile(np.linalg.eigvalsh(roots @ roots.mT), PERCENTILE, axis=0)[::-1])


class MarchenkoPastur:
    """The limiting law of the sample eigenvalues for n rows and descending true variances τ.

    With ψ(z) = Σ τ/(z − τ) / n, its support is x = z (1 + ψ) along the curve Σ τ²/|z − τ|² = n, and
    (n Im ψ + (n − d) arg z + Σ arg(z − τ)) / π eigenvalues lie above x.
    """

    def __init__(self, variances: Floats, n: float):
        # Large variances are treated individually, and small ones in groups.
        ends = np.unique(np.geomspace(1, len(variances), _GROUPS).round().astype(int))
        sizes = np.diff(ends, prepend=0)
        self._tau, group = np.unique(
            np.add.reduceat(variances, ends - sizes) / sizes, return_inverse=True
        )
        self._sizes, self._n = np.bincount(group, sizes), n
        self._masses = self._sizes * self._tau**2 / n
        edge = self._edge()
        skew = self._sizes @ (self._tau / (edge - self._tau)) ** 3 / n
        self.edge_scale = float(edge * np.cbrt((1 + skew) / n**2))
        self._ranks, self._values = self._along(self._curve(edge))

    def at(self, ranks: Floats) -> Floats:
        """For each rank, the value that this many eigenvalues exceed."""
        return np.asarray(np.interp(ranks, self._ranks, self._values))

    def _edge(self) -> float:
        """Where the curve meets the real axis on the right."""
        low, high = self._tau[-1], self._tau[-1] + np.sqrt(self._masses.sum())
        for _ in range(50):
            middle = (low + high) / 2
            inside = self._masses @ (middle - self._tau) ** -2.0 > 1
            low, high = (middle, high) if inside else (low, middle)
        return float(high)

    def _curve(self, edge: float) -> np.ndarray:
        """Points z of the curve, from right to left."""
        span = edge - self._tau[0] + np.sqrt(self._masses.sum())
        overall = edge - span * np.sin(np.linspace(0, np.pi / 2, 400)[1:]) ** 2
        local = self._tau + np.sqrt(self._masses) * np.linspace(-0.95, 0.95, 7)[:, None]
        real = np.unique(np.append(overall, local))[::-1]
        gaps = (real[:, None] - self._tau) ** 2
        squares = np.maximum((self._masses - gaps).max(axis=1), 1e-100)
        for _ in range(_NEWTON_STEPS):  # on the reciprocal of the sum, which is concave
            inverse = 1 / (gaps + squares[:, None])
            sums, slopes = inverse @ self._masses, inverse**2 @ self._masses
            squares += np.maximum(sums * (sums - 1) / slopes, 0)
        return np.append(edge, (real + 1j * np.sqrt(squares))[squares > 1e-100])

    def _along(self, z: np.ndarray) -> tuple[Floats, Floats]:
        n, steps = self._n, z[:, None] - self._tau
        psi = (self._tau / steps) @ self._sizes / n
        turns = n * psi.imag + (n - self._sizes.sum()) * np.angle(z) + np.angle(steps) @ self._sizes
        return np.maximum.accumulate(turns / np.pi), (z * (1 + psi)).real


class Scree(NamedTuple):
    """What the rules need to know about the data besides its eigenvalues."""

    variances: Floats  # of the non-constant columns
    freedom: float  # the effective number of rows, minus one for the mean
    size: int  # how many eigenvalues can be positive
    precision: Precision
    has_median: bool = True  # False if unequal weights spread the eigenvalues beyond `size`

    @classmethod
    def of(
        cls, standardizer: Standardizer, rows: ColumnStatistics | LinearModel, precision: Precision
    ) -> "Scree":
        variances = standardizer.variances[standardizer.variances > 0]
        weights = rows.fractional_weights
        n = round(equivalent_rows(weights, variances), 6) if weights else rows.sample_size
        freedom = max(n - standardizer.centered, 1)
        most = min(rows.n_rows - standardizer.centered, len(variances))
        size = min(most, int(freedom))
        return cls(variances, freedom, size, precision, size == most or not weights)

    @property
    def rounding(self) -> float:
        """An eigenvalue below this is null. A few columns of huge scale do not raise it."""
        typical = len(self.variances) * float(np.median(self.variances))
        return max(NULL, PRODUCT_ROUNDING[self.precision]) * typical


def parallel(scree: Scree, values: Floats) -> Floats:
    """Horn's parallel analysis: what independent columns of these variances give by chance.

    A column with a dominant variance is a component by its scale alone, and must not end the
    search.
    """
    thresholds = chance_values(scree.variances, scree.freedom)[: len(values)]
    variances = np.sort(scree.variances)[::-1]
    dominant = variances >= DOMINANT_FRACTION * np.cumsum(variances[::-1])[::-1]
    count = int(np.argmin(dominant[: _MOST_DOMINANT + 1]))
    if count < len(values) and count_above(values[count:], thresholds[count:]):
        thresholds[:count] = thresholds[count]
    return thresholds


def gavish_donoho(scree: Scree, values: Floats) -> Floats:
    """The optimal hard threshold for a signal in white noise (Gavish and Donoho, 2014).

    The noise level is estimated from the median singular value. If there are too many to compute,
    it is estimated from the variance left by the earlier components.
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
    """Kaiser's rule: the mean variance of the columns, which is 1 if they are scaled."""
    return np.full(len(values), scree.variances.mean())


THRESHOLDS: dict[str, Callable[[Scree, Floats], Floats]] = {
    "parallel": parallel,
    "gavish-donoho": gavish_donoho,
    "kaiser": kaiser,
}


def count_above(values: Floats, thresholds: Floats) -> int:
    """The number of leading values before the first that does not exceed its threshold."""
    failed = first_true(values <= thresholds * (1 + TIE))
    return len(values) if failed is None else int(failed)
