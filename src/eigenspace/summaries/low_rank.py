"""The approximate summary: marginals and the strongest directions of the scatter.

The scatter is FᵀF + E. The few rows of F are orthogonal, and as long as the roots of their
eigenvalues. E is what was dropped, so it is positive semidefinite, and the truth is never less.
"""

from typing import NamedTuple

import numpy as np

from eigenspace.data.source import Block
from eigenspace.linalg.arrays import Array, Floats, like, moved, stack
from eigenspace.linalg.basis import triangular_factor
from eigenspace.linalg.dense import strongest_rows
from eigenspace.linalg.products import is_long
from eigenspace.linalg.threads import quiet_blas
from eigenspace.summaries.marginals import Marginals


class LowRank(NamedTuple):
    """F is kept in raw units. If `scaled`, it is orthogonal, and drops, in the current scales."""

    marginals: Marginals
    factor: Array  # F
    lost: Floats  # E is at most the diagonal matrix of these
    rank: int
    scaled: bool

    @classmethod
    def empty(cls, prototype: Array, n_columns: int, rank: int, scaled: bool) -> "LowRank":
        factor = like(prototype, np.empty((0, n_columns)))
        return cls(Marginals.empty(n_columns), factor, np.zeros(n_columns), rank, scaled)

    @property
    def batch_rows(self) -> int:
        """How many rows to collect for one step. More cost more each, but drop less often."""
        return max(64, 2 * self.rank)

    def updated(self, block: Block) -> "LowRank":
        with quiet_blas(is_long(block.values)):
            marginals, rows = self.marginals.extended(block)
            is_tall = rows.shape[0] > 2 * self.batch_rows
            return self._absorb(marginals, triangular_factor(rows) if is_tall else rows, self.lost)

    def merge(self, other: "LowRank") -> "LowRank":
        marginals, gap = self.marginals.joined(other.marginals)
        rows = stack([other.factor, like(self.factor, gap[None, :])])
        return self._absorb(marginals, rows, self.lost + other.lost)

    @property
    def matrix(self) -> Array:
        return self.factor

    def moved(self, reference: Array) -> "LowRank":
        return self._replace(factor=moved(reference, self.factor))

    def faded(self, decay: float) -> "LowRank":
        marginals, factor = self.marginals.faded(decay), self.factor * decay**0.5
        return LowRank(marginals, factor, self.lost * decay, self.rank, self.scaled)

    def blanked(self, kept: Floats) -> "LowRank":
        """F is orthogonal again after the next step."""
        factor, lost = self.factor * like(self.factor, kept), self.lost * kept
        return self._replace(marginals=self.marginals.blanked(kept), factor=factor, lost=lost)

    def emptied(self) -> "LowRank":
        return LowRank.empty(self.factor, len(self.lost), self.rank, self.scaled)

    def anonymized(self) -> "LowRank":
        return self._replace(marginals=self.marginals.anonymized())

    def _absorb(self, marginals: Marginals, rows: Array, lost: Floats) -> "LowRank":
        """The one step behind a row, a block and a merge, which add `rows`ᵀ `rows` to the scatter.

        The Gram matrix of F and the new rows has the eigenvalues of the small matrix that their
        coordinates and residuals would give. It is formed afresh, so no error builds up in F.
        """
        scale = np.sqrt(marginals.squares) if self.scaled else None
        factor, dropped = strongest_rows(stack([self.factor, rows]), self.rank, scale)
        if dropped:
            lost = lost + (dropped * marginals.squares if self.scaled else dropped)
        return LowRank(marginals, factor, lost, self.rank, self.scaled)
