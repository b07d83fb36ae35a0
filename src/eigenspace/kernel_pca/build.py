"""Build a kernel model from eigenpairs. All solvers use this, so they agree on rank and nulls."""

import dataclasses
from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import Array, Floats, to_host
from eigenspace.backend.tiles import dense
from eigenspace.eigen.basis import completion
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.kernel_pca.settings import DISTANCE_POWERS, KernelSettings
from eigenspace.models.kernel import KernelModel
from eigenspace.parameters import argument
from eigenspace.pca.rank import count_explaining
from eigenspace.sources.source import Block
from eigenspace.summaries.columns import ColumnStatistics

_LEAST_SIMILARITY = 0.01  # the mean value off the diagonal, for a kernel of distances
_LEAST_DISSIMILARITY = 1e-3  # 1 minus that
_LEAST_VARIANCE = 1e-6  # of the first component, relative to the constant in a kernel of products


def unweighted_statistics(block: Block) -> ColumnStatistics:
    """The column statistics of a block. As the first pass over the rows, it validates them."""
    if block.weights is not None:
        raise ValueError("Kernel PCA takes no weights. Leave them out, or repeat the rows.")
    with np.errstate(all="ignore"):
        return ColumnStatistics.of(block)


def kept_pairs(
    leading: Callable[[int], Eigenpairs],
    settings: KernelSettings,
    most: int,
    trace: float,
    noise: float,
) -> Eigenpairs:
    """The requested eigenpairs, on the host, without those at the level of rounding noise."""
    wanted = settings.n_components
    count = min(settings.fixed_count or most, most)
    if wanted is not None and settings.fixed_count is None and most:

        def values(count: int) -> Floats:
            found = leading(count).values
            return np.where(found > noise, found, 0) if len(found) else np.zeros(1)

        count = count_explaining(float(wanted), trace, values, most)
    pairs = leading(max(count, 1))
    pairs = pairs.part(0, min(count, int(np.count_nonzero(pairs.values > noise))))
    return Eigenpairs(pairs.values.copy(), to_host(pairs.vectors))


def complete_model(
    model: KernelModel, settings: KernelSettings, sample: Array | None = None
) -> KernelModel:
    """Pad with null components to the requested count, and learn a decoder if requested."""
    count = 0 if settings.remove_zero_eig else min(settings.fixed_count or 0, model.n_rows)
    if (missing := count - model.n_components) > 0:
        vectors = model.eigenvectors
        if vectors is not None:
            vectors = np.hstack([vectors, completion(vectors.T, missing).T])
        model = dataclasses.replace(
            model,
            coefficients=np.pad(model.coefficients, [(0, 0), (0, missing)]),
            bias=np.pad(model.bias, (0, missing)),
            eigenvalues=np.pad(model.eigenvalues, (0, missing)),
            eigenvectors=vectors,
        )
    if settings.fit_inverse_transform and settings.kernel != "linear" and model.n_components:
        return dataclasses.replace(model, learned_decoder=model.learn_decoder(sample))
    return model


def degeneracy(model: KernelModel, settings: KernelSettings) -> str | None:
    """The warning for a kernel matrix that is nearly the identity or nearly constant."""
    kernel = model.kernel
    if "gamma" not in kernel.takes or settings.gamma == "median":
        return None
    if kernel.name in DISTANCE_POWERS:
        shape = _shape_from_distances(model)
        advice = f"Pass {argument('gamma', 'median')}."
        if not settings.scale:
            advice += f" If the columns have different units, use {argument('scale', True)} too."
    else:
        shape = _shape_from_products(model)
        advice = f"Leave out gamma, and use {argument('scale', True)}."
    if shape is None or _rows_are_equal(model):
        return None
    return (
        f"The {kernel.name} kernel is degenerate: at gamma {kernel.gamma:.3g}, the kernel matrix "
        f"of these rows is nearly {shape}. {advice}"
    )


def _shape_from_distances(model: KernelModel) -> str | None:
    """With a diagonal of ones, the centred trace is n minus the mean row sum."""
    n, trace = model.n_rows, model.trace or 0.0
    if trace < _LEAST_DISSIMILARITY * (n - 1):
        return "constant"
    row_sum = (n - trace) * n / model.rows.shape[0]  # m landmarks see m/n of an identity's sums
    return "the identity" if row_sum - 1 < min(1, _LEAST_SIMILARITY * (n - 1)) else None


def _shape_from_products(model: KernelModel) -> str | None:
    """A sigmoid saturates at 1, and a polynomial of tiny products is its constant term."""
    kernel = model.kernel
    constant = abs(kernel.coef0) ** kernel.degree if kernel.name == "poly" else 1.0
    return "constant" if model.variances.max(initial=0) < _LEAST_VARIANCE * constant else None


def _rows_are_equal(model: KernelModel) -> bool:
    """If so, no parameter helps. There may be only one landmark, so compare with the mean."""
    return bool(np.allclose(dense(model.rows[:2]), model.mean, rtol=1e-14, atol=0))
