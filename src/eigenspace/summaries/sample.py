"""An even sample of the rows, which is the same however they are cut into blocks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array, stack, take, to_local
from eigenspace.sources.source import Block

_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)  # falls in with no period that the rows may have


class Sample(NamedTuple):
    """Each row has a key that follows from its number. The `size` smallest keys are kept."""

    size: int
    keys: NDArray[np.uint64]
    rows: Array  # in their order

    @classmethod
    def of(cls, block: Block, size: int, first: int, n_rows: int = 0) -> "Sample":
        """The source counts its rows from `first`. If it is known to have `n_rows`, say so."""
        keys = np.arange(block.rows.start, block.rows.stop, dtype=np.uint64) + np.uint64(first)
        keys *= _GOLDEN_STEP
        # The keys are so evenly spread that larger ones need not even be copied.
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
    """The sorted places of `count` among `length` rows, or of them all."""
    return _smallest(np.arange(length, dtype=np.uint64) * _GOLDEN_STEP, count)


def _smallest(keys: NDArray[np.uint64], count: int) -> NDArray[np.intp]:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.sort(np.argpartition(keys, count)[:count])
