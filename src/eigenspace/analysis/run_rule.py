"""The "m of the last n" run rule of control charts (Western Electric, 1956)."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.parameters import invalid
from eigenspace.pca.settings import is_count

_LONGEST = 64  # the past is the bits of one integer


class RunRule(NamedTuple):
    """An alarm sounds while `m` of the last `n` rows are over a limit."""

    m: int = 1
    n: int = 1

    @classmethod
    def of(cls, given: Any) -> "RunRule":
        """From None, a pair, or text such as "3/5"."""
        pair = (1, 1) if given is None else given
        if isinstance(given, str) and (found := re.fullmatch(r"(\d+) ?(?:/|of) ?(\d+)", given)):
            pair = tuple(map(int, found.groups()))
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and all(map(is_count, pair))
        if not (is_pair and 1 <= pair[0] <= pair[1] <= _LONGEST):
            raise invalid("rule", given, f"m of the last n, such as '3/5', with n up to {_LONGEST}")
        return cls(*map(int, pair))

    def fires(
        self, over: NDArray[np.bool_], counts: NDArray[np.intp], past: NDArray[np.uint64]
    ) -> tuple[NDArray[np.bool_], NDArray[np.uint64]]:
        """The alarms of several series, which follow each other in `over`, and their new `past`.

        Each has `counts` rows. Bit i of its past tells whether it was over, i rows before its last.
        """
        series, positions = np.repeat(np.arange(len(counts)), counts), np.arange(len(over))
        ranks = positions - (np.cumsum(counts) - counts)[series]
        totals = np.append(0, np.cumsum(over))
        found = totals[1:] - totals[positions - np.minimum(ranks, self.n - 1)]
        reach = np.maximum(self.n - 1 - ranks, 0).astype(np.uint64)
        found += np.bitwise_count(past[series] & ((np.uint64(1) << reach) - np.uint64(1)))
        past = past << counts.astype(np.uint64)  # NumPy shifts all bits out of a longer shift
        ages = (counts[series] - 1 - ranks)[over].astype(np.uint64)
        np.bitwise_or.at(past, series[over], np.uint64(1) << ages)
        return found >= self.m, past


# While this fires, even a row within the limits is taken for part of a fault, and is not learned.
# Otherwise each such row would widen the limits, until the model had absorbed the fault.
FAULT_PERSISTS = RunRule(4, 8)
