"""Where a table lies among the first lines of a file."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.data.files.cells import BLANK, GAP, NUMBER, WORD, Spelling, rough_numbers
from eigenspace.data.files.numerals import FirstRow, Verdict
from eigenspace.data.files.records import Record, padded_cells

_MOST_DETAILS = 20  # lines
_COMPARED_ROWS = 200


class NoTableError(ValueError):
    """More lines may yet show one."""


class Layout(NamedTuple):
    names: list[str] | None  # as written
    body: list[Record]
    width: int
    skipped: list[int]  # lines of text that are neither names nor data
    bare: list[int]  # lines of nothing but separators, between rows of data

    @property
    def start(self) -> int:
        """The first line of data."""
        return self.body[0].line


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
    names = None if named is None else grid.names(named, first)
    return Layout(names, body, grid.width if names is None else len(names), skipped, bare)


class _Grid:
    """The records that are not blank, at the width of those that hold the most numbers."""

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
        lower = lower[len(lower) // 2 :]  # out of reach of titles
        numbers = (lower == NUMBER).sum(axis=0)
        self._numeric = (numbers > 0) & (numbers >= (lower == WORD).sum(axis=0))
        self._n_numeric = int(self._numeric.sum())
        self._numbers, self._words, self._gaps = map(self._counts, (NUMBER, WORD, GAP))

    def find_header(self) -> tuple[int | None, int]:
        """The places of the record of names, if there is one, and of the first record of data."""
        if (named := self._line_of_names()) is not None:
            first = self._past_units(named)
            self._holds_names(first, under=self.records[named].line)
            return named, first
        wide = np.array([2 * len(record.cells) > self.width for record in self.records])
        numbers, words = self._numbers > 0, self._words > 0
        first = int(np.argmax((2 * self._numbers >= self._n_numeric) | (wide & numbers & ~words)))
        if self._holds_names(first):
            return first, first + 1
        # Above it may be rows with gaps or stray words, or ragged ones.
        is_data = np.where(words, numbers & wide, numbers | (self._gaps > 0))
        while first and is_data[first - 1]:
            first -= 1
        return None, first

    def names(self, named: int, first: int) -> list[str]:
        """One for each column, and empty where the header has none."""
        cells = pl.Series([cell.strip() for cell in self.records[named].cells])
        names = cells.scatter(np.flatnonzero(self._spelling.classes(cells) == BLANK), "").to_list()
        if self._rows_have_names(first, len(names)):
            names.insert(0, "")
        if self._classes[first:, len(names) :].any():
            return names  # cells beyond the header make a row ragged, unless they are blank
        width = max([self.width, *(column + 1 for column, name in enumerate(names) if name)])
        return (names + [""] * width)[:width]

    def is_wordy(self, i: int) -> bool:
        """Whether a record has words where others have numbers, and neither numbers nor gaps."""
        exists = i < len(self.records)
        return bool(exists and self._words[i] and not self._numbers[i] and not self._gaps[i])

    def _counts(self, kind: int) -> NDArray[np.intp]:
        """How many cells of a kind each record has in the numeric columns."""
        return np.asarray((self._classes[:, self._numeric] == kind).sum(axis=1))

    def _line_of_names(self) -> int | None:
        """The record above the numbers with most distinct words. Group names and units repeat."""
        numbers, words, count = self._numbers, self._words, self._n_numeric
        solid = np.flatnonzero((2 * numbers > count) & (words == 0))
        above = range(solid[0] if len(solid) else len(self.records) - 1)
        full = 2 * (numbers + words + self._gaps) >= count
        full &= np.count_nonzero(self._classes, axis=1) >= min(2, self.width)
        scores = {i: self._distinct_words(i) for i in above if full[i] and words[i]}
        naming = [i for i, score in scores.items() if score >= 2 or (score and not numbers[i])]
        # Details of the export end with a blank line, and may hold numbers.
        blanks = [record.line - i for i, record in enumerate(self.records)]
        naming = naming or [
            i
            for i in range(1, min(_MOST_DETAILS, len(self.records) // 2))
            if blanks[i] > blanks[i - 1] and words[i] == count > 1
            if self._distinct_words(i) == count
        ]
        return max(naming, key=lambda i: (scores.get(i, 0), blanks[i], -i), default=None)

    def _distinct_words(self, i: int) -> int:
        """Words without letters count only if all columns have their own, as dates do."""
        cells = self.records[i].cells
        words = {cells[c] for c in np.flatnonzero((self._classes[i] == WORD) & self._numeric)}
        if len(words) == self._n_numeric > 1:
            return len(words)
        return sum(any(map(str.isalpha, word)) for word in words)

    def _past_units(self, named: int) -> int:
        """The first record of data under a header, which may have a row of units."""
        below = named + 1
        if not self.is_wordy(below):
            return below
        if self._classes[below, ~self._numeric][:1].any():  # units have no label
            line, header = self.records[below].line, self.records[named].line
            raise ValueError(
                f"line {line} has words where the rows below have numbers. Pass --header {line} "
                f"if they are the column names, --header {header} if they are units, and --na if "
                "they mean missing"
            )
        return below + 1

    def _holds_names(self, i: int, under: int = 0) -> bool:
        """Whether a record of numbers, perhaps `under` a line of words, is a header."""
        records = self.records[i : i + _COMPARED_ROWS]
        if len(records) < 2 or self._numbers[i] < max(2, self._n_numeric if under else 0):
            return False
        values = rough_numbers(padded_cells(records, self.width)).reshape(-1, self.width)
        row = FirstRow.of(values[:, (self._classes[i] == NUMBER) & self._numeric])
        lacks_label = bool(self._classes[i, 0] == BLANK and self._classes[i + 1 :, 0].all())
        if under:
            verdict = row.under_words(lacks_label=lacks_label and not self._numeric[0])
        else:
            verdict = row.at_the_top(lacks_label=lacks_label, has_word=self._words[i] > 0)
        if verdict is Verdict.DOUBT:
            line = self.records[i].line
            raise ValueError(
                f"line {line} could be column names or data. Pass --header {line} if it holds "
                f"names, and --header {under} if it does not"
            )
        return verdict is Verdict.NAMES

    def _rows_have_names(self, first: int, n_names: int) -> bool:
        """Whether the rows start with a name for which the header has no cell, as R writes them."""
        if n_names != self.width - 1 or not self._classes[first:, -1].any():
            return False
        starts = [record.cells[0] for record in self.records[first:]]
        is_name = not self._numeric[0] or all(start.isdecimal() for start in starts)
        return is_name and len(set(starts)) == len(starts)
