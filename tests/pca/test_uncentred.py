"""`TruncatedSVD`, against LAPACK's SVD."""

import numpy as np
import pytest
import scipy.sparse

from eigenspace import TruncatedSVD


@pytest.mark.parametrize("offset", [0, 3, 1e4])
@pytest.mark.parametrize("shape", [(300, 12), (12, 300), (900, 700)])
def test_variances_are_those_of_the_scores(shape, offset):
    X = np.random.default_rng(0).normal(offset, 1 / np.arange(1, shape[1] + 1), shape)
    svd, (_, values, directions) = TruncatedSVD(4).fit(X), np.linalg.svd(X, full_matrices=False)
    np.testing.assert_allclose(svd.singular_values_, values[:4], rtol=1e-9)
    np.testing.assert_allclose(np.abs(svd.components_ @ directions[:4].T), np.eye(4), atol=1e-6)
    variances = ((X - X.mean(axis=0)) @ svd.components_.T).var(axis=0)
    np.testing.assert_allclose(svd.explained_variance_, variances, rtol=1e-8)
    np.testing.assert_allclose(
        svd.explained_variance_ratio_, variances / X.var(axis=0).sum(), rtol=1e-8
    )


def test_sparse_weighted_and_scaled_rows():
    X = scipy.sparse.random_array((200, 40), density=0.2, rng=0, format="csr")
    weights = np.resize([2, 1, 0], 200)
    svd = TruncatedSVD(5, scale=True).fit(X, sample_weight=weights)
    Z = np.repeat(X.toarray(), weights, axis=0)
    Z /= np.sqrt((Z**2).mean(axis=0))
    np.testing.assert_allclose(svd.singular_values_, np.linalg.svdvals(Z)[:5])
    expected = (Z @ svd.components_.T).var(axis=0) / Z.var(axis=0).sum()
    np.testing.assert_allclose(svd.explained_variance_ratio_, expected)
