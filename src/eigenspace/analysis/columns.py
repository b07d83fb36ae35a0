"""Column results that need only the model: names, correlations, near ties and varimax."""

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.factors.rotation import rotation_of
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel
from eigenspace.pca.rules import DOMINANT_FRACTION
from eigenspace.pca.settings import Settings
from eigenspace.sources.read_options import default_name
from eigenspace.sources.schema import Schema

_LOOSE_ANGLE = 15  # degrees
_CLOSE = 0.01  # relative eigenvalue gap below which the accuracy of a direction is not guaranteed


def component_names(count: int, prefix: str = "PC") -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def column_names(model: Model | Schema) -> list[str]:
    """Unnamed columns are named by their index."""
    return list(model.names or map(default_name, range(model.n_columns)))


def settings_of(
    model: LinearModel, count: int | None, missing: str, solver: str = "auto"
) -> Settings:
    """Settings for a refit of preprocessed rows with the centring, scaling and ddof of `model`."""
    ddof = model.weight - model.standardizer.divisor
    is_plain = not model.scaled or model.standardizer.has_unit_variances
    scale = model.scaled if is_plain else tuple(model.scale)
    return Settings(count, model.standardizer.centered, scale, False, ddof, solver, missing)


def dominant_column(model: LinearModel) -> tuple[int, float] | None:
    """The index and variance fraction of the column that dominates the total variance, if any."""
    variances = model.standardizer.variances
    largest = int(variances.argmax())
    fraction = float(variances[largest] / (variances.sum() or 1))
    return (
        (largest, fraction)
        if np.count_nonzero(variances) > 1 and fraction >= DOMINANT_FRACTION
        else None
    )


def correlations(model: LinearModel) -> Floats:
    """The d × k correlations of the columns with the scores. A constant column has 0.

    Imputed values lie on the components, so only the observed ones count.
    """
    if model.imputation:
        return model.imputation.correlations
    variances = model.standardizer.variances
    stds = np.sqrt(np.where(variances > 0, variances, np.inf))
    return np.asarray(np.clip(model.loadings / stds[:, None], -1, 1))


def near_ties(variances: Floats, n_rows: float) -> list[range]:
    """The ranges of components whose eigenvalues are too close to determine their directions.

    In Gaussian samples, the angle by which two neighbouring eigenvectors mix has standard error
    √(λᵢλⱼ/n) / (λᵢ − λⱼ).
    """
    upper, lower = variances[:-1], variances[1:]
    min_gap = np.sqrt(upper) * np.sqrt(lower / n_rows) / np.radians(_LOOSE_ANGLE)
    tied = (lower > 0) & (upper - lower < np.maximum(min_gap, _CLOSE * upper))
    edges = np.flatnonzero(np.diff(tied, prepend=False, append=False))
    return [range(first, last + 1) for first, last in edges.reshape(-1, 2).tolist()]


def varimax(loadings: Floats) -> Floats:
    """The d × k loadings after a varimax rotation with Kaiser normalization, as in R and SPSS."""
    return loadings @ rotation_of(loadings, "varimax")
