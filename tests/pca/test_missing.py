import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.stats
from command import facts, refusal, run
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, every_solver, planted
from sklearn.utils.estimator_checks import check_estimator

from eigenspace import PCA, load, read
from eigenspace.backend import tuning
from eigenspace.sources import missing as gaps
from eigenspace.sources import scratch

NOISE = 0.1


def low_rank(n, d, rank, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d))
    return signal + rng.normal(size=d) + NOISE * rng.standard_normal((n, d))


def punched(X, share, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def error_in_gaps(filled, X, holed):
    return np.sqrt(np.mean((filled - X)[np.isnan(holed)] ** 2))


@every_solver
@pytest.mark.parametrize("copied", [True, False])
@pytest.mark.parametrize("form", [np.asarray, pl.DataFrame, scipy.sparse.csr_array])
def test_drop_fits_the_complete_rows(solver, form, copied, monkeypatch):
    monkeypatch.setattr(gaps, "_MOST_COPIED", 1 << 22 if copied else 0)
    holed, weights = punched(planted(80, 10), 0.02), np.arange(80) % 3 + 1
    whole = ~np.isnan(holed).any(axis=1)
    pca = PCA(3, missing="drop", svd_solver=solver)
    scores = pca.fit_transform(form(holed), sample_weight=weights)
    assert_contract(pca, holed[whole], weights[whole])
    assert_allclose(scores[whole], (holed[whole] - pca.mean_) @ pca.components_.T, atol=1e-12)
    for result in (scores, pca.inverse_transform(scores), pca.reconstruction_error(form(holed))):
        assert_array_equal(np.isnan(result).reshape(80, -1).all(axis=1), ~whole)


@pytest.mark.parametrize("streamed", [False, True])
def test_drop_names_the_columns_and_stops_past_half(tmp_path, streamed, monkeypatch):
    monkeypatch.setattr(tuning, "SMALL_CELLS", 100 if streamed else 1 << 22)
    frame = pd.DataFrame(planted(30_000, 3), columns=list("abc"))
    frame.loc[:14_989, "b"] = frame.loc[29_990:, "c"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False, na_rep="NA")
    pca = PCA(missing="drop").fit(read(tmp_path / "t.csv"))
    assert_contract(pca, frame.dropna().to_numpy())
    assert (
        "15,000 of 30,000 rows have missing values, in 'b' (14,990), 'c' (10)"
        in pca.diagnostics_.missing
    )
    # A long file is guessed to have nothing in 'b', until its first pass ends.
    assert ("line 29992, column 'c'" if streamed else "t.csv, line 2, column 'b'") in refusal(
        "fit", tmp_path / "t.csv", "--missing", "error"
    )
    frame.loc[20_000, "a"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    message = refusal("fit", tmp_path / "t.csv")
    assert "over half" in message
    assert "--missing impute" in message


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_infinity_is_no_gap(missing):
    X = planted(20, 3)
    X[4, 0], X[4, 2] = np.nan, np.inf
    with pytest.raises(ValueError, match="infinity at row 4, column 2"):
        PCA(missing=missing).fit(X)


@pytest.mark.parametrize(
    ("n", "d", "rank", "k"),
    [(500, 30, 4, 4), (500, 30, 4, 8), (500, 30, 4, None), (500, 30, 4, 0.999), (60, 400, 5, 5)],
)
@pytest.mark.parametrize("scale", [False, True])
def test_impute_recovers_a_planted_table(n, d, rank, k, scale):
    X = low_rank(n, d, rank)
    holed = punched(X, 0.2)
    pca = PCA(k, scale=scale, missing="impute").fit(holed)
    filled = pca.complete(holed)
    assert error_in_gaps(filled, X, holed) < 1.5 * NOISE
    assert_array_equal(filled[~np.isnan(holed)], X[~np.isnan(holed)])
    whole = PCA(rank, scale=scale).fit(X)
    assert_allclose(pca.explained_variance_[:rank], whole.explained_variance_, rtol=0.02)
    assert "still moving" not in pca.diagnostics_.missing


def test_impute_reaches_the_fixed_point_of_the_plain_iteration():
    holed = punched(low_rank(100, 12, 3) + np.random.default_rng(2).normal(size=(100, 12)), 0.2)
    missing, X = np.isnan(holed), np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    for _ in range(500):
        left, singular, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
        noise = np.sum(singular[3:] ** 2) / (96 * 9 - missing.sum())
        shrunken = singular[:3] - 96 * noise / singular[:3]
        X = np.where(missing, X.mean(axis=0) + left[:, :3] * shrunken @ right[:3], X)
    pca = PCA(3, missing="impute").fit(holed)
    assert_allclose(pca.explained_variance_, singular[:3] ** 2 / 99, rtol=1e-3)
    assert_allclose(abs(pca.components_), abs(right[:3]), atol=1e-3)


@pytest.mark.parametrize(("n", "d"), [(400, 40), (60, 400)])
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_impute_finds_the_planted_rank(n, d, share):
    pca = PCA(missing="impute").fit(punched(low_rank(n, d, 5), share))
    assert "at rank 5 " in pca.diagnostics_.missing


@pytest.mark.parametrize("k", [2, 7])
@pytest.mark.parametrize("scale", [False, True])
def test_new_rows_get_their_gaussian_expectation(k, scale):
    X = low_rank(200, 7, 2) * [1, 10, 100, 1, 1, 0.1, 1]
    pca = PCA(k, scale=scale, whiten=True, missing="impute").fit(X[:180])
    holed, covariance = punched(X[180:], 0.3), pca.get_covariance()
    holed[0] = np.nan
    expected = holed.copy()
    for row in expected:
        m, o = np.isnan(row), ~np.isnan(row)
        pull = np.linalg.solve(covariance[o][:, o], row[o] - pca.mean_[o])
        row[m] = pca.mean_[m] + covariance[m][:, o] @ pull
    assert_allclose(pca.complete(holed), expected, rtol=1e-6, atol=1e-7)
    assert_allclose(pca.transform(holed), pca.transform(expected), atol=1e-5)


def test_impute_minds_offsets_constants_empty_rows_and_weights():
    X = low_rank(120, 10, 2)
    holed, counts = punched(X, 0.1), np.arange(120) % 3
    plain = PCA(2, scale=True, missing="impute").fit(np.repeat(holed, counts, axis=0))
    shifted = np.vstack([holed + 1e7, np.full((1, 10), np.nan)])
    before = shifted.copy()
    weighted = PCA(2, scale=True, missing="impute").fit(shifted, sample_weight=[*counts, 50])
    assert_allclose(weighted.explained_variance_, plain.explained_variance_, rtol=1e-4)
    assert_array_equal(shifted, before)
    constant = np.column_stack([holed, punched(np.full(120, 0.1), 0.3)])
    assert not PCA(2, scale=True, missing="impute").fit(constant).components_[:, -1].any()


def test_impute_without_gaps_is_the_plain_fit():
    X = planted(50, 6).astype(np.float32)
    assert_array_equal(PCA(missing="impute").fit_transform(X), PCA().fit_transform(X))
    assert PCA(2, missing="impute").fit_transform(punched(X, 0.1)).dtype == np.float32


def test_what_cannot_be_imputed():
    X = planted(20, 3)
    X[:, 1] = np.nan
    with pytest.raises(ValueError, match="too few values to impute from in 'column_1', 'col"):
        PCA(missing="impute").fit(np.where(np.eye(20, 10), 1.0, np.nan))
    with pytest.raises(ValueError, match="dense"):
        PCA(missing="impute").fit(scipy.sparse.csr_array(X))
    with pytest.raises(ValueError, match="'missing' parameter"):
        PCA(missing="median").fit(X)


def test_the_command_imputes_as_python_does(tmp_path, monkeypatch):
    holed = punched(low_rank(200, 8, 2), 0.2)
    expected = PCA(2, missing="impute").fit(holed)
    monkeypatch.setattr(scratch, "_MOST_HELD", 100)
    np.save(tmp_path / "t.npy", holed)
    options = ["-k", 2, "--missing", "impute", "-o", tmp_path / "m.npz"]
    found = facts("fit", tmp_path / "t.npy", *options)
    assert_allclose(found["explained_variance"], expected.explained_variance_)
    assert load(tmp_path / "m.npz").missing == "impute"
    run("transform", tmp_path / "m.npz", tmp_path / "t.npy", "-o", tmp_path / "s.npy")
    assert_allclose(np.load(tmp_path / "s.npy"), expected.transform(holed), atol=1e-9)
    assert_array_equal(np.load(tmp_path / "t.npy"), holed)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_scikit_learns_checks(missing):
    check_estimator(PCA(missing=missing))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_measures_of_all_rows_treat_gaps_as_the_fit_did(missing):
    X = np.random.default_rng(0).standard_normal((100, 5)) * [5, 4, 1, 1, 1]
    X[::7, 1] = np.nan
    pca = PCA(2, missing=missing).fit(X)
    rows = pca.complete(X) if missing == "impute" else np.delete(X, np.s_[::7], axis=0)
    squares = np.linalg.eigvalsh(np.cov(rows.T)) ** 2
    assert pca.information_ratio(X) == pytest.approx(
        (squares[-2:].sum() / squares.sum()) ** 0.5, 1e-4
    )
    law = scipy.stats.multivariate_normal(pca.mean_, pca.get_covariance())
    assert pca.score(X) == pytest.approx(law.logpdf(rows).mean())


@pytest.mark.parametrize("k", [3, 20])
def test_sparse_rows_of_a_wide_fit_get_their_gaussian_expectation(k):
    rng = np.random.default_rng(0)
    X = 0.3 * rng.standard_normal((55, 3)) @ rng.standard_normal((3, 2000))
    X += rng.standard_normal(X.shape)
    pca, holed = PCA(k, missing="impute").fit(X[:50]), punched(X[50:], 0.9)
    covariance, expected = pca.get_covariance(), np.empty_like(holed)
    for row, filled in zip(holed, expected, strict=True):
        o = ~np.isnan(row)
        pull = np.linalg.solve(covariance[o][:, o], row[o] - pca.mean_[o])
        filled[:] = pca.mean_ + covariance[:, o] @ pull
    assert_allclose(pca.complete(holed), expected, atol=1e-8)
    sizes = [np.linalg.norm(pca.transform(rows)[:, :3]) for rows in (holed, X[50:])]
    assert sizes[0] / sizes[1] > 0.85
