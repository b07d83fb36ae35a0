"""The dual route: eigenvectors U of the n × n matrix ZZᵀ, then directions UZ / σ."""

from operator import iadd

import numpy as np

from eigenspace.data.matrix import MatrixSource
from eigenspace.fitting.settings import TOLERANCES, Settings
from eigenspace.fitting.spectrum import Spectrum, spared
from eigenspace.fitting.standardized import Standardized
from eigenspace.linalg.arrays import Array, Floats, Precision, diagonal, is_sparse, like, to_host
from eigenspace.linalg.dense import Eigensystem, singular_pairs
from eigenspace.linalg.krylov import StalledError
from eigenspace.linalg.pairs import PRODUCT_ROUNDING, RESOLVED, Pairs
from eigenspace.linalg.tiles import gram, gram_height, runs, shifted
from eigenspace.summaries.marginals import Marginals
from eigenspace.summaries.units import Units

_SPARE_CELLS = 1 << 23  # of the directions that are computed only to separate the weak ones


class DualSpectrum(Spectrum):
    _z: Standardized
    _system: Eigensystem
    _rounding: float

    def __init__(self, source: MatrixSource, settings: Settings):
        marginals = Marginals.of_source(source)
        super().__init__(marginals, settings.units(marginals))
        self._source = source
        self._multiply(careful=False)

    def values(self, count: int) -> Floats:
        return self._system.leading(count).values

    def pairs(self, count: int) -> Pairs:
        mixtures, tolerance = self._system.leading(count), TOLERANCES[self._source.precision]
        floor = max(RESOLVED * mixtures.values[0], self._rounding / tolerance.value)
        strong = stop = count
        if mixtures.values[count - 1] < floor:
            self.note = "the weak components were resolved apart from the strong ones"
            if self._z.precision == "float32":
                self._multiply(careful=True)
                return self.pairs(count)
            self._z = Standardized(self._source, self.units, careful=True)
            mixtures = self._system.leading(self._system.size)
            noise = max(self._rounding, 1e-15 * mixtures.values[0])
            strong = max(1, int(np.count_nonzero(mixtures.values >= floor)))
            stop = spared(mixtures.values, count, noise / tolerance.angle)
            if stop > 2 * count and stop * self._source.n_columns > _SPARE_CELLS:
                raise StalledError("the weak components are lost in the Gram matrix of the rows")
        rows = self._z.combination(mixtures.vectors[:stop, :] / self.units.divisor**0.5)
        return singular_pairs(rows, strong).part(0, count)

    def dropped(self, kept: Pairs) -> float:
        return Standardized(self._source, self.units, careful=True).residual_variance(kept)

    def _multiply(self, *, careful: bool) -> None:
        self._z = Standardized(self._source, self.units, careful=careful)
        matrix, self._rounding = row_gram(self._source, self.units, self._z.precision)
        self._system = Eigensystem(matrix)


def row_gram(source: MatrixSource, units: Units, precision: Precision) -> tuple[Array, float]:
    """ZZᵀ / divisor, from slabs of columns, and the rounding error of its entries."""
    n_rows, sparse = source.n_rows, source.n_stored is not None
    scaled = bool((units.scale != 1).any())
    # Rows are compared as wholes, so it is the length of the mean that has to be small.
    far = np.abs(units.mean).max() > 0 and np.sum(units.mean**2) > 4 * units.variances.sum()
    origin = units.shift(precision, sparse=sparse, needed=scaled or bool(far)).origin

    def product(columns: slice, values: Array, run: slice) -> Array:
        tile = values if sparse else values[:, run]
        tile = shifted(tile, None if origin is None else origin[columns][run], precision)
        if scaled and is_sparse(tile):
            tile = tile.multiply(1 / units.scale[columns])
        elif scaled:
            tile *= like(tile, 1 / units.scale[columns][run], precision)
        return gram(tile.T)

    def summarize(columns: slice, values: Array) -> Array:
        width = values.shape[1]
        first, *others = runs(width, width if sparse else min(gram_height(n_rows), 8192))
        total = like(values, product(columns, values, first))
        for run in others:
            total += product(columns, values, run)
        return total

    matrix = source.reduce_columns(summarize, iadd, min_columns=2 * n_rows)
    weights = np.ones(n_rows) if source.weights is None else source.weights
    rounding = PRODUCT_ROUNDING[precision] * np.max(diagonal(matrix) * weights) / units.divisor
    if units.centered:  # whatever the shift left of the mean
        shares = weights / weights.sum()
        means = to_host(matrix @ like(matrix, shares))
        means = like(matrix, means - means @ shares / 2)
        matrix -= means
        matrix -= means[:, None]
    roots = like(matrix, np.sqrt(weights / units.divisor))
    matrix *= roots
    matrix *= roots[:, None]
    return matrix, float(rounding)
