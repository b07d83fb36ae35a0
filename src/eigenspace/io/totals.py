"""Finds and removes spreadsheet rows of totals, anywhere in a file and in any language."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Floats
from eigenspace.io.aggregates import COLUMNS, LAST_ROWS, Comparison, exact_sums
from eigenspace.io.reader import Part
from eigenspace.parameters import argument
from eigenspace.sources.read_options import ReadOptions

MOST_HELD = 5000  # rows. A longer table is fully searched only if it shows signs of totals.
NAMING_COLUMNS = 3  # label columns searched for words like "Total"
_MOST_LABELS = 1000  # beyond the buffered rows
_PEAK_RATIO = 10  # times the other values, as the sum of a large group would be

_SUM = "(sub-?|grand )?tota(l|ls|le|al|ux)|sum|summe|(gesamt)?(summe|ergebnis)|gesamt|итого"
_MEAN = "mean|average|mittelwert|durchschnitt|moyenne"
_TOTAL = rf"(?i)^\s*({_SUM}|{_MEAN})\s*:?\s*$"
_STATISTIC = (
    r"(?i)^\s*(avg|sd|s\.d\.|std|st\.? ?dev\.?|std\.? dev\.?|standard deviation|sem?|var|variance|"
    r"min|max|minimum|maximum|median|count|[257][05]%)\s*:?\s*$"
)
_SUBTOTAL = rf"(?i)^({_SUM}) | ({_SUM}|{_MEAN})$"


def _advice() -> str:
    drop, keep = argument("drop_totals", True), argument("keep_totals", True)
    return f"Pass {drop} to leave out such rows, or {keep} if they are data."


class Totals:
    """The total rows of one file. A pass that finds one after yielding it sets `misjudgement`."""

    def __init__(self, name: str, options: ReadOptions, *, can_reread: bool):
        self._name, self._drops_all, self._can_reread = name, options.drop_totals, can_reread
        self.places: dict[int, str] = {}  # locations, by row index
        self.misjudgement = ""

    def skipped(self, parts: Iterable[Part], start: int = 0) -> Iterator[Part]:
        """The parts without the known total rows."""
        for part in parts:
            own = [row - start for row in self.places if start <= row < start + part.n_rows]
            start += part.n_rows
            if len(own) < part.n_rows:
                yield part.without(own)

    def searched(self, read: Callable[[], Iterable[Part]]) -> Iterator[Part]:
        """Like `skipped`, but also search for totals. Suspect trailing rows are held back."""
        search = _Search(np.inf if self._drops_all else MOST_HELD, self._can_reread)
        held: list[Part] = []
        n_released, self.misjudgement = 0, ""

        def released(stop: int) -> Iterator[Part]:
            nonlocal n_released
            while n_released < stop:
                part, start = held.pop(0), n_released
                n_released += (count := min(stop - start, part.n_rows))
                if count < part.n_rows:
                    held.insert(0, part.cut(slice(count, part.n_rows)))
                yield from self.skipped([part.cut(slice(0, count))], start)

        for part in read():
            held.append(part)
            search.add(part)
            yield from released(search.first_suspect())
        if (found := search.result()) is None and self._can_reread:
            search = _Search(np.inf, True)
            for part in read():
                search.add(part)
            found = search.result()
        if found is None or (found.doubtful and not self._drops_all):
            row = min(found.doubtful) if found else n_released
            place = search.place(row) if row < search.n_rows else f"Some row of {self._name}"
            raise ValueError(f"{place} may be a row of totals. {_advice()}")
        new = sorted((found.sure | found.doubtful) - set(self.places))
        self.places |= {row: search.place(row) for row in new}
        if new and new[0] < n_released:
            advice = _advice() if self._can_reread else "Save the pipe to a file first."
            self.misjudgement = f"{self.places[new[0]]} holds totals. {advice}"
        else:
            yield from released(n_released + sum(part.n_rows for part in held))


class _Found(NamedTuple):
    sure: frozenset[int] = frozenset()
    doubtful: frozenset[int] = frozenset()  # labelled but not adding up, or possibly a chance match


class _Search:
    """Scans the rows of one file, buffering at most `most_rows` of them."""

    def __init__(self, most_rows: float, can_reread: bool):
        self.n_rows, self._most_rows, self._can_reread = 0, most_rows, can_reread
        self._held: list[Floats] = []
        self._sums, self._highest, self._lowest, self._last = np.zeros((4, COLUMNS))
        self._labels: dict[int, str] = {}  # of the rows whose label may mean a total
        self._has_categories = False
        self._locators: list[tuple[int, Callable[[int], str]]] = []

    @np.errstate(all="ignore")
    def add(self, part: Part) -> None:
        step, room = part.values.shape[1] // COLUMNS or 1, self._most_rows - self.n_rows
        values, room = part.values[:, ::step][:, :COLUMNS], int(np.clip(room, 0, part.n_rows))
        sums, own = values.sum(axis=0, dtype=np.float64), slice(values.shape[1])
        self._sums[own] += np.nansum(values, 0, np.float64) if np.isnan(sums).any() else sums
        self._highest[own] = np.fmax(self._highest[own], np.fmax.reduce(values))
        self._lowest[own] = np.fmin(self._lowest[own], np.fmin.reduce(values))
        self._last[own] = values[-1]
        if room:
            self._held.append(np.full((room, COLUMNS), np.nan))
            self._held[-1][:, own] = values[:room]
        else:
            self._locators = self._locators[: len(self._held)] + self._locators[-LAST_ROWS:]
        self._locators.append((self.n_rows, part.place))
        reads_all = room or (self._can_reread and len(self._labels) < _MOST_LABELS)
        first = 0 if reads_all else max(part.n_rows - LAST_ROWS, 0)
        for cells in [cells for cells in part.labels if cells.dtype == pl.String][:NAMING_COLUMNS]:
            cells = cells.alias("")  # Polars reads some names as regexes
            self._has_categories |= bool(room and cells[:room].drop_nulls().is_duplicated().any())
            self._add_labels(np.arange(first, part.n_rows), cells[first:])
        self._add_labels(part.words.rows, part.words.cells)
        self.n_rows += part.n_rows

    def place(self, row: int) -> str:
        start, place = next(entry for entry in reversed(self._locators) if entry[0] <= row)
        return place(row - start)

    @np.errstate(all="ignore")
    def first_suspect(self) -> int:
        """The first of the trailing rows that would be totals if the file ended here."""
        named = [row for row in self._suspicious() if row >= self.n_rows - LAST_ROWS]
        given = np.isfinite(self._last) & (self._last != 0)
        agree = abs(self._last - self._sums / 2) <= 1e-3 * abs(self._last)
        is_sum = self.n_rows > 2 and 2 * agree[given].sum() > max(given.sum(), 2)
        return min([*named, self.n_rows - is_sum])

    @np.errstate(all="ignore")
    def result(self) -> _Found | None:
        """The totals, or None if there may be some but too few rows were buffered to tell."""
        if self.n_rows < 3:
            return _Found()
        values = np.asfortranarray(np.concatenate(self._held))
        values = np.where(np.isfinite(values), values, np.nan)
        if len(values) < self.n_rows:
            return None if self._has_signs(values) else _Found()
        totals, subtotals = self._named(_TOTAL), self._subtotals()
        sure = Comparison(values, totals + subtotals, []).find(totals, subtotals)
        beside = self._statistics()
        if sure:  # "SD" above the totals may be South Dakota
            beside = [row for row in beside if row > min(sure)]
        elif beside:
            sure = Comparison(values, totals + subtotals, beside).find(totals, subtotals)
        largest = np.fmax.reduce(np.delete(values, totals, axis=0), initial=-np.inf)
        is_largest = (values > largest).sum(axis=1) > (values <= largest).sum(axis=1)
        doubtful = {r for r in self._suspicious() if r >= self.n_rows - LAST_ROWS or is_largest[r]}
        if doubtful := (doubtful | (set() if sure else exact_sums(values))) - sure:
            return _Found(frozenset(sure), frozenset([*doubtful, *beside]))
        return _Found(frozenset([*sure, *beside] if sure else []))

    def _has_signs(self, first_rows: Floats) -> bool:
        peaks = np.where(self._sums > 0, self._highest, self._lowest)
        is_total = np.isclose((self._sums / peaks)[:, None], [2, 3], rtol=1e-3).any(axis=1)
        if is_total.sum() >= 2 or self.first_suspect() < self.n_rows:
            return True
        has_peak = abs(peaks) > _PEAK_RATIO * np.sort(np.nan_to_num(abs(first_rows)), axis=0)[-5]
        if self._can_reread and (self._suspicious() or (self._subtotals() and has_peak.any())):
            return True
        comparison = Comparison(first_rows, [], [])
        return bool(comparison.after_runs(np.arange(len(first_rows)), is_whole=False))

    def _subtotals(self) -> list[int]:
        """Rows labelled like `North Total`, or `Total` in a column of categories."""
        repeated = set(self._named(_TOTAL, unique=False)) - set(self._named(_TOTAL))
        return sorted({*self._named(_SUBTOTAL, unique=False), *repeated})

    def _statistics(self) -> list[int]:
        """Rows labelled like `SD` or `Max`, if only other statistics and totals follow them."""
        named, first = self._named(_STATISTIC), self.n_rows
        while first - 1 in self._labels:
            first -= 1
        return [row for row in named if row >= first]

    def _add_labels(self, rows: np.ndarray, cells: pl.Series) -> None:
        if len(cells):
            matches = cells.str.contains(f"{_TOTAL}|{_STATISTIC}|{_SUBTOTAL}").arg_true()
            indices = (self.n_rows + rows[matches.to_numpy()]).tolist()
            self._labels.update(zip(indices, cells.gather(matches), strict=True))

    def _suspicious(self) -> list[int]:
        """The rows labelled as totals. In a column of categories, "average" is a grade."""
        grades = self._named("(?i)average") if self._has_categories else []
        return [row for row in self._named(_TOTAL) if row not in grades]

    def _named(self, pattern: str, unique: bool = True) -> list[int]:
        """Rows whose label matches. A repeated label is a category, so `unique` excludes it."""
        if not self._labels:
            return []
        labels = pl.Series(list(self._labels.values()))
        matches = labels.str.contains(pattern) & (labels.is_unique() | (not unique))
        return sorted(pl.Series(list(self._labels)).filter(matches))
