"""The low-rank summary and its error bound against NumPy's covariance."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import planted

from eigenspace.sources.source import Block
from eigenspace.summaries.low_rank import LowRank


def summarized(X, n_blocks, scaled):
    """Two streams of rank 6 that are merged, the first after a decay, and the true scatter."""
    empty = LowRank.empty(X, X.shape[1], 6, scaled)
    old, new = (
        reduce(LowRank.updated, map(Block, np.array_split(half, n_blocks)), empty)
        for half in np.split(X, 2)
    )
    weights = np.repeat([0.5, 1], len(X) // 2)
    scatter = np.cov((X - X[0]).T, aweights=weights, ddof=0) * weights.sum()
    return old.decayed(0.5).merge(new), scatter


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("n_blocks", [1, 7, 150])
def test_nothing_is_lost_within_the_rank_despite_a_large_offset(n_blocks, scaled):
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 10, (300, 5)) @ rng.integers(-9, 10, (5, 20)) + 1e12
    summary, scatter = summarized(X, n_blocks, scaled)
    assert_allclose(summary.factor.T @ summary.factor, scatter, atol=1e-12 * scatter.max(), rtol=0)
    assert not summary.lost.any()


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("n_blocks", [1, 7, 150])
@pytest.mark.parametrize("spectrum", ["decaying", "flat", "graded"])
def test_the_error_lies_between_zero_and_the_bound(spectrum, n_blocks, scaled):
    X = planted(300, 20, spectrum) * np.geomspace(0.1, 10, 20)
    summary, scatter = summarized(X, n_blocks, scaled)
    error, rounding = scatter - summary.factor.T @ summary.factor, 1e-13 * scatter.trace()
    assert len(summary.factor) == 6
    assert np.linalg.eigvalsh(error)[0] >= -rounding
    assert np.linalg.eigvalsh(np.diag(summary.lost) - error)[0] >= -rounding


def test_the_bound_after_one_block_is_the_first_dropped_eigenvalue():
    X = planted(300, 20)
    summary = LowRank.empty(X, 20, 6, False).updated(Block(X))
    gram = summary.factor @ summary.factor.T
    assert_allclose(gram / 299, np.diag(1 / np.arange(1, 7)), atol=1e-13, rtol=0)
    assert_allclose(summary.lost / 299, 1 / 7, rtol=1e-13)
