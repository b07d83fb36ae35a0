"""Finds the header and the first data row among the first lines of a file."""

import itertools
import re
from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats
from eigenspace.io.csv.cells import BLANK, MISSING, NUMBER, WORD, Spelling, rough_numbers
from eigenspace.io.csv.records import Record, padded_cells
from eigenspace.parameters import argument

_SURE_SERIES = 8  # this many monotonic numbers are unlikely to be chance
_LIKELY_SERIES = 6
_NEAR = slice(1, 10)  # the rows that the first row is compared with
_FEWEST_ROWS = 5  # needed to establish a pattern
_FAR = 3  # times the range of a column
_MOST_PLACES = 8
_MOST_DETAILS = 20  # lines
_COMPARED_ROWS, _COMPARED_COLUMNS = 200, 2000
_MOST_AXES = 3  # header lines of numbers
_NO_RESULT = re.compile(r"(?i)\s*([<>≤≥]\s*([0-9.,]+|[ld]o[dq])|n\.? ?[dn]\.?|bdl|missing)\s*$")
_COMMENT = re.compile(r"[!#]+ ?[^\W\d]{2}")


class Verdict(Enum):
    DATA = auto()
    DOUBT = auto()
    NAMES = auto()


class FirstRow(NamedTuple):
    """How the first row differs from the rest. Only `whole` and `ordered` ignore the other rows."""

    n_numbers: int
    whole: bool
    ordered: bool
    series: bool  # strictly monotonic
    lone_series: bool  # and the other rows show no such trend
    regular: bool  # evenly spaced
    years: bool
    unfractioned: bool  # integers, above rows with decimals
    counting: bool  # 0, 1, 2, …, above rows with decimals
    rounder: bool  # monotonic, and with fewer decimal places
    remote: bool  # far outside the range of most columns
    has_zero: bool  # data often starts from zeros
    has_enough_rows: bool  # there are enough other rows to establish a pattern

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: Floats) -> "FirstRow":
        """`values` has at least two rows, and only the columns where the first has numbers."""
        first, width = values[0], values.shape[1]
        steps = np.diff(values, axis=1)
        order = abs(np.sign(steps).mean(axis=1))
        ordered = order == 1
        even = ordered & (np.ptp(steps, axis=1) <= 1e-3 * np.abs(steps[:, 0]))
        places = _decimal_places(values)
        whole = places == 0
        years = (abs(values - 2000) < 200).min(axis=1)
        series = ordered[0] and not ordered[_NEAR].any()
        unfractioned = whole[0] and steps[0].any() and not whole[1:].any()
        low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
        remote = (np.maximum(low - first, first - high) > _FAR * (high - low)) & (first != 0)
        return cls(
            n_numbers=width,
            whole=whole[0],
            ordered=ordered[0],
            series=series,
            lone_series=series and order[_NEAR].mean() < 0.5,
            regular=width > 2 and even[0] and not even[_NEAR].all(),
            years=ordered[0] and whole[0] and years[0] and not years[_NEAR].any(),
            unfractioned=unfractioned,
            counting=unfractioned and np.array_equal(first, np.arange(width)),
            rounder=width > 2 and ordered[0] and places[0] < places[1:].min(),
            remote=2 * remote.sum() > width,
            has_zero=not first.all(),
            has_enough_rows=len(values) > _FEWEST_ROWS,
        )

    def at_the_top(self, *, lacks_label: bool, has_word: bool) -> Verdict:
        """The verdict when there is no text header above this row."""
        has_corner = (lacks_label or has_word) and self.ordered and (self.whole or self.regular)
        if self._is_unmistakable or has_corner or (self.counting and self.regular):
            return Verdict.NAMES
        doubts = (
            lacks_label,
            self.counting,
            self.whole and self.regular,
            self.series and self.n_numbers >= _LIKELY_SERIES,
            self.rounder and (self.whole or self.has_enough_rows),
            self.has_enough_rows and (self.unfractioned or self.remote),
        )
        return Verdict.DOUBT if any(doubts) else Verdict.DATA

    def under_words(self, *, lacks_label: bool) -> Verdict:
        """The verdict below an apparent text header, where doubt needs stronger evidence."""
        odd = self.unfractioned or (self.remote and self.series and self.n_numbers > 2)
        stands_out = odd and self.has_enough_rows and not self.has_zero
        return Verdict.DOUBT if self._is_unmistakable or lacks_label or stands_out else Verdict.DATA

    @property
    def is_axis(self) -> bool:
        """Whether it is one of several numeric header lines, like wavenumbers above wavelengths."""
        return self._is_unmistakable or (self.ordered and self.remote and self.has_enough_rows)

    @property
    def _is_unmistakable(self) -> bool:
        is_long = self.n_numbers >= _SURE_SERIES
        return self.years or (is_long and (self.regular or self.lone_series))


def _decimal_places(values: Floats) -> NDArray[np.intp]:
    """The largest number of decimal places in each row."""
    inexact = (abs(values.round(places) - values) > 0 for places in range(_MOST_PLACES))
    return np.asarray(sum(cells.any(axis=1) for cells in inexact))


class NoTableError(ValueError):
    """No table was found, though further lines may contain one."""


class Layout(NamedTuple):
    names: list[str] | None  # as written
    body: list[Record]
    width: int
    skipped: list[int]  # lines of text that are neither names nor data
    bare: list[int]  # lines of nothing but separators, between rows of data
    has_other_names: bool = False  # whether the header has several lines

    @property
    def start(self) -> int:
        """The first line of data."""
        return self.body[0].line


def find_layout(records: list[Record], spelling: Spelling, header: int | None) -> Layout:
    """`header` is the line of the column names, 0 if there is none, or None to detect it."""
    grid = _Grid([record for record in records if record.line >= (header or 0)], spelling)
    if header is None:
        named, first = grid.find_header()
    elif header and grid.records[0].line != header:
        raise ValueError(f"{argument('header', header)} names a line that holds no column names")
    else:
        named, first = (0, grid.past_header(0)) if header else (None, 0)
    body = grid.records[first:]
    if not body:
        raise NoTableError
    skipped = [record.line for i, record in enumerate(grid.records[:first]) if i != named]
    bare = [line for line in grid.bare if body[0].line < line < body[-1].line]
    if named is None:
        return Layout(None, body, grid.width, skipped, bare)
    names = grid.names(named, first, joined=header is None)
    return Layout(names, body, len(names), skipped, bare, first > named + 1)


class _Grid:
    """The non-blank records, cut or padded to the width that holds the most numbers."""

    def __init__(self, records: list[Record], spelling: Spelling):
        lengths = np.array([len(record.cells) for record in records], dtype=np.intp)
        cells = pl.Series([cell for record in records for cell in record.cells], dtype=pl.String)
        rows = np.split(spelling.classes(cells), np.cumsum(lengths)[:-1])
        votes: Counter[int] = Counter()
        for row in rows:
            votes[len(row)] += int(np.count_nonzero(row == NUMBER))
        if not votes.total():
            raise NoTableError
        self.width = votes.most_common(1)[0][0]
        filled = [row.any() for row in rows]
        kept = np.flatnonzero(filled)
        self.records = [records[i] for i in kept]
        self.bare = [r.line for i, r in enumerate(records) if lengths[i] > 1 and not filled[i]]
        self._spelling = spelling
        self._classes = np.zeros((len(kept), self.width), dtype=np.int8)
        for into, i in zip(self._classes, kept, strict=True):
            into[: lengths[i]] = rows[i][: self.width]
        lower = self._classes[lengths[kept] == self.width]
        lower = lower[len(lower) // 2 :]  # the lower half has no titles
        numbers = (lower == NUMBER).sum(axis=0)
        self._numeric = (numbers > 0) & (numbers >= (lower == WORD).sum(axis=0))
        self._n_numeric = int(self._numeric.sum())
        self._numbers, self._words, self._missing = map(self._counts, (NUMBER, WORD, MISSING))

    def find_header(self) -> tuple[int | None, int]:
        """The indices of the header record, if there is one, and of the first data record."""
        if (named := self._line_of_names()) is not None:
            first = self.past_header(named)
            self._line_of_numerals(first, under=self.records[named].line)
            return named, first
        wide = np.array([2 * len(record.cells) > self.width for record in self.records])
        numbers, words = self._numbers > 0, self._words > 0
        first = int(np.argmax((2 * self._numbers >= self._n_numeric) | (wide & numbers & ~words)))
        if (named := self._line_of_numerals(first)) is not None:
            return named, named + 1
        # Above it may be rows with missing values or stray words, or ragged ones.
        is_data = np.where(words, numbers & wide, numbers | (self._missing > 0))
        while first and is_data[first - 1]:
            first -= 1
        return None, first

    def names(self, named: int, first: int, *, joined: bool) -> list[str]:
        """One name per column, empty where the header has none."""
        names = self._cells(named)
        is_group_line = self._is_wordy(named + 1) and not names[0] and self._classes[named + 1, 0]
        n_needed = self._n_numeric if is_group_line else self._words[named]
        if joined and first > 1 and self._distinct_words(named) < n_needed:
            names = self._joined_names(named, first)
        if self._rows_have_names(first, len(names)):
            names.insert(0, "")
        if self._classes[first:, len(names) :].any():
            return names  # cells beyond the header make a row ragged, unless they are blank
        width = max([self.width, *(column + 1 for column, name in enumerate(names) if name)])
        return (names + [""] * width)[:width]

    def past_header(self, named: int) -> int:
        """The first data record, after any more text lines, like units, questions or tickers."""
        first = named + 1
        while self._is_wordy(first):
            first += 1
        # Below a multi-line header, pandas writes the index name on a line of its own.
        is_tiered = first > named + 1 or self._is_wordy(named - 1)
        if is_tiered and first + 1 < len(self.records):
            first += (
                self._classes[first, 0] == WORD and not self._classes[first, self._numeric].any()
            )
        return int(first)

    def _is_wordy(self, i: int) -> bool:
        """Whether a record has text, or at most dashes, in the numeric columns."""
        if not 0 <= i < len(self.records) or self._numbers[i]:
            return False
        labels = self._classes[i, ~self._numeric]
        if not self._words[i] and (labels.any() or not len(labels)):
            return False
        if any(map(_NO_RESULT.match, self.records[i].cells[1:][:_COMPARED_COLUMNS])):
            return False
        missing = np.flatnonzero((self._classes[i] == MISSING) & self._numeric)
        return not any(self.records[i].cells[column].strip(" -–—") for column in missing)

    def _cells(self, i: int) -> list[str]:
        cells = pl.Series([cell.strip() for cell in self.records[i].cells])
        return cells.scatter(np.flatnonzero(self._spelling.classes(cells) == BLANK), "").to_list()

    def _joined_names(self, named: int, first: int) -> list[str]:
        """`Close` above `AAA` is `Close_AAA`. A merged cell is written once, at its left end."""
        names, top = self._cells(named), named
        while self._is_wordy(top - 1) and len(self.records[top - 1].cells) == len(names):
            top -= 1
        lines = [self._cells(i) for i in range(top, first) if self._words[i]]
        lines[:-1] = map(_filled_rightwards, lines[:-1])
        for column in range(min(len(names), self.width)):
            if self._numeric[column]:
                names[column] = "_".join(filter(None, (ln[column] for ln in lines if ln[column:])))
            else:
                own = (self._cells(i)[column : column + 1] for i in range(named, first))
                names[column] = [names[column], *filter(None, itertools.chain(*own))][-1]
        return names

    def _counts(self, kind: int) -> NDArray[np.intp]:
        """How many cells of a kind each record has in the numeric columns."""
        return np.asarray((self._classes[:, self._numeric] == kind).sum(axis=1))

    def _line_of_names(self) -> int | None:
        """The record above the data with the most distinct words. Group names and units repeat."""
        numbers, words, count = self._numbers, self._words, self._n_numeric
        is_comment = np.array([bool(_COMMENT.match(record.cells[0])) for record in self.records])
        is_comment &= np.logical_and.accumulate(is_comment) & ~is_comment.all()
        solid = np.flatnonzero((2 * numbers > count) & (words == 0) & ~is_comment)
        above = range(solid[0] if len(solid) else len(self.records) - 1)
        full = 2 * (numbers + words + self._missing) >= count
        full &= np.count_nonzero(self._classes, axis=1) >= min(2, self.width)
        scores = {i: self._distinct_words(i) for i in above if full[i] and words[i]}
        naming = [i for i, score in scores.items() if score >= 2 or (score and not numbers[i])]
        # Export metadata ends with a blank line, and may contain numbers.
        top = self.records[: max(len(above) + 1, _MOST_DETAILS)]
        heights = [1 + "".join(record.cells).count("\n") for record in top]
        blanks = [record.line - n for record, n in zip(top, np.cumsum([0, *heights]), strict=False)]
        naming = naming or [
            i
            for i in range(1, min(_MOST_DETAILS, len(self.records) // 2))
            if blanks[i] > blanks[i - 1] and words[i] == count > 1
            if self._distinct_words(i) == count
        ]

        def rank(i: int) -> tuple[int, ...]:
            return scores.get(i, 0), not is_comment[i], blanks[i], -i

        return max(naming, key=rank, default=None)

    def _distinct_words(self, i: int) -> int:
        """Cells without letters count only if they differ in every column, as dates do."""
        cells = self.records[i].cells
        words = {cells[c] for c in np.flatnonzero((self._classes[i] == WORD) & self._numeric)}
        if len(words) == self._n_numeric > 1:
            return len(words)
        return sum(any(map(str.isalpha, word)) for word in words)

    def _line_of_numerals(self, first: int, under: int = 0) -> int | None:
        """The last record of a numeric header that starts at `first`, or None.

        `under` is the line of a text header above. With one, the verdict is at most DOUBT.
        """
        last, verdict = first, self._verdict(first, under)
        for below in range(first + 2, first + 1 + _MOST_AXES * self._is_series(first)):
            if all(self._is_axis(i, below) for i in range(first, below)):
                last, verdict = below - 1, Verdict.DOUBT
        if verdict is Verdict.DOUBT:
            line = self.records[last].line
            raise ValueError(
                f"line {line} could be column names or data. Pass {argument('header', line)} if it "
                f"holds names, and {argument('header', under)} if it does not"
            )
        return last if verdict is Verdict.NAMES else None

    def _is_series(self, i: int) -> bool:
        steps = np.diff(self._numbers_of(i, len(self.records))[0]) if i < len(self.records) else []
        return len(steps) > 3 and abs(np.sign(steps).mean()) == 1

    def _is_axis(self, i: int, below: int) -> bool:
        has_rows = below < len(self.records) and self._is_series(i)
        return has_rows and FirstRow.of(self._numbers_of(i, below)).is_axis

    def _numbers_of(self, i: int, below: int) -> Floats:
        """The values of record `i` and those from `below` on, where `i` has numbers."""
        records = [self.records[i], *self.records[below : below + _COMPARED_ROWS - 1]]
        columns = np.flatnonzero((self._classes[i] == NUMBER) & self._numeric)[:_COMPARED_COLUMNS]
        width = columns.max(initial=0) + 1
        return rough_numbers(padded_cells(records, width)).reshape(-1, width)[:, columns]

    def _verdict(self, i: int, under: int) -> Verdict:
        if i + 1 >= len(self.records) or self._numbers[i] < max(2, self._n_numeric if under else 0):
            return Verdict.DATA
        row = FirstRow.of(self._numbers_of(i, i + 1))
        lacks_label = bool(self._classes[i, 0] == BLANK and self._classes[i + 1 :, 0].all())
        if under:
            return row.under_words(lacks_label=lacks_label and not self._numeric[0])
        return row.at_the_top(lacks_label=lacks_label, has_word=self._words[i] > 0)

    def _rows_have_names(self, first: int, n_names: int) -> bool:
        """Whether each row starts with a row name that has no header cell, as R writes them."""
        if n_names != self.width - 1 or not self._classes[first:, -1].any():
            return False
        starts = [record.cells[0] for record in self.records[first:]]
        is_name = not self._numeric[0] or all(start.isdecimal() for start in starts)
        return is_name and len(set(starts)) == len(starts)


def _filled_rightwards(cells: list[str]) -> list[str]:
    last = ""
    return [last := cell or last for cell in cells]
