"""Exact kernel PCA: the leading eigenpairs of the centred kernel matrix of all rows."""

from typing import NamedTuple

import numpy as np

from eigenspace.data.matrix import MatrixSource
from eigenspace.data.source import Block, Source
from eigenspace.fitting.finish import leading_signs
from eigenspace.fitting.fit import fit
from eigenspace.fitting.kernel_finish import (
    finished,
    kept_pairs,
    unweighted_marginals,
)
from eigenspace.fitting.kernel_settings import KernelSettings
from eigenspace.fitting.kernel_spectrum import MOST_ITERATED, KernelSpectrum
from eigenspace.fitting.settings import Settings
from eigenspace.kernels.base import EPSILON, Kernel, Points
from eigenspace.kernels.matrix import MOST_ROWS_WHOLE, KernelMatrix, can_solve_whole, whole_error
from eigenspace.kernels.products import Linear
from eigenspace.linalg.arrays import (
    Array,
    Floats,
    Precision,
    is_sparse,
    like,
    namespace,
    to_host,
    to_local,
)
from eigenspace.linalg.memory import require_memory
from eigenspace.linalg.pairs import Pairs
from eigenspace.models.base import Diagnostics
from eigenspace.models.kernel import KernelModel
from eigenspace.summaries.marginals import Marginals

MOST_ROWS = 100_000
_LANDMARKS = "Use n_landmarks=2000 or so, which takes any number of rows."
_MOST_DIRECTION_CELLS = 1 << 22  # for sparse rows, unless the kernel matrix is larger still


class _Solution(NamedTuple):
    eigenvalues: Floats
    eigenvectors: Floats
    coefficients: Floats
    bias: Floats
    trace: float | None
    route: str
    reason: str


def fit_exact(source: MatrixSource, settings: KernelSettings) -> KernelModel:
    refuse_the_impossible(source, settings)
    rows, marginals = _taken_in(source, copy=settings.copy_X)
    kernel = settings.kernel_for(rows, marginals)
    if not kernel.frame.sparse:
        what = f"Holding {source.n_rows:,} dense rows of {source.n_columns:,} columns"
        require_memory(16 * source.n_rows * source.n_columns, what, _LANDMARKS)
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
        mean=marginals.mean,
        n_rows=source.n_rows,
        alpha=float(settings.alpha),
        precision=source.precision,
        names=source.names,
        diagnostics=Diagnostics(solution.route, solution.reason, missing=source.gaps_note),
        image_shape=source.image_shape,
    )
    return finished(model, settings)


def _taken_in(source: MatrixSource, *, copy: bool) -> tuple[Array, Marginals]:
    """The rows as one matrix, and their marginals. The threads of that pass also make the copy."""
    rows = source.block(slice(0, source.n_rows)).values
    if by_blocks := copy and type(rows) is np.ndarray:
        rows = np.empty_like(rows)
    elif copy:
        rows = rows.copy() if is_sparse(rows) else namespace(rows).asarray(rows, copy=True)

    def take_in(block: Block) -> Marginals:
        if by_blocks:
            rows[block.rows] = block.values
        return unweighted_marginals(block)

    return rows, source.reduce(take_in, Marginals.merge, min_rows=64)


def _has_explicit_features(source: Source, settings: KernelSettings) -> bool:
    """Whether it is PCA, of the rows or their unit vectors, and dense directions are affordable."""
    n, d = source.n_rows, source.n_columns
    cells = min(settings.fixed_count or n, n, d) * d
    affordable = source.n_stored is None or cells <= max(_MOST_DIRECTION_CELLS, n * n)
    return settings.kernel in ("linear", "cosine") and affordable


def refuse_the_impossible(source: Source, settings: KernelSettings, doubt: int = 1) -> None:
    """Before any pass over the rows, which may be fewer than they seem by the factor `doubt`."""
    n, d = source.n_rows // doubt, source.n_columns
    about = "about " * (doubt > 1)
    if settings.kernel == "precomputed" and (n > d or (n < d and not about)):
        if isinstance(source, MatrixSource):  # scikit-learn names a NaN first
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
            f"and there are {about}{source.n_rows:,}. {_LANDMARKS}"
        )
    if source.n_stored is None:
        require_memory(16 * n * d, f"An exact model of {d:,} columns", _LANDMARKS)
    if not by_matrix or can_solve_whole(n):
        return
    if settings.eigen_solver == "dense":
        raise whole_error(source.n_rows, "eigen_solver='dense'", "Leave it out.")
    if settings.n_components is None or (settings.fixed_count or 0) > MOST_ITERATED:
        advice = f"Ask for at most {MOST_ITERATED:,} with n_components, or use n_landmarks."
        raise whole_error(source.n_rows, "Finding so many components", advice)
    if settings.fixed_count is None and not settings.is_definite:
        purpose = "A share of the variance of a kernel that may be indefinite"
        raise whole_error(source.n_rows, purpose, "Pass a count as n_components.")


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
    route, reason = spectrum.route, spectrum.reason
    return _Solution(pairs.values, vectors, coefficients, bias, spectrum.trace, route, reason)


def _by_features(kernel: Kernel, points: Points, settings: KernelSettings) -> _Solution:
    assert isinstance(kernel, Linear)
    z, (n, d) = points.z, points.z.shape
    wanted = min(settings.fixed_count, n, d) if settings.fixed_count else settings.n_components
    linear = fit(MatrixSource(z, "float64"), Settings(wanted)).model
    values = linear.variances * (n - 1)
    noise = 0.0 if kernel.ignores_shift else n * (16 * EPSILON) ** 2  # of the unit vectors
    values, directions = Pairs(values, linear.components).where(values > noise)
    coefficients = np.ascontiguousarray(directions.T)
    bias = linear.units.mean @ coefficients
    vectors: Array = np.require(to_host(z @ like(z, coefficients)), requirements="W")
    vectors -= bias
    vectors /= np.sqrt(values)
    if not kernel.ignores_shift:
        signs = leading_signs(vectors.T)
        vectors, coefficients, bias = vectors * signs, coefficients * signs, bias * signs
    trace = float(linear.units.variances.sum()) * (n - 1)
    reason = f"the {kernel.name} kernel needs no kernel matrix; {linear.diagnostics.reason}"
    return _Solution(values, vectors, coefficients, bias, trace, linear.diagnostics.solver, reason)
