"""Sums and sums of products of a block, about an origin near its mean.

With Y = X − origin, the scatter is YᵀY − ssᵀ/n. That subtraction cancels only as far as the origin
is from the mean, and a NaN or an infinity anywhere shows in the squares.
"""

from typing import NamedTuple

import numpy as np

from eigenspace.data.source import Block, column_label
from eigenspace.linalg.arrays import (
    Array,
    Floats,
    Precision,
    diagonal,
    is_sparse,
    like,
    row_squares,
    take,
    to_host,
)
from eigenspace.linalg.tiles import gram, gram_height, scale_rows, shifted, tile_height, tiles

_SAMPLE_ROWS = 64
_FEW_ROWS = 256
_NEAR_ZERO = 16.0  # a squared mean within this many variances needs no shift in float64
_EXACT_FLOAT32 = 2.0**24
_SMALLEST_SQUARE = {"float32": 1e-28, "float64": 1e-304}


class Sums(NamedTuple):
    origin: Floats
    first: Floats  # Σ w y
    squares: Floats  # Σ w y²
    products: Array  # Σ w y yᵀ, or None
    precision: Precision  # whose rounding the products carry


class _Sample(NamedTuple):
    mean: Floats  # exactly the value of a constant column
    variance: Floats | None


def column_sums(block: Block) -> Sums:
    """Sums and sums of squares, in float64."""
    values = block.values
    origin = _float64_origin(_sample(block))
    first, squares = np.zeros((2, values.shape[1]))
    height = values.shape[0] if is_sparse(values) else tile_height(values.shape[1])
    for rows, tile in tiles(values, origin, "float64", height):
        tile, roots = _weighted(block, rows, tile, "float64")
        first += to_host(roots @ tile)
        squares += row_squares(tile.T)
    return _checked(block, Sums(_or_zero(origin, first), first, squares, None, "float64"))


def product_sums(block: Block, precision: Precision) -> Sums:
    """Sums and sums of products. Tiles are multiplied in `precision` and added in float64."""
    values, sample = block.values, _sample(block)
    height = values.shape[0] if is_sparse(values) else gram_height(values.shape[1])
    if sample.variance is not None and not is_sparse(values):
        if exact_height := _exact_height(block, sample.variance, height):
            return _accumulate(block, np.rint(sample.mean), "float32", exact_height, exact=True)
        if precision == "float32":
            origin = sample.mean.astype(np.float32).astype(np.float64)
            sums = _accumulate(block, origin, "float32", min(height, 8192))
            if _in_range(sums, sample.variance > 0).all():
                return sums
    return _checked(block, _accumulate(block, _float64_origin(sample), "float64", height))


def _accumulate(
    block: Block, origin: Floats | None, precision: Precision, height: int, exact: bool = False
) -> Sums:
    values = block.values
    first = products = None
    for rows, tile in tiles(values, origin, precision, height):
        tile, roots = _weighted(block, rows, tile, precision)
        product = gram(tile)
        if exact and diagonal(product).max() >= _EXACT_FLOAT32:
            tile = shifted(values[rows, :], origin, "float64")
            product = gram(tile)
        if products is None:
            first, products = like(product, roots @ tile), like(product, product)
        else:
            first += roots @ tile
            products += product
    first = to_host(first)
    rounding = "float64" if exact else precision
    return Sums(_or_zero(origin, first), first, diagonal(products).copy(), products, rounding)


def _weighted(block: Block, rows: slice, tile: Array, precision: Precision) -> tuple[Array, Array]:
    """The tile with each row times the root of its weight, and those roots."""
    if block.weights is None:
        return tile, like(tile, np.ones(tile.shape[0], dtype=precision), precision)
    roots = np.sqrt(block.weights[rows])
    return scale_rows(tile, roots, precision), like(tile, roots, precision)


def _exact_height(block: Block, variance: Floats, height: int) -> int:
    """How many rows of small integers float32 can multiply without rounding, or 0 if too few.

    Every partial sum is an integer, and no larger than the largest sum of squares.
    """
    values = block.values
    if type(values) is not np.ndarray or values.dtype.kind == "f" or block.weights is not None:
        return 0
    if values.itemsize > 2 and np.abs(values[0], dtype=np.float64).max() >= _EXACT_FLOAT32 / 2:
        return 0
    rows = int(_EXACT_FLOAT32 / (1.2 * variance.max() + 1))
    return min(rows, height) if rows >= max(512, values.shape[1] // 2) else 0


def _sample(block: Block) -> _Sample:
    """Estimates from evenly spread rows. Of sparse columns, only the mostly full ones count."""
    values, weights = block.values, block.weights
    n_rows = values.shape[0]
    if n_rows <= _FEW_ROWS and weights is None and not is_sparse(values):
        return _Sample(to_host(values[0, :]).copy(), None)
    count = min(_SAMPLE_ROWS, max(8, n_rows // 16))
    # Steps of the golden ratio fall in with no period that the rows may have.
    places = np.sort(np.arange(1, count + 1) * 0.6180339887498949 % 1)
    if weights is None:
        picks = (places * n_rows).astype(np.intp)
    else:
        totals = np.cumsum(weights)
        picks = np.searchsorted(totals, places * totals[-1])
    rows, columns = take(values, picks), slice(None)
    if is_sparse(values):
        filled = np.bincount(rows.indices, minlength=values.shape[1])
        columns = np.flatnonzero(filled > 0.75 * count)  # type: ignore[assignment]
        rows = rows[:, columns]
    rows = to_host(rows)
    deviations = rows - rows[0]
    offset = deviations.mean(axis=0)
    mean, variance = np.zeros((2, values.shape[1]))
    mean[columns] = rows[0] + offset
    variance[columns] = np.maximum(row_squares(deviations.T) / count - offset * offset, 0)
    return _Sample(mean, variance)


def _float64_origin(sample: _Sample) -> Floats | None:
    if sample.variance is not None and (sample.mean**2 <= _NEAR_ZERO * sample.variance).all():
        return None
    return sample.mean


def _or_zero(origin: Floats | None, first: Floats) -> Floats:
    return np.zeros_like(first) if origin is None else origin


def _in_range(sums: Sums, varies: np.ndarray | bool = False) -> np.ndarray:
    """For each column, whether its squares neither overflowed nor vanished."""
    constant = (sums.squares == 0) & (sums.first == 0) & ~np.asarray(varies)
    moderate = (sums.squares > _SMALLEST_SQUARE[sums.precision]) & (sums.squares < np.inf)
    return np.asarray(constant | moderate)


def _checked(block: Block, sums: Sums) -> Sums:
    if _SMALLEST_SQUARE["float64"] < sums.squares.min() and sums.squares.max() < np.inf:
        return sums
    for column in np.flatnonzero(~_in_range(sums))[:1]:
        block.require_finite()
        size = "small" if sums.squares[column] < 1 else "large"
        raise ValueError(
            f"The values of {column_label(column, block.names)} are too {size} to be squared in "
            "float64. Change their units, so that they lie between 1e-150 and 1e150."
        )
    return sums
