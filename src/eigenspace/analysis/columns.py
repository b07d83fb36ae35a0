"""What a model alone says of its columns and directions."""

from typing import TypeAlias

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.models.kernel import KernelModel
from eigenspace.models.linear import LinearModel
from eigenspace.pca.build import leading_signs
from eigenspace.pca.rules import SWAMPING_SHARE
from eigenspace.pca.settings import Settings
from eigenspace.sources.read_options import name_by_place

AnyModel: TypeAlias = LinearModel | KernelModel

_LOOSE_ANGLE = 15  # degrees
_CLOSE = 0.01  # a relative gap under which the accuracy contract promises no direction
_MOST_TURNS = 1000


def component_names(count: int) -> list[str]:
    return [f"PC{number}" for number in range(1, count + 1)]


def column_names(model: AnyModel) -> list[str]:
    """Columns without names go by their place."""
    return list(model.names or map(name_by_place, range(model.n_columns)))


def column_scales(model: AnyModel) -> Floats:
    return model.standardizer.scale if isinstance(model, LinearModel) else model.kernel.frame.scale


def is_scaled(model: AnyModel) -> bool:
    return bool((column_scales(model) != 1).any())


def settings_of(model: LinearModel, count: int, missing: str, route: str = "auto") -> Settings:
    """For another fit that standardizes its rows as the model's did."""
    ddof = model.weight - model.standardizer.divisor
    return Settings(
        count, model.standardizer.centered, is_scaled(model), False, ddof, route, missing
    )


def swamping_column(model: LinearModel) -> tuple[int, float] | None:
    """The column that holds most of the variance, if there is one, and its share."""
    variances = model.standardizer.variances
    largest = int(variances.argmax())
    share = float(variances[largest] / (variances.sum() or 1))
    return (largest, share) if np.count_nonzero(variances) > 1 and share >= SWAMPING_SHARE else None


def correlations(model: LinearModel) -> Floats:
    """Of each column with each component's scores, d × k. A constant column has 0.

    Imputed values lie on the components, so only the observed ones count.
    """
    if model.imputation:
        return model.imputation.correlations
    variances = model.standardizer.variances
    deviations = np.sqrt(np.where(variances > 0, variances, np.inf))
    return np.asarray(np.clip(model.loadings / deviations[:, None], -1, 1))


def near_ties(variances: Floats, n_rows: float) -> list[range]:
    """The runs of components whose directions mean little alone.

    In Gaussian samples, neighbours turn into each other by an angle of standard error
    √(λᵢλⱼ/n) / (λᵢ − λⱼ).
    """
    upper, lower = variances[:-1], variances[1:]
    doubt = np.sqrt(upper) * np.sqrt(lower / n_rows) / np.radians(_LOOSE_ANGLE)
    tied = (lower > 0) & (upper - lower < np.maximum(doubt, _CLOSE * upper))
    edges = np.flatnonzero(np.diff(tied, prepend=False, append=False))
    return [range(first, last + 1) for first, last in edges.reshape(-1, 2).tolist()]


def varimax(loadings: Floats) -> Floats:
    """The rotation of d × k loadings that makes their squares vary most, largest factor first.

    Rows count at unit length (Kaiser's normalization), as in R and SPSS.
    """
    lengths = np.linalg.norm(loadings, axis=1)
    if not lengths.any():
        return loadings
    counted = lengths > 1e-12 * lengths.max()
    rows = loadings[counted] / lengths[counted, None]
    rotation = _turned_in_pairs(rows)
    rotated = loadings @ rotation
    rotated = rotated[:, np.argsort(-np.sum(rotated**2, axis=0), kind="stable")]
    return np.asarray(rotated * leading_signs(rotated.T))


def _turned_in_pairs(rows: Floats) -> Floats:
    """Kaiser's sweeps. Each turn is the best in its plane, so a symmetric start is no trap."""
    d, k = rows.shape
    factors, rotation = rows.T.copy(), np.eye(k)
    for _ in range(_MOST_TURNS):
        largest = 0.0
        for pair in map(list, zip(*np.triu_indices(k, 1), strict=True)):
            squares = (factors[pair[0]] + 1j * factors[pair[1]]) ** 2
            moment = squares @ squares - squares.sum() ** 2 / d
            angle = np.angle(moment) / 4 if abs(moment) > 1e-12 * d else 0.0
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            factors[pair], rotation[pair] = turn @ factors[pair], turn @ rotation[pair]
            largest = max(largest, abs(angle))
        if largest < 1e-8:
            break
    return rotation.T
