"""The map from a row x to its standardized form z = (x − mean) / scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats, Precision, first_true, ones
from eigenspace.parameters import argument, parameter
from eigenspace.summaries.columns import ColumnStatistics

SCALINGS = ("pareto", "binomial")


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
        cls,
        statistics: ColumnStatistics,
        *,
        center: bool,
        scale: Any,
        divisor: float,
        weights: Sequence[float] | None = None,
    ) -> "Standardizer":
        """Without centring the mean counts as 0, so the scale is a root mean square, as in R."""
        origin, offset, squares = statistics.origin, statistics.offset, statistics.squares
        if not center:
            squares = squares + statistics.weight * statistics.mean**2
            origin = offset = np.zeros_like(origin)
        variances = squares / divisor
        if not scale:
            scales = ones(len(origin))
        elif isinstance(scale, str | tuple):
            scales = _scales(scale, statistics, variances)
            variances = variances / scales / scales
        else:
            varies = variances > 0
            scales, variances = np.where(varies, np.sqrt(variances), 1.0), varies.astype(np.float64)
        if weights is not None:
            factors = _for_each_column("feature_weight", weights, len(origin))
            scales, variances = scales / np.sqrt(factors), variances * factors
        return cls(origin, offset, scales, variances, divisor, bool(center))

    @property
    def has_unit_variances(self) -> bool:
        return bool(np.isin(self.variances, (0, 1)).all())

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


def _scales(
    scale: str | tuple[float, ...], statistics: ColumnStatistics, variances: Floats
) -> Floats:
    mean = statistics.mean
    if isinstance(scale, tuple):
        return _for_each_column("scale", scale, len(mean))
    if scale == "pareto":
        return np.where(variances > 0, variances**0.25, 1.0)
    # Values from 0 to 2 cannot vary more than this (the Bhatia-Davis inequality).
    excess = statistics.squares / statistics.weight - mean * (2 - mean)
    if (column := first_true(excess > 1e-4)) is not None:
        raise ValueError(
            f"{argument('scale', 'binomial')} needs allele counts from 0 to 2, and column {column} "
            "(counting from 0) has others. Make any code for a missing genotype NaN."
        )
    squares = mean * (1 - mean / 2)  # 2p(1 − p) (Patterson, Price and Reich, 2006)
    return np.where(squares > 0, np.sqrt(squares), 1.0)


def _for_each_column(name: str, numbers: Sequence[float], n_columns: int) -> Floats:
    if len(numbers) != n_columns:
        raise ValueError(
            f"{parameter(name)} has {len(numbers):,} numbers for {n_columns:,} columns. Pass one "
            "for each."
        )
    return np.array(numbers)
