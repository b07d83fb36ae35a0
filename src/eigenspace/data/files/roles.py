"""Which columns of a table in text are measurements: judged by the first rows, and then watched."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from eigenspace.data.files.cells import BLANK, NUMBER, WORD, Sample, Spelling
from eigenspace.data.files.ids import COUNTER, identifies_rows
from eigenspace.data.files.reader import EMPTY, PADDING, TEXT
from eigenspace.linalg.arrays import first_true

_PROBED_CELLS = 256
_DIGIT_FIRST = "^[^A-Za-z]*[0-9]"


class Roles:
    def __init__(self, sample: Sample, names: Sequence[str] | None, spelling: Spelling):
        self._spelling = spelling
        self.aside = _without_numbers(sample, names)
        self.numeric = [c for c in range(sample.width) if c not in self.aside]  # ids too
        self.filled = [c for c in range(sample.width) if self.aside.get(c) != PADDING]
        whole = (sample.values == np.rint(sample.values)) | (sample.classes != NUMBER)
        self.integral = set(np.flatnonzero(whole.all(axis=0)).tolist())
        for column in sorted(self.integral.intersection(self.numeric)):
            name, values = names[column] if names else None, sample.values[:, column]
            first, others = column == self.filled[0], len(self.numeric) - 1
            if reason := identifies_rows(name, values, first=first, others=others):
                self.aside[column] = reason
        self._unsure = {  # the columns for which one number further down is enough
            column
            for column, reason in self.aside.items()
            if reason in (EMPTY, PADDING, COUNTER)
            or (reason == TEXT and sample.column(column).n_unique() <= 2)
        }

    @property
    def open_questions(self) -> set[int]:
        """Columns that start out empty, or counting, may hold measurements further down."""
        return {column for column, reason in self.aside.items() if reason in (EMPTY, COUNTER)}

    def settle(self, runs: Iterator[dict[int, pl.Series]]) -> None:
        """Answer the open questions from as many runs of those columns as it takes."""
        unsettled = self.open_questions
        self._unsure -= unsettled
        while unsettled and (run := next(runs, None)):
            for column in unsettled.copy():
                if self._first_measurement(column, run[column]) is not None:
                    del self.aside[column]
                    unsettled.remove(column)
                elif (self._spelling.classes(run[column]) == WORD).any():
                    self.aside[column] = TEXT
                    unsettled.remove(column)

    def may_be_misjudged(self, column: int) -> bool:
        return column in self._unsure or self.aside[column] == TEXT

    def contradiction(self, column: int, cells: pl.Series) -> int | None:
        """A row that shows a column to have been set aside wrongly."""
        if column in self._unsure:
            return self._first_measurement(column, cells)
        step = len(cells) // _PROBED_CELLS + 1
        probe = cells.gather_every(step)
        if not probe.str.contains(_DIGIT_FIRST).any():
            return None
        classes = self._spelling.classes(probe)
        numbers = classes == NUMBER
        turned = probe.filter(numbers).n_unique() > max(2, 2 * int((classes == WORD).sum()))
        return step * int(numbers.argmax()) if turned else None

    def _first_measurement(self, column: int, cells: pl.Series) -> int | None:
        reason = self.aside[column]
        if reason == TEXT and not cells.str.contains(_DIGIT_FIRST).any():
            return None
        classes = self._spelling.classes(cells)
        telling = classes == NUMBER
        if reason == COUNTER:
            telling &= cells.str.contains("[.,][0-9]*[1-9]").fill_null(False).to_numpy()
        elif reason == PADDING:
            telling = classes != BLANK
        elif cells.filter(classes == WORD).n_unique() > 2:
            return None
        return first_true(telling)


def _without_numbers(sample: Sample, names: Sequence[str] | None) -> dict[int, str]:
    """Why some columns are not numeric. A few stray words among numbers are no reason."""
    classes = sample.classes
    numbers, words = (classes == NUMBER).sum(axis=0), (classes == WORD).sum(axis=0)
    blanks = (classes == BLANK).mean(axis=0)
    # Under a header, a few numbers in a column without a name are the ends of ragged rows.
    bare = blanks == 1 if names is None else (np.array(names) == "") & (blanks > 0.5)
    reasons = {}
    for column in np.flatnonzero((words > numbers) | (numbers == 0) | bare).tolist():
        own, kinds = sample.column(column), classes[:, column]
        if not words[column]:
            reasons[column] = PADDING if bare[column] else EMPTY
        elif not own.filter(kinds == WORD).n_unique() <= 2 < own.filter(kinds == NUMBER).n_unique():
            reasons[column] = TEXT
    return reasons
