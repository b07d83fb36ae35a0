"""Column statistics: the total weight, and each column's mean and sum of squared deviations."""

import math
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like, ones, row_squares, to_host
from eigenspace.backend.precision import SMALLEST_SQUARE
from eigenspace.backend.tiles import dense, shifted
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.sums import Sums, column_sums


class WeightMoments(NamedTuple):
    """Moments of the normalized weights u = w / Σw, which scaling and decay leave unchanged."""

    squares: float  # Σ u²
    cubes: float  # Σ u³
    largest: float

    @classmethod
    def of(cls, weights: Floats, total: float) -> "WeightMoments":
        u = weights / total
        squares = u * u
        return cls(float(squares.sum()), float((squares * u).sum()), float(u.max()))

    @classmethod
    def equal(cls, n_rows: int) -> "WeightMoments":
        u = 1 / (n_rows or 1)
        return cls(u, u * u, u)

    def merge(self, other: "WeightMoments", theirs: float) -> "WeightMoments":
        """`theirs` is the fraction of the total weight that belongs to `other`."""
        mine = 1 - theirs
        return WeightMoments(
            mine**2 * self.squares + theirs**2 * other.squares,
            mine**3 * self.cubes + theirs**3 * other.cubes,
            max(mine * self.largest, theirs * other.largest),
        )


def are_fractional(weights: Floats | None) -> bool:
    return weights is not None and bool((weights != np.rint(weights)).any())


def effective_size(n_rows: int, weight: float, fractional: WeightMoments | None) -> float:
    """Kish's effective sample size (Σw)² / Σw² if `fractional`; else weights are frequencies."""
    if fractional:
        return 1 / fractional.squares
    return weight if weight > 2 else n_rows


class ColumnStatistics(NamedTuple):
    """The mean is `origin + offset`: as a single float it would lose digits that a merge needs."""

    n_rows: int  # rows with nonzero weight
    weight: float
    origin: Floats
    offset: Floats
    squares: Floats  # Σ w (x − mean)²
    unequal: WeightMoments | None = None  # None if all rows weigh the same
    fractional: bool = False  # whether some weight is not an integer, and so not a frequency

    @classmethod
    def empty(cls, n_columns: int) -> "ColumnStatistics":
        return cls(0, 0.0, *np.zeros((3, n_columns)))

    @classmethod
    def of(cls, block: Block) -> "ColumnStatistics":
        return cls.from_sums(block, column_sums(block))

    @classmethod
    def of_source(cls, source: Source) -> "ColumnStatistics":
        return source.reduce_each_column(cls.of, cls.merge)

    @classmethod
    def from_sums(cls, block: Block, sums: Sums) -> "ColumnStatistics":
        n_rows, weight, unequal, fractional = _size(block)
        offset = sums.first / (weight or 1)
        squares = np.maximum(sums.squares - sums.first * offset, 0.0)
        return cls(n_rows, weight, sums.origin, offset, squares, unequal, fractional)

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def weight_moments(self) -> WeightMoments:
        return self.unequal or WeightMoments.equal(self.n_rows)

    @property
    def fractional_weights(self) -> WeightMoments | None:
        return self.weight_moments if self.fractional else None

    @property
    def sample_size(self) -> float:
        return effective_size(self.n_rows, self.weight, self.fractional_weights)

    def anonymized(self) -> "ColumnStatistics":
        """For storing: replace the origin, which may be a row of the data, by the mean."""
        mean = self.mean
        return self._replace(origin=mean, offset=(self.origin - mean) + self.offset)

    def merge(self, other: "ColumnStatistics") -> "ColumnStatistics":
        return self.merge_with_correction(other)[0]

    def merge_with_correction(self, other: "ColumnStatistics") -> tuple["ColumnStatistics", Floats]:
        """Chan's merge, and g = ±√(n₁n₂/n) (μ₂ − μ₁): the merge adds ggᵀ to the two scatters."""
        if other.weight > self.weight:
            return other.merge_with_correction(self)
        weight = self.weight + other.weight
        fraction = other.weight / (weight or 1)
        step = (other.origin - self.origin) + (other.offset - self.offset)
        offset, correction = self.offset + step * fraction, step * math.sqrt(self.weight * fraction)
        origin = self.origin + offset  # the origin follows a drifting mean
        squares = self.squares + other.squares + correction * correction
        n_rows, offset = self.n_rows + other.n_rows, offset - (origin - self.origin)
        unequal = self.weight_moments.merge(other.weight_moments, fraction)
        fractional = self.fractional or other.fractional
        return ColumnStatistics(
            n_rows, weight, origin, offset, squares, unequal, fractional
        ), correction

    def extended(self, block: Block) -> tuple["ColumnStatistics", Array]:
        """The merge with a small block, and Y of the same shape: the scatter grows by YᵀY."""
        values = shifted(dense(block.values), None, "float64")
        n_rows, weight, unequal, fractional = _size(block)
        pivot = to_host(values[0 if block.weights is None else int(block.weights.argmax()), :])
        zero = np.zeros(len(pivot))
        if values.shape[0] == 1 or not weight:
            merged, correction = self.merge_with_correction(
                ColumnStatistics(n_rows, weight, pivot, zero, zero, unequal, fractional)
            )
            return merged, like(values, correction[None, :])
        weights = ones(values.shape[0]) if block.weights is None else block.weights
        rows = values - like(values, pivot)
        offset = to_host(like(rows, weights / weight) @ rows)
        merged, correction = self.merge_with_correction(
            ColumnStatistics(n_rows, weight, pivot, offset, zero, unequal, fractional)
        )
        rows += like(rows, correction / math.sqrt(weight) - offset)
        if block.weights is not None:
            rows *= like(rows, np.sqrt(weights)[:, None])
        return merged._replace(squares=self.squares + row_squares(rows.T)), rows

    def blanked(self, kept: Floats) -> "ColumnStatistics":
        """As if the columns where the 0/1 mask `kept` is 0 had held zeros."""
        origin, offset, squares = self.origin * kept, self.offset * kept, self.squares * kept
        return self._replace(origin=origin, offset=offset, squares=squares)

    def decayed(self, decay: float) -> "ColumnStatistics":
        """Decay the weights. Tiny sums of squares are flushed to zero before they underflow."""
        squares = self.squares * decay
        squares[squares < SMALLEST_SQUARE["float64"] * 1e12] = 0
        return self._replace(weight=self.weight * decay, squares=squares)


def _size(block: Block) -> tuple[int, float, WeightMoments | None, bool]:
    """The `n_rows`, `weight`, `unequal` and `fractional` of a block."""
    if (weights := block.weights) is None:
        return block.values.shape[0], float(block.values.shape[0]), None, False
    total = float(weights.sum())
    moments = WeightMoments.of(weights, total) if total else None
    return int(np.count_nonzero(weights)), total, moments, are_fractional(weights)
