"""Where a table lies among the first lines of a file, and what its columns hold."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.data.files.cells import BLANK, GAP, NUMBER, WORD, Spelling, rough_numbers
from eigenspace.data.files.reader import EMPTY, PADDING, TEXT
from eigenspace.data.files.records import Record

_SURE_SERIES = 8  # numbers in order, too many to be so by chance
_MOST_DETAILS = 20  # lines
_COMPARED_ROWS = 200

Classes = NDArray[np.int8]


class NoTableError(ValueError):
    """More lines may yet show one."""


class Layout(NamedTuple):
    names: list[str] | None  # as written
    start: int  # the first line after the header
    body: list[Record]
    width: int
    skipped: list[int]  # lines of text that are neither names nor data
    bare: list[int]  # lines of nothing but separators, between rows of data


def find_layout(records: list[Record], spelling: Spelling, header: int | None) -> Layout:
    """`header` is the line of the names, 0 if there is none, or None if that is to be found."""
    grid = _Grid([record for record in records if record.line >= (header or 0)], spelling)
    if header is None:
        named, first = grid.find_header()
    elif header and grid.records[0].line != header:
        raise ValueError(f"--header {header} names a line that holds no column names")
    else:
        named, first = (0, 1 + grid.is_wordy(1)) if header else (None, 0)
    body = grid.records[first:]
    if not body:
        raise NoTableError
    skipped = [record.line for i, record in enumerate(grid.records[:first]) if i != named]
    bare = [line for line in grid.bare if body[0].line < line < body[-1].line]
    if named is None:
        return Layout(None, body[0].line, body, grid.width, skipped, bare)
    names = [cell.strip() for cell in grid.records[named].cells]
    filled = np.flatnonzero(spelling.classes(pl.Series(names)) != BLANK)
    if grid.names_rows(first, len(names)):
        names, filled = ["", *names], filled + 1
    # Cells beyond the header make a row ragged, unless they are blank.
    has_extras = grid.classes[first:, len(names) :].any()
    width = len(names) if has_extras else max(grid.width, int(filled[-1]) + 1)
    kept = {column: names[column] for column in filled.tolist()}
    names = [kept.get(column, "") for column in range(width)]
    return Layout(names, body[0].line, body, width, skipped, bare)


def padded_cells(records: Sequence[Record], width: int) -> pl.Series:
    """The cells of the records, row after row, cut or filled up to one width."""
    rows = (r.cells if len(r.cells) == width else (r.cells + [""] * width)[:width] for r in records)
    return pl.Series(list(itertools.chain.from_iterable(rows)), dtype=pl.String)


def non_numeric(cells: pl.Series, classes: Classes, names: list[str] | None) -> dict[int, str]:
    """Why some columns are not numeric. A few stray words among numbers are no reason."""
    numbers, words = (classes == NUMBER).sum(axis=0), (classes == WORD).sum(axis=0)
    blanks = (classes == BLANK).mean(axis=0)
    # Under a header, a few numbers in a column without a name are the ends of ragged rows.
    bare = blanks == 1 if names is None else (np.array(names) == "") & (blanks > 0.5)
    reasons = {}
    for column in np.flatnonzero((words > numbers) | (numbers == 0) | bare).tolist():
        own, kinds = cells.gather_every(classes.shape[1], column), classes[:, column]
        if not words[column]:
            reasons[column] = PADDING if bare[column] else EMPTY
        elif not own.filter(kinds == WORD).n_unique() <= 2 < own.filter(kinds == NUMBER).n_unique():
            reasons[column] = TEXT
    return reasons


class _Grid:
    """The records that are not blank, at the width of those that hold the most numbers."""

    def __init__(self, records: list[Record], spelling: Spelling):
        lengths = np.array([len(record.cells) for record in records], dtype=np.intp)
        cells = pl.Series([cell for record in records for cell in record.cells], dtype=pl.String)
        classes = spelling.classes(cells)
        rows = np.split(classes, np.cumsum(lengths)[:-1])
        votes: Counter[int] = Counter()
        for row in rows:
            votes[len(row)] += int(np.count_nonzero(row == NUMBER))
        if not votes.total():
            raise NoTableError
        self.width = votes.most_common(1)[0][0]
        kept = [i for i, row in enumerate(rows) if row.any()]
        self.records = [records[i] for i in kept]
        blank = set(range(len(records))).difference(kept)
        self.bare = [records[i].line for i in sorted(blank) if lengths[i] > 1]
        self.classes = np.zeros((len(kept), self.width), dtype=np.int8)
        for into, i in zip(self.classes, kept, strict=True):
            into[: lengths[i]] = rows[i][: self.width]
        lower = self.classes[lengths[kept] == self.width]
        lower = lower[len(lower) // 2 :]  # out of reach of titles
        numbers = (lower == NUMBER).sum(axis=0)
        self.numeric = (numbers > 0) & (numbers >= (lower == WORD).sum(axis=0))

    def find_header(self) -> tuple[int | None, int]:
        """The places of the record of names, if there is one, and of the first record of data."""
        over, count = self.classes[:, self.numeric], self.numeric.sum()
        numbers, words = (over == NUMBER).sum(axis=1), (over == WORD).sum(axis=1)
        solid = np.flatnonzero((2 * numbers > count) & (words == 0))
        above = range(solid[0] if len(solid) else len(over) - 1)
        full = 2 * (over != BLANK).sum(axis=1) >= count
        full &= np.count_nonzero(self.classes, axis=1) >= min(2, self.width)
        scores = {i: self._distinct_words(i) for i in above if full[i] and words[i]}
        naming = [i for i, score in scores.items() if score >= 2 or (score and not numbers[i])]
        # Details of the export end with a blank line, and may hold numbers.
        blanks = [record.line - i for i, record in enumerate(self.records)]
        naming = naming or [
            i
            for i in range(1, min(_MOST_DETAILS, len(over) // 2))
            if blanks[i] > blanks[i - 1] and words[i] == count > 1
            if self._distinct_words(i) == count
        ]
        if naming:  # Group names and units repeat.
            named = max(naming, key=lambda i: (scores.get(i, 0), blanks[i], -i))
            return named, self._first_below(named)
        wide = np.array([2 * len(record.cells) > self.width for record in self.records])
        first = int(np.argmax((2 * numbers >= count) | (wide & (numbers > 0) & (words == 0))))
        if self._is_series_of_names(first):
            return first, first + 1
        while first and (over[first - 1] != BLANK).any():
            if words[first - 1] and not (numbers[first - 1] and wide[first - 1]):
                break
            first -= 1  # rows with gaps or stray words, or ragged ones
        return None, first

    def names_rows(self, first: int, n_names: int) -> bool:
        """Whether the rows start with a name for which the header has no cell, as R writes them."""
        if n_names != self.width - 1 or not self.classes[first:, -1].any():
            return False
        starts = [record.cells[0] for record in self.records[first:]]
        is_name = not self.numeric[0] or all(start.isdecimal() for start in starts)
        return is_name and len(set(starts)) == len(starts)

    def is_wordy(self, i: int) -> bool:
        """Whether a record has words where others have numbers, and neither numbers nor gaps."""
        kinds = self.classes[i : i + 1, self.numeric]
        return bool((kinds == WORD).any() and not np.isin(kinds, (GAP, NUMBER)).any())

    def _first_below(self, named: int) -> int:
        """The first record of data under a header, which may have a row of units."""
        first, header = named + 1, self.records[named].line
        if self.is_wordy(first):
            if self.classes[first, ~self.numeric][:1].any():  # units have no label
                line = self.records[first].line
                raise ValueError(
                    f"line {line} has words where the rows below have numbers. Pass --header "
                    f"{line} if they are the column names, --header {header} if they are units, "
                    "and --na if they mean missing"
                )
            first += 1
        self._is_series_of_names(first, header)
        return first

    def _distinct_words(self, i: int) -> int:
        """Words without letters count only if all columns have their own, as dates do."""
        cells = self.records[i].cells
        words = {cells[c] for c in np.flatnonzero((self.classes[i] == WORD) & self.numeric)}
        if len(words) == self.numeric.sum() > 1:
            return len(words)
        return sum(any(map(str.isalpha, word)) for word in words)

    def _is_series_of_names(self, i: int, header: int = 0) -> bool:
        """Whether a first row of numbers is a header, of years, wavelengths or codes.

        Under the line of another `header` that is never sure, and it takes more to raise a doubt.
        """
        records = self.records[i : i + _COMPARED_ROWS]
        if len(records) < 2:
            return False
        columns = np.flatnonzero((self.classes[i] == NUMBER) & self.numeric)
        if len(columns) < 2 or (header and len(columns) < self.numeric.sum()):
            return False
        values = rough_numbers(padded_cells(records, self.width)).reshape(-1, self.width)
        values, rest = values[:, columns], slice(1, 10)
        with np.errstate(all="ignore"):
            steps = np.diff(values, axis=1)
            order = abs(np.sign(steps).mean(axis=1))
            ordered = order == 1
            even = ordered & (np.ptp(steps, axis=1) <= 1e-3 * np.abs(steps[:, 0]))
            whole, years = (values % 1 > 0).sum(axis=1) == 0, (abs(values - 2000) < 200).min(axis=1)
        series = ordered[0] and not ordered[rest].any()
        regular = len(columns) > 2 and even[0] and not even[rest].all()
        dated = ordered[0] and whole[0] and years[0] and not years[rest].any()
        stands_out = whole[0] and steps[0].any() and not whole[1:].any()
        counted = stands_out and np.array_equal(values[0], np.arange(len(columns)))
        is_long = len(columns) >= _SURE_SERIES
        no_label = self.classes[i, 0] == BLANK and self.classes[i + 1 :, 0].all()
        has_corner = no_label or (self.classes[i, self.numeric] == WORD).any()
        sure = dated or (is_long and (regular or (series and order[rest].mean() < 0.5)))
        stands_out &= len(records) > 5 or (ordered[0] and len(columns) > 2 and not header)
        if header:  # Data often starts from zeros.
            doubtful = sure or (no_label and not self.numeric[0])
            doubtful |= stands_out and values[0].all()
        elif sure or (counted and regular) or (ordered[0] and has_corner and (whole[0] or regular)):
            return True
        else:
            doubtful = counted or stands_out or no_label
            doubtful |= (whole[0] and regular) or (is_long and series)
        if doubtful:
            line = self.records[i].line
            raise ValueError(
                f"line {line} could be column names or data. Pass --header {line} if it holds "
                f"names, and --header {header} if it does not"
            )
        return False
