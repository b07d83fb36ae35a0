"""Every route, crossed with planted spectra, offsets and types, against the reference."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import (
    SOLVERS,
    SPECTRA,
    assert_contract,
    every_solver,
    exact_variances,
    planted,
    reference,
)

from eigenspace import PCA

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(
    ("dtype", "offset"),
    [("f8", 0), ("f8", 3), ("f8", 1.7e9), ("f4", 0), ("f4", 1000), ("f2", 1)],
)
@pytest.mark.parametrize(("n", "d", "k"), [(400, 260, 14), (150, 700, 14), (300, 20, None)])
def test_planted_spectra(solver, spectrum, dtype, offset, n, d, k):
    X = (planted(n, d, spectrum) + offset).astype(dtype)
    model = PCA(k, svd_solver=solver).fit(X)
    assert_contract(model, X)


@seeded
@given(st.data())
def test_any_options(data):
    draw = data.draw
    n, d = draw(st.integers(3, 330)), draw(st.integers(1, 220))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    X = planted(n, d, draw(st.sampled_from(list(SPECTRA))), rng)
    X = X + draw(st.sampled_from([0, 0.1, 50, 1e6])) * rng.standard_normal(d)
    dtype = draw(st.sampled_from(["f8", "f4", "i4"]))
    X = np.asarray(X * (30 if dtype == "i4" else 1), dtype, order=draw(st.sampled_from("CF")))
    X[0] += 1
    weights = rng.integers(1, 4, n) * rng.random(n) + 0.5 if draw(st.booleans()) else None
    options = {
        "center": draw(st.booleans()),
        "scale": draw(st.booleans()),
        "ddof": draw(st.integers(0, 1)),
    }
    k = draw(st.integers(1, min(n, d, 12)) | st.none())
    given_as = draw(st.sampled_from([np.asarray, scipy.sparse.csr_array]))
    model = PCA(k, svd_solver=draw(st.sampled_from(SOLVERS)), **options)
    assert_contract(model.fit(given_as(X), sample_weight=weights), X, weights, **options)


@every_solver
@pytest.mark.parametrize("unit", [1e7, 1e10, 1e16, 1e50])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 8, 8), (10, 300, 9), (300, 9, 3), (12, 200, 3)])
def test_units_cost_no_accuracy(solver, unit, n, d, k):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
    X[:, 2] = (X[:, 2] + 170) * unit
    X[:, 5] *= np.sqrt(unit)
    X[:, 6] *= 1e-4
    exact = exact_variances(X)
    model = PCA(k, svd_solver=solver).fit(X)
    np.testing.assert_allclose(model.explained_variance_, exact[:k], rtol=1e-9)
    if unit <= 1e10 and k == 3:
        assert model.noise_variance_ == pytest.approx(exact[k:].sum() / (d - k), rel=1e-6)


@every_solver
def test_a_timestamp_beside_many_columns(solver):
    rng = np.random.default_rng(2)
    X = planted(900, 400, seed=rng)
    times = 1.7e18 + 3e16 * rng.random(900)
    # So strong a column leaves, to all digits, the covariance of the rest given that column.
    t = (times - times[0]) - (times - times[0]).mean()
    expected = reference(X - np.outer(t, t @ X / (t @ t)))[0]
    model = PCA(6, svd_solver=solver).fit(np.insert(X, 7, times, axis=1))
    np.testing.assert_allclose(model.explained_variance_, [t @ t / 899, *expected[:5]], rtol=1e-9)


@every_solver
@pytest.mark.parametrize("copies", [5, 9, 40])
def test_no_copy_of_a_repeated_eigenvalue_is_missed(solver, copies):
    widths = np.concatenate([[5.0], np.full(copies, 3.0), np.linspace(2, 0.1, 500)])
    X = scipy.sparse.vstack([scipy.sparse.diags_array(sign * widths) for sign in (1, -1)])
    model = PCA(copies + 3, svd_solver=solver, ddof=0).fit(X)
    expected = widths[: copies + 3] ** 2 / len(widths)
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("spectrum", ["decaying", "rank-deficient"])
@pytest.mark.parametrize(("n", "d"), [(200, 30), (20, 300)])
def test_routes_give_one_model_with_its_signs_and_null_directions(solver, spectrum, n, d):
    X = planted(n, d, spectrum) + 5
    expected, found = PCA().fit(X), PCA(svd_solver=solver).fit(X[::-1])
    np.testing.assert_allclose(found.components_, expected.components_, atol=1e-7)
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-9)


@pytest.mark.parametrize("spectrum", ["decaying", "graded"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    ("solver", "n", "d"),
    [(solver, 4000, 300) for solver in ("covariance_eigh", "full", "krylov")]
    + [(solver, 200, 6000) for solver in ("dual", "full", "krylov")],
)
def test_data_large_enough_for_threads(solver, spectrum, dtype, n, d):
    X = (planted(n, d, spectrum) + 7).astype(dtype)
    weights = np.random.default_rng(0).integers(0, 3, n)
    model = PCA(10, svd_solver=solver).fit(X, sample_weight=weights)
    assert_contract(model, X, weights)
    again = PCA(10, svd_solver=solver).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(again.components_, model.components_)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_direction_that_a_sample_of_the_rows_misses(dtype, weighted):
    X = np.pad(planted(20_000, 200), [(0, 2), (0, 1)])
    X[-2:, -1] = [101, -101]  # just over the first variance, and orthogonal to all other rows
    weights = (np.arange(len(X)) % 17 > 0) * 1.0 if weighted else None
    model = PCA(2, svd_solver="krylov").fit(X.astype(dtype), sample_weight=weights)
    assert_contract(model, X.astype(dtype), weights)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_krylov_on_long_rows_of_any_length(dtype):
    rng = np.random.default_rng(5)
    X = rng.standard_normal((1700, 40)) / np.arange(1, 41) @ rng.standard_normal((40, 3001))
    pca = PCA(4, svd_solver="krylov").fit((X + 2).astype(dtype))
    expected = np.linalg.eigvalsh(np.cov(X @ np.linalg.qr(X[:40].T)[0], rowvar=False))[::-1]
    np.testing.assert_allclose(
        pca.explained_variance_, expected[:4], rtol=1e-9 if dtype == "f8" else 1e-4
    )


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i8", "?"])
def test_integers_stay_exact(dtype):
    rng = np.random.default_rng(3)
    X = rng.integers(0, 2 if dtype == "?" else 100, (30_000, 12)).astype(dtype)
    if dtype != "?":
        X[777, 3] = min(np.iinfo(dtype).max, 2**40 + 1)  # far from what a sample shows
    assert_contract(PCA().fit(X), X)


def test_large_integers_after_a_small_first_row():
    X = np.random.default_rng(3).integers(0, 50, (200_000, 3)) + np.array([0, 10**9 + 1, 0])
    X[0] = 0
    assert_contract(PCA(scale=True).fit(X), X, scale=True)


@pytest.mark.parametrize("stray", [7, 0.5 + 2**-30, 1e-12, 1e9 + 1])
def test_whole_numbers_in_float64(stray):
    X = np.rint(planted(6000, 300) * 200)
    X[:, 4] = 0
    X[4001, 4] = stray
    assert_contract(PCA(scale=True).fit(X), X, scale=True)


@pytest.mark.parametrize("values", ["sorted", "two-valued", "outlier"])
def test_float32_rounding_that_does_not_average_out(values):
    rng = np.random.default_rng(4)
    X = 0.1 * (rng.random((200_000, 6)) < np.linspace(0.05, 0.9, 6))
    if values == "sorted":
        X = np.sort(X, axis=0)
    elif values == "outlier":
        X[0] = 1e3
    X = X.astype("f4")
    assert_contract(PCA().fit(X), X)


@every_solver
@pytest.mark.parametrize(
    ("dtype", "size"), [("f8", 1e-150), ("f8", 1e150), ("f4", 1e-30), ("f4", 1e25)]
)
def test_extreme_magnitudes(solver, dtype, size):
    X = planted(400, 200) + 1
    model = PCA(3, svd_solver=solver, whiten=True).fit((X * size).astype(dtype))
    expected = PCA(3, whiten=True).fit(X)
    ratios = expected.explained_variance_ratio_
    np.testing.assert_allclose(model.explained_variance_ratio_, ratios, rtol=1e-4)
    scores = model.transform((X * size).astype(dtype))
    np.testing.assert_allclose(scores, expected.transform(X), atol=1e-3)


@every_solver
@pytest.mark.parametrize("spectrum", ["decaying", "graded"])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_float32_scores_are_within_a_thousandth_of_their_deviation(solver, spectrum, offset):
    X = (planted(600, 40, spectrum) + offset).astype("f4")
    model = PCA(8, svd_solver=solver)
    scores = model.fit_transform(X)
    values, directions = reference(X)
    expected = (X.astype("f8") - X.mean(axis=0, dtype="f8")) @ directions[:8].T
    expected *= np.sign((expected * scores).sum(axis=0))
    assert scores.dtype == np.float32
    assert (np.abs(scores - expected).max(axis=0) < 1e-3 * np.sqrt(values[:8])).all()


def test_only_the_weak_part_is_refined():
    X = planted(3000, 50)
    assert "second pass" not in PCA().fit(X).diagnostics_.reason
    X[:, 0] = X[:, 1] + 3e-5 * X[:, 0]
    model = PCA().fit(X)
    assert "second pass resolved 1 weak" in model.diagnostics_.reason
    assert_contract(model, X)


@every_solver
@pytest.mark.parametrize("seed", range(12))
def test_rows_without_weight_beside_a_timestamp(solver, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((100, 200)), 2 * (rng.random(100) < 0.5)
    X[:, 0] = 1.7e9 + 1e7 * np.random.default_rng(100).random(100)
    found = PCA(12, svd_solver=solver).fit(X, sample_weight=weights).explained_variance_
    np.testing.assert_allclose(found, reference(X, weights)[0][:12], rtol=1e-9)


@every_solver
def test_data_from_a_common_seed_is_no_special_case(solver):
    X = np.tile(np.random.default_rng(0).standard_normal((20, 50)), (2, 1))
    assert_contract(PCA(svd_solver=solver).fit(X), X)
    directions = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 400)).T)[0].T
    widths = np.diag(np.select([np.arange(400) < 8, np.arange(400) == 100], [1, 1.3], 0.3))
    widths[:8, :8] *= np.linspace(1, 0.6, 8)
    X = np.vstack([widths, -widths]) @ directions
    assert_contract(PCA(2, svd_solver=solver).fit(X), X)


@every_solver
@pytest.mark.parametrize(("dtype", "center"), [("f4", True), ("f8", False)])
def test_a_tiny_noise_variance(solver, dtype, center):
    rng = np.random.default_rng(1)
    signal = np.outer(rng.standard_normal(700), rng.standard_normal(260)) if center else 0.3
    X = (signal + 3e-4 * rng.standard_normal((700, 260))).astype(dtype)
    model = PCA(1, svd_solver=solver, center=center).fit(X)
    assert model.noise_variance_ == pytest.approx(reference(X, center=center)[0][1:].mean(), 1e-3)


def test_float32_scores_of_an_outlier():
    X = np.random.default_rng(0).standard_normal((400_000, 6), dtype="f4")
    X[5] = [6e4, -4e4, 2e4, 3e4, 1e4, 5e4]
    model = PCA().fit(X)
    errors = model.transform(X)[5] - model.transform(X.astype("f8"))[5]
    assert np.abs(errors[1:]).max() < 1e-4


@every_solver
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_weights_of_very_different_sizes(solver, center, seed):
    rng = np.random.default_rng(seed)
    X, weights = planted(12, 30, "graded", rng) + 1000, 10 ** rng.uniform(-8, 8, 12)
    options = {"center": center, "scale": True, "ddof": 0}
    model = PCA(12, svd_solver=solver, **options).fit(X, sample_weight=weights)
    assert_contract(model, X, weights, **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["coarse", "flags", "two levels and jitter", "one spike"])
def test_float32_values_that_all_round_the_same_way(kind, seed):
    rng = np.random.default_rng(seed)
    common, own = rng.standard_normal((8000, 1)), rng.standard_normal((8000, 20))
    X = {
        "coarse": (common + 0.115 * own + 90).astype("f2"),
        "flags": (common + 0.02 * own > 0.4) * 0.3,
        "two levels and jitter": np.sign(common + 0.02 * own) * 1.7 + 1e-6 * own,
        "one spike": own + 800 * (np.arange(8000) == 5)[:, None],
    }[kind].astype("f4")
    assert_contract(PCA().fit(X), X)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("value", [0.37, 1.1, 1.83, 2.6])
def test_float32_flags_that_are_mostly_set(form, value):
    X = ((np.random.default_rng(0).random((16_000, 2)) < 0.68) * value).astype("f4")
    pca = PCA().fit(form(X))
    assert_contract(pca, X)
    np.testing.assert_allclose(pca.mean_, X.mean(axis=0, dtype=float), rtol=1e-5)
