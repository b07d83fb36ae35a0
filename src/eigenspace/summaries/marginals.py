"""The weight of the rows, and the mean and scatter of each column by itself."""

import math
from typing import NamedTuple

import numpy as np

from eigenspace.data.source import Block, Source
from eigenspace.linalg.arrays import Floats
from eigenspace.summaries.sums import Sums, column_sums


class Marginals(NamedTuple):
    """The mean is `origin + offset`: in one piece, it would lose digits that a merge needs."""

    n_rows: int  # those that have any weight
    weight: float
    origin: Floats
    offset: Floats
    squares: Floats  # Σ w (x − mean)²

    @classmethod
    def of(cls, block: Block) -> "Marginals":
        return cls.from_sums(block, column_sums(block))

    @classmethod
    def of_source(cls, source: Source) -> "Marginals":
        return source.reduce(cls.of, cls.merge, min_rows=64)

    @classmethod
    def from_sums(cls, block: Block, sums: Sums) -> "Marginals":
        if block.weights is None:
            n_rows = block.values.shape[0]
            weight = float(n_rows)
        else:
            n_rows, weight = int(np.count_nonzero(block.weights)), float(block.weights.sum())
        offset = sums.first / (weight or 1)
        squares = np.maximum(sums.squares - sums.first * offset, 0)
        return cls(n_rows, weight, sums.origin, offset, squares)

    def gap(self, other: "Marginals") -> Floats:
        """√(n₁n₂/n) (μ₂ − μ₁): a merge adds its outer product to the two scatters."""
        share = other.weight / (self.weight + other.weight or 1)
        return self._step_to(other) * math.sqrt(self.weight * share)

    def merge(self, other: "Marginals") -> "Marginals":
        if other.weight > self.weight:
            return other.merge(self)
        weight = self.weight + other.weight
        offset = self.offset + self._step_to(other) * (other.weight / (weight or 1))
        origin = self.origin + offset  # the origin follows a drifting mean
        squares = self.squares + other.squares + self.gap(other) ** 2
        n_rows = self.n_rows + other.n_rows
        return Marginals(n_rows, weight, origin, offset - (origin - self.origin), squares)

    def _step_to(self, other: "Marginals") -> Floats:
        return (other.origin - self.origin) + (other.offset - self.offset)
