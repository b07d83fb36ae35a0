"""Sparse PCA: minimize ½‖Z − UᵀV‖² + α‖V‖₁, where each row of U has a norm of at most 1.

Block coordinate descent alternates between the loadings V and the scores U (Mairal, Bach, Ponce
and Sapiro, 2010). The objective depends on Z only through ZᵀZ, so for tall data a d × d factor of
the scatter matrix stands for the rows.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats, like, to_host
from eigenspace.backend.precision import NULL
from eigenspace.backend.threads import quiet_blas
from eigenspace.models.factors import SPARSE, FactorModel
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import argument, invalid
from eigenspace.pca.build import leading_signs, require_room_for
from eigenspace.pca.fit import fit
from eigenspace.pca.settings import Settings, is_count
from eigenspace.preprocess.standardized import Standardized
from eigenspace.sources.source import WIDEST_EXACT, Source

_MOST_STEPS = 100
_SOLVED = 1e-2  # the size of a step, relative to the first, at which a lasso is solved
_LEAST_CURVATURE = 0.003  # relative, which caps the momentum
_DUPLICATE = 1e-3  # 1 − |cosine|
_SMALL_PRODUCT = 1e7  # multiplications, below which threads cost more than they save


class Sparsity(NamedTuple):
    alpha: float = 1
    n_nonzero: Any = None  # a count, or one for each component. It replaces the penalty.
    ridge_alpha: float = 0.01
    max_iter: int = 1000
    tol: float = 1e-8
    U_init: Any = None
    V_init: Any = None

    def checked(self) -> "Sparsity":
        for name in ("alpha", "ridge_alpha", "tol"):
            if not (
                isinstance(value := getattr(self, name), Real) and 0 <= float(value) < math.inf
            ):
                raise invalid(name, value, "a number that is not negative")
        if not is_count(self.max_iter):
            raise invalid("max_iter", self.max_iter, "a count")
        return self

    def counts(self, k: int) -> list[int] | None:
        if self.n_nonzero is None:
            return None
        counts = list(self.n_nonzero) if np.ndim(self.n_nonzero) else [self.n_nonzero] * k
        if len(counts) != k or not all(is_count(count) and count for count in counts):
            raise invalid("n_nonzero", self.n_nonzero, f"a positive count, or {k} of them")
        return counts


class _Data(NamedTuple):
    """Z, or any matrix with the same ZᵀZ, as its products with rows."""

    scores: Callable[[Floats], Floats]  # V → VZᵀ
    combination: Callable[[Floats], Floats]  # U → UZ
    squares: Floats  # of each column

    @classmethod
    def of(cls, source: Source, principal: LinearModel, *, by_rows: bool) -> "_Data":
        squares = principal.standardizer.variances * principal.divisor
        if not by_rows:
            factor = principal.without_nulls.loadings.T * principal.divisor**0.5
            return cls(lambda v: v @ factor.T, lambda u: u @ factor, squares)
        z, prototype = Standardized(source, principal.standardizer, careful=True), source.prototype
        return cls(
            lambda v: np.array(to_host(z.scores(like(prototype, v))), order="C"),
            lambda u: to_host(z.combination(like(prototype, u))),
            squares,
        )


def fit_sparse(source: Source, settings: Settings, sparsity: Sparsity) -> FactorModel:
    d, wanted = source.n_columns, settings.n_components
    if not (wanted is None or (is_count(wanted) and wanted)):
        raise invalid("n_components", wanted, "a positive count or None")
    k = settings.fixed_count or d
    counts = sparsity.counts(k)
    require_room_for(k, d)
    is_given = sparsity.U_init is not None and sparsity.V_init is not None
    if by_rows := is_given or d > WIDEST_EXACT:
        source = source.materialize()
    count = min(k, d, source.n_rows) if by_rows and source.weights is None else None
    result = fit(source, settings._replace(n_components=count), resumable=True)
    principal = result.model
    data = _Data.of(result.rows, principal, by_rows=by_rows)
    # Start from the SVD, with the singular values in U.
    v = np.zeros((k, d))
    v[: principal.rank] = principal.components[: min(k, principal.rank)]
    u = data.scores(v)
    if is_given:
        u, v = (
            _given("U_init", sparsity.U_init, u.T.shape).T,
            _given("V_init", sparsity.V_init, v.shape),
        )
    with quiet_blas(u.size * d < _SMALL_PRODUCT):
        objective = _minimize(data, u, v, sparsity, counts)
    if not v.any() and principal.rank:
        warnings.warn(
            f"{argument('alpha', sparsity.alpha)} leaves every coefficient at zero. It is in the "
            "units of the data: lower it, scale the columns, or pass n_nonzero.",
            stacklevel=2,
        )
    return _model(v, data, principal, sparsity.ridge_alpha, objective)


def _given(name: str, start: Any, shape: tuple[int, ...]) -> Floats:
    start = np.array(start, dtype=np.float64)
    if start.shape != shape or not np.isfinite(start).all():
        raise ValueError(f"{argument(name)} must be a finite array of shape {shape}.")
    return start


def _minimize(
    data: _Data, u: Floats, v: Floats, sparsity: Sparsity, counts: list[int] | None
) -> list[float]:
    """Update U and V in place. Returns the objective after each iteration."""
    alpha, total = sparsity.alpha * (counts is None), data.squares.sum()
    objective: list[float] = []
    overlaps, gram = data.combination(u), u @ u.T
    for _ in range(sparsity.max_iter):
        if counts:
            _keep_largest(v, overlaps, gram, counts)
        else:
            _solve_lassos(v, overlaps, gram, alpha)
            _merge_duplicates(v, gram)
        _update_scores(u, v, data, alpha)
        overlaps, gram = data.combination(u), u @ u.T
        error = max(total - np.vdot(v, 2 * overlaps - gram @ v), 0)
        objective.append(float(error / 2 + alpha * np.abs(v).sum()))
        least = sparsity.tol * objective[-1] + 1e-15 * total
        if len(objective) > 1 and objective[-2] - objective[-1] <= least:
            return objective
    if len(objective) > 1:
        warnings.warn(
            f"The sparse components had not converged after {argument('max_iter', len(objective))}"
            ". Raise it, or scale the columns.",
            stacklevel=3,
        )
    return objective


def _solve_lassos(v: Floats, overlaps: Floats, gram: Floats, alpha: float) -> None:
    """Of all columns at once, by accelerated proximal gradient steps (Beck and Teboulle, 2009)."""
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))[:, None]
    spectrum = np.linalg.eigvalsh(gram / norms / norms.T)
    steps = 1 / (max(spectrum[-1], 1) * norms**2)
    root = math.sqrt(max(spectrum[0] / max(spectrum[-1], 1), _LEAST_CURVATURE))
    momentum, limits = (1 - root) / (1 + root), alpha * steps
    targets, contraction = overlaps * steps, np.diag(steps[:, 0] > 0) - gram * steps
    current, ahead, enough = v, v, None
    for _ in range(_MOST_STEPS):
        moved = contraction @ ahead + targets
        moved -= np.minimum(np.maximum(moved, -limits), limits)
        change = moved - current
        current, ahead, size = moved, moved + momentum * change, np.vdot(change, change)
        enough = enough or _SOLVED**2 * size + NULL * np.vdot(moved, moved)
        if size <= enough:
            break
    v[:] = current


def _keep_largest(v: Floats, overlaps: Floats, gram: Floats, counts: list[int]) -> None:
    """The best row of V with so many non-zeros, given the others (Shen and Huang, 2008)."""
    for j, count in enumerate(counts):
        v[j] = 0
        row = (overlaps[j] - gram[j] @ v) / (gram[j, j] or np.inf)
        kept = np.argsort(-np.abs(row), kind="stable")[:count]
        v[j, kept] = row[kept]


def _merge_duplicates(v: Floats, gram: Floats) -> None:
    """Equal scores share their loadings at no cost, which would waste a component for good."""
    for i, j in np.argwhere(np.triu(np.abs(np.abs(gram) - 1) < _DUPLICATE, 1)).tolist():
        if max(gram[i, i], gram[j, j]) < 1 + _DUPLICATE:
            v[i], v[j] = v[i] + gram[i, j] * v[j], 0


def _update_scores(u: Floats, v: Floats, data: _Data, alpha: float) -> None:
    targets, gram = data.scores(v), v @ v.T
    is_used = gram.diagonal() > 0
    for j in np.flatnonzero(is_used).tolist():
        row = u[j] + (targets[j] - gram[j] @ u) / gram[j, j]
        u[j] = row / max(math.sqrt(row @ row), 1)
    if not is_used.all():
        unused = np.flatnonzero(~is_used)
        u[unused] = _largest_residuals(u, v, data, len(unused), alpha)


def _largest_residuals(u: Floats, v: Floats, data: _Data, count: int, alpha: float) -> Floats:
    """New scores for unused components: the columns of Z − UᵀV that would repay the penalty."""
    left = data.squares - (v * (2 * data.combination(u) - (u @ u.T) @ v)).sum(axis=0)
    columns = np.argsort(-left, kind="stable")[:count]
    columns = columns[left[columns] > alpha**2 + 1e-10 * data.squares[columns]]
    picks = np.zeros((count, len(left)))
    picks[np.arange(len(columns)), columns] = left[columns] ** -0.5
    return data.scores(picks) - (picks @ v.T) @ u


def _model(
    v: Floats, data: _Data, principal: LinearModel, ridge: float, objective: list[float]
) -> FactorModel:
    """Unit components. Scores are the coefficients of a ridge regression of the row on them."""
    lengths = np.linalg.norm(v, axis=1, keepdims=True)
    v = v / np.where(lengths > 0, lengths, 1) * leading_signs(v)[:, None] + 0.0  # no −0
    left, sizes, basis = np.linalg.svd(v, full_matrices=False)
    rank = int(np.count_nonzero(sizes > 1e-10))
    left, sizes, basis = left[:, :rank] * (lengths > 0), sizes[:rank], basis[:rank]
    scores = data.scores(v) / principal.divisor**0.5
    on_basis = (left / sizes).T @ scores
    variances, turn = (x[..., ::-1] for x in np.linalg.eigh(on_basis @ on_basis.T))
    variances = np.where(variances > NULL * variances.sum(), variances, 0)
    axes = dataclasses.replace(
        principal,
        components=turn.T @ basis,
        variances=variances,
        dropped_variance=max(float(principal.standardizer.variances.sum() - variances.sum()), 0),
        residual_spectrum=None,
        imputation=None,
    )
    return FactorModel.within(
        axes,
        mixing=turn.T @ (left * (sizes / (sizes**2 + ridge))).T,
        components=v,
        variances=_adjusted_variances(scores),
        method=SPARSE,
        objective=tuple(objective),
    )


def _adjusted_variances(scores: Floats) -> Floats:
    """What each row of scores adds to those before it (Zou, Hastie and Tibshirani, 2006)."""
    variances, rest = np.zeros(len(scores)), scores.copy()
    for j, row in enumerate(rest):  # modified Gram–Schmidt, which can skip dependent rows
        if (square := row @ row) > NULL * (scores[j] @ scores[j]):
            variances[j] = square
            rest[j + 1 :] -= np.outer(rest[j + 1 :] @ row / square, row)
    return variances
