"""Exact kernel PCA: the leading eigenpairs of the centred kernel matrix of all rows."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    is_sparse,
    like,
    namespace,
    to_host,
    to_local,
)
from eigenspace.backend.devices import on_gpu
from eigenspace.backend.memory import require_memory
from eigenspace.backend.precision import KERNEL_TOLERANCES
from eigenspace.backend.threads import quiet_blas
from eigenspace.backend.tuning import CPU, GPU, ROWS_PER_STEP, reducing_pays
from eigenspace.eigen.dense import Tridiagonal, eigh
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.eigen.lanczos import Krylov, StalledError, too_flat
from eigenspace.kernel_pca.build import (
    complete_model,
    kept_pairs,
    unweighted_statistics,
)
from eigenspace.kernel_pca.settings import KernelSettings
from eigenspace.kernels.base import EPSILON, Kernel, Points
from eigenspace.kernels.functions import Linear
from eigenspace.kernels.matrix import MOST_ROWS_WHOLE, KernelMatrix, can_solve_whole, whole_error
from eigenspace.models.base import Diagnostics
from eigenspace.models.kernel import KernelModel
from eigenspace.parameters import argument, parameter
from eigenspace.pca.build import leading_signs
from eigenspace.pca.fit import fit
from eigenspace.pca.settings import Settings
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import ColumnStatistics

MOST_ITERATED = 1000  # components
_MOST_STEPS = 600
MOST_ROWS = 100_000


def _use_landmarks() -> str:
    return f"Use {argument('n_landmarks', 2000)} or so, which takes any number of rows."


_MOST_DIRECTION_CELLS = 1 << 22  # for sparse rows, unless the kernel matrix is larger still


class KernelSpectrum:
    """Eigenpairs of a kernel matrix. `trace` is the sum of positive eigenvalues, once known."""

    def __init__(self, matrix: KernelMatrix, solver: str, precision: Precision):
        self._matrix, self._solver, self._precision = matrix, solver, precision
        self._nothing = Eigenpairs(np.empty(0), like(matrix.points.z, np.empty((0, matrix.size))))
        self._krylov: Krylov | None = None
        self._machine = GPU if on_gpu(matrix.points.z) else CPU
        self._solved = self._nothing
        self._complete = matrix.noise == 0
        self.trace = matrix.trace if matrix.kernel.definite or self._complete else None
        self.solver, self.reason = "dense", "all rows are alike"

    def leading(self, count: int) -> Eigenpairs:
        """At least `count` leading eigenpairs, or fewer if the rest are rounding noise."""
        size = self._matrix.size
        if self._complete or self._solved.size >= count:
            return self._solved
        if self._solver == "dense":
            return self.solve_whole(count, "it was asked for")
        affordable = count <= MOST_ITERATED or can_solve_whole(size)
        pays = affordable and self._machine.iterating_pays(size, count)
        if not pays and (self._solver == "auto" or count > min(MOST_ITERATED, size / 4)):
            return self.solve_whole(count, f"{count:,} of {size:,} pairs are too many to iterate")
        try:
            return self._iterate(count)
        except StalledError as error:
            return self.solve_whole(count, f"it fell back from the krylov solver, as {error}")

    def solve_whole(self, count: int, reason: str) -> Eigenpairs:
        matrix = self._matrix
        if not can_solve_whole(matrix.size):
            advice = f"Try fewer components, a smaller gamma, or {parameter('n_landmarks')}."
            raise whole_error(matrix.size, f"This fit ({reason})", advice)
        self.solver, self.reason = "dense", reason
        with quiet_blas(64 < matrix.size <= 600):
            if reducing_pays(matrix.size, count) and namespace(matrix.points.z) is np:
                self._solved = Tridiagonal(matrix.whole()).leading(count)
            if self._solved.size < count:
                self._solved, self._complete = eigh(matrix.whole()), True
                if self.trace is None:
                    self.trace = matrix.positive_sum(self._solved.values)
        return self._solved

    def _iterate(self, count: int) -> Eigenpairs:
        matrix, machine = self._matrix, self._machine
        if self._krylov is None:
            # When tiles are recomputed, more vectors per step cost almost nothing.
            on_host = 32 if matrix.recomputed else 8 if count < 100 else 16
            self._krylov = Krylov(
                self._step,
                self._nothing,
                max(matrix.trace, matrix.noise),
                KERNEL_TOLERANCES[self._precision],
                machine.width(count, 4 if count < 4 and matrix.is_small else on_host),
                step_seconds=machine.stepping(matrix.size) * (1 + 10 * matrix.recomputed),
                definite=matrix.kernel.definite,
            )
        with quiet_blas(matrix.is_small or matrix.threaded):
            pairs = self._krylov.leading(count, floor=matrix.noise)
        self.solver = "krylov"
        self.reason = f"{self._krylov.steps} steps over the kernel matrix of {matrix.size:,} rows"
        if matrix.recomputed:
            self.reason += f", {matrix.recomputed:.0%} of which was computed anew for each"
        return pairs

    def _step(self, vectors: Array) -> Array:
        """Limits steps by count, not forecast: a narrow kernel looks flat, yet converges fast."""
        size, steps = self._matrix.size, self._krylov.steps if self._krylov else 0
        if steps > (size / ROWS_PER_STEP if can_solve_whole(size) else _MOST_STEPS):
            raise too_flat(steps)
        return self._matrix.times(vectors)


class _Solution(NamedTuple):
    eigenvalues: Floats
    eigenvectors: Floats
    coefficients: Floats
    bias: Floats
    trace: float | None
    solver: str
    reason: str


def fit_exact(source: MatrixSource, settings: KernelSettings) -> KernelModel:
    refuse_the_impossible(source, settings)
    rows, statistics = _load_rows(source, copy=settings.copy_X)
    kernel = settings.kernel_for(rows, statistics)
    if not kernel.frame.sparse:
        what = f"Holding {source.n_rows:,} dense rows of {source.n_columns:,} columns"
        require_memory(16 * source.n_rows * source.n_columns, what, _use_landmarks())
    points = kernel.prepare_training(rows)
    explicit = _has_explicit_features(source, settings)
    if explicit:
        solution = _by_features(kernel, points, settings)
    else:
        solution = _by_matrix(kernel, points, settings, source.precision)
    model = KernelModel(
        kernel=kernel,
        rows=to_local(rows),
        coefficients=solution.coefficients,
        explicit=explicit,
        bias=solution.bias,
        eigenvalues=solution.eigenvalues,
        eigenvectors=solution.eigenvectors,
        trace=solution.trace,
        mean=statistics.mean,
        n_rows=source.n_rows,
        alpha=float(settings.alpha),
        precision=source.precision,
        names=source.names,
        diagnostics=Diagnostics(solution.solver, solution.reason, missing=source.missing_note),
        image_shape=source.image_shape,
    )
    return complete_model(model, settings)


def _load_rows(source: MatrixSource, *, copy: bool) -> tuple[Array, ColumnStatistics]:
    """The rows as one matrix, and their column statistics. One parallel pass does both."""
    rows = source.block(slice(0, source.n_rows)).values
    if by_blocks := copy and type(rows) is np.ndarray:
        rows = np.empty_like(rows)
    elif copy:
        rows = rows.copy() if is_sparse(rows) else namespace(rows).asarray(rows, copy=True)

    def load_block(block: Block) -> ColumnStatistics:
        if by_blocks:
            rows[block.rows] = block.values
        return unweighted_statistics(block)

    return rows, source.reduce(load_block, ColumnStatistics.merge, min_rows=64)


def _has_explicit_features(source: Source, settings: KernelSettings) -> bool:
    """Whether this is linear PCA of the (normalized) rows, and dense directions fit in memory."""
    n, d = source.n_rows, source.n_columns
    cells = min(settings.fixed_count or n, n, d) * d
    affordable = source.n_stored is None or cells <= max(_MOST_DIRECTION_CELLS, n * n)
    return settings.kernel in ("linear", "cosine") and affordable


def refuse_the_impossible(source: Source, settings: KernelSettings, doubt: int = 1) -> None:
    """Reject infeasible fits up front. The row count may be too high by the factor `doubt`."""
    n, d = source.n_rows // doubt, source.n_columns
    about = "about " * (doubt > 1)
    if settings.kernel == "precomputed" and (n > d or (n < d and not about)):
        if source.random_access:  # scikit-learn reports NaN first
            source.reduce(Block.require_finite, lambda *_: None)
        raise ValueError(
            f"A precomputed kernel must be a square matrix, and this one is {about}"
            f"{source.n_rows:,} × {d:,}. Pass the kernel values of the training rows with "
            "each other."
        )
    most = MOST_ROWS_WHOLE if callable(settings.kernel) else MOST_ROWS
    by_matrix = not _has_explicit_features(source, settings)
    if by_matrix and n > most:
        raise ValueError(
            f"Exact kernel PCA is limited to {most:,} rows, as its cost grows with their square, "
            f"and there are {about}{source.n_rows:,}. {_use_landmarks()}"
        )
    if source.n_stored is None:
        require_memory(16 * n * d, f"An exact model of {d:,} columns", _use_landmarks())
    if not by_matrix or can_solve_whole(n):
        return
    if settings.eigen_solver == "dense":
        raise whole_error(source.n_rows, "eigen_solver='dense'", "Leave it out.")
    if settings.n_components is None or (settings.fixed_count or 0) > MOST_ITERATED:
        advice = (
            f"Ask for at most {MOST_ITERATED:,} with {parameter('n_components')}, or use "
            f"{parameter('n_landmarks')}."
        )
        raise whole_error(source.n_rows, "Finding so many components", advice)
    if settings.fixed_count is None and not settings.is_definite:
        purpose = "A fraction of the variance of a kernel that may be indefinite"
        raise whole_error(source.n_rows, purpose, f"Pass a count as {parameter('n_components')}.")


def _by_matrix(
    kernel: Kernel, points: Points, settings: KernelSettings, precision: Precision
) -> _Solution:
    matrix = KernelMatrix(kernel, points)
    spectrum = KernelSpectrum(matrix, settings.eigen_solver, precision)
    if settings.fixed_count is None and not kernel.definite:
        spectrum.solve_whole(matrix.size, "a kernel that may be indefinite has no other trace")
    pairs = kept_pairs(
        spectrum.leading, settings, matrix.size - 1, spectrum.trace or 0, matrix.noise
    )
    vectors = pairs.vectors - pairs.vectors.mean(axis=1, keepdims=True)
    signs = leading_signs(vectors)
    if kernel.name == "linear":  # as in PCA, by the directions, which fit in memory one at a time
        signs = np.array([leading_signs((vector @ points.z)[None])[0] for vector in vectors])
    vectors = np.ascontiguousarray(vectors.T) * signs
    coefficients = vectors / np.sqrt(pairs.values)
    bias = matrix.means @ coefficients
    solver, reason = spectrum.solver, spectrum.reason
    return _Solution(pairs.values, vectors, coefficients, bias, spectrum.trace, solver, reason)


def _by_features(kernel: Kernel, points: Points, settings: KernelSettings) -> _Solution:
    assert isinstance(kernel, Linear)
    z, (n, d) = points.z, points.z.shape
    wanted = min(settings.fixed_count, n, d) if settings.fixed_count else settings.n_components
    linear = fit(MatrixSource(z, "float64"), Settings(wanted)).model
    values = linear.variances * (n - 1)
    noise = 0.0 if kernel.ignores_shift else n * (16 * EPSILON) ** 2  # of the unit vectors
    values, directions = Eigenpairs(values, linear.components).where(values > noise)
    coefficients = np.ascontiguousarray(directions.T)
    bias = linear.standardizer.mean @ coefficients
    vectors: Array = np.require(to_host(z @ like(z, coefficients)), requirements="W")
    vectors -= bias
    vectors /= np.sqrt(values)
    if not kernel.ignores_shift:
        signs = leading_signs(vectors.T)
        vectors, coefficients, bias = vectors * signs, coefficients * signs, bias * signs
    trace = float(linear.standardizer.variances.sum()) * (n - 1)
    reason = f"the {kernel.name} kernel needs no kernel matrix; {linear.diagnostics.reason}"
    return _Solution(values, vectors, coefficients, bias, trace, linear.diagnostics.solver, reason)
