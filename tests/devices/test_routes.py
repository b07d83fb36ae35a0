"""Every route, where the array lives, against the reference or the same fit on the host."""

import copy
import pickle
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from homes import OnHost
from numpy.testing import assert_allclose
from reference import SOLVERS, SPECTRA, assert_contract, exact_variances, planted

import eigenspace
from eigenspace import PCA, IncrementalPCA, KernelPCA


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1.7e9), ("f4", 1000)])
@pytest.mark.parametrize(("n", "d", "k"), [(400, 260, 14), (90, 800, 14), (300, 20, None)])
def test_planted_spectra(home, solver, spectrum, dtype, offset, n, d, k):
    X = (planted(n, d, spectrum) + offset).astype(dtype)
    assert_contract(OnHost(PCA(k, svd_solver=solver).fit(home.put(X)), home), X)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{"scale": True}, {"center": False}, {"ddof": 0}])
def test_options_weights_and_a_constant_column(home, solver, options):
    X, weights = planted(200, 120) + 3, np.resize([1.0, 0, 2.5], 200)
    X[:, 1] = 3
    pca = PCA(0.8, svd_solver=solver, **options)
    pca.fit(home.put(X), sample_weight=home.put(weights))
    assert_contract(OnHost(pca, home), X, weights, **options)


@pytest.mark.parametrize("solver", SOLVERS)
def test_units_cost_no_accuracy(home, solver):
    X = np.random.default_rng(1).standard_normal((100, 8)) * [1, 1, 1e16, 1, 1e-4, 1e8, 1, 1]
    found = OnHost(PCA(svd_solver=solver).fit(home.put(X)), home).explained_variance_
    assert_allclose(found, exact_variances(X), rtol=1e-9)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "?"])
def test_integers(home, dtype):
    X = np.random.default_rng(3).integers(0, 2 if dtype == "?" else 100, (3000, 12)).astype(dtype)
    assert_contract(OnHost(PCA().fit(home.put(X)), home), X)


@pytest.mark.parametrize(
    ("solver", "n", "d"),
    [("covariance", 30_000, 40), ("covariance", 1500, 1300), ("krylov", 9000, 900)]
    + [(solver, 100, 20_000) for solver in ("dual", "krylov")],
)
def test_long_sums_and_wide_products_in_float32(home, solver, n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 30)) / np.arange(1, 31) @ rng.standard_normal((30, d))
    X = (X + 0.1 * rng.standard_normal((n, d)) + 5).astype("f4")
    assert_contract(OnHost(PCA(5, svd_solver=solver).fit(home.put(X)), home), X)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_every_method_answers_where_it_is_asked(home, dtype):
    X = (planted(300, 12) + 50).astype(dtype)
    expected = PCA(4, whiten=True).fit(X)
    found = OnHost(PCA(4, whiten=True).fit(home.put(X)), home)
    tolerance = {"rtol": 1e-3, "atol": 1e-3} if dtype == "f4" else {"rtol": 1e-7, "atol": 1e-9}
    for name in ("transform", "fit_transform", "reconstruction_error", "score_samples", "complete"):
        result = getattr(found, name)(X)
        assert result.dtype == dtype
        assert_allclose(result, getattr(expected, name)(X), **tolerance)
    scores = expected.transform(X)
    assert_allclose(found.inverse_transform(scores), expected.inverse_transform(scores), rtol=1e-5)
    for name in ("components_", "loadings_", "mean_", "scale_", "singular_values_"):
        assert_allclose(getattr(found, name), getattr(expected, name), **tolerance)
    assert home.holds(found._estimator.get_covariance())
    assert found._estimator.information_ratio(home.put(X)) == pytest.approx(
        expected.information_ratio(X), rel=1e-5
    )


def test_monitoring_rules_and_the_report(home):
    X = planted(3000, 12, "graded") + 0.01 * np.random.default_rng(0).standard_normal((3000, 12))
    expected, pca = PCA("parallel").fit(X), PCA("parallel").fit(home.put(X))
    for name in ("t2", "spe", "shares", "alarms"):
        assert_allclose(getattr(OnHost(pca, home), name)(X), getattr(expected, name)(X), atol=1e-7)
    assert pca.limits(normal=home.put(X)).spe == pytest.approx(expected.limits(normal=X).spe)
    assert str(pca.how_many()) == str(expected.how_many())
    assert str(pca.report(home.put(X))) == str(expected.report(X))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_gaps(home, missing):
    X = planted(200, 8)
    X[::9, 2] = np.nan
    found = OnHost(PCA(2, missing=missing), home).fit_transform(X)
    assert_allclose(found, PCA(2, missing=missing).fit_transform(X), atol=1e-7)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, KernelPCA])
@pytest.mark.parametrize(("bad", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_cell_is_named(home, kind, bad, name):
    X = planted(400, 5)
    fitted = kind(2).fit(home.put(X))
    X[301, 3] = bad
    for method in (fitted.fit, fitted.transform, getattr(fitted, "partial_fit", fitted.fit)):
        with pytest.raises(ValueError, match=f"{name}.* at row 301, column 3"):
            method(home.put(X))


@pytest.mark.parametrize(
    "options", [{}, {"half_life": 90}, {"max_rank": 9}, {"max_rank": 9, "scale": True}]
)
def test_streams(home, options):
    X = planted(700, 130) + 1e6
    expected, found = IncrementalPCA(3, **options), IncrementalPCA(3, **options)
    for rows in np.split(X, [1, 2, 40, 300, 697, 698, 699]):
        expected.partial_fit(rows).transform(rows)
        found.partial_fit(home.put(rows)).transform(home.put(rows))
    expected.merge(IncrementalPCA(3, **options).fit(X[:200]))
    found.merge(IncrementalPCA(3, **options).fit(home.put(X[:200])))
    found = OnHost(found, home)
    assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-9)
    assert_allclose(found.components_, expected.components_, atol=1e-6)
    assert_allclose(found.var_, expected.var_, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        *({"kernel": name} for name in ("linear", "rbf", "poly", "sigmoid", "cosine", "laplacian")),
        {"kernel": "rbf", "gamma": "median", "scale": True, "eigen_solver": "krylov"},
        {"kernel": "rbf", "gamma": 1e3},
        {"kernel": "rbf", "n_landmarks": 60, "fit_inverse_transform": True},
        {"kernel": "poly", "n_landmarks": 300},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_kernels(home, options, dtype):
    X = (planted(900, 7) + 0.3).astype(dtype)
    if options.get("gamma") == 1e3:  # tight clusters, between which distances cancel
        X = X / 50 + np.repeat([0, 3, 7, 20], [400, 250, 150, 100])[:, None].astype(dtype)
    expected, found = KernelPCA(3, **options), OnHost(KernelPCA(3, **options), home)
    scores, tolerance = expected.fit_transform(X), 1e-4 if dtype == "f4" else 1e-6
    assert_allclose(found.fit_transform(X), scores, atol=tolerance)
    assert_allclose(found.transform(X[:50]), scores[:50], atol=tolerance)
    assert_allclose(found.eigenvalues_, expected.eigenvalues_, rtol=tolerance / 100)
    assert_allclose(
        found.inverse_transform(scores[:9]), expected.inverse_transform(scores[:9]), atol=1e-3
    )


def test_a_precomputed_kernel(home):
    X = planted(200, 7)
    found = OnHost(KernelPCA(3, kernel="precomputed").fit(home.put(X @ X.T)), home)
    assert_allclose(abs(found.transform(X @ X.T)), abs(PCA(3).fit_transform(X)), atol=1e-7)


def test_landmarks_in_batches(home):
    X = planted(3000, 6)
    expected, found = (KernelPCA(3, kernel="rbf", n_landmarks=20) for _ in range(2))
    for rows in np.split(X, [5, 1200, 1300, 2900]):
        expected.partial_fit(rows)
        found.partial_fit(home.put(rows))
    assert_allclose(OnHost(found, home).transform(X), expected.transform(X), atol=1e-7)


@pytest.mark.parametrize(
    "estimator",
    [PCA(3), IncrementalPCA(3), IncrementalPCA(3, max_rank=5), KernelPCA(3, kernel="rbf")],
    ids=str,
)
def test_the_model_file_is_the_ordinary_one(home, estimator, tmp_path):
    X = planted(100, 9)
    fitted = copy.deepcopy(estimator).fit(home.put(X))
    fitted.save(tmp_path / "model.npz")
    loaded = eigenspace.load(tmp_path / "model.npz")
    assert type(loaded.explained_variance_) is np.ndarray
    assert_allclose(loaded.transform(X), OnHost(fitted, home).transform(X), atol=1e-9)
    assert_allclose(OnHost(loaded, home).transform(X), loaded.transform(X), atol=1e-9)


def test_a_checkpoint_goes_on_wherever_the_rows_are(home):
    X = planted(200, 9)
    resumed = pickle.loads(pickle.dumps(IncrementalPCA().partial_fit(X[:90])))
    assert_contract(OnHost(resumed.partial_fit(home.put(X[90:])), home), X)


def test_the_callers_array_and_the_model_stay_as_they_were(home):
    X = planted(100, 9) + 4
    given = home.put(X)
    for estimator in (PCA(3), IncrementalPCA(3), KernelPCA(3, kernel="rbf", scale=True)):
        before = home.get(estimator.fit_transform(given)).copy()
        estimator.explained_variance_[...] = 0
        with nullcontext() if type(estimator) is KernelPCA else pytest.warns(match="unchanged"):
            assert home.get(estimator.explained_variance_).all()
        assert_allclose(home.get(estimator.transform(given)), before, atol=1e-7)
    assert (home.get(given) == X).all()


def test_arrays_that_cannot_be_written_are_read_by_numpy(monkeypatch):
    """As those of JAX, which by default has no float64 either."""
    X = planted(50, 4)

    class Array:
        def __array_namespace__(self, api_version=None):
            raise AssertionError("no work can be done in this library")

        def __array__(self, dtype=None, copy=None):
            return X

    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(Array=Array, float0=None))
    assert_contract(PCA().fit(Array()), X)
