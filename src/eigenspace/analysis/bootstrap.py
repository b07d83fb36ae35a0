"""Bootstrap intervals of the variances, components and loadings (Efron and Tibshirani, 1993).

The rows are dealt at random into groups, which are resampled, so one pass serves all resamples.
Each resample is solved within the leading principal axes, and the rest enters to first order.
With few rows a group is one row, and with few columns the leading axes are all.
"""

import functools
from operator import add
from typing import Any, NamedTuple

import numpy as np

from eigenspace.analysis.limits import checked_level
from eigenspace.analysis.refit import refitted
from eigenspace.backend.arrays import Array, Floats, to_host
from eigenspace.backend.memory import require_memory
from eigenspace.backend.tiles import TILE_CELLS, runs
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import invalid
from eigenspace.pca.settings import is_count
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Block, Source
from eigenspace.summaries.columns import are_fractional

_GROUPS = 256
_MORE_AXES = 6  # than components
_FEWEST_RESAMPLES, _FEWEST_ROWS = 20, 10


class Interval(NamedTuple):
    low: Floats
    high: Floats


class Bootstrap(NamedTuple):
    """Confidence intervals, each of the shape of the fitted attribute with the same name."""

    explained_variance: Interval
    explained_variance_ratio: Interval
    components: Interval
    loadings: Interval
    level: float
    n_resamples: int


class _Sums(NamedTuple):
    """Weighted sums over the standardized rows z of each group or resample."""

    weight: Floats
    first: Floats  # z
    squares: Floats  # z²
    products: Floats  # m × d: the scores on the leading axes, times z

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums._make(map(add, self, other))

    def resampled(self, counts: Floats) -> "_Sums":
        return _Sums._make(np.tensordot(counts, part, 1) for part in self)


def bootstrap(
    model: LinearModel,
    source: Source,
    missing: str,
    *,
    rescale: bool,
    n_resamples: int = 200,
    level: float = 0.95,
    seed: Any = 0,
) -> Bootstrap:
    """`source` has the training rows. With `rescale`, each resample has scales of its own."""
    if not (is_count(n_resamples) and n_resamples >= _FEWEST_RESAMPLES):
        raise invalid("n_resamples", n_resamples, f"a count of at least {_FEWEST_RESAMPLES}")
    level, rng = checked_level(level), np.random.default_rng(seed)
    full, rows = refitted(model, source, missing, "A bootstrap")
    if full.sample_size < _FEWEST_ROWS:
        raise ValueError(f"A bootstrap needs at least {_FEWEST_ROWS} rows.")
    k, d = model.rank, model.n_columns
    axes = np.vstack([model.components[:k], full.components[k : min(k + _MORE_AXES, full.rank)]])
    needed = 8 * d * (3 * _GROUPS * len(axes) + 3 * n_resamples * k)
    require_memory(needed, f"A bootstrap of {k:,} components", "Truncate the model to fewer.")
    groups = _group_sums(rows, full, axes, rng)
    n_groups = len(groups.weight)
    draws = rng.integers(n_groups, size=(n_groups, n_resamples)) + n_groups * np.arange(n_resamples)
    counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(n_resamples, -1).astype(float)
    parts = [
        _solved(groups.resampled(counts[part]), full, axes, k, rescale=rescale)
        for part in runs(n_resamples, max(1, 4 * TILE_CELLS // (axes.size or 1)))
    ]
    variances, totals, components = map(np.concatenate, zip(*parts, strict=True))

    def interval(estimate: Floats, resampled: Floats, *, is_positive: bool = False) -> Interval:
        ordered = np.sort(resampled, axis=0)
        low, high = (_quantile(ordered, p) for p in ((1 - level) / 2, (1 + level) / 2))
        if is_positive:  # the basic interval of the logarithm, and then without the bias
            own = estimate[:k]
            bias = resampled.mean(axis=0) - own
            with np.errstate(divide="ignore"):
                low, high = (own * (own / np.maximum(x - bias, 0)) - bias for x in (high, low))
            low = np.maximum(low, 0)
        return Interval(*(np.concatenate([x, estimate[k:]]) for x in (low, high)))

    loadings = interval(model.loadings.T, components * np.sqrt(variances)[..., None])
    ratios = interval(model.ratios, variances * _inverse(totals)[:, None], is_positive=True)
    return Bootstrap(
        interval(model.variances, variances, is_positive=True),
        Interval(*np.minimum(ratios, 1)),
        interval(model.components, components),
        Interval(loadings.low.T, loadings.high.T),
        level,
        n_resamples,
    )


def _quantile(ordered: Floats, p: float) -> Floats:
    """At rank p(B + 1). One sort serves both ends, and is faster than `np.quantile`."""
    rank = float(np.clip(p * (len(ordered) + 1) - 1, 0, len(ordered) - 1))
    below, above = ordered[int(rank)], ordered[int(np.ceil(rank))]
    return below + (above - below) * (rank % 1)


def _group_sums(
    rows: MatrixSource, full: LinearModel, axes: Floats, rng: np.random.Generator
) -> _Sums:
    are_counts = rows.weights is not None and not are_fractional(rows.weights)
    n_groups = _GROUPS if are_counts else min(_GROUPS, rows.n_rows)
    group_of, seed = rng.permutation(rows.n_rows) % n_groups, int(rng.integers(2**63))
    copies = min(n_groups, rows.weights.max()) if are_counts and rows.weights is not None else 1
    height = int(max(4 * TILE_CELLS // rows.n_columns, 8 * n_groups) / copies)

    def of_tile(block: Block) -> _Sums:
        z = full.standardizer.apply(to_host(block.values))
        weights = np.ones(len(z)) if block.weights is None else block.weights
        if are_counts:  # the copies of a row are dealt one by one
            deal = np.random.default_rng([seed, block.start]).multinomial
            counts = deal(weights.astype(np.int64), np.full(n_groups, 1 / n_groups)).T
            groups, members = np.nonzero(counts)
            weights = counts[groups, members].astype(np.float64)
        else:
            members = np.argsort(group_of[block.rows].astype(np.int16), kind="stable")
            groups, weights = group_of[block.rows][members], weights[members]
        # Pad the groups to one size with weights of 0, for batched products.
        places = np.arange(len(groups)) - np.searchsorted(groups, groups)
        shape = n_groups, places.max(initial=0) + 1
        index, w = np.zeros(shape, np.intp), np.zeros(shape)
        index[groups, places], w[groups, places] = members, weights
        scores, z = (z @ axes.T)[index] * w[..., None], z[index]
        products, first = scores.mT @ z, np.vecmat(w, z)
        return _Sums(w.sum(axis=1), first, np.vecmat(w, np.square(z, out=z)), products)

    def of_block(block: Block) -> _Sums:
        tiles = map(block.cut, runs(block.values.shape[0], height))
        return functools.reduce(_Sums.merge, map(of_tile, tiles))

    return rows.reduce(of_block, _Sums.merge, min_rows=height)


def _solved(
    sums: _Sums, full: LinearModel, axes: Floats, k: int, *, rescale: bool
) -> tuple[Floats, Floats, Floats]:
    """Variances, total variances and components of resamples, matched to the first k axes."""
    outer = Eigenpairs(full.variances, full.components).part(len(axes), full.rank)
    columns, images = _covariances(sums, full, axes)
    if rescale:
        columns, images = _rescaled(columns, images, axes, outer, full.standardizer.variances)
    # Rayleigh–Ritz within the axes.
    values, turns = np.linalg.eigh(images @ axes.T)
    matches = _matches(turns[:, :k] ** 2)
    values = np.maximum(np.take_along_axis(values, matches, 1), 0)[..., None]
    turns = np.take_along_axis(turns.mT, matches[..., None], 1)
    vectors = _product(turns, axes)
    # Solve (θ − S)δ = r beyond them. No gap counts as less than its own sampling error.
    residuals = turns @ images - values * vectors
    gaps = np.maximum(values - outer.values, values * full.sample_size**-0.5)
    gains = _inverse(gaps) - _inverse(values)
    steps = residuals * _inverse(values)
    steps += _product(_product(residuals, outer.vectors.T) * gains, outer.vectors)
    norms, signs = 1 + np.vecdot(steps, steps), np.where(turns.diagonal(0, 1, 2) < 0, -1, 1)
    vectors += steps
    vectors *= (signs / np.sqrt(norms))[..., None]
    return values[..., 0] + np.vecdot(residuals, steps) / norms, columns.sum(axis=1), vectors


def _matches(overlaps: Floats) -> Array:
    """For each resample, each component in turn takes the closest eigenvector that is left."""
    each, matches = np.arange(len(overlaps)), np.zeros(overlaps.shape[:2], np.intp)
    for j in range(overlaps.shape[1]):
        matches[:, j] = overlaps[:, j].argmax(axis=1)
        overlaps[each, :, matches[:, j]] = -1
    return matches


def _covariances(sums: _Sums, full: LinearModel, axes: Floats) -> tuple[Floats, Floats]:
    """Of each resample: the column variances, and the axes times its covariance matrix."""
    weight, first, squares, images = sums
    mean = first * _inverse(weight)[:, None] * full.standardizer.centered
    factors = _inverse(weight * full.divisor / full.weight)[:, None]
    images -= (mean @ axes.T)[..., None] * first[:, None]
    images *= factors[..., None]
    return np.maximum(squares - mean * first, 0) * factors, images


def _rescaled(
    columns: Floats, images: Floats, axes: Floats, outer: Eigenpairs, wanted: Floats
) -> tuple[Floats, Floats]:
    """`_covariances`, after scaling the columns of each resample to the `wanted` variances."""
    varies = columns > 1e-12 * wanted
    factors = np.sqrt(wanted * _inverse(columns * varies))[:, None]
    scaled = axes * factors
    inside = scaled @ axes.T
    outside = scaled - inside @ axes
    images = inside @ images + (outside @ images.mT) @ axes
    images += _product(_product(outside, outer.vectors.T) * outer.values, outer.vectors)
    images *= factors
    return wanted * varies, images


def _inverse(values: Floats) -> Floats:
    """1 / values, and 0 for 0."""
    return 1 / np.where(values > 0, values, np.inf)


def _product(stack: Floats, matrix: Floats) -> Floats:
    """`stack @ matrix` as one large product."""
    return np.tensordot(stack, matrix, 1)
