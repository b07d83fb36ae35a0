"""`History`: the verdicts of a monitor over time, in bounded memory."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.analysis.judgement import NUMBERS, VERDICTS, Judgement
from eigenspace.analysis.supplements import as_text
from eigenspace.backend.arrays import Floats
from eigenspace.io.reader import labelled

MOST_KEPT = 4000  # rows
OWN_COLUMNS = ["row", "verdict", "over", "suspects", *NUMBERS]
_MOST_PARTS = 256
_ALARM = VERDICTS.index("alarm")


class History:
    """Counts all rows. Of many, it keeps those of each stretch with the highest T² and SPE."""

    def __init__(self, columns: Sequence[str], by: str | None = None):
        """`by` is the label that holds the keys, if each key has a model."""
        self.columns, self.by = list(columns), by
        self.counts = np.zeros(len(VERDICTS), int)
        self.first_alarm: int | None = None  # rows count from 1
        self.last_alarm: int | None = None
        self.alarms_by_suspect = np.zeros(len(columns), int)  # of which it is the first suspect
        self.alarms_by_key: Counter[str] = Counter()
        self._parts: list[pl.DataFrame] = []

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def stretch(self) -> int:
        """It only doubles, so the rows that are kept do not depend on the batches."""
        if self.n_rows <= MOST_KEPT:
            return 1
        return 1 << int(np.ceil(np.log2(2 * self.n_rows / MOST_KEPT)))

    def add(self, judgement: Judgement, labels: pl.DataFrame) -> None:
        """Add the next rows."""
        codes = judgement.codes
        rows = self.n_rows + 1 + np.arange(len(codes))
        self.counts += np.bincount(codes, minlength=len(VERDICTS))
        if len(alarms := np.flatnonzero(codes == _ALARM)):
            self.first_alarm = self.first_alarm or int(rows[alarms[0]])
            self.last_alarm = int(rows[alarms[-1]])
            suspects = judgement.suspects[alarms[judgement.is_over[alarms]], :1].ravel()
            self.alarms_by_suspect += np.bincount(suspects, minlength=len(self.columns))
            if self.by in labels.columns:
                self.alarms_by_key.update(as_text(labels[str(self.by)][alarms]))
        picks = self._highest(rows, judgement.numbers)
        own = Judgement(*(None if part is None else part[picks] for part in judgement))  # type: ignore[arg-type]
        table = own.table(self.columns).insert_column(0, pl.Series("row", rows[picks]))
        self._parts.append(labelled(labels[picks] if labels.width else labels, table))
        if len(self._parts) > _MOST_PARTS:
            self.kept()

    def kept(self) -> pl.DataFrame:
        """The labels of the rows that are kept, and then `OWN_COLUMNS`."""
        table = pl.concat(self._parts, how="diagonal_relaxed", rechunk=True)
        self._parts = [table[self._highest(table["row"].to_numpy(), table[NUMBERS].to_numpy())]]
        return self._parts[0]

    def _highest(self, rows: NDArray[np.intp], numbers: Floats) -> NDArray[np.intp]:
        if self.stretch == 1:
            return np.arange(len(rows))
        stretches = (rows - 1) // self.stretch
        is_start = np.diff(stretches, prepend=-1) > 0
        starts, own = np.flatnonzero(is_start), np.cumsum(is_start) - 1
        with np.errstate(all="ignore"):
            excess = np.nan_to_num(numbers[:, ::2] / numbers[:, 1::2], nan=-1)
        is_highest = excess == np.maximum.reduceat(excess, starts)[own]
        indices = np.where(is_highest, np.arange(len(rows))[:, None], len(rows))
        return np.unique(np.minimum.reduceat(indices, starts))
