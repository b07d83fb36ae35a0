"""Sparse PCA, against scikit-learn and closed forms."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition

from eigenspace import PCA, SparsePCA, read
from eigenspace.factors import sparse


def planted(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(k, d)) * (rng.random((k, d)) < 0.2)
    return rng.normal(size=(n, k)) @ loadings + rng.normal(3, 0.7, (n, d))


@pytest.mark.parametrize(("n", "d"), [(400, 25), (20, 60)])
def test_scikit_learns_model(n, d):
    X = planted(n, d, 3)
    ours = SparsePCA(3, alpha=2).fit(X)
    theirs = sklearn.decomposition.SparsePCA(3, alpha=2).fit(X)
    assert ours.error_[-1] <= theirs.error_[-1] * (1 + 1e-7)
    assert ours.error_[-1] == pytest.approx(theirs.error_[-1], rel=1e-6)
    np.testing.assert_array_equal(ours.components_ == 0, theirs.components_ == 0)
    np.testing.assert_allclose(ours.components_, theirs.components_, atol=2e-3)
    theirs.components_ = ours.components_
    np.testing.assert_allclose(scores := ours.transform(X), theirs.transform(X), atol=1e-10)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


@pytest.mark.parametrize("seed", range(3))
def test_components_that_the_penalty_empties_are_used_again(seed):
    X = planted(100, 20, 5, seed)
    theirs = sklearn.decomposition.SparsePCA(15, alpha=5, random_state=0).fit(X)
    ours = SparsePCA(15, alpha=5).fit(X)
    assert ours.error_[-1] <= theirs.error_[-1]
    assert (np.diff(ours.error_) <= 1e-9 * ours.error_[0]).all()


def test_adjusted_variances():
    model = SparsePCA(4, alpha=2).fit(X := planted(300, 15, 4))
    triangle = np.linalg.qr((X - X.mean(axis=0)) @ model.components_.T, "r")
    np.testing.assert_allclose(model.explained_variance_, triangle.diagonal() ** 2 / 299)
    total = X.var(axis=0, ddof=1).sum()
    np.testing.assert_allclose(model.explained_variance_ratio_, model.explained_variance_ / total)
    assert model.explained_variance_.sum() < PCA(4).fit(X).explained_variance_.sum()


def test_the_example_of_zou_hastie_and_tibshirani():
    """Three hidden factors. With four coefficients each: 40.9% and 39.5%, on the first two."""
    hidden = np.array([[290, 0, -87], [0, 300, 277.5], [-87, 277.5, 283.7875]])
    which = np.repeat([0, 1, 2], [4, 4, 2])
    root = np.linalg.cholesky(hidden[np.ix_(which, which)] + np.eye(10))
    model = SparsePCA(2, n_nonzero=4).fit(np.vstack([root.T, -root.T]))
    assert (np.count_nonzero(model.components_, axis=1) == 4).all()
    np.testing.assert_allclose(model.components_[1, :4], 0.5, atol=1e-3)
    assert model.explained_variance_ratio_[0] >= 0.39


def test_counts_of_non_zeros_find_planted_blocks():
    rng, blocks = np.random.default_rng(0), np.zeros((2, 30))
    blocks[0, :3], blocks[1, 10:17] = 3, 1
    X = rng.normal(size=(500, 2)) @ blocks + rng.normal(size=(500, 30))
    model = SparsePCA(2, n_nonzero=[3, 7]).fit(X)
    np.testing.assert_array_equal(model.components_ != 0, blocks != 0)


def test_weights_files_and_wide_products_give_one_model(tmp_path, monkeypatch):
    X, weights = planted(90, 12, 3), np.resize([1, 3, 0], 90)
    np.save(tmp_path / "rows.npy", repeated := np.repeat(X, weights, axis=0))

    def components(*data, **options):
        return SparsePCA(3, scale=True, tol=1e-13).fit(*data, **options).components_

    expected = components(repeated)
    for widest in (4096, 5):
        monkeypatch.setattr(sparse, "WIDEST_EXACT", widest)
        for found in (
            components(X, sample_weight=weights),
            components(read(tmp_path / "rows.npy")),
            components(scipy.sparse.csr_array(repeated)),
            components(iter(np.split(repeated, 4))),
        ):
            np.testing.assert_allclose(found, expected, atol=1e-5)


def test_stopping_early_is_reported():
    with pytest.warns(UserWarning, match="not converged after max_iter=3"):
        SparsePCA(3, max_iter=3).fit(planted(100, 10, 3))


def test_a_penalty_that_leaves_nothing():
    with pytest.warns(UserWarning, match="every coefficient at zero"):
        model = SparsePCA(2, alpha=1e6).fit(X := planted(30, 5, 2))
    assert not model.components_.any()
    assert not model.explained_variance_.any()
    np.testing.assert_allclose(model.inverse_transform(model.transform(X))[0], X.mean(axis=0))


@pytest.mark.parametrize(
    "options",
    [{"alpha": -1}, {"n_nonzero": 0}, {"n_nonzero": [1]}, {"max_iter": 1.5}, {"method": "x"}],
)
def test_refusals(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SparsePCA(2, **options).fit(planted(30, 5, 2))
