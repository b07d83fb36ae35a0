"""Whether a first row of numbers is a header, of years, wavelengths or codes."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.linalg.arrays import Floats

_SURE_SERIES = 8  # numbers in order, too many to be so by chance
_LIKELY_SERIES = 6
_NEAR = slice(1, 10)  # the rows whose habits the first one is compared with
_FEWEST_ROWS = 5  # that make a habit
_FAR = 3  # times the range of a column
_MOST_PLACES = 8


class Verdict(Enum):
    DATA = auto()
    DOUBT = auto()
    NAMES = auto()


class FirstRow(NamedTuple):
    """What sets the first row apart. Each trait but `whole` and `ordered` is its alone."""

    n_numbers: int
    whole: bool
    ordered: bool
    series: bool  # it rises or falls throughout
    lone_series: bool  # and the other rows do not even tend to
    regular: bool  # in even steps
    years: bool
    unfractioned: bool  # whole numbers above fractions
    counting: bool  # 0, 1, 2 and so on above fractions
    rounder: bool  # in order, and with fewer decimal places
    remote: bool  # far outside the range of most columns
    has_zero: bool  # data often starts from zeros
    has_company: bool  # the other rows are enough to make a habit

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: Floats) -> "FirstRow":
        """From two rows or more, in the columns where the first has numbers."""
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
            has_company=len(values) > _FEWEST_ROWS,
        )

    def at_the_top(self, *, lacks_label: bool, has_word: bool) -> Verdict:
        """Where no line of words names the columns."""
        has_corner = (lacks_label or has_word) and self.ordered and (self.whole or self.regular)
        if self._is_unmistakable or has_corner or (self.counting and self.regular):
            return Verdict.NAMES
        doubts = (
            lacks_label,
            self.counting,
            self.whole and self.regular,
            self.series and self.n_numbers >= _LIKELY_SERIES,
            self.rounder and (self.whole or self.has_company),
            self.has_company and (self.unfractioned or self.remote),
        )
        return Verdict.DOUBT if any(doubts) else Verdict.DATA

    def under_words(self, *, lacks_label: bool) -> Verdict:
        """Below a line that seems to name the columns, it takes more to raise a doubt."""
        odd = self.unfractioned or (self.remote and self.series and self.n_numbers > 2)
        stands_out = odd and self.has_company and not self.has_zero
        return Verdict.DOUBT if self._is_unmistakable or lacks_label or stands_out else Verdict.DATA

    @property
    def is_axis(self) -> bool:
        """Among several lines of numbers, such as wavenumbers above wavelengths."""
        return self._is_unmistakable or (self.ordered and self.remote and self.has_company)

    @property
    def _is_unmistakable(self) -> bool:
        is_long = self.n_numbers >= _SURE_SERIES
        return self.years or (is_long and (self.regular or self.lone_series))


def _decimal_places(values: Floats) -> NDArray[np.intp]:
    """The most that a number of each row has."""
    inexact = (abs(values.round(places) - values) > 0 for places in range(_MOST_PLACES))
    return np.asarray(sum(cells.any(axis=1) for cells in inexact))
