"""Rotation of the loadings A towards simple structure: the pattern is AR, for a k × k matrix R.

Varimax, quartimax and oblimin are found by gradient projection (Jennrich, 2001 and 2002). Promax
(Hendrickson and White, 1964) fits a power of the varimax loadings.
"""

import warnings
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.backend.threads import blas_threads
from eigenspace.models.factors import FactorModel
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import invalid
from eigenspace.pca.build import leading_signs
from eigenspace.pca.settings import is_in

_PROMAX_POWER = 4
_FEWEST_STARTS, _MOST_STARTS = 3, 20
_WORK_OF_STARTS = 2e5  # d × k² × starts
_MOST_CONDITION = 1e3  # of R
# The gradient and the steps at which a search stops: to compare the starts, and for the best one.
_ROUGH, _FINE = (1e-5, 300), (1e-11, 20_000)
_UNCONVERGED = 1e-5
_MOST_HALVINGS, _ROUNDING = 50, 1e-14  # of a step, and of the criterion

Criterion = Callable[[Floats], tuple[float, Floats]]  # loadings → value to minimize, gradient


def _quartimax(loadings: Floats) -> tuple[float, Floats]:
    squares = loadings * loadings
    return -float(np.vdot(squares, squares)) / 4, -loadings * squares


def _varimax(loadings: Floats) -> tuple[float, Floats]:
    squares = loadings * loadings
    squares -= squares.mean(axis=0)
    return -float(np.vdot(squares, squares)) / 4, -loadings * squares


def _oblimin(loadings: Floats) -> tuple[float, Floats]:
    """Direct oblimin with γ = 0, which is also called quartimin."""
    squares = loadings * loadings
    others = squares.sum(axis=1, keepdims=True) - squares
    return float(np.vdot(squares, others)) / 4, loadings * others


class Method(NamedTuple):
    criterion: Criterion
    is_oblique: bool
    normalizes: bool  # by default, as in R's stats and GPArotation


METHODS = {
    "varimax": Method(_varimax, False, True),
    "quartimax": Method(_quartimax, False, False),
    "promax": Method(_varimax, False, True),
    "oblimin": Method(_oblimin, True, False),
}


def require_rotation(method: str, normalize: bool | None) -> None:
    if not is_in(method, METHODS):
        raise invalid("method", method, "one of " + ", ".join(map(repr, METHODS)))
    if not isinstance(normalize, bool | np.bool_ | None):
        raise invalid("normalize", normalize, "True, False or None")


def rotated(model: LinearModel, method: str, normalize: bool | None = None) -> FactorModel:
    """The model with rotated components, whose scores have unit variance. Null ones are dropped."""
    axes = model.without_nulls
    rotation = rotation_of(axes.loadings, method, normalize, np.sqrt(axes.standardizer.variances))
    variances = _variances(axes.loadings, rotation)
    if len(variances) and (variances.min() < 0 or np.linalg.cond(rotation) > _MOST_CONDITION):
        raise ValueError(
            f"The {method} components are too correlated to divide the variance among them. Scale "
            "the columns, keep fewer components, or use varimax."
        )
    of_scores = np.linalg.inv(rotation).T
    return FactorModel.within(
        axes,
        mixing=axes.inverse_stds[:, None] * of_scores,
        components=(axes.loadings @ rotation).T.copy(),
        variances=variances,
        method=method,
        normalize=normalize,
    )


def rotation_of(
    loadings: Floats, method: str, normalize: bool | None = None, stds: Floats | None = None
) -> Floats:
    """R, with the components in descending order of variance, and the usual signs.

    With the columns' `stds`, promax fits correlations: a power of covariances would be one column.
    """
    require_rotation(method, normalize)
    if loadings.shape[1] < 2 or not loadings.any():
        return np.eye(loadings.shape[1])
    loadings = loadings / np.abs(loadings).max()
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    rows = loadings / np.sqrt(np.mean(lengths**2))
    if METHODS[method].normalizes if normalize is None else normalize:  # Kaiser normalization
        rows = (loadings / np.where(lengths > 0, lengths, 1))[lengths[:, 0] > 1e-12]
    with blas_threads(1):
        rotation = _best_rotation(rows, METHODS[method])
    if method == "promax":
        units = 1 if stds is None else np.where(stds > 0, stds / stds.max(), np.inf)[:, None]
        rotation = rotation @ _promax(loadings @ rotation / units)
    rotation = rotation[:, np.argsort(-_variances(loadings, rotation), kind="stable")]
    return rotation * leading_signs((loadings @ rotation).T)


def _variances(loadings: Floats, rotation: Floats) -> Floats:
    """Σ pattern × structure down each column. They add up to the variance before rotation."""
    return np.vecdot((loadings @ rotation).T, np.linalg.inv(rotation) @ loadings.T)


def _promax(varimax: Floats) -> Floats:
    target = varimax * np.abs(varimax) ** (_PROMAX_POWER - 1)
    transform = np.linalg.lstsq(varimax, target / np.abs(target).max(axis=0))[0]
    return transform * np.linalg.norm(np.linalg.inv(transform), axis=1)


def _best_rotation(loadings: Floats, method: Method) -> Floats:
    """The criteria have local minima, so the search starts from several fixed random rotations."""
    d, k = loadings.shape
    count = int(np.clip(_WORK_OF_STARTS / (d * k * k), _FEWEST_STARTS, _MOST_STARTS))
    starts = [np.eye(k), *np.linalg.qr(np.random.default_rng(0).normal(size=(count - 1, k, k))).Q]
    *_, best = min((_minimum(loadings, method, t, *_ROUGH) for t in starts), key=lambda x: x[0])
    _, gradient, t = _minimum(loadings, method, best, *_FINE)
    if gradient > _UNCONVERGED:
        warnings.warn("The rotation did not converge. Rotate fewer components.", stacklevel=2)
    return np.asarray(np.linalg.inv(t).T if method.is_oblique else t)


def _minimum(
    loadings: Floats, method: Method, t: Floats, tolerance: float, n_steps: int
) -> tuple[float, float, Floats]:
    """Gradient projection from T, with Barzilai–Borwein steps and a nonmonotone line search.

    Returns the criterion, the norm of its gradient, and the last T.
    """
    evaluate, project = (_oblique, _unit_columns) if method.is_oblique else (_orthogonal, _polar)
    value, gradient = evaluate(loadings, method.criterion, t)
    recent, step = deque([value], maxlen=10), 1.0
    for _ in range(n_steps):
        if (size := np.vdot(gradient, gradient)) <= tolerance**2:
            break
        for _ in range(_MOST_HALVINGS):
            trial = project(t - step * gradient)
            value, next_gradient = evaluate(loadings, method.criterion, trial)
            if value <= max(recent) - 1e-4 * step * size + _ROUNDING * (1 + abs(value)):
                break
            step /= 2
        move, change = trial - t, next_gradient - gradient
        curvature = float(np.vdot(move, change))
        step = float(np.vdot(move, move)) / curvature if curvature > 0 else 2 * step
        t, gradient = trial, next_gradient
        recent.append(value)
    return value, float(np.linalg.norm(gradient)), t


def _orthogonal(loadings: Floats, criterion: Criterion, t: Floats) -> tuple[float, Floats]:
    """The mean criterion of AT, and its gradient along the orthogonal matrices."""
    value, slopes = criterion(loadings @ t)
    inner = t.T @ (loadings.T @ slopes)
    return value / len(loadings), t @ (inner - inner.T) / (2 * len(loadings))


def _oblique(loadings: Floats, criterion: Criterion, t: Floats) -> tuple[float, Floats]:
    """The mean criterion of AT⁻ᵀ, and its gradient along the matrices with unit columns."""
    inverse = np.linalg.inv(t)
    value, slopes = criterion(pattern := loadings @ inverse.T)
    gradient = -(pattern.T @ slopes @ inverse).T / len(loadings)
    return value / len(loadings), gradient - t * np.vecdot(t.T, gradient.T)


def _polar(t: Floats) -> Floats:
    left, _, right = np.linalg.svd(t)
    return left @ right


def _unit_columns(t: Floats) -> Floats:
    return t / np.linalg.norm(t, axis=0)
