"""Preprocessing in the model, against the same steps written out in NumPy."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from command import refusal, run
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract
from scipy.sparse import csc_array, csr_array

from eigenspace import PCA, IncrementalPCA, load, read

BY_HAND = {
    "total": lambda X: X / X.sum(axis=1, keepdims=True) * 1e4,
    "log1p": np.log1p,
    "log": np.log,
    "l2": lambda X: X / np.linalg.norm(X, axis=1, keepdims=True),
    "snv": lambda X: (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, ddof=1, keepdims=True),
    "clr": lambda X: np.log(X) - np.log(X).mean(axis=1, keepdims=True),
}
SCANPY = {"preprocess": ["total", "log1p"], "scale": True, "clip": 2}
SOLVERS = ["covariance", "dual", "krylov", "svd"]


def counts(n=300, d=40):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 1, (n, 3)) @ rng.gamma(0.5, 0.6, (3, d))
    rates[:, 0] += 50  # a column whose bounds exclude zero
    X = rng.poisson(rates).astype(float)
    X[5, :2] = 0, 1
    return X


def as_scanpy(X):
    Y = np.log1p(BY_HAND["total"](X))
    return np.clip((Y - Y.mean(axis=0)) / Y.std(axis=0, ddof=1), -2, 2)


def assert_is_plain_pca(pca, scores, Z):
    assert_contract(plain := PCA(pca.n_components_).fit(Z), Z)
    assert_allclose(pca.explained_variance_, plain.explained_variance_, rtol=1e-9)
    assert_allclose(scores, plain.transform(Z), atol=1e-6 * np.abs(Z).max())


@pytest.mark.parametrize("step", BY_HAND)
def test_each_step(step):
    X = counts() + 1
    before, pca = X.copy(), PCA(3, preprocess=[step])
    assert_is_plain_pca(pca, pca.fit_transform(X), BY_HAND[step](X))
    assert_allclose(pca.transform(X[:1]), pca.transform(X)[:1], atol=1e-9)
    assert_array_equal(X, before)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", [np.array, csr_array, csc_array, pd.DataFrame, np.int16])
def test_counts_as_scanpy_treats_them(solver, form):
    X, pca = counts(), PCA(3, svd_solver=solver, **SCANPY)
    assert_is_plain_pca(pca, pca.fit_transform(form(X)), as_scanpy(X))


@pytest.mark.parametrize("solver", SOLVERS)
def test_large_rows_are_preprocessed_as_they_are_read(monkeypatch, solver):
    monkeypatch.setattr("eigenspace.sources.matrix.COPY_CELLS", 1000)
    monkeypatch.setattr("eigenspace.sources.matrix.TILE_CELLS", 1000)
    X, pca = counts(), PCA(3, svd_solver=solver, **SCANPY)
    assert_is_plain_pca(pca, pca.fit_transform(X), as_scanpy(X))


def test_repeated_sparse_entries_are_summed_first():
    X = csr_array(counts())
    halves = csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)
    pca = PCA(3, preprocess="log1p")
    assert_is_plain_pca(pca, pca.fit_transform(halves), np.log1p(X.toarray()))
    assert halves.nnz == 2 * X.nnz


@pytest.mark.parametrize("step", ["total", "l2", "snv"])
def test_a_row_without_length_stays_zero(step):
    X = counts()
    X[3] = 0.1 if step == "snv" else 0
    pca = PCA(3, preprocess=step, center=False).fit(X)
    assert_array_equal(pca.transform(X)[3], 0)


@pytest.mark.parametrize("form", [np.array, csr_array])
def test_genotypes(form):
    rng = np.random.default_rng(0)
    G = rng.binomial(2, rng.uniform(0.1, 0.9, (2, 200)).repeat(30, axis=0)).astype(float)
    G[rng.random(G.shape) < 0.05] = np.nan
    p = np.nanmean(G, axis=0) / 2
    pca = PCA(3, scale="binomial", missing="mean")
    Z = np.nan_to_num((G - 2 * p) / np.sqrt(2 * p * (1 - p)))
    assert_is_plain_pca(pca, pca.fit_transform(form(G)), Z)


def test_the_mean_of_a_constant_or_empty_column_adds_no_variance():
    X = counts(d=5)
    X[:, 3], X[:, 4], X[::7, 3] = 0.1, np.nan, np.nan
    pca = PCA(3, scale=True, missing="mean").fit(X)
    assert_allclose(pca.explained_variance_.sum(), 3)


def test_weights_count_as_repeated_rows():
    X, weights = counts(), np.resize([1, 0, 3], 300)
    X[::9, 2] = np.nan
    weighted = PCA(3, missing="mean", **SCANPY).fit(X, sample_weight=weights)
    repeated = PCA(3, missing="mean", **SCANPY).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-9)


def test_dropped_rows_do_not_shape_the_bounds():
    X = counts()
    X[::9, 2] = np.nan
    scores = (pca := PCA(3, missing="drop", **SCANPY)).fit_transform(X)
    complete = ~np.isnan(X).any(axis=1)
    assert_is_plain_pca(pca, scores[complete], as_scanpy(X[complete]))
    assert np.isnan(scores[~complete]).all()


def test_scales_and_feature_weights():
    X, numbers = counts(), np.linspace(0.5, 3, 40)
    stds = X.std(axis=0, ddof=1)
    for options, Z in [
        ({"scale": "pareto"}, X / np.sqrt(stds)),
        ({"scale": numbers}, X / numbers),
        ({"feature_weight": numbers}, X * np.sqrt(numbers)),
        ({"scale": True, "feature_weight": numbers}, X / stds * np.sqrt(numbers)),
        (SCANPY | {"feature_weight": numbers}, as_scanpy(X) * np.sqrt(numbers)),
    ]:
        pca = PCA(3, **options)
        assert_is_plain_pca(pca, pca.fit_transform(X), Z)


def test_inverse_transform_undoes_what_can_be_undone():
    X = counts(d=8)
    for steps, expected in [(["log1p"], X), (["total", "log1p"], BY_HAND["total"](X))]:
        pca = PCA(preprocess=steps, scale="pareto")
        assert_allclose(pca.inverse_transform(pca.fit_transform(X)), expected, atol=1e-7)


def test_every_method_sees_preprocessed_rows():
    X = counts()
    pca = PCA(3, preprocess=["total", "log1p"]).fit(X)
    plain = PCA(3).fit(Z := np.log1p(BY_HAND["total"](X)))
    for method in ("t2", "spe", "shares", "alarms", "information_ratio"):
        assert_allclose(getattr(pca, method)(X), getattr(plain, method)(Z), rtol=1e-6, atol=1e-9)
    assert_allclose(pca.limits(normal=X[:200])[:2], plain.limits(normal=Z[:200])[:2], rtol=1e-6)
    assert "after preprocessing: total, log1p." in " ".join(str(pca.report(X)).split())
    with pytest.raises(ValueError, match="changes observed values"):
        pca.complete(X)


def test_monitoring_sees_what_clipping_filling_and_domains_would_hide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = counts(d=8)
    new = np.tile(np.median(X, axis=0), (4, 1))
    new[0, 2], new[1, 3], new[2, 4] = 1e9, np.nan, -5
    pca = PCA(2, preprocess="log1p", scale=True, clip=3, missing="mean").fit(X)
    assert pca.alarms(new[[0, 1, 3]]).tolist() == [True, True, False]
    pca.save("model.npz")
    np.save("new.npy", new)
    table = pd.read_csv(io.StringIO(run("monitor", "model.npz", "new.npy").stdout))
    assert table["verdict"].tolist() == ["alarm", "incomplete", "alarm", "normal"]


def test_the_policy_for_new_rows_can_change():
    X = counts(d=8)
    X[::9, 2], X[:, 7] = np.nan, np.nan
    pca = PCA(2, missing="mean").fit(X)
    filled = np.where(np.isnan(X), pca.mean_, X)
    assert pca.information_ratio(X) == pytest.approx(PCA(2).fit(filled).information_ratio(filled))
    filled[:, 7] = 50
    assert_allclose(pca.spe(filled), pca.spe(X))
    assert np.isnan(pca.set_params(missing="drop").transform(X)[::9]).all()


def test_an_imputing_stream_applies_its_steps_once():
    X = counts(d=8)
    X[::9, 2] = np.nan
    online = IncrementalPCA(2, preprocess="log1p", missing="impute").fit(X)
    assert_allclose(online.transform(X), PCA(2, missing="impute").fit_transform(np.log1p(X)))


def test_a_code_among_genotypes_and_weights_in_another_order_are_refused():
    G = np.random.default_rng(0).binomial(2, 0.4, (200, 3))
    G[::50, 1] = 9
    with pytest.raises(ValueError, match=r"column 1 .* has others"):
        PCA(scale="binomial").fit(G)
    weights = pd.Series([1, 2, 3], index=list("cba"))
    with pytest.raises(ValueError, match="in another order"):
        PCA(feature_weight=weights).fit(pd.DataFrame(G, columns=list("abc")))


def test_it_is_saved_and_pickled(tmp_path):
    X = counts()
    X[::9, 2] = np.nan
    pca = PCA(3, missing="mean", feature_weight=np.arange(1, 41), **SCANPY).fit(X)
    pca.save(tmp_path / "model.npz")
    for other in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(pca))):
        assert_allclose(other.transform(X), pca.transform(X), atol=1e-10)
        assert_allclose(other.fit_transform(X), pca.transform(X), atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"max_rank": 40}])
def test_streams(options, tmp_path):
    X = counts()
    first, second = (IncrementalPCA(3, preprocess=["total", "log1p"], **options) for _ in "ab")
    first.fit(X[:100]).partial_fit(X[100:150]).save(tmp_path / "model.npz")
    online = load(tmp_path / "model.npz").merge(second.partial_fit(X[150:]))
    assert_is_plain_pca(online, online.transform(X), np.log1p(BY_HAND["total"](X)))
    with pytest.raises(ValueError, match="one has preprocess="):
        online.merge(IncrementalPCA(3, **options).fit(X))
    with pytest.raises(ValueError, match="preprocess cannot change"):
        online.set_params(preprocess=None).partial_fit(X)


@pytest.mark.parametrize("options", [{"scale": "pareto"}, {"missing": "mean"}])
def test_what_a_stream_cannot_follow(options):
    with pytest.raises(ValueError, match="not available in a stream"):
        IncrementalPCA(**options).partial_fit(counts())


@pytest.mark.parametrize(
    ("options", "cell", "message"),
    [
        (
            {"preprocess": "log"},
            0,
            "'log' needs positive values, and is given 0 at row 7, column 2",
        ),
        ({"preprocess": "total"}, -1, "is given -1 at row 7, column 2"),
        ({"preprocess": "l2"}, np.nan, r"NaN \(a missing value\) at row 7, column 2"),
        ({"preprocess": "total", "missing": "mean"}, np.inf, "infinity at row 7, column 2"),
        ({"preprocess": ["sqrt"]}, 1, "a list of steps among"),
        ({"scale": "binomial"}, 1, "allele counts from 0 to 2"),
        ({"scale": [1, 2]}, 1, "2 numbers for 40 columns"),
        ({"feature_weight": np.arange(40)}, 1, "positive number for each column"),
        ({"clip": 0}, 1, "a positive number or None"),
        ({"clip": 3, "missing": "impute"}, 1, "does not go with"),
    ],
)
def test_bad_input(options, cell, message):
    X = counts() + 1
    X[7, 2] = cell
    with pytest.raises(ValueError, match=message):
        PCA(2, **options).fit(X)


def test_sparse_data_is_not_made_dense():
    with pytest.raises(ValueError, match="'snv' does not keep zeros"):
        PCA(2, preprocess="snv").fit(csr_array(counts()))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_files_and_commands(tmp_path, monkeypatch, is_streamed):
    monkeypatch.chdir(tmp_path)
    if is_streamed:
        monkeypatch.setattr("eigenspace.backend.tuning.SMALL_CELLS", 0)
    np.save("counts.npy", (X := counts()).astype(np.uint8))
    options = ["-k", 3, "--preprocess", "total,log1p"]
    run("fit", "counts.npy", *options, "--scale", "--clip", 2, "-o", "m.npz", "--scores", "a.npy")
    run("transform", "m.npz", "counts.npy", "-o", "b.npy")
    for scores in (np.load("a.npy"), np.load("b.npy"), load("m.npz").transform(read("counts.npy"))):
        assert_is_plain_pca(load("m.npz"), scores, as_scanpy(X))
    assert "cannot be updated" in refusal("update", "m.npz", "counts.npy")
    assert "changes observed values" in refusal("reconstruct", "m.npz", "counts.npy", "--gaps-only")
    np.save("first.npy", X[:100])
    np.save("rest.npy", X[100:])
    for start in (["fit", "first.npy", "-o", "fit.npz"], ["update", "update.npz", "first.npy"]):
        run(*start, *options)
        run("update", path := f"{start[0]}.npz", "first.npy", "rest.npy")
        assert_is_plain_pca(load(path), load(path).transform(X), np.log1p(BY_HAND["total"](X)))


def test_a_pipe_cannot_be_clipped(monkeypatch):
    monkeypatch.setattr("eigenspace.backend.tuning.SMALL_CELLS", 0)
    np.savetxt(text := io.StringIO(), counts(), delimiter=",")
    assert "--clip reads the rows twice" in refusal("fit", "-", "--clip", 3, input=text.getvalue())


def test_a_filled_value_is_clipped_in_new_rows_as_in_the_fit():
    rows = np.random.default_rng(0).uniform(1, 9, (50, 3))
    rows[::7, 1] = np.nan
    pca = PCA(2, center=False, clip=3, missing="mean").fit(rows)
    clipped = np.minimum(np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows), 3)
    assert_allclose(pca.transform(rows), clipped @ pca.components_.T)
