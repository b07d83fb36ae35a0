"""Exact kernel PCA against a dense reference and closed forms."""

import array_api_strict
import mpmath
import numpy as np
import pytest
import scipy.sparse
from kernel_reference import (
    NAMED,
    Reference,
    assert_same_scores,
    cloud,
    sparse_cloud,
)
from reference import box
from scipy.spatial.distance import pdist
from sklearn.decomposition import KernelPCA as SklearnKernelPCA

from eigenspace import PCA, KernelPCA
from eigenspace.kernels import matrix


def assert_agrees(model, reference, X, new, *, fit=None):
    k, fit = model.n_components, X if fit is None else fit
    trained = model.fit_transform(fit)
    np.testing.assert_allclose(model.eigenvalues_, reference.values[:k], rtol=1e-9)
    np.testing.assert_allclose(model.explained_variance_ratio_, reference.ratios[:k], rtol=1e-9)
    found = np.vstack([trained, model.transform(fit), model.transform(new[0])])
    assert_same_scores(found, reference.scores(np.vstack([X, X, new[1]]), k))


@pytest.mark.parametrize(("n", "route"), [(60, "dense"), (200, "dense"), (700, "krylov")])
@pytest.mark.parametrize("kernel", NAMED)
def test_every_kernel_agrees_with_the_reference(kernel, n, route):
    X, new, model = cloud(n), cloud(30, seed=1), KernelPCA(5, kernel=kernel)
    assert_agrees(model, Reference(kernel, X), X, (new, new))
    assert model.diagnostics_.solver == route or kernel in ("linear", "cosine")
    assert model.diagnostics_.error_bound == 0


@pytest.mark.parametrize(
    "parameters",
    [{"degree": d, "coef0": c} for d, c in [(1, 0), (2, -1), (5, 2), (9, 3), (2.5, 9)]],
)
def test_polynomials_of_any_degree(parameters):
    X, new = cloud(80), cloud(9, seed=1)
    model = KernelPCA(4, kernel="poly", gamma=0.1, **parameters)
    assert_agrees(model, Reference("poly", X, gamma=0.1, **parameters), X, (new, new))


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_wide_rows(kernel):
    X, new = cloud(50, 1100), cloud(9, 1100, seed=1)
    assert_agrees(KernelPCA(3, kernel=kernel), Reference(kernel, X), X, (new, new))


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("kernel", NAMED)
def test_sparse_rows_and_scaling(kernel, scale):
    sparse, new = sparse_cloud(400), sparse_cloud(20, seed=1)
    Z, new_z = X, _ = sparse.toarray(), new.toarray()
    if scale:
        deviations = np.where(X.any(axis=0), X.std(axis=0, ddof=1), 1)
        Z, new_z = ((rows - X.mean(axis=0)) / deviations for rows in (Z, new_z))
    reference, model = Reference(kernel, Z), KernelPCA(3, kernel=kernel, scale=scale)
    assert_agrees(model, reference, Z, (new.toarray(), new_z), fit=sparse)
    assert_agrees(model, reference, Z, (new, new_z), fit=X)


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
def test_very_wide_sparse_rows_get_no_dense_directions(kernel):
    narrow = sparse_cloud(60)
    wide = scipy.sparse.hstack([narrow, scipy.sparse.csr_array((60, 200_000))], format="csr")
    model, X = KernelPCA(30, kernel=kernel), narrow.toarray()
    assert_agrees(model, Reference(kernel, X), X, (wide[:5], X[:5]), fit=wide)
    assert model.diagnostics_.solver == "dense"


@pytest.mark.parametrize("n", [50, 700])
@pytest.mark.parametrize("kernel", ["rbf", "sigmoid"])
def test_precomputed(kernel, n):
    X, new = cloud(n), cloud(9, seed=1)
    reference, model = Reference(kernel, X), KernelPCA(4, kernel="precomputed")
    K = reference.K.copy()
    assert_agrees(model, reference, X, (reference.kernel(new), new), fit=K)
    np.testing.assert_array_equal(K, reference.K)


def test_callable():
    def gaussian(x, y, width):
        return np.exp(-((x - y) ** 2).sum() / width)

    X, new = cloud(40), cloud(9, seed=1)
    model = KernelPCA(4, kernel=gaussian, kernel_params={"width": 5})
    assert_agrees(model, Reference("rbf", X, gamma=0.2), X, (new, new))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "cosine"])
def test_it_matches_scikit_learn_with_signs(kernel):
    X = cloud(100)
    ours, theirs = (cls(4, kernel=kernel).fit(X) for cls in (KernelPCA, SklearnKernelPCA))
    np.testing.assert_allclose(ours.eigenvectors_, theirs.eigenvectors_, atol=1e-10)
    np.testing.assert_allclose(ours.transform(X + 1), theirs.transform(X + 1), atol=1e-9)


@pytest.mark.parametrize("share", [0, 0.5])
def test_tiles_that_do_not_fit_are_computed_again(monkeypatch, share):
    X = cloud(1000)
    held = KernelPCA(5, kernel="rbf").fit(X)
    monkeypatch.setattr(matrix, "memory_for", lambda needed, beside=None: share * needed)
    again = KernelPCA(5, kernel="rbf").fit(X)
    assert f"{1 - share:.0%} of which was computed anew" in again.diagnostics_.reason
    np.testing.assert_allclose(again.eigenvalues_, held.eigenvalues_, rtol=1e-12)
    np.testing.assert_allclose(again.eigenvectors_, held.eigenvectors_, atol=1e-8)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(300, 6), (20, 90)])
def test_the_linear_kernel_is_pca(shape, scale):
    X, new = cloud(*shape) + 1e6, cloud(9, shape[1], seed=1) + 1e6
    ours, pca = KernelPCA(4, scale=scale).fit(X), PCA(4, scale=scale).fit(X)
    for name in ("explained_variance_", "explained_variance_ratio_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(pca, name), rtol=1e-11)
    scores = pca.transform(new)
    np.testing.assert_allclose(ours.transform(new), scores, atol=1e-8)
    np.testing.assert_allclose(ours.inverse_transform(scores), pca.inverse_transform(scores), 1e-14)


def test_the_linear_kernel_keeps_the_mean_and_the_rank():
    model = KernelPCA(fit_inverse_transform=True)
    np.testing.assert_allclose(model.inverse_transform(model.fit_transform(box() + 50)), box() + 50)
    np.testing.assert_allclose(KernelPCA().fit(box() + 10000.1).eigenvalues_, [360, 160, 40])


def test_a_sigmoid_keeps_its_positive_part():
    model = KernelPCA(kernel="sigmoid").fit(np.arange(5.0)[:, None])
    assert [f"{model.eigenvalues_[0]:.4f}", f"{model.eigenvalues_[1]:.5f}"] == ["0.1886", "0.00037"]
    assert model.n_components_ == 2
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)


@pytest.mark.parametrize("repeats", [5, 90])
@pytest.mark.parametrize("count", [None, 12])
def test_rounding_never_becomes_a_component(count, repeats):
    def rank(X, **options):
        return np.count_nonzero(KernelPCA(count, **options).fit(X).eigenvalues_)

    X, far = box(repeats), box(repeats) + 10000.1
    assert rank(far @ far.T, kernel="precomputed") == 3
    assert rank(((X + 0.1) @ (X + 0.1).T).astype("f4"), kernel="precomputed") == 3
    assert rank(far, kernel="poly", degree=1) == 3
    assert rank(cloud(8 * repeats, 2), kernel="poly", degree=2) == 5
    assert rank(far, kernel="rbf") == rank(far, kernel="laplacian") == 7
    assert rank(np.outer(np.arange(1, 50) / 7, [0.1, 0.7]), kernel="cosine") == 0
    for kernel in NAMED:
        assert rank(np.full((8 * repeats, 3), 0.1), kernel=kernel) == 0


def test_null_components_score_zero_unless_removed():
    model = KernelPCA(9, kernel="rbf").fit(box())
    assert not model.transform(cloud(5, 3))[:, 7:].any()
    np.testing.assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(9), atol=1e-12)
    assert KernelPCA(9, kernel="rbf", remove_zero_eig=True).fit(box()).n_components_ == 7
    assert KernelPCA(99, kernel="rbf").fit(box()).n_components_ == 40


@pytest.mark.parametrize("n_landmarks", [None, 30])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_a_shift_changes_no_distance_kernel(kernel, n_landmarks):
    X = np.round(cloud(150) * 1024) / 1024
    model = KernelPCA(4, kernel=kernel, gamma="median", n_landmarks=n_landmarks)
    np.testing.assert_allclose(model.fit_transform(X + 1.7e9), model.fit_transform(X), atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_close_rows_far_from_the_others_keep_their_distances(form):
    X = np.pad(cloud(120, 2), [(0, 0), (0, 80)])
    X[:, 0] += np.repeat([0, 3e4, 1e9], [50, 40, 30])
    new = X[::7] + np.eye(82)[1]
    model = KernelPCA(5, kernel="rbf", gamma=0.3)
    assert_agrees(model, Reference("rbf", X, gamma=0.3), X, (form(new), new), fit=form(X))


@pytest.mark.filterwarnings("ignore:The .* kernel is degenerate")
def test_a_tiny_gamma_keeps_its_digits():
    X, gamma = cloud(12, 3), 1e-13
    with mpmath.workdps(50):
        distances = mpmath.matrix(((X[:, None] - X) ** 2).sum(axis=2).tolist())
        H = mpmath.eye(12) - mpmath.ones(12) / 12
        K = distances.apply(lambda distance: mpmath.exp(-gamma * distance))
        expected = sorted(map(float, mpmath.eigsy(H * K * H, eigvals_only=True)))[:-4:-1]
    found = KernelPCA(3, kernel="rbf", gamma=gamma).fit(X).eigenvalues_
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(("gamma", "count"), [(1e-3, 30), (8, 5), (1e6, 12)])
@pytest.mark.filterwarnings("ignore:The .* kernel is degenerate")
def test_steep_and_flat_spectra(gamma, count):
    X = cloud(700)
    found = KernelPCA(count, kernel="rbf", gamma=gamma).fit(X).eigenvalues_
    expected = Reference("rbf", X, gamma=gamma).values[:count]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_a_flat_spectrum_gives_way_to_the_dense_route():
    rotation = np.linalg.qr(np.c_[np.ones(500), cloud(500, 499)])[0][:, 1:]
    values = np.sqrt(np.linspace(4, 1, 499))
    model = KernelPCA(3, kernel="precomputed").fit((rotation * values) @ rotation.T)
    assert "fell back from" in model.diagnostics_.reason
    np.testing.assert_allclose(model.eigenvalues_, values[:3], rtol=1e-12)


def test_a_circle_has_its_known_pairs_of_equal_eigenvalues():
    from scipy.special import ive

    angles = np.linspace(0, 2 * np.pi, 800, endpoint=False)
    model = KernelPCA(10, kernel="rbf", gamma=2).fit(np.c_[np.cos(angles), np.sin(angles)])
    np.testing.assert_allclose(model.eigenvalues_, 800 * ive(np.arange(1, 6).repeat(2), 4), 1e-12)


@pytest.mark.parametrize("n", [100, 700])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "sigmoid"])
def test_a_share_of_the_variance(kernel, n):
    X = cloud(n)
    expected = np.searchsorted(np.cumsum(Reference(kernel, X).ratios), 0.8) + 1
    assert KernelPCA(0.8, kernel=kernel).fit(X).n_components_ == expected


@pytest.mark.parametrize(("kernel", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_the_median_gamma(kernel, metric):
    def gamma(X, **options):
        return KernelPCA(1, kernel=kernel, gamma="median", **options).fit(X).gamma_

    X, sparse = cloud(101), sparse_cloud(50)
    assert gamma(X) == pytest.approx(1 / np.median(pdist(X, metric)))
    assert gamma(X, scale=True) == pytest.approx(gamma(X / X.std(axis=0, ddof=1)))
    assert gamma(sparse) == pytest.approx(1 / np.median(pdist(sparse.toarray(), metric)))
    assert gamma(np.repeat([[0.0], [1.0]], [90, 10], axis=0)) == 1  # equal rows do not count


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_narrow_types_are_computed_in_float64(dtype):
    X = (cloud(90) * 20 + 128).astype(dtype)
    model = KernelPCA(4, kernel="rbf", gamma=1e-4)
    scores = model.fit_transform(X)
    assert scores.dtype == model.eigenvalues_.dtype == ("f4" if dtype == "f4" else "f8")
    assert_same_scores(model.transform(X), Reference("rbf", X, gamma=1e-4).scores(X, 4), 2e-7)


@pytest.mark.parametrize("n_landmarks", [None, 40])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine", "laplacian"])
def test_another_array_library(kernel, n_landmarks):
    X, model = cloud(400), KernelPCA(3, kernel=kernel, n_landmarks=n_landmarks, scale=True)
    expected = model.fit_transform(X)
    foreign = array_api_strict.asarray(X)
    for scores in (model.transform(foreign), model.fit_transform(foreign)):
        assert type(scores) is type(foreign)
        np.testing.assert_allclose(np.from_dlpack(scores), expected, atol=1e-7)
    assert type(model.inverse_transform(scores)) is type(foreign)


def test_many_new_rows_go_through_threads():
    X, new = cloud(400), cloud(3000, seed=1)
    model = KernelPCA(3, kernel="rbf").fit(X)
    assert_same_scores(model.transform(new), Reference("rbf", X).scores(new, 3))
    np.testing.assert_allclose(model.transform(new[:1]), model.transform(new)[:1], atol=1e-13)


@pytest.mark.parametrize("given", [False, True])
def test_weak_components_of_an_indefinite_kernel_transform_as_they_were_fitted(given):
    X = np.random.default_rng(8).normal(size=(1100, 1))
    rows = Reference("sigmoid", X, gamma=0.1).K if given else X
    model = KernelPCA(20, kernel="precomputed" if given else "sigmoid", gamma=0.1)
    fitted = model.fit_transform(rows)
    assert model.diagnostics_.solver == "krylov"
    errors, values = np.linalg.norm(model.transform(rows) - fitted, axis=0), model.eigenvalues_
    # Times √λ, an error is the residual of its eigenpair.
    assert (errors * np.sqrt(values) <= 1e-8 * values + 1e-13 * values[0]).all()


@pytest.mark.parametrize("n_landmarks", [None, 20, 80])
def test_the_rounding_of_a_float32_function_is_no_component(n_landmarks):
    model = KernelPCA(kernel=lambda x, y: np.float32(x @ y), n_landmarks=n_landmarks)
    assert model.fit(cloud(80, 3)).n_components_ == 3


def test_wide_sparse_rows_get_the_signs_of_pca():
    X = scipy.sparse.random(
        200, 100_000, 0.001, format="csr", random_state=np.random.default_rng(0)
    )
    model = KernelPCA(50)
    np.testing.assert_allclose(model.fit_transform(X), PCA(50).fit_transform(X), atol=1e-7)
    assert "needs no kernel matrix" not in model.diagnostics_.reason
