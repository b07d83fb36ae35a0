"""The row of totals that a spreadsheet may have below its data."""

from collections.abc import Sequence

import numpy as np

from eigenspace.data.files.parser import Rows
from eigenspace.linalg.arrays import Floats

_NAMES = r"(?i)^\s*(grand )?(totals?|sum|summe|mean|average)\s*:?\s*$"
_FEWEST_ROWS = 6  # with fewer, a row may be the sum of the others by chance


class TotalsCheck:
    """Whether the last row is called a total in one of the `text` columns, or is one."""

    def __init__(self, text: Sequence[int]):
        self._text, self._count = text, 0
        self._sums: Floats | float = 0.0
        self._last: Rows | None = None

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        sums = rows.values.sum(axis=0)
        self._sums += np.nansum(rows.values, axis=0) if np.isnan(sums).any() else sums
        self._last, self._count = rows, self._count + len(rows.lines)

    def line(self) -> int | None:
        rows = self._last
        return rows.lines[-1] if rows and (self._is_named(rows) or self._sums_up(rows)) else None

    def _is_named(self, rows: Rows) -> bool:
        matches = (rows.text[column].str.contains(_NAMES) for column in self._text)
        return any(match[-1] and match.sum() == 1 for match in matches)

    def _sums_up(self, rows: Rows) -> bool:
        last = rows.values[-1]
        given = np.isfinite(last)
        agree = np.isclose(2 * last, self._sums, rtol=1e-4, atol=0)[given]
        telling = self._count >= _FEWEST_ROWS and np.count_nonzero(last[given]) >= 2
        return bool(telling and agree.all())
