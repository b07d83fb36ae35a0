"""Numbers such as −999 that stand for a missing value."""

import numpy as np

from eigenspace.data.files.reader import Indices
from eigenspace.linalg.arrays import Floats

_NINES = [
    float(f"{'9' * digits}.{end}") for digits in range(2, 11) for end in ("", "9", "99", "999")
]
_SURVEY = [97, 98, 777, 888, 997, 998, 7777, 8888, 9997, 9998, 88888, 99998, 32767, 65535]
_FILL = [2**31 - 1, 1e20, 1e30, 1e35, 1e36, 9.96921e36, 3.4028235e38]
_NEGATIVE = [9, 9.99, 77, 88, 100, 200, 999.25, 1000, 10_000, 32768, 2**31]
_NEGATIVE_NINES = -np.array([*_NINES, 999.25], dtype=np.float32)
_POSITIVE = np.array(_NINES + _SURVEY + _FILL, dtype=np.float32)
_CODES = np.sort(np.concatenate([_POSITIVE, -_POSITIVE, -np.array(_NEGATIVE, np.float32)]))
_FAR = 2  # times the range of a column's other values
_VERY_FAR = 10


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
            distance = np.where(
                (high > low) & (2 * distance > abs(code)), distance / (high - low), 0
            )
            is_nines = code < -100 and np.float32(code) in _NEGATIVE_NINES
            is_far = (distance > _FAR) | (is_nines & (low >= 0) & (high > low))
            stands_alone = (distance > _VERY_FAR) & (is_nines or abs(code) >= 9999)
            if (is_suspect := ((count > 1) & is_far) | ((count == 1) & stands_alone)).any():
                found[str(code).removesuffix(".0")] = columns[is_suspect]
        return found


@np.errstate(over="ignore")
def _is_code(values: Floats) -> np.ndarray:
    """In float32, as the file may have been through that type."""
    rounded = values.astype(np.float32)
    return np.asarray(_CODES.take(np.searchsorted(_CODES, rounded), mode="clip") == rounded)
