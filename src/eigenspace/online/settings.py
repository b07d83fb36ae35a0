"""Settings that determine a stream's summary, and so cannot change once it has rows."""

import math
from numbers import Real
from typing import NamedTuple

from eigenspace.backend.arrays import Array
from eigenspace.backend.memory import require_memory
from eigenspace.parameters import argument, invalid, parameter
from eigenspace.pca.settings import Settings, is_count, is_fraction
from eigenspace.sources.source import WIDEST_EXACT
from eigenspace.summaries.low_rank import LowRank
from eigenspace.summaries.moments import Moments

_OVERSAMPLING = 64  # minimum number of directions kept beyond those requested
_DEFAULT_RANK = 256  # minimum rank when the number of components is not given


class StreamSettings(NamedTuple):
    max_rank: int | None = None
    half_life: float | None = None

    def checked(self) -> "StreamSettings":
        rank, half_life = self
        if not (rank is None or (is_count(rank) and rank > 0)):
            raise invalid("max_rank", rank, "a positive count or None")
        if not (half_life is None or (isinstance(half_life, Real) and 0 < half_life < math.inf)):
            raise invalid("half_life", half_life, "a positive number of rows or None")
        return StreamSettings(rank and int(rank), half_life and float(half_life))

    def empty_summary(
        self, settings: Settings, n_columns: int, prototype: Array, n_rows: int = 0
    ) -> Moments | LowRank:
        """If all components are wanted, the rank covers the `n_rows` that are in memory."""
        if self.max_rank is None and n_columns <= WIDEST_EXACT:
            summary: Moments | LowRank = Moments.empty(prototype, n_columns)
        else:
            count = settings.fixed_count
            padded = (
                max(_DEFAULT_RANK, n_rows)
                if count is None
                else count + max(_OVERSAMPLING, count // 2)
            )
            rank = min(self.max_rank or padded, n_columns)
            summary = LowRank.empty(prototype, n_columns, rank, bool(settings.scale))
            require_memory(
                8 * n_columns * 3 * (rank + summary.batch_rows),
                f"A stream of {n_columns:,} columns that keeps {rank:,} directions",
                f"Keep fewer with {parameter('max_rank')}.",
            )
        _require_readable(summary, settings)
        return summary

    def require_able_to_continue(
        self, earlier: "StreamSettings", settings: Settings, summary: Moments | LowRank
    ) -> None:
        changed = [
            name
            for name, *both in zip(self._fields, self, earlier, strict=True)
            if both[0] != both[1]
        ]
        if isinstance(summary, LowRank) and settings.scale != summary.scaled:
            changed.append("scale")
        if changed:
            raise changed_in_stream(changed[0])
        _require_readable(summary, settings)


def changed_in_stream(name: str) -> ValueError:
    return ValueError(
        f"{parameter(name)} cannot change in mid-stream, as it shaped what was kept of the earlier "
        "rows. Set it back, or start a new model."
    )


def _require_readable(summary: Moments | LowRank, settings: Settings) -> None:
    if setting := settings.batch_only:
        raise ValueError(f"{setting} is not available in a stream. Fit all rows at once.")
    count, n_columns = settings.fixed_count or 0, len(summary.statistics.origin)
    if count > n_columns:
        raise ValueError(
            f"{argument('n_components', count)} is more than the {n_columns:,} columns. Ask for "
            "fewer."
        )
    if isinstance(summary, Moments):
        return
    if count > summary.rank:
        raise ValueError(
            f"{argument('n_components', count)} is more than the {summary.rank} directions that "
            "this stream keeps. Ask for fewer, or start a new model with a larger "
            f"{parameter('max_rank')}."
        )
    if settings.n_components == "mle" or is_fraction(settings.n_components):
        raise ValueError(
            f"{argument('n_components', settings.n_components)} needs the whole spectrum, which a "
            "low-rank stream does not keep. Pass a count, or 'parallel'."
        )
