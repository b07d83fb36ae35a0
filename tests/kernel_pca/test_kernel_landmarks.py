"""Kernel PCA with landmarks: its features, its bound and its stream."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from kernel_reference import (
    DEFINITE,
    Reference,
    assert_same_scores,
    cloud,
    kernel_matrix,
    sparse_cloud,
    unequal_clusters,
)
from numpy.testing import assert_allclose

from eigenspace import IncrementalPCA, KernelPCA, load, read
from eigenspace.backend import tuning
from eigenspace.io import files


def features(kernel, X, landmarks, **parameters):
    values, vectors = np.linalg.eigh(kernel_matrix(kernel, landmarks, landmarks, **parameters))
    kept = values > 1e-13 * values[-1]
    roots = vectors[:, kept] / np.sqrt(values[kept])
    return kernel_matrix(kernel, X, landmarks, **parameters) @ roots


@pytest.mark.parametrize("make", [cloud, sparse_cloud])
@pytest.mark.parametrize("kernel", DEFINITE)
def test_with_every_row_a_landmark_it_is_exact(kernel, make):
    X, new = make(150), make(20, seed=1)
    exact, ours = (KernelPCA(4, kernel=kernel, n_landmarks=m).fit(X) for m in (None, 150))
    np.testing.assert_allclose(ours.eigenvalues_, exact.eigenvalues_, rtol=1e-9)
    np.testing.assert_allclose(
        ours.explained_variance_ratio_, exact.explained_variance_ratio_, 1e-9
    )
    np.testing.assert_allclose(ours.transform(new), exact.transform(new), atol=1e-8)
    assert ours.diagnostics_.error_bound < 1e-9 * exact.eigenvalues_[0]


@pytest.mark.parametrize("gamma", [0.003, 0.3])
def test_it_is_pca_of_the_features(gamma):
    X, new = cloud(5000), cloud(20, seed=1)
    model = KernelPCA(4, kernel="rbf", gamma=gamma, n_landmarks=150).fit(X)
    F, G = (features("rbf", rows, model.landmarks_, gamma=gamma) for rows in (X, new))
    _, singular_values, directions = np.linalg.svd(F - F.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(model.eigenvalues_, singular_values[:4] ** 2, rtol=1e-9)
    assert_same_scores(model.transform(new), (G - F.mean(axis=0)) @ directions[:4].T)
    assert model.diagnostics_.error_bound == pytest.approx(len(X) - (F**2).sum(), abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kernel", DEFINITE)
@pytest.mark.filterwarnings("ignore:The .* kernel is degenerate")
def test_the_bound_holds(kernel, seed):
    rng = np.random.default_rng(seed)
    X, gamma = cloud(250, rng.integers(2, 12), seed), 10 ** rng.uniform(-3, 0.5)
    X[:5] *= 4
    truth = Reference(kernel, X, gamma=gamma).values
    for m in (2, 15, 120):
        model = KernelPCA(kernel=kernel, gamma=gamma, n_landmarks=m, random_state=seed).fit(X)
        found = np.pad(model.eigenvalues_, (0, len(X) - model.n_components_))
        rounding = 1e-12 * max(truth[0], 1)
        assert (found <= truth + rounding).all()
        assert (truth <= found + model.diagnostics_.error_bound + rounding).all()


@pytest.mark.parametrize("m", [100, 300])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_the_estimate_is_realistic(kernel, m):
    X = cloud(2000, 12)
    exact, model = (KernelPCA(5, kernel=kernel, n_landmarks=size).fit(X) for size in (None, m))
    error = (exact.eigenvalues_ - model.eigenvalues_).max()
    assert error / 4 < model.diagnostics_.error_estimate < 4 * error


@pytest.mark.parametrize("d", [2, 3, 10, 60])
def test_an_outlier_that_drowns_the_other_rows(d):
    X = cloud(20, d)
    X[0] *= 1e4
    found = KernelPCA(kernel="poly", gamma=1, n_landmarks=20).fit(X).eigenvalues_
    truth = Reference("poly", X, gamma=1).values
    np.testing.assert_allclose(found, truth[: len(found)], atol=1e-12 * truth[0])


@pytest.mark.parametrize("seed", range(3))
def test_small_clusters_get_their_landmarks(seed):
    X = unequal_clusters(20_000, seed)
    model = KernelPCA(2, kernel="rbf", n_landmarks=60, random_state=seed).fit(X)
    uniform = X[np.random.default_rng(seed).choice(len(X), 60, replace=False)]
    ours, theirs = (
        len(X) - (features("rbf", X, L) ** 2).sum() for L in (model.landmarks_, uniform)
    )
    assert ours <= theirs / 2


def test_no_more_landmarks_are_taken_than_the_rank():
    model = KernelPCA(kernel="poly", degree=2, n_landmarks=100).fit(cloud(900, 2))
    assert (len(model.landmarks_), model.n_components_) == (6, 5)
    constant = KernelPCA(2, kernel="rbf", n_landmarks=9).fit(np.ones((50, 2)))
    assert not constant.eigenvalues_.any()
    assert constant.diagnostics_.reason.startswith("1 landmark misses")


def test_a_callable_kernel():
    X = cloud(60)
    ours = KernelPCA(3, kernel=lambda x, y: (x @ y / 6 + 1) ** 3, n_landmarks=20).fit(X)
    named = KernelPCA(3, kernel="poly", n_landmarks=20).fit(X)
    np.testing.assert_allclose(ours.transform(X), named.transform(X), atol=1e-9)


def test_the_seed_decides():
    def landmarks(seed):
        return KernelPCA(kernel="rbf", n_landmarks=9, random_state=seed).fit(cloud(900)).landmarks_

    np.testing.assert_array_equal(landmarks(None), landmarks(None))
    np.testing.assert_array_equal(*(landmarks(np.random.RandomState(1)) for _ in range(2)))
    assert not np.array_equal(landmarks(1), landmarks(2))


@pytest.mark.parametrize("height", [1, 170, 1500])
def test_batches_of_any_size_add_up(height):
    X, model = cloud(1700), KernelPCA(3, kernel="rbf", n_landmarks=20)
    buffer = np.empty((height, 6))
    for start in range(0, len(X), height):
        rows = buffer[: len(X[start : start + height])]
        rows[:] = X[start : start + height]
        model.partial_fit(rows)
        if start % 510 == 0:
            assert model.n_samples_ == min(start + height, len(X))
    F = features("rbf", X, model.landmarks_)
    expected = np.linalg.svd(F - F.mean(axis=0), compute_uv=False)[:3] ** 2
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=1e-10)
    assert len(model.landmarks_) == 20


def test_the_first_row_is_enough_and_the_first_few_are_exact():
    X, model = cloud(12), KernelPCA(2, kernel="rbf", gamma="median", scale=True, n_landmarks=20)
    assert not model.partial_fit(X[:1]).transform(X).any()
    exact = KernelPCA(2, kernel="rbf", gamma="median", scale=True).fit(X)
    np.testing.assert_allclose(
        model.partial_fit(X[1:]).transform(X), exact.transform(X), atol=1e-10
    )


def test_a_stream_survives_bad_batches_and_pickling():
    X, model = cloud(900), KernelPCA(2, kernel="poly", n_landmarks=10)
    before = model.fit(X[:800]).eigenvalues_
    for bad, message in [(np.nan, "NaN"), (1e100, "too large")]:
        for height in (2, 600):
            with pytest.raises(ValueError, match=message):
                model.partial_fit(np.vstack([X[:height], np.full(6, bad)]))
    with pytest.raises(ValueError, match="gamma has changed"):
        model.set_params(gamma=2).partial_fit(X)
    np.testing.assert_array_equal(model.set_params(gamma=None).eigenvalues_, before)
    assert pickle.loads(pickle.dumps(model)).partial_fit(X[800:]).n_samples_ == 900


def test_only_a_stream_takes_more_rows(tmp_path):
    assert not hasattr(KernelPCA(), "partial_fit")
    model = KernelPCA(2, kernel="rbf", n_landmarks=10, fit_inverse_transform=True)
    model.fit(cloud(99)).save(tmp_path / "model.npz")  # without the rows that the decoder needs
    with pytest.raises(ValueError, match="cannot be updated"):
        load(tmp_path / "model.npz").partial_fit(cloud(9))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_first", [7, 1200, 1300])
def test_a_saved_stream_resumes(tmp_path, container, n_first):
    X, model = container(cloud(3000)), KernelPCA(3, kernel="rbf", n_landmarks=20, scale=True)
    for start in range(0, n_first, 600):
        model.partial_fit(X[start : min(start + 600, n_first)])
    model.save(tmp_path / "model.npz")
    resumed = load(tmp_path / "model.npz").partial_fit(X[n_first:])
    model.partial_fit(X[n_first:])
    assert resumed.n_samples_ == 3000
    assert_allclose(resumed.transform(X), model.transform(X), atol=1e-9)
    assert resumed.diagnostics_.error_bound == pytest.approx(model.diagnostics_.error_bound)


def test_no_error_is_estimated_from_too_few_rows(tmp_path):
    KernelPCA(2, kernel="rbf", n_landmarks=20).fit(cloud(900)).save(tmp_path / "model.npz")
    resumed = load(tmp_path / "model.npz")
    assert resumed.partial_fit(cloud(3)).diagnostics_.error_estimate is None
    assert resumed.partial_fit(cloud(200)).diagnostics_.error_estimate > 0


def test_the_model_holds_the_landmarks_only(tmp_path):
    X = cloud(30_000)
    model = KernelPCA(2, kernel="rbf", n_landmarks=20).fit(X)
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        cells = np.concatenate([file[name].ravel() for name in file if name != "header"])
    assert np.isin(X, cells).all(axis=1).sum() == 20
    assert cells.size < 3 * 20**2 + 4 * 20 * X.shape[1]
    assert len(pickle.dumps(model)) < 20_000
    assert not hasattr(model, "X_fit_")


def test_files_are_streamed_and_give_the_model_of_the_array(tmp_path, monkeypatch):
    X = cloud(6000)
    for number, part in enumerate(np.array_split(X, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    monkeypatch.setattr(tuning, "SMALL_CELLS", 100)
    monkeypatch.setattr(files.Files, "materialize", None)
    streamed, held = (
        KernelPCA(3, kernel="rbf", gamma="median", scale=True, n_landmarks=30).fit(data)
        for data in (read(tmp_path / "*.npy"), X)
    )
    np.testing.assert_array_equal(streamed.landmarks_, held.landmarks_)
    np.testing.assert_allclose(streamed.transform(X), held.transform(X), atol=1e-10)


@pytest.mark.parametrize("height", [1, 1200])
@pytest.mark.parametrize("n_before", [10, 1100])
@pytest.mark.parametrize(("kernel", "bad"), [("poly", 1e60), ("rbf", 1e200), ("rbf", 5e153)])
def test_a_batch_that_would_overflow_later_is_refused_at_once(kernel, bad, n_before, height):
    X = cloud(1200, 3)
    model = KernelPCA(2, kernel=kernel, n_landmarks=20).partial_fit(X[:n_before])
    with pytest.raises(ValueError, match="too large"):
        model.partial_fit(np.vstack([X[1:height], np.full((1, 3), bad)]))
    assert model.partial_fit(X).n_samples_ == n_before + len(X)
    assert np.isfinite(model.transform(X)).all()


def test_waiting_rows_have_a_part_in_the_scales():
    X, outlier = cloud(1200, 3), np.full((1, 3), 1e60)
    streamed, whole = (KernelPCA(1, kernel="poly", scale=True, n_landmarks=20) for _ in range(2))
    streamed.partial_fit(outlier).partial_fit(X)
    np.testing.assert_allclose(streamed.eigenvalues_, whole.fit(np.r_[outlier, X]).eigenvalues_)


@pytest.mark.parametrize("height", [100, 3000])
def test_gaps_are_dropped_from_batches_of_any_size(height):
    X, model = cloud(3000), KernelPCA(2, kernel="rbf", n_landmarks=20, missing="drop")
    X[np.arange(3000) % 5 > 0, 1] = np.nan
    for start in range(0, len(X), height):
        model.partial_fit(X[start : start + height])
    expected = KernelPCA(2, kernel="rbf", n_landmarks=20).fit(X[::5])
    np.testing.assert_allclose(model.eigenvalues_, expected.eigenvalues_)


def test_kernel_params_cannot_change_in_a_stream():
    model = KernelPCA(2, kernel=lambda x, y, w: x * w @ y, n_landmarks=9)
    model.set_params(kernel_params={"w": np.ones(6)}).partial_fit(cloud(9))
    model.set_params(kernel_params={"w": np.ones(6)}).partial_fit(cloud(9))
    model.kernel_params["w"] = np.arange(6)
    with pytest.raises(ValueError, match="kernel_params has changed"):
        model.partial_fit(cloud(9))


@pytest.mark.parametrize(("m", "rtol"), [(600, 1e-6), (100, 1e-3)])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_a_large_row_or_column_does_not_hide_the_others(kernel, m, rtol):
    X = np.random.default_rng(0).normal(size=(600, 3))
    X[0 if kernel == "poly" else np.s_[:, 0]] *= 1e3 if kernel == "poly" else 1e5
    exact, ours = (KernelPCA(3, kernel=kernel, n_landmarks=size).fit(X) for size in (None, m))
    np.testing.assert_allclose(ours.eigenvalues_, exact.eigenvalues_, rtol=rtol)
    assert len(ours.landmarks_) >= (20 if kernel == "poly" else 3)


def test_it_is_not_merged_into_a_linear_model():
    with pytest.raises(TypeError, match="cannot be merged"):
        IncrementalPCA(2).merge(KernelPCA(2, n_landmarks=5).fit(cloud(50)))
