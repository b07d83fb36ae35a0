"""The dual route: eigenvectors U of the n × n matrix ZZᵀ, then directions UZ / σ."""

from functools import reduce
from itertools import starmap
from operator import iadd

import numpy as np

from eigenspace.data.matrix import MatrixSource
from eigenspace.fitting.residual import residual_variance
from eigenspace.fitting.settings import TOLERANCES, Settings
from eigenspace.fitting.spectrum import Spectrum
from eigenspace.fitting.standardized import Standardized
from eigenspace.linalg.arrays import (
    Array,
    Floats,
    diagonal,
    is_sparse,
    like,
    row_squares,
    stack,
    to_host,
)
from eigenspace.linalg.basis import orthonormalized, project_out
from eigenspace.linalg.dense import Eigensystem, count_resolved, singular_pairs
from eigenspace.linalg.gram import gram
from eigenspace.linalg.gram_sums import gram_sum
from eigenspace.linalg.krylov import StalledError
from eigenspace.linalg.pairs import PRODUCT_ROUNDING, RESOLVED, Pairs
from eigenspace.linalg.small_integers import byte_products
from eigenspace.models.tail import Tail
from eigenspace.summaries.marginals import Marginals
from eigenspace.summaries.units import Units

# Rows whose mean has a squared length within so many total variances need no shift.
_SHIFTLESS_VARIANCES = {"float32": 2.0, "float64": 50.0}
_SOLVER_ROUNDING = 1e-15
_AS_MEASURED = 1e-12  # the error up to which an eigenvalue is the squared length of its direction
_EXPLAINED = 1e-20  # the share of a column's variance under which nothing is left of it


class DualSpectrum(Spectrum):
    _z: Standardized
    _system: Eigensystem
    _rounding: float

    def __init__(self, source: MatrixSource, settings: Settings):
        marginals = Marginals.of_source(source)
        super().__init__(marginals, settings.units(marginals))
        self._source = source
        self._multiply(careful=False)

    def worth_solving(self, fraction: float) -> int:
        return self._system.worth_solving(fraction)

    def values(self, count: int) -> Floats:
        return self._system.roughly(count).values

    def pairs(self, count: int) -> Pairs:
        pairs, tolerance = self._system.roughly(count), TOLERANCES[self._source.precision]
        floor = max(RESOLVED["float64"] * pairs.values[0], self._rounding / tolerance.value)
        values = pairs.values[:count]
        strong = max(1, int(np.count_nonzero(values >= floor)))
        mixtures = pairs.vectors[:strong, :]
        if max(self._rounding, _SOLVER_ROUNDING * values[0]) <= _AS_MEASURED * values[-1]:
            lengths = like(mixtures, np.sqrt(self.units.divisor * values)[:, None])
            return Pairs(values, self._z.combination(mixtures / lengths))
        if strong < count:
            self.note = "the weak components were resolved apart from the strong ones"
            if self._z.precision == "float32":
                self._multiply(careful=True)
                return self.pairs(count)
            self._z = Standardized(self._source, self.units, careful=True)
            mixtures = self._extended(mixtures, count)
        return singular_pairs(self._z.combination(mixtures / self.units.divisor**0.5), strong)

    def dropped(self, kept: Pairs) -> float:
        return residual_variance(self._source, self.units, kept)

    def tail(self, kept: Pairs) -> Tail:
        strong = self._system.roughly(kept.size or 1).part(0, kept.size)
        return Tail.of_matrix(self._system.matrix, strong, self._system.precision)

    def _extended(self, mixtures: Array, count: int) -> Array:
        """Up to `count` eigenvectors, from Gram matrices of what the known ones leave of Z."""
        source = self._source
        if source.n_stored is not None and 10 * count < source.n_rows:
            raise StalledError("the weak components are lost in the Gram matrix of the rows")
        while (wanted := count - mixtures.shape[0]) > 0:
            matrix = self._deflated_gram(mixtures)
            if not diagonal(matrix).max() > 0:
                break
            pairs = Eigensystem(matrix).roughly(wanted)
            found = pairs.vectors[: min(wanted, count_resolved(pairs.values)), :]
            mixtures = stack([mixtures, orthonormalized(project_out(found, mixtures))])
        return mixtures

    def _deflated_gram(self, mixtures: Array) -> Array:
        units = self.units

        def product(place: slice, tile: Array) -> Array:
            rest = tile.T - (tile.T @ mixtures.T) @ mixtures
            # What rounding leaves of a column in huge units could outweigh all the others.
            is_real = row_squares(rest) > _EXPLAINED * units.divisor * units.variances[place]
            return gram(rest * like(rest, is_real[:, None]))

        def summarize(columns: slice, slab: Array) -> Array:
            tiles = self._z.explicit_columns(columns, slab, self._source.weights)
            return reduce(iadd, starmap(product, tiles))

        return self._source.reduce_columns(summarize, iadd, min_columns=2 * self._source.n_rows)

    def _multiply(self, *, careful: bool) -> None:
        self._z, matrix, self._rounding = row_gram(self._source, self.units, careful=careful)
        self._system = Eigensystem(matrix, self._z.precision)


def row_gram(
    source: MatrixSource, units: Units, *, careful: bool
) -> tuple[Standardized, Array, float]:
    """Z, then ZZᵀ / divisor from slabs of columns, and the rounding error of its entries."""
    n_rows, scaled = source.n_rows, units.scaled
    far = np.sum(units.mean**2) > _SHIFTLESS_VARIANCES[source.precision] * units.variances.sum()
    z = Standardized(source, units, careful=careful, shift=scaled or bool(far))
    precision = z.precision

    def summarize(columns: slice, slab: Array) -> Array:
        if not scaled and (exact := byte_products(slab.T)):
            return _about_first_row(exact[1]) if units.centered else exact[1]
        total = gram_sum(slab.T, precision)
        for place, tile in z.column_tiles(columns, slab, total.height):
            if scaled and is_sparse(tile):
                tile = tile.multiply(1 / units.scale[place])
            elif scaled:  # a shifted tile is a copy
                tile *= like(tile, 1 / units.scale[place], precision)
            total.add(tile.T)
        return total.result()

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


def _about_first_row(overlaps: Floats) -> Floats:
    """XXᵀ as if the first row had been taken from all. For whole numbers, that is exact."""
    overlaps -= overlaps[0].copy()
    overlaps -= overlaps[:, :1].copy()
    return overlaps
