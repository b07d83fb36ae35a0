"""Cells of text as numbers, in the ways that people write them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.linalg.arrays import Floats, first_true

BLANK, GAP, NUMBER, WORD = range(4)

_GAPS = ["na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"]
_FILLER = r"^[\s,;]*$"  # a spreadsheet that took the wrong separator leaves its own in the cells
_GROUPING = " '’\u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]}{_GROUPING}][0-9]{{3}})+"
    digits = f"({whole})([{mark}][0-9]*)?|[{mark}][0-9]+"
    return f"(?i)^[-+−]?(({digits})(e[-+]?[0-9]+)?|inf|infinity)$"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


class CellError(ValueError):
    """What is wrong with the cell at `index`. Whoever knows its place completes the message."""

    def __init__(self, index: int, complaint: str):
        super().__init__(complaint)
        self.index = index


class Spelling(NamedTuple):
    na: Sequence[str] = ()  # words for a missing value, besides the usual ones
    decimal: str | None = None  # unknown while every number has been whole
    lenient: bool = False  # whether any other word is a missing value too

    def classes(self, cells: pl.Series) -> NDArray[np.int8]:
        """BLANK, GAP, NUMBER (with either decimal mark) or WORD for each cell."""
        classes = np.full(len(cells), NUMBER, dtype=np.int8)
        hard = np.flatnonzero(~np.isfinite(_cast(cells)))
        text = _stripped(cells.gather(hard))
        is_gap = text.str.to_lowercase().is_in(_GAPS) | text.is_in(list(self.na))
        tests = [text.str.contains(_FILLER), is_gap, text.str.contains("|".join(_NUMBER.values()))]
        classes[hard] = np.select([t.to_numpy() for t in tests], [BLANK, GAP, NUMBER], WORD)
        return classes

    def informed(self, cells: pl.Series, *, doubt_points: bool) -> "Spelling":
        """With the decimal mark that these cells show. `1,234` shows none."""
        if self.decimal:
            return self
        places = cells.str.contains_any([".", ","]).arg_true()
        marked = _stripped(cells.gather(places))
        points, commas = (marked.str.contains(_NUMBER[mark]).to_numpy() for mark in ".,")
        if (points != commas).any():
            return self._replace(decimal="." if points.sum() >= commas.sum() else ",")
        doubtful = points & (doubt_points | marked.str.contains(",").to_numpy())
        if (index := first_true(doubtful)) is not None:
            raise CellError(
                places[index],
                f"{marked[index]!r} is ambiguous: nothing tells whether its mark sets off "
                "thousands or decimals. Name the decimal mark with --decimal . or --decimal ,",
            )
        return self._replace(decimal=".") if points.any() else self

    def numbers(self, cells: pl.Series) -> Floats:
        """NaN where a value is missing. Any other word is an error."""
        mark = self.decimal or "."
        plain = cells if mark == "." else cells.str.replace_many([".", ","], ["?", "."])
        values = _cast(plain)
        hard = np.flatnonzero(np.isnan(values))
        if not len(hard):
            return values
        text = _stripped(cells.gather(hard))
        is_gap = self.classes(text) <= GAP
        understood = is_gap | text.str.contains(_NUMBER[mark]).to_numpy()
        if not self.lenient and (index := first_true(~understood)) is not None:
            raise CellError(int(hard[index]), self._complaint(text[index], mark))
        text = text.str.replace_all(f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
        found = _cast(text.str.replace_many(["−", ","], ["-", "."]))
        values = values.copy()
        values[hard] = np.where(is_gap | ~understood, np.nan, found)
        return values

    def _complaint(self, cell: str, mark: str) -> str:
        if self.classes(pl.Series([cell]))[0] == NUMBER:
            return (
                f"{cell!r} does not have the decimal mark {mark!r} of the table. Correct it, or "
                "name the mark with --decimal."
            )
        return (
            f"{cell[:60]!r} is not a number. Correct it, declare it missing with --na, or set the "
            "column aside with --label."
        )


class Sample(NamedTuple):
    """The cells of the first rows of a table."""

    cells: pl.Series  # row after row
    classes: NDArray[np.int8]  # rows × columns
    values: Floats  # likewise, and rough

    @classmethod
    def of(cls, cells: pl.Series, width: int, spelling: Spelling) -> "Sample":
        classes, values = spelling.classes(cells), rough_numbers(cells)
        return cls(cells, classes.reshape(-1, width), values.reshape(-1, width))

    @property
    def width(self) -> int:
        return int(self.classes.shape[1])

    def column(self, column: int) -> pl.Series:
        return self.cells.gather_every(self.width, column)

    def matches(self, pattern: str) -> NDArray[np.bool_]:
        return self.cells.str.contains(pattern).to_numpy().reshape(-1, self.width)


def cells_in(cells: pl.Series, width: int, columns: Sequence[int]) -> pl.Series:
    """Those of some columns, where cells come row after row."""
    if list(columns) == list(range(width)):
        return cells
    starts = np.arange(0, len(cells), width)
    return cells.gather((starts[:, None] + np.array(columns, dtype=np.intp)).ravel())


def rough_numbers(cells: pl.Series) -> Floats:
    """Good enough to judge a layout by: either mark is decimal, and all else is NaN."""
    return _cast(cells.str.strip_chars().str.replace(",", ".", literal=True))


def _cast(cells: pl.Series) -> Floats:
    return cells.cast(pl.Float64, strict=False).to_numpy()


def _stripped(cells: pl.Series) -> pl.Series:
    return cells.fill_null("").str.strip_chars()
