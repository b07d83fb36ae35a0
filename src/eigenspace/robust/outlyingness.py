"""The Stahel–Donoho outlyingness of rows: their largest robust z-score over many directions."""

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.eigen.dense import eigh
from eigenspace.robust.mcd import location_and_scale
from eigenspace.summaries.sample import evenly_spread

_DIRECTIONS = 60  # of each of two kinds
_ROWS_PER_DIMENSION = 10
_MOST_DIMENSIONS = 100
_SKEWNESS_STEPS = 3


def outlyingness(rows: Floats, support: float) -> Floats:
    """`rows` are centred on their medians. A fraction `support` of them is taken to be clean."""
    lengths = np.linalg.norm(rows, axis=1)
    through = evenly_spread(len(rows), _DIRECTIONS)
    projections = np.vstack(
        [rows[through] @ rows.T, _most_skewed(rows, lengths, through), lengths ** (2 / 3)]
    )
    locations, scales = location_and_scale(projections, support)
    projections -= locations[:, None]
    # Where most rows have one value, the others are infinitely far.
    floors = 1e-12 * np.abs(projections).mean(axis=1) + np.finfo(float).tiny
    scores = np.abs(projections) / np.maximum(scales, floors)[:, None]
    scores[np.arange(len(through)), through] = 0  # in many dimensions, any row is far along itself
    return scores.max(axis=0)


def _most_skewed(rows: Floats, lengths: Floats, through: np.ndarray) -> Floats:
    """Projections of the whitened rows on local maxima of the skewness.

    Those separate a minority cluster from the rest, also where it lies within their spread
    (Loperfido, 2013). Each search starts from one of the rows `through`, and has its own number of
    leading dimensions, as in too many it would find single rows.
    """
    whitened = _whitened(rows, lengths)
    width = whitened.shape[1]
    widths = np.linspace(1, width**0.5, len(through)) ** 2
    is_searched = np.arange(width) <= widths[:, None]
    directions = whitened[through] * is_searched
    for _ in range(_SKEWNESS_STEPS):
        directions = np.square(directions @ whitened.T) @ whitened * is_searched
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + np.finfo(float).tiny
    return directions @ whitened.T


def _whitened(rows: Floats, lengths: Floats) -> Floats:
    """Leading principal scores of unit norm, after the farthest rows have been drawn in."""
    limit = 10 * np.median(lengths) or lengths.max() or 1
    z = rows * (limit / np.maximum(lengths, limit))[:, None]
    z -= z.mean(axis=0)
    count = min(max(2, len(z) // _ROWS_PER_DIMENSION), _MOST_DIMENSIONS)
    is_tall = len(z) > z.shape[1]
    pairs = eigh(z.T @ z if is_tall else z @ z.T).part(0, count)
    values, vectors = pairs.where(pairs.values > 1e-12 * pairs.values[0])
    return z @ (vectors.T / np.sqrt(values)) if is_tall else vectors.T
