"""`PCA.from_covariance`."""

import numpy as np
import pytest
from sklearn.datasets import load_wine

from eigenspace import PCA, load

WINE = load_wine(as_frame=True).data


@pytest.mark.parametrize("options", [{}, {"scale": True, "n_components": "parallel"}])
def test_it_is_the_fit_of_the_rows(options, tmp_path):
    PCA.from_covariance(WINE.cov(), len(WINE), mean=WINE.mean(), **options).save(tmp_path / "m.npz")
    given, fitted = load(tmp_path / "m.npz"), PCA(**options).fit(WINE)
    np.testing.assert_allclose(given.explained_variance_, fitted.explained_variance_, rtol=1e-9)
    np.testing.assert_allclose(given.transform(WINE), fitted.transform(WINE), atol=1e-7)
    np.testing.assert_allclose(given.limits()[:2], fitted.limits()[:2])
    assert list(given.feature_names_in_) == list(WINE)


def test_a_closed_form():
    pca = PCA.from_covariance(0.5 + 0.5 * np.eye(4), 100)
    np.testing.assert_allclose(pca.explained_variance_, [2.5, 0.5, 0.5, 0.5])


def test_a_printed_matrix_may_be_slightly_indefinite():
    rows = np.random.default_rng(0).normal(size=(6, 10))
    pca = PCA.from_covariance(np.corrcoef(rows.T).round(2), 6, n_components=5)
    expected = PCA(5, scale=True).fit(rows).explained_variance_
    np.testing.assert_allclose(pca.explained_variance_, expected, atol=0.02)
    assert "taken as rounding" in pca.diagnostics_.reason


@pytest.mark.parametrize(
    ("matrix", "n", "message"),
    [
        ([[1, 0], [0.5, 1]], 9, "Fill both triangles"),
        ([[1, 1.5], [1.5, 1]], 9, "beyond ±1"),
        (1.75 * np.eye(3) - 0.75, 9, "eigenvalue of -0.5"),
        ([[-1, 0], [0, 1]], 9, "no covariance matrix"),
        (np.eye(5), 3, "rank below 3"),
        (np.ones((3, 2)), 9, "square"),
        ([[1, np.nan], [0, 1]], 9, "row 0, column 1"),
        (np.eye(2), 1, "n_samples"),
    ],
)
def test_refusals(matrix, n, message):
    with pytest.raises(ValueError, match=message):
        PCA.from_covariance(matrix, n)
