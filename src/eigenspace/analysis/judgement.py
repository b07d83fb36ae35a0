"""`Judgement`: what monitoring says of some rows, and its table. Every entry point shows this."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats

if TYPE_CHECKING:
    import polars as pl

Flags = NDArray[np.bool_]

SUSPECTS = 3
NUMBERS = ["t2", "t2_limit", "spe", "spe_limit"]
VERDICTS = ["normal", "incomplete", "warning", "alarm", "too few rows", "unknown key"]


class Judgement(NamedTuple):
    values: Floats  # T² and SPE
    limits: Floats  # of each row. They are NaN if it has no model to be judged by.
    incomplete: Flags
    suspects: NDArray[np.intp]  # of a row over a limit: the columns that contribute most
    shares: Floats  # and their contributions
    is_known: Flags | None = None  # whether the model has the row's key
    alarms: Flags | None = None  # by a run rule. Without one, each row over a limit is an alarm.

    @classmethod
    def without_model(cls, n_rows: int) -> "Judgement":
        nothing, columns = np.full((n_rows, 2), np.nan), np.zeros((n_rows, 0), np.intp)
        return cls(nothing, nothing, np.zeros(n_rows, bool), columns, np.zeros((n_rows, 0)))

    @property
    def over(self) -> Flags:
        """Whether T² is over its limit, and whether SPE is."""
        return self.values > self.limits

    @property
    def is_over(self) -> Flags:
        return np.logical_or(*self.over.T)

    @property
    def codes(self) -> NDArray[np.intp]:
        """Indices in `VERDICTS`. The last that applies counts."""
        over, codes = self.is_over, np.zeros(len(self.values), np.intp)
        alarms = over if self.alarms is None else self.alarms
        is_unknown = False if self.is_known is None else ~self.is_known
        cases = (self.incomplete, over, alarms, np.isnan(self.limits[:, 0]), is_unknown)
        for code, applies in enumerate(cases, 1):
            codes[applies] = code
        return codes

    @property
    def fails(self) -> Flags:
        """An alarm, or a row that cannot be shown to be normal."""
        return ~np.isin(self.codes, [VERDICTS.index("normal"), VERDICTS.index("warning")])

    @property
    def numbers(self) -> Floats:
        """The columns `NUMBERS`."""
        numbers = np.stack([self.values, self.limits], axis=2).reshape(-1, 4)
        numbers[self.incomplete & ~self.is_over, ::2] = np.nan  # they are biased low
        return numbers

    def words(self, names: "Sequence[str] | pl.Series") -> "pl.DataFrame":
        """The verdict, which statistic is over, and suspects such as "flow 61% | level 20%"."""
        import polars as pl

        flagged = np.flatnonzero(self.is_over)
        suspects = pl.repeat(None, len(self.values), dtype=pl.String, eager=True).alias("suspects")
        if len(flagged):
            columns = self.suspects[flagged]
            percents = pl.Series(np.rint(100 * self.shares[flagged].ravel()).astype(int))
            listed = pl.Series(names).gather(columns.ravel()) + " " + percents.cast(pl.String) + "%"
            texts = listed.set(percents == 0, None).reshape(columns.shape).arr.join(" | ")
            suspects.scatter(flagged, texts)
        verdicts = pl.Series("verdict", VERDICTS).gather(self.codes)
        causes = pl.Series("over", [None, "t2", "spe", "both"]).gather(self.over @ (1, 2))
        return pl.DataFrame([verdicts, causes, suspects])

    def table(self, names: Sequence[str]) -> "pl.DataFrame":
        import polars as pl

        numbers = pl.DataFrame(self.numbers, NUMBERS, orient="row", nan_to_null=True)
        return self.words(names).hstack(numbers)
