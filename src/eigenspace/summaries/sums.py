"""Sums and sums of products of a block, about an origin near its mean.

With Y = X − origin and s its column sums, the scatter is YᵀY − ssᵀ/n. The cancellation grows with
the origin's distance from the mean. A NaN or an infinity anywhere shows up in the squares.
"""

import functools
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    diagonal,
    first_true,
    is_sparse,
    largest,
    like,
    magnitude,
    ones,
    ones_like,
    owned,
    row_squares,
    take,
    to_host,
    to_local,
)
from eigenspace.backend.devices import is_foreign
from eigenspace.backend.gram import byte_products, gram, gram_sum
from eigenspace.backend.precision import (
    NEAR_ZERO,
    NEAR_ZERO_STRICT,
    PRODUCT_ROUNDING,
    SMALLEST_SQUARE,
)
from eigenspace.backend.products import dot, subtract_outer, suits_dense_gram, weighted_sum
from eigenspace.backend.threads import quiet_blas
from eigenspace.backend.tiles import (
    TILE_CELLS,
    dense_tiles,
    scale_rows,
    shifted,
    sparse_height,
    tile_height,
    tiles,
)
from eigenspace.backend.tuning import FOLDED_COLUMNS, FOLDED_ROWS, UNSAMPLED_CELLS, UNSAMPLED_ROWS
from eigenspace.eigen.eigenpairs import float32_rounding
from eigenspace.sources.source import Block

_ROWS = 64
LARGEST_VALUE = 1e150
_NO_PRODUCTS = np.empty((0, 0))


class PilotSample(NamedTuple):
    mean: Floats  # exactly the value of a constant column
    variance: Floats
    rows: Array  # as they are in the block

    def origin(self, near_zero: float) -> Floats | None:
        return None if (self.mean**2 <= near_zero * self.variance).all() else self.mean


def pilot_sample(block: Block) -> PilotSample:
    """Estimates from evenly spread rows. For sparse data, only mostly nonzero columns count."""
    values = block.values
    n_rows = values.shape[0]
    count = _ROWS
    if not is_sparse(values):
        count = min(count, max(12, n_rows // 16), tile_height(values.shape[1], 12))
    sampled = rows = pilot_rows(block, count)
    columns = slice(None)
    if is_sparse(rows):
        filled = np.bincount(rows.indices, minlength=values.shape[1])
        columns = np.flatnonzero(filled > 0.75 * count)  # type: ignore[assignment]
        rows = rows[:, columns] if len(columns) else np.zeros((count, 0))  # type: ignore[arg-type]
    deviations = owned(to_local(rows))
    deviations -= (first := deviations[0].copy())
    offset = np.dot(ones(count), deviations) / count
    mean, variance = np.zeros((2, values.shape[1]))
    mean[columns] = first + offset
    variance[columns] = np.maximum(row_squares(deviations.T) / count - offset * offset, 0)
    return PilotSample(mean, variance, sampled)


def pilot_rows(block: Block, count: int = _ROWS) -> Array:
    """A sample at golden-ratio steps, which avoids aliasing with any period in the rows."""
    positions = _golden_fractions(count)
    if block.weights is None:
        return take(block.values, (positions * block.values.shape[0]).astype(np.intp))
    totals = np.cumsum(block.weights)
    return take(block.values, np.searchsorted(totals, positions * totals[-1]))


@functools.cache
def _golden_fractions(count: int) -> Floats:
    return np.sort(np.arange(1, count + 1) * 0.6180339887498949 % 1)


class Sums(NamedTuple):
    origin: Floats
    first: Floats  # Σ w y
    squares: Floats  # Σ w y²
    products: Array  # Σ w y yᵀ, if asked for
    rounding: float | Floats = PRODUCT_ROUNDING["float64"]  # of the products, relative to `squares`


class Shortcuts(NamedTuple):
    """Accuracy that a pass may give up because a second pass can restore it. By default, none."""

    precision: Precision = "float64"
    strict: bool = True  # whether to shift even if the mean is only a few standard deviations


NO_SHORTCUTS = Shortcuts()


def column_sums(block: Block) -> Sums:
    """Sums and sums of squares, in float64."""
    if _is_small(block) and (sums := _about_first_row(block, with_products=False)):
        return sums
    values, origin = block.values, pilot_sample(block).origin(NEAR_ZERO)
    first, squares = np.zeros((2, values.shape[1]))
    height = sparse_height(values) if is_sparse(values) else 2 * tile_height(values.shape[1], 8)
    for rows, tile in tiles(values, origin, "float64", height):
        tile, roots = _weighted(block, rows, tile, "float64")
        squares += row_squares(tile.T)
        first += to_host(dot(roots, tile))
    return _checked(block, Sums(_or_zero(origin, first), first, squares, _NO_PRODUCTS))


def product_sums(block: Block, shortcuts: Shortcuts) -> Sums:
    """Sums and sums of products, accumulated in float64 whatever the precision of the tiles."""
    values = block.values
    if _is_small(block) and (sums := _about_first_row(block, with_products=True)):
        return sums
    if block.weights is None and (exact := byte_products(values)):
        return _about_integer_means(values.shape[0], *exact)
    sample = pilot_sample(block)
    may_be_single = shortcuts.precision == "float32" and suits_dense_gram(values)
    if may_be_single and (sums := _in_float32(block, sample)):
        return sums
    origin = sample.origin(NEAR_ZERO_STRICT if shortcuts.strict else NEAR_ZERO)
    return _checked(block, _accumulate(block, origin, "float64"))


def _is_small(block: Block) -> bool:
    """Whether a pilot sample, and the checks of float32, would cost more than they could save."""
    n_rows, n_columns = block.values.shape
    most = TILE_CELLS if n_rows <= UNSAMPLED_ROWS else UNSAMPLED_CELLS
    return n_rows * n_columns < most and block.weights is None and not is_sparse(block.values)


def _about_first_row(block: Block, *, with_products: bool) -> Sums | None:
    """None if that row is too far from the mean. Among few rows, none can be."""
    n_rows, origin = block.values.shape[0], to_host(block.values[0, :]).copy()
    tile = shifted(block.values, origin, "float64")
    first = to_host(dot(ones_like(tile, n_rows), tile))
    if with_products:
        sums = _checked(block, _summed(origin, first, gram(tile)))
    else:
        sums = _checked(block, Sums(origin, first, row_squares(tile.T), _NO_PRODUCTS))
    if n_rows <= UNSAMPLED_ROWS:
        return sums
    most = NEAR_ZERO_STRICT / (1 + NEAR_ZERO_STRICT) * sums.squares
    return sums if (first / n_rows * first <= most).all() else None


def _in_float32(block: Block, sample: PilotSample) -> Sums | None:
    """None if the squares leave float32's range. Frequent zeros stay unshifted, and so exact."""
    rows = to_host(sample.rows if sample.rows.shape[0] == _ROWS else pilot_rows(block))
    has_zeros = np.dot(ones(_ROWS), rows != 0) < 0.75 * _ROWS
    origin = np.where(has_zeros, 0, sample.mean).astype(np.float32).astype(np.float64)
    sums = _accumulate(block, origin, "float32")
    if not _in_range(sums, "float32", sample.variance > 0).all():
        return None
    weight = block.values.shape[0] if block.weights is None else block.weights.sum()
    return sums._replace(rounding=float32_rounding((rows - origin).T, sums.squares / (weight or 1)))


def _summed(origin: Floats | None, first: Array, products: Array) -> Sums:
    first = to_host(first)
    return Sums(_or_zero(origin, first), first, diagonal(products).copy(), products)


def _about_integer_means(n_rows: int, first: Floats, products: Floats) -> Sums:
    """Shift exact integer sums to an integer origin, which keeps them exact."""
    origin = np.rint(first / n_rows)
    subtract_outer(products, origin, first)
    first = first - n_rows * origin
    subtract_outer(products, first, origin)
    return _summed(origin, first, products)


def _accumulate(block: Block, origin: Floats | None, precision: Precision) -> Sums:
    values = block.values
    if _suits_folding(block):
        return _folded(values, origin, precision)
    first, total = None, gram_sum(values, precision)
    cut = dense_tiles if is_sparse(values) and suits_dense_gram(values) else tiles
    for rows, tile in cut(values, origin, precision, total.height):
        tile, roots = _weighted(block, rows, tile, precision)
        sums = weighted_sum(roots, tile)  # first, as it streams the tile into the cache
        total.add(tile)
        first = like(sums, sums) if first is None else first + sums
    assert first is not None
    return _summed(origin, first, total.result())


def _suits_folding(block: Block) -> bool:
    values = block.values
    is_thin = values.shape[0] >= FOLDED_ROWS and values.shape[1] < FOLDED_COLUMNS // 2
    return (
        is_thin
        and block.weights is None
        and type(values) is np.ndarray
        and values.flags.c_contiguous
    )


def _folded(values: Array, origin: Floats | None, precision: Precision) -> Sums:
    """Concatenate groups of rows that are too short to fill a SIMD register."""
    size = values.shape[1]
    count = FOLDED_COLUMNS // size
    whole = len(values) - len(values) % count - count  # so that the rest is never empty
    origins = None if origin is None else np.tile(origin, count)
    long = _accumulate(Block(values[:whole].reshape(-1, count * size)), origins, precision)
    rest = _accumulate(Block(values[whole:]), origin, precision)
    first = rest.first + long.first.reshape(count, size).sum(axis=0)
    products = rest.products + np.einsum("aiaj->ij", long.products.reshape(2 * (count, size)))
    return _summed(origin, first, products)


def _weighted(block: Block, rows: slice, tile: Array, precision: Precision) -> tuple[Array, Array]:
    """The tile with each row times the square root of its weight, and those square roots."""
    if block.weights is None:
        return tile, ones_like(tile, tile.shape[0], precision)
    roots = np.sqrt(block.weights[rows])
    return scale_rows(tile, roots, precision), like(tile, roots, precision)


def _or_zero(origin: Floats | None, first: Floats) -> Floats:
    return np.zeros(len(first)) if origin is None else origin


def _in_range(sums: Sums, precision: Precision, varies: np.ndarray | bool = False) -> np.ndarray:
    """For each column, whether its squares neither overflowed nor underflowed."""
    constant = (sums.squares == 0) & (sums.first == 0) & ~np.asarray(varies)
    moderate = (sums.squares > SMALLEST_SQUARE[precision]) & (sums.squares < np.inf)
    return np.asarray(constant | moderate)


def _checked(block: Block, sums: Sums) -> Sums:
    """Raise on overflow. Underflow is only marked, and checked once all rows are summed."""
    least = sums.squares.item(sums.squares.argmin())
    if SMALLEST_SQUARE["float64"] < least and largest(sums.squares) < np.inf:
        return sums
    if (column := first_true(~np.isfinite(sums.squares))) is not None:
        block.require_finite()
        raise out_of_range(block.column_label(column), "large")
    sums.squares[~_in_range(sums, "float64")] += np.finfo(float).tiny
    return sums


def out_of_range(what: str, size: str) -> ValueError:
    return ValueError(
        f"The values of {what} are too {size} to be squared in float64. Change their units, so "
        "that they lie between 1e-150 and 1e150."
    )


def require_squarable(block: Block) -> None:
    """Raise early for values whose squares would overflow in any later summary."""
    cells = block.values.data if is_sparse(block.values) else block.values
    if type(cells) is np.ndarray and cells.flags.forc:
        if cells.dtype.kind != "f":
            return
        with quiet_blas(cells.size > 10_000):
            cells = cells.ravel(order="K")
            if float(np.vdot(cells, cells)) < LARGEST_VALUE**2:
                return
    elif is_foreign(cells) and magnitude(cells) < LARGEST_VALUE:
        return
    for _, tile in tiles(block.values, None, "float64", tile_height(block.values.shape[1], 1)):
        is_too_large = ~(np.abs(to_host(tile)) < LARGEST_VALUE)
        if is_too_large.any():
            block.require_finite()
            raise out_of_range(block.column_label(int(is_too_large.any(axis=0).argmax())), "large")
