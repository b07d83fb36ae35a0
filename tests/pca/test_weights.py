"""Whole weights are frequencies. Others count by Kish's effective sample size."""

import pickle

import numpy as np
import pandas as pd
import pytest
from command import facts, refusal
from numpy.testing import assert_allclose
from reference import box, every_solver, planted

from eigenspace import PCA, IncrementalPCA, load


def kish(weights):
    return weights.sum() ** 2 / (weights**2).sum()


def fits(**options):
    yield lambda X, w: PCA(**options).fit(X, sample_weight=w)
    for shape in ({}, {"max_rank": 3}, {"half_life": 1e4}):
        yield lambda X, w, s=shape: IncrementalPCA(**options, **s).fit(X, sample_weight=w)
        yield lambda X, w, s=shape: IncrementalPCA(**options, **s).partial_fit(X, sample_weight=w)


@pytest.mark.parametrize("total", [0.97, 1 - 1e-7, 1, 1 + 1e-7, 1.0004, 1.03, 1.6])
def test_weights_that_sum_to_about_one(total):
    weights = np.full(40, total / 40, dtype="f4")
    for refused, advised in zip(fits(), fits(ddof=0), strict=True):
        with pytest.raises(ValueError, match="ddof=0"):
            refused(box(), weights).transform(box())
        assert_allclose(advised(box(), weights).explained_variance_, [9, 4, 1], rtol=1e-4)


@pytest.mark.parametrize("command", ["fit", "update"])
def test_rounded_weights_in_a_file(tmp_path, command):
    pd.DataFrame(box(), columns=list("abc")).assign(w=0.0251).to_csv(
        tmp_path / "t.csv", index=False
    )
    model = [tmp_path / "model.npz"] * (command == "update")
    arguments = command, *model, tmp_path / "t.csv", "--weights", "w"
    assert "--ddof 0" in refusal(*arguments)
    assert_allclose(facts(*arguments, "--ddof", 0)["explained_variance"], [9, 4, 1])


@pytest.mark.parametrize("unit", [1e-3, 1000])
@pytest.mark.parametrize("law", ["uniform", "exponential", "lognormal"])
@pytest.mark.parametrize(("n", "d"), [(1000, 100), (100, 500)])
def test_noise_seldom_has_a_component(unit, law, n, d):
    rng, found = np.random.default_rng(0), 0
    for _ in range(20):
        X, weights = rng.standard_normal((n, d)), unit * getattr(rng, law)(size=n)
        found += bool(PCA(1, ddof=0).fit(X, None, weights).how_many().recommended.n_components)
    assert found <= 3
    X += 0.7 * rng.standard_normal((n, 2)) @ rng.standard_normal((2, d))
    assert PCA("parallel", ddof=0).fit(X, None, weights).n_components_ == 2


def test_limits_keep_their_level():
    rng, rates = np.random.default_rng(0), []
    deviations = np.array([5, 4, 3, 1, 1, 1, 1, 1])
    for _ in range(200):
        X, new = rng.standard_normal((2, 100, 8)) * deviations
        pca = PCA(3).fit(X, sample_weight=50 * rng.exponential(size=100))
        rates.append(np.mean(pca.t2(new) > pca.limits(0.95).t2))
    assert np.mean(rates) == pytest.approx(0.05, abs=0.01)


@every_solver
def test_the_effective_size_survives_storage_and_merges(tmp_path, solver):
    X, weights = planted(90, 6), np.append(np.ones(30), np.linspace(0.1, 9, 60))
    pca = PCA(2, svd_solver=solver).fit(X, sample_weight=weights)
    IncrementalPCA(2).partial_fit(X[30:60], sample_weight=weights[30:60]).save(tmp_path / "part")
    merged = IncrementalPCA(2).partial_fit(X[:30]).merge(load(tmp_path / "part"))
    for row in range(60, 90):
        merged.partial_fit(X[[row]], sample_weight=weights[row]).transform(X)
    thresholds = pca.how_many().opinions[0].thresholds[:2]
    for model in (pca, merged):
        model.save(tmp_path / "model")
        for same in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert same._require_model().sample_size == pytest.approx(kish(weights))
            assert_allclose(same.how_many().opinions[0].thresholds[:2], thresholds)
            assert same.limits().t2 == pytest.approx(pca.limits().t2)


@pytest.mark.parametrize("max_rank", [None, 4])
@pytest.mark.parametrize("step", [1, 0.7])
def test_decay_does_not_make_frequencies_fractional(max_rank, step):
    X, given = planted(200, 6), step * np.resize([1.0, 2, 3], 200)
    weights = given * 2 ** ((given.cumsum() - given.sum()) / 90)
    for method in ("fit", "partial_fit"):
        online = IncrementalPCA(2, half_life=90, max_rank=max_rank)
        getattr(online, method)(X[:150], sample_weight=given[:150])
        online.partial_fit(X[150:], sample_weight=given[150:])
        expected = weights.sum() if step == 1 else kish(weights)
        assert online._require_model().sample_size == pytest.approx(expected)
