"""The start that the Krylov route guesses from a sample of many rows."""

import numpy as np
import pytest

from eigenspace import PCA


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("seed", range(3))
def test_an_exact_eigenvector_of_the_sample_need_not_be_the_first(dtype, seed):
    """Each column has one entry. The sample has those that are second to fifth in size."""
    sizes = np.append([2, 1.99, 1.98, 1.97, 1.96], np.random.default_rng(seed).uniform(1, 1.9, 175))
    rows = 17 * np.arange(180) + 1
    rows[1:5] -= 1
    X = np.zeros((20_000, 180), dtype)
    X[rows, np.arange(180)] = sizes
    pca = PCA(1, svd_solver="krylov", center=False, ddof=0).fit(X)
    assert pca.explained_variance_[0] == pytest.approx(4 / len(X), 1e-9 if dtype == "f8" else 1e-4)


@pytest.mark.parametrize("decay", [0.2, 0.5, 1.0])
def test_the_limit_of_spe_is_near_that_of_the_whole_spectrum(decay):
    X = np.random.default_rng(0).standard_normal((20_000, 200)) * np.arange(1, 201) ** -decay
    found, whole = (
        PCA(2, svd_solver=name).fit(X).limits() for name in ("krylov", "covariance_eigh")
    )
    assert found.spe == pytest.approx(whole.spe, rel=0.05)


@pytest.mark.parametrize("d", [1, 2, 3, 8, 9])
def test_fewer_columns_than_guessed_rows(d):
    X = np.random.default_rng(0).standard_normal((20_000, d))
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[0]
    assert PCA(1, svd_solver="arpack").fit(X).singular_values_ == pytest.approx([expected], 1e-9)
