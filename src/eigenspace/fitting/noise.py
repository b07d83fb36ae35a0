"""The eigenvalues that independent Gaussian columns have by chance. No data is ever drawn."""

import numpy as np

from eigenspace.linalg.arrays import Floats
from eigenspace.summaries.weights import WeightMoments

PERCENTILE = 95
_TRACY_WIDOM = 0.9793  # that percentile of the law of the largest eigenvalue
_AHEAD = 1.3  # ranks from the i-th eigenvalue's place in the limiting law to that percentile
_SIMULATED_CELLS = 6400  # of the root of a Wishart matrix. Beyond, the limiting law is as good.
_DRAWN_CELLS = 1_000_000
_GROUPS = 200
_APART = 0.25  # at 1, a column's eigenvalue is lost among those of the others
_NEWTON_STEPS = 25


def chance_values(variances: Floats, freedom: float) -> Floats:
    """For each rank, the eigenvalue that columns of these sample variances seldom exceed by chance.

    `freedom` is the number of rows, less one if they were centred.
    """
    size, unit = min(len(variances), max(1, int(freedom))), float(variances.max())
    variances = np.sort(variances / unit)[::-1]
    if size * len(variances) <= _SIMULATED_CELLS:
        return unit * _simulated(variances, freedom, size)
    apart = _set_apart(variances, freedom, min(size // 2, _GROUPS))
    rest, room = variances[len(apart) :], freedom - len(apart)
    law = MarchenkoPastur(rest / rest[0], room)
    values = law.at(np.arange(1.0, size - len(apart) + 1) - _AHEAD)
    values[0] += _TRACY_WIDOM * law.edge_scale
    return unit * np.append(apart, values * (rest[0] * room / freedom))


def equivalent_rows(weights: WeightMoments, variances: Floats) -> float:
    """How many rows of equal weight give noise as large an eigenvalue as these weights do.

    With few columns it is Kish's size. With many, the heaviest rows stand out by themselves. The
    spectrum ends at the least of 1/g + Σ u / (1 − g d u) over g (Silverstein and Choi, 1995), and
    the Gauss–Radau rule bounds that sum from the moments and the largest weight.
    """
    mean, cubes, largest = weights  # of u, where each row counts by its u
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
    """A leading variance far from all others is an eigenvalue, but for Σ vᵢvⱼ r²ᵢⱼ / (vᵢ − vⱼ)."""
    values = []
    for i, variance in enumerate(variances[:most]):
        others = np.delete(variances, i)
        pulls = others / (variance - others)
        if pulls @ pulls > _APART * n:
            break
        values.append(variance * (1 + (pulls.sum() + 2 * np.sqrt(2 * pulls @ pulls)) / n))
    return np.array(values)


def _simulated(variances: Floats, freedom: float, size: int) -> Floats:
    """By Bartlett's decomposition, the triangle R of a Gaussian matrix has independent entries."""
    rng, each = np.random.default_rng(0), np.arange(size)
    draws = min(2000, _DRAWN_CELLS // (size * len(variances)))
    roots = np.triu(rng.standard_normal((draws, size, len(variances))))
    roots[:, each, each] = np.sqrt(rng.chisquare(freedom - each, (draws, size)))
    roots *= np.sqrt(variances / (roots * roots).sum(axis=1, keepdims=True))
    return np.asarray(np.percentile(np.linalg.eigvalsh(roots @ roots.mT), PERCENTILE, axis=0)[::-1])


class MarchenkoPastur:
    """The limiting law of the sample eigenvalues for n rows and falling true variances τ.

    With ψ(z) = Σ τ/(z − τ) / n, its support is x = z (1 + ψ) along the curve Σ τ²/|z − τ|² = n, and
    (n Im ψ + (n − d) arg z + Σ arg(z − τ)) / π eigenvalues lie above x.
    """

    def __init__(self, variances: Floats, n: float):
        # Large variances count one by one, and small ones in groups.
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
        """The values that so many eigenvalues exceed."""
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
