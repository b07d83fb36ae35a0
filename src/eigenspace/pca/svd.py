"""The SVD solver: blockwise Householder QR (TSQR) of Z, then an SVD of R. Z is never squared."""

from eigenspace.backend.arrays import Array, namespace, stack, to_host
from eigenspace.backend.devices import decompose
from eigenspace.backend.precision import NULL
from eigenspace.backend.tiles import tile_height
from eigenspace.eigen.basis import triangular_factor
from eigenspace.eigen.dense import count_resolved, singular_pairs
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.pca.settings import Settings
from eigenspace.pca.spectrum import Spectrum
from eigenspace.preprocess.standardized import Standardized
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import ColumnStatistics


class SvdSpectrum(Spectrum):
    def __init__(self, source: Source, settings: Settings):
        statistics = ColumnStatistics.of_source(source)
        super().__init__(statistics, settings.standardizer(statistics))
        z = Standardized(source, self.standardizer, careful=True)
        height = tile_height(source.n_columns, at_least=8 * source.n_columns)

        def merge(upper: Array, lower: Array) -> Array:
            return triangular_factor(stack([upper, lower]))

        def summarize(block: Block) -> Array:
            parts = z.explicit_rows(block, height)
            factor = triangular_factor(next(parts))
            for part in parts:
                factor = merge(factor, part)
            return factor

        if self.max_rank:
            factor = source.reduce(summarize, merge, height) / self.standardizer.divisor**0.5
            self._pairs = _decompose(factor).part(0, self.max_rank)

    def pairs(self, count: int) -> Eigenpairs:
        return self._pairs.part(0, count)

    def residual_spectrum(self, kept: Eigenpairs) -> ResidualSpectrum:
        return ResidualSpectrum(self._pairs.values[kept.size :])

    def dropped(self, kept: Eigenpairs) -> float:
        rest = self._pairs.part(kept.size, self._pairs.size)
        return float(
            rest.values[rest.values > NULL * rest.along(self.standardizer.variances)].sum()
        )


def _decompose(factor: Array) -> Eigenpairs:
    """Compute the components as UᵀR, which preserves the relative accuracy of small columns."""
    square = triangular_factor(factor.T).T if factor.shape[1] > factor.shape[0] else factor
    left, singular_values, _ = decompose(namespace(factor), "svd", square, full_matrices=False)
    return singular_pairs(left.T @ factor, count_resolved(to_host(singular_values) ** 2))
