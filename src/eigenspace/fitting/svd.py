"""The SVD route: Z is reduced to a triangle R by reflections, block by block, and never squared."""

from eigenspace.data.source import Block, Source
from eigenspace.fitting.settings import Settings
from eigenspace.fitting.spectrum import Spectrum
from eigenspace.fitting.standardized import Standardized
from eigenspace.linalg.arrays import Array, namespace, stack, to_host
from eigenspace.linalg.basis import triangular_factor
from eigenspace.linalg.dense import count_resolved, singular_pairs
from eigenspace.linalg.pairs import NULL, Pairs
from eigenspace.linalg.tiles import tile_height
from eigenspace.models.tail import Tail
from eigenspace.summaries.marginals import Marginals


class SvdSpectrum(Spectrum):
    def __init__(self, source: Source, settings: Settings):
        marginals = Marginals.of_source(source)
        super().__init__(marginals, settings.units(marginals))
        z = Standardized(source, self.units, careful=True)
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
            factor = source.reduce(summarize, merge, height) / self.units.divisor**0.5
            self._pairs = _decompose(factor).part(0, self.max_rank)

    def pairs(self, count: int) -> Pairs:
        return self._pairs.part(0, count)

    def tail(self, kept: Pairs) -> Tail:
        return Tail(self._pairs.values[kept.size :])

    def dropped(self, kept: Pairs) -> float:
        rest = self._pairs.part(kept.size, self._pairs.size)
        return float(rest.values[rest.values > NULL * rest.along(self.units.variances)].sum())


def _decompose(factor: Array) -> Pairs:
    """The directions are taken as UᵀR, which leaves small columns their relative accuracy."""
    square = triangular_factor(factor.T).T if factor.shape[1] > factor.shape[0] else factor
    left, singular_values, _ = namespace(factor).linalg.svd(square, full_matrices=False)
    return singular_pairs(left.T @ factor, count_resolved(to_host(singular_values) ** 2))
