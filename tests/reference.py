"""An independent reference, the accuracy contract, and data with known answers."""

import itertools
from pathlib import Path

import mpmath
import numpy as np
import pytest

SOLVERS = ["covariance_eigh", "dual", "full", "krylov"]
every_solver = pytest.mark.parametrize("solver", ["auto", *SOLVERS])

SPECTRA = {
    "decaying": lambda r: 1 / np.arange(1, r + 1),
    "flat": lambda r: np.linspace(1, 0.9, r),
    "repeated": lambda r: np.repeat([4.0, 2.0, 1.0, 0.1], [1, 11, 3, r])[:r],
    "rank-deficient": lambda r: np.where(np.arange(r) < 5, 1 / np.arange(1, r + 1), 0),
    "graded": lambda r: np.maximum(10.0 ** (-0.7 * np.arange(r)), 1e-12),
}

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "some columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "some rows": lambda X: np.asfortranarray(np.vstack([X, X]))[: len(X)],
}


def shared(name):
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} belongs to others and is not in this repository")
    return path


def box(repeats=5, half_widths=(3, 2, 1)):
    """The corners of a box. With ddof=0 the variances are the squared half-widths."""
    corners = np.array(list(itertools.product([1.0, -1.0], repeat=len(half_widths))))
    return np.tile(corners * half_widths, (repeats, 1))


def planted(n, d, spectrum="decaying", seed=0):
    """Centred rows whose variances are exactly those of the named spectrum."""
    rng, rank = np.random.default_rng(seed), min(n - 1, d)
    left = rng.standard_normal((n, rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((d, rank)))[0]
    return (left * np.sqrt((n - 1) * SPECTRA[spectrum](rank))) @ right.T


def standardized(X, weights=None, *, center=True, scale=False, ddof=1):
    """Z, with ZᵀZ the covariance."""
    X = np.asarray(X, dtype=np.float64)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=np.float64)
    if center:
        X = X - X[np.argmax(weights > 0)]
        X = X - np.average(X, axis=0, weights=weights)
    Z = X * np.sqrt(weights / (weights.sum() - ddof))[:, None]
    if scale:
        deviations = np.linalg.norm(Z, axis=0)
        Z = Z / np.where(deviations > 0, deviations, 1)
    return Z


def reference(X, weights=None, **options):
    _, singular_values, directions = np.linalg.svd(
        standardized(X, weights, **options), full_matrices=False
    )
    return singular_values**2, directions


def exact_variances(X):
    """From arithmetic with 150 digits, for columns too unequal for any float64 reference."""
    with mpmath.workdps(150):
        n, d = X.shape
        rows = mpmath.matrix(X.tolist())
        rows -= mpmath.ones(n, 1) * (mpmath.ones(1, n) * rows / n)
        gram = rows.T * rows if d <= n else rows * rows.T
        values = mpmath.eigsy(gram / (n - 1), eigvals_only=True)
        return np.sort([float(value) for value in values])[::-1]


def assert_contract(model, X, weights=None, **options):
    single = X.dtype in (np.float16, np.float32)
    relative, floor, angle = (1e-4, 1e-6, 1e-2) if single else (1e-9, 1e-10, 1e-6)
    values, directions = reference(X, weights, **options)
    k = min(model.n_components_, len(values))
    covered = values[:k] >= floor * values[0]
    found = model.explained_variance_[:k].astype(np.float64)
    np.testing.assert_allclose(found[covered], values[:k][covered], rtol=relative)
    assert (found[~covered] <= 2 * floor * values[0]).all()
    np.testing.assert_allclose(
        model.explained_variance_ratio_[:k][covered],
        values[:k][covered] / values.sum(),
        rtol=relative,
    )

    components = model.components_.astype(np.float64)
    np.testing.assert_allclose(
        components @ components.T, np.eye(len(components)), atol=1e-4 if single else 1e-9
    )
    steps = -np.diff(values, prepend=np.inf, append=0 if len(values) < X.shape[1] else -np.inf)
    gaps = np.minimum(steps[:-1], steps[1:])[:k]
    for i in np.flatnonzero(covered & (gaps >= 1e-2 * values[:k])):
        sign = np.sign(components[i] @ directions[i])
        assert np.linalg.norm(components[i] - sign * directions[i]) <= angle, f"direction {i}"


def assert_no_row(arrays, X):
    """No stored vector is a row of `X`, nor is the sum or the difference of two."""
    d = X.shape[1]
    vectors = np.array([a for a in arrays if a.shape == (d,)], dtype=float)
    pairs = [(vectors[:, None] + sign * vectors).reshape(-1, d) for sign in (1, -1)]
    matrices = [a.reshape(-1, d) for a in arrays if a.size and a.size % d == 0]
    for candidate in np.vstack([*matrices, *pairs]):
        assert np.abs(X - candidate).max(axis=1).min() > 1e-6
