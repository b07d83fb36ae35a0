"""The map from a row x to its standardized form z = (x − mean) / scale."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats, Precision, ones
from eigenspace.summaries.columns import ColumnStatistics


class Shift(NamedTuple):
    """The mean in two parts: one to subtract from the rows, and one from their products."""

    origin: Floats | None
    remainder: Floats


class Standardizer(NamedTuple):
    origin: Floats
    offset: Floats
    scale: Floats
    variances: Floats  # of the standardized columns; exactly 0 for a constant one
    divisor: float
    centered: bool

    @classmethod
    def of(
        cls, statistics: ColumnStatistics, *, center: bool, scale: bool, divisor: float
    ) -> "Standardizer":
        """Without centring the mean counts as 0, so the scale is a root mean square, as in R."""
        origin, offset, squares = statistics.origin, statistics.offset, statistics.squares
        if not center:
            squares = squares + statistics.weight * statistics.mean**2
            origin = offset = np.zeros_like(origin)
        variances = squares / divisor
        if not scale:
            return cls(origin, offset, ones(len(origin)), variances, divisor, bool(center))
        varies = variances > 0
        stds = np.where(varies, np.sqrt(variances), 1.0)
        return cls(origin, offset, stds, varies.astype(np.float64), divisor, bool(center))

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def scaled(self) -> bool:
        return self.scale is not ones(len(self.scale)) and bool((self.scale != 1).any())

    @property
    def inverse_scale(self) -> Floats:
        """1 / scale, with 0 for a constant column, whose rounding must not leak into products."""
        return (self.variances > 0) / self.scale

    @property
    def suit_float32(self) -> bool:
        """Whether weighted products of these columns stay well within the range of float32."""
        stds = (self.scale * np.sqrt(self.variances))[self.variances > 0]
        return bool((np.abs(np.log10(np.append(stds, self.divisor))) < 12).all())

    def apply(self, rows: Floats) -> Floats:
        """z as a new array. Products with many rows go through `Standardized`, without a copy."""
        z = rows - self.origin
        z -= self.offset
        z /= self.scale
        return z

    def within(self, stds: float) -> np.ndarray:
        """For each column, whether its mean is within that many standard deviations of zero."""
        return np.abs(self.mean) <= stds * self.scale * np.sqrt(self.variances)

    def shift(self, precision: Precision, *, sparse: bool = False, needed: bool = True) -> Shift:
        """Sparse rows are shifted only in columns whose mean implies they are mostly nonzero."""
        if not needed:
            return Shift(None, self.mean)
        origin = np.where(self.within(2), 0.0, self.mean) if sparse else self.mean
        origin = origin.astype(precision).astype(np.float64)
        return Shift(origin, (self.origin - origin) + self.offset)
