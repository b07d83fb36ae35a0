"""Online monitoring: check each row against the limits, and optionally update the model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.analysis.calibration import Calibration
from eigenspace.analysis.judgement import SUSPECTS, Judgement
from eigenspace.analysis.limits import (
    Limits,
    stream_limits,
    theoretical_limits,
)
from eigenspace.analysis.monitoring import Statistic, shares, t2_and_spe
from eigenspace.analysis.run_rule import FAULT_PERSISTS, RunRule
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
LEARNING_LEVEL = 0.99
WARM_UP_ROWS = 2  # for each column, that a new model learns before it judges and selects any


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

    def judgement(self) -> Judgement:
        """If both statistics are over, suspects are by SPE: it isolates faulty columns better."""
        model, n_rows, count = self.model, len(self.values), min(SUSPECTS, self.model.n_columns)
        limits = np.broadcast_to(self.limits[:2], self.values.shape)
        columns, sizes = np.zeros((n_rows, count), np.intp), np.zeros((n_rows, count))
        over = self.values > limits
        by_spe = over[:, 1] & (self.limits.spe > 0)
        groups: dict[Statistic, Flags] = {"spe": by_spe, "t2": over.any(axis=1) & ~by_spe}
        for statistic, chosen in groups.items():
            indices = np.flatnonzero(chosen)
            for run in runs(len(indices), tile_height(model.n_columns, at_least=1)):
                parts = shares(model, Block(self.block.values[indices[run]]), statistic)
                columns[indices[run]], sizes[indices[run]] = leading_shares(parts, count)
        return Judgement(self.values, limits, self.incomplete, columns, sizes)


def leading_shares(parts: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    """For each row, the `count` columns that contribute most, and their contributions."""
    top = np.argsort(-parts, axis=1)[:, :count]
    return top, np.take_along_axis(parts, top, 1)


class Monitor:
    """Limits come from `normal` rows or are fixed, or else come from the model and its `stream`."""

    def __init__(
        self,
        model: LinearModel,
        stream: Stream | None,
        level: float,
        normal: Calibration | Limits | None,
        rule: RunRule,
    ):
        self.model, self._stream, self._normal, self._rule = model, stream, normal, rule
        self._past = np.zeros(1, np.uint64)
        self._set_limits(level)
        self._until_solved = self._solve_interval()

    def judge(self, block: Block) -> Judgement:
        return self.screen(block)[0]

    def screen(self, block: Block) -> tuple[Judgement, Flags]:
        """The verdicts on the next rows, and which are normal enough to update the model."""
        found = Verdicts.of(self.model, self.limits, block).judgement()
        over, counts = found.is_over, np.array([len(found.values)])
        is_normal = np.logical_and(*(found.values <= self._learnable[:2]).T) & ~found.incomplete
        if self.limits.level >= LEARNING_LEVEL:
            is_normal &= ~FAULT_PERSISTS.fires(over, counts, self._past)[0]
        alarms, self._past = self._rule.fires(over, counts, self._past)
        return found._replace(alarms=alarms), is_normal

    def judge_and_learn(
        self, block: Block, *, from_alarms: bool
    ) -> Iterator[tuple[Judgement, Block, Block]]:
        """For each slice of `block`: the verdicts, the slice, and its rows that are learned.

        The model is solved again after a set number of rows, so results do not depend on batching.
        """
        assert self._stream is not None
        start, n_rows = 0, block.values.shape[0]
        while start < n_rows:
            stop = min(n_rows, start + self._until_solved)
            found, is_normal = self.screen(part := block.cut(slice(start, stop)))
            is_whole = np.isfinite(found.values).all(axis=1) & ~found.incomplete
            wanted = is_whole if from_alarms else is_normal
            accepted = _rows(blanked(part, self.model.ignored), wanted)
            yield found, part, accepted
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
        self._learnable = self.limits if level >= LEARNING_LEVEL else self._limits(LEARNING_LEVEL)

    def _solve_interval(self) -> int:
        return max(1, int(_STALE * self.model.weight))

    def _limits(self, level: float) -> Limits:
        if isinstance(self._normal, Limits):
            return self._normal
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
