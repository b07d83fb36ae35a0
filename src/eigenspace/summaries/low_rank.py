"""The approximate summary: column statistics and a low-rank factor of the scatter matrix.

The scatter is FᵀF + E. The rows of F are orthogonal, and their norms are the square roots of the
eigenvalues. E is the truncated part and is positive semidefinite, so FᵀF never overestimates.
"""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like, moved, stack
from eigenspace.backend.products import is_long
from eigenspace.backend.threads import quiet_blas
from eigenspace.eigen.basis import triangular_factor
from eigenspace.eigen.dense import strongest_rows
from eigenspace.sources.source import Block
from eigenspace.summaries.columns import ColumnStatistics


class LowRank(NamedTuple):
    """F is stored in raw units. If `scaled`, it is orthogonal and truncated in scaled units."""

    statistics: ColumnStatistics
    factor: Array  # F
    lost: Floats  # E ⪯ diag(lost)
    rank: int
    scaled: bool

    @classmethod
    def empty(cls, prototype: Array, n_columns: int, rank: int, scaled: bool) -> "LowRank":
        factor = like(prototype, np.empty((0, n_columns)))
        return cls(ColumnStatistics.empty(n_columns), factor, np.zeros(n_columns), rank, scaled)

    @property
    def batch_rows(self) -> int:
        """Rows to collect per update. Larger batches cost more per row but truncate less often."""
        return max(64, 2 * self.rank)

    def updated(self, block: Block) -> "LowRank":
        with quiet_blas(is_long(block.values)):
            statistics, rows = self.statistics.extended(block)
            is_tall = rows.shape[0] > 2 * self.batch_rows
            return self._absorb(statistics, triangular_factor(rows) if is_tall else rows, self.lost)

    def merge(self, other: "LowRank") -> "LowRank":
        statistics, correction = self.statistics.merge_with_correction(other.statistics)
        rows = stack([other.factor, like(self.factor, correction[None, :])])
        return self._absorb(statistics, rows, self.lost + other.lost)

    @property
    def matrix(self) -> Array:
        return self.factor

    def moved(self, reference: Array) -> "LowRank":
        return self._replace(factor=moved(reference, self.factor))

    def decayed(self, decay: float) -> "LowRank":
        statistics, factor = self.statistics.decayed(decay), self.factor * decay**0.5
        return LowRank(statistics, factor, self.lost * decay, self.rank, self.scaled)

    def blanked(self, kept: Floats) -> "LowRank":
        """F is orthogonal again after the next step."""
        factor, lost = self.factor * like(self.factor, kept), self.lost * kept
        return self._replace(statistics=self.statistics.blanked(kept), factor=factor, lost=lost)

    def emptied(self) -> "LowRank":
        return LowRank.empty(self.factor, len(self.lost), self.rank, self.scaled)

    def anonymized(self) -> "LowRank":
        return self._replace(statistics=self.statistics.anonymized())

    def _absorb(self, statistics: ColumnStatistics, rows: Array, lost: Floats) -> "LowRank":
        """Add `rows`ᵀ `rows` to the scatter and truncate. Used for a row, a block and a merge.

        The Gram matrix of F and the new rows has the same eigenvalues as the small matrix of
        coordinates and residuals in Brand's update. It is recomputed each time, so no error
        accumulates in F.
        """
        scale = np.sqrt(statistics.squares) if self.scaled else None
        factor, dropped = strongest_rows(stack([self.factor, rows]), self.rank, scale)
        if dropped:
            lost = lost + (dropped * statistics.squares if self.scaled else dropped)
        return LowRank(statistics, factor, lost, self.rank, self.scaled)
