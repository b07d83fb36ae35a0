"""Columns with few values or none are set aside, and imputed values are no evidence."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from command import facts, refusal, run
from numpy.testing import assert_allclose, assert_array_equal
from reference import every_solver, planted

from eigenspace import PCA, IncrementalPCA, KernelPCA, load, read
from eigenspace.backend import tuning
from eigenspace.sources import missing as gaps

RARE = Path(__file__).parents[1] / "faults" / "rare_columns.csv"
FULL = planted(200, 5) + 3
HOLED = np.where(np.random.default_rng(0).random(FULL.shape) < 0.03, np.nan, FULL)


def with_column(X, value=np.nan):
    return np.insert(X, 2, value, axis=1)


def assert_without_it(model, expected):
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-9)
    assert_allclose(model.components_, with_column(expected.components_, 0), atol=1e-8)
    assert "Set aside, with too few values or none: 'column_" in model.diagnostics_.missing


@every_solver
@pytest.mark.parametrize("copied", [True, False])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
@pytest.mark.parametrize(
    ("missing", "form"),
    [
        ("drop", np.asarray),
        ("drop", pl.DataFrame),
        ("drop", scipy.sparse.csc_array),
        ("impute", np.asarray),
    ],
)
def test_an_empty_column_is_set_aside(solver, copied, options, missing, form, monkeypatch):
    monkeypatch.setattr(gaps, "_MOST_COPIED", 1 << 22 if copied else 0)
    for X in (FULL, HOLED):
        pca = PCA(2, missing=missing, svd_solver=solver, **options).fit(form(with_column(X)))
        assert_without_it(pca, PCA(2, missing=missing, **options).fit(X))


@pytest.mark.parametrize("missing", ["drop", "impute"])
@pytest.mark.parametrize("value", [np.nan, 1e6])
def test_later_rows_are_judged_without_it(tmp_path, missing, value):
    fitted = PCA(2, missing=missing).fit(with_column(HOLED))
    expected, rows = PCA(2, missing=missing).fit(HOLED), with_column(HOLED, value)
    fitted.save(tmp_path / "model.npz")
    for pca in (fitted, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted))):
        for method in (
            "transform",
            "t2",
            "spe",
            "score_samples",
            "alarms",
            "reconstruction_error",
            "information_ratio",
        ):
            assert_allclose(getattr(pca, method)(rows), getattr(expected, method)(HOLED), atol=1e-9)
    assert_allclose(fitted.complete(rows), with_column(expected.complete(HOLED), value))
    assert_allclose(fitted.limits(normal=rows)[:2], expected.limits(normal=HOLED)[:2])
    assert "Set aside" in (text := str(fitted.report(rows)))
    assert "Constant" not in text


def test_a_column_of_the_null_type():
    table = pl.DataFrame(with_column(FULL)).with_columns(column_2=None)
    for rows in (table, table.to_arrow()):
        assert_without_it(PCA(2, missing="drop").fit(rows), PCA(2).fit(FULL))


def test_where_it_is_an_error():
    with pytest.raises(ValueError, match=r"NaN.* row 0, column 2"):
        PCA().fit(with_column(FULL))
    with pytest.raises(ValueError, match=r"no value in 'column_3'. Leave out"):
        KernelPCA(missing="drop").fit(with_column(FULL))
    with pytest.raises(ValueError, match="Every value is missing"):
        PCA(missing="drop").fit(FULL * np.nan)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("max_rank", [None, 6])
@pytest.mark.parametrize("size", [1, 7, 200])
def test_a_stream_gives_the_batch_result(late, max_rank, size):
    X = with_column(HOLED)
    if late:
        X[40:, 2] = np.sin(np.arange(160))
    expected = PCA(2, missing="drop").fit(X)
    for cut in (0, 20, 100):
        parts = [IncrementalPCA(2, missing="drop", max_rank=max_rank) for _ in range(2)]
        for online, rows in zip(parts, np.split(X, [cut]), strict=True):
            for start in range(0, len(rows), size):
                online.partial_fit(rows[start : start + size])
        merged = parts[size % 2].merge(parts[1 - size % 2])
        assert_allclose(merged.transform(X), expected.transform(X), atol=1e-9)
        assert merged.n_samples_seen_ + merged._stream.n_incomplete == len(X)


@pytest.mark.parametrize("late", [False, True])
def test_a_file_that_is_streamed(tmp_path, monkeypatch, late):
    monkeypatch.setattr(tuning, "SMALL_CELLS", 100)
    X, paths = with_column(HOLED), [tmp_path / f"{i}.npy" for i in range(4)]
    if late:
        X[50:, 2] = np.sin(np.arange(150))
    for path, rows in zip(paths, np.split(X, 4), strict=True):
        np.save(path, rows)
    found, expected = (PCA(2, missing="drop").fit(rows) for rows in (read(*paths), X))
    assert_allclose(found.transform(X), expected.transform(X), atol=1e-9)
    assert found.diagnostics_.missing == expected.diagnostics_.missing


@pytest.mark.parametrize("first", ["fit", "update"])
def test_the_commands(tmp_path, first):
    model, empty, filled = (tmp_path / name for name in ("model.npz", "empty.npy", "filled.npy"))
    np.save(empty, with_column(FULL))
    np.save(filled, with_column(FULL, np.arange(200)))
    run(*(("fit", empty, "-o", model) if first == "fit" else ("update", model, empty)), "-k", 2)
    run("transform", model, empty, "-o", tmp_path / "scores.npy")
    assert_allclose(np.load(tmp_path / "scores.npy"), PCA(2).fit_transform(FULL), atol=1e-9)
    assert "incomplete" not in run("monitor", model, empty).stdout
    run("update", model, empty, "--again")
    run("update", model, filled)  # which must not cost the model its earlier rows
    assert_without_it(load(model), PCA(2).fit(np.tile(FULL, (3, 1))))


def test_rare_columns():
    assert "--missing impute" in refusal("fit", RARE, "--scale")
    found, table = facts("fit", RARE, "--scale", "--missing", "impute"), pd.read_csv(RARE)
    expected = PCA(scale=True).fit(table.filter(like="main")).explained_variance_
    assert_allclose(found["explained_variance"], [*expected, 0, 0, 0, 0], atol=1e-12)
    assert "'rare1', 'rare2', 'rare3', 'rare4'" in found["diagnostics"]["missing"]
    report = PCA(scale=True, missing="impute").fit(table).report(table)
    assert_array_equal(report.tables.correlations.values[6:], 0)


def test_imputed_values_make_no_correlation(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 1)) * np.repeat([2, 0, 1], [6, 1, 1])
    X += rng.standard_normal(X.shape)
    X[150:, 6:] = np.nan
    PCA(1, missing="impute").fit(X).save(tmp_path / "model.npz")
    pca = load(tmp_path / "model.npz")
    observed = np.corrcoef(pca.transform(X[:150]).T, X[:150, 6:].T)[0, 1:]
    assert_allclose(pca.report().tables.correlations.values[6:, 0], observed, atol=0.01)
    assert abs(observed[0]) < 0.15
    assert observed[1] > 0.6


def test_imputed_values_make_no_component():
    rng, found = np.random.default_rng(0), 0
    for _ in range(20):
        X = np.where(rng.random((100, 10)) < 0.4, np.nan, rng.standard_normal((100, 10)))
        found += not PCA(2, scale=True, missing="impute").fit(X).how_many().only_noise
    assert found <= 3
    with pytest.warns(UserWarning, match="no component"):
        PCA("parallel", scale=True, missing="impute").fit(X)
    X += 2 * np.repeat(rng.standard_normal((100, 2)), 5, axis=1)
    assert PCA("parallel", missing="impute").fit(X).n_components_ == 2
