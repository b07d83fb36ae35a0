"""What a fitted model computes, against closed forms, SciPy and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose
from reference import box, every_solver, planted, reference, standardized
from sklearn.decomposition import PCA as SklearnPCA

from eigenspace import PCA

X = planted(120, 9) * np.arange(1, 10) + 40
NEW = planted(30, 9, seed=1) * 3 + 40
dense_and_sparse = pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])


@dense_and_sparse
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("center", [False, True])
def test_encode_and_decode(form, whiten, scale, center):
    pca = PCA(4, whiten=whiten, scale=scale, center=center).fit(X)
    scores = (NEW - pca.mean_) / pca.scale_ @ pca.components_.T
    rebuilt = scores @ pca.components_ * pca.scale_ + pca.mean_
    if whiten:
        scores /= np.sqrt(pca.explained_variance_)
    assert_allclose(pca.transform(form(NEW)), scores, atol=1e-11)
    assert_allclose(pca.inverse_transform(scores), rebuilt)
    assert_allclose(pca.reconstruction_error(form(NEW)), ((NEW - rebuilt) ** 2).sum(axis=1))
    assert_allclose(pca.mean_, X.mean(axis=0) * center)


@dense_and_sparse
def test_the_mean_error_is_the_dropped_variance(form):
    values = reference(X, ddof=0)[0]
    for k in (0, 3, 8):
        errors = PCA(k, ddof=0).fit(X).reconstruction_error(form(X))
        assert errors.mean() == pytest.approx(values[k:].sum(), rel=1e-10)
    assert PCA().fit(X).reconstruction_error(form(X)).max() < 1e-24


def test_loadings_of_scaled_columns_are_correlations():
    pca = PCA(3, scale=True).fit(X)
    assert_allclose(pca.loadings_, np.corrcoef(X.T, pca.transform(X).T)[:9, 9:], atol=1e-12)


@pytest.mark.parametrize("k", [None, 0, 3, 0.8, 0.999, "mle"])
def test_agreement_with_scikit_learn(k):
    ours, theirs = PCA(k).fit(X), SklearnPCA(k, svd_solver="full").fit(X)
    for name in ("components", "explained_variance", "singular_values", "noise_variance", "mean"):
        assert_allclose(getattr(ours, name + "_"), getattr(theirs, name + "_"), atol=1e-10)
    assert_allclose(
        ours.inverse_transform(ours.transform(NEW)),
        theirs.transform(NEW) @ theirs.components_ + theirs.mean_,
    )
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-10)
    assert_allclose(ours.score_samples(NEW), theirs.score_samples(NEW))
    assert ours.score(NEW) == pytest.approx(theirs.score(NEW))


@pytest.mark.parametrize("seed", range(12))
def test_mle_chooses_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((60, 14)) * np.maximum(1, 3 * rng.random(14))
    assert PCA("mle").fit(rows).n_components_ == SklearnPCA("mle").fit(rows).n_components_


@dense_and_sparse
def test_the_likelihood_is_that_of_the_gaussian_in_original_units(form):
    pca = PCA(3, scale=True, whiten=True).fit(X)
    gaussian = scipy.stats.multivariate_normal(pca.mean_, pca.get_covariance())
    assert_allclose(pca.score_samples(form(NEW)), gaussian.logpdf(NEW))
    assert_allclose(pca.get_precision() @ pca.get_covariance(), np.eye(9), atol=1e-12)
    assert pca.score(NEW, sample_weight=np.eye(30)[4]) == pytest.approx(gaussian.logpdf(NEW[4]))


def test_a_singular_gaussian_lives_on_its_subspace():
    rows = planted(40, 9, "rank-deficient")
    pca = PCA().fit(rows)
    gaussian = scipy.stats.multivariate_normal(pca.mean_, np.cov(rows.T), allow_singular=True)
    assert_allclose(pca.score_samples(rows), gaussian.logpdf(rows))
    assert np.isneginf(pca.score_samples(NEW)).all()


@every_solver
@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_a_weight_of_two_is_the_row_twice(solver, shape):
    rows = planted(*shape)
    weights = np.resize([2, 0, 1, 3], len(rows))
    rows[1] = 1e12  # a row without weight plays no part
    weighted = PCA(scale=True, svd_solver=solver).fit(rows, sample_weight=weights)
    repeated = PCA(scale=True).fit(np.repeat(rows, weights, axis=0))
    assert_allclose(weighted.components_, repeated.components_, atol=1e-9)
    assert_allclose(weighted.singular_values_, repeated.singular_values_)


def test_relative_weights_keep_all_components():
    pca = PCA(ddof=0).fit(box(), sample_weight=np.full(40, 1 / 40))
    assert_allclose(pca.explained_variance_, [9, 4, 1])


@every_solver
def test_a_fraction_is_exceeded_by_the_fewest_components(solver):
    rows = planted(500, 300)
    shares = np.cumsum(1 / np.arange(1, 301)) / np.sum(1 / np.arange(1, 301))
    for fraction in (0.1, 0.62, shares[4]):
        expected = np.count_nonzero(shares <= fraction) + 1
        assert PCA(fraction, svd_solver=solver).fit(rows).n_components_ == expected


def test_truncate_equals_a_smaller_fit():
    large = PCA(7, whiten=True).fit(X)
    cut, small = large.truncate(2), PCA(2, whiten=True).fit(X)
    assert cut.get_params() == small.get_params()
    assert_allclose(cut.transform(NEW), small.transform(NEW))
    assert_allclose(cut.explained_variance_ratio_, small.explained_variance_ratio_)
    assert cut.noise_variance_ == pytest.approx(small.noise_variance_)
    assert large.n_components_ == 7
    with pytest.raises(ValueError, match=r"k=8 .* the 7 components"):
        large.truncate(8)


@dense_and_sparse
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "d", "density"), [(90, 12, 1), (12, 90, 1), (400, 150, 0.02)])
def test_information_ratio(form, center, scale, n, d, density):
    rng = np.random.default_rng(0)
    rows, others = (rng.random((2, n, d)) + 3) * (rng.random((2, n, d)) < density)
    rows[:, 0] += 1e6 * center
    weights = rng.integers(1, 4, n)
    pca = PCA(3, center=center, scale=scale).fit(rows, sample_weight=weights)
    squares = reference(rows, weights, center=center, scale=scale)[0] ** 2
    expected = np.sqrt(squares[:3].sum() / squares.sum())
    assert pca.information_ratio(form(rows), weights) == pytest.approx(expected, rel=1e-10)

    Z = standardized(others, center=center) / pca.scale_
    kept = pca.components_ @ Z.T @ Z @ pca.components_.T
    expected = np.linalg.norm(kept) / np.linalg.norm(Z.T @ Z)
    assert pca.information_ratio(form(others)) == pytest.approx(expected, rel=1e-10)
