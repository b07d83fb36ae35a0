"""The batch fit on Spark, where passes over the rows are expensive."""

import dataclasses
from typing import NamedTuple

from eigenspace.models.linear import LinearModel
from eigenspace.pca.fit import fit
from eigenspace.pca.settings import SOLVERS, Settings
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import WIDEST_EXACT, Block, Source
from eigenspace.spark.source import FrameSource
from eigenspace.spark.tasks import concatenated
from eigenspace.summaries.columns import ColumnStatistics

_MESSAGE_CELLS = 1 << 23  # 64 MiB, half of Spark Connect's message limit
_FEWEST_VECTORS = 4
# Multiplying by this many vectors takes about as long as transferring the rows to Python.
_VECTORS = 96


class FirstPass(NamedTuple):
    """The first pass over wide data: column statistics, and the rows if they fit a Krylov block."""

    statistics: ColumnStatistics
    blocks: list[Block] | None

    @classmethod
    def of(cls, block: Block) -> "FirstPass":
        return cls(ColumnStatistics.of(block), _if_small([block]))

    def merge(self, other: "FirstPass") -> "FirstPass":
        blocks = self.blocks and other.blocks and _if_small(self.blocks + other.blocks)
        return FirstPass(self.statistics.merge(other.statistics), blocks)


def fit_frame(source: FrameSource, settings: Settings) -> LinearModel:
    """The model, with the number of passes in its diagnostics."""
    d = source.n_columns
    if not d:  # run a pass to raise the specific error
        ColumnStatistics.of_source(source)
    wanted = max(_VECTORS, 2 * (settings.fixed_count or 0))
    source.vectors_per_pass = max(_FEWEST_VECTORS, min(wanted, _MESSAGE_CELLS // d))
    rows: Source = source
    if SOLVERS[settings.svd_solver] == "auto" and d > WIDEST_EXACT:
        rows = _collected_if_few(source)
    # As if resumable: float32 products might cost another pass.
    model = fit(rows, settings, resumable=rows is source).model
    collected = "the rows are few enough to solve on the driver; " * (rows is not source)
    passes = f"{source.passes} pass{'es' * (source.passes > 1)} over the rows"
    reason = f"{collected}{model.diagnostics.reason}; {passes}"
    diagnostics = dataclasses.replace(model.diagnostics, reason=reason, missing=source.missing_note)
    return dataclasses.replace(model, diagnostics=diagnostics)


def _collected_if_few(source: FrameSource) -> Source:
    """The first pass over wide rows, whose statistics the fit reuses."""
    statistics, blocks = source.reduce(FirstPass.of, FirstPass.merge, source.vectors_per_pass)
    if blocks:
        block = concatenated(blocks)
        return MatrixSource(block.values, source.precision, source.names, block.weights)
    source.known[ColumnStatistics.of] = statistics
    return source


def _if_small(blocks: list[Block]) -> list[Block] | None:
    return blocks if sum(block.values.size for block in blocks) <= _MESSAGE_CELLS else None
