"""The Krylov solver: block Lanczos on v ↦ Zᵀ(Zv), with one pass over the rows per step."""

from functools import partial

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like
from eigenspace.backend.memory import require_memory
from eigenspace.backend.precision import GUESS_NOISE, NULL, RESOLVED, TOLERANCES
from eigenspace.backend.threads import quiet_blas
from eigenspace.backend.tuning import SAMPLED_START_ROWS
from eigenspace.eigen.basis import fixed_generator, normalized
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.eigen.lanczos import Krylov, Operator, basis_capacity
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.parameters import parameter
from eigenspace.pca.plan import Plan
from eigenspace.pca.settings import Settings
from eigenspace.pca.spectrum import Spectrum
from eigenspace.preprocess.standardized import Standardized, residual_variance
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Source
from eigenspace.summaries.columns import ColumnStatistics

_LEAST_STRIDE = 17
_POWER_STEPS = 3


class LanczosSpectrum(Spectrum):
    """Tries the cheapest products first: in the data's precision, on its smaller dimension."""

    def __init__(self, source: Source, settings: Settings, plan: Plan):
        statistics = ColumnStatistics.of_source(source)
        super().__init__(statistics, settings.standardizer(statistics))
        self._source, self._plan = source, plan
        self._z = z = Standardized(source, self.standardizer, careful=False)
        self._on_rows = plan.on_rows
        self._floor: float | None = None
        if self._on_rows:
            self._solver = self._start(self._row_gram_times, source.n_rows)
        else:
            self._solver = self._start(
                partial(z.covariance_times, compiled=plan.compiled), source.n_columns
            )
            if (settings.fixed_count or plan.width) < plan.width // 2:
                self._solver.guess = self._from_a_sample()

    def values(self, count: int) -> Floats:
        return self._leading(count).values

    def pairs(self, count: int) -> Eigenpairs:
        values, vectors = self._leading(count).part(0, count)
        self.note = f"{self._solver.steps} steps"
        return Eigenpairs(
            values, normalized(self._z.combination(vectors)) if self._on_rows else vectors
        )

    def dropped(self, kept: Eigenpairs) -> float:
        return residual_variance(self._source, self.standardizer, kept)

    def residual_spectrum(self, kept: Eigenpairs) -> ResidualSpectrum:
        found = self._solver.found.values
        return ResidualSpectrum.of_density(*self._solver.spectral_density).after(found[kept.size :])

    def _leading(self, count: int) -> Eigenpairs:
        size = self._solver.found.vectors.shape[1]
        require_memory(
            8 * size * min(size, basis_capacity(count, self._plan.width) + count),
            f"The Krylov basis for {count:,} components",
            f"Ask for fewer with {parameter('n_components')}.",
            beside=self._source.prototype,
        )
        with quiet_blas(self._source.threaded):
            pairs = self._solver.leading(count, self._floor)
        if pairs.size >= count or self._floor is not None:
            return pairs
        # Small eigenvalues are needed, which only deflation of ZᵀZ in float64 can resolve.
        self._z = Standardized(self._source, self.standardizer, careful=True)
        self._on_rows = False
        self._floor = NULL * self.standardizer.variances[self.standardizer.variances > 0].min()
        self._solver = self._start(self._z.covariance_times, self._source.n_columns)
        return self._leading(count)

    def _from_a_sample(self) -> Array | None:
        """A starting guess by subspace iteration on a sample. Saves a pass or two for large n."""
        source = self._source
        is_large = source.n_rows >= SAMPLED_START_ROWS and source.n_columns > self._plan.width
        if not (source.random_access and is_large):
            return None
        matrix = source.as_matrix().matrix
        if not (type(matrix) is np.ndarray and matrix.flags.c_contiguous):
            return None
        every = slice(None, None, max(_LEAST_STRIDE, source.n_rows // SAMPLED_START_ROWS))
        weights = None if source.weights is None else source.weights[every]
        sample = MatrixSource(matrix[every], source.precision, None, weights)
        z = Standardized(sample, self.standardizer, careful=False)
        rows, noise = fixed_generator().standard_normal(
            (2, self._plan.width // 2, sample.n_columns)
        )
        with quiet_blas(True):
            for _ in range(_POWER_STEPS):
                rows = np.linalg.qr(z.covariance_times(rows).T)[0].T
        return rows + GUESS_NOISE[source.precision] * normalized(noise)

    def _row_gram_times(self, mixtures: Array) -> Array:
        return self._z.scores(self._z.combination(mixtures) / self.standardizer.divisor)

    def _start(self, apply: Operator, size: int) -> Krylov:
        nothing = Eigenpairs(np.empty(0), like(self._source.prototype, np.empty((0, size))))
        tolerance, plan = TOLERANCES[self._source.precision], self._plan
        resolved = RESOLVED[self._z.precision]
        return Krylov(
            apply,
            nothing,
            self.total,
            tolerance,
            plan.width,
            step_seconds=plan.step_seconds,
            budget=plan.budget,
            resolved=resolved,
        )
