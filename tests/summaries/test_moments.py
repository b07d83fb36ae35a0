"""The scatter matrix against NumPy's weighted covariance and exact integer arithmetic."""

from functools import reduce
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from eigenspace.sources.source import Block
from eigenspace.summaries.moments import Moments

X = np.random.default_rng(0).integers(0, 100, (600, 4)).astype(float)
WEIGHTS = np.random.default_rng(1).uniform(0, 2, 600)
CUTS = [slice(0, 1), slice(1, 20), slice(20, 600)]


def assert_scatter(moments, weights):
    expected = np.cov(X.T, aweights=weights, ddof=0)
    total = len(X) if weights is None else weights.sum()
    assert_allclose(moments.scatter / total, expected, atol=1e-13 * expected.max(), rtol=0)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])
@pytest.mark.parametrize(
    "values",
    [X, X + 1e14, X.astype(np.uint8), X.astype(np.float32), csr_array(X)],
    ids=["float64", "offset", "uint8", "float32", "sparse"],
)
def test_merges_and_updates_in_any_order_equal_the_whole(values, weights):
    for blocks in permutations(map(Block(values, weights).cut, CUTS)):
        assert_scatter(reduce(Moments.merge, map(Moments.of, blocks)), weights)
        assert_scatter(reduce(Moments.updated, blocks, Moments.empty(X, 4)), weights)


def test_decay_equals_smaller_weights():
    moments = Moments.of(Block(X[:400])).decayed(0.3).updated(Block(X[400:]))
    assert_scatter(moments, np.repeat([0.3, 1], [400, 200]))


def test_products_about_zero_are_uncentred():
    products, _ = Moments.of(Block(X, WEIGHTS)).about_zero()
    assert_allclose(products, (X.T * WEIGHTS) @ X, rtol=1e-13)


@pytest.mark.parametrize("height", [1, 25, 600])
def test_the_rounding_estimate_covers_the_error_and_stays_small(height):
    blocks = map(Block, np.split(X + 1e12, len(X) // height))
    moments = reduce(Moments.updated, blocks, Moments.empty(X, 4))
    whole = X.astype(np.int64)
    exact = (len(X) * whole.T @ whole - np.outer(whole.sum(axis=0), whole.sum(axis=0))) / len(X)
    roots = np.sqrt(moments.rounding)
    assert (np.abs(moments.scatter - exact) <= np.outer(roots, roots)).all()
    assert (moments.rounding <= 1e-13 * exact.diagonal()).all()


@pytest.mark.parametrize("first", [0.0, 1e7])
def test_a_small_block_keeps_its_digits_whatever_its_first_row(first):
    X = np.random.default_rng(0).standard_normal((20_000, 3)) + 1e9
    X[0, 0] += first
    Z = X - 1e9
    Z -= Z.mean(axis=0)
    moments = Moments.of(Block(X))
    assert_allclose(moments.scatter.diagonal(), (Z * Z).sum(axis=0), rtol=1e-13)
    assert (moments.rounding < 1e-13 * moments.scatter.diagonal()).all()
