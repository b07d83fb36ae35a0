"""Online monitoring: check each row against the limits, and optionally update the model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.analysis.calibration import Calibration
from eigenspace.analysis.limits import (
    Limits,
    stream_limits,
    theoretical_limits,
)
from eigenspace.analysis.monitoring import Statistic, shares, t2_and_spe
from eigenspace.backend.arrays import Floats, is_sparse, to_host
from eigenspace.backend.tiles import runs, tile_height
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import completed
from eigenspace.online.stream import Stream
from eigenspace.sources.missing import blanked
from eigenspace.sources.source import Block

Flags = NDArray[np.bool_]

_HUGE = 1e50  # standard deviations, beyond which a value counts as infinite
_STALE = 0.02  # the fraction of new weight after which an updated model is solved again
# With tighter limits, excluding alarms from updates would shrink the variances and raise ever more.
_LEARNING_LEVEL = 0.99


class Verdicts(NamedTuple):
    """Results for consecutive rows. Incomplete rows are judged on their observed values."""

    model: LinearModel
    limits: Limits
    block: Block  # finite, with missing values imputed
    values: Floats  # T² and SPE
    incomplete: Flags

    @classmethod
    def of(cls, model: LinearModel, limits: Limits, block: Block) -> "Verdicts":
        block, incomplete, infinite = _made_finite(model, blanked(block, model.ignored))
        values = t2_and_spe(model, block)
        values[infinite] = np.inf
        return cls(model, limits, block, values, incomplete)

    @property
    def over(self) -> Flags:
        """Whether T² is over its limit, and whether SPE is."""
        return self.values > (self.limits.t2, self.limits.spe)

    @property
    def alarms(self) -> Flags:
        return np.logical_or(*self.over.T)

    def suspects(self, count: int) -> tuple[NDArray[np.intp], Floats]:
        """For each alarm, the `count` columns that contribute most, and their contributions.

        If both statistics exceed their limits, SPE is used: it isolates the faulty columns better.
        """
        over, model = self.over, self.model
        alarms, count = np.flatnonzero(self.alarms), min(count, model.n_columns)
        columns, sizes = np.empty((len(alarms), count), np.intp), np.empty((len(alarms), count))
        by_spe = over[alarms, 1] & (self.limits.spe > 0)
        groups: dict[Statistic, Flags] = {"spe": by_spe, "t2": ~by_spe}
        for statistic, chosen in groups.items():
            indices = np.flatnonzero(chosen)
            for run in runs(len(indices), tile_height(model.n_columns, at_least=1)):
                parts = shares(model, Block(self.block.values[alarms[indices[run]]]), statistic)
                top = np.argsort(-parts, axis=1)[:, :count]
                columns[indices[run]], sizes[indices[run]] = top, np.take_along_axis(parts, top, 1)
        return columns, sizes


class Monitor:
    """Limits come from `normal` rows, or else from the model and its `stream`."""

    def __init__(
        self, model: LinearModel, stream: Stream | None, level: float, normal: Calibration | None
    ):
        self.model, self._stream, self._normal = model, stream, normal
        self._set_limits(level)
        self._until_solved = self._solve_interval()

    def judge(self, block: Block) -> Verdicts:
        return Verdicts.of(self.model, self.limits, block)

    def judge_and_learn(
        self, block: Block, *, from_alarms: bool
    ) -> Iterator[tuple[Verdicts, Block]]:
        """Yield the verdicts on each slice of `block`, and its rows that then update the model.

        The model is solved again after a set number of rows, so results do not depend on batching.
        """
        assert self._stream is not None
        start, n_rows = 0, block.values.shape[0]
        while start < n_rows:
            stop = min(n_rows, start + self._until_solved)
            verdicts = self.judge(block.cut(slice(start, stop)))
            bounds = np.inf if from_alarms else self._learnable[:2]
            within = (verdicts.values <= bounds) & np.isfinite(verdicts.values)
            accepted = _rows(verdicts.block, within.all(axis=1) & ~verdicts.incomplete)
            yield verdicts, accepted
            if accepted.values.shape[0]:
                self._stream.add_block(accepted)
            self._until_solved -= stop - start
            if not self._until_solved:
                self._solve(self._stream)
            start = stop

    def _solve(self, stream: Stream) -> None:
        self.model = stream.model()
        self._until_solved = self._solve_interval()
        if self._normal is None:
            self._set_limits(self.limits.level)

    def _set_limits(self, level: float) -> None:
        self.limits = self._limits(level)
        self._learnable = self.limits if level >= _LEARNING_LEVEL else self._limits(_LEARNING_LEVEL)

    def _solve_interval(self) -> int:
        return max(1, int(_STALE * self.model.weight))

    def _limits(self, level: float) -> Limits:
        if self._normal is not None:
            return self._normal.limits(level)
        if self._stream is not None:
            return stream_limits(self._stream, level)
        return theoretical_limits(self.model, level)


def _made_finite(model: LinearModel, block: Block) -> tuple[Block, Flags, Flags]:
    """The block clipped and imputed, and masks of the rows with missing and infinite values."""
    cells, standardizer = (
        block.values.data if is_sparse(block.values) else block.values,
        model.standardizer,
    )
    reach = _HUGE * standardizer.scale * (float(standardizer.variances.max()) or 1) ** 0.5
    with np.errstate(invalid="ignore"):
        if max(-float(cells.min(initial=0)), float(cells.max(initial=0))) < reach.min():
            nowhere = np.zeros(block.values.shape[0], bool)
            return block, nowhere, nowhere
    values = to_host(block.values)
    bounds = standardizer.mean - reach, standardizer.mean + reach
    infinite = ((values < bounds[0]) | (values > bounds[1])).any(axis=1)
    block = completed(model, block._replace(values=np.clip(values, *bounds)))
    return block, np.asarray(np.isnan(values).any(axis=1)), np.asarray(infinite)


def _rows(block: Block, wanted: Flags) -> Block:
    weights = None if block.weights is None else block.weights[wanted]
    return Block(block.values[np.flatnonzero(wanted)], weights, names=block.names)
