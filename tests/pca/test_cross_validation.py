"""`n_components="cv"`."""

import numpy as np
import pytest
import scipy.sparse

from eigenspace import PCA, IncrementalPCA, read
from eigenspace.pca.cross_validation import _press
from eigenspace.sources.inputs import as_source


def planted(n, d, k, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, k)) @ rng.normal(size=(k, d)) + rng.normal(9, 1, (n, d))


@pytest.mark.parametrize(("n", "d", "k"), [(100, 20, 3), (40, 200, 4), (500, 80, 20)])
def test_it_finds_a_planted_rank(n, d, k):
    assert sum(PCA("cv").fit(planted(n, d, k, seed)).n_components_ == k for seed in range(10)) >= 9


def test_press_is_that_of_a_regression_for_each_cell():
    X = planted(40, 6, 2, 0)
    pca = PCA(4, scale=True).fit(X[:30])
    Z, expected = (X[30:] - pca.mean_) / pca.scale_, np.zeros(5)
    for k in range(5):
        for j in range(6):
            basis, others = pca.components_[:k].T, np.arange(6) != j
            scores = np.linalg.lstsq(basis[others], Z[:, others].T)[0]
            error = np.sum((Z[:, j] - basis[j] @ scores) ** 2)
            expected[k] += min(error, Z[:, j] @ Z[:, j]) if basis[j] @ basis[j] > 0.5 else error
    np.testing.assert_allclose(_press(pca._model, as_source(X[30:])), expected)


def test_rows_without_noise_and_files_with_missing_values(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 12))
    X[4, 5] = np.nan
    np.savetxt(tmp_path / "rows.csv", X, delimiter=",")
    pca = PCA("cv", missing="drop").fit(read(tmp_path / "rows.csv"))
    assert (pca.n_components_, pca.n_samples_) == (3, 79)
    assert "cross-validation keeps 3" in pca.diagnostics_.reason
    assert pca.diagnostics_.missing


def test_copies_order_and_sparsity_do_not_matter():
    X = planted(60, 300, 3, 0)
    for rows in np.vstack([X, X[::-1]]), scipy.sparse.csr_array(np.vstack([X[:6], X])):
        assert PCA("cv").fit(rows).n_components_ == 3


def test_a_large_unrelated_column_is_one_more_component():
    X = planted(300, 20, 3, 0)
    X[:, 0] = np.random.default_rng(1).normal(0, 20, 300)
    assert PCA("cv").fit(X).n_components_ == 4


def test_noise_has_no_component():
    with pytest.warns(UserWarning, match="no component stands out"):
        assert not PCA("cv").fit(planted(200, 20, 0, 0)).n_components_


def test_refusals():
    with pytest.raises(ValueError, match="not available in a stream"):
        IncrementalPCA("cv").partial_fit(planted(30, 4, 1, 0))
    with pytest.raises(ValueError, match="would confirm any component"):
        PCA("cv", missing="impute").fit(planted(30, 4, 1, 0))
