"""The covariance solver: one pass for the d × d scatter, and another only for small eigenvalues."""

import numpy as np

from eigenspace.backend.arrays import Floats, Precision, largest, like, take
from eigenspace.backend.precision import NULL, TOLERANCES
from eigenspace.eigen.dense import Eigensystem
from eigenspace.eigen.eigenpairs import Eigenpairs, sorted_pairs
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.pca.settings import Settings
from eigenspace.pca.spectrum import Spectrum
from eigenspace.preprocess.standardized import Standardized, residual_variance
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.source import Source
from eigenspace.summaries.moments import Moments
from eigenspace.summaries.sums import NO_SHORTCUTS, Shortcuts

# The minimum rows per column, and maximum columns, at which squaring the covariance is cheap.
_TALL, _MOST_UNSAMPLED = 100, 256


def covariance_spectrum(
    source: Source, settings: Settings, resumable: bool
) -> "CovarianceSpectrum":
    few = 2 * (settings.fixed_count or source.n_columns) <= source.n_columns
    can_refine = source.rereadable and not resumable
    shortcuts = Shortcuts(source.precision, strict=not few) if can_refine else NO_SHORTCUTS
    moments = Moments.of_source(source, shortcuts)
    standardizer = settings.standardizer(moments.statistics)
    return CovarianceSpectrum(moments, standardizer, source if source.rereadable else None)


class CovarianceSpectrum(Spectrum):
    """Without a `source` to read again, the accuracy is limited by that of the moments."""

    def __init__(self, moments: Moments, standardizer: Standardizer, source: Source | None):
        super().__init__(moments.statistics, standardizer)
        self._source = source
        self._precision: Precision = source.precision if source else "float64"
        self._may_redo = self._precision == "float32"  # whether float64 products would do better
        self._adopt(moments)

    def worth_solving(self, fraction: float) -> int:
        return self._system.worth_solving(fraction)

    def values(self, count: int) -> Floats:
        return self._system.leading(count).values

    def pairs(self, count: int) -> Eigenpairs:
        pairs = self._system.leading(count)
        if largest(self._rounding) > TOLERANCES[self._precision].value * pairs.values[count - 1]:
            pairs = self._checked(count)
        return self._widened(pairs.part(0, count))

    def dropped(self, kept: Eigenpairs) -> float:
        rest = self._system.leading(self.n_varying).part(kept.size, self.max_rank)
        total = float(rest.values.sum())
        if self._source is None or rest.along(self._rounding).sum() <= 1e-6 * total:
            return total
        return residual_variance(self._source, self.standardizer, kept)

    def residual_spectrum(self, kept: Eigenpairs) -> ResidualSpectrum:
        count = len(kept.values)
        values, _ = pairs = self._system.roughly(count or 1)
        if len(values) == self.n_varying:
            is_lost = values[count] < 1e-12 * values[0]  # then `dropped` has resolved the rest
            return ResidualSpectrum((self.values(self.n_varying) if is_lost else values)[count:])
        is_cheap = self.n_varying <= min(self.statistics.n_rows // _TALL, _MOST_UNSAMPLED)
        n_sampled = self.n_varying if is_cheap else 0
        return ResidualSpectrum.of_matrix(
            self._system.matrix, pairs.part(0, count), self._precision, n_sampled
        )

    def _adopt(self, moments: Moments) -> None:
        self.moments, standardizer = moments, self.standardizer
        scatter, rounding = moments.scatter, moments.rounding
        if not standardizer.centered:
            scatter, rounding = moments.about_zero()
        if standardizer.scaled:
            factors = standardizer.divisor**-0.5 / standardizer.scale
            matrix, rounding = scatter * like(scatter, factors), rounding * factors * factors
            matrix *= like(scatter, factors[:, None])
        else:
            matrix, rounding = (
                scatter * (1 / standardizer.divisor),
                rounding * (1 / standardizer.divisor),
            )
        if self.n_varying < len(rounding):  # a constant column's rounding would look like variance
            varying = np.flatnonzero(standardizer.variances)
            matrix, rounding = take(take(matrix, varying), varying, axis=1), rounding[varying]
        self._system, self._rounding = Eigensystem(matrix, self._precision), rounding

    def _checked(self, count: int) -> Eigenpairs:
        """All pairs, after recomputing those that the products' rounding error makes doubtful."""
        pairs = self._system.leading(self.n_varying)
        values, noise = pairs.values, pairs.along(self._rounding)
        if self._source is None:
            return sorted_pairs(Eigenpairs(np.where(values > noise, values, 0), pairs.vectors))
        tolerance = TOLERANCES[self._precision]
        least_kept = values[:count][values[:count] > 0][-1]
        doubtful = noise > tolerance.value * np.maximum(values, least_kept)
        variances = self.standardizer.variances
        surely_null = noise <= NULL * pairs.along(variances[variances > 0])
        doubtful[:count] |= ((values == 0) & ~surely_null)[:count]
        if not doubtful.any():
            return pairs
        worst = noise[doubtful].max()
        start = min(int(np.count_nonzero(values * tolerance.value > worst)), int(doubtful.argmax()))
        # Pairs just beyond the requested ones may be mixed with them.
        stop = max(
            count, int(np.count_nonzero(values >= values[count - 1] - worst / tolerance.angle))
        )
        return self._refined(self._source, pairs, start, stop, count)

    def _refined(
        self, source: Source, pairs: Eigenpairs, start: int, stop: int, count: int
    ) -> Eigenpairs:
        if self._may_redo and stop - start > 0.4 * pairs.size:
            self.note = "a second pass, in float64, resolved the weak components"
            self._may_redo = False
            self._adopt(Moments.of_source(source))
            return self._checked(count)
        self.note = f"a second pass resolved {stop - start} weak components"
        weak = pairs.part(start, stop)
        z = Standardized(source, self.standardizer, careful=True)
        within = Eigensystem(z.covariance_within(self._widened(weak).vectors)).leading(weak.size)
        refined = Eigenpairs(within.values, within.vectors @ weak.vectors)
        return sorted_pairs(pairs.part(0, start), refined, pairs.part(stop, pairs.size))

    def _widened(self, pairs: Eigenpairs) -> Eigenpairs:
        """The pairs with a coefficient of 0 for each constant column."""
        if self.n_varying == len(self.standardizer.variances):
            return pairs
        varies = self.standardizer.variances > 0
        spread = take(pairs.vectors, np.maximum(np.cumsum(varies) - 1, 0), axis=1)
        return Eigenpairs(pairs.values, spread * like(spread, varies))
