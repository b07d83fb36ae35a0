"""The minimum covariance determinant (MCD) of single variables (Rousseeuw and Leroy, 1987)."""

import math

import numpy as np
from scipy import special

from eigenspace.backend.arrays import Floats

_REWEIGHTING = 0.99  # the fraction of Gaussian values that count in the final estimate


def consistency(fraction: float, dimensions: int = 1) -> float:
    """A Gaussian's variance over that of its central `fraction` (Croux and Haesbroeck, 1999)."""
    if fraction >= 1 or not dimensions:
        return 1.0
    return fraction / special.chdtr(dimensions + 2, special.chdtri(dimensions, 1 - fraction))


def location_and_scale(values: Floats, support: float) -> tuple[Floats, Floats]:
    """The reweighted MCD along the last axis. The scale is 0 if a fraction `support` is equal."""
    ordered, n = np.sort(values), values.shape[-1]
    h = min(n, max(math.ceil(support * n), 2))
    median = ordered[..., n // 2, None].copy()
    ordered -= median
    sums, squares = _window_sums(ordered, h), _window_sums(ordered * ordered, h)
    squares -= sums * sums / h
    best = squares.argmin(axis=-1, keepdims=True)
    location = np.take_along_axis(sums, best, -1) / h
    variance = np.take_along_axis(squares, best, -1).clip(0) / h * consistency(h / n)
    for _ in range(2):  # outliers inflate the raw variance, and one step leaves some of that
        deviations = ordered - location
        near = np.abs(deviations) <= np.sqrt(variance * special.chdtri(1, 1 - _REWEIGHTING))
        deviations *= near
        count = np.maximum(np.count_nonzero(near, axis=-1, keepdims=True), 2)
        shift = deviations.sum(axis=-1, keepdims=True) / count
        squares = np.vecdot(deviations, deviations)[..., None] - count * shift**2
        location += shift
        variance = squares.clip(0) / (count - 1) * consistency(_REWEIGHTING)
    return (median + location)[..., 0], np.sqrt(variance[..., 0])


def _window_sums(ordered: Floats, h: int) -> Floats:
    """The sum of each run of h values, from the middle outwards: no outlier is subtracted again."""
    n_outer = ordered.shape[-1] - h
    sums = np.repeat(ordered[..., n_outer:h].sum(axis=-1, keepdims=True), n_outer + 1, axis=-1)
    sums[..., :-1] += np.cumsum(ordered[..., :n_outer][..., ::-1], axis=-1)[..., ::-1]
    sums[..., 1:] += np.cumsum(ordered[..., h:], axis=-1)
    return sums
