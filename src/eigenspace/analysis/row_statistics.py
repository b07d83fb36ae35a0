"""One pass over all rows in bounded memory, to collect statistics and a sample to plot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.analysis.monitoring import t2_and_spe
from eigenspace.analysis.rows import Rows
from eigenspace.analysis.supplements import Correlations, Supplement
from eigenspace.backend.arrays import Array, Floats, is_sparse, take, to_host
from eigenspace.backend.threads import map_reduce, split, thread_budget
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import with_missing_policy
from eigenspace.sources.scratch import stacked
from eigenspace.sources.source import Block

SAMPLE = 3000  # rows to plot, besides the most extreme ones
HELD = 10_000  # up to this many rows are all kept, to be searched and selected
_EXTREME = 100
_FEWEST_LISTED, _LISTED_CELLS = 10, 1 << 19  # rows that are listed keep their raw values
_EXAMPLES = 4
_FEW_COLUMNS = 3  # plotted rows keep their raw values if there are at most this many columns
_WIDEST_CORRELATED = 1000
_BATCH_CELLS = 1 << 23
_GOLDEN_STEP = (5**0.5 - 1) / 2  # golden-ratio sampling does not alias with periodic data
LENGTH, T2, SPE = -3, -2, -1  # column indices of the measures that follow the scores


@dataclass(frozen=True, eq=False)
class RowMeasurer:
    """Computes each row's measures: `shown` scores, ‖z‖², and T² and SPE under `explained`."""

    model: Model  # not whitened, and truncated to the components needed
    shown: int
    explained: LinearModel | None  # if None, ‖z‖², T² and SPE are 0
    missing: str

    def batches(self, rows: Rows) -> Iterator[tuple[Block, pl.DataFrame, Floats]]:
        """A row with a missing value has NaN measures, unless missing values are imputed."""
        source, model = rows.source, self.model
        width = (source.n_stored or 0) // max(source.n_rows, 1) or source.n_columns
        width = max(width, model.n_components, 16)
        for block, labels in rows.batches(max(16, _BATCH_CELLS // width)):
            yield block, labels, self._measure_all(block)

    def complete(self, block: Block) -> Floats:
        return to_host(self._with_missing_policy(lambda filled: filled.values)(block))

    def _with_missing_policy(self, function: Callable[[Block], Array]) -> Callable[[Block], Array]:
        return with_missing_policy(function, self.explained or self.model, self.missing)

    def _measure_all(self, block: Block) -> Floats:
        measure = self._with_missing_policy(self._measure)
        if self.model.linear is None:  # a kernel does its own tiling and threading
            return to_host(measure(block))
        n_rows, workers = block.values.shape[0], thread_budget()
        if is_sparse(block.values):  # few tiles: each has a fixed cost in the size of the model
            tiles = split(n_rows, min(workers, n_rows))
        else:
            tiles = list(runs(n_rows, tile_height(block.values.shape[1], at_least=32)))
        parts = map_reduce(lambda t: [measure(block.cut(t))], tiles, list.__add__, workers)
        return np.concatenate(parts)

    def _measure(self, block: Block) -> Floats:
        scores = to_host(self.model.encode(block, "float64"))
        distances = np.zeros((len(scores), 2))
        if self.explained is not None:
            distances = t2_and_spe(self.explained, block)
        kept = scores[:, : self.explained.n_components if self.explained else 0]
        lengths = np.vecdot(kept, kept) + distances[:, SPE]
        return np.column_stack([scores[:, : self.shown], lengths, distances])


class Picked(NamedTuple):
    """A subset of the rows, in input order."""

    numbers: NDArray[np.intp]  # 0-based row indices
    weights: Floats
    measures: Floats
    labels: pl.DataFrame
    values: Floats  # has no columns if the raw values are not needed

    @property
    def scores(self) -> Floats:
        return self.measures[:, :LENGTH]

    def at(self, indices: NDArray[np.intp]) -> "Picked":
        labels = self.labels[indices] if self.labels.width else self.labels
        numbers, weights, measures, _, values = self
        return Picked(
            numbers[indices], weights[indices], measures[indices], labels, values[indices]
        )

    def followed_by(self, other: "Picked") -> "Picked":
        return Picked(
            np.concatenate([self.numbers, other.numbers]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.measures, other.measures]),
            pl.concat([self.labels, other.labels], how="vertical_relaxed"),
            np.concatenate([self.values, other.values]),
        )

    def sampled(self, count: int = SAMPLE) -> NDArray[np.intp]:
        steps = self.numbers * _GOLDEN_STEP
        return _smallest(steps - np.floor(steps), count)

    def examples(self) -> NDArray[np.intp]:
        return self.sampled(_EXAMPLES)

    def farthest(self, count: int) -> NDArray[np.intp]:
        return np.union1d(*(_smallest(-self.measures[:, which], count) for which in (T2, SPE)))


class RowStatistics:
    """The results of the pass. Skips rows of weight 0 and rows with unimputed missing values."""

    def __init__(self, measurer: RowMeasurer, rows: Rows):
        self.n_read = self.n_rows = 0
        self.weight = 0.0
        self.is_weighted = False
        self.squares = np.zeros(measurer.shown)  # Σ w t²
        self.supplements: dict[str, Supplement] = {}
        self.column_correlations = Correlations()  # for a model that does not imply them
        self._measurer, self._rows = measurer, rows
        self.most_listed = min(
            max(_LISTED_CELLS // measurer.model.n_columns, _FEWEST_LISTED), _EXTREME
        )
        self._picked: dict[str, Picked] = {}
        # The limits may depend on all rows, so every row's T² and SPE go to scratch storage.
        parts = (self._add(*batch) for batch in measurer.batches(rows))
        self.distances: Floats = stacked(parts, np.dtype(np.float64))
        if not self.n_rows:
            raise ValueError(
                "Every row has a missing value or a weight of 0, so there is none to describe."
            )
        self.drawn, self.notable = self._picked["drawn"], self._picked["notable"]
        self.held = self._picked["held"] if self.n_read <= HELD else self.drawn
        self.skipped = self._picked.get("skipped") if self.n_read <= HELD else None

    def _add(self, block: Block, labels: pl.DataFrame, measures: Floats) -> Floats:
        weights = np.ones(len(measures)) if block.weights is None else block.weights
        numbers, no_values = block.start + np.arange(len(weights)), measures[:, :0]
        batch = Picked(numbers, weights, measures, labels, no_values)
        self.n_read += len(weights)
        self.is_weighted |= block.weights is not None
        if not (used := (weights > 0) & ~np.isnan(measures[:, SPE])).all():
            if self.n_read <= HELD:
                self._keep("skipped", _all_rows, batch.at(np.flatnonzero(~used)), None)
            batch = batch.at(np.flatnonzero(used))
        if len(batch.numbers):
            self._add_sums(batch, block)
            narrow = block if block.values.shape[1] <= _FEW_COLUMNS else None
            self._keep("drawn", _rows_to_plot, batch, narrow)
            self._keep("notable", self._rows_to_list, batch, block)
            if self.n_read <= HELD:
                self._keep("held", _all_rows, batch, narrow)
        return batch.measures[:, T2:].copy()

    def _add_sums(self, batch: Picked, block: Block) -> None:
        scores, weights = np.asfortranarray(batch.scores), batch.weights  # summed by column
        self.n_rows += len(weights)
        self.weight += float(weights.sum())
        self.squares += weights @ scores**2
        for cells in batch.labels:
            if not self._rows.identifies(cells.name):
                new = Supplement(cells.name, self._measurer.shown, self._rows.spelling)
                self.supplements.setdefault(cells.name, new).add(cells, scores, weights)
        model = self._measurer.model
        is_small = model.n_columns <= _WIDEST_CORRELATED and not is_sparse(block.values)
        if model.linear is not model and model.takes_features and is_small:
            for run in runs(len(weights), tile_height(model.n_columns)):
                values = to_host(take(block.values, batch.numbers[run] - block.start))
                self.column_correlations.add(values, scores[run], weights[run])

    def _keep(
        self,
        purpose: str,
        choose: Callable[[Picked], NDArray[np.intp]],
        batch: Picked,
        block: Block | None,
    ) -> None:
        """Update a selection. `choose` picks by rank, so it can be applied batch by batch."""
        picked = batch.at(choose(batch))
        if block is not None:
            values = take(block.values, picked.numbers - block.start)
            picked = picked._replace(values=self._measurer.complete(Block(values)))
        if earlier := self._picked.get(purpose):
            both = earlier.followed_by(picked)
            picked = both.at(choose(both))
        self._picked[purpose] = picked

    def _rows_to_list(self, rows: Picked) -> NDArray[np.intp]:
        return np.union1d(rows.examples(), rows.farthest(self.most_listed))


def _rows_to_plot(rows: Picked) -> NDArray[np.intp]:
    scores = np.ascontiguousarray(rows.scores.T)
    ends = [end for t in scores for end in (t.argmin(), t.argmax(), (rows.weights * t**2).argmax())]
    is_drawn = np.zeros(len(rows.numbers), bool)
    is_drawn[np.concatenate([rows.sampled(), rows.farthest(_EXTREME), ends])] = True
    return np.flatnonzero(is_drawn)


def _all_rows(rows: Picked) -> NDArray[np.intp]:
    return np.arange(len(rows.numbers))


def _smallest(keys: NDArray[np.generic], count: int) -> NDArray[np.intp]:
    """The sorted indices of the `count` smallest keys. Ties go to the lowest index."""
    if len(keys) <= count:
        return np.arange(len(keys))
    last = np.partition(keys, count - 1)[count - 1]
    below = np.flatnonzero(np.less(keys, last))
    return np.sort(np.append(below, np.flatnonzero(keys == last)[: count - len(below)]))
