"""Detects rows whose values are the sums or means of other rows.

A row that is not labelled as a total counts only if so close a match is very unlikely by chance.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Floats

COLUMNS = 8  # how many columns are compared
LAST_ROWS = 8  # a mean may be followed by a standard deviation, and so on
_FEWEST_ROWS = 6  # with fewer, a row is often the sum of the others by chance
_MOST_TRIED = 100  # candidate rows per search
_CHANCE = 1e-5  # limit on the probability that any row of an ordinary table matches as closely
_CHANCE_OF_ONE = 0.01  # the same for one subtotal, as the evidence of several accumulates


class Comparison:
    """Compares rows with the sums and means of other rows."""

    def __init__(self, values: Floats, named: list[int], ignored: list[int]):
        self._values, self._named = values, np.zeros(len(values), dtype=bool)
        self._named[named] = True
        self._rows = np.delete(np.arange(len(values)), ignored)
        self._filled, self._present = np.nan_to_num(values), ~np.isnan(values)
        self._sorted = np.sort(values, axis=0)
        counts = self._present.sum(axis=0)
        ranks = np.linspace(0, np.maximum(counts - 1, 0), min(len(values), 256)).round().astype(int)
        self._quantiles = np.take_along_axis(self._sorted, ranks, axis=0)
        self._resolution = _resolution(self._quantiles).min(axis=0)
        self._spread = self._quantiles[-1 - len(ranks) // 8] - self._quantiles[len(ranks) // 8]

    def find(self, totals: list[int], subtotals: list[int]) -> set[int]:
        """All aggregate rows. `totals` and `subtotals` are the rows labelled as such."""
        found = self.after_runs(self._rows) or self.after_runs(self._rows[::-1])
        data = _others(self._rows, [*found, *totals])
        if not found:  # sorting may have separated subtotals from their rows
            sizes = np.abs(self._filled[data]) @ (1 / np.fmax(self._spread, self._resolution))
            largest = data[np.argsort(-sizes, kind="stable")]
            found = set(subtotals) if self._add_up(subtotals, data) else self._leading(largest)
            if mean := self._totals_of(_others(data, largest[:1].tolist())) - found:
                found |= mean | self._totals_of(_others(data, list(mean)))  # each masks the other
            data = _others(data, list(found))
        sums, counts = self._filled[data].sum(axis=0), self._present[data].sum(axis=0)
        found.update(row for row, _ in self._matches(np.array(totals, dtype=np.intp), sums, counts))
        found |= self._totals_of(data)
        return found | self._statistics_below(found)

    def _totals_of(self, rows: np.ndarray) -> set[int]:
        """The rows that are the sum or mean of all the other `rows`."""
        filled, present = self._filled[rows], self._present[rows]
        matches = self._matches(rows, filled.sum(axis=0) - filled, present.sum(axis=0) - present)
        return {row for row, chance in matches if chance * len(rows) < _CHANCE and len(rows) > 2}

    def _add_up(self, subtotals: list[int], rows: np.ndarray) -> bool:
        parts, rest = (
            self._filled[some].sum(axis=0) for some in (subtotals, _others(rows, subtotals))
        )
        agree = np.isclose(parts, rest, rtol=1e-3)[parts != 0]
        return len(subtotals) > 1 and bool(2 * agree.sum() > len(agree))

    def _leading(self, largest: np.ndarray) -> set[int]:
        """The largest rows, if they sum to the rest, or with a grand total to twice the rest."""
        sums = self._filled[largest[: len(largest) // 2]].cumsum(axis=0)[1:]
        whole, slack = self._filled[largest].sum(axis=0), self._resolution / 2
        for fraction in (1 / 2, 2 / 3):
            errors = np.maximum(abs(sums - fraction * whole), slack)
            is_near = errors <= slack + 1e-7 * abs(whole)
            chances = np.where(is_near, np.fmin(errors / self._spread / self._independence, 1), 1)
            is_likely = (is_near.sum(axis=1) > 1) & (is_near | (whole == 0)).all(axis=1)
            for count in np.flatnonzero(is_likely & (chances.prod(axis=1) < _CHANCE / 100))[:1]:
                return set(largest[: count + 2].tolist())
        return set()

    def after_runs(self, rows: np.ndarray, *, is_whole: bool = True) -> set[int]:
        """Rows that total the rows since the last total, or an earlier one (nested subtotals)."""
        found: list[int] = []
        runs: list[tuple[Floats, Floats]] = []  # the sums and counts of finished groups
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
            start, chance = start + length + 1, chance * (own_chance * length if length > 1 else 1)
        covers_table = len(rows) - start <= max(LAST_ROWS, len(rows) // 4 * (len(runs) > 1))
        return set(found) if chance < _CHANCE / 100 and (covers_table or not is_whole) else set()

    def _first_run(self, rows: np.ndarray) -> tuple[int, float]:
        """The number of rows before the first subtotal, and the probability of a chance match."""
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
        """Whether a row right after a subtotal is a total of the last group, or of several."""
        last = runs[-_MOST_TRIED:][::-1]
        sums, counts = (np.cumsum(part, axis=0) for part in zip(*last, strict=True))
        if len(last) < len(runs):
            sums[-1], counts[-1] = np.sum(runs, axis=0)
        matches = self._matches(np.full(len(sums), row), sums, counts)
        return any(chance * len(runs) < _CHANCE_OF_ONE for _, chance in matches)

    def _matches(
        self, rows: np.ndarray, sums: Floats, counts: Floats
    ) -> Iterator[tuple[int, float]]:
        """The rows that match their given sum or mean in most columns.

        Each comes with the probability of a chance match, or with 0 if it is labelled as a total.
        """
        values, resolution = self._values[rows], self._resolution
        sums, counts = np.broadcast_to(sums, values.shape), np.broadcast_to(counts, values.shape)
        errors = abs(values - sums), abs(values - sums / counts)
        rough = np.maximum(resolution, 0.05 * np.maximum(abs(values), self._spread))
        near = np.flatnonzero(_most(np.fmin(*errors) <= rough, values))
        values, rows, counts = values[near], rows[near], counts[near]
        # The total was rounded, and each of its terms may have been too.
        slack = _resolution(values) / 2 + 1e-6 * abs(values)
        is_sum = errors[0][near] <= slack + resolution * np.sqrt(counts)
        is_mean = errors[1][near] <= slack + resolution / np.sqrt(counts)
        middle = (self._quantiles[0] + self._quantiles[-1]) / 2  # a design's centre point is data
        is_mean &= (abs(values - middle) > slack) | self._named[rows, None]
        error = np.maximum(np.where(is_sum, errors[0][near], errors[1][near]), slack)
        agree = is_sum | is_mean
        informative = agree & (8 * error < np.maximum(self._spread, abs(values) * is_sum))
        is_likely = _most(agree, values) & (self._named[rows] | (informative.sum(axis=1) > 1))
        for i in np.flatnonzero(is_likely)[:_MOST_TRIED].tolist():
            row, own_errors = int(rows[i]), np.where(informative[i], error[i], np.inf)
            yield row, 0.0 if self._named[row] else self._chance(values[i], own_errors)

    def _chance(self, row: Floats, errors: Floats) -> float:
        """The probability of so close a match, from each column's k-nearest-neighbour density."""
        distances, size = np.sort(abs(self._quantiles - row), axis=0), len(self._quantiles)
        k = min(int(size**0.5) + 1, size - 1)
        density = k / size * errors / np.maximum(distances[k], errors)
        ties = ((distances <= errors).sum(axis=0) - 1) / size
        chances = 2 * np.maximum(density, ties) / self._independence  # as a sum, or as a mean
        return float(np.prod(np.fmin(chances, 1)))

    @cached_property
    def _independence(self) -> Floats:
        """√(1 − R²) from regressing each column's ranks on those of the preceding columns."""
        ranks = np.column_stack(list(map(np.searchsorted, self._sorted.T, self._values.T)))
        ranks = ranks - ranks.mean(axis=0)
        ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1)
        return np.diag(np.linalg.cholesky(ranks.T @ ranks + 1e-9 * np.eye(COLUMNS)))

    def _statistics_below(self, found: set[int]) -> set[int]:
        """The last rows below a total, if they hold a standard deviation and other statistics."""
        first = min((row for row in found if row >= len(self._values) - LAST_ROWS), default=0)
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


def exact_sums(values: Floats) -> set[int]:
    """Rows that equal the sum of the others in every column, and are unique in at least two."""
    halves = np.nansum(values, axis=0) / 2
    agree = np.isclose(values, halves, rtol=1e-6, atol=0) & (halves != 0)
    is_sum = (agree | np.isnan(values) | ((values == 0) & (halves == 0))).all(axis=1)
    is_sum &= np.count_nonzero(agree & (agree.sum(axis=0) == 1), axis=1) > 1
    return set(np.flatnonzero(is_sum).tolist()) if len(values) >= _FEWEST_ROWS else set()


def _others(rows: np.ndarray, excluded: list[int]) -> np.ndarray:
    return rows[~np.isin(rows, excluded, kind="table")] if excluded else rows


def _most(flags: np.ndarray, values: Floats) -> np.ndarray:
    """Whether `flags` holds for at least half of each row's numbers, ignoring zeros."""
    counted = ~np.isnan(values) & (values != 0)
    return np.asarray(2 * (flags & counted).sum(axis=-1) >= np.maximum(counted.sum(axis=-1), 1))


@np.errstate(all="ignore")
def _resolution(values: Floats) -> Floats:
    """The unit of the last decimal place of each number, from 1 to 1e-8."""
    decimals = sum(abs(values.round(count) - values) > 0 for count in range(8))
    return np.asarray(0.1**decimals)
