"""Numbers such as −999 that stand for a missing value."""

import itertools

import numpy as np

from eigenspace.data.files.reader import Indices
from eigenspace.linalg.arrays import Floats

_NINES = [float(f"{'9' * n}.{'9' * places}") for n in range(2, 11) for places in range(4)]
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
# How far a code must lie from the other values of its column, in units of their range.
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


class Codes:
    """For each column, the range of its ordinary values and the usual codes beyond that range."""

    def __init__(self, n_columns: int):
        self._low, self._high = np.full((2, n_columns), np.nan)
        self._counts: dict[np.floating, np.ndarray] = {}

    def add(self, columns: Indices, values: Floats, low: Floats, high: Floats) -> None:
        """`low` and `high` are the extremes of `values`. Codes are taken off them one by one."""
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
        """The values that are likely to be codes, each with the columns in which it is far off."""
        low, high, found = self._low[columns], self._high[columns], {}
        for code, counts in sorted(self._counts.items()):
            count, distance = counts[columns], np.maximum(low - code, code - high)
            # Two values are levels, and 99 is near 95 however little the others vary.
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
    """In float32, as the file may have been through that type."""
    rounded = values.astype(np.float32)
    return np.asarray(_CODES.take(np.searchsorted(_CODES, rounded), mode="clip") == rounded)
