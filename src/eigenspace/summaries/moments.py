"""The exact summary: column statistics and the full scatter matrix."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    like,
    moved,
    namespace,
    owned,
    row_squares,
)
from eigenspace.backend.gram import gram_height
from eigenspace.backend.precision import PRODUCT_ROUNDING
from eigenspace.backend.products import dot, subtract_outer
from eigenspace.backend.tiles import height_on_device
from eigenspace.backend.tuning import BATCH_ROWS, DIRECT_UPDATE_ROWS, GPU_BATCH_ROWS
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.sums import NO_SHORTCUTS, Shortcuts, Sums, product_sums

_ORDINARY_ORIGIN = 16  # 1 + z² for an origin about four standard deviations from the mean


class Moments(NamedTuple):
    """Entry (i, j) of the scatter has a rounding error of about √(roundingᵢ roundingⱼ)."""

    statistics: ColumnStatistics
    scatter: Array  # Σ w (x − mean)(x − mean)ᵀ
    rounding: Floats

    @classmethod
    def empty(cls, prototype: Array, n_columns: int) -> "Moments":
        xp, device = namespace(prototype), getattr(prototype, "device", None)
        scatter = xp.zeros((n_columns, n_columns), dtype=xp.float64, device=device)
        return cls(ColumnStatistics.empty(n_columns), scatter, np.zeros(n_columns))

    @classmethod
    def of(cls, block: Block, shortcuts: Shortcuts = NO_SHORTCUTS) -> "Moments":
        return cls.from_sums(block, product_sums(block, shortcuts))

    @classmethod
    def from_sums(cls, block: Block, sums: Sums) -> "Moments":
        statistics = ColumnStatistics.from_sums(block, sums)
        subtract_outer(sums.products, sums.first, statistics.offset)
        return cls(statistics, sums.products, sums.rounding * sums.squares)

    @classmethod
    def of_source(cls, source: Source, shortcuts: Shortcuts = NO_SHORTCUTS) -> "Moments":
        return source.reduce(lambda b: cls.of(b, shortcuts), cls.merge, 4 * source.n_columns)

    @property
    def batch_rows(self) -> int:
        """How many rows are worth collecting for one update."""
        height = min(BATCH_ROWS, gram_height(len(self.rounding)))
        return min(GPU_BATCH_ROWS, height_on_device(self.scatter, height))

    def updated(self, block: Block) -> "Moments":
        if block.values.shape[0] > DIRECT_UPDATE_ROWS:
            later = Moments.of_source(MatrixSource(block.values, "float64", None, block.weights))
            return self.merge(later)
        statistics, rows = self.statistics.extended(block)
        scatter = dot(owned(rows).T, rows)  # the copy avoids SYRK, which is slow for few rows
        scatter += self.scatter
        return self._grown(statistics, scatter, row_squares(rows.T) * PRODUCT_ROUNDING["float64"])

    def merge(self, other: "Moments") -> "Moments":
        statistics, correction = self.statistics.merge_with_correction(other.statistics)
        scatter = self.scatter + other.scatter
        subtract_outer(scatter, -correction, correction)
        return self._grown(
            statistics, scatter, other.rounding + PRODUCT_ROUNDING["float64"] * correction**2
        )

    @property
    def matrix(self) -> Array:
        return self.scatter

    def moved(self, reference: Array) -> "Moments":
        return self._replace(scatter=moved(reference, self.scatter))

    def decayed(self, decay: float) -> "Moments":
        return Moments(self.statistics.decayed(decay), self.scatter * decay, self.rounding * decay)

    def blanked(self, kept: Floats) -> "Moments":
        factors = like(self.scatter, kept)
        scatter = self.scatter * factors * factors[:, None]
        return Moments(self.statistics.blanked(kept), scatter, self.rounding * kept)

    def emptied(self) -> "Moments":
        return Moments.empty(self.scatter, len(self.rounding))

    def anonymized(self) -> "Moments":
        """For storing. Coarsens `rounding`, which reveals the origin's distance from the mean."""
        statistics = self.statistics.anonymized()
        least = PRODUCT_ROUNDING["float64"] * statistics.squares
        growth = np.maximum(self.rounding / np.where(least > 0, least, np.inf), _ORDINARY_ORIGIN)
        return Moments(statistics, self.scatter, least * np.exp2(np.rint(np.log2(growth))))

    def about_zero(self) -> tuple[Array, Floats]:
        """Σ w x xᵀ, and its rounding."""
        correction = self.statistics.mean * self.statistics.weight**0.5
        products = self.scatter + like(self.scatter, correction[:, None]) * like(
            self.scatter, correction
        )
        return products, self.rounding + PRODUCT_ROUNDING["float64"] * correction**2

    def _grown(self, statistics: ColumnStatistics, scatter: Array, rounding: Floats) -> "Moments":
        """The addition rounds too. Over a long stream those errors accumulate as a random walk."""
        addition = np.finfo(float).eps * statistics.squares
        return Moments(statistics, scatter, np.hypot(self.rounding + rounding, addition))
