"""The dual solver: eigenvectors U of the n × n Gram matrix ZZᵀ, then components UZ / σ."""

from collections.abc import Iterator
from functools import reduce
from itertools import starmap
from operator import iadd

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    diagonal,
    is_sparse,
    like,
    row_squares,
    stack,
    to_host,
)
from eigenspace.backend.gram import byte_products, gram, gram_sum
from eigenspace.backend.precision import (
    AS_MEASURED,
    EXPLAINED,
    PRODUCT_ROUNDING,
    RESOLVED,
    SHIFTLESS_VARIANCES,
    SOLVER_ROUNDING,
    TOLERANCES,
)
from eigenspace.backend.tuning import GRAM_SLAB
from eigenspace.eigen.basis import orthonormalized, project_out
from eigenspace.eigen.dense import Eigensystem, count_resolved, singular_pairs
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.eigen.lanczos import StalledError
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.pca.settings import Settings
from eigenspace.pca.spectrum import Spectrum
from eigenspace.preprocess.standardized import Standardized, residual_variance
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.matrix import MatrixSource
from eigenspace.summaries.columns import ColumnStatistics


class DualSpectrum(Spectrum):
    _z: Standardized
    _system: Eigensystem
    _rounding: float

    def __init__(self, source: MatrixSource, settings: Settings):
        statistics = ColumnStatistics.of_source(source)
        super().__init__(statistics, settings.standardizer(statistics))
        self._source = source
        self._multiply(careful=False)

    def worth_solving(self, fraction: float) -> int:
        return self._system.worth_solving(fraction)

    def values(self, count: int) -> Floats:
        return self._system.roughly(count).values

    def pairs(self, count: int) -> Eigenpairs:
        pairs, tolerance = self._system.roughly(count), TOLERANCES[self._source.precision]
        floor = max(RESOLVED["float64"] * pairs.values[0], self._rounding / tolerance.value)
        values = pairs.values[:count]
        strong = max(1, int(np.count_nonzero(values >= floor)))
        mixtures = pairs.vectors[:strong, :]
        if max(self._rounding, SOLVER_ROUNDING * values[0]) <= AS_MEASURED * values[-1]:
            lengths = like(mixtures, np.sqrt(self.standardizer.divisor * values)[:, None])
            return Eigenpairs(values, self._z.combination(mixtures / lengths))
        if strong < count:
            self.note = "the weak components were resolved apart from the strong ones"
            if self._z.precision == "float32":
                self._multiply(careful=True)
                return self.pairs(count)
            self._z = Standardized(self._source, self.standardizer, careful=True)
            mixtures = self._extended(mixtures, count)
        return singular_pairs(
            self._z.combination(mixtures / self.standardizer.divisor**0.5), strong
        )

    def dropped(self, kept: Eigenpairs) -> float:
        return residual_variance(self._source, self.standardizer, kept)

    def residual_spectrum(self, kept: Eigenpairs) -> ResidualSpectrum:
        strong = self._system.roughly(kept.size or 1).part(0, kept.size)
        return ResidualSpectrum.of_matrix(self._system.matrix, strong, self._system.precision)

    def _extended(self, mixtures: Array, count: int) -> Array:
        """Extend to at most `count` eigenvectors, from Gram matrices of the deflated Z."""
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
        standardizer = self.standardizer

        def product(span: slice, tile: Array) -> Array:
            rest = tile.T - (tile.T @ mixtures.T) @ mixtures
            # The rounding residue of a column of huge scale could outweigh all the others.
            is_real = (
                row_squares(rest) > EXPLAINED * standardizer.divisor * standardizer.variances[span]
            )
            return gram(rest * like(rest, is_real[:, None]))

        def summarize(columns: slice, slab: Array) -> Array:
            tiles = self._z.explicit_columns(columns, slab, self._source.weights)
            return reduce(iadd, starmap(product, tiles))

        return self._source.reduce_columns(summarize, iadd, min_columns=2 * self._source.n_rows)

    def _multiply(self, *, careful: bool) -> None:
        self._z, matrix, self._rounding = row_gram(self._source, self.standardizer, careful=careful)
        self._system = Eigensystem(matrix, self._z.precision)


def row_gram(
    source: MatrixSource, standardizer: Standardizer, *, careful: bool
) -> tuple[Standardized, Array, float]:
    """Z, then ZZᵀ / divisor from slabs of columns, and the rounding error of its entries."""
    n_rows, scaled = source.n_rows, standardizer.scaled
    far = (
        np.sum(standardizer.mean**2)
        > SHIFTLESS_VARIANCES[source.precision] * standardizer.variances.sum()
    )
    z = Standardized(source, standardizer, careful=careful, shift=scaled or bool(far))
    precision = z.precision

    def summarize(slabs: Iterator[tuple[slice, Array]]) -> Array:
        total = None
        exact_parts: list[Array] = []  # at most one
        for columns, slab in slabs:
            if not scaled and (exact := byte_products(slab.T)):
                part = _about_first_row(exact[1]) if standardizer.centered else exact[1]
                exact_parts = [reduce(iadd, exact_parts, part)]
                continue
            total = total or gram_sum(slab.T, precision, source.n_columns * source.on_disk)
            for span, tile in z.column_tiles(columns, slab, total.height):
                if scaled and is_sparse(tile):
                    tile = tile.multiply(1 / standardizer.scale[span])
                elif scaled:  # a shifted tile is a copy
                    tile *= like(tile, 1 / standardizer.scale[span], precision)
                total.add(tile.T)
        return reduce(iadd, exact_parts + ([total.result()] if total else []))

    # Each slab of bytes has a product of its own, so it must be wide.
    matrix = source.reduce_slabs(summarize, iadd, 2 * n_rows, GRAM_SLAB if scaled else 2 * n_rows)
    weights = np.ones(n_rows) if source.weights is None else source.weights
    rounding = (
        PRODUCT_ROUNDING[precision] * np.max(diagonal(matrix) * weights) / standardizer.divisor
    )
    if standardizer.centered:  # remove the part of the mean that the shift left
        fractions = weights / weights.sum()
        means = to_host(matrix @ like(matrix, fractions))
        means = like(matrix, means - means @ fractions / 2)
        matrix -= means
        matrix -= means[:, None]
    roots = like(matrix, np.sqrt(weights / standardizer.divisor))
    matrix *= roots
    matrix *= roots[:, None]
    return z, matrix, float(rounding)


def _about_first_row(overlaps: Floats) -> Floats:
    """XXᵀ as if the first row had been subtracted from every row. Exact for integers."""
    overlaps -= overlaps[0].copy()
    overlaps -= overlaps[:, :1].copy()
    return overlaps
