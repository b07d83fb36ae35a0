"""The row sample is evenly spread and independent of how the rows are cut into blocks."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eigenspace.sources.source import Block
from eigenspace.summaries.sample import Sample, evenly_spread

X = np.arange(6000.0).reshape(3000, 2)


@pytest.mark.parametrize("known_rows", [0, 3000])
@pytest.mark.parametrize("n_blocks", [1, 7, 200])
@pytest.mark.parametrize("size", [1, 50, 5000])
def test_the_sample_does_not_depend_on_the_blocks(size, n_blocks, known_rows):
    blocks = [Block(X[rows], start=rows[0]) for rows in np.array_split(np.arange(3000), n_blocks)]
    sample = reduce(Sample.merge, [Sample.of(block, size, 0, known_rows) for block in blocks])
    assert len(sample.rows) == min(size, 3000)
    assert_array_equal(sample.rows, X[evenly_spread(3000, size)])


def test_a_second_source_continues_the_row_numbers():
    sample = Sample.of(Block(X[:1234]), 50, 0).merge(Sample.of(Block(X[1234:]), 50, 1234))
    assert_array_equal(sample.rows, Sample.of(Block(X), 50, 0).rows)


def test_thinning_equals_taking_a_smaller_sample():
    assert_array_equal(
        Sample.of(Block(X), 200, 0).thinned(30).rows, Sample.of(Block(X), 30, 0).rows
    )


@pytest.mark.parametrize("period", [2, 3, 7, 10, 24])
def test_the_sample_covers_every_stretch_and_every_phase_of_periodic_rows(period):
    places = evenly_spread(100_000, 2400)
    assert (np.diff(places) > 0).all()
    for groups in (places % period, places * period // 100_000):
        assert np.abs(np.bincount(groups, minlength=period) * period / 2400 - 1).max() <= 0.1
