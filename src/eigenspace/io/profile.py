"""Column profiles for inferring roles. They do not depend on row order or batching."""

import itertools
from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.io.reader import Indices, Part

_NINES = [float(f"{'9' * n}.{'9' * decimals}") for n in range(2, 11) for decimals in range(4)]
_SURVEY = [97, 98, 777, 888, 997, 998, 7777, 8888, 9997, 9998, 88888, 99998, 32767, 65535]
_FILL = [2**31 - 1, 9.96921e36, 3.4028235e38, *10.0 ** np.arange(15, 39)]
_NEGATIVE = [9, 9.99, 77, 88, 200, 999.25, 32768, 2**31]
_PATTERNS = [  # such as 555, 8888.8, 7999 and 9990
    float(text)
    for n, digit in itertools.product(range(3, 9), "123456789")
    for text in (digit * n, f"{digit * n}.{digit}", digit + "9" * n, "9" * n + "0")
]
_ROUND = [digit * 10.0**n for digit in range(1, 10) for n in range(2, 15)]
_FAR, _VERY_FAR = 2, 10
# How far a missing-value code must be from its column's other values, in units of their range.
_DISTANCES = {
    float(np.float32(code)): distance
    for codes, distance in (
        ([code for code in _ROUND if np.log10(code) % 1], 200),  # a dose may be 1000
        ([*_PATTERNS, *np.negative(_PATTERNS + _ROUND)], _VERY_FAR),
        ([*_NINES, *_SURVEY, *_FILL, *np.negative(_NINES + _SURVEY + _FILL + _NEGATIVE)], _FAR),
    )
    for code in codes
}
_CODES = np.array(sorted(_DISTANCES), dtype=np.float32)
_NEGATIVE_NINES = -np.array([*_NINES, 999.25], dtype=np.float32)
MOST_WORDS = 100  # distinct non-numeric values kept per column
_MOST_DISTINCT = 256
_RUN = 1 << 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Codes:
    """Per column, the range of ordinary values and the common missing-value codes outside it."""

    def __init__(self, n_columns: int):
        self._low, self._high = np.full((2, n_columns), np.nan)
        self._counts: dict[np.floating, np.ndarray] = {}

    def add(self, columns: Indices, values: Floats, low: Floats, high: Floats) -> None:
        """`low` and `high` are the extremes of `values`. Codes are removed from them in turn."""
        while True:
            coded = _is_code(low) | _is_code(high)
            plain = columns[~coded]
            self._low[plain] = np.fmin(self._low[plain], low[~coded])
            self._high[plain] = np.fmax(self._high[plain], high[~coded])
            if not coded.any():
                return
            columns, values = columns[coded], values[:, coded]
            extremes = np.unique(np.append(low[coded], high[coded]))
            for code in extremes[_is_code(extremes)]:
                counts = self._counts.setdefault(code, np.zeros(len(self._low), dtype=np.int64))
                counts[columns] += np.count_nonzero(is_code := values == code, axis=0)
                values[is_code] = np.nan
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)

    @np.errstate(all="ignore")
    def suspects(self, columns: Indices) -> dict[str, Indices]:
        """The likely missing-value codes, each with the columns in which it is an outlier."""
        low, high, found = self._low[columns], self._high[columns], {}
        for code, counts in sorted(self._counts.items()):
            count, distance = counts[columns], np.maximum(low - code, code - high)
            # Two values may be factor levels, and 99 is close to 95 however small the range is.
            is_apart = (high > low) & (2 * distance > abs(code))
            distance = np.where(is_apart, distance / (high - low), 0)
            least = _DISTANCES[float(np.float32(code))]
            is_nines = code < -100 and np.float32(code) in _NEGATIVE_NINES
            is_far = (distance > least) | (is_nines & (low >= 0))
            is_usual = is_nines or (abs(code) >= 9999 and least == _FAR)
            stands_alone = (distance > _VERY_FAR) & is_usual
            if (is_suspect := ((count > 1) & is_far) | ((count == 1) & stands_alone)).any():
                found[str(code).removesuffix(".0")] = columns[is_suspect]
        return found


@np.errstate(over="ignore")
def _is_code(values: Floats) -> np.ndarray:
    """Compared in float32, because the data may have been stored in that type."""
    rounded = values.astype(np.float32)
    return np.asarray(_CODES.take(np.searchsorted(_CODES, rounded), mode="clip") == rounded)


class Distinct:
    """The distinct values with the smallest hashes (the KMV sketch of Bar-Yossef et al., 2002)."""

    def __init__(self) -> None:
        self.sample: Floats = np.zeros(0)
        self.has_repeats = False  # False does not rule out duplicates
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
        """Whether the values were exactly the integers from `low` to `high`, each once."""
        starts = np.arange(low, high + 1, _RUN)
        sums = (int(mixed(np.arange(x, min(x + _RUN, high + 1)) + 0.0).sum()) for x in starts)
        return not self.has_repeats and (sum(sums) - self._checksum) % 2**64 == 0

    @property
    def count(self) -> float:
        """The distinct count: exact below 256, and within about 6% above that."""
        if len(self.sample) < _MOST_DISTINCT:
            return len(self.sample)
        return (_MOST_DISTINCT - 1) * 2.0**64 / float(mixed(self.sample).max())


class Profile:
    """Statistics of a table's columns. Each array has one entry per column.

    `is_followed(profile, column)` says whether the distinct values of an integer column still need
    tracking. Tracking all of them would slow down reading count data.
    """

    def __init__(self, n_columns: int, is_followed: Callable[["Profile", int], bool]):
        self.n_numbers, self.n_words = np.zeros((2, n_columns), dtype=np.int64)
        self.low, self.high = np.full((2, n_columns), np.nan)
        self.whole: dict[int, Distinct] = {}  # the tracked columns that hold only integers
        self.mixed: dict[int, Distinct] = {}  # the numbers in columns that also hold text
        self.words: dict[int, dict[str, str]] = {}  # each with the location of its first occurrence
        self.codes = Codes(n_columns)
        self._is_followed = is_followed

    def add(self, indices: Indices, part: Part) -> None:
        """Add a part whose columns are the table's columns `indices`."""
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
        rows, positions, cells = part.words
        if not len(rows):
            return
        self.n_words[columns] += (counts := np.bincount(positions, minlength=len(columns)))
        for i in np.flatnonzero(counts).tolist():
            known, own = self.words.setdefault(int(columns[i]), {}), np.flatnonzero(positions == i)
            self.mixed.setdefault(int(columns[i]), Distinct()).add(part.values[:, i])
            if len(known) <= MOST_WORDS:
                texts = cells if len(own) == len(cells) else cells.gather(own)
                for first in texts.arg_unique().head(MOST_WORDS + 1):
                    known.setdefault(texts[first].strip(), part.place(int(rows[own[first]])))


def mixed(values: np.ndarray) -> np.ndarray:
    """Hash each 64-bit value with the SplitMix64 finalizer."""
    bits = values.view(np.uint64) + _MIXER
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> np.uint64(31))
