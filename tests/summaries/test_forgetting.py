"""Exponential forgetting against closed forms and NumPy's weighted covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigenspace.summaries.forgetting import Forgetting


def test_a_row_ages_the_rows_before_it_by_its_frequency():
    record, weights = Forgetting(2).weigh(4, np.array([3.0, 2, 0, 4]))
    assert_allclose(weights, [3 / 8, 2 / 4, 0, 4], rtol=1e-15)
    assert record.seen == 9
    assert_allclose(record.squared_decays, 3 / 64 + 2 / 16 + 4, rtol=1e-15)


@pytest.mark.parametrize("heights", [[60], [1] * 60, [7, 1, 52]])
def test_any_blocks_give_geometric_weights_and_the_unbiased_divisor(heights):
    record, weights = Forgetting(10), np.empty(0)
    for height in heights:
        new, latest = record.weigh(height, np.ones(height))
        decay = record.decay(new.seen)
        record, weights = record.merge(new, decay), np.append(weights * decay, latest)
    assert record.seen == 60
    assert_allclose(weights, 0.5 ** (np.arange(60)[::-1] / 10), rtol=1e-13)
    x, total = np.random.default_rng(0).standard_normal(60), weights.sum()
    squares = weights @ (x - np.average(x, weights=weights)) ** 2
    variance = squares / (total - record.ddof(1, total))
    assert_allclose(variance, np.cov(x, aweights=weights), rtol=1e-13)


def test_very_old_rows_weigh_zero_without_underflow():
    with np.errstate(all="raise"):
        record, weights = Forgetting(1).weigh(2000, None)
    assert_array_equal(weights[:1000], 0)
    assert record.decay(1000) == 0
    assert_allclose([weights.sum(), record.squared_decays], [2, 4 / 3], rtol=1e-15)


def test_nothing_fades_without_a_half_life():
    record, weights = Forgetting().weigh(5, None)
    assert weights is None
    assert (record.seen, record.decay(1e9), record.ddof(1, 5)) == (5, 1, 1)
