"""A newer model's scores, matched to an older one's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from command import refusal, run
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import orthogonal_procrustes

from eigenspace import PCA, IncrementalPCA, KernelPCA, RobustPCA, SparsePCA, TruncatedSVD, load

rng = np.random.default_rng(0)
X = (
    rng.standard_normal((900, 20))
    * np.arange(1, 21) ** -0.2
    @ np.linalg.qr(rng.random((20, 20)))[0]
)
OLD = X[:300]


def agreement(model, older, rows=X):
    return np.vecdot(model.transform(rows), older.transform(rows), axis=0)


@pytest.mark.parametrize(
    "fit",
    [
        lambda rows: PCA(8).fit(rows),
        lambda rows: PCA(8, scale=True, whiten=True).fit(rows),
        lambda rows: IncrementalPCA(8).fit(rows),
        lambda rows: TruncatedSVD(8).fit(rows),
        lambda rows: PCA(8).fit(rows).rotate("promax"),
    ],
)
def test_signs(fit, tmp_path):
    older, newer = fit(OLD), fit(X)
    signs = np.sign(agreement(newer, older))
    assert (signs < 0).any()
    newer.align_to(older).save(tmp_path / "m.npz")
    aligned = load(tmp_path / "m.npz", type(newer))
    assert_allclose(scores := aligned.transform(X), newer.transform(X) * signs, atol=1e-12)
    assert_allclose(aligned.inverse_transform(scores), newer.inverse_transform(scores * signs))


@pytest.mark.parametrize("kind", [RobustPCA, SparsePCA])
def test_signs_of_robust_and_sparse_models(kind):
    older, newer = kind(3).fit(OLD), kind(3).fit(OLD)
    older.components_[1] *= -1
    assert_array_equal(newer.align_to(older).components_, older.components_)


@pytest.mark.parametrize(
    "newer", [PCA(8), PCA(8, scale=True, whiten=True), IncrementalPCA(8), TruncatedSVD(8)], ids=repr
)
def test_a_rotation_is_that_of_procrustes(newer, tmp_path):
    older = pickle.loads(pickle.dumps(newer.fit(OLD)))
    scores = newer.fit(X).transform(X)
    expected = scores @ orthogonal_procrustes(scores, older.transform(X))[0]
    newer.align_to(older, "rotation").save(tmp_path / "m.npz")
    aligned = load(tmp_path / "m.npz")
    assert_allclose(aligned.transform(X), expected, atol=1e-9)
    assert_allclose(aligned.inverse_transform(expected), newer.inverse_transform(scores))
    with pytest.raises(ValueError, match="aligned model"):
        aligned.fit(X)


def test_an_aligned_stream_keeps_its_signs():
    older = PCA(8).fit(X)
    older.components_ *= -1
    online = IncrementalPCA(8).fit(X[:890]).align_to(older).partial_fit(X[890:])
    assert_allclose(pickle.loads(pickle.dumps(online)).components_, older.components_, atol=1e-9)


def test_refusals():
    newer, frame = PCA(3).fit(X), pd.DataFrame(X).add_prefix("x")
    assert newer.align_to(PCA(2).fit(OLD)).n_components_ == 3
    for model, older, method, message in [
        (newer, PCA(2).fit(X), "rotation", "3 components to 2"),
        (newer, PCA(3).fit(X[:, :5]), "signs", "20 columns"),
        (newer, PCA(3, preprocess="l2").fit(X), "signs", "preprocess"),
        (newer, KernelPCA(3).fit(OLD), "signs", "not a KernelPCA"),
        (newer, newer, "rotate", "'signs' or 'rotation'"),
        (newer.rotate(), newer, "rotation", "Align their signs"),
        (PCA(3).fit(frame), PCA(3).fit(frame.iloc[:, ::-1]), "signs", "'x0' in one"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.align_to(older, method)


@pytest.fixture
def parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, rows in enumerate(np.split(X, 3)):
        np.save(f"{number}.npy", rows)


@pytest.mark.parametrize("method", ["signs", "rotation"])
@pytest.mark.parametrize("whiten", [False, True])
def test_updates_stay_aligned(parts, method, whiten):
    run("fit", "0.npy", "-k", 8, *["--whiten"] * whiten, "-o", "m.npz")
    for number, option in [(1, ["--align", method]), (2, [])]:
        older = load("m.npz")
        run("update", "m.npz", f"{number}.npy", *option)
        expected = PCA(8, whiten=whiten).fit(X[: 300 * number + 300]).align_to(older, method)
        assert_allclose(load("m.npz").transform(X), expected.transform(X), atol=1e-9)
    run("transform", "m.npz", "0.npy", "-o", "scores.csv")
    assert_allclose(pd.read_csv("scores.csv")["PC8"], expected.transform(OLD)[:, 7], atol=1e-9)
    run("monitor", "m.npz", "0.npy")
    run("update", "m.npz", "2.npy", "--align", "none")
    assert_allclose(load("m.npz").components_, PCA(8).fit(X).components_, atol=1e-9)


def test_a_new_model_can_be_aligned_from_the_start(parts):
    assert "-k" in refusal("update", "m.npz", "0.npy", "--align", "rotation")
    run("update", "m.npz", "0.npy", "-k", 8, "--align", "rotation")
    assert_allclose(load("m.npz").transform(X), (older := PCA(8).fit(OLD)).transform(X), atol=1e-9)
    assert "-k 8" in refusal("update", "m.npz", "1.npy", "-k", 4)
    run("update", "m.npz", "1.npy", "2.npy")
    expected = PCA(8).fit(X).align_to(older, "rotation")
    assert_allclose(load("m.npz").transform(X), expected.transform(X), atol=1e-9)
