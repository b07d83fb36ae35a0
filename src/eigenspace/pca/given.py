"""PCA of a covariance or correlation matrix that is given, as one from a paper."""

from typing import Any

import numpy as np

from eigenspace.backend.arrays import Floats, to_host
from eigenspace.backend.precision import PRODUCT_ROUNDING
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import argument, invalid, parameter
from eigenspace.pca.build import build_model
from eigenspace.pca.covariance import CovarianceSpectrum
from eigenspace.pca.rank import require_count
from eigenspace.pca.settings import CROSS_VALIDATION, Settings, is_count
from eigenspace.sources.schema import Schema
from eigenspace.sources.source import cell_label
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.moments import Moments

_ASYMMETRY = 1e-6  # of a correlation
_PRINTED = 0.005  # the rounding of a correlation with two decimals
_ROUNDING = 1e-13


def fit_covariance(
    matrix: Floats, n_samples: int, mean: Any, schema: Schema, settings: Settings
) -> LinearModel:
    """`matrix` has the divisor n − ddof, so its eigenvalues are the variances."""
    d = schema.n_columns
    _require_without_rows(settings)
    if not (is_count(n_samples) and n_samples > max(1, settings.ddof)):
        raise invalid("n_samples", n_samples, "the number of rows behind the matrix, at least 2")
    centre = np.zeros(d) if mean is None else to_host(np.asarray(mean))
    if centre.shape != (d,) or not np.isfinite(centre).all():
        raise ValueError(f"{parameter('mean')} must hold a finite number for each of {d} columns.")
    matrix, note = _semidefinite(matrix, n_samples, schema)
    scatter = matrix * (n_samples - settings.ddof)
    squares = scatter.diagonal().copy()
    statistics = ColumnStatistics(int(n_samples), float(n_samples), centre, np.zeros(d), squares)
    moments = Moments(statistics, scatter, PRODUCT_ROUNDING["float64"] * squares)
    spectrum = CovarianceSpectrum(moments, settings.standardizer(statistics), None)
    require_count(settings.fixed_count or 0, spectrum.most_components)
    reason = f"the matrix was given{note}"
    return build_model(spectrum, settings, schema, solver="covariance", reason=reason)


def _require_without_rows(settings: Settings) -> None:
    for name, is_set in (
        (parameter("preprocess"), settings.preprocess),
        (parameter("clip"), settings.clip),
        (argument("missing", "mean"), settings.missing == "mean"),
        (argument("n_components", CROSS_VALIDATION), settings.n_components == CROSS_VALIDATION),
    ):
        if is_set:
            raise ValueError(f"{name} needs the rows, and not only their covariance matrix.")


@np.errstate(invalid="ignore")
def _semidefinite(matrix: Floats, n_samples: int, schema: Schema) -> tuple[Floats, str]:
    """The matrix, without any eigenvalues that only the rounding of its entries explains."""
    if matrix.shape[0] != (d := schema.n_columns):
        raise ValueError(
            f"A covariance matrix is square, and this has shape {matrix.shape}. For rows, use fit."
        )
    stds = np.sqrt(np.abs(matrix.diagonal()))
    units = np.outer(*[np.where(stds > 0, stds, 1)] * 2)
    correlations = matrix / units
    for is_wrong, fault in (
        (~np.isfinite(matrix), "is missing or infinite. Fill both triangles"),
        (
            abs(correlations - correlations.T) > _ASYMMETRY,
            "differs from its mirror image. Fill both triangles",
        ),
        (abs(correlations) > 1 + _PRINTED, "gives a correlation beyond ±1"),
    ):
        if is_wrong.any():
            i, j = np.argwhere(is_wrong)[0]
            raise ValueError(f"The matrix's entry at {cell_label(i, j, schema.names)} {fault}.")
    values, vectors = np.linalg.eigh(correlations)
    is_impossible = (values < 0) | (np.arange(d) < d - n_samples + 1)
    if (worst := np.abs(values[is_impossible]).max(initial=0)) > 2 * _PRINTED * d**0.5:
        raise ValueError(
            f"This is no covariance matrix of {n_samples:,} rows: as a correlation matrix, it has "
            f"an eigenvalue of {values[np.abs(values) == worst][0]:.3g}, where a rank below "
            f"{n_samples:,} and no negative one are expected. Check its entries and n_samples."
        )
    if worst <= _ROUNDING * d:
        return (matrix + matrix.T) / 2, ""
    factor = (vectors * np.sqrt(values * ~is_impossible + 0.0)) * (stds > 0)[:, None]
    note = f"; eigenvalues of up to {worst:.2g} in size were taken as rounding, and set to 0"
    return factor @ factor.T * units, note
