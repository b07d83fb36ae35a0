"""The row of totals that a spreadsheet may have below its data."""

import bisect
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from eigenspace.data.files.parser import Dialect, Rows
from eigenspace.linalg.arrays import Floats

_NAMES = r"(?i)^\s*(grand )?(totals?|sum|summe|mean|average)\s*:?\s*$"
_FEWEST_ROWS = 6  # with fewer, a row may be the sum of the others by chance
_FOOT_ROWS = 5  # a mean may be followed by a deviation, and so on
_KEPT_ROWS = 1000  # to tell the name of a total from a category


def refusing_totals(runs: Iterable[Rows], text: Iterable[int], dialect: Dialect) -> Iterator[Rows]:
    """The rows. Those that would be totals if the table ended are held back until it goes on."""
    foot, line = _Foot(text), None
    held: list[Rows] = []
    for rows in (rows for rows in runs if len(rows.lines)):
        foot.add(rows)
        line, waiting, held = foot.line(), [*held, rows], []
        for run in waiting:
            n_clear = len(run.lines) if line is None else bisect.bisect_left(run.lines, line)
            yield run.cut(slice(0, n_clear))
            held += [run.cut(slice(n_clear, None))] * (n_clear < len(run.lines))
    if line:
        raise ValueError(
            f"{dialect.place(line)} is a row of totals, which would swamp the data. Remove it, or "
            "pass --keep-totals if it is data."
        )


class _Foot:
    """Whether one of the last rows is called a total in a `text` column, or the last is one."""

    def __init__(self, text: Iterable[int]):
        self._tails = {column: pl.Series(dtype=pl.String) for column in text}
        self._lines: list[int] = []
        self._count = 0
        self._sums: Floats | float = 0.0
        self._last: Rows | None = None

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        sums = rows.values.sum(axis=0)
        self._sums += np.nansum(rows.values, axis=0) if np.isnan(sums).any() else sums
        self._last, self._count = rows, self._count + len(rows.lines)
        self._lines = [*self._lines, *rows.lines[-_FOOT_ROWS:]][-_FOOT_ROWS:]
        for column, tail in self._tails.items():
            self._tails[column] = tail.append(rows.text[column].tail(_KEPT_ROWS)).tail(_KEPT_ROWS)

    def line(self) -> int | None:
        named = [line for tail in self._tails.values() for line in self._named(tail)]
        if named and self._count > 2:
            return min(named)
        return self._lines[-1] if self._last and self._sums_up(self._last) else None

    def _named(self, tail: pl.Series) -> list[int]:
        matches = tail.str.contains(_NAMES) & tail.is_unique()
        if tail.drop_nulls().is_duplicated().any():
            matches &= ~tail.str.contains("(?i)average")  # a grade, among categories
        return [
            line for line, match in zip(self._lines, matches.tail(_FOOT_ROWS), strict=True) if match
        ]

    def _sums_up(self, rows: Rows) -> bool:
        last = rows.values[-1]
        given = np.isfinite(last)
        agree = np.isclose(2 * last, self._sums, rtol=1e-4, atol=0)[given]
        telling = self._count >= _FEWEST_ROWS and np.count_nonzero(last[given]) >= 2
        return bool(telling and agree.all())
