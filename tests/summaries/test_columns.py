"""Column statistics against exact rational arithmetic."""

import pickle
from fractions import Fraction
from functools import reduce
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenspace.sources.source import Block
from eigenspace.summaries.columns import ColumnStatistics

X = np.random.default_rng(0).integers(-50, 50, (40, 3)) + np.array([0, 1e8, -1e15])
WEIGHTS = np.random.default_rng(1).integers(0, 9, 40) / 4
CUTS = [slice(0, 1), slice(1, 8), slice(8, 40)]
either_weights = pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])


def exact(weights):
    """The mean and the scatter matrix of X."""
    rational = np.vectorize(Fraction)
    rows, w = rational(X), rational(np.ones(40) if weights is None else weights)
    mean = w @ rows / w.sum()
    return mean.astype(float), (((rows - mean).T * w) @ (rows - mean)).astype(float)


@either_weights
def test_merges_of_pickled_parts_in_any_order_equal_the_whole_despite_large_offsets(weights):
    mean, scatter = exact(weights)
    parts = [ColumnStatistics.of(Block(X, weights).cut(rows)) for rows in CUTS]
    for order in permutations([*pickle.loads(pickle.dumps(parts)), ColumnStatistics.empty(3)]):
        merged = reduce(ColumnStatistics.merge, order)
        assert merged.n_rows == (40 if weights is None else np.count_nonzero(weights))
        assert_allclose(merged.mean, mean, rtol=1e-15, atol=1e-13)
        assert_allclose(merged.squares, scatter.diagonal(), rtol=1e-13)


@either_weights
def test_the_rows_from_each_extension_add_up_to_the_scatter(weights):
    statistics, added, (_, scatter) = ColumnStatistics.empty(3), 0, exact(weights)
    for cut in CUTS:
        statistics, rows = statistics.extended(Block(X, weights).cut(cut))
        added += rows.T @ rows
    assert_allclose(added, scatter, atol=1e-13 * scatter.max(), rtol=0)
    assert_allclose(statistics.squares, scatter.diagonal(), rtol=1e-13)


@pytest.mark.parametrize(
    ("weights", "size"),
    [(4 * WEIGHTS, 4 * WEIGHTS.sum()), (WEIGHTS, WEIGHTS.sum() ** 2 / (WEIGHTS @ WEIGHTS))],
    ids=["frequencies", "fractions"],
)
def test_sample_size_is_the_total_frequency_or_the_kish_effective_size(weights, size):
    parts = [ColumnStatistics.of(Block(X, weights).cut(rows)) for rows in CUTS]
    assert_allclose(reduce(ColumnStatistics.merge, parts).sample_size, size, rtol=1e-13)
