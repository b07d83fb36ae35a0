"""The files in tests/kept, which an earlier version wrote, still open and give right results."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command import WINE, facts
from kernel_reference import Reference, assert_same_scores, kernel_matrix
from numpy.testing import assert_allclose
from reference import assert_contract, reference

from eigenspace import PCA, IncrementalPCA, KernelPCA, load, migrate

TABLE = pd.read_csv(WINE).drop(columns="cultivar")
OLD, NEW = TABLE[::6], TABLE[1::6]
BOTH = pd.concat([OLD, NEW]).to_numpy()
Z_OLD, Z_NEW = (((rows - OLD.mean()) / OLD.std()).to_numpy() for rows in (OLD, NEW))
MODELS = Path(__file__).parents[1] / "kept"


@pytest.fixture(params=["npz", "pkl"])
def kept(request):
    def open_kept(name, kind):
        path = MODELS / f"{name}-v1.{request.param}"
        model = load(path) if request.param == "npz" else migrate(path)
        assert type(model) is kind
        assert list(model.feature_names_in_) == list(TABLE.columns)
        return model

    return open_kept


def test_pca(kept):
    pca, (values, directions) = kept("pca", PCA), reference(OLD, scale=True)
    assert_contract(pca, OLD.to_numpy(), scale=True)
    assert_allclose(abs(pca.transform(NEW)), abs(Z_NEW @ directions[:3].T) / values[:3] ** 0.5)
    assert_allclose(pca.limits().spe, PCA(3, scale=True).fit(OLD).limits().spe)


def test_an_exact_stream_resumes(kept):
    def assert_right(X):  # scaled variances do not depend on the divisor
        assert online.n_samples_seen_ == len(X)
        assert_contract(online, X, 0.5 ** (np.arange(len(X))[::-1] / 100), scale=True)

    online = kept("stream", IncrementalPCA)
    assert_right(OLD.to_numpy())
    online.partial_fit(NEW)
    assert_right(BOTH)


def test_a_low_rank_stream_resumes(kept):
    def assert_right(X):
        truth, found = reference(X)[0][:3], online.explained_variance_
        assert_allclose(found, truth, rtol=1e-3)
        assert (truth - found <= online.diagnostics_.error_bound).all()
        assert_allclose(online.mean_, X.mean(axis=0))

    online = kept("low-rank", IncrementalPCA)
    assert_right(OLD.to_numpy())
    online.partial_fit(NEW)
    assert_right(BOTH)


def test_an_exact_kernel_model(kept):
    model, truth = kept("kernel", KernelPCA), Reference("rbf", Z_OLD, gamma=0.05)
    assert_allclose(model.eigenvalues_, truth.values[:3])
    assert_allclose(model.explained_variance_ratio_, truth.ratios[:3])
    assert_same_scores(model.transform(NEW), truth.scores(Z_NEW, 3))
    assert_allclose(model.inverse_transform(model.transform(OLD)).mean(axis=0), OLD.mean())


def test_a_model_with_landmarks(kept):
    model = kept("landmarks", KernelPCA)
    L = (model.landmarks_ - OLD.mean().to_numpy()) / OLD.std().to_numpy()
    root = np.linalg.cholesky(kernel_matrix("rbf", L, L, 0.05))
    old, new = (np.linalg.solve(root, kernel_matrix("rbf", L, Z, 0.05)).T for Z in (Z_OLD, Z_NEW))
    values, directions = reference(old)
    assert_allclose(model.explained_variance_, values[:3])
    assert_same_scores(model.transform(NEW), (new - old.mean(axis=0)) @ directions[:3].T)


def test_a_pickle_with_landmarks_resumes():
    model = migrate(MODELS / "landmarks-v1.pkl").partial_fit(NEW)
    assert model.n_samples_ == len(BOTH)
    assert_allclose(
        model.transform(pd.concat([OLD, NEW])).var(0, ddof=1), model.explained_variance_
    )


@pytest.mark.parametrize("command", ["fit", "update"])
def test_a_model_of_the_command_resumes(tmp_path, command):
    path = shutil.copy(MODELS / f"{command}-v1.npz", tmp_path)
    assert_contract(load(path), OLD.to_numpy(), scale=True)
    NEW.to_csv(tmp_path / "new.csv", index=False)
    assert facts("update", path, tmp_path / "new.csv")["n_rows"] == len(BOTH)
    assert_contract(load(path), BOTH, scale=True)
