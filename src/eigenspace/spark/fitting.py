"""The batch fit on Spark. Passes are expensive, so it picks the solver that needs the fewest."""

import dataclasses
from typing import NamedTuple

from eigenspace.models.linear import LinearModel
from eigenspace.pca.fit import fit
from eigenspace.pca.settings import SOLVERS, Settings
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import WIDEST_EXACT, Block
from eigenspace.spark.source import FrameSource
from eigenspace.spark.tasks import joined
from eigenspace.summaries.columns import ColumnStatistics

_MESSAGE_CELLS = 1 << 23  # 64 MiB, half of Spark Connect's message limit
_FEWEST_VECTORS = 4
# Multiplying by this many vectors takes about as long as transferring the rows to Python.
_VECTORS = 96


class Survey(NamedTuple):
    """The first pass over wide data: column statistics, and the rows if they fit a Krylov block."""

    statistics: ColumnStatistics
    blocks: list[Block] | None

    @classmethod
    def of(cls, block: Block) -> "Survey":
        return cls(ColumnStatistics.of(block), _if_small([block]))

    def merge(self, other: "Survey") -> "Survey":
        blocks = self.blocks and other.blocks and _if_small(self.blocks + other.blocks)
        return Survey(self.statistics.merge(other.statistics), blocks)


def fit_frame(source: FrameSource, settings: Settings) -> LinearModel:
    """The model, with the number of passes in its diagnostics."""
    d = source.n_columns
    if not d:  # run a pass to raise the specific error
        ColumnStatistics.of_source(source)
    wanted = max(_VECTORS, 2 * (settings.fixed_count or 0))
    source.vectors_per_pass = max(_FEWEST_VECTORS, min(wanted, _MESSAGE_CELLS // d))
    if SOLVERS[settings.svd_solver] != "auto":
        model = fit(source, settings, resumable=True).model
        choice = f"solver={settings.svd_solver!r} asks for it"
    elif d <= WIDEST_EXACT:  # as if resumable: float32 products might cost another pass
        model = fit(source, settings._replace(svd_solver="covariance"), resumable=True).model
        choice = f"the covariance matrix of {d:,} columns is small enough to merge"
    else:
        model, choice = _fit_wide(source, settings)
    notes = model.diagnostics.reason.split("; ")[1:]  # what the solver did beyond its plan
    passes = f"{source.passes} pass{'es' * (source.passes > 1)} over the rows"
    reason = "; ".join([choice, *notes, passes])
    diagnostics = dataclasses.replace(model.diagnostics, reason=reason, missing=source.missing_note)
    return dataclasses.replace(model, diagnostics=diagnostics)


def _fit_wide(source: FrameSource, settings: Settings) -> tuple[LinearModel, str]:
    statistics, blocks = source.reduce(Survey.of, Survey.merge, source.vectors_per_pass)
    shape = f"{source.n_rows:,} rows × {source.n_columns:,} columns"
    if blocks:
        block = joined(blocks)
        rows = MatrixSource(block.values, source.precision, source.names, block.weights)
        return fit(rows, settings).model, f"{shape} are few enough to solve on the driver"
    source.known[ColumnStatistics.of] = statistics
    model = fit(source, settings._replace(svd_solver="krylov")).model
    return model, f"{shape} are too wide for a covariance matrix"


def _if_small(blocks: list[Block]) -> list[Block] | None:
    return blocks if sum(block.values.size for block in blocks) <= _MESSAGE_CELLS else None
