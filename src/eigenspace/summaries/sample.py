"""An evenly spread sample of the rows that does not depend on how they are split into blocks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array, stack, take, to_local
from eigenspace.sources.source import Block

_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / golden ratio: avoids aliasing periodic rows


class Sample(NamedTuple):
    """Each row's key is a hash of its index. The `size` smallest keys are kept."""

    size: int
    keys: NDArray[np.uint64]
    rows: Array  # in their original order

    @classmethod
    def of(cls, block: Block, size: int, first: int, n_rows: int = 0) -> "Sample":
        """`first` is the index of the source's first row. Pass its `n_rows` if that is known."""
        keys = np.arange(block.rows.start, block.rows.stop, dtype=np.uint64) + np.uint64(first)
        keys *= _GOLDEN_STEP
        # The keys are spread so evenly that larger ones cannot be picked, and need no copy.
        likely = np.flatnonzero(keys <= 2.0**64 * (size + 64) / max(n_rows, 1))
        picks = likely[_smallest(keys[likely], size)]
        return cls(size, keys[picks], to_local(take(block.values, picks)))

    def thinned(self, size: int) -> "Sample":
        picks = _smallest(self.keys, size)
        return Sample(size, self.keys[picks], self.rows[picks])

    def merge(self, other: "Sample") -> "Sample":
        keys, count = np.concatenate([self.keys, other.keys]), len(self.keys)
        picks = _smallest(keys, self.size)
        if len(picks) == count and (picks < count).all():
            return self
        parts = [self.rows[picks[picks < count]], other.rows[picks[picks >= count] - count]]
        return Sample(self.size, keys[picks], stack(parts))


def evenly_spread(length: int, count: int) -> NDArray[np.intp]:
    """The sorted indices of `count` evenly spread rows out of `length`, or of all of them."""
    return _smallest(np.arange(length, dtype=np.uint64) * _GOLDEN_STEP, count)


def _smallest(keys: NDArray[np.uint64], count: int) -> NDArray[np.intp]:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.sort(np.argpartition(keys, count)[:count])
