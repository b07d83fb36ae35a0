"""Rows that sum or average other rows, as spreadsheets have them: anywhere, and in any language.

A row without a telling label counts only if so close a match is very unlikely by chance.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from eigenspace.data.files.reader import Part
from eigenspace.linalg.arrays import Floats

MOST_HELD = 5000  # rows. A longer table is searched whole only if it shows signs of totals.
_COLUMNS = 8  # that are compared
_LAST_ROWS = 8  # a mean may be followed by a standard deviation, and so on
_FEWEST_ROWS = 6  # with fewer, a row is often the sum of the others by chance
_MOST_TRIED = 100  # rows, in one search
_CHANCE = 1e-5  # that any row of an ordinary table matches as well
_CHANCE_OF_ONE = 0.01  # among subtotals, whose evidence adds up

_SUM = "(sub-?|grand )?tota(l|ls|le|al|ux)|sum|summe|(gesamt)?(summe|ergebnis)|gesamt|итого"
_MEAN = "mean|average|mittelwert|durchschnitt|moyenne"
_TOTAL = rf"(?i)^\s*({_SUM}|{_MEAN})\s*:?\s*$"
_STATISTIC = (
    r"(?i)^\s*(avg|sd|s\.d\.|std|st\.? ?dev\.?|std\.? dev\.?|standard deviation|sem?|var|variance|"
    r"min|max|minimum|maximum|median|count|[257][05]%)\s*:?\s*$"
)
_SUBTOTAL = rf"(?i)^({_SUM}) | ({_SUM}|{_MEAN})$"


class Totals(NamedTuple):
    """Rows of one file, by index."""

    sure: frozenset[int] = frozenset()
    doubtful: frozenset[int] = frozenset()  # they are named so but do not add up, or may by chance


class Search:
    """Follows the rows of one file, and holds at most `most_rows` of them."""

    def __init__(self, most_rows: float):
        self.n_rows, self._most_rows = 0, most_rows
        self._held: list[Floats] = []
        self._sums, self._highest, self._lowest, self._last = np.zeros((4, _COLUMNS))
        self._labels: dict[int, str] = {}  # of the rows that may be named as totals
        self._has_categories = False
        self._places: list[tuple[int, Callable[[int], str]]] = []

    @np.errstate(all="ignore")
    def add(self, part: Part, labels: list[pl.Series]) -> None:
        step, room = part.values.shape[1] // _COLUMNS or 1, self._most_rows - self.n_rows
        values, room = part.values[:, ::step][:, :_COLUMNS], int(min(room, part.n_rows))
        sums, own = values.sum(axis=0, dtype=np.float64), slice(values.shape[1])
        self._sums[own] += np.nansum(values, 0, np.float64) if np.isnan(sums).any() else sums
        self._highest[own] = np.fmax(self._highest[own], np.fmax.reduce(values))
        self._lowest[own] = np.fmin(self._lowest[own], np.fmin.reduce(values))
        self._last[own] = values[-1]
        if is_held := room > 0:
            self._held.append(np.full((room, _COLUMNS), np.nan))
            self._held[-1][:, own] = values[:room]
        else:
            self._places = self._places[: len(self._held)] + self._places[-_LAST_ROWS:]
        self._places.append((self.n_rows, part.place))
        for cells in labels:
            rows = np.r_[: max(room, 0), max(room, part.n_rows - _LAST_ROWS, 0) : part.n_rows]
            if is_held and not self._has_categories:
                self._has_categories = cells[:room].alias("").drop_nulls().is_duplicated().any()
            self._add_labels(rows, cells.gather(rows))
        self._add_labels(part.words.rows, part.words.cells)
        self.n_rows += part.n_rows

    def place(self, row: int) -> str:
        start, place = next(entry for entry in reversed(self._places) if entry[0] <= row)
        return place(row - start)

    @np.errstate(all="ignore")
    def first_suspect(self) -> int:
        """The first of the last rows that would be totals if the file ended here."""
        named = [row for row in self._suspicious() if row >= self.n_rows - _LAST_ROWS]
        given = np.isfinite(self._last) & (self._last != 0)
        agree = abs(self._last - self._sums / 2) <= 1e-3 * abs(self._last)
        is_sum = self.n_rows > 2 and 2 * agree[given].sum() > max(given.sum(), 2)
        return min([*named, self.n_rows - is_sum])

    @np.errstate(all="ignore")
    def totals(self) -> Totals | None:
        """None if there may be some, but too few rows were held to tell."""
        if self.n_rows < 3:
            return Totals()
        values = np.asfortranarray(np.concatenate(self._held))
        values = np.where(np.isfinite(values), values, np.nan)
        held = len(values)
        totals, statistics, subtotals = (
            [row for row in self._named(pattern, unique) if row < held]
            for pattern, unique in ((_TOTAL, True), (_STATISTIC, True), (_SUBTOTAL, False))
        )
        repeated = sorted(set(self._named(_TOTAL, unique=False)) - set(self._named(_TOTAL)))
        subtotals += [row for row in repeated if row < held]
        sure = _Comparison(values, totals + subtotals, statistics).find(totals, subtotals)
        if held < self.n_rows:
            shares = self._sums / np.where(self._sums > 0, self._highest, self._lowest)
            is_peak = np.isclose(shares[:, None], [2, 3], rtol=1e-3).any(axis=1)
            has_signs = sure or is_peak.sum() >= 2 or self.first_suspect() < self.n_rows
            return None if has_signs else Totals()
        largest = np.fmax.reduce(np.delete(values, totals, axis=0), initial=-np.inf)
        doubtful = {
            row
            for row in self._suspicious()
            if row >= held - _LAST_ROWS
            or (values[row] > largest).sum() > (values[row] <= largest).sum()
        }
        doubtful = (doubtful | (set() if sure else _exact_sums(values))) - sure
        beside = frozenset(statistics if sure or doubtful else ())
        return Totals(frozenset(sure), beside | doubtful) if doubtful else Totals(beside | sure)

    def _add_labels(self, rows: np.ndarray, cells: pl.Series) -> None:
        if len(cells):
            cells = cells.alias("")  # Polars takes some names for patterns
            matches = cells.str.contains(f"{_TOTAL}|{_STATISTIC}|{_SUBTOTAL}").arg_true()
            indices = (self.n_rows + rows[matches.to_numpy()]).tolist()
            self._labels.update(zip(indices, cells.gather(matches), strict=True))

    def _suspicious(self) -> list[int]:
        """The rows that are called totals. Among categories, "average" is a grade."""
        grades = self._named("(?i)average") if self._has_categories else []
        return [row for row in self._named(_TOTAL) if row not in grades]

    def _named(self, pattern: str, unique: bool = True) -> list[int]:
        """A label that many rows have is a category."""
        if not self._labels:
            return []
        labels = pl.Series(list(self._labels.values()))
        matches = labels.str.contains(pattern) & (labels.is_unique() | (not unique))
        return sorted(pl.Series(list(self._labels)).filter(matches))


class _Comparison:
    """Rows against the sums and means of other rows."""

    def __init__(self, values: Floats, named: list[int], statistics: list[int]):
        self._values, self._named = values, np.zeros(len(values), dtype=bool)
        self._named[named] = True
        self._rows = np.delete(np.arange(len(values)), statistics)
        self._filled, self._present = np.nan_to_num(values), ~np.isnan(values)
        self._sorted = np.sort(values, axis=0)
        counts = self._present.sum(axis=0)
        ranks = np.linspace(0, np.maximum(counts - 1, 0), min(len(values), 256)).round().astype(int)
        self._quantiles = np.take_along_axis(self._sorted, ranks, axis=0)
        self._resolution = _resolution(self._quantiles).min(axis=0)
        self._spread = self._quantiles[-1 - len(ranks) // 8] - self._quantiles[len(ranks) // 8]

    def find(self, totals: list[int], subtotals: list[int]) -> set[int]:
        found = self._after_runs(self._rows) or self._after_runs(self._rows[::-1])
        data = _others(self._rows, [*found, *totals])
        if len(subtotals) > 1 and not found:  # sorting may have parted them from their rows
            parts, rest = self._filled[subtotals].sum(axis=0), _others(data, subtotals)
            agree = np.isclose(parts, self._filled[rest].sum(axis=0), rtol=1e-3)[parts != 0]
            if 2 * agree.sum() > len(agree):
                found, data = set(subtotals), rest
        sums, counts = self._filled[data].sum(axis=0), self._present[data].sum(axis=0)
        found.update(row for row, _ in self._matches(np.array(totals, dtype=np.intp), sums, counts))
        if len(data) > 2:
            others = sums - self._filled[data], counts - self._present[data]
            found.update(row for row, p in self._matches(data, *others) if p * len(data) < _CHANCE)
        return found | self._statistics_below(found)

    def _after_runs(self, rows: np.ndarray) -> set[int]:
        """Totals of the rows since the last total, or since an earlier one, as Excel nests them."""
        found: list[int] = []
        runs: list[tuple[Floats, Floats]] = []  # the sums and counts of those that are closed
        start, chance = 0, 1.0
        while start < len(rows):
            if runs and self._closes(rows[start], runs):
                found.append(int(rows[start]))
                start += 1
                continue
            length, own_chance = self._first_run(rows[start:])
            if not length:
                break
            run = rows[start : start + length]
            runs.append((self._filled[run].sum(axis=0), self._present[run].sum(axis=0)))
            found.append(int(rows[start + length]))
            start, chance = start + length + 1, chance * (own_chance if length > 1 else 1)
        covers_table = len(rows) - start <= max(_LAST_ROWS, len(rows) // 2 * (len(runs) > 1))
        return set(found) if chance * len(rows) < _CHANCE and covers_table else set()

    def _first_run(self, rows: np.ndarray) -> tuple[int, float]:
        """How many rows come before the first that is their total, and the chance of that."""
        reach = 64
        while True:
            run, later = rows[:reach][:-1], rows[1:reach]
            sums, counts = self._filled[run].cumsum(axis=0), self._present[run].cumsum(axis=0)
            for row, chance in self._matches(later, sums, counts):
                if chance * (length := 1 + int(np.argmax(later == row))) < _CHANCE_OF_ONE:
                    return length, chance
            if reach >= len(rows):
                return 0, 1.0
            reach *= 64

    def _closes(self, row: int, runs: list[tuple[Floats, Floats]]) -> bool:
        """Whether a row right after a total covers the last run again, or several."""
        last = runs[-_MOST_TRIED:][::-1]
        sums, counts = (np.cumsum(part, axis=0) for part in zip(*last, strict=True))
        if len(last) < len(runs):
            sums[-1], counts[-1] = np.sum(runs, axis=0)
        matches = self._matches(np.full(len(sums), row), sums, counts)
        return any(chance * len(runs) < _CHANCE_OF_ONE for _, chance in matches)

    def _matches(
        self, rows: np.ndarray, sums: Floats, counts: Floats
    ) -> Iterator[tuple[int, float]]:
        """The rows that hold, in most columns, the sum or the mean that is given for them.

        Each comes with the chance that an ordinary row does, or with 0 if it is named a total.
        """
        values, resolution = self._values[rows], self._resolution
        sums, counts = np.broadcast_to(sums, values.shape), np.broadcast_to(counts, values.shape)
        errors = abs(values - sums), abs(values - sums / counts)
        rough = np.maximum(resolution, 0.05 * np.maximum(abs(values), self._spread))
        near = np.flatnonzero(_most(np.fmin(*errors) <= rough, values))
        values, rows, counts = values[near], rows[near], counts[near]
        # The total was rounded, and so may each of its terms have been.
        slack = _resolution(values) / 2 + 1e-6 * abs(values)
        is_sum = errors[0][near] <= slack + resolution * np.sqrt(counts)
        is_mean = errors[1][near] <= slack + resolution / np.sqrt(counts)
        middle = (self._quantiles[0] + self._quantiles[-1]) / 2  # the centre of a design is data
        is_mean &= (abs(values - middle) > slack) | self._named[rows, None]
        error = np.maximum(np.where(is_sum, errors[0][near], errors[1][near]), slack)
        agree = is_sum | is_mean
        telling = agree & (8 * error < np.maximum(self._spread, abs(values) * is_sum))
        is_likely = _most(agree, values) & (self._named[rows] | (telling.sum(axis=1) > 1))
        for i in np.flatnonzero(is_likely)[:_MOST_TRIED].tolist():
            row, own_errors = int(rows[i]), np.where(telling[i], error[i], np.inf)
            yield row, 0.0 if self._named[row] else self._chance(values[i], own_errors)

    def _chance(self, row: Floats, errors: Floats) -> float:
        """That an ordinary row comes so near, by the k-nearest-neighbour density of each column."""
        distances, size = np.sort(abs(self._quantiles - row), axis=0), len(self._quantiles)
        k = min(int(size**0.5) + 1, size - 1)
        density = k / size * errors / np.maximum(distances[k], errors)
        ties = ((distances <= errors).sum(axis=0) - 1) / size
        chances = 2 * np.maximum(density, ties) / self._independence  # as a sum, or as a mean
        return float(np.prod(np.fmin(chances, 1)))

    @cached_property
    def _independence(self) -> Floats:
        """√(1 − R²) of each column's ranks on those of the columns before it."""
        ranks = np.column_stack(list(map(np.searchsorted, self._sorted.T, self._values.T)))
        ranks = ranks - ranks.mean(axis=0)
        ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1)
        return np.diag(np.linalg.cholesky(ranks.T @ ranks + 1e-9 * np.eye(_COLUMNS)))

    def _statistics_below(self, found: set[int]) -> set[int]:
        """The last rows below a total, if they are a standard deviation and other statistics."""
        first = min((row for row in found if row >= len(self._values) - _LAST_ROWS), default=0)
        data = _others(np.arange(first), list(found))
        rows = _others(np.arange(first, len(self._values)), list(found))
        if len(data) < 3 or not len(rows):
            return set()
        frame, last = pl.DataFrame(self._values[data], nan_to_null=True), self._values[rows]
        known = [frame.std(), frame.std(0), frame.var(), frame.median(), frame.min(), frame.max()]
        errors = abs(last - pl.concat(known).to_numpy()[:, None])
        agree = ~(errors > _resolution(last) / 2 + 1e-6 * abs(last)).any(axis=2)
        is_spread = agree[:3].any(axis=0) & (_resolution(last) < 1).any(axis=1)
        return set(rows.tolist()) if is_spread.any() and agree.any(axis=0).all() else set()


def _exact_sums(values: Floats) -> set[int]:
    """The rows that are the sum of the others in every column, and like no other row in two."""
    halves = np.nansum(values, axis=0) / 2
    agree = np.isclose(values, halves, rtol=1e-6, atol=0) & (halves != 0)
    is_sum = (agree | np.isnan(values) | ((values == 0) & (halves == 0))).all(axis=1)
    is_sum &= np.count_nonzero(agree & (agree.sum(axis=0) == 1), axis=1) > 1
    return set(np.flatnonzero(is_sum).tolist()) if len(values) >= _FEWEST_ROWS else set()


def _others(rows: np.ndarray, excluded: list[int]) -> np.ndarray:
    return rows[~np.isin(rows, excluded, kind="table")] if excluded else rows


def _most(flags: np.ndarray, values: Floats) -> np.ndarray:
    """Whether they hold for most of each row's numbers. Zeros tell nothing."""
    counted = ~np.isnan(values) & (values != 0)
    return np.asarray(2 * (flags & counted).sum(axis=-1) > counted.sum(axis=-1))


@np.errstate(all="ignore")
def _resolution(values: Floats) -> Floats:
    """The unit of the last decimal place of each number, from 1 to 1e-8."""
    places = sum(abs(values.round(count) - values) > 0 for count in range(8))
    return np.asarray(0.1**places)
