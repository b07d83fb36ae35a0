"""Published results, and inputs on which other tools go wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import assert_contract, box, every_solver, shared
from sklearn.datasets import load_wine

from eigenspace import PCA

SMITH = [
    [2.5, 0.5, 2.2, 1.9, 3.1, 2.3, 2.0, 1.0, 1.5, 1.1],
    [2.4, 0.7, 2.9, 2.2, 3.0, 2.7, 1.6, 1.1, 1.6, 0.9],
]


@every_solver
def test_smith_2002(solver):
    pca = PCA(svd_solver=solver).fit(np.transpose(SMITH))
    assert_allclose(pca.mean_, [1.81, 1.91])
    assert_allclose(pca.explained_variance_, [1.28402771, 0.0490833989], rtol=1e-8)
    assert_allclose(pca.components_[0], [0.677873399, 0.735178656], atol=1e-9)


@every_solver
def test_wine(solver):
    pca = PCA(3, scale=True, svd_solver=solver).fit(load_wine().data)
    assert_allclose(pca.explained_variance_, [4.7058503, 2.4969737, 1.4460720], atol=5e-8)


def test_us_arrests_as_prcomp():
    table = pd.read_csv(shared("USArrests.csv"), index_col=0)
    pca = PCA(scale=True).fit(table)
    deviations = np.sqrt(pca.explained_variance_)
    assert_allclose(deviations, [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=5e-8)
    assert abs(pca.transform(table)[0, 0]) == pytest.approx(0.9756604, abs=5e-8)


def test_hald_cement():
    table = pd.read_csv(shared("hald_cement.csv"))[["x1", "x2", "x3", "x4"]]
    expected = [517.7969, 67.4964, 12.4054, 0.2372]
    assert_allclose(PCA().fit(table).explained_variance_, expected, atol=5e-5)


def test_decathlon_as_factominer():
    table = pd.read_csv(shared("decathlon.csv"), sep=";", index_col=0).iloc[:, :10]
    pca = PCA(3, scale=True, ddof=0).fit(table)
    assert_allclose(pca.explained_variance_, [3.272, 1.737, 1.405], atol=5e-4)
    sebrle = pca.transform(table.loc[["Sebrle"]])[0, 0]
    assert_allclose(abs(sebrle), 4.038, atol=5e-4)
    assert_allclose(np.sign(sebrle) * pca.loadings_[0, 0], -0.775, atol=5e-4)


def test_penguins():
    table = pd.read_csv(shared("penguins.csv")).filter(regex="_mm|_g$").dropna()
    pca = PCA(1, scale=True).fit(table)
    assert pca.n_samples_ == 342
    assert_allclose(pca.components_[0], [0.4552503, -0.4003347, 0.5760133, 0.5483502], atol=5e-8)


def test_wine_quality():
    table = pd.read_csv(shared("winequality-red.csv"), sep=None, engine="python").iloc[:, :11]
    ratios = PCA(3, scale=True).fit(table).explained_variance_ratio_
    assert_allclose(ratios, [0.28173931, 0.1750827, 0.1409585], atol=5e-8)


@every_solver
def test_gasoline_spectra(solver):
    table = pd.read_csv(shared("gasoline_nir.csv")).drop(columns="octane")
    pca = PCA(0.9, svd_solver=solver).fit(table)
    assert_allclose(pca.explained_variance_ratio_.cumsum(), [0.72565, 0.83903, 0.90857], atol=5e-6)


@every_solver
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tennessee_eastman(solver, dtype):
    X = np.loadtxt(shared("tep_d00_te.dat")).astype(dtype)
    assert_contract(PCA(svd_solver=solver).fit(X), X)


@every_solver
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1000), ("f8", 1.7e9), ("i8", 10**15)])
def test_a_shift_changes_only_the_mean(solver, dtype, offset):
    X = (box() + offset).astype(dtype)
    pca = PCA(ddof=0, svd_solver=solver).fit(X)
    assert_allclose(pca.explained_variance_, [9, 4, 1], rtol=1e-6 if dtype == "f4" else 1e-13)
    assert_allclose(pca.transform(X), box(), atol=1e-5 if dtype == "f4" else 1e-12)


@every_solver
def test_a_nearly_flat_spectrum(solver):
    widths = np.diag(np.linspace(2, 1, 600))
    X = np.vstack([widths, -widths])
    pca = PCA(5, svd_solver=solver)
    scores = pca.fit_transform(X)
    assert_allclose(pca.components_, np.eye(5, 600), atol=1e-6)
    np.testing.assert_array_equal(scores, pca.transform(X))


@every_solver
@pytest.mark.parametrize("offset", [0, 1000])
def test_a_null_direction_whitens_to_zero(solver, offset):
    X = box() + offset
    X = np.column_stack([X, 0.1 * X[:, 0] + 0.7 * X[:, 1]])
    pca = PCA(whiten=True, svd_solver=solver).fit(X)
    assert pca.explained_variance_[3] == 0
    assert not pca.transform(X)[:, 3].any()


def test_whitening_leaves_the_covariance_alone():
    assert_allclose(PCA(whiten=True).fit(box()).get_covariance(), np.cov(box().T), atol=1e-14)


@every_solver
def test_noise_variance_spreads_over_all_columns(solver):
    X = np.pad(box(1, (3, 2)), [(0, 0), (0, 8)])
    assert PCA(1, svd_solver=solver).fit(X).noise_variance_ == pytest.approx(16 / 27)


@every_solver
@pytest.mark.parametrize(("widths", "k"), [((5, 1, 1, 1), 1), ((5, 5, 1, 1), 2), ((1, 1, 1), 1)])
def test_mle_with_equal_variances(solver, widths, k):
    assert PCA("mle", svd_solver=solver).fit(box(5, widths)).n_components_ == k


@every_solver
def test_two_scaled_columns_keep_one_sign(solver):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 2)) @ [[1, 2], [0, 1]]
    for _ in range(20):
        pca = PCA(scale=True, svd_solver=solver).fit(rng.permutation(X))
        assert_allclose(pca.components_ * np.sqrt(2), [[1, 1], [1, -1]])


@every_solver
@pytest.mark.parametrize("repeats", [5, 50])
def test_a_constant_column(solver, repeats):
    X = np.insert(box(repeats), 1, 0.1, axis=1)
    pca = PCA(scale=True, svd_solver=solver).fit(X)
    assert_allclose(pca.explained_variance_, [1, 1, 1, 0])
    assert pca.scale_[1] == 1
    assert not pca.components_[:3, 1].any()


@every_solver
@pytest.mark.parametrize("k", [None, 2, 0.5, "mle"])
def test_all_columns_constant(solver, k):
    X = np.full((9, 3), 0.1)
    pca = PCA(k, svd_solver=solver, whiten=True).fit(X)
    assert not pca.explained_variance_.any()
    assert not pca.explained_variance_ratio_.any()
    assert not pca.transform(X).any()
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(pca.n_components_), atol=1e-14)
