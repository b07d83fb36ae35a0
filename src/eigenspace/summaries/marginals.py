"""The weight of the rows, and the mean and scatter of each column by itself."""

import math
from typing import Any, NamedTuple

import numpy as np

from eigenspace.data.source import Block, Source
from eigenspace.linalg.arrays import Array, Floats, like, ones, row_squares, to_host
from eigenspace.linalg.tiles import dense, shifted
from eigenspace.summaries.sums import SMALLEST_SQUARE, Sums, column_sums


class Marginals(NamedTuple):
    """The mean is `origin + offset`: in one piece, it would lose digits that a merge needs."""

    n_rows: int  # those that have any weight
    weight: float
    origin: Floats
    offset: Floats
    squares: Floats  # Σ w (x − mean)²

    @classmethod
    def empty(cls, n_columns: int) -> "Marginals":
        return cls(0, 0.0, *np.zeros((3, n_columns)))

    @classmethod
    def of(cls, block: Block) -> "Marginals":
        return cls.from_sums(block, column_sums(block))

    @classmethod
    def of_source(cls, source: Source) -> "Marginals":
        return source.reduce(cls.of, cls.merge, min_rows=64)

    @classmethod
    def from_sums(cls, block: Block, sums: Sums) -> "Marginals":
        n_rows, weight = _size(block)
        offset = sums.first / (weight or 1)
        squares = np.maximum(sums.squares - sums.first * offset, 0.0)
        return cls(n_rows, weight, sums.origin, offset, squares)

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    def anonymized(self) -> "Marginals":
        """For storing: the origin, which may be a row, becomes the mean."""
        mean = self.mean
        return self._replace(origin=mean, offset=(self.origin - mean) + self.offset)

    def __reduce__(self) -> tuple[Any, ...]:
        return Marginals, tuple(self.anonymized())

    def merge(self, other: "Marginals") -> "Marginals":
        return self.joined(other)[0]

    def joined(self, other: "Marginals") -> tuple["Marginals", Floats]:
        """The merge, and g = √(n₁n₂/n) (μ₂ − μ₁) up to sign: it adds ggᵀ to the two scatters."""
        if other.weight > self.weight:
            return other.joined(self)
        weight = self.weight + other.weight
        share = other.weight / (weight or 1)
        step = (other.origin - self.origin) + (other.offset - self.offset)
        offset, gap = self.offset + step * share, step * math.sqrt(self.weight * share)
        origin = self.origin + offset  # the origin follows a drifting mean
        squares = self.squares + other.squares + gap * gap
        n_rows = self.n_rows + other.n_rows
        return Marginals(n_rows, weight, origin, offset - (origin - self.origin), squares), gap

    def extended(self, block: Block) -> tuple["Marginals", Array]:
        """The merge with a few rows, and as many rows Y such that they add YᵀY to the scatter."""
        values = shifted(dense(block.values), None, "float64")
        n_rows, weight = _size(block)
        pivot = to_host(values[0 if block.weights is None else int(block.weights.argmax()), :])
        zero = np.zeros(len(pivot))
        if values.shape[0] == 1 or not weight:
            merged, gap = self.joined(Marginals(n_rows, weight, pivot, zero, zero))
            return merged, like(values, gap[None, :])
        weights = ones(values.shape[0]) if block.weights is None else block.weights
        rows = values - like(values, pivot)
        offset = to_host(like(rows, weights / weight) @ rows)
        merged, gap = self.joined(Marginals(n_rows, weight, pivot, offset, zero))
        rows += like(rows, gap / math.sqrt(weight) - offset)
        if block.weights is not None:
            rows *= like(rows, np.sqrt(weights)[:, None])
        return merged._replace(squares=self.squares + row_squares(rows.T)), rows

    def faded(self, decay: float) -> "Marginals":
        """A column that has long been constant becomes exactly so, before its squares underflow."""
        squares = self.squares * decay
        squares[squares < SMALLEST_SQUARE["float64"] * 1e12] = 0
        return Marginals(self.n_rows, self.weight * decay, self.origin, self.offset, squares)


def _size(block: Block) -> tuple[int, float]:
    if block.weights is None:
        return block.values.shape[0], float(block.values.shape[0])
    return int(np.count_nonzero(block.weights)), float(block.weights.sum())
