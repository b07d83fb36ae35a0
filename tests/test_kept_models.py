"""The files in tests/models, which an earlier version wrote, still open and give right results."""

from pathlib import Path

import numpy as np
import pandas as pd
from command import WINE
from kernel_reference import Reference, assert_same_scores, kernel_matrix
from numpy.testing import assert_allclose
from reference import assert_contract, reference

from eigenspace import PCA, IncrementalPCA, KernelPCA, load

TABLE = pd.read_csv(WINE).drop(columns="cultivar")
OLD, NEW = TABLE[::6], TABLE[1::6]
BOTH = pd.concat([OLD, NEW]).to_numpy()
Z_OLD, Z_NEW = (((rows - OLD.mean()) / OLD.std()).to_numpy() for rows in (OLD, NEW))


def kept(name, kind):
    model = load(Path(__file__).parent / "models" / f"{name}-v1.npz")
    assert type(model) is kind
    assert list(model.feature_names_in_) == list(TABLE.columns)
    return model


def test_pca():
    pca, (values, directions) = kept("pca", PCA), reference(OLD, scale=True)
    assert_contract(pca, OLD.to_numpy(), scale=True)
    assert_allclose(abs(pca.transform(NEW)), abs(Z_NEW @ directions[:3].T) / values[:3] ** 0.5)
    assert_allclose(pca.limits().spe, PCA(3, scale=True).fit(OLD).limits().spe)


def test_an_exact_stream_resumes():
    def assert_right(X):  # scaled variances do not depend on the divisor
        assert online.n_samples_seen_ == len(X)
        assert_contract(online, X, 0.5 ** (np.arange(len(X))[::-1] / 100), scale=True)

    online = kept("stream", IncrementalPCA)
    assert_right(OLD.to_numpy())
    online.partial_fit(NEW)
    assert_right(BOTH)


def test_a_low_rank_stream_resumes():
    def assert_right(X):
        truth, found = reference(X)[0][:3], online.explained_variance_
        assert_allclose(found, truth, rtol=1e-3)
        assert (truth - found <= online.diagnostics_.error_bound).all()
        assert_allclose(online.mean_, X.mean(axis=0))

    online = kept("low-rank", IncrementalPCA)
    assert_right(OLD.to_numpy())
    online.partial_fit(NEW)
    assert_right(BOTH)


def test_an_exact_kernel_model():
    model, truth = kept("kernel", KernelPCA), Reference("rbf", Z_OLD, gamma=0.05)
    assert_allclose(model.eigenvalues_, truth.values[:3])
    assert_allclose(model.explained_variance_ratio_, truth.ratios[:3])
    assert_same_scores(model.transform(NEW), truth.scores(Z_NEW, 3))
    assert_allclose(model.inverse_transform(model.transform(OLD)).mean(axis=0), OLD.mean())


def test_a_model_with_landmarks():
    model = kept("landmarks", KernelPCA)
    L = (model.landmarks_ - OLD.mean().to_numpy()) / OLD.std().to_numpy()
    root = np.linalg.cholesky(kernel_matrix("rbf", L, L, 0.05))
    old, new = (np.linalg.solve(root, kernel_matrix("rbf", L, Z, 0.05)).T for Z in (Z_OLD, Z_NEW))
    values, directions = reference(old)
    assert_allclose(model.explained_variance_, values[:3])
    assert_same_scores(model.transform(NEW), (new - old.mean(axis=0)) @ directions[:3].T)
