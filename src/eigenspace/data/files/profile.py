"""What a table's columns hold. None of it depends on the order of the rows, or on their parts."""

from collections.abc import Callable

import numpy as np

from eigenspace.data.files.codes import Codes
from eigenspace.data.files.reader import Indices, Part
from eigenspace.linalg.arrays import Floats

MOST_WORDS = 100  # that are remembered of a column
_MOST_DISTINCT = 256
_RUN = 1 << 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Distinct:
    """The distinct values with the smallest hashes (the KMV sketch of Bar-Yossef et al., 2002)."""

    def __init__(self) -> None:
        self.sample: Floats = np.zeros(0)
        self.has_repeats = False  # if not, there may still be some
        self._checksum = 0  # of all values

    def add(self, values: Floats) -> None:
        given = values[~np.isnan(values)] + 0.0
        values = np.unique(np.append(self.sample, given))
        self.has_repeats |= len(values) < len(self.sample) + len(given)
        self._checksum += int(mixed(given).sum())
        if len(values) > _MOST_DISTINCT:
            values = values[np.argpartition(mixed(values), _MOST_DISTINCT)[:_MOST_DISTINCT]]
        self.sample = values

    def is_range(self, low: float, high: float) -> bool:
        """Whether the values were the whole numbers from `low` to `high`, each once."""
        starts = np.arange(low, high + 1, _RUN)
        sums = (int(mixed(np.arange(x, min(x + _RUN, high + 1)) + 0.0).sum()) for x in starts)
        return not self.has_repeats and (sum(sums) - self._checksum) % 2**64 == 0

    @property
    def count(self) -> float:
        """Exact under 256, and beyond that within about 6%."""
        if len(self.sample) < _MOST_DISTINCT:
            return len(self.sample)
        return (_MOST_DISTINCT - 1) * 2.0**64 / float(mixed(self.sample).max())


class Profile:
    """Each array has an entry for each column of the table.

    `is_followed(profile, column)` says whether the distinct values of a column of whole numbers
    can still matter. Following them all would slow the reading of counts.
    """

    def __init__(self, n_columns: int, is_followed: Callable[["Profile", int], bool]):
        self.n_numbers, self.n_words = np.zeros((2, n_columns), dtype=np.int64)
        self.low, self.high = np.full((2, n_columns), np.nan)
        self.whole: dict[int, Distinct] = {}  # the followed columns that hold only whole numbers
        self.mixed: dict[int, Distinct] = {}  # the numbers that stand beside words
        self.words: dict[int, dict[str, str]] = {}  # each with the place where it first stood
        self.codes = Codes(n_columns)
        self._is_followed = is_followed

    def add(self, indices: Indices, part: Part) -> None:
        """The values and words of a part, which are those of these columns."""
        if not (values := part.values).size:
            return
        low, high = np.minimum.reduce(values), np.maximum.reduce(values)
        counts = np.full(len(low), len(values))
        if np.isnan(low).any():
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            counts -= np.isnan(values).view(np.uint8).sum(axis=0, dtype=np.uint32)
        is_new = (self.n_numbers[indices] == 0) & (low == np.rint(low)) & (high == np.rint(high))
        self.n_numbers[indices] += counts
        self.low[indices] = np.fmin(self.low[indices], low)
        self.high[indices] = np.fmax(self.high[indices], high)
        self.codes.add(indices, values, low, high)
        if self.whole or is_new.any():
            self._add_whole(indices, values, is_new)
        self._add_words(indices, part)

    def _add_whole(self, columns: Indices, values: Floats, is_new: np.ndarray) -> None:
        for i in np.flatnonzero(is_new | np.isin(columns, list(self.whole))).tolist():
            column, own = int(columns[i]), values[:, i]
            if self._is_followed(self, column) and not (own > np.floor(own)).any():
                self.whole.setdefault(column, Distinct()).add(own)
            else:
                self.whole.pop(column, None)

    def _add_words(self, columns: Indices, part: Part) -> None:
        rows, homes, cells = part.words
        if not len(rows):
            return
        self.n_words[columns] += (counts := np.bincount(homes, minlength=len(columns)))
        for i in np.flatnonzero(counts).tolist():
            known, own = self.words.setdefault(int(columns[i]), {}), np.flatnonzero(homes == i)
            self.mixed.setdefault(int(columns[i]), Distinct()).add(part.values[:, i])
            if len(known) <= MOST_WORDS:
                texts = cells if len(own) == len(cells) else cells.gather(own)
                for first in texts.arg_unique().head(MOST_WORDS + 1):
                    known.setdefault(texts[first].strip(), part.place(int(rows[own[first]])))


def mixed(values: np.ndarray) -> np.ndarray:
    """A hash of each 64-bit value, by the finalizer of SplitMix64."""
    bits = values.view(np.uint64) + _MIXER
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> np.uint64(31))
