"""The dual route: eigenvectors U of the n × n matrix ZZᵀ, then directions UZ / σ."""

from functools import reduce
from itertools import starmap
from operator import iadd

import numpy as np

from eigenspace.data.matrix import MatrixSource
from eigenspace.fitting.settings import TOLERANCES, Settings
from eigenspace.fitting.spectrum import Spectrum, spared
from eigenspace.fitting.standardized import Standardized
from eigenspace.linalg.arrays import Array, Floats, diagonal, is_sparse, like, to_host
from eigenspace.linalg.dense import Eigensystem, singular_pairs
from eigenspace.linalg.krylov import StalledError
from eigenspace.linalg.pairs import PRODUCT_ROUNDING, RESOLVED, Pairs
from eigenspace.linalg.products import gram, gram_height
from eigenspace.summaries.marginals import Marginals
from eigenspace.summaries.units import Units

# Rows whose mean has a squared length within so many total variances need no shift.
_NEAR_ZERO = {"float32": 2.0, "float64": 50.0}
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
        floor = max(RESOLVED["float64"] * mixtures.values[0], self._rounding / tolerance.value)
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
        self._z, matrix, self._rounding = row_gram(self._source, self.units, careful=careful)
        self._system = Eigensystem(matrix, self._z.precision)


def row_gram(
    source: MatrixSource, units: Units, *, careful: bool
) -> tuple[Standardized, Array, float]:
    """Z, then ZZᵀ / divisor from slabs of columns, and the rounding error of its entries."""
    n_rows, scaled = source.n_rows, bool((units.scale != 1).any())
    far = np.sum(units.mean**2) > _NEAR_ZERO[source.precision] * units.variances.sum()
    z = Standardized(source, units, careful=careful, shift=scaled or bool(far))
    precision, width = z.precision, min(gram_height(n_rows), 8192)

    def product(place: slice, tile: Array) -> Array:
        if scaled and is_sparse(tile):
            tile = tile.multiply(1 / units.scale[place])
        elif scaled:  # a shifted tile is a copy
            tile *= like(tile, 1 / units.scale[place], precision)
        return gram(tile.T)

    def summarize(columns: slice, slab: Array) -> Array:
        products = starmap(product, z.column_tiles(columns, slab, width))
        return reduce(iadd, products, like(slab, next(products)))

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
    return z, matrix, float(rounding)
