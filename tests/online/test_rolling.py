"""Each moving window gives the result of a fresh SVD."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import reference

from eigenspace import PCA, rolling_pca


def series(n, d, power=1.0, seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
    return rng.standard_normal((n, d)) * np.arange(1, d + 1) ** (-power / 2) @ rotation + 50


def assert_fresh(X, window, count, **options):
    found = rolling_pca(X, window, count, **options)
    assert len(found.scores) == len(X) - window + 1
    for start, components in enumerate(found.components):
        values, directions = reference(rows := X[start : start + window], **options)
        k, covered = len(components), values[: len(components)] > 1e-10 * values[0]
        assert_allclose(found.explained_variance[start][covered], values[:k][covered], 1e-9)
        assert_allclose(found.explained_variance_ratio[start], values[:k] / values.sum(), atol=1e-9)
        signs = np.sign(np.vecdot(components, directions[:k]))[:, None]
        assert_allclose((signs * components)[covered], directions[:k][covered], atol=1e-6)
        z = (rows[-1] - rows.mean(axis=0)) / found.scale[start]
        assert_allclose(found.scores[start], components @ z, 1e-9, 1e-7)
    assert (np.vecdot(found.components[1:], found.components[:-1]) >= 0).all()
    return found


@pytest.mark.parametrize("options", [{}, {"scale": True, "ddof": 0}])
@pytest.mark.parametrize(
    ("n", "d", "window", "count", "power"),
    [
        (400, 40, 100, 3, 1),
        (400, 40, 100, 3, 0),
        (300, 50, 90, 2, 4),
        (700, 3, 257, None, 1),
        (40, 4, 2, 1, 1),
        (60, 5, 9, None, 1),
        (50, 80, 20, 3, 1),
        (30, 5, 30, 2, 1),
    ],
)
def test_windows(n, d, window, count, power, options):
    X = series(n, d, power)
    found = assert_fresh(X, window, count, **options)
    first = PCA(count, **options).fit(X[:window])
    assert_allclose(found.components[0], first.components_, atol=1e-6)


@pytest.mark.parametrize(("d", "window"), [(40, 100), (3, 100)])
@pytest.mark.parametrize("scale", [False, True])
def test_a_spike_leaves_nothing_behind(d, window, scale):
    X = series(400, d)
    X[150, 1] += 1e7
    assert_fresh(X, window, 3, scale=scale)


@pytest.mark.parametrize("scale", [False, True])
def test_a_column_that_wakes_up_is_not_missed(scale):
    X = series(400, 40)
    X[:, 7] = 0.1
    X[200:230, 7] += np.random.default_rng(1).normal(0, 9, 30)
    assert_fresh(X, 100, 3, scale=scale)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1,), "'window'"),
        ((21,), "the 20 rows"),
        ((5, 4), "n_components=4"),
        ((5, 0.9), "a positive"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        rolling_pca(series(20, 3), *arguments)


def test_a_missing_value_is_located():
    (X := series(20, 3))[4, 2] = np.nan
    with pytest.raises(ValueError, match="row 4, column 2"):
        rolling_pca(X, 5)
