"""Kernels whose parameters do not suit the scale of the data, judged from the fitted spectrum."""

import numpy as np

from eigenspace.fitting.kernel_settings import DISTANCE_POWERS, KernelSettings
from eigenspace.linalg.tiles import dense
from eigenspace.models.kernel import KernelModel

_LEAST_SIMILARITY = 0.01  # the mean value off the diagonal, for a kernel of distances
_LEAST_DISSIMILARITY = 1e-3  # 1 minus that
_LEAST_VARIANCE = 1e-6  # of the first component, relative to the constant in a kernel of products


def degeneracy(model: KernelModel, settings: KernelSettings) -> str | None:
    """The warning for a kernel matrix that is nearly the identity or nearly constant."""
    kernel = model.kernel
    if "gamma" not in kernel.takes or settings.gamma == "median":
        return None
    if kernel.name in DISTANCE_POWERS:
        shape = _shape_from_distances(model)
        advice = "Pass gamma='median'."
        if not settings.scale:
            advice += " If the columns have different units, use scale=True too."
    else:
        shape = _shape_from_products(model)
        advice = "Leave out gamma, and use scale=True."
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
    """Then no parameter would help. Landmarks may be one row of many, so the mean is the test."""
    return bool(np.allclose(dense(model.rows[:2]), model.mean, rtol=1e-14, atol=0))
