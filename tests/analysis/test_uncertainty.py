"""Bootstrap intervals, North's errors, shrinkage, KMO and Bartlett's test."""

import numpy as np
import pytest
from reference import shared
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_wine

from eigenspace import PCA, RobustPCA, read
from eigenspace.analysis import bootstrap
from eigenspace.sources.inputs import as_source

WINE = load_wine().data


def population(d, seed=0):
    rng = np.random.default_rng(seed)
    variances = np.append(np.array([16, 6, 2.5]) * max(1, d / 15), np.linspace(1, 0.3, d - 3))
    root = np.linalg.qr(rng.normal(size=(d, d)))[0] * variances**0.5
    return root @ root.T, lambda n: rng.normal(size=(n, d)) @ root.T + 5


def covers(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


@pytest.mark.parametrize(("n", "d", "scale"), [(100, 6, False), (300, 16, True)])
def test_intervals_cover_the_truth(n, d, scale):
    covariance, draw = population(d)
    truth, rates = PCA.from_covariance(covariance, n, n_components=3, scale=scale), []
    for seed in range(100):
        pca = PCA(3, scale=scale).fit(X := draw(n))
        found = pca.bootstrap(X, random_state=seed)
        signs = np.sign(np.vecdot(pca.components_, truth.components_))
        rates.append(
            [
                covers(found.explained_variance, truth.explained_variance_),
                covers(found.explained_variance_ratio, truth.explained_variance_ratio_),
                covers(found.components, truth.components_ * signs[:, None]),
                covers(found.loadings, truth.loadings_ * signs),
            ]
        )
    np.testing.assert_allclose(np.mean(rates, axis=0), 0.94, atol=0.04)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "d", "slack"), [(60, 8, 1e-9), (200, 60, 0.15), (80, 200, 0.25)])
def test_resamples_are_those_of_a_refit(n, d, slack, scale):
    """Exactly for few columns, and otherwise within a fraction of the spread between them."""
    X, rng = population(d)[1](n), np.random.default_rng
    full, counts = PCA(scale=scale).fit(X)._model, rng(1).multinomial(n, np.ones(n) / n, 30)
    axes = full.components[: 2 + bootstrap._MORE_AXES]
    groups = bootstrap._group_sums(as_source(X), full, axes, rng(0))
    variances, _, components = bootstrap._solved(
        groups.resampled(counts * 1.0), full, axes, 2, rescale=scale
    )
    exact, values = np.zeros_like(components), np.zeros_like(variances)
    for i, weights in enumerate(counts[:, rng(0).permutation(n)]):
        pca = PCA(4, scale=scale).fit(X, sample_weight=weights)
        _, order = linear_sum_assignment(-((axes[:2] @ pca.components_.T) ** 2))
        exact[i], values[i] = pca.components_[order], pca.explained_variance_[order]
    exact *= np.sign(np.vecdot(exact, axes[:2]))[..., None]
    for found, expected in (variances, values), (components, exact):
        assert np.std(found - expected) <= slack * np.std(expected - np.mean(expected, axis=0))


def test_sorted_rows_and_frequencies_give_the_same_widths():
    X = population(5)[1](400)
    weights = np.resize([1, 19], 400)
    repeated = np.repeat(X, weights, axis=0)
    pca = PCA(2).fit(repeated)
    scores = pca.transform(repeated)
    expected = 2 * 1.96 * (scores**2).std(axis=0) / len(scores) ** 0.5
    for data in (X, weights), (repeated[np.argsort(scores[:, 0] ** 2)],):
        low, high = pca.bootstrap(*data, n_resamples=1000).explained_variance
        np.testing.assert_allclose(high - low, expected, rtol=0.15)


def test_null_components_and_dropped_rows():
    X = np.column_stack([WINE[:, :3], WINE[:, 0] + WINE[:, 1], np.ones(len(WINE))])
    X[7, 1] = np.nan
    pca = PCA(scale=True, missing="drop").fit(X)
    low, high = pca.bootstrap(X).explained_variance
    assert (low[:3] < pca.explained_variance_[:3]).all()
    assert (high[:3] > pca.explained_variance_[:3]).all()
    assert not high[3:].any()


def test_a_bootstrap_refuses_other_rows():
    for other in WINE[:90], WINE[:, ::-1], WINE + 1:
        with pytest.raises(ValueError, match="weights of the fit"):
            PCA(2).fit(WINE).bootstrap(other)
    with pytest.raises(ValueError, match="classical fit"):
        RobustPCA(2).fit(WINE).bootstrap(WINE)


def test_north_errors_are_the_spread_of_the_variances():
    draw = population(5)[1]
    fits = [PCA(2).fit(draw(500)) for _ in range(400)]
    spread = np.std([f.explained_variance_ for f in fits], axis=0)
    np.testing.assert_allclose(np.mean([f.north_errors() for f in fits], axis=0), spread, rtol=0.1)
    np.testing.assert_allclose(fits[0].north_errors(125), 2 * fits[0].north_errors())


def test_shrinkage_in_white_noise():
    rng, n, d, spikes = np.random.default_rng(0), 300, 3000, np.array([40.0, 12])
    X = rng.normal(size=(n + 2000, d))
    X[:, :2] *= spikes**0.5
    pca = PCA(2).fit(X[:n])
    np.testing.assert_allclose(pca.shrinkage(), (spikes - 1) / (spikes - 1 + d / n), rtol=0.1)
    corrected = pca.transform(X[n:]) / pca.shrinkage()
    np.testing.assert_allclose(corrected.std(axis=0), pca.explained_variance_**0.5, rtol=0.12)
    with pytest.raises(ValueError, match="leaves none"):
        PCA().fit(X[:20]).shrinkage()


def test_shrinkage_of_held_out_people():
    from bed_reader import open_bed

    genotypes = np.random.default_rng(0).permutation(open_bed(shared("hapmap3.bed")).read())
    pca = PCA(4, scale="binomial", missing="mean").fit(genotypes[:640])
    spreads = pca.transform(genotypes[640:]).std(axis=0) / pca.explained_variance_**0.5
    assert spreads.min() < 0.85
    np.testing.assert_allclose(spreads / pca.shrinkage(), 1, atol=0.12)


def test_kmo_and_bartlett_of_bfi():
    data = read(shared("bfi.sav"), columns=[f"{c}{i}" for c in "ACENO" for i in range(1, 6)])
    found = PCA(5, scale=True, missing="drop").fit(data).adequacy(data)
    assert found.kmo == pytest.approx(0.848645, abs=5e-7)
    assert (found.chi2, found.df) == (pytest.approx(18146.066, abs=5e-4), 300)


def test_kmo_from_partial_correlations():
    correlations = np.corrcoef(WINE.T)
    inverse = np.linalg.inv(correlations)
    partial = inverse / np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
    plain, partial = ((m**2).sum(axis=0) - 1 for m in (correlations, partial))
    for found in PCA(2).fit(WINE).adequacy(WINE), PCA.from_covariance(correlations, 178).adequacy():
        np.testing.assert_allclose(found.kmo_by_column, plain / (plain + partial))
    with pytest.raises(ValueError, match="singular"):
        PCA().fit(WINE[:10]).adequacy()
    with pytest.raises(ValueError, match="Pass the rows"):
        PCA(2).fit(WINE).adequacy()
